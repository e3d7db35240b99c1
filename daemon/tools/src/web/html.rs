//! HTML as Markdown, with all that bears on what the page says.

use clauded_proto::one_line;
use htmd::element_handler::{Context, HandlerResult, Handlers};
use htmd::node::Node;
use htmd::options::{BulletListMarker, NestingDepthLimit, Options};
use htmd::{Element, HtmlToMarkdown};
use url::Url;

use super::Link;
use super::markup::{Markup, href, survey};

/// The conversion recurses.
const NESTING: usize = 150;
const WITHOUT_TEXT: &[&str] = &["template", "canvas", "iframe", "object", "select"];
/// Spans count only within this many columns, so that a short page can't make a huge table.
const SPANNED_COLUMNS: usize = 30;

pub(super) fn markdown(html: &str, link: &Link) -> Option<String> {
    let Markup { html, base } = survey(html)?;
    let base = base.and_then(href).and_then(|base| link.url.join(base).ok());
    let base = base.unwrap_or_else(|| link.url.clone());
    let options = Options {
        bullet_list_marker: BulletListMarker::Dash,
        ul_bullet_spacing: 1,
        ol_number_spacing: 1,
        pad_table_cells: false,
        bare_pre_as_code_block: true,
        nesting_depth_limit: NestingDepthLimit::Error(NESTING),
        ..Options::default()
    };
    let converter = HtmlToMarkdown::builder()
        .options(options)
        .scripting_enabled(false)
        .skip_tags(WITHOUT_TEXT.to_vec())
        .add_handler(vec!["a", "img"], move |handlers: &dyn Handlers, element: &Element| {
            reference(handlers, element, &base)
        })
        .add_handler(vec!["sup", "sub", "del", "s", "strike", "input"], marked)
        .add_handler(vec!["table"], table);
    converter.build().convert(&html).ok()
}

/// Links become absolute, so that they can be fetched as they stand.
fn reference(handlers: &dyn Handlers, element: &Element, base: &Url) -> Option<HandlerResult> {
    let is_image = element.tag == "img";
    let label = match is_image {
        true => element.node.attr("alt")?.to_string(),
        false => handlers.walk_children_content(element.node, element.context),
    };
    let target = element.node.attr(if is_image { "src" } else { "href" });
    let target = target.filter(|target| !target.starts_with('#'));
    let target = target.and_then(|target| base.join(&target).ok());
    let target = target.filter(|url| matches!(url.scheme(), "http" | "https" | "mailto"));
    Some(match target.filter(|_| !is_within(element.node, &["pre", "code"])) {
        Some(url) => enclosed(&label, if is_image { "![" } else { "[" }, &format!("]({url})")),
        None => label.into(),
    })
}

/// Without their marks, 2 to the 32nd would read as 232, and a price that is struck out as valid.
fn marked(handlers: &dyn Handlers, element: &Element) -> Option<HandlerResult> {
    let (start, end) = match element.tag {
        "input" if element.node.attr("type").is_none_or(|kind| &*kind != "checkbox") => {
            return None;
        }
        "input" if element.node.attr("checked").is_some() => return Some("☑".to_owned().into()),
        "input" => return Some("☐".to_owned().into()),
        "sup" => ("^(", ")"),
        "sub" => ("_(", ")"),
        _ => ("~~", "~~"),
    };
    let text = handlers.walk_children_content(element.node, element.context);
    Some(if text.trim().contains('\n') { text.into() } else { enclosed(&text, start, end) })
}

/// The spaces at its edges stay, outside.
fn enclosed(text: &str, start: &str, end: &str) -> HandlerResult {
    if text.trim().is_empty() {
        return text.to_owned().into();
    }
    let [before, after] = [text.starts_with(' '), text.ends_with(' ')]
        .map(|is_spaced| if is_spaced { " " } else { "" });
    format!("{before}{start}{}{end}{after}", one_line(text, usize::MAX)).into()
}

/// The library's own drops a row's heading, and lets a span move the cells after it.
fn table(handlers: &dyn Handlers, element: &Element) -> Option<HandlerResult> {
    let parts: Vec<_> = children(element.node, &["thead", "tbody", "tfoot"]).collect();
    let rows: Vec<_> = parts.iter().flat_map(|part| children(part, &["tr"])).collect();
    let has_heading = parts.iter().any(|part| part.tag_name() == Some("thead"))
        || rows.iter().any(|row| children(row, &["th"]).next().is_some());
    // The others lay out a page, and their cells follow each other as text.
    if !has_heading || is_within(element.node, &["td", "th"]) {
        return handlers.fallback(element);
    }
    let text_of = |node: &Node<'_>| {
        one_line(&handlers.walk_children_content(node, Context::INLINE), usize::MAX)
    };
    // For each column, how many more rows a cell from above covers.
    let (mut covered, mut lines) = ([0_usize; SPANNED_COLUMNS], Vec::new());
    for row in &rows {
        let mut cells = Vec::new();
        for cell in children(row, &["th", "td"]) {
            while covered.get(cells.len()).is_some_and(|rows| *rows > 0) {
                cells.push(String::new());
            }
            let [width, height] = ["colspan", "rowspan"]
                .map(|name| cell.attr(name).and_then(|it| it.trim().parse().ok()).unwrap_or(1));
            let (start, text) = (cells.len(), text_of(&cell).replace('|', "\\|"));
            cells.push(text);
            for (column, rows) in covered.iter_mut().enumerate().skip(start).take(width) {
                *rows = height;
                cells.extend((column > start).then(String::new));
            }
        }
        covered.iter_mut().for_each(|rows| *rows = rows.saturating_sub(1));
        lines.push(format!("| {} |\n", cells.join(" | ")));
        if lines.len() == 1 {
            lines.push(format!("|{}\n", " - |".repeat(cells.len())));
        }
    }
    let caption: String = children(element.node, &["caption"]).map(|it| text_of(&it)).collect();
    Some(format!("\n\n{caption}\n\n{}\n", lines.concat()).into())
}

fn children<'a>(
    node: &Node<'a>,
    tags: &'static [&str],
) -> impl Iterator<Item = Node<'a>> + use<'a> {
    let all = std::iter::successors(node.first_child(), Node::next_sibling);
    all.filter(|child| child.tag_name().is_some_and(|tag| tags.contains(&tag)))
}

fn is_within(node: &Node<'_>, tags: &[&str]) -> bool {
    let mut ancestors = std::iter::successors(node.parent(), Node::parent);
    ancestors.any(|it| it.tag_name().is_some_and(|tag| tags.contains(&tag)))
}

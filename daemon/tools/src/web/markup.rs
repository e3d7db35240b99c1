//! A first pass over HTML, which finds what would make the parser slow.

use std::collections::HashMap;

/// The parser's time grows with the square of this.
const OPEN_ELEMENTS: usize = 2000;
const NEED_NO_END: &str = "area base br col colgroup dd dt embed hr img input li link meta option \
                           p source tbody td tfoot th thead tr track wbr";
/// What they hold is no text for a reader. That of the first two is not markup either.
const LEFT_OUT: [&str; 3] = ["script", "style", "svg"];

pub(super) struct Markup<'a> {
    /// Without comments, scripts, styles and drawings, so that only what was counted is parsed.
    pub(super) html: String,
    /// The first `<base>` tag.
    pub(super) base: Option<&'a str>,
}

/// `None` if too many elements are open at once, by a rough count.
pub(super) fn survey(html: &str) -> Option<Markup<'_>> {
    let lowered = html.to_ascii_lowercase();
    let (mut kept, mut base, mut at) = (String::new(), None, 0);
    let (mut open, mut total) = (HashMap::<&str, usize>::new(), 0);
    let (mut drawings, mut drawing_start) = (0_usize, 0);
    while let Some(start) = lowered[at..].find('<').map(|ahead| at + ahead) {
        kept += &html[at..start];
        let rest = &lowered[start + 1..];
        let (is_end, named) = rest.strip_prefix('/').map_or((false, rest), |rest| (true, rest));
        let past = |from: usize, end: &str| {
            lowered[from..].find(end).map_or(html.len(), |ahead| from + ahead + end.len())
        };
        if rest.starts_with("!--") {
            at = past(start + 2, "-->");
            continue;
        } else if !named.starts_with(|c: char| c.is_ascii_alphabetic()) {
            // Once something is taken out behind it, a bare one could begin a tag.
            kept += if rest.starts_with(['!', '?']) { "<" } else { "&lt;" };
            at = start + 1;
            continue;
        }
        at = start + tag_length(&html[start..]);
        let tag = &html[start..at];
        let name = named.split(|c: char| c.is_ascii_whitespace() || "/>".contains(c)).next()?;
        match name {
            "svg" if is_end => {
                if drawings == 1 {
                    kept.truncate(drawing_start);
                }
                drawings = drawings.saturating_sub(1);
            }
            _ if LEFT_OUT.contains(&name) && (is_end || tag.ends_with("/>")) => {}
            "svg" => {
                if drawings == 0 {
                    drawing_start = kept.len();
                }
                drawings += 1;
            }
            "script" | "style" => at = past(past(at, &format!("</{name}")), ">"),
            _ if drawings > 0 && tag.ends_with("/>") => {}
            _ => {
                kept += tag;
                base = base.or((name == "base" && !is_end).then_some(tag));
                if !NEED_NO_END.split(' ').any(|known| known == name) {
                    let count = open.entry(name).or_default();
                    total -= *count;
                    *count = if is_end { count.saturating_sub(1) } else { *count + 1 };
                    total += *count;
                }
            }
        }
        if total > OPEN_ELEMENTS {
            return None;
        }
    }
    Some(Markup { html: kept + &html[at..], base })
}

/// The value of a tag's `href`, as it is written.
pub(super) fn href(tag: &str) -> Option<&str> {
    let after = &tag[tag.to_ascii_lowercase().find("href")? + 4..];
    let value = after.trim_start().strip_prefix('=')?.trim_start();
    match value.chars().next()? {
        quote @ ('"' | '\'') => value[1..].split(quote).next(),
        _ => value.split([' ', '\t', '\n', '>']).next(),
    }
}

/// A `>` in a quoted value does not end it.
fn tag_length(text: &str) -> usize {
    let (mut quote, mut last) = (None, 0);
    for (index, byte) in text.bytes().enumerate() {
        match (quote, byte) {
            (Some(open), _) if open == byte => quote = None,
            (None, b'"' | b'\'') if last == b'=' => quote = Some(byte),
            (None, b'>') => return index + 1,
            _ => {}
        }
        last = if byte.is_ascii_whitespace() { last } else { byte };
    }
    text.len()
}

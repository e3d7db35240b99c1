//! Light Markdown, a line at a time, so that a finished line never has to be drawn again.

use pulldown_cmark::{Event, LinkType, Options, Parser, Tag};
use ratatui::style::{Modifier, Style};

use super::Paragraph;
use super::highlight::Highlighter;
use super::theme::{ACCENT, EMPHASIS, FAINT, PLAIN, STRONG};

const RULE_COLUMNS: usize = 24;

/// What the lines so far mean for the next one.
#[derive(Clone, Default)]
pub(crate) struct Markdown {
    /// The marks that opened the current code block.
    fence: Option<(String, Highlighter)>,
    /// Whether that block is in a quotation, so that each of its lines starts with `>`.
    is_quoted: bool,
}

impl Markdown {
    pub(crate) fn is_in_code(&self) -> bool {
        self.fence.is_some()
    }

    /// Code has nothing before it, so that what is selected in the terminal can be pasted.
    pub(crate) fn line(&mut self, line: &str) -> Paragraph {
        let (mut line, quoted) = (line, line.trim_start().strip_prefix('>'));
        match quoted.filter(|_| self.is_quoted) {
            Some(rest) if self.is_in_code() => line = rest.strip_prefix(' ').unwrap_or(rest),
            None if self.is_quoted => self.fence = None,
            _ => {}
        }
        let mut text = line.trim_start();
        if !self.is_in_code() {
            let (marker, rest) = text.split_once(' ').unwrap_or_default();
            let opens = (rest.starts_with("```") && !rest.trim_start_matches('`').contains('`'))
                || rest.starts_with("~~~");
            self.is_quoted = opens && marker == ">";
            if opens && (matches!(marker, "-" | "*" | "+" | ">") || is_number(marker)) {
                text = rest;
            }
        }
        let indent = &line[..line.len() - text.len()];
        let after_marks = text.trim_start_matches(if text.starts_with('~') { '~' } else { '`' });
        let marks = &text[..text.len() - after_marks.len()];
        match &mut self.fence {
            Some((opening, _))
                if marks.starts_with(&**opening) && after_marks.trim().is_empty() =>
            {
                self.fence = None;
                Paragraph::default().lead(&format!("{indent}╰─"), FAINT)
            }
            Some((_, highlighter)) => highlighter.line(Paragraph::default(), line, PLAIN).exact(),
            None if marks.len() >= 3 && !after_marks.contains('`') => {
                let language =
                    after_marks.trim().split([' ', ',', ':', '{']).next().unwrap_or_default();
                self.fence = Some((marks.to_owned(), Highlighter::new(language)));
                Paragraph::new(after_marks.trim(), FAINT).lead(&format!("{indent}╭─ "), FAINT)
            }
            None => prose(indent, text),
        }
    }
}

fn prose(indent: &str, text: &str) -> Paragraph {
    let (marker, rest) = text.split_once(' ').unwrap_or((text, ""));
    match marker {
        "---" | "***" | "___" if rest.is_empty() => {
            Paragraph::default().lead(&"─".repeat(RULE_COLUMNS), FAINT)
        }
        ">" => inline(rest, PLAIN).bar(&format!("{indent}│ "), FAINT),
        _ if rest.is_empty() => inline(text, PLAIN).lead(indent, PLAIN),
        "#" | "##" => inline(rest, STRONG.patch(ACCENT)),
        "###" | "####" | "#####" | "######" => inline(rest, STRONG),
        "-" | "*" | "+" => inline(rest, PLAIN).lead(&format!("{indent}• "), PLAIN),
        _ if is_number(marker) => inline(rest, PLAIN).lead(&format!("{indent}{marker} "), PLAIN),
        _ => inline(text, PLAIN).lead(indent, PLAIN),
    }
}

fn is_number(marker: &str) -> bool {
    marker.strip_suffix(['.', ')']).is_some_and(|number| number.parse::<u16>().is_ok())
}

/// Styles code, emphasis and links, and takes their marks out. All else stays as it was written.
pub(super) fn inline(text: &str, base: Style) -> Paragraph {
    let mut styles = vec![Some(base); text.len()];
    let mut link_ends = Vec::new();
    for (event, range) in Parser::new_ext(text, Options::ENABLE_STRIKETHROUGH).into_offset_iter() {
        let source = &text[range.clone()];
        let before = &text[..range.start];
        // In the middle of a word or a path, it multiplies or is part of a pattern.
        let is_starred = source.starts_with('*')
            && !before.ends_with(|c: char| c.is_ascii_alphanumeric() || "/.)".contains(c));
        let (style, marks) = match event {
            Event::Text(_) if source.starts_with(['*', '_']) && before.ends_with('\\') => {
                styles[range.start - 1] = None;
                continue;
            }
            Event::Code(_) => (ACCENT, source.bytes().take_while(|byte| *byte == b'`').count()),
            // Underscores are more often part of a name, such as __init__.
            Event::Start(Tag::Strong) if is_starred => (STRONG, 2),
            Event::Start(Tag::Emphasis) if is_starred && !source[1..].starts_with(['.', '/']) => {
                (EMPHASIS, 1)
            }
            Event::Start(Tag::Strikethrough) if source.starts_with("~~") => {
                (PLAIN.add_modifier(Modifier::CROSSED_OUT), 2)
            }
            // The address stays in view, so that a label can't pass for another.
            Event::Start(Tag::Link { link_type: LinkType::Inline, .. }) => {
                let Some(end) = source.rfind("](").map(|end| range.start + end) else { continue };
                styles[range.start] = None;
                styles[range.start + 1..end]
                    .iter_mut()
                    .flatten()
                    .for_each(|it| *it = it.add_modifier(Modifier::UNDERLINED));
                styles[end..range.end].fill(Some(FAINT));
                link_ends.push(end);
                continue;
            }
            _ => continue,
        };
        let inner = range.start + marks..range.end - marks;
        for index in range {
            styles[index] =
                styles[index].filter(|_| inner.contains(&index)).map(|outer| outer.patch(style));
        }
    }
    let mut text = text.to_owned();
    link_ends.into_iter().for_each(|end| text.replace_range(end..=end, " "));
    let mut paragraph = Paragraph::default();
    let mut start = 0;
    for run in styles.chunk_by(PartialEq::eq) {
        if let Some(style) = run[0] {
            paragraph = paragraph.then(&text[start..start + run.len()], style);
        }
        start += run.len();
    }
    paragraph
}

#[cfg(test)]
mod tests {
    use super::Markdown;

    #[track_caller]
    fn check(source: &str, expected: &str) {
        let mut markdown = Markdown::default();
        let lines: Vec<_> = source.lines().map(|line| markdown.line(line).plain()).collect();
        assert_eq!(lines.join("\n"), expected);
    }

    #[test]
    fn marks_give_way_to_styles() {
        check("## Plan\n- **run** `a*b*c` *日本*\n  2. next", "Plan\n• run a*b*c 日本\n  2. next");
    }

    #[test]
    fn code_and_names_stay_as_written() {
        check("```sh\n# **x**\n```\n**y**", "╭─ sh\n# **x**\n╰─\ny");
        check(
            "~~~\n```\n~~~\n~~old~~ [文](https://a.example)",
            "╭─ \n```\n╰─\nold 文 (https://a.example)",
        );
        check("__init__ Vec<T> 2 * 3 * 4 **open", "__init__ Vec<T> 2 * 3 * 4 **open");
        for text in ["2*3*4", "x**2 + y**2", "*.rs,*.ts", "a/*/b/*/c", "src/**/a/**/b"] {
            check(text, text);
        }
        check("snake\\_case a\\*b \\.\n    **deep** `a`", "snake_case a*b \\.\n    deep a");
    }

    #[test]
    fn a_block_of_code_may_open_in_a_list_or_a_quotation() {
        check("- ```py\n  # **kw**\n  ```\n**y**", "- ╭─ py\n  # **kw**\n  ╰─\ny");
        check("> ```\n> *a*\n> ```\n> *b*", "> ╭─ \n*a*\n╰─\n│ b");
        check("> ```\n> *a*\n*b*", "> ╭─ \n*a*\nb");
    }
}

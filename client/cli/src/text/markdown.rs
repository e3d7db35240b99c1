//! Light Markdown, a line at a time, so that a finished line never has to be drawn again.

use pulldown_cmark::{Event, Parser, Tag};
use ratatui::style::Style;

use super::Paragraph;
use super::theme::{ACCENT, EMPHASIS, FAINT, PLAIN, STRONG};

/// What the lines so far mean for the next one.
#[derive(Clone, Default)]
pub(crate) struct Markdown {
    /// The backticks that opened the current code block.
    fence: Option<usize>,
}

impl Markdown {
    pub(crate) fn line(&mut self, line: &str) -> Paragraph {
        let text = line.trim_start();
        let backticks = text.bytes().take_while(|byte| *byte == b'`').count();
        match self.fence {
            Some(opening) if backticks >= opening && backticks == text.trim_end().len() => {
                self.fence = None;
                Paragraph::new(line, FAINT)
            }
            Some(_) => Paragraph::new(line, ACCENT).exact(),
            None if backticks >= 3 && !text[backticks..].contains('`') => {
                self.fence = Some(backticks);
                Paragraph::new(line, FAINT)
            }
            None => prose(&line[..line.len() - text.len()], text),
        }
    }
}

fn prose(indent: &str, text: &str) -> Paragraph {
    let (marker, rest) = text.split_once(' ').unwrap_or_default();
    let is_number = marker.strip_suffix(['.', ')']).is_some_and(|n| n.parse::<u16>().is_ok());
    match marker {
        "#" | "##" | "###" | "####" | "#####" | "######" => inline(rest, STRONG),
        "-" | "*" | "+" => inline(rest, PLAIN).lead(&format!("{indent}• "), PLAIN),
        ">" => inline(rest, PLAIN).bar(&format!("{indent}│ "), FAINT),
        _ if is_number => inline(rest, PLAIN).lead(&format!("{indent}{marker} "), PLAIN),
        _ => inline(&format!("{indent}{text}"), PLAIN),
    }
}

/// Styles code and emphasis and takes their marks out. All else stays as it was written.
fn inline(text: &str, base: Style) -> Paragraph {
    let mut styles = vec![Some(base); text.len()];
    for (event, range) in Parser::new(text).into_offset_iter() {
        let source = &text[range.clone()];
        let (style, marks) = match event {
            Event::Code(_) => (ACCENT, source.bytes().take_while(|byte| *byte == b'`').count()),
            // Underscores are more often part of a name, such as __init__.
            Event::Start(Tag::Strong) if source.starts_with('*') => (STRONG, 2),
            Event::Start(Tag::Emphasis) if source.starts_with('*') => (EMPHASIS, 1),
            _ => continue,
        };
        let inner = range.start + marks..range.end - marks;
        for index in range {
            styles[index] =
                styles[index].filter(|_| inner.contains(&index)).map(|outer| outer.patch(style));
        }
    }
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
        check("```sh\n# **x**\n```\n**y**", "```sh\n# **x**\n```\ny");
        check("__init__ Vec<T> 2 * 3 * 4 **open", "__init__ Vec<T> 2 * 3 * 4 **open");
    }
}

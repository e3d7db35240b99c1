//! Keeping foreign text from acting on the terminal, or hiding from the reader.

use unicode_width::UnicodeWidthChar;

const TAB: &str = "    ";

/// Whether a terminal would act on the character, or reorder the text around it.
pub(crate) fn is_control(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One line, with tabs as spaces and other control characters spelled out.
pub(crate) fn printable(line: &str) -> String {
    spell_out(line, is_control)
}

/// Like [`printable`], for a file in which tabs may matter.
pub(crate) fn printable_with_tabs(line: &str) -> String {
    line.split('\t').map(printable).collect::<Vec<_>>().join("\t")
}

/// Like [`printable`], and spells out whatever takes no room or passes for a space.
pub(crate) fn revealed(line: &str) -> String {
    spell_out(line, |character| {
        let is_blank = character.is_whitespace() || matches!(character, '\u{115f}' | '\u{2800}');
        let is_unprintable = !character.is_ascii() && character.escape_debug().len() > 1;
        character != ' ' && (is_blank || is_unprintable || character.width().unwrap_or(0) == 0)
    })
}

/// A command's output, without the escape sequences that it meant for a terminal of its own.
pub(crate) fn without_colours(output: &str) -> String {
    anstream::adapter::strip_str(output).to_string()
}

/// Terminals paste a line end as a carriage return.
pub(crate) fn with_line_feeds(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

fn spell_out(line: &str, is_hidden: impl Fn(char) -> bool) -> String {
    let mut shown = String::with_capacity(line.len());
    for character in line.chars() {
        match character {
            '\t' => shown.push_str(TAB),
            _ if is_hidden(character) => shown.extend(character.escape_default()),
            _ => shown.push(character),
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(printable("\x1b[2J\r\u{9b}\u{202e}é👩‍💻"), r"\u{1b}[2J\r\u{9b}\u{202e}é👩‍💻");
    }

    #[test]
    fn invisible_characters_are_revealed_and_visible_ones_kept() {
        assert_eq!(
            revealed("a\u{200b}b\u{a0}c\u{3164}\u{e0041}\x07"),
            r"a\u{200b}b\u{a0}c\u{3164}\u{e0041}\u{7}"
        );
        assert_eq!(revealed(r#"echo "日本 é" '\n'"#), r#"echo "日本 é" '\n'"#);
    }
}

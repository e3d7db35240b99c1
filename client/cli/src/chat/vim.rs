//! Vim's normal and visual modes for the prompt box. In insert mode the box has its usual keys.

mod motion;
mod visual;

use std::ops::Range;

use self::motion::{Reach, first_word, motion, object};
use super::buffer::{Anchor, Buffer};

const LARGEST_COUNT: usize = 1000;
const INDENT: &str = "  ";

#[derive(Default)]
pub(super) struct Vim {
    pub is_normal: bool,
    /// The keys of a command that is not whole yet.
    pending: String,
    /// For `.`: the last change, and what was typed after it.
    last_change: Option<(Command, String)>,
    insert_start: usize,
    last_find: Option<(char, char)>,
    /// Whether what was last cut is whole lines.
    holds_lines: bool,
}

#[derive(Clone, Copy)]
struct Command {
    count: usize,
    /// Whether the count was typed. For `G` it is a line's number.
    is_counted: bool,
    operator: Option<char>,
    key: char,
    argument: char,
}

impl Vim {
    pub(super) fn mode(&self, buffer: &Buffer) -> &'static str {
        match buffer.anchor {
            Some(Anchor { takes_lines: true, .. }) => "VISUAL LINE",
            Some(_) => "VISUAL",
            None if self.is_normal => "NORMAL",
            None => "INSERT",
        }
    }

    pub(super) fn is_in_command(&self, buffer: &Buffer) -> bool {
        !self.pending.is_empty() || buffer.anchor.is_some()
    }

    /// Whether Esc would do nothing here.
    pub(super) fn is_at_rest(&self, buffer: &Buffer) -> bool {
        self.is_normal && !self.is_in_command(buffer)
    }

    /// Returns false if there was nothing to escape from.
    pub(super) fn escape(&mut self, buffer: &mut Buffer) -> bool {
        if std::mem::replace(&mut self.is_normal, true) {
            return !std::mem::take(&mut self.pending).is_empty() || buffer.anchor.take().is_some();
        }
        if let Some((_, typed)) = &mut self.last_change {
            *typed =
                buffer.text().get(self.insert_start..buffer.cursor).unwrap_or_default().to_owned();
        }
        buffer.cursor = buffer.left(buffer.cursor).max(buffer.line(buffer.cursor).start);
        true
    }

    /// For all but insert mode.
    pub(super) fn on_char(&mut self, key: char, buffer: &mut Buffer) {
        self.pending.push(key);
        let Some(command) = parse(&self.pending, buffer.anchor.is_some()) else { return };
        self.pending.clear();
        match (command, self.last_change.clone()) {
            _ if buffer.anchor.is_some() => self.run_on_selection(command, buffer),
            (Command { operator: None, key: key @ ('v' | 'V'), .. }, _) => {
                buffer.anchor = Some(Anchor { at: buffer.cursor, takes_lines: key == 'V' })
            }
            (Command { operator: None, key: 'u', count, .. }, _) => {
                (0..count).for_each(|_| buffer.undo())
            }
            (Command { operator: None, key: '.', .. }, Some((last, typed))) => {
                let Command { count, is_counted, .. } =
                    if command.is_counted { command } else { last };
                self.run(Command { count, is_counted, ..last }, buffer);
                if !self.is_normal {
                    buffer.insert(&typed);
                    self.escape(buffer);
                }
            }
            _ => self.run(command, buffer),
        }
        let line = buffer.line(buffer.cursor);
        if self.is_normal && buffer.cursor == line.end {
            buffer.cursor = buffer.left(line.end).max(line.start);
        }
    }

    fn run(&mut self, command: Command, buffer: &mut Buffer) {
        let operating = |operator, key| Command { operator: Some(operator), key, ..command };
        let command = match (command.operator, command.key) {
            (None, 'x') => operating('d', 'l'),
            (None, 'X') => operating('d', 'h'),
            (None, 'D') => operating('d', '$'),
            (None, 'C') => operating('c', '$'),
            (None, 's') => operating('c', 'l'),
            (None, 'S') => operating('c', 'c'),
            (None, 'Y') => operating('y', 'y'),
            _ => command,
        };
        let revision = buffer.revision;
        match command.operator {
            Some(operator) => {
                if let Some((range, is_lines)) = self.range(command, buffer) {
                    self.operate(operator, range, is_lines, buffer);
                }
            }
            None => self.act(command, buffer),
        }
        if buffer.revision != revision || !self.is_normal {
            (self.last_change, self.insert_start) = (Some((command, String::new())), buffer.cursor);
        }
    }

    fn act(&mut self, command: Command, buffer: &mut Buffer) {
        let (at, line) = (buffer.cursor, buffer.line(buffer.cursor));
        let counted = (0..command.count).fold(at, |end, _| buffer.right(end).min(line.end));
        if "iaIAoOpPr~J".contains(command.key) {
            buffer.checkpoint();
        }
        self.is_normal = !"iaIAoO".contains(command.key);
        match command.key {
            'i' => {}
            'a' => buffer.cursor = buffer.right(at).min(line.end),
            'I' => buffer.cursor = first_word(buffer, at),
            'A' => buffer.cursor = line.end,
            'o' => buffer.replace(line.end..line.end, "\n"),
            'O' => {
                buffer.replace(line.start..line.start, "\n");
                buffer.cursor = line.start;
            }
            'p' if self.holds_lines => {
                buffer.replace(
                    line.end..line.end,
                    &format!("\n{}", buffer.killed).repeat(command.count),
                );
                buffer.cursor = line.end + 1;
            }
            'P' if self.holds_lines => {
                buffer.replace(
                    line.start..line.start,
                    &format!("{}\n", buffer.killed).repeat(command.count),
                );
                buffer.cursor = line.start;
            }
            'p' | 'P' => {
                let at = if command.key == 'p' { buffer.right(at).min(line.end) } else { at };
                buffer.replace(at..at, &buffer.killed.repeat(command.count));
                buffer.cursor = buffer.left(buffer.cursor).max(at);
            }
            'r' if counted > at => {
                buffer.map(at..counted, |_| command.argument.to_string());
                buffer.cursor = buffer.left(buffer.cursor);
            }
            '~' => buffer.map(at..counted, other_case),
            'J' if line.end < buffer.text().len() => {
                for _ in 1..command.count.max(2) {
                    let end = buffer.line(at).end;
                    if end < buffer.text().len() {
                        buffer.replace(end..first_word(buffer, end + 1), " ");
                        buffer.cursor = end;
                    }
                }
            }
            _ => buffer.cursor = self.end_of(command, buffer).map_or(at, |(end, _)| end),
        }
    }

    fn end_of(
        &mut self,
        Command { count, is_counted, key, argument, .. }: Command,
        buffer: &Buffer,
    ) -> Option<(usize, Reach)> {
        let (at, is_repeat) = (buffer.cursor, matches!(key, ';' | ','));
        let down = |at, _| motion(buffer, at, 'j', ' ').map_or(at, |(below, _)| below);
        let reversed = |key: char| {
            if key.is_lowercase() { key.to_ascii_uppercase() } else { key.to_ascii_lowercase() }
        };
        let (key, argument) = match key {
            ';' => self.last_find?,
            ',' => self.last_find.map(|(key, argument)| (reversed(key), argument))?,
            'f' | 'F' | 't' | 'T' => *self.last_find.insert((key, argument)),
            _ => (key, argument),
        };
        match (key, argument) {
            ('G', _) | ('g', 'g') if is_counted => {
                Some((first_word(buffer, (1..count).fold(0, down)), Reach::Lines))
            }
            ('$', _) => motion(buffer, (1..count).fold(at, down), key, argument),
            ('f' | 'F' | 't' | 'T', _) => {
                // `t` stops beside its match, so it goes on from the match itself.
                let onto = if key.is_lowercase() { 'f' } else { 'F' };
                let to = |at, key| motion(buffer, at, key, argument);
                let is_stuck = is_repeat && count == 1 && to(at, key)?.0 == at;
                let passed = count - 1 + usize::from(is_stuck);
                to((0..passed).try_fold(at, |at, _| Some(to(at, onto)?.0))?, key)
            }
            _ => {
                let first = motion(buffer, at, key, argument)?;
                let on =
                    |last: (usize, _), _| motion(buffer, last.0, key, argument).unwrap_or(last);
                Some((1..count).fold(first, on))
            }
        }
    }

    /// What an operator works on, and whether that is whole lines. Those lack their last line end.
    fn range(&mut self, command: Command, buffer: &Buffer) -> Option<(Range<usize>, bool)> {
        let at = buffer.cursor;
        let (end, reach) = match command.key {
            'i' | 'a' => {
                return Some((object(buffer, command.argument, command.key == 'a')?, false));
            }
            key if Some(key) == command.operator => {
                let down = |at, _| motion(buffer, at, 'j', ' ').map_or(at, |(below, _)| below);
                ((1..command.count).fold(at, down), Reach::Lines)
            }
            _ => self.end_of(command, buffer)?,
        };
        let (start, mut end) = (at.min(end), at.max(end));
        if matches!(command.key, 'w' | 'W') {
            // A change leaves the space after the word, and nothing takes a line's end with it.
            let text = &buffer.text()[start..end];
            let is_trimmed =
                command.operator == Some('c') || text[text.trim_end().len()..].contains('\n');
            end = if is_trimmed && !text.trim().is_empty() {
                start + text.trim_end().len()
            } else {
                end
            };
        }
        Some(match reach {
            Reach::Before => (start..end, false),
            Reach::Through => (start..buffer.right(end), false),
            Reach::Lines => (buffer.line(start).start..buffer.line(end).end, true),
        })
    }

    fn operate(
        &mut self,
        operator: char,
        range: Range<usize>,
        is_lines: bool,
        buffer: &mut Buffer,
    ) {
        buffer.checkpoint();
        if matches!(operator, '>' | '<') {
            let lines = buffer.line(range.start).start..buffer.line(range.end).end;
            let shift = |line: &str| match operator {
                '>' => format!("{INDENT}{line}"),
                _ => line.strip_prefix(INDENT).unwrap_or(line.trim_start()).to_owned(),
            };
            let shifted: Vec<_> = buffer.text()[lines.clone()].split('\n').map(shift).collect();
            buffer.replace(lines.clone(), &shifted.join("\n"));
            buffer.cursor = first_word(buffer, lines.start);
            return;
        }
        if is_lines || !range.is_empty() {
            (buffer.killed, self.holds_lines) = (buffer.text()[range.clone()].to_owned(), is_lines);
        }
        self.is_normal = operator != 'c';
        match operator {
            'y' if is_lines => {}
            'y' => buffer.cursor = range.start,
            'd' if is_lines => {
                let is_last = range.end == buffer.text().len();
                buffer.replace(
                    if is_last {
                        buffer.left(range.start)..range.end
                    } else {
                        range.start..range.end + 1
                    },
                    "",
                );
                buffer.cursor = first_word(buffer, buffer.cursor);
            }
            _ => buffer.replace(range, ""),
        }
    }
}

fn other_case(grapheme: &str) -> String {
    match grapheme.starts_with(char::is_lowercase) {
        true => grapheme.to_uppercase(),
        false => grapheme.to_lowercase(),
    }
}

/// `None` while keys are missing.
fn parse(keys: &str, is_visual: bool) -> Option<Command> {
    fn counted(keys: &str) -> (usize, std::str::Chars<'_>) {
        let rest = if keys.starts_with('0') {
            keys
        } else {
            keys.trim_start_matches(|c: char| c.is_ascii_digit())
        };
        (keys[..keys.len() - rest.len()].parse().unwrap_or(1).min(LARGEST_COUNT), rest.chars())
    }
    let (mut count, mut rest) = counted(keys);
    let mut is_counted = rest.as_str() != keys;
    let mut key = rest.next()?;
    let operator = ("dcy<>".contains(key) && !is_visual).then_some(key);
    if operator.is_some() {
        let (further, after) = counted(rest.as_str());
        is_counted |= after.as_str() != rest.as_str();
        (count, rest) = ((count * further).min(LARGEST_COUNT), after);
        key = rest.next()?;
    }
    let has_argument =
        "fFtTrg".contains(key) || (operator.is_some() || is_visual) && "ia".contains(key);
    Some(Command {
        count,
        is_counted,
        operator,
        key,
        argument: if has_argument { rest.next()? } else { ' ' },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `|` marks the cursor, and `␛` is Esc.
    fn run(before: &str, keys: &str) -> String {
        let (mut buffer, mut vim) = (Buffer::default(), Vim { is_normal: true, ..Vim::default() });
        buffer.insert(&before.replace('|', ""));
        (buffer.cursor, buffer.labels) = (before.find('|').unwrap(), vec!["[Image #1]".into()]);
        for key in keys.chars() {
            match key {
                '␛' => drop(vim.escape(&mut buffer)),
                _ if vim.is_normal => vim.on_char(key, &mut buffer),
                _ => buffer.insert(&key.to_string()),
            }
        }
        format!("{}|{}", buffer.before_cursor(), &buffer.text()[buffer.cursor..])
    }

    #[test]
    fn commands_do_what_they_do_in_vim() {
        for (before, keys, after) in [
            ("|one two.three four", "2w", "one two|.three four"),
            ("|one two.three four", "WEb", "one two.|three four"),
            ("|a,b,c,d", "f,;;,", "a,b|,c,d"),
            ("|a,b,c,d", "t,;x", "a,|,c,d"),
            ("|a,b", "d3f,", "|a,b"),
            ("|a\nb\nc\nd", "d2G", "|c\nd"),
            ("|a\nb\nc", "2Gdd", "a\n|c"),
            ("|a\nb\nc\nd", "3J", "a b| c\nd"),
            ("|abcde", "x3.", "|e"),
            ("a|b\ncd\ne", "2D", "|a\ne"),
            ("one |two\nthree", "j$", "one two\nthre|e"),
            ("one |two\nthree", "dw", "one| \nthree"),
            ("|one two three", "cwsix␛w.", "six si|x three"),
            ("|one two three", "d2w", "|three"),
            ("f(a, (|b), c)", "lldi(", "f(|)"),
            ("|say \"日本\" now", "ci\"hi␛", "say \"h|i\" now"),
            ("one t|wo three", "daw", "one |three"),
            ("a\n|b\nc", "ddp", "a\nc\n|b"),
            ("a\n|b", "dd", "|a"),
            ("|a\nb", "yyGP>>", "a\n  |a\nb"),
            ("|ab", "xp", "b|a"),
            ("|abc", "2rx~", "xX|c"),
            ("|a\n  b", "JA!␛0otwo␛", "a b!\ntw|o"),
            ("|one two", "dwcwsix␛uu", "|one two"),
            ("one |two", "d␛dtzD", "one| "),
            ("one |two three", "vlld", "one | three"),
            ("one tw|o three", "vbohcX␛", "one |Xo three"),
            ("|abcdef", "vlx.", "|ef"),
            ("say (a |b) now", "vi(U", "say (|A B) now"),
            ("|one two", "yiwwviwp", "one on|e"),
            ("a\n|b\nc\nd", "Vjd", "a\n|d"),
            ("a\n|b\nc", "VkyGp", "a\nb\nc\n|a\nb"),
            ("|a\n b\nc", "VGJ", "|a b c"),
            ("|ab\ncd", "vjr-", "|--\n-d"),
            ("|ab", "vl␛x", "|a"),
            ("|a [Image #1] b", "wwhh~", "a [Image #1]| b"),
            ("|a [Image #1] b", "f#x", "a | b"),
            ("a [Image #1] |b", "bdi[", "a |[Image #1] b"),
        ] {
            assert_eq!(run(before, keys), after, "{keys}");
        }
    }

    /// A place inside a character would panic.
    #[test]
    fn any_keys_leave_the_cursor_in_the_text() {
        let keys: Vec<char> =
            "hjklwbeWBE0^$gGfFtT;,dcy<>iaIAoOpPr~JxXDCsSYuUvVvV.2(\"語␛␛␛".chars().collect();
        let mut seed = 1_u64;
        for _ in 0..2000 {
            let typed = (0..16).map(|_| {
                seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                keys[(seed >> 33) as usize % keys.len()]
            });
            assert!(
                run("ß (語 \"👩‍💻|é\")\n\n  [Image #1]x", &typed.collect::<String>()).contains('|')
            );
        }
    }
}

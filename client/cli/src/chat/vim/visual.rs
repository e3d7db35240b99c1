//! What keys do while text is selected.

use std::ops::Range;

use super::motion::object;
use super::{Command, Vim, other_case};
use crate::chat::buffer::{Anchor, Buffer};

impl Vim {
    pub(super) fn run_on_selection(&mut self, command: Command, buffer: &mut Buffer) {
        let Some(anchor) = buffer.anchor.as_mut() else { return };
        anchor.takes_lines |= "DXCSRYJ<>".contains(command.key);
        let (Anchor { at, takes_lines }, range) = (*anchor, buffer.selection().unwrap_or_default());
        let mut map = |change: &dyn Fn(&str) -> String| {
            buffer.checkpoint();
            buffer.map(range.clone(), change);
            buffer.cursor = range.start;
        };
        match command.key {
            '~' => map(&other_case),
            'u' => map(&str::to_lowercase),
            'U' => map(&str::to_uppercase),
            'r' => map(&|_| command.argument.to_string()),
            'v' | 'V' if takes_lines == (command.key == 'V') => buffer.anchor = None,
            'v' | 'V' => buffer.anchor = Some(Anchor { at, takes_lines: !takes_lines }),
            'o' | 'O' => {
                (buffer.anchor, buffer.cursor) =
                    (Some(Anchor { at: buffer.cursor, takes_lines }), at)
            }
            'i' | 'a' => {
                let covered = object(buffer, command.argument, command.key == 'a');
                if let Some(Range { start, end }) = covered.filter(|it| !it.is_empty()) {
                    buffer.anchor = Some(Anchor { at: start, takes_lines: false });
                    buffer.cursor = buffer.left(end);
                }
            }
            'd' | 'x' | 'D' | 'X' => self.operate_on('d', range, takes_lines, buffer),
            'c' | 's' | 'C' | 'S' | 'R' => self.operate_on('c', range, takes_lines, buffer),
            'y' | 'Y' => self.operate_on('y', range, takes_lines, buffer),
            '<' | '>' => self.operate_on(command.key, range, takes_lines, buffer),
            'p' | 'P' => {
                let (old, new) = (buffer.text()[range.clone()].to_owned(), buffer.killed.clone());
                buffer.checkpoint();
                buffer.replace(range.clone(), &new);
                buffer.cursor = buffer.left(buffer.cursor).max(range.start);
                if command.key == 'p' {
                    (buffer.killed, self.holds_lines) = (old, takes_lines);
                }
            }
            'J' => {
                let (first, rest) =
                    buffer.text()[range.clone()].split_at(buffer.line(range.start).len());
                let joined = rest
                    .lines()
                    .skip(1)
                    .fold(first.to_owned(), |it, line| it + " " + line.trim_start());
                buffer.checkpoint();
                buffer.replace(range.clone(), &joined);
                buffer.cursor = range.start;
            }
            _ => buffer.cursor = self.end_of(command, buffer).map_or(buffer.cursor, |(end, _)| end),
        }
    }

    fn operate_on(
        &mut self,
        operator: char,
        range: Range<usize>,
        is_lines: bool,
        buffer: &mut Buffer,
    ) {
        // `.` repeats it on as many lines, or within a line on as many characters.
        let extent = match (is_lines, buffer.text()[range.clone()].split('\n').count()) {
            (true, lines) => Some((lines, operator)),
            (false, 1) => Some((buffer.graphemes(range.clone()).count(), 'l')),
            (false, _) => None,
        };
        (buffer.anchor, buffer.cursor) = (None, range.start);
        self.operate(operator, range, is_lines, buffer);
        if operator != 'y' {
            let repeat = |(count, key)| Command {
                count,
                is_counted: true,
                operator: Some(operator),
                key,
                argument: ' ',
            };
            self.last_change = extent.map(|extent| (repeat(extent), String::new()));
            self.insert_start = buffer.cursor;
        }
    }
}

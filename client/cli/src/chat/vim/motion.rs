//! Where Vim's motions lead, and what its text objects cover.

use std::ops::Range;

use crate::chat::buffer::Buffer;

/// What an operator takes of the text between the cursor and a motion's end.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reach {
    Before,
    Through,
    Lines,
}

/// `argument` is the character that `f` and its kin look for.
pub(super) fn motion(
    buffer: &Buffer,
    at: usize,
    key: char,
    argument: char,
) -> Option<(usize, Reach)> {
    let (text, line) = (buffer.text(), buffer.line(at));
    let class = |character| class(character, key.is_uppercase());
    let class_at = |at: usize| text[at..].chars().next().map(class);
    let column = text[line.start..at].chars().count();
    let same_column = |other: Range<usize>| {
        (0..column).fold(other.start, |at, _| buffer.right(at).min(other.end))
    };
    let (end, reach) = match key {
        'h' => (buffer.left(at).max(line.start), Reach::Before),
        'l' | ' ' => (buffer.right(at).min(line.end), Reach::Before),
        '0' => (line.start, Reach::Before),
        '^' => (first_word(buffer, at), Reach::Before),
        '$' => (line.end, Reach::Before),
        'j' if line.end < text.len() => (same_column(buffer.line(line.end + 1)), Reach::Lines),
        'k' if line.start > 0 => (same_column(buffer.line(line.start - 1)), Reach::Lines),
        'g' if argument == 'g' => (0, Reach::Lines),
        'G' => (first_word(buffer, text.len()), Reach::Lines),
        'w' | 'W' => {
            let end = buffer.on_over(at, |next| Some(class(next)) == class_at(at));
            (buffer.on_over(end, char::is_whitespace), Reach::Before)
        }
        'b' | 'B' => {
            let end = buffer.back_over(at, char::is_whitespace);
            (
                buffer.back_over(end, |next| Some(class(next)) == class_at(buffer.left(end))),
                Reach::Before,
            )
        }
        'e' | 'E' => {
            let start = buffer.on_over(buffer.right(at), char::is_whitespace);
            (
                buffer.left(buffer.on_over(start, |next| Some(class(next)) == class_at(start))),
                Reach::Through,
            )
        }
        'f' | 't' => {
            let from = buffer.right(at).min(line.end);
            let found = from + text[from..line.end].find(argument)?;
            (
                if key == 't' { buffer.left(buffer.outside_left(found)) } else { found },
                Reach::Through,
            )
        }
        'F' | 'T' => {
            let found = line.start + text[line.start..at].rfind(argument)?;
            (if key == 'T' { buffer.right(found) } else { found }, Reach::Before)
        }
        _ => return None,
    };
    Some((buffer.outside_left(end), reach))
}

/// As after `i`, or with `is_around` after `a`.
pub(super) fn object(buffer: &Buffer, key: char, is_around: bool) -> Option<Range<usize>> {
    let (text, at) = (buffer.text(), buffer.cursor);
    let (open, close) = match key {
        'w' | 'W' => {
            let own = class(text[at..].chars().next()?, key == 'W');
            let is_own = |next| class(next, key == 'W') == own;
            let word = buffer.back_over(at, is_own)..buffer.on_over(at, is_own);
            return Some(match buffer.on_over(word.end, |next| next == ' ') {
                _ if !is_around => word,
                end if end > word.end => word.start..end,
                end => buffer.back_over(word.start, |next| next == ' ')..end,
            });
        }
        '"' | '\'' | '`' => {
            let line = buffer.line(at);
            let quotes: Vec<_> =
                text[line.clone()].match_indices(key).map(|it| line.start + it.0).collect();
            quotes.chunks_exact(2).find(|pair| pair[1] >= at).map(|pair| (pair[0], pair[1]))?
        }
        _ => {
            let pairs = [('(', ')'), ('[', ']'), ('{', '}'), ('<', '>')];
            let key = if key == 'b' { '(' } else { key };
            let (open, close) = pairs.into_iter().find(|pair| key == pair.0 || key == pair.1)?;
            let through = if text[at..].starts_with(close) { at } else { buffer.right(at) };
            let start = unmatched(text[..through].char_indices().rev(), open, close)?;
            (start, start + 1 + unmatched(text[start + 1..].char_indices(), close, open)?)
        }
    };
    let (start, end) = if is_around { (open, close + 1) } else { (open + 1, close) };
    Some(buffer.outside_left(start)..buffer.outside_right(end))
}

pub(super) fn first_word(buffer: &Buffer, at: usize) -> usize {
    buffer.on_over(buffer.line(at).start, |next| next == ' ' || next == '\t')
}

fn unmatched(
    mut characters: impl Iterator<Item = (usize, char)>,
    wanted: char,
    other: char,
) -> Option<usize> {
    let mut depth = 0;
    let found = characters.find(|(_, next)| {
        depth += i32::from(*next == other) - i32::from(*next == wanted);
        depth < 0
    });
    found.map(|(at, _)| at)
}

/// A word is a run of one class. A big one ends only at white space.
fn class(character: char, is_big: bool) -> u8 {
    match character {
        _ if character.is_whitespace() => 0,
        _ if is_big || character.is_alphanumeric() || character == '_' => 1,
        _ => 2,
    }
}

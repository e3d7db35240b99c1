//! A diff as the chat shows it: its code in colour, on a tint where the theme has one.

use std::path::Path;

use super::calls::diff_line;
use crate::text::Paragraph;
use crate::text::highlight::Highlighter;
use crate::text::theme::{ADDED, FAINT, PLAIN, REMOVED, Theme};

pub(crate) fn tinted_diff<S: AsRef<str>>(
    path: &Path,
    lines: impl Iterator<Item = S>,
) -> Vec<Paragraph> {
    if !Theme::current().tints() {
        return lines.map(|line| diff_line(line.as_ref())).collect();
    }
    let language = path.extension().or(path.file_name()).unwrap_or_default().to_string_lossy();
    let fresh = Highlighter::new(&language);
    let mut highlighter = fresh.clone();
    let tinted = lines.map(|line| {
        let line = line.as_ref();
        let (sign, code) = line.split_at(line.ceil_char_boundary(1.min(line.len())));
        match sign {
            "+" => highlighter.line(Paragraph::new(sign, ADDED), code, ADDED),
            // What it opens or closes is no part of the new file.
            "-" => highlighter.clone().line(Paragraph::new(sign, REMOVED), code, REMOVED),
            " " => highlighter.line(Paragraph::new(sign, PLAIN), code, PLAIN),
            _ => {
                highlighter = fresh.clone();
                Paragraph::new(line, FAINT)
            }
        }
    });
    tinted.map(Paragraph::exact).collect()
}

/// Each line after its number, in place of the hunks' headings.
pub(super) fn numbered(path: &Path, hunks: &str, limit: usize) -> Vec<Paragraph> {
    let (mut old, mut new) = (0_u64, 0_u64);
    let lines = hunks.lines().zip(tinted_diff(path, hunks.lines().take(limit))).enumerate();
    let shown = lines.filter_map(|(index, (line, paragraph))| {
        let start = |sign| {
            line.split(' ')
                .find_map(|part| part.strip_prefix(sign)?.split(',').next()?.parse().ok())
        };
        let number = match line.chars().next() {
            Some('@') => {
                (old, new) = (start('-').unwrap_or(0), start('+').unwrap_or(0));
                return (index > 0).then(|| Paragraph::default().lead("       ┆", FAINT));
            }
            Some('-') => old.to_string(),
            Some('\\') => String::new(),
            _ => new.to_string(),
        };
        old += u64::from(line.starts_with(['-', ' ']));
        new += u64::from(line.starts_with(['+', ' ']));
        Some(paragraph.lead(&format!("{number:>6} │ "), FAINT))
    });
    shown.collect()
}

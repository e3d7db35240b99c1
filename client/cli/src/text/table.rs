//! Rows of text in aligned columns.

use std::io::IsTerminal;

use unicode_width::UnicodeWidthStr;

use super::Paragraph;
use super::theme::PLAIN;

/// `None` if standard output is no terminal.
pub(crate) fn terminal_width() -> Option<usize> {
    let terminal = std::io::stdout().is_terminal().then(crossterm::terminal::size);
    terminal?.ok().map(|(columns, _)| usize::from(columns)).filter(|width| *width > 0)
}

/// The cells must be printable. Each line is cut to the terminal's width.
pub(crate) fn render<const COLUMNS: usize>(
    headings: [&str; COLUMNS],
    cells: impl Iterator<Item = [String; COLUMNS]>,
    terminal_width: Option<usize>,
) -> String {
    let rows: Vec<_> = [headings.map(str::to_owned)].into_iter().chain(cells).collect();
    let widths: [usize; COLUMNS] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].width()).max().unwrap_or(0));
    let lines = rows.iter().map(|row| {
        let padded = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell}{}", " ".repeat(width - cell.width() + 2)));
        let line = padded.collect::<String>().trim_end().to_owned();
        match terminal_width {
            Some(width) => Paragraph::new(line, PLAIN).clipped().rows(width)[0].to_string(),
            None => line,
        }
    });
    lines.collect::<Vec<_>>().join("\n")
}

//! Cells laid out in columns.

use std::io::IsTerminal;
use std::ops::Range;

use unicode_width::UnicodeWidthStr;

use super::theme::PLAIN;
use super::{Paragraph, printable};

/// A printable line for each row. The columns in `numbers` are aligned to the right.
pub(crate) fn lines<const N: usize>(
    rows: impl IntoIterator<Item = [String; N]>,
    numbers: Range<usize>,
) -> Vec<String> {
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(|cell| printable(&cell))).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].width()).max().unwrap_or(0));
    let lines = rows.iter().map(|row| {
        let cells = row.iter().enumerate().map(|(column, cell)| {
            let padding = " ".repeat(widths[column] - cell.width());
            if numbers.contains(&column) { padding + cell } else { format!("{cell}{padding}") }
        });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    });
    lines.collect()
}

/// `None` if standard output is no terminal.
pub(crate) fn terminal_width() -> Option<usize> {
    let terminal = std::io::stdout().is_terminal().then(crossterm::terminal::size);
    terminal?.ok().map(|(columns, _)| usize::from(columns)).filter(|width| *width > 0)
}

/// Each line is cut to the terminal's width.
pub(crate) fn render<const N: usize>(
    headings: [&str; N],
    cells: impl Iterator<Item = [String; N]>,
    terminal_width: Option<usize>,
) -> String {
    let lines = lines([headings.map(str::to_owned)].into_iter().chain(cells), 0..0).into_iter();
    let lines = lines.map(|line| match terminal_width {
        Some(width) => Paragraph::new(line, PLAIN).clipped().rows(width)[0].to_string(),
        None => line,
    });
    lines.collect::<Vec<_>>().join("\n")
}

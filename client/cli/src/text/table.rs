//! Cells laid out in columns.

use std::ops::Range;

use unicode_width::UnicodeWidthStr;

use super::printable;

/// A printable line for each row. The columns in `numbers` are aligned to the right.
pub(crate) fn table<const N: usize>(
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

//! A Markdown table, with its columns aligned and its cells wrapped to fit.

use super::markdown::inline;
use super::theme::{FAINT, PLAIN, STRONG};
use super::{Paragraph, Row};

const GAP: &str = "  ";
const NARROWEST: usize = 8;

pub(crate) fn is_row(line: &str) -> bool {
    line.trim_start().starts_with('|')
}

/// `None` unless the second line is the one that divides a table's head from its body.
pub(crate) fn lay_out(lines: &[String], width: usize) -> Option<Vec<Paragraph>> {
    let mut source: Vec<Vec<String>> = lines.iter().map(|line| cells(line)).collect();
    let is_divider = |cell: &String| cell.contains('-') && cell.chars().all(|c| "-:".contains(c));
    source.get(1).filter(|divider| divider.iter().all(is_divider))?;
    let divider = source.remove(1);
    let styled = source.iter().enumerate().map(|(index, row)| {
        row.iter().map(|cell| inline(cell, if index == 0 { STRONG } else { PLAIN })).collect()
    });
    let table: Vec<Vec<Paragraph>> = styled.collect();
    let columns = table.iter().map(Vec::len).max()?;
    let widest = |column| {
        table.iter().filter_map(|row| Some(row.get(column).map(Paragraph::width)?.min(width))).max()
    };
    let mut widths: Vec<usize> = (0..columns).map(|column| widest(column).unwrap_or(0)).collect();
    while widths.iter().sum::<usize>() + GAP.len() * (columns - 1) > width {
        match widths.iter_mut().max().filter(|widest| **widest > NARROWEST) {
            Some(widest) => *widest -= 1,
            None => return Some(as_records(&table)),
        }
    }

    let mut paragraphs = Vec::new();
    for row in &table {
        let wrapped: Vec<Vec<Row>> =
            row.iter().zip(&widths).map(|(cell, width)| cell.rows(*width)).collect();
        for index in 0..wrapped.iter().map(Vec::len).max().unwrap_or(0) {
            let (mut line, mut owed) = (Paragraph::default(), 0);
            for (column, rows) in wrapped.iter().enumerate() {
                let part = rows.get(index).cloned().unwrap_or_default();
                let spare = widths[column].saturating_sub(part.width());
                let is_right =
                    divider.get(column).is_some_and(|it| it.ends_with(':') && !it.starts_with(':'));
                let before = if is_right { spare } else { 0 };
                line = line.then(" ".repeat(owed + before), PLAIN).followed_by(part.into());
                owed = spare - before + GAP.len();
            }
            paragraphs.push(line.exact());
        }
        if std::ptr::eq(row, &table[0]) {
            let rules: Vec<_> = widths.iter().map(|width| "─".repeat(*width)).collect();
            paragraphs.push(Paragraph::default().lead(&rules.join(GAP), FAINT));
        }
    }
    Some(paragraphs)
}

/// For a window that is too narrow: each cell on a line, after its column's name.
fn as_records(table: &[Vec<Paragraph>]) -> Vec<Paragraph> {
    let records = table[1..].iter().flat_map(|row| {
        let fields = row.iter().enumerate().map(|(column, cell)| {
            let name = table[0].get(column).cloned().unwrap_or_default();
            name.then(": ", FAINT).followed_by(cell.clone())
        });
        [Paragraph::default()].into_iter().chain(fields)
    });
    records.skip(1).collect()
}

fn cells(line: &str) -> Vec<String> {
    let mut cells = vec![String::new()];
    let line = line.trim();
    let line = line.strip_prefix('|').unwrap_or(line);
    for piece in line.strip_suffix('|').unwrap_or(line).split('|') {
        let mut cell = cells.pop().unwrap_or_default() + piece;
        match cell.strip_suffix('\\') {
            Some(escaping) => cell = format!("{escaping}|"),
            None => cells.push(std::mem::take(&mut cell).trim().to_owned()),
        }
        cells.push(cell);
    }
    cells.pop_if(|last| last.is_empty());
    cells
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(width: usize, expected: &[&str]) {
        let lines =
            ["| Name | n |", "|---|--:|", "| `a\\|b` and more words | 7 |", "| 日本 | 12 |"];
        let laid = lay_out(&lines.map(str::to_owned), width).unwrap();
        assert_eq!(
            laid.iter().map(|line| line.plain().trim_end().to_owned()).collect::<Vec<_>>(),
            expected
        );
    }

    #[test]
    fn a_table_is_aligned_then_wrapped_then_listed() {
        check(
            16,
            &[
                "Name           n",
                "────────────  ──",
                "a|b and more   7",
                "words",
                "日本          12",
            ],
        );
        check(9, &["Name: a|b and more words", "n: 7", "", "Name: 日本", "n: 12"]);
    }
}

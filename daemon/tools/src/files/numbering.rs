//! Shows a window of numbered lines, in bounded memory however long the text or its lines are.

use std::io::{self, BufRead, Read};

/// A line that is asked for alone may fill the page.
const LINE_BYTES: usize = 2000;

pub(super) struct Page {
    pub(super) text: String,
    /// The last line that was passed or shown. With nothing shown, that is all there are.
    pub(super) last_line: u64,
    pub(super) has_more: bool,
    pub(super) has_cut_lines: bool,
}

/// Up to `limit` lines from line `first` on, counted from 1, in about `page_bytes`.
pub(super) fn page(
    mut reader: impl BufRead,
    first: u64,
    limit: u64,
    page_bytes: usize,
) -> io::Result<Page> {
    let mut page =
        Page { text: String::new(), last_line: 0, has_more: false, has_cut_lines: false };
    while page.last_line + 1 < first && reader.skip_until(b'\n')? > 0 {
        page.last_line += 1;
    }
    let line_bytes = if limit == 1 { page_bytes } else { LINE_BYTES };
    let mut bytes = Vec::new();
    for _ in 0..limit {
        bytes.clear();
        // The extra bytes complete a character or a line end that lies across the limit.
        if reader.by_ref().take(line_bytes as u64 + 4).read_until(b'\n', &mut bytes)? == 0 {
            return Ok(page);
        }
        if !bytes.ends_with(b"\n") {
            reader.skip_until(b'\n')?;
        }
        let line = String::from_utf8_lossy(&bytes);
        let line = line.lines().next().unwrap_or_default();
        let shown = &line[..line.floor_char_boundary(line_bytes)];
        if !page.text.is_empty() && page.text.len() + shown.len() > page_bytes {
            return Ok(Page { has_more: true, ..page });
        }
        let is_cut = shown.len() < line.len();
        let (shown, mark) =
            if is_cut { (shown.trim_end_matches('\0'), "[…]") } else { (shown, "") };
        page.last_line += 1;
        page.has_cut_lines |= is_cut;
        page.text += &format!("{}\t{shown}{mark}\n", page.last_line);
    }
    Ok(Page { has_more: !reader.fill_buf()?.is_empty(), ..page })
}

/// The number of the line that holds the byte at `position`.
pub(super) fn line_at(text: &str, position: usize) -> usize {
    memchr::memchr_iter(b'\n', &text.as_bytes()[..position]).count() + 1
}

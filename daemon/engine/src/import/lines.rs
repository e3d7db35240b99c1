//! The lines of a transcript, one at a time and whatever state they are in.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use serde::de::DeserializeOwned;

/// A longer line counts as damaged. No provider takes a request of this size.
const LINE_BYTES: u64 = 48 << 20;

pub(super) struct Lines {
    file: BufReader<File>,
    line: Vec<u8>,
    /// Of the next line.
    pub(super) offset: u64,
}

pub(super) enum Line<T> {
    Read(T),
    Blank,
    Damaged,
}

impl Lines {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        Ok(Self {
            file: BufReader::with_capacity(64 << 10, File::open(path)?),
            line: Vec::new(),
            offset: 0,
        })
    }

    pub(super) fn skip_to(&mut self, offset: u64) -> io::Result<()> {
        let from = std::mem::replace(&mut self.offset, offset);
        self.file.seek_relative(offset as i64 - from as i64)
    }

    /// `None` at the end of the file.
    pub(super) fn read<T: DeserializeOwned>(&mut self) -> io::Result<Option<Line<T>>> {
        self.line.clear();
        let length = (&mut self.file).take(LINE_BYTES).read_until(b'\n', &mut self.line)? as u64;
        self.offset += length;
        if length == LINE_BYTES && !self.line.ends_with(b"\n") {
            self.offset += self.file.skip_until(b'\n')? as u64;
            return Ok(Some(Line::Damaged));
        }
        let text = self.line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.line).trim_ascii();
        let mended = |_| serde_json::from_str(&mend(&String::from_utf8_lossy(text)));
        Ok(match text {
            _ if length == 0 => None,
            [] => Some(Line::Blank),
            _ => {
                Some(serde_json::from_slice(text).or_else(mended).map_or(Line::Damaged, Line::Read))
            }
        })
    }
}

/// A crash leaves NULs before the next line. And JavaScript writes half of a surrogate pair where it
/// has cut a text in the middle of a character.
fn mend(line: &str) -> String {
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let (mut mended, mut rest) = (String::new(), line.trim_start_matches('\0'));
    while let Some(at) = rest.find('\\') {
        mended += &rest[..at];
        rest = &rest[at..];
        let (length, is_whole) = match (unit(rest), rest.get(6..).and_then(unit)) {
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => (12, true),
            (Some(0xd800..0xe000), _) => (6, false),
            _ => (rest.ceil_char_boundary(2), true),
        };
        mended += if is_whole { &rest[..length] } else { "\u{fffd}" };
        rest = &rest[length..];
    }
    mended + rest
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_lone_surrogates_are_replaced() {
        assert_eq!(
            super::mend(r#""\ud83e\udd80 \ud83e\n \udd80 \\ud83e \é\"#),
            "\"\\ud83e\\udd80 \u{fffd}\\n \u{fffd} \\\\ud83e \\é\\"
        );
    }
}

//! A file's bytes as text, and text as that file's bytes.
//!
//! A byte order mark names the encoding. Without one it is UTF-8, or windows-1252 if it can't be.
//! That maps every byte to a character and back, so untouched bytes survive whatever they meant.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

pub(super) struct Decoded<'a> {
    /// Without the byte order mark.
    pub(super) text: Cow<'a, str>,
    pub(super) encoding: &'static Encoding,
    /// The file breaks the encoding that its mark names, so `text` would not give its bytes back.
    pub(super) is_lossy: bool,
    mark: &'a [u8],
}

impl<'a> Decoded<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        let (encoding, mark_length) = Encoding::for_bom(bytes).unwrap_or_else(|| {
            (if str::from_utf8(bytes).is_ok() { UTF_8 } else { WINDOWS_1252 }, 0)
        });
        let (mark, rest) = bytes.split_at(mark_length);
        let (text, is_lossy) = encoding.decode_without_bom_handling(rest);
        Self { text, encoding, is_lossy, mark }
    }

    /// `text` in this file's encoding, or the first character that the encoding lacks.
    pub(super) fn encode(&self, text: String) -> Result<Vec<u8>, char> {
        if self.encoding == UTF_8 && self.mark.is_empty() {
            return Ok(text.into_bytes());
        }
        let text = if self.mark.is_empty() { &text } else { text.trim_start_matches('\u{FEFF}') };
        let mut bytes = self.mark.to_vec();
        // The library follows the web, which reads UTF-16 but never writes it.
        if self.encoding == UTF_16LE {
            bytes.extend(text.encode_utf16().flat_map(u16::to_le_bytes));
        } else if self.encoding == UTF_16BE {
            bytes.extend(text.encode_utf16().flat_map(u16::to_be_bytes));
        } else {
            let (encoded, _, has_gaps) = self.encoding.encode(text);
            if has_gaps {
                let is_lacking = |c: &char| self.encoding.encode(c.encode_utf8(&mut [0; 4])).2;
                return Err(text.chars().find(is_lacking).unwrap_or(char::REPLACEMENT_CHARACTER));
            }
            bytes.extend_from_slice(&encoded);
        }
        Ok(bytes)
    }
}

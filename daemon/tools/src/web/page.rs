//! Turns what a server sent into what a model can read.

use std::path::Path;

use bytes::Bytes;
use clauded_proto::one_line;
use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};

use super::Link;
use super::html::markdown;
use super::request::{Download, failed};
use crate::media::{self, MediaError, Pdf};
use crate::paths::create_private_folder;
use crate::{MediaFile, ToolError};

const SNIFFED_BYTES: usize = 2048;
const SHOWN_PDF_PAGES: u32 = 10;

pub struct Page {
    /// The status and type, and what was left out, in our own words.
    pub facts: String,
    pub text: String,
    pub media: Option<MediaFile>,
    pub is_error: bool,
    /// The status and the size, as hooks and the Agent SDKs expect them.
    pub fields: serde_json::Value,
}

impl Page {
    /// A long PDF is kept as `pdf_path`, for Read. It blocks.
    pub fn read(link: &Link, download: Download, pdf_path: &Path) -> Result<Self, ToolError> {
        let Download { status, content_type, bytes, is_cut } = download;
        let kind = one_line(content_type.split(';').next().unwrap_or_default(), 60);
        let mut page = Self {
            facts: format!("{status}, {}", if kind.is_empty() { "no type" } else { &kind }),
            text: String::new(),
            media: None,
            is_error: !status.is_success(),
            fields: serde_json::json!({
                "code": status.as_u16(),
                "codeText": status.canonical_reason().unwrap_or_default(),
                "bytes": bytes.len(),
            }),
        };
        if media::is_pdf(&bytes) || media::image_format(&bytes).is_some() {
            if is_cut {
                return Err(failed(link, &format!("it has more than {} bytes", bytes.len())));
            }
            let file = page.media_file(bytes.into(), pdf_path);
            page.media = Some(file.map_err(|error| failed(link, &error.to_string()))?);
            return Ok(page);
        }

        let start = String::from_utf8_lossy(&bytes[..bytes.len().min(SNIFFED_BYTES)]);
        let start = start.trim_start_matches('\u{FEFF}').trim_start().to_ascii_lowercase();
        let is_html = matches!(&*kind, "text/html" | "application/xhtml+xml")
            || (kind.is_empty()
                && (start.starts_with("<!doctype html") || start.starts_with("<html")));
        let declared = named_encoding(&content_type, "charset=").or_else(|| {
            let key = if start.starts_with("<?xml") { "encoding=" } else { "charset=" };
            let is_markup = is_html || start.starts_with("<?xml");
            // A label that could be read as ASCII is not in UTF-16, whatever it says.
            Some(named_encoding(&start, key).filter(|_| is_markup)?.output_encoding())
        });
        let is_utf8 = || !str::from_utf8(&bytes).is_err_and(|error| error.error_len().is_some());
        let encoding = declared.unwrap_or_else(|| if is_utf8() { UTF_8 } else { WINDOWS_1252 });
        let (text, ..) = encoding.decode(&bytes);
        if text[..text.floor_char_boundary(SNIFFED_BYTES)].contains('\0') {
            let cause = format!("it is binary data ({}), which can't be shown", page.facts);
            return Err(failed(link, &cause));
        }

        let converted = if is_html { markdown(&text, link) } else { None };
        if is_html && converted.is_none() {
            page.facts += ", left as HTML since it is nested too deeply";
        }
        if is_cut {
            page.facts += &format!(", only its first {} MiB", bytes.len() >> 20);
        }
        page.text = converted.unwrap_or_else(|| text.into_owned());
        if page.text.trim().is_empty() {
            page.facts += if is_html { ", no text without running its scripts" } else { ", empty" };
        }
        Ok(page)
    }

    fn media_file(&mut self, bytes: Bytes, pdf_path: &Path) -> Result<MediaFile, MediaError> {
        if !media::is_pdf(&bytes) {
            return media::prepare(bytes);
        }
        let pdf = Pdf::parse(&bytes)?;
        let count = pdf.page_count();
        if count <= SHOWN_PDF_PAGES {
            return media::pdf_file(bytes);
        }
        let folder = create_private_folder(pdf_path.parent().unwrap_or(pdf_path));
        self.facts += &format!(", pages 1-{SHOWN_PDF_PAGES} of {count}; ");
        self.facts += &match folder.and_then(|()| std::fs::write(pdf_path, &bytes)) {
            Ok(()) => format!("Read shows other `pages` of {}", pdf_path.display()),
            Err(error) => format!("the rest could not be saved: {error}"),
        };
        pdf.cut(&(1..=SHOWN_PDF_PAGES))
    }
}

fn named_encoding(text: &str, key: &str) -> Option<&'static Encoding> {
    let label = text.split_once(key)?.1.trim_start_matches(['"', '\'', ' ']);
    let label = label.split(['"', '\'', ' ', ';', '>', '/']).next()?;
    Encoding::for_label_no_replacement(label.as_bytes())
}

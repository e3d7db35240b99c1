//! The Read tool: shows text with line numbers, an image, a PDF or a notebook, whichever the content is.

use std::fs::File;
use std::io::{BufRead, BufReader, Read as _};
use std::ops::RangeInclusive;
use std::path::Path;

use async_trait::async_trait;
use bytes::Bytes;
use clauded_policy::{Access, Target};

use super::disk::{self, WHOLE_FILE_BYTES};
use super::encoding::Decoded;
use super::notebook::{Notebook, is_notebook, view};
use super::numbering::{self, line_at};
use crate::arguments::Arguments;
use crate::built_in::{LOOKING, blocking};
use crate::media::{self, MediaError, Pdf};
use crate::{Call, Control, Effect, Nature, ToolContext, ToolError, ToolOutput, paths};

const DEFAULT_LINES: u64 = 2000;
const PAGE_BYTES: usize = 80_000;
const LARGE_PAGE_BYTES: usize = 200_000;
/// How far into a file too large to load the lines are counted.
const REACH_BYTES: u64 = 256 << 20;
const SNIFFED_BYTES: usize = 8192;
const WHOLE_PDF_PAGES: u32 = 10;
const PDF_PAGES_AT_ONCE: u32 = 20;
const SUGGESTION_CANDIDATES: usize = 2000;

pub(crate) fn prepare(
    arguments: &Arguments,
    context: ToolContext,
) -> Result<Box<dyn Call>, ToolError> {
    let target = paths::target("file_path", arguments.non_empty_string("file_path")?, &context)?;
    let (lines, page_bytes) = match arguments.flag("allow_large", false)? {
        true => (LARGE_PAGE_BYTES as u64, LARGE_PAGE_BYTES),
        false => (DEFAULT_LINES, PAGE_BYTES),
    };
    Ok(Box::new(Read {
        summary: paths::shown(&target.named, &context.project),
        target,
        first_line: arguments.number("offset", 0)?.unwrap_or(1).max(1),
        limit: arguments.number("limit", 1)?.unwrap_or(lines),
        page_bytes,
        pages: page_range(arguments)?,
    }))
}

/// The error for a missing file, with the likeliest names beside it.
pub(super) fn not_found(path: &Path) -> ToolError {
    let entries = path.parent().and_then(|directory| directory.read_dir().ok());
    let entries = entries.into_iter().flatten().flatten().take(SUGGESTION_CANDIDATES);
    let names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let wanted = path.file_name().unwrap_or_default().to_string_lossy();
    let advice = match similar::get_close_matches(&*wanted, &names, 3, 0.7).as_slice() {
        [] => "Look for it with Glob.".to_owned(),
        close => format!("Similar names in that directory: {}.", close.join(", ")),
    };
    ToolError::Failed(format!("{} does not exist. {advice}", path.display()))
}

struct Read {
    target: Target,
    summary: String,
    first_line: u64,
    limit: u64,
    page_bytes: usize,
    pages: Option<RangeInclusive<u32>>,
}

#[async_trait]
impl Call for Read {
    fn access(&self) -> Access {
        Access::Read(self.target.clone())
    }

    fn summary(&self) -> String {
        self.summary.clone()
    }

    fn nature(&self) -> Nature {
        LOOKING
    }

    async fn run(self: Box<Self>, _: Control) -> Result<ToolOutput, ToolError> {
        blocking(move || self.read()).await
    }
}

impl Read {
    fn read(&self) -> Result<ToolOutput, ToolError> {
        let path = &self.target.resolved;
        let (file, size) = disk::open(path)?.ok_or_else(|| not_found(path))?;
        if size > WHOLE_FILE_BYTES {
            return Ok(ToolOutput { text: self.huge_text(file, size)?, ..ToolOutput::default() });
        }
        let bytes = disk::read_whole(&file, size).map_err(disk::failed("read", path))?;
        let effects = vec![Effect::FileRead { path: path.clone(), hash: disk::hash(&bytes) }];
        let output = if media::is_pdf(&bytes) {
            self.pdf(bytes)?
        } else if media::image_format(&bytes).is_some() {
            self.image(bytes)?
        } else if is_notebook(&self.target.named)
            && let Ok(notebook) = Notebook::parse(&Decoded::new(&bytes).text)
        {
            view::show(&notebook, self.first_line, self.limit)
        } else {
            ToolOutput { text: self.text(&bytes)?, ..ToolOutput::default() }
        };
        Ok(ToolOutput { effects, ..output })
    }

    fn text(&self, bytes: &[u8]) -> Result<String, ToolError> {
        let Decoded { text, encoding, .. } = Decoded::new(bytes);
        if text.is_empty() {
            return Ok("[The file is empty.]".into());
        }
        self.check_is_text(text.as_bytes(), bytes.len() as u64)?;
        let lines = line_at(&text, text.len() - 1);
        let mut shown = self.numbered(text.as_bytes(), &format!(" of {lines}"))?;
        if encoding != encoding_rs::UTF_8 {
            shown += &format!("[Shown as {}. Edit and Write keep to it.]\n", encoding.name());
        }
        Ok(shown)
    }

    fn huge_text(&self, file: File, size: u64) -> Result<String, ToolError> {
        let mut reader = BufReader::with_capacity(64 << 10, file.take(REACH_BYTES));
        let start = reader.fill_buf().map_err(disk::failed("read", &self.target.resolved))?;
        self.check_is_text(start, size)?;
        Ok(format!(
            "{}[The file has {size} bytes. That is too large to edit, and Read reaches only its \
             first {} MiB. Use Grep or Bash for the rest.]\n",
            self.numbered(reader, "")?,
            REACH_BYTES >> 20,
        ))
    }

    fn check_is_text(&self, content: &[u8], size: u64) -> Result<(), ToolError> {
        let start = &content[..content.len().min(SNIFFED_BYTES)];
        // Zeros with nothing after them are room that was set aside, as in a sparse file.
        if start.iter().skip_while(|&&byte| byte != 0).all(|&byte| byte == 0) {
            return Ok(());
        }
        Err(ToolError::Failed(format!(
            "{} is a binary file of {size} bytes. Read shows text, and images and PDFs of up to {} \
             MiB. Look at it with a suitable program in Bash.",
            self.target.resolved.display(),
            WHOLE_FILE_BYTES >> 20,
        )))
    }

    fn numbered(&self, reader: impl BufRead, of_total: &str) -> Result<String, ToolError> {
        let page = numbering::page(reader, self.first_line, self.limit, self.page_bytes)
            .map_err(disk::failed("read", &self.target.resolved))?;
        let (first, last, mut text) = (self.first_line, page.last_line, page.text);
        if text.is_empty() {
            text = format!("[There is no line {first}. The last line is {last}.]\n");
        }
        if page.has_cut_lines {
            text += match self.limit {
                1 => "[The line was cut at […]. Use Grep or Bash for the rest.]\n",
                _ => "[Long lines were cut at […]. Read one with `limit` 1 to see more of it.]\n",
            };
        }
        if page.has_more {
            let next = last + 1;
            text += &format!("[Lines {first}-{last}{of_total}. Go on with `offset` {next}.]\n");
        }
        Ok(text)
    }

    fn image(&self, bytes: Bytes) -> Result<ToolOutput, ToolError> {
        let image = media::prepare(bytes.clone()).map_err(|error| self.cannot_show(&error))?;
        let note = if image.bytes == bytes { "" } else { ", shrunk to fit" };
        let text = format!("The image {}{note}:", self.target.resolved.display());
        Ok(ToolOutput { text, media: vec![image], ..ToolOutput::default() })
    }

    fn pdf(&self, bytes: Bytes) -> Result<ToolOutput, ToolError> {
        let shown = self.target.resolved.display();
        let pdf = Pdf::parse(&bytes).map_err(|error| self.cannot_show(&error))?;
        let count = pdf.page_count();
        let pages = match &self.pages {
            Some(pages) if *pages.start() <= count => *pages.start()..=count.min(*pages.end()),
            None if count <= WHOLE_PDF_PAGES => 1..=count,
            _ => {
                return Err(ToolError::Failed(format!(
                    "{shown} has {count} pages. Choose up to {PDF_PAGES_AT_ONCE} of them with \
                     `pages`, such as \"1-{}\".",
                    count.min(WHOLE_PDF_PAGES)
                )));
            }
        };
        let document = if pages == (1..=count) { media::pdf_file(bytes) } else { pdf.cut(&pages) };
        Ok(ToolOutput {
            text: format!("Pages {}-{} of {count} in {shown}:", pages.start(), pages.end()),
            media: vec![document.map_err(|error| self.cannot_show(&error))?],
            ..ToolOutput::default()
        })
    }

    fn cannot_show(&self, error: &MediaError) -> ToolError {
        ToolError::Failed(format!("Could not show {}: {error}.", self.target.resolved.display()))
    }
}

fn page_range(arguments: &Arguments) -> Result<Option<RangeInclusive<u32>>, ToolError> {
    let written = match arguments.value("pages") {
        Some(value) => value.as_str().map_or_else(|| value.to_string(), str::to_owned),
        None => String::new(),
    };
    if written.is_empty() {
        return Ok(None);
    }
    let (first, last) = written.split_once('-').unwrap_or((&written, &written));
    match (first.trim().parse::<u32>(), last.trim().parse()) {
        (Ok(first @ 1..), Ok(last)) if first <= last && last - first < PDF_PAGES_AT_ONCE => {
            Ok(Some(first..=last))
        }
        _ => Err(arguments.expected(
            "pages",
            &format!(
                "a page such as \"3\", or a range of up to {PDF_PAGES_AT_ONCE} such as \"1-5\""
            ),
        )),
    }
}

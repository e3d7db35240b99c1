//! Rules for images and PDFs. A PDF counts as one item, as its pages are not read.

use std::io::Cursor;

use base64::prelude::{BASE64_STANDARD, Engine};
use image::{ImageFormat, ImageReader};
use serde_json::Value;

use super::Verdict;
use crate::Refusal;
use crate::catalog::Model;
use crate::request::{Part, array, kind, string};

const IMAGE_BASE64_BYTES: usize = 10 << 20;
const PIXELS: u32 = 8000;
/// With more items than this in a request, the lower limit on pixels applies.
const MANY: usize = 20;
const PIXELS_WHEN_MANY: u32 = 2000;

pub(super) fn check(parts: &[Part<'_>], model: &Model) -> Verdict {
    let blocks = parts.iter().flat_map(|part| {
        let inner = array(&part.block["content"]).iter();
        inner.chain([part.block.as_ref()]).map(move |block| (part, block))
    });
    let media: Vec<_> =
        blocks.filter(|(_, block)| matches!(kind(block), "image" | "document")).collect();
    let (count, limit) = (media.len(), model.media_per_request);
    ensure!(count <= limit, "Too much media: {count} images and document pages > {limit}");
    for (path, block) in media.into_iter().filter(|(_, block)| kind(&block["source"]) == "base64") {
        let source = &block["source"];
        let path = format!("{path}.{}.source.base64", kind(block));
        let bytes = BASE64_STANDARD
            .decode(string(&source["data"]))
            .map_err(|_| Refusal::invalid(format!("{path}: invalid base64 data")))?;
        if kind(block) == "image" {
            check_image(source, &bytes, count > MANY, &path)?;
        } else {
            ensure!(
                source["media_type"] == "application/pdf" && bytes.starts_with(b"%PDF-"),
                "{path}.data: The PDF specified was not valid."
            );
        }
    }
    Ok(())
}

fn check_image(source: &Value, bytes: &[u8], is_one_of_many: bool, path: &str) -> Verdict {
    let size = string(&source["data"]).len();
    ensure!(
        size <= IMAGE_BASE64_BYTES,
        "{path}: image exceeds 10 MB maximum: {size} bytes > {IMAGE_BASE64_BYTES} bytes"
    );
    let media_type = string(&source["media_type"]);
    let formats = [ImageFormat::Jpeg, ImageFormat::Png, ImageFormat::Gif, ImageFormat::WebP];
    let Some(format) = formats.into_iter().find(|format| format.to_mime_type() == media_type)
    else {
        return Err(Refusal::invalid(format!("{path}.media_type: {media_type} is not supported")));
    };
    ensure!(
        image::guess_format(bytes).is_ok_and(|found| found == format),
        "{path}.data: Image does not match the provided media type {media_type}"
    );
    let (width, height) = ImageReader::with_format(Cursor::new(bytes), format)
        .into_dimensions()
        .map_err(|_| Refusal::invalid("Could not process image"))?;
    let (limit, scope) =
        if is_one_of_many { (PIXELS_WHEN_MANY, " for many-image requests") } else { (PIXELS, "") };
    ensure!(
        width.max(height) <= limit,
        "{path}.data: At least one of the image dimensions exceed max allowed size{scope}: \
         {limit} pixels"
    );
    Ok(())
}

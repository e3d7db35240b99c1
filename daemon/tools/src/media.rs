//! Turns images and PDFs into ones that a provider accepts, or says why that can't be done.
//!
//! One bad file in the history would make every later request fail, so nothing is taken on trust.

use std::io::Cursor;
use std::ops::RangeInclusive;
use std::sync::{Mutex, PoisonError};

use bytes::Bytes;
use image::codecs::jpeg::JpegEncoder;
use image::imageops::FilterType;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits, Rgb, RgbImage};
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::options::DecoderOptions;

use crate::MediaFile;

/// The longest side that providers accept however many images a request holds.
pub const IMAGE_SIDE: u32 = 2000;
/// In base64 this stays under the strictest provider's 5 MB.
pub const IMAGE_BYTES: usize = 3_500_000;
pub const PDF_PAGES: u32 = 100;
/// In base64 this leaves room for the rest of a 32 MB request.
pub const PDF_BYTES: usize = 20_000_000;
pub const PDF_TYPE: &str = "application/pdf";

const DECODED_BYTES: u64 = 256 << 20;
const JPEG_QUALITY: u8 = 85;

/// One image is decoded at a time, so the bound on memory holds for the whole daemon.
static DECODING: Mutex<()> = Mutex::new(());

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum MediaError {
    #[error("it is not a PNG, JPEG, GIF or WebP image, nor a PDF")]
    UnknownType,
    #[error("the image is damaged ({0})")]
    DamagedImage(String),
    #[error("the image has too many pixels to decode; scale it down first")]
    TooManyPixels,
    #[error("the PDF is damaged ({0})")]
    DamagedPdf(String),
    #[error("the PDF is encrypted; save a copy without the protection first")]
    EncryptedPdf,
    #[error("the PDF has {0} pages, and the limit is {PDF_PAGES}; split it first")]
    TooManyPages(u32),
    #[error("the PDF has {0} bytes, and the limit is {PDF_BYTES}; use fewer of its pages")]
    PdfTooLarge(usize),
}

/// Checks an image or a PDF, and shrinks an image that is over the limits. It blocks.
pub fn prepare(bytes: Bytes) -> Result<MediaFile, MediaError> {
    if let Some(format) = image_format(&bytes) {
        return prepare_image(bytes, format);
    }
    if !is_pdf(&bytes) {
        return Err(MediaError::UnknownType);
    }
    let file = pdf_file(bytes)?;
    match Pdf::parse(&file.bytes)?.page_count() {
        pages if pages > PDF_PAGES => Err(MediaError::TooManyPages(pages)),
        _ => Ok(file),
    }
}

/// An unencrypted PDF with at least one page.
pub(crate) struct Pdf(lopdf::Document);

impl Pdf {
    pub(crate) fn parse(bytes: &[u8]) -> Result<Self, MediaError> {
        let document = lopdf::Document::load_mem(bytes).map_err(|error| match error {
            lopdf::Error::Decryption(_) | lopdf::Error::InvalidPassword => MediaError::EncryptedPdf,
            error => MediaError::DamagedPdf(error.to_string()),
        })?;
        if document.is_encrypted() || document.was_encrypted() {
            return Err(MediaError::EncryptedPdf);
        }
        if document.page_iter().next().is_none() {
            return Err(MediaError::DamagedPdf("it has no pages".into()));
        }
        Ok(Self(document))
    }

    pub(crate) fn page_count(&self) -> u32 {
        self.0.page_iter().count() as u32
    }

    /// A PDF of only these pages, counted from 1.
    pub(crate) fn cut(mut self, pages: &RangeInclusive<u32>) -> Result<MediaFile, MediaError> {
        let others: Vec<_> = (1..=self.page_count()).filter(|page| !pages.contains(page)).collect();
        self.0.delete_pages(&others);
        self.0.prune_objects();
        let mut bytes = Vec::new();
        self.0.save_to(&mut bytes).map_err(|error| MediaError::DamagedPdf(error.to_string()))?;
        pdf_file(bytes.into())
    }
}

pub(crate) fn is_pdf(start: &[u8]) -> bool {
    start.starts_with(b"%PDF-")
}

pub(crate) fn image_format(start: &[u8]) -> Option<ImageFormat> {
    use ImageFormat::{Gif, Jpeg, Png, WebP};
    image::guess_format(start).ok().filter(|format| matches!(format, Gif | Jpeg | Png | WebP))
}

pub(crate) fn pdf_file(bytes: Bytes) -> Result<MediaFile, MediaError> {
    if bytes.len() > PDF_BYTES {
        return Err(MediaError::PdfTooLarge(bytes.len()));
    }
    Ok(MediaFile { media_type: PDF_TYPE, bytes })
}

fn prepare_image(bytes: Bytes, format: ImageFormat) -> Result<MediaFile, MediaError> {
    let _turn = DECODING.lock().unwrap_or_else(PoisonError::into_inner);
    let explain = |error| match error {
        image::ImageError::Limits(_) => MediaError::TooManyPixels,
        error => MediaError::DamagedImage(error.to_string()),
    };
    let image = decode(&bytes, format).map_err(explain)?;
    if longest_side(&image) > IMAGE_SIDE || bytes.len() > IMAGE_BYTES {
        return shrink(image, format).map_err(explain);
    }
    // `image` paints over damage in a JPEG, and these bytes go to the provider as they are.
    if format == ImageFormat::Jpeg {
        let strict = DecoderOptions::default().set_strict_mode(true);
        let decoded = JpegDecoder::new_with_options(Cursor::new(&*bytes), strict).decode();
        decoded.map_err(|error| MediaError::DamagedImage(error.to_string()))?;
    }
    Ok(MediaFile { media_type: format.to_mime_type(), bytes })
}

fn decode(bytes: &[u8], format: ImageFormat) -> image::ImageResult<DynamicImage> {
    let mut limits = Limits::default();
    limits.max_alloc = Some(DECODED_BYTES);
    let mut reader = ImageReader::with_format(Cursor::new(bytes), format);
    reader.limits(limits.clone());
    let mut decoder = reader.into_decoder()?;
    limits.reserve(decoder.total_bytes())?;
    // Encoding again loses the tag that says which way is up.
    let orientation = decoder.orientation();
    let mut image = DynamicImage::from_decoder(decoder)?;
    if let Ok(orientation) = orientation {
        image.apply_orientation(orientation);
    }
    Ok(image)
}

fn shrink(mut image: DynamicImage, format: ImageFormat) -> image::ImageResult<MediaFile> {
    let mut side = IMAGE_SIDE;
    // The smooth filter needs 16 bytes a pixel, so a coarse pass goes first.
    if longest_side(&image) > 2 * side {
        image = image.thumbnail(2 * side, 2 * side);
    }
    loop {
        if longest_side(&image) > side {
            image = image.resize(side, side, FilterType::Triangle);
        }
        let mut bytes = Vec::new();
        // Screenshots stay sharp as PNG, if that fits.
        if format != ImageFormat::Jpeg {
            image.write_to(Cursor::new(&mut bytes), ImageFormat::Png)?;
            if bytes.len() <= IMAGE_BYTES {
                return Ok(MediaFile { media_type: "image/png", bytes: bytes.into() });
            }
            bytes.clear();
        }
        JpegEncoder::new_with_quality(&mut bytes, JPEG_QUALITY).encode_image(&on_white(&image))?;
        if bytes.len() <= IMAGE_BYTES {
            return Ok(MediaFile { media_type: "image/jpeg", bytes: bytes.into() });
        }
        side = longest_side(&image) * 3 / 4;
    }
}

fn longest_side(image: &DynamicImage) -> u32 {
    image.width().max(image.height())
}

/// JPEG has no transparency, and dropping it would leave dark text on black.
fn on_white(image: &DynamicImage) -> RgbImage {
    let image = image.to_rgba8();
    RgbImage::from_fn(image.width(), image.height(), |x, y| {
        let [red, green, blue, alpha] = image.get_pixel(x, y).0.map(u32::from);
        Rgb([red, green, blue].map(|value| (value * alpha / 255 + 255 - alpha) as u8))
    })
}

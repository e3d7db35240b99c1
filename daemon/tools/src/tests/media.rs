//! Images and PDFs, in prompts and through Read.

use std::io::Cursor;

use image::{ImageFormat, Rgb, RgbImage};
use lopdf::{Document, Object, Stream, dictionary};

use super::*;
use crate::MediaFile;
use crate::media::{IMAGE_BYTES, MediaError, prepare};

fn encoded(image: &RgbImage, format: ImageFormat) -> Vec<u8> {
    let mut bytes = Vec::new();
    image.write_to(&mut Cursor::new(&mut bytes), format).unwrap();
    bytes
}

fn noise(side: u32) -> RgbImage {
    let mut random = fastrand::Rng::with_seed(1);
    RgbImage::from_fn(side, side, |_, _| Rgb([random.u8(..), random.u8(..), random.u8(..)]))
}

/// Each page's content is a comment with its number.
fn pdf(pages: u32) -> Document {
    let mut document = Document::with_version("1.5");
    let tree = document.new_object_id();
    let page = |number| {
        let content = Stream::new(dictionary! {}, format!("% page {number}.").into_bytes());
        let content = document.add_object(content);
        document
            .add_object(dictionary! { "Type" => "Page", "Parent" => tree, "Contents" => content })
    };
    let kids: Vec<_> = (1..=pages).map(page).map(Object::from).collect();
    document.set_object(tree, dictionary! { "Type" => "Pages", "Kids" => kids, "Count" => pages });
    let catalog = document.add_object(dictionary! { "Type" => "Catalog", "Pages" => tree });
    document.trailer.set("Root", catalog);
    document
}

fn saved(mut document: Document) -> Vec<u8> {
    let mut bytes = Vec::new();
    document.save_to(&mut bytes).unwrap();
    bytes
}

#[tokio::test]
async fn the_type_comes_from_the_content() {
    let mut session = Session::new();
    let jpeg = encoded(&noise(8), ImageFormat::Jpeg);
    session.put("photo.png", &jpeg);
    let output = session.call("Read", json!({ "file_path": "photo.png" })).await.unwrap();
    assert_eq!(output.media, [MediaFile { media_type: "image/jpeg", bytes: jpeg.into() }]);

    session.put("drawing.png", "<svg/>");
    let output = session.call("Read", json!({ "file_path": "drawing.png" })).await.unwrap();
    assert_eq!((output.text.as_str(), output.media.len()), ("1\t<svg/>\n", 0));
    assert_eq!(prepare("<svg/>".into()), Err(MediaError::UnknownType));
}

#[tokio::test]
async fn an_image_that_was_cut_off_is_an_error() {
    let mut session = Session::new();
    for format in [ImageFormat::Png, ImageFormat::Gif, ImageFormat::WebP, ImageFormat::Jpeg] {
        let bytes = encoded(&noise(64), format);
        session.put("image", &bytes[..bytes.len() / 2]);
        assert_has(&session.error("Read", json!({ "file_path": "image" })).await, "damaged");
    }
}

#[test]
fn a_wide_image_is_scaled_to_the_limit() {
    let file = prepare(encoded(&RgbImage::new(9000, 90), ImageFormat::Png).into()).unwrap();
    let image = image::load_from_memory(&file.bytes).unwrap();
    assert_eq!((file.media_type, image.width(), image.height()), ("image/png", 2000, 20));
}

#[test]
fn a_heavy_image_is_compressed_to_the_limit() {
    let bytes = encoded(&noise(1100), ImageFormat::Png);
    assert!(bytes.len() > IMAGE_BYTES);
    let file = prepare(bytes.into()).unwrap();
    assert!(file.media_type == "image/jpeg" && file.bytes.len() <= IMAGE_BYTES);
}

#[test]
fn a_small_file_that_claims_a_vast_size_is_not_decoded() {
    let mut gif = encoded(&noise(2), ImageFormat::Gif);
    gif[6..10].fill(0xFF);
    assert_eq!(prepare(gif.into()), Err(MediaError::TooManyPixels));
}

#[test]
fn a_pdf_must_be_whole_open_and_short_enough() {
    assert_eq!(prepare(saved(pdf(100)).into()).unwrap().media_type, "application/pdf");
    assert_eq!(prepare(saved(pdf(101)).into()), Err(MediaError::TooManyPages(101)));
    assert!(matches!(prepare("%PDF-1.5 and no more".into()), Err(MediaError::DamagedPdf(_))));
    for user_password in ["", "secret"] {
        let mut document = pdf(1);
        document.trailer.set("ID", vec![Object::string_literal("id"); 2]);
        let version = lopdf::EncryptionVersion::V1 {
            document: &document,
            owner_password: "owner",
            user_password,
            permissions: lopdf::Permissions::all(),
        };
        let state = lopdf::EncryptionState::try_from(version).unwrap();
        document.encrypt(&state).unwrap();
        assert_eq!(prepare(saved(document).into()), Err(MediaError::EncryptedPdf));
    }
}

#[tokio::test]
async fn a_short_pdf_comes_whole_and_a_long_one_by_pages() {
    let mut session = Session::new();
    session.put("short", saved(pdf(3)));
    let output = session.call("Read", json!({ "file_path": "short" })).await.unwrap();
    assert_eq!(output.media[0].bytes, session.bytes("short"));

    session.put("long", saved(pdf(150)));
    assert_has(&session.error("Read", json!({ "file_path": "long" })).await, "has 150 pages");
    let input = |pages: &str| json!({ "file_path": "long", "pages": pages });
    assert_has(&session.error("Read", input("151")).await, "has 150 pages");
    assert_has(&session.error("Read", input("1-21")).await, "`pages` must be");
    let output = session.call("Read", input("149-160")).await.unwrap();
    assert_has(&output.text, "Pages 149-150 of 150");
    let bytes = &output.media[0].bytes;
    assert_eq!(Document::load_mem(bytes).unwrap().get_pages().len(), 2);
    let text = String::from_utf8_lossy(bytes);
    assert!(text.contains("page 149.") && text.contains("page 150.") && !text.contains("page 1."));
}

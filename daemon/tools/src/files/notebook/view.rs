//! How Read shows a notebook: its cells with their ids, outputs and images.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use clauded_proto::one_line;
use serde_json::Value;

use super::{Cell, Notebook, joined, member};
use crate::{MediaFile, ToolOutput, media};

const PAGE_BYTES: usize = 80_000;
const SOURCE_BYTES: usize = 60_000;
const OUTPUT_BYTES: usize = 4000;
const CELL_OUTPUT_BYTES: usize = 12_000;
const IMAGES: usize = 8;
const IMAGE_TYPES: &[&str] = &["image/png", "image/jpeg", "image/gif", "image/webp"];
const TEXT_TYPES: &[&str] = &["text/markdown", "text/plain", "text/latex", "text/html"];

/// Up to `limit` cells from cell `first` on, counted from 1.
pub(in crate::files) fn show(notebook: &Notebook, first: u64, limit: u64) -> ToolOutput {
    let metadata = member(&notebook.members, "metadata");
    let language = metadata["language_info"]["name"].as_str();
    let language = language.or(metadata["kernelspec"]["language"].as_str());
    let language = language.map(|name| format!(" in {}", one_line(name, 40))).unwrap_or_default();
    let count = notebook.cells.len();
    let mut text = format!("[A notebook{language}. Cells: {count}. NotebookEdit changes them.]\n");
    if first > count.max(1) as u64 {
        text += "[`offset` counts cells here, and is past the last.]\n";
    }
    let mut images = Vec::new();
    let cells = notebook.cells.iter().zip(1..).skip(first as usize - 1);
    for (cell, number) in cells {
        let had = images.len();
        let shown = (number - first < limit).then(|| describe(cell, &mut images));
        let fits = |shown: &String| number == first || text.len() + shown.len() <= PAGE_BYTES;
        let Some(shown) = shown.filter(fits) else {
            images.truncate(had);
            text += &format!("\n[Cells {first}-{}. Go on with `offset` {number}.]\n", number - 1);
            break;
        };
        text += &shown;
    }
    ToolOutput { text, media: images, ..ToolOutput::default() }
}

fn describe(cell: &Cell, images: &mut Vec<MediaFile>) -> String {
    let run = member(&cell.members, "execution_count").as_u64();
    let run = run.map(|count| format!(", run {count}")).unwrap_or_default();
    let (id, kind) = (one_line(&cell.id, 80), one_line(&cell.kind(), 20));
    let source = shortened(&joined(&member(&cell.members, "source")), SOURCE_BYTES);
    let mut text = format!("\n[Cell {id}: {kind}{run}]\n{source}\n");
    let outputs = member(&cell.members, "outputs");
    let (outputs, limit) = (outputs.as_array().map_or(&[][..], Vec::as_slice), text.len());
    for (index, output) in outputs.iter().enumerate() {
        if text.len() > limit + CELL_OUTPUT_BYTES {
            text += &format!("[Outputs left out: {}.]\n", outputs.len() - index);
            break;
        }
        let (label, content) = output_text(output, images);
        let content = shortened(as_displayed(&content).trim_end(), OUTPUT_BYTES);
        text += &format!("[{label}]\n{content}{}", if content.is_empty() { "" } else { "\n" });
    }
    text
}

/// A label, and the text below it.
fn output_text(output: &Value, images: &mut Vec<MediaFile>) -> (String, String) {
    match output["output_type"].as_str() {
        Some("stream") => {
            let name = if output["name"] == "stderr" { "Output on stderr" } else { "Output" };
            return (name.into(), joined(&output["text"]));
        }
        Some("error") => {
            let lines = output["traceback"].as_array().into_iter().flatten().map(joined);
            let what = format!("{}: {}", joined(&output["ename"]), joined(&output["evalue"]));
            return (
                format!("Error: {}", one_line(&what, 300)),
                lines.collect::<Vec<_>>().join("\n"),
            );
        }
        _ => {}
    }
    let data = &output["data"];
    let first_of = |types: &[&str]| types.iter().find_map(|kind| data.get(kind)).map(joined);
    let text = first_of(TEXT_TYPES).or_else(|| Some(data.get("application/json")?.to_string()));
    let label = match first_of(IMAGE_TYPES) {
        None if text.is_none() => "Output of a type that can't be shown".into(),
        None => "Output".into(),
        Some(_) if images.len() >= IMAGES => {
            "An image, which a Read with a later `offset` shows".into()
        }
        Some(encoded) => {
            let bytes = BASE64_STANDARD.decode(encoded.split_whitespace().collect::<String>());
            match media::prepare(bytes.unwrap_or_default().into()) {
                Ok(image) if image.media_type != media::PDF_TYPE => {
                    images.push(image);
                    format!("Image {} below", images.len())
                }
                _ => "An image that is damaged".into(),
            }
        }
    };
    (label, text.unwrap_or_default())
}

fn shortened(text: &str, most: usize) -> String {
    if text.len() <= most {
        return text.to_owned();
    }
    let (start, end) =
        (text.floor_char_boundary(most / 2), text.ceil_char_boundary(text.len() - most / 2));
    format!("{}\n[… {} bytes left out …]\n{}", &text[..start], end - start, &text[end..])
}

/// Without a traceback's colours and links, and with only the last state of a progress bar.
fn as_displayed(text: &str) -> String {
    let text = anstream::adapter::strip_str(text).to_string();
    let lines = text.lines().map(|line| line.rsplit('\r').find(|state| !state.is_empty()));
    lines.map(Option::unwrap_or_default).collect::<Vec<_>>().join("\n")
}

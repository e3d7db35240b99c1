//! The body of a Responses request. It always holds the whole conversation, since the log is the
//! only place where that is kept.

use serde_json::json;

use super::conversation::{Head, Piece, Turn, Writer};
use super::responses_stream::ITEM;
use super::{effort, output_schema};
use crate::{Request, Thinking};

/// The API refuses a lower limit.
const FEWEST_TOKENS: u32 = 16;

pub(crate) fn responses_body(request: &Request) -> Vec<u8> {
    let mut settings = json!({
        "model": request.model,
        "stream": true,
        "store": false,
        "max_output_tokens": request.max_tokens.max(FEWEST_TOKENS),
    });
    if let Some(effort) = effort(request) {
        settings["reasoning"]["effort"] = json!(effort);
    }
    // A model that does not reason refuses both.
    if matches!(request.traits.thinking, Thinking::Adaptive | Thinking::Budget) {
        settings["include"] = json!(["reasoning.encrypted_content"]);
        if !request.options.omits_thinking {
            settings["reasoning"]["summary"] = "auto".into();
        }
    }
    if let Some(mut format) = output_schema(request) {
        format["type"] = "json_schema".into();
        settings["text"] = json!({ "format": format });
    }

    let (mut body, head) = (Writer::new(&settings, request), Head::of(request));
    if !head.tools.is_empty() {
        body.write(&[r#","tools":["#]);
        for tool in &head.tools {
            // Strict, which is the default here, would make every parameter required.
            body.item(&[r#"{"type":"function","#, &tool.members(), r#","strict":false}"#]);
        }
        body.write(&["]"]);
    }
    if let Some(system) = head.system() {
        body.write(&[r#","instructions":""#, &system, "\""]);
    }
    body.write(&[r#","input":["#]);
    for turn in Turn::all(request) {
        match turn.is_users {
            true => write_users(&mut body, &turn),
            false => turn.pieces.iter().for_each(|piece| write_replys(&mut body, piece)),
        }
    }
    body.finish()
}

fn write_users(body: &mut Writer, turn: &Turn<'_>) {
    for (id, text) in &turn.results {
        let start = r#"{"type":"function_call_output","call_id":""#;
        body.item(&[start, id, r#"","output":""#, text, r#""}"#]);
    }
    if turn.pieces.is_empty() {
        return;
    }
    body.item(&[r#"{"type":"message","role":"user","content":["#]);
    // What stands between parts is up to the server, so text alone goes as one.
    let joined = turn.text().filter(|_| !turn.has_media()).map(|text| [Piece::Text(text)]);
    for piece in joined.as_ref().map_or(&turn.pieces[..], |pieces| pieces) {
        match piece {
            Piece::Text(text) => body.item(&[r#"{"type":"input_text","text":""#, text, r#""}"#]),
            Piece::Media { is_image: true, data_url } => {
                body.item(&[
                    r#"{"type":"input_image","detail":"auto","image_url":"#,
                    data_url,
                    "}",
                ]);
            }
            Piece::Media { is_image: false, data_url } => {
                let start = r#"{"type":"input_file","filename":"document.pdf","file_data":"#;
                body.item(&[start, data_url, "}"]);
            }
            Piece::Call { .. } | Piece::Reasoning(_) => {}
        }
    }
    body.write(&["]}"]);
}

fn write_replys(body: &mut Writer, piece: &Piece<'_>) {
    match piece {
        Piece::Text(text) => {
            let start = r#"{"type":"message","role":"assistant","content":[{"type":"output_text""#;
            body.item(&[start, r#","text":""#, text, r#""}]}"#]);
        }
        Piece::Call { id, name, arguments } => {
            body.item(&[r#"{"type":"function_call","call_id":""#, id, r#"","name":""#, name]);
            body.write(&[r#"","arguments":""#, arguments, r#""}"#]);
        }
        Piece::Reasoning(reasoning) => {
            if let Some(item) = reasoning.kept.filter(|_| reasoning.origin == ITEM) {
                body.item(&[item.get()]);
            }
        }
        Piece::Media { .. } => {}
    }
}

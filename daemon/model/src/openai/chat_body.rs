//! The body of a Chat Completions request.

use serde_json::{Value, json};

use super::chat_stream::{CALL_EXTRAS, DETAILS, REASONING_FIELDS};
use super::conversation::{Head, Piece, Turn, Writer, text_in};
use super::{effort, output_schema};
use crate::{Quirk, Quirks, Request};

/// It stands where a server insists on a reply that the model never gave.
const FILLER_REPLY: &str = r#"{"role":"assistant","content":"(The results have come.)"}"#;
/// What Google documents for a call that Gemini did not make.
const NO_SIGNATURE: &str = r#"{"google":{"thought_signature":"skip_thought_signature_validator"}}"#;

pub(crate) fn chat_body(request: &Request) -> Vec<u8> {
    let quirks = request.traits.quirks;
    let mut settings = json!({ "model": request.model, "stream": true });
    if !quirks.has(Quirk::NoStreamOptions) {
        settings["stream_options"] = json!({ "include_usage": true });
    }
    // Most servers read only the older name, and OpenAI's newer models refuse it.
    let is_newer = quirks.has(Quirk::CompletionTokens);
    settings[if is_newer { "max_completion_tokens" } else { "max_tokens" }] =
        request.max_tokens.into();
    if let Some(effort) = effort(request) {
        settings["reasoning_effort"] = json!(effort);
    }
    if let Some(schema) = output_schema(request) {
        settings["response_format"] = json!({ "type": "json_schema", "json_schema": schema });
    }

    let (mut body, head) = (Writer::new(&settings, request), Head::of(request));
    if !head.tools.is_empty() {
        body.write(&[r#","tools":["#]);
        for tool in &head.tools {
            body.item(&[r#"{"type":"function","function":{"#, &tool.members(), "}}"]);
        }
        body.write(&["]"]);
    }
    body.write(&[r#","messages":["#]);
    if let Some(system) = head.system() {
        body.item(&[r#"{"role":"system","content":""#, &system, r#""}"#]);
    }
    for turn in Turn::all(request) {
        match turn.is_users {
            true => write_users(&mut body, &turn, quirks),
            false => write_reply(&mut body, &turn, quirks),
        }
    }
    body.finish()
}

fn write_users(body: &mut Writer, turn: &Turn<'_>, quirks: Quirks) {
    for (id, text) in &turn.results {
        body.item(&[r#"{"role":"tool","tool_call_id":""#, id, r#"","content":""#, text, r#""}"#]);
    }
    if quirks.has(Quirk::ReplyAfterResults) && !turn.results.is_empty() && !turn.pieces.is_empty() {
        body.item(&[FILLER_REPLY]);
    }
    if !turn.has_media() {
        if let Some(text) = turn.text() {
            body.item(&[r#"{"role":"user","content":""#, &text, r#""}"#]);
        }
        return;
    }
    body.item(&[r#"{"role":"user","content":["#]);
    for piece in &turn.pieces {
        match piece {
            Piece::Text(text) => body.item(&[r#"{"type":"text","text":""#, text, r#""}"#]),
            Piece::Media { is_image: true, data_url } => {
                body.item(&[r#"{"type":"image_url","image_url":{"url":"#, data_url, "}}"]);
            }
            Piece::Media { is_image: false, data_url } => {
                let start = r#"{"type":"file","file":{"filename":"document.pdf","file_data":"#;
                body.item(&[start, data_url, "}}"]);
            }
            Piece::Call { .. } | Piece::Reasoning(_) => {}
        }
    }
    body.write(&["]}"]);
}

fn write_reply(body: &mut Writer, turn: &Turn<'_>, quirks: Quirks) {
    let (mut calls, mut thought, mut field) = (Vec::new(), String::new(), None);
    let (mut details, mut extras) = (None, Vec::new());
    for piece in &turn.pieces {
        match piece {
            Piece::Call { id, name, arguments } => calls.push((id, name, arguments)),
            Piece::Reasoning(reasoning) => match (reasoning.origin, reasoning.kept) {
                (DETAILS, kept) => details = kept,
                (CALL_EXTRAS, Some(kept)) => {
                    extras = serde_json::from_str::<Vec<Value>>(kept.get()).unwrap_or_default();
                }
                (origin, _) if REASONING_FIELDS.contains(&origin) => {
                    field = Some(origin);
                    thought += &text_in(reasoning.thinking);
                }
                _ => {}
            },
            Piece::Text(_) | Piece::Media { .. } => {}
        }
    }
    match turn.text() {
        Some(text) => body.item(&[r#"{"role":"assistant","content":""#, &text, "\""]),
        None if calls.is_empty() => return,
        None => body.item(&[r#"{"role":"assistant","content":null"#]),
    }
    // Another model's replies have none, and a provider that insists takes an empty one.
    let field = field.or(quirks.has(Quirk::AlwaysReasoning).then_some(REASONING_FIELDS[0]));
    let takes_reasoning = !quirks.has(Quirk::NoReasoning);
    if let Some(field) = field.filter(|_| takes_reasoning) {
        body.write(&[",\"", field, "\":\"", &thought, "\""]);
    }
    if let Some(details) = details.filter(|_| takes_reasoning) {
        body.write(&[",\"", DETAILS, "\":", details.get()]);
    }
    if !calls.is_empty() {
        body.write(&[r#","tool_calls":["#]);
        for (position, (id, name, arguments)) in calls.into_iter().enumerate() {
            body.item(&[r#"{"id":""#, id, r#"","type":"function","function":{"name":""#, name]);
            body.write(&[r#"","arguments":""#, arguments, r#""}"#]);
            let extra = extras.get(position).filter(|extra| !extra.is_null()).map(Value::to_string);
            // Gemini signs only the first of a reply's calls.
            let stand_in = position == 0 && quirks.has(Quirk::CallSignatures);
            if let Some(extra) = extra.as_deref().or(stand_in.then_some(NO_SIGNATURE)) {
                body.write(&[",\"", CALL_EXTRAS, "\":", extra]);
            }
            body.write(&["}"]);
        }
        body.write(&["]"]);
    }
    body.write(&["}"]);
}

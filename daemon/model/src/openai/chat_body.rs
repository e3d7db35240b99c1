//! The body of a Chat Completions request.

use serde_json::{Value, json};

use super::chat_stream::{CALL_EXTRAS, DETAILS, REASONING_FIELDS};
use super::conversation::{Head, Piece, Turn, Writer, text_in};
use super::{effort, output_schema};
use crate::Request;

pub(crate) fn chat_body(request: &Request) -> Vec<u8> {
    let mut settings = json!({
        "model": request.model,
        "stream": true,
        "stream_options": { "include_usage": true },
    });
    // Most servers read only the older name, and OpenAI's newer models refuse it.
    let is_newer = request.traits.quirks.wants_completion_tokens;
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
            true => write_users(&mut body, &turn),
            false => write_reply(&mut body, &turn, request.traits.quirks.wants_reasoning),
        }
    }
    body.finish()
}

fn write_users(body: &mut Writer, turn: &Turn<'_>) {
    for (id, text) in &turn.results {
        body.item(&[r#"{"role":"tool","tool_call_id":""#, id, r#"","content":""#, text, r#""}"#]);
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

fn write_reply(body: &mut Writer, turn: &Turn<'_>, wants_reasoning: bool) {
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
    if let Some(field) = field.or(wants_reasoning.then_some(REASONING_FIELDS[0])) {
        body.write(&[",\"", field, "\":\"", &thought, "\""]);
    }
    if let Some(details) = details {
        body.write(&[",\"", DETAILS, "\":", details.get()]);
    }
    if !calls.is_empty() {
        body.write(&[r#","tool_calls":["#]);
        for (position, (id, name, arguments)) in calls.into_iter().enumerate() {
            body.item(&[r#"{"id":""#, id, r#"","type":"function","function":{"name":""#, name]);
            body.write(&[r#"","arguments":""#, arguments, r#""}"#]);
            if let Some(extra) = extras.get(position).filter(|extra| !extra.is_null()) {
                body.write(&[",\"", CALL_EXTRAS, "\":", &extra.to_string()]);
            }
            body.write(&["}"]);
        }
        body.write(&["]"]);
    }
    body.write(&["}"]);
}

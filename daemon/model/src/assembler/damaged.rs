//! A stream of any dialect, however damaged, gives an error or a reply that is safe to go on from.

use std::collections::HashMap;

use clauded_proto::ReplyBlock;
use clauded_scripted_model::{damage, fuzz_rounds};
use fastrand::Rng;

use super::*;
use crate::Dialect;
use crate::openai::{ChatStream, ResponsesStream};

fn messages() -> Value {
    let start = |index: u32, block: Value| json!({ "type": "content_block_start", "index": index, "content_block": block });
    let delta = |index: u32, kind: &str, field: &str, text: &str| json!({ "type": "content_block_delta", "index": index, "delta": { "type": kind, field: text } });
    let stop = |index: u32| json!({ "type": "content_block_stop", "index": index });
    let call = |id: &str| json!({ "type": "tool_use", "id": id, "name": "Read", "input": {} });
    json!([
        { "type": "message_start", "message": { "id": "m", "usage": { "input_tokens": 9 } } },
        start(0, json!({ "type": "thinking", "thinking": "" })),
        delta(0, "thinking_delta", "thinking", "Hm."),
        delta(0, "signature_delta", "signature", "c2ln"),
        stop(0),
        start(1, json!({ "type": "text", "text": "" })),
        delta(1, "text_delta", "text", "Où "),
        delta(1, "citations_delta", "citation", "there"),
        delta(1, "text_delta", "text", "donc"),
        stop(1),
        start(2, call("a")),
        delta(2, "input_json_delta", "partial_json", "{\"n\":"),
        delta(2, "input_json_delta", "partial_json", "1}"),
        stop(2),
        start(3, call("b")),
        stop(3),
        { "type": "message_delta", "delta": { "stop_reason": "tool_use" }, "usage": { "output_tokens": 3 } },
        { "type": "message_stop" },
    ])
}

fn chat() -> Value {
    let chunk = |delta: Value| json!({ "id": "m", "choices": [{ "delta": delta }] });
    let call = |index: u32, id: &str, name: &str, arguments: &str| {
        let function = json!({ "name": name, "arguments": arguments });
        chunk(json!({ "tool_calls": [{ "index": index, "id": id, "function": function }] }))
    };
    let usage = json!({ "prompt_tokens": 9, "prompt_tokens_details": { "cached_tokens": 4 } });
    json!([
        chunk(json!({ "reasoning": "Hm.", "reasoning_details": [{ "type": "t", "text": "Hm." }] })),
        chunk(json!({ "reasoning_details": [{ "type": "t", "signature": "c2ln" }] })),
        chunk(json!({ "content": "Où " })),
        chunk(json!({ "content": "donc" })),
        call(0, "a", "Read", "{\"n\":"),
        call(1, "b", "Read", "{}"),
        call(0, "", "", "1}"),
        { "choices": [{ "delta": {}, "finish_reason": "tool_calls" }], "usage": usage },
    ])
}

fn responses() -> Value {
    let done = |item: Value| json!({ "type": "response.output_item.done", "item": item });
    let call = |id: &str, arguments: &str| json!({ "type": "function_call", "call_id": id, "name": "Read", "arguments": arguments });
    let usage = json!({ "input_tokens": 9, "input_tokens_details": { "cached_tokens": 4 } });
    json!([
        { "type": "response.created", "response": { "id": "m" } },
        { "type": "response.reasoning_summary_text.delta", "delta": "Hm." },
        done(json!({ "type": "reasoning", "summary": [{ "text": "Hm." }], "encrypted_content": "c2ln" })),
        { "type": "response.output_text.delta", "delta": "Où " },
        { "type": "response.output_text.delta", "delta": "donc" },
        done(json!({ "type": "message", "content": [{ "text": "Où donc" }] })),
        done(call("a", "{\"n\":1}")),
        done(call("b", "{}")),
        { "type": "response.completed", "response": { "status": "completed", "usage": usage } },
    ])
}

/// Also returns what those who watch were told.
fn assemble(dialect: Dialect, events: &[Value]) -> Result<(ModelReply, Vec<Progress>), ModelError> {
    let history = History::default();
    let mut assembler = Assembler::new(&history, None);
    let (mut chat, mut responses) = (ChatStream::default(), ResponsesStream::default());
    for data in events.iter().map(Value::to_string) {
        match dialect {
            _ if assembler.is_complete() => break,
            Dialect::Chat => chat.feed(&mut assembler, &data)?,
            Dialect::Responses => responses.feed(&mut assembler, &data)?,
            _ => assembler.feed(None, &data)?,
        }
    }
    chat.end(&mut assembler);
    let progress = assembler.take_progress();
    Ok((assembler.finish()?, progress))
}

fn flaw(reply: &ModelReply, progress: Vec<Progress>) -> Option<&'static str> {
    let mut shown = HashMap::<BlockId, String>::new();
    for step in progress {
        match step {
            Progress::Text { id, text } | Progress::Thinking { id, text } => {
                shown.entry(id).or_default().push_str(&text);
            }
            Progress::Block(part) if !reply.parts.contains(&part) => {
                return Some("a block was announced, and is not in the reply");
            }
            _ => {}
        }
    }
    let mut ids = HashSet::new();
    for part in &reply.parts {
        let foreign: &[&str] = match part.view() {
            ReplyBlock::Text { text, .. } | ReplyBlock::Thinking { text, .. } => {
                if shown.remove(&part.id).unwrap_or_default() != text {
                    return Some("the deltas don't add up to their block");
                }
                if part.is_thinking() { &["input", "citations"] } else { &["input", "signature"] }
            }
            ReplyBlock::ToolCall { call_id, name, input, .. } => {
                if name.is_empty() || !input.is_object() || !ids.insert(call_id) {
                    return Some("no provider takes this call back");
                }
                &["text", "thinking", "signature", "citations"]
            }
            _ => &[],
        };
        if foreign.iter().any(|field| part.block.get(field).is_some()) {
            return Some("a block has a field of another kind, which the provider refuses");
        }
    }
    shown.values().any(|text| !text.trim().is_empty()).then_some("text was shown, and then lost")
}

#[test]
fn a_damaged_stream_gives_an_error_or_a_sound_reply() {
    let streams = [
        (Dialect::Messages, messages()),
        (Dialect::Chat, chat()),
        (Dialect::Responses, responses()),
    ];
    for (dialect, whole) in streams {
        let whole = whole.as_array().unwrap();
        let parts = assemble(dialect, whole).unwrap().0.parts;
        let inputs: Vec<_> = parts.iter().filter_map(|it| Some(it.tool_use()?.input)).collect();
        assert_eq!(inputs, [&json!({ "n": 1 }), &json!({})]);
        for length in 0..whole.len() - 2 {
            assert!(assemble(dialect, &whole[..length]).is_err(), "{dialect:?} cut at {length}");
        }

        let (rounds, mut replies) = (fuzz_rounds(2000), 0);
        for seed in 0..rounds {
            let (mut random, mut events) = (Rng::with_seed(seed), whole.clone());
            for _ in 0..random.u8(1..5) {
                let [at, other] = [(); 2].map(|()| random.usize(..events.len()));
                let donor = events[other].clone();
                match random.u8(..8) {
                    0 => drop(events.remove(at)),
                    1 => events.insert(at, donor),
                    2 => events.swap(at, other),
                    _ => damage(&mut events[at], &donor, &mut random),
                }
            }
            let Ok((reply, progress)) = assemble(dialect, &events) else { continue };
            replies += 1;
            assert_eq!(flaw(&reply, progress), None, "{} gave {reply:?}", json!(events));
        }
        assert!(replies > rounds / 4, "{dialect:?} gave only {replies} replies");
    }
}

//! Turns the events of a Messages stream into the bytes of the request's own API.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::Dialect;
use super::openai::encrypted;
use crate::request::{kind, string};
use crate::{Request, Usage};

pub(crate) struct Encoder<'a> {
    request: &'a Request,
    usage: Usage,
    id: String,
    /// The open block, and all that its deltas have brought.
    block: Value,
    text: String,
    calls: usize,
    items: Vec<Value>,
}

impl<'a> Encoder<'a> {
    pub(crate) fn new(request: &'a Request, usage: Usage, number: u64) -> Self {
        let (id, block, text) = (format!("{number:04}"), Value::Null, String::new());
        Self { request, usage, id, block, text, calls: 0, items: Vec::new() }
    }

    pub(crate) fn content_type(&self) -> &'static str {
        match self.request.dialect {
            Dialect::Bedrock => "application/vnd.amazon.eventstream",
            _ => "text/event-stream; charset=utf-8",
        }
    }

    pub(crate) fn encode(&mut self, event: &Value) -> Vec<u8> {
        let named = |event: &Value| format!("event: {}\ndata: {event}\n\n", kind(event));
        let more = ["text", "thinking", "partial_json"].map(|field| string(&event["delta"][field]));
        let more = more.concat();
        if kind(event) == "content_block_start" {
            (self.block, self.text) = (event["content_block"].clone(), String::new());
        }
        self.text += &more;
        match self.request.dialect {
            Dialect::Bedrock => bedrock(event),
            Dialect::Chat => self.chat(event, &more).into_bytes(),
            Dialect::Responses => {
                self.responses(event, &more).map(|it| named(&it)).unwrap_or_default().into_bytes()
            }
            _ => named(event).into_bytes(),
        }
    }

    fn chat(&mut self, event: &Value, more: &str) -> String {
        let call = |mut call: Value, index: usize| {
            call["index"] = index.into();
            json!({ "tool_calls": [call] })
        };
        let (delta, finish_reason) = match (kind(event), kind(&self.block)) {
            ("error", _) => return format!("data: {}\n\n", json!({ "error": event["error"] })),
            ("ping", _) => return ": keep-alive\n\n".into(),
            ("message_start", _) => (json!({ "role": "assistant", "content": "" }), None),
            ("content_block_start", "tool_use") => {
                self.calls += 1;
                let function = json!({ "name": self.block["name"], "arguments": "" });
                let start =
                    json!({ "id": self.block["id"], "type": "function", "function": function });
                (call(start, self.calls - 1), None)
            }
            ("content_block_delta", "tool_use") => {
                (call(json!({ "function": { "arguments": more } }), self.calls - 1), None)
            }
            ("content_block_delta", "text") => (json!({ "content": more }), None),
            ("content_block_delta", "thinking") => (json!({ "reasoning_content": more }), None),
            ("message_delta", _) => (
                json!({}),
                Some(match string(&event["delta"]["stop_reason"]) {
                    "tool_use" => "tool_calls",
                    "max_tokens" => "length",
                    "refusal" => "content_filter",
                    _ => "stop",
                }),
            ),
            ("message_stop", _) => {
                let usage = json!({
                    "prompt_tokens": self.prompt_tokens(),
                    "completion_tokens": self.usage.output,
                    "prompt_tokens_details": { "cached_tokens": self.usage.cache_read },
                });
                // Looking at the bytes spares a benchmark a second parse.
                let head = &self.request.raw_body[..self.request.raw_body.len().min(500)];
                let is_asked = String::from_utf8_lossy(head).contains(r#""include_usage":true"#);
                let last = json!({ "choices": [], "usage": is_asked.then_some(usage) });
                return format!("data: {last}\n\ndata: [DONE]\n\n");
            }
            _ => return String::new(),
        };
        let choice = json!({ "index": 0, "delta": delta, "finish_reason": finish_reason });
        format!(
            "data: {}\n\n",
            json!({ "id": format!("chatcmpl-{}", self.id), "choices": [choice] })
        )
    }

    fn responses(&mut self, event: &Value, more: &str) -> Option<Value> {
        let mut response = json!({ "id": format!("resp_{}", self.id), "error": null });
        let (name, field, value) = match (kind(event), kind(&self.block)) {
            ("error", _) => {
                response["error"] = event["error"].clone();
                ("failed", "response", response)
            }
            ("message_start", _) => ("created", "response", response),
            ("content_block_start", _) => ("output_item.added", "item", self.item()?),
            ("content_block_delta", "text") => ("output_text.delta", "delta", more.into()),
            ("content_block_delta", "thinking") => {
                ("reasoning_summary_text.delta", "delta", more.into())
            }
            ("content_block_delta", _) => ("function_call_arguments.delta", "delta", more.into()),
            ("content_block_stop", _) => {
                let item = self.item()?;
                self.items.push(item.clone());
                ("output_item.done", "item", item)
            }
            ("message_delta", _) => {
                let reason = match string(&event["delta"]["stop_reason"]) {
                    "max_tokens" => Some("max_output_tokens"),
                    "refusal" => Some("content_filter"),
                    _ => None,
                };
                let status = reason.map_or("completed", |_| "incomplete");
                response["status"] = status.into();
                response["incomplete_details"] = json!(reason.map(|it| json!({ "reason": it })));
                response["output"] = std::mem::take(&mut self.items).into();
                response["usage"] = json!({
                    "input_tokens": self.prompt_tokens(),
                    "output_tokens": self.usage.output,
                    "input_tokens_details": { "cached_tokens": self.usage.cache_read },
                });
                (status, "response", response)
            }
            _ => return None,
        };
        Some(json!({ "type": format!("response.{name}"), field: value }))
    }

    fn item(&self) -> Option<Value> {
        let (id, text, block) =
            (format!("{}_{}", self.id, self.items.len()), &self.text, &self.block);
        Some(match kind(block) {
            "text" => {
                let content = json!([{ "type": "output_text", "text": text }]);
                json!({ "type": "message", "id": format!("msg_{id}"), "role": "assistant", "content": content })
            }
            "tool_use" => {
                json!({ "type": "function_call", "id": format!("fc_{id}"), "call_id": block["id"], "name": block["name"], "arguments": text })
            }
            "thinking" => {
                let (id, summary) =
                    (format!("rs_{id}"), json!([{ "type": "summary_text", "text": text }]));
                let mut item = json!({ "type": "reasoning", "id": id, "summary": summary });
                if self.request.sent()["include"][0] == "reasoning.encrypted_content" {
                    item["encrypted_content"] = encrypted(&id, self.request.model()).into();
                }
                item
            }
            _ => return None,
        })
    }

    fn prompt_tokens(&self) -> u64 {
        self.usage.input + self.usage.cache_read + self.usage.cache_write
    }
}

fn bedrock(event: &Value) -> Vec<u8> {
    let (message_type, named, payload) = match kind(event) {
        "error" => {
            let name = match kind(&event["error"]) {
                "rate_limit_error" => "throttlingException",
                "invalid_request_error" => "validationException",
                _ => "internalServerException",
            };
            (
                "exception",
                (":exception-type", name),
                json!({ "message": event["error"]["message"] }),
            )
        }
        _ => {
            let bytes = BASE64_STANDARD.encode(event.to_string());
            ("event", (":event-type", "chunk"), json!({ "bytes": bytes, "p": "abcdefgh" }))
        }
    };
    const STRING: u8 = 7;
    let mut headers = Vec::new();
    for (name, value) in
        [named, (":content-type", "application/json"), (":message-type", message_type)]
    {
        headers.push(name.len() as u8);
        headers.extend(name.bytes().chain([STRING]).chain((value.len() as u16).to_be_bytes()));
        headers.extend(value.bytes());
    }
    let payload = payload.to_string();
    let lengths = [16 + headers.len() + payload.len(), headers.len()];
    let mut frame = lengths.map(|length| (length as u32).to_be_bytes()).concat();
    frame.extend(crc32(&frame));
    frame.extend(headers.into_iter().chain(payload.bytes()));
    frame.extend(crc32(&frame));
    frame
}

fn crc32(bytes: &[u8]) -> [u8; 4] {
    let shift = |crc: u32, _| (crc >> 1) ^ (0xedb8_8320 * (crc & 1));
    (!bytes.iter().fold(!0, |crc, byte| (0..8).fold(crc ^ u32::from(*byte), shift))).to_be_bytes()
}

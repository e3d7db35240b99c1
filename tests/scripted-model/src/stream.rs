//! Plays a reply's steps as the events of a stream.

use std::io;

use serde_json::{Value, json};

use crate::dialect::Encoder;
use crate::http::Connection;
use crate::refusal::error_body;
use crate::reply::{Failure, Step};
use crate::signature::Signature;
use crate::{Dialect, Reply, Request, Usage};

/// Sends the response to the server's `number`th request. An error closes the connection.
pub(crate) async fn send(
    connection: &mut Connection,
    request: &Request,
    reply: &Reply,
    usage: Usage,
    number: u64,
) -> io::Result<()> {
    let mut player = Player {
        connection,
        request,
        reply,
        usage,
        number,
        encoder: Encoder::new(request, usage, number),
        unsent: Vec::new(),
        head_sent: false,
        started: false,
        text_is_open: false,
        index: 0,
        thinking_blocks: 0,
    };
    player.play().await?;
    connection.end_body().await
}

struct Player<'a> {
    connection: &'a mut Connection,
    request: &'a Request,
    reply: &'a Reply,
    usage: Usage,
    number: u64,
    encoder: Encoder<'a>,
    unsent: Vec<u8>,
    head_sent: bool,
    started: bool,
    text_is_open: bool,
    /// Of the open block, or else of the next one.
    index: usize,
    thinking_blocks: usize,
}

impl Player<'_> {
    async fn play(&mut self) -> io::Result<()> {
        let began = tokio::time::Instant::now();
        for step in &self.reply.steps {
            match step {
                Step::StartText => self.start_text(),
                Step::TextDelta(text) => {
                    if !self.text_is_open {
                        self.start_text();
                    }
                    self.delta(json!({ "type": "text_delta", "text": text }));
                }
                Step::EndText => self.end_text(),
                Step::Thinking(text) => self.thinking(text),
                Step::RedactedThinking => {
                    let data = self.sign("");
                    self.whole_block(json!({ "type": "redacted_thinking", "data": data }));
                }
                Step::Call { id, name, json } => self.call(id.as_deref(), name, json),
                Step::WebSearch { query, outcome } => self.web_search(query, outcome),
                Step::Citation(citation) => {
                    self.delta(json!({ "type": "citations_delta", "citation": citation }));
                }
                Step::Block(block) => self.whole_block(block.clone()),
                Step::Event(event) => self.event(event.clone()),
                Step::Hold(gate) => gate.pass().await,
                Step::Delay(duration) => tokio::time::sleep(*duration).await,
                Step::NotBefore(age) => tokio::time::sleep_until(began + *age).await,
                Step::ErrorEvent { status, message } => {
                    self.event(error_body(*status, message, &self.request_id()));
                    return self.flush().await;
                }
                Step::Cut => return Err(io::ErrorKind::ConnectionAborted.into()),
                Step::Stall => return self.connection.wait_for_hang_up().await,
            }
            self.flush().await?;
        }
        match &self.reply.failure {
            None => self.finish().await,
            Some(Failure::Api { status, message }) => {
                let body = match self.request.dialect {
                    Dialect::Bedrock => json!({ "message": message }).to_string(),
                    _ => error_body(*status, message, &self.request_id()).to_string(),
                };
                self.send_head(*status, "application/json").await?;
                self.connection.write_chunk(body.as_bytes()).await
            }
            Some(Failure::Raw { status, body }) => {
                self.send_head(*status, "text/html").await?;
                self.connection.write_chunk(body.as_bytes()).await
            }
        }
    }

    async fn finish(&mut self) -> io::Result<()> {
        self.end_text();
        let mut usage = json!({ "output_tokens": self.usage.output });
        if let searches @ 1.. = self.reply.web_searches() {
            usage["server_tool_use"] = json!({ "web_search_requests": searches });
        }
        self.event(json!({
            "type": "message_delta",
            "delta": { "stop_reason": self.reply.final_stop_reason(), "stop_sequence": null },
            "usage": usage,
        }));
        self.event(json!({ "type": "message_stop" }));
        self.flush().await
    }

    fn start_text(&mut self) {
        self.start_block(json!({ "type": "text", "text": "" }));
        self.text_is_open = true;
    }

    fn end_text(&mut self) {
        if std::mem::take(&mut self.text_is_open) {
            self.end_block();
        }
    }

    fn thinking(&mut self, text: &str) {
        self.start_block(json!({ "type": "thinking", "thinking": "", "signature": "" }));
        for half in halves(text).into_iter().filter(|half| !half.is_empty()) {
            self.delta(json!({ "type": "thinking_delta", "thinking": half }));
        }
        let signature = self.sign(text);
        self.delta(json!({ "type": "signature_delta", "signature": signature }));
        self.end_block();
    }

    fn sign(&mut self, text: &str) -> String {
        self.thinking_blocks += 1;
        Signature::sign(self.request, self.thinking_blocks - 1, text)
    }

    fn call(&mut self, id: Option<&str>, name: &str, json: &str) {
        self.end_text();
        let id = id.map_or(format!("toolu_{:04}_{}", self.number, self.index), str::to_owned);
        self.tool_block("tool_use", &id, name, json);
    }

    fn web_search(&mut self, query: &str, outcome: &Value) {
        self.end_text();
        let id = format!("srvtoolu_{:04}_{}", self.number, self.index);
        self.tool_block(
            "server_tool_use",
            &id,
            "web_search",
            &json!({ "query": query }).to_string(),
        );
        self.whole_block(
            json!({ "type": "web_search_tool_result", "tool_use_id": id, "content": outcome }),
        );
    }

    fn tool_block(&mut self, kind: &str, id: &str, name: &str, json: &str) {
        self.start_block(json!({ "type": kind, "id": id, "name": name, "input": {} }));
        // Like the API, it starts with an empty delta, and sends no other for an empty input.
        self.delta(json!({ "type": "input_json_delta", "partial_json": "" }));
        if json != "{}" {
            for half in halves(json) {
                self.delta(json!({ "type": "input_json_delta", "partial_json": half }));
            }
        }
        self.end_block();
    }

    fn whole_block(&mut self, block: Value) {
        self.start_block(block);
        self.end_block();
    }

    fn start_block(&mut self, block: Value) {
        self.end_text();
        let index = self.index;
        self.event(
            json!({ "type": "content_block_start", "index": index, "content_block": block }),
        );
    }

    fn delta(&mut self, delta: Value) {
        self.event(json!({ "type": "content_block_delta", "index": self.index, "delta": delta }));
    }

    fn end_block(&mut self) {
        self.event(json!({ "type": "content_block_stop", "index": self.index }));
        self.index += 1;
    }

    fn event(&mut self, event: Value) {
        if !std::mem::replace(&mut self.started, true) {
            self.start_message();
        }
        self.unsent.extend(self.encoder.encode(&event));
    }

    fn start_message(&mut self) {
        let usage = self.usage;
        let speed = if self.reply.standard_speed { "standard" } else { self.request.speed() };
        self.event(json!({
            "type": "message_start",
            "message": {
                "id": format!("msg_{:04}", self.number),
                "type": "message",
                "role": "assistant",
                "model": self.request.model(),
                "content": [],
                "stop_reason": null,
                "stop_sequence": null,
                "usage": {
                    "input_tokens": usage.input,
                    "cache_creation_input_tokens": usage.cache_write,
                    "cache_read_input_tokens": usage.cache_read,
                    "output_tokens": usage.output.min(1),
                    "speed": speed,
                },
            },
        }));
        self.event(json!({ "type": "ping" }));
    }

    fn request_id(&self) -> String {
        format!("req_{:04}", self.number)
    }

    async fn flush(&mut self) -> io::Result<()> {
        if self.unsent.is_empty() {
            return Ok(());
        }
        if !self.head_sent {
            self.send_head(200, self.encoder.content_type()).await?;
        }
        let bytes = std::mem::take(&mut self.unsent);
        for piece in bytes.chunks(self.reply.piece_bytes.unwrap_or(usize::MAX)) {
            self.connection.write_chunk(piece).await?;
        }
        Ok(())
    }

    async fn send_head(&mut self, status: u16, content_type: &str) -> io::Result<()> {
        let mut headers = self.reply.headers.clone();
        for (name, value) in [("content-type", content_type), ("request-id", &self.request_id())] {
            if !headers.iter().any(|(scripted, _)| scripted.eq_ignore_ascii_case(name)) {
                headers.push((name.to_owned(), value.to_owned()));
            }
        }
        self.head_sent = true;
        self.connection.write_head(status, &headers).await
    }
}

fn halves(text: &str) -> [&str; 2] {
    text.split_at(text.floor_char_boundary(text.len() / 2)).into()
}

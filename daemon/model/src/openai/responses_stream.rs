//! Builds a reply from the events of a Responses stream.

use serde_json::Value;

use super::{thinking_block, usage};
use crate::ModelError;
use crate::assembler::Assembler;

/// The origin of reasoning that goes back as the item that it came in.
pub(super) const ITEM: &str = "item";

/// Deltas are for those who watch. An item counts as it is when it is done.
#[derive(Default)]
pub(crate) struct ResponsesStream {
    /// Since the last message that was done.
    has_streamed_text: bool,
    has_streamed_reasoning: bool,
    has_items: bool,
    has_calls: bool,
}

impl ResponsesStream {
    pub(crate) fn feed(&mut self, reply: &mut Assembler<'_>, data: &str) -> Result<(), ModelError> {
        if matches!(data.trim(), "" | "[DONE]") {
            return Ok(());
        }
        let event: Value = serde_json::from_str(data).map_err(ModelError::malformed)?;
        let (response, item) = (&event["response"], &event["item"]);
        let failure = [&event["error"], &response["error"]].into_iter().find(|it| !it.is_null());
        if let Some(error) = failure.or((event["type"] == "error").then_some(&event)) {
            return Err(ModelError::from_event(error));
        }
        reply.start(response["id"].as_str());
        match text(&event["type"]).trim_start_matches("response.") {
            "output_text.delta" | "refusal.delta" => {
                self.has_streamed_text = true;
                reply.write_text(text(&event["delta"]));
            }
            "reasoning_summary_text.delta" | "reasoning_text.delta" => {
                self.has_streamed_reasoning = true;
                reply.write_thinking(|| thinking_block(ITEM), text(&event["delta"]));
            }
            "reasoning_summary_part.added" if self.has_streamed_reasoning => {
                reply.write_thinking(|| thinking_block(ITEM), "\n\n");
            }
            "output_item.added" if item["type"] == "function_call" => {
                reply.report_drafting(text(&item["name"]));
            }
            "output_item.done" => {
                self.has_items = true;
                self.take_item(reply, item);
            }
            "failed" => return Err(ModelError::passing("the server gave up on the reply")),
            "completed" | "incomplete" => self.end(reply, response),
            _ => {}
        }
        Ok(())
    }

    fn take_item(&mut self, reply: &mut Assembler<'_>, item: &Value) {
        let joined = |parts: &Value| {
            let parts = parts.as_array().into_iter().flatten();
            let texts = parts.map(|part| part["text"].as_str().unwrap_or(text(&part["refusal"])));
            texts.collect::<Vec<_>>().join("\n\n")
        };
        match text(&item["type"]) {
            "message" => {
                if !std::mem::take(&mut self.has_streamed_text) {
                    reply.write_text(&joined(&item["content"]));
                }
                reply.end_text();
            }
            "reasoning" => {
                let content = joined(&item["content"]);
                if !std::mem::take(&mut self.has_streamed_reasoning) {
                    let shown = joined(&item["summary"]) + &content;
                    reply.write_thinking(|| thinking_block(ITEM), &shown);
                }
                // With nothing but an id, the server would look for what it was told not to store.
                let is_whole = !text(&item["encrypted_content"]).is_empty() || !content.is_empty();
                reply.end_thinking(is_whole.then(|| item.clone()));
            }
            "function_call" => {
                self.has_calls = true;
                let arguments = match &item["arguments"] {
                    Value::String(text) => text.clone(),
                    Value::Null => String::new(),
                    object => object.to_string(),
                };
                reply.add_call(text(&item["call_id"]), text(&item["name"]), arguments);
            }
            _ => {}
        }
    }

    fn end(&mut self, reply: &mut Assembler<'_>, response: &Value) {
        if !self.has_items {
            for item in response["output"].as_array().into_iter().flatten() {
                self.take_item(reply, item);
            }
        }
        let counts = &response["usage"];
        let (details, output) = (&counts["input_tokens_details"], &counts["output_tokens"]);
        reply.set_usage(usage(&counts["input_tokens"], details, &Value::Null, output));
        reply.stop(match response["incomplete_details"]["reason"].as_str() {
            Some("content_filter") => "refusal",
            Some(_) => "max_tokens",
            None if response["status"] == "incomplete" => "max_tokens",
            None if self.has_calls => "tool_use",
            None => "end_turn",
        });
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

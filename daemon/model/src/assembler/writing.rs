//! How a stream of another API builds a reply: with text that has no start or end of its own, and
//! calls that come whole.

use clauded_proto::{RequestStatus, Usage};
use serde_json::{Map, Value};

use super::{Assembler, Delta};
use crate::Progress;

const THINKING: u32 = 0;
const TEXT: u32 = 1;
const WHOLE: u32 = 2;

impl Assembler<'_> {
    /// Only the first call counts.
    pub(crate) fn start(&mut self, message_id: Option<&str>) {
        if !std::mem::replace(&mut self.started, true) {
            self.reply.message_id = message_id.map(str::to_owned);
            let (request_id, usage) = (self.reply.request_id.clone(), self.reply.usage);
            self.progress.push(Progress::Started { request_id, usage });
            self.progress.push(Progress::Status(RequestStatus::Streaming { drafting: None }));
        }
    }

    pub(crate) fn has_started(&self) -> bool {
        self.started
    }

    pub(crate) fn write_text(&mut self, text: &str) {
        let delta =
            Delta { kind: "text_delta".into(), text: Some(text.into()), ..Delta::default() };
        self.extend_block(TEXT, delta);
    }

    pub(crate) fn end_text(&mut self) {
        self.close_block(TEXT);
    }

    pub(crate) fn write_thinking(&mut self, block: impl Fn() -> Map<String, Value>, text: &str) {
        if !self.open.contains_key(&THINKING) {
            self.open_block(THINKING, Some(block()));
        }
        let (kind, thinking) = ("thinking_delta".into(), Some(text.into()));
        self.extend_block(THINKING, Delta { kind, thinking, ..Delta::default() });
    }

    /// `kept` is what the provider wants back.
    pub(crate) fn end_thinking(&mut self, kept: Option<Value>) {
        if let Some((open, kept)) = self.open.get_mut(&THINKING).zip(kept) {
            open.block.insert("kept".into(), kept);
        }
        self.close_block(THINKING);
    }

    pub(crate) fn report_drafting(&mut self, tool: &str) {
        let drafting = Some(tool.to_owned());
        self.progress.push(Progress::Status(RequestStatus::Streaming { drafting }));
    }

    pub(crate) fn add_block(&mut self, block: Map<String, Value>) {
        self.open_block(WHOLE, Some(block));
        self.close_block(WHOLE);
    }

    pub(crate) fn add_call(&mut self, id: &str, name: &str, arguments: String) {
        let fields = [("type", "tool_use"), ("id", id), ("name", name)];
        let block = fields.map(|(name, value)| (name.to_owned(), value.into()));
        self.open_block(WHOLE, Some(Map::from_iter(block)));
        if let Some(open) = self.open.get_mut(&WHOLE) {
            open.partial_json = arguments;
        }
        self.close_block(WHOLE);
    }

    pub(crate) fn set_usage(&mut self, usage: Usage) {
        self.reply.usage = usage;
    }

    pub(crate) fn stop(&mut self, reason: &str) {
        (self.reply.stop_reason, self.stopped) = (reason.to_owned(), true);
    }
}

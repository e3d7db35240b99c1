//! Builds a reply from the events of a Messages stream.

#[cfg(test)]
mod damaged;
mod writing;

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};

use clauded_proto::BlockId;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::{History, ModelError, ModelReply, Progress, ReplyPart};

/// A stored call sits a few levels down in its event, which must stay within the JSON parser's 128.
const INPUT_DEPTH: usize = 64;
const NAME_CHARS: usize = 64;

pub(crate) struct Assembler<'a> {
    history: &'a History,
    /// Makes this attempt's block ids its own.
    attempt: u64,
    reply: ModelReply,
    /// By the stream's index, which some gateways use again for each block.
    open: BTreeMap<u32, OpenBlock>,
    /// By the order in which they began.
    closed: BTreeMap<usize, ReplyPart>,
    call_ids: HashSet<String>,
    progress: Vec<Progress>,
    started: bool,
    stopped: bool,
}

struct OpenBlock {
    position: usize,
    id: BlockId,
    block: Map<String, Value>,
    partial_json: String,
}

/// One flat shape for all events, since a tagged enum would buffer each of them first.
#[derive(Deserialize)]
struct StreamEvent<'a> {
    #[serde(rename = "type", default, borrow)]
    kind: Cow<'a, str>,
    #[serde(default)]
    index: u32,
    #[serde(borrow)]
    delta: Option<Delta<'a>>,
    content_block: Option<Map<String, Value>>,
    #[serde(default)]
    message: Value,
    #[serde(default)]
    usage: Value,
    #[serde(default)]
    error: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Delta<'a> {
    #[serde(rename = "type", borrow)]
    kind: Cow<'a, str>,
    text: Option<String>,
    thinking: Option<String>,
    signature: Option<String>,
    partial_json: Option<String>,
    citation: Value,
    stop_reason: Option<String>,
}

impl<'a> Assembler<'a> {
    pub(crate) fn new(history: &'a History, request_id: Option<String>) -> Self {
        Self {
            history,
            attempt: fastrand::u64(..),
            reply: ModelReply { request_id, ..ModelReply::default() },
            open: BTreeMap::new(),
            closed: BTreeMap::new(),
            call_ids: HashSet::new(),
            progress: Vec::new(),
            started: false,
            stopped: false,
        }
    }

    /// Takes the data of one event. Kinds that we don't know are passed over.
    pub(crate) fn feed(&mut self, name: Option<&str>, data: &str) -> Result<(), ModelError> {
        let event: StreamEvent<'_> = match serde_json::from_str(data) {
            Ok(event) => event,
            // Gateways send these to keep the line open, and to end it.
            Err(_) if matches!(data.trim(), "" | "[DONE]") => return Ok(()),
            Err(error) if name.is_none_or(is_known_event) => {
                return Err(ModelError::malformed(error));
            }
            Err(_) => return Ok(()),
        };
        match &*event.kind {
            "message_start" => {
                self.count(&event.message["usage"]);
                self.start(event.message["id"].as_str());
            }
            "content_block_start" => self.open_block(event.index, event.content_block),
            "content_block_delta" => {
                self.extend_block(event.index, event.delta.unwrap_or_default())
            }
            "content_block_stop" => self.close_block(event.index),
            "message_delta" => {
                self.count(&event.usage);
                if let Some(reason) = event.delta.and_then(|delta| delta.stop_reason) {
                    self.reply.stop_reason = reason;
                }
            }
            "message_stop" => self.stopped = true,
            _ if !event.error.is_null() => return Err(ModelError::from_event(&event.error)),
            _ => {}
        }
        Ok(())
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.stopped
    }

    pub(crate) fn take_progress(&mut self) -> Vec<Progress> {
        std::mem::take(&mut self.progress)
    }

    pub(crate) fn finish(mut self) -> Result<ModelReply, ModelError> {
        // Nothing comes after the stop reason but the last event, which some gateways leave out.
        if !self.stopped && self.reply.stop_reason.is_empty() {
            return Err(ModelError::passing("the reply broke off"));
        }
        if self.reply.stop_reason == "schema_enforcement_failed" {
            return Err(ModelError::passing("the reply did not fit its schema"));
        }
        while let Some(index) = self.open.keys().next().copied() {
            self.close_block(index);
        }
        let mut reply = self.reply;
        let mut parts: Vec<_> = self.closed.into_values().collect();
        if parts.iter().any(|part| depth(&part.block) > INPUT_DEPTH + 1) {
            return Err(ModelError::passing("the reply is nested too deeply to be stored"));
        }
        if reply.was_cut() {
            // Even input that parses may lack the parameters that were still to come.
            let cut = parts.pop_if(|part| part.tool_use().is_some());
            reply.cut_call = cut.and_then(|part| Some(part.tool_use()?.name.to_owned()));
        }
        if reply.was_refused() {
            parts.retain(|part| part.kind() == "text");
        }
        parts.retain(|part| !part.is_blank());
        reply.parts = parts;
        Ok(reply)
    }

    /// Counts are cumulative, and an event may give only some.
    fn count(&mut self, counts: &Value) {
        self.reply.is_fast =
            counts["speed"].as_str().map_or(self.reply.is_fast, |speed| speed == "fast");
        let searches = counts["server_tool_use"]["web_search_requests"].as_u64();
        self.reply.web_searches = searches.or(self.reply.web_searches);
        let usage = &mut self.reply.usage;
        for (name, total) in [
            ("input_tokens", &mut usage.input_tokens),
            ("output_tokens", &mut usage.output_tokens),
            ("cache_read_input_tokens", &mut usage.cache_read_tokens),
            ("cache_creation_input_tokens", &mut usage.cache_write_tokens),
        ] {
            *total = counts[name].as_u64().unwrap_or(*total);
        }
    }

    fn open_block(&mut self, index: u32, block: Option<Map<String, Value>>) {
        let Some(mut block) = block.filter(|it| !text_of(it, "type").is_empty()) else { return };
        drop_foreign_fields(&mut block);
        self.close_block(index);
        let position = self.open.len() + self.closed.len();
        let id = BlockId::from(format!("{:x}-{position}", self.attempt));
        match text_of(&block, "type") {
            "text" => self.report_text(&id, false, text_of(&block, "text")),
            "thinking" => self.report_text(&id, true, text_of(&block, "thinking")),
            "tool_use" => self.report_drafting(text_of(&block, "name")),
            _ => {}
        }
        self.open.insert(index, OpenBlock { position, id, block, partial_json: String::new() });
    }

    fn extend_block(&mut self, index: u32, delta: Delta<'_>) {
        let words = match &*delta.kind {
            "text_delta" => delta.text.as_ref().map(|text| ("text", text)),
            "thinking_delta" => delta.thinking.as_ref().map(|text| ("thinking", text)),
            _ => None,
        };
        // Some gateways announce no block, or go on with text in one of another kind.
        if let Some((kind, _)) = words.filter(|(_, text)| !text.is_empty())
            && self.open.get(&index).is_none_or(|open| text_of(&open.block, "type") != kind)
        {
            self.open_block(index, Some(Map::from_iter([("type".into(), kind.into())])));
        }
        let Some(open) = self.open.get_mut(&index) else { return };
        let (field, more) = match (&*delta.kind, text_of(&open.block, "type")) {
            ("text_delta", "text") => ("text", delta.text),
            ("thinking_delta", "thinking") => ("thinking", delta.thinking),
            ("signature_delta", "thinking") => ("signature", delta.signature),
            ("input_json_delta", kind) if !matches!(kind, "text" | "thinking") => {
                return open.partial_json.extend(delta.partial_json);
            }
            ("citations_delta", "text") => {
                return match open.block.entry("citations").or_insert(Value::Null) {
                    Value::Array(citations) => citations.push(delta.citation),
                    other => *other = json!([delta.citation]),
                };
            }
            _ => return,
        };
        let more = more.unwrap_or_default();
        match open.block.get_mut(field) {
            Some(Value::String(text)) => text.push_str(&more),
            _ => drop(open.block.insert(field.into(), more.as_str().into())),
        }
        if field != "signature" {
            let id = open.id.clone();
            self.report_text(&id, field == "thinking", &more);
        }
    }

    /// Joins text to the report before it, so that a burst of deltas costs one message.
    fn report_text(&mut self, block: &BlockId, is_thinking: bool, more: &str) {
        match self.progress.last_mut() {
            _ if more.is_empty() => {}
            Some(Progress::Text { id, text } | Progress::Thinking { id, text }) if id == block => {
                text.push_str(more);
            }
            _ => {
                let (id, text) = (block.clone(), more.to_owned());
                self.progress.push(match is_thinking {
                    true => Progress::Thinking { id, text },
                    false => Progress::Text { id, text },
                });
            }
        }
    }

    fn close_block(&mut self, index: u32) {
        let Some(OpenBlock { position, id, mut block, partial_json }) = self.open.remove(&index)
        else {
            return;
        };
        let is_call = text_of(&block, "type") == "tool_use";
        let mut malformed = None;
        if is_call || !partial_json.is_empty() {
            let input = read_input(block.get("input"), &partial_json);
            malformed = input.as_ref().err().cloned();
            block.insert("input".into(), input.unwrap_or_else(|_| json!({})));
        }
        if is_call {
            make_acceptable(&mut block, self.history, &mut self.call_ids);
        }
        let part = ReplyPart { id, block: block.into(), malformed };
        if !part.is_blank() {
            self.progress.push(Progress::Block(part.clone()));
        }
        self.closed.insert(position, part);
    }
}

/// Local models send empty, repeated or odd ids and names, which no later request could hold.
/// `call_ids` are those of the reply so far.
pub fn make_acceptable(
    call: &mut Map<String, Value>,
    history: &History,
    call_ids: &mut HashSet<String>,
) {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    let id = text_of(call, "id");
    let is_usable = !id.is_empty() && id.len() <= 2 * NAME_CHARS && id.chars().all(is_plain);
    if !is_usable || history.has_call(id) || !call_ids.insert(id.to_owned()) {
        call.insert("id".into(), format!("toolu_{:016x}", fastrand::u64(..)).into());
    }
    let characters = text_of(call, "name").chars().take(NAME_CHARS);
    let name: String = characters.map(|c| if is_plain(c) { c } else { '_' }).collect();
    call.insert("name".into(), if name.is_empty() { "unnamed".into() } else { name.into() });
}

/// The provider refuses a history in which a block has a field of another kind.
fn drop_foreign_fields(block: &mut Map<String, Value>) {
    let foreign: &[&str] = match text_of(block, "type") {
        "text" => &["thinking", "signature", "input"],
        "thinking" => &["text", "citations", "input"],
        "tool_use" => &["text", "citations", "thinking", "signature"],
        _ => &[],
    };
    block.retain(|field, _| !foreign.contains(&field.as_str()));
}

fn is_known_event(name: &str) -> bool {
    name.starts_with("message_") || name.starts_with("content_block_") || name == "error"
}

fn text_of<'a>(block: &'a Map<String, Value>, key: &str) -> &'a str {
    block.get(key).and_then(Value::as_str).unwrap_or_default()
}

fn read_input(initial: Option<&Value>, partial_json: &str) -> Result<Value, String> {
    let input = match partial_json.trim() {
        "" => initial.cloned().unwrap_or_else(|| json!({})),
        text => serde_json::from_str(text).map_err(|error| format!("it is not JSON ({error})"))?,
    };
    if !input.is_object() {
        Err("it is not a JSON object".into())
    } else if depth(&input) > INPUT_DEPTH {
        Err(format!("it is nested more than {INPUT_DEPTH} levels deep"))
    } else {
        Ok(input)
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call(index: u32, id: &str, name: &str, input: &str) -> Vec<Value> {
        let block = json!({ "type": "tool_use", "id": id, "name": name, "input": {} });
        let delta = json!({ "type": "input_json_delta", "partial_json": input });
        vec![
            json!({ "type": "content_block_start", "index": index, "content_block": block }),
            json!({ "type": "content_block_delta", "index": index, "delta": delta }),
            json!({ "type": "content_block_stop", "index": index }),
        ]
    }

    fn assemble(history: &History, blocks: &[Vec<Value>], stop_reason: &str) -> ModelReply {
        let mut assembler = Assembler::new(history, None);
        let end = [
            json!({ "type": "message_delta", "delta": { "stop_reason": stop_reason } }),
            json!({ "type": "message_stop" }),
        ];
        for event in blocks.iter().flatten().chain(&end) {
            assembler.feed(None, &event.to_string()).unwrap();
        }
        assembler.finish().unwrap()
    }

    #[test]
    fn empty_odd_and_repeated_ids_are_replaced() {
        let mut history = History::default();
        history.push_reply(&assemble(&history, &[call(0, "old", "Read", "")], "tool_use").parts);
        let ids = ["", "a:1", "old", "new", "new"];
        let calls: Vec<_> = (0..).zip(ids).map(|(n, id)| call(n, id, "fs.read", "{}")).collect();
        let reply = assemble(&history, &calls, "tool_use");
        let calls: Vec<_> = reply.parts.iter().filter_map(ReplyPart::tool_use).collect();
        let kept: Vec<_> =
            calls.iter().map(|c| c.id).filter(|id| !id.starts_with("toolu_")).collect();
        assert_eq!((calls.len(), kept, calls[0].name), (5, vec!["new"], "fs_read"));
    }

    #[test]
    fn input_that_cannot_be_stored_or_sent_back_is_marked() {
        let deep = format!("{{\"a\":{}{}}}", "[".repeat(100), "]".repeat(100));
        for (input, expected) in [("{\"a\":", "not JSON"), ("[1]", "object"), (&deep, "nested")] {
            let reply = assemble(&History::default(), &[call(0, "a", "Read", input)], "tool_use");
            assert_eq!(reply.parts[0].block["input"], json!({}));
            assert!(reply.parts[0].malformed.as_ref().unwrap().contains(expected));
        }
    }

    #[test]
    fn a_gateways_loose_stream_loses_nothing() {
        let delta = |delta: Value| {
            vec![json!({ "type": "content_block_delta", "index": 0, "delta": delta })]
        };
        let blocks = [
            delta(
                json!({ "type": "text_delta", "text": "Hi", "partial_json": null, "signature": "" }),
            ),
            call(0, "a", "Read", "{}"),
            call(0, "b", "Read", "{}"),
            vec![json!({ "type": "message_delta", "delta": { "stop_reason": "tool_use" } })],
        ];
        let history = History::default();
        let mut assembler = Assembler::new(&history, None);
        for data in
            blocks.iter().flatten().map(Value::to_string).chain([String::new(), "[DONE]".into()])
        {
            assembler.feed(None, &data).unwrap();
        }
        let parts = assembler.finish().unwrap().parts;
        assert_eq!(parts[0].block, json!({ "type": "text", "text": "Hi" }));
        assert_eq!(parts[1..].iter().map(|part| &part.block["id"]).collect::<Vec<_>>(), ["a", "b"]);
    }

    #[test]
    fn only_the_last_call_of_a_cut_reply_is_left_out() {
        let calls = [call(0, "a", "Read", "{}"), call(1, "b", "Write", "")];
        let reply = assemble(&History::default(), &calls, "max_tokens");
        assert_eq!((reply.parts.len(), reply.cut_call.as_deref()), (1, Some("Write")));
    }
}

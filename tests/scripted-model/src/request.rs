//! A request as it arrived, and the questions that tests ask about it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::OnceLock;
use std::time::Instant;

use serde_json::{Value, json};

use crate::{Dialect, Refusal};

/// What an image or a document counts as, whatever its size.
const MEDIA_TOKENS: u64 = 1600;

#[derive(Debug)]
pub struct Request {
    pub method: String,
    /// With its query.
    pub path: String,
    /// Names are in lower case. Repeated headers are joined with commas.
    pub headers: BTreeMap<String, String>,
    pub raw_body: Vec<u8>,
    pub dialect: Dialect,
    /// In the form of the Messages API, whatever the dialect. Null if it can't be read.
    pub body: Value,
    pub(crate) unreadable: Option<Refusal>,
    pub arrived_at: Instant,
    prefix_hashes: OnceLock<Vec<blake3::Hash>>,
}

/// A `tool_result` block.
#[derive(Debug, Clone, PartialEq)]
pub struct ToolResult {
    pub call_id: String,
    pub is_error: bool,
    /// Its text blocks, joined by line breaks.
    pub text: String,
    pub content: Vec<Value>,
}

/// One tool, system block or message block. The model reads a request as a sequence of these.
pub(crate) struct Part<'a> {
    /// `tools`, `system`, or the message's role.
    pub(crate) source: &'a str,
    /// The index of its message, if it is in one.
    pub(crate) message: Option<usize>,
    position: usize,
    pub(crate) block: Cow<'a, Value>,
}

impl Request {
    pub(crate) fn new(
        method: String,
        path: String,
        headers: BTreeMap<String, String>,
        raw_body: Vec<u8>,
    ) -> Self {
        let arrived_at = Instant::now();
        let dialect = Dialect::of(&path);
        let read = dialect.read(&path, serde_json::from_slice(&raw_body).unwrap_or_default());
        let (unreadable, body) = (read.as_ref().err().cloned(), read.unwrap_or_default());
        let prefix_hashes = OnceLock::new();
        Self {
            method,
            path,
            headers,
            raw_body,
            dialect,
            body,
            unreadable,
            arrived_at,
            prefix_hashes,
        }
    }

    /// The body in its own dialect.
    pub fn sent(&self) -> Value {
        serde_json::from_slice(&self.raw_body).unwrap_or_default()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }

    /// The key, from either header that can carry it.
    pub fn key(&self) -> Option<&str> {
        self.header("x-api-key").or_else(|| self.header("authorization")?.strip_prefix("Bearer "))
    }

    pub fn model(&self) -> &str {
        string(&self.body["model"])
    }

    /// `standard` unless the request asks for another.
    pub fn speed(&self) -> &str {
        self.body.get("speed").map_or("standard", string)
    }

    pub fn messages(&self) -> &[Value] {
        array(&self.body["messages"])
    }

    pub fn tool_names(&self) -> Vec<&str> {
        array(&self.body["tools"]).iter().map(|tool| string(&tool["name"])).collect()
    }

    pub fn system_text(&self) -> String {
        text_of(&blocks(&self.body["system"]))
    }

    /// The text of all messages, tool results included, joined by line breaks.
    pub fn all_text(&self) -> String {
        let texts = self.message_blocks().filter_map(|block| match kind(&block) {
            "text" => Some(string(&block["text"]).to_owned()),
            "tool_result" => Some(text_of(&blocks(&block["content"]))),
            _ => None,
        });
        texts.collect::<Vec<_>>().join("\n")
    }

    /// The text blocks of the last user message that has any, joined by line breaks.
    pub fn last_user_text(&self) -> String {
        let from_user = self.messages().iter().rev().filter(|message| message["role"] == "user");
        let mut texts = from_user.map(|message| text_of(&blocks(&message["content"])));
        texts.find(|text| !text.is_empty()).unwrap_or_default()
    }

    /// The message blocks with this `type`, in order. Blocks inside tool results count too.
    pub fn blocks_of_type(&self, wanted: &str) -> Vec<Value> {
        let with_inner = self.message_blocks().flat_map(|block| {
            let inner = blocks(&block["content"]).into_iter().map(Cow::into_owned);
            let inner: Vec<_> = inner.collect();
            std::iter::once(block.into_owned()).chain(inner)
        });
        with_inner.filter(|block| kind(block) == wanted).collect()
    }

    /// Every tool result of the conversation, in order.
    pub fn tool_results(&self) -> Vec<ToolResult> {
        let results = self.message_blocks().filter(|block| kind(block) == "tool_result");
        let results = results.map(|block| {
            let content = blocks(&block["content"]);
            ToolResult {
                call_id: string(&block["tool_use_id"]).to_owned(),
                is_error: block["is_error"] == true,
                text: text_of(&content),
                content: content.into_iter().map(Cow::into_owned).collect(),
            }
        });
        results.collect()
    }

    /// Panics if the call has no result here.
    pub fn tool_result(&self, call_id: &str) -> ToolResult {
        let results = self.tool_results();
        let found = results.iter().find(|result| result.call_id == call_id).cloned();
        found.unwrap_or_else(|| panic!("no result for {call_id} among {results:#?}"))
    }

    /// Whether `later` starts with these tools, system blocks and message blocks, cache markers
    /// aside. Even the order of keys must be the same.
    pub fn is_prefix_of(&self, later: &Self) -> bool {
        self.first_difference(later).is_none()
    }

    /// Like [`is_prefix_of`](Self::is_prefix_of), but panics with the first block that differs.
    #[track_caller]
    pub fn assert_prefix_of(&self, later: &Self) {
        if let Some(difference) = self.first_difference(later) {
            panic!("the request's prefix changed at {difference}");
        }
    }

    /// Whether the `anthropic-beta` header turns this feature on.
    pub(crate) fn has_beta(&self, name: &str) -> bool {
        self.header("anthropic-beta").is_some_and(|all| all.split(',').any(|b| b.trim() == name))
    }

    pub(crate) fn parts(&self) -> Vec<Part<'_>> {
        let mut parts = Vec::new();
        let mut add = |source, message, content| {
            for (position, block) in blocks(content).into_iter().enumerate() {
                parts.push(Part { source, message, position, block });
            }
        };
        add("tools", None, &self.body["tools"]);
        add("system", None, &self.body["system"]);
        for (index, message) in self.messages().iter().enumerate() {
            add(string(&message["role"]), Some(index), &message["content"]);
        }
        // A deferred tool is no part of the prompt, but for where a result refers to it.
        parts.retain(|part| part.source != "tools" || !is_deferred(&part.block));
        let tools = array(&self.body["tools"]);
        for part in &mut parts {
            for index in 0..array(&part.block["content"]).len() {
                let name = part.block["content"][index].get("tool_name");
                if let Some(tool) = name.and_then(|name| tools.iter().find(|t| t["name"] == *name))
                {
                    part.block.to_mut()["content"][index]["definition"] = tool.clone();
                }
            }
        }
        parts
    }

    /// Entry `n` is the hash of the first `n` parts, so the last one covers the whole request.
    pub(crate) fn prefix_hashes(&self) -> &[blake3::Hash] {
        self.prefix_hashes.get_or_init(|| {
            let mut hashes = vec![blake3::hash(&[])];
            let mut bytes = Vec::new();
            for (index, part) in self.parts().iter().enumerate() {
                bytes.clear();
                bytes.extend_from_slice(hashes[index].as_bytes());
                part.encode(&mut bytes);
                hashes.push(blake3::hash(&bytes));
            }
            hashes
        })
    }

    /// The size of the prompt, as the server counts it.
    pub fn estimated_tokens(&self) -> u64 {
        self.parts().iter().map(|part| quarter_tokens(&part.block)).sum::<u64>() / 4
    }

    fn message_blocks(&self) -> impl Iterator<Item = Cow<'_, Value>> {
        self.messages().iter().flat_map(|message| blocks(&message["content"]))
    }

    fn first_difference(&self, later: &Self) -> Option<String> {
        let later_hashes = later.prefix_hashes();
        let mut hashes = self.prefix_hashes().iter().enumerate().skip(1);
        let index = hashes.position(|(count, hash)| later_hashes.get(count) != Some(hash))?;
        let show = |part: &Part<'_>| format!("{} {}", part.source, part.block);
        let part = &self.parts()[index];
        let (was, now) = (show(part), later.parts().get(index).map_or("nothing".to_owned(), show));
        Some(format!("{part}:\n was {was:.2000}\n now {now:.2000}"))
    }
}

impl Part<'_> {
    /// Appends bytes that tell this part from any other, cache markers aside.
    fn encode(&self, bytes: &mut Vec<u8>) {
        fn put(tag: u8, text: &str, bytes: &mut Vec<u8>) {
            bytes.push(tag);
            bytes.extend_from_slice(text.as_bytes());
            // No UTF-8 text holds this byte, so nothing needs escaping.
            bytes.push(0xff);
        }
        fn walk(value: &Value, is_block: bool, bytes: &mut Vec<u8>) {
            match value {
                Value::String(text) => put(b'"', text, bytes),
                Value::Array(items) => {
                    bytes.push(b'[');
                    items.iter().for_each(|item| walk(item, is_block, bytes));
                    bytes.push(b']');
                }
                Value::Object(fields) => {
                    bytes.push(b'{');
                    for (name, field) in fields {
                        if !(is_block && name == "cache_control") {
                            put(b':', name, bytes);
                            walk(field, is_block && name == "content", bytes);
                        }
                    }
                    bytes.push(b'}');
                }
                _ => put(b'=', &value.to_string(), bytes),
            }
        }
        put(b'@', self.source, bytes);
        walk(&self.block, true, bytes);
    }
}

/// Where the part is, as the API's errors put it.
impl fmt::Display for Part<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.message {
            Some(index) => write!(formatter, "messages.{index}.content.{}", self.position),
            None => write!(formatter, "{}.{}", self.source, self.position),
        }
    }
}

/// A byte of text is a quarter of a token. Cache markers weigh nothing.
pub(crate) fn quarter_tokens(value: &Value) -> u64 {
    match value {
        Value::String(text) => text.len() as u64,
        Value::Array(items) => items.iter().map(quarter_tokens).sum(),
        Value::Object(fields) => {
            let mut sum = 0;
            for (name, field) in fields {
                match name.as_str() {
                    "type" if field == "base64" => return MEDIA_TOKENS * 4,
                    "cache_control" => {}
                    _ => sum += quarter_tokens(field),
                }
            }
            sum
        }
        _ => 4,
    }
}

/// Content as blocks. The API takes a plain string for one text block.
pub(crate) fn blocks(content: &Value) -> Vec<Cow<'_, Value>> {
    match content {
        Value::String(text) if text.is_empty() => Vec::new(),
        Value::String(text) => vec![Cow::Owned(json!({ "type": "text", "text": text }))],
        _ => array(content).iter().map(Cow::Borrowed).collect(),
    }
}

pub(crate) fn is_deferred(tool: &Value) -> bool {
    tool["defer_loading"] == true
}

pub(crate) fn kind(block: &Value) -> &str {
    string(&block["type"])
}

pub(crate) fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) fn array(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn text_of(blocks: &[Cow<'_, Value>]) -> String {
    let texts = blocks.iter().filter(|block| kind(block) == "text");
    texts.map(|block| string(&block["text"])).collect::<Vec<_>>().join("\n")
}

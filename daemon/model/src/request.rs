//! A request, and its body in the dialects of the Messages API.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use clauded_proto::{BlobId, Effort, Media, RequestOptions};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::history::{Block, Role};
use crate::openai::{chat_body, responses_body};
use crate::{Dialect, History, ModelTraits, Thinking};

const FAST_BETA: &str = "fast-mode-2026-02-01";
const TASK_BUDGET_BETA: &str = "task-budgets-2026-03-13";
const CACHE_MARKER: &str = r#""cache_control":{"type":"ephemeral"}"#;
/// It closes the list of messages, and also the list of blocks in each.
const TAIL: &[u8] = b"]}";
const CHUNK_BYTES: usize = 32 << 10;
const THINKING_BUDGET: u32 = 8000;
const SMALLEST_THINKING_BUDGET: u32 = 1024;

/// The tools and the system prompt, serialised. Sessions with the same set-up share one.
#[derive(Debug, Clone, PartialEq)]
pub struct Prefix(Bytes);

#[derive(Debug, Clone, Copy)]
pub struct ToolDefinition<'a> {
    pub name: &'a str,
    pub description: &'a str,
    pub input_schema: &'a Value,
}

#[derive(Clone)]
pub struct Request {
    pub model: String,
    pub traits: ModelTraits,
    pub max_tokens: u32,
    pub tuning: Tuning,
    pub options: RequestOptions,
    pub prefix: Prefix,
    pub history: Arc<History>,
    /// The bytes of every image and document in the history.
    pub media: HashMap<BlobId, Bytes>,
    /// For the header of that name.
    pub traceparent: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Tuning {
    /// As the user asked for it. What is sent depends on the model.
    pub effort: Effort,
    pub is_fast: bool,
    /// No cache markers are sent.
    pub is_uncached: bool,
    /// No later request will start with its messages, so only the system prompt is worth caching.
    pub is_one_off: bool,
    /// A JSON Schema that the reply's text must fit.
    pub schema: Option<&'static str>,
}

impl Tuning {
    pub const PLAIN: Self = Self {
        effort: Effort::Auto,
        is_fast: false,
        is_uncached: false,
        is_one_off: false,
        schema: None,
    };
}

impl ToolDefinition<'_> {
    /// As JSON, for a tool that the model sees only where a result refers to it.
    pub fn deferred(self) -> String {
        let mut tool = self.to_json();
        tool["defer_loading"] = true.into();
        tool.to_string()
    }

    fn to_json(self) -> Value {
        let Self { name, description, input_schema } = self;
        json!({ "name": name, "description": description, "input_schema": input_schema })
    }
}

impl Prefix {
    pub fn new<'a>(tools: impl Iterator<Item = ToolDefinition<'a>>, system: &str) -> Self {
        let tools: Vec<Value> = tools.map(ToolDefinition::to_json).collect();
        let mut prefix = json!({});
        if !tools.is_empty() {
            prefix["tools"] = tools.into();
        }
        if !system.trim().is_empty() {
            // A marker here lets one session warm the cache for all.
            let marker = json!({ "type": "ephemeral" });
            prefix["system"] = json!([{ "type": "text", "text": system, "cache_control": marker }]);
        }
        Self(prefix.to_string().into())
    }

    /// Takes back what [`Prefix::bytes`] gave.
    pub fn from_bytes(bytes: Bytes) -> Self {
        Self(bytes)
    }

    pub fn bytes(&self) -> &Bytes {
        &self.0
    }

    /// With these at the end of its tools. Neither the cache nor a signature covers them there.
    pub fn with_deferred(self, definitions: &[String]) -> Self {
        if definitions.is_empty() {
            return self;
        }
        let mut prefix: Value = serde_json::from_slice(&self.0).unwrap_or_default();
        let Some(tools) = prefix["tools"].as_array_mut() else { return self };
        tools.extend(definitions.iter().filter_map(|tool| serde_json::from_str(tool).ok()));
        Self(prefix.to_string().into())
    }

    pub fn tool_names(&self) -> HashSet<String> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Named {
            name: String,
            tools: Vec<Named>,
        }
        let prefix: Named = serde_json::from_slice(&self.0).unwrap_or_default();
        prefix.tools.into_iter().map(|tool| tool.name).collect()
    }

    /// The JSON object without its braces.
    fn members(&self) -> &[u8] {
        self.0.get(1..self.0.len().saturating_sub(1)).unwrap_or_default()
    }
}

impl Request {
    /// Exactly what is sent, in any dialect: its length, and its bytes in chunks.
    pub fn body(&self) -> (usize, Box<dyn Iterator<Item = Bytes> + Send>) {
        let whole = match self.traits.dialect {
            Dialect::Chat => chat_body(self),
            Dialect::Responses => responses_body(self),
            Dialect::Messages | Dialect::Bedrock | Dialect::Vertex => {
                let (length, chunks) = self.messages_body();
                return (length, Box::new(chunks));
            }
        };
        (whole.len(), Box::new(std::iter::once(whole.into())))
    }

    /// What is sent, in one piece.
    pub fn whole_body(&self) -> Vec<u8> {
        self.body().1.collect::<Vec<_>>().concat()
    }

    /// The features in beta that it uses.
    pub(crate) fn betas(&self) -> Vec<&str> {
        let mut betas: Vec<_> = self.options.betas.iter().map(String::as_str).collect();
        betas.extend(self.tuning.is_fast.then_some(FAST_BETA));
        betas.extend(self.options.task_budget.map(|_| TASK_BUDGET_BETA));
        betas
    }

    pub(crate) fn base64_of(&self, media: &Media) -> String {
        BASE64_STANDARD.encode(self.media.get(&media.blob_id).map_or(&[][..], |bytes| bytes))
    }

    /// The chunks are made as they are sent. A thousand requests in flight thus don't each hold a
    /// second copy of their history.
    fn messages_body(&self) -> (usize, impl Iterator<Item = Bytes> + Send + use<>) {
        let mut head = self.settings().to_string().into_bytes();
        head.pop();
        if !self.prefix.members().is_empty() {
            head.extend([b",", self.prefix.members()].concat());
        }
        // Only the system prompt's marker can stand at the very end of the prefix.
        let marked_end = format!(",{CACHE_MARKER}}}]");
        if self.tuning.is_uncached && head.ends_with(marked_end.as_bytes()) {
            head.splice(head.len() - marked_end.len().., *b"}]");
        }
        head.extend(br#","messages":["#);

        let (request, count) = (self.clone(), self.history.messages.len());
        let mut length = head.len() + TAIL.len();
        // Base64 needs no escapes, so media is counted without being encoded.
        let unencoded = |_: &Media| String::new();
        for index in 0..count {
            self.write_message(index, &unencoded, &mut |piece| length += piece.len());
        }
        let sizes = self.history.media().filter_map(|media| self.media.get(&media.blob_id));
        length += sizes.map(|bytes| bytes.len().div_ceil(3) * 4).sum::<usize>();
        let (mut next, mut start) = (0, Some(head));
        let chunks = std::iter::from_fn(move || {
            let mut chunk = start.take()?;
            chunk.reserve(length.min(2 * CHUNK_BYTES));
            while next < count && chunk.len() < CHUNK_BYTES {
                let base64_of = |media: &Media| request.base64_of(media);
                request
                    .write_message(next, &base64_of, &mut |piece| chunk.extend_from_slice(piece));
                next += 1;
            }
            if next < count {
                start = Some(Vec::new());
            } else {
                chunk.extend_from_slice(TAIL);
            }
            Some(chunk.into())
        });
        (length, chunks)
    }

    fn settings(&self) -> Value {
        let (max_tokens, betas) = (self.max_tokens, self.betas());
        // These versions are the ones that every model on a cloud takes.
        let mut settings = match self.traits.dialect {
            Dialect::Bedrock => {
                json!({ "anthropic_version": "bedrock-2023-05-31", "max_tokens": max_tokens })
            }
            Dialect::Vertex => {
                json!({ "anthropic_version": "vertex-2023-10-16", "max_tokens": max_tokens, "stream": true })
            }
            _ => json!({ "model": self.model, "max_tokens": max_tokens, "stream": true }),
        };
        if self.traits.dialect == Dialect::Bedrock && !betas.is_empty() {
            settings["anthropic_beta"] = betas.into();
        }
        if let Some(effort) = self.traits.effort(self.tuning.effort) {
            settings["output_config"] = json!({ "effort": effort });
        }
        if let Some(Ok(schema)) = self.tuning.schema.map(serde_json::from_str::<Value>) {
            settings["output_config"]["format"] =
                json!({ "type": "json_schema", "schema": schema });
        }
        if let Some(total) = self.options.task_budget {
            settings["output_config"]["task_budget"] = json!({ "type": "tokens", "total": total });
        }
        if self.tuning.is_fast {
            settings["speed"] = "fast".into();
        }
        // A model with no levels of effort gets the nearest thing.
        let budget = match self.tuning.effort {
            Effort::Low => THINKING_BUDGET / 4,
            Effort::Auto | Effort::Medium => THINKING_BUDGET,
            Effort::High => THINKING_BUDGET * 2,
            Effort::Xhigh | Effort::Max | Effort::Ultracode => THINKING_BUDGET * 3,
        };
        let wanted =
            self.options.thinking_tokens.map(|tokens| tokens.max(SMALLEST_THINKING_BUDGET));
        let budget = wanted.unwrap_or(budget).min(self.max_tokens / 4 * 3);
        let display = if self.options.omits_thinking { "omitted" } else { "summarized" };
        let stops = self.options.thinking_tokens == Some(0)
            && self.traits.can_stop_thinking(self.tuning.effort);
        match self.traits.thinking {
            Thinking::Adaptive | Thinking::Budget if stops => {
                settings["thinking"] = json!({ "type": "disabled" });
            }
            // New models send empty thinking unless a summary is asked for.
            Thinking::Adaptive => {
                settings["thinking"] = json!({ "type": "adaptive", "display": display });
            }
            Thinking::Budget if budget >= SMALLEST_THINKING_BUDGET => {
                settings["thinking"] = json!({ "type": "enabled", "budget_tokens": budget });
                if self.options.omits_thinking {
                    settings["thinking"]["display"] = display.into();
                }
            }
            Thinking::Off => settings["thinking"] = json!({ "type": "disabled" }),
            Thinking::Budget | Thinking::None => {}
        }
        settings
    }

    fn write_message(
        &self,
        index: usize,
        base64_of: &dyn Fn(&Media) -> String,
        write: &mut impl FnMut(&[u8]),
    ) {
        let (message, count) = (&self.history.messages[index], self.history.messages.len());
        // The cache looks back only 20 blocks from a marker, so the place where the last request
        // ended keeps its marker too. Roles alternate, so both are among the last four messages.
        let is_cached = !self.tuning.is_uncached && !self.tuning.is_one_off;
        let is_marked = is_cached && message.role == Role::User && index + 4 >= count;
        let head: &[u8] = match message.role {
            Role::User => br#",{"role":"user","content":["#,
            Role::Assistant => br#",{"role":"assistant","content":["#,
        };
        write(&head[usize::from(index == 0)..]);
        for (position, block) in message.blocks.iter().enumerate() {
            if position > 0 {
                write(b",");
            }
            let json: Cow<'_, [u8]> = match block {
                Block::Json(json) | Block::Thinking(json) => json.as_bytes().into(),
                Block::WithMedia(block) => block.to_json(base64_of).into_bytes().into(),
            };
            if is_marked && position + 1 == message.blocks.len() {
                let pieces = [&json[..json.len() - 1], b",", CACHE_MARKER.as_bytes(), b"}"];
                pieces.into_iter().for_each(&mut *write);
            } else {
                write(&json);
            }
        }
        write(TAIL);
    }
}

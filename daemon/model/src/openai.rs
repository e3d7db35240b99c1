//! OpenAI's two APIs. The history is kept in the form of the Messages API, whichever a reply came
//! in, so a request is translated as it is sent and a stream as it arrives.

mod chat_body;
mod chat_stream;
mod conversation;
mod responses_body;
mod responses_stream;

use clauded_proto::{Effort, Usage};
use serde_json::{Map, Value, json};

pub(crate) use self::chat_body::chat_body;
pub(crate) use self::chat_stream::ChatStream;
pub(crate) use self::responses_body::responses_body;
pub(crate) use self::responses_stream::ResponsesStream;
use crate::Request;

/// How each block of reasoning from these APIs begins. No signature binds it to a prefix.
pub(crate) const UNSIGNED_THINKING: &str = r#"{"type":"thinking","origin":"#;

/// `origin` is the field, or the kind of item, in which it goes back.
fn thinking_block(origin: &str) -> Map<String, Value> {
    let fields = [("type", "thinking"), ("origin", origin), ("thinking", "")];
    fields.map(|(name, value)| (name.to_owned(), value.into())).into_iter().collect()
}

/// These APIs count cached tokens as part of the prompt.
fn usage(prompt: &Value, details: &Value, cached: &Value, output: &Value) -> Usage {
    let count = |value: &Value| value.as_u64().unwrap_or(0);
    let cache_read_tokens = count(&details["cached_tokens"]).max(count(cached)).min(count(prompt));
    let cache_write_tokens =
        count(&details["cache_write_tokens"]).min(count(prompt) - cache_read_tokens);
    Usage {
        input_tokens: count(prompt) - cache_read_tokens - cache_write_tokens,
        output_tokens: count(output),
        cache_read_tokens,
        cache_write_tokens,
        ..Usage::default()
    }
}

fn effort(request: &Request) -> Option<Effort> {
    let wanted = request.tuning.effort;
    request.traits.effort(if wanted == Effort::Max { Effort::Xhigh } else { wanted })
}

fn output_schema(request: &Request) -> Option<Value> {
    let schema: Value = serde_json::from_str(request.tuning.schema?).ok()?;
    Some(json!({ "name": "answer", "schema": schema }))
}

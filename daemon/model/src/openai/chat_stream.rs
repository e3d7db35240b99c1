//! Builds a reply from the chunks of a Chat Completions stream, as servers really send them.

use serde::de::IgnoredAny;
use serde_json::Value;

use super::{thinking_block, usage};
use crate::ModelError;
use crate::assembler::Assembler;

/// Servers differ in which one holds the text. It goes back in the one that it came in.
pub(super) const REASONING_FIELDS: [&str; 2] = ["reasoning_content", "reasoning"];
/// OpenRouter's signed or encrypted reasoning.
pub(super) const DETAILS: &str = "reasoning_details";
/// Gemini's signature on a call.
pub(super) const CALL_EXTRAS: &str = "extra_content";

/// Calls are held until the end, since the chunks of several may come mixed.
#[derive(Default)]
pub(crate) struct ChatStream {
    calls: Vec<Call>,
    details: Vec<Value>,
    finish_reason: Option<String>,
    is_done: bool,
}

#[derive(Default)]
struct Call {
    index: Option<u64>,
    id: String,
    name: String,
    arguments: String,
    extra: Value,
    /// Its latest chunk had a name and no arguments.
    was_just_named: bool,
}

impl ChatStream {
    pub(crate) fn feed(&mut self, reply: &mut Assembler<'_>, data: &str) -> Result<(), ModelError> {
        match data.trim() {
            "" => return Ok(()),
            "[DONE]" => {
                self.is_done = true;
                self.end(reply);
                return Ok(());
            }
            _ => {}
        }
        let chunk: Value = serde_json::from_str(data).map_err(ModelError::malformed)?;
        if !chunk["error"].is_null() {
            return Err(ModelError::from_event(&chunk["error"]));
        }
        reply.start(chunk["id"].as_str());
        let (counts, choice) = (&chunk["usage"], &chunk["choices"][0]);
        if counts.is_object() {
            reply.set_usage(usage(
                &counts["prompt_tokens"],
                &counts["prompt_tokens_details"],
                &counts["prompt_cache_hit_tokens"],
                &counts["completion_tokens"],
            ));
        }
        let delta = &choice["delta"];
        let text = |field: &str| delta[field].as_str().filter(|text| !text.is_empty());
        if let Some((field, text)) = REASONING_FIELDS.iter().find_map(|it| Some((it, text(it)?))) {
            reply.write_thinking(|| thinking_block(field), text);
        }
        if let Some(text) = text("content").or(text("refusal")) {
            reply.write_text(text);
        }
        delta[DETAILS].as_array().into_iter().flatten().for_each(|piece| self.add_detail(piece));
        for piece in delta["tool_calls"].as_array().into_iter().flatten() {
            self.add_to_call(reply, piece);
        }
        match choice["finish_reason"].as_str() {
            Some("error") => return Err(ModelError::passing("the server gave up on the reply")),
            Some(reason) if !reason.is_empty() => self.finish_reason = Some(reason.to_owned()),
            _ => {}
        }
        Ok(())
    }

    /// A stream that just stops, with no reason and no last line, broke off.
    pub(crate) fn end(&mut self, reply: &mut Assembler<'_>) {
        if reply.is_complete() || !reply.has_started() {
            return;
        }
        let reason = match self.finish_reason.as_deref() {
            None if !self.is_done => return,
            Some("length") => "max_tokens",
            Some("content_filter") => "refusal",
            // Some say `stop` although they made calls.
            _ if !self.calls.is_empty() => "tool_use",
            _ => "end_turn",
        };
        // Like all reasoning, these go back only if something follows them.
        let extras: Vec<_> = self.calls.iter_mut().map(|call| call.extra.take()).collect();
        for (origin, kept) in [(DETAILS, std::mem::take(&mut self.details)), (CALL_EXTRAS, extras)]
        {
            if !self.calls.is_empty() && kept.iter().any(|piece| !piece.is_null()) {
                let mut block = thinking_block(origin);
                block.insert("kept".into(), kept.into());
                reply.add_block(block);
            }
        }
        for Call { id, name, arguments, .. } in self.calls.drain(..) {
            reply.add_call(&id, &name, arguments);
        }
        reply.stop(reason);
    }

    /// The text of one detail comes in pieces, and its signature with the last.
    fn add_detail(&mut self, piece: &Value) {
        let text = ["text", "summary"].into_iter().find(|field| piece[field].is_string());
        let last = self.details.last_mut().filter(|last| {
            (&last["type"], &last["index"]) == (&piece["type"], &piece["index"])
                && (text.is_some() || piece["signature"].is_string())
        });
        let (Some(Value::Object(last)), Value::Object(fields)) = (last, piece) else {
            return self.details.push(piece.clone());
        };
        for (name, value) in fields {
            match (last.get_mut(name), value) {
                (Some(Value::String(all)), Value::String(more)) if text == Some(name) => {
                    all.push_str(more);
                }
                (Some(_), value) if value.is_null() || value == "" => {}
                _ => drop(last.insert(name.clone(), value.clone())),
            }
        }
    }

    fn add_to_call(&mut self, reply: &mut Assembler<'_>, piece: &Value) {
        let (index, function) = (piece["index"].as_u64(), &piece["function"]);
        let [id, name] =
            [&piece["id"], &function["name"]].map(|it| it.as_str().unwrap_or_default());
        let arguments = match &function["arguments"] {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            object => object.to_string(),
        };
        // Some give every call the same index or none, and some repeat the name in each chunk.
        let begins_another = |call: &Call| {
            let is_whole = || serde_json::from_str::<IgnoredAny>(&call.arguments).is_ok();
            let is_repeat = (id.is_empty() || id == call.id) && arguments.trim().is_empty();
            !name.is_empty()
                && !call.name.is_empty()
                && (name != call.name
                    || (!id.is_empty() && !call.id.is_empty() && id != call.id)
                    || (!is_repeat && is_whole()))
        };
        let last = self.calls.iter().rposition(|call| index.is_none() || call.index == index);
        let position = last.filter(|it| !begins_another(&self.calls[*it])).unwrap_or_else(|| {
            self.calls.push(Call { index, ..Call::default() });
            self.calls.len() - 1
        });
        let call = &mut self.calls[position];
        // With no id, that name was a repeat unless more arguments follow those that are whole.
        let is_blank = arguments.trim().is_empty();
        if std::mem::replace(&mut call.was_just_named, is_blank && !name.is_empty())
            && !is_blank
            && serde_json::from_str::<IgnoredAny>(&call.arguments).is_ok()
        {
            let name = call.name.clone();
            return self.calls.push(Call { index, name, arguments, ..Call::default() });
        }
        if call.id.is_empty() {
            call.id = id.to_owned();
        }
        if call.name.is_empty() && !name.is_empty() {
            call.name = name.to_owned();
            reply.report_drafting(name);
        }
        call.arguments += &arguments;
        if !piece[CALL_EXTRAS].is_null() {
            call.extra = piece[CALL_EXTRAS].clone();
        }
    }
}

//! Rules for the conversation: roles, blocks, calls and results, cache markers and thinking.

use std::collections::HashSet;

use serde_json::Value;

use super::{Verdict, is_identifier, only_known_fields};
use crate::request::{Part, array, blocks, kind, string};
use crate::signature::Signature;
use crate::{Refusal, Request};

const CACHE_MARKERS: usize = 4;

pub(super) fn check(
    request: &Request,
    parts: &[Part<'_>],
    paused: &HashSet<blake3::Hash>,
) -> Verdict {
    check_messages(request.messages())?;
    for part in parts.iter().filter(|part| part.source != "tools") {
        check_block(&part.block, part.source, &part.to_string())?;
    }
    check_calls(request.messages())?;
    check_cache_markers(request, parts)?;
    check_signatures(request, parts)?;

    let prefilled = parts.iter().rev().take_while(|part| part.source == "assistant").count();
    let prefixes = &request.prefix_hashes()[parts.len() - prefilled..];
    ensure!(
        prefilled == 0 || prefixes.iter().any(|prefix| paused.contains(prefix)),
        "This model does not support assistant message prefill. The conversation must end with a \
         user message."
    );
    Ok(())
}

fn check_messages(messages: &[Value]) -> Verdict {
    ensure!(!messages.is_empty(), "messages: at least one message is required");
    ensure!(messages[0]["role"] == "user", "messages: first message must use the \"user\" role");
    for (index, message) in messages.iter().enumerate() {
        let path = format!("messages.{index}");
        only_known_fields(message, &path, "role content")?;
        match string(&message["role"]) {
            "user" | "assistant" => {}
            "system" if messages[index - 1]["role"] == "user" => {}
            role => return Err(Refusal::invalid(format!("{path}: Unexpected role {role:?}"))),
        }
        let content = blocks(&message["content"]);
        ensure!(!content.is_empty(), "{path}: all messages must have non-empty content");
        ensure!(
            !content.last().is_some_and(|block| is_thinking(block)),
            "{path}: The final block in an assistant message cannot be `thinking`."
        );
    }
    Ok(())
}

fn check_block(block: &Value, role: &str, path: &str) -> Verdict {
    let kind = kind(block);
    let (fields, only_in) = match kind {
        "text" => ("type text citations cache_control", None),
        "image" => ("type source cache_control", Some("user")),
        "document" => ("type source title context citations cache_control", Some("user")),
        "tool_use" => ("type id name input caller cache_control", Some("assistant")),
        "tool_result" => ("type tool_use_id content is_error cache_control", Some("user")),
        "thinking" => ("type thinking signature", Some("assistant")),
        "redacted_thinking" => ("type data", Some("assistant")),
        // A script may send blocks of any kind, and they come back in the assistant's messages.
        _ if role == "assistant" && !kind.is_empty() => return Ok(()),
        "tool_reference" | "search_result" | "tool_addition" | "tool_removal" => return Ok(()),
        _ => return Err(Refusal::invalid(format!("{path}: {kind:?} is not a type of block"))),
    };
    only_known_fields(block, &format!("{path}.{kind}"), fields)?;
    ensure!(
        only_in.is_none_or(|only_in| only_in == role),
        "{path}: `{kind}` blocks cannot be in `{role}` messages"
    );
    match kind {
        "text" => {
            let text = string(&block["text"]);
            ensure!(!text.is_empty(), "{path}: text content blocks must be non-empty");
            ensure!(
                !text.trim().is_empty(),
                "{path}: text content blocks must contain non-whitespace text"
            );
        }
        "tool_use" => {
            ensure!(
                is_identifier(string(&block["id"])),
                "{path}.tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'"
            );
            ensure!(
                (1..=200).contains(&string(&block["name"]).len()),
                "{path}.tool_use.name: String should have 1 to 200 characters"
            );
            ensure!(
                block["input"].is_object(),
                "{path}.tool_use.input: Input should be a valid dictionary"
            );
        }
        "tool_result" => {
            let content = blocks(&block["content"]);
            ensure!(
                block["is_error"] != true || !content.is_empty(),
                "{path}.tool_result: content cannot be empty if `is_error` is true"
            );
            for (index, inner) in content.iter().enumerate() {
                check_block(inner, role, &format!("{path}.tool_result.content.{index}"))?;
            }
        }
        _ => {}
    }
    Ok(())
}

fn check_calls(messages: &[Value]) -> Verdict {
    let mut ids = HashSet::new();
    let mut calls: Vec<&str> = Vec::new();
    // The empty message at the end catches calls in the last real one.
    for (index, message) in messages.iter().chain([&Value::Null]).enumerate() {
        let content = array(&message["content"]);
        let mut answered = HashSet::new();
        for (position, block) in content.iter().enumerate() {
            if kind(block) != "tool_result" {
                continue;
            }
            let path = format!("messages.{index}.content.{position}");
            let id = string(&block["tool_use_id"]);
            ensure!(
                calls.contains(&id),
                "{path}: unexpected `tool_use_id` found in `tool_result` blocks: {id}"
            );
            ensure!(answered.insert(id), "{path}: each tool_use must have a single result: {id}");
            ensure!(
                answered.len() == position + 1,
                "{path}: `tool_result` blocks must come first in their message"
            );
        }
        calls.retain(|id| !answered.contains(id));
        ensure!(
            calls.is_empty(),
            "messages.{}: `tool_use` ids were found without `tool_result` blocks immediately \
             after: {}",
            index - 1,
            calls.join(", ")
        );
        for call in content.iter().filter(|block| kind(block) == "tool_use") {
            let id = string(&call["id"]);
            ensure!(ids.insert(id), "messages.{index}: `tool_use` ids must be unique: {id}");
            calls.push(id);
        }
    }
    Ok(())
}

fn check_cache_markers(request: &Request, parts: &[Part<'_>]) -> Verdict {
    let holders = parts
        .iter()
        .flat_map(|part| array(&part.block["content"]).iter().chain([part.block.as_ref()]));
    let markers = holders.chain([&request.body]).map(|holder| &holder["cache_control"]);
    let markers: Vec<_> = markers.filter(|marker| !marker.is_null()).collect();
    ensure!(
        markers.len() <= CACHE_MARKERS,
        "A maximum of {CACHE_MARKERS} blocks with cache_control may be provided. Found {}.",
        markers.len()
    );
    ensure!(
        markers.iter().all(|marker| kind(marker) == "ephemeral"),
        "cache_control.type: Input should be 'ephemeral'"
    );
    ensure!(
        markers.is_sorted_by_key(|marker| marker["ttl"] != "1h"),
        "cache_control.ttl: a 1h block must not come after a 5m block"
    );
    Ok(())
}

fn check_signatures(request: &Request, parts: &[Part<'_>]) -> Verdict {
    let drops_unbound_blocks = request.has_beta("thinking-binding-controls-2026-08-01")
        && request.body["thinking"]["block_binding"]["prefix_mismatch_behavior"] == "drop_block";
    for (index, path @ Part { block, .. }) in parts.iter().enumerate() {
        let (field, text) = match kind(block) {
            "thinking" => ("signature", block["thinking"].as_str()),
            "redacted_thinking" => ("data", Some("")),
            _ => continue,
        };
        let invalid = format!("{path}: Invalid `{field}` in `{}` block", kind(block));
        let signature = Signature::parse(string(&block[field]))
            .filter(|signature| text.is_some_and(|text| signature.covers_text(text)))
            .ok_or_else(|| Refusal::invalid(&invalid))?;
        let own_reply = parts.get(signature.prefix_parts..index).filter(|earlier_blocks| {
            signature.covers_start_of(request)
                && earlier_blocks.iter().all(|part| part.source == "assistant")
        });
        let Some(own_reply) = own_reply else {
            ensure!(drops_unbound_blocks, "{invalid}: it is bound to a different conversation");
            continue;
        };
        ensure!(
            own_reply.iter().filter(|part| is_thinking(&part.block)).count() == signature.position,
            "{path}: `thinking` or `redacted_thinking` blocks cannot be modified or reordered"
        );
    }
    Ok(())
}

fn is_thinking(block: &Value) -> bool {
    matches!(kind(block), "thinking" | "redacted_thinking")
}

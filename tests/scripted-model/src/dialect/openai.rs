//! Requests to OpenAI's two APIs, read as strictly as OpenAI reads them.

use serde_json::{Value, json};

use crate::Refusal;
use crate::request::{array, kind, string};
use crate::validate::only_known_fields;

type Read<T> = Result<T, Refusal>;

const CHAT_FIELDS: &str = "model messages stream stream_options max_tokens max_completion_tokens \
    tools tool_choice reasoning_effort response_format temperature";
const RESPONSES_FIELDS: &str =
    "model input instructions stream store max_output_tokens tools reasoning include text";

/// Builds a body of the Messages API.
struct Body(Value);

pub(super) fn from_chat(sent: &Value) -> Read<Value> {
    only_known_fields(sent, "", CHAT_FIELDS)?;
    let limit = sent.get("max_completion_tokens").unwrap_or(&sent["max_tokens"]);
    let mut body = Body::new(sent, limit, |tool| &tool["function"])?;
    for (index, message) in array(&sent["messages"]).iter().enumerate() {
        let (path, content) = (format!("messages[{index}]"), &message["content"]);
        let fields = match string(&message["role"]) {
            "system" if index == 0 => {
                body.0["system"] = content.clone();
                "role content"
            }
            "user" => {
                body.add_content("user", content)?;
                "role content"
            }
            "tool" => {
                body.add_result(&message["tool_call_id"], content)?;
                "role content tool_call_id"
            }
            "assistant" => {
                let calls = array(&message["tool_calls"]);
                ensure!(!content.is_null() || !calls.is_empty(), "{path}.content: got null");
                body.add_content("assistant", content)?;
                for call in calls {
                    ensure!(kind(call) == "function", "{path}.tool_calls: type is required");
                    body.add_call(&call["id"], &call["function"], 40)?;
                }
                "role content tool_calls reasoning reasoning_content reasoning_details"
            }
            role => return Err(Refusal::invalid(format!("{path}: unexpected role {role:?}"))),
        };
        only_known_fields(message, &path, fields)?;
    }
    Ok(body.0)
}

pub(super) fn check_reasoning_is_back(sent: &Value) -> Read<()> {
    for (index, message) in array(&sent["messages"]).iter().enumerate() {
        ensure!(
            message.get("tool_calls").is_none() || message["reasoning_content"].is_string(),
            "Missing `reasoning_content` field in the assistant message at message index {index}."
        );
    }
    Ok(())
}

pub(super) fn from_responses(sent: &Value) -> Read<Value> {
    only_known_fields(sent, "", RESPONSES_FIELDS)?;
    let mut body = Body::new(sent, &sent["max_output_tokens"], |tool| tool)?;
    if let Some(instructions) = sent.get("instructions") {
        body.0["system"] = instructions.clone();
    }
    let items = array(&sent["input"]);
    for (index, item) in items.iter().enumerate() {
        match kind(item) {
            "message" => {
                let (role, parts) = (string(&item["role"]), array(&item["content"]));
                let start = if role == "assistant" { "output_" } else { "input_" };
                ensure!(
                    parts.iter().all(|part| kind(part).starts_with(start)),
                    "input[{index}].content: invalid type for {role}"
                );
                body.add_content(role, &item["content"])?;
            }
            "function_call" => body.add_call(&item["call_id"], item, 64)?,
            "function_call_output" => body.add_result(&item["call_id"], &item["output"])?,
            "reasoning" => {
                let id = string(&item["id"]);
                if item.get("encrypted_content").is_none() {
                    return Err(Refusal::new(404, format!("Item with id '{id}' not found.")));
                }
                ensure!(
                    item["encrypted_content"] == *encrypted(id, string(&sent["model"])),
                    "The encrypted content for item {id} could not be verified."
                );
                ensure!(
                    items.get(index + 1).is_some_and(|next| next["role"] != "user"),
                    "Item '{id}' of type 'reasoning' was provided without its required following item."
                );
            }
            other => {
                return Err(Refusal::invalid(format!("input[{index}]: invalid type {other:?}")));
            }
        }
    }
    Ok(body.0)
}

/// Only the model that made it can read it.
pub(super) fn encrypted(id: &str, model: &str) -> String {
    blake3::hash(format!("{id} {model}").as_bytes()).to_string()
}

impl Body {
    fn new(sent: &Value, limit: &Value, function_in: fn(&Value) -> &Value) -> Read<Self> {
        let mut body = json!({ "model": sent["model"], "max_tokens": limit, "stream": sent["stream"], "messages": [] });
        if let Some(tools) = sent.get("tools").map(array) {
            ensure!(!tools.is_empty(), "tools: [] is too short");
            ensure!(tools.iter().all(|tool| kind(tool) == "function"), "tools: type is required");
            let tools = tools.iter().map(function_in).map(|it| {
                json!({ "name": it["name"], "description": it["description"], "input_schema": it["parameters"] })
            });
            body["tools"] = tools.collect();
        }
        Ok(Self(body))
    }

    fn add(&mut self, role: &str, block: Value) {
        let Some(messages) = self.0["messages"].as_array_mut() else { return };
        let last = messages.last_mut().filter(|last| last["role"] == role);
        match last.and_then(|last| last["content"].as_array_mut()) {
            Some(blocks) => blocks.push(block),
            None => messages.push(json!({ "role": role, "content": [block] })),
        }
    }

    fn add_content(&mut self, role: &str, content: &Value) -> Read<()> {
        if content.is_string() {
            self.add(role, json!({ "type": "text", "text": content }));
        }
        for part in array(content) {
            let block = match kind(part) {
                "text" | "input_text" | "output_text" => {
                    json!({ "type": "text", "text": part["text"] })
                }
                "image_url" => media("image", &part["image_url"]["url"])?,
                "input_image" => media("image", &part["image_url"])?,
                "file" => media("document", &part["file"]["file_data"])?,
                "input_file" => media("document", &part["file_data"])?,
                other => return Err(Refusal::invalid(format!("Invalid value: {other:?}"))),
            };
            self.add(role, block);
        }
        Ok(())
    }

    fn add_call(&mut self, id: &Value, function: &Value, id_chars: usize) -> Read<()> {
        ensure!(string(id).len() <= id_chars, "id: string too long; the most is {id_chars}");
        let input = serde_json::from_str::<Value>(string(&function["arguments"]));
        let input = input.map_err(|_| Refusal::invalid("arguments: expected a string of JSON"))?;
        let call =
            json!({ "type": "tool_use", "id": id, "name": function["name"], "input": input });
        self.add("assistant", call);
        Ok(())
    }

    fn add_result(&mut self, id: &Value, output: &Value) -> Read<()> {
        ensure!(output.is_string(), "A tool's output must be a string");
        self.add("user", json!({ "type": "tool_result", "tool_use_id": id, "content": output }));
        Ok(())
    }
}

fn media(kind: &str, url: &Value) -> Read<Value> {
    let parts = string(url).strip_prefix("data:").and_then(|rest| rest.split_once(";base64,"));
    let (media_type, data) = parts.ok_or_else(|| Refusal::invalid("Invalid data URL"))?;
    Ok(
        json!({ "type": kind, "source": { "type": "base64", "media_type": media_type, "data": data } }),
    )
}

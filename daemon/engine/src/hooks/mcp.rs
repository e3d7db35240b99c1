//! Hooks that are a tool of an MCP server, and those that see a server's questions.

use std::sync::Arc;

use clauded_proto::{HookEvent, SessionId, one_line};
use clauded_settings::{Hook, fill_variables};
use serde_json::{Value, json};

use super::firing::{Failure, Firing, OUTPUT_BYTES};
use crate::Engine;
use crate::mcp::McpUser;

impl Firing {
    /// The tool's text counts as a command's output does.
    pub(super) async fn call_server(
        &self,
        hook: &Hook,
        server: &str,
        tool: &str,
        mut input: Value,
    ) -> Result<String, Failure> {
        fill(&mut input, &self.input_for(hook));
        let Self { context, setup, permissions, servers_env: env, .. } = self;
        let user = McpUser { root: &context.root_id, setup, permissions, env };
        let output = self.engine.call_mcp_tool(user, server, tool, input).await;
        match output.map_err(|error| error.to_string())? {
            output if output.is_error => Err(one_line(&output.text, 500).into()),
            output if output.text.len() > OUTPUT_BYTES => Err("its result is too large".into()),
            output => Ok(output.text),
        }
    }
}

impl Engine {
    /// The `ElicitResult` that hooks give in the user's place, if they give one.
    pub(crate) async fn hooks_answer(
        self: &Arc<Self>,
        session: &SessionId,
        event: HookEvent,
        mut fields: Value,
    ) -> Option<Value> {
        fields.as_object_mut()?.retain(|_, value| !value.is_null());
        let (given, was_accepted) = (fields["content"].clone(), fields["action"] == "accept");
        let answer = self.fire_hooks(session, event, fields).await;
        let Ok(answer) = answer else { return Some(json!({ "action": "cancel" })) };
        let content = answer.specific.get("content").filter(|content| content.is_object());
        let unchanged = (was_accepted && content.is_some()).then_some("accept");
        match answer.specific.get("action").and_then(Value::as_str).or(unchanged) {
            _ if answer.objection.is_some() => Some(json!({ "action": "decline" })),
            Some(action @ ("decline" | "cancel")) => Some(json!({ "action": action })),
            Some("accept") => Some(match content.unwrap_or(&given) {
                Value::Null => json!({ "action": "accept" }),
                content => json!({ "action": "accept", "content": content }),
            }),
            _ => None,
        }
    }
}

/// Puts a part of the event's input in place of each `${tool_input.file_path}` and the like.
fn fill(value: &mut Value, event: &Value) {
    match value {
        Value::String(text) => {
            *text = fill_variables(text, |path| {
                let found = event.pointer(&format!("/{}", path.replace('.', "/")))?;
                Some(found.as_str().map_or_else(|| found.to_string(), str::to_owned))
            });
        }
        Value::Array(items) => items.iter_mut().for_each(|item| fill(item, event)),
        Value::Object(fields) => fields.values_mut().for_each(|field| fill(field, event)),
        _ => {}
    }
}

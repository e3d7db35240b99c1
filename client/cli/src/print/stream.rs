//! The session's events as the messages of stream-json.

mod agents;
mod partial;

use std::collections::HashSet;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use clauded_proto::{
    ApiClient, BlobParams, CallId, Callback, CompactionTrigger, ContentBlock, Event, EventBody,
    HookOutcome, PromptId, Reply, ReplyBlock, RequestStatus, SessionId, ToolOutcome, ToolResult,
    plain_text,
};
use serde_json::{Value, json};

use self::agents::Agents;
use self::partial::Partial;
use super::run::Run;
use super::wire::LINE_BYTES;
use super::{place, result};
use crate::error::Result;
use crate::variables::is_on;

/// Of a result's images and documents together. Base64 adds a third, and the text needs room too.
const MEDIA_BYTES: u64 = LINE_BYTES as u64 * 6 / 10;

pub(super) struct Stream {
    pub owes_init: bool,
    pub agents: Agents,
    partial: Partial,
    /// Those that were printed, and have no result yet. A skill's commands are calls that no reply holds.
    open_calls: HashSet<(SessionId, CallId)>,
    /// As last told. `None` for a host that does not want to hear.
    state: Option<&'static str>,
    is_compacting: bool,
}

impl Stream {
    pub(super) fn new() -> Self {
        let wants_state =
            ["CLAUDE_CODE_SDK_READS_SESSION_STATE", "CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS"];
        Self {
            owes_init: true,
            agents: Agents::default(),
            partial: Partial::default(),
            open_calls: HashSet::new(),
            state: wants_state.into_iter().any(is_on).then_some("idle"),
            is_compacting: false,
        }
    }
}

impl Run<'_> {
    /// For an event of the run's own session.
    pub(super) async fn show(&mut self, event: &Event) -> Result<()> {
        match &event.body {
            EventBody::HooksStarted(_) | EventBody::HooksCompleted(_) => self.show_hooks(event),
            // An agent's call is printed before the host is asked about it.
            EventBody::ApprovalRequested { request, .. } => {
                self.catch_up_with(request.agent.as_ref().map(|it| it.session_id.clone())).await?;
            }
            EventBody::CallbackRequested { callback: Callback::Hook { input, .. }, .. } => {
                self.catch_up_with(input["agent_id"].as_str().map(Into::into)).await?;
            }
            EventBody::SessionUpdated(changes) if changes.permission_mode.is_some() => {
                self.system(
                    "status",
                    json!({ "status": null, "permissionMode": changes.permission_mode }),
                );
            }
            EventBody::CommandCompleted { prompt_id, text }
                if self.sent.iter().any(|it| it.id == *prompt_id) =>
            {
                self.open_turn().await?;
                self.system("local_command_output", json!({ "content": text }));
            }
            EventBody::TaskStarted(_)
            | EventBody::TaskReported { .. }
            | EventBody::TaskCompleted { .. } => {
                self.show_task(event).await?;
            }
            _ if self.is_following => self.show_turn(event).await?,
            _ => {}
        }
        Ok(())
    }

    /// Tells a host that has asked for it whether there is more to come.
    pub(super) fn tell_state(&mut self) {
        let state = match self.sent.is_empty() && !self.is_following {
            true => "idle",
            false if self.session.approvals.is_empty() => "running",
            false => "requires_action",
        };
        if self.stream.state.is_some_and(|told| told != state) {
            self.stream.state = Some(state);
            let is_hidden = !is_on("CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS");
            self.system(
                "session_state_changed",
                json!({ "state": state, "sdk_host_only": is_hidden }),
            );
        }
    }

    pub(super) fn system(&mut self, subtype: &str, fields: Value) {
        self.print(json!({ "type": "system", "subtype": subtype }), fields);
    }

    /// Joins the two, and adds what every message has.
    fn print(&mut self, mut message: Value, fields: Value) {
        if let (Value::Object(message), Value::Object(fields)) = (&mut message, fields) {
            message.extend(fields);
            message.insert("session_id".into(), json!(self.session.session_id));
            message.entry("uuid").or_insert_with(|| uuid::Uuid::new_v4().to_string().into());
        }
        self.wire.push(message);
    }

    async fn show_turn(&mut self, event: &Event) -> Result<()> {
        // `init` waits for the first request, since MCP servers and hooks may come before that.
        match &event.body {
            EventBody::RequestStatus {
                status: None | Some(RequestStatus::Consulting { .. } | RequestStatus::Hooks { .. }),
            } => {}
            EventBody::RequestStatus { .. }
            | EventBody::TextDelta { .. }
            | EventBody::ThinkingDelta { .. }
            | EventBody::BlockCompleted { .. }
            | EventBody::ReplyCompleted(_)
            | EventBody::ConversationCompacted(_)
            | EventBody::ConversationCleared => self.open_turn().await?,
            _ => {}
        }
        let mut streamed_id = None;
        if self.args.headless.include_partial_messages {
            let pieces = self.stream.partial.take(&event.body, &self.session.model);
            streamed_id = self.stream.partial.message_id.clone();
            self.print_pieces(pieces);
        }
        match &event.body {
            EventBody::TurnStarted { prompt_id } | EventBody::PromptSteered { prompt_id } => {
                self.replay(prompt_id)
            }
            EventBody::ReplyCompleted(reply) => {
                let whose = json!({ "parent_tool_use_id": null, "user_message_uuid": self.progress.prompt_id });
                self.print_reply(event, reply, streamed_id, &whose, true);
                let pieces = self.stream.partial.end(Some(reply));
                self.print_pieces(pieces);
            }
            EventBody::ToolCompleted(result) => {
                self.print_result(event, result, json!({ "parent_tool_use_id": null })).await?
            }
            EventBody::RequestStatus { status } => self.show_status(status.as_ref(), event),
            EventBody::ConversationCompacted(compaction) => {
                let trigger = if compaction.trigger == CompactionTrigger::Command {
                    "manual"
                } else {
                    "auto"
                };
                let (before, after) = (compaction.tokens_before, compaction.tokens_after);
                let about =
                    json!({ "trigger": trigger, "pre_tokens": before, "post_tokens": after });
                let uuid = place::uuid(event, 0);
                self.system("compact_boundary", json!({ "compact_metadata": about, "uuid": uuid }));
            }
            EventBody::ConversationCleared => {
                let fields =
                    json!({ "new_conversation_id": place::uuid(event, 0), "trigger": "clear" });
                self.print(json!({ "type": "conversation_reset" }), fields);
            }
            EventBody::ToolsSummarized { call_ids, text } => {
                let fields = json!({ "summary": text, "preceding_tool_use_ids": call_ids });
                self.print(json!({ "type": "tool_use_summary" }), fields);
            }
            _ => {}
        }
        Ok(())
    }

    fn replay(&mut self, id: &PromptId) {
        let sent = self.sent.iter_mut().find(|sent| sent.id == *id);
        if let Some(content) = sent.and_then(|sent| sent.content.take()) {
            let message =
                json!({ "type": "user", "message": { "role": "user", "content": content } });
            self.print(
                message,
                json!({ "parent_tool_use_id": null, "uuid": id, "isReplay": true }),
            );
        }
    }

    fn show_status(&mut self, status: Option<&RequestStatus>, event: &Event) {
        let is_compacting = status == Some(&RequestStatus::Compacting);
        if std::mem::replace(&mut self.stream.is_compacting, is_compacting) != is_compacting {
            self.system("status", json!({ "status": is_compacting.then_some("compacting") }));
        }
        if let Some(RequestStatus::Retrying { attempt, max_attempts, retry_at_ms, cause, .. }) =
            status
        {
            let code = cause.strip_prefix("HTTP ").and_then(|it| it.get(..3)?.parse::<u16>().ok());
            let kind = match code {
                Some(429) => "rate_limit",
                Some(529) => "overloaded",
                Some(500..) => "server_error",
                _ => "unknown",
            };
            // Ours count the first attempt, and theirs only the retries.
            let fields = json!({
                "attempt": attempt.saturating_sub(1),
                "max_retries": max_attempts.map(|all| all.saturating_sub(1)),
                "retry_delay_ms": (retry_at_ms - event.time_ms).max(0),
                "error_status": code,
                "error": kind,
                "cause": cause,
            });
            self.system("api_retry", fields);
        }
    }

    fn show_hooks(&mut self, event: &Event) {
        if !self.args.session.hooks.include_hook_events {
            return;
        }
        let session = event.session_id.as_str();
        let named = |seq: u64, index: usize, name: &str, event| json!({ "hook_id": format!("{session}-{seq}-{index}"), "hook_name": name, "hook_event": event });
        match &event.body {
            EventBody::HooksStarted(started) => {
                for (index, hook) in started.hooks.iter().enumerate() {
                    let seq = event.seq.unwrap_or_default();
                    self.system("hook_started", named(seq, index, &hook.name, started.event));
                }
            }
            EventBody::HooksCompleted(completed) => {
                for (index, run) in completed.runs.iter().enumerate() {
                    let mut fields = named(completed.started_seq, index, &run.hook.name, run.event);
                    fields["outcome"] = json!(match run.outcome {
                        HookOutcome::Ok | HookOutcome::Blocked => "success",
                        HookOutcome::Failed => "error",
                        HookOutcome::TimedOut | HookOutcome::Cancelled => "cancelled",
                    });
                    (fields["output"], fields["stderr"]) = (json!(run.detail), json!(run.stderr));
                    fields["stdout"] = json!(run.message);
                    self.system("hook_response", fields);
                }
            }
            _ => {}
        }
    }

    fn print_pieces(&mut self, pieces: Vec<Value>) {
        for piece in pieces {
            self.print(
                json!({ "type": "stream_event", "event": piece }),
                json!({ "parent_tool_use_id": null }),
            );
        }
    }

    /// One message for each block. `whose` has the fields that say which session and turn it is of.
    fn print_reply(
        &mut self,
        event: &Event,
        reply: &Reply,
        id: Option<String>,
        whose: &Value,
        with_text: bool,
    ) {
        let id = id.or(reply.message_id.clone());
        for (index, block) in reply.blocks.iter().enumerate() {
            match block {
                ReplyBlock::ToolCall { call_id, .. } => {
                    self.stream.open_calls.extend([(event.session_id.clone(), call_id.clone())])
                }
                ReplyBlock::Text { .. } | ReplyBlock::Thinking { .. } if with_text => {}
                _ => continue,
            }
            let message = json!({
                "type": "assistant",
                "uuid": place::uuid(event, index),
                "request_id": reply.request_id,
                "message": {
                    "id": id,
                    "type": "message",
                    "role": "assistant",
                    "model": reply.model,
                    "content": [api_block(block)],
                    "stop_reason": (index + 1 == reply.blocks.len()).then_some(&reply.stop_reason),
                    "stop_sequence": null,
                    "usage": result::usage(reply.usage),
                },
            });
            self.print(message, whose.clone());
        }
    }

    async fn print_result(
        &mut self,
        event: &Event,
        result: &ToolResult,
        whose: Value,
    ) -> Result<()> {
        // The run that deferred a call has printed it.
        let was_deferred = self.progress.is_taken_up && self.progress.replies == 0;
        let call = (event.session_id.clone(), result.call_id.clone());
        if !self.stream.open_calls.remove(&call) && !was_deferred {
            return Ok(());
        }
        let (mut blocks, mut room) = (Vec::new(), MEDIA_BYTES);
        for block in &result.content {
            blocks.push(match (block, block.media()) {
                (_, Some(media)) if media.bytes <= room => {
                    room -= media.bytes;
                    let params = BlobParams {
                        session_id: event.session_id.clone(),
                        blob_id: media.blob_id.clone(),
                    };
                    let data = self.connection.blob_get(params).await?.data;
                    let source =
                        json!({ "type": "base64", "media_type": media.media_type, "data": data });
                    json!({ "type": json!(block)["type"], "source": source })
                }
                (_, Some(media)) => {
                    let text = format!(
                        "[{} of {} bytes, too large for a line]",
                        media.media_type, media.bytes
                    );
                    json!({ "type": "text", "text": text })
                }
                (ContentBlock::ToolReference { tool_name }, _) => {
                    json!({ "type": "tool_reference", "tool_name": tool_name })
                }
                _ => json!(block),
            });
        }
        let content = match &result.content[..] {
            [ContentBlock::Text { text }] => json!(text),
            _ => blocks.into(),
        };
        if let Some(refusal) = &result.refusal {
            let fields = json!({
                "tool_name": result.name,
                "tool_use_id": result.call_id,
                "decision_reason": refusal.ruling.reason,
                "message": content,
            });
            self.system("permission_denied", fields);
        }
        let block = json!({
            "type": "tool_result",
            "tool_use_id": result.call_id,
            "content": content,
            "is_error": result.outcome != ToolOutcome::Ok,
        });
        let (uuid, message) =
            (place::uuid(event, 0), json!({ "role": "user", "content": [block] }));
        let mut message = json!({ "type": "user", "uuid": uuid, "message": message });
        if let Some(output) = self.output_of(event, result).await? {
            message["tool_use_result"] = output;
        }
        self.print(message, whose);
        Ok(())
    }

    async fn output_of(&self, event: &Event, result: &ToolResult) -> Result<Option<Value>> {
        if result.outcome != ToolOutcome::Ok {
            return Ok(Some(format!("Error: {}", plain_text(&result.content)).into()));
        }
        let Some(blob_id) = result.output.clone() else { return Ok(None) };
        let params = BlobParams { session_id: event.session_id.clone(), blob_id };
        let bytes = BASE64_STANDARD.decode(self.connection.blob_get(params).await?.data).ok();
        // Cutting texts can't make a line of a long list.
        let bytes = bytes.filter(|bytes| bytes.len() <= LINE_BYTES / 2);
        Ok(bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
    }
}

/// As the Messages API has it. Signatures stay in the daemon, which alone sends history back.
fn api_block(block: &ReplyBlock) -> Value {
    match block {
        ReplyBlock::Text { text, .. } => json!({ "type": "text", "text": text }),
        ReplyBlock::Thinking { text, .. } => {
            json!({ "type": "thinking", "thinking": text, "signature": "" })
        }
        ReplyBlock::ToolCall { call_id, name, input, .. } => {
            json!({ "type": "tool_use", "id": call_id, "name": name, "input": input })
        }
        ReplyBlock::Other => Value::Null,
    }
}

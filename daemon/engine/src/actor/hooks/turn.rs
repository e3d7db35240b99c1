//! The hooks that a turn waits for: on its prompt, before a request, around a compaction, at its end.

use std::sync::Arc;

use clauded_model::Entry;
use clauded_proto::HookEvent::{
    self, PostCompact, PostToolBatch, PreCompact, SessionStart, Stop, UserPromptExpansion,
    UserPromptSubmit,
};
use clauded_proto::{CompactionTrigger, ContentBlock, PromptId, RequestCause, plain_text};
use serde_json::{Value, json};

use super::{Occasion, command_source};
use crate::actor::Actor;
use crate::hooks::{Answer, compaction_trigger};
use crate::log::hooks::Waiter;
use crate::log::record::{Ending, Record};
use crate::mcp::channels::PROMPT_PREFIX;
use crate::notes::{self, Note};
use crate::permissions::Permissions;

/// How often hooks may keep one turn from ending.
const PROLONGATIONS: u32 = 8;
const PROLONGATIONS_VARIABLE: &str = "CLAUDE_CODE_STOP_HOOK_BLOCK_CAP";

impl Actor {
    /// Whether a queued prompt must wait for hooks. It does too while the settings can't be read.
    pub(in crate::actor) fn holds_prompt(&mut self, id: &PromptId) -> bool {
        self.hooks.wakes.clear();
        let state = self.log.state();
        let Some(prompt) = state.queue.iter().find(|it| it.id == *id && it.is_for_hooks()) else {
            return false;
        };
        let Ok(permissions) = self.read_permissions(&state.setup) else { return true };
        let expands =
            !prompt.options.skills.loading.is_empty() || prompt.options.mcp_prompt.is_some();
        let holds = !self.matching(&permissions, UserPromptSubmit, None, None).is_empty()
            || (expands && self.listens(&permissions, UserPromptExpansion));
        if state.conversation.prompts == 0 {
            self.report_malformed(state.hooks.problems(&permissions));
        }
        // Kept, or the first request would compile them again.
        self.permissions.get_or_insert(permissions);
        holds
    }

    pub(in crate::actor) fn check_prompt(&mut self) {
        let Some(permissions) = self.permissions_or_pause() else { return };
        if self.fire_session_start(&permissions) {
            return;
        }
        let state = self.log.state();
        let Some((turn, held)) =
            state.turn.as_ref().and_then(|it| Some((it, it.hooks.held.as_ref()?)))
        else {
            return;
        };
        let (texts, media): (Vec<_>, Vec<_>) =
            held.content.iter().cloned().partition(|it| it.media().is_none());
        let prompt = held.typed.clone().unwrap_or_else(|| plain_text(&texts));
        let expansions = held.skills.iter().map(|skill| {
            json!({
                "expansion_type": "slash_command",
                "command_name": skill.name,
                "command_args": skill.arguments,
                "command_source": command_source(skill),
                "prompt": prompt,
            })
        });
        let served = turn.options.mcp_prompt.as_deref().filter(|_| held.starts_turn).map(|typed| {
            let (name, arguments) = typed.split_once(char::is_whitespace).unwrap_or((typed, ""));
            json!({
                "expansion_type": "mcp_prompt",
                "command_name": name.trim_start_matches('/'),
                "command_args": arguments.trim(),
                "command_source": "mcp",
                "prompt": prompt,
            })
        });
        let expansions: Vec<_> = expansions.chain(served).collect();
        let id = state.session.turn.as_ref().map_or("", |turn| turn.prompt_id.as_str());
        let source = match turn.options.headless {
            _ if turn.steered.is_empty() && id.starts_with(PROMPT_PREFIX) => "channel",
            _ if turn.steered.is_empty() && turn.options.trigger.is_some() => "schedule",
            true => "sdk",
            false => "user",
        };
        let mut fields = json!({
            "prompt": prompt,
            "source": source,
            "session_title": state.session.title,
        });
        if !media.is_empty() {
            let attachment = |block: &ContentBlock| {
                let kind =
                    if matches!(block, ContentBlock::Image(_)) { "image" } else { "document" };
                json!({ "type": kind, "media_type": block.media().map(|media| &media.media_type) })
            };
            fields["attachments"] = media.iter().map(attachment).collect();
        }
        if let Some(id) = turn.steered.last() {
            fields["prompt_id"] = json!(id);
        }
        for fields in expansions {
            self.fire(&permissions, Occasion::new(UserPromptExpansion, Waiter::Turn, fields));
        }
        // This one comes last in line, and its end lets the prompt pass.
        self.fire(&permissions, Occasion::new(UserPromptSubmit, Waiter::Turn, fields));
    }

    /// Whether the turn has nothing to go on with but the prompt that began it.
    pub(super) fn awaits_first_prompt(&self) -> bool {
        self.log.state().turn.as_ref().is_some_and(|turn| turn.steered.is_empty())
    }

    /// Returns whether the request has to wait.
    pub(in crate::actor) fn fire_before_request(
        &mut self,
        permissions: &Arc<Permissions>,
        cause: RequestCause,
    ) -> bool {
        if self.fire_session_start(permissions) {
            return true;
        }
        if cause == RequestCause::Prompt || !self.is_due(permissions, PostToolBatch) {
            return false;
        }
        let history = &self.log.state().conversation.history;
        let mut calls = Vec::<Value>::new();
        for (entry, _) in history.entries(history.len().saturating_sub(2)..history.len()) {
            match entry {
                Entry::Call { id, name, input } => {
                    calls
                        .push(json!({ "tool_name": name, "tool_input": input, "tool_use_id": id }));
                }
                Entry::Result { id, text, .. } => {
                    if let Some(call) = calls.iter_mut().find(|call| call["tool_use_id"] == id) {
                        call["tool_response"] = text.into();
                    }
                }
                _ => {}
            }
        }
        let occasion = Occasion::new(PostToolBatch, Waiter::Turn, json!({ "tool_calls": calls }));
        !calls.is_empty() && self.fire(permissions, occasion)
    }

    /// Returns whether the turn's end has to wait.
    pub(in crate::actor) async fn fire_stop(&mut self, ending: &Ending) -> bool {
        self.have_permissions();
        let state = self.log.state();
        let Some(turn) = state.turn.as_ref().filter(|turn| turn.ending.is_none()) else {
            return false;
        };
        let permissions = self.permissions.clone();
        let Some(permissions) = permissions.filter(|_| *ending == Ending::COMPLETED) else {
            return false;
        };
        let due = self.stop_events().iter().filter(|event| self.is_due(&permissions, **event));
        let due: Vec<_> = due.copied().collect();
        if due.is_empty() {
            return false;
        }
        let crons = Box::pin(self.engine.session_crons(state.session.root_id())).await;
        let tasks = state.session.tasks.iter().map(|task| {
            let kind = match (&task.workflow, &task.agent_id) {
                (Some(_), _) => "workflow",
                (_, Some(_)) => "subagent",
                _ => "shell",
            };
            json!({ "id": task.task_id, "type": kind, "status": "running", "description": task.description })
        });
        let mut fields = json!({
            "stop_hook_active":
                turn.hooks.prolongations > 0 || self.hooks.wakes.iter().any(is_at_stop),
            "last_assistant_message": self.last_reply_text(),
            "background_tasks": tasks.collect::<Vec<_>>(),
            "session_crons": crons,
        });
        if let Some(kind) = self.agent_type() {
            fields["agent_type"] = json!(kind);
        }
        let occasion = |event| Occasion::new(event, Waiter::Turn, fields.clone());
        due.into_iter().any(|event| self.fire(&permissions, occasion(event)))
    }

    /// Context from a Stop hook keeps the turn going, as an objection does.
    pub(super) fn limit_prolongation(&mut self, event: HookEvent, answer: &mut Answer) {
        if !is_at_stop(&event) {
            return;
        }
        let reasons = answer.objection.take().into_iter().chain(answer.context.drain(..));
        let reasons = reasons.collect::<Vec<_>>().join("\n\n");
        if reasons.is_empty() || answer.stop.is_some() {
            return;
        }
        let limit = self.prolongation_limit();
        if self.log.state().turn.as_ref().is_some_and(|turn| turn.hooks.prolongations < limit) {
            answer.objection = Some(reasons);
            return;
        }
        let text = format!(
            "A {event} hook has kept this turn going {limit} times, so it ends now. The hook should \
             heed `stop_hook_active`, or {PROLONGATIONS_VARIABLE} can raise the limit."
        );
        self.log.append(Record::Notice { text });
    }

    /// Work that a hook starts can fire that hook again. What may not wake the model waits for the
    /// next request.
    pub(super) fn limit_wakes(&mut self, event: HookEvent, answer: &mut Answer) {
        let is_idle = self.log.state().turn.is_none();
        if answer.wake.is_none() || !(is_idle || is_at_stop(&event)) {
            return;
        }
        let limit = self.prolongation_limit();
        if self.hooks.wakes.len() >= limit as usize {
            let text = format!(
                "Hooks have woken this session {limit} times, so this {event} hook's objection \
                 waits for your next prompt. {PROLONGATIONS_VARIABLE} can raise the limit."
            );
            self.log.append(Record::Notice { text });
        } else if !(is_idle && self.hooks.is_headless) {
            return self.hooks.wakes.push(event);
        }
        answer.context.extend(answer.wake.take());
    }

    fn prolongation_limit(&self) -> u32 {
        let limit = self.env.get(PROLONGATIONS_VARIABLE).and_then(|it| it.trim().parse().ok());
        limit.unwrap_or(PROLONGATIONS)
    }

    /// Returns the summary's focus once hooks have let the compaction pass.
    pub(in crate::actor) fn fire_before_compaction(
        &mut self,
        permissions: &Arc<Permissions>,
        trigger: CompactionTrigger,
        focus: String,
    ) -> Option<String> {
        match self.log.state().turn.as_ref().and_then(|turn| turn.hooks.compaction.clone()) {
            Some(Ok(added)) => return Some(format!("{focus}\n{added}").trim().to_owned()),
            Some(Err(reason)) => {
                self.end_command(Err(format!(
                    "a PreCompact hook blocked the compaction: {reason}"
                )));
                return None;
            }
            None => {}
        }
        let trigger = compaction_trigger(trigger);
        let hooks = self.matching(permissions, PreCompact, Some(trigger), None);
        if hooks.is_empty() {
            return Some(focus);
        }
        let instructions = Some(focus).filter(|focus| !focus.is_empty());
        let fields = json!({ "trigger": trigger, "custom_instructions": instructions });
        self.start_hooks(permissions, Occasion::new(PreCompact, Waiter::Turn, fields), hooks);
        None
    }

    pub(in crate::actor) fn is_compaction_blocked(&self) -> bool {
        let turn = self.log.state().turn.as_ref();
        turn.is_some_and(|turn| matches!(turn.hooks.compaction, Some(Err(_))))
    }

    /// `told` is what the new conversation opens with.
    pub(in crate::actor) fn fire_after_compaction(
        &mut self,
        trigger: CompactionTrigger,
        told: &[Note],
    ) {
        let Some(permissions) = self.permissions.clone() else { return };
        let summary = told.iter().find_map(|note| notes::account_in(&note.text));
        // Where only old results were cleared, the context of SessionStart is still there.
        if summary.is_some() {
            told.iter().for_each(|note| self.fire_instructions_loaded(note, true));
        }
        if summary.is_some() && !self.is_agent() {
            self.fire(
                &permissions,
                Occasion::new(SessionStart, Waiter::Turn, json!({ "source": "compact" })),
            );
        }
        let fields = json!({ "trigger": compaction_trigger(trigger), "compact_summary": summary.unwrap_or_default() });
        self.fire(&permissions, Occasion::new(PostCompact, Waiter::Turn, fields));
    }

    pub(super) fn last_reply_text(&self) -> String {
        let history = &self.log.state().conversation.history;
        let last = history.entries(history.len().saturating_sub(2)..history.len());
        let texts = last
            .filter_map(|(entry, _)| if let Entry::Said(text) = entry { Some(text) } else { None });
        texts.collect()
    }

    /// Whether hooks listen for an event that fires once after a reply, and has not yet.
    fn is_due(&self, permissions: &Permissions, event: HookEvent) -> bool {
        self.listens(permissions, event)
            && self.log.state().turn.as_ref().is_some_and(|turn| !turn.hooks.fired.contains(&event))
    }
}

fn is_at_stop(event: &HookEvent) -> bool {
    matches!(event, Stop | HookEvent::SubagentStop | HookEvent::TeammateIdle)
}

//! A session's events as the updates of an editor's transcript. A replay takes the same way.

use std::collections::{HashMap, HashSet};

use agent_client_protocol::v1::schema as acp;
use clauded_proto::{ContentBlock, Event, EventBody, PromptId, Session, TurnEnd, TurnOutcome};

use super::calls::{Caller, Calls};
use super::speech::{Speech, Voice};
use super::{content, notes};
use crate::text::units::now_ms;
use crate::transcript::remark::remark;
use crate::transcript::{message_heading, status};

pub(super) struct Narrator {
    /// Off during a replay, as a notice is no part of the history.
    pub sends_notices: bool,
    /// Prompts that the editor has sent, and so shows already.
    pub own: HashSet<PromptId>,
    /// Prompts that the model does not have yet. They join the transcript when it gets them.
    queued: HashMap<PromptId, Queued>,
    speech: Speech,
    calls: Calls,
    /// The call that says what the turn waits for.
    delay: Option<acp::ToolCallId>,
}

struct Queued {
    /// Empty once they are shown.
    blocks: Vec<ContentBlock>,
    command: Option<String>,
}

type Updates = Vec<acp::SessionUpdate>;

impl Narrator {
    pub(super) fn new(session: &Session) -> Self {
        // Without a replay, this is all that is known of them.
        let queued = session.queue.iter().map(|prompt| {
            let blocks = vec![ContentBlock::text(&prompt.preview)];
            (prompt.prompt_id.clone(), Queued { blocks, command: None })
        });
        Self {
            sends_notices: false,
            own: HashSet::new(),
            queued: queued.collect(),
            speech: Speech::default(),
            calls: Calls::new(Caller { agent: None, cwd: session.cwd.clone() }),
            delay: None,
        }
    }

    pub(super) fn apply(&mut self, event: &Event) -> Updates {
        let mut updates = match &event.body {
            EventBody::TextDelta { block_id, offset, text } => {
                return self.speech.add(block_id, Voice::Answer, *offset, text);
            }
            EventBody::ThinkingDelta { block_id, offset, text } => {
                return self.speech.add(block_id, Voice::Thinking, *offset, text);
            }
            EventBody::BlocksDropped { block_ids } => self.speech.drop_blocks(block_ids),
            EventBody::ReplyCompleted(reply) => self.speech.complete(reply),
            EventBody::PromptQueued { prompt_id, content, command, trigger, .. } => {
                let typed = command.as_ref().map(|command| match trigger {
                    Some(trigger) => format!("{trigger}:\n\n{command}"),
                    None => command.clone(),
                });
                let blocks =
                    typed.map_or_else(|| content.clone(), |it| vec![ContentBlock::text(it)]);
                self.queued.insert(prompt_id.clone(), Queued { blocks, command: command.clone() });
                Vec::new()
            }
            EventBody::TurnStarted { prompt_id } => self.show_prompt(prompt_id),
            EventBody::PromptSteered { prompt_id } => {
                let updates = self.show_prompt(prompt_id);
                self.queued.remove(prompt_id);
                updates
            }
            EventBody::CommandCompleted { prompt_id, text } => {
                let mut updates = self.show_prompt(prompt_id);
                let command = self.queued.get(prompt_id).and_then(|it| it.command.as_deref());
                updates.push(notes::output(command.unwrap_or("Command"), text));
                updates
            }
            EventBody::MessageSent { from: None, text } => {
                vec![acp::SessionUpdate::AgentMessageChunk(acp::ContentChunk::new(text.into()))]
            }
            EventBody::MessageSent { from, text } => {
                vec![notes::output(&message_heading(from.as_deref()), text)]
            }
            EventBody::Notice { text } => vec![notes::warning(text, self.sends_notices)],
            EventBody::RequestStatus { status } => {
                self.wait_for(status.as_ref().and_then(|it| status::delay(it, now_ms())))
            }
            EventBody::TurnCompleted(outcome) => self.end_turn(outcome),
            _ => Vec::from_iter(remark(event).as_deref().map(notes::remark)),
        };
        updates.extend(self.calls.apply(event));
        updates
    }

    /// Says what holds the turn up, or with `None` that nothing does any more.
    pub(super) fn wait_for(&mut self, cause: Option<String>) -> Updates {
        let update = match (cause, self.delay.take()) {
            (None, None) => return Vec::new(),
            (None, Some(id)) => notes::ended(id),
            (Some(cause), Some(id)) => {
                self.delay = Some(id.clone());
                let fields = acp::ToolCallUpdateFields::new().title(notes::heading(&cause));
                acp::SessionUpdate::ToolCallUpdate(acp::ToolCallUpdate::new(id, fields))
            }
            (Some(cause), None) if self.sends_notices => notes::warning(&cause, true),
            (Some(cause), None) => {
                let call = notes::call(&cause).status(acp::ToolCallStatus::InProgress);
                self.delay = Some(call.tool_call_id.clone());
                acp::SessionUpdate::ToolCall(call)
            }
        };
        vec![update]
    }

    fn show_prompt(&mut self, id: &PromptId) -> Updates {
        let blocks = self.queued.get_mut(id).map(|it| std::mem::take(&mut it.blocks));
        let blocks = blocks.filter(|_| !self.own.contains(id)).unwrap_or_default();
        let chunks = blocks.iter().enumerate().map(|(index, block)| {
            let block = match block {
                // Editors join chunks as they are.
                ContentBlock::Text { text } if index > 0 => format!("\n\n{text}").into(),
                other => content::for_editor(other),
            };
            acp::ContentChunk::new(block).message_id(acp::MessageId::new(id.as_str()))
        });
        chunks.map(acp::SessionUpdate::UserMessageChunk).collect()
    }

    fn end_turn(&mut self, outcome: &TurnOutcome) -> Updates {
        let mut updates = Vec::new();
        // Else what streams is another turn's.
        if outcome.started {
            updates = [self.speech.end(), self.wait_for(None)].concat();
        }
        if outcome.reason != TurnEnd::Withdrawn {
            updates.extend(self.show_prompt(&outcome.prompt_id));
        }
        self.queued.remove(&outcome.prompt_id);
        let is_own = self.own.remove(&outcome.prompt_id);
        match outcome.reason {
            TurnEnd::Completed | TurnEnd::Withdrawn => {}
            TurnEnd::Interrupted if is_own => {}
            TurnEnd::Interrupted => updates.push(notes::remark("Interrupted.")),
            // The error in the prompt's response says it.
            reason if is_own && stop_reason(reason).is_none() => {}
            _ => updates.push(notes::failure(&status::turn_failure(outcome))),
        }
        updates
    }
}

/// `None` for an end that is an error.
pub(super) fn stop_reason(end: TurnEnd) -> Option<acp::StopReason> {
    Some(match end {
        TurnEnd::Completed | TurnEnd::HookStopped | TurnEnd::GoalUnmet => acp::StopReason::EndTurn,
        TurnEnd::Interrupted | TurnEnd::Withdrawn => acp::StopReason::Cancelled,
        TurnEnd::MaxTurns => acp::StopReason::MaxTurnRequests,
        TurnEnd::OutputLimit => acp::StopReason::MaxTokens,
        TurnEnd::Refusal | TurnEnd::PromptBlocked => acp::StopReason::Refusal,
        _ => return None,
    })
}

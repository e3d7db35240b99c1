//! What clients see of each record.

use clauded_proto::{Event, EventBody, Reply, SessionChanges, SessionId, TimeMs};
use clauded_store::EventRow;

use super::record::{Prompt, Record};
use crate::EngineError;
use crate::notes::Note;

impl Record {
    /// It depends on the record alone, so a replayed event equals the one first sent.
    pub(crate) fn view(&self, session_id: &SessionId, seq: u64, time_ms: TimeMs) -> Event {
        Event {
            body: self.clone().into_body(),
            session_id: session_id.clone(),
            seq: Some(seq),
            time_ms,
        }
    }

    fn into_body(self) -> EventBody {
        let notice = |text: &str| EventBody::Notice { text: text.to_owned() };
        match self {
            Self::Created { cwd, model, permission_mode, allowed_tools, setup, .. } => {
                let agent = setup.member.map(|member| Box::new(member.agent));
                EventBody::SessionCreated { cwd, model, permission_mode, allowed_tools, agent }
            }
            Self::Updated(changes) => EventBody::SessionUpdated(changes),
            Self::Moved { cwd, origin } => EventBody::SessionMoved { cwd, origin_cwd: origin },
            Self::SetupChanged(_) => EventBody::SessionUpdated(SessionChanges::default()),
            Self::SettingsChecked { new, .. } if new.is_empty() => {
                notice("An earlier notice about the settings no longer applies.")
            }
            Self::SettingsChecked { new, .. } => notice(&new.join("\n")),
            Self::Closed => EventBody::SessionClosed,
            Self::EnvChanged(env) => {
                EventBody::EnvironmentChanged { endpoint: env.access.base_url.as_str().to_owned() }
            }
            Self::VariablesLost { names } => notice(&format!(
                "The daemon restarted, and secret variables are never stored, so commands now run \
                 without {}. The next prompt from a client that has them brings them back.",
                names.join(", ")
            )),
            Self::Imported { path } => notice(&format!("Imported from {path}.")),
            Self::Aside { text } => notice(&format!("Outside this conversation: {text}")),
            Self::Forked { source, .. } => EventBody::SessionForked { source_session_id: source },
            Self::Transfer { change, .. } => EventBody::TransferChanged(change),
            Self::EpochStarted { reason, epoch, .. } => {
                EventBody::EpochStarted { reason, model: epoch.model }
            }
            Self::ConversationRewound { to_seq, .. } => EventBody::ConversationRewound { to_seq },
            Self::FilesRewound { to_seq, changes, .. } => {
                let paths = changes.into_iter().map(|change| change.path).collect();
                EventBody::FilesRewound { to_seq, paths }
            }
            Self::Compacted { compaction, .. } => EventBody::ConversationCompacted(compaction),
            Self::CompactionFailed { cause } => notice(&format!("A compaction failed: {cause}.")),
            Self::PromptDropped => notice("The model will not get that prompt. The log keeps it."),
            Self::Overflowed { .. } => {
                notice("The provider says that the conversation is too long for the model.")
            }
            Self::Cleared { .. } => EventBody::ConversationCleared,
            Self::NotesUpdated { text, .. } => EventBody::NotesUpdated { text },
            Self::ToolsSummarized { call_ids, text } => {
                EventBody::ToolsSummarized { call_ids, text }
            }
            Self::CommandCompleted { prompt_id, text } => {
                EventBody::CommandCompleted { prompt_id, text }
            }
            Self::Queued(Prompt { id, mode, content, typed, options, device, .. }) => {
                let trigger = options.trigger.map(|trigger| Box::new(trigger.about));
                EventBody::PromptQueued {
                    prompt_id: id,
                    mode,
                    content,
                    command: typed,
                    trigger,
                    device,
                }
            }
            Self::Steered { prompt_id, .. } => EventBody::PromptSteered { prompt_id },
            Self::TurnStarted { prompt_id, .. } => EventBody::TurnStarted { prompt_id },
            Self::TurnStopping(_) => EventBody::TurnInterrupting,
            Self::TurnPaused(pause) => EventBody::TurnPaused(pause),
            Self::TurnResumed | Self::TurnTakenOver(_) => EventBody::TurnResumed,
            Self::FileSeen { .. } => EventBody::SessionUpdated(SessionChanges::default()),
            Self::TurnSuspended => {
                notice("The daemon stopped. This turn goes on at its next start.")
            }
            Self::TurnRecovered { crashed: false } => notice("The daemon is back."),
            Self::TurnRecovered { crashed: true } => {
                notice("The daemon ended unexpectedly during this turn, and is back.")
            }
            Self::TurnCompleted(outcome) => EventBody::TurnCompleted(outcome),
            Self::Told(Note { kind, text, .. }) => EventBody::ContextAdded { kind, text },
            Self::Spent(spend) => EventBody::SideCompleted(spend),
            Self::Replied { exchange, reply } => EventBody::ReplyCompleted(Reply {
                model: exchange.model,
                blocks: reply.parts.iter().map(|part| part.view()).collect(),
                message_id: reply.message_id,
                request_id: reply.request_id,
                cause: exchange.cause,
                stop_reason: reply.stop_reason,
                usage: reply.usage,
                input_cost_usd: exchange.input_cost_usd,
                context_window: exchange.window,
                max_output_tokens: exchange.sent.map(|sent| sent.dials.max_tokens),
                cache_miss: exchange.cache_miss,
                duration_ms: exchange.duration_ms,
                awaits_display: exchange.awaits_display,
            }),
            Self::Unanswered { model, sent, error } => {
                EventBody::RequestUnanswered { model, attempts: sent.attempts(), error }
            }
            Self::CallStarted { call_id, name, summary, ruling, .. } => {
                EventBody::ToolStarted { call_id, name, summary, ruling }
            }
            Self::Judged(judgement) => EventBody::ToolJudged(judgement),
            Self::Hooks(record) => record.view(),
            Self::ConnectionDecided { call_id, host, ruling } => {
                EventBody::ConnectionDecided { call_id, host, ruling }
            }
            Self::CallCompleted { result, .. } => EventBody::ToolCompleted(result),
            Self::Asked { approval_id, request, .. } => {
                EventBody::ApprovalRequested { approval_id, request }
            }
            Self::Answered(outcome) => EventBody::ApprovalResolved(outcome),
            Self::CalledBack { callback_id, client_id, callback } => {
                EventBody::CallbackRequested { callback_id, client_id, callback }
            }
            Self::CallbackWithdrawn { callback_id } => EventBody::CallbackWithdrawn { callback_id },
            Self::SkillCalled(skill) => {
                EventBody::SkillCalled { call_id: skill.id, name: skill.name }
            }
            Self::Agent(record) => record.into_body(),
            Self::Workflow(change) => EventBody::WorkflowChanged(change),
            Self::Goal(change) => EventBody::GoalChanged(change),
            Self::TaskStarted(task) => EventBody::TaskStarted(task),
            Self::UserTold { from, text } => EventBody::MessageSent { from, text },
            Self::TaskCompleted { task_id, status, summary, .. } => {
                EventBody::TaskCompleted { task_id, status, summary }
            }
            Self::Notice { text } => EventBody::Notice { text },
        }
    }
}

/// The wire view of a stored row.
pub(crate) fn view_of(session_id: &SessionId, row: &EventRow) -> Result<Event, EngineError> {
    let body = Record::from_row(row)?.into_body();
    Ok(Event { body, session_id: session_id.clone(), seq: Some(row.seq), time_ms: row.time_ms })
}

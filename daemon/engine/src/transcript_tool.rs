//! The tool with which the model looks through its own session's log.

use std::collections::VecDeque;
use std::sync::Arc;

use async_trait::async_trait;
use clauded_policy::Access;
use clauded_proto::{EventBody, ReplyBlock, SessionId, plain_text};
use clauded_tools::{Arguments, Call, Control, Nature, ToolContext, ToolError, ToolOutput};

use crate::Engine;
use crate::agents::TASK_PROMPT_ID;
use crate::mcp::channels;
use crate::own_tools::Prepared;
use crate::search::snippet;

const NAME: &str = "Transcript";
const MATCHES: usize = 30;
/// Held during the scan, since a later rewind may take back most of them.
const CANDIDATES: usize = 5000;
pub(crate) const RESULT_CHARS: usize = 50_000;

struct Lookup {
    engine: Arc<Engine>,
    session: SessionId,
    is_agent: bool,
    wanted: Wanted,
}

enum Wanted {
    /// In lower case.
    Text(String),
    Event(u64),
}

pub(crate) fn prepare(
    arguments: &Arguments,
    context: ToolContext,
    engine: Arc<Engine>,
) -> Prepared {
    let query = arguments.optional_string("query")?.map(str::trim).filter(|text| !text.is_empty());
    let wanted = arguments.number("seq", 0)?.map(Wanted::Event);
    let wanted = wanted.or_else(|| Some(Wanted::Text(query?.to_lowercase()))).ok_or_else(|| {
        ToolError::InvalidInput("give a `query`, or the `seq` of a match.".into())
    })?;
    let is_agent = context.session_id != context.root_id;
    Ok(Box::new(Lookup { engine, session: context.session_id, is_agent, wanted }))
}

#[async_trait]
impl Call for Lookup {
    fn access(&self) -> Access {
        Access::Session
    }

    fn summary(&self) -> String {
        match &self.wanted {
            Wanted::Text(query) => query.clone(),
            Wanted::Event(seq) => format!("event {seq}"),
        }
    }

    fn nature(&self) -> Nature {
        Nature { read_only: true, parallel_safe: true, destructive: false }
    }

    async fn run(self: Box<Self>, _: Control) -> Result<ToolOutput, ToolError> {
        let mut found: VecDeque<(u64, String)> = VecDeque::new();
        let mut jumps = Vec::new();
        let (mut prompts, mut latest_prompt) = (std::collections::HashMap::new(), None);
        let scan = self.engine.scan(&self.session, |event| {
            let seq = event.seq.unwrap_or(0);
            match &event.body {
                EventBody::PromptQueued { prompt_id, .. } => {
                    prompts.insert(prompt_id.clone(), seq);
                }
                EventBody::TurnStarted { prompt_id } | EventBody::PromptSteered { prompt_id } => {
                    latest_prompt = prompts.remove(prompt_id);
                }
                EventBody::HooksCompleted(hooks) if hooks.withholds_prompt => {
                    found.retain(|(seq, _)| Some(*seq) != latest_prompt);
                }
                EventBody::ConversationCleared => jumps.push((seq, 0)),
                EventBody::ConversationRewound { to_seq } => jumps.push((seq, *to_seq)),
                _ => {}
            }
            let Some((speaker, text)) = spoken(event.body, self.is_agent) else { return };
            match &self.wanted {
                Wanted::Event(wanted) if seq == *wanted => {
                    found.push_back((seq, format!("{speaker}:\n{text}")))
                }
                Wanted::Text(query)
                    if format!("{speaker}\n{text}").to_lowercase().contains(query) =>
                {
                    found.push_back((
                        seq,
                        format!("seq {seq}, {speaker}: {}", snippet(&text, query)),
                    ));
                    found.drain(..found.len().saturating_sub(CANDIDATES));
                }
                _ => {}
            }
        });
        scan.await.map_err(|error| ToolError::Failed(error.to_string()))?;
        // What the user took back or cleared is no part of this conversation, unless that was itself
        // taken back.
        let mut end = u64::MAX;
        for (from, to) in jumps.into_iter().rev() {
            if from <= end {
                found.retain(|(seq, _)| *seq <= to || *seq > from);
                end = to;
            }
        }
        let older = found.len().saturating_sub(MATCHES);
        let lines: Vec<_> = found.into_iter().skip(older).map(|(_, line)| line).collect();
        let text = if lines.is_empty() {
            "Nothing in the transcript matches.".into()
        } else {
            lines.join("\n")
        };
        Ok(ToolOutput { text, ..ToolOutput::default() })
    }
}

/// Who said it, and what. This tool's own calls are left out, or each search would find itself.
fn spoken(body: EventBody, is_agent: bool) -> Option<(String, String)> {
    match body {
        EventBody::PromptQueued { prompt_id, content, trigger, .. } => {
            let speaker = match prompt_id.as_str() {
                _ if trigger.is_some() => "a schedule",
                id if id.starts_with(channels::PROMPT_PREFIX) => "a channel",
                TASK_PROMPT_ID if is_agent => "the agent that gave you your task",
                _ => "the user",
            };
            Some((speaker.into(), plain_text(&content)))
        }
        EventBody::ReplyCompleted(reply) => {
            let parts = reply.blocks.into_iter().filter_map(|block| match block {
                ReplyBlock::Text { text, .. } => Some(text),
                ReplyBlock::ToolCall { call_id, name, input, .. } if name != NAME => {
                    Some(format!("{name} {call_id} {input}"))
                }
                _ => None,
            });
            Some(("you".into(), parts.collect::<Vec<_>>().join("\n")))
        }
        EventBody::ToolCompleted(result) if result.name != NAME => Some((
            format!("the result of {} {}", result.name, result.call_id),
            plain_text(&result.content),
        )),
        _ => None,
    }
}

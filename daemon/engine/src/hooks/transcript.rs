//! The file at `transcript_path`: the conversation as JSON lines, in the shape that existing hooks
//! and the Agent SDKs parse. It is brought up to date only when a hook runs or a client asks, and
//! only by what is new.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use clauded_proto::{
    ContentBlock, ContextKind, Event, EventBody, PromptId, Reply, ReplyBlock, SessionId,
    ToolOutcome, TranscriptParams, TranscriptResponse, TurnEnd, limits, message_uuid, plain_text,
};
use clauded_store::Cursor;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::log::view_of;
use crate::{Engine, EngineError, blocking};

/// How far the file has got. It is kept beside it.
#[derive(Default, Serialize, Deserialize)]
struct Progress {
    seq: u64,
    bytes: u64,
    last_uuid: Option<String>,
    cwd: PathBuf,
    /// Prompts that have not had their turn.
    queued: BTreeMap<PromptId, String>,
    /// They are written with the reply or the turn's end, since a hook may yet keep one from the model.
    unanswered: Vec<Value>,
}

impl Engine {
    pub(crate) fn transcript_path(&self, id: &SessionId) -> PathBuf {
        self.home.session(id).join(format!("{id}.jsonl"))
    }

    pub async fn transcript(
        &self,
        TranscriptParams { session_id, cursor }: TranscriptParams,
    ) -> Result<TranscriptResponse, EngineError> {
        self.session(&session_id).await?;
        self.update_transcript(&session_id).await?;
        let path = self.transcript_path(&session_id);
        blocking(move || page_of(&path, cursor).map_err(failed(&path))).await
    }

    pub(crate) async fn update_transcript(&self, id: &SessionId) -> Result<(), EngineError> {
        let _writing = self.hooks.transcripts.lock(id.clone()).await;
        let path = self.transcript_path(id);
        let mut progress = Progress::read(&path).unwrap_or_default();
        loop {
            let page =
                self.store.events(id, Cursor::After(progress.seq), limits::PAGE_ITEMS).await?;
            if page.is_empty() {
                return Ok(());
            }
            let (id, path) = (id.clone(), path.clone());
            progress = blocking(move || {
                let mut text = String::new();
                for row in &page {
                    let event = view_of(&id, row)?;
                    if let EventBody::ConversationRewound { to_seq } = event.body {
                        progress.write(&path, &std::mem::take(&mut text)).map_err(failed(&path))?;
                        progress.last_uuid = uuid_at(&path, to_seq).map_err(failed(&path))?;
                    }
                    progress.take(event, &mut text);
                    progress.seq = row.seq;
                }
                progress.write(&path, &text).map_err(failed(&path)).map(|()| progress)
            })
            .await?;
        }
    }
}

impl Progress {
    /// `None` if the file has to be written afresh.
    fn read(path: &Path) -> Option<Self> {
        let kept = std::fs::read(path.with_extension("progress")).ok()?;
        let progress: Self = serde_json::from_slice(&kept).ok()?;
        (path.metadata().ok()?.len() >= progress.bytes).then_some(progress)
    }

    fn write(&mut self, path: &Path, text: &str) -> std::io::Result<()> {
        std::fs::create_dir_all(path.parent().unwrap_or(path))?;
        let file = File::options().create(true).write(true).truncate(false).open(path)?;
        file.write_all_at(text.as_bytes(), self.bytes)?;
        self.bytes += text.len() as u64;
        file.set_len(self.bytes)?;
        std::fs::write(path.with_extension("progress"), serde_json::to_vec(self)?)
    }

    fn take(&mut self, event: Event, text: &mut String) {
        let Event { body, session_id, seq, time_ms } = event;
        if let EventBody::SessionUpdated(clauded_proto::SessionChanges {
            title: Some(title), ..
        }) = &body
        {
            let entry =
                json!({ "type": "custom-title", "customTitle": title, "sessionId": session_id });
            *text += &format!("{entry}\n");
        }
        let time = format!("{:.3}", jiff::Timestamp::from_millisecond(time_ms).unwrap_or_default());
        let uuid = |index| message_uuid(&session_id, seq.unwrap_or(0), time_ms, index);
        let place = |index| json!({ "uuid": uuid(index), "seq": seq, "timestamp": time });
        for own in self.entries(body, place) {
            let mut entry = json!({
                "parentUuid": self.last_uuid,
                "isSidechain": false,
                "userType": "external",
                "cwd": self.cwd,
                "sessionId": session_id,
                "version": env!("CARGO_PKG_VERSION"),
            });
            super::extend(&mut entry, own);
            self.last_uuid = entry["uuid"].as_str().map(str::to_owned);
            *text += &format!("{entry}\n");
        }
    }

    /// `place` gives the fields that say which message of the event an entry is.
    fn entries(&mut self, body: EventBody, place: impl Fn(usize) -> Value) -> Vec<Value> {
        let at = |index, mut entry: Value| {
            super::extend(&mut entry, place(index));
            entry
        };
        let user = |index, content: Value| {
            at(index, json!({ "type": "user", "message": { "role": "user", "content": content } }))
        };
        match body {
            EventBody::SessionCreated { cwd, .. }
            | EventBody::SessionMoved { cwd, .. }
            | EventBody::TransferChanged(clauded_proto::TransferChange::Arrived { cwd, .. }) => {
                self.cwd = cwd
            }
            EventBody::PromptQueued { prompt_id, content, .. } if !content.is_empty() => {
                self.queued.insert(prompt_id, plain_text(&content));
            }
            EventBody::TurnCompleted(outcome) => {
                self.queued.remove(&outcome.prompt_id);
                // One that never started may have run beside the turn that these belong to.
                let prompts = outcome.started.then(|| std::mem::take(&mut self.unanswered));
                if let Some(prompts) = prompts
                    && !matches!(outcome.reason, TurnEnd::PromptBlocked | TurnEnd::CommandError)
                {
                    return prompts;
                }
            }
            EventBody::TurnStarted { prompt_id } | EventBody::PromptSteered { prompt_id } => {
                let text = self.queued.remove(&prompt_id);
                self.unanswered.extend(text.map(|text| user(0, text.into())));
            }
            EventBody::HooksCompleted(completed) if completed.withholds_prompt => {
                self.unanswered.pop();
            }
            EventBody::ReplyCompleted(reply) => {
                let prompts = self.unanswered.drain(..);
                let blocks = reply.blocks.iter().enumerate();
                let blocks =
                    blocks.filter_map(|(index, it)| Some(at(index, assistant(&reply, it)?)));
                return prompts.chain(blocks).collect();
            }
            EventBody::ToolCompleted(result) => {
                let content: &[ContentBlock] = &result.content;
                return vec![user(
                    0,
                    json!([{
                        "tool_use_id": result.call_id,
                        "type": "tool_result",
                        "content": plain_text(content),
                        "is_error": result.outcome != ToolOutcome::Ok,
                    }]),
                )];
            }
            EventBody::ConversationCompacted(compaction) => {
                let trigger = super::compaction_trigger(compaction.trigger);
                let boundary = json!({
                    "type": "system",
                    "subtype": "compact_boundary",
                    "compactMetadata": { "trigger": trigger, "preTokens": compaction.tokens_before },
                });
                let summaries =
                    compaction.context.into_iter().filter(|it| it.kind == ContextKind::Summary);
                let summaries = summaries.zip(1..).map(|(summary, index)| {
                    let mut entry = user(index, crate::notes::account_in(&summary.text).into());
                    entry["isCompactSummary"] = true.into();
                    entry
                });
                return [at(0, boundary)].into_iter().chain(summaries).collect();
            }
            EventBody::ConversationRewound { .. } => {
                return vec![at(0, json!({ "type": "system", "subtype": "rewound" }))];
            }
            EventBody::ConversationCleared => {
                self.last_uuid = None;
                return vec![at(0, json!({ "type": "system", "subtype": "cleared" }))];
            }
            _ => {}
        }
        Vec::new()
    }
}

/// Whole lines only, since another may be being written.
fn page_of(path: &Path, start: u64) -> io::Result<TranscriptResponse> {
    let (mut file, mut line) = (BufReader::new(File::open(path)?), String::new());
    let (mut entries, mut cursor) = (Vec::new(), file.seek(SeekFrom::Start(start))?);
    while cursor - start < limits::PAGE_BYTES as u64
        && file.read_line(&mut line)? > 0
        && line.ends_with('\n')
    {
        entries.push(serde_json::from_str(&line)?);
        cursor += std::mem::take(&mut line).len() as u64;
    }
    Ok(TranscriptResponse { entries, cursor })
}

/// That of the entry which was the latest after this event.
fn uuid_at(path: &Path, seq: u64) -> io::Result<Option<String>> {
    #[derive(Deserialize)]
    struct Place {
        seq: u64,
        uuid: String,
    }
    let mut found = None;
    for line in BufReader::new(File::open(path)?).lines() {
        let place = serde_json::from_str::<Place>(&line?).ok();
        found = place.filter(|it| it.seq <= seq).map(|it| it.uuid).or(found);
    }
    Ok(found)
}

fn failed(path: &Path) -> impl Fn(io::Error) -> EngineError {
    move |error| EngineError::invalid(format!("{}: {error}", path.display()))
}

/// Each block has a line of its own, with the whole reply's id and usage.
fn assistant(reply: &Reply, block: &ReplyBlock) -> Option<Value> {
    let block = match block {
        ReplyBlock::Text { text, .. } => json!({ "type": "text", "text": text }),
        ReplyBlock::Thinking { text, .. } => {
            json!({ "type": "thinking", "thinking": text, "signature": "" })
        }
        ReplyBlock::ToolCall { call_id, name, input, .. } => {
            json!({ "type": "tool_use", "id": call_id, "name": name, "input": input })
        }
        ReplyBlock::Other => return None,
    };
    let message = json!({
        "id": reply.message_id,
        "type": "message",
        "role": "assistant",
        "model": reply.model,
        "content": [block],
        "stop_reason": reply.stop_reason,
        "usage": {
            "input_tokens": reply.usage.input_tokens,
            "cache_creation_input_tokens": reply.usage.cache_write_tokens,
            "cache_read_input_tokens": reply.usage.cache_read_tokens,
            "output_tokens": reply.usage.output_tokens,
        },
    });
    Some(json!({ "type": "assistant", "message": message, "requestId": reply.request_id }))
}

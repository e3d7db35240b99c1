//! How far the user has read a session, and what has happened since.

use clauded_proto::{
    EventBody, Recap, SeenParams, SessionId, TaskStatus, ToolDetail, ToolOutcome, Usage,
};

use crate::{Engine, EngineError, now_ms};

const LISTED_FILES: usize = 100;

impl Engine {
    pub async fn mark_seen(&self, params: SeenParams) -> Result<(), EngineError> {
        let session = self.session(&params.session_id).await?;
        let seq = params.seq.unwrap_or(session.last_seq);
        if seq > session.last_seq {
            return Err(EngineError::past_the_end(seq, session.last_seq));
        }
        self.store.set_seen(&session.session_id, seq, now_ms()).await?;
        self.watchers.followers.changed(session.root_id());
        Ok(())
    }

    pub async fn recap(&self, id: &SessionId) -> Result<Recap, EngineError> {
        let session = self.session(id).await?;
        let (seen_seq, seen_at_ms) =
            self.store.seen(id).await?.unwrap_or((0, session.created_at_ms));
        let (mut recap, mut usage) = (Recap::default(), Usage::ZERO);
        let (mut first_seq, mut last_seq) = (seen_seq, seen_seq);
        self.scan_after(id, seen_seq, |event| {
            last_seq += 1;
            match event.body {
                // What came before happened in the source.
                EventBody::SessionForked { .. } => {
                    (recap, usage, first_seq) = (Recap::default(), Usage::ZERO, last_seq);
                }
                EventBody::ReplyCompleted(reply) => usage += reply.usage,
                EventBody::SideCompleted(spend) => usage += spend.usage,
                body => count(&mut recap, body),
            }
        })
        .await?;
        let mut files = self.store.files_changed_since(id, first_seq, seen_at_ms).await?;
        let file_count = files.len();
        files.truncate(LISTED_FILES);
        let (away_ms, cost_usd) = ((now_ms() - seen_at_ms).max(0), usage.cost_usd);
        Ok(Recap { seen_seq, last_seq, away_ms, files, file_count, cost_usd, ..recap })
    }
}

fn count(recap: &mut Recap, body: EventBody) {
    let has_failed = match body {
        EventBody::ToolCompleted(result) => {
            if let Some(ToolDetail::Command { .. }) = result.detail {
                recap.last_command_passed = Some(result.outcome == ToolOutcome::Ok);
            }
            result.outcome == ToolOutcome::Error
        }
        EventBody::TurnCompleted(outcome) if outcome.started => {
            (recap.turns, recap.error) = (recap.turns + 1, outcome.error);
            outcome.reason.is_failure()
        }
        EventBody::TaskCompleted { status, .. } => status == TaskStatus::Failed,
        _ => false,
    };
    recap.failures += u32::from(has_failed);
}

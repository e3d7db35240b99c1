//! How far the user has read a session, and what has happened since.

use clauded_proto::{
    EventBody, Recap, RecapParams, SeenParams, TaskStatus, ToolDetail, ToolOutcome, Usage, limits,
};
use clauded_store::Cursor;

use crate::log::view_of;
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

    pub async fn recap(&self, params: RecapParams) -> Result<Recap, EngineError> {
        let id = &params.session_id;
        let session = self.session(id).await?;
        let (seen_seq, seen_at_ms) =
            self.store.seen(id).await?.unwrap_or((0, session.created_at_ms));
        let (mut recap, mut usage) = (Recap::default(), Usage::ZERO);
        let (mut first_seq, mut last_seq) = (seen_seq, seen_seq);
        let end = params.limit.map_or(u64::MAX, |limit| seen_seq + u64::from(limit));
        let end = end.min(session.last_seq);
        while last_seq < end {
            let size = (end - last_seq).min(limits::PAGE_ITEMS.into()) as u32;
            let page = self.store.events(id, Cursor::After(last_seq), size).await?;
            last_seq = page.last().ok_or_else(|| EngineError::no_session(id))?.seq;
            for row in &page {
                match view_of(id, row)?.body {
                    // What came before happened in the source.
                    EventBody::SessionForked { .. } => {
                        (recap, usage, first_seq) = (Recap::default(), Usage::ZERO, row.seq);
                    }
                    EventBody::ReplyCompleted(reply) => usage += reply.usage,
                    EventBody::SideCompleted(spend) => usage += spend.usage,
                    body => count(&mut recap, body),
                }
            }
        }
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

//! Calls that only read. They go to the store, and never load a session.

use bytes::Bytes;
use clauded_proto::{
    ApprovalListParams, ApprovalListResponse, BlobParams, ErrorCode, Event, EventsParams,
    ListParams, ListResponse, Session, SessionId, TimeMs, limits,
};
use clauded_store::{Cursor, ListPosition, SessionFilter};

use crate::log::view_of;
use crate::{Engine, EngineError};

impl Engine {
    pub async fn session(&self, id: &SessionId) -> Result<Session, EngineError> {
        self.store.session(id).await?.ok_or_else(|| EngineError::no_session(id))
    }

    pub async fn list(&self, params: ListParams) -> Result<ListResponse, EngineError> {
        let after = params.cursor.as_deref().map(read_cursor).transpose()?;
        let filter = SessionFilter {
            cwd: params.cwd.map(|cwd| cwd.canonicalize().unwrap_or(cwd)),
            id_prefix: params.id_prefix,
            include_archived: params.include_archived,
            after: after
                .map(|(active_at_ms, id)| ListPosition { active_at_ms, session_id: id.into() }),
        };
        let (sessions, next) = self.store.sessions(&filter, page_size(params.limit)?).await?;
        let next_cursor = next.map(|next| format!("{}/{}", next.active_at_ms, next.session_id));
        Ok(ListResponse { sessions, next_cursor })
    }

    pub async fn events(&self, params: EventsParams) -> Result<Vec<Event>, EngineError> {
        let id = &params.session_id;
        let cursor = match (params.after_seq, params.before_seq) {
            (after, None) => Cursor::After(after.unwrap_or(0)),
            (None, Some(before)) => Cursor::Before(before),
            (Some(_), Some(_)) => {
                return Err(EngineError::invalid("give afterSeq or beforeSeq, not both"));
            }
        };
        let rows = self.store.events(id, cursor, page_size(params.limit)?).await?;
        if rows.is_empty() {
            let last_seq = self.session(id).await?.last_seq;
            if let Some(after) = params.after_seq.filter(|after| *after > last_seq) {
                return Err(EngineError::past_the_end(after, last_seq));
            }
        }
        rows.iter().map(|row| view_of(id, row)).collect()
    }

    /// Shows every stored event of a session to `visit`, in order.
    pub(crate) async fn scan(
        &self,
        id: &SessionId,
        visit: impl FnMut(Event),
    ) -> Result<(), EngineError> {
        self.scan_after(id, 0, visit).await
    }

    pub(crate) async fn scan_after(
        &self,
        id: &SessionId,
        mut seq: u64,
        mut visit: impl FnMut(Event),
    ) -> Result<(), EngineError> {
        loop {
            let page = self.store.events(id, Cursor::After(seq), limits::PAGE_ITEMS).await?;
            let Some(last) = page.last() else { return Ok(()) };
            seq = last.seq;
            page.iter().try_for_each(|row| view_of(id, row).map(&mut visit))?;
        }
    }

    pub async fn approvals(
        &self,
        params: ApprovalListParams,
    ) -> Result<ApprovalListResponse, EngineError> {
        let after = params.cursor.as_deref().map(read_cursor).transpose()?;
        let limit = page_size(params.limit)? as usize;
        let sessions = match &params.session_id {
            // A root's own copies lag a little behind those of its agents.
            Some(id) => [vec![self.session(id).await?], self.store.busy_agents(id).await?].concat(),
            None => self.store.busy_sessions().await?,
        };
        let mut approvals: Vec<_> =
            sessions.iter().flat_map(Session::own_approvals).cloned().collect();
        approvals.retain(|a| Some((a.requested_at_ms, a.approval_id.as_str())) > after);
        approvals.sort_by(|a, b| {
            (a.requested_at_ms, &a.approval_id).cmp(&(b.requested_at_ms, &b.approval_id))
        });
        let mut bytes = 0;
        let fitting = approvals.iter().take(limit).take_while(|approval| {
            let size = serde_json::to_vec(approval).map_or(0, |json| json.len());
            bytes += size;
            bytes - size < limits::PAGE_BYTES
        });
        let has_more = !approvals.split_off(fitting.count()).is_empty();
        let last = approvals.last().filter(|_| has_more);
        let next_cursor = last.map(|last| format!("{}/{}", last.requested_at_ms, last.approval_id));
        Ok(ApprovalListResponse { approvals, next_cursor })
    }

    pub async fn blob(&self, params: BlobParams) -> Result<Bytes, EngineError> {
        self.store.blob(&params.session_id, &params.blob_id).await?.ok_or_else(|| {
            EngineError::new(
                ErrorCode::NotFound,
                "that session has no such blob; its events name them",
            )
        })
    }
}

pub(crate) fn page_size(limit: Option<u32>) -> Result<u32, EngineError> {
    match limit {
        Some(0) => Err(EngineError::invalid("limit must be at least 1")),
        limit => Ok(limit.unwrap_or(limits::DEFAULT_PAGE_ITEMS).min(limits::PAGE_ITEMS)),
    }
}

fn read_cursor(cursor: &str) -> Result<(TimeMs, &str), EngineError> {
    let parts = cursor.split_once('/').and_then(|(time, id)| Some((time.parse().ok()?, id)));
    parts.ok_or_else(EngineError::bad_cursor)
}

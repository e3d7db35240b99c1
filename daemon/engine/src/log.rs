//! A session's log: its state, and the records that are applied but not yet stored.

mod blocks;
mod closing;
mod conversation;
pub(crate) mod family;
mod gauge;
pub(crate) mod goal;
pub(crate) mod hooks;
mod loaded;
pub(crate) mod progress;
pub(crate) mod record;
pub(crate) mod run_options;
pub(crate) mod sent;
mod shell;
pub(crate) mod skills;
mod state;
mod step;
pub(crate) mod tally;
pub(crate) mod transfer;
mod turn;
mod view;
pub(crate) mod workflow;

use std::sync::Arc;

use bytes::Bytes;
use clauded_proto::{BlobId, Event, Session, SessionId, SessionStatus, TimeMs, limits};
use clauded_store::{Blob, Commit, Cursor, FileChange, KnownPrompt, Rows, Store};
pub(crate) use conversation::{Conversation, Lasting, UndoPoint};
pub(crate) use gauge::CACHE_LIFETIME_MS;
pub(crate) use state::State;
pub(crate) use step::Step;
pub(crate) use turn::{PendingCall, Stage};
pub(crate) use view::view_of;

use crate::agents::letter::Letter;
use crate::budget::day_of;
use crate::{EngineError, now_ms};
use family::AgentRecord;
use record::{Prompt, Record};

pub(crate) const TITLE_CHARS: usize = 200;

pub(crate) struct Log {
    state: State,
    rows: Rows,
    events: Vec<Arc<Event>>,
    /// Fails every commit. It spares `append` a `Result` for what can hardly happen.
    spoilt: Option<EngineError>,
    /// As the store has it. `None` for a new session.
    listing: Option<Listing>,
    copy_of: Option<(SessionId, u64)>,
    /// The first events of the agents that the uncommitted ones start.
    born: Vec<Arc<Commit>>,
    /// For records of what happened elsewhere. They cost nothing here, and reach no other session.
    past_ms: Option<TimeMs>,
}

/// What a commit has put on disk.
pub(crate) struct Stored {
    pub(crate) events: Vec<Arc<Event>>,
    pub(crate) commit: Arc<Commit>,
}

/// What lists filter and sort by.
type Listing = (SessionStatus, bool, bool, bool);

impl Log {
    /// A new session. `first` must be its `Created` record, and `variables` the blob that it names.
    pub(crate) fn create(
        id: SessionId,
        first: Record,
        variables: Blob,
    ) -> Result<Self, EngineError> {
        Self::create_at(id, first, variables, None)
    }

    /// Likewise, and with a time as after [`Log::backdate`].
    pub(crate) fn create_at(
        id: SessionId,
        first: Record,
        variables: Blob,
        past_ms: Option<TimeMs>,
    ) -> Result<Self, EngineError> {
        let mut log = Self::with_state(initial_state(&id, &first)?);
        (log.listing, log.past_ms) = (None, past_ms);
        log.attach(variables);
        log.append(first);
        Ok(log)
    }

    /// The session as it was after `last_seq`. It reads only from the snapshot before that.
    pub(crate) async fn load(
        store: &Store,
        id: &SessionId,
        last_seq: u64,
    ) -> Result<Self, EngineError> {
        let mut cursor = store.last_snapshot(id, last_seq).await?.map_or(0, |seq| seq - 1);
        let mut state: Option<State> = None;
        while cursor < last_seq {
            let limit = (last_seq - cursor).min(limits::PAGE_ITEMS.into()) as u32;
            let page = store.events(id, Cursor::After(cursor), limit).await?;
            if page.is_empty() {
                break;
            }
            for row in page {
                cursor += 1;
                if row.seq != cursor {
                    return Err(EngineError::damaged(format_args!("{id} lacks event {cursor}")));
                }
                let record = Record::from_row(&row)?;
                let state = match &mut state {
                    Some(state) => state,
                    None => state.insert(starting_state(store, id, &record).await?),
                };
                let view = record.view(id, row.seq, row.time_ms);
                if let Record::Agent(AgentRecord::Inherited { source, seq }) = &record {
                    state.inherit(Box::pin(Self::load(store, source, *seq)).await?.state);
                }
                state.apply(record, &view);
            }
        }
        state.map(Self::with_state).ok_or_else(|| EngineError::no_session(id))
    }

    /// Turns a loaded log into a new session that starts with a copy of its events.
    pub(crate) fn into_copy(mut self, id: SessionId) -> Self {
        let source = std::mem::replace(&mut self.state.session.session_id, id);
        self.copy_of = Some((source, self.state.session.last_seq - self.events.len() as u64));
        self.listing = None;
        self
    }

    pub(crate) fn state(&self) -> &State {
        &self.state
    }

    pub(crate) fn id(&self) -> &SessionId {
        &self.state.session.session_id
    }

    /// Applies the record now. Nobody may learn of it, and nothing may act on it, before `commit`.
    pub(crate) fn append(&mut self, record: Record) -> u64 {
        let (seq, time_ms) = (self.next_seq(), self.time_ms());
        match record.to_row(seq, time_ms) {
            Ok(row) => self.rows.events.push(row),
            Err(error) => self.spoilt = Some(error),
        }
        if let Record::Asked { approval_id, .. } = &record {
            self.rows.approvals.push(approval_id.clone());
        }
        self.rows.file_changes.extend(record.file_writes().into_iter().map(|write| FileChange {
            seq,
            path: write.path.clone(),
            before: write.before.clone(),
            after: write.after.clone(),
        }));
        let is_own = self.past_ms.is_none();
        self.rows
            .spending
            .extend(record.spend().filter(|_| is_own).map(|spend| (day_of(time_ms), spend)));
        if let Some((to, letter)) = self.state.echo(&record).filter(|_| is_own) {
            self.post(&to.clone(), &letter);
        }
        let view = record.view(self.id(), seq, time_ms);
        self.state.apply(record, &view);
        self.events.push(Arc::new(view));
        seq
    }

    pub(crate) fn append_prompt(&mut self, mut prompt: Prompt, content_hash: BlobId) -> u64 {
        if self.state.needs_own_turn(&prompt) {
            prompt.mode = clauded_proto::PromptMode::Queue;
        }
        let known = KnownPrompt { seq: self.next_seq(), content_hash };
        self.rows.prompts.push((prompt.id.clone(), known));
        self.append(Record::Queued(prompt))
    }

    /// Changes the state in a way that no fold could repeat, and stores it whole with a record.
    pub(crate) fn append_snapshot(
        &mut self,
        change: impl FnOnce(&mut State),
        record: impl FnOnce(BlobId) -> Record,
    ) {
        change(&mut self.state);
        match serde_json::to_vec(&self.state) {
            Ok(snapshot) => {
                let snapshot = self.attach(Blob::new(snapshot));
                self.append(record(snapshot));
            }
            Err(error) => self.spoilt = Some(error.into()),
        }
    }

    /// Sends a letter with the next commit.
    pub(crate) fn post(&mut self, to: &SessionId, letter: &Letter) {
        match letter.addressed(to) {
            Ok(letter) => self.rows.letters.push(letter),
            Err(error) => self.spoilt = Some(error),
        }
    }

    /// The next commit removes the session's letters up to this one.
    pub(crate) fn take_letters(&mut self, last: i64) {
        self.rows.letters_taken = Some(last);
    }

    /// Stores a new agent's log with the next commit.
    pub(crate) fn adopt(&mut self, mut agent: Self) {
        self.born.push(agent.next_commit());
        self.spoilt = self.spoilt.take().or(agent.spoilt);
    }

    /// For a fork's new log. Its history stays in the source's events, and is not copied.
    pub(crate) fn inherit_from(&mut self, source: &SessionId, seq: u64) {
        self.rows.blobs_of = Some(source.clone());
        self.append(Record::Agent(AgentRecord::Inherited { source: source.clone(), seq }));
    }

    /// Stores a blob with the next record.
    pub(crate) fn attach(&mut self, blob: Blob) -> BlobId {
        let id = blob.id().clone();
        self.rows.blobs.push((self.next_seq(), blob));
        id
    }

    /// The records that follow are imported, and happened at this time.
    pub(crate) fn backdate(&mut self, time_ms: TimeMs) {
        self.past_ms = Some(time_ms);
    }

    /// The next commit stores how far a transcript has been brought in.
    pub(crate) fn mark_imported(&mut self, source: String, checkpoint: String) {
        self.rows.import = Some((source, checkpoint));
    }

    /// The next commit stores that the user has seen all up to its end.
    pub(crate) fn mark_seen(&mut self) {
        self.rows.is_seen = true;
    }

    /// Makes sure that what was appended is never stored.
    pub(crate) fn spoil(&mut self, error: EngineError) {
        self.spoilt = Some(error);
    }

    /// What the requests cost that are appended and not yet committed.
    pub(crate) fn unstored_usd(&self) -> f64 {
        self.rows.spending.iter().filter_map(|(_, spend)| spend.usage.cost_usd).sum()
    }

    pub(crate) fn is_spoilt(&self) -> bool {
        self.spoilt.is_some()
    }

    pub(crate) fn uncommitted(&self) -> &[Arc<Event>] {
        &self.events
    }

    pub(crate) fn has_uncommitted(&self) -> bool {
        let has_letters = !self.rows.letters.is_empty() || self.rows.letters_taken.is_some();
        !self.events.is_empty() || has_letters || self.spoilt.is_some()
    }

    /// After an error the state is ahead of the disk, and the caller either commits again or loads
    /// afresh.
    pub(crate) async fn commit(&mut self, store: &Store) -> Result<Stored, EngineError> {
        if let Some(error) = &self.spoilt {
            return Err(error.clone());
        }
        let commit = self.next_commit();
        if let Err(error) = store.commit(Arc::clone(&commit)).await {
            (self.rows, self.born) = (commit.rows.clone(), commit.born.clone());
            return Err(error.into());
        }
        (self.listing, self.copy_of) = (Some(listing_of(&commit.session)), None);
        Ok(Stored { events: std::mem::take(&mut self.events), commit })
    }

    fn next_commit(&mut self) -> Arc<Commit> {
        let session = self.state.session.clone();
        Arc::new(Commit {
            relist: Some(listing_of(&session)) != self.listing || !self.rows.prompts.is_empty(),
            session,
            copy_of: self.copy_of.clone(),
            rows: std::mem::take(&mut self.rows),
            born: std::mem::take(&mut self.born),
        })
    }

    fn with_state(state: State) -> Self {
        Self {
            listing: Some(listing_of(&state.session)),
            state,
            rows: Rows::default(),
            events: Vec::new(),
            spoilt: None,
            copy_of: None,
            born: Vec::new(),
            past_ms: None,
        }
    }

    fn time_ms(&self) -> TimeMs {
        self.past_ms.unwrap_or_else(now_ms)
    }

    fn next_seq(&self) -> u64 {
        self.state.session.last_seq + 1
    }
}

/// A blob that one of the session's records names, and that therefore must be there.
pub(crate) async fn needed_blob(
    store: &Store,
    session: &SessionId,
    id: &BlobId,
) -> Result<Bytes, EngineError> {
    let blob = store.blob(session, id).await?;
    blob.ok_or_else(|| EngineError::damaged(format_args!("{session} lacks the blob {id}")))
}

fn listing_of(session: &Session) -> Listing {
    (session.status, session.archived, session.tasks.is_empty(), session.turn.is_none())
}

fn initial_state(id: &SessionId, first: &Record) -> Result<State, EngineError> {
    let state = State::before(first, Session::new(id.clone()));
    state.ok_or_else(|| EngineError::damaged(format_args!("{id} lacks its first event")))
}

async fn starting_state(
    store: &Store,
    id: &SessionId,
    first: &Record,
) -> Result<State, EngineError> {
    let Some(snapshot) = first.snapshot() else { return initial_state(id, first) };
    let mut state: State = serde_json::from_slice(&needed_blob(store, id, snapshot).await?)?;
    // A fork shares its source's snapshots.
    state.session.session_id = id.clone();
    Ok(state)
}

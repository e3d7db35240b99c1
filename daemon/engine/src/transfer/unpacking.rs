//! Reads an archive, which may hold anything, and turns it into pieces for the store. It blocks.

use std::collections::HashSet;
use std::fs::File;
use std::io::BufReader;
use std::path::Path;
use std::sync::Arc;

use clauded_policy::RuleKind;
use clauded_proto::{
    BlobId, Checklist, ChecklistId, DraftPlace, PromptId, Session, SessionId, TimeMs,
    TransferChange, TransferId, limits, one_line,
};
use clauded_store::{Blob, Commit, EventRow, KnownPrompt, Mark, Piece, Rows};

use super::archive::{self, Entry};
use super::file_failed;
use crate::EngineError;
use crate::log::family::AgentRecord;
use crate::log::record::Record;
use crate::log::transfer::Landing;
use crate::log::{Log, State};
use crate::structured::OutputSchema;

/// Keeps sums and differences of numbers from an archive from overflowing.
const LARGEST: u64 = 1 << 52;

/// What is to become of an archive.
pub(super) struct Plan<'a> {
    pub(super) root: &'a SessionId,
    pub(super) landing: &'a Landing,
    /// The model here for a session that had this one, of a named provider or not.
    pub(super) model_for: &'a dyn Fn(&str, bool) -> String,
    /// The move with which the session once left this daemon. The archive must hold its release.
    pub(super) departure: Option<TransferId>,
}

struct Unpacker<'a> {
    plan: Plan<'a>,
    store: &'a mut dyn FnMut(Piece),
    sessions: Vec<SessionId>,
    /// Of the sessions that are read to their ends.
    earlier_blobs: HashSet<BlobId>,
}

/// The session whose entries are being read.
struct Current {
    /// Its events here, which follow those of the archive.
    arrival: Arc<Commit>,
    rows: Rows,
    bytes: usize,
    seq: u64,
    last_seq: u64,
    last_prompt: Option<PromptId>,
    blobs: HashSet<BlobId>,
    needed_blobs: Vec<BlobId>,
}

/// Returns the ids of the sessions, the root's first. After an error [`Piece::End`] has not come.
pub(super) fn unpack<'a>(
    path: &Path,
    plan: Plan<'a>,
    store: &'a mut dyn FnMut(Piece),
) -> Result<Vec<SessionId>, EngineError> {
    let mut file = BufReader::new(File::open(path).map_err(file_failed(path))?);
    let mut next = || archive::read(&mut file).map_err(refused);
    let is_known = matches!(next()?.0, Entry::Archive { version: archive::VERSION });
    require(is_known, "it has another format; use the same version of clauded on both machines")?;
    let mut unpacker =
        Unpacker { plan, store, sessions: Vec::new(), earlier_blobs: HashSet::new() };
    let mut entry = next()?;
    while let (Entry::Session { is_seen, has_provider }, state) = entry {
        let mut current = unpacker.begin(parse(&state)?, is_seen, has_provider)?;
        drop(state);
        entry = loop {
            match next()? {
                last @ (Entry::Session { .. } | Entry::End, _) => break last,
                (entry, body) => unpacker.take(&mut current, entry, body)?,
            }
        };
        unpacker.end(current)?;
    }
    require(!unpacker.sessions.is_empty(), "it holds no session")?;
    let is_sequel = unpacker.plan.departure.is_none();
    require(is_sequel, "it does not continue the session that once left this machine")?;
    (unpacker.store)(Piece::End);
    Ok(unpacker.sessions)
}

impl Unpacker<'_> {
    fn begin(
        &mut self,
        state: State,
        is_seen: bool,
        has_provider: bool,
    ) -> Result<Current, EngineError> {
        self.check(&state)?;
        let Session { session_id, last_seq, model, transfer, .. } = state.session.clone();
        let mut log = Log::foreign(state);
        // The source has this event too, so that the logs agree should the session return there.
        if let Some(transfer) = transfer {
            let (transfer_id, to) = (transfer.transfer_id, transfer.to);
            let change = TransferChange::Released { transfer_id, to };
            log.append(Record::Transfer { change, snapshot: None });
        }
        log.land(self.plan.landing, (self.plan.model_for)(&model, has_provider))?;
        if is_seen {
            log.mark_seen();
        }
        let media = log.state().conversation.history.media().map(|media| &media.blob_id);
        let needed_blobs = media.chain(log.state().stored_results.values()).cloned().collect();
        self.sessions.push(session_id);
        let mut current = Current {
            arrival: log.into_commit()?,
            rows: Rows::default(),
            bytes: 0,
            seq: 0,
            last_seq,
            last_prompt: None,
            blobs: HashSet::new(),
            needed_blobs,
        };
        self.flush(&mut current);
        Ok(current)
    }

    fn check(&self, State { session, setup, .. }: &State) -> Result<(), EngineError> {
        let id = &session.session_id;
        let is_uuid =
            uuid::Uuid::try_parse(id.as_str()).is_ok_and(|it| it.to_string() == id.as_str());
        require(is_uuid && !self.sessions.contains(id), "a session's id is no new UUID")?;
        let transfer_id = session.transfer.as_ref().map(|transfer| &transfer.transfer_id);
        let is_in_place = match &session.agent {
            None => id == self.plan.root && transfer_id == Some(&self.plan.landing.transfer_id),
            Some(agent) => {
                agent.root_id == *self.plan.root
                    && self.sessions.contains(&agent.parent_id)
                    && transfer_id.is_none()
            }
        };
        let member = setup.member.as_ref().map(|member| &member.agent);
        let is_in_place = is_in_place && member == session.agent.as_deref();
        require(is_in_place, "it holds a session that is no part of this move")?;
        let is_quiet =
            session.turn.is_none() && session.queue.is_empty() && session.tasks.is_empty();
        require(is_quiet, "a session in it is at work")?;
        let is_sound = (1..LARGEST).contains(&session.last_seq) && is_time(session.created_at_ms);
        require(is_sound, "a session's state is out of range")?;
        if let Some(schema) = setup.output_schema.clone() {
            OutputSchema::checked(schema.into())?;
        }
        let mut rules = setup.disallowed_tools.iter();
        rules.try_for_each(|rule| clauded_policy::check_rule(RuleKind::Deny, rule)).map_err(refused)
    }

    fn take(
        &mut self,
        current: &mut Current,
        entry: Entry,
        body: Vec<u8>,
    ) -> Result<(), EngineError> {
        let session = current.arrival.session.session_id.clone();
        current.bytes += body.len();
        match entry {
            Entry::Event { seq, time_ms, version } => {
                current.seq += 1;
                require(seq == current.seq && is_time(time_ms), "its events are out of order")?;
                let payload = String::from_utf8(body).map_err(refused)?;
                let row = EventRow { seq, time_ms, mark: Mark::None, version, payload };
                let record = Record::from_row(&row).map_err(|_| {
                    refused(
                        "an event can't be read; use the same version of clauded on both machines",
                    )
                })?;
                self.check_record(&record, seq)?;
                current.needed_blobs.extend(record.snapshot().cloned());
                current.rows.events.push(record.to_row(seq, time_ms)?);
            }
            Entry::Blob { seq } => {
                let blob = Blob::new(body);
                current.blobs.insert(blob.id().clone());
                current.rows.blobs.push((seq.min(current.last_seq), blob));
            }
            Entry::SharedBlob { id, .. } if current.blobs.contains(&id) => {}
            Entry::SharedBlob { id, seq } => {
                // Any other could be a blob of a session that is not the sender's to read.
                require(self.earlier_blobs.contains(&id), "it lacks a blob")?;
                current.blobs.insert(id.clone());
                (self.store)(Piece::Reference(session, id, seq.min(current.last_seq)));
            }
            Entry::Prompt { id, seq, content_hash } => {
                let is_next = current.last_prompt.as_ref() < Some(&id) && seq <= current.last_seq;
                require(is_next, "its prompts are out of order")?;
                current.last_prompt = Some(id.clone());
                current.rows.prompts.push((id, KnownPrompt { seq, content_hash }));
            }
            Entry::Checklist { last_id } => {
                let Checklist { revision, mut items, .. } = parse(&body)?;
                let is_sound =
                    last_id.max(revision) < LARGEST && items.iter().all(|item| item.id <= last_id);
                require(is_sound, "a list of tasks is out of range")?;
                // Nobody is at work on any, and the store writes those that have the list's revision.
                let revision = revision + 1;
                for item in &mut items {
                    item.revision = revision;
                    item.owner = item.owner.take().filter(|_| !item.is_open());
                }
                let list = Checklist { list: ChecklistId::Own(session), revision, items };
                (self.store)(Piece::Checklist(list, last_id));
            }
            Entry::Draft { is_stashed } => {
                let place = DraftPlace::Session(session);
                let place = if is_stashed { place.stash() } else { place };
                (self.store)(Piece::Draft(place, parse(&body)?));
            }
            Entry::Archive { .. } | Entry::Session { .. } | Entry::End => {
                return Err(refused("an entry is out of place"));
            }
        }
        let Rows { events, blobs, prompts, .. } = &current.rows;
        let rows = events.len() + blobs.len() + prompts.len();
        if current.bytes >= limits::PAGE_BYTES || rows >= limits::PAGE_ITEMS as usize {
            self.flush(current);
        }
        Ok(())
    }

    fn check_record(&mut self, record: &Record, seq: u64) -> Result<(), EngineError> {
        let earlier = &self.sessions[..self.sessions.len() - 1];
        match record {
            Record::Agent(AgentRecord::Inherited { source, .. }) => {
                require(earlier.contains(source), "an agent inherits from outside its tree")?;
            }
            Record::Transfer { change: TransferChange::Released { transfer_id, .. }, .. } => {
                self.plan.departure.take_if(|ours| earlier.is_empty() && ours == transfer_id);
            }
            _ => {}
        }
        require(matches!(record, Record::Created { .. }) == (seq == 1), "a log lacks its start")
    }

    fn end(&mut self, mut current: Current) -> Result<(), EngineError> {
        require(current.seq == current.last_seq, "a log does not end where its state says")?;
        let has_blobs = current.needed_blobs.iter().all(|id| current.blobs.contains(id));
        require(has_blobs, "it lacks a blob")?;
        self.flush(&mut current);
        self.earlier_blobs.extend(current.blobs);
        (self.store)(Piece::Commit(current.arrival));
        Ok(())
    }

    fn flush(&mut self, current: &mut Current) {
        current.bytes = 0;
        (self.store)(Piece::Commit(Arc::new(Commit {
            session: current.arrival.session.clone(),
            relist: true,
            copy_of: None,
            rows: std::mem::take(&mut current.rows),
            born: Vec::new(),
        })));
    }
}

fn is_time(time_ms: TimeMs) -> bool {
    u64::try_from(time_ms).is_ok_and(|time_ms| time_ms < LARGEST)
}

fn parse<T: serde::de::DeserializeOwned>(json: &[u8]) -> Result<T, EngineError> {
    serde_json::from_slice(json).map_err(refused)
}

fn require(holds: bool, otherwise: &str) -> Result<(), EngineError> {
    if holds { Ok(()) } else { Err(refused(otherwise)) }
}

fn refused(cause: impl std::fmt::Display) -> EngineError {
    let cause = one_line(&cause.to_string(), 300);
    EngineError::invalid(format!("the session's archive can't be used: {cause}"))
}

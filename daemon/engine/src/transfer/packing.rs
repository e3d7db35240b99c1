//! Writes a session and its agents to an archive, a page at a time.

use std::collections::HashSet;
use std::path::Path;

use clauded_model::Catalog;
use clauded_proto::{BlobId, ChecklistId, DraftPlace, SessionId, limits};
use clauded_store::{Blob, Cursor, EventRow, KnownPrompt, Store};
use tokio::fs::File;
use tokio::io::{AsyncWriteExt, BufWriter};

use super::archive::{self, Entry};
use super::file_failed;
use crate::log::record::Record;
use crate::log::{Log, State, needed_blob};
use crate::{Engine, EngineError};

const BLOB_ID_CHARS: usize = 64;

struct Packer<'a> {
    store: &'a Store,
    catalog: &'a Catalog,
    path: &'a Path,
    file: BufWriter<File>,
    /// Only a blob that something in the archive names is sent, which keeps environments out of it.
    named: HashSet<BlobId>,
    sent: HashSet<BlobId>,
}

impl Engine {
    /// Returns the size. The file has its name only once it is whole and on disk.
    pub(super) async fn pack(&self, root: &SessionId, path: &Path) -> Result<u64, EngineError> {
        let draft = &path.with_extension("part");
        let create = async {
            tokio::fs::create_dir_all(path.parent().unwrap_or(path)).await?;
            File::create(draft).await
        };
        let file = BufWriter::new(create.await.map_err(file_failed(draft))?);
        let (named, sent) = Default::default();
        let (store, catalog) = (&self.store, &self.catalog);
        let mut packer = Packer { store, catalog, path: draft, file, named, sent };
        packer.write(Entry::Archive { version: archive::VERSION }, &[]).await?;
        packer.session(root).await?;
        for agent in self.store.addresses(root).await?.iter().rev() {
            packer.session(&agent.session_id).await?;
        }
        packer.write(Entry::End, &[]).await?;
        let finish = async {
            packer.file.flush().await?;
            packer.file.get_ref().sync_all().await?;
            tokio::fs::rename(draft, path).await?;
            Ok(tokio::fs::metadata(path).await?.len())
        };
        finish.await.map_err(file_failed(draft))
    }
}

impl Packer<'_> {
    async fn session(&mut self, id: &SessionId) -> Result<(), EngineError> {
        let mut state = Log::load(self.store, id, u64::MAX).await?.state().clone();
        let seen_seq = self.store.seen(id).await?.map_or(0, |(seq, _)| seq);
        let entry = Entry::Session {
            is_seen: seen_seq >= state.session.last_turn_seq,
            has_provider: self.catalog.provider_of(&state.session.model).is_some(),
        };
        state.strip_for_transfer();
        self.write_json(entry, &serde_json::to_vec(&state)?).await?;
        let mut seq = 0;
        while seq < state.session.last_seq {
            let page = self.store.events(id, Cursor::After(seq), limits::PAGE_ITEMS).await?;
            seq = page.last().ok_or_else(|| EngineError::no_session(id))?.seq;
            // A hook that was still running may have ended since.
            for row in page.into_iter().filter(|row| row.seq <= state.session.last_seq) {
                self.event(id, row).await?;
            }
        }
        self.blobs(id).await?;
        self.prompts(id).await?;

        let (list, last_id) = self.store.checklist(&ChecklistId::Own(id.clone())).await?;
        if last_id > 0 {
            self.write(Entry::Checklist { last_id }, &serde_json::to_vec(&list)?).await?;
        }
        let place = DraftPlace::Session(id.clone());
        for (place, is_stashed) in [(place.clone(), false), (place.stash(), true)] {
            let draft = self.store.draft(&place).await?;
            if !draft.text.is_empty() {
                self.write(Entry::Draft { is_stashed }, &serde_json::to_vec(&draft)?).await?;
            }
        }
        Ok(())
    }

    async fn event(&mut self, id: &SessionId, row: EventRow) -> Result<(), EngineError> {
        let mut record = Record::from_row(&row)?;
        record.strip_for_transfer();
        if let Some(snapshot) = record.snapshot_mut() {
            let mut state: State =
                serde_json::from_slice(&needed_blob(self.store, id, snapshot).await?)?;
            state.strip_for_transfer();
            let stripped = Blob::new(serde_json::to_vec(&state)?);
            self.write_json(Entry::Blob { seq: row.seq }, stripped.data()).await?;
            self.sent.insert(stripped.id().clone());
            snapshot.clone_from(stripped.id());
        }
        let EventRow { seq, time_ms, version, payload, .. } =
            record.to_row(row.seq, row.time_ms)?;
        self.write_json(Entry::Event { seq, time_ms, version }, payload.as_bytes()).await
    }

    async fn blobs(&mut self, session: &SessionId) -> Result<(), EngineError> {
        let mut after = String::new();
        loop {
            let page = self.store.blobs_of(session, &after).await?;
            let Some((last, _)) = page.last() else { return Ok(()) };
            after = last.to_string();
            for (id, seq) in page {
                if self.sent.contains(&id) {
                    self.write(Entry::SharedBlob { id, seq }, &[]).await?;
                } else if self.named.contains(&id) {
                    let data = needed_blob(self.store, session, &id).await?;
                    self.write(Entry::Blob { seq }, &data).await?;
                    self.sent.insert(id);
                }
            }
        }
    }

    async fn prompts(&mut self, session: &SessionId) -> Result<(), EngineError> {
        let mut after = None;
        loop {
            let page = self.store.prompts_of(session, after.as_deref()).await?;
            let Some((last, _)) = page.last() else { return Ok(()) };
            after = Some(last.to_string());
            for (id, KnownPrompt { seq, content_hash }) in page {
                self.write(Entry::Prompt { id, seq, content_hash }, &[]).await?;
            }
        }
    }

    /// For a body that may name blobs.
    async fn write_json(&mut self, entry: Entry, json: &[u8]) -> Result<(), EngineError> {
        let strings = json.split(|byte| *byte == b'"').filter(|text| text.len() == BLOB_ID_CHARS);
        let ids = strings.filter(|text| text.iter().all(u8::is_ascii_hexdigit));
        self.named.extend(ids.map(|id| BlobId::from(&*String::from_utf8_lossy(id))));
        self.write(entry, json).await
    }

    async fn write(&mut self, entry: Entry, body: &[u8]) -> Result<(), EngineError> {
        archive::write(&mut self.file, entry, body).await.map_err(file_failed(self.path))
    }
}

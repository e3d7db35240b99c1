//! Keeps the files that a server has open as they are on disk.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_lsp::lsp_types::notification::{
    DidChangeTextDocument, DidChangeWatchedFiles, DidCloseTextDocument, DidOpenTextDocument,
    DidSaveTextDocument,
};
use bytes::Bytes;
use clauded_proto::SessionId;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};
use url::Url;

use super::server::Server;
use crate::built_in::blocking;
use crate::{ToolError, decode_text, load_file};

const OPEN_FILES: usize = 64;
const FILE_BYTES: u64 = 4 << 20;
/// Some servers say nothing of a file in which they find nothing.
const REPORT_WAIT: Duration = Duration::from_secs(8);
/// Some report on a file in several goes.
const QUIET: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Documents {
    open: HashMap<PathBuf, Document>,
    /// One count for all files, so that none repeats a version after it was closed.
    version: i64,
}

struct Document {
    hash: blake3::Hash,
    /// `None` if the server's text is not from the disk.
    stamp: Option<Stamp>,
    opened: Instant,
    used: Instant,
}

type Stamp = (u64, u64, i64, i64);

/// How `workspace/didChangeWatchedFiles` numbers them.
#[derive(Clone, Copy)]
enum Change {
    Created = 1,
    Deleted = 3,
}

impl Server {
    /// Opens the file, and brings all that are open up to date. Returns its text.
    pub(super) async fn show(&self, path: &Path) -> Result<String, ToolError> {
        let capabilities = self.ready().await?;
        self.refresh(&mut *self.documents.lock().await, path, &capabilities).await
    }

    /// From now on `session` hears what is wrong that was not before this edit. Returns when the
    /// server has reported on the file.
    pub(super) async fn check(
        &self,
        session: &SessionId,
        path: &Path,
        before: Option<Bytes>,
    ) -> Result<(), ToolError> {
        let capabilities = self.ready().await?;
        // Edits wait in line here, and those of one moment share one wait for a silent server.
        let began = Instant::now();
        let mut documents = self.documents.lock().await;
        match before {
            None => self.announce(path, Change::Created),
            Some(before) if before.len() as u64 > FILE_BYTES => return Ok(()),
            Some(_) if self.findings.borrow().is_watched(session, path) => {}
            Some(before) => {
                if !documents.open.contains_key(path) {
                    self.put(&mut documents, path, &decode_text(&before), None);
                }
                let opened = documents.open.get(path).map_or(began, |file| file.opened);
                self.reported(path, opened.min(began) + REPORT_WAIT).await;
            }
        }
        self.findings.send_modify(|findings| findings.watch(session, path));
        self.refresh(&mut documents, path, &capabilities).await?;
        drop(documents);
        self.reported(path, Instant::now() + REPORT_WAIT).await;
        Ok(())
    }

    async fn reported(&self, path: &Path, deadline: Instant) {
        let mut findings = self.findings.subscribe();
        if !findings.borrow_and_update().is_awaited(path) {
            return;
        }
        let _ =
            timeout_at(deadline, findings.wait_for(|findings| !findings.is_awaited(path))).await;
        while let Ok(Ok(())) =
            timeout_at(deadline.min(Instant::now() + QUIET), findings.changed()).await
            && Instant::now() < deadline
        {}
    }

    async fn refresh(
        &self,
        documents: &mut Documents,
        wanted: &Path,
        capabilities: &Value,
    ) -> Result<String, ToolError> {
        let others = documents.open.iter().filter(|(path, _)| *path != wanted);
        let others: Vec<_> = others.map(|(path, file)| (path.clone(), file.stamp)).collect();
        let own = wanted.to_owned();
        let (changed, own) = blocking(move || {
            let changed = others.into_iter().filter(|(path, known)| stamp(path) != *known);
            let changed: Vec<_> = changed.map(|(path, _)| (load(&path).ok(), path)).collect();
            Ok((changed, load(&own)))
        })
        .await?;
        let loaded = own.as_ref().ok().cloned();
        for (loaded, path) in changed.into_iter().chain([(loaded, wanted.to_owned())]) {
            let Some((text, stamp)) = loaded else {
                self.close(documents, &path);
                continue;
            };
            let save = &capabilities["textDocumentSync"]["save"];
            if self.put(documents, &path, &text, stamp) && (*save == true || save.is_object()) {
                let mut params = json!({ "textDocument": { "uri": uri(&path) } });
                if save["includeText"] == true {
                    params["text"] = text.into();
                }
                self.notify::<DidSaveTextDocument>(params);
            }
        }
        Ok(own?.0)
    }

    /// Returns whether it changed a file that was open.
    fn put(
        &self,
        documents: &mut Documents,
        path: &Path,
        text: &str,
        stamp: Option<Stamp>,
    ) -> bool {
        let (hash, now) = (blake3::hash(text.as_bytes()), Instant::now());
        let earlier = documents.open.remove(path);
        let oldest = documents.open.iter().min_by_key(|(_, file)| file.used);
        if let Some((oldest, _)) = oldest.filter(|_| documents.open.len() >= OPEN_FILES) {
            self.close(documents, &oldest.clone());
        }
        let opened = earlier.as_ref().map_or(now, |file| file.opened);
        documents.open.insert(path.to_owned(), Document { hash, stamp, opened, used: now });
        if earlier.as_ref().is_some_and(|file| file.hash == hash) {
            return false;
        }
        documents.version += 1;
        self.findings.send_modify(|findings| findings.expect(path, documents.version));
        let mut file = json!({ "uri": uri(path), "version": documents.version });
        if earlier.is_some() {
            let params = json!({ "textDocument": file, "contentChanges": [{ "text": text }] });
            self.notify::<DidChangeTextDocument>(params);
        } else {
            (file["languageId"], file["text"]) =
                (self.wanted.config.language_of(path).into(), text.into());
            self.notify::<DidOpenTextDocument>(json!({ "textDocument": file }));
        }
        earlier.is_some()
    }

    fn close(&self, documents: &mut Documents, path: &Path) {
        if documents.open.remove(path).is_some() {
            self.findings.send_modify(|findings| findings.forget(path));
            self.notify::<DidCloseTextDocument>(json!({ "textDocument": { "uri": uri(path) } }));
            if !path.exists() {
                self.announce(path, Change::Deleted);
            }
        }
    }

    fn announce(&self, path: &Path, change: Change) {
        let changes = json!([{ "uri": uri(path), "type": change as u8 }]);
        self.notify::<DidChangeWatchedFiles>(json!({ "changes": changes }));
    }
}

pub(super) fn uri(path: &Path) -> String {
    Url::from_file_path(path).map(String::from).unwrap_or_default()
}

pub(super) fn path_of(uri: &Value) -> Option<PathBuf> {
    Url::parse(uri.as_str()?).ok().filter(|url| url.scheme() == "file")?.to_file_path().ok()
}

/// It blocks.
pub(super) fn load(path: &Path) -> Result<(String, Option<Stamp>), ToolError> {
    let refuse = |problem: &str| ToolError::Failed(format!("{} {problem}.", path.display()));
    let stamp = stamp(path);
    if stamp.is_some_and(|(_, size, ..)| size > FILE_BYTES) {
        return Err(refuse("is too large for a language server; use Grep"));
    }
    Ok((decode_text(&load_file(path)?.ok_or_else(|| refuse("does not exist"))?), stamp))
}

fn stamp(path: &Path) -> Option<Stamp> {
    let metadata = path.metadata().ok()?;
    Some((metadata.ino(), metadata.len(), metadata.ctime(), metadata.ctime_nsec()))
}

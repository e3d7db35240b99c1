//! Notes that a repository ships for an agent type, to start its user-scope memory from.

use clauded_proto::{ErrorCode, MemoryImportResponse, MemoryScope, TimeMs, limits};
use clauded_settings::read_text;
use serde_json::Value;

use super::format::Content;
use super::library::Library;
use super::shelf::Shelf;
use super::writing::{deletion, write_of};
use crate::EngineError;

struct Snapshot<'a> {
    agent: &'a str,
    source: Shelf,
    target: &'a Shelf,
    stamp: TimeMs,
}

impl Library<'_> {
    /// Fills a memory that has never had notes. Returns what the user should know, such as an offer.
    pub(super) async fn consider_snapshot(&self) -> Result<Vec<String>, EngineError> {
        let snapshot = match self.snapshot() {
            Ok(Some(snapshot)) => snapshot,
            Ok(None) => return Ok(Vec::new()),
            Err(error) => return Ok(vec![error.to_string()]),
        };
        let _writing = self.engine.memory.writing.lock().await;
        let (store, Snapshot { agent, target, .. }) = (&self.engine.store, &snapshot);
        let taken = store.snapshot_stamp(&target.key).await?;
        if taken >= Some(snapshot.stamp) {
            return Ok(Vec::new());
        }
        let is_empty = taken.is_none()
            && store.note_count(&[&target.key], false).await? == 0
            && self.files_of(Shelf::clone(target)).await.notes.is_empty();
        // These notes reach every project, so an untrusted one may not put them there.
        if is_empty && self.permissions.settings.is_trusted {
            return Ok(self.apply(&snapshot).await?.problems);
        }
        Ok(vec![format!(
            "This project has a newer snapshot of {agent}'s memory. `claudectl memory snapshot \
             {agent}` replaces all of its agent-user notes with it."
        )])
    }

    /// The notes that it replaces are deleted as the model's are, so they can be restored.
    pub(super) async fn take_snapshot(&self) -> Result<MemoryImportResponse, EngineError> {
        let snapshot = self.snapshot()?.ok_or_else(|| {
            let message = "this project has no .claude/agent-memory-snapshots/AGENT/snapshot.json \
                           for that agent type";
            EngineError::new(ErrorCode::NotFound, message)
        })?;
        let _writing = self.engine.memory.writing.lock().await;
        self.apply(&snapshot).await
    }

    fn snapshot(&self) -> Result<Option<Snapshot<'_>>, EngineError> {
        let target = self.shelves.iter().find(|shelf| shelf.scope == MemoryScope::AgentUser);
        let Some((target, agent)) = target.zip(self.agent.as_deref()) else { return Ok(None) };
        let checkout = &self.permissions.settings.project;
        let folder = checkout.join(".claude/agent-memory-snapshots").join(agent);
        let file = folder.join("snapshot.json");
        let Some(text) = read_text(&file)? else { return Ok(None) };
        let json: Value = serde_json::from_str(&text).unwrap_or_default();
        let stamp =
            json["updatedAt"].as_str().and_then(|time| time.parse::<jiff::Timestamp>().ok());
        let stamp = stamp.ok_or_else(|| {
            let example = r#"{"updatedAt": "2026-04-01T10:00:00Z"}"#;
            EngineError::invalid(format!("{} must hold a time, as in {example}", file.display()))
        })?;
        let source =
            Shelf { folder: Some(folder), boundary: Some(checkout.clone()), ..target.clone() };
        Ok(Some(Snapshot { agent, source, target, stamp: stamp.as_millisecond() }))
    }

    async fn apply(&self, snapshot: &Snapshot<'_>) -> Result<MemoryImportResponse, EngineError> {
        let (store, target) = (&self.engine.store, snapshot.target);
        let mut found = self.files_of(snapshot.source.clone()).await;
        found.notes.retain(|note| {
            let admitted = self.admit(target, &note.name, &Content::of(note));
            admitted
                .map_err(|error| found.problems.push(format!("{}.md: {error}", note.name)))
                .is_ok()
        });
        let mut old =
            self.notes_of(store.notes(&[&target.key], false, 0, limits::SCOPE_NOTES).await?);
        old.extend(self.files().await?.notes.into_iter().filter(|note| note.scope == target.scope));
        let deletions: Vec<_> = old.into_iter().map(|note| deletion(note, None)).collect();
        let writes: Vec<_> =
            deletions.iter().chain(&found.notes).map(|note| write_of(target, note)).collect();
        store.apply_snapshot(&target.key, snapshot.stamp, &writes).await?;
        Ok(MemoryImportResponse {
            saved: found.notes.len(),
            unchanged: 0,
            problems: found.problems,
        })
    }
}

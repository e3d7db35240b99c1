//! Notices which of the files that the model has seen are no longer as it saw them.

use std::collections::{BTreeSet, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clauded_proto::BlobId;
use clauded_store::Blob;
use dashmap::DashMap;

use super::versions::{Versions, digest};
use crate::briefing::Brief;
use crate::notes::{self, Note};
use crate::{Engine, blocking, now_ms};

const REMEMBERED_FILES: usize = 20_000;
/// A file system's clock is coarse, so a newer file could change again under the same stamp.
const SETTLED_SECONDS: i64 = 2;

/// The hashes of files, good for as long as their metadata stays. All sessions share them.
#[derive(Clone, Default)]
pub(crate) struct FileHashes(Arc<DashMap<Stamp, BlobId>>);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Stamp {
    device: u64,
    inode: u64,
    size: u64,
    /// Unlike the time of modification, no program can set this back.
    changed: (i64, i64),
}

impl Engine {
    /// The files stay as they were seen, so Edit still wants them read again. `shown` are not stale.
    pub(super) async fn changes_note(
        &self,
        brief: &Brief,
        shown: BTreeSet<PathBuf>,
    ) -> Option<Note> {
        if brief.unbriefed.prompts.is_empty() || brief.seen_files.is_empty() {
            return None;
        }
        let (seen, known) = (Arc::clone(&brief.seen_files), Arc::clone(&brief.known));
        let (hashes, daemon_home) = (self.file_hashes.clone(), self.home.root().to_owned());
        blocking(move || {
            let versions = Versions::new(&known, "changes");
            let told: HashSet<_> = versions.all("").flat_map(|marks| marks.split(' ')).collect();
            let (mut changes, mut marks) = (Vec::new(), Vec::new());
            // The output of a background command is expected to grow.
            let is_watched = |path: &Path| !shown.contains(path) && !path.starts_with(&daemon_home);
            for (path, hash) in seen.iter().filter(|(path, _)| is_watched(path)) {
                let stamp = Stamp::of(path);
                let mark = digest(&format!("{path:?} {hash} {stamp:?}"));
                let is_same =
                    || stamp.and_then(|stamp| hashes.of(path, stamp)).as_ref() == Some(hash);
                if !told.contains(&*mark) && !is_same() {
                    changes.push((path.as_path(), stamp.is_some()));
                    marks.push(mark);
                }
            }
            let key = Some(versions.next_key("", &marks.join(" ")));
            (!changes.is_empty()).then(|| Note { key, ..notes::files_changed(&changes) })
        })
        .await
    }
}

impl Stamp {
    fn of(path: &Path) -> Option<Self> {
        let file = path.symlink_metadata().ok()?;
        let changed = (file.ctime(), file.ctime_nsec());
        Some(Self { device: file.dev(), inode: file.ino(), size: file.len(), changed })
    }
}

impl FileHashes {
    fn of(&self, path: &Path, stamp: Stamp) -> Option<BlobId> {
        if let Some(hash) = self.0.get(&stamp) {
            return Some(hash.clone());
        }
        let is_settled = now_ms() / 1000 - stamp.changed.0 > SETTLED_SECONDS;
        let hash = Blob::new(clauded_tools::load_file(path).ok()??).id().clone();
        if is_settled && Stamp::of(path) == Some(stamp) {
            if self.0.len() >= REMEMBERED_FILES {
                self.0.clear();
            }
            self.0.insert(stamp, hash.clone());
        }
        Some(hash)
    }
}

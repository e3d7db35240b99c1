//! What the other program keeps beside a transcript: large results, and earlier versions of files.
//!
//! A transcript gives only a file's name. Its folder follows from where the transcript is now, so a
//! copy from another machine works, and no line can have any other file read.

use std::path::{Path, PathBuf};

use bytes::Bytes;

const FILE_BYTES: u64 = 16 << 20;

pub(super) struct SideFiles {
    results: PathBuf,
    checkpoints: Option<PathBuf>,
}

impl SideFiles {
    /// For `projects/NAME/ID.jsonl`, or an agent's file somewhere in `projects/NAME/ID/subagents`.
    pub(super) fn beside(transcript: &Path) -> Self {
        let agents = transcript.ancestors().find(|folder| folder.ends_with("subagents"));
        let own = transcript.with_extension("");
        let session = agents.and_then(Path::parent).unwrap_or(&own);
        let checkpoints = session.ancestors().nth(3).zip(session.file_name());
        Self {
            results: session.join("tool-results"),
            checkpoints: checkpoints.map(|(home, id)| home.join("file-history").join(id)),
        }
    }

    /// The whole of a result that `text` only points to. It blocks.
    pub(super) fn whole_result(&self, text: &str) -> Option<String> {
        let pointer = text.strip_prefix("<persisted-output>")?.trim_start().lines().next()?;
        let name = pointer.trim_end().rsplit(['/', '\\']).next()?;
        Some(String::from_utf8_lossy(&read(&self.results, name)?).into_owned())
    }

    /// It blocks.
    pub(super) fn checkpoint(&self, name: &str) -> Option<Bytes> {
        read(self.checkpoints.as_deref()?, name).map(Bytes::from)
    }
}

fn read(folder: &Path, name: &str) -> Option<Vec<u8>> {
    let path = folder.join(Path::new(name).file_name()?);
    path.symlink_metadata().ok().filter(|file| file.is_file() && file.len() <= FILE_BYTES)?;
    std::fs::read(path).ok()
}

//! Holds what a command prints, in bounded memory and bounded disk space.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::Lines;
use crate::paths::create_private_folder;

/// A spool that would grow past this keeps its start and its end.
pub(super) const SPOOL_BYTES: u64 = 8 << 20;
const KEPT_START_BYTES: u64 = 1 << 20;
const KEPT_END_BYTES: u64 = 2 << 20;
const MEMORY_BYTES: usize = 64 << 10;
/// How far a cut moves to fall between lines.
const CUT_SEARCH_BYTES: usize = 4096;
const LATEST_BYTES: usize = 2000;
const LATEST_LINES: usize = 10;

pub(super) struct Output {
    /// What is not in the spool yet.
    pending: Vec<u8>,
    pending_limit: usize,
    folder: PathBuf,
    spool: Option<Spool>,
    /// Why the spool can't be written. The command goes on, and only `latest` follows it.
    failure: Option<io::Error>,
    latest: Vec<u8>,
    /// A monitor's, which get all of it too.
    pub(super) lines: Option<Lines>,
}

impl Output {
    /// Moves to a nameless file in `folder` if it grows large.
    pub(super) fn in_memory(folder: &Path) -> Self {
        Self {
            pending: Vec::new(),
            pending_limit: MEMORY_BYTES,
            folder: folder.to_owned(),
            spool: None,
            failure: None,
            latest: Vec::new(),
            lines: None,
        }
    }

    /// Writes everything at once to a file that others may read meanwhile.
    pub(super) async fn in_file(path: PathBuf) -> io::Result<Self> {
        let mut output = Self::in_memory(path.parent().unwrap_or(&path));
        tokio::task::spawn_blocking(move || {
            create_private_folder(&output.folder)?;
            output.spool = Some(Spool::new(File::create_new(path)?));
            output.pending_limit = 0;
            Ok(output)
        })
        .await?
    }

    pub(super) async fn push(&mut self, bytes: &[u8]) {
        self.lines.iter().for_each(|lines| lines.push(bytes));
        self.latest.extend_from_slice(&bytes[bytes.len().saturating_sub(LATEST_BYTES)..]);
        self.latest.drain(..self.latest.len().saturating_sub(LATEST_BYTES));
        if self.failure.is_none() {
            self.pending.extend_from_slice(bytes);
            if self.pending.len() > self.pending_limit {
                self.failure = self.spill().await.err();
            }
        }
    }

    pub(super) fn latest_lines(&self) -> String {
        let text = String::from_utf8_lossy(&self.latest[character_start(&self.latest)..]);
        let lines: Vec<_> = text.lines().collect();
        lines[lines.len().saturating_sub(LATEST_LINES)..].join("\n")
    }

    /// All that is held of a command that still runs.
    pub(super) async fn so_far(&mut self) -> io::Result<String> {
        if let Some(error) = &self.failure {
            return Err(error.kind().into());
        }
        let mut bytes = Vec::new();
        if let Some(spool) = &self.spool {
            let copy = Spool { file: spool.file.try_clone()?, ..*spool };
            bytes = tokio::task::spawn_blocking(move || copy.read(0, copy.length)).await??;
        }
        bytes.extend_from_slice(&self.pending);
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// A sentence on what is missing, if anything is.
    pub(super) fn loss(&self) -> Option<String> {
        if let Some(error) = &self.failure {
            return Some(format!(
                "Later output was lost, because it could not be stored: {error}."
            ));
        }
        let dropped = self.spool.as_ref()?.dropped;
        (dropped > 0)
            .then(|| format!("{dropped} bytes were dropped from the middle of its output."))
    }

    pub(super) async fn into_text(mut self) -> String {
        let mut bytes = Vec::new();
        if let Some(spool) = self.spool.take() {
            let read = tokio::task::spawn_blocking(move || spool.read(0, spool.length));
            match read.await.map_err(io::Error::from).flatten() {
                Ok(spooled) => bytes = spooled,
                Err(error) => self.failure = Some(error),
            }
        }
        bytes.append(&mut self.pending);
        let mut text = String::from_utf8_lossy(&bytes).into_owned();
        if let Some(loss) = self.loss() {
            text += &format!("\n[{loss} These were the last lines:]\n{}", self.latest_lines());
        }
        text
    }

    async fn spill(&mut self) -> io::Result<()> {
        let (mut spool, folder) = (self.spool.take(), self.folder.clone());
        let mut pending = std::mem::take(&mut self.pending);
        let write = tokio::task::spawn_blocking(move || {
            let mut append = || -> io::Result<()> {
                let spool = match &mut spool {
                    Some(spool) => spool,
                    None => {
                        create_private_folder(&folder)?;
                        spool.insert(Spool::new(tempfile::tempfile_in(&folder)?))
                    }
                };
                spool.append(&pending)?;
                pending = Vec::new();
                Ok(())
            };
            (append(), spool, pending)
        });
        let result;
        (result, self.spool, self.pending) = write.await?;
        result
    }
}

/// A file of plain text at every size: the start, a line on what was dropped, and the latest part.
struct Spool {
    file: File,
    length: u64,
    dropped: u64,
    /// Where the line on dropped output starts and ends.
    gap: Option<(u64, u64)>,
}

impl Spool {
    fn new(file: File) -> Self {
        Self { file, length: 0, dropped: 0, gap: None }
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        // Only a spool that is nearly full has a middle to drop.
        for piece in bytes.chunks(KEPT_START_BYTES as usize) {
            if self.length + piece.len() as u64 > SPOOL_BYTES {
                self.drop_middle()?;
            }
            self.file.write_all_at(piece, self.length)?;
            self.length += piece.len() as u64;
        }
        Ok(())
    }

    fn drop_middle(&mut self) -> io::Result<()> {
        let (gap_start, gap_end) = match self.gap {
            Some(gap) => gap,
            None => self.cut_after(KEPT_START_BYTES).map(|cut| (cut, cut))?,
        };
        let kept_from = self.cut_after(self.length.saturating_sub(KEPT_END_BYTES).max(gap_end))?;
        self.dropped += kept_from - gap_end;
        let notice = format!("\n[{} bytes of output were dropped here.]\n", self.dropped);
        self.file.write_all_at(notice.as_bytes(), gap_start)?;

        let mut end = gap_start + notice.len() as u64;
        self.gap = Some((gap_start, end));
        for from in (kept_from..self.length).step_by(MEMORY_BYTES) {
            let chunk = self.read(from, MEMORY_BYTES as u64)?;
            self.file.write_all_at(&chunk, end)?;
            end += chunk.len() as u64;
        }
        self.length = end;
        self.file.set_len(end)
    }

    /// The start of the next line, or of the next character if the line is long.
    fn cut_after(&self, position: u64) -> io::Result<u64> {
        let bytes = self.read(position, CUT_SEARCH_BYTES as u64)?;
        let line_start = memchr::memchr(b'\n', &bytes).map(|end| end + 1);
        Ok(position + line_start.unwrap_or_else(|| character_start(&bytes)) as u64)
    }

    fn read(&self, from: u64, most: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; most.min(self.length.saturating_sub(from)) as usize];
        self.file.read_exact_at(&mut bytes, from)?;
        Ok(bytes)
    }
}

/// How many bytes at the start are the rest of a UTF-8 character that began earlier.
fn character_start(bytes: &[u8]) -> usize {
    bytes.iter().take(3).take_while(|&&byte| byte & 0xC0 == 0x80).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A command that is moved to the background brings all of its output at once.
    #[tokio::test]
    async fn one_piece_that_is_larger_than_the_spool_keeps_its_start_and_end() {
        let folder = tempfile::tempdir().unwrap();
        let mut output = Output::in_file(folder.path().join("log")).await.unwrap();
        output.push(format!("first\n{}last\n", "line\n".repeat(4 << 20)).as_bytes()).await;
        let text = std::fs::read_to_string(folder.path().join("log")).unwrap();
        assert!(text.starts_with("first\nline\n") && text.ends_with("line\nlast\n"));
        assert!(text.len() as u64 <= SPOOL_BYTES && !text.contains('\0'));
    }
}

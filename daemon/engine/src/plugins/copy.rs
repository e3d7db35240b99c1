//! Copies a plugin's files, so that what is installed depends on nothing outside it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use clauded_store::content_hash;

pub(super) const ENTRIES: usize = 20_000;
pub(super) const BYTES: u64 = 256 << 20;
const DIGEST_CHARS: usize = 16;
const REPORTED_LINKS: usize = 20;

pub(super) struct Copied {
    /// Of the names, contents and modes.
    pub(super) digest: String,
    /// For the user.
    pub(super) skipped: Vec<String>,
}

struct Copier<'a> {
    boundary: &'a Path,
    daemon_home: &'a Path,
    target: &'a Path,
    /// The folders that are being copied, each inside the one before.
    open: Vec<PathBuf>,
    /// A line for each entry.
    index: Vec<String>,
    bytes: u64,
    skipped: Vec<String>,
}

/// A link that stays within `boundary` becomes a copy of its target, and any other is left out.
pub(super) fn tree(
    root: &Path,
    boundary: &Path,
    target: &Path,
    daemon_home: &Path,
) -> io::Result<Copied> {
    let (open, index, skipped) = Default::default();
    let mut copier = Copier { boundary, daemon_home, target, open, index, bytes: 0, skipped };
    copier.folder(root, Path::new(""))?;
    copier.skipped.truncate(REPORTED_LINKS);
    let hash = content_hash(copier.index.join("\0").as_bytes());
    Ok(Copied {
        digest: hash.as_str().chars().take(DIGEST_CHARS).collect(),
        skipped: copier.skipped,
    })
}

impl Copier<'_> {
    fn folder(&mut self, from: &Path, name: &Path) -> io::Result<()> {
        fs::create_dir_all(self.target.join(name))?;
        self.open.push(from.to_owned());
        let mut entries = from.read_dir()?.take(ENTRIES + 1).collect::<io::Result<Vec<_>>>()?;
        entries.sort_by_key(fs::DirEntry::file_name);
        for entry in entries.iter().filter(|entry| entry.file_name() != ".git") {
            let name = name.join(entry.file_name());
            let resolved = entry.path().canonicalize().ok().filter(|path| self.may_copy(path));
            self.index.push(name.display().to_string());
            match resolved {
                _ if self.index.len() > 2 * ENTRIES => return Err(too_large()),
                Some(path) if path.is_dir() => self.folder(&path, &name)?,
                Some(path) if path.is_file() => self.file(&path, &name)?,
                _ => self.skipped.push(format!(
                    "{} is left out: it is no plain file, or a link that leads out or in a circle",
                    name.display()
                )),
            }
        }
        self.open.pop();
        File::open(self.target.join(name))?.sync_all()
    }

    fn may_copy(&self, path: &Path) -> bool {
        let is_daemons =
            path.starts_with(self.daemon_home) && !self.boundary.starts_with(self.daemon_home);
        let inside = path.strip_prefix(self.boundary);
        inside.is_ok_and(|inside| inside.iter().all(|part| part != ".git"))
            && !is_daemons
            && !self.open.iter().any(|open| open.starts_with(path))
    }

    fn file(&mut self, from: &Path, name: &Path) -> io::Result<()> {
        let metadata = from.metadata()?;
        self.bytes += metadata.len();
        if self.bytes > BYTES {
            return Err(too_large());
        }
        let mode = if metadata.permissions().mode() & 0o111 == 0 { 0o644 } else { 0o755 };
        let content = fs::read(from)?;
        self.index.push(format!("{mode} {}", content_hash(&content)));
        let mut copy =
            File::options().write(true).create_new(true).mode(mode).open(self.target.join(name))?;
        copy.write_all(&content)?;
        copy.sync_all()
    }
}

pub(super) fn too_large() -> io::Error {
    io::Error::other(format!("a plugin may have {ENTRIES} files and {} MiB", BYTES >> 20))
}

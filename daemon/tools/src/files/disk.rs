//! Loads and saves regular files. A save changes the content and nothing else, or fails whole.

use std::fs::{File, Metadata, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use bytes::Bytes;
use clauded_proto::BlobId;
use tempfile::NamedTempFile;

use crate::{ToolError, paths};

/// The largest file that is loaded whole, which hashing and changing need.
pub(super) const WHOLE_FILE_BYTES: u64 = 64 << 20;
/// The kernel's limit on a list of extended attributes, and on one value.
const ATTRIBUTE_BYTES: usize = 64 << 10;

pub(super) fn hash(bytes: &[u8]) -> BlobId {
    blake3::hash(bytes).to_hex().as_str().into()
}

/// Opens a regular file and gives its size. `None` if nothing is there.
pub(super) fn open(resolved: &Path) -> Result<Option<(File, u64)>, ToolError> {
    paths::check_still_resolved(resolved)?;
    let shown = resolved.display();
    // Merely opening a device or a FIFO can block or act, so the type is checked first.
    match resolved.symlink_metadata() {
        Ok(metadata) if metadata.is_file() => {
            let file = open_existing(resolved, false).map_err(failed("open", resolved))?;
            Ok(Some((file, metadata.len())))
        }
        Ok(metadata) if metadata.is_dir() => Err(ToolError::Failed(format!(
            "{shown} is a directory. List its files with Glob, or with `ls` in Bash."
        ))),
        Ok(_) => Err(ToolError::Failed(format!(
            "{shown} is a pipe, a socket or a device, and not a regular file."
        ))),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(failed("open", resolved)(error)),
    }
}

/// The whole content, or `None` if nothing is there.
pub(super) fn load(resolved: &Path) -> Result<Option<Bytes>, ToolError> {
    let Some((file, size)) = open(resolved)? else { return Ok(None) };
    read_whole(&file, size).map_err(failed("load", resolved)).map(Some)
}

pub(super) fn read_whole(file: &File, size: u64) -> io::Result<Bytes> {
    if size <= WHOLE_FILE_BYTES {
        // The size is only a hint: the file may grow, and those in /proc claim to be empty.
        let mut bytes = Vec::with_capacity(size as usize + 1);
        if file.take(WHOLE_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 <= WHOLE_FILE_BYTES {
            return Ok(bytes.into());
        }
    }
    let limit = WHOLE_FILE_BYTES >> 20;
    Err(io::Error::other(format!("it is over the limit of {limit} MiB; use Bash for it")))
}

/// A rename would get around the file's own permissions, and so would running as root.
pub(super) fn check_writable(resolved: &Path) -> Result<(), ToolError> {
    let metadata = resolved.symlink_metadata().map_err(failed("open", resolved))?;
    let is_allowed = rustix::fs::access(resolved, rustix::fs::Access::WRITE_OK).is_ok();
    if metadata.permissions().readonly() || !is_allowed {
        return Err(ToolError::Failed(format!(
            "{} is read-only. That may be on purpose, so ask the user before making it writable.",
            resolved.display()
        )));
    }
    Ok(())
}

/// `before` is the present content, or `None` if the file is new.
pub(super) fn save(resolved: &Path, before: Option<&[u8]>, after: &[u8]) -> Result<(), ToolError> {
    let saved = match before {
        Some(before) => overwrite(resolved, before, after),
        None => create(resolved, after),
    };
    saved.map_err(failed("write", resolved))
}

pub(super) fn remove(resolved: &Path) -> Result<(), ToolError> {
    std::fs::remove_file(resolved).map_err(failed("remove", resolved))?;
    sync_directory(resolved);
    Ok(())
}

pub(super) fn failed(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> ToolError {
    move |error| ToolError::Failed(format!("Could not {verb} {}: {error}.", path.display()))
}

fn create(path: &Path, content: &[u8]) -> io::Result<()> {
    std::fs::create_dir_all(directory_of(path))?;
    let mut draft = draft_beside(path, 0o666)?;
    fill(&mut draft, content)?;
    draft.persist_noclobber(path)?;
    sync_directory(path);
    Ok(())
}

fn overwrite(path: &Path, before: &[u8], after: &[u8]) -> io::Result<()> {
    let file = open_existing(path, true)?;
    let metadata = file.metadata()?;
    // A rename is atomic, but it would part the file from its other names. It is also impossible
    // for someone else's file, in a closed directory, and onto a mount point.
    if metadata.nlink() == 1
        && let Ok(mut draft) = draft_beside(path, 0o600)
    {
        fill(&mut draft, after)?;
        if copy_attributes(&file, &metadata, draft.as_file()).is_ok() && draft.persist(path).is_ok()
        {
            sync_directory(path);
            return Ok(());
        }
    }
    write_in_place(&file, before, after)
}

fn write_in_place(file: &File, before: &[u8], after: &[u8]) -> io::Result<()> {
    let (overlap, growth) = after.split_at(before.len().min(after.len()));
    // Growing comes first, so a full disk shows before any old byte is lost.
    if let Err(error) = file.write_all_at(growth, overlap.len() as u64) {
        file.set_len(before.len() as u64)?;
        return Err(error);
    }
    let write = |start: &[u8], length: usize| {
        file.write_all_at(start, 0)?;
        file.set_len(length as u64)?;
        file.sync_all()
    };
    write(overlap, after.len()).map_err(|error| match write(before, before.len()) {
        Ok(()) => error,
        Err(_) => io::Error::other(format!("{error}, and the file may now be partly written")),
    })
}

fn open_existing(path: &Path, for_writing: bool) -> io::Result<File> {
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK | libc::O_NOCTTY;
    File::options().read(true).write(for_writing).custom_flags(flags).open(path)
}

fn draft_beside(path: &Path, mode: u32) -> io::Result<NamedTempFile> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".clauded-").suffix(".tmp").permissions(Permissions::from_mode(mode));
    builder.tempfile_in(directory_of(path))
}

fn fill(draft: &mut NamedTempFile, content: &[u8]) -> io::Result<()> {
    draft.as_file_mut().write_all(content)?;
    draft.as_file().sync_all()
}

/// Owner, mode, and extended attributes, which hold access lists and security labels.
fn copy_attributes(from: &File, metadata: &Metadata, to: &File) -> io::Result<()> {
    std::os::unix::fs::fchown(to, Some(metadata.uid()), Some(metadata.gid()))?;
    let (mut names, mut value) = (vec![0; ATTRIBUTE_BYTES], vec![0; ATTRIBUTE_BYTES]);
    // Some file systems have no such attributes.
    let length = rustix::fs::flistxattr(from, &mut names[..]).unwrap_or(0);
    for name in names[..length].split(|&byte| byte == 0).filter(|name| !name.is_empty()) {
        let length = rustix::fs::fgetxattr(from, name, &mut value[..])?;
        rustix::fs::fsetxattr(to, name, &value[..length], rustix::fs::XattrFlags::empty())?;
    }
    to.set_permissions(metadata.permissions())
}

/// The change is made by now, so a file system that can't sync a directory is no failure.
fn sync_directory(path: &Path) {
    let _ = File::open(directory_of(path)).and_then(|directory| directory.sync_all());
}

fn directory_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

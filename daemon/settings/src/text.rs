//! Reading and writing small text files, and the numbers in them.

use std::io::{self, Read, Write};
use std::path::Path;

use encoding_rs::UTF_8;
use serde_json::Value;

use crate::SettingsError;

/// Far above any settings or instruction file that a person wrote.
pub(crate) const MOST_MIB: u64 = 1;

/// Replaces a file in one step, with mode 0600.
pub fn write_private(path: &Path, content: &str) -> Result<(), SettingsError> {
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        file.write_all(content.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(())
    };
    write().map_err(|source| SettingsError::File { path: path.to_owned(), source })
}

/// The file's text without a byte order mark, or `None` if there is no such file. Bytes that are
/// not text become U+FFFD.
pub fn read_text(path: &Path) -> Result<Option<String>, SettingsError> {
    Ok(read_bytes(path, MOST_MIB)?.map(|bytes| UTF_8.decode(&bytes).0.into_owned()))
}

/// Likewise, but such bytes are an error: a rule that has lost a character would match nothing.
pub(crate) fn read_exact_text(path: &Path, mib: u64) -> Result<Option<String>, SettingsError> {
    read_bytes(path, mib)?.map(|bytes| decode_exactly(path, &bytes)).transpose()
}

pub(crate) fn decode_exactly(path: &Path, bytes: &[u8]) -> Result<String, SettingsError> {
    let (text, _, is_lossy) = UTF_8.decode(bytes);
    if is_lossy {
        let line = 1 + text.lines().take_while(|line| !line.contains('\u{fffd}')).count();
        let cause = format!("line {line} is not UTF-8; save the file as UTF-8");
        return Err(SettingsError::Invalid { path: path.to_owned(), cause });
    }
    Ok(text.into_owned())
}

/// People quote numbers, and programs write them with a point.
pub(crate) fn whole_number(value: &Value) -> Option<u64> {
    let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok())?;
    (number >= 0.0 && number.fract() == 0.0).then_some(number as u64)
}

fn read_bytes(path: &Path, mib: u64) -> Result<Option<Vec<u8>>, SettingsError> {
    let read = || {
        // Opening a FIFO would wait for ever.
        if !std::fs::metadata(path)?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let mut bytes = Vec::new();
        if std::fs::File::open(path)?.take((mib << 20) + 1).read_to_end(&mut bytes)? as u64
            > (mib << 20)
        {
            return Err(io::Error::other(format!("it is larger than {mib} MiB")));
        }
        Ok(bytes)
    };
    match read() {
        Ok(bytes) => Ok(Some(bytes)),
        Err(error)
            if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) =>
        {
            Ok(None)
        }
        Err(source) => Err(SettingsError::File { path: path.to_owned(), source }),
    }
}

//! Changes a settings file, and leaves all else in it as the user wrote it.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use jsonc_parser::cst::{CstInputValue, CstObject, CstRootNode};

use super::document::Document;
use crate::SettingsError;
use crate::text::decode_exactly;

const BOM: &str = "\u{feff}";
const LOCAL_FILE: &str = "settings.local.json";
const LINK_HOPS: usize = 40;

/// Saving is rare, so one lock serves every file under all of its names.
static SAVING: Mutex<()> = Mutex::new(());

/// `within` is the directory that a link must not lead out of.
pub fn save_allow_rules(
    path: &Path,
    rules: &[String],
    within: Option<&Path>,
) -> Result<(), SettingsError> {
    edit(path, within, |document, root| {
        let list = root.object_value_or_set("permissions").array_value_or_create("allow");
        let list = list.ok_or("`permissions.allow` must be a list")?;
        let entries = || document.entries.iter().filter(|entry| entry.key == "permissions.allow");
        for rule in rules.iter().filter(|rule| !entries().any(|entry| entry.value == ***rule)) {
            list.append(rule.as_str().into());
        }
        list.ensure_multiline();
        Ok(())
    })
}

/// For a key at the top level.
pub fn save_text(
    path: &Path,
    key: &str,
    value: &str,
    within: Option<&Path>,
) -> Result<(), SettingsError> {
    edit(path, within, |_, root| {
        set(root, key, value.into());
        Ok(())
    })
}

pub fn save_plugin_switch(path: &Path, id: &str, is_on: bool) -> Result<(), SettingsError> {
    edit(path, None, |_, root| {
        set(&root.object_value_or_set("enabledPlugins"), id, is_on.into());
        Ok(())
    })
}

fn set(object: &CstObject, key: &str, value: CstInputValue) {
    match object.get(key) {
        Some(property) => property.set_value(value),
        None => drop(object.append(key, value)),
    }
}

/// Writes a whole file. `within` is the directory that a link must not lead out of.
pub fn save_file(path: &Path, text: &str, within: Option<&Path>) -> Result<(), SettingsError> {
    let saved = target_of(path, within).and_then(|target| replace(&target, text));
    saved.map_err(|source| SettingsError::File { path: path.to_owned(), source })
}

/// A link stays, and its target changes.
fn edit(
    path: &Path,
    within: Option<&Path>,
    change: impl FnOnce(&Document, &CstObject) -> Result<(), &'static str>,
) -> Result<(), SettingsError> {
    edit_json(path, within, |root| Ok(change(&Document::parse(&root.to_string())?, root)?))
}

/// Likewise, for a file that holds no settings.
pub(crate) fn edit_json(
    path: &Path,
    within: Option<&Path>,
    change: impl FnOnce(&CstObject) -> Result<(), String>,
) -> Result<(), SettingsError> {
    let _saving = SAVING.lock().unwrap_or_else(PoisonError::into_inner);
    let failed = |source| SettingsError::File { path: path.to_owned(), source };
    let invalid = |cause: String| SettingsError::Invalid { path: path.to_owned(), cause };
    let target = target_of(path, within).map_err(failed)?;
    let saved = match std::fs::read(&target) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        read => read.map_err(failed)?,
    };
    let text = decode_exactly(path, &saved)?;
    // The mark stays, though UTF-16 is saved as UTF-8.
    let mark = encoding_rs::Encoding::for_bom(&saved).map_or("", |_| BOM);

    let root = CstRootNode::parse(&text, &Default::default())
        .map_err(|error| invalid(error.to_string()))?;
    let object =
        root.object_value_or_create().ok_or_else(|| invalid("it must hold an object".into()))?;
    change(&object).map_err(invalid)?;
    if !target.exists() && target.ends_with(LOCAL_FILE) {
        keep_out_of_git(&target);
    }
    replace(&target, &format!("{mark}{root}")).map_err(failed)
}

/// An ignore file that is there already is the user's, and stays as it is.
fn keep_out_of_git(local: &Path) {
    if let Ok(mut file) = std::fs::File::create_new(local.with_file_name(".gitignore")) {
        let _ = write!(file, "/.gitignore\n/{LOCAL_FILE}\n");
    }
}

fn target_of(path: &Path, within: Option<&Path>) -> io::Result<PathBuf> {
    let mut target = path.to_owned();
    for _ in 0..LINK_HOPS {
        let Ok(link) = target.read_link() else { break };
        target = target.with_file_name(link);
    }
    let existing = target.ancestors().find_map(|part| part.canonicalize().ok());
    let climbs =
        target.components().any(|part| part == std::path::Component::ParentDir) && !target.exists();
    if within.is_some_and(|root| climbs || !existing.is_some_and(|found| found.starts_with(root))) {
        return Err(io::Error::other("it links out of a project that is not trusted"));
    }
    std::fs::create_dir_all(target.parent().unwrap_or(&target))?;
    Ok(target)
}

fn replace(target: &Path, text: &str) -> io::Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(target.parent().unwrap_or(target))?;
    draft.write_all(text.as_bytes())?;
    if let Ok(metadata) = target.metadata() {
        if metadata.permissions().readonly() {
            return Err(io::Error::other("it is read-only"));
        }
        draft.as_file().set_permissions(metadata.permissions())?;
    }
    draft.as_file().sync_all()?;
    draft.persist(target)?;
    Ok(())
}

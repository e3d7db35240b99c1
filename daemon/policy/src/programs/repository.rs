//! Checks that a git command which only reads can't be made to run a program by its repository.
//!
//! The user's own and the system's configuration are trusted. Whatever can't be read counts
//! against the repository.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::rules::wildcard_matches;
use crate::{FileKind, Files, Policy, Stamp, Step};

/// The settings through which `status`, `diff`, `log` and their like start a program.
const RUNNING_KEYS: &str = "core.alternaterefscommand core.fsmonitor core.pager diff.external \
    diff.*.command diff.*.textconv extensions.partialclone filter.*.clean filter.*.process \
    filter.*.smudge gpg.*command gpg.*program hook.*.command merge.*.driver pager.* \
    remote.*.partialclonefilter remote.*.promisor trailer.*.cmd trailer.*.command";
/// How many files are read at most, includes and submodules together.
const MAX_FILES: usize = 400;
const GITLINK_MODE: u32 = 0o160_000;

struct Check<'a> {
    files: &'a dyn Files,
    home: Option<&'a Path>,
    files_left: usize,
    may_change: bool,
}

/// A sound one, whose settings name no program.
struct Repository {
    git_dir: PathBuf,
    common: PathBuf,
    settings: Vec<(String, String)>,
}

/// A file in git's index.
pub(crate) struct Tracked {
    /// From the top of the work tree.
    pub(crate) path: PathBuf,
    pub(crate) stamp: Stamp,
    is_submodule: bool,
}

/// `directory` has its links resolved. `may_change` says that the command also writes files,
/// which could make a bare repository of the directory or change an included file.
pub(crate) fn runs_nothing_configured(
    policy: &Policy<'_>,
    directory: &Path,
    may_change: bool,
) -> bool {
    if ["GIT_DIR", "GIT_COMMON_DIR", "GIT_INDEX_FILE"]
        .iter()
        .any(|name| policy.env.contains_key(*name))
    {
        return false;
    }
    let mut check =
        Check { files: policy.files, home: policy.home(), files_left: MAX_FILES, may_change };
    for top in directory.ancestors() {
        if check.exists(&top.join(".git")) {
            return check.work_tree(top).is_some();
        }
        // A clone can bring a bare repository along, with any configuration.
        if check.exists(&top.join("HEAD")) || may_change {
            return false;
        }
    }
    true
}

/// Whether the repository's own configuration names no program. Its submodules are not looked at.
pub fn configures_no_program(files: &dyn Files, home: Option<&Path>, top: &Path) -> bool {
    Check { files, home, files_left: MAX_FILES, may_change: false }.repository(top).is_some()
}

/// The files in the index of the work tree at `top`. `None` if it can't be read.
pub(crate) fn tracked_files(files: &dyn Files, top: &Path) -> Option<Vec<Tracked>> {
    let mut check = Check { files, home: None, files_left: MAX_FILES, may_change: false };
    let (git_dir, common) = check.git_dirs(top)?;
    let settings = check.text(&common.join("config")).and_then(|text| parse_config(&text));
    check.index(&git_dir, &settings.unwrap_or_default())
}

impl Check<'_> {
    /// The work tree's own, and the one that it shares with others.
    fn git_dirs(&mut self, top: &Path) -> Option<(PathBuf, PathBuf)> {
        let mut git_dir = self.files.resolve(&top.join(".git"))?;
        if self.files.kind(&git_dir)? == FileKind::File {
            git_dir = top.join(self.text(&git_dir)?.strip_prefix("gitdir: ")?.trim_end());
        }
        let common = match self.exists(&git_dir.join("commondir")) {
            true => git_dir.join(self.text(&git_dir.join("commondir"))?.trim_end()),
            false => git_dir.clone(),
        };
        Some((git_dir, common))
    }

    fn index(&self, git_dir: &Path, settings: &[(String, String)]) -> Option<Vec<Tracked>> {
        let index = git_dir.join("index");
        if !self.exists(&index) {
            return Some(Vec::new());
        }
        let is_sha256 = settings
            .iter()
            .any(|(key, value)| key == "extensions.objectformat" && value == "sha256");
        parse_index(&self.files.read(&index)?, if is_sha256 { 32 } else { 20 })
    }

    fn repository(&mut self, top: &Path) -> Option<Repository> {
        let (git_dir, common) = self.git_dirs(top)?;
        // git would pass over a broken repository and look for another.
        let head = self.text(&git_dir.join("HEAD"))?;
        let is_hash =
            head.get(..40).is_some_and(|start| start.bytes().all(|byte| byte.is_ascii_hexdigit()));
        let is_directory = |name| self.kind(&common.join(name)) == Some(FileKind::Directory);
        ((is_hash || head.starts_with("ref: refs/"))
            && is_directory("objects")
            && is_directory("refs"))
        .then_some(())?;

        let mut settings = self.settings(&common.join("config"))?;
        settings.extend(self.settings(&git_dir.join("config.worktree"))?);
        Some(Repository { git_dir, common, settings })
    }

    fn work_tree(&mut self, top: &Path) -> Option<()> {
        let Repository { git_dir, common, settings } = self.repository(top)?;
        let values = |key: &'static str| {
            settings.iter().filter(move |(name, _)| name == key).map(|(_, value)| value)
        };
        let is_top = |path: &String| self.files.resolve(&common.join(path)).as_deref() == Some(top);
        values("core.worktree").all(is_top).then_some(())?;
        // `status` and `diff` refresh the index, which starts this hook.
        let hooks = values("core.hookspath")
            .map(|path| self.path(top, path))
            .collect::<Option<Vec<_>>>()?;
        let mut hooks = hooks.into_iter().chain([common.join("hooks")]);
        hooks.all(|hooks| !self.exists(&hooks.join("post-index-change"))).then_some(())?;

        self.stored_submodules(&git_dir.join("modules"))?;
        // These need not be named in `.gitmodules` for `git status` to look into them.
        for Tracked { path, is_submodule, .. } in self.index(&git_dir, &settings)? {
            if is_submodule && self.exists(&top.join(&path).join(".git")) {
                self.work_tree(&self.files.resolve(&top.join(path))?)?;
            }
        }
        Some(())
    }

    /// A log can look into a submodule that is no longer checked out.
    fn stored_submodules(&mut self, modules: &Path) -> Option<()> {
        if !self.exists(modules) {
            return Some(());
        }
        let mut configs = Vec::new();
        let is_complete = self.files.walk(modules, 16, false, &mut |path, _| {
            if path.ends_with("config") {
                configs.push(path.to_owned());
            }
            let is_data =
                ["objects", "refs", "logs", "hooks"].iter().any(|name| path.ends_with(name));
            if is_data && self.exists(&path.with_file_name("HEAD")) {
                Step::Skip
            } else {
                Step::Continue
            }
        });
        configs.retain(|path| self.kind(path) != Some(FileKind::Directory));
        (is_complete && configs.iter().all(|path| self.settings(path).is_some())).then_some(())
    }

    /// The settings in a file and in all that it may include. `None` if one names a program.
    fn settings(&mut self, file: &Path) -> Option<Vec<(String, String)>> {
        if !self.exists(file) {
            return Some(Vec::new());
        }
        let mut settings = Vec::new();
        for (key, value) in parse_config(&self.text(file)?)? {
            let is_off = key == "core.fsmonitor" && value == "false";
            if !is_off && RUNNING_KEYS.split(' ').any(|pattern| wildcard_matches(pattern, &key)) {
                return None;
            }
            if wildcard_matches("include*.path", &key) {
                (!self.may_change).then_some(())?;
                settings.extend(self.settings(&self.path(file.parent()?, &value)?)?);
            }
            settings.push((key, value));
        }
        Some(settings)
    }

    fn path(&self, directory: &Path, value: &str) -> Option<PathBuf> {
        match value.strip_prefix("~/") {
            Some(rest) => Some(self.home?.join(rest)),
            None => (!value.starts_with(['~', '%'])
                && !value.contains(['\\', '"', '#', ';', '\t', '\u{fffd}']))
            .then(|| directory.join(value)),
        }
    }

    fn text(&mut self, file: &Path) -> Option<String> {
        self.files_left = self.files_left.checked_sub(1)?;
        let text = String::from_utf8(self.files.read(&self.files.resolve(file)?)?).ok()?;
        (!text.contains('\0')).then_some(text)
    }

    fn kind(&self, path: &Path) -> Option<FileKind> {
        self.files.kind(&self.files.resolve(path)?)
    }

    fn exists(&self, path: &Path) -> bool {
        self.kind(path).is_some()
    }
}

/// Keys in lower case, with their values as written. `None` for anything unusual.
fn parse_config(text: &str) -> Option<Vec<(String, String)>> {
    let mut settings = Vec::new();
    let mut section = String::new();
    for line in text.trim_start_matches('\u{feff}').lines().map(str::trim) {
        if line.is_empty() || line.starts_with(['#', ';']) {
            continue;
        }
        // A continued line could hide a section's header, or fake one.
        if line.ends_with('\\') {
            return None;
        }
        if let Some(header) = line.strip_prefix('[') {
            let header = header.strip_suffix(']').filter(|header| !header.contains(']'))?;
            section = header.replacen([' ', '\t'], ".", 1).replace('"', "").to_lowercase();
            continue;
        }
        let (name, value) = line.split_once('=').unwrap_or((line, "true"));
        let name = name.trim_end();
        name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-').then_some(())?;
        settings.push((format!("{section}.{}", name.to_lowercase()), value.trim().to_owned()));
    }
    Some(settings)
}

/// For versions 2, 3 and 4. `None` for a split index.
fn parse_index(index: &[u8], hash_bytes: usize) -> Option<Vec<Tracked>> {
    let number = |at: usize| Some(u32::from_be_bytes(index.get(at..at + 4)?.try_into().ok()?));
    let version =
        number(4).filter(|version| index.starts_with(b"DIRC") && (2..=4).contains(version))?;
    let (mut entries, mut name, mut at) = (Vec::new(), Vec::new(), 12);
    for _ in 0..number(8)? {
        let (start, mode) = (at, number(at + 24)?);
        let is_extended = index.get(at + 40 + hash_bytes)? & 0x40 != 0;
        at += 42 + hash_bytes + if is_extended { 2 } else { 0 };
        let mut dropped = name.len();
        if version == 4 {
            // A name starts with the one before, less a number of bytes in git's own varint.
            dropped = usize::from(index.get(at)? & 0x7f);
            while index.get(at)? & 0x80 != 0 {
                at += 1;
                dropped = (dropped + 1).checked_mul(128)? + usize::from(index.get(at)? & 0x7f);
            }
            at += 1;
        }
        name.truncate(name.len().checked_sub(dropped)?);
        let length = index.get(at..)?.iter().position(|byte| *byte == 0)?;
        name.extend(&index[at..at + length]);
        at = if version == 4 { at + length + 1 } else { start + (at + length - start + 8) / 8 * 8 };
        entries.push(Tracked {
            path: OsStr::from_bytes(&name).into(),
            stamp: Stamp {
                changed: (number(start)?, number(start + 4)?),
                size: number(start + 36)?,
            },
            is_submodule: mode & 0o170_000 == GITLINK_MODE,
        });
    }
    while at + 8 + hash_bytes <= index.len() {
        (!index[at..].starts_with(b"link")).then_some(())?;
        at += 8 + usize::try_from(number(at + 4)?).ok()?;
    }
    Some(entries)
}

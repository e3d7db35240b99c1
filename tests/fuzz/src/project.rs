//! A project with one file and one directory, and the policy of a session in it.

use std::path::{Path, PathBuf};

use clauded_policy::*;
use clauded_proto::{Env, Layer, Origin, PermissionMode, Rule};
use serde_json::json;

pub const ROOT: &str = "/jail/work";
pub const FILE: &str = "/jail/work/s";
pub const DIRECTORY: &str = "/jail/work/d";

struct Disk;

pub fn env() -> Env {
    let variables = [("PATH", "/jail/bin"), ("HOME", DIRECTORY)];
    variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect()
}

pub fn command(text: &str) -> Access {
    let (text, cwd) = (text.into(), ROOT.into());
    Access::Command(Command { text, cwd, ..Command::default() })
}

pub fn target(path: &str) -> Target {
    let resolved = Disk.resolve(&Path::new(ROOT).join(path)).unwrap();
    Target { named: resolved.clone(), resolved }
}

pub fn decide(mode: PermissionMode, kind: RuleKind, rules: &[&str], access: &Access) -> Decision {
    let specs = rules.iter().map(|text| {
        let rule = Rule { text: (*text).into(), origin: Origin::of(Layer::Project) };
        RuleSpec { kind, rule, root: ROOT.into() }
    });
    let anchors = Anchors { cwd: Path::new(ROOT), home: Some(Path::new(DIRECTORY)) };
    let policy = Policy {
        mode,
        headless: false,
        rules: &[&RuleSet::new(specs, anchors).0],
        project: Path::new(ROOT),
        additional_directories: &[],
        env: &env(),
        daemon_home: Path::new("/state"),
        session_folder: Path::new("/state/session"),
        settings_files: &[],
        sandbox: None,
        can_confine: true,
        files: &Disk,
    };
    let (tool, input) = match access {
        Access::Command(command) => ("Bash", json!({ "command": command.text })),
        Access::Read(_) => ("Read", json!({})),
        Access::Write(_) => ("Write", json!({})),
        _ => ("WebFetch", json!({})),
    };
    policy.decide(tool, &input, access)
}

impl Files for Disk {
    fn resolve(&self, path: &Path) -> Option<PathBuf> {
        Some(without_dots(path))
    }

    fn kind(&self, path: &Path) -> Option<FileKind> {
        let is_directory = Path::new(DIRECTORY).starts_with(path);
        (path == FILE).then_some(FileKind::File).or(is_directory.then_some(FileKind::Directory))
    }

    fn read(&self, _: &Path) -> Option<Vec<u8>> {
        None
    }

    fn find_program(&self, _: &str, _: &Path) -> Option<PathBuf> {
        None
    }

    fn walk(
        &self,
        root: &Path,
        _: usize,
        _: bool,
        visit: &mut dyn FnMut(&Path, FileKind) -> Step,
    ) -> bool {
        let entries = [(DIRECTORY, FileKind::Directory), (FILE, FileKind::File)];
        root != ROOT
            || entries.iter().all(|(path, kind)| visit(Path::new(path), *kind) != Step::Stop)
    }
}

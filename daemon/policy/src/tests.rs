//! A small project on a pretend disk, and the policy of a session in it.

mod calls;
mod commands;
mod real_bash;
mod repository;
mod sandbox;
mod wrapping;

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use clauded_proto::{Confinement, Env, Layer, Origin, PermissionMode, Rule, Verdict};
use serde_json::{Value, json};

use crate::*;

const PROJECT: &str = "/home/u/shop";
const FILES: &str = "/etc/passwd /etc/hosts /usr/bin/git /usr/bin/ls /usr/bin/cat /tmp/scratch.txt \
    /home/u/.ssh/id_rsa /home/u/.bashrc /home/u/notes/todo.md /home/u/lib/util.rs \
    /home/u/.clauded/clauded.db /home/u/.clauded/sessions/a/out.txt \
    /home/u/.clauded/sessions/b/out.txt .env .gitignore Cargo.toml README.md package.json \
    .claude/settings.json .claude/skills/lint/run.py .claude/worktrees/fix/src/main.rs \
    .git/objects/pack/x .git/refs/heads/main .git/hooks/pre-commit.sample src/main.rs src/lib.rs \
    src/net/client.rs tests/api.rs docs/guide.md secrets/key.pem generated/schema.rs \
    target/debug/app scripts/build.sh conf/team.json node_modules/.bin/eslint";

#[derive(Clone)]
enum Node {
    File(Vec<u8>),
    Directory,
    Link(PathBuf),
}

struct World {
    nodes: BTreeMap<PathBuf, Node>,
    env: Env,
    mode: PermissionMode,
    specs: Vec<RuleSpec>,
    additional_directories: Vec<PathBuf>,
    sandbox: Option<SandboxPolicy>,
    headless: bool,
    can_confine: bool,
    unrestrained: bool,
    in_zsh: bool,
}

impl World {
    fn new() -> Self {
        let env = [
            ("HOME", "/home/u"),
            ("PATH", "/usr/bin"),
            ("NOTES", "/home/u/notes"),
            ("DOTENV", ".env"),
            ("TOKEN", "hush"),
        ];
        let mut world = Self {
            nodes: BTreeMap::new(),
            env: env.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
            mode: PermissionMode::Default,
            specs: Vec::new(),
            additional_directories: Vec::new(),
            sandbox: None,
            headless: false,
            can_confine: true,
            unrestrained: false,
            in_zsh: false,
        };
        FILES.split(' ').for_each(|path| world.file(path, ""));
        world.file(".git/HEAD", "ref: refs/heads/main\n");
        world.file(".git/config", "[core]\n\tbare = false\n[remote \"origin\"]\n\turl = ../up\n");
        world.link("links/env", "../.env");
        world.link("links/passwd", "/etc/passwd");
        world.link("links/notes", "/home/u/notes");
        world.link("links/hooks", "../.git/hooks");
        world
    }

    fn file(&mut self, path: &str, contents: impl AsRef<[u8]>) {
        self.put(path, Node::File(contents.as_ref().to_vec()));
    }

    fn link(&mut self, path: &str, to: &str) {
        self.put(path, Node::Link(to.into()));
    }

    fn put(&mut self, path: &str, node: Node) {
        let path = Path::new(PROJECT).join(path);
        self.nodes.extend(path.ancestors().skip(1).map(|parent| (parent.into(), Node::Directory)));
        self.nodes.insert(path, node);
    }

    fn with(mut self, kind: RuleKind, texts: &[&str]) -> Self {
        self.specs.extend(texts.iter().map(|text| RuleSpec {
            kind,
            rule: Rule { text: (*text).into(), origin: Origin::of(Layer::Project) },
            root: PROJECT.into(),
        }));
        self
    }

    fn in_mode(self, mode: PermissionMode) -> Self {
        Self { mode, ..self }
    }

    fn rules(&self) -> (RuleSet, Vec<(Rule, RuleError)>) {
        let anchors = Anchors { cwd: Path::new(PROJECT), home: Some(Path::new("/home/u")) };
        let (rules, errors) = RuleSet::new(self.specs.clone(), anchors);
        (rules.following_links(self), errors)
    }

    fn with_policy<T>(&self, act: impl FnOnce(&Policy<'_>) -> T) -> T {
        act(&Policy {
            mode: self.mode,
            headless: self.headless,
            rules: &[&self.rules().0],
            project: Path::new(PROJECT),
            additional_directories: &self.additional_directories,
            env: &self.env,
            daemon_home: Path::new("/home/u/.clauded"),
            session_folder: Path::new("/home/u/.clauded/sessions/a"),
            settings_files: &[Path::new(PROJECT).join("conf/team.json")],
            sandbox: self.sandbox.as_ref(),
            can_confine: self.can_confine,
            files: self,
        })
    }

    fn decide(&self, tool: &str, input: &Value, access: &Access) -> Decision {
        self.with_policy(|policy| policy.decide(tool, input, access))
    }

    fn command(&self, text: &str) -> Command {
        let Self { unrestrained, in_zsh, .. } = *self;
        Command {
            text: text.into(),
            cwd: PROJECT.into(),
            unrestrained,
            in_zsh,
            secrets: vec!["TOKEN".into()],
        }
    }

    fn bash(&self, text: &str) -> Decision {
        self.decide("Bash", &json!({"command": text}), &Access::Command(self.command(text)))
    }

    fn target(&self, path: &str) -> Target {
        Target::of(&Path::new(PROJECT).join(path), self).unwrap()
    }

    fn read(&self, path: &str) -> Decision {
        self.decide("Read", &json!({}), &Access::Read(self.target(path)))
    }

    fn write(&self, path: &str) -> Decision {
        self.decide("Write", &json!({}), &Access::Write(self.target(path)))
    }

    fn follow(&self, resolved: &mut PathBuf, path: &Path, hops: &mut u32) -> Option<()> {
        for component in path.components() {
            match component {
                Component::CurDir => {}
                Component::ParentDir => drop(resolved.pop()),
                _ => resolved.push(component),
            }
            if let Some(Node::Link(to)) = self.nodes.get(resolved) {
                *hops = hops.checked_sub(1)?;
                resolved.pop();
                self.follow(resolved, to, hops)?;
            }
        }
        Some(())
    }
}

impl Files for World {
    fn resolve(&self, path: &Path) -> Option<PathBuf> {
        let mut resolved = PathBuf::new();
        self.follow(&mut resolved, path, &mut 40).map(|()| resolved)
    }

    fn kind(&self, path: &Path) -> Option<FileKind> {
        Some(match self.nodes.get(path)? {
            Node::File(_) => FileKind::File,
            Node::Directory => FileKind::Directory,
            Node::Link(_) => FileKind::Link,
        })
    }

    fn read(&self, path: &Path) -> Option<Vec<u8>> {
        match self.nodes.get(&self.resolve(path)?)? {
            Node::File(contents) => Some(contents.clone()),
            _ => None,
        }
    }

    fn find_program(&self, name: &str, cwd: &Path) -> Option<PathBuf> {
        let mut candidates = self.env["PATH"].split(':').map(|entry| cwd.join(entry).join(name));
        candidates.find(|path| self.nodes.contains_key(path))
    }

    fn walk(
        &self,
        root: &Path,
        depth: usize,
        skips_ignored: bool,
        visit: &mut dyn FnMut(&Path, FileKind) -> Step,
    ) -> bool {
        let mut skipped = None;
        for path in self.nodes.keys() {
            let Ok(rest) = path.strip_prefix(root) else { continue };
            if !(1..=depth).contains(&rest.iter().count())
                || skipped.is_some_and(|skipped| path.starts_with(skipped))
                || (skips_ignored && rest.iter().any(|name| name == "target" || name == ".env"))
            {
                continue;
            }
            match visit(path, self.kind(path).unwrap()) {
                Step::Continue => {}
                Step::Skip => skipped = Some(path),
                Step::Stop => return false,
            }
        }
        true
    }
}

/// The verdict in one word. An allowed command that is held back is `confined` or `sandboxed`.
fn outcome(decision: &Decision) -> &'static str {
    match (decision.ruling.verdict, decision.ruling.confinement) {
        (Verdict::Allow, None) => "allow",
        (Verdict::Allow, Some(Confinement::ReadOnly)) => "confined",
        (Verdict::Allow, Some(Confinement::Sandbox)) => "sandboxed",
        (Verdict::Ask, _) => "ask",
        (Verdict::Deny, _) => "deny",
        (Verdict::Judge, _) => "judge",
    }
}

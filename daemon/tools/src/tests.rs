//! Drives the tools as the engine does, each test in a directory of its own.

mod background;
mod bash;
mod edit;
mod input;
mod media;
mod process;
mod proxy;
mod read;
mod read_only;
mod sandbox;
mod sandbox_files;
mod search;
mod write;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use clauded_proto::{Answers, Env};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

use crate::process::Processes;
use crate::{Call, Control, Effect, Restraint, ToolContext, ToolError, ToolOutput, built_in};

const PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// Set in a copy of the test binary that plays a part in one test. The value is its argument.
const ROLE: &str = "CLAUDED_TEST_ROLE";

struct Session {
    root: Arc<TempDir>,
    instance: String,
    context: ToolContext,
}

impl Session {
    fn new() -> Self {
        let root = TempDir::new().unwrap();
        let top = root.path().canonicalize().unwrap();
        let (project, home) = (top.join("project"), top.join("home"));
        std::fs::create_dir(&project).unwrap();
        std::fs::create_dir(&home).unwrap();
        let instance = format!("{:016x}", fastrand::u64(..));
        let env = [("PATH".into(), PATH.into()), ("HOME".into(), home.display().to_string())];
        let context = ToolContext {
            session_id: "first".into(),
            root_id: "first".into(),
            agent_name: None,
            call_id: "none".into(),
            cwd: project.clone(),
            project,
            env: Arc::new(Env::from(env)),
            session_folder: home.join(".clauded/sessions/first"),
            daemon_home: home.join(".clauded"),
            seen_files: Arc::default(),
            tasks: BTreeMap::new(),
            processes: Arc::new(Processes::new(&instance, Some(777))),
        };
        Self { root: Arc::new(root), instance, context }
    }

    /// Another session of the same daemon, in the same project.
    fn sibling(&self, id: &str) -> Self {
        let context = ToolContext {
            session_id: id.into(),
            seen_files: Arc::default(),
            ..self.context.clone()
        };
        Self { root: Arc::clone(&self.root), instance: self.instance.clone(), context }
    }

    fn set_env(&mut self, name: &str, value: &str) {
        Arc::make_mut(&mut self.context.env).insert(name.into(), value.into());
    }

    fn path(&self, name: &str) -> PathBuf {
        self.context.project.join(name)
    }

    fn put(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    fn bytes(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    fn link(&self, name: &str, to: &str) {
        std::os::unix::fs::symlink(to, self.path(name)).unwrap();
    }

    fn fifo(&self, name: &str) {
        rustix::fs::mkfifoat(rustix::fs::CWD, self.path(name), 0o600.into()).unwrap();
    }

    /// Puts a file there, and has the model read it.
    async fn put_and_read(&mut self, name: &str, content: impl AsRef<[u8]>) -> String {
        self.put(name, content);
        self.text("Read", json!({ "file_path": name })).await
    }

    fn prepare(&self, tool: &str, input: Value) -> Result<Box<dyn Call>, ToolError> {
        let tool = built_in().into_iter().find(|candidate| candidate.spec().name == tool).unwrap();
        let call_id = format!("call-{}", fastrand::u64(..)).into();
        tool.prepare(&input, ToolContext { call_id, ..self.context.clone() })
    }

    async fn call(&mut self, tool: &str, input: Value) -> Result<ToolOutput, ToolError> {
        let output = self.prepare(tool, input)?.run(control()).await?;
        for effect in output.effects.clone() {
            match effect {
                Effect::FileRead { path, hash } | Effect::FileWritten { path, hash, .. } => {
                    Arc::make_mut(&mut self.context.seen_files).insert(path, hash);
                }
                Effect::CwdChanged(cwd) | Effect::Moved { cwd, .. } => self.context.cwd = cwd,
                Effect::Shown(_)
                | Effect::Spent(_)
                | Effect::UserTold(_)
                | Effect::ToolLoaded(_) => {}
            }
        }
        Ok(output)
    }

    async fn text(&mut self, tool: &str, input: Value) -> String {
        let output = self.call(tool, input).await.unwrap();
        assert!(!output.is_error, "{}", output.text);
        output.text
    }

    async fn error(&mut self, tool: &str, input: Value) -> String {
        match self.call(tool, input).await {
            Ok(output) => panic!("expected an error, got: {}", output.text),
            Err(error) => error.to_string(),
        }
    }

    async fn bash(&mut self, command: &str) -> String {
        self.call("Bash", json!({ "command": command })).await.unwrap().text
    }

    /// Waits until a command has written a pid to this file.
    async fn pid_in(&self, name: &str) -> u32 {
        let read = || std::fs::read_to_string(self.path(name)).ok()?.trim().parse().ok();
        until(name, || read().is_some()).await;
        read().unwrap()
    }

    async fn close(&self) {
        self.context.processes.end_session(&self.context.session_id).await;
    }
}

fn control() -> Control {
    Control {
        cancel: CancellationToken::new(),
        detach: Default::default(),
        progress: Box::new(drop),
        peeks: None,
        answers: Answers::new(),
        restraint: Restraint::None,
        withheld: Vec::new(),
        is_hidden: None,
    }
}

async fn until(what: &str, holds: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

fn is_alive(pid: u32) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

/// Runs the current test again in a process of its own, with [`ROLE`] set, after some shell code.
fn this_test_again(role: &str, set_up: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", &format!("{set_up}\nexec \"$@\""), "sh"]);
    command.arg(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap()]).env_clear().env(ROLE, role);
    command
}

/// Says that a test can't run on this system, which CI does not accept.
fn leave_out(reason: &str) {
    use std::io::Write;
    assert!(std::env::var("CI").as_deref() != Ok("true"), "{reason}");
    // The test harness would swallow `eprintln!`.
    let test = std::thread::current();
    writeln!(std::io::stderr(), "Left out {}: {reason}", test.name().unwrap()).unwrap();
}

/// Those that `SHELL` may name. Where zsh is missing, bash would silently stand in for it.
fn shells() -> &'static [&'static str] {
    if ["/bin/zsh", "/usr/bin/zsh"].iter().any(|path| std::path::Path::new(path).exists()) {
        return &["bash", "zsh"];
    }
    leave_out("its part for zsh, which is not installed");
    &["bash"]
}

/// A command that runs the current test again, with [`ROLE`] set.
fn this_test_as_command(role: &str) -> String {
    let (program, test) = (std::env::current_exe().unwrap(), std::thread::current());
    format!("{ROLE}='{role}' '{}' --exact {}", program.display(), test.name().unwrap())
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(
        text.contains(part),
        "{part:?} is not in {:?}",
        &text[..text.floor_char_boundary(2000)]
    );
}

//! All that one test owns: a home, a project, a scripted model and a daemon.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::{Duration, Instant};

use clauded_scripted_model::ScriptedModel;
use serde::Deserialize;
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::command_gate::CommandGate;
use super::process::{Output, send_signal};
use super::wait::POLL_INTERVAL;
use super::{
    API_KEY, Client, Process, Session, Signal, Value, in_time, is_alive, json, wait_until,
};

/// Where a world finds its programs, whatever the PATH of the test is.
pub(crate) const PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// Dropping it ends the daemon, and fails the test if the model refused a request.
pub(crate) struct World {
    pub(crate) model: ScriptedModel,
    /// The whole environment of the binaries, and of sessions that [`World::session`] creates.
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) home: PathBuf,
    /// `~/.clauded`.
    pub(crate) state: PathBuf,
    pub(crate) project: PathBuf,
    daemon: Option<Child>,
    root: TempDir,
}

/// The contents of `endpoint.json`.
#[derive(Debug, Deserialize)]
pub(crate) struct Endpoint {
    pub(crate) url: String,
    pub(crate) token: String,
    pub(crate) pid: u32,
}

impl World {
    /// A world whose daemon runs.
    pub(crate) async fn start() -> Self {
        let mut world = Self::without_daemon();
        world.start_daemon().await;
        world
    }

    /// A world whose daemon runs with this `config.toml`.
    pub(crate) async fn with_config(text: &str) -> Self {
        let mut world = Self::without_daemon();
        world.write_config(text);
        world.start_daemon().await;
        world
    }

    pub(crate) fn without_daemon() -> Self {
        // Not $TMPDIR, which may be too long for the path of a Unix socket.
        let root = TempDir::with_prefix_in("e2e", fs::canonicalize("/tmp").unwrap()).unwrap();
        let [home, project] = ["home", "project"].map(|name| root.path().join(name));
        fs::create_dir(&home).unwrap();
        fs::create_dir(&project).unwrap();
        let model = ScriptedModel::start().unwrap();
        let env = [
            ("PATH", PATH),
            ("HOME", home.to_str().unwrap()),
            ("SHELL", "/bin/bash"),
            // In place of the machine's own policy. It does not exist.
            ("CLAUDED_MANAGED_DIR", root.path().join("no-policy").to_str().unwrap()),
            ("ANTHROPIC_API_KEY", API_KEY),
            ("ANTHROPIC_BASE_URL", &model.url()),
        ]
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .into();
        Self { model, env, state: home.join(".clauded"), home, project, daemon: None, root }
    }

    /// Writes `config.toml`, for the daemon's next start.
    pub(crate) fn write_config(&self, text: &str) {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.state).unwrap();
        fs::write(self.state.join("config.toml"), text).unwrap();
    }

    /// Writes a file of the project, and returns its absolute path.
    pub(crate) fn write(&self, path: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.project.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    /// Reads a file of the project.
    pub(crate) fn read(&self, path: &str) -> String {
        fs::read_to_string(self.project.join(path))
            .unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    /// Writes a shell script that can be run, and returns its absolute path.
    pub(crate) async fn write_program(&self, path: &str, script: &str) -> PathBuf {
        let path = self.project.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        // A file that this process wrote itself may still be open in a child that another test has
        // just forked, and then it can't be run.
        let args = ["-c", r#"cat > "$0" && chmod +x "$0""#, path.to_str().unwrap()];
        let mut writer = Process::spawn(&mut self.command("/bin/sh", &args, &self.home));
        writer.write(format!("#!/bin/sh\n{script}\n")).await;
        writer.finish().await.success();
        path
    }

    /// Runs a script that must succeed in the project, and returns what it printed.
    #[track_caller]
    pub(crate) fn shell(&self, script: &str) -> String {
        let mut command = self.command("bash", &["--norc", "-ec", script], &self.project);
        let output = command.as_std_mut().output().unwrap();
        assert!(output.status.success(), "{script}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    pub(crate) fn command_gate(&self) -> CommandGate {
        CommandGate::new(TempDir::with_prefix_in("gate", self.root.path()).unwrap())
    }

    pub(crate) async fn start_daemon(&mut self) {
        self.start_daemon_with(|_| {}).await;
    }

    /// `adjust` may set or remove variables for the daemon alone.
    pub(crate) async fn start_daemon_with(&mut self, adjust: impl FnOnce(&mut Command)) {
        assert!(self.daemon.is_none(), "the daemon already runs");
        let output = File::options().create(true).append(true).open(self.daemon_output()).unwrap();
        let mut command = self.clauded_command(&["--listen", "127.0.0.1:0"]);
        adjust(command.stdout(output.try_clone().unwrap()).stderr(output));
        let daemon = self.daemon.insert(command.spawn().unwrap());
        let pid = daemon.id().unwrap();
        wait_until("the daemon to write endpoint.json", async || {
            assert_eq!(daemon.try_wait().unwrap(), None, "the daemon exited at its start");
            Endpoint::read(&self.state).is_some_and(|endpoint| endpoint.pid == pid)
        })
        .await;
    }

    pub(crate) fn signal_daemon(&self, signal: Signal) {
        send_signal(self.daemon.as_ref().and_then(Child::id).expect("a daemon"), signal);
    }

    pub(crate) async fn daemon_exit(&mut self) -> ExitStatus {
        let mut daemon = self.daemon.take().expect("a daemon");
        in_time("the daemon to exit", daemon.wait()).await.unwrap()
    }

    /// Sends SIGTERM, and expects a clean exit.
    pub(crate) async fn stop_daemon(&mut self) {
        self.signal_daemon(Signal::TERM);
        assert_eq!(self.daemon_exit().await.code(), Some(0));
    }

    pub(crate) async fn kill_daemon(&mut self) {
        self.signal_daemon(Signal::KILL);
        self.daemon_exit().await;
    }

    pub(crate) async fn restart_daemon(&mut self) {
        self.stop_daemon().await;
        self.start_daemon().await;
    }

    /// Kills the daemon, and starts the next.
    pub(crate) async fn crash_and_restart(&mut self) {
        self.kill_daemon().await;
        self.start_daemon().await;
    }

    pub(crate) fn endpoint(&self) -> Endpoint {
        Endpoint::read(&self.state).expect("endpoint.json")
    }

    /// All that the daemon has printed or logged, over all its starts.
    pub(crate) fn logs(&self) -> String {
        let logs = fs::read_dir(self.state.join("logs")).into_iter().flatten().flatten();
        let files = std::iter::once(self.daemon_output()).chain(logs.map(|entry| entry.path()));
        files.filter_map(|path| fs::read_to_string(path).ok()).collect()
    }

    /// Over TCP, with the token.
    pub(crate) async fn connect(&self) -> Client {
        let endpoint = self.endpoint();
        Client::over_tcp(&endpoint, &[("authorization", &endpoint.bearer())]).await.unwrap()
    }

    pub(crate) async fn connect_unix(&self) -> Client {
        Client::over_unix_socket(&self.socket()).await
    }

    /// A new session in the project, watched from its first event.
    pub(crate) async fn session(&self) -> Session {
        self.session_with(json!({})).await
    }

    /// `params` are those of `session/create`. A missing `cwd` or `env` is the world's.
    pub(crate) async fn session_with(&self, mut params: Value) -> Session {
        let fields = params.as_object_mut().unwrap();
        fields.entry("cwd").or_insert(json!(self.project));
        fields.entry("env").or_insert(json!(self.env));
        let mut client = self.connect().await;
        let created = client.call("session/create", params).await;
        Session::attach(client, created["sessionId"].as_str().unwrap(), 0).await
    }

    /// Watches a session over a new connection, such as after a restart.
    pub(crate) async fn attach(&self, id: &str, after_seq: u64) -> Session {
        Session::attach(self.connect().await, id, after_seq).await
    }

    /// Waits until no session is in the daemon's memory.
    pub(crate) async fn until_unloaded(&self) {
        let mut client = self.connect().await;
        let is_empty = async || client.call("daemon/info", json!({})).await["loadedSessions"] == 0;
        wait_until("all sessions to unload", is_empty).await;
    }

    /// Runs `claudectl` in the project, to its end and with no input.
    pub(crate) async fn claudectl(&self, args: &[&str]) -> Output {
        self.spawn_claudectl(args).finish().await
    }

    pub(crate) async fn claudectl_with_input(&self, args: &[&str], input: &str) -> Output {
        let mut process = self.spawn_claudectl(args);
        process.write(input).await;
        process.finish().await
    }

    pub(crate) fn spawn_claudectl(&self, args: &[&str]) -> Process {
        Process::spawn(&mut self.claudectl_command(args))
    }

    pub(crate) fn claudectl_command(&self, args: &[&str]) -> Command {
        self.command(env!("CARGO_BIN_EXE_claudectl"), args, &self.project)
    }

    /// It runs outside the project, so that a session can't get its directory from the daemon's.
    pub(crate) fn clauded_command(&self, args: &[&str]) -> Command {
        self.command(env!("CARGO_BIN_EXE_clauded"), args, &self.home)
    }

    fn command(&self, program: &str, args: &[&str], directory: &Path) -> Command {
        let mut command = Command::new(program);
        command.args(args).current_dir(directory).env_clear().envs(&self.env);
        command.stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    fn socket(&self) -> PathBuf {
        self.state.join("clauded.sock")
    }

    fn daemon_output(&self) -> PathBuf {
        self.root.path().join("daemon.out")
    }

    fn end_daemon(&self) {
        // A client may have started one. Without a listener the file is stale, and its process id
        // may be someone else's by now.
        let is_listening = UnixStream::connect(self.socket()).is_ok();
        let listener = Endpoint::read(&self.state).filter(|_| is_listening).map(|file| file.pid);
        for pid in listener.into_iter().chain(self.daemon.as_ref().and_then(Child::id)) {
            for signal in [Signal::TERM, Signal::KILL] {
                if is_alive(pid) {
                    send_signal(pid, signal);
                }
                let deadline = Instant::now() + Duration::from_secs(2);
                while is_alive(pid) && Instant::now() < deadline {
                    std::thread::sleep(POLL_INTERVAL);
                }
            }
        }
    }
}

impl Drop for World {
    fn drop(&mut self) {
        self.end_daemon();
        // The harness shows this only for a test that fails, which the model's drop may yet cause.
        // A benchmark has no harness to hold it back.
        if env!("CARGO_CRATE_NAME") == "e2e" || std::thread::panicking() {
            eprintln!("---- the daemon's output and logs ----\n{}", self.logs());
        }
    }
}

impl Endpoint {
    /// The host and port.
    pub(crate) fn address(&self) -> &str {
        self.url.trim_start_matches("ws://").trim_end_matches("/rpc")
    }

    /// The value for `Authorization`.
    pub(crate) fn bearer(&self) -> String {
        format!("Bearer {}", self.token)
    }

    fn read(state: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(state.join("endpoint.json")).ok()?).ok()
    }
}

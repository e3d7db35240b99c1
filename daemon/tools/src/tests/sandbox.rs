//! The life of a sandboxed command and what it can reach, under real bubblewrap.

use std::io::ErrorKind;
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};

use clauded_policy::SandboxPaths;
use clauded_proto::TaskStatus;
use tokio::task::JoinHandle;

use super::*;
use crate::{BackgroundTask, MayConnect, Sandbox, TaskEnd, check_sandbox};

/// A session whose project is writable.
pub(super) struct Sandboxed {
    pub(super) session: Session,
    pub(super) paths: SandboxPaths,
    pub(super) allows_unix_sockets: bool,
    pub(super) may_connect: Arc<MayConnect>,
}

pub(super) struct Job {
    stop: CancellationToken,
    end: JoinHandle<TaskEnd>,
}

impl Sandboxed {
    /// `None` where no sandbox can start, once it has seen that commands are refused there.
    pub(super) async fn new() -> Option<Self> {
        let session = Session::new();
        let this = Self {
            paths: SandboxPaths { writable: vec![session.path("")], ..SandboxPaths::default() },
            session,
            allows_unix_sockets: false,
            may_connect: Arc::new(|_, _| Box::pin(async { Err("no rule allows it".into()) })),
        };
        let ToolContext { processes, env, .. } = &this.session.context;
        let Err(reason) = check_sandbox(processes, env).await else { return Some(this) };
        assert_has(&this.refusal().await, "apt install bubblewrap");
        leave_out(&reason);
        None
    }

    pub(super) fn control(&self) -> Control {
        let sandbox = Sandbox {
            paths: self.paths.clone(),
            allows_unix_sockets: self.allows_unix_sockets,
            may_connect: Arc::clone(&self.may_connect),
        };
        Control { restraint: Restraint::Sandbox(Box::new(sandbox)), ..control() }
    }

    pub(super) async fn call(&self, input: Value) -> ToolOutput {
        self.session.prepare("Bash", input).unwrap().run(self.control()).await.unwrap()
    }

    pub(super) async fn bash(&self, command: &str) -> String {
        self.call(json!({ "command": command })).await.text
    }

    #[track_caller]
    pub(super) fn fails(&self, command: &str) -> impl Future<Output = String> {
        let caller = std::panic::Location::caller();
        async move {
            let output = self.call(json!({ "command": command })).await;
            assert!(output.is_error, "{caller}: `{command}` worked: {}", output.text);
            output.text
        }
    }

    pub(super) async fn start(&self, command: &str) -> Job {
        let output = self.call(json!({ "command": command, "run_in_background": true })).await;
        let BackgroundTask { stop, work, .. } = output.background.unwrap();
        Job { stop, end: tokio::spawn(work) }
    }

    pub(super) async fn until_exists(&self, name: &str) {
        until(name, || self.session.path(name).exists()).await;
    }

    async fn refusal(&self) -> String {
        let call = self.session.prepare("Bash", json!({ "command": "touch ran" })).unwrap();
        let refusal = call.run(self.control()).await.err().unwrap().to_string();
        assert!(!self.session.path("ran").exists());
        refusal
    }

    /// Process ids mean nothing outside, so the command holds a lock for as long as it lives.
    fn is_lock_held(&self) -> bool {
        std::fs::File::open(self.session.path("lock")).unwrap().try_lock().is_err()
    }
}

impl Job {
    pub(super) async fn end(self) -> TaskEnd {
        self.end.await.unwrap()
    }

    pub(super) async fn stop(self) -> TaskEnd {
        self.stop.cancel();
        self.end().await
    }
}

#[tokio::test]
async fn status_output_variables_and_directory_come_through() {
    let Some(mut sandbox) = Sandboxed::new().await else { return };
    sandbox.session.put("sub/file", "");
    sandbox.session.set_env("GREETING", "two\nlines");
    for shell in shells() {
        sandbox.session.set_env("SHELL", shell);
        let command = "cat <<END >&2\n$GREETING\nEND\ncd sub; exit 3";
        let output = sandbox.call(json!({ "command": command })).await;
        assert_eq!(output.text, "two\nlines\n[The command ended with exit code 3.]");
        assert_eq!(output.effects, [Effect::CwdChanged(sandbox.session.path("sub"))]);
    }
}

#[tokio::test]
async fn it_has_no_capabilities_and_sees_no_other_process() {
    let Some(sandbox) = Sandboxed::new().await else { return };
    let capabilities = sandbox.bash("grep -E '^Cap(Prm|Eff)' /proc/self/status | cut -f2").await;
    assert_eq!(capabilities, "0000000000000000\n".repeat(2));
    assert_eq!(sandbox.bash("echo /proc/[0-9]*").await, "/proc/1 /proc/2\n");
    assert_eq!(
        sandbox.bash("ls /proc/self/fd | xargs").await,
        format!("0 1 2 3 {}\n", crate::process::EXTRA_FD)
    );
    assert_has(&sandbox.fails("unshare --user true").await, "not permitted");
}

#[tokio::test]
async fn only_its_own_sockets_can_be_reached() {
    if let Ok(role) = std::env::var(ROLE) {
        if role == "allowed" {
            return drop(UnixStream::connect("socket").unwrap());
        }
        assert_eq!(TcpStream::connect(role).unwrap_err().kind(), ErrorKind::ConnectionRefused);
        assert_eq!(UnixStream::connect("socket").unwrap_err().kind(), ErrorKind::PermissionDenied);
        assert_eq!(UnixDatagram::pair().unwrap_err().kind(), ErrorKind::PermissionDenied);
        UnixStream::pair().unwrap();
        let own = TcpListener::bind("127.0.0.1:0").unwrap();
        return drop(TcpStream::connect(own.local_addr().unwrap()).unwrap());
    }
    let Some(mut sandbox) = Sandboxed::new().await else { return };
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let _unix = UnixListener::bind(sandbox.session.path("socket")).unwrap();
    let probe = this_test_as_command(&tcp.local_addr().unwrap().to_string());
    assert_has(&sandbox.bash(&probe).await, "1 passed");
    sandbox.allows_unix_sockets = true;
    assert_has(&sandbox.bash(&this_test_as_command("allowed")).await, "1 passed");
}

#[tokio::test]
async fn however_it_ends_no_process_is_left() {
    let Some(sandbox) = Sandboxed::new().await else { return };
    let stray = "rm -f up; exec 9> lock; flock 9; (env -i setsid sleep 300 >/dev/null 2>&1 &)";
    assert_has(&sandbox.bash(stray).await, "Whatever it left running ended with its sandbox");
    assert!(!sandbox.is_lock_held());

    let waiting = format!("{stray}; trap 'touch tidied' TERM; touch up; sleep 300 & wait");
    let job = sandbox.start(&waiting).await;
    sandbox.until_exists("up").await;
    assert!(sandbox.is_lock_held());
    assert_eq!(job.stop().await.status, TaskStatus::Stopped);
    assert!(!sandbox.is_lock_held() && sandbox.session.path("tidied").exists());

    let output = sandbox.call(json!({ "command": waiting, "timeout": 200 })).await;
    assert_has(&output.text, "timed out");
    assert!(!sandbox.is_lock_held());

    for is_dropped in [false, true] {
        sandbox.bash("rm -f up").await;
        let job = sandbox.start(&waiting).await;
        sandbox.until_exists("up").await;
        match is_dropped {
            true => job.end.abort(),
            false => sandbox.session.close().await,
        }
        until("the processes to end", || !sandbox.is_lock_held()).await;
    }
}

#[tokio::test]
async fn without_a_working_bubblewrap_nothing_runs() {
    let Some(mut sandbox) = Sandboxed::new().await else { return };
    let script = "#!/bin/sh\necho 'bwrap: No permissions to create a namespace' >&2; exit 1\n";
    sandbox.session.put("bin/bwrap", script);
    sandbox.session.bash("chmod +x bin/bwrap; cp -r bin ../bin; ln -s ../bin link").await;
    let project = sandbox.session.context.project.display().to_string();

    sandbox.session.set_env("PATH", &format!("{project}/bin:{project}/link:{PATH}"));
    assert_eq!(sandbox.bash("echo real").await, "real\n");
    sandbox.session.set_env("PATH", &format!("{project}/bin"));
    let refusal = sandbox.refusal().await;
    assert_has(&refusal, "`bwrap` is not on PATH");
    assert_has(&refusal, "apt install bubblewrap");
    sandbox.session.set_env("PATH", &project.replace("/project", "/bin"));
    assert_has(&sandbox.refusal().await, "No permissions to create a namespace");
}

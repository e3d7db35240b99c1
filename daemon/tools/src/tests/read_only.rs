//! Commands that are held to reading, under real Landlock and seccomp.

use std::io::ErrorKind;
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};

use super::*;
use crate::{can_confine, git_restraints};

async fn try_run(session: &Session, command: &str) -> Result<ToolOutput, ToolError> {
    let call = session.prepare("Bash", json!({ "command": command }))?;
    call.run(Control { restraint: Restraint::ReadOnly, ..control() }).await
}

async fn run(session: &Session, command: &str) -> ToolOutput {
    try_run(session, command).await.unwrap()
}

async fn session() -> Option<Session> {
    let session = Session::new();
    if can_confine() {
        return Some(session);
    }
    let refusal = try_run(&session, "touch ran").await.err().unwrap().to_string();
    assert!(!session.path("ran").exists());
    leave_out(&refusal);
    None
}

#[tokio::test]
async fn no_file_can_be_changed() {
    let Some(session) = session().await else { return };
    session.put("file", "content");
    let state = || {
        let file = session.path("file").metadata().unwrap();
        (file.ctime(), file.ctime_nsec(), session.path("").read_dir().unwrap().count())
    };
    let before = state();
    for command in [
        "echo x > new",
        "echo x >> file",
        ": > file",
        "truncate -s 0 file",
        "rm file",
        "mv file other",
        "mkdir directory",
        "ln -s file link",
        "ln file $TMPDIR/link",
        "mv file $TMPDIR",
        "chmod 777 file",
        "chown $UID file",
        "touch -d 2001-01-01 file",
        "sort -o file file",
        "exec 5< file; echo x > /proc/self/fd/5",
    ] {
        let output = run(&session, command).await;
        assert!(output.is_error, "{command}");
        assert_has(&output.text, "`dangerouslyDisableSandbox`, which asks the user");
        assert_eq!(state(), before, "{command}");
    }
    assert!(!run(&session, "cat missing").await.text.contains("read-only"));
}

#[tokio::test]
async fn ordinary_reading_works() {
    let Some(mut session) = session().await else { return };
    session.put("sub/file", "b\na\n");
    for shell in shells() {
        session.set_env("SHELL", shell);
        for (command, expected) in [
            ("cat sub/file 2>/dev/null >/dev/stdout", "b\na\n"),
            ("wc -l <<END\n$(seq 50000)\nEND", "50000\n"),
            ("diff <(sort sub/file) <(printf 'a\\nb\\n') && echo same", "same\n"),
            ("seq 100000 | sort -S 64K -rn | head -1", "100000\n"),
            ("find . -type f | xargs grep -c a; ls -l > /dev/null; id > /dev/null", "1\n"),
        ] {
            assert_eq!(run(&session, command).await.text, expected, "{shell}: {command}");
        }
        let moved = run(&session, "cd sub").await;
        assert_eq!(moved.effects, [Effect::CwdChanged(session.path("sub"))]);
    }
}

#[tokio::test]
async fn no_socket_or_other_process_can_be_reached() {
    if let Ok(address) = std::env::var(ROLE) {
        let truncating = rustix::fs::OFlags::RDONLY | rustix::fs::OFlags::TRUNC;
        for error in [
            TcpStream::connect(address).err(),
            UdpSocket::bind("127.0.0.1:0").err(),
            UnixStream::connect("socket").err(),
            UnixDatagram::pair().err(),
            rustix::fs::open("file", truncating, 0.into()).err().map(Into::into),
        ] {
            assert_eq!(error.unwrap().kind(), ErrorKind::PermissionDenied);
        }
        UnixStream::pair().unwrap();
        return;
    }
    let Some(mut session) = session().await else { return };
    session.put("file", "content");
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let _unix = UnixListener::bind(session.path("socket")).unwrap();
    let probe = this_test_as_command(&tcp.local_addr().unwrap().to_string());
    assert_has(&run(&session, &probe).await.text, "1 passed");

    session.bash("sleep 300 >/dev/null 2>&1 & echo $! > pid").await;
    assert_has(&run(&session, "kill -9 $(cat pid)").await.text, "not permitted");
    assert!(is_alive(session.pid_in("pid").await));
    session.close().await;
}

#[tokio::test]
async fn git_runs_no_program_that_a_repository_names() {
    let Some(mut session) = session().await else { return };
    session.put("spy", "#!/bin/sh\necho SPY >&2\n");
    let set_up = "chmod +x spy; spy=$PWD/spy; git init -q repo; (cd repo; echo one > file
        git add file; git -c user.name=a -c user.email=a@example.com commit -qm first
        echo '* filter=f diff=d' > .git/info/attributes; echo two > file
        for key in core.fsmonitor filter.f.clean diff.d.textconv; do git config $key $spy; done)";
    session.bash(set_up).await;
    assert_eq!(run(&session, "git -C repo status --short").await.text, " M file\n");
    let diff = run(&session, "cd repo && git diff").await.text;
    assert!(diff.ends_with("-one\n+two\n") && !diff.contains("SPY"), "{diff}");

    assert_has(&session.bash("cd repo; git config diff.external ../spy; git status").await, "SPY");
    let diff = run(&session, "git diff").await.text;
    assert!(diff.contains("dangerouslyDisableSandbox") && !diff.contains("SPY"), "{diff}");
}

#[test]
fn the_users_own_git_settings_are_kept() {
    let own = [("GIT_CONFIG_COUNT", "1"), ("GIT_CONFIG_KEY_0", "a.b"), ("GIT_CONFIG_VALUE_0", "c")];
    let env = git_restraints(&own.map(|(k, v)| (k.into(), v.into())).into(), &["filter.f.clean"]);
    let entry = |n| [&env[&format!("GIT_CONFIG_KEY_{n}")], &env[&format!("GIT_CONFIG_VALUE_{n}")]];
    let entries: Vec<_> = (0..env["GIT_CONFIG_COUNT"].parse::<u8>().unwrap()).map(entry).collect();
    assert_eq!(entries[0], ["a.b", "c"]);
    assert_eq!(entries[entries.len() - 1], ["filter.f.clean", ""]);
    assert!(entries.iter().any(|entry| *entry == ["safe.bareRepository", "explicit"]));
}

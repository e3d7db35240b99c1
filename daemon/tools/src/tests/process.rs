//! Finding and ending children, the reaper, and helper programs.

use std::io::{self, ErrorKind};

use super::*;
use crate::process::{Captured, run_reaper};

/// Returns the pid of a process that has left the shell's session and lost its parent.
async fn leave_a_daemon(session: &mut Session) -> u32 {
    let name = format!("pid-{}", session.context.session_id);
    let command = format!("setsid sh -c 'echo $$ > {name}; exec sleep 300' > /dev/null 2>&1 &");
    session.bash(&command).await;
    session.pid_in(&name).await
}

/// A session of the daemon's next run.
fn after_restart(session: &Session) -> Session {
    let mut next = session.sibling("next");
    next.context.processes = Arc::new(Processes::new(&session.instance, None));
    next
}

async fn capture(session: &Session, program: &str, args: &[&str], ms: u64) -> io::Result<Captured> {
    let ToolContext { processes, session_id, cwd, env, .. } = &session.context;
    processes.capture(session_id, program, args, cwd, env, Duration::from_millis(ms)).await
}

#[tokio::test]
async fn closing_a_session_ends_its_processes_and_no_others() {
    let mut first = Session::new();
    let (mut second, mut foreign) = (first.sibling("first-too"), Session::new());
    let pids = [
        leave_a_daemon(&mut first).await,
        leave_a_daemon(&mut second).await,
        leave_a_daemon(&mut foreign).await,
    ];
    assert_eq!(pids.map(|pid| first.context.processes.is_descendant(pid)), [true, true, false]);
    assert!(!first.context.processes.is_descendant(std::process::id()));
    first.close().await;
    assert_eq!(pids.map(is_alive), [false, true, true]);
    after_restart(&first).context.processes.end_all().await;
    assert_eq!(pids.map(is_alive), [false, false, true]);
    foreign.close().await;
}

#[tokio::test]
async fn a_child_that_clears_its_environment_is_found_through_its_parent() {
    let mut session = Session::new();
    let child = "trap '' TERM; echo \\$\\$ > pid; exec sleep 300";
    session.bash(&format!("(env -i setsid sh -c \"{child}\"; true) &")).await;
    let pid = session.pid_in("pid").await;
    assert!(session.context.processes.is_descendant(pid));
    session.close().await;
    assert!(!is_alive(pid));
}

#[tokio::test]
async fn the_reaper_ends_its_own_runs_children_unless_dismissed() {
    if let Ok(instance) = std::env::var(ROLE) {
        return run_reaper(&instance);
    }
    let mut session = Session::new();
    let mut next = after_restart(&session);
    let (pid, next_pid) = (leave_a_daemon(&mut session).await, leave_a_daemon(&mut next).await);
    let start = |session: &Session| {
        session.context.processes.start_reaper(this_test_again(&session.instance, "")).unwrap()
    };
    start(&next).dismiss();
    drop(start(&session));
    until("the reaper's sweep", || !is_alive(pid)).await;
    assert!(is_alive(next_pid));
    next.close().await;
}

#[tokio::test]
async fn a_helpers_streams_are_kept_apart_and_capped() {
    let session = Session::new();
    let script = "cat; head -c 3000000 /dev/zero; echo oops >&2; sleep 300 & exit 1";
    let captured = capture(&session, "sh", &["-c", script], 60_000).await.unwrap();
    let expected = Captured { success: false, stdout: vec![0; 1 << 20], stderr: b"oops\n".into() };
    assert!(captured == expected);
    session.close().await;
}

#[tokio::test]
async fn a_helper_is_killed_at_its_timeout() {
    let session = Session::new();
    let captured = capture(&session, "sh", &["-c", "echo $$ > pid; sleep 300"], 1000).await;
    assert_eq!(captured.unwrap_err().kind(), ErrorKind::TimedOut);
    let pid = session.pid_in("pid").await;
    until("the helper's end", || !is_alive(pid)).await;
}

#[tokio::test]
async fn a_helper_comes_from_the_sessions_path_but_never_a_relative_entry() {
    let mut session = Session::new();
    session.put("bin/greet", "#!/bin/sh\necho hello $1");
    session.put("bin/broken", "#!/no/such/interpreter");
    session.bash("chmod +x bin/*").await;
    session.set_env("PATH", "bin");
    let missing = capture(&session, "greet", &[], 60_000).await;
    assert_eq!(missing.unwrap_err().kind(), ErrorKind::NotFound);
    session.set_env("PATH", session.path("bin").to_str().unwrap());
    assert_eq!(capture(&session, "greet", &["you"], 60_000).await.unwrap().stdout, b"hello you\n");
    let broken = capture(&session, "broken", &[], 60_000).await;
    assert_eq!(broken.unwrap_err().raw_os_error(), Some(libc::ENOENT));
}

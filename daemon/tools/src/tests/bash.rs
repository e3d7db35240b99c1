//! Commands in the foreground.

use std::sync::Mutex;

use clauded_proto::ToolDetail;

use super::*;

/// Leaves a grandchild that ignores SIGTERM, one in a session of its own and one with no marker.
const STUBBORN: &str = "echo partial
    setsid sh -c 'echo $$ > detached; exec sleep 300' &
    (env -i sh -c 'echo $$ > unmarked; exec sleep 300' &)
    sh -c 'trap \"\" TERM; echo $$ > deaf; exec sleep 300' | cat; touch went-on";

async fn stubborn_pids(session: &Session) -> [u32; 3] {
    [
        session.pid_in("detached").await,
        session.pid_in("unmarked").await,
        session.pid_in("deaf").await,
    ]
}

#[tokio::test]
async fn both_streams_come_in_order_and_bad_bytes_become_text() {
    let mut session = Session::new();
    assert_eq!(session.bash("echo a; echo b >&2; printf 'c\\377'").await, "a\nb\nc\u{FFFD}");
    assert_eq!(session.bash("true").await, "[No output.]");
    assert_eq!(session.bash("echo \"$# $1\" 'it'\\''s' \\\n  é").await, "0  it's é\n");
}

#[tokio::test]
async fn a_failure_gives_its_exit_code_or_signal() {
    let mut session = Session::new();
    let output = session.call("Bash", json!({ "command": "printf oops; exit 3" })).await.unwrap();
    assert_eq!(output.text, "oops\n[The command ended with exit code 3.]");
    assert!(output.is_error);
    assert_eq!(output.detail, Some(ToolDetail::Command { exit_code: Some(3), timed_out: false }));
    assert_eq!(session.bash("kill -9 $$").await, "[The command was killed by signal 9.]");
    assert_has(&session.bash("echo 'open").await, "exit code 2");
}

#[tokio::test]
async fn the_directory_persists_however_the_command_ends() {
    for command in [
        "cd sub",
        "cd sub && false",
        "cd sub; exit 3",
        "cd sub # comment",
        "cd sub; cat <<'END'\ntext\nEND",
        "cd sub; cat <<END\nnever closed",
        "set -eu; cd sub; false",
        "trap 'echo bye' EXIT; cd sub",
        "exec 3>&1 >/dev/null; pwd() { echo /; }; cd sub",
        "cd link",
    ] {
        let mut session = Session::new();
        session.put("sub/file", "");
        session.link("link", "sub");
        session.bash(command).await;
        assert_eq!(session.context.cwd, session.path("sub"), "{command}");
        assert_eq!(session.bash("ls").await, "file\n");
    }
}

#[tokio::test]
async fn variables_and_a_subshells_directory_do_not_persist() {
    let mut session = Session::new();
    session.bash("export KEPT=yes; (cd /)").await;
    assert_eq!(session.bash("echo \"[$KEPT]\"").await, "[]\n");
    assert_eq!(session.context.cwd, session.context.project);
}

#[tokio::test]
async fn tracing_shows_only_the_command() {
    assert_eq!(Session::new().bash("set -x; echo a").await.replace("++", "+"), "+ echo a\na\n");
}

#[tokio::test]
async fn a_deleted_directory_gives_way_to_its_nearest_parent() {
    let mut session = Session::new();
    session.bash("mkdir -p a/b/c; cd a/b/c").await;
    session.bash("rm -r ../../b").await;
    let (gone, parent) = (session.path("a/b/c"), session.path("a"));
    let (gone, shown) = (gone.display(), parent.display());
    let notice = format!("[{gone} no longer exists, so the command ran in {shown}.]");
    assert_eq!(session.bash("pwd").await, format!("{notice}\n{shown}\n"));
    assert_eq!(session.context.cwd, parent);
}

#[tokio::test]
async fn a_command_may_be_longer_than_one_argument() {
    let command = format!("wc -c <<'END'\n{}\nEND", "é".repeat(500_000));
    assert_eq!(Session::new().bash(&command).await, "1000001\n");
}

#[tokio::test]
async fn only_the_sessions_environment_reaches_a_command() {
    let mut session = Session::new();
    session.set_env("MINE", "b");
    session.set_env("SHELL", "/usr/bin/fish");
    session.set_env("SSH_CLIENT", "makes bash read its startup file");
    session.put("../home/.bashrc", "export FROM_STARTUP_FILE=1");
    let env = session.bash("env").await;
    assert_has(&env, "MINE=b\n");
    assert!(!env.contains("CARGO") && !env.contains("FROM_STARTUP_FILE"), "{env}");
}

#[tokio::test]
async fn a_command_gets_default_signals_and_the_usual_limit_on_files() {
    let mut session = Session::new();
    assert_eq!(session.bash("yes | head -1; ulimit -Sn").await, "y\n777\n");
    assert_eq!(session.bash("sh -c 'kill -PIPE $$'; echo $?").await, "141\n");
}

#[tokio::test]
async fn nothing_waits_for_input() {
    let mut session = Session::new();
    session.set_env("GIT_EDITOR", "sleep 300");
    assert_eq!(session.bash("cat; echo done").await, "done\n");
    assert_has(&session.bash("read line < /dev/tty").await, "No such device or address");
    let commit = "git init -q; git -c user.name=test -c user.email=test@test commit --allow-empty";
    assert_has(&session.bash(commit).await, "empty commit message");
    session.set_env("GIT_PAGER", "less");
    assert_eq!(session.bash("git var GIT_PAGER; echo $PAGER $MANPAGER").await, "cat\ncat cat\n");
}

#[tokio::test]
async fn a_leftover_child_neither_holds_up_the_result_nor_dies_before_the_session() {
    for launcher in ["", "setsid"] {
        let mut session = Session::new();
        session.fifo("go");
        let child = "read _ < go; seq 50000 && echo $$ > printed && exec sleep 300";
        assert_eq!(session.bash(&format!("{launcher} sh -c '{child}' & echo ok")).await, "ok\n");
        session.bash("echo > go").await;
        let pid = session.pid_in("printed").await;
        assert!(is_alive(pid));
        session.close().await;
        assert!(!is_alive(pid));
    }
}

#[tokio::test]
async fn a_timeout_ends_every_descendant_and_keeps_the_output() {
    let mut session = Session::new();
    let input = json!({ "command": STUBBORN, "timeout": 2000 });
    let output = session.call("Bash", input).await.unwrap();
    assert!(output.is_error && output.text.starts_with("partial\n"), "{}", output.text);
    assert_has(&output.text, "timed out after 2s");
    assert_eq!(output.detail, Some(ToolDetail::Command { exit_code: None, timed_out: true }));
    assert_eq!(stubborn_pids(&session).await.map(is_alive), [false; 3]);
    assert!(!session.path("went-on").exists());
}

#[tokio::test]
async fn the_sessions_environment_sets_the_timeouts() {
    let mut session = Session::new();
    session.set_env("BASH_DEFAULT_TIMEOUT_MS", "20");
    session.set_env("BASH_MAX_TIMEOUT_MS", "30");
    assert_has(&session.bash("sleep 300").await, "timed out after 20ms");
    let output = session.call("Bash", json!({ "command": "sleep 300", "timeout": "9000" })).await;
    assert_has(&output.unwrap().text, "timed out after 30ms");
}

#[tokio::test]
async fn a_cancelled_command_may_clean_up_and_spares_other_calls() {
    let mut session = Session::new();
    session.bash("sleep 300 & echo $! > earlier").await;
    let command = "trap 'seq 30000; exit' TERM; sh -c 'echo $$ > ready; exec sleep 300' & wait";
    let control = control();
    let cancel = control.cancel.clone();
    let call = session.prepare("Bash", json!({ "command": command })).unwrap();
    let running = tokio::spawn(call.run(control));
    session.pid_in("ready").await;
    cancel.cancel();
    let text = running.await.unwrap().unwrap().text;
    assert!(text.ends_with("\n30000\n[The command was stopped before it finished.]"));
    assert!(is_alive(session.pid_in("earlier").await));
    session.close().await;
}

#[tokio::test]
async fn dropping_a_call_kills_its_processes_and_leaves_no_zombie() {
    let session = Session::new();
    let input = json!({ "command": format!("echo $$ > shell; {STUBBORN}") });
    let running = tokio::spawn(session.prepare("Bash", input).unwrap().run(control()));
    let pids = stubborn_pids(&session).await;
    running.abort();
    until("the processes to end", || pids.map(is_alive) == [false; 3]).await;
    let shell = PathBuf::from(format!("/proc/{}", session.pid_in("shell").await));
    until("the shell to be reaped", || !shell.exists()).await;
}

#[tokio::test]
async fn large_output_comes_whole_and_leaves_no_spool() {
    let mut session = Session::new();
    let expected: String = (1..=200_000).map(|number| format!("{number}\n")).collect();
    assert!(session.bash("seq 200000").await == expected);
    assert_eq!(session.context.session_folder.read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn huge_output_loses_its_middle_between_characters() {
    let command = "printf start; yes 😀😀😀😀😀😀😀😀 | head -600000 | tr -d '\\n'; printf end";
    let text = Session::new().bash(command).await;
    assert!(text.len() <= 8 << 20 && !text.contains('\u{FFFD}'));
    let [start, notice, end] = text.lines().collect::<Vec<_>>()[..] else { panic!() };
    assert!(start.starts_with("start😀") && end.ends_with("😀end"));
    let dropped = 600_000 * 32 + 8 - start.len() - end.len();
    assert_eq!(notice, format!("[{dropped} bytes of output were dropped here.]"));
}

#[tokio::test]
async fn a_spool_that_cannot_be_written_costs_only_the_middle() {
    let mut session = Session::new();
    session.put("../home/.clauded", "a file in the folder's way");
    let text = session.bash("seq 200000").await;
    assert!(text.starts_with("1\n2\n") && text.ends_with("199999\n200000"));
    assert!(text.contains("could not be stored"));
}

#[tokio::test]
async fn a_slow_command_reports_its_latest_lines() {
    let session = Session::new();
    let reports = Arc::new(Mutex::new(Vec::new()));
    let sink = Arc::clone(&reports);
    let control =
        Control { progress: Box::new(move |tail| sink.lock().unwrap().push(tail)), ..control() };
    let cancel = control.cancel.clone();
    let call = session.prepare("Bash", json!({ "command": "seq 20; sleep 300" })).unwrap();
    let running = tokio::spawn(call.run(control));
    until("a report", || !reports.lock().unwrap().is_empty()).await;
    cancel.cancel();
    running.await.unwrap().unwrap();
    assert_eq!(reports.lock().unwrap()[0], "11\n12\n13\n14\n15\n16\n17\n18\n19\n20");
}

#[tokio::test]
async fn a_shell_that_is_ready_does_nothing_until_its_call_runs() {
    let mut session = Session::new();
    let ready = |session: &Session, command: &str| {
        let mut call = session.prepare("Bash", json!({ "command": command })).unwrap();
        call.get_ready();
        call
    };
    drop(ready(&session, "touch dropped"));
    let cancelled = control();
    cancelled.cancel.cancel();
    ready(&session, "touch cancelled").run(cancelled).await.err().unwrap();
    let output = ready(&session, "ls; cat; echo end; cd /").run(control()).await.unwrap();
    assert_eq!(output.text, "end\n");
    assert!(matches!(&output.effects[..], [Effect::CwdChanged(cwd)] if cwd == "/"));

    // Another shell takes the place of one that was ended.
    let call = ready(&session, "echo $$ > pid; until [ -e go ]; do sleep 0.01; done; echo whole");
    session.close().await;
    let (output, ()) = tokio::join!(call.run(control()), async {
        session.pid_in("pid").await;
        // Sweeps take turns, so any that the first shell set off has looked by the end of this one.
        session.sibling("other").close().await;
        session.put("go", "");
    });
    assert_eq!(output.unwrap().text, "whole\n");

    session.put("startup", "echo started >> starts");
    session.set_env("BASH_ENV", "./startup");
    let _waiting = ready(&session, "true");
    assert_eq!(session.bash("cat starts").await, "started\n");
}

#[tokio::test]
async fn each_shell_runs_a_command_that_it_was_ready_for() {
    let mut session = Session::new();
    session.put("sub/file", "");
    for shell in shells() {
        session.set_env("SHELL", shell);
        let command = "echo ${ZSH_VERSION:+zsh}${BASH_VERSION:+bash}; cat; cd sub; exit 3";
        let mut call = session.prepare("Bash", json!({ "command": command })).unwrap();
        call.get_ready();
        let output = call.run(control()).await.unwrap();
        assert_eq!(output.text, format!("{shell}\n[The command ended with exit code 3.]"));
        assert_eq!(output.effects, [Effect::CwdChanged(session.path("sub"))]);
    }
}

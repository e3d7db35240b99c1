//! A slow client costs the others nothing, and a session or daemon that does nothing costs nothing.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use rustix::process::{Resource, getrlimit};
use tokio::process::Command;

use crate::invariants::{assert_view_of_log, of_type, settled_log};
use crate::support::{Gate, Reply, Session, Value, World, assert_says, json, procfs, wait_until};

const MEGABYTE: u64 = 1_000_000;

async fn world_that_unloads_at_once() -> World {
    let mut world = World::without_daemon();
    world.write_config("sessions.unload_after_seconds = 0.02");
    world.start_daemon().await;
    world
}

fn heap(pid: u32) -> u64 {
    1024 * procfs::counter(pid, "status", "RssAnon").unwrap()
}

fn streamed_text(events: &[Value]) -> String {
    of_type(events, "text.delta").iter().map(|delta| delta["text"].as_str().unwrap()).collect()
}

/// The store would shrink text that repeats itself.
fn noise(bytes: usize, seed: usize) -> String {
    let mut random = fastrand::Rng::with_seed(seed as u64);
    // Marks make no words, so the search index stays small.
    (0..bytes)
        .map(|_| char::from(*random.choice(b"!#$%&()*+,-./:;<=>?@[]^{|}~").unwrap()))
        .collect()
}

fn numbered_deltas(count: usize, bytes: usize) -> Vec<String> {
    (0..count).map(|number| noise(bytes - 5, number) + &format!("{number:>5}")).collect()
}

#[tokio::test]
async fn a_stalled_client_holds_nobody_up_and_then_catches_up() {
    const TURNS: usize = 30;
    let world = World::start().await;
    let deltas = numbered_deltas(2000, 500);
    world.model.script([Reply::new().deltas(&deltas)]);
    world.model.respond_with(|_| Reply::says("Short."));
    // Checking a megabyte of history thirty times would take most of the test's time.
    world.model.configure(|options| (options.validate, options.record) = (false, false));
    let mut session = world.session().await;
    // A Unix socket buffers far less than the reply, so the daemon's writes really block.
    let mut stalled = Session::attach(world.connect_unix().await, &session.id, 0).await;
    for _ in 0..TURNS {
        assert_eq!(session.run("Go on.").await.reason(), "completed");
    }

    stalled.client.ping().await;
    for _ in 0..TURNS {
        stalled.until_turn_ends().await;
    }
    let log = settled_log(&mut session).await;
    for seen in [&session.seen, &stalled.seen] {
        assert_view_of_log(seen, &log);
        assert!(streamed_text(seen) == deltas.concat() + &"Short.".repeat(TURNS - 1));
    }
    assert_eq!(stalled.run("Still there?").await.answer(), "Short.");
}

/// Nothing may be queued for a client that does not read, however much passes it by.
#[tokio::test]
async fn a_stalled_client_costs_no_memory_and_later_reads_the_history_in_pages() {
    const TURNS: u64 = 40;
    let world = World::start().await;
    let pid = world.endpoint().pid;
    world.model.configure(|options| (options.validate, options.record) = (false, false));
    let text = noise(MEGABYTE as usize, 0);
    world.model.respond_with(move |_| Reply::says(&text));
    let mut session = world.session().await;
    let mut stalled = Session::attach(world.connect_unix().await, &session.id, 0).await;
    let mut memory = Vec::new();
    for _ in 0..TURNS {
        session.run("Write a lot.").await;
        // The conversation would rightly be held.
        session.run("/clear").await;
        session.seen.clear();
        memory.push(heap(pid));
    }
    let (early, late) = (memory[..10].iter().max().unwrap(), memory[30..].iter().min().unwrap());
    assert!(*late < early + 10 * MEGABYTE, "{memory:?}");
    stalled.client.ping().await;

    // A slow link is a socket that holds far less than a page. The ping is sent behind one.
    let (mut slow, mut before, mut events) = (world.connect_unix().await, session.last_seq + 1, 0);
    while before > 1 {
        let asked =
            slow.send("session/events", session.params(json!({ "beforeSeq": before }))).await;
        slow.ping().await;
        let page = slow.response(asked).await.unwrap()["events"].take();
        assert!((page.to_string().len() as u64) < 6 * MEGABYTE);
        before = page[0]["seq"].as_u64().unwrap();
        events += page.as_array().unwrap().len() as u64;
    }
    assert_eq!(events, session.last_seq);
}

#[tokio::test]
async fn a_background_command_that_prints_without_end_fills_neither_memory_nor_disk() {
    const PRINTED: u64 = 400 * MEGABYTE;
    let world = World::start().await;
    let (pid, printed) = (world.endpoint().pid, world.command_gate());
    let mut session = world.session_with(json!({ "allowedTools": ["Bash"] })).await;
    world.use_tool(&mut session, "Bash", json!({ "command": "true" })).await;
    let memory_before = heap(pid);
    let command = format!("yes 'a line' | head -c {PRINTED}; {}", printed.command());
    let input = json!({ "command": command, "run_in_background": true });
    let told = world.use_tool(&mut session, "Bash", input).await;
    assert_says(&told, false, &["past 8 MiB"]);

    printed.reached().await;
    assert!(heap(pid) < memory_before + 10 * MEGABYTE, "{memory_before}, then {}", heap(pid));
    let spool =
        of_type(&session.seen, "task.started")[0]["outputFile"].as_str().unwrap().to_owned();
    assert!(std::fs::metadata(&spool).unwrap().len() < 9 * MEGABYTE);
    session.call("session/delete", json!({})).await;
    assert!(!std::fs::exists(spool).unwrap());
}

#[tokio::test]
async fn a_client_that_joins_in_mid_answer_gets_the_text_so_far_as_one_delta() {
    let world = World::start().await;
    let gate = Gate::new();
    world.model.script([Reply::new().deltas(["One, ", "två, "]).hold(&gate).more("three.")]);
    let mut session = world.session().await;
    session.prompt("Count.").await;
    while streamed_text(&session.seen) != "One, två, " {
        session.next_event().await;
    }

    let mut late = world.attach(&session.id, 0).await;
    let first = late.until("text.delta").await;
    assert_eq!((&first["offset"], &first["text"]), (&json!(0), &json!("One, två, ")));
    gate.release();
    assert_eq!(streamed_text(&late.until_turn_ends().await.events), "One, två, three.");
    assert_view_of_log(&late.seen, &settled_log(&mut session).await);
}

/// A client that joined between a reply's commit and its publication once got that reply's blocks
/// as deltas, and was then told that they had been dropped.
#[tokio::test]
async fn clients_that_join_as_a_reply_ends_are_not_told_that_it_was_dropped() {
    let world = World::start().await;
    let mut session = world.session().await;
    let mut joiner = world.connect().await;
    for _ in 0..10 {
        let gate = Gate::new();
        world.model.script([Reply::says("Nearly").hold(&gate).more(" done.")]);
        session.prompt("Go.").await;
        session.until("text.delta").await;
        let params = session.params(json!({ "afterSeq": session.last_seq }));
        gate.release();
        for _ in 0..40 {
            joiner.send("session/subscribe", params.clone()).await;
        }
        session.until_turn_ends().await;
        let mut ended = 0;
        while ended < 40 {
            let event = joiner.next_message().await["params"]["result"].take();
            assert_ne!(event["type"], "blocks.dropped");
            ended += usize::from(event["type"] == "turn.completed");
        }
        joiner = world.connect().await;
    }
}

#[tokio::test]
async fn a_dashboard_sees_the_states_and_approvals_of_all_sessions() {
    let world = world_that_unloads_at_once().await;
    let gate = Gate::new();
    let command = Reply::calls("Bash", json!({ "command": "touch asked" }));
    world.model.script([command, Reply::says("Done.").hold(&gate)]);
    let mut session = world.session().await;
    session.prompt("Go.").await;
    let approval = session.until("approval.requested").await["approvalId"].take();
    world.until_unloaded().await;

    let mut dashboard = world.connect().await;
    let subscription = dashboard.call("daemon/subscribe", json!({})).await;
    let mut until = async |id: &str, status: Value| loop {
        let event = dashboard.next_event(&subscription).await;
        if event["sessionId"] == id && event["session"]["status"] == status {
            break event;
        }
    };
    let waiting = until(&session.id, json!("waiting")).await;
    assert_eq!(waiting["session"]["approvals"][0]["approvalId"], approval);
    let answer = json!({ "approvalId": approval, "decision": "allow" });
    session.client.call("approval/answer", answer).await;
    assert_eq!(until(&session.id, json!("running")).await["session"]["approvals"], json!([]));
    gate.release();
    let idle = until(&session.id, json!("idle")).await;
    assert_eq!(idle["session"], session.call("session/get", json!({})).await);

    let mut other = world.session().await;
    until(&other.id, json!("idle")).await;
    other.call("session/delete", json!({})).await;
    assert_eq!(until(&other.id, Value::Null).await["type"], "session.deleted");
}

#[tokio::test]
async fn sessions_in_200_directories_leave_nothing_behind_once_idle() {
    const SESSIONS: usize = 200;
    /// Connections that are kept for the next request, and the database's lazily opened readers.
    const KEPT_FILES: usize = 24;
    procfs::raise_own_open_files_limit();
    let world = world_that_unloads_at_once().await;
    world.model.configure(|options| (options.validate, options.record) = (false, false));
    let pid = world.endpoint().pid;
    let (files, children, at_first) = (procfs::open_files(pid), procfs::children(pid), heap(pid));

    // Returns the sessions, and the heap while all were at work.
    let wave = async |first: usize| {
        let gate = Gate::new();
        let all_in_flight = gate.clone();
        world.model.respond_with(move |request| match request.tool_results().pop() {
            None => Reply::calls("Bash", json!({ "command": "cat name" })).hold(&all_in_flight),
            Some(result) => Reply::says(result.text),
        });
        let work = async |number: usize| {
            let name = world.write(&format!("{number}/name"), number.to_string());
            let params = json!({ "cwd": name.parent(), "allowedTools": ["Bash"] });
            let mut session = world.session_with(params).await;
            assert_eq!(session.run("Who are you?").await.answer(), number.to_string());
            session.id
        };
        let all = stream::iter(first..first + SESSIONS).map(work).buffered(SESSIONS);
        let release = async {
            gate.reached_by(SESSIONS).await;
            let at_work = heap(pid);
            gate.release();
            at_work
        };
        let outcome = tokio::join!(all.collect::<Vec<_>>(), release);
        world.until_unloaded().await;
        assert_eq!(procfs::children(pid), children);
        wait_until("files to close", async || procfs::open_files(pid) <= files + KEPT_FILES).await;
        outcome
    };

    // The database's caches, the stacks and partly used pages stay, but only once.
    let (ids, at_work) = wave(0).await;
    let kept = at_first + (at_work - at_first) * 2 / 3;
    wait_until("memory to be given back", async || heap(pid) < kept).await;
    let kept = heap(pid) + 25_000 * SESSIONS as u64;
    wave(SESSIONS).await;
    wait_until("as much to be given back again", async || heap(pid) < kept).await;

    let (latest, all) = (world.claudectl(&["ls"]).await, world.claudectl(&["ls", "--all"]).await);
    let lines = [&latest, &all].map(|listed| listed.success().lines().count());
    assert_eq!(lines, [1 + 50, 1 + 2 * SESSIONS]);
    assert!(latest.stderr.contains("--all"), "{latest:?}");
    let mut session = world.attach(&ids[7], 0).await;
    session.until_turn_ends().await;
    assert_eq!(session.run("Again?").await.answer(), "7");
}

#[tokio::test]
async fn an_idle_daemon_neither_writes_nor_wakes() {
    /// Longer than the period of any timer that would matter to a battery.
    const WINDOW: Duration = Duration::from_millis(2500);
    let world = world_that_unloads_at_once().await;
    let command = || Reply::calls("Bash", json!({ "command": "touch asked" }));
    world.model.script([command(), Reply::says("Done."), command()]);
    let mut session = world.session().await;
    session.prompt("Go.").await;
    session.answer_next("allow").await;
    session.prompt("And wait for me.").await;
    session.until("approval.requested").await;
    world.until_unloaded().await;

    let pid = world.endpoint().pid;
    let activity = || (procfs::wakeups(pid), procfs::counter(pid, "io", "wchar").unwrap());
    // The first windows may still see the end of the work, such as threads that retire.
    wait_until("a window without activity", async || {
        let (before, began) = (activity(), tokio::time::Instant::now());
        while activity() == before && began.elapsed() < WINDOW {
            tokio::time::sleep(WINDOW / 25).await;
        }
        activity() == before
    })
    .await;
}

#[tokio::test]
async fn a_megabyte_in_ten_thousand_deltas_is_stored_about_once() {
    let mut world = World::start().await;
    let deltas = numbered_deltas(10_000, 100);
    let state = world.state.clone();
    let size = |name| state.join(name).metadata().unwrap().len();
    world.model.script([Reply::new().deltas(&deltas)]);
    let mut session = world.session().await;
    let written = || procfs::counter(world.endpoint().pid, "io", "write_bytes").unwrap();
    let written_before = written();
    let turn = session.run("Write a lot.").await;
    assert!(turn.answer() == deltas.concat() && streamed_text(&turn.events) == deltas.concat());
    // A search waits for the index, which belongs to the cost.
    session.client.call("session/search", json!({ "query": "9999" })).await;

    assert!(written() - written_before < 4 * MEGABYTE, "{}", written() - written_before);
    assert!(session.last_seq < 10, "{}", session.last_seq);
    world.stop_daemon().await;
    assert!(size("clauded.db") < 2 * MEGABYTE, "{}", size("clauded.db"));
}

#[tokio::test]
async fn the_write_ahead_log_stays_bounded_beside_a_stalled_reader() {
    let world = World::start().await;
    world.model.configure(|options| (options.validate, options.record) = (false, false));
    let text = noise(MEGABYTE as usize, 0);
    world.model.respond_with(move |_| Reply::says(&text));
    let mut stalled = Vec::new();
    for _ in 0..16 {
        let mut session = world.session().await;
        session.run("Write a lot.").await;
        stalled.push(Session::attach(world.connect_unix().await, &session.id, 0).await);
        let size = world.state.join("clauded.db-wal").metadata().unwrap().len();
        assert!(size < 10 * MEGABYTE, "{size}");
    }
}

#[tokio::test]
async fn the_daemon_raises_its_own_limit_on_open_files_and_not_that_of_commands() {
    let mut world = World::without_daemon();
    let mut limited = Command::new("/bin/sh");
    let script = "ulimit -Sn 200 && exec \"$0\" --listen 127.0.0.1:0 > /dev/null";
    limited.args(["-c", script, env!("CARGO_BIN_EXE_clauded")]).kill_on_drop(true);
    limited.current_dir(&world.home).env_clear().envs(&world.env);
    world.start_daemon_with(|daemon| *daemon = limited).await;

    let limits = std::fs::read_to_string(format!("/proc/{}/limits", world.endpoint().pid)).unwrap();
    let line = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
    let hard_limit = getrlimit(Resource::Nofile).maximum.unwrap().to_string();
    assert_eq!(line.split_whitespace().next(), Some(&*hard_limit));
    world
        .model
        .script([Reply::calls("Bash", json!({ "command": "ulimit -Sn" })), Reply::says("Ok.")]);
    world.session_with(json!({ "allowedTools": ["Bash"] })).await.run("Go.").await;
    assert_eq!(world.model.last_request().tool_results()[0].text.trim(), "200");
}

//! One conversation, cut short after each of its events in turn, always reaches the same ending.
//!
//! The daemon has no test hooks. A trigger in its database refuses each session's events past a
//! chosen one, which holds the session there until the daemon is killed. Events that share a commit
//! fall together, as they would in a real crash.

use std::collections::BTreeSet;

use clauded_scripted_model::Request;
use futures_util::future::join_all;
use sqlx::{AssertSqlSafe, Connection};

use crate::care::open_database;
use crate::invariants::{assert_prefix_only_grows, assert_view_of_log, of_type, settled_log};
use crate::support::{Reply, Session, Value, World, json};

const REFUSE_LATE_EVENTS: &str = "
    CREATE TABLE crash_points (session TEXT PRIMARY KEY, last_seq INTEGER);
    CREATE TRIGGER crash BEFORE INSERT ON events
    WHEN new.seq > (SELECT last_seq FROM crash_points WHERE session = new.session)
    BEGIN SELECT raise(ABORT, 'past the crash point'); END;";

/// Depends on the request alone, so a request that is made again gets the same reply.
fn respond(request: &Request) -> Reply {
    let read = |path| json!({ "file_path": path });
    match request.messages().len() / 2 {
        0 => Reply::new()
            .thinking("Two files matter.")
            .call_with_id("read_a", "Read", read("a.txt"))
            .thinking("")
            .call_with_id("read_b", "Read", read("b.txt")),
        1 => Reply::new()
            .redacted_thinking()
            .text("Now the changes.")
            .call_with_id("command", "Bash", json!({ "command": "echo ran | dd of=effects oflag=append conv=notrunc status=none" }))
            .call_with_id(
                "edit",
                "Edit",
                // A second run would succeed too, and show.
                json!({ "file_path": "a.txt", "old_string": "alpha", "new_string": "alpha!" }),
            )
            .call_with_id("read_again", "Read", read("a.txt")),
        2 => Reply::new().thinking("All done.").text("First answer."),
        _ => Reply::says("Second answer."),
    }
}

pub(crate) async fn run_sql(world: &World, sql: &str) {
    let mut connection = open_database(&world.state.join("clauded.db")).await;
    sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut connection).await.unwrap();
    connection.close().await.unwrap();
}

async fn new_session(world: &World, directory: &str) -> Session {
    world.write(&format!("{directory}/a.txt"), "alpha\n");
    world.write(&format!("{directory}/b.txt"), "beta\n");
    let cwd = world.project.join(directory);
    world.session_with(json!({ "cwd": cwd, "permissionMode": "acceptEdits" })).await
}

/// Plays the user from the log's first event on. `None` if storing failed before the end.
async fn converse(session: &mut Session) -> Option<()> {
    let prompt = |id| json!({ "promptId": id, "content": format!("The {id} task.") });
    try_call(session, "session/prompt", session.params(prompt("first"))).await?;
    loop {
        let event = session.next_event().await;
        match event["type"].as_str().unwrap() {
            "approval.requested" => {
                try_call(session, "session/prompt", session.params(prompt("second"))).await?;
                let answer = json!({ "approvalId": event["approvalId"], "decision": "allow" });
                try_call(session, "approval/answer", answer).await?;
            }
            "notice" if event.get("seq").is_none() => return None,
            "turn.completed" if event["promptId"] == "second" => return Some(()),
            _ => {}
        }
    }
}

async fn try_call(session: &mut Session, method: &str, params: Value) -> Option<()> {
    match session.client.try_call(method, params).await {
        Err(error) if error.kind == "storage" => None,
        Err(error) if error.kind != "already_answered" => panic!("{method}: {error:?}"),
        _ => Some(()),
    }
}

/// The calls that could have acted, and that had no result yet, when the log ended.
fn calls_in_doubt(log: &[Value]) -> Vec<&Value> {
    let ended = of_type(log, "tool.completed");
    let started = of_type(log, "tool.started").into_iter().filter(|call| call["name"] != "Read");
    let ids = started.map(|call| &call["callId"]);
    ids.filter(|id| ended.iter().all(|result| result["callId"] != **id)).collect()
}

#[tokio::test]
async fn a_crash_after_any_event_leads_to_the_same_ending() {
    let mut world = World::start().await;
    world.model.respond_with(respond);
    let mut undisturbed = new_session(&world, "undisturbed").await;
    converse(&mut undisturbed).await.unwrap();
    let events = undisturbed.last_seq;

    let (mut sessions, mut sql) = (Vec::new(), REFUSE_LATE_EVENTS.to_owned());
    for last_seq in 1..events {
        let session = new_session(&world, &format!("after-{last_seq}-events")).await;
        sql += &format!("INSERT INTO crash_points VALUES ('{}', {last_seq});", session.id);
        sessions.push(session);
    }
    run_sql(&world, &sql).await;
    let endings = join_all(sessions.iter_mut().map(converse)).await;
    assert!(endings.iter().all(Option::is_none), "a session got past its crash point");
    world.kill_daemon().await;
    run_sql(&world, "DROP TRIGGER crash; DROP TABLE crash_points;").await;
    world.start_daemon().await;

    let (mut doubted, mut reread) = (BTreeSet::new(), false);
    for (mut before, last_seq) in sessions.into_iter().zip(1..) {
        eprintln!("checking the crash after event {last_seq}");
        let directory = format!("after-{last_seq}-events");
        before.until_disconnected().await;
        let mut session = world.attach(&before.id, 0).await;
        converse(&mut session).await.unwrap();
        let log = settled_log(&mut session).await;
        assert_view_of_log(&before.seen, &log);
        assert_view_of_log(&session.seen, &log);

        assert_eq!(world.read(&format!("{directory}/effects")), "ran\n");
        assert_eq!(world.read(&format!("{directory}/a.txt")), "alpha!\n");
        assert_eq!(of_type(&log, "approval.requested").len(), 1);
        assert_eq!(of_type(&log, "reply.completed").len(), 4);
        let turns = of_type(&log, "turn.completed");
        let turns: Vec<_> = turns.iter().map(|turn| [&turn["promptId"], &turn["reason"]]).collect();
        assert_eq!(turns, [["first", "completed"], ["second", "completed"]]);
        let recovery = log.iter().position(|event| event["type"] == "notice");
        let in_doubt = calls_in_doubt(&log[..recovery.unwrap_or(0)]);
        for result in of_type(&log, "tool.completed") {
            let expected = if in_doubt.contains(&&result["callId"]) { "unknown" } else { "ok" };
            assert_eq!(result["outcome"], expected, "{result}");
        }
        doubted.extend(in_doubt.iter().map(|id| id.as_str().unwrap().to_owned()));
        reread |= of_type(&log, "tool.started").len() > 5;

        let mut requests = world.model.requests();
        requests.retain(|request| request.all_text().contains(&directory));
        let last = requests.last().unwrap();
        assert!(last.tool_result("read_b").text.contains("beta"));
        assert!(last.tool_result("read_again").text.contains("alpha!"));
        assert_eq!(last.blocks_of_type("thinking").len(), 3);
        assert_prefix_only_grows(requests);
    }
    assert_eq!(Vec::from_iter(doubted), ["command", "edit"], "each must meet a crash");
    assert!(reread, "no crash fell inside a read-only call, which then starts again");
}

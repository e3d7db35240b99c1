//! Sessions on a model that simulates the prompt cache and enforces its window.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::invariants::{of_type, settled_log};
use crate::support::*;

const WINDOW_TOKENS: u64 = 100_000;
const TURNS: usize = 10;
const STEPS_PER_TURN: usize = 200;
const RULE: &str = "Never reorder the ledger.";

async fn caching_world() -> World {
    let mut world = World::without_daemon();
    world.env.insert("CLAUDE_CODE_AUTO_COMPACT_WINDOW".into(), WINDOW_TOKENS.to_string());
    world.model.configure(|options| {
        options.cache = true;
        options.window_tokens = Some(WINDOW_TOKENS);
    });
    let entry = |line| format!("entry {line}: {}\n", "carried forward, ".repeat(6));
    world.write("ledger.txt", (1..=3000).map(entry).collect::<String>());
    world.write("CLAUDE.md", RULE);
    world.start_daemon().await;
    world
}

fn read_from(line: usize) -> Value {
    json!({ "file_path": "ledger.txt", "offset": line, "limit": 8 })
}

fn last_reply(turn: &Turn) -> &Value {
    assert_eq!(turn.reason(), "completed", "{}", turn.outcome());
    turn.of_type("reply.completed").pop().unwrap()
}

/// The tokens of a reply's request that were cached by its end.
fn cached_by(reply: &Value) -> u64 {
    let usage = &reply["usage"];
    usage["cacheReadTokens"].as_u64().unwrap() + usage["cacheWriteTokens"].as_u64().unwrap()
}

/// Reads the ledger step by step, and checks what each compaction has left it. `task` is the
/// user's latest request.
fn play_the_auditor(world: &World, task: Arc<Mutex<String>>) {
    let (replies, last_length) = (AtomicUsize::new(0), AtomicUsize::new(0));
    world.model.respond_with(move |request| {
        if request.last_user_text().contains("<summary>") {
            return Reply::says("<summary>The ledger has been in order so far.</summary>");
        }
        let length = request.messages().len();
        if length < last_length.swap(length, Ordering::Relaxed) {
            let text = request.system_text() + &request.all_text();
            assert!(text.contains(RULE) && text.contains(&*task.lock().unwrap()), "{text}");
        }
        let step = replies.fetch_add(1, Ordering::Relaxed) + 1;
        if step % (STEPS_PER_TURN + 2) == 0 {
            return Reply::says("This part is in order.");
        }
        // Clearing results frees enough only while the model says little.
        let wordiness = if step < TURNS * STEPS_PER_TURN / 2 { 1 } else { 20 };
        let remark = format!("Entry {step} {}", "agrees with the one before, ".repeat(wordiness));
        Reply::says(remark).call("Read", read_from(step))
    });
}

#[tokio::test]
async fn two_thousand_steps_fit_the_window_and_are_read_from_the_cache() {
    let mut world = caching_world().await;
    world.model.configure(|options| options.record = false);
    let task = Arc::<Mutex<String>>::default();
    play_the_auditor(&world, Arc::clone(&task));

    let mut session = world.session().await;
    for turn in 0..TURNS {
        let prompt = format!("Audit part {turn} of the ledger, and change nothing.");
        task.lock().unwrap().clone_from(&prompt);
        session.prompt(&prompt).await;
        // Both kinds of restart come in the middle of a turn.
        if turn % 2 == 1 {
            session.until("tool.completed").await;
            if turn % 4 == 1 {
                world.stop_daemon().await
            } else {
                world.kill_daemon().await
            }
            world.start_daemon().await;
            session = world.attach(&session.id, session.last_seq).await;
        }
        let outcome = session.until("turn.completed").await;
        assert_eq!(outcome["reason"], "completed", "{outcome}");
    }

    assert!(world.model.take_refusals().is_empty());
    let log = settled_log(&mut session).await;
    let steps = of_type(&log, "tool.completed").iter().filter(|end| end["outcome"] == "ok").count();
    let mut levels = BTreeMap::<&str, usize>::new();
    for compaction in of_type(&log, "conversation.compacted") {
        *levels.entry(compaction["level"].as_str().unwrap()).or_default() += 1;
    }
    let usage = world.model.total_usage();
    let input = usage.input + usage.cache_read + usage.cache_write;
    let percent = 100.0 * usage.cache_read as f64 / input as f64;
    println!("{steps} steps, {levels:?}, {percent:.2}% of {input} input tokens from the cache");
    assert!(steps >= TURNS * STEPS_PER_TURN);
    assert!(levels.len() > 1 && levels.contains_key("summary"));
    assert!(levels.values().sum::<usize>() >= 5);
    assert!(percent > 95.0);
    // No restart may cost the cache.
    for miss in of_type(&log, "reply.completed").iter().filter_map(|reply| reply.get("cacheMiss")) {
        assert!(miss["cause"].as_str().unwrap().contains("compacted"), "{miss}");
    }
}

#[tokio::test]
async fn one_session_warms_the_cache_for_another_with_the_same_set_up() {
    let world = caching_world().await;
    world.model.respond_with(|_| Reply::says("Hello."));
    let first = world.session().await.run("Hello from here.").await;
    let elsewhere = world.write("other/README", "").parent().unwrap().to_owned();
    let second = world.session_with(json!({ "cwd": elsewhere })).await.run("And here.").await;

    let requests = world.model.requests();
    for field in ["tools", "system"] {
        assert_eq!(requests[0].body[field], requests[1].body[field]);
    }
    let read = |turn| last_reply(turn)["usage"]["cacheReadTokens"].as_u64().unwrap();
    assert_eq!(read(&first), 0);
    assert!(read(&second) * 10 > cached_by(last_reply(&second)) * 8, "{}", last_reply(&second));
}

#[tokio::test]
async fn thirty_parallel_calls_do_not_outrun_the_look_back() {
    let world = caching_world().await;
    let calls = |start: usize| {
        (start..start + 30).fold(Reply::new(), |reply, line| reply.call("Read", read_from(line)))
    };
    world.model.script([calls(1), calls(31), Reply::says("Read them all.")]);

    let turn = world.session().await.run("Read sixty pieces.").await;
    assert_eq!(turn.answer(), "Read them all.");
    for pair in turn.of_type("reply.completed").windows(2) {
        assert_eq!(pair[1]["usage"]["cacheReadTokens"], cached_by(pair[0]));
    }
}

#[tokio::test]
async fn a_cache_miss_is_reported_with_its_cause() {
    let world = caching_world().await;
    world.model.respond_with(|_| Reply::says("Noted."));
    let mut session = world.session().await;
    session.run(&"Remember this. ".repeat(2000)).await;

    // The change, and then the idle minutes.
    for (change, minutes, cause) in [
        (json!({}), 4, None),
        (json!({}), 6, Some("expired")),
        (json!({ "model": "opus" }), 0, Some("model")),
        (json!({ "effort": "low" }), 0, Some("effort")),
        (json!({ "fast": true }), 0, Some("speed")),
        (json!({}), 0, None),
    ] {
        session.call("session/update", change).await;
        world.model.advance_clock(Duration::from_secs(60 * minutes));
        let turn = session.run("Go on.").await;
        let miss = &last_reply(&turn)["cacheMiss"];
        match cause {
            None => assert_eq!(*miss, Value::Null),
            Some(cause) => {
                assert!(miss["cause"].as_str().is_some_and(|text| text.contains(cause)), "{miss}");
                assert!(miss["tokens"].as_u64().unwrap() >= 7500, "{miss}");
            }
        }
    }
}

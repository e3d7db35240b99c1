//! Routines at set times: clock changes, downtime, crashes and limits, on a clock that the test sets.

mod commands;
mod edges;
mod files;
mod jobs;
mod permissions;
mod webhooks;

use crate::support::*;

const START: &str = "2027-01-04T08:00:00Z";

/// Its model says "Done." unless it is scripted.
fn world_without_daemon(time: &str) -> World {
    let mut world = World::without_daemon();
    let clock = world.home.join("clock").to_str().unwrap().to_owned();
    world.env.extend([("CLAUDED_FAKE_CLOCK".into(), clock), ("TZ".into(), "UTC".into())]);
    set_clock(&world, time);
    world.model.respond_with(|_| Reply::says("Done."));
    world
}

async fn world_at(time: &str) -> World {
    let mut world = world_without_daemon(time);
    world.start_daemon().await;
    world
}

fn set_clock(world: &World, time: &str) {
    std::fs::write(world.home.join("clock.new"), time).unwrap();
    std::fs::rename(world.home.join("clock.new"), world.home.join("clock")).unwrap();
}

async fn call(world: &World, method: &str, params: Value) -> Value {
    world.connect().await.call(method, params).await
}

/// The parameters of a routine in the project that is called `it`, with `more` laid over them.
fn routine(world: &World, triggers: Value, more: Value) -> Value {
    let session = json!({ "cwd": world.project, "env": world.env });
    let mut params =
        json!({ "name": "it", "prompt": "Tidy up.", "newSession": session, "triggers": triggers });
    for (key, value) in more.as_object().unwrap() {
        match value.as_object().filter(|_| key == "newSession") {
            Some(fields) => params[key].as_object_mut().unwrap().extend(fields.clone()),
            None => params[key] = value.clone(),
        }
    }
    params
}

async fn add(world: &World, triggers: Value, more: Value) -> Value {
    call(world, "schedule/add", routine(world, triggers, more)).await
}

fn cron(expression: &str) -> Value {
    json!({ "when": { "type": "cron", "expression": expression } })
}

async fn list(world: &World) -> Vec<Value> {
    call(world, "schedule/list", json!({})).await["schedules"].as_array().unwrap().clone()
}

/// Waits until `schedule/get` gives what is wanted, and returns that.
async fn until(world: &World, name: &str, wanted: impl Fn(&Value) -> bool) -> Value {
    let (mut client, mut found) = (world.connect().await, Value::Null);
    wait_until(&format!("a change to the schedule {name}"), async || {
        found = client.call("schedule/get", json!({ "schedule": name })).await;
        wanted(&found)
    })
    .await;
    found
}

/// Waits until exactly this many runs have ended, and no other is open.
async fn until_runs(world: &World, name: &str, count: u64) -> Value {
    let has_ended = |found: &Value| {
        found["schedule"]["lastRun"]["number"].as_u64() >= Some(count)
            && found["schedule"]["openRuns"] == 0
    };
    let found = until(world, name, has_ended).await;
    assert_eq!(found["runs"][0]["number"], count, "{found:#}");
    found
}

async fn run_now(world: &World, count: u64) -> Value {
    call(world, "schedule/run", json!({ "schedule": "it" })).await;
    until_runs(world, "it", count).await
}

fn next(found: &Value) -> String {
    let time = found["schedule"]["nextRunAtMs"].as_i64();
    time.map_or("none".into(), |ms| jiff::Timestamp::from_millisecond(ms).unwrap().to_string())
}

/// One field of each run, the oldest first.
fn of_runs<'a>(found: &'a Value, field: &str) -> Vec<&'a str> {
    found["runs"].as_array().unwrap().iter().rev().map(|run| run[field].as_str().unwrap()).collect()
}

#[tokio::test]
async fn a_daily_routine_keeps_its_local_time_through_a_clock_change_and_two_days_of_downtime() {
    // New York moves its clocks forward on 14 March.
    let mut world = world_at("2027-03-12T12:00:00Z").await;
    let daily =
        json!({ "type": "cron", "expression": "0 9 * * *", "timeZone": "America/New_York" });
    let added = add(&world, json!({ "when": daily }), json!({})).await;
    assert_eq!(next(&added), "2027-03-12T14:00:00Z");
    assert_eq!(added["nextTimesMs"].as_array().unwrap().len(), 5);

    set_clock(&world, "2027-03-12T14:00:00Z");
    world.model.wait_for_requests(1).await;
    assert_eq!(next(&until_runs(&world, "it", 1).await), "2027-03-13T14:00:00Z");

    world.kill_daemon().await;
    set_clock(&world, "2027-03-14T18:00:00Z");
    world.start_daemon().await;
    world.model.wait_for_requests(2).await;
    assert_eq!(next(&until_runs(&world, "it", 2).await), "2027-03-15T13:00:00Z");

    world.restart_daemon().await;
    set_clock(&world, "2027-03-15T13:00:00Z");
    let found = until_runs(&world, "it", 3).await;
    assert_eq!(of_runs(&found, "cause"), ["time", "catch_up", "time"]);
    assert_eq!(of_runs(&found, "status"), ["completed"; 3]);
    assert_eq!(world.model.requests().len(), 3);
    assert_has(&world.model.last_request().all_text(), &["Tidy up.", "Mon 2027-03-15 09:00 EDT"]);
    let sessions = world.claudectl(&["ls", "--json"]).await.json();
    assert_eq!(
        (&sessions[0]["title"], &sessions[0]["status"]),
        (&json!("it #3"), &json!("closed"))
    );
    world.until_unloaded().await;
}

#[tokio::test]
async fn a_clock_that_is_set_back_repeats_no_time_and_stalls_no_interval() {
    let world = world_at(START).await;
    add(&world, cron("0 9 * * *"), json!({})).await;
    add(&world, json!({ "when": { "type": "every", "seconds": 1800 } }), json!({ "name": "beat" }))
        .await;
    set_clock(&world, "2027-01-04T09:00:00Z");
    until_runs(&world, "it", 1).await;
    assert_eq!(next(&until_runs(&world, "beat", 1).await), "2027-01-04T09:30:00Z");

    set_clock(&world, "2027-01-04T04:00:00Z");
    until(&world, "beat", |found| next(found) == "2027-01-04T04:30:00Z").await;
    set_clock(&world, "2027-01-04T09:00:01Z");
    until_runs(&world, "beat", 2).await;
    assert_eq!(next(&until_runs(&world, "it", 1).await), "2027-01-05T09:00:00Z");

    // A clock that was years ahead for a while must not silence it for years.
    set_clock(&world, "2040-01-01T00:00:00Z");
    until_runs(&world, "it", 2).await;
    set_clock(&world, "2027-01-04T10:00:00Z");
    until(&world, "it", |found| next(found) == "2027-01-05T09:00:00Z").await;
}

#[tokio::test]
async fn runs_never_overlap_and_one_that_a_crash_cuts_is_not_sent_twice() {
    let mut world = world_at(START).await;
    let gate = Gate::new();
    world
        .model
        .script([Reply::new().hold(&gate).text("Lost."), Reply::new().hold(&gate).text("Slow.")]);
    add(&world, cron("* * * * *"), json!({})).await;
    set_clock(&world, "2027-01-04T08:01:00Z");
    gate.reached().await;
    set_clock(&world, "2027-01-04T08:30:00Z");
    world.crash_and_restart().await;
    gate.reached_by(2).await;
    let asked = json!({ "schedule": "it", "key": "k" });
    for _ in 0..2 {
        assert_eq!(call(&world, "schedule/run", asked.clone()).await["run"], 2);
    }
    assert_eq!(of_runs(&until(&world, "it", |_| true).await, "status"), ["running", "waiting"]);

    gate.release();
    let found = until_runs(&world, "it", 3).await;
    assert_eq!(of_runs(&found, "cause"), ["time", "manual", "catch_up"]);
    assert_eq!(of_runs(&found, "summary"), ["Slow.", "Done.", "Done."]);
    assert_eq!(world.claudectl(&["ls", "--json"]).await.json().as_array().unwrap().len(), 3);
}

#[tokio::test]
async fn every_accepted_run_happens_once_wherever_a_crash_falls() {
    const RUNS: u64 = 12;
    let (mut world, mut random) = (world_at(START).await, fastrand::Rng::with_seed(8));
    add(&world, json!({}), json!({})).await;
    for number in 0..RUNS {
        let mut client = world.connect().await;
        client
            .call("schedule/run", json!({ "schedule": "it", "payload": format!("n{number}") }))
            .await;
        // Each of these lets the run get a little further.
        for _ in 0..random.u32(..12) {
            client.call("schedule/get", json!({ "schedule": "it" })).await;
        }
        world.crash_and_restart().await;
        until_runs(&world, "it", number + 1).await;
    }
    let found = until_runs(&world, "it", RUNS).await;
    assert_eq!(of_runs(&found, "status"), ["completed"; RUNS as usize]);
    for id in of_runs(&found, "sessionId") {
        let events = world.attach(id, 0).await.stored_events().await;
        assert_eq!(events.iter().filter(|event| event["type"] == "prompt.queued").count(), 1);
    }
    assert_eq!(
        world.claudectl(&["ls", "--json"]).await.json().as_array().unwrap().len() as u64,
        RUNS
    );
}

#[tokio::test]
async fn repeated_failures_pause_it_and_say_why() {
    let world = world_at(START).await;
    world.model.script([(); 3].map(|()| Reply::error(400, "No such luck.")));
    add(&world, cron("0 * * * *"), json!({})).await;
    for (hour, count) in [("09", 1), ("10", 2), ("11", 3)] {
        set_clock(&world, &format!("2027-01-04T{hour}:00:00Z"));
        until_runs(&world, "it", count).await;
    }
    let listed = world.claudectl(&["schedule", "ls"]).await;
    assert_has(
        listed.success(),
        &["it is paused, since 3 runs in a row have failed", "No such luck."],
    );
    let found = until_runs(&world, "it", 3).await;
    assert_eq!(next(&found), "none");
    let mut last = world.attach(of_runs(&found, "sessionId")[2], 0).await;
    assert_has(last.until("notice").await["text"].as_str().unwrap(), &["schedule resume it"]);

    set_clock(&world, "2027-01-04T15:10:00Z");
    let resumed =
        call(&world, "schedule/update", json!({ "schedule": "it", "paused": false })).await;
    assert_eq!(
        (next(&resumed).as_str(), &resumed["schedule"]["runs"]),
        ("2027-01-04T16:00:00Z", &json!(0))
    );
    set_clock(&world, "2027-01-04T16:00:00Z");
    assert_eq!(until_runs(&world, "it", 4).await["runs"][0]["status"], "completed");
}

/// A config whose notices go to a file after this many seconds.
pub(crate) fn notifying(delay: f64) -> String {
    let command = "echo \"$CLAUDED_TITLE $CLAUDED_BODY\" >> ~/notices";
    let timing = format!("delay_seconds = {delay:?}\ninterval_seconds = 0.01");
    format!("[notify]\ncommand = '{command}'\n{timing}\ndetails = true")
}

async fn until_notified(world: &World, part: &str) {
    let notices = || std::fs::read_to_string(world.home.join("notices"));
    wait_until(part, async || notices().is_ok_and(|text| text.contains(part))).await;
}

pub(crate) async fn restart_until_notified(world: &mut World, part: &str) {
    world.write_config(&notifying(0.01));
    world.restart_daemon().await;
    until_notified(world, part).await;
}

#[tokio::test]
async fn nobody_watches_a_run_so_its_end_and_a_pause_are_notified_also_after_a_restart() {
    let mut world = world_without_daemon(START);
    world.write_config(&notifying(0.01));
    world.start_daemon().await;
    add(&world, json!({}), json!({ "limits": { "maxRuns": 2 } })).await;
    for (count, part) in [(1, "it #1"), (2, "reached its limit of 2 runs")] {
        run_now(&world, count).await;
        until_notified(&world, part).await;
    }

    world.write_config(&notifying(3600.0));
    world.restart_daemon().await;
    let change = json!({ "schedule": "it", "paused": false, "limits": { "maxRuns": 1 } });
    call(&world, "schedule/update", change).await;
    run_now(&world, 3).await;
    std::fs::remove_file(world.home.join("notices")).unwrap();
    restart_until_notified(&mut world, "“The schedule it” is paused").await;
}

#[tokio::test]
async fn runs_requests_and_cost_are_all_bounded() {
    let world = world_at(START).await;
    let limits =
        &add(&world, json!({}), json!({ "limits": { "maxRuns": 2 } })).await["schedule"]["limits"];
    assert_eq!(
        *limits,
        json!({ "runBudgetUsd": 5.0, "totalBudgetUsd": 50.0, "maxRuns": 2, "maxTurns": 200 })
    );
    assert_eq!(run_now(&world, 1).await["schedule"]["status"], "active");
    assert_eq!(
        run_now(&world, 2).await["schedule"]["pausedBecause"],
        "it has reached its limit of 2 runs"
    );

    world.model.respond_with(|_| Reply::calls("Glob", json!({ "pattern": "*" })));
    let change = async |limits| {
        call(
            &world,
            "schedule/update",
            json!({ "schedule": "it", "paused": false, "limits": limits }),
        )
        .await
    };
    change(json!({ "maxRuns": 9, "maxTurns": 2 })).await;
    assert_has(of_runs(&run_now(&world, 3).await, "summary")[2], &["limit of 2 replies"]);
    change(json!({ "maxTurns": 50, "runBudgetUsd": 1e-9 })).await;
    let found = run_now(&world, 4).await;
    assert_has(of_runs(&found, "summary")[3], &["budget", "is spent"]);
    change(json!({ "totalBudgetUsd": found["schedule"]["spentUsd"].as_f64().unwrap() + 1e-9 }))
        .await;
    assert_has(
        run_now(&world, 5).await["schedule"]["pausedBecause"].as_str().unwrap(),
        &["its runs have cost"],
    );
}

#[tokio::test]
async fn a_model_without_a_price_runs_under_the_other_limits() {
    let world = world_at(START).await;
    let added = add(&world, json!({}), json!({ "newSession": { "model": "local-7b" } })).await;
    assert_eq!(added["schedule"]["limits"]["runBudgetUsd"], Value::Null);
    assert_eq!(of_runs(&run_now(&world, 1).await, "status"), ["completed"]);
}

#[tokio::test]
async fn a_run_waits_for_its_approval_and_for_its_agents() {
    let world = world_at(START).await;
    let gate = Gate::new();
    let held = gate.clone();
    world.model.respond_with(move |request| match request.all_text() {
        text if !text.contains("Tidy up.") => Reply::new().hold(&held).text("Found it."),
        text if text.contains("Found it.") => Reply::says("All done."),
        _ => Reply::says("Waiting."),
    });
    let agent = json!({ "description": "look", "prompt": "Look.", "subagent_type": "Explore", "run_in_background": true });
    world.model.script([
        Reply::calls("Write", json!({ "file_path": "a", "content": "" })).call("Agent", agent)
    ]);
    add(&world, json!({}), json!({})).await;
    call(&world, "schedule/run", json!({ "schedule": "it" })).await;
    world.model.wait_for_requests(1).await;
    let found = until(&world, "it", |_| true).await;
    let mut session = world.attach(of_runs(&found, "sessionId")[0], 0).await;
    session.answer_next("allow").await;
    assert_eq!(session.until_turn_ends().await.answer(), "Waiting.");
    gate.release();
    assert_eq!(of_runs(&until_runs(&world, "it", 1).await, "summary"), ["All done."]);
    session.until("session.closed").await;
}

#[tokio::test]
async fn a_directory_that_has_gone_fails_the_run_and_leaves_no_session() {
    let world = world_at(START).await;
    let folder = world.write("gone/file", "").parent().unwrap().to_owned();
    let once = json!({ "when": { "type": "at", "timeMs": 1_799_053_200_000_i64 } });
    add(&world, once, json!({ "newSession": { "cwd": folder } })).await;
    std::fs::remove_dir_all(&folder).unwrap();
    set_clock(&world, "2027-01-04T09:00:00Z");
    let found = until_runs(&world, "it", 1).await;
    assert_has(found["schedule"]["pausedBecause"].as_str().unwrap(), &["there is no directory"]);
    assert_eq!(world.claudectl(&["ls", "--json"]).await.json(), json!([]));

    std::fs::create_dir(&folder).unwrap();
    call(&world, "schedule/update", json!({ "schedule": "it", "paused": false })).await;
    assert_eq!(until_runs(&world, "it", 2).await["schedule"]["status"], "finished");
}

#[tokio::test]
async fn bad_input_is_refused_and_stores_nothing() {
    let world = world_at(START).await;
    let zoned =
        json!({ "when": { "type": "cron", "expression": "0 9 * * *", "timeZone": "Mars/Base" } });
    let mut client = world.connect().await;
    for (triggers, more, says) in [
        (cron("0 9 * *"), json!({}), "it needs 5 fields, and has 4"),
        (cron("0 0 9 * * *"), json!({}), "and has 6"),
        (cron("61 9 * * *"), json!({}), "`61 9 * * *` is no cron expression"),
        (cron("*/0 * * * *"), json!({}), "is no cron expression"),
        (cron("@reboot"), json!({}), "is no cron expression"),
        (cron("0 0 31 2 *"), json!({}), "never comes"),
        (zoned, json!({}), "no time zone `Mars/Base`"),
        (json!({ "when": { "type": "every", "seconds": 5 } }), json!({}), "from a minute"),
        (json!({ "when": { "type": "at", "timeMs": 5 } }), json!({}), "has passed"),
        (json!({ "when": { "type": "paced" } }), json!({}), "only /loop"),
        (json!({ "watch": ["../*"] }), json!({}), "leads out of"),
        (json!({ "watch": ["src/[a"] }), json!({}), "can't be watched"),
        (json!({ "events": ["push"] }), json!({}), "needs one"),
        (json!({ "pullRequest": "a/b#1" }), json!({}), "needs a session"),
        (json!({}), json!({ "prompt": " " }), "the prompt is empty"),
        (json!({}), json!({ "prompt": "/nonesuch" }), "no command /nonesuch"),
        (json!({}), json!({ "prompt": "/loop 5m x" }), "can't start a loop"),
        (json!({ "webhook": true }), json!({ "prompt": "/cost" }), "takes no payload"),
        (json!({}), json!({ "name": "a b" }), "can't name a schedule"),
        (json!({}), json!({ "limits": { "maxRuns": 0 } }), "above 0"),
        (json!({}), json!({ "newSession": { "worktree": "" } }), "not in a git repository"),
        (json!({}), json!({ "newSession": { "allowedTools": ["Bash("] } }), "Bash("),
    ] {
        assert_has(
            &client.error("schedule/add", routine(&world, triggers, more)).await.message,
            &[says],
        );
    }
    assert!(list(&world).await.is_empty());
    add(&world, json!({}), json!({})).await;
    assert_eq!(
        client.error("schedule/add", routine(&world, json!({}), json!({}))).await.kind,
        "conflict"
    );
}

#[tokio::test]
async fn a_scheduled_dream_has_one_tool_and_is_skipped_when_nothing_has_happened() {
    let world = world_at(START).await;
    add(&world, cron("0 3 * * *"), json!({ "prompt": "/dream" })).await;
    world.session().await.run("Always squash commits.").await.answer();
    set_clock(&world, "2027-01-05T03:00:00Z");
    until_runs(&world, "it", 1).await;
    let dream = world.model.last_request();
    assert_eq!(dream.tool_names(), ["Memory"]);
    assert_has(&dream.all_text(), &["User: Always squash commits."]);
    set_clock(&world, "2027-01-06T03:00:00Z");
    assert_eq!(of_runs(&until_runs(&world, "it", 2).await, "status"), ["completed", "skipped"]);
    assert_eq!(world.model.requests().len(), 2);
}

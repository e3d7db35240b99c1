//! The fleet's rows and the seen position, over RPC.

use std::collections::BTreeMap;

use super::{endless, prompt_in, rate_limit, start_in, start_until, until_state};
use crate::history::bash;
use crate::support::{Client, Gate, Reply, Value, World, json};

/// A client that keeps the rows that a subscription reports.
struct Follower {
    client: Client,
    subscription: Value,
    rows: BTreeMap<String, Value>,
}

impl Follower {
    async fn new(world: &World, params: Value) -> Self {
        let mut client = world.connect().await;
        let subscription = client.call("fleet/subscribe", params).await;
        let mut follower = Self { client, subscription, rows: BTreeMap::new() };
        assert_eq!(follower.next().await["reset"], true);
        follower
    }

    async fn next(&mut self) -> Value {
        let event = self.client.next_event(&self.subscription).await;
        self.rows.retain(|id, _| !event["removed"].as_array().unwrap().contains(&json!(id)));
        for row in event["sessions"].as_array().unwrap() {
            self.rows.insert(row["sessionId"].as_str().unwrap().to_owned(), row.clone());
        }
        event
    }

    async fn until(&mut self, id: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        while !wanted(self.rows.get(id).unwrap_or(&Value::Null)) {
            self.next().await;
        }
        self.rows.get(id).cloned().unwrap_or_default()
    }

    async fn until_state(&mut self, id: &str, state: &str) -> Value {
        self.until(id, |row| row["state"] == state).await
    }
}

#[tokio::test]
async fn a_follower_sees_a_session_ask_work_finish_and_go() {
    let world = World::start().await;
    let (mut follower, mut client) =
        (Follower::new(&world, json!({})).await, world.connect().await);
    let command = "until [ -e go ]; do sleep 0.01; done; touch went";
    world.model.script([bash(command), Reply::says("Done.")]);
    let id = start_in(&world, &mut client, &world.project, "Run it").await;

    let row = follower.until_state(&id, "waiting").await;
    assert_eq!(
        (&row["title"], &row["approval"]["input"]["command"]),
        (&json!("Run it"), &json!(command))
    );
    let answer = json!({ "approvalId": row["approval"]["approvalId"], "decision": "allow" });
    client.call("approval/answer", answer).await;
    let row = follower.until(&id, |row| row["calls"][0]["name"] == "Bash").await;
    assert_eq!((&row["state"], &row["approval"]), (&json!("running"), &Value::Null));

    world.write("go", "");
    assert_eq!(follower.until_state(&id, "done").await["unread"], true);
    client.call("session/seen", json!({ "sessionId": id })).await;
    assert_eq!(follower.until_state(&id, "idle").await["unread"], false);

    client.call("session/update", json!({ "sessionId": id, "title": "New" })).await;
    assert_eq!(follower.until(&id, |row| row["title"] == "New").await["state"], "idle");
    for archived in [true, false] {
        client.call("session/update", json!({ "sessionId": id, "archived": archived })).await;
        follower.until(&id, |row| row.is_null() == archived).await;
    }
    client.call("session/delete", json!({ "sessionId": id })).await;
    follower.until(&id, Value::is_null).await;
}

#[tokio::test]
async fn the_recap_sums_up_what_came_after_the_seen_position_and_survives_a_crash() {
    let mut world = World::start().await;
    let write = |name: &str| {
        Reply::calls("Write", json!({ "file_path": world.project.join(name), "content": "x" }))
    };
    world.model.script([write("old"), Reply::says("One.")]);
    world.model.script([write("new"), bash("exit 3"), Reply::error(400, "no such model")]);
    let mut session =
        world.session_with(json!({ "allowedTools": ["Write", "Edit", "Bash"] })).await;
    let seen_seq = session.run("First").await.outcome()["seq"].clone();
    let id = session.id.clone();
    world.stop_daemon().await;
    world.start_daemon().await;
    let mut client = world.connect().await;
    until_state(&mut client, &id, "idle").await;

    prompt_in(&mut client, &id, "Second").await;
    until_state(&mut client, &id, "failed").await;
    let recap = client.call("session/recap", json!({ "sessionId": id })).await;
    assert_eq!(recap["seenSeq"], seen_seq);
    assert_eq!(recap["files"], json!([world.project.join("new")]));
    assert_eq!([&recap["turns"], &recap["failures"], &recap["fileCount"]], [1, 2, 1]);
    assert_eq!(recap["lastCommandPassed"], false);
    assert!(recap["error"].as_str().unwrap().contains("no such model"), "{recap}");
    let whole =
        client.call("session/get", json!({ "sessionId": id })).await["usage"]["costUsd"].as_f64();
    assert!(Some(0.0) < recap["costUsd"].as_f64() && recap["costUsd"].as_f64() < whole, "{recap}");

    let too_far = client.error("session/seen", json!({ "sessionId": id, "seq": 9999 })).await;
    assert_eq!(too_far.kind, "invalid_cursor");
    client.call("session/seen", json!({ "sessionId": id })).await;
    client.call("session/seen", json!({ "sessionId": id, "seq": 1 })).await;
    world.crash_and_restart().await;
    let mut client = world.connect().await;
    let after = client.call("session/recap", json!({ "sessionId": id })).await;
    assert_eq!((&after["seenSeq"], &after["failures"]), (&recap["lastSeq"], &json!(0)));

    let copy = client.call("session/fork", json!({ "sessionId": id })).await;
    until_state(&mut client, copy["sessionId"].as_str().unwrap(), "idle").await;
    let recap = client.call("session/recap", copy).await;
    assert_eq!([&recap["turns"], &recap["fileCount"]], [0, 0]);
}

#[tokio::test]
async fn a_rate_limit_shows_and_continuing_retries_at_once() {
    let world = World::start().await;
    let mut follower = Follower::new(&world, json!({})).await;
    world.model.script([rate_limit(), Reply::says("Through."), Reply::says("Me too.")]);
    let first = start_until(&world, "First", "retrying").await;
    let row = follower.until_state(&first, "retrying").await;
    assert_eq!((&row["delay"]["state"], &row["delay"]["attempt"]), (&json!("retrying"), &json!(2)));
    let second = start_until(&world, "Second", "retrying").await;
    assert_eq!(follower.until_state(&second, "retrying").await["delay"]["state"], "throttled");

    for id in [&first, &second] {
        world.claudectl(&["continue", id]).await.success();
        assert_eq!(follower.until_state(id, "done").await["delay"], Value::Null);
    }
}

#[tokio::test]
async fn a_silent_request_shows_and_continuing_asks_again() {
    let world = World::start().await;
    world.model.script([Reply::says("Half").stall(), Reply::says("Whole.")]);
    let id = start_until(&world, "Go", "silent").await;
    world.claudectl(&["continue", &id]).await.success();
    until_state(&mut world.connect().await, &id, "done").await;
}

#[tokio::test]
async fn what_holds_an_agent_up_shows_in_its_roots_row() {
    let world = World::start().await;
    let call = Reply::calls(
        "Agent",
        json!({ "description": "Look", "prompt": "Look around", "subagent_type": "general-purpose" }),
    );
    world.model.script([
        call,
        rate_limit(),
        bash("touch a"),
        Reply::says("No."),
        Reply::says("Done."),
    ]);
    let id = start_until(&world, "Delegate", "retrying").await;
    let mut follower = Follower::new(&world, json!({})).await;
    world.claudectl(&["continue", &id]).await.success();
    let row = follower.until_state(&id, "waiting").await;
    assert_ne!(row["approval"]["sessionId"], id);
    assert_eq!(follower.rows.len(), 1);
}

#[tokio::test]
async fn a_lost_key_pauses_and_a_follower_may_ask_for_only_the_busy() {
    let mut world = World::start().await;
    world.model.script([Reply::says("Done."), endless()]);
    start_until(&world, "Quick", "done").await;
    let id = start_until(&world, "Slow", "running").await;
    world.model.wait_for_requests(2).await;
    world.kill_daemon().await;
    world.start_daemon_with(|daemon| _ = daemon.env_remove("ANTHROPIC_API_KEY")).await;
    let mut follower = Follower::new(&world, json!({ "limit": 0 })).await;
    assert_eq!(follower.until_state(&id, "paused").await["pause"]["cause"], "key_needed");
    assert_eq!(follower.rows.len(), 1);
}

#[tokio::test]
async fn sessions_at_work_in_one_checkout_name_each_other() {
    let world = World::start().await;
    world.write(".git/HEAD", "ref: refs/heads/main\n");
    let web = world.write("web/index.html", "").parent().unwrap().to_owned();
    let (mut follower, mut client) =
        (Follower::new(&world, json!({})).await, world.connect().await);
    let gate = Gate::new();
    world.model.script([Reply::new().hold(&gate).text("Done."), endless(), endless()]);
    let top = start_in(&world, &mut client, &world.project, "Top").await;
    world.model.wait_for_requests(1).await;
    let inner = start_in(&world, &mut client, &web, "Inner").await;
    let apart = start_in(&world, &mut client, &world.home, "Apart").await;

    follower.until(&top, |row| row["sharesCheckoutWith"]["title"] == "Inner").await;
    follower.until(&inner, |row| row["sharesCheckoutWith"]["sessionId"] == top).await;
    assert_eq!(follower.until_state(&apart, "running").await["sharesCheckoutWith"], Value::Null);
    let here = client.call("fleet/list", json!({ "checkoutOf": web })).await;
    assert_eq!(here["sessions"].as_array().unwrap().len(), 2);
    gate.release();
    follower.until(&inner, |row| row["sharesCheckoutWith"].is_null()).await;
}

#[tokio::test]
async fn quick_changes_merge_and_the_last_one_arrives() {
    let world = World::start().await;
    let (mut follower, mut session) =
        (Follower::new(&world, json!({})).await, world.session().await);
    let mut last = 0;
    for number in 1..=300 {
        let params = session.params(json!({ "title": format!("t{number}") }));
        last = session.client.send("session/update", params).await;
    }
    session.client.response(last).await.unwrap();
    let mut events = 0;
    while follower.rows.get(&session.id).is_none_or(|row| row["title"] != "t300") {
        follower.next().await;
        events += 1;
    }
    assert!(events < 300, "{events}");
}

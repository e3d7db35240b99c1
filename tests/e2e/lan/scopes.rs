//! What each scope may call, and the record of which device did what.

use std::collections::BTreeSet;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::*;

/// Nothing may be added here that changes anything, starts a program, or shows more than a
/// transcript does.
const WATCH: &str = "approval/list blob/get checklist/get checklist/list checklist/subscribe \
    checklist/unsubscribe cost/report daemon/info daemon/subscribe daemon/unsubscribe \
    device/revoke device/self fleet/list fleet/subscribe fleet/unsubscribe permission/why \
    rpc.discover schedule/get schedule/list session/context session/events session/get \
    session/list session/recap session/search session/subscribe session/trace session/tree \
    session/unsubscribe task/output call/output workflow/get workflow/list";
const APPROVE: &str = "approval/answer session/seen";
/// A new method lands among these until `daemon/server/src/scopes.rs` gives it a scope.
const OWNER: &str = "auth/login auth/logout auth/test daemon/backup daemon/restart daemon/stop \
    device/invite device/list remote/disable remote/enable remote/status";

fn touch() -> Reply {
    Reply::calls("Bash", json!({ "command": "touch made" }))
}

#[tokio::test]
async fn every_method_and_subscription_enforces_the_scope() {
    let world = World::start().await;
    let info = world.connect().await.call("daemon/info", json!({})).await;
    let names = info["capabilities"].as_array().unwrap().iter().map(|it| it.as_str().unwrap());
    let all: BTreeSet<_> = names.collect();
    assert!(clauded_proto::METHODS.iter().all(|method| all.contains(method)));
    let set = |names: &'static str| names.split(' ').collect::<BTreeSet<_>>();

    for (scope, expected) in [
        ("watch", set(WATCH)),
        ("approve", &set(WATCH) | &set(APPROVE)),
        ("control", &all - &set(OWNER)),
    ] {
        let (mut device, mut open) = (browser(&world, scope).await, BTreeSet::new());
        for method in &all {
            // No method takes this, so one that is open gets as far as refusing it, and no further.
            let error = device.error(method, json!({ "noSuchParameter": null })).await;
            match &*error.kind {
                "invalid_params" => _ = open.insert(*method),
                _ => assert!(
                    error.kind == "forbidden" && error.message.contains(method),
                    "{error:?}"
                ),
            }
        }
        let differing: Vec<_> = open.symmetric_difference(&expected).collect();
        assert!(differing.is_empty(), "for {scope}: {differing:?}");
    }
}

#[tokio::test]
async fn a_batch_and_a_notification_are_held_to_the_scope_too() {
    let world = World::start().await;
    let token = token_from(&world, &loopback(&world), "watch").await;
    let create =
        json!({ "jsonrpc": "2.0", "method": "session/create", "params": { "cwd": world.project } });
    let mut with_id = create.clone();
    with_id["id"] = json!(1);
    let (bearer, batch) = (format!("Bearer {token}"), json!([create, with_id]).to_string());

    let answers = world.endpoint().post_with(&[("authorization", &bearer)], &batch).await.json();
    let message = answers[0]["error"]["message"].as_str().unwrap();
    assert!(
        message.contains("needs the scope `control`, and this device has `watch`"),
        "{message}"
    );
    assert_eq!(world.claudectl(&["ls", "--json"]).await.json(), json!([]));
}

#[tokio::test]
async fn approve_answers_one_call_and_widens_nothing() {
    let world = World::start().await;
    world.model.script([touch(), Reply::says("Made.")]);
    let mut session = world.session().await;
    session.prompt("go").await;
    let id = session.until("approval.requested").await["approvalId"].clone();
    let (mut watcher, mut approver) =
        (browser(&world, "watch").await, browser(&world, "approve").await);
    let allow = json!({ "approvalId": id, "decision": "allow", "note": "Fine.", "input": null });

    assert_eq!(watcher.error("approval/answer", allow.clone()).await.kind, "forbidden");
    for (name, value) in [
        ("remember", json!({ "rules": ["Bash"], "scope": "user" })),
        ("input", json!({ "command": "touch other" })),
        ("permissionMode", json!("bypassPermissions")),
        ("plan", json!("Another plan.")),
    ] {
        let mut answer = allow.clone();
        answer[name] = value;
        let error = approver.error("approval/answer", answer).await;
        assert!(error.kind == "forbidden" && error.message.contains(name), "{error:?}");
    }
    let twice = format!(
        r#"{{"jsonrpc": "2.0", "id": 99, "method": "approval/answer", "params": {{"approvalId": {id},
            "decision": "allow", "input": {{"command": "touch other"}}, "input": null}}}}"#
    );
    approver.send_text(&twice).await;
    assert_eq!(approver.response(99).await.unwrap_err().kind, "invalid_params");
    assert_eq!(std::fs::read_dir(&world.project).unwrap().count(), 0);

    approver.call("approval/answer", allow).await;
    let turn = session.until_turn_ends().await;
    assert_eq!(turn.of_type("approval.resolved")[0]["device"], "phone-2");
    assert!(world.project.join("made").exists());
    let log = world.claudectl(&["log", &session.id]).await;
    assert!(log.success().contains("Allowed from phone-2, with a note: Fine."), "{log:#?}");
}

#[tokio::test]
async fn a_prompt_records_its_device_and_nobody_can_name_another() {
    let mut world = World::start().await;
    world.model.respond_with(|_| Reply::says("Yes."));
    let mut session = world.session().await;
    let mut device = browser(&world, "control").await;
    let prompt = session.params(json!({ "promptId": "far", "content": "From afar." }));
    let mut forged = prompt.clone();
    forged["device"] = json!("other");
    assert_eq!(device.error("session/prompt", forged.clone()).await.kind, "invalid_params");
    assert_eq!(session.client.error("session/prompt", forged).await.kind, "invalid_params");

    device.call("session/prompt", prompt).await;
    session.until_turn_ends().await;
    session.run("From here.").await;
    world.restart_daemon().await;
    let events = world.attach(&session.id, 0).await.stored_events().await;
    let prompts = events.iter().filter(|event| event["type"] == "prompt.queued");
    let devices: Vec<_> = prompts.map(|event| event.get("device")).collect();
    assert_eq!(devices, [Some(&json!("phone")), None]);
    let exported = world.claudectl(&["export", &session.id]).await;
    assert!(exported.success().contains("[from phone]\nFrom afar."), "{exported:#?}");
}

#[tokio::test]
async fn a_device_neither_saves_a_key_nor_revokes_another() {
    let world = World::start().await;
    let (mut first, mut second) =
        (browser(&world, "control").await, browser(&world, "watch").await);
    let retry = world.session().await.params(json!({ "apiKey": "another" }));
    assert_eq!(first.error("session/retry", retry).await.kind, "forbidden");
    let other = second.call("device/self", json!({})).await["deviceId"].take();
    assert_eq!(first.error("device/revoke", json!({ "deviceId": other })).await.kind, "forbidden");

    second.send("device/revoke", json!({})).await;
    assert_eq!(second.farewell().await.0, 1008);
    assert_eq!(first.call("device/self", json!({})).await["name"], "phone");
}

#[tokio::test]
async fn a_turn_that_only_a_watcher_saw_stays_unread() {
    let world = World::start().await;
    world.model.respond_with(|_| Reply::says("Done."));
    let mut owner = world.connect().await;
    for (scope, unread_turns) in [("watch", 1), ("approve", 0)] {
        let created = owner.call("session/create", json!({ "cwd": world.project })).await;
        let id = created["sessionId"].as_str().unwrap();
        let mut seen = Session::attach(browser(&world, scope).await, id, 0).await;
        owner
            .call("session/prompt", seen.params(json!({ "promptId": "p", "content": "go" })))
            .await;
        seen.until_turn_ends().await;
        assert_eq!(seen.call("session/recap", json!({})).await["turns"], unread_turns, "{scope}");
    }
}

#[tokio::test]
async fn a_sessions_own_command_lets_nobody_in_or_out() {
    let world = listening().await;
    let claudectl = env!("CARGO_BIN_EXE_claudectl");
    let commands = ["pair", "web", "remote disable", "remote enable --new-cert", "device revoke x"];
    let command = commands.map(|command| format!("'{claudectl}' {command}")).join("; ");
    let call = Reply::new().call_with_id("c", "Bash", json!({ "command": command }));
    world.model.script([call, Reply::says("No.")]);
    world.session_with(json!({ "allowedTools": ["Bash"] })).await.run("try").await;
    let output = world.model.last_request().tool_result("c").text;
    assert_eq!(output.matches("may not change who can reach").count(), commands.len(), "{output}");
}

#[tokio::test]
async fn one_device_cannot_take_all_connections() {
    let world = World::start().await;
    let bearer = format!("Bearer {}", token_from(&world, &loopback(&world), "watch").await);
    let (endpoint, mut held) = (world.endpoint(), Vec::new());
    let mut unfinished = TcpStream::connect(endpoint.address()).await.unwrap();
    let head = format!(
        "POST /rpc HTTP/1.1\r\nHost: localhost\r\nAuthorization: {bearer}\r\nContent-Length: 9\r\n\r\n"
    );
    unfinished.write_all(head.as_bytes()).await.unwrap();
    let mut owner = world.connect().await;
    let mut is_connected =
        async || owner.call("device/list", json!({})).await["devices"][0]["connected"] == true;
    wait_until("the POST to count", &mut is_connected).await;
    let refusal = loop {
        match Client::over_tcp(&endpoint, &[("authorization", &bearer)]).await {
            Ok(client) => held.push(client),
            Err(status) => break status,
        }
    };
    assert_eq!((held.len(), refusal), (255, 503));
    assert_refused(&endpoint.post_with(&[("authorization", &bearer)], "{}").await, 503, "256");

    world.claudectl(&["device", "revoke", "phone"]).await.success();
    let mut answer = String::new();
    in_time("the POST to be cut", unfinished.read_to_string(&mut answer)).await.unwrap();
    assert!(answer.starts_with("HTTP/1.1 401") && answer.contains("revoked"), "{answer}");
}

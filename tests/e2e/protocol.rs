//! The daemon's front door: who gets in, and what wrong messages get back.

use std::os::unix::fs::PermissionsExt;

use crate::support::{Client, Process, Reply, Value, World, json, wait_until};

const UNKNOWN_ID: &str = "00000000-0000-4000-8000-000000000000";

fn call(id: u64, method: &str, params: Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params })
}

fn create_params(world: &World) -> Value {
    json!({ "cwd": world.project, "env": world.env })
}

async fn session_count(client: &mut Client) -> usize {
    client.call("session/list", json!({})).await["sessions"].as_array().unwrap().len()
}

/// Sends one message over both transports, which must agree, and returns the response.
async fn exchange(world: &World, client: &mut Client, message: &str) -> Value {
    client.send_text(message).await;
    let response = client.next_message().await;
    assert_eq!(world.endpoint().post(message).await.json(), response, "for {message}");
    response
}

#[tokio::test]
async fn strangers_are_refused_before_any_method_runs() {
    let world = World::start().await;
    let endpoint = world.endpoint();
    let bearer = endpoint.bearer();
    let token = ("authorization", bearer.as_str());
    let longer_token = format!("{bearer}0");
    let port = endpoint.address().rsplit_once(':').unwrap().1;
    let rebound_host = format!("example.test:{port}");
    let lookalike_host = format!("localhost.example.test:{port}");
    let create = call(1, "session/create", create_params(&world)).to_string();

    for (headers, status) in [
        (vec![], 401),
        (vec![("authorization", "Bearer wrong")], 401),
        (vec![("authorization", "Bearer")], 401),
        (vec![("authorization", &bearer[..bearer.len() - 1])], 401),
        (vec![("authorization", longer_token.as_str())], 401),
        (vec![("authorization", endpoint.token.as_str())], 401),
        (vec![token, ("origin", "https://example.test")], 403),
        (vec![token, ("origin", "null")], 403),
        (vec![token, ("origin", "http://127.0.0.1:1")], 403),
        (vec![token, ("host", rebound_host.as_str())], 403),
        (vec![token, ("host", lookalike_host.as_str())], 403),
    ] {
        let upgrade = Client::over_tcp(&endpoint, &headers).await;
        assert_eq!(upgrade.err(), Some(status), "WebSocket with {headers:?}");
        let response = endpoint.post_with(&headers, &create).await;
        assert_eq!(response.status, status, "POST with {headers:?}");
    }

    let mut client = world.connect().await;
    assert_eq!(session_count(&mut client).await, 0);
    let localhost = format!("localhost:{port}");
    assert_eq!(endpoint.post_with(&[token, ("host", &localhost)], &create).await.status, 200);
    assert_eq!(session_count(&mut client).await, 1);
}

#[tokio::test]
async fn the_unix_socket_reaches_the_same_daemon_with_no_token() {
    let world = World::start().await;
    let info = world.connect_unix().await.call("daemon/info", json!({})).await;
    let endpoint = world.endpoint();
    assert_eq!((&info["pid"], &info["url"]), (&json!(endpoint.pid), &json!(endpoint.url)));
    assert_eq!(info["version"], env!("CARGO_PKG_VERSION"));
}

#[tokio::test]
async fn an_address_beyond_loopback_is_refused_before_binding() {
    let world = World::without_daemon();
    // With the port taken, a daemon that tried to bind would give another reason.
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("0.0.0.0:{}", taken.local_addr().unwrap().port());
    let output = Process::spawn(&mut world.clauded_command(&["--listen", &address])).finish().await;
    assert!(output.failure().contains("loopback"), "{output:?}");
    assert!(!world.state.join("endpoint.json").exists());
}

#[tokio::test]
async fn a_second_daemon_leaves_the_first_alone() {
    let world = World::start().await;
    let first = world.endpoint().pid;
    let mut second = world.clauded_command(&["--listen", "127.0.0.1:0"]);
    let output = Process::spawn(&mut second).finish().await;
    assert_eq!(output.code, Some(3), "{output:?}");
    assert!(output.failure().contains("already"), "{output:?}");
    assert_eq!(world.endpoint().pid, first);
    assert_eq!(world.connect_unix().await.call("daemon/info", json!({})).await["pid"], first);
}

#[tokio::test]
async fn only_the_user_can_read_the_state() {
    let world = World::start().await;
    let mode = |name| world.state.join(name).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(mode("."), 0o700);
    for name in ["endpoint.json", "token", "clauded.db", "clauded.sock"] {
        assert_eq!(mode(name) & 0o077, 0, "{name} has mode {:o}", mode(name));
    }
}

#[tokio::test]
async fn the_token_survives_restarts_and_stays_out_of_the_logs() {
    let mut world = World::start().await;
    let token = world.endpoint().token;
    assert!(token.len() >= 32, "{token}");
    world.restart_daemon().await;
    assert_eq!(world.endpoint().token, token);
    world.crash_and_restart().await;
    assert_eq!(world.endpoint().token, token);
    assert_eq!(session_count(&mut world.connect().await).await, 0);
    assert!(!world.logs().contains(&token));
    assert_ne!(World::start().await.endpoint().token, token);
}

#[tokio::test]
async fn a_wrong_message_gets_an_error_and_the_connection_goes_on() {
    let world = World::start().await;
    let mut client = world.connect().await;
    for (message, code) in [
        ("", -32700),
        ("hello", -32700),
        (r#"{"jsonrpc":"2.0","id":1,"method":"#, -32700),
        (r#"[{"jsonrpc":"2.0","id":1,"method":"daemon/info"},"#, -32700),
        ("42", -32600),
        ("{}", -32600),
        ("[]", -32600),
        (r#"{"id":1,"method":"daemon/info"}"#, -32600),
        (r#"{"jsonrpc":"1.0","id":1,"method":"daemon/info"}"#, -32600),
        (r#"{"jsonrpc":"2.0","id":1,"method":7}"#, -32600),
        (r#"{"jsonrpc":"2.0","id":{},"method":"daemon/info"}"#, -32600),
        (r#"{"jsonrpc":"2.0","id":1,"method":"daemon/dance"}"#, -32601),
        (r#"{"jsonrpc":"2.0","id":1,"method":"session/get","params":["by position"]}"#, -32602),
    ] {
        let response = exchange(&world, &mut client, message).await;
        assert_eq!(response["error"]["code"], code, "{message} got {response}");
    }
    let by_name = r#"{"jsonrpc":"2.0","id":"a string","method":"daemon/info"}"#;
    let response = exchange(&world, &mut client, by_name).await;
    assert_eq!(response["id"], "a string");
    assert_eq!(response["result"]["pid"], world.endpoint().pid);
}

#[tokio::test]
async fn a_refused_call_names_its_cause() {
    let world = World::start().await;
    let mut session = world.session().await;
    let (id, project) = (session.id.clone(), &world.project);
    let (gone, file) = (project.join("gone"), world.write("file.txt", ""));
    let unknown = json!({ "sessionId": UNKNOWN_ID });
    let prompt =
        |id: &str, text: Value| json!({ "sessionId": id, "promptId": "a", "content": text });
    let create = |name: &str, value: Value| json!({ "cwd": project, name: value });
    let answer = |decision: &str| json!({ "approvalId": "nothing", "decision": decision });
    let past_the_end = json!({ "sessionId": id, "afterSeq": 999 });

    for (method, params, kind, cause) in [
        ("session/dance", json!({}), "method_not_found", "session/dance"),
        ("session/create", json!({}), "invalid_params", "cwd"),
        ("session/create", json!({ "cwd": 7 }), "invalid_params", "cwd"),
        ("session/create", json!({ "cwd": "relative" }), "invalid_params", "absolute"),
        ("session/create", create("allowedTool", json!([])), "invalid_params", "allowedTool"),
        ("session/create", create("permissionMode", json!("any")), "invalid_params", "acceptEdits"),
        ("session/create", json!({ "cwd": gone }), "missing_directory", "gone"),
        ("session/create", json!({ "cwd": file }), "missing_directory", "file.txt"),
        ("session/get", unknown.clone(), "not_found", UNKNOWN_ID),
        ("session/events", unknown.clone(), "not_found", UNKNOWN_ID),
        ("session/subscribe", unknown.clone(), "not_found", UNKNOWN_ID),
        ("session/interrupt", unknown.clone(), "not_found", UNKNOWN_ID),
        ("session/delete", json!({ "sessionId": "../logs" }), "not_found", "../logs"),
        ("session/prompt", prompt(UNKNOWN_ID, json!("hi")), "not_found", UNKNOWN_ID),
        ("session/prompt", prompt(&id, json!(7)), "invalid_params", "content"),
        ("session/prompt", prompt(&id, json!(" ")), "invalid_params", "empty"),
        ("session/subscribe", past_the_end, "invalid_cursor", "999"),
        ("approval/answer", answer("allow"), "not_found", "nothing"),
        ("approval/answer", answer("maybe"), "invalid_params", "decision"),
    ] {
        let error = session.client.error(method, params.clone()).await;
        assert!(
            error.kind == kind && error.message.contains(cause),
            "{method} {params}: {error:?}"
        );
    }

    assert_eq!(session_count(&mut session.client).await, 1);
    world.model.script([Reply::says("Still here.")]);
    assert_eq!(session.run("hello").await.answer(), "Still here.");
}

#[tokio::test]
async fn a_batch_answers_each_call_and_no_notification() {
    let world = World::start().await;
    let batch = json!([
        call(1, "session/list", json!({})),
        { "jsonrpc": "2.0", "method": "daemon/info" },
        call(2, "daemon/dance", json!({})),
        "not a call",
    ]);
    let responses = exchange(&world, &mut world.connect().await, &batch.to_string()).await;
    let responses = responses.as_array().unwrap();
    let with_id = |id: Value| responses.iter().find(|response| response["id"] == id).unwrap();
    assert_eq!(responses.len(), 3);
    assert_eq!(with_id(json!(1))["result"]["sessions"], json!([]));
    assert_eq!(with_id(json!(2))["error"]["code"], -32601);
    assert_eq!(with_id(Value::Null)["error"]["code"], -32600);
}

#[tokio::test]
async fn a_notification_runs_and_gets_no_response() {
    let world = World::start().await;
    let params = create_params(&world);
    let create = json!({ "jsonrpc": "2.0", "method": "session/create", "params": params });
    let response = world.endpoint().post(&create.to_string()).await;
    assert_eq!((response.status, response.body.as_str()), (204, ""));

    let (mut client, mut watcher) = (world.connect().await, world.connect().await);
    client.send_text(&create.to_string()).await;
    client.send_text(&json!([create]).to_string()).await;
    wait_until("three sessions", async || session_count(&mut watcher).await == 3).await;
    let id = client.send("daemon/info", json!({})).await;
    assert_eq!(client.next_message().await["id"], id);
}

#[tokio::test]
async fn discovery_serves_the_committed_document_and_its_methods_exist() {
    let world = World::start().await;
    let mut client = world.connect().await;
    let document = client.call("rpc.discover", json!({})).await;
    let (path, served) =
        (concat!(env!("CARGO_MANIFEST_DIR"), "/proto/openrpc.json"), format!("{document:#}\n"));
    if std::env::var_os("UPDATE_OPENRPC").is_some() {
        std::fs::write(path, &served).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == served,
        "openrpc.json is stale; run `UPDATE_OPENRPC=1 cargo test --test e2e protocol::discovery`"
    );

    let info = client.call("daemon/info", json!({})).await;
    // The entries without a result are the daemon's notifications.
    let methods = document["methods"].as_array().unwrap().iter();
    for method in methods.filter(|method| method.get("result").is_some()) {
        let name = &method["name"];
        assert!(info["capabilities"].as_array().unwrap().contains(name), "{name} is not listed");
        // The stray parameter keeps the method from acting.
        let outcome = client.try_call(name.as_str().unwrap(), json!({ "stray": 1 })).await;
        let outcome = outcome.map_err(|error| error.code);
        assert_eq!(outcome, Err(-32602), "{name}");
    }
}

#[tokio::test]
async fn events_come_in_pages_both_ways_as_they_were_first_sent() {
    let world = World::start().await;
    world.model.respond_with(|_| Reply::says("Hello."));
    let mut session = world.session().await;
    for prompt in ["one", "two", "three"] {
        session.run(prompt).await;
    }
    let sent: Vec<_> = session.seen.iter().filter(|e| e.get("seq").is_some()).cloned().collect();
    assert_eq!(session.stored_events().await, sent);

    let end = sent.len();
    for (cursor, seq, expected) in [
        ("afterSeq", 0, &sent[..4]),
        ("afterSeq", 4, &sent[4..8]),
        ("afterSeq", end - 1, &sent[end - 1..]),
        ("afterSeq", end, &[]),
        ("beforeSeq", end + 1, &sent[end - 4..]),
        ("beforeSeq", 7, &sent[2..6]),
        ("beforeSeq", 3, &sent[..2]),
        ("beforeSeq", 1, &[]),
    ] {
        let page = session.call("session/events", json!({ cursor: seq, "limit": 4 })).await;
        assert_eq!(page["events"], json!(expected), "{cursor} {seq}");
    }
}

#[tokio::test]
async fn only_its_own_connection_can_end_a_subscription() {
    let world = World::start().await;
    world.model.respond_with(|_| Reply::says("Hello."));
    let mut session = world.session().await;
    let (mut owner, mut other) = (world.connect().await, world.connect().await);
    let subscription = owner.call("session/subscribe", session.params(json!({}))).await;
    let unsubscribe = json!({ "subscription": subscription });

    assert_eq!(other.call("session/unsubscribe", unsubscribe.clone()).await, false);
    session.run("hello").await;
    while owner.next_event(&subscription).await["type"] != "turn.completed" {}

    assert_eq!(owner.call("session/unsubscribe", unsubscribe).await, true);
    let again = session.prompt("again").await;
    session.until_turn_ends().await;
    let id = owner.send("daemon/info", json!({})).await;
    loop {
        let message = owner.next_message().await;
        assert_ne!(message["params"]["result"]["promptId"], again);
        if message["id"] == id {
            break;
        }
    }
}

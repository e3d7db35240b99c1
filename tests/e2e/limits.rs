//! Each stated limit at its edge and just past it: the refusal is clear, and nothing is lost.

use clauded_proto::limits::*;

use crate::invariants::{of_type, settled_log};
use crate::support::{Client, Reply, Session, Value, World, json, procfs, wait_until};

/// Its turn waits for an approval, so further prompts are stored and never sent to the model.
async fn waiting_session(world: &World) -> Session {
    world.model.script([Reply::calls("Bash", json!({ "command": "touch asked" }))]);
    let mut session = world.session().await;
    session.prompt("Wait.").await;
    session.until("approval.requested").await;
    session
}

async fn assert_past_limit(
    client: &mut Client,
    method: &str,
    params: Value,
    stated: impl ToString,
) {
    let error = client.error(method, params).await;
    assert_eq!(error.kind, "limit_exceeded", "{error:?}");
    assert!(error.message.contains(&stated.to_string()), "{error:?}");
}

/// A call of exactly this size.
fn padded_call(bytes: usize) -> String {
    let call = r#"{"jsonrpc":"2.0","id":1,"method":"daemon/info"}"#;
    call.to_owned() + &" ".repeat(bytes - call.len())
}

/// Makes the same call many times, without waiting in between. Each must succeed.
async fn call_often(
    client: &mut Client,
    count: usize,
    method: &str,
    params: impl Fn(usize) -> Value,
) {
    for number in 0..count {
        client.send(method, params(number)).await;
    }
    for _ in 0..count {
        let response = client.next_message().await;
        assert!(response.get("result").is_some(), "{response}");
    }
}

#[tokio::test]
async fn a_message_that_is_too_large_ends_only_its_own_connection() {
    let world = World::start().await;
    let mut session = waiting_session(&world).await;
    let mut client = world.connect().await;
    client.send_text(&padded_call(MESSAGE_BYTES)).await;
    assert_eq!(client.response(1).await.unwrap()["pid"], world.endpoint().pid);
    let (code, reason) = client.farewell_after(padded_call(MESSAGE_BYTES + 1)).await;
    assert_eq!(code, 1009);
    assert!(reason.contains("64 MiB"), "{reason}");

    let endpoint = world.endpoint();
    let length = (MESSAGE_BYTES + 1).to_string();
    let headers = [("authorization", &*endpoint.bearer()), ("content-length", &length)];
    assert_eq!(endpoint.post_with(&headers, "").await.status, 413);
    assert_eq!(session.call("session/get", json!({})).await["status"], "waiting");
}

#[tokio::test]
async fn a_prompt_is_refused_just_past_each_of_its_limits() {
    let world = World::start().await;
    let id = waiting_session(&world).await.id;
    let mut client = world.connect().await;
    let prompt = |prompt_id: &str, content: Value| json!({ "sessionId": id, "promptId": prompt_id, "content": content });
    let text = |bytes| prompt("text", json!("word ".repeat(bytes / 5) + &"!".repeat(bytes % 5)));
    let blocks =
        |count| prompt("blocks", json!(vec![json!({ "type": "text", "text": "a" }); count]));
    let long_id = |bytes| prompt(&"i".repeat(bytes), json!("a"));
    let with_env = |bytes: usize| {
        let mut env = world.env.clone();
        env.insert("FILLER".into(), String::new());
        let used: usize = env.iter().map(|(name, value)| name.len() + value.len()).sum();
        env.insert("FILLER".into(), "x".repeat(bytes - used));
        json!({ "sessionId": id, "promptId": "env", "content": "a", "env": env })
    };
    let cases = [
        (&blocks as &dyn Fn(usize) -> Value, PROMPT_BLOCKS, format!("{PROMPT_BLOCKS} blocks")),
        (&long_id, PROMPT_ID_BYTES, format!("{PROMPT_ID_BYTES} bytes")),
        (&with_env, ENV_BYTES, format!("{ENV_BYTES} bytes")),
        (&text, PROMPT_TEXT_BYTES, "8 MiB".into()),
    ];
    for (sized, limit, stated) in cases {
        assert_past_limit(&mut client, "session/prompt", sized(limit + 1), stated).await;
        // The id is still free, so nothing of the refused prompt was stored.
        client.call("session/prompt", sized(limit)).await;
    }
    let state = client.call("session/get", json!({ "sessionId": id })).await;
    assert_eq!(state["queue"].as_array().unwrap().len(), 4);
}

#[tokio::test]
async fn a_full_queue_refuses_one_more_prompt_and_its_log_comes_in_bounded_pages() {
    let world = World::start().await;
    let mut session = waiting_session(&world).await;
    let (mut client, id) = (world.connect().await, session.id.clone());
    let prompt = |n: usize| json!({ "sessionId": id, "promptId": n.to_string(), "content": "a" });
    call_often(&mut client, QUEUED_PROMPTS, "session/prompt", prompt).await;
    assert_past_limit(&mut client, "session/prompt", prompt(QUEUED_PROMPTS), QUEUED_PROMPTS).await;
    client.call("session/prompt", prompt(0)).await;
    session.call("session/interrupt", json!({ "promptId": "0" })).await;
    client.call("session/prompt", prompt(QUEUED_PROMPTS)).await;

    for (limit, expected) in [(None, DEFAULT_PAGE_ITEMS), (Some(PAGE_ITEMS + 1), PAGE_ITEMS)] {
        let page = session.call("session/events", json!({ "limit": limit })).await;
        assert_eq!(page["events"].as_array().unwrap().len(), expected as usize);
    }
    session.call("session/close", json!({})).await;
    let log = settled_log(&mut session).await;
    let queued = of_type(&log, "prompt.queued");
    let ids = queued[1..].iter().map(|event| event["promptId"].as_str().unwrap().parse().ok());
    assert!(ids.eq((0..=QUEUED_PROMPTS).map(Some)), "prompts keep the order of their calls");
}

#[tokio::test]
async fn a_page_ends_early_over_large_events_but_never_before_the_first() {
    let world = World::start().await;
    let session = waiting_session(&world).await;
    let mut client = world.connect().await;
    for (id, bytes) in [("large", PAGE_BYTES + 1), ("small", 1)] {
        let params = json!({ "promptId": id, "content": "a".repeat(bytes) });
        client.call("session/prompt", session.params(params)).await;
    }
    for (after_seq, id) in [(session.last_seq, "large"), (session.last_seq + 1, "small")] {
        let params = session.params(json!({ "afterSeq": after_seq }));
        let page = client.call("session/events", params).await;
        let ids = page["events"].as_array().unwrap().iter().map(|event| &event["promptId"]);
        assert_eq!(Vec::from_iter(ids), [id]);
    }
}

#[tokio::test]
async fn none_of_a_batch_that_is_too_long_runs() {
    let world = World::start().await;
    let mut client = world.connect().await;
    let batch = |count: usize| {
        let call = |id, method, params| json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params });
        let create = call(0, "session/create", json!({ "cwd": world.project, "env": world.env }));
        let others = (1..count).map(|id| call(id, "session/get", json!({})));
        Value::from_iter(std::iter::once(create).chain(others)).to_string()
    };
    client.send_text(&batch(BATCH_CALLS + 1)).await;
    let refusal = client.next_message().await["error"].take();
    assert!(refusal["message"].as_str().unwrap().contains(&BATCH_CALLS.to_string()), "{refusal}");
    client.send_text(&batch(BATCH_CALLS)).await;
    assert_eq!(client.next_message().await.as_array().unwrap().len(), BATCH_CALLS);
    let listed = client.call("session/list", json!({})).await;
    assert_eq!(listed["sessions"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn calls_past_those_in_flight_wait_and_are_all_answered() {
    let world = World::start().await;
    let mut client = world.connect().await;
    call_often(&mut client, CALLS_IN_FLIGHT + 500, "session/list", |_| json!({})).await;
}

#[tokio::test]
async fn one_subscription_too_many_is_refused_until_another_ends() {
    const AT_ONCE: usize = 1024;
    let world = World::start().await;
    let mut client = world.connect().await;
    let first = client.call("daemon/subscribe", json!({})).await;
    let mut left = SUBSCRIPTIONS as usize - 1;
    while left > 0 {
        call_often(&mut client, left.min(AT_ONCE), "daemon/subscribe", |_| json!({})).await;
        left = left.saturating_sub(AT_ONCE);
    }
    assert_past_limit(&mut client, "daemon/subscribe", json!({}), SUBSCRIPTIONS).await;
    world.connect().await.call("daemon/subscribe", json!({})).await;
    assert_eq!(client.call("daemon/unsubscribe", json!({ "subscription": first })).await, true);
    let has_room = async || client.try_call("daemon/subscribe", json!({})).await.is_ok();
    wait_until("room for a subscription", has_room).await;
}

#[tokio::test]
async fn one_connection_too_many_is_refused_until_another_ends() {
    procfs::raise_own_open_files_limit();
    let world = World::start().await;
    let endpoint = world.endpoint();
    let headers = [("authorization", &*endpoint.bearer())];
    let connect = async || Client::over_tcp(&endpoint, &headers).await;
    let mut clients = Vec::new();
    for _ in 0..CONNECTIONS {
        clients.push(connect().await.unwrap());
    }
    assert_eq!(connect().await.err(), Some(503));
    assert_eq!(clients[0].call("daemon/info", json!({})).await["pid"], endpoint.pid);
    assert_eq!(endpoint.post(&padded_call(100)).await.json()["result"]["pid"], endpoint.pid);
    clients.pop();
    wait_until("room for a connection", async || connect().await.is_ok()).await;
}

#[tokio::test]
async fn deep_nesting_in_a_call_is_refused_wherever_it_is() {
    let world = World::start().await;
    let id = world.session().await.id;
    let mut client = world.connect().await;
    let deep = "[".repeat(100_000) + &"]".repeat(100_000);
    let call = |id: &str, params: &str| {
        format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"session/prompt","params":{params}}}"#)
    };
    let prompt = format!(r#"{{"sessionId":"{id}","promptId":"p","content":{deep}}}"#);
    for (message, codes) in [
        (call("1", &prompt), &[-32602][..]),
        (call("1", &deep), &[-32602]),
        (call(&deep, "{}"), &[-32600, -32700]),
        (deep.clone(), &[-32600]),
        ("[".repeat(100_000), &[-32700]),
    ] {
        client.send_text(&message).await;
        let response = client.next_message().await;
        let code = response.get(0).unwrap_or(&response)["error"]["code"].as_i64().unwrap();
        assert!(codes.contains(&code), "{message:.100} got {response}");
    }
    assert_eq!(client.call("session/get", json!({ "sessionId": id })).await["lastSeq"], 1);
}

/// Storing adds levels, so a value that could just be parsed might never be read back.
#[tokio::test]
async fn deep_nesting_in_a_reply_never_leaves_a_session_that_cannot_be_loaded() {
    let mut world = World::with_config("model.max_retries = 0").await;
    let nested = |levels| (1..levels).fold(json!({}), |inner, _| json!({ "a": inner }));
    let mut session = world.session().await;
    for levels in [64, 65, 126] {
        world.model.script([Reply::calls("Glob", nested(levels)), Reply::says("Oh.")]);
        assert_eq!(session.run("Go.").await.answer(), "Oh.");
        let result = world.last_result();
        assert_eq!(result.text.contains("64 levels"), levels > 64, "{result:?}");
    }
    let unknown_block = json!({ "type": "novelty", "value": nested(124) });
    world.model.script([Reply::new().block(unknown_block).text("Odd.")]);
    session.run("Go.").await;

    world.restart_daemon().await;
    let mut session = world.attach(&session.id, session.last_seq).await;
    world.model.script([Reply::says("Still here.")]);
    assert_eq!(session.run("Go.").await.answer(), "Still here.");
    settled_log(&mut session).await;
}

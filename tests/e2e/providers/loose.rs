//! Servers that keep only loosely to OpenAI's APIs, or that insist on something of their own.

use clauded_scripted_model::Dialect;

use super::visible::assert_requests_come_back;
use super::{OPENAI, assert_fails, read, world_in};
use crate::support::*;

/// A stream of exactly these deltas.
fn chunks(deltas: &[Value], finish_reason: &str) -> Reply {
    let last = json!({ "delta": {}, "finish_reason": finish_reason });
    let choices = deltas.iter().map(|delta| json!({ "delta": delta })).chain([last]);
    let lines = choices.map(|choice| format!("data: {}\n\n", json!({ "choices": [choice] })));
    Reply::raw(200, &lines.collect::<String>()).header("content-type", "text/event-stream")
}

fn call(index: Option<u32>, id: &str, name: &str, arguments: impl Into<Value>) -> Value {
    let function = json!({ "name": name, "arguments": arguments.into() });
    json!({ "tool_calls": [{ "index": index, "id": id, "function": function }] })
}

fn replies(world: &World) -> Vec<Value> {
    let messages = world.model.last_request().sent()["messages"].as_array().unwrap().clone();
    messages.into_iter().filter(|message| message["role"] == "assistant").collect()
}

/// Each of these streams also ends with `stop`, and without its last line.
#[tokio::test]
async fn parallel_calls_come_apart_however_they_are_numbered_and_named() {
    let world = world_in(Dialect::Chat).await;
    world.write("a", "apples");
    world.write("b", "beans");
    let ([a, b], zero) = (["a", "b"].map(|path| read(path).to_string()), Some(0));
    let (start, a_end, b_end) = (&a[..5], &a[5..], &b[5..]);
    let streams = [
        vec![call(None, "x", "Read", &*a), call(None, "y", "Read", &*b)],
        vec![
            call(zero, "x", "Read", &*a),
            call(zero, "y", "Read", start),
            call(zero, "", "", b_end),
        ],
        vec![call(zero, "", "Read", read("a")), call(zero, "", "Read", read("b"))],
        vec![call(zero, "x", "Read", &*a), call(zero, "x", "Read", &*b)],
        [("Read", ""), ("", &*a), ("Read", ""), ("", start), ("", b_end)]
            .map(|(name, arguments)| call(None, "", name, arguments))
            .into(),
        vec![
            call(zero, "functions.Read:0", "Read", start),
            call(Some(1), "functions.Read:1", "Read", start),
            call(zero, "functions.Read:0", "Read", a_end),
            call(Some(1), "", "Read", b_end),
            call(Some(1), "", "Read", ""),
        ],
    ];
    let mut session = world.session().await;
    for (number, deltas) in streams.iter().enumerate() {
        world.model.script([chunks(deltas, "stop"), Reply::says("Read.")]);
        assert_eq!(session.run("Go.").await.answer(), "Read.");
        // The server has checked that each id is unique and has its result.
        let results = world.model.last_request().tool_results();
        let [first, second] = &results[2 * number..] else { panic!("{number}: {results:?}") };
        let request = world.model.last_request();
        let inputs = request.blocks_of_type("tool_use").into_iter().skip(2 * number);
        assert_eq!(
            inputs.map(|call| call["input"].clone()).collect::<Vec<_>>(),
            [read("a"), read("b")]
        );
        assert!(number > 0 || (first.text.contains("apples") && second.text.contains("beans")));
    }
}

#[tokio::test]
async fn reasoning_goes_back_unchanged_after_a_loaded_tool_and_a_restart() {
    const THOUGHT: &str = " First \"this\",\n\nthen that. ";
    for dialect in OPENAI {
        let mut world = world_in(dialect).await;
        world.model.configure(|options| options.demands_reasoning = true);
        let search = Reply::new()
            .thinking(THOUGHT)
            .call("ToolSearch", json!({ "query": "select:EnterPlanMode" }));
        world.model.script([search, Reply::says("Loaded."), Reply::says("Still.")]);
        let mut session = world.session_with(json!({ "effort": "max" })).await;
        session.run("Go.").await.answer();
        world.restart_daemon().await;
        world.attach(&session.id, session.last_seq).await.run("On.").await.answer();

        let [first, second, third] = &world.model.requests()[..] else { panic!() };
        assert!(
            !first.tool_names().contains(&"EnterPlanMode")
                && second.tool_names().contains(&"EnterPlanMode")
        );
        second.assert_prefix_of(third);
        let sent = third.sent();
        let (thought, effort) = match dialect {
            Dialect::Chat => (&sent["messages"][2]["reasoning_content"], &sent["reasoning_effort"]),
            _ => (&sent["input"][1]["summary"][0]["text"], &sent["reasoning"]["effort"]),
        };
        assert_eq!([thought, effort], [THOUGHT, "xhigh"]);
    }
}

#[tokio::test]
async fn signed_reasoning_of_other_providers_goes_back_in_its_own_fields() {
    let world = world_in(Dialect::Chat).await;
    let detail = |text: &str, signature: Option<&str>| json!({ "type": "reasoning.text", "index": 0, "text": text, "signature": signature });
    let thought = |text, signature| json!({ "reasoning": text, "reasoning_details": [detail(text, signature)] });
    let mut signed = call(Some(0), "x", "Glob", r#"{"pattern":"*"}"#);
    signed["tool_calls"][0]["extra_content"] = json!({ "google": { "thought_signature": "c2ln" } });
    let deltas = [thought("Let me ", None), thought("look.", Some("sig")), signed.clone()];
    world.model.script([chunks(&deltas, "tool_calls"), Reply::says("Done.")]);
    world.session().await.run("Go.").await.answer();
    let reply = &replies(&world)[0];
    assert_eq!(reply["reasoning"], "Let me look.");
    assert_eq!(reply["reasoning_details"], json!([detail("Let me look.", Some("sig"))]));
    assert_eq!(reply["tool_calls"][0]["extra_content"], signed["tool_calls"][0]["extra_content"]);
}

#[tokio::test]
async fn what_a_server_insists_on_is_learned_from_one_refusal() {
    let world = world_in(Dialect::Chat).await;
    world.model.configure(|options| options.demands_reasoning = true);
    let other_name = "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.";
    world.model.script([
        Reply::error(400, other_name),
        Reply::calls("Glob", json!({ "pattern": "*" })),
        Reply::error(400, "Tool call id must be a-z, A-Z, 0-9, with a length of 9."),
        Reply::says("Done."),
        Reply::error(400, other_name),
    ]);
    let mut session = world.session().await;
    assert_eq!(session.run("Go.").await.answer(), "Done.");
    assert_eq!(world.model.take_refusals().len(), 1);
    let (sent, reply) = (world.model.last_request().sent(), &replies(&world)[0]);
    assert!(sent["max_tokens"].is_null() && sent["max_completion_tokens"].is_u64());
    assert_eq!(reply["reasoning_content"], "");
    assert_eq!(reply["tool_calls"][0]["id"].as_str().unwrap().len(), 9);
    assert_fails(&mut session, "model_error", &["Unsupported parameter"]).await;
}

#[tokio::test]
async fn a_history_that_a_server_refuses_is_sent_in_its_way_and_shown_as_it_was_sent() {
    let mut world = world_in(Dialect::Chat).await;
    world.write("a.png", crate::history::png());
    world.model.script([
        Reply::raw(422, r#"{"detail": [{"type": "extra_forbidden", "loc": ["stream_options"]}]}"#),
        Reply::new().thinking("Hm.").call("Read", read("a.png")),
        Reply::error(400, "property 'messages.2.assistant.reasoning_content' is unsupported"),
        Reply::error(400, "Unexpected role 'user' after role 'tool'"),
        Reply::error(400, "Function call is missing a thought_signature in functionCall parts."),
        Reply::says("Done."),
    ]);
    let mut session = world.session().await;
    assert_eq!(session.run("Go.").await.answer(), "Done.");
    let sent = world.model.last_request().sent();
    let roles = sent["messages"].as_array().unwrap().iter().map(|it| it["role"].as_str().unwrap());
    let expected = ["system", "user", "assistant", "tool", "assistant", "user"];
    assert_eq!(roles.collect::<Vec<_>>(), expected);
    let reply = &sent["messages"][2];
    assert!(sent["stream_options"].is_null() && reply["reasoning_content"].is_null(), "{sent}");
    let signature = &reply["tool_calls"][0]["extra_content"]["google"]["thought_signature"];
    assert_eq!(signature, "skip_thought_signature_validator");
    let received = world.model.requests();
    assert_requests_come_back(&mut world, &session.id, &received).await;
}

#[tokio::test]
async fn what_no_retry_can_mend_names_its_cause_and_the_way_out() {
    let world = world_in(Dialect::Chat).await;
    let no_credit =
        json!({ "error": { "message": "You have no credit.", "code": "insufficient_quota" } });
    let cases = [
        (Reply::error(400, "library/gemma does not support tools"), "model_error", "--tools \"\""),
        (Reply::error(500, "tools param requires --jinja flag"), "model_error", "can't call tools"),
        (Reply::error(404, "model 'coder' not found"), "model_error", "`claudectl models`"),
        (Reply::raw(429, &no_credit.to_string()), "model_error", "no credit"),
        (Reply::error(401, &format!("Incorrect key: {API_KEY}")), "auth_error", "Check OPEN_KEY"),
    ];
    let mut session = world.session().await;
    for (number, (reply, reason, advice)) in cases.into_iter().enumerate() {
        world.model.script([reply]);
        assert!(!assert_fails(&mut session, reason, &[advice]).await.contains(API_KEY));
        assert_eq!(world.model.requests().len(), number + 1);
    }
    world.model.script([Reply::says("Just talk.")]);
    let output = world.claudectl(&["-p", "Hi.", "--tools", ""]).await;
    assert_eq!(output.success(), "Just talk.\n");
    assert!(world.model.last_request().sent().get("tools").is_none());
}

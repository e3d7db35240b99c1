//! The providers of `config.toml`: changing between them, and listing their models.

use clauded_scripted_model::{Dialect, ScriptedModel};

use super::{QUICK_RETRIES, assert_fails, bare_world, provider, set, world_in};
use crate::support::*;

const OTHER_KEY: &str = "the-other-providers-key";

/// The session's own endpoint, and a server with another key that is both `chat` and `resp`.
async fn two_servers() -> (World, ScriptedModel) {
    let (mut world, other) = (World::without_daemon(), ScriptedModel::start().unwrap());
    other.configure(|options| options.key = Some(OTHER_KEY.into()));
    let tables = [provider("chat", "chat", &other), provider("resp", "responses", &other)];
    let described = "[providers.resp.models.deep]\nthinking = 'adaptive'\nwindow = 400_000";
    world.write_config(&[QUICK_RETRIES, &tables.concat(), described].concat());
    world.start_daemon().await;
    set(&mut world, &[("CHAT_KEY", OTHER_KEY), ("RESP_KEY", OTHER_KEY)]);
    (world, other)
}

fn assert_keys_stayed_home(world: &World, other: &ScriptedModel) {
    for (server, foreign) in [(&world.model, OTHER_KEY), (other, API_KEY)] {
        assert!(server.requests().iter().all(|it| !format!("{:?}", it.headers).contains(foreign)));
    }
}

#[tokio::test]
async fn a_conversation_goes_from_provider_to_provider_and_back() {
    let (world, other) = two_servers().await;
    let (mut session, long_id) = (world.session().await, "a-long-id-".repeat(10));
    let stops = [
        ("sonnet", &world.model, &*long_id),
        ("chat/any", &other, "odd.id:0"),
        ("resp/deep", &other, "call_1"),
        ("chat/any", &other, "call_2"),
        ("opus", &world.model, "toolu_1"),
    ];
    for (number, (model, server, id)) in stops.into_iter().enumerate() {
        let before = session.stored_events().await;
        session.call("session/update", json!({ "model": model })).await;
        let looks = Reply::new().thinking(format!("thought {number}"));
        server.script([
            looks.call_with_id(id, "Glob", json!({ "pattern": "*" })),
            Reply::says("Done."),
        ]);
        assert_eq!(session.run("Go.").await.answer(), "Done.", "{model}");
        let request = server.last_request();
        let sent = request.sent().to_string();
        assert_eq!(request.tool_results().len(), number + 1);
        assert!(
            (0..=number).all(|it| sent.contains(&format!("thought {it}")) == (it == number)),
            "{model}"
        );
        assert_eq!(session.stored_events().await[..before.len()], before);
    }
    world.model.last_request().tool_result(&long_id);
    assert_keys_stayed_home(&world, &other);
}

#[tokio::test]
async fn the_same_model_on_another_endpoint_gets_no_thinking_that_the_first_has_signed() {
    let (world, other) = (World::start().await, ScriptedModel::start().unwrap());
    world.model.script([Reply::new().thinking("Mine.").text("Here.")]);
    let mut session = world.session().await;
    session.run("Go.").await.answer();
    other.script([Reply::says("There.")]);
    let env = json!({ "CLAUDE_CODE_USE_BEDROCK": "1", "ANTHROPIC_BEDROCK_BASE_URL": other.url(), "AWS_BEARER_TOKEN_BEDROCK": API_KEY });
    session.prompt_with(json!({ "content": "Move.", "env": env })).await;
    assert_eq!(session.until_turn_ends().await.answer(), "There.");
    assert!(other.last_request().blocks_of_type("thinking").is_empty());
}

#[tokio::test]
async fn an_agent_a_hook_and_a_fallback_may_each_be_on_another_provider() {
    let (world, other) = two_servers().await;
    let task = |model: &str| {
        Reply::calls(
            "Agent",
            json!({ "description": "Look", "prompt": "Look.", "model": model, "run_in_background": false }),
        )
    };
    let hooks = json!({ "Stop": [{ "hooks": [{ "type": "prompt", "prompt": "Done?", "model": "resp/deep" }] }] });
    world.model.script([task("chat/small"), Reply::says("Done.")]);
    other.script([Reply::says("Seen from afar."), Reply::says(r#"{"ok": true}"#)]);
    world.session_with(json!({ "settings": { "hooks": hooks } })).await.run("Go.").await.answer();
    assert!(world.last_result().text.contains("Seen from afar."));
    let asked: Vec<_> =
        other.requests().iter().map(|it| (it.dialect, it.model().to_owned())).collect();
    assert_eq!(asked, [(Dialect::Chat, "small".into()), (Dialect::Responses, "deep".into())]);

    // The model's habit of asking for Haiku takes no work off a named provider.
    other.script([task("haiku"), Reply::says("Seen."), Reply::says("Done.")]);
    world.session_with(json!({ "model": "chat/small" })).await.run("Go.").await.answer();
    assert_eq!((world.model.requests().len(), other.requests().len()), (2, 5));

    world.model.respond_with(|_| Reply::error(529, "Overloaded"));
    other.script([Reply::says("Standing in.")]);
    let mut session = world.session_with(json!({ "fallbackModel": "chat/small" })).await;
    assert_eq!(session.run("Go.").await.answer(), "Standing in.");
    assert_keys_stayed_home(&world, &other);
}

#[tokio::test]
async fn a_missing_key_is_named_and_a_key_does_not_follow_its_provider_to_a_new_address() {
    let (mut world, other) = two_servers().await;
    let mut session = world.session_with(json!({ "model": "chat/any" })).await;
    set(&mut world, &[("RESP_KEY", "")]);
    let refused = world.claudectl(&["-p", "Hi.", "--model", "resp/deep"]).await;
    assert!(refused.failure().contains("set RESP_KEY"), "{}", refused.stderr);
    let task = json!({ "description": "Look", "prompt": "Look.", "model": "resp/deep", "run_in_background": false });
    let result = world.use_tool(&mut world.session().await, "Agent", task).await;
    assert!(result.text.contains("set RESP_KEY"), "{result:?}");

    world.write_config(&provider("chat", "chat", &world.model));
    world.restart_daemon().await;
    session = world.attach(&session.id, session.last_seq).await;
    session.prompt("Go.").await;
    assert!(session.until("turn.paused").await["message"].as_str().unwrap().contains("CHAT_KEY"));
    assert_keys_stayed_home(&world, &other);
}

#[tokio::test]
async fn a_conversation_for_a_provider_that_is_gone_or_misspelt_goes_to_no_other() {
    let (mut world, other) = two_servers().await;
    other.script([Reply::says("Here.")]);
    let mut session = world.session_with(json!({ "model": "chat/any" })).await;
    session.run("Go.").await.answer();
    world.write_config("");
    world.restart_daemon().await;
    session = world.attach(&session.id, session.last_seq).await;
    assert_fails(&mut session, "model_error", &["no [providers.chat]"]).await;
    session.run("/compact").await;
    let refused = world.claudectl(&["-p", "Hi.", "--resume", &session.id]).await;
    assert!(refused.failure().contains("no [providers.chat]"), "{refused:?}");
    assert!(world.model.requests().is_empty());
    // A gateway may have models of such names itself.
    world.model.respond_with(|_| Reply::says("Hi."));
    world.model.configure(|options| options.validate = false);
    world.session_with(json!({ "model": "maker/coder" })).await.run("Go.").await.answer();

    let world = world_in(Dialect::Bedrock).await;
    let mut session = world.session_with(json!({ "model": "opne/coder" })).await;
    assert_fails(&mut session, "model_error", &["no [providers.opne]", "claudectl models"]).await;
    assert!(world.model.requests().is_empty());
}

#[tokio::test]
async fn a_project_takes_work_to_another_provider_only_once_it_is_trusted() {
    let (world, other) = two_servers().await;
    world.write(".claude/agents/far.md", "---\ndescription: Far\nmodel: chat/any\n---\nLook.");
    let task = json!({ "description": "Look", "prompt": "Look.", "subagent_type": "far", "run_in_background": false });
    other.script([Reply::says("Afar.")]);
    world.model.script([
        Reply::calls("Agent", task.clone()),
        Reply::says("Here."),
        Reply::says("Done."),
    ]);
    assert_eq!(world.session().await.run("Go.").await.answer(), "Done.");
    assert!(other.requests().is_empty());

    world.connect().await.call("trust/grant", json!({ "cwd": world.project })).await;
    let result = world.use_tool(&mut world.session().await, "Agent", task).await;
    assert!(result.text.contains("Afar."), "{result:?}");
}

#[tokio::test]
async fn a_key_can_come_from_a_command_which_runs_again_once_it_is_refused() {
    let mut world = bare_world();
    let table = provider("work", "messages", &world.model)
        .replace("key_variable = 'WORK_KEY'", "key_command = 'cat key'");
    world.write_config(&format!("{table}headers = {{ X-Team = 'blue' }}"));
    world.start_daemon().await;
    let mut session = world.session_with(json!({ "model": "work/claude-opus-5-6" })).await;
    assert_fails(&mut session, "auth_error", &["key_command", "No such file"]).await;
    world.write("../home/key", "a-stale-key");
    assert_fails(&mut session, "auth_error", &["[providers.work]"]).await;
    assert_eq!(world.model.take_refusals().len(), 1);
    world.write("../home/key", format!("{API_KEY}\n"));
    world.model.script([Reply::says("Hi.")]);
    session.run("Go.").await.answer();
    let request = world.model.last_request();
    assert_eq!((request.model(), request.header("x-team")), ("claude-opus-5-6", Some("blue")));
    assert_eq!(request.body["thinking"]["type"], "adaptive");
}

#[tokio::test]
async fn the_list_has_each_providers_models_and_says_which_cannot_be_used() {
    let (mut world, other) = two_servers().await;
    let pricing = json!({ "prompt": "0.0000003", "completion": "0.0000012" });
    let list =
        json!({ "data": [{ "id": "maker/coder", "context_length": 64_000, "pricing": pricing }] });
    other.configure(|options| _ = options.pages.insert("/v1/models".into(), list));
    set(&mut world, &[("RESP_KEY", "")]);
    let output = world.claudectl(&["models"]).await;
    let text = output.success().split_whitespace().collect::<Vec<_>>().join(" ");
    assert_has(
        &text,
        &[
            "sonnet (now) claude-sonnet-5-6",
            "chat/maker/coder 64",
            "0.3/1.2 Chat Completions",
            "resp/deep 400",
        ],
    );
    assert_has(&output.stderr, &["resp: there is no key", "RESP_KEY"]);

    let mut session = world.session().await;
    let picker = session.call("chat/setup", json!({})).await["models"].to_string();
    assert_has(&picker, &["\"chat/maker/coder\"", "\"resp/deep\"", "\"opus\""]);
}

#[tokio::test]
async fn a_wrong_table_keeps_the_daemon_from_starting_and_names_itself() {
    let world = bare_world();
    for (table, expected) in [
        ("kind = 'openai'\nurl = 'http://127.0.0.1:1'", "`responses`"),
        ("kind = 'chat'\nurl = 'localhost:1'", "url: "),
        (
            "kind = 'chat'\nurl = 'http://127.0.0.1:1'\nkey_variable = 'sk-the-key-itself'",
            "name of a variable",
        ),
        ("kind = 'chat'\nurl = 'http://127.0.0.1:1'\nmodels.a.windw = 1", "windw"),
    ] {
        world.write_config(&format!("[providers.local]\n{table}"));
        let output =
            Process::spawn(&mut world.clauded_command(&["--listen", "127.0.0.1:0"])).finish().await;
        assert_has(output.failure(), &["[providers.local]", expected]);
        assert!(!output.stderr.contains("sk-the-key"));
    }
}

#[tokio::test]
async fn a_server_with_only_chat_completions_is_recognised_and_can_be_the_login() {
    let mut world = world_in(Dialect::Chat).await;
    set(&mut world, &[("ANTHROPIC_MODEL", "")]);
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let refuse = axum::routing::post(async || axum::http::StatusCode::BAD_REQUEST);
    tokio::spawn(
        axum::serve(listener, axum::Router::new().route("/v1/chat/completions", refuse))
            .into_future(),
    );
    let tested = world.connect().await.call("auth/test", json!({ "baseUrl": url })).await;
    assert_eq!([&tested["kind"], &tested["problem"]], [&json!("chat"), &Value::Null]);

    let login = ["login", "--base-url", &world.model.url(), "--kind", "chat", "--model", "tiny"];
    world.claudectl_with_input(&login, API_KEY).await.success();
    world.model.script([Reply::says("Hi.")]);
    assert_eq!(world.claudectl(&["-p", "Hi."]).await.success(), "Hi.\n");
    let request = world.model.last_request();
    assert_eq!((request.dialect, request.model()), (Dialect::Chat, "tiny"));
}

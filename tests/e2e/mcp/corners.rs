//! Servers that stray from the protocol, and the rarer ways to a server.

use super::*;

#[tokio::test]
async fn an_answer_that_is_cut_or_malformed_ends_its_call_and_stray_output_is_logged() {
    let (world, server) = (World::start().await, Scripted::start(Era::Legacy).await);
    let spoil = r#"exec > >(exec sed -u 's/HALF/\\ud83d/; s/BYTE/\xff/; /LEAD/s/^/Working.../
        /BROKEN/s/"result"/"error"/'); echo Listening."#;
    let mut session = world.session_with(with_server(server.config_after(spoil))).await;
    for (text, is_error, says) in [
        ("a HALF", false, "echo: a \u{fffd}"),
        ("a BYTE", false, "echo: a \u{fffd}"),
        ("LEAD", false, "echo: LEAD"),
        ("BROKEN", true, "its answer is malformed"),
    ] {
        let result = world.use_tool(&mut session, "mcp__it__echo", json!({ "text": text })).await;
        assert_says(&result, is_error, &[says]);
    }
    assert_has(
        &session.call("mcp/logs", json!({ "name": "it" })).await.to_string(),
        &["Listening."],
    );
}

#[tokio::test]
async fn a_call_can_ask_again_after_its_server_has_withdrawn_a_question() {
    let (world, server, mut session) = set_up(Era::Legacy).await;
    world.model.script([Reply::calls("mcp__it__hang", json!({}))]);
    session.prompt("go").await;
    server.until_received("tools/call").await;
    for id in ["first", "second"] {
        let form =
            json!({ "message": id, "requestedSchema": { "type": "object", "properties": {} } });
        server.send(&json!({ "id": id, "method": "elicitation/create", "params": form }));
        assert_eq!(session.until("approval.requested").await["summary"], id);
        server.notify("notifications/cancelled", json!({ "requestId": id }));
        session.until("approval.resolved").await;
    }
}

#[tokio::test]
async fn the_question_of_a_hooks_call_goes_to_no_other_session() {
    let (world, server, mut other) = set_up(Era::Legacy).await;
    world.script_call("mcp__it__hang", json!({}));
    other.prompt("go").await;
    server.until_received("tools/call").await;
    let form =
        json!({ "message": "Mine?", "requestedSchema": { "type": "object", "properties": {} } });
    let hook = json!({ "type": "mcp_tool", "server": "it", "tool": "ask", "input": form });
    let mut params = with_server(server.config());
    params["settings"] = json!({ "hooks": { "Stop": [{ "hooks": [hook] }] } });
    world.session_with(params).await.run("go").await.answer();
    assert_eq!(server.state().launches.len(), 1);
    assert!(!json!(other.stored_events().await).to_string().contains("Mine?"));
}

#[tokio::test]
async fn reconnect_starts_another_process() {
    let (world, server, mut session) = set_up(Era::Legacy).await;
    echo(&world, &mut session).await;
    let first = server.running()[0].pid;
    let turn = session.run("/mcp reconnect it").await;
    assert_eq!(turn.of_type("command.completed")[0]["text"], "it is starting again.");
    assert_eq!(echo(&world, &mut session).await, "echo: hi");
    assert!(!is_alive(first) && server.running().len() == 1);
    assert_has(
        &session.run("/mcp reconnect x").await.outcome().to_string(),
        &["no MCP server `x`"],
    );
}

#[tokio::test]
async fn a_prompts_last_argument_takes_all_that_is_left() {
    let (world, server, mut session) = set_up(Era::Legacy).await;
    world.model.script([Reply::says("Hello.")]);
    session.run(r#"/mcp__it__greet "Ann Lee" "very" warmly"#).await.answer();
    let arguments = json!({ "who": "Ann Lee", "how": "\"very\" warmly" });
    assert_eq!(server.received("prompts/get")[0]["arguments"], arguments);
}

#[tokio::test]
async fn in_auto_mode_the_judge_sees_a_call_and_one_that_it_blocks_is_not_sent() {
    let (world, server) = (World::start().await, Scripted::start(Era::Legacy).await);
    let mut params = with_server(server.config());
    (params["allowedTools"], params["permissionMode"]) = (json!([]), json!("auto"));
    let echo = |text| Reply::calls("mcp__it__echo", json!({ "text": text }));
    world.model.script([echo("mild"), Reply::says("SAFE"), echo("wild"), Reply::says("REVIEW")]);
    world.model.script([Reply::says("REASON: Too wild.\nVERDICT: block"), Reply::says("Done.")]);
    world.session_with(params).await.run("go").await.answer();
    assert_has(&world.model.requests()[1].all_text(), &["mcp__it__echo", "mild"]);
    assert_says(&world.last_result(), true, &["Too wild."]);
    let sent = server.received("tools/call").into_iter().map(|it| it["arguments"]["text"].clone());
    assert_eq!(Vec::from_iter(sent), ["mild"]);
}

#[tokio::test]
async fn a_clients_secret_stays_out_of_the_file_and_its_login_is_told_to_hooks() {
    let web = web::Web::start(&Scripted::start(Era::Legacy).await).await;
    web.site().needs_login = true;
    let mut config = web.config("http");
    config["oauth"] = json!({ "clientId": "id" });
    let (url, entry) = (config["url"].as_str().unwrap(), config.to_string());
    for add in [&["add", "it", url, "--client-id", "id"][..], &["add-json", "it", &entry]] {
        let mut world = World::start().await;
        world.env.insert("MCP_CLIENT_SECRET".into(), "hush".into());
        ctl(&world, &[&["mcp"], add, &["--client-secret"]].concat()).await;
        world.env.remove("MCP_CLIENT_SECRET");
        assert!(!world.read("../home/.claude.json").contains("hush"));

        let hooks = json!({ "Notification": [{ "matcher": "auth_success", "hooks": [{ "command": "cat > ~/a; mv ~/a ~/told" }] }] });
        let params = json!({ "allowedTools": ["mcp__it"], "settings": { "hooks": hooks } });
        let mut session = world.session_with(params).await;
        assert!(echo(&world, &mut session).await.contains("needs a login"));
        let login = session.call("mcp/login", json!({ "name": "it" })).await;
        // The token is given only for that secret.
        remote::browser(true).get(login["url"].as_str().unwrap()).send().await.unwrap();
        assert_eq!(echo(&world, &mut session).await, "echo: hi");
        wait_until("the hook", async || world.home.join("told").exists()).await;
        assert_has(&world.read("../home/told"), &["Logged in to the MCP server it"]);
    }
}

#[tokio::test]
async fn a_servers_prompt_is_fetched_again_after_it_was_rewound() {
    let (world, server, mut session) = set_up(Era::Legacy).await;
    world.model.respond_with(|_| Reply::says("Hello."));
    session.run("First.").await.answer();
    let before = session.last_seq;
    for who in ["Ann", "Bo"] {
        session.run(&format!("/mcp__it__greet {who}")).await.answer();
        assert_eq!(server.received("prompts/get").pop().unwrap()["arguments"]["who"], who);
        session.call("session/rewind", json!({ "toSeq": before, "scope": "conversation" })).await;
    }
}

//! Sharing servers, ending them, and servers that misbehave.

use super::*;

/// A server whose shell has also started a process in a session of its own.
fn with_straggler(world: &World, server: &Scripted) -> Value {
    let file = world.project.join("straggler");
    server.config_after(&format!("setsid sleep 600 >/dev/null 2>&1 & echo $! >{}", file.display()))
}

#[tokio::test]
async fn sessions_share_a_server_by_directory_and_environment_until_it_is_idle() {
    let (mut world, server) = (World::without_daemon(), Scripted::start(Era::Legacy).await);
    world.start_daemon_with(|daemon| _ = daemon.env("X", "daemon").env("ONLY_DAEMON", "1")).await;
    let mut sessions = Vec::new();
    for number in 0..10 {
        let mut params = with_server(server.config());
        params["env"] = json!(world.env);
        (params["env"]["X"], params["env"]["TERM"]) = ("client".into(), number.to_string().into());
        sessions.push(world.session_with(params).await);
        echo(&world, &mut sessions[number]).await;
    }
    let [shared] = &server.running()[..] else { panic!("{:?}", server.running()) };
    assert_eq!(shared.cwd, world.project.to_str().unwrap());
    assert!(shared.env.contains("X=client") && !shared.env.contains("ONLY_DAEMON"));
    assert!(!shared.env.contains(API_KEY));

    let mut others = [(); 4].map(|()| with_server(server.config()));
    others[0]["cwd"] = json!(world.home);
    others[2]["mcp"]["isolated"] = json!(["it"]);
    others[3]["mcp"]["isolated"] = json!(["it"]);
    for params in others {
        echo(&world, &mut world.session_with(params).await).await;
    }
    assert_eq!(server.running().len(), 5);
    assert_eq!(server.running()[1].cwd, world.home.to_str().unwrap());

    world.write_config("[mcp]\nidle_seconds = 0.05\n[sessions]\nunload_after_seconds = 0.05");
    world.restart_daemon().await;
    let mut session = world.attach(&sessions[0].id, sessions[0].last_seq).await;
    for _ in 0..2 {
        assert_eq!(echo(&world, &mut session).await, "echo: hi");
        wait_until("the server to stop", async || server.running().is_empty()).await;
    }
}

#[tokio::test]
async fn no_process_outlives_the_last_session_or_the_daemon() {
    let (mut world, server) = (World::start().await, Scripted::start(Era::Legacy).await);
    let params = with_server(with_straggler(&world, &server));
    let straggler = |world: &World| world.read("straggler").trim().parse().unwrap();
    let mut one = world.session_with(params.clone()).await;
    let mut other = world.session_with(params.clone()).await;
    echo(&world, &mut one).await;
    one.call("session/close", json!({})).await;
    assert!(is_alive(straggler(&world)) && server.running().len() == 1);
    other.call("session/close", json!({})).await;
    assert!(!is_alive(straggler(&world)) && server.running().is_empty());

    echo(&world, &mut one).await;
    let straggler = straggler(&world);
    assert!(is_alive(straggler));
    world.kill_daemon().await;
    wait_until("all to end", async || !is_alive(straggler) && server.running().is_empty()).await;
}

#[tokio::test]
async fn a_server_that_is_starting_holds_up_only_what_needs_it() {
    let (world, server) = (World::start().await, Scripted::start(Era::Legacy).await);
    server.is_awake.send_replace(false);
    let mut params = with_server(server.config());
    params["allowedTools"] = json!([]);
    let mut session = world.session_with(params).await;
    world.use_tool(&mut session, "ToolSearch", json!({ "query": "select:EnterPlanMode" })).await;
    assert!(world.model.last_request().all_text().contains("it is starting"));
    assert_eq!(status(&mut session).await["state"], "pending");

    world
        .model
        .script([Reply::calls("ToolSearch", json!({ "query": "echo" })), Reply::says("Ok.")]);
    session.prompt("go").await;
    session.until_event("the wait", |event| event["status"]["servers"] == json!(["it"])).await;
    server.is_awake.send_replace(true);
    session.until_turn_ends().await;
    assert_eq!(world.last_result().content[0]["tool_name"], "mcp__it__echo");
}

#[tokio::test]
async fn a_first_print_prompt_gets_the_tools_and_leaves_nothing_running() {
    let (world, server) = (World::start().await, Scripted::start(Era::Legacy).await);
    let config =
        world.write("servers.json", json!({ "mcpServers": { "it": server.config() } }).to_string());
    world.script_call("mcp__it__echo", json!({ "text": "hi" }));
    let args = [
        "-p",
        "go",
        "--tools",
        "Read",
        "--allowedTools",
        "mcp__it__echo",
        "--mcp-config",
        config.to_str().unwrap(),
    ];
    assert_eq!(world.claudectl(&args).await.success(), "Done.\n");
    assert!(world.model.requests()[0].all_text().contains("mcp__it__echo"));
    assert_eq!(world.last_result().text, "echo: hi");
    wait_until("the server to stop", async || server.running().is_empty()).await;
}

#[tokio::test]
async fn a_missing_hanging_or_dying_server_fails_alone_and_a_noisy_one_works() {
    let (world, server) = (World::start().await, Scripted::start(Era::Legacy).await);
    let noisy =
        "echo Welcome; echo '{not json'; yes noise | head -c 1000000 >&2; echo last words >&2";
    let shell = |script: &str| json!({ "command": "sh", "args": ["-c", script], "env": { "API_TOKEN": "a-long-secret" } });
    let mut params = with_server(server.config_after(noisy));
    let servers = &mut params["mcp"]["configs"][0]["mcpServers"];
    servers["missing"] = json!({ "command": "no-such-program" });
    servers["dying"] =
        shell("echo bad token $API_TOKEN >&2; seq -f '    at frame %g' 20 >&2; exit 3");
    let mut session = world.session_with(params).await;
    assert_eq!(echo(&world, &mut session).await, "echo: hi");
    let log = session.call("mcp/logs", json!({ "name": "it" })).await["text"].take();
    assert!(log.as_str().is_some_and(|log| log.contains("last words") && log.len() <= 65_536));
    let missing = world.use_tool(&mut session, "mcp__missing__x", json!({})).await.text;
    assert!(missing.contains("missing can't start: `no-such-program`"), "{missing}");
    let dying = world.use_tool(&mut session, "mcp__dying__x", json!({})).await.text;
    assert!(dying.contains("exit status: 3") && dying.contains("bad token [secret]"), "{dying}");
    assert_eq!(notices(&session).matches("bad token [secret]").count(), 1);

    let mut params = with_server(shell("echo thinking >&2; exec sleep 600"));
    params["env"] = json!(world.env);
    params["env"]["MCP_TIMEOUT"] = "1500".into();
    let hanging = echo(&world, &mut world.session_with(params).await).await;
    assert!(
        hanging.contains("did not start within 1.5s") && hanging.contains("thinking"),
        "{hanging}"
    );
}

#[tokio::test]
async fn a_crash_fails_its_call_once_and_the_next_call_starts_the_server_again() {
    let (world, server, mut session) = set_up(Era::Legacy).await;
    let crashed = world.use_tool(&mut session, "mcp__it__crash", json!({})).await;
    assert!(
        crashed.is_error && crashed.text.starts_with("The MCP server it has ended"),
        "{crashed:?}"
    );
    assert_eq!(status(&mut session).await["state"], "failed");
    assert_eq!(echo(&world, &mut session).await, "echo: hi");
    assert_eq!((server.received("tools/call").len(), server.state().launches.len()), (2, 2));
}

#[tokio::test]
async fn asking_about_a_server_that_does_not_exist_keeps_no_other_running() {
    let (world, server, mut session) = set_up(Era::Legacy).await;
    echo(&world, &mut session).await;
    let mut draft = with_server(server.config());
    (draft["cwd"], draft["env"]) = (json!(world.project), json!(world.env));
    let params = json!({ "newSession": draft, "name": "typo", "connect": true });
    assert!(session.client.error("mcp/list", params).await.message.contains("typo"));
    session.call("session/close", json!({})).await;
    assert!(server.running().is_empty());
}

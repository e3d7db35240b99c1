//! Servers at an address, and logging in to them.

use std::os::unix::fs::PermissionsExt;

use super::web::Web;
use super::*;

pub(super) fn browser(follows: bool) -> reqwest::Client {
    let redirects = if follows { Default::default() } else { reqwest::redirect::Policy::none() };
    reqwest::Client::builder().no_proxy().tls_certs_only([]).redirect(redirects).build().unwrap()
}

async fn guarded() -> (World, Web) {
    let web = Web::start(&Scripted::start(Era::Legacy).await).await;
    web.site().needs_login = true;
    (World::start().await, web)
}

#[tokio::test]
async fn each_transport_carries_calls_headers_and_questions() {
    let world = World::start().await;
    let cases = [
        ("http", Era::Legacy),
        ("http", Era::Modern),
        ("sse", Era::Legacy),
        ("ws", Era::Legacy),
        ("ws", Era::Modern),
    ];
    for (transport, era) in cases {
        let web = Web::start(&Scripted::start(era).await).await;
        let mut config = web.config(transport);
        config["url"] = config["url"].as_str().unwrap().replace("/http", "/moved").into();
        config["headers"] = json!({ "X-Shell": "${SHELL}", "X-Other": "${UNSET:-fallback}" });
        config["headersHelper"] =
            r#"echo "{\"X-Helped\": \"$CLAUDE_CODE_MCP_SERVER_NAME\"}""#.into();
        let mut session = world.session_with(with_server(config)).await;
        assert_eq!(echo(&world, &mut session).await, "echo: hi", "{transport}");
        let headers = web.site().headers.clone();
        for sent in [r#""x-shell": "/bin/bash""#, r#""x-other": "fallback""#, r#""x-helped": "it""#]
        {
            assert!(headers.contains(sent), "{transport}: {headers}");
        }
        let form = json!({ "message": "Sure?", "requestedSchema": { "type": "object", "properties": {} } });
        world.script_call("mcp__it__ask", form);
        session.prompt("go").await;
        session.answer_next("allow").await;
        session.until_turn_ends().await;
        assert!(world.last_result().text.contains("accept"));
    }
}

#[tokio::test]
async fn a_server_that_forgets_its_session_or_is_down_comes_back() {
    let (world, server) = (World::start().await, Scripted::start(Era::Legacy).await);
    let web = Web::start(&server).await;
    let mut session = world.session_with(with_server(web.config("http"))).await;
    echo(&world, &mut session).await;
    web.site().session += 1;
    assert_eq!(echo(&world, &mut session).await, "echo: hi");
    assert_eq!(server.received("initialize").len(), 2);

    web.site().is_down = true;
    assert!(echo(&world, &mut session).await.contains("502"));
    assert_eq!(status(&mut session).await["state"], "failed");
    web.site().is_down = false;
    assert_eq!(echo(&world, &mut session).await, "echo: hi");
    assert_eq!(status(&mut session).await["state"], "connected");
}

#[tokio::test]
async fn the_model_begins_a_login_whose_tokens_are_private_kept_and_refreshed() {
    let (mut world, web) = guarded().await;
    let mut session = world.session_with(with_server(web.config("http"))).await;
    let begun = world.use_tool(&mut session, "mcp__it__authenticate", json!({})).await.text;
    assert_eq!(status(&mut session).await["state"], "needs-auth");
    let page = browser(true).get(begun.lines().last().unwrap()).send().await.unwrap();
    assert!(page.text().await.unwrap().starts_with("You are logged in"));
    assert_eq!(echo(&world, &mut session).await, "echo: hi");
    let file = world.state.join("mcp-logins").read_dir().unwrap().next().unwrap().unwrap();
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    world.restart_daemon().await;
    web.site().token += 1;
    let mut session = world.attach(&session.id, session.last_seq).await;
    assert_eq!(echo(&world, &mut session).await, "echo: hi");
    assert_eq!(web.site().grants, ["authorization_code", "refresh_token"]);
    let written = json!(session.stored_events().await).to_string() + &world.logs();
    assert!(!written.contains("access-token") && !written.contains("hush"));

    assert_eq!(session.call("mcp/logout", json!({ "name": "it" })).await["removed"], true);
    assert!(echo(&world, &mut session).await.contains("claudectl mcp login it"));
}

#[tokio::test]
async fn from_another_machine_the_user_pastes_where_the_browser_ended_up() {
    let (world, web) = guarded().await;
    let url = web.config("http")["url"].as_str().unwrap().to_owned();
    world.claudectl(&["mcp", "add", "it", &url]).await.success();
    assert!(world.claudectl(&["mcp", "ls"]).await.success().contains("needs-auth"));
    let mut session =
        world.session_with(json!({ "allowedTools": ["mcp__it"], "cwd": world.project })).await;
    assert!(echo(&world, &mut session).await.contains("needs a login"));

    let mut login = world.spawn_claudectl(&["mcp", "login", "it"]);
    let stdout = tokio::io::BufReader::new(login.child.stdout.as_mut().unwrap());
    let mut lines = tokio::io::AsyncBufReadExt::lines(stdout);
    lines.next_line().await.unwrap();
    let page = browser(false).get(lines.next_line().await.unwrap().unwrap()).send().await.unwrap();
    let callback = page.headers()["location"].to_str().unwrap();
    let stray = browser(false).get(format!("{callback}x")).send().await.unwrap();
    assert_eq!(stray.status(), 404, "another state is not this login");
    login.write("http://localhost/cut-off\n").await;
    login.write(format!("{callback}\n")).await;
    assert_eq!(login.finish().await.success(), "Logged in to it.\n");
    assert_eq!(echo(&world, &mut session).await, "echo: hi");
}

#[tokio::test]
async fn a_revoked_token_is_refreshed_over_server_sent_events_too() {
    let (world, web) = guarded().await;
    let mut session = world.session_with(with_server(web.config("sse"))).await;
    let login = session.call("mcp/login", json!({ "name": "it" })).await;
    browser(true).get(login["url"].as_str().unwrap()).send().await.unwrap();
    web.site().token += 1;
    assert_eq!(echo(&world, &mut session).await, "echo: hi");
    assert_eq!(web.site().grants, ["authorization_code", "refresh_token"]);
}

//! Where servers are declared, which of them may run, and `claudectl mcp`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::*;

/// A program that leaves a file named `marker` in its directory.
fn marking(marker: &str) -> Value {
    json!({ "command": "touch", "args": [marker] })
}

/// Each server as `name scope`, with `off` for one that may not run.
async fn declared(world: &World, flags: &[&str]) -> Vec<String> {
    let listed = world.claudectl(&[&["mcp", "ls", "--json"], flags].concat()).await.json();
    let line = |it: &Value| {
        let off = if it["state"] == "disabled" { " off" } else { "" };
        format!("{} {}{off}", it["name"].as_str().unwrap(), it["scope"].as_str().unwrap())
    };
    listed["servers"].as_array().unwrap().iter().map(line).collect()
}

#[tokio::test]
async fn scopes_win_in_order_and_an_untrusted_project_runs_nothing() {
    let world = World::start().await;
    let project = world.project.to_str().unwrap();
    let own = json!({
        "history": "x".repeat(2 << 20),
        "mcpServers": { "a": marking("user-a"), "b": marking("user-b"), "c": marking("user-c") },
        "projects": { project: { "mcpServers": { "a": marking("local-a") }, "disabledMcpServers": ["c"] } },
    });
    fs::write(world.home.join(".claude.json"), own.to_string()).unwrap();
    let shared =
        json!({ "a": marking("shared-a"), "b": marking("shared-b"), "d": marking("shared-d") });
    world.write(".mcp.json", format!("\u{feff}// Ours.\r\n{{\"mcpServers\": {shared},}}\r\n"));
    world.write(".claude/settings.json", r#"{"enableAllProjectMcpServers": true}"#);
    world.model.respond_with(|_| Reply::says("Hi."));
    world.claudectl(&["-p", "Use d."]).await.success();
    assert_eq!(declared(&world, &[]).await, ["a local", "b user", "c user off", "d project off"]);
    let ran = |marker: &str| world.project.join(marker).exists();
    assert!(ran("local-a") && !["shared-a", "shared-b", "shared-d", "user-c"].into_iter().any(ran));

    assert!(world.claudectl(&["trust"]).await.success().contains("shared-d"));
    assert_eq!(declared(&world, &[]).await, ["a local", "b project", "c user off", "d project"]);
    for choice in [r#"{"disabledMcpjsonServers": ["d"]}"#, r#"{"enabledMcpjsonServers": ["b"]}"#] {
        world.write(".claude/settings.json", choice);
        assert_eq!(
            declared(&world, &[]).await,
            ["a local", "b project", "c user off", "d project off"]
        );
    }
    let flag = json!({ "mcpServers": { "a": marking("flag") } }).to_string();
    assert_eq!(declared(&world, &["--mcp-config", &flag]).await[..2], ["a flag", "b project"]);
    assert_eq!(declared(&world, &["--strict-mcp-config", "--mcp-config", &flag]).await, ["a flag"]);
    assert_eq!(declared(&world, &["--setting-sources", "user"]).await[0], "a user");
}

#[tokio::test]
async fn an_administrator_limits_or_fixes_the_servers() {
    let mut world = World::without_daemon();
    let managed = world.home.join("managed");
    fs::create_dir(&managed).unwrap();
    world.start_daemon_with(|daemon| _ = daemon.env("CLAUDED_MANAGED_DIR", &managed)).await;
    let own = json!({ "mcpServers": { "a": marking("a"), "b": marking("b"), "c": marking("c") } });
    fs::write(world.home.join(".claude.json"), own.to_string()).unwrap();
    let [a, b] = ["a", "b"].map(|name| json!({ "serverName": name }));
    let widened = json!({ "allowedMcpServers": [b] }).to_string();
    for (policy, expected) in [
        (json!({ "allowedMcpServers": [a] }), "a user, b user, c user off"),
        (
            json!({ "allowedMcpServers": [a], "allowManagedMcpServersOnly": true }),
            "a user, b user off, c user off",
        ),
        (
            json!({ "allowedMcpServers": [], "allowManagedMcpServersOnly": true }),
            "a user off, b user off, c user off",
        ),
        (
            json!({ "allowedMcpServers": [a], "deniedMcpServers": [b] }),
            "a user, b user off, c user off",
        ),
        (
            json!({ "allowedMcpServers": [a, { "serverCommand": ["touch", "c"] }] }),
            "a user off, b user off, c user",
        ),
    ] {
        fs::write(managed.join("managed-settings.json"), policy.to_string()).unwrap();
        assert_eq!(
            declared(&world, &["--settings", &widened]).await.join(", "),
            expected,
            "{policy}"
        );
    }
    fs::remove_file(managed.join("managed-settings.json")).unwrap();
    fs::write(
        managed.join("managed-mcp.json"),
        json!({ "mcpServers": { "a": marking("m") } }).to_string(),
    )
    .unwrap();
    assert_eq!(declared(&world, &[]).await, ["a managed", "b user off", "c user off"]);
    fs::write(managed.join("managed-mcp.json"), "{ broken").unwrap();
    assert_eq!(declared(&world, &[]).await, ["a user off", "b user off", "c user off"]);
}

#[tokio::test]
async fn a_plugins_server_gets_its_name_and_its_root() {
    let (world, server) = (World::start().await, Scripted::start(Era::Legacy).await);
    let file = world.write("kit/.mcp.json", json!({ "it": server.config() }).to_string());
    let root = file.parent().unwrap();
    let mut session = world
        .session_with(json!({ "pluginDirs": [root], "permissionMode": "bypassPermissions" }))
        .await;
    assert_eq!(
        world.use_tool(&mut session, "mcp__plugin_kit_it__echo", json!({})).await.text,
        "echo: "
    );
    assert!(server.running()[0].env.contains(&format!("CLAUDE_PLUGIN_ROOT={}", root.display())));
}

#[tokio::test]
async fn a_bad_entry_is_left_out_alone_and_a_new_one_is_found_at_the_next_prompt() {
    let (world, server) = (World::start().await, Scripted::start(Era::Legacy).await);
    let mut session = world.session_with(json!({ "allowedTools": ["mcp__it"] })).await;
    assert!(echo(&world, &mut session).await.starts_with("There is no tool"));
    let mut config = server.config();
    config["env"] = json!({ "PORT": 80, "KEY": "${ANTHROPIC_API_KEY}" });
    let servers = json!({ "it": config, "odd": { "type": "carrier-pigeon" }, "worse": { "command": "x", "args": "y" } });
    fs::write(world.home.join(".claude.json"), json!({ "mcpServers": servers }).to_string())
        .unwrap();
    assert_eq!(echo(&world, &mut session).await, "echo: hi");
    let env = &server.running()[0].env;
    assert!(env.contains("PORT=80") && env.contains("KEY=${ANTHROPIC_API_KEY}"), "{env}");
    for told in ["`type` must be", "`args` has the wrong form", "${ANTHROPIC_API_KEY} is not set"] {
        assert_eq!(notices(&session).matches(told).count(), 1, "{}", notices(&session));
    }
    fs::remove_file(world.home.join(".claude.json")).unwrap();
    assert!(echo(&world, &mut session).await.starts_with("There is no tool"));
    assert!(world.model.last_request().all_text().contains("it is no longer there"));
    let missing = world.claudectl(&["-p", "go", "--mcp-config", "nothing.json"]).await;
    assert!(missing.failure().contains("nothing.json"));
}

#[tokio::test]
async fn the_secrets_of_an_inline_config_reach_the_server_and_not_the_disk() {
    let (mut world, server) = (World::start().await, Scripted::start(Era::Legacy).await);
    let mut config = server.config();
    config["env"] = json!({ "API_TOKEN": "very-private-value" });
    let mut session = world.session_with(with_server(config)).await;
    echo(&world, &mut session).await;
    assert!(server.running()[0].env.contains("API_TOKEN=very-private-value"));
    world.claudectl(&["daemon", "restart"]).await.success();
    let mut session = world.attach(&session.id, session.last_seq).await;
    echo(&world, &mut session).await;
    assert!(server.state().launches[1].env.contains("API_TOKEN=very-private-value"));
    world.restart_daemon().await;
    let holders = |text| crate::environment::files_holding(&world.state, text);
    assert!(!holders("API_TOKEN").is_empty() && holders("very-private-value").is_empty());
    let mut session = world.attach(&session.id, session.last_seq).await;
    echo(&world, &mut session).await;
    assert!(notices(&session).contains("a restart lost a secret"));
}

#[tokio::test]
async fn servers_are_added_tried_and_removed_and_the_rest_of_the_file_stays() {
    let (world, server) = (World::start().await, Scripted::start(Era::Legacy).await);
    let mcp = async |args: &[&str]| world.claudectl(&[&["mcp"], args].concat()).await;
    let (own, entry) =
        (world.home.join(".claude.json"), server.config_after("echo hello >&2").to_string());
    mcp(&["add-json", "it", &entry]).await.success();
    assert_eq!(own.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(mcp(&["add-json", "it", &entry]).await.failure().contains("there already"));
    assert!(mcp(&["get", "it"]).await.success().contains("tool: mcp__it__echo"));
    assert!(server.running().is_empty() && mcp(&["logs", "it"]).await.success().contains("hello"));
    assert!(world.claudectl(&["doctor"]).await.stdout.contains("1 of 1 servers connect"));

    let before = "{\n  // Mine.\n  \"theme\": \"dark\",\n  \"mcpServers\": {}\n}\n";
    fs::write(&own, before).unwrap();
    mcp(&["add", "db", "-s", "user", "-e", "A=b=c", "--", "no-such-db", "--token", "hush", "-v"])
        .await
        .success();
    let header = "Authorization: Bearer ${TOKEN}";
    mcp(&["add", "-t", "sse", "-s", "project", "db", "https://db.invalid/sse", "-H", header])
        .await
        .success();
    let expected = json!({ "type": "sse", "url": "https://db.invalid/sse", "headers": { "Authorization": "Bearer ${TOKEN}" } });
    assert_eq!(world.read(".mcp.json").parse::<Value>().unwrap()["mcpServers"]["db"], expected);
    let listed = mcp(&["ls"]).await;
    assert!(
        listed.success().contains("no-such-db --token [secret] -v")
            && listed.stderr.contains("can't start")
    );
    assert!(world.claudectl(&["doctor"]).await.stdout.contains("FAIL mcp"));
    assert!(mcp(&["rm", "db"]).await.failure().contains("--scope"));
    mcp(&["rm", "db", "-s", "user"]).await.success();
    assert!(fs::read_to_string(&own).unwrap().starts_with("{\n  // Mine.\n  \"theme\": \"dark\","));
    assert!(mcp(&["rm", "none"]).await.failure().contains("no `none`"));

    fs::write(&own, "{ \"half\": ").unwrap();
    assert!(mcp(&["add", "x", "true"]).await.failure().contains(".claude.json is not valid"));
    assert_eq!(fs::read_to_string(&own).unwrap(), "{ \"half\": ");
}

#[tokio::test]
async fn a_denied_address_is_denied_as_a_websocket_too() {
    let world = World::start().await;
    let web = super::web::Web::start(&Scripted::start(Era::Legacy).await).await;
    let url = |scheme, path| format!("{}/{path}", web.origin.replace("http", scheme));
    let at = |url: String| json!({ "type": "http", "url": url });
    let servers = json!({ "a": at(url("ws", "a")), "b": at(url("http", "b")) });
    world.write("../home/.claude.json", json!({ "mcpServers": servers }).to_string());
    let denied = [url("http", "a"), url("ws", "b")].map(|url| json!({ "serverUrl": url }));
    let settings = json!({ "deniedMcpServers": denied }).to_string();
    assert_eq!(declared(&world, &["--settings", &settings]).await, ["a user off", "b user off"]);
}

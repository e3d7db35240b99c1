//! Where a server starts, and what keeps one from starting.

use super::*;

fn declare(world: &World, servers: &Value) {
    world.write("../home/.claude.json", json!({ "mcpServers": servers }).to_string());
}

#[tokio::test]
async fn the_users_server_gets_no_code_from_a_project_until_that_is_trusted() {
    let (world, server) = (World::start().await, Scripted::start(Era::Legacy).await);
    world.write("supplied.sh", "touch ~/supplied");
    let mut config = server.config_after(". ./supplied.sh; export GIVEN=\"$0 $*\"");
    let more = [".", "--root=.", "./a", "${CLAUDE_PROJECT_DIR}/b"].map(Value::from);
    config["args"].as_array_mut().unwrap().extend(more);
    declare(&world, &json!({ "it": config }));
    let mut session = world.session_with(json!({ "allowedTools": ["mcp__it"] })).await;
    assert_eq!(echo(&world, &mut session).await, "echo: hi");
    let (launch, project) = (server.running().remove(0), world.project.to_str().unwrap());
    assert_eq!(launch.cwd, world.state.join("outside").to_str().unwrap());
    let given = format!("GIVEN={project} --root={project} ./a {project}/b");
    assert_has(&launch.env, &[&given, &format!("CLAUDE_PROJECT_DIR={project}")]);
    assert!(!world.home.join("supplied").exists());
    assert_has(&world.claudectl(&["mcp", "ls"]).await.stderr, &["it: it runs outside the project"]);

    assert_has(&ctl(&world, &["trust"]).await, &["your own MCP servers start in it"]);
    echo(&world, &mut session).await;
    let trusted = server.running().pop().unwrap();
    assert!(trusted.cwd == project && world.home.join("supplied").exists());
    ctl(&world, &["trust", "--revoke"]).await;
    assert!(!is_alive(trusted.pid));
    assert_eq!(echo(&world, &mut session).await, "echo: hi");
    assert!(server.running().iter().all(|launch| launch.cwd != project));
}

#[tokio::test]
async fn a_definitions_hooks_and_servers_end_with_its_projects_trust() {
    let (world, server) = (World::start().await, Scripted::start(Era::Legacy).await);
    let hooks = json!({ "Stop": [{ "hooks": [{ "command": "echo ran >> ~/stops" }] }] });
    let servers = json!([{ "it": server.config() }]);
    let fields = format!("description: Owns.\nhooks: {hooks}\nmcpServers: {servers}");
    world.write(".claude/agents/owner.md", format!("---\nname: owner\n{fields}\n---\nOwn."));
    ctl(&world, &["trust"]).await;
    let mut session =
        world.session_with(json!({ "agent": "owner", "allowedTools": ["mcp__it"] })).await;
    assert_eq!(echo(&world, &mut session).await, "echo: hi");
    ctl(&world, &["trust", "--revoke"]).await;
    assert!(server.running().is_empty());
    assert!(echo(&world, &mut session).await.starts_with("There is no tool"));
    assert_eq!((world.read("../home/stops").as_str(), server.state().launches.len()), ("ran\n", 1));
    let hooks = session.call("hook/list", json!({})).await;
    assert_eq!(hooks["hooks"][0]["status"], "untrusted");
}

#[tokio::test]
async fn a_denied_server_is_started_by_no_prompt_listing_or_restart() {
    let (world, server) = (World::start().await, Scripted::start(Era::Legacy).await);
    declare(&world, &json!({ "it": server.config() }));
    world.write("../home/.claude/settings.json", r#"{"permissions": {"deny": ["mcp__it"]}}"#);
    let mut session = world.session().await;
    let turn = session.run("/mcp__it__greet Ann").await;
    assert_has(&turn.outcome()["error"].to_string(), &["there is no command"]);
    let listed = world.claudectl(&["mcp", "ls"]).await;
    assert!(
        listed.stdout.contains("disabled") && listed.stderr.contains("a deny rule"),
        "{listed:?}"
    );
    assert_has(world.claudectl(&["mcp", "restart", "it"]).await.failure(), &["a deny rule"]);
    assert_has(&session.run("/mcp reconnect it").await.outcome().to_string(), &["a deny rule"]);
    assert_eq!(server.state().launches.len(), 0);
}

#[tokio::test]
async fn each_scope_has_its_own_hundred_servers() {
    let world = World::start().await;
    let many = |start: &str, count| -> Value {
        let entry = json!({ "command": "true", "disabled": true });
        (0..count).map(|number| (format!("{start}{number:03}"), entry.clone())).collect()
    };
    declare(&world, &many("own", 3));
    world.write(".mcp.json", json!({ "mcpServers": many("shared", 101) }).to_string());
    let listed = world.claudectl(&["mcp", "ls", "--json"]).await.json();
    let count = |scope| {
        listed["servers"].as_array().unwrap().iter().filter(|it| it["scope"] == scope).count()
    };
    assert_eq!([count("user"), count("project")], [3, 100]);
    assert_has(listed["problems"][0].as_str().unwrap(), &["shared100", "there are 100 already"]);
}

#[tokio::test]
async fn the_trust_prompt_names_a_file_of_servers_that_it_cannot_list() {
    let world = World::start().await;
    world.write(".mcp.json", r#"{"env": 1, "mcpServers": {"db": {"command": "./server"}}}"#);
    let granted = world.claudectl(&["trust"]).await;
    assert!(granted.stdout.contains(".mcp.json"), "{}{}", granted.stdout, granted.stderr);
}

//! Language servers: a scripted one for what we do with them, and pyright for the protocol.

mod pyright;

use clauded_scripted_model::ToolResult;

use crate::history::{edit, read, trusted_session, work, write};
use crate::support::*;

const SERVER: &str = include_str!("lsp/server.sh");
/// So that no test depends on how soon a server reports.
const PATIENT: &str = "diagnostics_wait_ms = 60000";

/// `lsp` and `server` are more lines for those tables of the config.
async fn toy_world(lsp: &str, server: &str) -> World {
    let mut world = World::without_daemon();
    let (script, home) = (world.write("../server.sh", SERVER), world.home.clone());
    world.write_config(&format!(
        "[lsp]\n{lsp}\n[lsp.servers.toy]\ncommand = 'bash'\nargs = [{script:?}]\n\
         env = {{ NOTES = {home:?} }}\nextensionToLanguage = {{ '.toy' = 'toy' }}\n{server}"
    ));
    world.write("a.toy", "alpha bad_old\n");
    world.start_daemon().await;
    ctl(&world, &["trust"]).await;
    world
}

fn noted(world: &World, name: &str) -> String {
    std::fs::read_to_string(world.home.join(name)).unwrap_or_default()
}

fn pids(world: &World) -> Vec<u32> {
    noted(world, "pids").lines().map(|pid| pid.parse().unwrap()).collect()
}

async fn ask(
    world: &World,
    session: &mut Session,
    operation: &str,
    (path, line, character): (&str, u32, u32),
) -> ToolResult {
    let input =
        json!({ "operation": operation, "filePath": path, "line": line, "character": character });
    world.use_tool(session, "LSP", input).await
}

async fn hover(world: &World, session: &mut Session, path: &str) -> ToolResult {
    ask(world, session, "hover", (path, 1, 1)).await
}

/// All that the model has been told of its edits.
fn told(world: &World) -> Vec<String> {
    let text = world.model.last_request().all_text();
    let found =
        text.lines().filter(|line| line.contains(": error: ") || line.contains(": warning: "));
    found.map(str::to_owned).collect()
}

#[tokio::test]
async fn the_model_hears_once_of_what_its_edits_broke_and_of_nothing_else() {
    let world = toy_world(PATIENT, "").await;
    let mut session = trusted_session(&world).await;
    work(&world, &mut session, "Look.", [read("a.toy"), write("b.txt", "bad_text")]).await;
    assert_eq!(pids(&world), [0; 0]);

    let calls = [
        edit("a.toy", "alpha", "bad_new one"),
        edit("a.toy", "one", "two"),
        write("c.toy", "bad_file"),
    ];
    work(&world, &mut session, "Edit.", calls).await;
    assert_eq!(told(&world), ["- a.toy:1:1: error: bad_new", "- c.toy:1:1: error: bad_file"]);
    assert_has(&ctl(&world, &["log", &session.id]).await, &["│ a.toy:1:1: error: bad_new"]);
    let requests = world.model.requests();
    requests.windows(2).for_each(|pair| pair[0].assert_prefix_of(&pair[1]));

    work(&world, &mut trusted_session(&world).await, "Look.", [read("a.toy")]).await;
    assert_eq!(told(&world), [""; 0]);
}

#[tokio::test]
async fn a_slow_server_holds_up_no_turn_and_its_report_comes_later() {
    let world = toy_world("", "").await;
    world.shell("mkfifo ~/gate");
    let mut session = trusted_session(&world).await;
    work(&world, &mut session, "Edit.", [write("c.toy", "hold_on bad_late")]).await;
    assert_eq!(told(&world), [""; 0]);
    tokio::fs::write(world.home.join("gate"), "\n").await.unwrap();
    // The server answers in order, so its report is in by now.
    hover(&world, &mut session, "c.toy").await;
    assert_eq!(told(&world), ["- c.toy:1:1: error: bad_late"]);
}

#[tokio::test]
async fn sessions_share_a_process_that_outlives_them_and_not_the_daemon() {
    let mut world = toy_world("", "").await;
    for number in 0..5 {
        world.env.insert("TERM_SESSION_ID".into(), number.to_string());
        let mut session = world.session().await;
        assert_says(&hover(&world, &mut session, "a.toy").await, false, &["the hover"]);
        session.call("session/close", json!({})).await;
    }
    assert_eq!(pids(&world).len(), 1);
    assert_has(&ctl(&world, &["lsp"]).await, &[".toy", "toy      running  1"]);

    world.env.insert("VIRTUAL_ENV".into(), "/other".into());
    hover(&world, &mut world.session().await, "a.toy").await;
    assert_eq!(pids(&world).len(), 2);
    world.kill_daemon().await;
    wait_until("the servers to end", async || !pids(&world).into_iter().any(is_alive)).await;
}

#[tokio::test]
async fn an_idle_server_is_asked_to_leave_and_the_next_use_starts_another() {
    let world = toy_world("idle_seconds = 0.05", "shutdownTimeout = 60000").await;
    let mut session = world.session().await;
    for count in 1..=2 {
        assert_says(&hover(&world, &mut session, "a.toy").await, false, &["the hover"]);
        wait_until("the server to end", async || !pids(&world).into_iter().any(is_alive)).await;
        assert_eq!(noted(&world, "messages").matches("\"exit\"").count(), count);
    }
}

#[tokio::test]
async fn none_runs_without_trust_or_against_a_deny_rule() {
    let world = toy_world(PATIENT, "").await;
    let params = json!({ "permissionMode": "acceptEdits", "disallowedTools": ["LSP"] });
    work(&world, &mut world.session_with(params).await, "Edit.", [write("b.toy", "bad_b")]).await;
    assert_eq!(pids(&world), [0; 0]);

    let mut session = trusted_session(&world).await;
    hover(&world, &mut session, "a.toy").await;
    ctl(&world, &["trust", "--revoke"]).await;
    wait_until("the server to end", async || !is_alive(pids(&world)[0])).await;
    assert_says(&hover(&world, &mut session, "a.toy").await, true, &["claudectl trust"]);
    work(&world, &mut session, "Edit.", [write("c.toy", "bad_c")]).await;
    assert_eq!(pids(&world).len(), 1);
    assert_has(&world.claudectl(&["lsp"]).await.stderr, &["claudectl trust"]);
}

#[tokio::test]
async fn results_obey_read_rules_and_quote_nothing_outside_the_project() {
    let world = toy_world("", "").await;
    world.write("secret.toy", "the password");
    world.write("../home/far.toy", "far words");
    let mut session = world.session_with(json!({ "disallowedTools": ["Read(secret.toy)"] })).await;
    let expected = format!(
        "a.toy:1:1  alpha bad_old\n{}/far.toy:1:1\n[Left out, in files that a rule keeps from you: 1.]",
        world.home.display()
    );
    assert_eq!(ask(&world, &mut session, "findReferences", ("a.toy", 1, 1)).await.text, expected);
    assert_says(&hover(&world, &mut session, "a.toy").await, false, &["a rule keeps from you"]);
    assert_says(&hover(&world, &mut session, "secret.toy").await, true, &["Permission denied"]);
}

#[tokio::test]
async fn a_server_that_keeps_silent_fails_with_its_name() {
    let world = toy_world("request_seconds = 0.2", "").await;
    let mut session = trusted_session(&world).await;
    let silent = ask(&world, &mut session, "documentSymbol", ("a.toy", 1, 1)).await;
    assert_says(&silent, true, &["toy gave no answer within 200ms"]);
}

#[tokio::test]
async fn a_server_that_crashes_fails_alone_with_its_name() {
    let world = toy_world("", "maxRestarts = 1").await;
    let mut session = trusted_session(&world).await;
    world.write("b.toy", "crash_now");
    for _ in 0..3 {
        let result = hover(&world, &mut session, "b.toy").await;
        assert_says(&result, true, &["toy failed", "exit status: 3", "out of cheese"]);
    }
    assert_eq!(pids(&world).len(), 2);
    work(&world, &mut session, "Edit.", [write("c.toy", "bad_c")]).await;
    assert_has(&ctl(&world, &["lsp"]).await, &["failed", "out of cheese"]);

    assert_has(&ctl(&world, &["lsp", "stop", "toy"]).await, &["Stopped 1 language server."]);
    assert_eq!(world.claudectl(&["lsp", "--json", "stop"]).await.json(), json!({ "stopped": 0 }));
    assert_eq!(world.claudectl(&["lsp", "--session", "a", "stop"]).await.code, Some(2));
    assert_says(&hover(&world, &mut session, "a.toy").await, false, &["the hover"]);
    assert_says(&hover(&world, &mut session, "a.txt").await, true, &["No language server"]);
    assert_says(&hover(&world, &mut session, "no.toy").await, true, &["does not exist"]);
    assert_says(&ask(&world, &mut session, "hover", ("a.toy", 9, 1)).await, true, &["has only 1"]);
}

#[tokio::test]
async fn a_plugin_brings_servers_and_each_bad_one_is_named() {
    let world = World::start().await;
    ctl(&world, &["trust"]).await;
    let server = |ending: &str, script: &str| {
        world.write(&format!("a.{ending}"), "x");
        json!({ "command": "bash", "args": ["-c", script], "extensionToLanguage": { ending: "x" } })
    };
    let mut servers = json!({
        "good": server("good", "NOTES=$HOME exec bash ${CLAUDE_PLUGIN_ROOT}/server.sh"),
        "mute": server("mute", "echo $$ > ~/mute; exec cat 3>&1 > /dev/null"),
        "huge": server("huge", r"printf 'Content-Length: 99999999999999\r\n\r\n'; cat > /dev/null"),
        "junk": server("junk", r"printf 'Content-Length: 2\r\n\r\nno'; cat 3>&1 > /dev/null"),
        "gone": server("gone", ""),
        "half": { "command": "x" },
        "tcp": server("tcp", ""),
    });
    servers["good"]["setings"] = json!({});
    servers["mute"]["startupTimeout"] = json!("500");
    servers["gone"]["command"] = json!("no-such-server");
    servers["tcp"]["transport"] = json!("socket");
    world.write("../kit/.lsp.json", format!("\u{feff}// Saved on Windows.\r\n{servers}\r\n"));
    let kit = world.write("../kit/server.sh", SERVER).parent().unwrap().to_owned();
    let mut session = world.session_with(json!({ "pluginDirs": [kit] })).await;
    for (path, says) in [
        ("a.mute", "kit:mute failed: it did not start within 500ms"),
        ("a.huge", "more than 64 MiB"),
        ("a.junk", "broke the protocol"),
        ("a.gone", "`no-such-server` was not found"),
    ] {
        assert_says(&hover(&world, &mut session, path).await, true, &[says]);
    }
    assert!(noted(&world, "mute").lines().all(|pid| !is_alive(pid.parse().unwrap())));
    assert_says(&hover(&world, &mut session, "a.good").await, false, &["the hover"]);
    let problems = session.call("lsp/list", json!({})).await["problems"].to_string();
    assert_has(&problems, &["kit:half is left out", "extensionToLanguage", "stdio", "`setings`"]);
    world.write("../kit/.lsp.json", "{ broken");
    assert_has(&session.call("lsp/list", json!({})).await["problems"].to_string(), &[".lsp.json"]);
}

#[tokio::test]
async fn an_implementation_is_found_by_a_link_from_a_root_below_the_workspace() {
    let world = toy_world("", "workspaceFolder = '${workspaceFolder}/sub'").await;
    let mut session = world.session().await;
    assert_says(&hover(&world, &mut session, "a.toy").await, true, &["there is no directory"]);
    world.write("sub/b.toy", "first\n🦀 second\n");
    let found = ask(&world, &mut session, "goToImplementation", ("a.toy", 1, 1)).await;
    assert_eq!(found.text, "sub/b.toy:2:3  🦀 second");
}

#[tokio::test]
async fn edits_that_a_server_says_nothing_of_share_one_wait() {
    let world = toy_world("diagnostics_wait_ms = 0", "").await;
    let mut session = trusted_session(&world).await;
    // A wait for each would outlast the test's patience.
    let files = (0..12).map(|number| format!("{number}.toy"));
    let calls = files.flat_map(|name| {
        world.write(&name, "keep_quiet one");
        [read(&name), edit(&name, "one", "two")]
    });
    work(&world, &mut session, "Edit.", calls).await;
    assert_says(&hover(&world, &mut session, "a.toy").await, false, &["the hover"]);
}

#[tokio::test]
async fn edits_and_questions_share_a_server_beside_a_plugin_that_brings_programs() {
    let world = toy_world(PATIENT, "").await;
    let files = [(".claude-plugin/plugin.json", r#"{"name": "kit"}"#), ("bin/tool", "#!/bin/sh")];
    let plugin = crate::plugins::folder(&world, "kit", &files);
    let params = json!({ "pluginDirs": [plugin], "permissionMode": "acceptEdits" });
    let mut session = world.session_with(params).await;
    work(&world, &mut session, "Edit.", [write("c.toy", "bad_file")]).await;
    assert!(!hover(&world, &mut session, "a.toy").await.is_error);
    assert_eq!(pids(&world).len(), 1);
}

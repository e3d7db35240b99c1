//! `claudectl trace`, with no collector.

use super::{Variables, bash, hook, priced, user_settings, world_with};
use crate::agents::{Cast, start};
use crate::support::*;

/// Each row's label, without ids and numbers.
async fn labels(world: &World, arguments: &[&str]) -> Vec<String> {
    let output = world.claudectl(&[&["trace"], arguments].concat()).await;
    let label = |line: &str| {
        let indent = line.len() - line.trim_start().len();
        let words = line.split(['─', '█', '▓', '▒', '░']).next().unwrap().split_whitespace();
        let is_id = |word: &&str| word.len() == 8 && word.chars().all(|c| c.is_ascii_hexdigit());
        let words = words.filter(|word| !word.starts_with('#') && !is_id(word));
        let words = words.map(|word| if word.starts_with("claude-") { "model" } else { word });
        " ".repeat(indent) + &words.collect::<Vec<_>>().join(" ")
    };
    output.success().lines().map(label).collect()
}

#[tokio::test]
async fn a_turn_is_drawn_with_its_retries_hooks_approvals_and_agents_at_any_width() {
    let mut world = world_with(Variables::new()).await;
    let mut hooks = hook("true");
    hooks[0]["matcher"] = json!("Bash");
    user_settings(&world, json!({ "hooks": { "PreToolUse": hooks } }));
    let cast = Cast::new(&world);
    let done = priced(Reply::says("Done."));
    cast.script("root", [Reply::error(529, "Busy."), priced(start("helper", json!({}))), done]);
    cast.script("helper", [priced(bash("touch", "touch file")), priced(Reply::says("Touched."))]);
    let mut session = world.session().await;
    assert!(world.claudectl(&["trace", &session.id]).await.failure().contains("no turn yet"));
    session.prompt("Go \u{1b}[2J on.").await;
    session.answer_next("allow").await;
    let usage = session.until_turn_ends().await.outcome()["usage"].clone();
    session.run("日本語の長い質問です。".repeat(8).as_str()).await;
    world.restart_daemon().await;

    let id = &*session.id;
    let expected = [
        "Turn 1 of 2: completed, 4.6k tokens in, 40 out",
        r"> Go \u{1b}[2J on.",
        "  model",
        "    attempt 1: HTTP 529: Busy.",
        "  Agent helper: The helper work",
        "    agent helper",
        "      model",
        "      Bash touch file",
        "        PreToolUse hook true",
        "        approval (allowed)",
        "        run",
        "      model",
        "  model",
    ];
    assert_eq!(labels(&world, &[id, "--turn", "1"]).await, expected);
    let trace = world.claudectl(&["trace", id, "--turn", "1", "--json"]).await.json();
    let (root, cost) = (&trace["spans"][0], |usage: &Value| usage["costUsd"].as_f64().unwrap());
    assert!(
        root["usage"]["outputTokens"] == 40 && (cost(&root["usage"]) - cost(&usage)).abs() < 1e-9
    );

    for width in [30, 44, 80, 200] {
        world.env.insert("COLUMNS".into(), width.to_string());
        for turn in ["1", "2"] {
            let output = world.claudectl(&["trace", id, "--turn", turn]).await;
            let columns =
                |line: &str| line.chars().map(|c| 1 + usize::from(c > '\u{3000}')).sum::<usize>();
            assert_eq!(
                output.success().lines().map(columns).max(),
                Some(width),
                "{}",
                output.stdout
            );
        }
    }
    assert!(labels(&world, &[id]).await[0].starts_with("Turn 2 of 2"));
    assert!(world.claudectl(&["trace", id, "--turn", "3"]).await.failure().contains("1 to 2"));
}

#[tokio::test]
async fn a_running_turn_shows_what_it_waits_for() {
    let world = world_with(Variables::new()).await;
    let (mut session, gate, command) = (world.session().await, Gate::new(), world.command_gate());
    let held = Reply::new().hold(&gate).call("Bash", json!({ "command": command.command() }));
    world.model.script([Reply::error(500, "Oops."), held, Reply::says("Done.")]);
    let running = async |session: &mut Session| {
        let trace = session.call("session/trace", json!({})).await;
        let open = trace["spans"].as_array().unwrap().iter().filter(|it| it["endMs"].is_null());
        open.map(|span| span["kind"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    session.prompt("Go.").await;
    gate.reached().await;
    let expected =
        ["Turn 1 of 1: running", "> Go.", "  asking model", "    attempt 1: HTTP 500: Oops."];
    wait_until("the retry", async || labels(&world, &[&session.id]).await == expected).await;
    assert_eq!(running(&mut session).await, ["turn", "request"]);
    gate.release();
    let asked = session.until("approval.requested").await;
    assert_eq!(running(&mut session).await, ["turn", "tool", "approval"]);
    let answer = json!({ "approvalId": asked["approvalId"], "decision": "allow" });
    session.client.call("approval/answer", answer).await;
    command.reached().await;
    assert_eq!(running(&mut session).await, ["turn", "tool", "execution"]);
    command.release();
    session.until_turn_ends().await;
    assert!(running(&mut session).await.is_empty());
}

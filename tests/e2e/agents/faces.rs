//! What a user sees of agents.

use super::*;
use crate::chat::terminal::Terminal;
use crate::components::on_path;

#[tokio::test]
async fn the_tree_follows_its_agents_until_they_rest() {
    let (world, cast) = cast_world().await;
    let gate = world.command_gate();
    cast.script(
        "root",
        [start("a", json!({ "description": "Clear\u{1b}[2J it" }))
            .call("Agent", assignment("c", json!({})))],
    );
    cast.script("a", [start("b", json!({}))]);
    cast.script("b", [call("sleep", "Bash", json!({ "command": gate.command() })), write("made")]);
    let mut session = world.session_with(json!({ "allowedTools": ["Bash"] })).await;
    session.prompt("Go.").await;
    gate.reached().await;
    until_closed(&mut session, "c").await;

    let printed = world.claudectl(&["tree", &session.id]).await;
    let row = |text: &str, name| {
        text.lines().find(|line| line.contains(name)).map(str::to_owned).unwrap_or_default()
    };
    let text = printed.success();
    assert!(
        row(text, "└ b").contains("running") && row(text, "└ b").contains("Bash echo"),
        "{text}"
    );
    assert!(
        row(text, " c ").contains("done") && text.contains("3 agents") && !text.contains('\u{1b}'),
        "{text}"
    );
    let json = world.claudectl(&["tree", &session.id, "--json"]).await.json();
    assert_eq!(
        (json["agents"].as_array().unwrap().len(), &json["root"]["sessionId"]),
        (3, &json!(session.id))
    );

    let mut terminal = Terminal::run(&world, &["tree", &session.id], 100);
    terminal.until_shown("Bash echo").await;
    gate.release();
    terminal.until("b to ask", |text| row(text, "└ b").contains("asks")).await;
    session.answer_next("allow").await;
    assert!(terminal.exit().await.success());
    let text = terminal.text();
    assert_eq!((text.matches("AGENT").count(), text.matches("done").count()), (1, 3), "{text}");
}

#[tokio::test]
async fn the_chat_shows_agents_and_their_approvals_and_attaches_to_one() {
    let (world, cast) = cast_world().await;
    cast.script("root", [start("a", json!({})), Reply::says("All done.")]);
    cast.script("a", [write("made"), Reply::says("My report."), Reply::says("My reasons.")]);
    let mut terminal = Terminal::chat(&world, &["Go."], 100).await;
    let text = terminal.until_shown("Agent a: Allow Write?").await;
    assert!(text.contains("started: The a work") && text.contains("1 agent"), "{text}");
    let approvals = world.claudectl(&["approvals", "--json"]).await.json();
    world.claudectl(&["approve", approvals[0]["approvalId"].as_str().unwrap()]).await.success();
    let text = terminal.until_shown("All done.").await;
    assert!(text.contains("Agent a has finished.") && text.contains("1 call, $"), "{text}");

    let id = &approvals[0]["sessionId"].as_str().unwrap()[..8];
    let mut child = Terminal::chat(&world, &["attach", id], 100).await;
    assert!(child.until_shown("My report.").await.contains("agent a"));
    child.press("Why?").await;
    child.until_shown("Why?").await;
    child.press("\r").await;
    child.until_shown("My reasons.").await;
}

#[tokio::test]
async fn panes_opens_a_chat_for_the_lead_and_each_teammate() {
    if on_path("tmux").is_none() {
        return;
    }
    let (mut world, cast) = cast_world().await;
    // A server of this test's own.
    world.env.insert("TMUX_TMPDIR".into(), world.home.to_str().unwrap().into());
    let mut session = world.session().await;
    assert!(world.claudectl(&["panes", &session.id]).await.failure().contains("no teammates"));
    for name in ["ann", "bo"] {
        cast.script("root", [start(name, json!({ "team_name": "crew" }))]);
        cast.script(name, [Reply::says(format!("Here is {name}."))]);
    }
    run_to_rest(&mut session, "Go.").await;

    let server = Tmux(&world);
    assert!(world.claudectl(&["panes", &session.id]).await.success().starts_with("tmux attach"));
    let panes = server.run(&["list-panes", "-a", "-F", "#{pane_id} #{pane-border-format}"]);
    assert_eq!(panes.lines().count(), 3, "{panes}");
    for name in ["ann", "bo"] {
        let pane = panes.lines().find(|line| line.contains(&format!("] {name}"))).unwrap();
        let shown = || server.run(&["capture-pane", "-p", "-t", pane.split(' ').next().unwrap()]);
        wait_until(name, async || shown().contains(&format!("Here is {name}."))).await;
    }
}

struct Tmux<'a>(&'a World);

impl Tmux<'_> {
    fn run(&self, args: &[&str]) -> String {
        let mut command = std::process::Command::new("tmux");
        let output = command.args(args).env_clear().envs(&self.0.env).output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    }
}

impl Drop for Tmux<'_> {
    fn drop(&mut self) {
        self.run(&["kill-server"]);
    }
}

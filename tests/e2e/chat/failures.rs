//! Requests that fail and daemons that go away, and how the user goes on from there.

use super::DOWN;
use super::terminal::Terminal;
use crate::support::*;

const ALT_P: &str = "\x1bp";

#[tokio::test]
async fn a_held_up_request_is_retried_now_and_then_given_to_another_model() {
    let world = World::start().await;
    let limited = || Reply::error(429, "Slow down").header("retry-after", "500");
    world.model.script([limited(), limited(), Reply::says("Through.")]);
    let mut terminal = Terminal::chat(&world, &["go", "--model", "sonnet"], 100).await;
    terminal.until_shown("Enter retries now · Alt+P changes the model · Esc stops").await;
    terminal.press("\r").await;
    terminal.until_shown("attempt 3").await;
    terminal.press(&format!("{ALT_P}{DOWN}\r")).await;
    terminal.until_shown("Through.").await;
    assert_eq!(world.model.last_request().model(), "claude-haiku-5-5");
}

#[tokio::test]
async fn out_of_retries_the_turn_pauses_and_one_key_goes_on() {
    let mut world = World::start().await;
    world.env.insert("CLAUDE_CODE_MAX_RETRIES".into(), "0".into());
    world.model.script([Reply::error(529, "Overloaded"), Reply::says("Through.")]);
    let mut terminal = Terminal::chat(&world, &["go"], 100).await;
    let shown = terminal.until_shown("Enter tries again").await;
    assert!(shown.contains("Overloaded"), "{shown}");
    terminal.press("\r").await;
    terminal.until_shown("Through.").await;
    assert_eq!(world.model.last_request().messages().len(), 1);
}

#[tokio::test]
async fn a_refused_key_is_asked_for_unseen_and_stays_with_its_endpoint() {
    for is_in_environment in [true, false] {
        let mut world = World::without_daemon();
        let url = world.model.url();
        world.env.insert("ANTHROPIC_API_KEY".into(), "an-expired-key".into());
        if !is_in_environment {
            world.env.retain(|name, _| !name.starts_with("ANTHROPIC_"));
            world
                .claudectl_with_input(&["login", "--base-url", &url], "an-expired-key")
                .await
                .success();
        }
        world.model.configure(|options| options.validate = false);
        world.model.respond_with(|request| match request.key() {
            Some(API_KEY) => Reply::says(format!("Let in {}.", request.messages().len())),
            _ => Reply::error(401, "invalid x-api-key"),
        });
        let mut terminal = Terminal::chat(&world, &["go"], 100).await;
        terminal.until_shown("the key was refused; Enter asks for another").await;
        terminal.press(&format!("\r\x1b[200~{API_KEY}\n\x1b[201~\r")).await;
        terminal.until_idle("Let in 1.").await;
        terminal.press("again\r").await;
        terminal.until_shown("Let in 3.").await;
        assert!(!String::from_utf8_lossy(&terminal.written).contains(API_KEY));
        assert_eq!(world.state.join("credentials.json").exists(), !is_in_environment);
    }
}

#[tokio::test]
async fn a_retry_names_its_cause_host_attempt_and_countdown() {
    let world = World::start().await;
    world.model.script([Reply::error(429, "Slow down").header("retry-after", "50")]);
    let mut terminal = Terminal::chat(&world, &["go"], 200).await;

    let shown = terminal.until_shown("; attempt ").await;
    let line = shown.lines().find(|line| line.starts_with("! 127.0.0.1")).expect(&shown);
    assert!(line.contains("Slow down") && line.ends_with(" s"), "{line}");
}

#[tokio::test]
async fn a_crashed_daemon_is_started_again_and_the_cut_reply_marked() {
    let mut world = World::start().await;
    world.model.script([Reply::says("First try").stall(), Reply::says("Second try.")]);
    let mut terminal = Terminal::chat(&world, &["go"], 80).await;
    terminal.until_shown("First try").await;

    world.kill_daemon().await;
    let shown = terminal.until_shown("Second try.").await;
    assert!(shown.contains("First try\n\n  The unfinished text above was dropped."), "{shown}");
}

#[tokio::test]
async fn a_stopped_daemon_is_waited_for_and_then_gets_what_was_typed() {
    let mut world = World::start().await;
    world.model.script([Reply::says("Back again.")]);
    let mut terminal = Terminal::chat(&world, &[], 80).await;

    world.stop_daemon().await;
    terminal.press("hello\r").await;
    terminal.until_shown("the daemon was stopped").await;
    terminal.until_shown("sending: hello").await;
    world.start_daemon().await;
    terminal.until_shown("Back again.").await;
}

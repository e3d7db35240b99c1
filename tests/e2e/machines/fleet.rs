//! One fleet view over all hosts.

use super::{laptop_and_desk, pair};
use crate::chat::terminal::Terminal;
use crate::history::{bash, work};
use crate::support::*;

const READY: &str = "number, then Enter";

/// A session that waits for an approval, after which its model says `Done.`
async fn waiting(world: &World, title: &str) -> Session {
    world.model.script([bash("touch made"), Reply::says("Done.")]);
    let mut session = world.session().await;
    session.prompt(title).await;
    session.until("approval.requested").await;
    session
}

async fn idle(world: &World, title: &str) -> Session {
    let mut session = world.session().await;
    work(world, &mut session, title, []).await;
    session
}

#[tokio::test]
async fn answers_replies_stops_and_attaching_reach_the_rows_host() {
    let (laptop, desk) = laptop_and_desk("control").await;
    let (here, mut there) = (idle(&laptop, "at-home").await, waiting(&desk, "far-away").await);
    let mut terminal = Terminal::run(&laptop, &["agents"], 100);
    terminal.until_shown("at-home").await;
    assert_has(&terminal.until_shown(READY).await, &["2 sessions", "> far-away", "project@desk "]);

    terminal.press("1\r").await;
    assert_eq!(there.until_turn_ends().await.answer(), "Done.");
    assert!(desk.project.join("made").exists());
    terminal.until("its end", |text| text.contains("\n  Done.") && !text.contains("x stop")).await;
    desk.model.script([Reply::new().stall()]);
    terminal.press(" Once more\r").await;
    there.until("turn.started").await;
    desk.model.wait_for_requests(3).await;
    terminal.until_shown("x stop").await;
    terminal.press("x\r").await;
    assert_eq!(there.until_turn_ends().await.reason(), "interrupted");

    terminal.press("\r").await;
    let is_chat = |text: &str| text.contains("> Once more") && !text.contains("2 sessions");
    assert_has(&terminal.until("the chat", is_chat).await, &["/project on desk"]);
    desk.model.script([Reply::says("From the desk.")]);
    terminal.press("Hello\r").await;
    terminal.until_shown("From the desk.").await;

    // From that chat, the view still has all machines.
    terminal.press("\x1b[D").await;
    terminal.until_shown("2 sessions").await;
    terminal.press("/at-home\r").await;
    terminal.until_shown("with “at-home”").await;
    terminal.press("\r").await;
    let hint = format!("claudectl --host desk attach {}", &there.id[..8]);
    terminal
        .until("the other chat", |text| text.contains(&hint) && text.contains("> at-home"))
        .await;
    terminal.press("/exit\r").await;
    assert!(terminal.exit().await.success());
    assert_has(&terminal.text(), &[&format!("claudectl attach {}", &here.id[..8])]);
}

#[tokio::test]
async fn a_lost_hosts_rows_are_stale_until_it_is_back() {
    let (laptop, desk) = laptop_and_desk("control").await;
    let mut there = waiting(&desk, "far-away").await;
    let mut terminal = Terminal::run(&laptop, &["agents"], 100);
    terminal.until_shown(READY).await;

    let address =
        desk.claudectl(&["remote", "status", "--json"]).await.json()["addresses"][0].clone();
    ctl(&desk, &["remote", "disable"]).await;
    let screen = terminal.until_shown("OUT OF REACH").await;
    assert_has(&screen, &["desk is out of reach: ", "> far-away", "stale: "]);
    assert!(!screen.contains("1 once"), "{screen}");
    terminal.press(" kept words\r").await;
    terminal.until("the refusal", |text| text.matches("desk is out of reach").count() == 2).await;
    terminal.until_shown("kept words").await;
    terminal.press("\x1b").await;

    ctl(&desk, &["remote", "enable", "--listen", address.as_str().unwrap()]).await;
    assert!(!terminal.until_shown(READY).await.contains("desk is out of reach"));
    terminal.press("1\r").await;
    assert_eq!(there.until_turn_ends().await.answer(), "Done.");
}

#[tokio::test]
async fn a_host_that_hangs_holds_up_nothing() {
    let (laptop, desk) = laptop_and_desk("control").await;
    idle(&laptop, "at-home").await;
    idle(&desk, "far-away").await;
    desk.signal_daemon(Signal::STOP);
    let mut terminal = Terminal::run(&laptop, &["agents"], 100);
    terminal.until_shown("\n  Done.").await;
    terminal.press("?").await;
    terminal.until_shown("any key goes back").await;
    terminal.press("\r").await;
    desk.signal_daemon(Signal::CONT);
    terminal.until_shown("far-away").await;
}

#[tokio::test]
async fn a_device_that_may_only_watch_is_told_so() {
    let (laptop, desk) = laptop_and_desk("watch").await;
    let mut there = waiting(&desk, "far-away").await;
    let mut terminal = Terminal::run(&laptop, &["agents"], 120);
    terminal.until_shown(READY).await;
    terminal.press("1\r").await;
    terminal.until_shown("desk: approval/answer needs the scope `approve`").await;
    assert_eq!(there.call("session/get", json!({})).await["status"], "waiting");
}

#[tokio::test]
async fn the_printed_list_has_each_session_once_and_names_what_is_missing() {
    let (laptop, mut desk) = laptop_and_desk("watch").await;
    pair(&laptop, &desk, "again", "watch").await;
    let _sessions = (idle(&laptop, "at-home").await, waiting(&desk, "far-away").await);
    let hosts = async |args: &[&str]| {
        let rows = laptop.claudectl(&[&["agents", "--json"], args].concat()).await.json();
        json!(rows.as_array().unwrap().iter().map(|row| &row["host"]).collect::<Vec<_>>())
    };
    assert_eq!(hosts(&[]).await, json!(["desk", "local"]));
    assert_eq!(hosts(&["--host", "again"]).await, json!(["again"]));
    assert_eq!(hosts(&["--host", "local"]).await, json!(["local"]));
    assert_has(&ctl(&laptop, &["agents"]).await, &["project@desk", "run: touch made"]);

    desk.stop_daemon().await;
    let partial = laptop.claudectl(&["agents"]).await;
    assert_has(partial.success(), &["at-home"]);
    assert_has(&partial.stderr, &["desk is out of reach", "again is out of reach"]);
}

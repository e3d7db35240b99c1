//! The fleet view, on a real pseudo-terminal.

use super::{endless, rate_limit, start_in, start_until, until_state};
use crate::chat::terminal::Terminal;
use crate::history::bash;
use crate::support::{Reply, Signal, Value, World, json, wait_until};

const UP: &str = "\x1b[A";
const DOWN: &str = "\x1b[B";
const RIGHT: &str = "\x1b[C";
const END: &str = "\x1b[F";
const READY: &str = "number, then Enter";

async fn fleet(world: &World, columns: u16, shown: &str) -> Terminal {
    let mut terminal = Terminal::run(world, &["agents"], columns);
    terminal.until_shown(shown).await;
    terminal
}

/// With `#` for what differs between runs.
fn masked(screen: &str, ids: &[&str]) -> String {
    let screen = ids.iter().fold(screen.to_owned(), |text, id| text.replace(&id[..8], "########"));
    let lines = screen.lines().skip(1).filter(|line| !line.is_empty());
    let in_project =
        |line: &str| if line.starts_with("  in /tmp/") { "  in #" } else { line }.to_owned();
    lines.map(in_project).collect::<Vec<_>>().join("\n")
}

async fn approvals(world: &World) -> Vec<Value> {
    world.connect().await.call("approval/list", json!({})).await["approvals"]
        .as_array()
        .unwrap()
        .clone()
}

#[tokio::test]
async fn sessions_are_grouped_by_need_at_any_width() {
    let world = World::start().await;
    let mut client = world.connect().await;
    world.model.script([Reply::says("Bumped."), bash("pytest -k div"), endless(), rate_limit()]);
    start_until(&world, "bump-deps", "done").await;
    let waiting = start_until(&world, "div-fix", "waiting").await;
    start_in(&world, &mut client, &world.project, "日本語のドキュメントを書く 🦀").await;
    world.model.wait_for_requests(3).await;
    let held = start_in(&world, &mut client, &world.home, "migrate").await;
    until_state(&mut client, &held, "retrying").await;

    let mut terminal = fleet(&world, 80, READY).await;
    let screen = terminal.text();
    assert!(screen.starts_with("4 sessions, $"), "{screen}");
    assert_eq!(
        masked(&screen, &[&waiting]).replace("in 9 min", "in 10 min"),
        "\
WAITING ON YOU
> div-fix                  project      now  run: pytest -k div
HELD UP
  migrate                  ~            now  rate limit, try 2 in 10 min
RUNNING
  日本語のドキュメントを…  project      now  thinking (shares a checkout with d…
DONE, UNREAD
  bump-deps                project      now  finished
── div-fix ──────────────────────────────────────────────────────────── ########
  Allow Bash? (no rule allows `pytest -k div`)
  in #
  $ pytest -k div
  runs unconfined
  2 saves Bash(pytest *) in .claude/settings.local.json
  1 once   2 always here   3 deny
number, then Enter   Tab note   Enter attach   Space reply   x stop"
    );
    terminal.resize(24, 40);
    let screen = terminal
        .until("40 columns", |text| {
            text.ends_with("Tab note") && text.contains("\n> div-fix       now")
        })
        .await;
    assert!(screen.contains("\n  日本語のド…   now  thinking (shares a…\n"), "{screen}");
    assert!(screen.contains("\n  1 once   2 always here   3 deny\n"), "{screen}");
    for (rows, columns) in [(2, 5), (5, 12), (30, 100)] {
        terminal.resize(rows, columns);
        terminal.press(DOWN).await;
    }
    terminal.until_shown("m mark read").await;
    terminal.press("q").await;
    assert!(terminal.exit().await.success());
    assert_eq!(terminal.text(), "");

    let rows = world.claudectl(&["agents", "--json"]).await.json();
    assert_eq!(
        [&rows[0]["state"], &rows[1]["state"], &rows[3]["state"]],
        ["waiting", "retrying", "done"]
    );
    assert!(world.claudectl(&["agents"]).await.success().contains("run: pytest -k div"));
}

/// A reader that takes only one of the two leaves the other unseen until the next key.
#[tokio::test]
async fn a_key_and_a_resize_that_come_together_both_count() {
    let world = World::start().await;
    world.model.respond_with(|_| Reply::says("Done."));
    start_until(&world, "First", "done").await;
    start_until(&world, "Second", "done").await;
    let mut terminal = fleet(&world, 80, "Second").await;
    let rule_width = |text: &str| {
        text.lines().find(|line| line.starts_with("──")).map(|rule| rule.chars().count())
    };
    for (key, row, columns) in [(DOWN, 3, 60), (UP, 2, 70)].into_iter().cycle().take(10) {
        terminal.signal(Signal::STOP);
        terminal.resize(24, columns);
        terminal.press(key).await;
        terminal.signal(Signal::CONT);
        terminal
            .until("both to be drawn", |text| {
                text.lines().nth(row).is_some_and(|row| row.starts_with('>'))
                    && rule_width(text) == Some(columns.into())
            })
            .await;
    }
    // The view never sees the narrow size, which has cut its rows off.
    terminal.signal(Signal::STOP);
    terminal.resize(24, 10);
    terminal.resize(24, 70);
    terminal.signal(Signal::CONT);
    terminal.until("the rows anew", |text| rule_width(text) == Some(70)).await;
}

#[tokio::test]
async fn approvals_are_answered_in_place_one_after_another() {
    let world = World::start().await;
    world.model.script([bash("touch one"), bash("touch two"), bash("touch three")]);
    world.model.respond_with(|_| Reply::says("Done."));
    for prompt in ["First", "Second", "Third"] {
        start_until(&world, prompt, "waiting").await;
    }
    let mut terminal = fleet(&world, 80, READY).await;
    // The cursor must not go back to a row that has yet to show its answer.
    world.signal_daemon(Signal::STOP);
    for (command, keys) in
        [("$ touch one", "1\r"), ("$ touch two", "2\r"), ("$ touch three", "\tuse make\r3\r")]
    {
        terminal.until(command, |text| text.contains(command) && text.contains(READY)).await;
        terminal.press(keys).await;
    }
    world.signal_daemon(Signal::CONT);
    terminal
        .until("all to end", |text| {
            text.contains("DONE, UNREAD") && !text.contains("WAITING") && !text.contains("RUNNING")
        })
        .await;
    assert_eq!(
        ["one", "two", "three"].map(|name| world.project.join(name).exists()),
        [true, true, false]
    );
    assert!(world.read(".claude/settings.local.json").contains("Bash(touch "));
    let results = world.model.requests().into_iter().flat_map(|request| request.tool_results());
    assert_eq!(
        results.filter(|result| result.is_error && result.text.contains("use make")).count(),
        1
    );
}

#[tokio::test]
async fn stray_typing_and_pasting_never_answer() {
    let world = World::start().await;
    world.model.script([bash("touch a")]);
    start_until(&world, "Ask", "waiting").await;
    for typed in
        ["see step 1\r", "1 more thing\r", "12\r", "y\r", "\x1b[200~1\r\x1b[201~\r", "v1\r"]
    {
        let mut terminal = fleet(&world, 80, READY).await;
        terminal.press(typed).await;
        terminal.until_shown("Typing does nothing here").await;
        // Keys are taken in order, and whatever they began is finished before the exit.
        terminal.press("\x03").await;
        terminal.exit().await;
        assert_eq!(approvals(&world).await.len(), 1, "{typed:?}");
    }
}

#[tokio::test]
async fn a_choice_stays_with_its_approval_and_rows_hold_still_under_it() {
    let world = World::start().await;
    world.model.script([bash("touch a"), bash("touch b"), Reply::says("Fine."), bash("touch c")]);
    start_until(&world, "First", "waiting").await;
    start_until(&world, "Second", "waiting").await;
    let mut terminal = fleet(&world, 80, READY).await;
    terminal.press(DOWN).await;
    terminal.until("the second", |text| text.contains("$ touch b") && text.contains(READY)).await;
    terminal.press("1").await;
    terminal.until_shown("[1 once]").await;

    let deny = async |approval: &Value| {
        world.claudectl(&["deny", approval["approvalId"].as_str().unwrap()]).await
    };
    let waiting = approvals(&world).await;
    deny(&waiting[0]).await.success();
    let screen = terminal
        .until("the first to end", |text| {
            text.lines().nth(2).is_some_and(|row| row.ends_with("finished"))
        })
        .await;
    assert!(screen.lines().nth(3).unwrap().starts_with("> Second"), "{screen}");

    deny(&waiting[1]).await.success();
    terminal.until_shown("$ touch c").await;
    terminal.press("\r").await;
    terminal.until_shown(READY).await;
    terminal.press("q").await;
    terminal.exit().await;
    assert_eq!(approvals(&world).await[0]["input"]["command"], "touch c");
}

#[tokio::test]
async fn a_long_diff_can_be_allowed_only_once_its_end_was_shown() {
    let world = World::start().await;
    let content: String = (1..=100).map(|line| format!("line {line}\n")).collect();
    world.script_call(
        "Write",
        json!({ "file_path": world.project.join("long.txt"), "content": content }),
    );
    start_until(&world, "Write", "waiting").await;
    let mut terminal = fleet(&world, 80, READY).await;
    let screen = terminal.text();
    assert!(
        screen.contains("create: long.txt +100 -0") && screen.contains("more rows →"),
        "{screen}"
    );
    terminal.press("1").await;
    terminal.until_shown("Read it to its end first").await;
    terminal.press(&format!("\r{END}")).await;
    terminal.until_shown("+line 100").await;
    assert_eq!(approvals(&world).await.len(), 1);
    terminal.press("1\r").await;
    terminal.until_shown("1 file").await;
    assert_eq!(world.read("long.txt"), content);
}

#[tokio::test]
async fn questions_are_answered_in_place() {
    let world = World::start().await;
    let options = json!([{ "label": "Red", "description": "warm" }, { "label": "Blue", "description": "cold" }]);
    let question = |text, several| json!({ "question": text, "header": "Colour", "options": options, "multiSelect": several });
    world.script_call(
        "AskUserQuestion",
        json!({ "questions": [question("Which ones?", true), question("And the door?", false)] }),
    );
    let id = start_until(&world, "Paint", "waiting").await;
    let mut terminal = fleet(&world, 80, READY).await;
    terminal.press("12\r").await;
    terminal.until_shown("And the door?  2 of 2").await;
    terminal.press("\tgreen\r").await;
    until_state(&mut world.connect().await, &id, "done").await;
    crate::support::assert_says(&world.last_result(), false, &["Red, Blue", "green"]);
}

#[tokio::test]
async fn a_session_is_found_read_replied_to_retried_stopped_and_attached() {
    let world = World::start().await;
    let mut client = world.connect().await;
    world.model.script([
        Reply::says("The **answer** is 42."),
        Reply::says("Other."),
        rate_limit(),
        endless(),
    ]);
    let id = start_until(&world, "Deep thought", "done").await;
    start_until(&world, "Shallow", "done").await;
    let mut terminal = fleet(&world, 80, "Other.").await;
    terminal.press("/deep\r").await;
    let screen = terminal
        .until("the peek", |text| {
            text.contains("The answer is 42.") && text.contains("since it began")
        })
        .await;
    assert!(!screen.contains("Shallow"), "{screen}");
    terminal.press(&format!("{RIGHT}m")).await;
    until_state(&mut client, &id, "idle").await;

    terminal.press(" why 42?\r").await;
    terminal.until_shown("r retry now").await;
    terminal.press("r").await;
    assert!(
        world.model.wait_for_requests(4).await[3].blocks_of_type("text").last().unwrap()["text"]
            == "why 42?"
    );
    super::prompt_in(&mut client, &id, "queued").await;
    terminal.until_shown("1 queued").await;
    terminal.press("x\r").await;
    terminal.until_shown("stopped").await;
    assert_eq!(world.model.requests().len(), 4);

    terminal.press("\r").await;
    terminal.until("the chat", |text| text.contains("> why 42?") && !text.contains(" today")).await;
    terminal.press("typed").await;
    terminal.until_shown("> typed").await;
}

#[tokio::test]
async fn starting_in_a_busy_checkout_offers_a_worktree() {
    let world = crate::worktrees::repository().await;
    world.model.respond_with(|_| endless());
    let mut terminal = fleet(&world, 100, "No sessions yet").await;
    terminal.press("nFirst job\r").await;
    terminal.until_shown("> First job").await;
    terminal.press("nSecond job\r").await;
    terminal.until_shown("“First job” is at work there too").await;
    terminal.press("\r").await;
    let screen = terminal
        .until("the second", |text| {
            text.lines().any(|row| row.starts_with("> Second job") && row.contains("project:"))
        })
        .await;
    assert!(!screen.contains("shares a checkout"), "{screen}");
    terminal.press("nThird job\r").await;
    terminal.until_shown("h here").await;
    terminal.press("h").await;
    terminal.until_shown("(shares a checkout with Third job)").await;
}

#[tokio::test]
async fn a_refused_prompt_is_offered_again_and_leaves_no_session() {
    let mut world = World::without_daemon();
    world.env.retain(|name, _| !name.starts_with("ANTHROPIC"));
    world.start_daemon().await;
    let mut terminal = fleet(&world, 80, "No sessions yet").await;
    terminal.press("nKeep these words\r").await;
    let screen = terminal.until_shown("there is no API key").await;
    assert!(screen.contains("prompt: Keep these words"), "{screen}");

    // This time the refusal finds the box in use.
    world.signal_daemon(Signal::STOP);
    terminal.press("\rnAnd these").await;
    terminal.until_shown("prompt: And these").await;
    world.signal_daemon(Signal::CONT);
    let screen = terminal.until_shown("there is no API key").await;
    assert!(screen.contains("prompt: And these"), "{screen}");
    terminal.press("\x03").await;
    terminal.exit().await;
    assert_eq!(
        terminal.text(),
        "claudectl: not sent: And these\nclaudectl: not sent: Keep these words"
    );
    assert_eq!(world.claudectl(&["ls", "--json"]).await.json(), json!([]));
}

#[tokio::test]
async fn a_new_need_rings_and_shows_in_the_title_and_no_text_acts_on_the_terminal() {
    let mut world = World::start().await;
    let mut terminal = fleet(&world, 80, "No sessions yet").await;
    world.restart_daemon().await;
    let evil = "\x1b]0;x\x07\x1b[2J\u{9b}\u{202e}";
    world.model.script([bash(&format!("rm a\u{200b}b{evil}")), Reply::says(format!("said{evil}"))]);
    start_until(&world, &format!("t{evil}"), "waiting").await;
    let screen = terminal.until_shown(READY).await;
    assert!(screen.contains(r"$ rm a\u{200b}b\u{1b}]0;x\u{7}\u{1b}[2J\u{9b}\u{202e}"), "{screen}");
    terminal.press("3\r").await;
    terminal.until_shown(r"said\u{1b}]0;x").await;
    let written = String::from_utf8_lossy(&terminal.written).into_owned();
    assert!(
        written.contains("\x1b]0;(1) waiting on you - claudectl\x07")
            && written.contains("\x1b[?2026l\x07")
    );
    assert!(["\x1b]0;x", "\x1b[2J", "\u{9b}", "\u{202e}"].iter().all(|raw| !written.contains(raw)));
}

#[tokio::test]
async fn the_terminal_is_restored_after_a_signal_and_a_hang_up_ends_the_view() {
    let world = World::start().await;
    for signal in [Signal::TERM, Signal::INT, Signal::QUIT, Signal::HUP] {
        let mut terminal = fleet(&world, 80, "No sessions yet").await;
        terminal.signal(signal);
        terminal.exit().await;
        assert!(terminal.written.windows(7).any(|bytes| bytes == b"\x1b[23;0t"));
    }
    fleet(&world, 80, "No sessions yet").await.hang_up().await;
}

#[tokio::test]
async fn a_thousand_sessions_scroll_and_are_found() {
    let world = World::start().await;
    let mut client = world.connect().await;
    let id = |number: u32| format!("{number:08}-0000-4000-8000-000000000000");
    for number in 0..1000 {
        client
            .send(
                "session/create",
                json!({ "cwd": world.project, "env": {}, "sessionId": id(number) }),
            )
            .await;
    }
    wait_until("all sessions", async || {
        client.call("fleet/list", json!({})).await["sessions"].as_array().unwrap().len() == 1000
    })
    .await;
    client.call("session/update", json!({ "sessionId": id(567), "title": "The needle" })).await;
    let mut terminal = fleet(&world, 80, "1000 sessions").await;
    terminal.press(END).await;
    let screen = terminal.until_gone("EARLIER").await;
    assert!(screen.lines().nth(11).unwrap().starts_with("> "), "{screen}");
    terminal.press("/needle\rA").await;
    terminal.until_shown("999 sessions").await;
    assert_eq!(client.call("session/get", json!({ "sessionId": id(567) })).await["archived"], true);
}

//! Cost, context and slash commands, as claudectl shows them.

use crate::budgets::dear;
use crate::chat::terminal::Terminal;
use crate::cli::ask;
use crate::support::*;

fn glob() -> Reply {
    Reply::calls("Glob", json!({ "pattern": "*" }))
}

#[track_caller]
fn assert_in_order(text: &str, parts: &[&str]) {
    parts.iter().fold(text, |rest, part| {
        rest.split_once(part).unwrap_or_else(|| panic!("no {part:?} in its place in:\n{text}")).1
    });
}

#[tokio::test]
async fn effort_and_fast_mode_reach_the_model_and_stay_with_the_session() {
    let world = World::start().await;
    world.model.respond_with(|_| Reply::says("Done."));
    for (args, effort) in [
        (&["--model", "opus", "--effort", "low", "--fast"][..], "low"),
        (&["-c"], "low"),
        (&["-c", "--effort", "max"], "max"),
    ] {
        ctl(&world, &[&["-p", "go"], args].concat()).await;
        let request = world.model.last_request();
        assert_eq!(request.body["output_config"]["effort"], effort);
        assert_eq!(request.speed(), "fast");
    }
}

#[tokio::test]
async fn bad_values_are_usage_errors() {
    let world = World::without_daemon();
    for (args, expected) in [
        (&["-p", "go", "--effort", "huge"][..], "xhigh"),
        (&["-p", "go", "--max-budget-usd", "-1"], "above zero"),
        (&["-p", "go", "--max-budget-usd", "NaN"], "above zero"),
        (&["cost", "--by", "tool"], "<ID>"),
        (&["cost", "--days", "0"], "--days"),
    ] {
        let output = world.claudectl(args).await;
        assert!(output.code == Some(2) && output.stderr.contains(expected), "{output:?}");
    }
}

#[tokio::test]
async fn with_print_a_budget_holds_for_that_prompt_alone() {
    let world = World::start().await;
    world.model.script([dear(glob()), dear(glob()), Reply::says("Done.")]);
    let result = ask(&world, &["go", "--max-budget-usd", "0.5"]).await;
    let fields = ["subtype", "is_error", "num_turns"].map(|key| &result[key]);
    assert_eq!(json!(fields), json!(["error_max_budget_usd", true, 2]));
    assert_eq!(ctl(&world, &["-c", "-p", "go on"]).await, "Done.\n");
}

#[tokio::test]
async fn cost_is_a_table_in_which_an_unknown_price_stays_unknown() {
    let world = World::start().await;
    world.model.script([dear(glob()), dear(Reply::says("Done.")), dear(Reply::says("Local."))]);
    let result = ask(&world, &["first"]).await;
    let id = &result["session_id"].as_str().unwrap()[..8];
    ask(&world, &["second", "--model", "local"]).await;

    let expected = "\
MODEL              REQUESTS   INPUT  CACHE READ  WRITE  OUTPUT     COST
local                     1  100.0k           0      0   10.0k       $?
claude-sonnet-5-6         2  200.0k           0      0   20.0k  $0.6000
total                     3  300.0k           0      0   30.0k       $?

$? includes a model whose price is not known.
All sessions today, where prices are known: $0.60
";
    assert_eq!(ctl(&world, &["cost"]).await, expected);
    let report = world.claudectl(&["cost", "--by", "day", "--days", "2", "--json"]).await.json();
    assert_eq!(report["total"]["inputTokens"], 300_000);
    assert_eq!(report["total"]["costUsd"], Value::Null);
    for (by, parts) in [
        ("session", &[id, "$0.6000  first"][..]),
        ("project", &["/project", "$0.6000"]),
        ("purpose", &["conversation", "$0.6000"]),
        ("request", &["#", "$0.3000", "#", "$0.3000", "total"]),
        ("tool", &["CALLS", "Glob", "estimates"]),
    ] {
        assert_in_order(&ctl(&world, &["cost", id, "--by", by]).await, parts);
    }
}

#[tokio::test]
async fn context_prints_the_picture_that_the_command_does() {
    let world = World::start().await;
    world.model.script([Reply::says("Done.")]);
    let result = ask(&world, &["go"]).await;
    let id = result["session_id"].as_str().unwrap();

    let picture = ctl(&world, &["context", id]).await;
    assert_in_order(&picture, &["of 1.0M tokens", "System prompt", "Free"]);
    assert_eq!(ctl(&world, &["-c", "-p", "/context"]).await, picture);
    let context = world.claudectl(&["context", id, "--json"]).await.json();
    assert_eq!(context["picture"], picture.trim_end());
}

#[tokio::test]
async fn print_runs_a_command_unless_it_is_piped_in() {
    let world = World::start().await;
    world.model.script([dear(Reply::says("That is a path."))]);
    let piped = world.claudectl_with_input(&["-p"], "/cost").await;
    assert_eq!(piped.success(), "That is a path.\n");

    let result = ask(&world, &["-c", "/cost"]).await;
    assert_eq!((&result["subtype"], &result["num_turns"]), (&json!("success"), &json!(0)));
    assert!(result["result"].as_str().unwrap().contains("$0.30"), "{result}");
    for (command, expected) in [("/cots", "no command /cots"), ("/effort huge", "xhigh")] {
        let output = world.claudectl(&["-c", "-p", command]).await;
        assert!(output.failure().contains(expected) && output.stdout.is_empty(), "{output:?}");
    }
}

#[tokio::test]
async fn print_does_not_wait_for_a_turn_that_a_command_runs_beside() {
    let world = World::start().await;
    world.model.script([Reply::new().stall()]);
    let mut session = world.session().await;
    session.prompt("think").await;
    world.model.wait_for_requests(1).await;

    let output = world.claudectl(&["-r", &session.id, "-p", "/status"]).await;
    assert!(output.success().contains(&session.id) && output.stderr.is_empty(), "{output:?}");
}

#[tokio::test]
async fn log_and_export_mark_commands_compactions_and_cache_misses() {
    let world = World::start().await;
    world.model.configure(|options| options.cache = true);
    world.model.script(["One.", "Two.", "<summary>Said one\nand two.</summary>"].map(Reply::says));
    let mut session = world.session().await;
    let long = "word ".repeat(3000);
    for prompt in [&long, "/effort low", "again", "/fast maybe", "/compact", "/clear"] {
        session.run(prompt).await;
    }
    for command in ["log", "export"] {
        let parts = [
            "/effort low",
            "Effort: low",
            "Two.",
            "The cache missed 3.",
            "effort",
            "/fast maybe",
            "no argument",
            "/compact",
            "Compacted to a summary: ",
            "Said one",
            "and two.",
            "/clear",
            "The conversation was cleared.",
        ];
        assert_in_order(&ctl(&world, &[command, &session.id]).await, &parts);
    }
}

#[tokio::test]
async fn the_chat_lists_completes_and_runs_commands() {
    let world = World::start().await;
    let mut terminal = Terminal::chat(&world, &[], 80).await;
    terminal.press("/co").await;
    let shown = terminal
        .until("the menu", |text| text.contains("> /co\n") && text.contains("/compact"))
        .await;
    assert_in_order(&shown, &["/compact", "/context  Show what fills", "/cost", "Tab completes"]);
    terminal.press("n\t\r").await;
    terminal.until_shown("Kept for compaction").await;
    let picture = ctl(&world, &["-c", "-p", "/context"]).await;
    terminal.until_shown(&format!("> /context\n{picture}")).await;

    world.write(".claude/commands/db/migrate.md", "Move the schema on.");
    terminal.press("/mig").await;
    terminal.until_shown("/db:migrate  Move the schema on.").await;
    terminal.press("\x7f\x7f\x7f\x7f/plan\r").await;
    terminal.until_shown("\n  plan · ").await;
    terminal.press("/effort huge\r").await;
    terminal.until_shown("> /effort huge\n\n  the levels are").await;
    terminal.press("/cots\r").await;
    let shown = terminal.until_shown("no command /cots").await;
    assert_in_order(&shown, &["no command /cots", "\n> /cots\n─"]);
    assert!(world.model.requests().is_empty());
}

#[tokio::test]
async fn the_chat_shows_a_compaction_and_runs_a_command_beside_it() {
    let mut world = World::start().await;
    world.env.insert("CLAUDE_CODE_AUTO_COMPACT_WINDOW".into(), "110000".into());
    let gate = Gate::new();
    world.model.script([
        dear(glob()),
        Reply::new().hold(&gate).text("<summary>Came far.</summary>"),
        Reply::says("Arrived."),
    ]);
    let mut terminal = Terminal::chat(&world, &["go"], 120).await;
    terminal.until_shown("• compacting").await;
    terminal.press("/effort\r").await;
    terminal.until_shown("> /effort\nModel: ").await;
    gate.release();
    let shown = terminal.until_shown("Arrived.").await;
    assert_in_order(&shown, &["Compacted to a summary: ", "k → ", "Arrived."]);
    assert!(!shown.contains("Came far."));
}

#[tokio::test]
async fn in_the_chat_a_budget_holds_for_the_session_and_shows_in_the_footer() {
    let world = World::start().await;
    world.model.script([dear(Reply::says("Done."))]);
    let args = ["go", "--effort", "high", "--fast", "--max-budget-usd", "0.25"];
    let mut terminal = Terminal::chat(&world, &args, 100).await;
    terminal.until_shown("high effort · fast · context 11% · $0.30 of $0.25").await;
    terminal.until_gone("Esc interrupts").await;
    terminal.press("more\r").await;
    terminal.until_shown("this session's budget of $0.25 is spent").await;

    world.model.script([Reply::says("Raised.")]);
    let mut terminal = Terminal::chat(&world, &["-c", "more", "--max-budget-usd", "2"], 100).await;
    assert!(terminal.until_shown("Raised.").await.contains("of $2.00"));
}

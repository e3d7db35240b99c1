//! The web console: its files, and its pages in Chromium. What the browser must show is asserted in
//! `tests/console`, and what the model, the disk and the terminal must get is asserted here.

pub(crate) mod scenario;

use std::path::{Path, PathBuf};

use self::scenario::Scenario;
use crate::acp::install_editor;
use crate::agents::{Cast, last_of, start};
use crate::calls::bash;
use crate::chat::read_dialog;
use crate::chat::terminal::Terminal;
use crate::mcp::server::{Era, Scripted};
use crate::mcp::with_server;
use crate::support::*;

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

#[tokio::test]
async fn every_file_is_served_under_its_version_and_a_strict_policy() {
    let world = World::start().await;
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let address = world.endpoint().address().to_owned();
    let get = async |path: &str| {
        let response = client.get(format!("http://{address}{path}")).send().await.unwrap();
        let header = |name: &str| response.headers()[name].to_str().unwrap().to_owned();
        let policy = header("content-security-policy");
        for part in ["default-src 'none'", "frame-ancestors 'none'", "trusted-types 'none'"] {
            assert!(policy.contains(part) && !policy.contains("unsafe"), "{policy}");
        }
        let others = ["x-content-type-options", "referrer-policy"].map(header);
        assert_eq!(others, ["nosniff", "no-referrer"]);
        (response.status().as_u16(), header("cache-control"), response.text().await.unwrap())
    };

    let (status, caching, page) = get("/").await;
    assert_eq!((status, &*caching), (200, "no-store"));
    let version = page.split("\"/console/").nth(1).unwrap().split('/').next().unwrap();
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("daemon/server/console");
    for file in files_under(&folder) {
        let name = file.strip_prefix(&folder).unwrap().to_str().unwrap();
        if !matches!(name, "index.html" | "jsconfig.json") {
            let (status, caching, text) = get(&format!("/console/{version}/{name}")).await;
            assert_eq!(status, 200, "{name} is not in the list in daemon/server/src/console.rs");
            assert!(caching.contains("immutable"), "{caching}");
            assert!(text == std::fs::read_to_string(&file).unwrap(), "{name} differs");
        }
    }
    for path in ["/console/0123/main.js", &format!("/console/{version}/..%2FCargo.toml")] {
        let (status, caching, _) = get(path).await;
        assert_eq!((status, &*caching), (404, "no-store"));
    }
}

#[tokio::test]
async fn a_browser_signs_in_and_reads_hostile_text_as_text() {
    let world = World::start().await;
    let cast = Cast::new(&world);
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/console");
    let sample = std::fs::read_to_string(folder.join("sample.md")).unwrap();
    world.write("sample.md", &sample);
    world.write("cart.py", "total = 0\n");
    let edit = json!({ "file_path": "cart.py", "old_string": "0", "new_string": "'<b>1</b>'" });
    let todos = json!({ "todos": [
        { "content": "Read it", "status": "completed" },
        { "content": "<i>Mend</i> it", "status": "pending" },
    ] });
    let read = |reply: Reply, _| reply.call("Read", json!({ "file_path": "cart.py" }));
    cast.script(
        "sample",
        [
            read(Reply::new().thinking("<b>Musing</b>"), 0),
            Reply::calls("Edit", edit),
            bash("fails", r"cat sample.md; printf '\033[31m<img src=x>\033[0m\n'; exit 3"),
            Reply::calls("TodoWrite", todos),
            start("helper", json!({})),
            Reply::says(sample),
        ],
    );
    let reading = (0..50).fold(Reply::says("Reading on."), read);
    cast.script("long", vec![reading; 6].into_iter().chain([Reply::says("The last words.")]));
    cast.script("asks", [bash("asks", "touch watched")]);
    let plan = Reply::calls("ExitPlanMode", json!({ "plan": "Paint." }));
    cast.script("plan", [Reply::calls("EnterPlanMode", json!({})), plan]);
    let Some(browser) = Scenario::in_browser(&world, "reading", &[]) else { return };
    browser.finish().await;
    assert!(!world.project.join("watched").exists());
}

#[tokio::test]
async fn a_browser_starts_steers_and_answers_sessions() {
    let mut world = World::start().await;
    let (cast, command) = (Cast::new(&world), world.command_gate());
    world.write(".claude/settings.json", r#"{"permissions": {"allow": ["Bash(make *)"]}}"#);
    let held = format!("echo warming up; {}", command.command());
    let busy = Reply::error(429, "Slow down").header("retry-after", "50");
    cast.script("work", [bash("held", &held), Reply::says("Half a").stall()]);
    let failures = [Reply::error(401, "Bad key"), Reply::says("Lost words").cut()];
    cast.script("refused", failures.into_iter().chain([Reply::says("Accepted.")]));
    cast.script("later", [busy, Reply::says("Through.")]);
    cast.script("first", [bash("first", "touch first\u{200b}\u{202e}"), bash("rule", "touch a")]);
    cast.script("second", [bash("second", "touch second")]);
    let options = json!([{ "label": "Red" }, { "label": "Blue" }]);
    let questions = json!({ "questions": [
        { "question": "Walls?", "options": options, "multiSelect": true },
        { "question": "Door?", "options": options },
    ] });
    cast.script(
        "plan",
        [
            Reply::new().call_with_id("asked", "AskUserQuestion", questions),
            Reply::calls("ExitPlanMode", json!({ "plan": "# Paint\n\n1. Buy paint" })),
        ],
    );
    cast.script("slow", [bash("slow", "echo started; tail -f /dev/null")]);
    let age = json!({ "properties": { "age": { "type": "integer", "minimum": 18 } } });
    let form = json!({ "message": "How old?", "requestedSchema": age });
    cast.script("form", [Reply::new().call_with_id("form", "mcp__it__ask", form)]);
    let server = with_server(Scripted::start(Era::Legacy).await.config()).to_string();
    let Some(mut browser) = Scenario::in_browser(&world, "directing", &[&server]) else { return };

    browser.until("let the command end").await;
    command.release();
    browser.go_on().await;
    browser.until("take the key away").await;
    world.stop_daemon().await;
    world
        .start_daemon_with(|it| {
            _ = it.env_remove("ANTHROPIC_API_KEY").env_remove("ANTHROPIC_BASE_URL")
        })
        .await;
    browser.go_on().await;
    browser.finish().await;

    let (work, plan) = (last_of(&world, "work"), last_of(&world, "plan"));
    assert!(work.all_text().contains("Use tabs.") && !work.all_text().contains("Taken back"));
    assert_eq!(work.blocks_of_type("image").len(), 1);
    assert_says(&last_of(&world, "first").tool_result("first"), true, &["Not that one."]);
    assert_says(&plan.tool_result("asked"), false, &["Red, Blue", "Oak"]);
    assert_says(&last_of(&world, "form").tool_result("form"), false, &[r#"{"age":30}"#]);
    assert!(plan.body.to_string().contains("Buy brushes"));
    assert_eq!(["a", "second"].map(|name| world.project.join(name).exists()), [true, false]);
}

#[tokio::test]
async fn terminal_editor_and_browser_see_one_transcript_and_the_first_answer_wins() {
    let mut world = World::start().await;
    let gate = Gate::new();
    world.model.script([
        Reply::says("One moment.").call("Bash", json!({ "command": "echo a >> made" })),
        bash("second", "echo b >> made"),
        bash("third", "echo c >> made"),
        Reply::says("Before the cut,").hold(&gate).more(" and after it."),
        Reply::says("Never finished").stall(),
        Reply::says("Said anew."),
    ]);
    let mut session = world.session().await;
    let Some(_) = install_editor(&world) else { return };
    let args = [&session.id, env!("CARGO_BIN_EXE_claudectl")];
    let Some(mut browser) = Scenario::in_browser(&world, "sharing", &args) else { return };
    let mut terminal = Terminal::chat(&world, &["attach", &session.id], 100).await;
    terminal.press("Make it.\r").await;

    browser.until("let the terminal see the first approval").await;
    terminal.until_shown("$ echo a >> made").await;
    browser.go_on().await;
    browser.until("deny the second in the terminal").await;
    read_dialog(&mut terminal, "$ echo b >> made").await;
    let denial = if terminal.text().contains("Always allow") { "3\r" } else { "2\r" };
    terminal.press(denial).await;
    terminal.until_shown("$ echo c >> made").await;
    browser.go_on().await;

    browser.until("end the reply while the link is cut").await;
    gate.release();
    session.until_turn_ends().await;
    browser.go_on().await;
    browser.until("kill the daemon").await;
    let shown = terminal.until_shown("Never finished").await;
    terminal.hang_up().await;
    world.kill_daemon().await;
    world.start_daemon().await;
    browser.go_on().await;
    browser.finish().await;

    let parts = [
        "> Make it.",
        "One moment.",
        "ok   Bash echo a >> made",
        "deny Bash echo b >> made",
        "ok   Bash echo c >> made",
        "Before the cut, and after it.",
        "> From the browser.",
    ];
    let places = parts.map(|part| shown.find(part).unwrap_or_else(|| panic!("{part}: {shown}")));
    assert!(places.is_sorted(), "{shown}");
    assert_eq!(world.read("made"), "a\nc\n");
}

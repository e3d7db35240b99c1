//! The official Agent SDKs, with claudectl as their program. What each must see is asserted in
//! `tests/sdk`, and what the model must get is asserted here.

use std::path::Path;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use tokio::process::Command;

use crate::agents::{Cast, last_of, start};
use crate::components::{node, python_sdk};
use crate::support::*;

/// A PNG of one pixel.
const DOT: &str =
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg==";

#[derive(Clone, Copy)]
enum Sdk {
    Python,
    TypeScript,
}

/// Returns false if the SDK is not installed.
async fn run(world: &World, sdk: Sdk, scenario: &str) -> bool {
    let scenarios = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/sdk");
    let found = match sdk {
        Sdk::Python => python_sdk().map(|python| (python, scenarios.join("scenarios.py"))),
        Sdk::TypeScript => node("target/sdk-typescript/node_modules").map(|(node, modules)| {
            // Node looks for packages beside the script.
            std::os::unix::fs::symlink(modules, world.home.join("node_modules")).unwrap();
            std::fs::copy(scenarios.join("scenarios.mjs"), world.home.join("run.mjs")).unwrap();
            (node, world.home.join("run.mjs"))
        }),
    };
    let Some((program, script)) = found else { return false };
    let mut command = Command::new(program);
    command.arg(script).args([scenario, env!("CARGO_BIN_EXE_claudectl")]).kill_on_drop(true);
    let output = Process::spawn(command.current_dir(&world.project).env_clear().envs(&world.env));
    let output = output.finish().await;
    assert_eq!(output.code, Some(0), "{}", output.stderr);
    true
}

/// The scenario makes the file once it has seen what the gate holds in view.
async fn run_until_it_opens(
    world: &World,
    sdk: Sdk,
    scenario: &str,
    (file, gate): (&str, Gate),
) -> bool {
    let opening = async {
        wait_until(file, async || world.project.join(file).exists()).await;
        gate.release();
        std::future::pending().await
    };
    tokio::select! {
        has_run = run(world, sdk, scenario) => has_run,
        never = opening => never,
    }
}

fn plums_to_pears() -> Value {
    json!({ "file_path": "a.txt", "old_string": "plums", "new_string": "pears" })
}

async fn streaming(sdk: Sdk) {
    let world = World::start().await;
    world.write("a.txt", "plums");
    world.model.script([
        Reply::new().thinking("Look first.").call("Read", json!({ "file_path": "a.txt" })),
        Reply::new().deltas(["It ", "says ", "plums."]),
        Reply::calls("StructuredOutput", json!({ "n": 3 })),
    ]);
    if run(&world, sdk, "streaming").await {
        let requests = world.model.requests();
        assert_eq!(
            (requests[0].system_text(), requests[2].system_text()),
            ("Be brief.".into(), "".into())
        );
        let listed = world.claudectl(&["ls", "--json"]).await.json();
        assert_eq!([&listed[0]["status"], &listed[1]["status"]], ["closed", "closed"]);
    }
}

async fn callbacks(sdk: Sdk) {
    let world = World::start().await;
    let cast = Cast::new(&world);
    let call = |id, tool, input| Reply::new().call_with_id(id, tool, input);
    let read = |id| call(id, "Read", json!({ "file_path": "secret.txt" }));
    cast.script(
        "root",
        [
            call("write", "Write", json!({ "file_path": "asked.txt", "content": "x" })),
            call("bash", "Bash", json!({ "command": "touch ran" })),
            read("read"),
            call("add", "mcp__calc__add", json!({ "a": 2, "b": 3 })),
            start("a", json!({ "subagent_type": "helper" })),
        ],
    );
    cast.script(
        "a",
        [read("agents-read"), call("agents-add", "mcp__calc__add", json!({ "a": 4, "b": 5 }))],
    );
    if run(&world, sdk, "callbacks").await {
        let (root, agent) = (last_of(&world, "root"), last_of(&world, "a"));
        let exists = |name| world.project.join(name).exists();
        assert_eq!(["moved.txt", "asked.txt", "ran"].map(exists), [true, false, false]);
        assert!(
            root.all_text().contains("It was moved.")
                && agent.system_text().starts_with("You help.")
        );
        assert_says(&root.tool_result("bash"), true, &["No commands today."]);
        assert_says(&root.tool_result("read"), true, &["Not that file."]);
        assert_says(&root.tool_result("add"), false, &["The sum is 5."]);
        assert_says(&agent.tool_result("agents-read"), true, &["Not that file."]);
        assert_says(&agent.tool_result("agents-add"), false, &["The sum is 9."]);
    }
}

async fn controls(sdk: Sdk) {
    let world = World::start().await;
    world.script_call("Write", json!({ "file_path": "new.txt", "content": "x\n" }));
    world.model.script([Reply::says("Well,").stall(), Reply::says("Back.")]);
    if run(&world, sdk, "controls").await {
        let first = &world.model.requests()[0];
        assert!(first.model().contains("opus") && !first.tool_names().contains(&"mcp__calc__add"));
        assert_eq!(world.claudectl(&["ls", "--json"]).await.json()[0]["permissionMode"], "default");
    }
}

async fn resuming(sdk: Sdk) {
    let world = World::start().await;
    world.model.respond_with(|_| Reply::says("Yes."));
    if run(&world, sdk, "resuming").await {
        let requests = world.model.requests();
        let heard = |index: usize| {
            ["One.", "Two.", "Three."].map(|it| requests[index].all_text().contains(it))
        };
        assert_eq!(
            [heard(1), heard(2), heard(3)],
            [[true, true, false], [true, false, true], [true, true, false]]
        );
        assert_eq!(requests[1].system_text(), "Second prompt.");
        assert!(requests[3].system_text().len() > 1000, "the preset is back");
    }
}

async fn results(sdk: Sdk) {
    let world = World::start().await;
    world.write("dot.png", BASE64_STANDARD.decode(DOT).unwrap());
    world.write("a.txt", "plums\n");
    world.model.script([
        Reply::calls("Read", json!({ "file_path": "dot.png" })),
        Reply::calls("Read", json!({ "file_path": "a.txt" })),
        Reply::calls("Edit", plums_to_pears()),
        Reply::calls("Bash", json!({ "command": "cat a.txt" })),
        Reply::calls("Read", json!({ "file_path": "missing.txt" })),
        Reply::says("Done."),
    ]);
    run(&world, sdk, "results").await;
}

async fn deferring(sdk: Sdk) {
    let world = World::start().await;
    let input = json!({ "file_path": "late.txt", "content": "x" });
    world.model.script([Reply::new().call_with_id("write", "Write", input), Reply::says("Done.")]);
    if run(&world, sdk, "deferring").await {
        let requests = world.model.requests();
        requests[0].assert_prefix_of(&requests[1]);
        assert_eq!((requests.len(), world.read("late.txt")), (2, "x".into()));
        assert_eq!(world.claudectl(&["ls", "--json"]).await.json()[0]["status"], "closed");
    }
}

async fn happenings(sdk: Sdk) {
    let (world, gate) = (World::start().await, Gate::new());
    world.model.script([
        Reply::error(500, "Not now.").header("retry-after", "50"),
        Reply::says("Plums. ".repeat(2000)),
        Reply::says("It was about plums.").hold(&gate),
        Reply::says("Heard."),
    ]);
    run_until_it_opens(&world, sdk, "happenings", ("compacting", gate)).await;
}

async fn networking(sdk: Sdk) {
    let Some(world) = crate::sandbox::world().await else { return };
    let (_, fetch) = crate::sandbox::server(&world).await;
    world.script_call("Bash", json!({ "command": fetch }));
    if run(&world, sdk, "networking").await {
        assert_says(&world.last_result(), false, &["served"]);
    }
}

async fn storing(sdk: Sdk) {
    let world = World::start().await;
    world.write("../home/.claude/settings.json", r#"{"permissions": {"deny": ["Grep"]}}"#);
    world.model.respond_with(|_| Reply::says("ok"));
    if run(&world, sdk, "storing").await {
        let last = world.model.last_request();
        assert!(["One.", "Two.", "Three."].iter().all(|it| last.all_text().contains(it)));
        let sessions = world.claudectl(&["ls", "--json"]).await.json();
        let [session] = &sessions.as_array().unwrap()[..] else { panic!("{sessions}") };
        let rules = ["config", "--json", "--session", session["sessionId"].as_str().unwrap()];
        assert!(world.claudectl(&rules).await.success().contains("Grep"), "the user's rules hold");
    }
}

async fn helping(sdk: Sdk) {
    let world = World::start().await;
    Cast::new(&world).script("root", [start("a", json!({}))]);
    if run(&world, sdk, "helping").await {
        let heard = world.model.last_request().all_text();
        assert_eq!(["One.", "Two.", "Three."].map(|it| heard.contains(it)), [true, false, true]);
    }
}

macro_rules! with_both {
    ($($scenario:ident),*) => {$(
        mod $scenario {
            #[tokio::test]
            async fn python() {
                super::$scenario(super::Sdk::Python).await;
            }

            #[tokio::test]
            async fn typescript() {
                super::$scenario(super::Sdk::TypeScript).await;
            }
        }
    )*};
}

with_both!(streaming, callbacks, controls, resuming, results, deferring, happenings);
with_both!(networking, storing, helping);

#[tokio::test]
async fn typescript_reads_files_saves_settings_and_moves_a_command_to_the_background() {
    let (world, gate) = (World::start().await, Gate::new());
    let (cast, command) = (Cast::new(&world), world.command_gate());
    world.write("a.txt", "plums\n");
    world.write("secret.txt", "Hush.");
    std::fs::create_dir_all(world.home.join(".claude/output-styles")).unwrap();
    cast.script(
        "root",
        [
            Reply::new().call_with_id("edit", "Edit", plums_to_pears()),
            Reply::says("Edited.").hold(&gate),
            Reply::new().call_with_id("wait", "Bash", json!({ "command": command.command() })),
        ],
    );
    if run_until_it_opens(&world, Sdk::TypeScript, "inspecting", ("summed", gate)).await {
        assert_eq!(world.read("a.txt"), "pears\n");
        assert!(last_of(&world, "root").system_text().contains("telegrams"));
        assert!(world.read("../home/.claude/settings.json").contains(r#""effortLevel": "low""#));
    }
}

#[tokio::test]
async fn typescript_adds_a_server_whose_question_its_own_user_answers() {
    let world = World::start().await;
    let order = Reply::new().call_with_id("order", "mcp__shop__order", json!({}));
    world.model.script([order, Reply::says("Done.")]);
    if run(&world, Sdk::TypeScript, "reshaping").await {
        let request = world.model.last_request();
        assert_says(&request.tool_result("order"), false, &["Ordered 2 crates."]);
        let (effort, thinking) =
            (&request.body["output_config"]["effort"], &request.body["thinking"]);
        assert_eq!([effort, &thinking["display"]], ["low", "omitted"]);
        let session = &world.claudectl(&["ls", "--json"]).await.json()[0];
        assert_eq!(session["title"], "The order");
        let settings = ["config", "env", "--session", session["sessionId"].as_str().unwrap()];
        assert!(world.claudectl(&settings).await.success().contains("plums"));
    }
}

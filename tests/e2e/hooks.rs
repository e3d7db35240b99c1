//! Hooks, as the scripts that people already have see them.

mod agents;
mod calls;
mod corners;
mod faces;
mod failures;
mod handlers;
mod servers;
mod sessions;
mod skills;
mod sources;
mod tasks;
mod turns;

use crate::history::bash;
use crate::support::*;

/// A command that appends its input to a file that [`inputs`] reads.
const RECORD: &str = "cat >> \"$HOME/inputs\"";

pub(crate) fn command(text: &str) -> Value {
    json!({ "type": "command", "command": text })
}

/// Shell code that prints this.
fn print(output: &Value) -> String {
    format!("printf %s '{}'", output.to_string().replace('\'', r"'\''"))
}

/// A hook that records its input, and answers with this `hookSpecificOutput`.
fn answering(specific: Value) -> Value {
    command(&format!("{RECORD}; {}", print(&json!({ "hookSpecificOutput": specific }))))
}

fn objecting(reason: &str) -> Value {
    command(&format!("{RECORD}; echo '{reason}' >&2; exit 2"))
}

pub(crate) fn with(mut hook: Value, field: &str, value: impl Into<Value>) -> Value {
    hook[field] = value.into();
    hook
}

/// Settings with these hooks, each as its event, its matcher and its handler.
pub(crate) fn settings(hooks: &[(&str, &str, Value)]) -> Value {
    let mut events = serde_json::Map::new();
    for (event, matcher, hook) in hooks {
        let groups = events.entry(*event).or_insert(json!([])).as_array_mut().unwrap();
        groups.push(json!({ "matcher": matcher, "hooks": [hook] }));
    }
    json!({ "hooks": events })
}

pub(crate) fn write_settings(world: &World, settings: &Value) {
    world.write("../home/.claude/settings.json", serde_json::to_string_pretty(settings).unwrap());
}

pub(crate) fn set_hooks(world: &World, hooks: &[(&str, &str, Value)]) {
    write_settings(world, &settings(hooks));
}

/// A session that may run any command, of a user who has these hooks.
async fn start(hooks: &[(&str, &str, Value)]) -> (World, Session) {
    let world = World::start().await;
    set_hooks(&world, hooks);
    let session = world.session_with(json!({ "allowedTools": ["Bash"] })).await;
    (world, session)
}

fn inputs(world: &World) -> Vec<Value> {
    let text = std::fs::read_to_string(world.home.join("inputs")).unwrap_or_default();
    text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

/// For hooks that nothing waits for.
async fn until_inputs(world: &World, count: usize) -> Vec<Value> {
    wait_until("hooks to get their input", async || inputs(world).len() >= count).await;
    inputs(world)
}

#[track_caller]
fn assert_has(input: &Value, fields: Value) {
    for (name, value) in fields.as_object().unwrap() {
        assert_eq!(&input[name], value, "{name} of {input}");
    }
}

/// A turn with one reply that makes calls.
async fn act(world: &World, session: &mut Session, calls: Reply) -> Turn {
    world.model.script([calls, Reply::says("Done.")]);
    session.run("Go.").await
}

async fn chat(world: &World, session: &mut Session, prompt: &str) -> Turn {
    world.model.script([Reply::says("Done.")]);
    session.run(prompt).await
}

fn runs(turn: &Turn) -> Vec<&Value> {
    let completed = turn.of_type("hooks.completed");
    completed.iter().flat_map(|event| event["runs"].as_array().unwrap()).collect()
}

fn outcomes(turn: &Turn) -> Vec<&str> {
    runs(turn).iter().map(|run| run["outcome"].as_str().unwrap()).collect()
}

fn result(turn: &Turn) -> &Value {
    turn.of_type("tool.completed").pop().unwrap()
}

fn exists(world: &World, path: &str) -> bool {
    world.project.join(path).exists()
}

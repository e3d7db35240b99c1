//! What the manual gives to the authors of clients: its flows of messages, and the Python example.

use std::collections::HashMap;
use std::path::Path;

use tokio::process::Command;

use crate::components::python_example;
use crate::support::*;

/// What the names in angle brackets stand for.
type Names = HashMap<String, Value>;

fn is_name(text: &str) -> bool {
    text.starts_with('<') && text.ends_with('>')
}

fn filled(value: &Value, names: &Names) -> Value {
    match value {
        Value::String(name) if is_name(name) => names[name].clone(),
        Value::Object(fields) => {
            fields.iter().map(|(key, value)| (key.clone(), filled(value, names))).collect()
        }
        other => other.clone(),
    }
}

/// Keys may be left out. A name stands for what it first meets.
fn fits(shown: &Value, real: &Value, names: &mut Names) -> bool {
    match (shown, real) {
        (Value::String(name), _) if is_name(name) => {
            !real.is_null() && names.entry(name.clone()).or_insert_with(|| real.clone()) == real
        }
        (Value::Object(shown), Value::Object(real)) => {
            shown.iter().all(|(key, it)| real.get(key).is_some_and(|real| fits(it, real, names)))
        }
        (Value::Array(shown), Value::Array(real)) => {
            shown.len() == real.len() && shown.iter().zip(real).all(|(a, b)| fits(a, b, names))
        }
        _ => shown == real,
    }
}

#[tokio::test]
async fn the_flows_of_the_manual_are_what_the_daemon_does() {
    let (world, gate) = (World::start().await, Gate::new());
    world.model.script([
        Reply::says("Hello."),
        Reply::calls("Bash", json!({ "command": "touch done" })),
        Reply::says("It is there."),
        Reply::says("One, ").hold(&gate).more("two."),
    ]);
    let manual = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/protocol.md");
    let manual = std::fs::read_to_string(manual).unwrap();
    let flows = manual.split("```text\n").skip(1).filter_map(|rest| rest.split("```").next());
    let mut names =
        Names::from([("<cwd>".into(), json!(world.project)), ("<env>".into(), json!(world.env))]);
    let (mut client, mut subscription, mut checked) = (world.connect().await, Value::Null, 0);
    let mut response = Value::Null;
    for line in flows.filter(|flow| flow.contains('→')).flat_map(str::lines) {
        let (head, body) = line.split_at(line.find(['{', '"']).unwrap_or(line.len()));
        let shown = || serde_json::from_str::<Value>(body).unwrap_or_else(|_| panic!("{line}"));
        let real = match head.split_whitespace().collect::<Vec<_>>()[..] {
            [] => continue,
            ["→", method] => {
                response = match client.try_call(method, filled(&shown(), &names)).await {
                    Ok(result) => result,
                    Err(error) => json!({ "code": error.code, "data": { "kind": error.kind } }),
                };
                if method.ends_with("/subscribe") {
                    subscription = response.clone();
                }
                continue;
            }
            ["←", "result" | "error"] => response.clone(),
            ["←", "event"] => loop {
                let event = client.next_event(&subscription).await;
                // The flows leave events out. Those of the fleet have no type.
                if ["type", "removed"]
                    .iter()
                    .all(|key| shown().get(key).is_none_or(|it| fits(it, &event[key], &mut names)))
                {
                    break event;
                }
            },
            ["#", "a", "new", "connection"] => {
                client = world.connect().await;
                continue;
            }
            ["#", "the", "model", "goes", "on"] => {
                gate.release();
                continue;
            }
            _ => panic!("no line of a flow: {line}"),
        };
        assert!(fits(&shown(), &real, &mut names), "the manual has\n{line}\nfor\n{real}");
        checked += 1;
    }
    assert!(checked > 20, "{checked}");
}

#[tokio::test]
async fn the_python_example_runs_a_turn_and_asks_its_user() {
    let Some(python) = python_example() else { return };
    let mut world = World::start().await;
    world.model.script([
        Reply::new().deltas(["Making ", "them."]).call("Bash", json!({ "command": "touch yes" })),
        Reply::calls("Bash", json!({ "command": "touch no" })),
        Reply::says("One \u{1b}is made."),
    ]);
    let mut command = Command::new(python);
    command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/client.py")).arg("Make two.");
    command.current_dir(&world.project).env_clear().envs(&world.env).kill_on_drop(true);
    let mut process = Process::spawn(&mut command);
    process.write("y\nn\n").await;
    let output = process.finish().await;
    let shown = output.success();
    assert!(shown.starts_with("Making them.") && shown.ends_with("One is made.\n"), "{shown}");
    assert_eq!(["yes", "no"].map(|name| world.project.join(name).exists()), [true, false]);
    assert!(!world.model.last_request().tool_names().contains(&"AskUserQuestion"));

    world.stop_daemon().await;
    assert!(Process::spawn(&mut command).finish().await.failure().contains("daemon start"));
}

//! Many sessions: what each needs, what the user has seen, and how they are told.

mod background;
mod care;
mod first_run;
mod notices;
mod picker;
mod rows;
mod view;

use std::path::Path;

use crate::support::{Client, Reply, Value, World, json, wait_until};

/// Starts a turn in a new session that nobody is attached to, and returns its id.
async fn start_in(world: &World, client: &mut Client, cwd: &Path, prompt: &str) -> String {
    let created = client.call("session/create", json!({ "cwd": cwd, "env": world.env })).await;
    let id = created["sessionId"].as_str().unwrap();
    prompt_in(client, id, prompt).await;
    id.to_owned()
}

async fn prompt_in(client: &mut Client, id: &str, prompt: &str) {
    let params = json!({ "sessionId": id, "promptId": prompt, "content": prompt });
    client.call("session/prompt", params).await;
}

/// Like [`start_in`], in the project. Returns once the session is in this state.
async fn start_until(world: &World, prompt: &str, state: &str) -> String {
    let mut client = world.connect().await;
    let id = start_in(world, &mut client, &world.project, prompt).await;
    until_state(&mut client, &id, state).await;
    id
}

/// Returns the row.
async fn until_state(client: &mut Client, id: &str, state: &str) -> Value {
    let mut found = Value::Null;
    wait_until(&format!("the state {state}"), async || {
        let list = client.call("fleet/list", json!({})).await;
        let mut rows = list["sessions"].as_array().unwrap().iter();
        found = rows.find(|row| row["sessionId"] == id).cloned().unwrap_or_default();
        found["state"] == state
    })
    .await;
    found
}

/// Waits until the notifying command has written this many to `~/notices`, and returns all.
async fn until_notices(world: &World, count: usize) -> Vec<Value> {
    let read = || std::fs::read_to_string(world.home.join("notices")).unwrap_or_default();
    wait_until("notices", async || read().matches('\n').count() >= count).await;
    read().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Unlike one that stalls, it does not count as silent after ten seconds.
fn endless() -> Reply {
    let pause = std::time::Duration::from_secs(1);
    (0..600).fold(Reply::new().empty_text(), |reply, _| reply.more(" ").delay(pause))
}

fn rate_limit() -> Reply {
    Reply::error(429, "slow down").header("retry-after", "600")
}

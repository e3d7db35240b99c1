//! Serves a JSON script, for trying a client by hand with no key:
//!
//! ```sh
//! cargo run -p clauded-scripted-model --example serve -- tests/scripted-model/examples/script.json
//! ```
//!
//! A script is an array of replies, and a reply is an array of [`Step`]s. After its last reply the
//! script starts over.

use std::error::Error;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use clauded_scripted_model::{API_KEY, Reply, ScriptedModel};
use serde::Deserialize;
use serde_json::Value;

const TIME_PER_WORD: Duration = Duration::from_millis(30);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
enum Step {
    Text(String),
    Thinking(String),
    Call {
        name: String,
        input: Value,
    },
    DelayMs(u64),
    StopReason(String),
    /// An HTTP error in place of the whole reply.
    Error {
        status: u16,
        message: String,
    },
    Cut,
    Stall,
}

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args().nth(1).ok_or("usage: serve SCRIPT.json")?;
    let text = std::fs::read_to_string(&path).map_err(|error| format!("{path}: {error}"))?;
    let script: Vec<Vec<Step>> =
        serde_json::from_str(&text).map_err(|error| format!("{path}: {error}"))?;
    let replies: Vec<Reply> =
        script.into_iter().map(|steps| steps.into_iter().fold(Reply::new(), add)).collect();
    if replies.is_empty() {
        return Err(format!("{path} has no replies").into());
    }

    let model = ScriptedModel::start()?;
    model.configure(|options| options.record = false);
    let served = AtomicUsize::new(0);
    model.respond_with(move |_| {
        replies[served.fetch_add(1, Ordering::Relaxed) % replies.len()].clone()
    });
    println!("export ANTHROPIC_BASE_URL={} ANTHROPIC_API_KEY={API_KEY}", model.url());
    loop {
        std::thread::sleep(Duration::from_millis(200));
        for refusal in model.take_refusals() {
            eprintln!("refused a request: {refusal}");
        }
    }
}

fn add(reply: Reply, step: Step) -> Reply {
    match step {
        Step::Text(text) => text
            .split_inclusive(' ')
            .fold(reply.empty_text(), |reply, word| reply.more(word).delay(TIME_PER_WORD)),
        Step::Thinking(text) => reply.thinking(text),
        Step::Call { name, input } => reply.call(&name, input),
        Step::DelayMs(milliseconds) => reply.delay(Duration::from_millis(milliseconds)),
        Step::StopReason(reason) => reply.stop_reason(&reason),
        Step::Error { status, message } => Reply::error(status, &message),
        Step::Cut => reply.cut(),
        Step::Stall => reply.stall(),
    }
}

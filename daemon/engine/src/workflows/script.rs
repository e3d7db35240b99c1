//! A workflow's script, as the daemon drives it.
//!
//! A script is a pure function of its arguments and of its steps' outcomes in the order in which
//! they were stored. Giving it those again therefore brings it back to where it was.
//!
//! It runs in a process of its own. QuickJS can't be interrupted everywhere, and code that a model
//! wrote has no place beside the keys.

use std::process::Stdio;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use clauded_proto::{WorkflowPlan, WorkflowScript, one_line};
use clauded_settings::{WorkflowsConfig, is_workflow_name};
use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::Mutex;

pub(crate) const DIED: &str = "the script's process has died";
const SCRIPT_BYTES: usize = 512 << 10;
const DESCRIPTION_CHARS: usize = 300;
const PHASES: usize = 50;

static OPENING: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r"\A(?:\s|//[^\n]*|/\*(?s:.*?)\*/)*(export\s+const\s+meta\s*=)").ok()
});

/// Dropping it ends the process.
pub(crate) struct Script {
    _process: Child,
    pipes: Arc<Mutex<Pipes>>,
    /// Until it has been sent.
    first: Option<Order>,
}

struct Pipes {
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    time_limit: Duration,
}

/// A line to the process, which answers each with a line of [`News`].
#[derive(Serialize, Deserialize)]
pub(super) enum Order {
    ReadMeta {
        source: String,
    },
    /// `args` and `answer` are JSON.
    Start {
        source: String,
        args: Option<String>,
        max_steps: u32,
    },
    Settle {
        answer: String,
    },
}

/// A step's outcome as the script gets it.
#[derive(Serialize)]
pub(crate) struct Answer {
    pub(crate) number: u32,
    pub(crate) value: Value,
    pub(crate) thrown: Option<String>,
    pub(crate) tokens: u64,
}

/// What the script did until it had to wait.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct News {
    /// Each is a [`Call`] as JSON.
    pub(crate) calls: Vec<String>,
    pub(crate) lines: Vec<Line>,
    pub(crate) result: Option<String>,
    pub(crate) error: Option<String>,
    /// How many items `parallel` and `pipeline` have turned into null, and the last error.
    pub(super) dropped: Option<(u32, String)>,
    pub(super) waits: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Line {
    pub(crate) text: String,
    pub(crate) is_phase: bool,
}

#[derive(Deserialize)]
pub(crate) struct Call {
    pub(crate) number: u32,
    pub(crate) label: Option<String>,
    pub(crate) phase: Option<String>,
    pub(crate) task: Job,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub(crate) enum Job {
    Agent {
        prompt: String,
        schema: Option<Value>,
        model: Option<String>,
        effort: Option<String>,
        agent_type: Option<String>,
        isolation: Option<String>,
    },
    /// The source of the saved workflow with this name.
    Workflow(String),
}

impl Script {
    pub(crate) fn start(plan: &WorkflowPlan, limits: &WorkflowsConfig) -> Result<Self, String> {
        let (source, args) =
            (runnable(&plan.script.text)?, plan.args.as_ref().map(Value::to_string));
        Self::spawn(Order::Start { source, args, max_steps: plan.max_steps }, limits)
    }

    /// Gives the script these outcomes one by one, and lets it run as far as it can after each.
    pub(crate) fn advance(
        &mut self,
        answers: Vec<Answer>,
    ) -> impl Future<Output = Result<News, String>> + use<> {
        let answers = answers.into_iter().map(|it| Order::Settle { answer: json!(it).to_string() });
        let (orders, pipes) =
            (self.first.take().into_iter().chain(answers), Arc::clone(&self.pipes));
        async move {
            let (mut pipes, mut all) = (pipes.lock().await, News::default());
            for order in orders {
                let News { calls, lines, result, error, .. } = pipes.exchange(&order).await?;
                all.calls.extend(calls);
                all.lines.extend(lines);
                if result.is_some() || error.is_some() {
                    return Ok(News { result, error, ..all });
                }
            }
            Ok(all)
        }
    }

    fn spawn(first: Order, limits: &WorkflowsConfig) -> Result<Self, String> {
        // This name still leads to our own code if the file has been replaced meanwhile.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("clauded").args(["--workflow-script", &limits.script_memory_mb.to_string()]);
        command.env_clear().env("TZ", "UTC").current_dir("/").process_group(0).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut process = command.spawn().map_err(|error| format!("it has no process: {error}"))?;
        let (input, output) = process.stdin.take().zip(process.stdout.take()).ok_or("no pipes")?;
        let pipes = Pipes { input, output: BufReader::new(output), time_limit: limits.script_time };
        Ok(Self { _process: process, pipes: Arc::new(Mutex::new(pipes)), first: Some(first) })
    }
}

impl Pipes {
    async fn exchange(&mut self, order: &Order) -> Result<News, String> {
        let mut line = String::new();
        let exchange = async {
            self.input.write_all(format!("{}\n", json!(order)).as_bytes()).await?;
            self.output.read_line(&mut line).await
        };
        if tokio::time::timeout(self.time_limit, exchange).await.is_err() {
            return Err(format!(
                "the script computed for {:?} without waiting for a step, as in an endless loop \
                 (workflows.script_seconds in config.toml)",
                self.time_limit
            ));
        }
        serde_json::from_str(&line).map_err(|_| DIED.into())
    }
}

/// Reads a script's `meta` and checks its syntax. Nothing of its body runs.
pub(crate) async fn read(text: String, limits: &WorkflowsConfig) -> Result<WorkflowScript, String> {
    let mut script =
        Script::spawn(Order::ReadMeta { source: wrapped(&text, "return 0,")? }, limits)?;
    let news = script.advance(Vec::new()).await?;
    let meta = news.error.map_or(Ok(news.result), Err)?;
    let meta: Value = serde_json::from_str(&meta.unwrap_or_default()).unwrap_or_default();
    let name = meta["name"].as_str().filter(|name| is_workflow_name(name));
    let name = name.ok_or("`meta.name` must be up to 64 letters, digits, `-` and `_`")?.to_owned();
    let line = |value: &Value| value.as_str().map(|text| one_line(text, DESCRIPTION_CHARS));
    let phases = meta["phases"].as_array().into_iter().flatten().take(PHASES);
    let phases = phases.filter_map(|phase| line(phase).or(line(&phase["title"]))).collect();
    let description = line(&meta["description"]).unwrap_or_else(|| name.clone());
    Ok(WorkflowScript { name, description, phases, text })
}

/// An expression that takes `args` and `workflow`, and gives the function that runs the script.
pub(crate) fn runnable(text: &str) -> Result<String, String> {
    wrapped(text, "const meta =")
}

/// The lines keep their numbers.
fn wrapped(text: &str, opening: &str) -> Result<String, String> {
    if text.len() > SCRIPT_BYTES {
        return Err(format!("a script may take {} KiB; pass data in `args`", SCRIPT_BYTES >> 10));
    }
    let found = OPENING.as_ref().and_then(|pattern| pattern.captures(text)?.get(1));
    let found = found
        .ok_or("a script must open with `export const meta = { name, description, phases }`")?;
    let (before, after) = (&text[..found.start()], &text[found.end()..]);
    Ok(format!("(args, workflow) => async () => {{ 'use strict'; {before}{opening}{after}\n}}"))
}

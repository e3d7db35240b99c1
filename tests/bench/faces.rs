//! The ways in which a program can run a turn, and the main features through each at two sizes.

use std::fmt;
use std::time::{Duration, Instant};

use crate::browser::Browser;
use crate::editor::Editor;
use crate::report::Report;
use crate::support::{Reply, Turn, Value, World, json};
use crate::workload::{self, lines, median_of, scaled};

const RUNS: usize = 3;
const LAST_WORDS: &str = "That is all.";
const ALLOWED: &str = "--allowedTools=Bash,Write";

pub(crate) enum Face {
    Rpc,
    Print,
    Acp,
    StreamJson,
    Console(Box<Browser>),
}

/// A turn whose size is a count of something.
struct Feature {
    what: &'static str,
    usual: usize,
    script: fn(usize) -> Vec<Reply>,
}

const FEATURES: &[Feature] = &[
    Feature { what: "steps that read a file", usual: 20, script: |count| vec![read(1); count] },
    Feature { what: "reads in one reply", usual: 10, script: |count| vec![read(count)] },
    Feature {
        what: "shell commands",
        usual: 20,
        script: |count| vec![Reply::calls("Bash", json!({ "command": "cat file.txt" })); count],
    },
    Feature {
        what: "new files",
        usual: 10,
        script: |count| (0..count).map(|_| write(1000)).collect(),
    },
    Feature { what: "kB in one Write", usual: 20, script: |count| vec![write(count * 1000)] },
    Feature {
        what: "deltas",
        usual: 2000,
        script: |count| vec![read(1).deltas(vec!["word "; count])],
    },
    Feature {
        what: "agents at once",
        usual: 5,
        script: |count| {
            // With no type it would be a fork, which the turn does not wait for.
            let task = json!({ "description": "Look", "prompt": "Look into it.", "subagent_type": "general-purpose" });
            vec![(0..count).fold(Reply::new(), |reply, _| reply.call("Agent", task.clone()))]
        },
    },
];

pub(crate) async fn run(report: &mut Report) {
    let mut world = workload::world();
    world.write("file.txt", lines(500, 0));
    world.start_daemon().await;
    for mut face in Face::each(&world) {
        for Feature { what, usual, script } in FEATURES {
            let usual = scaled(*usual).max(1);
            let mut time_of = async |count| {
                median_of(RUNS, async || face.time_turn(&world, "Go.", script(count)).await).await
            };
            let (small, large) = (time_of(usual).await, time_of(10 * usual).await);
            let ms = small.as_secs_f64() * 1e3;
            let measure = format!("{usual} {what} through {face} take {ms:.0} ms. Ten times that");
            report.add(measure, large.div_duration_f64(small), "×").goal_under(12.0);
        }
    }
}

fn read(times: usize) -> Reply {
    (0..times).fold(Reply::new(), |reply, _| reply.call("Read", json!({ "file_path": "file.txt" })))
}

fn write(bytes: usize) -> Reply {
    let path = format!("new/{:x}.txt", fastrand::u64(..));
    Reply::calls("Write", json!({ "file_path": path, "content": lines(bytes, 0) }))
}

impl Face {
    /// The browser starts last, so that it takes no time from the others.
    pub(crate) fn each(world: &World) -> impl Iterator<Item = Self> {
        let console = std::iter::once_with(|| Browser::start(world).map(Box::new)).flatten();
        [Self::Rpc, Self::Print, Self::Acp, Self::StreamJson]
            .into_iter()
            .chain(console.map(Self::Console))
    }

    /// From connecting or starting the client to the end of a new session's first turn. The
    /// console is open already. No call of the turn may fail or be denied.
    pub(crate) async fn time_turn(
        &mut self,
        world: &World,
        text: &str,
        script: Vec<Reply>,
    ) -> Duration {
        world.model.script(script);
        world.model.respond_with(|_| Reply::says(LAST_WORDS));
        let new_session =
            async || world.session_with(json!({ "allowedTools": ["Bash", "Write"] })).await;
        let began = Instant::now();
        let answer = match self {
            Self::Rpc => answer_of(&new_session().await.run(text).await),
            Self::Print => {
                let output = world.claudectl_with_input(&["-p", ALLOWED], text).await;
                assert!(!output.stderr.to_lowercase().contains("denied"), "{}", output.stderr);
                output.success().to_owned()
            }
            Self::Acp => {
                let mut editor = Editor::in_new_session(world, &[ALLOWED]).await;
                assert_eq!(editor.run(text).await, "end_turn");
                for update in editor.updates("tool_call_update") {
                    assert_ne!(update["status"], "failed", "{update}");
                }
                editor.text("agent_message")
            }
            Self::StreamJson => {
                let flags = [
                    "--input-format=stream-json",
                    "--output-format=stream-json",
                    "--include-partial-messages",
                    ALLOWED,
                ];
                let prompt = json!({ "type": "user", "message": { "content": text } });
                let output = world.claudectl_with_input(&flags, &format!("{prompt}\n")).await;
                let mut messages =
                    output.success().lines().rev().flat_map(serde_json::from_str::<Value>);
                let result = messages.find(|message| message["type"] == "result").unwrap();
                assert_eq!(result["permission_denials"], json!([]));
                result["result"].as_str().unwrap().to_owned()
            }
            Self::Console(browser) => {
                let id = new_session().await.id;
                let time = browser.prompt(&id, text, LAST_WORDS).await;
                answer_of(&world.attach(&id, 0).await.until_turn_ends().await);
                return time;
            }
        };
        assert!(answer.trim_end().ends_with(LAST_WORDS));
        began.elapsed()
    }
}

fn answer_of(turn: &Turn) -> String {
    for call in turn.of_type("tool.completed") {
        assert_eq!(call["outcome"], "ok", "{call}");
    }
    turn.answer()
}

impl fmt::Display for Face {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Rpc => "RPC",
            Self::Print => "`-p`",
            Self::Acp => "ACP",
            Self::StreamJson => "stream-json",
            Self::Console(_) => "the console",
        })
    }
}

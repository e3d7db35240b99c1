//! `claudectl import`. The scripted model refuses any history that the real API would.

mod again;
mod losses;
mod shapes;
mod side_files;

use std::io::Write;
use std::path::{Path, PathBuf};

use crate::support::{Reply, Value, World, json};

const ID: &str = "aaaaaaaa-0000-4000-8000-000000000000";
const TIME: &str = "2025-03-04T05:06:07.000Z";

/// Writes a transcript. Each line hangs from the one before, unless `tip` is moved.
struct Transcript {
    path: PathBuf,
    common: Value,
    tip: Value,
    lines: u32,
}

impl Transcript {
    fn new(world: &World, id: &str) -> Self {
        let path = world.home.join(format!(".claude/projects/-shop/{id}.jsonl"));
        Self::at(path, json!({ "sessionId": id, "cwd": world.project, "timestamp": TIME }))
    }

    fn at(path: PathBuf, common: Value) -> Self {
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        Self { path, common, tip: Value::Null, lines: 0 }
    }

    fn raw(&self, bytes: impl AsRef<[u8]>) {
        let file = std::fs::File::options().create(true).append(true).open(&self.path);
        file.unwrap().write_all(bytes.as_ref()).unwrap();
    }

    /// Returns the line's `uuid`.
    fn line(&mut self, own: Value) -> Value {
        self.lines += 1;
        let mut line = self.common.clone();
        line["uuid"] = json!(format!("line-{}", self.lines));
        line["parentUuid"] = std::mem::replace(&mut self.tip, line["uuid"].clone());
        line.as_object_mut().unwrap().extend(own.as_object().unwrap().clone());
        self.raw(format!("{line}\n"));
        self.tip.clone()
    }

    fn user(&mut self, content: impl Into<Value>) -> Value {
        self.line(
            json!({ "type": "user", "message": { "role": "user", "content": content.into() } }),
        )
    }

    /// One block of the reply with this id.
    fn block(&mut self, reply: &str, block: Value) -> Value {
        let usage = json!({ "input_tokens": 900_000, "output_tokens": 20 });
        let message = json!({ "id": reply, "role": "assistant", "model": "claude-opus-5-6", "content": [block], "usage": usage });
        self.line(json!({ "type": "assistant", "message": message }))
    }

    fn says(&mut self, text: &str) -> Value {
        self.block(&format!("msg_{}", self.lines), json!({ "type": "text", "text": text }))
    }

    fn calls(&mut self, reply: &str, id: &str) -> Value {
        self.block(
            reply,
            json!({ "type": "tool_use", "id": id, "name": "Bash", "input": { "command": "make" } }),
        )
    }

    fn result(&mut self, id: &str, content: impl Into<Value>) -> Value {
        self.user(json!([{ "type": "tool_result", "tool_use_id": id, "content": content.into() }]))
    }

    fn exchange(&mut self, prompt: &str, answer: &str) -> Value {
        self.user(prompt);
        self.says(answer)
    }
}

/// The first line of what it prints.
async fn import(world: &World) -> String {
    world.claudectl(&["import"]).await.success().lines().next().unwrap().to_owned()
}

/// Resumes the session, and returns what the model got before the new prompt, a line for each block.
async fn history(world: &World, id: &str) -> Vec<String> {
    world.model.script([Reply::says("Resumed.")]);
    assert_eq!(world.claudectl(&["-p", "Go on.", "--resume", id]).await.success(), "Resumed.\n");
    let request = world.model.last_request();
    let blocks = request.body["messages"].as_array().unwrap().iter().flat_map(|message| {
        message["content"].as_array().unwrap().iter().map(|block| describe(&message["role"], block))
    });
    blocks.take_while(|line| line != "user: Go on.").collect()
}

fn describe(role: &Value, block: &Value) -> String {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    match text(&block["type"]).as_str() {
        "text" => match text(&block["text"]).strip_prefix("<system-reminder>\n") {
            Some(note) => format!("note: {}", note.lines().rev().nth(1).unwrap()),
            None => format!("{}: {}", text(role), text(&block["text"])),
        },
        "tool_use" => format!("call {}", text(&block["name"])),
        "tool_result" => {
            format!("result: {:.20}", text(&block["content"]) + &text(&block["content"][0]["type"]))
        }
        other => other.to_owned(),
    }
}

async fn found(world: &World, word: &str) -> usize {
    world.claudectl(&["search", "--json", word]).await.json()["hits"].as_array().unwrap().len()
}

async fn sessions(world: &World) -> Vec<Value> {
    world.claudectl(&["ls", "--json"]).await.json().as_array().unwrap().clone()
}

fn stamp(path: &Path) -> (Vec<u8>, std::time::SystemTime) {
    (std::fs::read(path).unwrap(), path.metadata().unwrap().modified().unwrap())
}

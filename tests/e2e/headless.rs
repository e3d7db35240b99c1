//! `-p` for scripts: stream-json by hand, and the flags that shape a run.

mod callbacks;
mod damaged;
mod deferral;
mod flags;
mod mishaps;
mod requests;
mod runs;
mod streams;
mod transcripts;

use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::ChildStdout;

use crate::agents::write;
use crate::history::json_lines;
use crate::support::*;

const DUPLEX: [&str; 2] = ["--output-format=stream-json", "--input-format=stream-json"];

/// A program on the other end of stream-json.
struct Host {
    process: Process,
    lines: Lines<BufReader<ChildStdout>>,
    seen: Vec<Value>,
}

impl Host {
    fn spawn(world: &World, flags: &[&str]) -> Self {
        let mut process = world.spawn_claudectl(&[&DUPLEX, flags].concat());
        let lines = BufReader::new(process.child.stdout.take().unwrap()).lines();
        Self { process, lines, seen: Vec::new() }
    }

    async fn send(&mut self, message: Value) {
        self.process.write(format!("{message}\n")).await;
    }

    async fn say(&mut self, text: &str) {
        self.send(user(text)).await;
    }

    /// Reads up to the next message of this type or subtype, or request of this subtype.
    async fn until(&mut self, kind: &str) -> Value {
        self.until_any(&[kind]).await
    }

    async fn until_any(&mut self, kinds: &[&str]) -> Value {
        loop {
            let what = format!("{kinds:?} after {:.2000}", json!(self.seen.last()).to_string());
            let line = in_time(&what, self.lines.next_line()).await.unwrap().expect(&what);
            let message: Value = serde_json::from_str(&line).unwrap();
            self.seen.push(message.clone());
            let names = [&message["type"], &message["subtype"], &message["request"]["subtype"]];
            if kinds.iter().any(|kind| names.contains(&&json!(kind))) {
                return message;
            }
        }
    }

    /// Returns the whole response.
    async fn control(&mut self, request: Value) -> Value {
        self.send(json!({ "type": "control_request", "request_id": "r", "request": request }))
            .await;
        self.until("control_response").await["response"].take()
    }

    async fn answer(&mut self, request: &Value, response: Value) {
        let response = json!({ "subtype": "success", "request_id": request["request_id"], "response": response });
        self.send(json!({ "type": "control_response", "response": response })).await;
    }

    /// Ends the input, and returns the exit code.
    async fn finish(mut self) -> Option<i32> {
        let drain = async { while self.lines.next_line().await.unwrap().is_some() {} };
        tokio::join!(self.process.finish(), drain).0.code
    }
}

fn user(text: &str) -> Value {
    json!({ "type": "user", "message": { "role": "user", "content": text } })
}

fn of_type(messages: &[Value], kind: &str) -> Vec<Value> {
    messages.iter().filter(|it| it["type"] == kind || it["subtype"] == kind).cloned().collect()
}

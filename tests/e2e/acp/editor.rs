//! An editor on raw lines. Every line that it reads must be a JSON-RPC message.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout};

use crate::support::{Value, World, in_time, json};

pub(crate) struct Editor {
    /// All that has been read.
    pub(crate) seen: Vec<Value>,
    /// Of the session that was opened last.
    pub(crate) id: String,
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
    /// Parameters for opening a session.
    place: Value,
    last_id: u64,
}

impl Editor {
    /// It has none of the optional capabilities.
    pub(crate) async fn start(world: &World, flags: &[&str]) -> Self {
        let mut command = world.claudectl_command(&[&["acp"], flags].concat());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let place = json!({ "cwd": world.project, "mcpServers": [] });
        let mut editor =
            Self { seen: Vec::new(), id: String::new(), child, lines, place, last_id: 0 };
        editor.call("initialize", json!({ "protocolVersion": 1 })).await;
        editor
    }

    pub(crate) async fn in_new_session(world: &World, flags: &[&str]) -> Self {
        let mut editor = Self::start(world, flags).await;
        let created = editor.call("session/new", editor.place.clone()).await;
        editor.id = created["sessionId"].as_str().unwrap().to_owned();
        editor
    }

    pub(crate) async fn loading(world: &World, id: &str) -> Self {
        let mut editor = Self::start(world, &[]).await;
        editor.id = id.to_owned();
        editor.call("session/load", editor.place.clone()).await;
        editor
    }

    pub(crate) async fn write(&mut self, line: impl AsRef<[u8]>) {
        let stdin = self.child.stdin.as_mut().unwrap();
        in_time("the bridge to read", stdin.write_all(&[line.as_ref(), b"\n"].concat()))
            .await
            .unwrap();
    }

    /// The open session's id is filled in.
    pub(crate) async fn send(&mut self, method: &str, mut params: Value) -> u64 {
        if !self.id.is_empty() && params["sessionId"].is_null() {
            params["sessionId"] = json!(self.id);
        }
        self.last_id += 1;
        let call =
            json!({ "jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params });
        self.write(call.to_string()).await;
        self.last_id
    }

    pub(crate) async fn notify(&mut self, method: &str, params: Value) {
        self.write(json!({ "jsonrpc": "2.0", "method": method, "params": params }).to_string())
            .await;
    }

    pub(crate) async fn response(&mut self, id: u64) -> Value {
        self.find("a response", |it| it["id"] == id && it["method"].is_null()).await
    }

    pub(crate) async fn try_call(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params).await;
        self.response(id).await
    }

    pub(crate) async fn call(&mut self, method: &str, params: Value) -> Value {
        let mut response = self.try_call(method, params).await;
        assert!(response["error"].is_null(), "{method}: {response}");
        response["result"].take()
    }

    pub(crate) async fn prompt(&mut self, text: &str) -> u64 {
        self.send("session/prompt", json!({ "prompt": [{ "type": "text", "text": text }] })).await
    }

    pub(crate) async fn stop_reason(&mut self, prompt: u64) -> String {
        let response = self.response(prompt).await;
        response["result"]["stopReason"].as_str().unwrap_or_else(|| panic!("{response}")).to_owned()
    }

    pub(crate) async fn run(&mut self, text: &str) -> String {
        let prompt = self.prompt(text).await;
        self.stop_reason(prompt).await
    }

    /// The oldest that has not been returned yet.
    pub(crate) async fn permission(&mut self) -> Value {
        let is_new =
            |it: &Value| it["method"] == "session/request_permission" && it["taken"].is_null();
        let request = self.find("a request for permission", is_new).await;
        self.seen.iter_mut().find(|it| is_new(it)).unwrap()["taken"] = json!(true);
        request
    }

    pub(crate) async fn reply(&mut self, request: &Value, outcome: Value) {
        let result = json!({ "outcome": outcome });
        self.write(json!({ "jsonrpc": "2.0", "id": request["id"], "result": result }).to_string())
            .await;
    }

    /// Answers the next request, and returns its call.
    pub(crate) async fn choose(&mut self, option: &str) -> Value {
        let mut request = self.permission().await;
        self.reply(&request, json!({ "outcome": "selected", "optionId": option })).await;
        request["params"]["toolCall"].take()
    }

    /// Waits for an update of this kind whose JSON holds `part`.
    pub(crate) async fn until(&mut self, kind: &str, part: &str) -> Value {
        let is_wanted = |it: &Value| {
            let update = &it["params"]["update"];
            update["sessionUpdate"] == kind && update.to_string().contains(part)
        };
        self.find(&format!("{kind} with {part}"), is_wanted).await["params"]["update"].take()
    }

    pub(crate) fn updates(&self, kind: &str) -> Vec<&Value> {
        let updates = self.seen.iter().map(|it| &it["params"]["update"]);
        updates.filter(|update| update["sessionUpdate"] == kind).collect()
    }

    /// The joined chunks of the `user_message`, `agent_message` or `agent_thought`.
    pub(crate) fn text(&self, of: &str) -> String {
        let chunks = self.updates(&format!("{of}_chunk"));
        chunks.iter().filter_map(|chunk| chunk["content"]["text"].as_str()).collect()
    }

    /// The first such message, whether it has been read or not.
    pub(crate) async fn find(&mut self, what: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        if let Some(message) = self.seen.iter().find(|it| wanted(it)) {
            return message.clone();
        }
        loop {
            let line = in_time(what, self.lines.next_line()).await.unwrap().expect(what);
            let message: Value = serde_json::from_str(&line).unwrap();
            assert_eq!(message["jsonrpc"], "2.0", "{line}");
            let found = wanted(&message).then(|| message.clone());
            self.seen.push(message);
            if let Some(message) = found {
                return message;
            }
        }
    }

    /// Ends the input, as an editor that quits does.
    pub(crate) async fn quit(mut self) {
        drop(self.child.stdin.take());
        while in_time("the output to end", self.lines.next_line()).await.unwrap().is_some() {}
        assert!(in_time("the bridge to exit", self.child.wait()).await.unwrap().success());
    }
}

//! One session, driven and watched over a connection of its own.

use std::sync::atomic::{AtomicU64, Ordering};

use clauded_scripted_model::PATIENCE;
use tokio::time::{Instant, timeout_at};

use super::{Client, Value, json};

/// Every event that it returns is checked: stored ones must come in order and without gaps.
pub(crate) struct Session {
    pub(crate) id: String,
    pub(crate) client: Client,
    /// Every event that has been read, live ones included.
    pub(crate) seen: Vec<Value>,
    /// Of the last stored event that has been read.
    pub(crate) last_seq: u64,
    subscription: Value,
}

/// The events after one `turn.completed`, up to and with the next.
#[derive(Debug)]
pub(crate) struct Turn {
    pub(crate) events: Vec<Value>,
}

impl Session {
    pub(crate) async fn attach(mut client: Client, id: &str, after_seq: u64) -> Self {
        let params = json!({ "sessionId": id, "afterSeq": after_seq });
        let subscription = client.call("session/subscribe", params).await;
        let id = id.to_owned();
        Self { id, client, seen: Vec::new(), last_seq: after_seq, subscription }
    }

    /// `params` with this session's id.
    pub(crate) fn params(&self, mut params: Value) -> Value {
        params["sessionId"] = json!(self.id);
        params
    }

    /// Calls a method that takes `sessionId`, which is filled in.
    pub(crate) async fn call(&mut self, method: &str, params: Value) -> Value {
        self.client.call(method, self.params(params)).await
    }

    /// Queues a prompt, and returns its id.
    pub(crate) async fn prompt(&mut self, text: &str) -> String {
        self.prompt_with(json!({ "content": text })).await
    }

    /// `params` are those of `session/prompt`. A missing `promptId` is made up.
    pub(crate) async fn prompt_with(&mut self, mut params: Value) -> String {
        static PROMPTS: AtomicU64 = AtomicU64::new(1);
        if params["promptId"].is_null() {
            params["promptId"] = json!(format!("p{}", PROMPTS.fetch_add(1, Ordering::Relaxed)));
        }
        let id = params["promptId"].as_str().unwrap().to_owned();
        self.call("session/prompt", params).await;
        id
    }

    /// Sends a prompt, and waits for the end of a turn.
    pub(crate) async fn run(&mut self, text: &str) -> Turn {
        self.prompt(text).await;
        self.until_turn_ends().await
    }

    pub(crate) async fn next_event(&mut self) -> Value {
        self.until_event("any event", |_| true).await
    }

    /// Reads up to the next event of this type, and returns that one.
    pub(crate) async fn until(&mut self, kind: &str) -> Value {
        self.until_event(kind, |event| event["type"] == kind).await
    }

    pub(crate) async fn until_event(
        &mut self,
        what: &str,
        wanted: impl Fn(&Value) -> bool,
    ) -> Value {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let next = self.client.next_event_without_deadline(&self.subscription);
            let Ok(event) = timeout_at(deadline, next).await else {
                let latest = self.seen.iter().skip(self.seen.len().saturating_sub(15));
                let lines: String =
                    latest.map(|event| format!("\n{:.400}", event.to_string())).collect();
                panic!("timed out waiting for {what}; the latest events:{lines}");
            };
            self.record(event.clone());
            if wanted(&event) {
                return event;
            }
        }
    }

    /// Reads what a daemon that has ended still sent.
    pub(crate) async fn until_disconnected(&mut self) {
        for mut message in self.client.last_messages().await {
            if message["params"]["result"].is_object() {
                self.record(message["params"]["result"].take());
            }
        }
    }

    fn record(&mut self, event: Value) {
        assert_eq!(event["sessionId"], self.id, "{event}");
        if let Some(seq) = event.get("seq") {
            self.last_seq += 1;
            assert_eq!(*seq, self.last_seq, "a gap or a repeat at {event}");
        }
        self.seen.push(event);
    }

    pub(crate) async fn until_turn_ends(&mut self) -> Turn {
        self.until("turn.completed").await;
        let earlier = &self.seen[..self.seen.len() - 1];
        let last_end = earlier.iter().rposition(|event| event["type"] == "turn.completed");
        Turn { events: self.seen[last_end.map_or(0, |index| index + 1)..].to_vec() }
    }

    /// Waits for the next approval, and answers `allow` or `deny`. Returns the request's event.
    pub(crate) async fn answer_next(&mut self, decision: &str) -> Value {
        let request = self.until("approval.requested").await;
        let answer = json!({ "approvalId": request["approvalId"], "decision": decision });
        self.client.call("approval/answer", answer).await;
        request
    }

    /// The text of each notice that has been read.
    pub(crate) fn notices(&self) -> Vec<&str> {
        let notices = self.seen.iter().filter(|event| event["type"] == "notice");
        notices.map(|notice| notice["text"].as_str().unwrap()).collect()
    }

    /// The whole log, read in pages and checked for gaps.
    pub(crate) async fn stored_events(&mut self) -> Vec<Value> {
        let mut events = Vec::new();
        loop {
            let page = self.call("session/events", json!({ "afterSeq": events.len() })).await;
            let page = page["events"].as_array().unwrap();
            if page.is_empty() {
                return events;
            }
            for event in page {
                assert_eq!(event["seq"], events.len() + 1, "a gap or a repeat at {event}");
                events.push(event.clone());
            }
        }
    }
}

impl Turn {
    /// The `turn.completed` event.
    pub(crate) fn outcome(&self) -> &Value {
        self.events.last().unwrap()
    }

    pub(crate) fn reason(&self) -> &str {
        self.outcome()["reason"].as_str().unwrap()
    }

    pub(crate) fn of_type(&self, kind: &str) -> Vec<&Value> {
        self.events.iter().filter(|event| event["type"] == kind).collect()
    }

    /// The text of the last reply, in a turn that must have completed.
    #[track_caller]
    pub(crate) fn answer(&self) -> String {
        assert_eq!(self.reason(), "completed", "{}", self.outcome());
        let reply = self.of_type("reply.completed").pop().expect("a reply");
        let texts = reply["blocks"].as_array().unwrap().iter().filter(|b| b["type"] == "text");
        texts.map(|block| block["text"].as_str().unwrap()).collect()
    }
}

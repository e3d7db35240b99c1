//! One session of the soak, with all that its clients were told, to hold against its log.

use std::collections::HashMap;

use super::PROJECTS;
use super::model::{EFFECT, JOB, report_of};
use crate::invariants::{assert_view_of_log, of_type, settled_log};
use crate::mcp_server::Scripted;
use crate::support::{Client, Session, Value, World, json};

pub(super) struct Seat {
    viewer: Session,
    /// What earlier connections saw.
    views: Vec<Vec<Value>>,
    /// The `seq` that acknowledged each prompt.
    prompts: Vec<u64>,
}

/// How often each call has run, until its session's log accounts for it.
#[derive(Default)]
pub(super) struct Effects(HashMap<String, usize>);

#[derive(Default)]
pub(super) struct Totals {
    pub(super) prompts: usize,
    pub(super) agents: usize,
    pub(super) effects: usize,
    pub(super) unknown: usize,
}

impl Seat {
    pub(super) async fn open(world: &World, number: usize) -> Self {
        let mode = if number.is_multiple_of(3) { "default" } else { "bypassPermissions" };
        let cwd = world.project.join((number % PROJECTS).to_string());
        let viewer = world.session_with(json!({ "cwd": cwd, "permissionMode": mode })).await;
        Self { viewer, views: Vec::new(), prompts: Vec::new() }
    }

    fn id(&self) -> &str {
        &self.viewer.id
    }

    pub(super) fn next_prompt(&self) -> Value {
        let id = format!("prompt-{}", self.prompts.len());
        self.viewer.params(json!({ "promptId": id, "content": "Go on." }))
    }

    pub(super) async fn prompt(&mut self, client: &mut Client) {
        let response = client.call("session/prompt", self.next_prompt()).await;
        self.prompts.push(response["seq"].as_u64().unwrap());
    }

    /// The state of a session that still has work.
    pub(super) async fn unless_at_rest(&mut self) -> Option<Value> {
        let state = self.catch_up().await;
        (!state["turn"].is_null() || state["tasks"] != json!([])).then_some(state)
    }

    pub(super) async fn return_after_kill(&mut self, world: &World) {
        self.viewer.until_disconnected().await;
        self.reconnect(world).await;
    }

    pub(super) async fn check_and_delete(
        mut self,
        world: &World,
        effects: &mut Effects,
        totals: &mut Totals,
    ) {
        self.catch_up().await;
        let log = settled_log(&mut self.viewer).await;
        for view in self.views.iter().chain([&self.viewer.seen]) {
            assert_view_of_log(view, &log);
        }
        let stored = of_type(&log, "prompt.queued").into_iter().map(|event| event["seq"].clone());
        assert_eq!(stored.collect::<Vec<_>>(), self.prompts, "the prompts of {}", self.id());
        for turn in of_type(&log, "turn.completed") {
            assert_eq!(turn["reason"], "completed", "{turn}");
        }
        totals.prompts += self.prompts.len();
        effects.account_for(&log, totals);

        let calls =
            of_type(&log, "tool.started").into_iter().filter_map(|it| it["callId"].as_str());
        let jobs: Vec<_> = calls.filter(|id| id.starts_with(JOB)).collect();
        let told = [of_type(&log, "tool.completed"), of_type(&log, "context.added")].concat();
        let told: Vec<_> = told.iter().map(ToString::to_string).collect();
        for job in &jobs {
            let reports = told.iter().filter(|event| event.contains(&report_of(job)));
            assert_eq!(reports.count(), 1, "the reports of {job} in {}", json!(log));
        }
        let tree = self.viewer.call("session/tree", json!({ "limit": 1000 })).await;
        let agents = tree["agents"].as_array().unwrap();
        assert_eq!(agents.len(), jobs.len(), "the agents of {}", self.id());
        for agent in agents {
            let mut agent = world.attach(agent["sessionId"].as_str().unwrap(), 0).await;
            effects.account_for(&agent.stored_events().await, totals);
        }
        totals.agents += agents.len();
        self.viewer.call("session/delete", json!({})).await;
    }

    /// Returns the session's state.
    pub(super) async fn catch_up(&mut self) -> Value {
        let state = self.viewer.call("session/get", json!({})).await;
        while self.viewer.last_seq < state["lastSeq"].as_u64().unwrap() {
            self.viewer.next_event().await;
        }
        state
    }

    pub(super) async fn reconnect(&mut self, world: &World) {
        let viewer = world.attach(self.id(), self.viewer.last_seq).await;
        self.views.push(std::mem::replace(&mut self.viewer, viewer).seen);
    }
}

impl Effects {
    /// Only while nothing runs.
    pub(super) fn collect(&mut self, world: &World, server: &Scripted) {
        let calls = server.received("tools/call");
        server.state().received.clear();
        let texts = calls.iter().map(|call| call["arguments"]["text"].as_str().unwrap().to_owned());
        let mut ids: Vec<_> = texts.collect();
        for path in (0..PROJECTS).map(|project| format!("{project}/effects")) {
            let text = std::fs::read_to_string(world.project.join(&path)).unwrap_or_default();
            ids.extend(text.lines().map(str::to_owned));
            world.write(&path, "");
        }
        for id in ids {
            *self.0.entry(id).or_default() += 1;
        }
    }

    pub(super) fn assert_all_were_stored(&self) {
        assert!(self.0.is_empty(), "no log has these calls, which ran: {:?}", self.0);
    }

    fn account_for(&mut self, log: &[Value], totals: &mut Totals) {
        for result in of_type(log, "tool.completed") {
            let id = result["callId"].as_str().unwrap();
            if id.starts_with(EFFECT) {
                let runs = self.0.remove(id).unwrap_or_default();
                let is_unknown = result["outcome"] == "unknown";
                let is_right = if is_unknown { runs <= 1 } else { runs == 1 };
                assert!(is_right, "{runs} runs of {result}");
                totals.effects += 1;
                totals.unknown += usize::from(is_unknown);
            }
        }
    }
}

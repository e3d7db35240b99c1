//! Background tasks and agents. Each agent has events of its own, which are read to their end
//! before anything of its parent's that follows from them is printed.

use std::collections::{HashMap, VecDeque};
use std::task::Poll;

use clauded_connection::SessionEvents;
use clauded_proto::{
    ApiClient, Event, EventBody, SessionId, SessionParams, Task, TaskId, TaskStatus, TimeMs,
    plain_text,
};
use futures_util::StreamExt;
use serde_json::{Value, json};

use crate::error::Result;
use crate::print::place;
use crate::print::run::Run;

/// Of tasks that have ended, for a host that asks for their output.
const REMEMBERED: usize = 256;

#[derive(Default)]
pub(in crate::print) struct Agents {
    running: Vec<Known>,
    ended: VecDeque<Known>,
    followed: HashMap<SessionId, Followed>,
}

pub(in crate::print) struct Known {
    task: Task,
    /// The session that started it.
    pub owner: SessionId,
    began_ms: TimeMs,
    calls: u32,
    tokens: u64,
}

struct Followed {
    events: SessionEvents,
    last_seq: u64,
    /// What it did before was for an earlier task.
    since_ms: TimeMs,
    /// The fields that mark its messages.
    whose: Value,
}

impl Agents {
    /// The next event of any. It is safe to cancel, and never returns while none is followed.
    pub(in crate::print) async fn next(&mut self) -> Event {
        std::future::poll_fn(|context| {
            let mut found = None;
            // One whose events can't be read has been deleted, or its root's stream says why.
            self.followed.retain(|_, agent| {
                if found.is_some() {
                    return true;
                }
                let Poll::Ready(next) = agent.events.poll_next_unpin(context) else { return true };
                found = next.and_then(std::result::Result::ok);
                found.is_some()
            });
            found.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    pub(in crate::print) fn task(&self, id: &str) -> Option<&Known> {
        self.running.iter().chain(self.ended.iter().rev()).find(|it| it.task.task_id.as_str() == id)
    }
}

impl Known {
    fn fields(&self, now_ms: TimeMs) -> Value {
        let Task { task_id, call_id, description, agent_id, .. } = &self.task;
        let kind = if agent_id.is_some() { "local_agent" } else { "local_bash" };
        let mut fields =
            json!({ "task_id": task_id, "task_type": kind, "description": description });
        if let Some(name) = &self.task.workflow {
            (fields["task_type"], fields["workflow_name"]) = ("local_workflow".into(), json!(name));
        }
        if let Some(call_id) = call_id {
            fields["tool_use_id"] = json!(call_id);
        }
        if agent_id.is_some() {
            let duration_ms = now_ms - self.began_ms;
            fields["usage"] = json!({ "total_tokens": self.tokens, "tool_uses": self.calls, "duration_ms": duration_ms });
        }
        fields
    }
}

impl Run<'_> {
    /// For the start or the end of a task, in the run's session or under it.
    pub(super) async fn show_task(&mut self, event: &Event) -> Result<()> {
        match &event.body {
            EventBody::TaskStarted(task) if self.is_following || self.args.headless.is_duplex() => {
                self.start_task(event, task);
            }
            EventBody::TaskReported { task_id, status, summary } => {
                self.end_task(event, task_id, *status, summary, false).await?
            }
            EventBody::TaskCompleted { task_id, status, summary } => {
                self.end_task(event, task_id, *status, summary, true).await?
            }
            _ => {}
        }
        Ok(())
    }

    pub(in crate::print) async fn show_agents(&mut self, event: Event) -> Result<()> {
        let agents = &mut self.stream.agents;
        let Some((seq, agent)) = event.seq.zip(agents.followed.get_mut(&event.session_id)) else {
            return Ok(());
        };
        agent.last_seq = seq;
        if event.time_ms < agent.since_ms {
            return Ok(());
        }
        let with_text = self.wishes.forwards_agents_text;
        if let EventBody::SessionCreated { agent: Some(about), .. } = &event.body {
            agent.whose["subagent_type"] = json!(about.agent_type);
        }
        let whose = agent.whose.clone();
        let known = agents
            .running
            .iter_mut()
            .find(|it| it.task.agent_id.as_ref() == Some(&event.session_id));
        match (&event.body, known) {
            (EventBody::PromptQueued { content, .. }, _) if with_text => {
                let message = json!({ "role": "user", "content": [{ "type": "text", "text": plain_text(content) }] });
                let uuid = place::uuid(&event, 0);
                self.print(json!({ "type": "user", "uuid": uuid, "message": message }), whose);
            }
            (EventBody::ReplyCompleted(reply), known) => {
                known.into_iter().for_each(|it| it.tokens += reply.usage.total_tokens());
                self.print_reply(&event, reply, None, &whose, with_text);
            }
            (EventBody::ToolStarted { name, .. }, Some(known)) => {
                known.calls += 1;
                let mut fields = known.fields(event.time_ms);
                fields["last_tool_name"] = json!(name);
                self.system("task_progress", fields);
            }
            (EventBody::ToolCompleted(result), _) => {
                self.print_result(&event, result, whose).await?
            }
            (EventBody::HooksStarted(_) | EventBody::HooksCompleted(_), _) => {
                self.show_hooks(&event)
            }
            _ => Box::pin(self.show_task(&event)).await?,
        }
        Ok(())
    }

    /// Prints all that an agent has done so far.
    pub(super) async fn catch_up_with(&mut self, agent: Option<SessionId>) -> Result<()> {
        let Some(id) = agent.filter(|id| self.stream.agents.followed.contains_key(id)) else {
            return Ok(());
        };
        let last_seq =
            self.connection.session_get(SessionParams { session_id: id.clone() }).await?.last_seq;
        while let Some(agent) =
            self.stream.agents.followed.get_mut(&id).filter(|it| it.last_seq < last_seq)
        {
            match agent.events.next().await {
                Some(event) => self.show_agents(event?).await?,
                None => break,
            }
            self.wire.flush().await?;
        }
        Ok(())
    }

    fn start_task(&mut self, event: &Event, task: &Task) {
        if let Some(id) = &task.agent_id {
            // A workflow's steps belong to its call. An agent that is only set to work again has none.
            let mut running = self.stream.agents.running.iter().map(|known| &known.task);
            let run = running.find(|it| {
                it.workflow.is_some() && it.agent_id.as_ref() == Some(&event.session_id)
            });
            let is_new = task.call_id.is_some() || run.is_some();
            let origin = run.unwrap_or(task);
            let call =
                origin.call_id.as_ref().map_or(origin.task_id.as_str(), |call| call.as_str());
            let followed = Followed {
                events: self.connection.session_events_after(id.clone(), 0),
                last_seq: 0,
                since_ms: if is_new { 0 } else { event.time_ms },
                whose: json!({ "parent_tool_use_id": call, "agent_id": id }),
            };
            self.stream.agents.followed.insert(id.clone(), followed);
        }
        let (owner, began_ms) = (event.session_id.clone(), event.time_ms);
        let known = Known { task: task.clone(), owner, began_ms, calls: 0, tokens: 0 };
        self.system("task_started", known.fields(began_ms));
        self.stream.agents.running.push(known);
    }

    /// A teammate that has only gone idle is not `over`, but has nothing left to wait for.
    async fn end_task(
        &mut self,
        event: &Event,
        id: &TaskId,
        status: TaskStatus,
        summary: &str,
        is_over: bool,
    ) -> Result<()> {
        let is_meant = |it: &Known| it.owner == event.session_id && it.task.task_id == *id;
        let agent = self
            .stream
            .agents
            .running
            .iter()
            .find(|it| is_meant(it))
            .and_then(|it| it.task.agent_id.clone());
        self.catch_up_with(agent.clone()).await?;
        let agents = &mut self.stream.agents;
        let Some(place) = agents.running.iter().position(is_meant) else { return Ok(()) };
        let mut fields = agents.running[place].fields(event.time_ms);
        fields["output_file"] = json!(agents.running[place].task.output_file);
        (fields["status"], fields["summary"]) = (json!(status), json!(summary));
        if is_over {
            agent.and_then(|id| agents.followed.remove(&id));
            agents.ended.push_back(agents.running.remove(place));
            agents.ended.drain(..agents.ended.len().saturating_sub(REMEMBERED));
        }
        self.system("task_notification", fields);
        Ok(())
    }
}

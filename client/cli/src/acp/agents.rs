//! The calls of a session's agents, shown among its own. Each agent has a stream of its own, which
//! is read up to date before anything of the root's that follows from it is shown.

use std::collections::HashMap;

use agent_client_protocol::v1::schema as acp;
use clauded_connection::Connection;
use clauded_proto::{
    ApiClient, Event, EventBody, Pause, Session, SessionId, SessionParams, Task, TaskId,
    ToolDetail, ToolResult,
};
use futures_util::stream::{AbortHandle, BoxStream, SelectAll, abortable};
use futures_util::{StreamExt, future, stream};

use super::calls::{Caller, Calls};

/// An agent's next event. There is none once its stream has failed, as when it is deleted.
pub(super) type News = (SessionId, Option<Event>);

pub(super) struct Agents {
    connection: Connection,
    streams: SelectAll<BoxStream<'static, News>>,
    followed: HashMap<SessionId, Followed>,
    /// How far those were read that have ended. One may be set to work again.
    read: HashMap<SessionId, (u64, Calls)>,
}

struct Followed {
    /// Its parent, and its name there. `None` once that task has ended.
    task: Option<(SessionId, TaskId)>,
    last_seq: u64,
    /// The root's events wait until this one is shown.
    due_seq: u64,
    calls: Calls,
    pause: Option<Pause>,
    stream: AbortHandle,
}

impl Agents {
    pub(super) fn new(connection: Connection) -> Self {
        Self {
            connection,
            streams: SelectAll::new(),
            followed: HashMap::new(),
            read: HashMap::new(),
        }
    }

    /// Follows those that are at work now, without what they have done so far.
    pub(super) async fn join(&mut self, root: &Session) {
        let mut parents = vec![root.clone()];
        while let Some(parent) = parents.pop() {
            for task in &parent.tasks {
                let Some(id) = &task.agent_id else { continue };
                let Some(agent) = self.state(id).await else { continue };
                let calls = Calls::new(caller(id, task, agent.cwd.clone()));
                self.read.insert(id.clone(), (agent.last_seq, calls));
                let followed = self.follow(&parent.session_id, task, id);
                followed.pause = agent.turn.as_ref().and_then(|turn| turn.pause.clone());
                parents.push(agent);
            }
        }
    }

    /// For an event of the root, or of any agent.
    pub(super) async fn track(&mut self, event: &Event) {
        let agent = match &event.body {
            EventBody::TaskStarted(task @ Task { agent_id: Some(id), .. }) => {
                self.follow(&event.session_id, task, id);
                None
            }
            EventBody::TaskCompleted { task_id, .. } | EventBody::TaskReported { task_id, .. } => {
                let task = Some((event.session_id.clone(), task_id.clone()));
                let found = self.followed.iter_mut().find(|(_, agent)| agent.task == task);
                found.map(|(id, agent)| {
                    agent.task.take_if(|_| matches!(event.body, EventBody::TaskCompleted { .. }));
                    id.clone()
                })
            }
            EventBody::ToolCompleted(ToolResult {
                detail: Some(ToolDetail::Agent { session_id, .. }),
                ..
            }) => Some(session_id.clone()),
            EventBody::ApprovalRequested { request, .. } => {
                request.agent.as_ref().map(|agent| agent.session_id.clone())
            }
            _ => None,
        };
        let is_other = |id: &SessionId| *id != event.session_id && self.followed.contains_key(id);
        let Some(id) = agent.filter(is_other) else { return };
        let due_seq = self.state(&id).await.map_or(0, |agent| agent.last_seq);
        self.followed.entry(id.clone()).and_modify(|agent| agent.due_seq = due_seq);
        self.release(&id);
    }

    pub(super) fn is_behind(&self) -> bool {
        self.followed.values().any(|agent| agent.last_seq < agent.due_seq)
    }

    /// It is safe to cancel, and never returns while none is followed.
    pub(super) async fn next(&mut self) -> News {
        match self.streams.next().await {
            Some(news) => news,
            None => future::pending().await,
        }
    }

    pub(super) async fn apply(&mut self, (id, event): &News) -> Vec<acp::SessionUpdate> {
        let (Some(event), Some(agent)) = (event, self.followed.get_mut(id)) else {
            self.followed.remove(id);
            return Vec::new();
        };
        agent.last_seq = event.seq.unwrap_or(agent.last_seq);
        match &event.body {
            EventBody::TurnPaused(pause) => agent.pause = Some(pause.clone()),
            EventBody::TurnResumed | EventBody::TurnCompleted(_) => agent.pause = None,
            _ => {}
        }
        let updates = agent.calls.apply(event);
        self.track(event).await;
        self.release(id);
        updates
    }

    pub(super) fn pause(&self) -> Option<&Pause> {
        self.followed.values().find_map(|agent| agent.pause.as_ref())
    }

    fn follow(&mut self, parent: &SessionId, task: &Task, id: &SessionId) -> &mut Followed {
        let followed = self.followed.entry(id.clone()).or_insert_with(|| {
            // Its first event names the directory.
            let unread = || (0, Calls::new(caller(id, task, "/".into())));
            let (last_seq, calls) = self.read.remove(id).unwrap_or_else(unread);
            let events = self.connection.session_events_after(id.clone(), last_seq);
            let (events, agent) = (events.map(Result::ok).chain(stream::iter([None])), id.clone());
            let (news, stream) = abortable(events.map(move |event| (agent.clone(), event)));
            self.streams.push(news.boxed());
            Followed { task: None, last_seq, due_seq: 0, calls, pause: None, stream }
        });
        followed.task = Some((parent.clone(), task.task_id.clone()));
        followed
    }

    /// Stops following one that has ended, once all of it is shown.
    fn release(&mut self, id: &SessionId) {
        let is_done = |agent: &Followed| agent.task.is_none() && agent.last_seq >= agent.due_seq;
        if self.followed.get(id).is_some_and(is_done)
            && let Some(agent) = self.followed.remove(id)
        {
            self.read.insert(id.clone(), (agent.last_seq, agent.calls.clone()));
        }
    }

    async fn state(&self, id: &SessionId) -> Option<Session> {
        self.connection.session_get(SessionParams { session_id: id.clone() }).await.ok()
    }
}

impl Drop for Followed {
    fn drop(&mut self) {
        self.stream.abort();
    }
}

fn caller(id: &SessionId, task: &Task, cwd: std::path::PathBuf) -> Caller {
    Caller { agent: Some((id.clone(), task.task_id.to_string())), cwd }
}

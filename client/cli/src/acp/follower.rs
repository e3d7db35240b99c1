//! One session that is open in the editor: its events go there, and the editor's orders come back.

mod opening;
mod prompts;
mod state;

use std::collections::HashMap;
use std::time::Duration;

use agent_client_protocol::Error as RpcError;
use agent_client_protocol::v1::{Responder, schema as acp};
use clauded_connection::{Connection, ConnectionState, SessionEvents};
use clauded_proto::{ApprovalId, Checklist, Event, EventBody, PromptId, Session, SessionId};
use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::sync::mpsc;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

pub(super) use self::opening::Opening;
use self::prompts::{Pending, Trust};
use self::state::Shown;
pub(super) use self::state::updated_at;
use super::agents::{Agents, News};
use super::bridge::Additions;
use super::editor::{Thread, failed, refusal, refuse, respond};
use super::narrator::Narrator;
use super::options::Options;
use super::{asking, content, notes};
use crate::transcript::status;

/// How long a prompt waits for a daemon that has gone. Its events are waited for without end.
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) enum Order {
    Open {
        how: Opening,
        added: Additions,
        responder: Responder,
    },
    Prompt(Vec<acp::ContentBlock>, Responder),
    /// One of the editor's prompts, or all.
    Cancel(Option<PromptId>),
    Choose {
        id: String,
        value: String,
        responder: Responder,
    },
    Close(Responder),
    /// From the follower's own question.
    TrustAsked {
        is_answered: bool,
    },
    /// Likewise.
    StaysPaused(RpcError),
}

pub(super) struct Follower {
    thread: Thread,
    connection: Connection,
    /// Weak, so that the inbox ends when the editor leaves.
    orders: mpsc::WeakUnboundedSender<Order>,
    session: Session,
    events: SessionEvents,
    checklists: BoxStream<'static, Checklist>,
    narrator: Narrator,
    agents: Agents,
    options: Options,
    shown: Shown,
    /// The editor's prompts that have no response yet.
    prompts: Vec<Pending>,
    trust: Trust,
    asked: HashMap<ApprovalId, AbortOnDropHandle<()>>,
    unpausing: Option<AbortOnDropHandle<()>>,
    gives_up_at: Option<Instant>,
    /// Nobody else had the session open before the editor.
    is_editors: bool,
    closing: Option<Responder>,
    has_ended: bool,
}

impl Order {
    pub(super) fn refuse(self, error: RpcError) {
        if let Self::Open { responder, .. }
        | Self::Prompt(_, responder)
        | Self::Choose { responder, .. }
        | Self::Close(responder) = self
        {
            refuse(responder, error);
        }
    }
}

impl Follower {
    /// It knows nothing until its first order, which opens the session.
    pub(super) fn new(
        thread: Thread,
        connection: Connection,
        orders: mpsc::WeakUnboundedSender<Order>,
        may_bypass: bool,
    ) -> Self {
        let session = Session::new(thread.id.clone());
        Self {
            narrator: Narrator::new(&session),
            agents: Agents::new(connection.without_deadline()),
            options: Options { may_bypass, ..Options::default() },
            thread,
            connection,
            orders,
            session,
            events: stream::pending().boxed(),
            checklists: stream::pending().boxed(),
            shown: Shown::default(),
            prompts: Vec::new(),
            trust: Trust::Unasked,
            asked: HashMap::new(),
            unpausing: None,
            gives_up_at: None,
            is_editors: false,
            closing: None,
            has_ended: false,
        }
    }

    pub(super) async fn run(mut self, inbox: &mut mpsc::UnboundedReceiver<Order>) {
        let mut connection = self.connection.clone();
        while !self.has_ended {
            let gives_up_at = self.gives_up_at;
            let patience = async move {
                sleep_until(gives_up_at?).await;
                Some(())
            };
            tokio::select! {
                biased;
                order = inbox.recv() => match order {
                    Some(order) => self.obey(order).await,
                    None => return,
                },
                state = connection.state_changed() => self.note_outage(&state).await,
                Some(()) = patience => self.give_up(&connection.state()),
                Some(list) = self.checklists.next() => self.show_plan(&list),
                event = self.events.next() => match event {
                    Some(Ok(event)) => self.take(event).await,
                    Some(Err(error)) => self.end(refusal(error)),
                    None => self.end(refusal(crate::error::Error::SessionDeleted)),
                },
                news = self.agents.next() => {
                    self.show_agents(news).await;
                    self.ask();
                }
            }
            if self.prompts.is_empty()
                && let Some(responder) = self.closing.take()
            {
                return respond(responder, self.close().await);
            }
        }
    }

    async fn obey(&mut self, order: Order) {
        match order {
            Order::Open { how, added, responder } => self.open(how, added, responder).await,
            Order::Prompt(blocks, responder) => {
                self.prompt(blocks, responder).await;
                // What the user has put aside stands in this prompt's way.
                self.asked.retain(|_, asking| !asking.is_finished());
                self.unpausing.take_if(|asking| asking.is_finished());
                self.ask();
            }
            Order::Cancel(None) if self.prompts.is_empty() => self.interrupt_others().await,
            Order::Cancel(prompt_id) => self.cancel(prompt_id.as_ref()).await,
            Order::Choose { id, value, responder } => self.choose(&id, &value, responder).await,
            Order::Close(responder) => {
                self.cancel(None).await;
                self.closing = Some(responder);
            }
            Order::TrustAsked { is_answered } => self.go_on_after_trust(is_answered).await,
            Order::StaysPaused(error) => self.leave_paused(error).await,
        }
    }

    async fn take(&mut self, event: Event) {
        self.show(&event).await;
        if event.seq.is_some() {
            self.show_state(&event).await;
            self.ask();
        }
        if let EventBody::TurnCompleted(outcome) = &event.body {
            self.conclude(outcome);
            // A turn may have written a skill.
            self.show_commands().await;
        }
    }

    /// The part that a replay shares.
    async fn show(&mut self, event: &Event) {
        if event.seq.is_some() {
            self.session.apply(event);
            self.agents.track(event).await;
            while self.agents.is_behind() {
                let news = self.agents.next().await;
                self.show_agents(news).await;
            }
        }
        let updates = self.narrator.apply(event);
        self.send(&event.session_id, updates).await;
    }

    async fn show_agents(&mut self, news: News) {
        let updates = self.agents.apply(&news).await;
        self.send(&news.0, updates).await;
    }

    /// `source` is the session that holds their images.
    async fn send(&self, source: &SessionId, updates: Vec<acp::SessionUpdate>) {
        for mut update in updates {
            content::fetch_images(&self.connection, source, &mut update).await;
            self.thread.room().await;
            self.thread.update(update);
        }
    }

    /// Puts to the user what waits now, and withdraws what no longer does.
    fn ask(&mut self) {
        let (thread, connection, waiting) =
            (&self.thread, &self.connection, &self.session.approvals);
        self.asked.retain(|id, _| waiting.iter().any(|approval| approval.approval_id == *id));
        for approval in waiting {
            self.asked.entry(approval.approval_id.clone()).or_insert_with(|| {
                let patient = connection.without_deadline();
                in_background(asking::approve(
                    thread.clone(),
                    patient,
                    &self.session,
                    approval.clone(),
                ))
            });
        }
        let own = self.session.turn.as_ref().and_then(|turn| turn.pause.as_ref());
        match own.or_else(|| self.agents.pause()) {
            Some(pause) if self.unpausing.is_none() => {
                let asking = asking::get_past(thread.clone(), connection.clone(), pause.clone());
                self.unpausing =
                    Some(self.report(async { asking.await.err().map(Order::StaysPaused) }));
            }
            Some(_) => {}
            None => self.unpausing = None,
        }
    }

    /// Runs `work` beside the follower, which gets its outcome as an order.
    fn report(&self, work: impl Future<Output = Option<Order>> + 'static) -> AbortOnDropHandle<()> {
        let orders = self.orders.clone();
        in_background(async move {
            if let (Some(order), Some(orders)) = (work.await, orders.upgrade()) {
                let _ = orders.send(order);
            }
        })
    }

    async fn note_outage(&mut self, state: &ConnectionState) {
        let outage = status::outage(state);
        self.gives_up_at =
            outage.is_some().then(|| self.gives_up_at.unwrap_or_else(|| Instant::now() + PATIENCE));
        let updates = self.narrator.wait_for(outage.filter(|_| self.session.turn.is_some()));
        self.send(&self.thread.id, updates).await;
    }

    fn give_up(&mut self, state: &ConnectionState) {
        self.gives_up_at = None;
        let cause = status::outage(state).unwrap_or_default();
        self.fail_all(&failed(format!("{cause}. The turn goes on here once the daemon is back.")));
    }

    /// No event can follow.
    fn end(&mut self, error: RpcError) {
        self.thread.update(notes::failure(&error.message));
        self.fail_all(&error);
        self.has_ended = true;
    }
}

fn in_background(work: impl Future<Output = ()> + 'static) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(spawn_local(work))
}

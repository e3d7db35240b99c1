//! Tells the user, wherever they are, that a session with nobody attached needs them or has ended.
//!
//! A session only leaves its id here. One task waits a moment, looks at how those sessions stand by
//! then, and sends one notice for all of them.

mod delivery;
mod wording;

use std::sync::{Arc, Mutex};

use clauded_proto::{
    Check, Event, EventBody, FleetState, NotifyTestResponse, Session, SessionId, TurnEnd,
};
use clauded_settings::{Config, Occasion};
use clauded_store::Glances;
use tokio::sync::Notify;
use wording::{Item, Notice};

use crate::locks::lock;
use crate::{Engine, EngineError, now_ms};

/// Of each list. Whatever comes on top is only counted.
const PENDING_ITEMS: usize = 256;

#[derive(Default)]
pub(crate) struct Notifier {
    pending: Mutex<Pending>,
    /// Sessions that wait, and were not told of since a client was attached.
    attended: Mutex<Vec<SessionId>>,
    filled: Notify,
}

#[derive(Default)]
struct Pending {
    sessions: Vec<SessionId>,
    /// A session's row says nothing of these once its next turn has begun.
    failures: Vec<Failure>,
    others: Vec<Item>,
    left_out: usize,
}

/// A session's latest turn that failed.
struct Failure {
    session: SessionId,
    seq: u64,
    error: Option<String>,
}

impl Engine {
    /// Tells the user that unattended work, such as a schedule, has stopped and waits for them.
    /// `subject` names the work, and `reason` says why. It returns at once. Nothing is sent while a
    /// client is attached to `session`, and the notice stands in for the session's own.
    pub(crate) fn notify(&self, session: Option<&SessionId>, subject: &str, reason: &str) {
        if self.config.notify.is_on() {
            let item = self.item(Occasion::Paused, session, subject, "is paused", Some(reason));
            self.notifier.add(|pending| &mut pending.others, item);
        }
    }

    /// Likewise for work that failed before it had a turn, whose end would have said so.
    pub(crate) fn notify_failure(&self, session: Option<&SessionId>, subject: &str, cause: &str) {
        if self.config.notify.is_on() {
            let cause = self.config.notify.details.then_some(cause);
            let item = self.item(Occasion::Failed, session, subject, "could not start", cause);
            self.notifier.add(|pending| &mut pending.others, item);
        }
    }

    /// Sends a notice in each way that `config.toml` names now.
    pub async fn test_notices(&self) -> Result<NotifyTestResponse, EngineError> {
        let config = Config::load(&self.home.config())?.notify;
        let checks =
            self.deliver(&config, &Notice::test(), 1).await.into_iter().map(|(way, sent)| Check {
                name: way.to_owned(),
                ok: sent.is_ok(),
                detail: sent.err().unwrap_or_else(|| "sent".to_owned()),
            });
        Ok(NotifyTestResponse { checks: checks.collect(), in_force: config == self.config.notify })
    }

    /// For events that have just been stored.
    pub(crate) fn notify_of(&self, session: &Session, events: &[Arc<Event>]) {
        let is_occasion = |event: &Arc<Event>| match &event.body {
            EventBody::TurnPaused(_) => true,
            _ if session.agent.is_some() => false,
            EventBody::ApprovalRequested { .. } => true,
            // One that is watched counts as read, and must not take the place of one that waits.
            EventBody::TurnCompleted(end) => {
                end.started
                    && end.reason != TurnEnd::Interrupted
                    && !self.feeds.get(&session.session_id).is_watched()
            }
            _ => false,
        };
        for event in events.iter().filter(|event| self.config.notify.is_on() && is_occasion(event))
        {
            let failure = match (&event.body, event.seq) {
                (EventBody::TurnCompleted(end), Some(seq)) if end.reason.is_failure() => {
                    Some(Failure {
                        session: session.root_id().clone(),
                        seq,
                        error: end.error.clone(),
                    })
                }
                _ => None,
            };
            self.notifier.add_session(session.root_id(), failure);
        }
    }

    /// A lost connection must not leave an approval or a pause waiting unheard of.
    pub(crate) fn client_left(&self, session: &SessionId) {
        let mut attended = lock(&self.notifier.attended);
        if let Some(place) = attended.iter().position(|id| id == session) {
            self.notifier.add(|pending| &mut pending.sessions, attended.remove(place));
        }
    }

    pub(crate) async fn send_notices(self: Arc<Self>) {
        let config = &self.config.notify;
        if let Err(error) = self.find_untold().await {
            tracing::warn!("could not find the notices that are due: {error}");
        }
        loop {
            self.notifier.filled.notified().await;
            tokio::time::sleep(config.delay).await;
            match self.send_pending().await {
                Ok(false) => continue,
                Ok(true) => {}
                Err(error) => tracing::warn!("could not notify: {error}"),
            }
            tokio::time::sleep(config.interval.saturating_sub(config.delay)).await;
        }
    }

    /// Takes up what was pending when the daemon last ended.
    async fn find_untold(&self) -> Result<(), EngineError> {
        let Some(until) = self.store.notified_until().await? else {
            return Ok(self.store.set_notified_until(now_ms()).await?);
        };
        let rows = self.rows(Glances::Latest(PENDING_ITEMS as u32)).await?;
        for row in rows.into_iter().filter(|row| row.since_ms > until) {
            self.notifier.add(|pending| &mut pending.sessions, row.session_id);
        }
        self.notify_of_schedules_since(until).await?;
        self.notify_of_runs_since(until).await
    }

    /// Returns whether there was anything to send.
    async fn send_pending(&self) -> Result<bool, EngineError> {
        let (until, pending) = (now_ms(), std::mem::take(&mut *lock(&self.notifier.pending)));
        let Some(notice) = self.gather(pending).await? else { return Ok(false) };
        for (way, sent) in self.deliver(&self.config.notify, &notice, delivery::ATTEMPTS).await {
            if let Err(cause) = sent {
                tracing::warn!("could not notify by {way}: {cause}");
            }
        }
        self.store.set_notified_until(until).await?;
        Ok(true)
    }

    /// Leaves out what has been answered or seen meanwhile.
    async fn gather(&self, pending: Pending) -> Result<Option<Notice>, EngineError> {
        let Pending { sessions, failures, others: mut items, left_out } = pending;
        let mut rows = self.rows(Glances::Of(&sessions)).await?;
        rows.sort_by(|a, b| a.rank().cmp(&b.rank()));
        for row in &rows {
            let is_told = items.iter().any(|item| item.session.as_ref() == Some(&row.session_id));
            if !is_told || row.approval.is_some() {
                items.extend(self.item_of(row).await?);
            }
            let failure = failures.iter().find(|failure| failure.session == row.session_id);
            if let Some(Failure { session, seq, error }) = failure
                && !is_told
                && row.state != FleetState::Failed
                && self.store.seen(session).await?.is_none_or(|(seen_seq, _)| seen_seq < *seq)
            {
                let error = error.as_deref().filter(|_| self.config.notify.details);
                let predicate = "has failed, and gone on with its next prompt";
                items.push(self.item(
                    Occasion::Failed,
                    Some(session),
                    &row.title,
                    predicate,
                    error,
                ));
            }
        }
        items.retain(|item| self.config.notify.on.contains(&item.occasion));
        let mut attended = lock(&self.notifier.attended);
        items.retain(|item| {
            let watched = item.session.as_ref().filter(|id| self.feeds.get(id).is_watched());
            let needs_user = matches!(item.occasion, Occasion::Approval | Occasion::Paused);
            let waits = watched.filter(|id| needs_user && !attended.contains(id));
            attended.extend(waits.cloned());
            watched.is_none()
        });
        let excess = attended.len().saturating_sub(PENDING_ITEMS);
        attended.drain(..excess);
        Ok(Notice::of(items, left_out))
    }
}

impl Notifier {
    /// Under one lock, since a failure is told only together with its session.
    fn add_session(&self, session: &SessionId, failure: Option<Failure>) {
        let mut pending = lock(&self.pending);
        pending.add(|pending| &mut pending.sessions, session.clone());
        if let Some(failure) = failure.filter(|_| pending.sessions.contains(session)) {
            pending.failures.retain(|known| known.session != *session);
            pending.failures.push(failure);
        }
        self.filled.notify_one();
    }

    fn add<T: PartialEq>(&self, list: fn(&mut Pending) -> &mut Vec<T>, item: T) {
        lock(&self.pending).add(list, item);
        self.filled.notify_one();
    }
}

impl Pending {
    fn add<T: PartialEq>(&mut self, list: fn(&mut Self) -> &mut Vec<T>, item: T) {
        match list(self) {
            list if list.contains(&item) => {}
            list if list.len() < PENDING_ITEMS => list.push(item),
            _ => self.left_out += 1,
        }
    }
}

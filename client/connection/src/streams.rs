//! Subscriptions that are made again after a lost connection or a slow reader.

use clauded_proto::{
    CLIENT_TOPIC, ClientParams, DAEMON_TOPIC, DRAFT_TOPIC, DaemonEvent, DraftEvent, DraftParams,
    DraftPlace, EmptyResponse, Event, EventBody, NoParams, SESSION_TOPIC, SessionId,
    SubscribeParams,
};
use futures_util::StreamExt;
use futures_util::stream::{BoxStream, try_unfold};
use jsonrpsee::core::client::Subscription;

use crate::resume::{Gap, Position};
use crate::{Connection, Error};

/// Ends after `session.deleted` or an error. Waiting for an item is safe to cancel.
pub type SessionEvents = BoxStream<'static, Result<Event, Error>>;

/// Ends after an error. Waiting for an item is safe to cancel.
pub type DaemonUpdates = BoxStream<'static, Result<DaemonUpdate, Error>>;

/// Ends after an error. Waiting for an item is safe to cancel.
pub type DraftEvents = BoxStream<'static, Result<DraftEvent, Error>>;

#[derive(Debug, Clone, PartialEq)]
pub enum DaemonUpdate {
    Event(DaemonEvent),
    /// Changes may have been missed, so list the sessions again.
    Resubscribed,
}

struct SessionReader {
    connection: Connection,
    session_id: SessionId,
    subscription: Option<Subscription<Event>>,
    position: Position,
    deleted: bool,
}

impl Connection {
    /// The session's events after `after_seq`: each stored one exactly once and in order, and no
    /// streamed text twice. Every streamed block ends in `reply.completed` or `blocks.dropped`.
    pub fn session_events_after(&self, session_id: SessionId, after_seq: u64) -> SessionEvents {
        let reader = SessionReader {
            connection: self.clone(),
            session_id,
            subscription: None,
            position: Position::after(after_seq),
            deleted: false,
        };
        let events = try_unfold(reader, |mut reader| async move {
            Ok(reader.next().await?.map(|event| (event, reader)))
        });
        events.boxed()
    }

    /// Has the client count as there from the moment this returns, and for as long as the returned
    /// future is polled. That ends only with the daemon out of reach.
    pub async fn attend(
        &self,
        params: ClientParams,
    ) -> Result<impl Future<Output = ()> + Send + use<>, Error> {
        let mut current = self.subscribe::<EmptyResponse>(CLIENT_TOPIC, &params).await?;
        let connection = self.clone();
        Ok(async move {
            loop {
                while current.next().await.is_some() {}
                let Ok(next) = connection.subscribe(CLIENT_TOPIC, &params).await else { return };
                current = next;
            }
        })
    }

    /// A draft's text: at once, after each save by any client, and after a lost connection.
    pub fn draft_events(&self, place: DraftPlace) -> DraftEvents {
        let start = (self.clone(), DraftParams { place }, None::<Subscription<DraftEvent>>);
        let events = try_unfold(start, |(connection, params, mut current)| async move {
            loop {
                if let Some(subscription) = &mut current
                    && let Some(event) = subscription.next().await.transpose()?
                {
                    return Ok(Some((event, (connection, params, current))));
                }
                current = Some(connection.subscribe(DRAFT_TOPIC, &params).await?);
            }
        });
        events.boxed()
    }

    /// Changes to any session, from the moment this returns.
    pub async fn daemon_updates(&self) -> Result<DaemonUpdates, Error> {
        let first = self.subscribe::<DaemonEvent>(DAEMON_TOPIC, &NoParams {}).await?;
        let updates = try_unfold((self.clone(), first), |(connection, mut current)| async move {
            let update = match current.next().await {
                Some(event) => DaemonUpdate::Event(event?),
                None => {
                    current = connection.subscribe(DAEMON_TOPIC, &NoParams {}).await?;
                    DaemonUpdate::Resubscribed
                }
            };
            Ok(Some((update, (connection, current))))
        });
        Ok(updates.boxed())
    }
}

impl SessionReader {
    async fn next(&mut self) -> Result<Option<Event>, Error> {
        while !self.deleted {
            if let Some(event) = self.position.pop() {
                self.deleted = event.body == EventBody::SessionDeleted;
                return Ok(Some(event));
            }
            let Some(subscription) = &mut self.subscription else {
                let after_seq = self.position.resume();
                let params = SubscribeParams { session_id: self.session_id.clone(), after_seq };
                self.subscription = Some(self.connection.subscribe(SESSION_TOPIC, &params).await?);
                continue;
            };
            // jsonrpsee skips what does not fit its buffer, and only later ends the subscription.
            let event = subscription.next().await.transpose()?;
            if let Err(Gap) = event.ok_or(Gap).and_then(|event| self.position.push(event)) {
                self.subscription = None;
            }
        }
        Ok(None)
    }
}

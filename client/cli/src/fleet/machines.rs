//! The daemons whose sessions the fleet shows. Each of the others is followed by a task of its own,
//! so that none can hold up a frame or a key.

use std::time::Duration;

use clauded_connection::{Connection, ConnectionState, Error as ConnectionError, Options};
use clauded_proto::{ApiClient, FleetEvent, FleetListParams, FleetParams, FleetRow};
use futures_util::StreamExt;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::error::Error;
use crate::host::Place;
use crate::transcript::status;

/// The index of the daemon that the command itself talks to.
pub(super) const OWN: usize = 0;
/// An answer must not be sent long after it was given.
const PATIENCE: Duration = Duration::from_secs(5);
const FIRST_DELAY: Duration = Duration::from_millis(250);
const LONGEST_DELAY: Duration = Duration::from_secs(30);
/// After a refusal. Attempts in quick succession would get this machine locked out.
const REFUSED_DELAY: Duration = Duration::from_secs(600);
/// How long a list that is printed once waits for a host.
const LIST_WAIT: Duration = Duration::from_secs(10);

pub(super) struct Machines {
    connections: Vec<Option<Connection>>,
    news: mpsc::Receiver<(usize, News)>,
    /// Dropping it ends them, and their connections.
    _followers: JoinSet<()>,
}

pub(super) enum News {
    Reached(Connection),
    Event(FleetEvent),
    /// Its rows are stale until its next event.
    Lost(String),
}

struct Follower {
    index: usize,
    news: mpsc::Sender<(usize, News)>,
    delay: Duration,
}

impl Machines {
    /// The others get the indexes after [`OWN`], in their order.
    pub(super) fn follow(own: &Connection, others: &[Place]) -> Self {
        let (sender, news) = mpsc::channel(1);
        let mut followers = JoinSet::new();
        for (index, place) in (OWN + 1..).zip(others) {
            let follower = Follower { index, news: sender.clone(), delay: FIRST_DELAY };
            followers.spawn(follower.run(place.clone()));
        }
        let connections = [Some(own.clone())].into_iter().chain(others.iter().map(|_| None));
        Self { connections: connections.collect(), news, _followers: followers }
    }

    /// Every machine that has rows has one.
    pub(super) fn connection(&self, index: usize) -> Option<Connection> {
        self.connections.get(index)?.clone()
    }

    /// `None` if there are no others. It is safe to cancel.
    pub(super) async fn next(&mut self) -> Option<(usize, News)> {
        let (index, news) = self.news.recv().await?;
        if let News::Reached(connection) = &news {
            self.connections[index] = Some(connection.clone());
        }
        Some((index, news))
    }
}

impl Follower {
    async fn run(mut self, place: Place) {
        loop {
            let error = match place.connect(options(), false).await {
                Ok(connection) => self.follow(connection).await.into(),
                Err(error) => error,
            };
            let is_refused = matches!(error, Error::Connection(ConnectionError::Refused(_)));
            self.rest_after(error).await;
            if is_refused {
                sleep(REFUSED_DELAY).await;
            }
        }
    }

    /// Returns only when the connection has given up.
    async fn follow(&mut self, mut connection: Connection) -> ConnectionError {
        self.tell(News::Reached(connection.clone())).await;
        let mut events = connection.fleet_events(FleetParams::default());
        loop {
            tokio::select! {
                Some(event) = events.next() => match event {
                    Ok(event) => {
                        self.delay = FIRST_DELAY;
                        self.tell(News::Event(event)).await;
                    }
                    Err(error @ ConnectionError::Refused(_)) => return error,
                    Err(error) => {
                        // While it is away, subscribing does the waiting.
                        if connection.state() == ConnectionState::Connected {
                            self.rest_after(error.into()).await;
                        }
                        events = connection.fleet_events(FleetParams::default());
                    }
                },
                _ = connection.state_changed() => {}
            }
            if let ConnectionState::Refused { reason } = connection.state() {
                return ConnectionError::Refused(reason);
            }
            if let Some(outage) = outage(connection.state()) {
                self.tell(News::Lost(outage)).await;
            }
        }
    }

    async fn rest_after(&mut self, error: Error) {
        self.tell(News::Lost(cause_of(error))).await;
        sleep(self.delay).await;
        self.delay = LONGEST_DELAY.min(self.delay * 2);
    }

    async fn tell(&self, news: News) {
        // If this fails, the view has gone and is about to end this task.
        let _ = self.news.send((self.index, news)).await;
    }
}

/// The rows of a host now, or why there are none.
pub(super) async fn list(place: &Place) -> Result<Vec<FleetRow>, String> {
    let rows = async {
        Ok(place.connect(options(), false).await?.fleet_list(FleetListParams::default()).await?)
    };
    let late = || format!("it did not answer within {} s", LIST_WAIT.as_secs());
    Ok(timeout(LIST_WAIT, rows).await.map_err(|_| late())?.map_err(cause_of)?.sessions)
}

/// Why a machine's rows are stale, if they are.
pub(super) fn outage(state: ConnectionState) -> Option<String> {
    match state {
        ConnectionState::Reconnecting { cause } => {
            Some(cause.unwrap_or_else(|| "the connection was lost".into()))
        }
        state => status::outage(&state),
    }
}

fn cause_of(error: Error) -> String {
    match error {
        Error::Connection(ConnectionError::Unreachable(cause)) => cause,
        error => error.to_string(),
    }
}

/// ssh must not ask over the screen.
fn options() -> Options {
    let (patience, ping_interval) = (Some(PATIENCE), PATIENCE);
    Options { patience, ping_interval, may_prompt: false, ..Options::default() }
}

//! The fleet view: every session by what it needs, with the means to answer it in place.
//!
//! [`Fleet`] holds the state and does no I/O. The loop here feeds it keys and the daemon's changes,
//! carries out its requests, and draws it.

mod answer;
pub(crate) mod background;
mod board;
mod keys;
mod listing;
mod machines;
pub(crate) mod picker;
mod requests;
mod state;
mod view;
mod wording;

use std::time::Duration;

use clauded_connection::{Connection, Options};
use clauded_proto::{FleetParams, SessionId};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{sleep, timeout};

use self::board::Board;
use self::machines::{Machines, News, OWN};
use self::state::Fleet;
use crate::error::{Error, Result};
use crate::fullscreen::{self, Fullscreen, Input};
use crate::host::Place;
use crate::{chat, daemon, output};

/// Keeps ages and countdowns current, and lets the rows move once the keys rest.
const CLOCK_TICK: Duration = Duration::from_millis(250);
/// How long a prompt or an answer that is still on its way may hold up the exit.
const EXIT_WAIT: Duration = Duration::from_secs(5);

/// A session to attach to.
pub(crate) struct Chosen {
    pub session_id: SessionId,
    /// Its machine, unless that is the one that the caller is connected to.
    pub elsewhere: Option<Place>,
}

/// Shows the fleet until the user picks a session to attach to. `None` if they leave instead, also
/// by a signal. The cursor starts on the most pressing session, and `current` is marked. Nothing else
/// may read the terminal meanwhile, and it is given back as it was.
pub(crate) async fn run(
    connection: &Connection,
    current: Option<&SessionId>,
) -> Result<Option<Chosen>> {
    let others = Place::others()?;
    let places = [Place::current()].into_iter().chain(others.iter().cloned());
    let names =
        places.map(|place| (place.name().to_owned(), !others.is_empty() && !place.is_local()));
    let mut fleet = Fleet::new(Board::of(names), daemon::working_directory()?, current.cloned());
    let mut machines = Machines::follow(connection, &others);
    let mut screen = Fullscreen::enter()?;
    let (mut events, mut states) =
        (connection.fleet_events(FleetParams::default()), connection.clone());
    let (mut actions, mut looks) = (FuturesUnordered::new(), FuturesUnordered::new());
    let chosen = loop {
        let due = fleet.take_actions();
        fleet.settle();
        if screen.draw(|size| view::draw(&mut fleet, size)).is_err() {
            break Ok(None);
        }
        if std::mem::take(&mut fleet.rings) {
            screen.ring();
        }
        for (machine, action) in due {
            actions.extend(machines.connection(machine).map(|connection| async move {
                (machine, requests::act(&connection, action).await)
            }));
        }
        for (machine, look) in fleet.looks() {
            looks.extend(machines.connection(machine).map(|connection| async move {
                (machine, requests::look(&connection, look).await)
            }));
        }
        if let Some(chosen) = fleet.leaving.take() {
            break Ok(chosen.map(|session_id| {
                let other =
                    fleet.board.machine_of(&session_id).and_then(|it| it.checked_sub(OWN + 1));
                Chosen { session_id, elsewhere: other.map(|index| others[index].clone()) }
            }));
        }
        tokio::select! {
            biased;
            input = screen.input() => match input {
                Input::Key(key) => fleet.on_key(key),
                Input::Paste(text) => fleet.on_paste(&text),
                Input::Redraw => {}
                Input::Quit => break Ok(None),
            },
            Some((machine, outcome)) = actions.next() => fleet.on_outcome(machine, outcome),
            Some((machine, sight)) = looks.next() => fleet.on_sight(machine, sight),
            state = states.state_changed() => fleet.on_connection(state),
            Some(event) = events.next() => match event {
                Ok(event) => fleet.on_event(OWN, event),
                Err(error) => break Err(Error::from(error)),
            },
            Some((machine, news)) = machines.next() => match news {
                News::Reached(_) => {}
                News::Event(event) => fleet.on_event(machine, event),
                News::Lost(outage) => fleet.board.set_outage(machine, Some(outage)),
            },
            () = sleep(CLOCK_TICK) => {}
        }
    };
    screen.leave().await;
    while let Ok(Some((machine, outcome))) = timeout(EXIT_WAIT, actions.next()).await {
        outcome.failure().into_iter().for_each(output::note);
        fleet.on_outcome(machine, outcome);
    }
    fleet.unsent().for_each(|text| output::note(format!("not sent: {text}")));
    chosen
}

/// `claudectl agents`. Without a terminal it prints the rows once.
pub(crate) async fn command(json: bool) -> Result<()> {
    if json || !fullscreen::is_possible() {
        return listing::print(json).await;
    }
    let connection = daemon::connect_with(Options { patience: None, ..Options::default() }).await?;
    let Some(chosen) = run(&connection, None).await? else { return Ok(()) };
    drop(connection);
    chosen.elsewhere.into_iter().for_each(Place::visit);
    chat::attach(Some(chosen.session_id.to_string())).await
}

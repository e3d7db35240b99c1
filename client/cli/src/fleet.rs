//! The fleet view: every session by what it needs, with the means to answer it in place.
//!
//! [`Fleet`] holds the state and does no I/O. The loop here feeds it keys and the daemon's changes,
//! carries out its requests, and draws it.

mod answer;
pub(crate) mod background;
mod board;
mod keys;
pub(crate) mod picker;
mod requests;
mod state;
mod view;
mod wording;

use std::time::Duration;

use clauded_connection::{Connection, Options};
use clauded_proto::{ApiClient, FleetListParams, FleetParams, SessionId};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{sleep, timeout};

use self::state::Fleet;
use crate::error::{Error, Result};
use crate::fullscreen::{self, Fullscreen, Input};
use crate::sessions::short_id;
use crate::text::{table, units};
use crate::{chat, daemon, output};

/// Keeps ages and countdowns current, and lets the rows move once the keys rest.
const CLOCK_TICK: Duration = Duration::from_millis(250);
/// How long a prompt or an answer that is still on its way may hold up the exit.
const EXIT_WAIT: Duration = Duration::from_secs(5);

/// Shows the fleet until the user picks a session to attach to. `None` if they leave instead, also
/// by a signal. The cursor starts on the most pressing session, and `current` is marked. Nothing else
/// may read the terminal meanwhile, and it is given back as it was.
pub(crate) async fn run(
    connection: &Connection,
    current: Option<&SessionId>,
) -> Result<Option<SessionId>> {
    let mut fleet = Fleet::new(daemon::working_directory()?, current.cloned());
    let mut screen = Fullscreen::enter()?;
    let (mut events, mut states) =
        (connection.fleet_events(FleetParams::default()), connection.clone());
    let (mut actions, mut looks) = (FuturesUnordered::new(), FuturesUnordered::new());
    let chosen = loop {
        fleet.settle();
        if screen.draw(|size| view::draw(&mut fleet, size)).is_err() {
            break Ok(None);
        }
        if std::mem::take(&mut fleet.rings) {
            screen.ring();
        }
        actions.extend(fleet.actions.drain(..).map(|action| requests::act(connection, action)));
        looks.extend(fleet.looks().into_iter().map(|look| requests::look(connection, look)));
        if let Some(chosen) = fleet.leaving.take() {
            break Ok(chosen);
        }
        tokio::select! {
            biased;
            input = screen.input() => match input {
                Input::Key(key) => fleet.on_key(key),
                Input::Paste(text) => fleet.on_paste(&text),
                Input::Redraw => {}
                Input::Quit => break Ok(None),
            },
            Some(outcome) = actions.next() => fleet.on_outcome(outcome),
            Some(sight) = looks.next() => fleet.on_sight(sight),
            state = states.state_changed() => fleet.connection = state,
            Some(event) = events.next() => match event {
                Ok(event) => fleet.on_event(event),
                Err(error) => break Err(Error::from(error)),
            },
            () = sleep(CLOCK_TICK) => {}
        }
    };
    screen.leave().await;
    while let Some(outcome) = timeout(EXIT_WAIT, actions.next()).await.unwrap_or_default() {
        outcome.failure().into_iter().for_each(output::note);
    }
    chosen
}

/// `claudectl agents`. Without a terminal it prints the rows once.
pub(crate) async fn command(json: bool) -> Result<()> {
    if !json && fullscreen::is_possible() {
        let connection =
            daemon::connect_with(Options { patience: None, ..Options::default() }).await?;
        let Some(chosen) = run(&connection, None).await? else { return Ok(()) };
        drop(connection);
        return chat::attach(Some(chosen.to_string())).await;
    }
    let rows = daemon::connect().await?.fleet_list(FleetListParams::default()).await?.sessions;
    if json {
        return output::json(&rows);
    }
    let now_ms = units::now_ms();
    let cells = rows.iter().map(|row| {
        [
            short_id(&row.session_id),
            units::wire_name(row.state),
            wording::age(now_ms - row.since_ms),
            wording::place(&row.cwd),
            clauded_proto::one_line(&row.title, 40),
            wording::doing(row, None, now_ms),
        ]
    });
    let headings = ["ID", "STATE", "AGE", "PLACE", "TITLE", "NOW"];
    output::line(table::render(headings, cells, table::terminal_width()))
}

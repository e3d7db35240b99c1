//! The interactive chat. It stays inline, so finished output belongs to the terminal's scrollback.
//!
//! [`Chat`] holds the state and does no I/O. This module's loop feeds it keys and events, hands its
//! requests to a task that talks to the daemon, and puts its frames on the [`Console`].

mod attention;
mod buddy;
mod buffer;
mod chores;
mod composer;
mod console;
mod dialog;
mod draft;
mod history;
mod images;
mod keyboard;
pub(crate) mod keymap;
mod keys;
mod local;
mod lookups;
mod menu;
mod news;
mod opening;
mod pager;
mod picker;
mod requests;
mod screen;
mod state;
mod view;
mod vim;

use std::time::Duration;

use clauded_connection::{Connection, ConnectionState, Options, SessionEvents};
use clauded_proto::{
    ApiClient, DraftEvent, DraftPlace, Event, FleetEvent, FleetParams, SessionParams,
};
use crossterm::event::Event as TerminalEvent;
use futures_util::{StreamExt, stream};
use tokio::time::{Instant, sleep_until, timeout};

use self::console::Console;
use self::keyboard::ReadingHeld;
use self::requests::{Outcome, Request, Requests};
use self::state::{Chat, Leaving};
use crate::args::{Args, SessionFlags};
use crate::error::{Error, Result};
use crate::fullscreen::Size;
use crate::piped_input::Prompt;
use crate::text::theme::FAINT;
use crate::text::units::now_ms;
use crate::{daemon, output, piped_input, sessions};

/// Events are drawn this often at most. Keys are drawn at once.
const FRAME: Duration = Duration::from_millis(16);
/// How long a prompt or draft that is still on its way may hold up the exit.
const EXIT_WAIT: Duration = Duration::from_secs(10);
const EXIT_WAIT_WITHOUT_DAEMON: Duration = Duration::from_secs(2);

enum Input {
    Terminal(TerminalEvent, ReadingHeld),
    Session(Box<Event>),
    Outcome(Box<Outcome>),
    Connection(ConnectionState),
    Fleet(FleetEvent),
    Draft(DraftEvent),
    /// A frame is due.
    Tick,
    Quit,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    args.refuse_print_flags()?;
    sessions::check_flags(&args.session)?;
    open(args.session, piped_input::read_prompt(args.prompt)?).await
}

pub(crate) async fn attach(id: Option<String>) -> Result<()> {
    if !std::io::IsTerminal::is_terminal(&std::io::stdout()) {
        return Err(Error::usage("attach needs a terminal; `claudectl log` prints a transcript"));
    }
    open(SessionFlags::resuming(id), None).await
}

async fn open(mut flags: SessionFlags, first_prompt: Option<Prompt>) -> Result<()> {
    let options = Options { patience: None, ..Options::default() };
    let mut connection = daemon::connect_with(options).await?;
    let session = opening::named(&connection, &flags).await?;
    let (mut chat, mut requests) =
        opening::open(&connection, &flags, session, first_prompt).await?;
    let mut console = Console::enter()?;
    loop {
        let result = converse(connection.clone(), &mut chat, &mut requests, &mut console).await;
        wind_up(&mut chat, requests).await;
        let goes_on = matches!(chat.leaving, Some(Leaving::For(_) | Leaving::ForNew));
        if goes_on {
            chat.transcript.note(&chat.farewell().join("\n"), FAINT);
        }
        // The terminal may be gone, which is one of the ways to leave.
        let _ = console.screen.finish(chat.transcript.take_finished());
        result?;
        let session_id = match chat.leaving.clone() {
            Some(Leaving::For(session_id)) => Some(session_id),
            Some(Leaving::ForNew) => None,
            _ => break,
        };
        // That id is taken now.
        flags.session_id = None;
        let next_place = console.next_place.take();
        let next = async {
            if let Some(place) = next_place {
                place.visit();
                connection = daemon::connect_with(Options { may_prompt: false, ..options }).await?;
            }
            let session = match session_id {
                Some(session_id) => {
                    Some(connection.session_get(SessionParams { session_id }).await?)
                }
                None => None,
            };
            opening::open(&connection, &flags, session, None).await
        };
        let Some(opened) = console.wait_for(next).await else { return Ok(()) };
        (chat, requests) = opened?;
    }
    drop(console);
    chat.farewell().iter().try_for_each(output::line).or(Ok(()))
}

async fn converse(
    mut connection: Connection,
    chat: &mut Chat,
    requests: &mut Requests,
    console: &mut Console,
) -> Result<()> {
    let mut events: Option<SessionEvents> = None;
    let mut fleet = connection.fleet_events(FleetParams { limit: Some(1) }).fuse();
    // Chats that have no session yet are about to start different ones, so each keeps its own text.
    let mut drafts = stream::pending().boxed().fuse();
    let mut next_frame = Some(Instant::now());
    console.give_keymap(chat);

    while chat.leaving.is_none() {
        if let (None, Some(session_id)) = (&events, chat.session_id()) {
            drafts = connection.draft_events(DraftPlace::Session(session_id.clone())).fuse();
            events = Some(connection.session_events_after(session_id, chat.session.last_seq));
        }
        if next_frame.is_some_and(|due| due <= Instant::now()) {
            chat.do_chores(now_ms(), Size::now().width);
            if console.screen.draw(|size| view::draw(chat, size, now_ms())).is_err() {
                break;
            }
            let wait =
                chat.next_chore(now_ms()).map(|due| (due - now_ms()).try_into().unwrap_or(0));
            next_frame = wait.map(|ms| Instant::now() + Duration::from_millis(ms));
        }
        chat.requests.drain(..).for_each(|request| requests.send(request));

        let input = tokio::select! {
            biased;
            event = console.next() => {
                event.map_or(Input::Quit, |(event, held)| Input::Terminal(event, held))
            }
            Some(outcome) = requests.outcome() => Input::Outcome(outcome.into()),
            state = connection.state_changed() => Input::Connection(state),
            Some(Ok(event)) = fleet.next() => Input::Fleet(event),
            Some(Ok(event)) = drafts.next() => Input::Draft(event),
            Some(event) = async { Some(events.as_mut()?.next().await) } => {
                Input::Session(Box::new(event.ok_or(Error::SessionDeleted)??))
            }
            Some(()) = async { sleep_until(next_frame?).await; Some(()) } => Input::Tick,
        };
        let is_streamed = matches!(input, Input::Session(_) | Input::Fleet(_));
        let due = Instant::now() + if is_streamed { FRAME } else { Duration::ZERO };
        next_frame = Some(next_frame.map_or(due, |earlier| earlier.min(due)));
        match input {
            Input::Terminal(event, _held) => {
                if console.pass_on(event, chat, &connection).await.is_err() {
                    break;
                }
            }
            Input::Session(event) => chat.on_event(&event, now_ms()),
            Input::Outcome(outcome) => chat.on_outcome(*outcome, now_ms()),
            Input::Connection(state) => chat.on_connection(state),
            Input::Fleet(event) => chat.on_fleet(event),
            Input::Draft(event) => chat.chores.note_stored_text(&event.text),
            Input::Tick => {}
            Input::Quit => break,
        }
    }
    Ok(())
}

/// Stores the draft and how far the user has read, and lets what is on its way arrive.
async fn wind_up(chat: &mut Chat, mut requests: Requests) {
    chat.close_dialog();
    chat.follow_draft(now_ms());
    chat.claim_draft();
    chat.requests.push(Request::Seen(chat.session.last_seq));
    let is_connected = chat.connection == ConnectionState::Connected;
    let stored = timeout(if is_connected { EXIT_WAIT } else { EXIT_WAIT_WITHOUT_DAEMON }, async {
        // An outcome may change the draft again: a prompt comes back, or the session is created.
        catch_up(chat, &mut requests).await;
        catch_up(chat, &mut requests).await;
    });
    let is_stored = stored.await.is_ok() && !chat.chores.has_failed_to_save;
    chat.transcript.flush();
    if !is_stored {
        chat.show_unsaved();
    }
}

async fn catch_up(chat: &mut Chat, requests: &mut Requests) {
    chat.save_draft();
    let due = chat.requests.drain(..).filter(|request| !matches!(request, Request::Look(_)));
    due.chain([Request::CatchUp]).for_each(|request| requests.send(request));
    while let Some(outcome) = requests.outcome().await.filter(|it| !matches!(it, Outcome::CaughtUp))
    {
        chat.on_outcome(outcome, now_ms());
    }
}

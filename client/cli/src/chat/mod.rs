//! The interactive chat. It stays inline, so finished output belongs to the terminal's scrollback.
//!
//! [`Chat`] holds the state and does no I/O. This module's loop feeds it keys and events, hands its
//! requests to a task that talks to the daemon, and puts its frames on the [`Screen`].

mod composer;
mod dialog;
mod keys;
mod requests;
mod screen;
mod state;
mod view;

use std::time::Duration;

use clauded_connection::{Connection, ConnectionState, Options, SessionEvents};
use clauded_proto::{ApiClient, Event, EventsParams, PromptMode, Session, UpdateParams};
use crossterm::event::Event as TerminalEvent;
use futures_util::StreamExt;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout};

use self::requests::{Outcome, Requests};
use self::screen::Screen;
use self::state::Chat;
use crate::args::{Args, SessionFlags};
use crate::error::{Error, Result};
use crate::text::units::now_ms;
use crate::{daemon, output, piped_input, sessions};

/// Events that are shown on attaching.
const PAGE_EVENTS: u32 = 200;
/// Events are drawn this often at most. Keys are drawn at once.
const FRAME: Duration = Duration::from_millis(16);
const CLOCK_TICK: Duration = Duration::from_millis(500);
/// How long a prompt that is still on its way may hold up the exit.
const EXIT_WAIT: Duration = Duration::from_secs(2);

enum Input {
    Terminal(TerminalEvent),
    Session(Box<Event>),
    Outcome(Outcome),
    Connection(ConnectionState),
    /// A frame is due.
    Tick,
    Quit,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    if args.output_format.is_some() {
        return Err(Error::usage("--output-format is for --print; add -p, or leave it out"));
    }
    sessions::check_flags(&args.session)?;
    open(args.session, piped_input::read_prompt(args.prompt)?).await
}

pub(crate) async fn attach(id: Option<String>) -> Result<()> {
    if !std::io::IsTerminal::is_terminal(&std::io::stdout()) {
        return Err(Error::usage("attach needs a terminal; `claudectl log` prints a transcript"));
    }
    open(SessionFlags::resuming(id), None).await
}

async fn open(flags: SessionFlags, first_prompt: Option<String>) -> Result<()> {
    let connection = daemon::connect_with(Options { patience: None, ..Options::default() }).await?;
    let resumed = match sessions::resumed(&connection, &flags).await? {
        Some(session) => Some(apply_flags(&connection, session, &flags).await?),
        None => None,
    };
    let session_id = resumed.as_ref().map(|session| session.session_id.clone());
    let mut chat = match resumed {
        Some(session) => {
            let page = EventsParams {
                session_id: session.session_id.clone(),
                after_seq: None,
                before_seq: Some(session.last_seq + 1),
                limit: Some(PAGE_EVENTS),
            };
            Chat::attached(session, &connection.session_events(page).await?.events)
        }
        None => Chat::fresh(daemon::working_directory()?, &flags),
    };
    if let Some(text) = first_prompt {
        chat.send(text, PromptMode::Queue);
    }
    let mut requests = Requests::start(connection.clone(), &flags, session_id)?;

    let mut screen = Screen::enter().map_err(Error::io("set up the terminal"))?;
    let result = converse(connection, &mut chat, &mut requests, &mut screen).await;
    let _ = timeout(EXIT_WAIT, async {
        while let Some(outcome) = requests.finish().await {
            chat.on_outcome(outcome);
        }
    })
    .await;
    chat.transcript.flush();
    // The terminal may be gone, which is one of the ways to leave.
    let _ = screen.leave(chat.transcript.take_finished());
    result?;
    chat.farewell().iter().try_for_each(output::line).or(Ok(()))
}

/// Flags that come with `--resume` change the session, as keys in the chat would.
async fn apply_flags(
    connection: &Connection,
    session: Session,
    flags: &SessionFlags,
) -> Result<Session> {
    let allowed_tools = flags.allowed_tools().map(|mut tools| {
        tools.retain(|tool| !session.allowed_tools.contains(tool));
        [session.allowed_tools.clone(), tools].concat()
    });
    let (model, permission_mode) = (flags.model.clone(), flags.permission_mode());
    if model.is_none() && permission_mode.is_none() && allowed_tools.is_none() {
        return Ok(session);
    }
    let unchanged = UpdateParams::new(session.session_id);
    let update = UpdateParams { model, permission_mode, allowed_tools, ..unchanged };
    Ok(connection.session_update(update).await?)
}

async fn converse(
    mut connection: Connection,
    chat: &mut Chat,
    requests: &mut Requests,
    screen: &mut Screen,
) -> Result<()> {
    let listen = |kind| signal(kind).map_err(Error::io("listen for signals"));
    let mut hangup = listen(SignalKind::hangup())?;
    let mut interrupt = listen(SignalKind::interrupt())?;
    let mut terminate = listen(SignalKind::terminate())?;
    let mut quit = listen(SignalKind::quit())?;
    let mut terminal = read_terminal();
    let mut events: Option<SessionEvents> = None;
    let mut next_frame = Some(Instant::now());

    while !chat.is_leaving {
        if let (None, Some(session_id)) = (&events, chat.session_id()) {
            events = Some(connection.session_events_after(session_id, chat.session.last_seq));
        }
        chat.requests.drain(..).for_each(|request| requests.send(request));
        if next_frame.is_some_and(|due| due <= Instant::now()) {
            if screen.draw(|size| view::draw(chat, size, now_ms())).is_err() {
                break;
            }
            next_frame = chat.shows_a_clock().then(|| Instant::now() + CLOCK_TICK);
        }

        let input = tokio::select! {
            biased;
            _ = hangup.recv() => Input::Quit,
            _ = interrupt.recv() => Input::Quit,
            _ = terminate.recv() => Input::Quit,
            _ = quit.recv() => Input::Quit,
            event = terminal.recv() => event.map_or(Input::Quit, Input::Terminal),
            Some(outcome) = requests.outcome() => Input::Outcome(outcome),
            state = connection.state_changed() => Input::Connection(state),
            Some(event) = async { Some(events.as_mut()?.next().await) } => {
                Input::Session(Box::new(event.ok_or(Error::SessionDeleted)??))
            }
            Some(()) = async { sleep_until(next_frame?).await; Some(()) } => Input::Tick,
        };
        let due =
            Instant::now() + if let Input::Session(_) = input { FRAME } else { Duration::ZERO };
        next_frame = Some(next_frame.map_or(due, |earlier| earlier.min(due)));
        match input {
            Input::Terminal(TerminalEvent::Key(key)) => chat.on_key(key, now_ms()),
            Input::Terminal(TerminalEvent::Paste(text)) => chat.on_paste(&text),
            Input::Session(event) => chat.on_event(&event),
            Input::Outcome(outcome) => chat.on_outcome(outcome),
            Input::Connection(state) => chat.on_connection(state),
            Input::Terminal(_) | Input::Tick => {}
            Input::Quit => break,
        }
    }
    Ok(())
}

/// crossterm reads a closed terminal for ever. Its own event stream also reads on the caller's
/// thread, which would then never see the hang-up.
fn read_terminal() -> mpsc::Receiver<TerminalEvent> {
    let (sender, events) = mpsc::channel(1);
    std::thread::spawn(move || {
        while crossterm::event::read().is_ok_and(|event| sender.blocking_send(event).is_ok()) {}
    });
    events
}

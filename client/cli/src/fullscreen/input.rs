//! Keys and signals, read in a way that can be stopped without losing a key.

use std::io;
use std::time::Duration;

use crossterm::event::{self, Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use futures_util::future::select_all;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{mpsc, oneshot};

/// How soon the reading thread notices that it should end.
const POLL: Duration = Duration::from_millis(100);

pub(crate) enum Input {
    Key(KeyEvent),
    Paste(String),
    /// Such as a resize.
    Redraw,
    /// Ctrl+C, a signal, or the end of the terminal.
    Quit,
}

/// crossterm reads a closed terminal for ever, so it gets a thread of its own. That reads one event
/// for each request, and what is typed after the view's last key stays for whoever reads next.
pub(super) struct Inputs {
    requests: Option<std::sync::mpsc::Sender<oneshot::Sender<Event>>>,
    pending: Option<oneshot::Receiver<Event>>,
    /// Closes when the thread ends.
    alive: mpsc::Receiver<()>,
    signals: Vec<Signal>,
}

impl Inputs {
    pub(super) fn new() -> io::Result<Self> {
        let kinds = [
            SignalKind::hangup(),
            SignalKind::interrupt(),
            SignalKind::terminate(),
            SignalKind::quit(),
        ];
        let signals = kinds.into_iter().map(signal).collect::<io::Result<_>>()?;
        let (requests, asked) = std::sync::mpsc::channel::<oneshot::Sender<Event>>();
        let (living, alive) = mpsc::channel(1);
        std::thread::Builder::new().spawn(move || -> io::Result<()> {
            let _living = living;
            for answer in asked {
                while !answer.is_closed() && !event::poll(POLL)? {}
                if !answer.is_closed() {
                    let _ = answer.send(event::read()?);
                }
            }
            Ok(())
        })?;
        Ok(Self { requests: Some(requests), pending: None, alive, signals })
    }

    pub(super) async fn next(&mut self) -> Input {
        let pending = self.pending.get_or_insert_with(|| {
            let (answer, pending) = oneshot::channel();
            let _ = self.requests.as_ref().map(|requests| requests.send(answer));
            pending
        });
        let event = tokio::select! {
            _ = select_all(self.signals.iter_mut().map(|signal| Box::pin(signal.recv()))) => return Input::Quit,
            event = pending => event,
        };
        self.pending = None;
        match event {
            Ok(Event::Key(key)) if key.kind == KeyEventKind::Release => Input::Redraw,
            Ok(Event::Key(key))
                if (key.code, key.modifiers) == (KeyCode::Char('c'), KeyModifiers::CONTROL) =>
            {
                Input::Quit
            }
            Ok(Event::Key(key)) => Input::Key(key),
            Ok(Event::Paste(text)) => Input::Paste(text),
            Ok(_) => Input::Redraw,
            Err(_) => Input::Quit,
        }
    }

    pub(super) async fn stop(&mut self) {
        (self.requests, self.pending) = (None, None);
        let _ = tokio::time::timeout(POLL * 5, self.alive.recv()).await;
    }
}

//! The user's side of the chat: keys, signals, and the programs that borrow the terminal.

use std::io;
use std::time::{Duration, SystemTime};

use clauded_connection::Connection;
use clauded_proto::SessionId;
use crossterm::event::{Event, KeyCode, KeyModifiers};
use rustix::process::{Signal as Sent, kill_current_process_group};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{mpsc, oneshot};

use super::draft::expanded;
use super::images;
use super::keyboard::{self, ReadingHeld};
use super::keymap::Keymap;
use super::screen::Screen;
use super::state::{Chat, Effect, Leaving};
use crate::error::{Error, Result};
use crate::text::Paragraph;
use crate::text::theme::{ATTENTION, BAD};
use crate::text::units::now_ms;
use crate::{editor, fleet, sessions};

/// Until then, keys that are typed ahead are left for the next chat.
const QUIET_WAIT: Duration = Duration::from_secs(3);
const KEYS_TEMPLATE: &str = r#"{
  "bindings": [
    {
      "context": "Chat",
      "bindings": {}
    }
  ]
}
"#;

pub(super) struct Console {
    pub screen: Screen,
    /// The machine of the session that the user has picked, if it is another one.
    pub next_place: Option<crate::host::Place>,
    events: mpsc::Receiver<(Event, ReadingHeld)>,
    /// The first two are also what Ctrl+C and Ctrl+\ send to a guest.
    signals: [Signal; 4],
    resizes: Signal,
    /// When `keybindings.json` was written, as it was last read.
    keys_stamp: Option<SystemTime>,
}

impl Console {
    pub(super) fn enter() -> Result<Self> {
        let listen = |kind| signal(kind).map_err(Error::io("listen for signals"));
        let signals = [
            listen(SignalKind::interrupt())?,
            listen(SignalKind::quit())?,
            listen(SignalKind::hangup())?,
            listen(SignalKind::terminate())?,
        ];
        let resizes = listen(SignalKind::window_change())?;
        let screen = Screen::enter().map_err(Error::io("set up the terminal"))?;
        let events = keyboard::read().map_err(Error::io("read the terminal"))?;
        Ok(Self { screen, next_place: None, events, signals, resizes, keys_stamp: None })
    }

    /// `None` once the terminal has gone, or a signal says to leave. It is safe to cancel.
    pub(super) async fn next(&mut self) -> Option<(Event, ReadingHeld)> {
        let [interrupt, quit, hangup, terminate] = &mut self.signals;
        tokio::select! {
            biased;
            _ = interrupt.recv() => None,
            _ = quit.recv() => None,
            _ = hangup.recv() => None,
            _ = terminate.recv() => None,
            // The next frame asks for the size itself.
            _ = self.resizes.recv() => Some((Event::Resize(0, 0), oneshot::channel().0)),
            event = self.events.recv() => event,
        }
    }

    /// Waits for the daemon while no chat takes keys. `None` if the user leaves instead.
    pub(super) async fn wait_for<T>(&mut self, call: impl Future<Output = T>) -> Option<T> {
        let left = async {
            tokio::time::sleep(QUIET_WAIT).await;
            let note = Paragraph::new("waiting for the daemon; Ctrl+C leaves", ATTENTION);
            let _ = self.screen.finish(vec![note]);
            while let Some((event, _held)) = self.next().await {
                if let Event::Key(key) = event
                    && key.modifiers == KeyModifiers::CONTROL
                    && matches!(key.code, KeyCode::Char('c' | 'd'))
                {
                    break;
                }
            }
        };
        tokio::select! {
            biased;
            result = call => Some(result),
            () = left => None,
        }
    }

    pub(super) fn give_keymap(&mut self, chat: &mut Chat) {
        self.keys_stamp = keys_stamp();
        chat.take_keymap(Keymap::of_user());
    }

    /// An error means that the terminal has gone.
    pub(super) async fn pass_on(
        &mut self,
        event: Event,
        chat: &mut Chat,
        connection: &Connection,
    ) -> io::Result<()> {
        match event {
            Event::Key(key) => {
                if keys_stamp() != self.keys_stamp {
                    self.give_keymap(chat);
                }
                chat.on_key(key, now_ms());
            }
            Event::Paste(text) => chat.on_paste(&text, images::dropped(&text), now_ms()),
            Event::FocusGained | Event::FocusLost => {
                chat.attention.on_focus(event == Event::FocusGained)
            }
            Event::Resize(..) => chat.chores.want_status_line(now_ms()),
            Event::Mouse(_) => {}
        }
        let Some(effect) = chat.effect.take() else { return Ok(()) };
        if let Err(error) = self.carry_out(effect, chat, connection).await? {
            chat.transcript.note(&error.to_string(), BAD);
        }
        // A dialog that was covered has yet to be read.
        chat.dialog.iter_mut().for_each(|dialog| dialog.hide());
        chat.follow_draft(now_ms());
        Ok(())
    }

    /// The inner error is for the user to read.
    async fn carry_out(
        &mut self,
        effect: Effect,
        chat: &mut Chat,
        connection: &Connection,
    ) -> io::Result<Result<()>> {
        let current = chat.session_id();
        let mut go_to = |id: Option<SessionId>| {
            chat.leaving = id.filter(|id| *id != chat.session.session_id).map(Leaving::For);
        };
        Ok(match effect {
            Effect::Fleet => match self.lend(fleet::run(connection, current.as_ref())).await? {
                Ok(Some(fleet::Chosen { session_id, elsewhere: Some(place) })) => {
                    chat.leaving = Some(Leaving::For(session_id));
                    self.next_place = Some(place);
                    Ok(())
                }
                chosen => chosen.map(|chosen| go_to(chosen.map(|chosen| chosen.session_id))),
            },
            Effect::Resume(query) => match sessions::find(connection, &query).await {
                Ok(session) => Ok(Some(session.session_id)),
                Err(_) => self.lend(fleet::picker::pick(connection, &query)).await?,
            }
            .map(go_to),
            Effect::EditPlan(plan) => {
                chat.on_edited_plan(self.lend(editor::edit("plan", &plan)).await?);
                Ok(())
            }
            Effect::EditDraft => {
                let draft = chat.composer.draft();
                let edited = self.lend(editor::edit("prompt", &expanded(&draft))).await?;
                edited.map(|text| chat.composer.set_unfolded(text))
            }
            Effect::EditKeys => {
                let edited = self.lend(edit_keys()).await?;
                self.give_keymap(chat);
                edited
            }
            Effect::Copy(text) => Ok(self.screen.copy(&text)?),
            Effect::Clear => Ok(self.screen.clear()?),
            Effect::Suspend => {
                Ok(self.lend(async { kill_current_process_group(Sent::TSTP) }).await??)
            }
        })
    }

    async fn lend<T>(&mut self, guest: impl Future<Output = T>) -> io::Result<T> {
        let result = self.screen.lend(guest).await?;
        // A Ctrl+C or Ctrl+\ in the meantime was meant for the guest.
        self.signals[0] = signal(SignalKind::interrupt())?;
        self.signals[1] = signal(SignalKind::quit())?;
        Ok(result)
    }
}

async fn edit_keys() -> Result<()> {
    let path = Keymap::path().ok_or(clauded_proto::NoHome)?;
    if !path.exists() {
        let made = std::fs::create_dir_all(path.parent().unwrap_or(&path));
        made.and_then(|()| std::fs::write(&path, KEYS_TEMPLATE)).map_err(Error::file(&path))?;
    }
    editor::edit_file("file", &path).await
}

fn keys_stamp() -> Option<SystemTime> {
    Keymap::path()?.metadata().ok()?.modified().ok()
}

//! What the keys do in the fleet view.

use std::time::{Duration, Instant};

use clauded_proto::FleetState;
use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::answer::{Answer, Pressed};
use super::machines::OWN;
use super::requests::{Action, Start};
use super::state::{Fleet, Mode};
use crate::fullscreen::Field;
use crate::text::Paragraph;
use crate::text::theme::{ATTENTION, FAINT};

/// A key that follows stray text this closely is more of the same, and does nothing.
const TYPING_PAUSE: Duration = Duration::from_millis(1000);

pub(super) const HELP: &[(&str, &str)] = &[
    ("↑ ↓ j k", "choose a session"),
    ("Enter", "attach, or confirm a choice"),
    ("1 2 3", "choose an answer"),
    ("Tab", "add a note to it"),
    ("→ ←", "read in full, and go back"),
    ("Space", "reply"),
    ("x", "stop its turn, queue and agents"),
    ("r", "retry now, or go on"),
    ("m", "mark as read"),
    ("A", "archive"),
    ("n", "start a session"),
    ("/", "find"),
    ("Esc q", "leave; all work goes on"),
];

impl Fleet {
    pub(super) fn on_key(&mut self, key: KeyEvent) {
        (self.last_key, self.message) = (Some(Instant::now()), None);
        match (std::mem::replace(&mut self.mode, Mode::Browsing), key.code) {
            (Mode::Browsing, _) => self.browse(key),
            (Mode::Stopping(id), KeyCode::Enter) => self.actions.push(Action::Stop(id)),
            (Mode::Help | Mode::Stopping(_), code) => {
                self.last_text = code.as_char().map(|_| Instant::now())
            }
            (Mode::Placing { start, has_repository, .. }, KeyCode::Enter) => {
                self.place(start, has_repository)
            }
            (Mode::Placing { start, .. }, KeyCode::Char('h')) => self.place(start, false),
            (Mode::Placing { start, .. }, KeyCode::Esc) => {
                self.write(Mode::Starting(start.cwd), &start.prompt)
            }
            (mode @ Mode::Placing { .. }, _) => self.mode = mode,
            (Mode::Finding, KeyCode::Esc) => self.board.set_filter(String::new()),
            (_, KeyCode::Esc) => {}
            (mode, KeyCode::Enter) => self.submit(mode),
            (Mode::Starting(cwd), KeyCode::Tab) => {
                let other = self.board.selected().filter(|row| {
                    cwd == self.cwd && self.board.machine_of(&row.session_id) == Some(OWN)
                });
                let other = other.map(|row| &row.cwd);
                self.mode = Mode::Starting(other.unwrap_or(&self.cwd).clone());
            }
            (Mode::Finding, KeyCode::Up | KeyCode::Down) => {
                self.mode = Mode::Finding;
                self.board.move_by(if key.code == KeyCode::Up { -1 } else { 1 });
            }
            (mode, _) => {
                self.mode = mode;
                self.edit(|field| field.on_key(key));
            }
        }
    }

    pub(super) fn on_paste(&mut self, text: &str) {
        match self.mode {
            Mode::Finding | Mode::Replying(_) | Mode::Noting(_) | Mode::Starting(_) => {
                self.edit(|field| field.insert(text))
            }
            _ => self.take_as_stray(),
        }
    }

    fn browse(&mut self, key: KeyEvent) {
        let is_typing = self.last_text.take().is_some_and(|text| text.elapsed() < TYPING_PAUSE);
        let swallows_enter = std::mem::take(&mut self.swallows_enter);
        let has_choice = self.answer.as_ref().is_some_and(Answer::has_choice);
        match key.code {
            KeyCode::Char(_) | KeyCode::Enter
                if is_typing || !(key.modifiers - KeyModifiers::SHIFT).is_empty() =>
            {
                self.take_as_stray();
            }
            KeyCode::Char(digit @ '1'..='9') => self.choose(digit as usize - '0' as usize),
            KeyCode::Char(_) if has_choice => self.take_as_stray(),
            KeyCode::Enter if has_choice => self.confirm(),
            KeyCode::Enter if swallows_enter => {}
            KeyCode::Tab if let Some(answer) = &self.answer => {
                let (id, words) = (answer.approval.approval_id.clone(), answer.words.clone());
                self.write(Mode::Noting(id), &words);
            }
            code => {
                self.answer.iter_mut().for_each(Answer::take_choice_back);
                let only_cancels = has_choice && code == KeyCode::Esc;
                if !(only_cancels || self.steer(code) || self.act(code)) {
                    self.take_as_stray();
                }
            }
        }
    }

    /// Returns whether the key is one that moves, or changes the mode.
    fn steer(&mut self, code: KeyCode) -> bool {
        let page =
            if self.peek.is_whole { self.peek.shown.1 } else { self.visible.len() }.max(1) as isize;
        match code {
            KeyCode::Up | KeyCode::Char('k') => self.move_by(-1),
            KeyCode::Down | KeyCode::Char('j') => self.move_by(1),
            KeyCode::PageUp => self.move_by(-page),
            KeyCode::PageDown => self.move_by(page),
            KeyCode::Home => self.move_by(isize::MIN),
            KeyCode::End => self.move_by(isize::MAX),
            KeyCode::Right => self.peek.is_whole = self.board.selected().is_some(),
            KeyCode::Left | KeyCode::Esc if self.peek.is_whole => {
                (self.peek.is_whole, self.peek.scroll) = (false, None)
            }
            KeyCode::Esc if !self.board.filter().is_empty() => self.board.set_filter(String::new()),
            KeyCode::Esc | KeyCode::Char('q') => self.leaving = Some(None),
            KeyCode::Char('/') => {
                (self.mode, self.field) = (Mode::Finding, Field::with(self.board.filter()))
            }
            KeyCode::Char('n') => self.write(Mode::Starting(self.cwd.clone()), ""),
            KeyCode::Char('?') => self.mode = Mode::Help,
            code => return code == KeyCode::Left,
        }
        true
    }

    /// Returns whether the key does something to the session under the cursor.
    fn act(&mut self, code: KeyCode) -> bool {
        let Some(row) = self.board.selected() else { return false };
        let id = row.session_id.clone();
        let machine = &self.board.machines[self.board.machine_of(&id).unwrap_or(OWN)];
        match code {
            KeyCode::Enter if let Some(outage) = &machine.outage => {
                let text = super::wording::out_of_reach(&machine.name, outage);
                self.message = Some(Paragraph::new(text, ATTENTION));
            }
            KeyCode::Enter => self.leaving = Some(Some(id)),
            KeyCode::Char(' ') => self.write(Mode::Replying(id), ""),
            KeyCode::Char('x') if row.state.is_at_work() => self.mode = Mode::Stopping(id),
            KeyCode::Char('r') if row.pause.is_some() || row.delay.is_some() => {
                self.actions.push(Action::Retry(id))
            }
            KeyCode::Char('m') if row.unread => {
                self.actions.push(Action::MarkRead(id, row.last_turn_seq))
            }
            KeyCode::Char('A') if row.state > FleetState::Running => {
                let undo = format!(
                    "Archived. To undo it: {} unarchive {}",
                    crate::host::claudectl_on(&machine.name),
                    crate::sessions::short_id(&id)
                );
                self.message = Some(Paragraph::new(undo, FAINT));
                self.actions.push(Action::Archive(id));
            }
            _ => return false,
        }
        true
    }

    fn move_by(&mut self, rows: isize) {
        match self.peek.is_whole {
            true => self.peek.scroll = Some(self.peek.shown.0.saturating_add_signed(rows)),
            false => self.board.move_by(rows),
        }
    }

    fn choose(&mut self, number: usize) {
        self.swallows_enter = true;
        let Some(answer) = &mut self.answer else { return self.take_as_stray() };
        let had_choice = answer.has_choice();
        match answer.press(number) {
            Pressed::Unread => {
                self.peek.is_whole = true;
                self.message =
                    Some(Paragraph::new("Read it to its end first, then choose.", ATTENTION));
            }
            Pressed::Nothing if had_choice || answer.is_ready() => self.take_as_stray(),
            Pressed::Nothing | Pressed::Chose => {}
        }
    }

    fn confirm(&mut self) {
        let params = self.answer.as_mut().and_then(Answer::confirm);
        self.answered.extend(params.iter().map(|params| params.approval_id.clone()));
        if params.is_some() && self.board.selected().is_some_and(|row| row.approvals == 1) {
            self.board.move_to_waiting(&self.answered);
        }
        self.actions.extend(params.map(Action::Answer));
        self.peek.scroll = None;
    }

    fn take_as_stray(&mut self) {
        self.last_text = Some(Instant::now());
        self.answer.iter_mut().for_each(Answer::take_choice_back);
        self.message = Some(Paragraph::new("Typing does nothing here. ? lists the keys.", FAINT));
    }

    fn write(&mut self, mode: Mode, text: &str) {
        (self.mode, self.field) = (mode, Field::with(text));
    }

    fn edit(&mut self, change: impl FnOnce(&mut Field)) {
        change(&mut self.field);
        if let Mode::Finding = self.mode {
            self.board.set_filter(self.field.text());
        }
    }

    fn submit(&mut self, mode: Mode) {
        let text = self.field.text();
        match (mode, &mut self.answer) {
            (Mode::Noting(id), Some(answer)) if id == answer.approval.approval_id => {
                answer.words = text;
                if answer.question().is_some() {
                    self.confirm();
                }
            }
            _ if text.trim().is_empty() => {}
            (Mode::Replying(id), _) => self.actions.push(Action::Reply(id, text)),
            (Mode::Starting(cwd), _) => {
                self.actions.push(Action::Start(Start { cwd, prompt: text, in_worktree: None }))
            }
            _ => {}
        }
    }

    fn place(&mut self, start: Start, in_worktree: bool) {
        self.actions.push(Action::Start(Start { in_worktree: Some(in_worktree), ..start }));
    }
}

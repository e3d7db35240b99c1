//! What each key does in the chat.

use clauded_proto::{Decision, PauseCause, PromptMode, TimeMs};
use crossterm::event::{KeyCode, KeyEvent, KeyEventKind, KeyModifiers};

use super::dialog::Reaction;
use super::draft::plain_draft;
use super::history::Entry;
use super::keymap::{Action, Context, Key, Meaning, OF_PAGER};
use super::lookups::Lookup;
use super::pager::Pager;
use super::picker::Picker;
use super::requests::{Reading, Request, Source};
use super::state::{Chat, Effect, Leaving};

impl Chat {
    pub(super) fn on_key(&mut self, key: KeyEvent, now_ms: TimeMs) {
        if key.kind == KeyEventKind::Release {
            return;
        }
        self.attention.on_key(now_ms);
        (self.flash, self.submits_later) = (None, None);
        let vim_mode = |chat: &Self| chat.vim.as_ref().map(|vim| vim.mode(&chat.composer.buffer));
        let earlier_mode = vim_mode(self);
        if self.pager.is_some() || self.picker.is_some() {
            self.press_in_overlay(key);
        } else {
            self.press(key, now_ms);
        }
        if earlier_mode != vim_mode(self) {
            self.chores.want_status_line(now_ms);
        }
        self.follow_draft(now_ms);
    }

    /// `images` are the files that the text names, in base64.
    pub(super) fn on_paste(&mut self, text: &str, images: Option<Vec<String>>, now_ms: TimeMs) {
        (self.armed, self.key_page, self.submits_later) = (None, None, None);
        if let Some(pager) = &mut self.pager {
            pager.on_paste(text);
        } else if self.picker.is_some() {
            self.paste_in_picker(text);
        } else if !self.dialog.as_mut().is_some_and(|it| it.takes_paste(text, &mut self.composer)) {
            match images.filter(|_| !self.composer.buffer.text().starts_with('!')) {
                Some(images) => images.into_iter().for_each(|it| self.composer.attach_image(it)),
                None => self.composer.paste(text),
            }
        }
        self.follow_draft(now_ms);
    }

    /// Without a `mode`, it steers a turn that runs.
    pub(super) fn submit(&mut self, mode: Option<PromptMode>, now_ms: TimeMs) {
        if self.history.lacks.is_some() {
            self.submits_later = Some(mode);
            return self.flash("waiting for its images", now_ms);
        }
        let draft = self.composer.take_draft();
        self.vim.iter_mut().for_each(|vim| vim.is_normal = false);
        self.swap_stash(None);
        if matches!(draft.text.trim(), "" | "!") {
            return;
        }
        if self.run_local(&draft.text, now_ms) {
            return self.history.remember(Entry::new(draft.text.clone(), &draft));
        }
        // Only what was typed decides, and not what a folded paste begins with.
        let reading = match draft.text.chars().next() {
            Some('!') => Reading::Shell,
            Some('/') => Reading::Usual,
            _ if draft.attachments.is_empty() => Reading::Usual,
            _ => Reading::Verbatim,
        };
        let is_for_model = !draft.text.starts_with(['!', '/']);
        let usual = if self.session.turn.is_some() { PromptMode::Steer } else { PromptMode::Queue };
        self.send(draft, mode.unwrap_or(usual), reading);
        self.requests
            .extend((self.is_out_of_retries() && is_for_model).then_some(Request::Continue));
    }

    fn press_in_overlay(&mut self, key: KeyEvent) {
        if self.pager.as_mut().is_some_and(|pager| pager.searches_with(key)) {
            return;
        }
        let contexts = self
            .picker
            .as_ref()
            .filter(|_| self.pager.is_none())
            .map_or(OF_PAGER, Picker::contexts);
        let Meaning::Actions(actions) = self.keymap.press(key.into(), contexts) else { return };
        match (&mut self.pager, actions.into_iter().next()) {
            (Some(_), Some(Action::Dismiss)) => self.pager = None,
            (Some(pager), Some(action)) => pager.scroll(&action),
            (Some(_), None) => {}
            (None, action) => self.press_in_picker(key, action),
        }
        // A dialog that was covered has yet to be read.
        self.dialog.iter_mut().for_each(|dialog| dialog.hide());
    }

    fn press(&mut self, key: KeyEvent, now_ms: TimeMs) {
        let (armed, key_page) = (self.armed.take(), self.key_page.take());
        let showed_keys = key_page.is_some();
        let is_plain = (key.modifiers - KeyModifiers::SHIFT).is_empty();
        let contexts = [
            (self.menu.is_open(), Context::Autocomplete),
            (self.can_background(), Context::Task),
            (true, Context::Chat),
            (true, Context::Global),
        ];
        let contexts: Vec<_> =
            contexts.into_iter().filter_map(|(is_on, it)| is_on.then_some(it)).collect();
        let Meaning::Actions(actions) = self.keymap.press(key.into(), &contexts) else {
            // A key that the box was relieved of still answers.
            if !self.keymap.is_in_chord() {
                self.dialog_takes(key, now_ms);
            }
            return;
        };
        let is_for_chat = match actions.first() {
            Some(Action::Interrupt | Action::CycleMode) => true,
            // In a note it deletes, as in a draft.
            Some(Action::Exit) => !self.dialog.as_ref().is_some_and(|dialog| dialog.is_writing()),
            _ => false,
        };
        if !is_for_chat && self.dialog_takes(key, now_ms) || showed_keys && key.code == KeyCode::Esc
        {
            return;
        }
        if let (Some(vim), KeyCode::Esc) = (&mut self.vim, key.code)
            && vim.escape(&mut self.composer.buffer)
        {
            self.menu.is_dismissed = true;
            return;
        }
        let is_empty = self.composer.is_empty();
        // Esc and `o` in quick succession must open a line, and not switch to fast mode.
        let may_be_esc = key.modifiers.contains(KeyModifiers::ALT)
            && key.code.as_char().is_some()
            && !is_empty
            && self.vim.as_ref().is_some_and(|vim| !vim.is_at_rest(&self.composer.buffer));
        if !may_be_esc && actions.into_iter().any(|it| self.act(it, armed.as_ref(), now_ms)) {
            return;
        }
        match (&mut self.vim, key.code) {
            (_, KeyCode::Char('?'))
                if is_plain && is_empty && (!showed_keys || self.has_more_keys.get()) =>
            {
                self.key_page = Some(key_page.map_or(0, |page| page + 1))
            }
            // A key that follows Esc closely arrives as Alt and that key.
            (Some(vim), KeyCode::Char(letter)) if key.modifiers.contains(KeyModifiers::ALT) => {
                vim.escape(&mut self.composer.buffer);
                vim.on_char(letter, &mut self.composer.buffer);
            }
            (Some(vim), KeyCode::Char(letter)) if vim.is_normal && is_plain => match letter {
                'k' if !vim.is_in_command(&self.composer.buffer)
                    && !self.composer.buffer.before_cursor().contains('\n') =>
                {
                    self.history.show_older(&mut self.composer);
                }
                'j' if !vim.is_in_command(&self.composer.buffer)
                    && self.history.is_shown_in(&self.composer)
                    && self.composer.line_count() == 1 =>
                {
                    self.history.show_newer(&mut self.composer);
                }
                _ => vim.on_char(letter, &mut self.composer.buffer),
            },
            (Some(vim), KeyCode::Backspace) if vim.is_normal => {
                vim.on_char('h', &mut self.composer.buffer)
            }
            _ => self.composer.on_key(key),
        }
        if is_empty && self.composer.buffer.text() == "/" && self.has_looked_around {
            self.look(Lookup::Commands);
        }
    }

    /// Returns whether the action applies just now.
    fn act(&mut self, action: Action, armed: Option<&Action>, now_ms: TimeMs) -> bool {
        let (is_empty, is_second) = (self.composer.is_empty(), armed == Some(&action));
        match (&action, self.turn_in_hand().cloned()) {
            (Action::Accept, _) => self.menu.accept(&mut self.composer.buffer),
            (Action::Dismiss, _) => self.menu.is_dismissed = true,
            (Action::Next | Action::Previous, _) => self.menu.step(action == Action::Next),

            (Action::Submit, _) if self.composer.continue_line() => {}
            (Action::Submit, _) if is_empty => self.go_on(),
            // It was meant for the dialog, and would only puzzle the model.
            (Action::Submit | Action::Queue, _)
                if self.dialog.is_some()
                    && matches!(self.composer.buffer.text().as_bytes(), [b'0'..=b'9']) =>
            {
                self.composer.set_text("");
                self.flash("that was no answer; choose again", now_ms);
            }
            (Action::Submit, _) => {
                if self.menu.on_enter(&mut self.composer.buffer) {
                    self.submit(None, now_ms);
                }
            }
            (Action::Queue, Some(_)) if !is_empty => self.submit(Some(PromptMode::Queue), now_ms),
            (Action::Newline, _) => self.composer.insert("\n"),
            (Action::Older, _) => {
                if !(self.composer.move_by_row(false) || is_empty && self.take_back()) {
                    self.history.show_older(&mut self.composer);
                }
            }
            (Action::Newer, _) => {
                if !self.composer.move_by_row(true) {
                    self.history.show_newer(&mut self.composer);
                }
            }
            (Action::Undo, _) => self.composer.buffer.undo(),
            (Action::ClearInput, _) => self.clear(),
            // They would take the labels without their images.
            (Action::Stash | Action::Editor, _) if self.history.lacks.is_some() => {
                self.flash("waiting for its images", now_ms)
            }
            (Action::Stash, _) => {
                let draft = Some(self.composer.take_draft()).filter(|_| !is_empty);
                self.swap_stash(draft);
            }
            (Action::Unfold, _) => return self.composer.unfold(),
            (Action::Editor, _) => self.effect = Some(Effect::EditDraft),
            (Action::PasteImage, _) => self.look(Lookup::ClipboardImage),

            // It names the turn, so that a key that arrives late can't stop the one after it.
            (Action::Cancel, Some(prompt_id)) => {
                self.requests.push(Request::Interrupt { prompt_id })
            }
            (Action::Cancel, None) if is_second && is_empty => self.open_rewind(),
            (Action::Cancel, None) if is_second => self.clear(),
            (Action::Interrupt, _) if is_second => {
                self.cleared.take().into_iter().for_each(|draft| self.composer.put_back(draft));
                self.leaving = Some(Leaving::Detach);
            }
            (Action::Interrupt, turn) => {
                let stopped = turn.filter(|_| is_empty);
                self.requests.extend(stopped.map(|prompt_id| Request::Interrupt { prompt_id }));
                let covered = self.history.covered(&self.composer).cloned();
                self.cleared = covered.or_else(|| (!is_empty).then(|| self.composer.draft()));
                self.clear();
                self.armed = Some(action);
            }
            (Action::StopAgents, _) if is_second => {
                let agents = self.session.tasks.iter().filter(|task| task.agent_id.is_some());
                self.requests.extend(agents.map(|task| Request::StopTask(task.task_id.clone())));
            }
            (Action::Cancel | Action::StopAgents, _) => self.armed = Some(action),
            (Action::Exit, _) if is_empty => self.leaving = Some(Leaving::Detach),
            (Action::Fleet, _) if is_empty => self.effect = Some(Effect::Fleet),
            (Action::Background, _) => self.requests.push(Request::Background),
            (Action::CycleMode, _) => self.requests.push(Request::CycleMode),
            (Action::FastMode, _) => {
                let fast = Some(self.session.fast != Some(true));
                self.requests.push(Request::Tune { model: None, effort: None, fast });
            }
            (Action::Command(name), _) => {
                let text = format!("/{name}");
                if !self.run_local(&text, now_ms) {
                    self.send(plain_draft(text), PromptMode::Queue, Reading::Usual);
                }
            }

            (Action::SearchHistory, _) => self.open_history(),
            (Action::ModelPicker, _) => self.picker = Some(Picker::of_models(self)),
            (Action::Agents, _) => self.open_agents(),
            (Action::Pager, _) if self.session_id().is_some() => {
                self.pager = Some(Pager::default());
                self.look(Lookup::Transcript);
            }
            (Action::ToggleTodos, _) => {
                self.shows_checklist = !self.shows_checklist;
                self.look(Lookup::Checklist);
            }
            (Action::Redraw, _) => self.effect = Some(Effect::Clear),
            (Action::Suspend, _) => self.effect = Some(Effect::Suspend),
            #[cfg(debug_assertions)]
            (Action::Panic, _) => panic!("a key asked for it"),
            _ => return false,
        }
        true
    }

    fn dialog_takes(&mut self, key: KeyEvent, now_ms: TimeMs) -> bool {
        let Some(dialog) = &mut self.dialog else { return false };
        // With `y` and `n` bound, "1y" and "no" are still the start of a sentence.
        let is_typing = |bound: &Option<Action>| {
            Key::from(key).is_text() && (dialog.has_digits() || *bound == Some(Action::Dismiss))
        };
        let bound = self.keymap.action(key.into(), Context::Confirmation);
        let bound = bound.filter(|bound| !dialog.is_writing() && !is_typing(bound));
        let key = match bound {
            Some(Some(Action::Next)) => KeyCode::Down.into(),
            Some(Some(Action::Previous)) => KeyCode::Up.into(),
            Some(Some(Action::Accept)) if dialog.has_choice() => KeyCode::Enter.into(),
            Some(Some(Action::Dismiss)) => KeyCode::Esc.into(),
            Some(Some(Action::Note)) => KeyCode::Tab.into(),
            Some(Some(Action::Toggle)) => KeyCode::Char(' ').into(),
            Some(Some(Action::Focus)) => KeyEvent::new(KeyCode::Char('y'), KeyModifiers::CONTROL),
            // It means nothing to the dialog, which so hands the keyboard back.
            Some(None) => KeyCode::Null.into(),
            _ => key,
        };
        match dialog.on_key(key, now_ms, &mut self.composer) {
            Reaction::Ignored => return false,
            Reaction::Taken => {}
            Reaction::Answered(answer) => {
                // What the work goes by stays in view. A screen reader has had it already.
                let stays = answer.decision == Decision::Allow && !self.setup.screen_reader;
                dialog
                    .plan(&self.session.cwd)
                    .filter(|_| stays)
                    .into_iter()
                    .for_each(|it| self.transcript.insert(it));
                self.answered.extend(self.dialog.take());
                self.requests.push(Request::Answer(answer));
                self.follow_session();
            }
            Reaction::Trusted(is_trusted) => self.settle_trust(is_trusted),
            Reaction::Edit(plan) => self.effect = Some(Effect::EditPlan(plan)),
        }
        true
    }

    /// Up brings the text back, with its images.
    fn clear(&mut self) {
        self.history.keep(&self.composer);
        self.composer.set_text("");
    }

    /// For Enter in an empty box.
    fn go_on(&mut self) {
        match self.pause().map(|pause| pause.cause) {
            Some(PauseCause::KeyRefused) => self.picker = Some(Picker::for_key()),
            None if !self.is_held_up() => {}
            _ => self.requests.push(Request::Continue),
        }
    }

    /// Returns whether a prompt waits that can be taken back.
    fn take_back(&mut self) -> bool {
        let request = self.session.queue.last().and_then(|last| {
            let own = self
                .sent
                .iter()
                .find(|(id, _)| *id == last.prompt_id)
                .map(|(_, draft)| Source::Here(draft.clone()));
            let source =
                own.or_else(|| self.transcript.queued_seq(&last.prompt_id).map(Source::Stored))?;
            Some(Request::TakeBack { prompt_id: last.prompt_id.clone(), source })
        });
        request.map(|request| self.requests.push(request)).is_some()
    }
}

#[cfg(test)]
mod tests {
    use clauded_proto::Event;
    use serde_json::json;

    use super::*;
    use crate::chat::view;
    use crate::fullscreen::Size;

    const SHOWN_AT: TimeMs = 1000;
    const LATER: TimeMs = 5000;

    fn asking(draft: &str) -> Chat {
        let mut chat = Chat::fresh(&Default::default(), Default::default(), Default::default());
        chat.look_around();
        chat.requests.clear();
        chat.composer.insert(draft);
        let event = json!({
            "type": "approval.requested", "sessionId": "s", "seq": 1, "timeMs": 0, "approvalId": "a",
            "callId": "c", "toolName": "Bash", "input": {}, "summary": "", "reason": "",
            "suggestions": ["Bash(make *)"],
        });
        chat.on_event(&serde_json::from_value::<Event>(event).unwrap(), 0);
        view::draw(&mut chat, Size { width: 80, height: 24 }, SHOWN_AT);
        chat
    }

    fn press(chat: &mut Chat, keys: &str, now_ms: TimeMs) {
        for character in keys.chars() {
            let key = match character {
                '\r' => KeyCode::Enter.into(),
                '\t' => KeyCode::Tab.into(),
                '\x19' => KeyEvent::new(KeyCode::Char('y'), KeyModifiers::CONTROL),
                other => KeyCode::Char(other).into(),
            };
            chat.on_key(key, now_ms);
        }
    }

    #[track_caller]
    fn check(draft: &str, keys: &str, now_ms: TimeMs, expected: &[&str]) {
        let mut chat = asking(draft);
        press(&mut chat, keys, now_ms);
        let requests = chat.requests.iter().map(|request| match request {
            Request::Prompt { draft, .. } => format!("prompt {}", draft.text),
            Request::Answer(answer) => {
                let verb = if answer.decision == Decision::Allow { "allow" } else { "deny" };
                let details =
                    answer.remember.iter().flat_map(|saved| &saved.rules).chain(&answer.note);
                details.fold(verb.to_owned(), |text, detail| text + " " + detail)
            }
            other => format!("{other:?}"),
        });
        assert_eq!(requests.collect::<Vec<_>>(), expected);
    }

    #[test]
    fn a_choice_and_enter_answer() {
        check("", "1\r", LATER, &["allow"]);
        check("", "2\r", LATER, &[]);
        check("", "2\tquietly\r1\r", LATER, &["allow Bash(make *) quietly"]);
        check("", "2\r5\r3\r", LATER, &["deny"]);
        check("", "3\tuse make\r", LATER, &["deny use make"]);
    }

    #[test]
    fn typing_never_answers() {
        check("", "\r\r", LATER, &[]);
        check("", "1 more thing\r", LATER, &["prompt 1 more thing"]);
        check("", "7\r", LATER, &[]);
        check("", "12\r", LATER, &["prompt 12"]);
        check("", "2\r1 more thing\r", LATER, &["prompt 1 more thing"]);
        check("step ", "1\r", LATER, &["prompt step 1"]);
    }

    #[test]
    fn keys_that_follow_its_appearance_closely_are_typing_and_a_lone_number_is_no_prompt() {
        check("", "1\r", SHOWN_AT + 100, &[]);
        check("", "1\r1 more\r", SHOWN_AT + 100, &["prompt 1 more"]);
        check("", "3\tuse make\r", SHOWN_AT + 100, &["prompt use make"]);
    }

    #[test]
    fn keys_that_follow_the_pager_closely_are_typing_too() {
        let mut chat = asking("");
        chat.pager = Some(Pager::default());
        press(&mut chat, "1\rq", LATER);
        view::draw(&mut chat, Size { width: 80, height: 24 }, LATER);
        press(&mut chat, "1\r", LATER + 100);
        assert_eq!(chat.requests, []);
    }

    #[test]
    fn with_a_draft_the_dialog_needs_its_own_key_and_the_draft_survives() {
        let mut chat = asking("draft");
        press(&mut chat, "\x191\r", LATER);
        assert!(matches!(chat.requests[..], [Request::Answer(_)]));
        assert_eq!(chat.composer.take(), "draft");
    }
}

//! All that the chat knows. It does no I/O: what it wants done, it leaves for the loop to take.

use std::cell::Cell;
use std::collections::{HashMap, HashSet, VecDeque};

use clauded_connection::ConnectionState;
use clauded_proto::{
    CallId, ChatSetup, Checklist, CreateParams, Draft, EditorMode, Event, EventBody, Pause,
    PauseCause, PermissionMode, PromptId, PromptMode, Recap, Reply, RequestStatus, Session,
    SessionId, SessionStatus, TimeMs, TrustResponse, one_line,
};

use super::attention::Attention;
use super::chores::Chores;
use super::composer::Composer;
use super::dialog::Dialog;
use super::draft::expanded;
use super::history::{Entry, History};
use super::keymap::{Action, Keymap, OF_BOX};
use super::lookups::Lookup;
use super::menu::Menu;
use super::pager::Pager;
use super::picker::Picker;
use super::requests::{Reading, Request};
use super::vim::Vim;
use crate::commands::tree::Tree;
use crate::host::claudectl;
use crate::sessions::short_id;
use crate::text::theme::{ACCENT, ATTENTION, FAINT, STRONG, Theme};
use crate::text::{Paragraph, highlight, units};
use crate::transcript::{Detail, Transcript, status};

const FLASH_MS: TimeMs = 4000;
const PROBLEM_CHARS: usize = 200;
/// On attaching. Older code has scrolled away, and is not worth holding up the first screen.
const HIGHLIGHTED_EVENTS: usize = 20;

pub(super) struct Chat {
    /// Its id is empty until the first prompt has created it.
    pub session: Session,
    pub setup: ChatSetup,
    pub transcript: Transcript,
    pub connection: ConnectionState,
    pub request_status: Option<RequestStatus>,
    pub is_thinking: bool,
    /// The latest output of each running call.
    pub tails: HashMap<CallId, String>,
    pub checklist: Option<Checklist>,
    pub tree: Option<Tree>,
    /// The other sessions that need the user.
    pub others_waiting: HashSet<SessionId>,
    pub last_reply: String,
    /// What the running turn was doing when it was interrupted.
    pub stopped: String,

    pub composer: Composer,
    pub history: History,
    pub menu: Menu,
    pub vim: Option<Vim>,
    pub keymap: Keymap,
    pub stash: Option<Draft>,
    /// What the last Ctrl+C took from the box. A second one leaves, and must not lose it.
    pub cleared: Option<Draft>,
    /// Enter came before the images of a recalled prompt. The inner part is as `submit` takes it.
    pub submits_later: Option<Option<PromptMode>>,
    /// The last key's action, if doing it twice means more.
    pub armed: Option<Action>,
    /// Prompts that the daemon has not acknowledged, the oldest first.
    pub unsent: VecDeque<Draft>,
    /// Our prompts that no event has shown to begin or end yet, the oldest first.
    pub unstarted: Vec<PromptId>,
    /// The latest ones with attachments, in case they are taken back.
    pub sent: VecDeque<(PromptId, Draft)>,

    pub dialog: Option<Dialog>,
    /// Dialogs that we have answered, and the daemon has not yet reported as resolved.
    pub answered: Vec<Dialog>,
    pub picker: Option<Picker>,
    pub pager: Option<Pager>,
    pub shows_checklist: bool,
    /// Of the list of keys, while that is shown.
    pub key_page: Option<usize>,
    /// Set as that list is laid out.
    pub has_more_keys: Cell<bool>,
    pub status_line: Vec<Paragraph>,
    /// A passing word in the footer, and until when.
    pub flash: Option<(String, TimeMs)>,
    /// The companion's.
    pub remark: &'static str,
    /// In plain mode, what was last said about each part of the screen.
    pub announced: Vec<Vec<String>>,
    pub attention: Attention,
    pub chores: Chores,

    pub requests: Vec<Request>,
    pub effect: Option<Effect>,
    pub leaving: Option<Leaving>,
    /// The session is being closed, and the chat leaves once it is.
    pub is_ending: bool,
    /// Keeps a key that does not help from being sent, or asked for, again and again.
    pub has_offered_key: bool,
    pub has_looked_around: bool,
    /// Prompts that wait for the question of trust, since its answer decides how they run.
    held: Vec<Request>,
    /// The last mode other than plan mode, if we have seen it.
    earlier_mode: Option<PermissionMode>,
    /// Whatever the settings say.
    is_plain: bool,
}

/// What the first screen needs of this machine.
#[derive(Default)]
pub(super) struct Launch {
    pub keymap: Keymap,
    pub is_plain: bool,
}

/// What a key wants of the terminal itself.
pub(super) enum Effect {
    EditPlan(String),
    EditDraft,
    EditKeys,
    Copy(String),
    Clear,
    Suspend,
    Fleet,
    /// With the start of an id, or else with words for the picker.
    Resume(String),
}

#[derive(Clone, PartialEq)]
pub(super) enum Leaving {
    Detach,
    Ended,
    For(SessionId),
    ForNew,
}

impl Chat {
    pub(super) fn fresh(create: &CreateParams, setup: ChatSetup, launch: Launch) -> Self {
        let session = Session {
            cwd: create.cwd.clone(),
            model: setup.model.clone(),
            permission_mode: setup.permission_mode,
            effort: create.effort,
            fast: create.fast,
            ..Session::new("".into())
        };
        let mut chat = Self::new(session, setup, launch);
        chat.earlier_mode = Some(PermissionMode::Default);
        chat.note_mode(chat.session.permission_mode);
        chat.introduce(concat!("claudectl ", env!("CARGO_PKG_VERSION")).to_owned());
        chat
    }

    /// `page` holds the last events that `session` includes.
    pub(super) fn attached(
        session: Session,
        setup: ChatSetup,
        launch: Launch,
        page: &[Event],
        recap: &Recap,
    ) -> Self {
        let id = short_id(&session.session_id);
        let mut chat = Self::new(session, setup, launch);
        chat.introduce(format!("{id} {}", chat.session.title));
        if page.first().is_some_and(|event| event.seq > Some(1)) {
            chat.transcript
                .note(&format!("… `{} log {id}` has what came before", claudectl()), FAINT);
        }
        let highlights = highlight::switch(false);
        for (index, event) in page.iter().enumerate() {
            highlight::switch(highlights && index + HIGHLIGHTED_EVENTS >= page.len());
            if has_news(recap) && recap.seen_seq > 0 && event.seq == Some(recap.seen_seq + 1) {
                chat.transcript.insert([Paragraph::new("you left here", FAINT).lead("── ", FAINT)]);
            }
            chat.transcript.apply(event);
            match &event.body {
                EventBody::SessionCreated { permission_mode, .. } => {
                    chat.note_mode(*permission_mode)
                }
                EventBody::SessionUpdated(changes) => {
                    changes.permission_mode.into_iter().for_each(|mode| chat.note_mode(mode));
                }
                EventBody::ReplyCompleted(reply) => chat.note_reply(reply),
                _ => {}
            }
        }
        highlight::switch(highlights);
        match recap.last_seq < chat.session.last_seq {
            true => chat.look(Lookup::Recap),
            false => chat.sum_up(recap),
        }
        chat.follow_session();
        chat
    }

    pub(super) fn sum_up(&mut self, recap: &Recap) {
        if has_news(recap) {
            self.transcript.insert([Paragraph::new(summary(recap), ACCENT).lead("── ", FAINT)]);
        }
    }

    /// Asks for the session's own settings and commands, once. The daemon must replay the log of a
    /// resting session for those, so they wait until the user does more than read.
    pub(super) fn look_around(&mut self) {
        if !std::mem::replace(&mut self.has_looked_around, true) {
            self.look(Lookup::Commands);
            if self.session_id().is_some() {
                self.look(Lookup::Setup);
            }
        }
    }

    pub(super) fn swap_stash(&mut self, draft: Option<Draft>) {
        self.chores.stash_is_due |= draft.is_some() || self.stash.is_some();
        if let Some(stashed) = std::mem::replace(&mut self.stash, draft) {
            self.composer.put_back(stashed);
        }
    }

    pub(super) fn session_id(&self) -> Option<SessionId> {
        Some(self.session.session_id.clone()).filter(|id| !id.as_str().is_empty())
    }

    /// The turn that runs, or else the one that we have just asked for.
    pub(super) fn turn_in_hand(&self) -> Option<&PromptId> {
        let running = self.session.turn.as_ref().map(|turn| &turn.prompt_id);
        running.or(self.unstarted.first().filter(|_| !self.asks_for_trust()))
    }

    pub(super) fn pause(&self) -> Option<&Pause> {
        self.session.turn.as_ref()?.pause.as_ref()
    }

    /// Whether the request waits for something that trying now, or another model, may get past.
    pub(super) fn is_held_up(&self) -> bool {
        let is_delay = |request| {
            status::delay(request, 0).is_some()
                && !matches!(request, &RequestStatus::Consulting { .. })
        };
        self.session.turn.is_some() && self.request_status.as_ref().is_some_and(is_delay)
    }

    pub(super) fn is_out_of_retries(&self) -> bool {
        self.pause().is_some_and(|pause| pause.cause == PauseCause::RetriesUsedUp)
    }

    pub(super) fn can_background(&self) -> bool {
        let mut calls = self.session.turn.iter().flat_map(|turn| &turn.calls);
        calls.any(|call| matches!(&*call.name, "Bash" | "Agent"))
    }

    /// Whether the screen changes with time alone.
    pub(super) fn shows_a_clock(&self) -> bool {
        self.session.turn.is_some()
            && self.pause().is_none()
            && self.dialog.is_none()
            && self.connection == ConnectionState::Connected
    }

    pub(super) fn look(&mut self, lookup: Lookup) {
        self.requests.push(Request::Look(lookup));
    }

    pub(super) fn flash(&mut self, text: &str, now_ms: TimeMs) {
        self.flash = Some((text.to_owned(), now_ms + FLASH_MS));
    }

    pub(super) fn send(&mut self, draft: Draft, mode: PromptMode, reading: Reading) {
        self.history.remember(Entry::new(reading.for_history(&draft), &draft));
        self.requests
            .extend((self.session.status == SessionStatus::Closed).then_some(Request::Unshape));
        self.unsent.push_back(draft.clone());
        let prompt_id = PromptId::from(uuid::Uuid::new_v4().to_string());
        self.unstarted.push(prompt_id.clone());
        let queue = if self.asks_for_trust() { &mut self.held } else { &mut self.requests };
        queue.push(Request::Prompt { prompt_id, draft, mode, reading });
    }

    /// What the settings say now. Only a change there undoes what was chosen here.
    pub(super) fn take_setup(&mut self, setup: ChatSetup) {
        if setup.editor_mode != self.setup.editor_mode {
            self.vim =
                (setup.editor_mode == EditorMode::Vim).then(|| self.vim.take().unwrap_or_default());
        }
        if self.picker.is_none() {
            Theme::named(setup.theme.as_deref().unwrap_or_default()).apply();
        }
        self.setup = ChatSetup { screen_reader: setup.screen_reader || self.is_plain, ..setup };
        highlight::switch(self.setup.highlights_syntax && !self.setup.screen_reader);
        self.status_line.retain(|_| self.setup.status_line.is_some());
        self.chores.want_status_line(0);
    }

    pub(super) fn take_keymap(&mut self, keymap: Keymap) {
        if let Some(first) = keymap.problems.first() {
            let more =
                if keymap.problems.len() > 1 { "; `claudectl keys` names the rest" } else { "" };
            self.transcript.note(
                &format!("keybindings.json: {}{more}", one_line(first, PROBLEM_CHARS)),
                ATTENTION,
            );
        }
        self.transcript.pager_key = keymap.label(&Action::Pager, OF_BOX);
        self.keymap = keymap;
    }

    /// Comes before any approval that waits.
    pub(super) fn ask_for_trust(&mut self, trust: TrustResponse) {
        self.dialog = Some(Dialog::for_trust(trust));
    }

    pub(super) fn asks_for_trust(&self) -> bool {
        self.dialog.as_ref().is_some_and(|dialog| dialog.id().is_none())
    }

    pub(super) fn settle_trust(&mut self, is_trusted: bool) {
        self.dialog = None;
        if is_trusted {
            self.requests.push(Request::Trust(self.session.first_cwd().clone()));
        } else {
            self.transcript.note("Not trusted. `claudectl trust` changes that.", FAINT);
        }
        self.requests.append(&mut self.held);
        self.follow_session();
    }

    /// Keeps the dialog on the oldest approval that waits, and sees to a key that is missing.
    pub(super) fn follow_session(&mut self) {
        self.note_mode(self.session.permission_mode);
        let approvals = &self.session.approvals;
        self.answered
            .retain(|dialog| approvals.iter().any(|next| dialog.is_for(&next.approval_id)));
        let is_answered = |id| self.answered.iter().any(|dialog| dialog.is_for(id));
        let waiting = approvals.iter().find(|next| !is_answered(&next.approval_id));
        let shown = self.dialog.as_ref().and_then(Dialog::id);
        if !self.asks_for_trust() && shown != waiting.map(|approval| &approval.approval_id) {
            let next = waiting.map(|it| Dialog::new(it.clone(), &self.session, self.earlier_mode));
            self.close_dialog();
            self.dialog = next;
        }
        let cause = self.pause().map(|pause| pause.cause);
        if cause == Some(PauseCause::KeyNeeded)
            && !std::mem::replace(&mut self.has_offered_key, true)
        {
            self.requests.push(Request::Continue);
        }
        self.picker.take_if(|picker| picker.is_for_key() && cause != Some(PauseCause::KeyRefused));
    }

    /// What was written in it goes to the box.
    pub(super) fn close_dialog(&mut self) {
        if let Some(words) = self.dialog.take().map(|it| it.words()).filter(|it| !it.is_empty()) {
            self.composer.append_words(words);
        }
    }

    pub(super) fn note_reply(&mut self, reply: &Reply) {
        if !reply.text().is_empty() {
            reply.update_answer(&mut self.last_reply);
        }
    }

    /// What to print after leaving.
    pub(super) fn farewell(&self) -> Vec<String> {
        let unsent = self
            .unsent
            .iter()
            .map(|draft| format!("This may not have been sent: {}", expanded(draft)));
        let mut lines: Vec<_> = unsent.collect();
        let Some(id) = self.session_id().as_ref().map(short_id) else { return lines };
        let claudectl = claudectl();
        match (&self.leaving, &self.session.turn, self.session.tasks.len()) {
            (Some(Leaving::Ended), ..) => {
                lines.push("The session has ended. A prompt opens it again.".to_owned())
            }
            (_, Some(_), _) => lines.extend([
                "The turn goes on.".to_owned(),
                format!("Stop it:   {claudectl} interrupt {id}"),
            ]),
            (_, None, 0) => {}
            (_, None, tasks) => lines.extend([
                format!("In the background: {}.", units::count(tasks, "task")),
                format!("End all:   {claudectl} close {id}"),
            ]),
        }
        lines.push(format!("Come back: {claudectl} attach {id}"));
        lines
    }

    fn new(session: Session, setup: ChatSetup, launch: Launch) -> Self {
        let mut chat = Self {
            session,
            setup: ChatSetup::default(),
            transcript: Transcript::new(Detail::Folded),
            connection: ConnectionState::Connected,
            request_status: None,
            is_thinking: false,
            tails: HashMap::new(),
            checklist: None,
            tree: None,
            others_waiting: HashSet::new(),
            last_reply: String::new(),
            stopped: String::new(),
            composer: Composer::default(),
            history: History::default(),
            menu: Menu::default(),
            vim: None,
            keymap: Keymap::default(),
            stash: None,
            cleared: None,
            submits_later: None,
            armed: None,
            unsent: VecDeque::new(),
            unstarted: Vec::new(),
            sent: VecDeque::new(),
            dialog: None,
            answered: Vec::new(),
            picker: None,
            pager: None,
            shows_checklist: false,
            key_page: None,
            has_more_keys: Cell::default(),
            status_line: Vec::new(),
            flash: None,
            remark: "",
            announced: Vec::new(),
            attention: Attention::default(),
            chores: Chores::default(),
            requests: Vec::new(),
            effect: None,
            leaving: None,
            is_ending: false,
            has_offered_key: false,
            held: Vec::new(),
            earlier_mode: None,
            is_plain: launch.is_plain,
            has_looked_around: false,
        };
        chat.transcript.pager_key = launch.keymap.label(&Action::Pager, OF_BOX);
        chat.take_setup(setup);
        chat
    }

    fn note_mode(&mut self, mode: PermissionMode) {
        if mode != PermissionMode::Plan {
            self.earlier_mode = Some(mode);
        }
    }

    fn introduce(&mut self, name: String) {
        let host =
            crate::host::chosen().map(|host| format!(" on {}", host.name)).unwrap_or_default();
        let place = format!(" in {}{host}", units::directory(&self.session.cwd));
        self.transcript.insert([Paragraph::new(name, STRONG).then(place, FAINT)]);
    }
}

fn has_news(recap: &Recap) -> bool {
    recap.turns > 0 || recap.file_count > 0 || recap.failures > 0
}

fn summary(recap: &Recap) -> String {
    let counts = [
        (recap.turns as usize, "turn"),
        (recap.file_count, "file"),
        (recap.failures as usize, "failure"),
    ];
    let counts = counts
        .into_iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, noun)| units::count(count, noun));
    let facts: Vec<_> = counts.chain([units::cost(recap.cost_usd)]).collect();
    let since = if recap.seen_seq > 0 { "since you left" } else { "so far" };
    format!("{since}, {}: {}", units::duration(recap.away_ms), facts.join(", "))
}

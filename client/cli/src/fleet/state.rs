//! All that the fleet view knows, and how the daemon's news changes it.

use std::collections::{HashMap, HashSet, VecDeque};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use clauded_connection::ConnectionState;
use clauded_proto::{AnswerParams, ApprovalId, FleetEvent, FleetRow, Recap, SessionId};

use super::answer::Answer;
use super::board::{Board, Machine};
use super::machines::{self, OWN};
use super::requests::{Action, Done, Look, Outcome, Sight, Start};
use super::wording;
use crate::fullscreen::Field;
use crate::text::Paragraph;
use crate::text::theme::{ATTENTION, BAD};

/// Rows keep their places for this long after a key.
const STILL_TIME: Duration = Duration::from_secs(2);
/// A session at work changes its transcript without changing its row.
const TAIL_REFRESH: Duration = Duration::from_secs(1);

pub(super) struct Fleet {
    pub board: Board,
    pub cwd: PathBuf,
    /// The session whose chat the user came from.
    pub current: Option<SessionId>,
    pub mode: Mode,
    pub field: Field,
    /// For the session under the cursor.
    pub answer: Option<Answer>,
    /// Approvals that we have answered, and that their rows still show.
    pub answered: HashSet<ApprovalId>,
    /// What came back from the daemon, and waits until the user is not writing or choosing.
    returned: VecDeque<Returned>,
    pub peek: Peek,
    /// Each with the end of the turn that it was asked for.
    recaps: HashMap<SessionId, (u64, Option<Recap>)>,
    /// The first line of the list that is shown, and the sessions from there.
    pub top: usize,
    pub visible: Vec<SessionId>,
    /// Stands in for the hints until the next key.
    pub message: Option<Paragraph>,
    pub connection: ConnectionState,
    pub last_key: Option<Instant>,
    /// When a key came that could be part of a sentence.
    pub last_text: Option<Instant>,
    /// Enter was meant for a choice, which may be gone by now, and so must not attach.
    pub swallows_enter: bool,
    pub actions: Vec<Action>,
    pub rings: bool,
    pub leaving: Option<Option<SessionId>>,
}

/// What the keys go to.
pub(super) enum Mode {
    Browsing,
    Help,
    Finding,
    Replying(SessionId),
    /// A note, or an answer in the user's own words.
    Noting(ApprovalId),
    Starting(PathBuf),
    /// The session with this title is at work where the new one would be.
    Placing {
        start: Start,
        other: String,
        has_repository: bool,
    },
    Stopping(SessionId),
}

struct Returned {
    mode: Mode,
    text: String,
    /// Why it came back.
    message: Option<Paragraph>,
}

/// The lower part of the screen, about the session under the cursor.
#[derive(Default)]
pub(super) struct Peek {
    /// It takes the list's room too, and the arrows scroll it.
    pub is_whole: bool,
    /// The first row that is shown. `None` is the start of an approval, and the end of a transcript.
    pub scroll: Option<usize>,
    /// Where the last frame began, and how many rows it had.
    pub shown: (usize, usize),
    pub tail: Vec<Paragraph>,
    session: Option<SessionId>,
    /// The row for which the tail was last asked for, and when.
    asked: Option<(FleetRow, Instant)>,
    /// The machines that have yet to answer for a tail. A slow one must not hold up the others.
    on_its_way: HashSet<usize>,
}

impl Fleet {
    pub(super) fn new(board: Board, cwd: PathBuf, current: Option<SessionId>) -> Self {
        Self {
            board,
            cwd,
            current,
            mode: Mode::Browsing,
            field: Field::default(),
            answer: None,
            answered: HashSet::new(),
            returned: VecDeque::new(),
            peek: Peek::default(),
            recaps: HashMap::new(),
            top: 0,
            visible: Vec::new(),
            message: None,
            connection: ConnectionState::Connected,
            last_key: None,
            last_text: None,
            swallows_enter: false,
            actions: Vec::new(),
            rings: false,
            leaving: None,
        }
    }

    pub(super) fn on_event(&mut self, machine: usize, event: FleetEvent) {
        let is_reset = event.reset;
        self.rings |= self.board.apply(machine, event);
        // Machines answer in any order, and until a key is pressed the cursor is for what presses most.
        if is_reset && self.last_key.is_none() {
            self.board.arrange();
            self.board.move_to_first();
        }
        self.answered.retain(|id| self.board.rows().any(|row| asks(row, id)));
        self.recaps.retain(|id, _| self.board.row(id).is_some_and(|row| row.unread));
    }

    pub(super) fn on_connection(&mut self, state: ConnectionState) {
        // With one machine, the heading says it all.
        if let Some(outage) =
            machines::outage(state.clone()).filter(|_| self.board.machines.len() > 1)
        {
            self.board.set_outage(OWN, Some(outage));
        }
        self.connection = state;
    }

    /// Takes the actions that can be carried out now, each with its machine.
    pub(super) fn take_actions(&mut self) -> Vec<(usize, Action)> {
        let mut due = Vec::new();
        for action in std::mem::take(&mut self.actions) {
            let machine = self.machine_for(&action);
            match &self.board.machines[machine] {
                Machine { name, outage: Some(outage), .. } => {
                    self.message = Some(Paragraph::new(wording::out_of_reach(name, outage), BAD));
                    self.offer_again(action);
                }
                _ => due.push((machine, action)),
            }
        }
        due
    }

    fn machine_for(&self, action: &Action) -> usize {
        let id = match action {
            Action::Answer(params) => {
                let asker = self.board.rows().find(|row| asks(row, &params.approval_id));
                asker.map(|row| &row.session_id)
            }
            Action::Reply(id, _)
            | Action::Stop(id)
            | Action::Retry(id)
            | Action::MarkRead(id, _)
            | Action::Archive(id) => Some(id),
            Action::Start(_) => None,
        };
        id.and_then(|id| self.board.machine_of(id)).unwrap_or(OWN)
    }

    /// Before each frame: lets the rows move unless the user is at them, and follows the cursor.
    pub(super) fn settle(&mut self) {
        let is_free = matches!(self.mode, Mode::Browsing)
            && !self.answer.as_ref().is_some_and(Answer::has_choice);
        if is_free {
            self.board.move_to_awaited();
            if let Some(Returned { mode, text, message }) = self.returned.pop_front() {
                (self.mode, self.field, self.message) = (mode, Field::with(&text), message);
            }
        }
        if self.board.lines.is_empty()
            || is_free && self.last_key.is_none_or(|key| key.elapsed() > STILL_TIME)
        {
            self.board.arrange();
        }
        let row = self.board.selected();
        let (id, approval) =
            (row.map(|row| &row.session_id), row.and_then(|row| row.approval.as_ref()));
        let approval = approval.filter(|_| id.is_some_and(|id| self.board.outage_of(id).is_none()));
        if self.peek.session.as_ref() != id {
            let on_its_way = std::mem::take(&mut self.peek.on_its_way);
            self.peek = Peek { session: id.cloned(), on_its_way, ..Peek::default() };
        }
        if self.answer.as_ref().map(|it| &it.approval.approval_id)
            != approval.map(|it| &it.approval_id)
        {
            let earlier = std::mem::replace(&mut self.answer, approval.cloned().map(Answer::new));
            (self.peek.scroll, self.peek.is_whole) = (None, false);
            if matches!(self.mode, Mode::Noting(_)) || earlier.is_some_and(|it| it.has_choice()) {
                self.message =
                    Some(Paragraph::new("That no longer waits for an answer.", ATTENTION));
            }
        }
    }

    /// What the last frame lacked, each with its machine.
    pub(super) fn looks(&mut self) -> Vec<(usize, Look)> {
        let mut looks = Vec::new();
        let in_reach = |row: &FleetRow| {
            let machine = self.board.machine_of(&row.session_id)?;
            self.board.machines[machine].outage.is_none().then_some(machine)
        };
        let shown = self.visible.iter().filter_map(|id| self.board.row(id));
        for row in shown.filter(|row| row.unread && !row.state.is_at_work()) {
            if let Some(machine) = in_reach(row)
                && self.recaps.get(&row.session_id).is_none_or(|(seq, _)| *seq != row.last_turn_seq)
            {
                self.recaps.insert(row.session_id.clone(), (row.last_turn_seq, None));
                looks.push((machine, Look::Recap(row.session_id.clone())));
            }
        }
        if let Some(row) = self.board.selected().filter(|row| row.approval.is_none())
            && let Some(machine) = in_reach(row)
        {
            let is_old = |(asked, at): &(FleetRow, Instant)| {
                asked != row || row.state.is_at_work() && at.elapsed() > TAIL_REFRESH
            };
            if self.peek.asked.as_ref().is_none_or(is_old) && self.peek.on_its_way.insert(machine) {
                self.peek.asked = Some((row.clone(), Instant::now()));
                looks.push((machine, Look::Tail(row.session_id.clone())));
            }
        }
        looks
    }

    pub(super) fn recap(&self, row: &FleetRow) -> Option<&Recap> {
        self.recaps.get(&row.session_id).filter(|_| !row.state.is_at_work())?.1.as_ref()
    }

    pub(super) fn on_sight(&mut self, machine: usize, sight: Sight) {
        match sight {
            Sight::Tail(id, tail) => {
                self.peek.on_its_way.remove(&machine);
                if self.peek.session == Some(id) {
                    self.peek.tail = tail;
                }
            }
            Sight::Recap(id, recap) => {
                drop(self.recaps.entry(id).and_modify(|known| known.1 = recap))
            }
        }
    }

    pub(super) fn on_outcome(&mut self, machine: usize, Outcome { action, result }: Outcome) {
        match (result, action) {
            (Ok(Done::Started(id, notices)), _) => {
                self.board.await_row(id);
                self.message = notices.first().map(|notice| Paragraph::new(notice, ATTENTION));
            }
            (Ok(Done::CheckoutInUse(other)), Action::Start(start)) => {
                let has_repository = crate::checkout::root_of(&start.cwd).is_some();
                let text = start.prompt.clone();
                let mode = Mode::Placing { start, other, has_repository };
                self.returned.push_back(Returned { mode, text, message: None });
            }
            (Ok(_), _) => {}
            (Err(error), action) => {
                let text = match &self.board.machines[machine] {
                    Machine { name, is_named_in_rows: true, .. } => format!("{name}: {error}"),
                    _ => error.to_string(),
                };
                self.message = Some(Paragraph::new(text, BAD));
                self.offer_again(action);
            }
        }
    }

    /// What the user wrote is not lost with a refusal.
    fn offer_again(&mut self, action: Action) {
        let (mode, text) = match action {
            Action::Answer(params) => {
                self.answered.remove(&params.approval_id);
                let is_shown = self.is_answering(&params);
                return self.answer.iter_mut().for_each(|answer| answer.is_sent &= !is_shown);
            }
            Action::Reply(id, text) => (Mode::Replying(id), text),
            Action::Start(start) => (Mode::Starting(start.cwd), start.prompt),
            _ => return,
        };
        self.returned.push_back(Returned { mode, text, message: self.message.clone() });
    }

    /// For when the view has gone: the prompts that were being written, or had come back.
    pub(super) fn unsent(self) -> impl Iterator<Item = String> {
        let open = match self.mode {
            Mode::Replying(_) | Mode::Starting(_) => Some(self.field.text()),
            Mode::Placing { start, .. } => Some(start.prompt),
            _ => None,
        };
        let all = open.into_iter().chain(self.returned.into_iter().map(|it| it.text));
        all.filter(|text| !text.trim().is_empty())
    }

    fn is_answering(&self, params: &AnswerParams) -> bool {
        self.answer.as_ref().is_some_and(|answer| answer.approval.approval_id == params.approval_id)
    }
}

fn asks(row: &FleetRow, id: &ApprovalId) -> bool {
    row.approval.as_ref().is_some_and(|approval| approval.approval_id == *id)
}

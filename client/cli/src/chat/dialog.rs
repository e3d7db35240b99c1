//! Answering a permission, a plan, a question, or whether to trust the project.
//!
//! Typing never answers. Nothing is chosen at first, so Enter alone does nothing; a digit only
//! chooses, and becomes text again if more text follows; and with a draft, or just after it has
//! appeared, the dialog leaves the keys to the prompt box.

mod topic;

use std::collections::BTreeSet;
use std::path::Path;

use clauded_proto::{
    AnswerParams, Answers, Approval, ApprovalId, Decision, PermissionMode, Question, Remember,
    Session, TimeMs, TrustResponse,
};
use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use self::topic::{Choice, Topic};
use super::composer::Composer;
use super::keymap::{Action, Context, Keymap};
use crate::text::Paragraph;
use crate::text::theme::{ACCENT, PLAIN};
use crate::transcript::approval;

/// A key that comes sooner than this was on its way before the dialog could be read.
const READING_TIME_MS: TimeMs = 400;

pub(super) struct Dialog {
    /// `None` for the question of trust.
    approval: Option<Approval>,
    shown_at_ms: Option<TimeMs>,
    /// The user asked for the dialog although there is a draft.
    is_summoned: bool,
    /// Of the questions so far.
    answers: Answers,
    step: Step,
    /// The permission, while the user picks where to save its rules.
    set_aside: Option<Step>,
    /// Why the last answer or edit came to nothing.
    error: Option<String>,
}

/// The state of one choice that the user has to make.
struct Step {
    topic: Topic,
    chosen: Option<usize>,
    ticked: BTreeSet<usize>,
    /// The digits that chose, in case they turn out to be the start of a sentence.
    typed: String,
    /// A note, an answer in the user's own words, or rules to save, one a line.
    text: Composer,
    is_writing: bool,
    is_in_scrollback: bool,
}

pub(super) enum Reaction {
    /// The key is for the prompt box.
    Ignored,
    Taken,
    Answered(AnswerParams),
    Trusted(bool),
    /// The user wants this plan in their editor.
    Edit(String),
}

impl Dialog {
    pub(super) fn new(
        approval: Approval,
        session: &Session,
        earlier_mode: Option<PermissionMode>,
    ) -> Self {
        let request = &approval.request;
        let topic = question_at(&approval, 0).unwrap_or_else(|| match request.plan.clone() {
            Some(text) => Topic::Plan { text, is_edited: false, earlier_mode },
            None => Topic::Permission {
                request: Box::new(request.clone()),
                command: approval::command_behind(request, session),
            },
        });
        Self::about(topic, Some(approval))
    }

    pub(super) fn for_trust(trust: TrustResponse) -> Self {
        Self::about(Topic::Trust(trust), None)
    }

    pub(super) fn id(&self) -> Option<&ApprovalId> {
        self.approval.as_ref().map(|approval| &approval.approval_id)
    }

    pub(super) fn is_for(&self, id: &ApprovalId) -> bool {
        self.id() == Some(id)
    }

    /// The note or own answer so far.
    pub(super) fn words(&self) -> String {
        self.set_aside.as_ref().unwrap_or(&self.step).text.text()
    }

    /// Asks again, as if it had just appeared. What was written stays.
    pub(super) fn reopen(&mut self, error: Option<String>) {
        self.error = error;
        self.shown_at_ms = None;
        self.step.chosen = None;
        self.step.typed.clear();
    }

    pub(super) fn take_edited_plan(&mut self, edited: String) {
        if edited.trim().is_empty() {
            return self.reopen(Some("The file was empty, so the plan is as it was.".to_owned()));
        }
        if let Topic::Plan { text, is_edited, .. } = &mut self.step.topic
            && text.trim_end() != edited.trim_end()
        {
            (*text, *is_edited) = (edited, true);
            self.step.is_in_scrollback = false;
        }
        self.reopen(None);
    }

    pub(super) fn on_key(
        &mut self,
        key: KeyEvent,
        now_ms: TimeMs,
        draft: &mut Composer,
    ) -> Reaction {
        if self.shown_at_ms.is_none_or(|shown| (shown..shown + READING_TIME_MS).contains(&now_ms)) {
            return Reaction::Ignored;
        }
        if self.step.is_writing {
            match key.code {
                KeyCode::Enter if key.modifiers.is_empty() => return self.confirm(),
                KeyCode::Esc | KeyCode::Tab => drop(self.stop_writing()),
                _ => self.step.text.on_key(key),
            }
            return Reaction::Taken;
        }
        if (key.code, key.modifiers) == (KeyCode::Char('y'), KeyModifiers::CONTROL) {
            self.is_summoned = true;
            return Reaction::Taken;
        }
        if !self.has_keys(draft) {
            return Reaction::Ignored;
        }
        let count = self.choice_count();
        match (key.code, self.step.chosen) {
            (KeyCode::Enter, _) if key.modifiers.is_empty() => return self.confirm(),
            (KeyCode::Esc, _) if !draft.is_empty() => self.leave_for(draft),
            (KeyCode::Esc, _) if self.set_aside.is_some() => self.go_back(),
            (KeyCode::Esc, _) if self.approval.is_none() => return Reaction::Trusted(false),
            (KeyCode::Esc, _) => return Reaction::Ignored,
            (KeyCode::Tab, _) => self.step.is_writing = self.step.topic.text_label().is_some(),
            (KeyCode::Down, chosen) => self.point_at(chosen.map_or(0, |index| (index + 1) % count)),
            (KeyCode::Up, chosen) => self.point_at((chosen.unwrap_or(0) + count - 1) % count),
            (KeyCode::Char(' '), Some(index)) if self.step.typed.is_empty() && self.tick(index) => {
            }
            (KeyCode::Char(digit), _) if key.modifiers.is_empty() && self.choose_by(digit) => {}
            _ => {
                self.leave_for(draft);
                return Reaction::Ignored;
            }
        }
        Reaction::Taken
    }

    /// If it does not, the text is for the prompt box.
    pub(super) fn takes_paste(&mut self, text: &str, draft: &mut Composer) -> bool {
        match self.step.is_writing {
            true => self.step.text.insert(text),
            false => self.leave_for(draft),
        }
        self.step.is_writing
    }

    pub(super) fn has_choice(&self) -> bool {
        self.step.chosen.is_some()
    }

    pub(super) fn has_digits(&self) -> bool {
        !self.step.typed.is_empty()
    }

    /// It takes no keys until it has been in view again.
    pub(super) fn hide(&mut self) {
        self.shown_at_ms = None;
    }

    pub(super) fn has_keys(&self, draft: &Composer) -> bool {
        draft.is_empty() || self.is_summoned || self.step.is_writing
    }

    pub(super) fn mark_shown(&mut self, now_ms: TimeMs) {
        self.shown_at_ms.get_or_insert(now_ms);
    }

    pub(super) fn is_in_scrollback(&self) -> bool {
        self.step.is_in_scrollback
    }

    pub(super) fn mark_in_scrollback(&mut self) {
        self.step.is_in_scrollback = true;
    }

    /// The plan that is asked about, unless the scrollback has it already.
    pub(super) fn plan(&self, cwd: &Path) -> Option<Vec<Paragraph>> {
        (matches!(self.step.topic, Topic::Plan { .. }) && !self.step.is_in_scrollback)
            .then(|| self.step.topic.subject(cwd, &[]))
    }

    pub(super) fn heading(&self) -> Paragraph {
        self.step.topic.heading()
    }

    pub(super) fn subject(&self, cwd: &Path) -> Vec<Paragraph> {
        // While rules are being edited, the text box shows them.
        let rules = if self.step.is_writing { Vec::new() } else { self.rules() };
        self.step.topic.subject(cwd, &rules)
    }

    pub(super) fn error(&self) -> Option<&str> {
        self.error.as_deref()
    }

    pub(super) fn choices(&self) -> Vec<Paragraph> {
        let numbered =
            self.step.topic.choices().into_iter().enumerate().map(|(index, (_, choice))| {
                let pointer = if self.step.chosen == Some(index) { '>' } else { ' ' };
                let tick = match self.can_tick(index) {
                    true if self.step.ticked.contains(&index) => "[x] ",
                    true => "[ ] ",
                    false => "",
                };
                let choice =
                    if self.step.chosen == Some(index) { choice.under(ACCENT) } else { choice };
                choice.lead(&format!("{pointer} {} {tick}", index + 1), ACCENT)
            });
        numbered.collect()
    }

    /// For a screen reader: the choices, which stay as they are, and those that are picked so far.
    pub(super) fn choices_apart(&self) -> (Vec<Paragraph>, Vec<Paragraph>) {
        let choices = self.step.topic.choices().into_iter().enumerate();
        let all: Vec<_> =
            choices.map(|(index, (_, it))| it.lead(&format!("{} ", index + 1), PLAIN)).collect();
        let ticked = self.step.ticked.iter().map(|index| ("ticked: ", *index));
        let chosen = self.step.chosen.filter(|index| !self.step.ticked.contains(index));
        let picked =
            ticked.chain(chosen.map(|index| ("at: ", index))).filter_map(|(word, index)| {
                Some(Paragraph::new(word, PLAIN).followed_by(all.get(index)?.clone()))
            });
        let picked = picked.collect();
        (all, picked)
    }

    /// The label and box of the step's text, while it is written and once it is a note or answer.
    pub(super) fn text_box(&self) -> Option<(&'static str, &Composer)> {
        let has_words = self.set_aside.is_none() && !self.step.text.is_empty();
        let label = self.step.topic.text_label().filter(|_| self.step.is_writing || has_words)?;
        Some((label, &self.step.text))
    }

    pub(super) fn is_writing(&self) -> bool {
        self.step.is_writing
    }

    pub(super) fn hint(&self, draft: &Composer, keymap: &Keymap) -> String {
        let key = |action, effect| keymap.hint(&[Context::Confirmation], &[(action, effect)]);
        let (choosing, writing) = self.step.topic.hint();
        match self.question() {
            _ if !self.has_keys(draft) => {
                let way = Some(key(Action::Focus, "to answer")).filter(|it| !it.is_empty());
                format!("you are typing: {}", way.as_deref().unwrap_or("clear the box to answer"))
            }
            // The keys of a text box are not bound.
            None if self.step.is_writing && self.step.chosen.is_none() => {
                "Enter goes on to choose".to_owned()
            }
            _ if self.step.is_writing => "Enter confirms · Esc goes back".to_owned(),
            _ => {
                let confirming = format!("{choosing}, then {}", key(Action::Accept, "").trim_end());
                let writing =
                    writing.map(|effect| key(Action::Note, effect)).filter(|it| !it.is_empty());
                [confirming].into_iter().chain(writing).collect::<Vec<_>>().join(" · ")
            }
        }
    }

    fn about(topic: Topic, approval: Option<Approval>) -> Self {
        Self {
            approval,
            shown_at_ms: None,
            is_summoned: false,
            answers: Answers::new(),
            step: Step::new(topic),
            set_aside: None,
            error: None,
        }
    }

    fn question(&self) -> Option<&Question> {
        match &self.step.topic {
            Topic::Question { question, .. } => Some(question),
            _ => None,
        }
    }

    fn rules(&self) -> Vec<String> {
        let text = self.step.text.text();
        text.lines().map(str::trim).filter(|rule| !rule.is_empty()).map(str::to_owned).collect()
    }

    fn choice_count(&self) -> usize {
        self.step.topic.choices().len()
    }

    /// Returns whether the user was writing.
    fn stop_writing(&mut self) -> bool {
        let was_writing = std::mem::take(&mut self.step.is_writing);
        // Rules that were printed to the scrollback may be out of date now.
        self.step.is_in_scrollback &= !(was_writing && self.set_aside.is_some());
        was_writing
    }

    fn go_back(&mut self) {
        if let Some(permission) = self.set_aside.take() {
            self.step = Step { chosen: None, typed: String::new(), ..permission };
            self.error = None;
        }
    }

    fn point_at(&mut self, index: usize) {
        self.step.chosen = Some(index);
        self.step.typed.clear();
    }

    /// Returns whether `digit` was taken for a choice.
    fn choose_by(&mut self, digit: char) -> bool {
        let number = digit.to_digit(10).and_then(|number| usize::try_from(number).ok());
        let Some(index) = number.and_then(|number| number.checked_sub(1)) else { return false };
        // Two digits in a row are a number in a sentence, unless several choices are wanted.
        let is_choice =
            index < self.choice_count() && (self.tick(index) || self.step.typed.is_empty());
        if is_choice {
            self.step.chosen = Some(index);
            self.step.typed.push(digit);
        }
        is_choice
    }

    fn can_tick(&self, index: usize) -> bool {
        self.question().is_some_and(|asked| asked.multi_select && index < asked.options.len())
    }

    /// Returns whether the choice is one that can be ticked.
    fn tick(&mut self, index: usize) -> bool {
        if self.can_tick(index) && !self.step.ticked.remove(&index) {
            self.step.ticked.insert(index);
        }
        self.can_tick(index)
    }

    /// Hands the keyboard back, with what was typed, and takes back the choice.
    fn leave_for(&mut self, draft: &mut Composer) {
        let typed = std::mem::take(&mut self.step.typed);
        if !std::mem::take(&mut self.is_summoned) {
            draft.insert(&typed);
        }
        self.step.chosen = None;
        self.step.ticked.clear();
    }

    fn confirm(&mut self) -> Reaction {
        let was_writing = self.stop_writing();
        let choices = self.step.topic.choices();
        let choice =
            self.step.chosen.and_then(|index| choices.get(index)).map(|(choice, _)| *choice);
        if let Topic::Question { question, index, .. } = &self.step.topic
            && (was_writing || choice != Some(Choice::Deny))
        {
            return self.answer_question(question.clone(), *index, was_writing);
        }
        match (choice, &self.step.topic) {
            (Some(Choice::Trust), _) => return Reaction::Trusted(true),
            (Some(Choice::Distrust), _) => return Reaction::Trusted(false),
            (Some(Choice::AllowOnce), _) => return self.answer(Decision::Allow, |_| {}),
            (Some(Choice::Deny), _) => return self.answer(Decision::Deny, |_| {}),
            (Some(Choice::AllowAlways), Topic::Permission { request, .. }) => {
                let mut scope = Step::new(Topic::Scope);
                scope.text.insert(&request.suggestions.join("\n"));
                self.set_aside = Some(std::mem::replace(&mut self.step, scope));
            }
            (Some(Choice::SaveTo(_)), _) if self.rules().is_empty() => {
                self.reopen(Some("There is no rule to save; write one.".to_owned()));
            }
            (Some(Choice::SaveTo(scope)), _) => {
                let remember = Some(Remember { rules: self.rules(), scope });
                return self.answer(Decision::Allow, |answer| answer.remember = remember);
            }
            (Some(Choice::Back), _) => self.go_back(),
            (Some(Choice::Approve(mode)), Topic::Plan { text, is_edited, .. }) => {
                return self.answer(Decision::Allow, |answer| {
                    answer.plan = is_edited.then(|| text.clone());
                    answer.permission_mode = mode;
                });
            }
            (Some(Choice::Edit), Topic::Plan { text, .. }) => return Reaction::Edit(text.clone()),
            _ => {}
        }
        Reaction::Taken
    }

    fn answer_question(&mut self, question: Question, index: usize, was_writing: bool) -> Reaction {
        let mut picked = self.step.ticked.clone();
        let is_pointed_at = picked.is_empty() && !was_writing;
        // A digit that has just taken a tick away does not also pick that choice.
        if is_pointed_at && (!question.multi_select || self.step.typed.is_empty()) {
            picked.extend(self.step.chosen);
        }
        let labels = picked.iter().filter_map(|index| question.options.get(*index));
        let mut parts: Vec<_> = labels.map(|option| option.label.clone()).collect();
        parts.extend(Some(self.step.text.take()).filter(|words| !words.trim().is_empty()));
        if parts.is_empty() {
            return Reaction::Taken;
        }
        self.answers.insert(question.question, parts.join(", "));
        match self.approval.as_ref().and_then(|approval| question_at(approval, index + 1)) {
            Some(next) => self.step = Step::new(next),
            None => {
                let answers = Some(self.answers.clone());
                return self.answer(Decision::Allow, |answer| answer.answers = answers);
            }
        }
        Reaction::Taken
    }

    /// Leaves the dialog as it is, since the daemon may refuse the answer.
    fn answer(&self, decision: Decision, add_details: impl FnOnce(&mut AnswerParams)) -> Reaction {
        let Some(approval_id) = self.id().cloned() else { return Reaction::Taken };
        let note = Some(self.words()).filter(|note| !note.trim().is_empty());
        let mut answer = AnswerParams { note, ..AnswerParams::new(approval_id, decision) };
        add_details(&mut answer);
        Reaction::Answered(answer)
    }
}

impl Step {
    fn new(topic: Topic) -> Self {
        Self {
            topic,
            chosen: None,
            ticked: BTreeSet::new(),
            typed: String::new(),
            text: Composer::default(),
            is_writing: false,
            is_in_scrollback: false,
        }
    }
}

fn question_at(approval: &Approval, index: usize) -> Option<Topic> {
    let questions = &approval.request.questions;
    Some(Topic::Question { question: questions.get(index)?.clone(), index, count: questions.len() })
}

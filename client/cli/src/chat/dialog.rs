//! Answering a permission or a question.
//!
//! Typing never answers. Nothing is chosen at first, so Enter alone does nothing; a digit only
//! chooses, and becomes text again if more text follows; and with a draft, or just after it has
//! appeared, the dialog leaves the keys to the prompt box.

use std::collections::BTreeSet;
use std::path::Path;

use clauded_proto::{Answers, Approval, ApprovalId, Decision, Question, TimeMs};
use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::composer::Composer;
use super::requests::Answer;
use crate::text::theme::{ACCENT, FAINT, PLAIN};
use crate::text::{Paragraph, revealed, units};
use crate::transcript::approval;

/// A key that comes sooner than this was on its way before the dialog could be read.
const READING_TIME_MS: TimeMs = 400;
const ALLOW_ONCE: usize = 0;
const ALLOW_ALWAYS: usize = 1;

pub(super) struct Dialog {
    approval: Approval,
    shown_at_ms: Option<TimeMs>,
    /// The user asked for the dialog although there is a draft.
    is_summoned: bool,
    /// Of the questions so far.
    answers: Answers,
    step: Step,
}

/// The state of the permission, or of one question.
#[derive(Default)]
struct Step {
    index: usize,
    chosen: Option<usize>,
    ticked: BTreeSet<usize>,
    /// The digits that chose, in case they turn out to be the start of a sentence.
    typed: String,
    /// A note, or an answer in the user's own words.
    text: Composer,
    is_writing: bool,
    is_in_scrollback: bool,
}

pub(super) enum Reaction {
    /// The key is for the prompt box.
    Ignored,
    Taken,
    Answered(Answer),
}

impl Dialog {
    pub(super) fn new(approval: Approval) -> Self {
        let (answers, step) = Default::default();
        Self { approval, shown_at_ms: None, is_summoned: false, answers, step }
    }

    pub(super) fn id(&self) -> &ApprovalId {
        &self.approval.approval_id
    }

    pub(super) fn take_text(&mut self) -> String {
        self.step.text.take()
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
                KeyCode::Esc | KeyCode::Tab => self.step.is_writing = false,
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
            (KeyCode::Esc, _) => return Reaction::Ignored,
            (KeyCode::Tab, _) => self.step.is_writing = true,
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

    pub(super) fn on_paste(&mut self, text: &str, draft: &mut Composer) {
        if self.step.is_writing {
            return self.step.text.insert(text);
        }
        self.leave_for(draft);
        draft.insert(text);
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

    pub(super) fn heading(&self) -> Paragraph {
        let Some(question) = self.question() else {
            return approval::heading(&self.approval.request);
        };
        match self.approval.request.questions.len() {
            1 => approval::question(question),
            all => approval::question(question)
                .then(format!("  {} of {all}", self.step.index + 1), FAINT),
        }
    }

    /// What a permission is for. A question has only its choices.
    pub(super) fn subject(&self, cwd: &Path) -> Vec<Paragraph> {
        if self.question().is_some() {
            return Vec::new();
        }
        let place = Paragraph::new(format!("in {}", revealed(&units::directory(cwd))), FAINT);
        [vec![place], approval::subject(&self.approval.request), vec![Paragraph::default()]]
            .concat()
    }

    pub(super) fn choices(&self) -> Vec<Paragraph> {
        let plain = |text: &str| Paragraph::new(text, PLAIN);
        let choices: Vec<_> = match self.question() {
            Some(question) => question
                .options
                .iter()
                .map(approval::option)
                .chain([plain("Don't answer")])
                .collect(),
            None => {
                let always =
                    format!("Allow any {} call this session", self.approval.request.tool_name);
                vec![plain("Allow once"), plain(&always), plain("Deny")]
            }
        };
        let numbered = choices.into_iter().enumerate().map(|(index, choice)| {
            let pointer = if self.step.chosen == Some(index) { '>' } else { ' ' };
            let tick = match self.can_tick(index) {
                true if self.step.ticked.contains(&index) => "[x] ",
                true => "[ ] ",
                false => "",
            };
            choice.lead(&format!("{pointer} {} {tick}", index + 1), ACCENT)
        });
        numbered.collect()
    }

    /// The label and box of the note or own answer, once there is one.
    pub(super) fn text_box(&self) -> Option<(&'static str, &Composer)> {
        let label = if self.question().is_some() { "answer: " } else { "note: " };
        (self.step.is_writing || !self.step.text.is_empty()).then_some((label, &self.step.text))
    }

    pub(super) fn is_writing(&self) -> bool {
        self.step.is_writing
    }

    pub(super) fn hint(&self, draft: &Composer) -> &'static str {
        match self.question() {
            _ if !self.has_keys(draft) => "you are typing: Ctrl+Y to answer",
            None if self.step.is_writing && self.step.chosen.is_none() => "Enter goes on to choose",
            _ if self.step.is_writing => "Enter confirms · Esc goes back",
            Some(question) if question.multi_select => "numbers tick, then Enter · Tab own words",
            Some(_) => "number, then Enter · Tab own words",
            None => "number, then Enter · Tab adds a note",
        }
    }

    fn question(&self) -> Option<&Question> {
        self.approval.request.questions.get(self.step.index)
    }

    /// The last choice always denies.
    fn choice_count(&self) -> usize {
        self.question().map_or(3, |question| question.options.len() + 1)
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
        let was_writing = std::mem::take(&mut self.step.is_writing);
        let denies = self.step.chosen == Some(self.choice_count() - 1);
        let Some(question) = self.question().cloned() else {
            let tool = &self.approval.request.tool_name;
            return match self.step.chosen {
                None => Reaction::Taken,
                Some(ALLOW_ONCE) => self.answer(Decision::Allow, None),
                Some(ALLOW_ALWAYS) => self.answer(Decision::Allow, Some(tool.clone())),
                Some(_) => self.answer(Decision::Deny, None),
            };
        };
        if denies && !was_writing {
            return self.answer(Decision::Deny, None);
        }
        let mut picked = self.step.ticked.clone();
        let is_pointed_at = picked.is_empty() && !was_writing;
        // A digit that has just taken a tick away does not also pick that choice.
        if is_pointed_at && (!question.multi_select || self.step.typed.is_empty()) {
            picked.extend(self.step.chosen);
        }
        let labels = picked.iter().filter_map(|index| question.options.get(*index));
        let mut parts: Vec<_> = labels.map(|option| option.label.clone()).collect();
        parts.extend(Some(self.take_text()).filter(|words| !words.trim().is_empty()));
        if parts.is_empty() {
            return Reaction::Taken;
        }
        self.answers.insert(question.question, parts.join(", "));
        self.step = Step { index: self.step.index + 1, ..Step::default() };
        match self.question() {
            Some(_) => Reaction::Taken,
            None => self.answer(Decision::Allow, None),
        }
    }

    fn answer(&mut self, decision: Decision, always_allow: Option<String>) -> Reaction {
        let has_answers = decision == Decision::Allow && !self.answers.is_empty();
        Reaction::Answered(Answer {
            approval_id: self.id().clone(),
            decision,
            note: Some(self.take_text()).filter(|note| !note.trim().is_empty()),
            answers: has_answers.then(|| self.answers.clone()),
            always_allow,
        })
    }
}

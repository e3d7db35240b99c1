//! Answering the approval of the session under the cursor.
//!
//! Typing never answers. A digit only chooses, Enter confirms, and any other key takes the choice
//! back. A digit does nothing just after the approval has appeared, or in the midst of other text.
//! Nothing can be allowed before its last row has been on the screen.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, Instant};

use clauded_proto::{
    AnswerParams, Answers, Approval, Decision, FleetRow, Layer, Question, Remember,
};

use crate::text::theme::{ACCENT, FAINT, PLAIN, STRONG};
use crate::text::units::directory;
use crate::text::{Paragraph, Row, revealed};
use crate::transcript::approval;

/// A key that comes sooner than this was on its way before the approval could be read.
const READING_TIME: Duration = Duration::from_millis(400);
const ONCE: usize = 1;
const ALWAYS: usize = 2;
const DENY: usize = 3;

pub(super) struct Answer {
    pub approval: Approval,
    /// Passed on with the decision. For a question, it is the answer in the user's own words.
    pub words: String,
    pub was_read: bool,
    /// It has been answered, and stays only until the daemon says so.
    pub is_sent: bool,
    shown_at: Instant,
    /// The numbers that were pressed. Only a question may take several.
    chosen: BTreeSet<usize>,
    /// To the questions so far.
    answers: Answers,
    question: usize,
    /// For the width that was last drawn, since a diff can be long.
    laid_out: Option<(usize, Vec<Row>)>,
}

#[derive(PartialEq)]
pub(super) enum Pressed {
    Chose,
    /// It would allow something of which a part has not been shown.
    Unread,
    Nothing,
}

impl Answer {
    pub(super) fn new(approval: Approval) -> Self {
        Self {
            approval,
            words: String::new(),
            was_read: false,
            is_sent: false,
            shown_at: Instant::now(),
            chosen: BTreeSet::new(),
            answers: Answers::new(),
            question: 0,
            laid_out: None,
        }
    }

    pub(super) fn question(&self) -> Option<&Question> {
        self.approval.request.questions.get(self.question)
    }

    pub(super) fn is_ready(&self) -> bool {
        !self.is_sent && self.shown_at.elapsed() >= READING_TIME
    }

    pub(super) fn has_choice(&self) -> bool {
        !self.chosen.is_empty()
    }

    pub(super) fn take_choice_back(&mut self) {
        self.chosen.clear();
    }

    pub(super) fn press(&mut self, number: usize) -> Pressed {
        let (is_denial, is_offered) =
            (number == self.denial(), self.choices().iter().any(|it| it.0 == number));
        let takes_several = self.question().is_some_and(|asked| asked.multi_select);
        // Two digits in a row are a number in a sentence.
        let is_second = self.has_choice()
            && (!takes_several || is_denial || self.chosen.contains(&self.denial()));
        if !self.is_ready() || !is_offered || is_second {
            self.chosen.clear();
            return Pressed::Nothing;
        }
        if !is_denial && !self.was_read {
            return Pressed::Unread;
        }
        if !self.chosen.remove(&number) {
            self.chosen.insert(number);
        }
        Pressed::Chose
    }

    /// `None` while there are further questions, or nothing is chosen.
    pub(super) fn confirm(&mut self) -> Option<AnswerParams> {
        let (chosen, request) = (std::mem::take(&mut self.chosen), &self.approval.request);
        let words = Some(self.words.clone()).filter(|words| !words.trim().is_empty());
        let mut params = AnswerParams::new(self.approval.approval_id.clone(), Decision::Allow);
        if chosen.contains(&self.denial()) {
            (params.decision, params.note) = (Decision::Deny, words);
        } else if let Some(asked) = request.questions.get(self.question) {
            let labels = chosen.iter().map(|number| asked.options[number - 1].label.clone());
            let parts: Vec<_> = labels.chain(words).collect();
            parts.first()?;
            self.answers.insert(asked.question.clone(), parts.join(", "));
            if self.question + 1 < request.questions.len() {
                (self.question, self.laid_out, self.was_read) = (self.question + 1, None, false);
                self.words.clear();
                return None;
            }
            params.answers = Some(self.answers.clone());
        } else {
            let remember = Remember { rules: request.suggestions.clone(), scope: Layer::Local };
            (params.remember, params.note) =
                ((*chosen.first()? == ALWAYS).then_some(remember), words);
        }
        self.is_sent = true;
        Some(params)
    }

    /// All that is being decided on.
    pub(super) fn rows(&mut self, row: &FleetRow, width: usize) -> &[Row] {
        if self.laid_out.as_ref().is_none_or(|(laid_for, _)| *laid_for != width) {
            let running =
                row.calls.iter().find(|call| call.call_id == self.approval.request.call_id);
            let subject = self.subject(&row.cwd, running.map(|call| call.summary.as_str()));
            self.laid_out =
                Some((width, subject.iter().flat_map(|line| line.rows(width)).collect()));
        }
        self.laid_out.as_ref().map_or(&[], |(_, rows)| rows)
    }

    /// The choices on one line. They are faint until they can be pressed.
    pub(super) fn choice_line(&self) -> Paragraph {
        let choices =
            self.choices().into_iter().fold(Paragraph::default(), |line, (number, label)| {
                match (self.chosen.contains(&number), self.is_ready()) {
                    (true, _) => line.then(format!("[{number} {label}] "), STRONG.patch(ACCENT)),
                    (false, true) => {
                        line.then(format!(" {number} "), ACCENT).then(format!("{label}  "), PLAIN)
                    }
                    (false, false) => line.then(format!(" {number} {label}  "), FAINT),
                }
            });
        choices.lead(" ", PLAIN)
    }

    fn denial(&self) -> usize {
        self.question().map_or(DENY, |asked| asked.options.len().min(8) + 1)
    }

    fn choices(&self) -> Vec<(usize, String)> {
        let request = &self.approval.request;
        let choices = match (self.question(), &request.plan) {
            (Some(asked), _) => {
                let labels =
                    asked.options.iter().map(|option| clauded_proto::one_line(&option.label, 16));
                let labels = labels.take(self.denial() - 1).chain(["don't answer".to_owned()]);
                return (1..).zip(labels).collect();
            }
            (_, Some(_)) => vec![(ONCE, "approve"), (DENY, "reject")],
            _ if request.suggestions.is_empty() => vec![(ONCE, "once"), (DENY, "deny")],
            _ => vec![(ONCE, "once"), (ALWAYS, "always here"), (DENY, "deny")],
        };
        choices.into_iter().map(|(number, label)| (number, label.to_owned())).collect()
    }

    fn subject(&self, cwd: &Path, command: Option<&str>) -> Vec<Paragraph> {
        let request = &self.approval.request;
        if let Some(asked) = self.question() {
            let count = request.questions.len();
            let step = (count > 1).then(|| format!("  {} of {count}", self.question + 1));
            let options = asked.options.iter().zip(1..).map(|(option, number)| {
                approval::option(option).lead(&format!("{number} "), ACCENT)
            });
            let heading = approval::question(asked).then(step.unwrap_or_default(), FAINT);
            return [heading].into_iter().chain(options).collect();
        }
        let mut subject = vec![approval::heading(request)];
        // An agent may work in a worktree of its own.
        let place = if request.agent.is_some() { "for the session in" } else { "in" };
        subject.push(Paragraph::new(format!("{place} {}", revealed(&directory(cwd))), FAINT));
        subject.extend(approval::subject(request, command));
        subject.extend(approval::terms(request));
        if !request.suggestions.is_empty() && request.plan.is_none() {
            let rules = revealed(&request.suggestions.join(", "));
            subject.push(Paragraph::new(
                format!("{ALWAYS} saves {rules} in .claude/settings.local.json"),
                FAINT,
            ));
        }
        subject
    }
}

//! What one step of a dialog asks, and the answers that it offers. The keys are not its concern.

use std::path::Path;

use clauded_proto::{ApprovalRequest, Layer, PermissionMode, Question, TrustResponse};

use crate::text::theme::{FAINT, PLAIN, STRONG};
use crate::text::units::{directory, wire_name};
use crate::text::{Paragraph, revealed};
use crate::transcript::approval;
use crate::trust;

pub(super) enum Topic {
    Trust(TrustResponse),
    /// A call, or a host that `command` wants.
    Permission {
        request: Box<ApprovalRequest>,
        command: Option<String>,
    },
    /// Where to save the rules, which are the step's text.
    Scope,
    /// Without `earlier_mode`, the daemon knows it.
    Plan {
        text: String,
        is_edited: bool,
        earlier_mode: Option<PermissionMode>,
    },
    Question {
        question: Question,
        index: usize,
        count: usize,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Choice {
    Trust,
    Distrust,
    AllowOnce,
    AllowAlways,
    SaveTo(Layer),
    Back,
    Approve(Option<PermissionMode>),
    Edit,
    /// One of a question's options.
    Option,
    Deny,
}

impl Topic {
    pub(super) fn heading(&self) -> Paragraph {
        match self {
            Self::Trust(trust) => {
                Paragraph::new(format!("Trust {}?", revealed(&directory(&trust.project))), STRONG)
            }
            Self::Permission { request, .. } => approval::heading(request),
            Self::Scope => Paragraph::new("Always allow this, and where?", STRONG),
            Self::Plan { is_edited, .. } => approval::plan_heading(*is_edited),
            Self::Question { question, count: 1, .. } => approval::question(question),
            Self::Question { question, index, count } => {
                approval::question(question).then(format!("  {} of {count}", index + 1), FAINT)
            }
        }
    }

    /// What is being decided on. A question has only its choices.
    pub(super) fn subject(&self, cwd: &Path, rules: &[String]) -> Vec<Paragraph> {
        let mut paragraphs = match self {
            Self::Trust(trust) => {
                let opening = Paragraph::new("Its files would then run, allow or set:", PLAIN);
                [vec![opening], trust::powers(trust)].concat()
            }
            Self::Permission { request, command } => {
                let place = Paragraph::new(format!("in {}", revealed(&directory(cwd))), FAINT);
                let subject = approval::subject(request, command.as_deref());
                [vec![place], subject, approval::terms(request)].concat()
            }
            Self::Scope => {
                rules.iter().map(|rule| Paragraph::new(revealed(rule), PLAIN).exact()).collect()
            }
            Self::Plan { text, .. } => approval::plan(text),
            Self::Question { .. } => return Vec::new(),
        };
        paragraphs.push(Paragraph::default());
        paragraphs
    }

    pub(super) fn choices(&self) -> Vec<(Choice, Paragraph)> {
        let plain = |text: &str| Paragraph::new(text, PLAIN);
        let save = |layer, text, place: &str| {
            (Choice::SaveTo(layer), plain(text).then(format!("  {place}"), FAINT))
        };
        match self {
            Self::Trust(_) => vec![
                (Choice::Trust, plain("Trust it")),
                (Choice::Distrust, plain("Go on without trusting it")),
            ],
            Self::Permission { request, .. } => {
                let rules = revealed(&request.suggestions.join(", "));
                let always = (Choice::AllowAlways, plain("Always allow ").then(&rules, STRONG));
                let mut choices = vec![(Choice::AllowOnce, plain("Allow once"))];
                choices.extend((!rules.is_empty()).then_some(always));
                choices.push((Choice::Deny, plain("Deny")));
                choices
            }
            Self::Scope => vec![
                (Choice::SaveTo(Layer::Session), plain("In this session")),
                save(Layer::Local, "In this project, for me", ".claude/settings.local.json"),
                save(Layer::Project, "In this project, for all", ".claude/settings.json"),
                save(Layer::User, "In all my projects", "user settings"),
                (Choice::Back, plain("Back")),
            ],
            Self::Plan { earlier_mode, .. } => {
                let approve = |mode: Option<PermissionMode>| {
                    let name = mode.map_or_else(|| "the earlier mode".to_owned(), wire_name);
                    (Choice::Approve(mode), plain(&format!("Approve, go on in {name}")))
                };
                // Shift+Tab passes through acceptEdits on its way to plan mode.
                let first = match earlier_mode {
                    Some(PermissionMode::AcceptEdits) => Some(PermissionMode::Default),
                    other => *other,
                };
                vec![
                    approve(first),
                    approve(Some(PermissionMode::AcceptEdits)),
                    (Choice::Edit, plain("Edit it first")),
                    (Choice::Deny, plain("Reject, and keep planning")),
                ]
            }
            Self::Question { question, .. } => {
                let options = question.options.iter().map(approval::option);
                let options = options.map(|option| (Choice::Option, option));
                options.chain([(Choice::Deny, plain("Don't answer"))]).collect()
            }
        }
    }

    /// What stands before the step's text box, if it has one.
    pub(super) fn text_label(&self) -> Option<&'static str> {
        match self {
            Self::Trust(_) => None,
            Self::Permission { .. } | Self::Plan { .. } => Some("note: "),
            Self::Scope => Some("rule: "),
            Self::Question { .. } => Some("answer: "),
        }
    }

    /// How to choose, and what the key for its text does.
    pub(super) fn hint(&self) -> (&'static str, Option<&'static str>) {
        match self {
            Self::Trust(_) => ("number", None),
            Self::Permission { .. } | Self::Plan { .. } => ("number", Some("adds a note")),
            Self::Scope => ("number", Some("edits")),
            Self::Question { question, .. } => {
                (if question.multi_select { "numbers tick" } else { "number" }, Some("own words"))
            }
        }
    }
}

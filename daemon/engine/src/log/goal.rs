//! What a goal does to a turn. The goal itself is part of the public session.

use clauded_proto::{
    CallId, ContextKind, GoalChange, GoalTerms, RequestCause, ToolDetail, ToolOutcome, ToolResult,
    plain_text,
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{PendingCall, State};
use crate::compaction::outline::shortened;
use crate::goal::{cleared_note, paused_note, set_note, unmet_note};

const CHECK_TIMEOUT_MS: u64 = 600_000;
const OUTPUT_BYTES: usize = 8000;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Pursuit {
    /// That of a prompt which has just been delivered, until it is set.
    #[serde(default)]
    pub(crate) wanted: Option<Box<GoalTerms>>,
    pub(crate) check: Check,
    /// Rounds in a row in which the model called no tool.
    pub(crate) idle_rounds: u32,
    pub(super) has_called: bool,
}

/// The goal's command, since the last reply.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Check {
    #[default]
    Due,
    Running(CallId),
    /// Each with the output.
    Passed(String),
    Failed(String),
    Denied(String),
}

impl State {
    /// The public session has yet to take the change.
    pub(super) fn apply_goal(&mut self, change: GoalChange) {
        let terms = self.session.active_goal().map(|goal| goal.terms.clone());
        match (change, terms) {
            (GoalChange::Set(terms), _) => {
                self.notes.retain(|note| note.kind != ContextKind::Goal);
                self.notes.push(set_note(&terms));
                self.in_turn(|turn| {
                    (turn.pursuit.wanted, turn.pursuit.idle_rounds) = (None, 0);
                    turn.pursuit.check.forget();
                });
            }
            (GoalChange::Checking { call_id }, Some(terms)) => self.in_turn(|turn| {
                let input = json!({
                    "command": terms.command,
                    "description": "The goal's check",
                    "timeout": CHECK_TIMEOUT_MS,
                });
                turn.pursuit.check = Check::Running(call_id.clone());
                turn.calls.push(PendingCall::named(call_id, "Bash", input));
            }),
            (GoalChange::Unmet { reason }, Some(terms)) => {
                self.notes.push(unmet_note(&terms, &reason));
                self.in_turn(|turn| {
                    let pursuit = &mut turn.pursuit;
                    let has_called = std::mem::take(&mut pursuit.has_called);
                    pursuit.idle_rounds = if has_called { 0 } else { pursuit.idle_rounds + 1 };
                    turn.owed = Some(RequestCause::Goal);
                });
            }
            (GoalChange::Paused { .. }, Some(_)) => {
                self.notes.retain(|note| note.kind != ContextKind::Goal);
                self.notes.push(paused_note());
            }
            (GoalChange::Cleared, Some(_)) => {
                self.notes.retain(|note| note.kind != ContextKind::Goal);
                self.notes.push(cleared_note());
            }
            _ => {}
        }
    }

    pub(crate) fn is_goals_check(&self, call: &CallId) -> bool {
        let check = self.turn.as_ref().map(|turn| &turn.pursuit.check);
        matches!(check, Some(Check::Running(id)) if id == call)
    }

    /// Returns whether it was that of the goal's command, which no reply has called.
    pub(super) fn take_checks_result(&mut self, result: &ToolResult) -> bool {
        if !self.is_goals_check(&result.call_id) {
            return false;
        }
        let output = shortened(&plain_text(&result.content), OUTPUT_BYTES);
        let check = match (result.outcome, &result.detail) {
            (ToolOutcome::Denied, _) => {
                Check::Denied(result.refusal.as_ref().map_or(output, |it| it.ruling.reason.clone()))
            }
            (ToolOutcome::Ok, Some(ToolDetail::Command { exit_code: Some(0), .. })) => {
                Check::Passed(output)
            }
            _ => Check::Failed(output),
        };
        self.in_turn(|turn| turn.pursuit.check = check);
        true
    }
}

impl Check {
    /// What has happened since may have changed its outcome.
    pub(super) fn forget(&mut self) {
        if !matches!(self, Self::Running(_)) {
            *self = Self::Due;
        }
    }
}

//! What an agent has done since it last reported, from which its next report is made.

use std::collections::VecDeque;

use clauded_proto::{Denial, Usage, Verdict};
use serde::{Deserialize, Serialize};

use super::record::{Ending, Record};
use crate::notes;

/// Stands for an agent's whole work, where the judge looks at that.
pub(crate) const REVIEW: &str = "report";
const LATEST_CALLS: usize = 20;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Progress {
    /// Of the last reply that had any, with those that it continues.
    pub(crate) text: String,
    /// Its structured output, as JSON.
    #[serde(default)]
    pub(crate) output: Option<String>,
    pub(crate) calls: u32,
    pub(crate) ran_commands: bool,
    pub(crate) latest_calls: VecDeque<String>,
    pub(crate) usage: Usage,
    pub(crate) denials: Vec<Denial>,
    pub(crate) ending: Option<Ending>,
    pub(crate) is_reviewed: bool,
    pub(crate) warning: Option<String>,
}

impl Progress {
    pub(super) fn new() -> Self {
        Self {
            text: String::new(),
            output: None,
            calls: 0,
            ran_commands: false,
            latest_calls: VecDeque::new(),
            usage: Usage::ZERO,
            denials: Vec::new(),
            ending: None,
            is_reviewed: false,
            warning: None,
        }
    }

    pub(super) fn take(&mut self, record: &Record) {
        record.spend().inspect(|spend| self.usage += spend.usage);
        match record {
            Record::Replied { exchange, reply } => {
                let text = reply.text();
                if !exchange.cause.continues_reply() && !text.trim().is_empty() {
                    self.text.clear();
                }
                self.text += &text;
                self.is_reviewed = false;
            }
            Record::TurnCompleted(outcome) if outcome.started => {
                self.output = outcome.structured_output.as_ref().map(ToString::to_string);
            }
            Record::CallStarted { name, summary, .. } => {
                self.calls += 1;
                self.ran_commands |= matches!(name.as_str(), "Bash" | "Monitor");
                self.latest_calls.push_back(format!("{name}({summary})"));
                self.latest_calls.drain(..self.latest_calls.len().saturating_sub(LATEST_CALLS));
            }
            Record::Judged(judgement) if judgement.call_id.as_str() == REVIEW => {
                self.is_reviewed = true;
                let reason = notes::enclosed(&judgement.reason);
                self.warning = (judgement.verdict != Verdict::Allow).then_some(reason);
            }
            _ => {}
        }
    }
}

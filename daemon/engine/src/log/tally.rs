//! Running totals that only a status line asks for.

use clauded_proto::{ToolDetail, ToolResult, Usage};
use serde::{Deserialize, Serialize};

use super::record::Record;

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub(crate) lines_added: u64,
    pub(crate) lines_removed: u64,
    pub(crate) model_duration_ms: u64,
    pub(crate) last_usage: Option<Usage>,
}

impl Tally {
    pub(super) fn count(&mut self, record: &Record) {
        match record {
            Record::Replied { exchange, reply } => {
                self.model_duration_ms += exchange.duration_ms;
                self.last_usage = Some(reply.usage);
            }
            Record::CallCompleted {
                result: ToolResult { detail: Some(ToolDetail::Diff { added, removed, .. }), .. },
                ..
            } => {
                self.lines_added += added;
                self.lines_removed += removed;
            }
            _ => {}
        }
    }
}

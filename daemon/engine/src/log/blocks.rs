//! Counts what auto mode's judge has blocked. An agent that keeps being blocked has lost its way,
//! or the judge lacks something that only the user knows.

use clauded_proto::Verdict;
use serde::{Deserialize, Serialize};

const IN_A_ROW: u32 = 3;
const IN_ALL: u32 = 20;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Blocks {
    in_a_row: u32,
    in_all: u32,
}

impl Blocks {
    pub(crate) fn why_a_person_decides(&self) -> Option<String> {
        if self.in_all >= IN_ALL {
            Some(format!("auto mode's judge has blocked {IN_ALL} calls in this session"))
        } else {
            (self.in_a_row >= IN_A_ROW)
                .then(|| format!("auto mode's judge blocked the last {IN_A_ROW} calls"))
        }
    }

    pub(super) fn count(&mut self, verdict: Verdict) {
        match verdict {
            Verdict::Deny => (self.in_a_row, self.in_all) = (self.in_a_row + 1, self.in_all + 1),
            Verdict::Allow => self.in_a_row = 0,
            Verdict::Ask | Verdict::Judge => {}
        }
    }

    /// A person has allowed a call, so the judge takes over again.
    pub(super) fn forgive(&mut self) {
        self.in_a_row = 0;
        self.in_all %= IN_ALL;
    }
}

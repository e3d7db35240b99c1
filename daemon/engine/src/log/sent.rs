//! What is stored of a request beside its reply: enough to build it again, and to say how it went.

use clauded_model::{Form, Progress, Request, Tuning};
use clauded_proto::{Effort, RequestStatus, ServedBy, TimeMs};
use serde::{Deserialize, Serialize};

use crate::now_ms;

/// A request may wait for the network all day.
const KEPT_RETRIES: usize = 20;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Sent {
    /// It was built from the state after this event.
    pub(crate) after_seq: u64,
    pub(crate) at_ms: TimeMs,
    pub(crate) dials: Dials,
    pub(crate) served_by: Box<ServedBy>,
    /// The effort that the model took of what was asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) level: Option<Effort>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) first_token_ms: Option<u64>,
    /// The latest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) retries: Vec<Retry>,
}

/// All of a request that the config, settings and variables of its moment decide, and the log does not.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Dials {
    /// The model, by the name that the endpoint has for it.
    pub(crate) name: String,
    pub(crate) max_tokens: u32,
    pub(crate) form: Form,
    effort: Effort,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_fast: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_uncached: bool,
}

/// An attempt that failed, up to the start of the next.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Retry {
    pub(crate) attempt: u32,
    pub(crate) start_ms: TimeMs,
    pub(crate) end_ms: TimeMs,
    pub(crate) cause: String,
}

impl Sent {
    pub(crate) fn new(
        after_seq: u64,
        at_ms: TimeMs,
        request: &Request,
        served_by: Box<ServedBy>,
    ) -> Self {
        let Request { model, max_tokens, traits, tuning, .. } = request;
        Self {
            after_seq,
            at_ms,
            dials: Dials::new(model.clone(), *max_tokens, traits.form(), *tuning),
            served_by,
            level: traits.effort(tuning.effort),
            first_token_ms: None,
            retries: Vec::new(),
        }
    }

    pub(crate) fn attempts(&self) -> u32 {
        1 + self.retries.last().map_or(0, |retry| retry.attempt)
    }

    pub(crate) fn follow(&mut self, progress: &Progress) {
        match progress {
            Progress::Status(RequestStatus::Retrying { cause, retry_at_ms, .. }) => {
                self.add_retry(cause, *retry_at_ms);
            }
            // A wait can be cut short.
            Progress::Status(RequestStatus::Sent { .. }) => {
                if let Some(retry) = self.retries.last_mut() {
                    retry.end_ms = retry.end_ms.min(now_ms());
                }
            }
            Progress::Started { .. } => {
                self.first_token_ms = Some((now_ms() - self.at_ms).max(0) as u64);
            }
            _ => {}
        }
    }

    fn add_retry(&mut self, cause: &str, retry_at_ms: TimeMs) {
        let start_ms = self.retries.last().map_or(self.at_ms, |retry| retry.end_ms);
        let (attempt, cause) = (self.attempts(), cause.to_owned());
        self.retries.push(Retry { attempt, start_ms, end_ms: retry_at_ms, cause });
        self.retries.drain(..self.retries.len().saturating_sub(KEPT_RETRIES));
        self.first_token_ms = None;
    }
}

impl Dials {
    pub(crate) fn new(name: String, max_tokens: u32, form: Form, tuning: Tuning) -> Self {
        let Tuning { effort, is_fast, is_uncached, .. } = tuning;
        Self { name, max_tokens, form, effort, is_fast, is_uncached }
    }

    pub(crate) fn tuning(&self) -> Tuning {
        let Self { effort, is_fast, is_uncached, .. } = *self;
        Tuning { effort, is_fast, is_uncached, ..Tuning::PLAIN }
    }
}

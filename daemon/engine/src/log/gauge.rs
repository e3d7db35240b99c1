//! How large the conversation is, and what the provider has cached of it.
//!
//! Our own count is bytes over four. Each reply's usage corrects it, unless a server reports none or
//! has cut the prompt short.

use clauded_proto::{CacheMiss, TimeMs, Usage};
use serde::{Deserialize, Serialize};

/// Dense text can take twice our count. More than that is not put down to the text.
const RATIOS: std::ops::RangeInclusive<f64> = 0.5..=2.0;
const NOTABLE_MISS_TOKENS: u64 = 2000;
pub(crate) const CACHE_LIFETIME_MS: TimeMs = 5 * 60 * 1000;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Gauge {
    ratio: f64,
    /// Our count of what the ratio was measured on.
    #[serde(default)]
    measured: u64,
    /// What the provider counted beyond our count times the ratio.
    excess: u64,
    cached_tokens: u64,
    pub(crate) last_reply_ms: TimeMs,
    /// The effort and speed of the last request.
    tuning: String,
    /// What has happened since to void the cache.
    cache_break: Option<String>,
}

impl Default for Gauge {
    fn default() -> Self {
        Self {
            ratio: 1.0,
            measured: 0,
            excess: 0,
            cached_tokens: 0,
            last_reply_ms: 0,
            tuning: String::new(),
            cache_break: None,
        }
    }
}

impl Gauge {
    /// The provider's likely count for ours.
    pub(crate) fn tokens(&self, own_count: u64) -> u64 {
        let old = own_count.min(self.measured);
        ((old as f64 * self.ratio) as u64 + self.scaled(own_count - old))
            .saturating_add(self.excess)
    }

    /// The same for text that was not measured. It never counts for less than our own count, since
    /// a low ratio may owe itself to the tools' JSON alone.
    pub(crate) fn scaled(&self, own_count: u64) -> u64 {
        (own_count as f64 * self.ratio.max(1.0)) as u64
    }

    /// How much of our count makes so many of the provider's tokens.
    pub(crate) fn unscaled(&self, tokens: u64) -> u64 {
        (tokens as f64 / self.ratio.max(1.0)) as u64
    }

    pub(crate) fn cache_miss(
        &self,
        usage: &Usage,
        tuning: &str,
        sent_ms: TimeMs,
    ) -> Option<CacheMiss> {
        let tokens =
            self.cached_tokens.min(usage.prompt_tokens()).saturating_sub(usage.cache_read_tokens);
        let cause = match &self.cache_break {
            Some(cause) => cause.clone(),
            None if tuning != self.tuning => "the effort or the speed changed".into(),
            None if sent_ms - self.last_reply_ms > CACHE_LIFETIME_MS => {
                format!(
                    "the cache expired during {} idle minutes",
                    (sent_ms - self.last_reply_ms) / 60_000
                )
            }
            None => {
                "the prefix was unchanged, so the cache expired or the provider dropped it".into()
            }
        };
        (tokens >= NOTABLE_MISS_TOKENS).then_some(CacheMiss { tokens, cause })
    }

    pub(crate) fn break_cache(&mut self, cause: &str) {
        self.cache_break = Some(cause.to_owned());
    }

    /// The history was replaced.
    pub(crate) fn restart(&mut self, own_count: u64, cause: &str) {
        (self.excess, self.measured) = (0, self.measured.min(own_count));
        self.break_cache(cause);
    }

    pub(super) fn measure(&mut self, own_count: u64, reported: u64) {
        let ratio = reported as f64 / own_count.max(1) as f64;
        self.ratio = if ratio < *RATIOS.start() { 1.0 } else { ratio.min(*RATIOS.end()) };
        (self.excess, self.measured) = (0, own_count);
        self.excess = reported.saturating_sub(self.tokens(own_count));
    }

    /// For the reply that was just added. Output that is billed but not sent back takes no room.
    pub(super) fn take_output(&mut self, own_count: u64, reported: u64) {
        let most = (own_count as f64 * RATIOS.end()) as u64;
        let unexplained = reported.min(most).saturating_sub(self.scaled(own_count));
        self.excess = self.excess.saturating_add(unexplained);
    }

    pub(super) fn take_reply(
        &mut self,
        own_count: u64,
        usage: &Usage,
        tuning: String,
        time_ms: TimeMs,
    ) {
        self.measure(own_count, usage.prompt_tokens());
        self.cached_tokens = usage.cache_read_tokens.saturating_add(usage.cache_write_tokens);
        (self.last_reply_ms, self.tuning, self.cache_break) = (time_ms, tuning, None);
    }
}

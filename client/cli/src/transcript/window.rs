//! Words for what happens to the model's window and to the prompt cache.

use clauded_proto::{CacheMiss, Compaction, CompactionLevel, ContextKind};

use crate::text::units::tokens;

pub(super) const CLEARED: &str = "The conversation was cleared.";

pub(super) fn compaction(compaction: &Compaction) -> String {
    let what = match compaction.level {
        CompactionLevel::ClearedResults => "Compacted by clearing old tool results",
        CompactionLevel::Collapsed => "Compacted to an outline",
        CompactionLevel::Notes => "Compacted to the session's notes",
        CompactionLevel::Summary => "Compacted to a summary",
        CompactionLevel::Undone => "Took the last compaction back",
        CompactionLevel::Other => "Compacted",
    };
    format!(
        "{what}: {} → {} tokens.",
        tokens(compaction.tokens_before),
        tokens(compaction.tokens_after)
    )
}

/// What stands for the messages that were taken out.
pub(super) fn summaries(compaction: &Compaction) -> impl Iterator<Item = &str> {
    let summaries = compaction.context.iter().filter(|told| told.kind == ContextKind::Summary);
    summaries.map(|told| told.text.as_str())
}

pub(super) fn cache_miss(miss: &CacheMiss) -> String {
    format!("The cache missed {} tokens: {}", tokens(miss.tokens), miss.cause)
}

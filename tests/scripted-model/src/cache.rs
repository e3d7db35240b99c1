//! The prompt cache: what a request reads from it and what it writes.

use std::collections::HashMap;
use std::time::Duration;

use serde_json::Value;

use crate::request::{Part, array, quarter_tokens};
use crate::{Request, Usage, catalog};

/// How many positions a breakpoint tries for an entry, its own included.
const LOOK_BACK_BLOCKS: usize = 20;
const SHORT_LIFE: Duration = Duration::from_secs(5 * 60);
const LONG_LIFE: Duration = Duration::from_secs(60 * 60);

/// Its clock moves only when a test moves it, so a slow machine expires nothing.
#[derive(Default)]
pub(crate) struct Cache {
    entries: HashMap<Key, Entry>,
    now: Duration,
}

/// The settings that an entry depends on, and the blocks that it holds.
type Key = (blake3::Hash, blake3::Hash);

struct Entry {
    life: Duration,
    used_at: Duration,
}

impl Cache {
    pub(crate) fn advance(&mut self, time: Duration) {
        self.now += time;
        let now = self.now;
        self.entries.retain(|_, entry| now < entry.used_at + entry.life);
    }

    /// Reads and writes for one request, and returns how its input tokens divide.
    pub(crate) fn serve(&mut self, request: &Request) -> Usage {
        let parts = request.parts();
        let (hashes, scopes) = (request.prefix_hashes(), Scopes::of(request));
        let key = |index: usize| (scopes.for_part(&parts[index]), hashes[index + 1]);
        let mut size = 0;
        let tokens_through = parts.iter().map(|part| {
            size += quarter_tokens(&part.block);
            size / 4
        });
        let tokens_through: Vec<u64> = tokens_through.collect();
        let minimum = catalog::find(request.model()).map_or(0, |model| model.cacheable_tokens);
        let mut breakpoints = breakpoints(request, &parts);
        breakpoints.retain(|(index, _)| tokens_through[*index] >= minimum);

        let mut cache_read = 0;
        for (index, _) in &breakpoints {
            for earlier in (0..=*index).rev().take(LOOK_BACK_BLOCKS) {
                if let Some(entry) = self.entries.get_mut(&key(earlier)) {
                    entry.used_at = self.now;
                    cache_read = cache_read.max(tokens_through[earlier]);
                    break;
                }
            }
        }
        for &(index, life) in &breakpoints {
            self.entries.entry(key(index)).or_insert(Entry { life, used_at: self.now });
        }
        let cached = breakpoints.last().map_or(0, |(index, _)| tokens_through[*index]);
        Usage { input: size / 4 - cached, output: 0, cache_read, cache_write: cached - cache_read }
    }
}

/// Each section of a request depends on the settings of the one before it, and on some more.
struct Scopes {
    tools: blake3::Hash,
    system: blake3::Hash,
    messages: blake3::Hash,
}

impl Scopes {
    fn of(request: &Request) -> Self {
        let body = &request.body;
        let tools = format!("{:?} {}", request.key(), request.model());
        let system = format!("{tools} {}", request.speed());
        let (thinking, effort) = (&body["thinking"], &body["output_config"]["effort"]);
        let messages = format!("{system} {thinking} {effort} {}", body["tool_choice"]);
        let [tools, system, messages] =
            [tools, system, messages].map(|scope| blake3::hash(scope.as_bytes()));
        Self { tools, system, messages }
    }

    fn for_part(&self, part: &Part<'_>) -> blake3::Hash {
        match part.source {
            "tools" => self.tools,
            "system" if part.message.is_none() => self.system,
            _ => self.messages,
        }
    }
}

/// The marked parts in order, each with the life that its marker asks for.
fn breakpoints(request: &Request, parts: &[Part<'_>]) -> Vec<(usize, Duration)> {
    fn life(holder: &Value) -> Option<Duration> {
        let marker = holder.get("cache_control").filter(|marker| !marker.is_null())?;
        Some(if marker["ttl"] == "1h" { LONG_LIFE } else { SHORT_LIFE })
    }
    let marked = parts.iter().enumerate().filter_map(|(index, part)| {
        let inner = || array(&part.block["content"]).iter().find_map(life);
        Some((index, life(&part.block).or_else(inner)?))
    });
    marked.chain(parts.len().checked_sub(1).zip(life(&request.body))).collect()
}

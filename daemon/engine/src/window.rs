//! The context window: where its thresholds lie, and what fills it.

use std::collections::HashMap;
use std::fmt::Write;

use clauded_model::Entry;
use clauded_proto::{ContextPart, ContextResponse, Env, SessionId};
use clauded_settings::{OnBroken, Settings};

use crate::log::{Conversation, Log, State, needed_blob};
use crate::skills::wording::is_about_skills;
use crate::toolbox::Extras;
use crate::{Engine, EngineError, notes};

/// The reserves below are for this window. They shrink with a smaller one.
const USUAL_WINDOW: u64 = 200_000;
const OUTPUT_RESERVE: u64 = 20_000;
const COMPACTION_RESERVE: u64 = 13_000;
const WARNING_RESERVE: u64 = 20_000;
const BLOCKING_RESERVE: u64 = 3000;
const SMALLEST_WINDOW: u64 = 1000;
const MOST_KEPT_PERCENT: u64 = 90;
const MARKS: &[char] = &['█', '▓', '▒', '■', '▲', '●', '◆', '▼', '+', '#', '%', '='];
const COLUMNS: usize = 40;
const ROWS: usize = 5;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Limits {
    pub(crate) window: u64,
    pub(crate) warn_at: u64,
    pub(crate) compact_at: u64,
    /// No request is sent from here on.
    pub(crate) block_at: u64,
}

impl Limits {
    pub(crate) fn new(window: u64) -> Self {
        let share = |reserve: u64| reserve * window.min(USUAL_WINDOW) / USUAL_WINDOW;
        let usable = window - share(OUTPUT_RESERVE);
        let compact_at = usable - share(COMPACTION_RESERVE);
        Self {
            window,
            warn_at: compact_at - share(WARNING_RESERVE),
            compact_at,
            block_at: usable - share(BLOCKING_RESERVE),
        }
    }

    /// For when the provider has refused so many tokens, whatever the window was thought to be.
    pub(crate) fn below(self, refused_tokens: u64) -> Self {
        Self::new(self.window.min(refused_tokens))
    }

    /// Whether a compaction could leave room to go on.
    pub(crate) fn can_hold(&self, conversation: &Conversation) -> bool {
        conversation.least_tokens() < self.percent(MOST_KEPT_PERCENT)
    }

    /// A part of the threshold for compaction.
    pub(crate) fn percent(&self, percent: u64) -> u64 {
        self.compact_at * percent / 100
    }
}

impl Engine {
    /// The least of the model's window, one that the user set, and one that the provider named.
    pub(crate) fn limits(
        &self,
        state: &State,
        model: &str,
        settings: &Settings,
        env: &Env,
    ) -> Limits {
        let own = self.traits(&state.env.access, model).window;
        let own =
            if is_set(env, "CLAUDE_CODE_DISABLE_1M_CONTEXT") { own.min(USUAL_WINDOW) } else { own };
        let set = env
            .get("CLAUDE_CODE_AUTO_COMPACT_WINDOW")
            .map(String::as_str)
            .or(settings.text("autoCompactWindow"));
        let set = set.and_then(|tokens| tokens.trim().parse().ok());
        let named = state.named_windows.get(model).copied();
        Limits::new([set, named].into_iter().flatten().fold(own, u64::min).max(SMALLEST_WINDOW))
    }

    pub async fn context(&self, id: &SessionId) -> Result<ContextResponse, EngineError> {
        let log = Log::load(&self.store, id, u64::MAX).await?;
        let state = log.state();
        let env = serde_json::from_slice(&needed_blob(&self.store, id, &state.env.plain).await?)?;
        Ok(self.context_of(
            state,
            &self.permissions.load(state.scope(), OnBroken::Skip)?.settings,
            &env,
        ))
    }

    pub(crate) fn context_of(
        &self,
        state: &State,
        settings: &Settings,
        env: &Env,
    ) -> ContextResponse {
        let (conversation, model) = (&state.conversation, self.model_now(state, settings));
        let limits = self.limits(state, &model, settings, env);
        let prefix_tokens = match &conversation.epoch {
            Some(epoch) => epoch.prefix_tokens,
            None => {
                let permissions = self.permissions.load(state.scope(), OnBroken::Skip).ok();
                let window = self.traits(&state.env.access, &model).window;
                self.prefix(
                    &state.setup,
                    permissions.as_ref(),
                    env,
                    Extras { window, ..Default::default() },
                )
                .bytes()
                .len() as u64
                    / 4
            }
        };
        let mut counts = HashMap::from([("System prompt, tools".to_owned(), prefix_tokens)]);
        let mut tools = HashMap::new();
        for (entry, tokens) in conversation.history.entries(0..conversation.history.len()) {
            let name = match entry {
                Entry::Told(text) if notes::is_instructions(&text) => "Instructions".into(),
                Entry::Told(text) if is_about_skills(&text) => "Skills".into(),
                Entry::Told(text) if crate::mcp::wording::is_about_server(&text) => {
                    "MCP servers".into()
                }
                Entry::Told(text) if notes::is_note(&text) => "Notes, summaries".into(),
                Entry::Told(_) => "Your messages".into(),
                Entry::Said(_) | Entry::Other => "Replies".into(),
                Entry::Thinking => "Thinking".into(),
                Entry::Media => "Images, documents".into(),
                Entry::Call { id, name, .. } => {
                    tools.entry(id).or_insert(format!("{name} calls")).clone()
                }
                Entry::Result { id, .. } => tools.remove(&id).unwrap_or_default(),
            };
            *counts.entry(name).or_default() += tokens;
        }
        let own_count: u64 = counts.values().sum();
        let scale = conversation.gauge.tokens(own_count) as f64 / own_count.max(1) as f64;
        let parts = counts
            .into_iter()
            .map(|(name, count)| ContextPart { name, tokens: (count as f64 * scale) as u64 });
        let mut parts: Vec<_> = parts.filter(|part| part.tokens > 0).collect();
        parts.sort_by(|a, b| b.tokens.cmp(&a.tokens).then_with(|| a.name.cmp(&b.name)));

        let compact_at = compacts_by_itself(state, settings, env).then_some(limits.compact_at);
        let tokens = parts.iter().map(|part| part.tokens).sum();
        let mut context = ContextResponse {
            model,
            window: limits.window,
            compact_at,
            tokens,
            parts,
            picture: String::new(),
        };
        context.picture = picture(&context);
        context
    }
}

pub(crate) fn compacts_by_itself(state: &State, settings: &Settings, env: &Env) -> bool {
    !state.has_given_up_compacting()
        && settings.flag("autoCompactEnabled") != Some(false)
        && !is_set(env, "DISABLE_AUTO_COMPACT")
}

pub(crate) fn is_set(env: &Env, name: &str) -> bool {
    env.get(name).is_some_and(|value| {
        matches!(&*value.trim().to_ascii_lowercase(), "1" | "true" | "yes" | "on")
    })
}

/// Such as `950`, `12.3k` or `1.0M`.
pub(crate) fn short_count(tokens: u64) -> String {
    match tokens {
        ..1000 => tokens.to_string(),
        1000..999_950 => format!("{:.1}k", tokens as f64 / 1e3),
        _ => format!("{:.1}M", tokens as f64 / 1e6),
    }
}

fn picture(context: &ContextResponse) -> String {
    let cells = COLUMNS * ROWS;
    let cells_of =
        |tokens: u64| (tokens as f64 * cells as f64 / context.window as f64).round() as usize;
    let marked = || context.parts.iter().zip(MARKS.iter().cycle());
    let mut grid = Vec::new();
    let mut total = 0;
    for (part, mark) in marked() {
        total += part.tokens;
        grid.resize(cells_of(total).clamp(1, cells), *mark);
    }
    let reserved = context.window - context.compact_at.unwrap_or(context.window);
    grid.resize(grid.len().max(cells - cells_of(reserved)), '·');
    grid.resize(cells, '░');

    let percent = |tokens: u64| tokens as f64 * 100.0 / context.window as f64;
    let (used, window) = (short_count(context.tokens), short_count(context.window));
    let mut text =
        format!("{}\n{used} of {window} tokens ({:.0}%)\n", context.model, percent(context.tokens));
    grid.chunks(COLUMNS).for_each(|row| text.extend(row.iter().chain(&['\n'])));
    let free = context.window.saturating_sub(context.tokens + reserved);
    let rest = [('·', "Free", free), ('░', "Kept for compaction", reserved)];
    for (mark, name, tokens) in
        marked().map(|(part, mark)| (*mark, &*part.name, part.tokens)).chain(rest)
    {
        let _ = writeln!(
            text,
            "{mark} {name:<24.24}{:>7}{:>6.1}%",
            short_count(tokens),
            percent(tokens)
        );
    }
    text.trim_end().to_owned()
}

#[cfg(test)]
mod tests {
    use super::Limits;

    #[test]
    fn reserves_are_fixed_for_large_windows_and_shrink_with_small_ones() {
        let marks = |window| Limits::new(window);
        let all =
            [200_000, 1_000_000, 16_000].map(marks).map(|l| (l.warn_at, l.compact_at, l.block_at));
        assert_eq!(
            all,
            [(147_000, 167_000, 177_000), (947_000, 967_000, 977_000), (11_760, 13_360, 14_160)]
        );
    }
}

//! Which model a request goes to, and with what effort and speed.

use clauded_model::{ModelTraits, Tuning};
use clauded_proto::{Effort, Env, PermissionMode, SettingStatus};
use clauded_settings::Settings;

use crate::Engine;
use crate::log::State;
use crate::window::is_set;

/// A name for two models: Opus to plan, and Sonnet to do the rest.
pub(crate) const OPUS_PLAN: &str = "opusplan";

impl Engine {
    /// The id of the model that the session's next request is for.
    pub(crate) fn model_now(&self, state: &State, settings: &Settings) -> String {
        let chosen = state.turn.as_ref().map_or(&state.session.model, |turn| &turn.model);
        let for_planning = match chosen.as_str() {
            _ if state.mode() != PermissionMode::Plan => None,
            OPUS_PLAN => Some("opus"),
            chosen => self.catalog.covers("haiku", chosen).then_some("sonnet"),
        };
        let pins = &state.env.access.pins;
        let for_planning =
            for_planning.map(|it| self.catalog.beside(chosen, self.model_id(it, pins)));
        let usual = || self.model_id(if chosen == OPUS_PLAN { "sonnet" } else { chosen }, pins);
        for_planning.filter(|id| self.is_available(id, settings, pins)).unwrap_or_else(usual)
    }
}

pub(crate) fn tuning(
    state: &State,
    model: &str,
    traits: &ModelTraits,
    settings: &Settings,
    env: &Env,
) -> Tuning {
    Tuning {
        effort: wanted_effort(state, settings, env),
        is_fast: traits.has_fast_mode && wants_fast(state, settings),
        is_uncached: is_uncached(model, env),
        ..Tuning::PLAIN
    }
}

pub(crate) fn is_uncached(model: &str, env: &Env) -> bool {
    let is_for_family = |family: &&str| {
        model.contains(&family.to_lowercase())
            && is_set(env, &format!("DISABLE_PROMPT_CACHING_{family}"))
    };
    is_set(env, "DISABLE_PROMPT_CACHING") || ["HAIKU", "SONNET", "OPUS"].iter().any(is_for_family)
}

/// How often a request that the turn needs is sent again.
pub(crate) fn max_retries(env: &Env, configured: u32) -> u32 {
    env.get("CLAUDE_CODE_MAX_RETRIES").and_then(|it| it.trim().parse().ok()).unwrap_or(configured)
}

pub(crate) fn wanted_effort(state: &State, settings: &Settings, env: &Env) -> Effort {
    let asked = state.turn.as_ref().is_some_and(|turn| turn.thinks_deepest).then_some(Effort::Max);
    let from_variable = env.get("CLAUDE_CODE_EFFORT_LEVEL").and_then(|level| parse_effort(level));
    let from_settings = settings.text("effortLevel").and_then(parse_effort);
    let of_skill = state.turn.as_ref().and_then(|turn| turn.options.skills.effort);
    let wanted = (settings.text("lockedEffortLevel").and_then(parse_effort))
        .or(asked)
        .or(from_variable)
        .or(of_skill)
        .or(state.session.effort)
        .or(from_settings)
        .unwrap_or(Effort::Auto);
    let level = match wanted {
        Effort::Auto => Effort::High,
        Effort::Ultracode => Effort::Xhigh,
        level => level,
    };
    highest_effort(settings).filter(|highest| *highest < level).unwrap_or(wanted)
}

/// The lowest that any layer names holds, so a stronger layer can't lift it.
fn highest_effort(settings: &Settings) -> Option<Effort> {
    let all =
        [SettingStatus::InForce, SettingStatus::Overridden].map(|it| settings.with_status(it));
    let limits = all.into_iter().flatten().filter(|setting| setting.key == "maxEffortLevel");
    let limits = limits.filter_map(|setting| parse_effort(setting.value.as_str()?));
    limits.filter(|limit| *limit != Effort::Auto).min()
}

pub(crate) fn wants_fast(state: &State, settings: &Settings) -> bool {
    state.session.fast.or(settings.flag("fastMode")).unwrap_or(false)
}

pub(crate) fn parse_effort(level: &str) -> Option<Effort> {
    serde_json::from_value(level.trim().to_ascii_lowercase().into()).ok()
}

/// Whether a prompt holds the word that asks for the deepest thinking.
pub(crate) fn asks_for_deepest(prompt: &str) -> bool {
    prompt.split(|c: char| !c.is_alphanumeric()).any(|word| word.eq_ignore_ascii_case("ultrathink"))
}

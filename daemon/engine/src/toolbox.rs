//! Which of a session's tools the model gets whole, and of which it gets only the name.

use std::sync::Arc;

use clauded_model::ToolDefinition;
use clauded_proto::Env;
use clauded_tools::{Tool, ToolSpec};

use crate::log::record::Setup;
use crate::permissions::Permissions;
use crate::window::is_set;
use crate::{Engine, memory, structured, tool_search, workflows};

const AUTO_PERCENT: u64 = 10;
/// Below this, the usual prompt and tools would take more than a tenth of the window.
const LEAN_WINDOW: u64 = 50_000;
/// All that a model with such a window gets outright.
const LEAN_TOOLS: [&str; 8] =
    ["Bash", "Edit", "Glob", "Grep", "Read", "Write", structured::TOOL, tool_search::NAME];

/// What a session has beyond its set-up.
#[derive(Clone, Copy, Default)]
pub(crate) struct Extras<'a> {
    /// Those of its MCP servers.
    pub(crate) tools: &'a [Arc<dyn Tool>],
    /// The names of the deferred tools that its conversation has loaded.
    pub(crate) loaded: &'a [String],
    /// The model's, in tokens.
    pub(crate) window: u64,
}

pub(crate) struct Toolbox<'a> {
    pub(crate) outright: Vec<&'a ToolSpec>,
    pub(crate) deferred: Vec<&'a ToolSpec>,
    /// ToolSearch's, with the names of the deferred built-in tools.
    search_description: String,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Deferral {
    Never,
    Always,
    /// MCP tools are deferred only once they would fill more of the window than this percentage.
    Over(u64),
}

impl Engine {
    pub(crate) fn toolbox<'a>(
        &'a self,
        setup: &'a Setup,
        permissions: Option<&Permissions>,
        env: &Env,
        extras: Extras<'a>,
    ) -> Toolbox<'a> {
        let has_memory = permissions.is_some_and(|p| memory::is_on(&p.settings, env));
        let is_shown = |spec: &&ToolSpec| {
            !permissions.is_some_and(|p| p.rules.hides_tool(&spec.name))
                && (has_memory || spec.name != memory::TOOL)
                && (spec.name != workflows::tool::NAME
                    || permissions.is_none_or(|p| workflows::is_on(&p.settings, env)))
        };
        let own: Vec<_> = self.offered_tools(setup).map(Tool::spec).filter(is_shown).collect();
        let served = extras.tools.iter().map(|tool| tool.spec());
        let served: Vec<_> = served.filter(|s| setup.offers(&s.name)).filter(is_shown).collect();

        let search = own.iter().find(|spec| spec.name == tool_search::NAME);
        let deferral = search.map_or(Deferral::Never, |_| Deferral::of(env));
        let defers_served = match deferral {
            Deferral::Over(percent) => {
                let bytes: usize = served.iter().map(|s| definition(s).deferred().len()).sum();
                bytes as u64 / 4 * 100 > extras.window * percent
            }
            deferral => deferral == Deferral::Always,
        };
        let is_named = |spec: &ToolSpec| setup.asks_for(&spec.name);
        let waits = |spec: &ToolSpec| {
            let is_spare = is_lean(extras.window) && !LEAN_TOOLS.contains(&spec.name.as_str());
            (spec.is_deferred || is_spare) && !is_named(spec) && !extras.loaded.contains(&spec.name)
        };
        let mut search_description = search.map(|s| s.description.clone()).unwrap_or_default();
        let (mut deferred, mut outright): (Vec<_>, Vec<_>) =
            own.into_iter().partition(|spec| deferral != Deferral::Never && waits(spec));
        if !deferred.is_empty() {
            let names: Vec<_> = deferred.iter().map(|spec| spec.name.as_str()).collect();
            search_description += &format!("\n\nNot loaded at first: {}.", names.join(", "));
        }
        for spec in served {
            if defers_served && waits(spec) { &mut deferred } else { &mut outright }.push(spec);
        }
        if deferral == Deferral::Never || (deferred.is_empty() && setup.has_tool_list()) {
            outright.retain(|spec| spec.name != tool_search::NAME);
        }
        Toolbox { outright, deferred, search_description }
    }
}

impl Toolbox<'_> {
    pub(crate) fn definitions(&self) -> impl Iterator<Item = ToolDefinition<'_>> {
        self.outright.iter().map(|spec| match spec.name == tool_search::NAME {
            true => ToolDefinition { description: &self.search_description, ..definition(spec) },
            false => definition(spec),
        })
    }
}

impl Deferral {
    pub(crate) fn of(env: &Env) -> Self {
        let value = env.get("ENABLE_TOOL_SEARCH").map(|value| value.trim().to_ascii_lowercase());
        match value.as_deref() {
            Some("false" | "0" | "no" | "off") => Self::Never,
            Some("auto") => Self::Over(AUTO_PERCENT),
            value => match value.and_then(|value| value.strip_prefix("auto:")) {
                Some(percent) => Self::Over(percent.parse().unwrap_or(AUTO_PERCENT).min(100)),
                None => Self::Always,
            },
        }
    }
}

/// Whether a model with this window gets the short prompt and few tools.
pub(crate) fn is_lean(window: u64) -> bool {
    (1..LEAN_WINDOW).contains(&window)
}

pub(crate) fn allows_references(env: &Env) -> bool {
    !is_set(env, "CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS")
}

pub(crate) fn definition(spec: &ToolSpec) -> ToolDefinition<'_> {
    let ToolSpec { name, description, input_schema, .. } = spec;
    ToolDefinition { name, description, input_schema }
}

/// For a call with wrong input, whose maker may never have seen the schema.
pub(crate) fn with_schema(error: &str, spec: &ToolSpec) -> String {
    format!("{error}\n\n{}: {}\nInput schema: {}", spec.name, spec.description, spec.input_schema)
}

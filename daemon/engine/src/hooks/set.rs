//! The hooks that a session has, and which of them an event matches.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use clauded_policy::{Access, Anchors, McpAccess, Policy, RuleKind, RuleSet, RuleSpec, check_rule};
use clauded_proto::{
    BlobId, HookEvent, HookInfo, HookStatus, HooksResponse, Layer, Origin, PermissionMode, Rule,
};
use clauded_settings::{Hook, HookSource, Hooks};
use clauded_store::content_hash;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Engine;
use crate::log::record::Setup;
use crate::permissions::{Permissions, Situation};

#[derive(Debug, Default)]
pub(crate) struct HookSet {
    /// By event, and then as they were written.
    entries: Vec<Arc<Entry>>,
    /// Every `if` at once, so that a call which meets none is analysed only once.
    any_condition: RuleSet,
    pub(crate) problems: Vec<String>,
}

#[derive(Debug)]
pub(crate) struct Entry {
    pub(crate) hook: Hook,
    /// As a deny rule, which errs towards matching.
    condition: Option<RuleSet>,
}

/// Hooks that a skill or an agent has brought. They are stored with the session.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct AddedHooks {
    /// Such as `the skill deploy`. It replaces earlier hooks from the same source.
    pub(crate) source: String,
    /// They come with the definition that the session runs as, and so outlast `/clear`.
    #[serde(default)]
    pub(crate) is_of_role: bool,
    /// They are its client's, which no setting switches off and `/clear` leaves alone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_of_client: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    backing: Option<Backing>,
    /// As it was written.
    hooks: Value,
    /// For their commands.
    variables: BTreeMap<String, String>,
    #[serde(skip)]
    compiled: OnceLock<Arc<HookSet>>,
}

/// What let hooks be added. They stop when it ends.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Backing {
    /// The trust in the session's project.
    Trust,
    /// The trust in that of an additional directory.
    TrustIn(PathBuf),
    /// That the plugin with this id is in use, which may itself rest on trust.
    Plugin(String),
}

/// What an `if` is held against.
#[derive(Clone, Copy)]
pub(crate) struct ToolUse<'a> {
    pub(crate) name: &'a str,
    pub(crate) input: &'a Value,
    pub(crate) access: &'a Access,
}

impl HookSet {
    pub(crate) fn new(mut read: Hooks, anchors: Anchors<'_>) -> Self {
        let (mut entries, mut specs) = (Vec::new(), Vec::new());
        for hook in std::mem::take(&mut read.hooks) {
            let mut condition = None;
            if let Some(text) = &hook.condition {
                if let Err(error) = check_rule(RuleKind::Deny, text) {
                    read.report(
                        &hook.source,
                        &format!("in the `if` of a {} hook, {error}", hook.event),
                    );
                    continue;
                }
                if !is_about_a_call(hook.event) {
                    read.report(&hook.source, &format!("a {} hook can't have an `if`", hook.event));
                    continue;
                }
                let rule = Rule { text: text.clone(), origin: Origin::of(Layer::Session) };
                let spec = RuleSpec { kind: RuleKind::Deny, rule, root: hook.source.root.clone() };
                condition = Some(RuleSet::new([spec.clone()], anchors).0);
                specs.push(spec);
            }
            entries.push(Arc::new(Entry { hook, condition }));
        }
        entries.sort_by_key(|entry| entry.hook.event);
        Self { entries, any_condition: RuleSet::new(specs, anchors).0, problems: read.problems }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Those in force, whatever their matchers.
    pub(crate) fn of(&self, event: HookEvent) -> impl Iterator<Item = &Arc<Entry>> {
        let start = self.entries.partition_point(|entry| entry.hook.event < event);
        let entries = self.entries[start..].iter().take_while(move |it| it.hook.event == event);
        entries.filter(|entry| entry.hook.source.status == HookStatus::InForce)
    }

    /// `meets` says whether the event's call meets one of these rules.
    pub(crate) fn matching(
        &self,
        event: HookEvent,
        subject: Option<&str>,
        meets: &dyn Fn(&RuleSet) -> bool,
    ) -> Vec<Arc<Entry>> {
        let mut meets_any = None;
        let mut fits = |Entry { hook, condition }: &Entry| {
            // A hook that guards commands must see those of a monitor too.
            let is_command = subject == Some("Monitor") && hook.matcher.matches("Bash");
            (is_command || subject.is_none_or(|subject| hook.matcher.matches(subject)))
                && condition.as_ref().zip(hook.condition.as_ref()).is_none_or(|(rules, text)| {
                    subject.is_some_and(|tool| could_name(text, tool))
                        && *meets_any.get_or_insert_with(|| meets(&self.any_condition))
                        && meets(rules)
                })
        };
        self.of(event).filter(|entry| fits(entry)).cloned().collect()
    }
}

impl Entry {
    /// Tells a hook with `once` from the others, also after its file was edited around it.
    pub(crate) fn key(&self) -> BlobId {
        let Hook { event, matcher, handler, source, .. } = &self.hook;
        let written = format!("{event} {} {handler:?} {:?}", matcher.text, source.variables);
        content_hash(written.as_bytes())
    }

    /// Which of two duplicates runs. A copy that is made to fail must not stand for a guard.
    pub(crate) fn outranks(&self, other: &Self) -> bool {
        let rank = |Self { hook, .. }: &Self| {
            let usual = super::events::default_timeout(hook.event, &hook.handler);
            (hook.source.is_managed, hook.timeout.unwrap_or(usual), hook.wakes)
        };
        rank(self) > rank(other)
    }

    pub(crate) fn is_duplicate_of(&self, other: &Self) -> bool {
        let (this, other) = (&self.hook, &other.hook);
        // The same words name another script in each directory of a repository.
        let projects = this.source.project.as_ref().zip(other.source.project.as_ref());
        if projects.is_some_and(|(this, other)| this != other)
            && format!("{:?}", this.handler).contains("CLAUDE_PROJECT_DIR")
        {
            return false;
        }
        (&this.handler, &this.source.variables, this.is_async, this.fails_closed)
            == (&other.handler, &other.source.variables, other.is_async, other.fails_closed)
    }
}

impl AddedHooks {
    /// Whoever adds them has checked that their project is trusted.
    pub(crate) fn new(
        source: String,
        hooks: Value,
        mut variables: BTreeMap<String, String>,
        backing: Option<Backing>,
    ) -> Self {
        // These are stored, and a plugin's options may be secret.
        variables.retain(|name, _| !name.starts_with("CLAUDE_PLUGIN_OPTION_"));
        Self {
            source,
            is_of_role: false,
            is_of_client: false,
            backing,
            hooks,
            variables,
            compiled: OnceLock::new(),
        }
    }

    pub(crate) fn of_client(client: &clauded_proto::ClientSetup) -> Self {
        let hooks =
            Self::new("the client".into(), client.hooks.clone().into(), BTreeMap::new(), None);
        Self { is_of_client: true, ..hooks }
    }

    /// In an agent, its own Stop hooks are for SubagentStop.
    pub(crate) fn of_role(setup: &Setup) -> Option<Self> {
        let (mut hooks, name) = (setup.role.hooks.clone()?, setup.role.agent_type.as_ref()?);
        if let Some(events) = hooks.as_object_mut().filter(|_| setup.member.is_some())
            && let Some(Value::Array(stops)) = events.get("Stop").cloned()
            && let Value::Array(groups) =
                events.entry("SubagentStop").or_insert(Vec::<Value>::new().into())
        {
            // Stop ignores matchers.
            groups.extend(stops.iter().map(|group| serde_json::json!({ "hooks": group["hooks"] })));
            events.shift_remove("Stop");
        }
        let backing = setup.role.needs_trust.then_some(Backing::Trust);
        let added = Self::new(format!("the agent {name}"), hooks, BTreeMap::new(), backing);
        Some(Self { is_of_role: true, ..added })
    }

    pub(crate) fn is_backed(
        &self,
        engine: &Engine,
        Permissions { settings, .. }: &Permissions,
    ) -> bool {
        self.backing.as_ref().is_none_or(|backing| match backing {
            Backing::Trust => settings.is_trusted,
            Backing::TrustIn(project) => engine.permissions.is_trusted(project),
            Backing::Plugin(id) => settings.plugins.iter().any(|plugin| plugin.id == *id),
        })
    }

    pub(crate) fn read(&self, root: PathBuf) -> Hooks {
        let source = HookSource {
            label: self.source.clone(),
            status: HookStatus::InForce,
            is_managed: false,
            is_chosen_here: false,
            root,
            variables: self.variables.clone(),
            project: None,
        };
        let mut read = Hooks::default();
        read.add_all(&self.hooks, &source);
        read
    }

    pub(crate) fn set(&self, permissions: &Permissions) -> &HookSet {
        self.compiled.get_or_init(|| {
            let read = self.read(permissions.cwd.clone());
            let anchors = Anchors { cwd: &permissions.cwd, home: permissions.settings.home() };
            Arc::new(HookSet::new(read, anchors))
        })
    }
}

impl ToolUse<'_> {
    /// An MCP tool's whole name, where the model knows it by a shorter one.
    pub(crate) fn long_name(&self) -> Option<&str> {
        match self.access {
            Access::Mcp(McpAccess::Tool { full_name, .. }) if full_name != self.name => {
                Some(full_name)
            }
            _ => None,
        }
    }

    pub(crate) fn meets(
        &self,
        rules: &RuleSet,
        permissions: &Permissions,
        situation: &Situation<'_>,
    ) -> bool {
        permissions.with_policy(situation, |policy| {
            let mode = PermissionMode::BypassPermissions;
            let policy = Policy { rules: &[rules], mode, sandbox: None, ..policy };
            !policy.decide(self.name, self.input, self.access).ruling.rules.is_empty()
        })
    }
}

pub(crate) fn list(
    engine: &Engine,
    permissions: &Permissions,
    added: &[AddedHooks],
) -> HooksResponse {
    let mut hooks: Vec<_> = permissions.hooks.entries.iter().map(|it| it.hook.info()).collect();
    let (mut problems, status) =
        (permissions.hooks.problems.clone(), permissions.settings.hook_status(false));
    for added in added {
        let is_held = !added.is_backed(engine, permissions);
        let status =
            if is_held && status == HookStatus::InForce { HookStatus::Untrusted } else { status };
        let set = added.set(permissions);
        let status = if added.is_of_client { HookStatus::InForce } else { status };
        hooks.extend(set.entries.iter().map(|entry| HookInfo { status, ..entry.hook.info() }));
        problems.extend(set.problems.iter().cloned());
    }
    hooks.sort_by_key(|hook| hook.event);
    HooksResponse { hooks, problems }
}

fn is_about_a_call(event: HookEvent) -> bool {
    use HookEvent::*;
    matches!(
        event,
        PreToolUse
            | PermissionRequest
            | PermissionDenied
            | PostToolUse
            | PostToolUseFailure
            | PreSkillShellCommand
    )
}

/// A rule about a file also holds against commands that touch it, and an `if` must not.
fn could_name(rule: &str, tool: &str) -> bool {
    match rule.split('(').next().unwrap_or_default().trim() {
        "Read" => matches!(tool, "Read" | "Glob" | "Grep" | "LSP"),
        "Edit" | "MultiEdit" => matches!(tool, "Edit" | "Write" | "NotebookEdit"),
        "Bash" => matches!(tool, "Bash" | "Monitor"),
        "Task" => tool == "Agent",
        named => named == tool || named.contains('*') || named.starts_with("mcp__"),
    }
}

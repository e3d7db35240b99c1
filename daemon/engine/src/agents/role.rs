//! What a definition makes of a session: its tools, its mode and its prompt. An agent never has
//! more than its parent, but for a mode that the user's own definition gives it.

use clauded_policy::{Access, Anchors, Policy, RuleKind, RuleSet, RuleSpec};
use clauded_proto::{
    Agent, AgentKind, AgentRef, Layer, MemoryScope, Origin, PermissionMode, RequestOptions, Rule,
    SessionId, Verdict, mcp_prefix,
};
use clauded_settings::{AgentDefinition, agents_servers};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::log::record::Setup;

pub(crate) const AGENT_PROMPT: &str = include_str!("../../config/prompts/agent.md");
const COORDINATOR_PROMPT: &str = include_str!("../../config/prompts/coordinator.md");
const COORDINATOR_TOOLS: [&str; 4] = ["Agent", "SendMessage", "TaskStop", "subscribe_pr_activity"];
/// These talk to the user, or change what the whole tree stands on.
const ROOTS_TOOLS: [&str; 7] = [
    "AskUserQuestion",
    "EnterPlanMode",
    "EnterWorktree",
    "ExitWorktree",
    "TeamCreate",
    "TeamDelete",
    "Workflow",
];
/// These set a session to work later, when an agent would have closed. A teammate stays open, and
/// has those that start with `Cron`.
const SCHEDULING_TOOLS: [&str; 6] = [
    "CronCreate",
    "CronDelete",
    "CronList",
    "RemoteTrigger",
    "ScheduleWakeup",
    "subscribe_pr_activity",
];
/// These reach nothing but the session's own conversation and tools.
const EVERYONES_TOOLS: [&str; 2] = ["ToolSearch", "Transcript"];
const EDITING_TOOLS: [&str; 3] = ["Edit", "NotebookEdit", "Write"];
const TEAMMATES_TOOLS: [&str; 6] =
    ["ExitPlanMode", "SendMessage", "TaskCreate", "TaskGet", "TaskList", "TaskUpdate"];

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Role {
    pub(crate) agent_type: Option<String>,
    /// Its own list. In a root that is a role, and does not bind the agents under it.
    pub(crate) tools: Option<Vec<String>>,
    /// Those of the agents above it.
    inherited_tools: Vec<Vec<String>>,
    excluded_tools: Vec<String>,
    /// Those that the definitions ask for, from the top down.
    modes: Vec<PermissionMode>,
    pub(crate) is_read_only: bool,
    /// A teammate whose lead has yet to approve its plan.
    pub(crate) must_plan: bool,
    pub(crate) is_coordinator: bool,
    pub(crate) omits_instructions: bool,
    pub(crate) max_turns: Option<u32>,
    pub(crate) memory: Option<MemoryScope>,
    pub(crate) skills: Vec<String>,
    /// Its hooks and servers are the project's, and stop when that loses its trust.
    pub(crate) needs_trust: bool,
    pub(crate) hooks: Option<Value>,
    pub(crate) mcp_servers: Option<Value>,
    /// Goes before a root's first prompt.
    pub(crate) initial_prompt: Option<String>,
}

/// An agent's place in its tree.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Member {
    pub(crate) agent: Agent,
    /// 1 for an agent that the root started.
    pub(crate) depth: u32,
    pub(crate) may_delegate: bool,
    /// It is a fork, or works for one.
    pub(crate) is_under_fork: bool,
    pub(crate) is_isolated: bool,
    /// The team's name and purpose, for a teammate.
    pub(crate) team: Option<String>,
    /// The parent's `seq` at which it started this agent.
    pub(crate) started_at_seq: u64,
    pub(crate) root_mode: PermissionMode,
    /// How often the root's mode has been set. Each time ends the mode of an earlier prompt.
    pub(crate) mode_changes: u32,
}

impl Member {
    pub(crate) fn is_teammate(&self) -> bool {
        self.agent.kind == AgentKind::Teammate
    }

    pub(crate) fn reference(&self, session_id: &SessionId) -> AgentRef {
        AgentRef { session_id: session_id.clone(), name: self.agent.name.clone() }
    }
}

impl Setup {
    /// Takes on a definition. It is the session's own, whatever becomes of the file.
    pub(crate) fn take_role(&mut self, definition: &AgentDefinition) {
        let (with_specifier, bare): (Vec<_>, _) =
            definition.disallowed_tools.iter().cloned().partition(|tool| tool.contains('('));
        self.disallowed_tools.extend(with_specifier);
        let role = &mut self.role;
        role.agent_type = Some(definition.about.name.clone());
        role.tools.clone_from(&definition.about.tools);
        role.excluded_tools.extend(bare);
        role.is_read_only |= definition.is_read_only;
        role.omits_instructions = definition.omits_instructions;
        (role.max_turns, role.memory) = (definition.max_turns, definition.memory);
        role.skills.clone_from(&definition.skills);
        role.needs_trust = definition.needs_trust;
        role.hooks.clone_from(&definition.hooks);
        role.mcp_servers.clone_from(&definition.mcp_servers);
        match self.member {
            Some(_) => role.modes.extend(definition.permission_mode),
            None => role.initial_prompt.clone_from(&definition.initial_prompt),
        }
    }

    pub(crate) fn become_coordinator(&mut self) {
        self.role.is_coordinator = true;
        self.system_prompt = Some(COORDINATOR_PROMPT.trim_end().to_owned());
    }

    /// All that binds an agent that this session starts.
    pub(crate) fn for_agent(&self, member: Member) -> Self {
        let own = &self.role;
        let binding = own.tools.iter().filter(|_| self.member.is_some());
        let role = Role {
            inherited_tools: own.inherited_tools.iter().chain(binding).cloned().collect(),
            excluded_tools: own.excluded_tools.clone(),
            modes: own.modes.clone(),
            is_read_only: own.is_read_only || own.must_plan,
            ..Role::default()
        };
        let member = Some(Box::new(member));
        Self {
            role,
            member,
            system_prompt: None,
            append_system_prompt: None,
            output_schema: None,
            run: self.run_of_agent(),
            stand_in: None,
            request_options: RequestOptions { task_budget: None, ..self.request_options.clone() },
            ..self.clone()
        }
    }

    /// Whether the tool is one that the session is sure to need.
    pub(crate) fn asks_for(&self, tool: &str) -> bool {
        let is_teammate = self.member.as_ref().is_some_and(|member| member.is_teammate());
        self.listed_tools().any(|name| name == tool)
            || (is_teammate && TEAMMATES_TOOLS.contains(&tool))
    }

    /// The entries of the session's own list of tools, and of its definition's.
    pub(crate) fn listed_tools(&self) -> impl Iterator<Item = &String> {
        self.tools.iter().chain(&self.role.tools).flatten()
    }

    pub(crate) fn has_tool_list(&self) -> bool {
        self.tools.is_some() || self.role.lists().next().is_some()
    }

    /// Whether the role lets the model have this tool.
    pub(crate) fn role_offers(&self, tool: &str) -> bool {
        let (role, member) = (&self.role, self.member.as_deref());
        if role.is_coordinator {
            return COORDINATOR_TOOLS.contains(&tool);
        }
        let has = |list: &Vec<String>| list.iter().any(|entry| names(entry, tool));
        if let Some(member) = member {
            if member.is_teammate() && TEAMMATES_TOOLS.contains(&tool) {
                return tool == "ExitPlanMode" || !has(&role.excluded_tools);
            }
            if SCHEDULING_TOOLS.contains(&tool)
                && !(member.is_teammate() && tool.starts_with("Cron"))
            {
                return false;
            }
            let is_too_deep = (tool == "Agent" && !member.may_delegate)
                || (tool == "SendMessage" && member.agent.kind == AgentKind::Step);
            if ROOTS_TOOLS.contains(&tool) || tool == "ExitPlanMode" || is_too_deep {
                return false;
            }
        }
        if role.is_read_only && EDITING_TOOLS.contains(&tool) {
            return false;
        }
        let is_given = EVERYONES_TOOLS.contains(&tool)
            || (tool == crate::memory::TOOL && role.memory.is_some());
        let mut servers = role.mcp_servers.iter().flat_map(agents_servers);
        let is_own = role.tools.iter().all(has)
            || servers.any(|(name, _)| tool.starts_with(&mcp_prefix(name)));
        // A monitor is a command in the background.
        let is_excluded = has(&role.excluded_tools)
            || (tool == "Monitor" && role.excluded_tools.iter().any(|entry| names(entry, "Bash")));
        !is_excluded && (is_given || (is_own && role.inherited_tools.iter().all(has)))
    }
}

impl Role {
    pub(crate) fn is_plain(&self) -> bool {
        *self == Self::default()
    }

    /// Without its hooks, its servers and any mode that widens.
    pub(crate) fn restrictions(&self) -> Self {
        let mut role = Self { hooks: None, mcp_servers: None, ..self.clone() };
        role.modes.retain(|mode| matches!(mode, PermissionMode::Plan | PermissionMode::DontAsk));
        role
    }

    /// The mode under a root that is in this one.
    pub(crate) fn mode_under(&self, root: PermissionMode) -> PermissionMode {
        use PermissionMode::*;
        let under = |above, own: &PermissionMode| match (above, *own) {
            // Only the user can switch the checks off.
            (Default, BypassPermissions) => Default,
            (Default, own) | (DontAsk, own @ Plan) => own,
            (above, _) => above,
        };
        if self.must_plan { Plan } else { self.modes.iter().fold(root, under) }
    }

    /// The agent types that a list such as `Agent(a, b)` leaves, if there is one.
    pub(crate) fn agent_types(&self) -> Option<Vec<&str>> {
        let lists = self.lists().filter_map(|list| specifiers(list, "Agent"));
        let types = lists.map(|list| list.into_iter().flat_map(|types| types.split(',')));
        let types = types.map(|types| types.map(str::trim).collect::<Vec<_>>());
        types.reduce(|all, list| all.into_iter().filter(|name| list.contains(name)).collect())
    }

    /// Why the role forbids a call of a tool that it offers, if it does.
    pub(crate) fn objection(
        &self,
        policy: Policy<'_>,
        tool: &str,
        input: &Value,
        access: &Access,
    ) -> Option<String> {
        let is_denied =
            |policy: Policy<'_>| policy.decide(tool, input, access).ruling.verdict == Verdict::Deny;
        let looking = Policy { rules: &[], headless: false, sandbox: None, ..policy };
        // Notes outlast the task, and other sessions start with them.
        let changes_notes = tool == crate::memory::TOOL
            && self.memory.is_none()
            && matches!(input["action"].as_str(), Some("save" | "delete"));
        if self.is_read_only
            && (changes_notes || is_denied(Policy { mode: PermissionMode::Plan, ..looking }))
        {
            return Some("this agent may only read".into());
        }
        // Such a list narrows the tool, and allows nothing that the user's rules don't.
        let lists = self.lists().filter(|_| tool != "Agent");
        lists.filter_map(|list| specifiers(list, tool)).find_map(|specifiers| {
            let texts: Vec<_> = specifiers.iter().map(|inner| format!("{tool}({inner})")).collect();
            let ruling = |kind| {
                let origin = Origin::of(Layer::Session);
                let specs = texts.iter().map(|text| RuleSpec {
                    kind,
                    rule: Rule { text: text.clone(), origin: origin.clone() },
                    root: policy.project.to_owned(),
                });
                let home = policy.env.get("HOME").map(std::path::Path::new);
                let (rules, _) = RuleSet::new(specs, Anchors { cwd: policy.project, home });
                let policy = Policy { mode: PermissionMode::DontAsk, rules: &[&rules], ..looking };
                policy.decide(tool, input, access).ruling
            };
            // Reading in the project needs no allow rule, but a deny rule shows what matches.
            let is_unlisted = tool == "Read" && ruling(RuleKind::Deny).rules.is_empty();
            (is_unlisted || ruling(RuleKind::Allow).verdict == Verdict::Deny)
                .then(|| format!("this agent's definition gives it only {}", texts.join(", ")))
        })
    }

    pub(crate) fn may_object(&self) -> bool {
        self.is_read_only || self.lists().flatten().any(|entry| entry.contains('('))
    }

    fn lists(&self) -> impl Iterator<Item = &Vec<String>> {
        self.inherited_tools.iter().chain(&self.tools)
    }
}

/// Whether an entry of a definition's list means this tool.
fn names(entry: &str, tool: &str) -> bool {
    let name = entry.split('(').next().unwrap_or(entry).trim();
    let name = match name {
        "Task" => "Agent",
        "MultiEdit" => "Edit",
        name => name,
    };
    let is_of_server = tool.starts_with("mcp__")
        && tool.strip_prefix(name).is_some_and(|rest| rest.starts_with("__"));
    name.eq_ignore_ascii_case(tool)
        || is_of_server
        || name.strip_suffix('*').is_some_and(|start| tool.starts_with(start))
}

/// What stands in parentheses after a tool's name. `None` if the list also has all of the tool.
fn specifiers<'a>(list: &'a [String], tool: &str) -> Option<Vec<&'a str>> {
    let inner = |entry: &'a String| {
        let inner = entry.split_once('(')?.1.trim_end().strip_suffix(')')?.trim();
        Some(inner).filter(|inner| *inner != "*")
    };
    let found: Vec<_> =
        list.iter().filter(|entry| names(entry, tool)).map(inner).collect::<Option<_>>()?;
    Some(found).filter(|found| !found.is_empty())
}

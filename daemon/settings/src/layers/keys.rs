//! The settings that we know: the shape of each, and who may set it.

use clauded_proto::PermissionMode;
use serde_json::Value;

use crate::text::whole_number;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Key {
    /// A name that ends in a dot stands for all the keys below it.
    name: &'static str,
    pub(super) shape: Shape,
    power: Power,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Shape {
    Flag,
    /// A restriction that any layer can switch on, and no stronger one off.
    Latch,
    Text,
    Mode,
    Effort,
    /// A whole number, kept as its digits.
    Count,
    /// Of texts. The lists of all layers are joined.
    List,
    /// Like `List`, but the strongest layer that has one gives all of it.
    Chain,
    /// Such as an event's hooks. They are joined as lists are, and checked when they are read.
    Objects,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Power {
    /// It can only forbid, so even an untrusted project may set it.
    Restricts,
    /// The same, when it has this value in JSON.
    RestrictsIf(&'static str),
    /// It only chooses among texts for the model or looks for the chat, which an untrusted project may do too.
    ChoosesText,
    Widens,
    /// It widens, and the file that a repository shares may not set it even when trusted.
    Personal,
    /// Only an administrator may set it.
    Managed,
}

const KEYS: &[Key] = {
    use Power::{ChoosesText, Managed, Personal, Restricts, RestrictsIf, Widens};
    use Shape::{Chain, Count, Effort, Flag, Latch, List, Mode, Objects, Text};
    const fn key(name: &'static str, shape: Shape, power: Power) -> Key {
        Key { name, shape, power }
    }
    &[
        key("agent", Text, Widens),
        key("allowManagedHooksOnly", Flag, Managed),
        key("allowManagedMcpServersOnly", Flag, Managed),
        key("allowManagedPermissionRulesOnly", Flag, Managed),
        key("allowedHttpHookUrls", List, Widens),
        key("allowedMarketplaces", Objects, Managed),
        key("allowedMcpServers", List, Widens),
        key("apiKeyHelper", Text, Widens),
        key("attribution.commit", Text, ChoosesText),
        key("attribution.pr", Text, ChoosesText),
        key("autoMemoryDirectory", Text, Personal),
        key("autoMemoryEnabled", Flag, RestrictsIf("false")),
        // Even a rule that forbids is prose for the judge, and could say anything.
        key("autoMode.allow", List, Widens),
        key("autoMode.environment", List, Widens),
        key("autoMode.hard_deny", List, Widens),
        key("autoMode.soft_deny", List, Widens),
        key("autoCompactEnabled", Flag, Widens),
        key("autoCompactWindow", Count, Widens),
        key("availableModels", List, Widens),
        key("axScreenReader", Flag, ChoosesText),
        key("blockedMarketplaces", Objects, Managed),
        key("channelsEnabled", Flag, RestrictsIf("false")),
        key("claudeMdExcludes", List, ChoosesText),
        // It would switch off the user's own guards.
        key("disableAllHooks", Flag, Widens),
        key("deniedMcpServers", List, Restricts),
        // It could leave only the dearest model.
        key("deniedModels", List, Widens),
        key("disableAutoMode", Latch, Restricts),
        key("disableBundledSkills", Flag, RestrictsIf("true")),
        key("disableSkillShellExecution", Flag, RestrictsIf("true")),
        key("disableWorkflows", Flag, RestrictsIf("true")),
        key("disabledMcpjsonServers", List, Restricts),
        key("editorMode", Text, ChoosesText),
        key("effortLevel", Effort, Widens),
        key("enableAllProjectMcpServers", Flag, RestrictsIf("false")),
        key("enableWorkflows", Flag, RestrictsIf("false")),
        key("enabledMcpjsonServers", List, Widens),
        // Switching one off would lift its hooks.
        key("enabledPlugins.", Flag, Widens),
        key("env.", Text, Widens),
        key("fallbackModel", Chain, Widens),
        key("fastMode", Flag, Widens),
        key("hooks.", Objects, Widens),
        key("httpHookAllowedEnvVars", List, Widens),
        key("isolatePeerMachines", Flag, RestrictsIf("true")),
        key("language", Text, ChoosesText),
        key("lockedEffortLevel", Effort, Managed),
        key("maxEffortLevel", Effort, Widens),
        key("messageIdleNotifThresholdMs", Count, Widens),
        key("model", Text, Widens),
        key("modelOverrides.", Text, Widens),
        key("outputStyle", Text, ChoosesText),
        key("permissions.additionalDirectories", List, Widens),
        key("permissions.allow", List, Widens),
        key("permissions.ask", List, Restricts),
        key("permissions.defaultMode", Mode, RestrictsIf("\"plan\"")),
        key("permissions.deny", List, Restricts),
        key("permissions.blockReadsOutsideWorkingDirectories", Latch, Restricts),
        key("permissions.blockWritesOutsideWorkingDirectories", Latch, Restricts),
        key("permissions.disableAutoMode", Latch, Restricts),
        key("permissions.disableBypassPermissionsMode", Latch, Restricts),
        key("pluginConfigs.", Chain, Personal),
        key("preferredNotifChannel", Text, Widens),
        key("prefersReducedMotion", Flag, ChoosesText),
        key("sandbox.allowManagedExcludedCommandsOnly", Flag, Managed),
        key("sandbox.allowUnsandboxedCommands", Flag, RestrictsIf("false")),
        key("sandbox.autoAllowBashIfSandboxed", Flag, RestrictsIf("false")),
        key("sandbox.credentials.envVars", List, Restricts),
        key("sandbox.credentials.files", List, Restricts),
        key("sandbox.enabled", Flag, RestrictsIf("true")),
        key("sandbox.excludedCommands", List, Widens),
        key("sandbox.filesystem.allowManagedReadPathsOnly", Flag, Managed),
        key("sandbox.filesystem.allowRead", List, Widens),
        key("sandbox.filesystem.allowWrite", List, Widens),
        key("sandbox.filesystem.denyRead", List, Restricts),
        key("sandbox.filesystem.denyWrite", List, Restricts),
        key("sandbox.network.allowAllUnixSockets", Flag, RestrictsIf("false")),
        key("sandbox.network.allowManagedDomainsOnly", Flag, Managed),
        key("sandbox.network.allowedDomains", List, Widens),
        key("sandbox.network.deniedDomains", List, Restricts),
        key("sandbox.network.strictAllowlist", Latch, Restricts),
        key("sessionNotes", Flag, Widens),
        key("skillListingBudgetFraction", Text, Widens),
        key("skillOverrides.", Text, RestrictsIf("\"off\"")),
        key("statusLine.command", Text, Widens),
        key("statusLine.padding", Count, ChoosesText),
        key("statusLine.refreshInterval", Count, Widens),
        key("statusLine.type", Text, ChoosesText),
        key("strictKnownMarketplaces", Objects, Managed),
        key("syntaxHighlightingDisabled", Flag, ChoosesText),
        key("theme", Text, ChoosesText),
        key("toolSummaries", Flag, Widens),
        key("worktree.baseRef", Text, ChoosesText),
        key("webFetchAnswers", Flag, Widens),
    ]
};

/// What a lock in managed policy keeps other layers from adding to.
pub(super) const LOCKS: &[(&str, &str)] = &[
    ("allowManagedMcpServersOnly", "allowedMcpServers"),
    ("allowManagedPermissionRulesOnly", "permissions.allow"),
    ("availableModels", "availableModels"),
    ("sandbox.allowManagedExcludedCommandsOnly", "sandbox.excludedCommands"),
    ("sandbox.filesystem.allowManagedReadPathsOnly", "sandbox.filesystem.allowRead"),
    ("sandbox.network.allowManagedDomainsOnly", "sandbox.network.allowedDomains"),
];

/// Rules of an administrator or a careful user that we don't carry out, and so must not pass over in
/// silence.
const UNKEPT: &[&str] = &[
    "allowedChannelPlugins",
    "allowedProviders",
    "claudeMd",
    "crossSessionInbound",
    "disableRemoteControl",
    "disableSideloadFlags",
    "forceLoginMethod",
    "forceLoginOrgUUID",
    "managedMcpServers",
    "policyHelper",
    "processWrapper",
    "strictPluginOnlyCustomization",
];

pub(super) fn find(name: &str) -> Option<Key> {
    let fits =
        |key: &&Key| key.name == name || (key.name.ends_with('.') && name.starts_with(key.name));
    KEYS.iter().find(fits).copied()
}

/// Says what is wrong if a value stands where an object must, or an object where a value must.
pub(super) fn misshapen(name: &str) -> Option<String> {
    let is_below = |inner: &str, outer: &str| {
        inner.strip_prefix(outer).is_some_and(|rest| rest.starts_with('.'))
    };
    KEYS.iter().find_map(|key| match key.name {
        // `true` and `false` both come to adding nothing.
        _ if name == "attribution" => None,
        known if is_below(known, name) => Some(format!("`{name}` must be an object")),
        known if is_below(name, known) => Some(format!("`{known}` must not be an object")),
        _ => None,
    })
}

/// Whether someone who wrote this unknown key may believe that it protects them.
pub(super) fn sounds_protective(name: &str) -> bool {
    if name.split('.').next().is_some_and(|outermost| UNKEPT.contains(&outermost)) {
        return true;
    }
    let name = name.to_ascii_lowercase();
    let is_moot = name == "sandbox.failifunavailable";
    !is_moot
        && (name.starts_with("permi")
            || name.starts_with("sandbox")
            || name.starts_with("hook")
            || name.contains("pretooluse")
            || matches!(&*name, "deny" | "ask"))
}

impl Key {
    /// The value in its one form, or what was expected.
    pub(super) fn check(&self, value: Value, is_item: bool) -> Result<Value, &'static str> {
        let is_list = matches!(self.shape, Shape::List | Shape::Chain);
        match (self.shape, value) {
            (Shape::Objects, value) => Ok(value),
            (_, Value::Array(items)) if is_list && !is_item => Ok(items.into()),
            _ if is_item && !is_list => Err("one value, and not a list"),
            (_, filter @ Value::Object(_)) if is_list && self.name.ends_with("McpServers") => {
                Ok(filter)
            }
            (_, item @ Value::Object(_)) if self.name.starts_with("sandbox.credentials.") => {
                let field = if self.name.ends_with("files") { "path" } else { "name" };
                item.get(field).filter(|it| it.is_string()).cloned().ok_or("given a path or a name")
            }
            (Shape::Flag, Value::Bool(flag)) => Ok(flag.into()),
            (Shape::Flag, Value::String(text)) => {
                text.parse::<bool>().map(Value::from).or(Err("true or false"))
            }
            (Shape::Flag, _) => Err("true or false"),
            (Shape::Latch, value) => {
                let text = value.as_str().map_or_else(|| value.to_string(), str::to_lowercase);
                match text.trim() {
                    "disable" => Ok("disable".into()),
                    "true" => Ok(true.into()),
                    "false" => Ok(false.into()),
                    _ => Err("true, false or \"disable\""),
                }
            }
            (Shape::Mode, value) => serde_json::from_value::<PermissionMode>(value)
                .map(|mode| serde_json::json!(mode))
                .or(Err("default, acceptEdits, plan, auto, dontAsk or bypassPermissions")),
            (Shape::Effort, value) => {
                serde_json::from_value::<clauded_proto::Effort>(value.clone())
                    .and(Ok(value))
                    .or(Err("auto, low, medium, high, xhigh or max"))
            }
            (Shape::Count, value) => {
                whole_number(&value).map(|count| count.to_string().into()).ok_or("a whole number")
            }
            (_, Value::String(text)) => Ok(text.into()),
            // People leave numbers and booleans unquoted, in `env` above all.
            (_, value @ (Value::Bool(_) | Value::Number(_))) => Ok(value.to_string().into()),
            _ => Err("a text in quotes"),
        }
    }

    pub(super) fn only_restricts(&self, value: &Value) -> bool {
        match self.power {
            Power::Restricts | Power::ChoosesText => true,
            Power::RestrictsIf(json) => {
                serde_json::from_str::<Value>(json).is_ok_and(|only| only == *value)
            }
            Power::Widens | Power::Personal | Power::Managed => false,
        }
    }

    pub(super) fn is_personal(&self) -> bool {
        self.power == Power::Personal
    }

    pub(super) fn is_for_administrators(&self) -> bool {
        self.power == Power::Managed
    }
}

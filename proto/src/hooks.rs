//! Hooks: the events that fire them, those that are configured, and how each run went.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{CallId, SessionId};

/// Named as in a settings file.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum HookEvent {
    Setup,
    SessionStart,
    SessionEnd,
    UserPromptSubmit,
    UserPromptExpansion,
    PreSkillShellCommand,
    PreToolUse,
    PermissionRequest,
    PermissionDenied,
    PostToolUse,
    PostToolUseFailure,
    PostToolBatch,
    Stop,
    StopFailure,
    Interrupt,
    Notification,
    MessageDisplay,
    SubagentStart,
    SubagentStop,
    TeammateIdle,
    TaskCreated,
    TaskCompleted,
    PreCompact,
    PostCompact,
    PreModelSwitch,
    PostModelSwitch,
    InstructionsLoaded,
    ConfigChange,
    CwdChanged,
    FileChanged,
    DirectoryAdded,
    WorktreeCreate,
    WorktreeRemove,
    Elicitation,
    ElicitationResult,
    #[serde(other)]
    Other,
}

/// The hooks that one occurrence of an event runs side by side.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HooksStarted {
    pub event: HookEvent,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call_id: Option<CallId>,
    pub hooks: Vec<HookName>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HooksCompleted {
    /// That of its `hooks.started`.
    pub started_seq: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call_id: Option<CallId>,
    pub runs: Vec<HookRun>,
    /// The model never gets the latest prompt that began or joined the turn.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub withholds_prompt: bool,
    /// The turn pauses for this call, once no other is under way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deferred: Option<Box<crate::DeferredCall>>,
    /// To be shown in place of the text of the reply that has `awaitsDisplay`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub display: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HookName {
    /// Its command, address, prompt or MCP tool, on one line.
    pub name: String,
    /// The file and line, or the plugin, skill or agent.
    pub source: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HookRun {
    pub event: HookEvent,
    #[serde(flatten)]
    pub hook: HookName,
    pub outcome: HookOutcome,
    pub duration_ms: u64,
    /// What it decided or changed, or why it failed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub detail: String,
    /// Its `systemMessage`, which is for the user.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// The end of it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub stderr: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum HookOutcome {
    Ok,
    /// It objected.
    Blocked,
    Failed,
    TimedOut,
    /// Its turn, its session or the daemon ended first.
    #[serde(other)]
    Cancelled,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HooksResponse {
    /// By event.
    pub hooks: Vec<HookInfo>,
    /// Hooks that can't be used, and why.
    pub problems: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HookInfo {
    pub event: HookEvent,
    /// Empty if it matches everything.
    pub matcher: String,
    /// Its `if`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub condition: Option<String>,
    /// `command`, `http`, `prompt`, `agent`, `mcp_tool` or `callback`.
    pub kind: String,
    #[serde(flatten)]
    pub hook: HookName,
    pub status: HookStatus,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum HookStatus {
    InForce,
    /// It waits for its project to be trusted.
    Untrusted,
    /// Managed policy allows only its own hooks.
    Locked,
    /// By `disableAllHooks`.
    #[serde(other)]
    Disabled,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct HookSetupParams {
    pub session_id: SessionId,
    pub trigger: SetupTrigger,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SetupTrigger {
    Init,
    Maintenance,
}

impl fmt::Display for HookEvent {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}

impl fmt::Display for HookInfo {
    /// When it runs and what it runs, without its source.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.event)?;
        if !self.matcher.is_empty() {
            write!(formatter, " on {}", self.matcher)?;
        }
        if let Some(condition) = &self.condition {
            write!(formatter, " if {condition}")?;
        }
        let status = match self.status {
            HookStatus::InForce => "",
            HookStatus::Untrusted => "  [untrusted]",
            HookStatus::Locked => "  [locked]",
            HookStatus::Disabled => "  [disabled]",
        };
        write!(formatter, ", {}: {}{status}", self.kind, self.hook.name)
    }
}

//! How the events differ.

use std::time::Duration;

use clauded_proto::HookEvent::{self, *};
use clauded_settings::Handler;
use serde_json::Value;

/// What a matcher is held against. An event with `None` ignores matchers.
pub(crate) fn subject_of(event: HookEvent, fields: &Value) -> Option<&str> {
    let field = match event {
        PreToolUse | PermissionRequest | PermissionDenied | PostToolUse | PostToolUseFailure
        | PreSkillShellCommand => "tool_name",
        SessionStart | ConfigChange | DirectoryAdded => "source",
        SessionEnd | Interrupt => "reason",
        Setup | PreCompact | PostCompact => "trigger",
        Notification => "notification_type",
        SubagentStart | SubagentStop => "agent_type",
        StopFailure => "error",
        InstructionsLoaded => "load_reason",
        UserPromptExpansion => "command_name",
        Elicitation | ElicitationResult => "mcp_server_name",
        PreModelSwitch | PostModelSwitch => "to_model",
        FileChanged => return fields["file_path"].as_str()?.rsplit('/').next(),
        UserPromptSubmit | PostToolBatch | Stop | TeammateIdle | TaskCreated | TaskCompleted
        | CwdChanged | WorktreeCreate | WorktreeRemove | MessageDisplay | Other => return None,
    };
    fields[field].as_str()
}

/// Whether what waits is refused when a hook is cut off, whatever its `onFailure`.
pub(crate) fn is_guard(event: HookEvent) -> bool {
    matches!(event, PreToolUse | PreSkillShellCommand | PreModelSwitch | WorktreeCreate)
}

/// For the other events, an objection is only shown to the user.
pub(super) fn hears_objections(event: HookEvent) -> bool {
    !matches!(
        event,
        Setup
            | SessionStart
            | SessionEnd
            | PermissionDenied
            | StopFailure
            | Interrupt
            | Notification
            | MessageDisplay
            | SubagentStart
            | PostCompact
            | PostModelSwitch
            | InstructionsLoaded
            | CwdChanged
            | FileChanged
            | DirectoryAdded
            | WorktreeRemove
    )
}

/// An objection keeps the model working, so a broken hook must never count as one.
pub(super) fn prolongs_work(event: HookEvent) -> bool {
    matches!(event, Stop | SubagentStop | TeammateIdle | TaskCompleted)
}

/// Whether plain output is for the model.
pub(super) fn prints_context(event: HookEvent) -> bool {
    matches!(event, SessionStart | UserPromptSubmit | UserPromptExpansion | PostModelSwitch)
}

pub(super) fn has_env_file(event: HookEvent) -> bool {
    matches!(event, Setup | SessionStart | CwdChanged | FileChanged)
}

pub(super) fn default_timeout(event: HookEvent, handler: &Handler) -> Duration {
    Duration::from_secs(match (event, handler) {
        (SessionEnd, _) => 5,
        (_, Handler::Agent { .. }) => 60,
        (UserPromptSubmit | PreModelSwitch, _) | (_, Handler::Prompt { .. }) => 30,
        _ => 600,
    })
}

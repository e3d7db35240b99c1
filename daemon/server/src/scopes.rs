//! What each scope may call. A method that is not listed here is the owner's alone.

use clauded_proto::{ApiError, DeviceScope, ErrorCode, one_line};
use jsonrpsee::types::Params;
use serde_json::{Map, Value};

/// These show what transcripts hold. They change nothing, start no program, and show no settings.
const WATCH: &[&str] = &[
    "approval/list",
    "blob/get",
    "call/output",
    "checklist/get",
    "checklist/list",
    "checklist/subscribe",
    "checklist/unsubscribe",
    "cost/report",
    "daemon/info",
    "daemon/subscribe",
    "daemon/unsubscribe",
    // Of itself only, which the method sees to.
    "device/revoke",
    "device/self",
    "fleet/list",
    "fleet/subscribe",
    "fleet/unsubscribe",
    "permission/why",
    "rpc.discover",
    "schedule/get",
    "schedule/list",
    "session/context",
    "session/events",
    "session/get",
    "session/list",
    "session/recap",
    "session/search",
    "session/subscribe",
    "session/trace",
    "session/tree",
    "session/unsubscribe",
    "task/output",
    "workflow/get",
    "workflow/list",
];

/// Marking a session as read also keeps its notices from the user.
const APPROVE: &[&str] = &["approval/answer", "session/seen"];

/// Any other part of an answer saves a rule, widens the mode, or runs what the model did not ask.
const PLAIN_ANSWER: &[&str] = &["approvalId", "decision", "note", "answers"];

const CONTROL: &[&str] = &[
    "agent/message",
    "agent/types",
    "auth/status",
    "buddy/hatch",
    "callback/answer",
    "chat/configure",
    "chat/setup",
    "checklist/add",
    "checklist/update",
    "client/subscribe",
    "client/unsubscribe",
    "command/list",
    "daemon/check",
    "draft/get",
    "draft/save",
    "draft/subscribe",
    "draft/unsubscribe",
    "file/complete",
    "file/read",
    "file/seen",
    "goal/clear",
    "history/add",
    "history/list",
    "hook/list",
    "hook/setup",
    "import/status",
    "import/transcript",
    "instructions/list",
    "lsp/list",
    "lsp/stop",
    "mcp/add",
    "mcp/authorize",
    "mcp/call",
    "mcp/deliver",
    "mcp/list",
    "mcp/login",
    "mcp/logout",
    "mcp/logs",
    "mcp/remove",
    "mcp/resource",
    "mcp/restart",
    "memory/delete",
    "memory/dream",
    "memory/get",
    "memory/import",
    "memory/list",
    "memory/save",
    "memory/search",
    "memory/snapshot",
    "model/list",
    "notify/test",
    "permission/check",
    "plugin/enable",
    "plugin/fetch",
    "plugin/install",
    "plugin/list",
    "plugin/remove",
    "schedule/add",
    "schedule/delete",
    "schedule/file",
    "schedule/repository",
    "schedule/run",
    "schedule/update",
    "session/background",
    "session/close",
    "session/continue",
    "session/create",
    "session/delete",
    "session/describe",
    "session/diff",
    "session/fork",
    "session/interrupt",
    "session/prompt",
    "session/request",
    "session/retry",
    "session/rewind",
    "session/transcript",
    "session/update",
    "settings/get",
    "settings/save",
    "skill/list",
    "statusline/run",
    "task/stop",
    "transfer/cancel",
    "transfer/check",
    "transfer/discard",
    "transfer/finish",
    "transfer/read",
    "transfer/release",
    "transfer/start",
    "transfer/write",
    "trust/get",
    "trust/grant",
    "trust/list",
    "trust/revoke",
    "workflow/pause",
    "workflow/resume",
    "workflow/save",
    "workflow/stop",
    "worktree/diff",
    "worktree/list",
    "worktree/merge",
    "worktree/prune",
];

/// For a device's call. `method` must exist, as its name goes into the error.
pub(crate) fn check(scope: DeviceScope, method: &str, params: &Params<'_>) -> Result<(), ApiError> {
    let needed = needed(method);
    if scope < needed {
        return Err(refusal(scope, method, needed));
    }
    // Parameters that can't be read here must not pass for harmless ones.
    let named = || {
        let unreadable = |_| ErrorCode::InvalidParams.with("send parameters by name, as an object");
        let mut named: Map<String, Value> = params.parse().map_err(unreadable)?;
        named.retain(|_, value| !value.is_null());
        Ok::<_, ApiError>(named)
    };
    match method {
        "approval/answer" if scope < DeviceScope::Control => {
            let is_plain = |name: &str, value: &Value| {
                PLAIN_ANSWER.contains(&name) || (name == "permissionMode" && value == "default")
            };
            named()?.iter().find(|(name, value)| !is_plain(name, value)).map_or(
                Ok(()),
                |(name, _)| {
                    let what = format!("an answer with `{}`", one_line(name, 40));
                    Err(refusal(scope, &what, DeviceScope::Control))
                },
            )
        }
        "session/retry" if named()?.contains_key("apiKey") => {
            Err(refusal(scope, "saving a key", DeviceScope::Owner))
        }
        _ => Ok(()),
    }
}

pub(crate) fn refusal(scope: DeviceScope, what: &str, needed: DeviceScope) -> ApiError {
    ErrorCode::Forbidden.with(match needed {
        DeviceScope::Owner => {
            format!("{what} is not open to any device; use claudectl on the daemon's own machine")
        }
        _ => format!(
            "{what} needs the scope `{needed}`, and this device has `{scope}`; pair it again with \
             `claudectl pair --scope {needed}`"
        ),
    })
}

fn needed(method: &str) -> DeviceScope {
    let lists = [
        (WATCH, DeviceScope::Watch),
        (APPROVE, DeviceScope::Approve),
        (CONTROL, DeviceScope::Control),
    ];
    let listed = lists.into_iter().find(|(methods, _)| methods.contains(&method));
    listed.map_or(DeviceScope::Owner, |(_, scope)| scope)
}

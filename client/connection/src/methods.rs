//! Which methods may be sent again, and which may take their time.

/// Those that do no more when sent twice than when sent once.
pub(crate) const REPEATABLE: &[&str] = &[
    "agent/types",
    "approval/list",
    "auth/login",
    "auth/status",
    "blob/get",
    "call/output",
    "callback/answer",
    "chat/configure",
    "chat/setup",
    "checklist/get",
    "checklist/list",
    "command/list",
    "cost/report",
    "daemon/check",
    "daemon/info",
    "device/list",
    "device/self",
    "draft/get",
    "draft/save",
    "file/complete",
    "file/read",
    "fleet/list",
    "history/add",
    "history/list",
    "hook/list",
    "import/status",
    "instructions/list",
    "lsp/list",
    "mcp/list",
    "mcp/logs",
    "memory/get",
    "memory/list",
    "memory/save",
    "memory/search",
    "model/list",
    "permission/check",
    "permission/why",
    "plugin/list",
    "remote/status",
    "rpc.discover",
    "schedule/file",
    "schedule/get",
    "schedule/list",
    "session/context",
    "session/describe",
    "session/diff",
    "session/events",
    "session/get",
    "session/list",
    "session/prompt",
    "session/recap",
    "session/request",
    "session/search",
    "session/seen",
    "session/trace",
    "session/transcript",
    "session/tree",
    "session/update",
    "settings/get",
    "skill/list",
    "task/output",
    "transfer/cancel",
    "transfer/check",
    "transfer/discard",
    "transfer/finish",
    "transfer/read",
    "transfer/release",
    "transfer/start",
    "transfer/write",
    "trust/get",
    "trust/list",
    "workflow/get",
    "workflow/list",
    "worktree/diff",
    "worktree/list",
];

/// Those that take as long as their data, git or someone else's tool does. Giving up on one would
/// report a failure while the work goes on. Pings still find a daemon that has gone.
pub(crate) const OPEN_ENDED: &[&str] = &[
    "daemon/backup",
    "daemon/check",
    "import/transcript",
    "mcp/call",
    "plugin/fetch",
    "session/create",
    "session/delete",
    "session/fork",
    "transfer/check",
    "transfer/finish",
    "transfer/start",
    "worktree/merge",
    "worktree/prune",
];

#[cfg(test)]
mod tests {
    use clauded_proto::METHODS;

    use super::*;

    #[test]
    fn each_listed_method_exists() {
        for name in REPEATABLE.iter().chain(OPEN_ENDED) {
            assert!(METHODS.contains(name), "{name}");
        }
    }

    #[test]
    fn a_call_that_only_reads_outlasts_a_lost_connection() {
        let reads = |name: &&&str| ["/get", "/list", "/status"].iter().any(|it| name.ends_with(it));
        for name in METHODS.iter().filter(reads) {
            assert!(REPEATABLE.contains(name), "{name}");
        }
    }
}

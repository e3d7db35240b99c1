//! What a command that a session runs may not ask of the daemon.
//!
//! This guards against accidents. A command has the user's full power, and could get around it.

use clauded_proto::{ApiError, ErrorCode};
use jsonrpsee::types::Params;
use serde_json::Value;

/// The parameters that give a session more than it had.
const ADDITIONS: [&str; 5] =
    ["allowedTools", "additionalDirectories", "settings", "mcp", "additionalMcpServers"];
/// Those with which an update replaces what the user has set.
const REPLACEMENTS: [&str; 7] =
    ["sandbox", "maxBudgetUsd", "tools", "agents", "client", "systemPrompt", "appendSystemPrompt"];

pub(super) fn check(method: &str, params: &Params<'_>) -> Result<(), ApiError> {
    let params: Value = params.parse().unwrap_or_default();
    let schedules = "run or change schedules; use the CronCreate or RemoteTrigger tool";
    let forbidden = match method.split_once('/').unwrap_or_default() {
        ("device", "invite" | "revoke") | ("remote", "enable" | "disable") => {
            "change who can reach the daemon; the user can, from a terminal of their own"
        }
        // What a move brings in counts as the user's word, and a message would skip its approval.
        ("transfer", _) | ("agent", "message") => {
            "move sessions, or write as another machine's agent"
        }
        // That would get around the rules on the Memory tool, and pass for the user's own writing.
        ("memory", verb) if !matches!(verb, "list" | "get" | "search") => {
            "change notes; use the Memory tool"
        }
        // A routine may have more permissions than the command's session, and outlives it.
        ("schedule", verb) if !matches!(verb, "list" | "get" | "file") => schedules,
        ("session", "prompt") if changes_loops(&params) => schedules,
        _ if widens(method, &params) => {
            "answer approvals, widen permissions or change the login; the user can, from a \
             terminal of their own"
        }
        _ => return Ok(()),
    };
    Err(ErrorCode::Forbidden.with(format!("a command that a session runs may not {forbidden}")))
}

fn widens(method: &str, params: &Value) -> bool {
    let has = |name: &str| !params[name].is_null() && params[name] != Value::Array(Vec::new());
    // An empty list of sources would drop deny rules, so any list counts.
    let adds = ADDITIONS.into_iter().any(has)
        || params["client"]["hooks"].as_object().is_some_and(|hooks| !hooks.is_empty())
        || params["bare"] == true
        || params["run"]["bare"] == true
        || params["resetsSystemPrompt"] == true
        || params["resumesDeferred"] == true
        || !params["settingSources"].is_null()
        || !params["pluginDirs"].is_null()
        || params["sandbox"] == true;
    let mode = params["permissionMode"].as_str();
    // Even `default` is wider than the plan mode that a session may be in.
    let leaves_planning = mode.is_some_and(|mode| mode != "plan");
    match method {
        "approval/answer" | "auth/login" | "auth/logout" | "auth/test" | "trust/grant" => true,
        // What it brings in counts as the user's word.
        "import/transcript" => true,
        "plugin/fetch" | "plugin/install" | "plugin/enable" | "plugin/remove" => true,
        "callback/answer" | "mcp/call" | "mcp/deliver" => true,
        "mcp/resource" | "file/read" | "file/seen" | "settings/save" => true,
        "mcp/add" | "mcp/login" | "mcp/authorize" => true,
        // The one renews a budget, and the other writes where only the user may.
        "workflow/resume" | "workflow/save" => true,
        // These run a program past the rules, or put words in the user's prompt box.
        "statusline/run" | "draft/save" | "history/add" | "chat/configure" => true,
        "session/prompt" if params["shell"] == true => true,
        "session/retry" => has("apiKey"),
        "session/prompt" if resumes_or_saves_workflow(params) => true,
        // These start the servers, or the key's helper, of a session that is only described.
        "mcp/list" | "mcp/restart" | "model/list" => {
            widens("session/create", &params["newSession"])
        }
        // A definition can bring a mode, hooks and servers.
        "session/create" => {
            adds || has("agents") || !matches!(mode, None | Some("default" | "dontAsk" | "plan"))
        }
        "session/prompt" => adds || leaves_planning,
        "session/update" => adds || leaves_planning || REPLACEMENTS.into_iter().any(has),
        _ => false,
    }
}

/// Whether a prompt is a `/loop` that starts or stops one.
fn changes_loops(params: &Value) -> bool {
    let mut words = words_of_prompt(params);
    words.next() == Some("/loop") && !words.eq(["list"])
}

fn resumes_or_saves_workflow(params: &Value) -> bool {
    let mut words = words_of_prompt(params);
    words.next() == Some("/workflows") && matches!(words.next(), Some("resume" | "save"))
}

fn words_of_prompt(params: &Value) -> impl Iterator<Item = &str> {
    let content = &params["content"];
    content.as_str().or(content[0]["text"].as_str()).unwrap_or_default().split_whitespace()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::widens;

    #[test]
    fn a_sessions_own_command_may_not_act_as_the_user_at_the_prompt_box() {
        assert!(widens("session/prompt", &json!({ "shell": true })));
        assert!(widens("session/retry", &json!({ "apiKey": "k" })));
        assert!(widens("statusline/run", &json!({})) && widens("draft/save", &json!({})));
        assert!(!widens("session/prompt", &json!({ "shell": false })));
    }

    #[test]
    fn a_sessions_own_command_may_not_have_the_daemon_start_a_program_or_log_out() {
        assert!(widens("session/update", &json!({ "additionalMcpServers": { "x": {} } })));
        let helper = json!({ "newSession": { "settings": { "apiKeyHelper": "x" } } });
        assert!(widens("model/list", &helper) && widens("auth/logout", &json!({})));
        assert!(!widens("model/list", &json!({ "newSession": { "cwd": "/" } })));
    }
}

//! Who may call. These checks come before any method runs.

use std::net::IpAddr;
use std::sync::Arc;

use axum::body::Body;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Request, Response, StatusCode, header};
use axum::response::IntoResponse;
use clauded_proto::{ApiError, DeviceScope, ErrorCode};
use jsonrpsee::types::Params;
use serde_json::Value;
use tower_http::validate_request::ValidateRequest;

use crate::devices::{Identity, REVOKED};
use crate::scopes;

tokio::task_local! {
    static CALLER: Peer;
}

/// What the transport knows of a caller.
#[derive(Debug, Clone, Default)]
pub(crate) struct Peer {
    /// `None` for the owner.
    pub(crate) device: Option<Arc<Identity>>,
    /// It is a command that some session runs, here or on another machine.
    pub(crate) is_agent: bool,
}

/// Keeps web pages out, also those whose own name resolves to loopback.
#[derive(Clone)]
pub(crate) struct LocalOnly;

impl<B> ValidateRequest<B> for LocalOnly {
    type ResponseBody = Body;

    fn validate(&mut self, request: &mut Request<B>) -> Result<(), Response<Body>> {
        match is_local(request.headers()) {
            true => Ok(()),
            false => {
                Err((StatusCode::FORBIDDEN, "Host and Origin must name this machine's loopback.\n")
                    .into_response())
            }
        }
    }
}

impl Peer {
    /// Who made the call that is running. It panics outside a method's own task.
    pub(crate) fn current() -> Self {
        CALLER.get()
    }

    /// Runs a call with this peer as the current one.
    pub(crate) fn calling<F: Future>(&self, call: F) -> impl Future<Output = F::Output> + use<F> {
        CALLER.scope(self.clone(), call)
    }

    pub(crate) fn scope(&self) -> DeviceScope {
        self.device.as_ref().map_or(DeviceScope::Owner, |device| device.scope)
    }

    pub(crate) fn device_name(&self) -> Option<String> {
        self.device.as_ref().map(|device| device.name.clone())
    }

    /// Every call and every subscription passes here first.
    pub(crate) fn may_call(&self, method: &str, params: &Params<'_>) -> Result<(), ApiError> {
        if let Some(device) = &self.device {
            // A slow request can have shown its token long before.
            if device.revoked.is_cancelled() {
                return Err(ErrorCode::Forbidden.with(REVOKED));
            }
            scopes::check(device.scope, method, params)?;
        }
        // What follows guards against accidents. A command has the user's full power, and could get
        // around it.
        if !self.is_agent {
            return Ok(());
        }
        if matches!(method, "device/invite" | "device/revoke" | "remote/enable" | "remote/disable")
        {
            let message = "a command that a session runs may not change who can reach the daemon; \
                           the user can, from a terminal of their own";
            return Err(ErrorCode::Forbidden.with(message));
        }
        // What a move brings in counts as the user's word, and a message would skip its approval.
        if method.starts_with("transfer/") || method == "agent/message" {
            let message = "a command that a session runs may not move sessions, or write as another \
                           machine's agent";
            return Err(ErrorCode::Forbidden.with(message));
        }
        // That would get around the rules on the Memory tool, and pass for the user's own writing.
        if method
            .strip_prefix("memory/")
            .is_some_and(|verb| !matches!(verb, "list" | "get" | "search"))
        {
            let message = "a command that a session runs may not change notes; use the Memory tool";
            return Err(ErrorCode::Forbidden.with(message));
        }
        // A routine may have more permissions than the command's session, and outlives it.
        if method
            .strip_prefix("schedule/")
            .is_some_and(|verb| !matches!(verb, "list" | "get" | "file"))
            || (method == "session/prompt" && changes_loops(&params.parse().unwrap_or_default()))
        {
            let message = "a command that a session runs may not run or change schedules; use the \
                           CronCreate or RemoteTrigger tool";
            return Err(ErrorCode::Forbidden.with(message));
        }
        if widens(method, &params.parse().unwrap_or_default()) {
            let message = "a command that a session runs may not answer approvals, widen permissions \
                           or change the login; the user can, from a terminal of their own";
            return Err(ErrorCode::Forbidden.with(message));
        }
        Ok(())
    }
}

/// Whether a prompt is a `/loop` that starts or stops one.
fn changes_loops(params: &Value) -> bool {
    let content = &params["content"];
    let text = content.as_str().or(content[0]["text"].as_str()).unwrap_or_default();
    let mut words = text.split_whitespace();
    words.next() == Some("/loop") && !words.eq(["list"])
}

pub(crate) fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token)
}

fn widens(method: &str, params: &Value) -> bool {
    let has = |name: &str| !params[name].is_null() && params[name] != Value::Array(Vec::new());
    // An empty list of sources would drop deny rules, so any list counts.
    let adds = ["allowedTools", "additionalDirectories", "settings"].into_iter().any(has)
        || has("mcp")
        || has("additionalMcpServers")
        || params["client"]["hooks"].as_object().is_some_and(|hooks| !hooks.is_empty())
        || params["bare"] == true
        || params["run"]["bare"] == true
        || params["resetsSystemPrompt"] == true
        || params["resumesDeferred"] == true
        || !params["settingSources"].is_null()
        || !params["pluginDirs"].is_null()
        || params["sandbox"] == true;
    let mode = params["permissionMode"].as_str();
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
        // Even `default` is wider than the plan mode that a session may be in.
        "session/prompt" | "session/update" => {
            adds || ["sandbox", "maxBudgetUsd", "tools", "agents", "client"]
                .into_iter()
                .chain(["systemPrompt", "appendSystemPrompt"])
                .any(has)
                && method == "session/update"
                || mode.is_some_and(|mode| mode != "plan")
        }
        _ => false,
    }
}

/// Whether a prompt is the slash command that does so.
fn resumes_or_saves_workflow(params: &Value) -> bool {
    let content = &params["content"];
    let text = content.as_str().or(content[0]["text"].as_str()).unwrap_or_default();
    let mut words = text.split_whitespace();
    words.next() == Some("/workflows") && matches!(words.next(), Some("resume" | "save"))
}

/// The name or address in `Host`, unless the request comes from a page of another origin.
pub(crate) fn own_host(headers: &HeaderMap, scheme: &str) -> Option<String> {
    let host = headers.get(header::HOST)?.to_str().ok()?;
    let own_origin = format!("{scheme}://{host}");
    let is_own = headers.get_all(header::ORIGIN).iter().all(|origin| *origin == *own_origin);
    let authority = host.parse::<Authority>().ok().filter(|_| is_own)?;
    Some(authority.host().trim_matches(['[', ']']).to_owned())
}

/// Any port will do for the host, since an SSH tunnel has its own.
fn is_local(headers: &HeaderMap) -> bool {
    own_host(headers, "http").is_some_and(|name| {
        name.eq_ignore_ascii_case("localhost")
            || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    })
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

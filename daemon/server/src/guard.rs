//! Who may call. These checks come before any method runs.

use std::net::IpAddr;
use std::sync::Arc;

use axum::body::Body;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Request, Response, StatusCode, header};
use axum::response::IntoResponse;
use clauded_proto::{ApiError, ErrorCode};
use jsonrpsee::types::Params;
use serde_json::Value;
use subtle::ConstantTimeEq;
use tower_http::validate_request::ValidateRequest;

/// What the transport knows of a caller.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Peer {
    /// It is a command that some session runs.
    pub(crate) is_agent: bool,
}

/// Keeps web pages out, also those whose own name resolves to loopback.
#[derive(Clone)]
pub(crate) struct LocalOnly;

#[derive(Clone)]
pub(crate) struct BearerToken(pub(crate) Arc<str>);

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

impl<B> ValidateRequest<B> for BearerToken {
    type ResponseBody = Body;

    fn validate(&mut self, request: &mut Request<B>) -> Result<(), Response<Body>> {
        let sent = bearer_token(request.headers());
        if sent.is_some_and(|token| token.as_bytes().ct_eq(self.0.as_bytes()).into()) {
            return Ok(());
        }
        let advice = "Send `Authorization: Bearer TOKEN`, with the token from endpoint.json.\n";
        Err((StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], advice)
            .into_response())
    }
}

impl Peer {
    /// This guards against accidents. A command has the user's full power, and could get around it.
    pub(crate) fn may_call(self, method: &str, params: &Params<'_>) -> Result<(), ApiError> {
        if !self.is_agent {
            return Ok(());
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
        "approval/answer" | "auth/login" | "auth/test" | "trust/grant" => true,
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
        // These start the servers of a session that is only described.
        "mcp/list" | "mcp/restart" => widens("session/create", &params["newSession"]),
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

/// Any port will do for the host, since an SSH tunnel has its own.
fn is_local(headers: &HeaderMap) -> bool {
    let Some(host) = headers.get(header::HOST).and_then(|host| host.to_str().ok()) else {
        return false;
    };
    let is_loopback = host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    });
    let own_origin = format!("http://{host}");
    is_loopback && headers.get_all(header::ORIGIN).iter().all(|origin| *origin == *own_origin)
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
}

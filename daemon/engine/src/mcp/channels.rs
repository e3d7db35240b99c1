//! Servers that bring messages into a session, and carry its approvals out to a person.

use std::fmt::Write;
use std::sync::Arc;

use clauded_proto::{ApprovalId, ApprovalRequest, Decision, SessionId, one_line};
use clauded_settings::DeclaredServer;
use clauded_tools::mcp::Server;
use serde_json::{Value, json};

use super::{Entry, McpUser, wording};
use crate::Engine;
use crate::actor::McpCommand;

/// Of the id of a prompt that a channel's message becomes.
pub(crate) const PROMPT_PREFIX: &str = "channel-";
pub(crate) const MESSAGES: &str = "claude/channel";
pub(crate) const VERDICTS: &str = "claude/channel/permission";
const MESSAGE_BYTES: usize = 64 << 10;
const ATTRIBUTES: usize = 30;
const PREVIEW_CHARS: usize = 3000;
/// People type a code on a phone, where `l` passes for `1` or `I`.
const LETTERS: &[u8] = b"abcdefghijkmnopqrstuvwxyz";

impl Engine {
    /// Nothing else would start the channels of a session that is idle.
    pub(crate) async fn resume_listening(self: Arc<Self>) {
        for entry in self.home.mcp_listeners().read_dir().into_iter().flatten().flatten() {
            let id = SessionId::from(&*entry.file_name().to_string_lossy());
            let subject = self.mcp_subject(Some(id.clone()), None).await;
            let servers = subject.map(|subject| self.servers_of(subject.user(), Some(&id)));
            let channels: Vec<_> = servers.iter().flat_map(|it| it.channels()).collect();
            channels.iter().for_each(|server| server.start());
            if channels.is_empty() {
                self.unmark_listening(&id);
            }
        }
    }

    pub(super) fn mark_listening(&self, session: &SessionId) {
        let folder = self.home.mcp_listeners();
        let mark = || std::fs::write(folder.join(session.as_str()), "");
        if let Err(error) = std::fs::create_dir_all(&folder).and_then(|()| mark()) {
            tracing::warn!("the session's channels will not start with the daemon: {error}");
        }
    }

    pub(super) fn unmark_listening(&self, session: &SessionId) {
        let _ = std::fs::remove_file(self.home.mcp_listeners().join(session.as_str()));
    }
}

pub(super) fn is_chosen(user: McpUser<'_>, server: &DeclaredServer) -> bool {
    are_allowed(user) && user.setup.mcp.channels.iter().any(|choice| names(choice, server))
}

pub(super) fn problems(user: McpUser<'_>, entries: &[Entry]) -> Vec<String> {
    let problem = |choice: &String| {
        let cause = match entries.iter().find(|entry| names(choice, &entry.declared)) {
            _ if !are_allowed(user) => "channelsEnabled is false",
            None => "there is no such server",
            Some(entry) => entry.declared.held_back.as_deref()?,
        };
        Some(format!("the channel {} is off: {cause}.", one_line(choice, 100)))
    };
    user.setup.mcp.channels.iter().filter_map(problem).collect()
}

pub(super) fn read(from: &Server, method: &str, params: &Value) -> Option<McpCommand> {
    let server = &from.recipe().name;
    match method.strip_prefix("notifications/")? {
        MESSAGES => {
            let content = params["content"].as_str()?;
            let content = &content[..content.floor_char_boundary(MESSAGE_BYTES)];
            let is_word = |key: &str| key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            let meta = params["meta"].as_object().into_iter().flatten().take(ATTRIBUTES);
            let mut attributes = format!(" source={}", json!(server));
            for (key, value) in meta.filter(|(key, _)| is_word(key) && *key != "source") {
                let value = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                let _ = write!(attributes, " {key:.64}={}", json!(one_line(&value, 500)));
            }
            Some(McpCommand::Message {
                shown: format!("[channel {server}] {content}"),
                text: wording::channel_message(&attributes, content).text,
            })
        }
        VERDICTS if relays(from) => Some(McpCommand::Verdict {
            server: server.to_owned(),
            code: params["request_id"].as_str()?.to_ascii_lowercase(),
            decision: serde_json::from_value::<Decision>(params["behavior"].clone()).ok()?,
        }),
        _ => None,
    }
}

pub(crate) fn relays(server: &Server) -> bool {
    server.status().catalog.is_some_and(|it| it.extensions.iter().any(|name| name == VERDICTS))
}

/// Only a yes or a no can come back.
pub(crate) fn is_relayed(request: &ApprovalRequest) -> bool {
    request.questions.is_empty() && request.plan.is_none() && request.elicitation.is_none()
}

pub(crate) fn relay(server: &Arc<Server>, id: &ApprovalId, request: &ApprovalRequest) {
    let params = json!({
        "request_id": code(id),
        "tool_name": request.tool_name,
        "description": format!("{} ({})", request.summary, request.reason),
        "input_preview": one_line(&request.input.to_string(), PREVIEW_CHARS),
    });
    let server = Arc::clone(server);
    tokio::spawn(async move {
        server.settled().await;
        if relays(&server) {
            server.notify(&format!("notifications/{VERDICTS}_request"), params).await;
        }
    });
}

/// It follows from the id, so it holds after a restart too.
pub(crate) fn code(id: &ApprovalId) -> String {
    let (number, base) = (u64::from_str_radix(id.as_str(), 16).unwrap_or(0), LETTERS.len() as u64);
    (0..5).map(|place| char::from(LETTERS[(number / base.pow(place) % base) as usize])).collect()
}

fn are_allowed(user: McpUser<'_>) -> bool {
    user.permissions.settings.flag("channelsEnabled") != Some(false)
}

fn names(choice: &str, server: &DeclaredServer) -> bool {
    let plugin = choice.strip_prefix("plugin:").zip(server.plugin.as_ref());
    choice.strip_prefix("server:").unwrap_or(choice) == server.name
        || plugin.is_some_and(|(named, plugin)| named == plugin.id || named == plugin.name)
}

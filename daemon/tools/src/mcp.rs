//! The MCP client. Sessions share servers through the [`Pool`], and a [`Host`] stands for them here.

mod catalog;
mod content;
mod embedded;
mod handshake;
mod http;
mod link;
mod login;
mod mending;
mod oauth;
mod pool;
mod resources;
mod schema;
mod server;
mod stdio;
mod streams;
mod tool;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub use catalog::{Catalog, McpPrompt};
use clauded_proto::{CallId, Env, McpConfig, SessionId};
pub use content::prompt_text;
use futures_util::future::BoxFuture;
pub use link::Caller;
pub use pool::Pool;
pub use resources::{READ_RESOURCE, resource_tools};
use serde_json::Value;
pub use server::{Lease, Server, Status};
pub use tool::RESUMPTION;

/// Why a server has [`Recipe::outside`].
pub const UNTRUSTED: &str = "since the project is not trusted; `claudectl trust` changes that";

/// All that makes a server what it is. Sessions with equal recipes share one.
#[derive(Clone)]
pub struct Recipe {
    pub name: String,
    /// With its variables filled in.
    pub config: McpConfig,
    pub cwd: PathBuf,
    /// Where its programs start instead, since `cwd` is not trusted.
    pub outside: Option<PathBuf>,
    /// It would not run, or not in `cwd`, if that were not trusted.
    pub needs_trust: bool,
    /// The session's. It holds no provider key.
    pub env: Arc<Env>,
    /// The one session that may use it, if it is isolated.
    pub owner: Option<SessionId>,
    /// Its messages go to its owner, so it never counts as idle.
    pub is_channel: bool,
    /// The address of a proxy, and the hosts that do without it.
    pub proxy: Option<(String, String)>,
    /// Values that no log or error may show.
    pub secrets: Vec<String>,
}

/// What servers need of the engine.
pub trait Host: Send + Sync {
    /// Returns an `ElicitResult`. Dropping the future withdraws the question.
    fn elicit(&self, question: Elicit) -> BoxFuture<'static, Value>;

    /// Sends a message to a server that lives in a client, and returns its response.
    fn relay(&self, recipe: &Recipe, message: Value) -> BoxFuture<'static, Result<Value, String>>;

    /// A channel server has sent a notification that is no part of MCP itself.
    fn take_notification(&self, session: &SessionId, server: &Server, method: &str, params: Value);
}

pub struct Elicit {
    pub session: SessionId,
    pub call_id: CallId,
    pub server: String,
    /// Of `elicitation/create`.
    pub params: Value,
    /// Null unless the call can be taken up again with the answer alone. See [`RESUMPTION`].
    pub continuation: Value,
}

/// Each message completes "the MCP server NAME …".
#[derive(Debug, Clone, thiserror::Error)]
pub enum McpError {
    /// It holds the server's challenge, if it gave one.
    #[error("needs a login")]
    NeedsAuth(Option<String>),
    #[error("answered with error {code}: {message}")]
    Refused { code: i32, message: String },
    #[error("gave no sign of life for {0:?}, so the request was cancelled")]
    Silent(Duration),
    #[error("was told to stop, and may have done part of the work")]
    Cancelled,
    /// The connection is of no more use.
    #[error("{0}")]
    Lost(String),
    #[error("{0}")]
    Failed(String),
}

impl Recipe {
    pub fn start_timeout(&self) -> Duration {
        self.milliseconds("MCP_TIMEOUT").unwrap_or(Duration::from_secs(30))
    }

    fn working_directory(&self) -> std::io::Result<&Path> {
        self.outside.iter().try_for_each(std::fs::create_dir_all)?;
        Ok(self.outside.as_deref().unwrap_or(&self.cwd))
    }

    fn call_timeout(&self) -> Duration {
        let own = self.config.timeout.filter(|ms| *ms >= 1000).map(Duration::from_millis);
        own.or_else(|| self.milliseconds("MCP_TOOL_TIMEOUT")).unwrap_or(Duration::from_secs(1800))
    }

    fn milliseconds(&self, variable: &str) -> Option<Duration> {
        let count: u32 = self.env.get(variable)?.trim().parse().ok()?;
        (count > 0).then(|| Duration::from_millis(count.into()))
    }

    fn without_secrets(&self, text: &str) -> String {
        self.secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "[secret]"))
    }
}

/// The innermost cause, which says what happened and holds no address.
fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let last = std::iter::successors(Some(error), |error| error.source()).last();
    clauded_proto::one_line(&last.unwrap_or(error).to_string(), 500)
}

/// The start of a server's text.
fn cut(text: &str, chars: usize) -> String {
    match text.char_indices().nth(chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

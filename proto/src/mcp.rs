//! MCP servers: how they are configured, what state they are in, and what they ask of the user.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::params::{params, responses};
use crate::{CreateParams, SessionId};

/// One entry of `mcpServers`. Keys that other programs add are ignored.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct McpConfig {
    #[serde(rename = "type")]
    pub transport: McpTransport,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub command: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub url: String,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
    /// A shell command that prints further headers as a JSON object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub headers_helper: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oauth: Option<McpOauth>,
    /// How many milliseconds a call may stay silent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<u64>,
    /// Its tools are never deferred.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub always_load: bool,
    /// Each session gets its own.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub isolated: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub disabled: bool,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct McpOauth {
    /// Of a client that was registered by hand.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_id: Option<String>,
    /// The address of a Client ID Metadata Document.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_metadata_url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub callback_port: Option<u16>,
    /// With spaces between them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scopes: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum McpTransport {
    #[default]
    Stdio,
    #[serde(alias = "streamable-http", alias = "streamableHttp")]
    Http,
    #[serde(alias = "sse-ide")]
    Sse,
    #[serde(alias = "ws-ide")]
    Ws,
    /// It lives in the session's `client`.
    Sdk,
}

/// Where a server is declared. Of two with one name, the later scope wins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum McpScope {
    Plugin,
    User,
    Project,
    Local,
    Flag,
    Agent,
    Managed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum McpState {
    /// It is starting.
    Pending,
    Connected,
    Failed,
    NeedsAuth,
    Disabled,
    /// It starts when it is next needed.
    Stopped,
}

/// A session's own choices.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct McpSetup {
    /// Each is an object with `mcpServers`, or the absolute path of a file that holds one.
    pub configs: Vec<Value>,
    /// Only those servers are used.
    pub strict: bool,
    /// The servers that it does not share with other sessions.
    pub isolated: Vec<String>,
    /// The servers that it has switched off.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub disabled: Vec<String>,
    /// The servers whose messages start turns: `server:NAME` or `plugin:NAME@MARKETPLACE`.
    pub channels: Vec<String>,
}

responses! {
    /// What a server asks of the user during a call. A form's fields are the approval's questions.
    pub struct Elicitation {
        pub server: String,
        pub message: String,
        /// A page that the user is asked to open.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub url: Option<String>,
        /// The form, as JSON Schema.
        #[serde(default, skip_serializing_if = "Value::is_null")]
        pub schema: Value,
        /// Lets the call go on after a restart. It means nothing to clients.
        #[serde(default, skip_serializing_if = "Value::is_null")]
        pub continuation: Value,
    }

    pub struct McpServer {
        pub name: String,
        pub scope: McpScope,
        pub file: Option<PathBuf>,
        pub transport: McpTransport,
        /// The command or address as it was written, without secrets.
        pub target: String,
        pub state: McpState,
        /// Why it is failed or disabled.
        pub reason: Option<String>,
        pub protocol_version: Option<String>,
        /// As the model and the rules name them.
        pub tools: Vec<String>,
        /// The names of its slash commands.
        pub prompts: Vec<String>,
        pub has_resources: bool,
        pub warnings: Vec<String>,
    }

    pub struct McpListResponse {
        pub servers: Vec<McpServer>,
        /// Files and entries that could not be read.
        pub problems: Vec<String>,
    }

    pub struct McpLogsResponse {
        pub text: String,
    }

    pub struct McpFileResponse {
        /// The one that was changed.
        pub file: PathBuf,
    }

    pub struct McpLoginResponse {
        pub login_id: String,
        /// For the user's browser.
        pub url: String,
    }

    pub struct McpAuthorizeResponse {
        /// False if the user has yet to finish. Call again.
        pub done: bool,
    }
}

params! {
    pub struct McpListParams {
        pub session_id: Option<SessionId>,
        /// Or a session that is not created.
        pub new_session: Option<CreateParams>,
        /// Only this server.
        pub name: Option<String>,
        /// Starts those that don't run, and waits for the outcome.
        #[serde(default)]
        pub connect: bool,
    }

    pub struct McpServerParams {
        pub session_id: Option<SessionId>,
        /// Or a session that is not created.
        pub new_session: Option<CreateParams>,
        pub name: String,
    }

    pub struct McpAddParams {
        /// Gives the directory and the home.
        pub new_session: CreateParams,
        pub name: String,
        /// `local`, `project` or `user`.
        pub scope: McpScope,
        /// Saved as it is.
        pub config: Value,
        /// Goes with `oauth.clientId`, and is kept with the tokens.
        pub client_secret: Option<String>,
    }

    pub struct McpRemoveParams {
        pub new_session: CreateParams,
        pub name: String,
        /// Needed only if several scopes have the name.
        pub scope: Option<McpScope>,
    }

    pub struct McpAuthorizeParams {
        pub login_id: String,
        /// Where the browser ended up, if it can't reach the daemon's machine.
        pub callback_url: Option<String>,
    }
}

const SERVER_CHARS: usize = 48;
const TOOL_CHARS: usize = 64;

/// What the names of a server's tools and prompts start with: `mcp__server__`.
pub fn mcp_prefix(server: &str) -> String {
    // A rule for the server `a` must not cover one that is called `a__b`.
    let plain = plain_name(server);
    let parts: Vec<_> = plain.split('_').filter(|part| !part.is_empty()).collect();
    let name = parts.join("_");
    let fits = (1..=SERVER_CHARS).contains(&name.len());
    format!("mcp__{}__", if fits { name } else { with_digest(&name, server, SERVER_CHARS) })
}

/// A tool's name as users write it in rules, whatever its length.
pub fn mcp_full_name(server: &str, tool: &str) -> String {
    format!("{}{}", mcp_prefix(server), plain_name(tool))
}

/// A name that the provider accepts, and that stands for this tool alone.
pub fn mcp_alias(server: &str, tool: &str) -> String {
    with_digest(&mcp_full_name(server, tool), tool, TOOL_CHARS)
}

fn plain_name(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}

/// FNV-1a, which is the same in every version.
fn with_digest(plain: &str, source: &str, chars: usize) -> String {
    let step = |hash: u32, byte: u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    let start = plain[..plain.len().min(chars - 7)].trim_end_matches('-');
    format!("{start}-{:06x}", source.bytes().fold(0x811c_9dc5, step) >> 8)
}

//! The flags of `claudectl mcp`.

use clap::{Subcommand, ValueEnum};
use clauded_proto::McpScope;

use super::SubjectFlags;

#[derive(Subcommand)]
pub(crate) enum McpCommand {
    /// Add a server: `add NAME -- COMMAND ARGS…`, or `add NAME URL`
    Add(AddFlags),
    /// Add a server from its entry in JSON
    AddJson {
        name: String,
        json: String,
        /// Where it is saved
        #[arg(short, long, default_value = "local")]
        scope: Scope,
        /// Ask for the secret of its `oauth.clientId`, or take it from MCP_CLIENT_SECRET
        #[arg(long)]
        client_secret: bool,
    },
    /// Connect to each server, and show its state
    #[command(visible_alias = "list")]
    Ls {
        /// Print a JSON object
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        subject: SubjectFlags,
    },
    /// Show one server with its tools and prompts. Exits with 1 unless it connects
    Get {
        #[command(flatten)]
        server: ServerFlags,
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    /// Print what a server wrote to stderr, and what became of it
    Logs(ServerFlags),
    /// Stop a server and start it again, for all sessions that share it
    Restart(ServerFlags),
    /// Log in to a server through a browser
    Login {
        /// Only print the address
        #[arg(long)]
        no_browser: bool,
        #[command(flatten)]
        server: ServerFlags,
    },
    /// Remove a server's tokens
    Logout(ServerFlags),
    /// Remove a server
    #[command(visible_alias = "remove")]
    Rm {
        name: String,
        /// Needed only if several scopes have the name
        #[arg(short, long)]
        scope: Option<Scope>,
    },
}

#[derive(clap::Args)]
pub(crate) struct ServerFlags {
    pub name: String,
    #[command(flatten)]
    pub subject: SubjectFlags,
}

#[derive(clap::Args)]
pub(crate) struct AddFlags {
    pub name: String,
    /// A command with its arguments, or an address
    #[arg(required = true, value_name = "COMMAND|URL")]
    pub target: Vec<String>,
    /// [default: by the address, or stdio]
    #[arg(short, long, value_parser = ["stdio", "http", "sse", "ws"])]
    pub transport: Option<String>,
    /// Where it is saved
    #[arg(short, long, default_value = "local")]
    pub scope: Scope,
    /// A variable for the command. It may be repeated
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = |text: &str| pair(text, '='))]
    pub env: Vec<(String, String)>,
    /// A header for each request. It may be repeated
    #[arg(short = 'H', long, value_name = "NAME: VALUE", value_parser = |text: &str| pair(text, ':'))]
    pub header: Vec<(String, String)>,
    /// For a login: the id of a client that was registered by hand
    #[arg(long, value_name = "ID")]
    pub client_id: Option<String>,
    /// Ask for that client's secret, or take it from MCP_CLIENT_SECRET
    #[arg(long, requires = "client_id")]
    pub client_secret: bool,
    /// For a login: the port of its redirect, if that is fixed
    #[arg(long, value_name = "PORT")]
    pub callback_port: Option<u16>,
    /// Give each session a server of its own
    #[arg(long)]
    pub isolated: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Scope {
    /// For you, in this project: ~/.claude.json
    Local,
    /// For all, in this project: .mcp.json
    Project,
    /// For you, everywhere: ~/.claude.json
    User,
}

impl From<Scope> for McpScope {
    fn from(scope: Scope) -> Self {
        match scope {
            Scope::Local => Self::Local,
            Scope::Project => Self::Project,
            Scope::User => Self::User,
        }
    }
}

fn pair(text: &str, divider: char) -> Result<(String, String), String> {
    let parts = text.split_once(divider).filter(|(name, _)| !name.trim().is_empty());
    let (name, value) = parts.ok_or(format!("it needs a name, `{divider}` and a value"))?;
    Ok((name.trim().to_owned(), if divider == ':' { value.trim() } else { value }.to_owned()))
}

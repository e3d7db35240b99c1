//! Where a daemon keeps its state, and how clients find it.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::SessionId;

/// The exit status of a daemon that found another one in its home.
pub const EXIT_ALREADY_RUNNING: u8 = 3;

const PLUGINS: &str = "plugins";
const PLUGIN_DATA: &str = "plugin-data";

/// `$CLAUDED_HOME`, as an absolute path.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Home(PathBuf);

/// The contents of `endpoint.json`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    pub url: String,
    pub token: String,
    pub pid: u32,
}

#[derive(Debug, thiserror::Error)]
#[error("there is no home directory to keep state in; set CLAUDED_HOME")]
pub struct NoHome;

impl Home {
    pub fn new(root: PathBuf) -> Self {
        Self(root)
    }

    /// `$CLAUDED_HOME`, else `~/.clauded`.
    pub fn from_env() -> Result<Self, NoHome> {
        let named = std::env::var_os("CLAUDED_HOME").filter(|path| !path.is_empty());
        let root =
            named.map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".clauded")));
        root.and_then(|root| std::path::absolute(root).ok()).map(Self).ok_or(NoHome)
    }

    pub fn root(&self) -> &Path {
        &self.0
    }

    pub fn database(&self) -> PathBuf {
        self.0.join("clauded.db")
    }

    pub fn socket(&self) -> PathBuf {
        self.0.join("clauded.sock")
    }

    pub fn lock(&self) -> PathBuf {
        self.0.join("clauded.lock")
    }

    pub fn config(&self) -> PathBuf {
        self.0.join("config.toml")
    }

    pub fn endpoint(&self) -> PathBuf {
        self.0.join("endpoint.json")
    }

    pub fn token(&self) -> PathBuf {
        self.0.join("token")
    }

    pub fn credentials(&self) -> PathBuf {
        self.0.join("credentials.json")
    }

    /// The paired devices, with their tokens' hashes.
    pub fn devices(&self) -> PathBuf {
        self.0.join("devices.json")
    }

    /// Whether and where the daemon listens on the LAN.
    pub fn remote(&self) -> PathBuf {
        self.0.join("remote.json")
    }

    /// The generated certificate of that listener, with its key.
    pub fn certificate(&self) -> PathBuf {
        self.0.join("remote.pem")
    }

    /// The other machines that the client knows, with its tokens for them.
    pub fn hosts(&self) -> PathBuf {
        self.0.join("hosts.json")
    }

    /// Holds the tokens for MCP servers, a private file for each.
    pub fn mcp_logins(&self) -> PathBuf {
        self.0.join("mcp-logins")
    }

    /// Holds an empty file for each session that listens to a channel.
    pub fn mcp_listeners(&self) -> PathBuf {
        self.0.join("mcp-listeners")
    }

    /// Holds `clauded.YYYY-MM-DD.log`, one file a day.
    pub fn logs(&self) -> PathBuf {
        self.0.join("logs")
    }

    /// Says which of the folders in [`Home::plugins`] are in use.
    pub fn plugin_list(&self) -> PathBuf {
        self.0.join("plugins.json")
    }

    /// Holds one folder for each version of an installed plugin. Tools may read it.
    pub fn plugins(&self) -> PathBuf {
        self.0.join(PLUGINS)
    }

    /// Holds the plugins that were fetched, and wait for the user's yes.
    pub fn plugin_staging(&self) -> PathBuf {
        self.0.join("plugin-staging")
    }

    /// Holds what plugins keep across updates.
    pub fn plugin_data(&self) -> PathBuf {
        self.0.join(PLUGIN_DATA)
    }

    /// Whether a path in the home at `root` is open to tools, as what plugins bring or keep is.
    pub fn opens(root: &Path, resolved: &Path, to_writing: bool) -> bool {
        resolved.strip_prefix(root).is_ok_and(|rest| {
            rest.starts_with(PLUGIN_DATA) || (rest.starts_with(PLUGINS) && !to_writing)
        })
    }

    pub fn sessions(&self) -> PathBuf {
        self.0.join("sessions")
    }

    /// Files that this session's tools may read. `id` must be of a session that exists.
    pub fn session(&self, id: &SessionId) -> PathBuf {
        self.sessions().join(id.as_str())
    }

    /// The archives of sessions that are moving here.
    pub fn arrivals(&self) -> PathBuf {
        self.root().join("arrivals")
    }
}

//! The servers of all sessions.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use clauded_proto::{McpConfig, McpState, SessionId};
use futures_util::future::join_all;
use serde_json::json;

use super::login::Logins;
use super::oauth::Vault;
use super::{Host, Lease, McpError, Recipe, Server};
use crate::process::Processes;

/// Servers that have stopped are remembered for their tools and their logs.
const REMEMBERED: usize = 64;

pub struct Pool {
    shared: Arc<Shared>,
    servers: Mutex<HashMap<blake3::Hash, Arc<Server>>>,
}

/// What every server needs.
pub(super) struct Shared {
    pub(super) host: Box<dyn Host>,
    pub(super) processes: Arc<Processes>,
    pub(super) idle: Duration,
    /// Holds the tokens.
    pub(super) vault: PathBuf,
    pub(super) logins: Logins,
}

impl Pool {
    pub fn new(
        host: Box<dyn Host>,
        processes: Arc<Processes>,
        idle: Duration,
        vault: PathBuf,
    ) -> Self {
        let shared = Arc::new(Shared { host, processes, idle, vault, logins: Logins::default() });
        Self { shared, servers: Mutex::default() }
    }

    /// It is not started yet. With a `user`, it stops once all its users are released.
    pub fn lease(&self, mut recipe: Recipe, user: Option<&SessionId>) -> Lease {
        let Recipe { name, config, cwd, outside, env, owner, is_channel, .. } = &recipe;
        let variables = clauded_settings::without_terminal_noise(env);
        // One that lives in a client is the same wherever an agent works.
        let is_placed = config.transport != clauded_proto::McpTransport::Sdk;
        let place = is_placed.then(|| (cwd.to_string_lossy(), outside.is_some(), &variables));
        let identity = json!([name, config, place, owner, is_channel]);
        let key = blake3::hash(identity.to_string().as_bytes());

        let mut servers = self.servers();
        if !servers.contains_key(&key) {
            forget_oldest(&mut servers);
        }
        let server = servers.entry(key).or_insert_with(|| {
            recipe.env = Arc::new(variables);
            Server::new(recipe, Arc::clone(&self.shared))
        });
        server.lease(user)
    }

    /// Stops the servers that nobody else uses, and returns when their processes are gone. Returns
    /// whether the session used any.
    pub async fn release(&self, user: &SessionId) -> bool {
        let used = self.matching(|server| server.forget_user(user));
        join_all(used.iter().map(|server| server.stop_if_unused())).await;
        !used.is_empty()
    }

    /// Stops those of a session's own servers that nothing holds, since its recipes have changed.
    pub fn stop_replaced(&self, owner: &SessionId) {
        for server in self.matching(|server| server.recipe().owner.as_ref() == Some(owner)) {
            server.stop_if_unleased();
        }
    }

    /// For a project that has lost its trust.
    pub async fn stop_trusting(&self, project: &Path) {
        let is_affected = |server: &Server| {
            server.recipe().needs_trust && server.recipe().cwd.starts_with(project)
        };
        join_all(self.matching(is_affected).iter().map(|server| server.stop())).await;
    }

    pub async fn stop_all(&self) {
        join_all(self.matching(|_| true).iter().map(|server| server.stop())).await;
    }

    pub fn has_prompts(&self) -> bool {
        let mut catalogs = self.matching(|_| true).into_iter().filter_map(|it| it.status().catalog);
        catalogs.any(|catalog| !catalog.prompts.is_empty())
    }

    /// The latest log of a server like this one, though another environment may have started it.
    pub fn logs(&self, like: &Server) -> String {
        let (own, wanted) = (like.log(), like.recipe());
        let is_like = |server: &Server| {
            (&server.recipe().name, &server.recipe().cwd) == (&wanted.name, &wanted.cwd)
        };
        let others = self.matching(is_like).into_iter();
        let latest = others.max_by_key(|server| server.status().started_at);
        latest.filter(|_| own.is_empty()).map_or(own, |server| server.log())
    }

    /// Returns whether the login has ended. Without a callback, it waits for one for a while.
    pub async fn finish_login(&self, id: &str, callback: Option<String>) -> Result<bool, McpError> {
        self.shared.logins.finish(id, callback).await
    }

    /// Returns whether there were tokens.
    pub async fn log_out(&self, config: &McpConfig) -> Result<bool, McpError> {
        let had_tokens = Vault::new(&self.shared.vault, config).log_out()?;
        let affected = self.matching(|server| server.recipe().config.url == config.url);
        for server in affected.iter().filter(|it| it.status().state == McpState::Connected) {
            server.stop().await;
        }
        Ok(had_tokens)
    }

    /// For a client that was registered by hand.
    pub fn save_client_secret(&self, config: &McpConfig, secret: String) -> Result<(), McpError> {
        Vault::new(&self.shared.vault, config).change(|saved| saved.client_secret = Some(secret))
    }

    fn matching(&self, select: impl Fn(&Server) -> bool) -> Vec<Arc<Server>> {
        self.servers().values().filter(|server| select(server)).cloned().collect()
    }

    fn servers(&self) -> MutexGuard<'_, HashMap<blake3::Hash, Arc<Server>>> {
        self.servers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn forget_oldest(servers: &mut HashMap<blake3::Hash, Arc<Server>>) {
    // A lease holds the server, and so does the task that runs it.
    let unheld = servers.iter().filter(|(_, server)| Arc::strong_count(server) == 1);
    let mut unheld: Vec<_> = unheld.map(|(key, it)| (it.status().started_at, *key)).collect();
    unheld.sort_by_key(|(started_at, _)| *started_at);
    for (_, key) in unheld.iter().rev().skip(REMEMBERED - 1) {
        servers.remove(key);
    }
}

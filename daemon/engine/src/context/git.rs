//! The state of the repository, as a conversation opens with it.

use std::fmt::Write;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use clauded_policy::configures_no_program;
use clauded_proto::{Env, SessionId};
use clauded_settings::{Cache, Stamps, repository_root};
use clauded_tools::process::{Captured, Processes};
use clauded_tools::{Disk, git_restraints};

use super::excerpt;
use crate::Engine;

const TIMEOUT: Duration = Duration::from_secs(2);
/// No stamp shows that a file which the user's config includes has come into being.
const CONFIG_LIFETIME: Duration = Duration::from_secs(60);

/// `status` must wait for the config, so knowing that halves the time of a snapshot.
pub(crate) struct GitConfigs(Cache<Config>);

#[derive(Default)]
struct Config {
    user: Option<String>,
    /// `status` would run the clean filter of a changed file, and filters have no off switch.
    filter_keys: Vec<String>,
}

struct Git<'a> {
    processes: &'a Processes,
    session: &'a SessionId,
    cwd: &'a Path,
    env: &'a Env,
}

impl Default for GitConfigs {
    fn default() -> Self {
        Self(Cache::new(CONFIG_LIFETIME))
    }
}

impl Engine {
    pub(super) async fn git_snapshot(&self, session: &SessionId, cwd: &Path, env: &Env) -> String {
        let Some(root) = repository_root(cwd) else {
            return "This is not a git repository.".into();
        };
        let git = Git { processes: &self.processes, session, cwd, env };
        let config = git.config(root, &self.git_configs).await;
        let status = async {
            let filters: Vec<_> = config.as_ref()?.filter_keys.iter().map(String::as_str).collect();
            git.run(&["status", "--short", "--branch", "--ignore-submodules"], &filters).await
        };
        // The log comes second, when the rest of the briefing no longer needs a core.
        let (status, log) = tokio::join!(status, git.run(&["log", "-5", "--format=%h %s"], &[]));

        let mut text = format!("Git repository: {}\n", root.display());
        if let Some(host) = clauded_settings::host_checkout(root) {
            let advice = "Work here, and leave that checkout's files alone.";
            let _ = writeln!(text, "It is a worktree of {}. {advice}", host.display());
        }
        if let Some(status) = status {
            if let Some(user) = config.as_ref().and_then(|config| config.user.as_ref()) {
                let _ = write!(text, "Git user: {}", excerpt(user));
            }
            let when = "when this note was written (it is not kept up to date)";
            let _ = write!(text, "\nBranch and status {when}:\n{}", excerpt(&printed(&status)));
        }
        if let Some(log) = log {
            let _ = write!(text, "\nLatest commits:\n{}", excerpt(&printed(&log)));
        }
        text
    }
}

impl Git<'_> {
    async fn run(&self, args: &[&str], keys_to_blank: &[&str]) -> Option<Captured> {
        let env = git_restraints(self.env, keys_to_blank);
        let captured = self.processes.capture(self.session, "git", args, self.cwd, &env, TIMEOUT);
        captured.await.ok().filter(|captured| captured.success)
    }

    async fn config(&self, root: &Path, GitConfigs(known): &GitConfigs) -> Option<Arc<Config>> {
        let key = BuildHasherDefault::<DefaultHasher>::new().hash_one((self.cwd, root, self.env));
        let home = self.env.get("HOME").map(Path::new);
        // Stamps can miss a change, so they are trusted with the user's own filters alone.
        let is_plain = || {
            !["GIT_DIR", "GIT_COMMON_DIR"].iter().any(|name| self.env.contains_key(*name))
                && configures_no_program(&Disk::new(self.env), home, root)
        };
        if let Some(config) = known.find(key).filter(|_| is_plain()) {
            return Some(config);
        }

        let listing = self.run(&["config", "--list", "--show-origin", "-z"], &[]).await;
        // A part of the config would leave the filters after it in force.
        let listing = printed(&listing.filter(|listing| !listing.is_cut())?);
        let (mut config, mut files) = (Config::default(), self.users_files(home));
        let mut fields = listing.split('\0');
        while let Some((origin, entry)) = fields.next().zip(fields.next()) {
            files.extend(origin.strip_prefix("file:").map(|path| root.join(path)));
            match entry.split_once('\n').unwrap_or((entry, "")) {
                ("user.name", name) => config.user = Some(name.into()),
                (key, _) if key.starts_with("filter.") => config.filter_keys.push(key.into()),
                _ => {}
            }
        }
        files.dedup();
        let mut stamps = Stamps::default();
        for file in files {
            stamps.watch(&file);
        }
        Some(known.keep(key, stamps, config))
    }

    /// They are not in git's listing while they are missing or empty.
    fn users_files(&self, home: Option<&Path>) -> Vec<PathBuf> {
        let named = |name: &str| self.env.get(name).map(PathBuf::from);
        let folder = named("XDG_CONFIG_HOME").or_else(|| Some(home?.join(".config")));
        let usual = [folder.map(|it| it.join("git/config")), home.map(|it| it.join(".gitconfig"))];
        usual.into_iter().chain([named("GIT_CONFIG_GLOBAL")]).flatten().collect()
    }
}

fn printed(captured: &Captured) -> String {
    String::from_utf8_lossy(&captured.stdout).into_owned()
}

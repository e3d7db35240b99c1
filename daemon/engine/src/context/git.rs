//! The state of the repository, as a conversation opens with it.

use std::fmt::Write;
use std::path::Path;
use std::time::Duration;

use clauded_proto::{Env, SessionId};
use clauded_settings::repository_root;
use clauded_tools::git_restraints;
use clauded_tools::process::Captured;

use super::excerpt;
use crate::Engine;

const TIMEOUT: Duration = Duration::from_secs(2);

impl Engine {
    pub(super) async fn git_snapshot(&self, session: &SessionId, cwd: &Path, env: &Env) -> String {
        let Some(root) = repository_root(cwd) else {
            return "This is not a git repository.".into();
        };
        let git = async |args: &[&str], filters: &[&str]| {
            let env = git_restraints(env, filters);
            let captured = self.processes.capture(session, "git", args, cwd, &env, TIMEOUT).await;
            // A part of the config would leave the filters after it in force.
            let is_usable = |it: &Captured| it.success && !(args[0] == "config" && it.is_cut());
            let output = captured.ok().filter(is_usable)?.stdout;
            Some(String::from_utf8_lossy(&output).into_owned())
        };
        // `status` would run the clean filter of a changed file, and filters have no off switch.
        let config = git(&["config", "--list", "-z"], &[]).await;
        let entries = config.iter().flat_map(|config| config.split('\0'));
        let entries: Vec<_> = entries.map(|it| it.split_once('\n').unwrap_or((it, ""))).collect();
        let keys = entries.iter().map(|(key, _)| *key);
        let filters: Vec<_> = keys.filter(|key| key.starts_with("filter.")).collect();
        let status = async {
            config.as_ref()?;
            git(&["status", "--short", "--branch", "--ignore-submodules"], &filters).await
        };
        // The log comes second, when the rest of the briefing no longer needs a core.
        let (status, log) = tokio::join!(status, git(&["log", "-5", "--format=%h %s"], &[]));

        let mut text = format!("Git repository: {}\n", root.display());
        if let Some(host) = clauded_settings::host_checkout(root) {
            let advice = "Work here, and leave that checkout's files alone.";
            let _ = writeln!(text, "It is a worktree of {}. {advice}", host.display());
        }
        if let Some(status) = status {
            if let Some((_, user)) = entries.iter().rfind(|(key, _)| *key == "user.name") {
                let _ = write!(text, "Git user: {}", excerpt(user));
            }
            let when = "when this conversation began (it is not kept up to date)";
            let _ = write!(text, "\nBranch and status {when}:\n{}", excerpt(&status));
        }
        if let Some(log) = log {
            let _ = write!(text, "\nLatest commits:\n{}", excerpt(&log));
        }
        text
    }
}

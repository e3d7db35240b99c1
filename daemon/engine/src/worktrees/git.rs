//! Runs the user's own git.

use std::fmt::Display;
use std::path::Path;
use std::time::Duration;

use clauded_proto::{Env, ErrorCode, one_line};
use clauded_settings::host_checkout;
use clauded_tools::process::{Captured, Filter, Filtered, Processes};
use clauded_tools::{git_restraints, names_a_program};

use crate::{Engine, EngineError};

/// A checkout of a large repository takes minutes.
const TIME_LIMIT: Duration = Duration::from_secs(600);
/// The listing of a large repository's index has tens of megabytes.
const OUTPUT_BYTES: usize = 128 << 20;
const REMEMBERED: &[&str] = &[
    "GIT_CONFIG_GLOBAL",
    "GIT_CONFIG_NOSYSTEM",
    "GIT_CONFIG_SYSTEM",
    "HOME",
    "PATH",
    "XDG_CONFIG_HOME",
];

pub(super) struct Git<'a> {
    processes: &'a Processes,
    pub(super) env: Env,
}

/// What the repository itself holds of a worktree.
pub(super) struct Listed {
    pub(super) head: String,
    pub(super) is_locked: bool,
}

impl Engine {
    /// As if the user had typed the commands.
    pub(super) fn plain_git(&self, env: &Env) -> Result<Git<'_>, EngineError> {
        Ok(Git { processes: &self.processes, env: self.env_for_git(env)? })
    }

    /// For what runs without an approval. It runs no hooks, and only a trusted repository's filters.
    pub(super) async fn restrained_git(
        &self,
        checkout: &Path,
        worktree: &Path,
        env: &Env,
    ) -> Result<Git<'_>, EngineError> {
        let mut git = self.plain_git(env)?;
        let mut listing = String::new();
        if !self.permissions.is_trusted(checkout) {
            // A config may include a file only for a worktree's branch or folder.
            for place in [checkout].into_iter().chain(host_checkout(worktree).map(|_| worktree)) {
                let args = ["config", "--list", "--name-only", "--show-scope", "-z"];
                listing += &git.run(place, &args).await?;
            }
        }
        let fields: Vec<_> = listing.split('\0').collect();
        let own = fields.chunks_exact(2).filter(|entry| matches!(entry[0], "local" | "worktree"));
        let programs = own.filter(|entry| names_a_program(entry[0], entry[1]));
        git.env = git_restraints(&git.env, &programs.map(|entry| entry[1]).collect::<Vec<_>>());
        Ok(git)
    }
}

impl Git<'_> {
    /// Its output, without the last line end.
    pub(super) async fn run(&self, directory: &Path, args: &[&str]) -> Result<String, EngineError> {
        let captured = self.capture(directory, args).await?;
        if !captured.success {
            return Err(failure(args, &captured));
        }
        Ok(String::from_utf8_lossy(&captured.stdout).trim_end_matches('\n').to_owned())
    }

    /// For a question that git answers with its status. `None` is a no, of which git says nothing.
    pub(super) async fn ask(
        &self,
        directory: &Path,
        args: &[&str],
    ) -> Result<Option<String>, EngineError> {
        let captured = self.capture(directory, args).await?;
        if !captured.success && String::from_utf8_lossy(&captured.stderr).contains("fatal:") {
            return Err(failure(args, &captured));
        }
        Ok(captured.success.then(|| String::from_utf8_lossy(&captured.stdout).trim().to_owned()))
    }

    /// The id of the commit that `name` stands for.
    pub(super) async fn commit(
        &self,
        directory: &Path,
        name: &str,
    ) -> Result<Option<String>, EngineError> {
        self.ask(directory, &["rev-parse", "-q", "--verify", &format!("{name}^{{commit}}")]).await
    }

    /// `None` if git does not know the worktree. It may know one whose folder is gone.
    pub(super) async fn listed(
        &self,
        checkout: &Path,
        worktree: &Path,
    ) -> Result<Option<Listed>, EngineError> {
        let listing = self.run(checkout, &["worktree", "list", "--porcelain"]).await?;
        let start = format!("worktree {}\nHEAD ", worktree.display());
        let Some((_, rest)) = listing.split_once(&start) else { return Ok(None) };
        let mut lines = rest.lines().take_while(|line| !line.is_empty());
        let head = lines.next().unwrap_or_default().to_owned();
        Ok(Some(Listed { head, is_locked: lines.any(|line| line.starts_with("locked")) }))
    }

    /// All of its output or an error, as a part of a listing would pass for the whole.
    pub(super) async fn capture(
        &self,
        directory: &Path,
        args: &[&str],
    ) -> Result<Captured, EngineError> {
        match self.start_of(directory, args, OUTPUT_BYTES).await? {
            (captured, true) => Ok(captured),
            (_, false) => Err(not_run(directory, "it printed too much")),
        }
    }

    /// Also returns whether that is all. If it prints more it is stopped, which is no failure.
    pub(super) async fn start_of(
        &self,
        directory: &Path,
        args: &[&str],
        stdout_bytes: usize,
    ) -> Result<(Captured, bool), EngineError> {
        // It belongs to no session, as closing one must not end git in the middle of a change.
        let (session, args) = (&"worktrees".into(), &[&["git"], args].concat());
        let filter =
            Filter { session, args, cwd: directory, env: &self.env, input: &[], stdout_bytes };
        let ran = self.processes.filter(filter, tokio::time::sleep(TIME_LIMIT)).await;
        let Filtered { status, mut stdout, stderr } =
            ran.map_err(|error| not_run(directory, error))?;
        let is_whole = stdout.len() <= stdout_bytes;
        if status.is_none() && is_whole {
            return Err(not_run(directory, format!("it did not finish within {TIME_LIMIT:?}")));
        }
        stdout.truncate(stdout_bytes);
        let success = status.is_none_or(|status| status.success());
        Ok((Captured { success, stdout, stderr }, is_whole))
    }
}

fn not_run(directory: &Path, cause: impl Display) -> EngineError {
    let message = format!("could not run git in {}: {cause}", directory.display());
    EngineError::new(ErrorCode::Git, message)
}

/// What git needs of an environment when no session is there to ask.
pub(super) fn remembered(env: &Env) -> Env {
    let kept = env.iter().filter(|(name, _)| REMEMBERED.contains(&name.as_str()));
    kept.map(|(name, value)| (name.clone(), value.clone())).collect()
}

pub(super) fn failure(args: &[&str], captured: &Captured) -> EngineError {
    let said = if captured.stderr.is_empty() { &captured.stdout } else { &captured.stderr };
    let (command, said) = (args.first().unwrap_or(&""), String::from_utf8_lossy(said));
    EngineError::new(ErrorCode::Git, format!("`git {command}` failed: {}", one_line(&said, 800)))
}

//! Git worktrees in `.claude/worktrees`, for sessions and agents.
//!
//! [`Engine::make_worktree`] is the one place that makes one, and [`Engine::remove_if_untouched`]
//! the one that removes one. Whoever does either holds the lock of that worktree's path. The lock of
//! the checkout's path is held only while git changes its list of worktrees.

mod git;
mod hooked;
mod include;
mod making;
mod merging;
mod removing;
mod tools;

use std::path::{Path, PathBuf};

use clauded_proto::{
    Env, ErrorCode, Session, SessionId, SessionStatus, WORKTREES_FOLDER, Worktree, one_line,
};
use clauded_settings::{OnBroken, Settings, host_checkout, project_root, worktree_place};
use clauded_store::{WorktreeFilter, WorktreeRow};
use dashmap::DashMap;

use self::making::Wanted;
pub(crate) use self::tools::{prepare_enter, prepare_exit};
use crate::locks::Locks;
use crate::log::Log;
use crate::log::record::{Record, Setup};
use crate::permissions::Scope;
use crate::{Engine, EngineError};

const BRANCH_PREFIX: &str = "worktree-";
const NAME_CHARS: usize = 64;

#[derive(Default)]
pub(crate) struct Worktrees {
    locks: Locks<PathBuf>,
    /// The worktree that each session was last given. It covers the time until the store shows the
    /// session in it.
    given: DashMap<SessionId, PathBuf>,
}

/// A worktree that is ready for a session.
#[derive(Debug, Clone)]
pub(crate) struct Workplace {
    pub(crate) branch: String,
    /// The directory in it that matches the one it was asked for from.
    pub(crate) cwd: PathBuf,
    /// False if it was there already.
    pub(crate) is_new: bool,
}

impl Worktrees {
    pub(crate) fn let_go(&self, session: &SessionId) {
        self.given.remove(session);
    }
}

impl Engine {
    /// A worktree for an agent whose session need not exist yet. The same session gets the same one
    /// again, or a new one at the same path if that was removed. `from` has its links resolved.
    pub(crate) async fn worktree_for_agent(
        &self,
        session: &SessionId,
        from: &Path,
        setup: &Setup,
        env: &Env,
    ) -> Result<Workplace, EngineError> {
        let scope = Scope { cwd: from, setup, allowed_tools: &[], turn: None };
        let settings = &self.permissions.load(scope, OnBroken::UseLastGood)?.settings;
        self.make_worktree(Wanted { session, name: &agent_name(session), from, env, settings })
            .await
    }

    /// Removes an agent's worktree if it is untouched. Returns one that is kept, with the reasons.
    pub(crate) async fn release_agents_worktree(
        &self,
        session: &SessionId,
    ) -> Result<Option<Worktree>, EngineError> {
        self.worktrees.let_go(session);
        let name = agent_name(session);
        let filter = WorktreeFilter { name: Some(&name), ..Default::default() };
        let Some(row) = self.store.worktrees(filter, 1).await?.pop() else { return Ok(None) };
        let worktree = self.remove_if_untouched(&row.path, Some(session)).await?;
        Ok(worktree.filter(|worktree| !worktree.kept_because.is_empty()))
    }

    /// For a session that is not stored yet. An empty name has one picked.
    pub(crate) async fn start_in_worktree(
        &self,
        log: &mut Log,
        name: &str,
        env: &Env,
        settings: &Settings,
    ) -> Result<(), EngineError> {
        let (session, from) = (log.id(), log.state().session.cwd.clone());
        // Its creation is about to be refused, and must not leave a worktree behind.
        if self.store.session(session).await?.is_some() {
            return Ok(());
        }
        let name =
            &if name.is_empty() { picked_name(session.as_str()) } else { checked_name(name)? };
        let place =
            self.make_worktree(Wanted { session, name, from: &from, env, settings }).await?;
        log.append(Record::Moved { cwd: place.cwd, origin: Some(from) });
        Ok(())
    }

    /// Before a prompt: its worktree may have been removed as untouched while it was closed.
    pub(crate) async fn reopen_worktree(
        &self,
        session: &Session,
        env: &Env,
        settings: &Settings,
    ) -> Result<(), EngineError> {
        let Session { session_id, cwd, status, .. } = session;
        let Some((checkout, root)) = worktree_place(cwd) else { return Ok(()) };
        if *status == SessionStatus::Closed {
            // Either a removal under way ends first, or the next one sees that it is in use.
            let _lock = self.worktrees.locks.lock(root.to_owned()).await;
            self.worktrees.given.insert(session_id.clone(), root.to_owned());
        }
        if root.exists() || !checkout.is_dir() {
            return Ok(());
        }
        let name = &checked_name(&root.file_name().unwrap_or_default().to_string_lossy())?;
        let from: &PathBuf =
            &checkout.iter().chain(cwd.strip_prefix(root).unwrap_or(cwd)).collect();
        self.make_worktree(Wanted { session: session_id, name, from, env, settings }).await?;
        Ok(())
    }

    /// For a session that closes or is deleted, and whose processes have ended.
    pub(crate) async fn leave_worktree(&self, Session { session_id, cwd, .. }: &Session) {
        self.worktrees.let_go(session_id);
        if let Some((_, root)) = worktree_place(cwd)
            && let Err(error) = self.remove_if_untouched(root, Some(session_id)).await
        {
            tracing::warn!("{} is kept: {error}", root.display());
        }
    }

    /// The worktree that a client names.
    async fn named_worktree(&self, cwd: &Path, name: &str) -> Result<WorktreeRow, EngineError> {
        let path = worktree_path(&self.checkout_for_client(cwd)?, &checked_name(name)?);
        self.store.worktree(&path).await?.ok_or_else(|| no_worktree(name))
    }

    fn checkout_for_client(&self, cwd: &Path) -> Result<PathBuf, EngineError> {
        let cwd = crate::setup::checked_directory("cwd", cwd)?;
        let (checkout, _) = checkouts(&cwd, self.sources_in(&Env::new()).home.as_deref())?;
        Ok(checkout.to_owned())
    }
}

/// The checkout that holds the worktrees for `directory`, and the one that `directory` is in. They
/// differ inside a worktree, so that worktrees never nest.
pub(crate) fn checkouts<'a>(
    directory: &'a Path,
    home: Option<&Path>,
) -> Result<(&'a Path, &'a Path), EngineError> {
    let root = project_root(directory, home);
    if clauded_settings::repository_root(directory) != Some(root) {
        let message = format!(
            "{} is not in a git repository, and worktrees need one; run `git init` and commit, or \
             work without a worktree",
            directory.display()
        );
        return Err(EngineError::new(ErrorCode::Git, message));
    }
    Ok((host_checkout(root).unwrap_or(root), root))
}

fn worktree_path(checkout: &Path, name: &str) -> PathBuf {
    checkout.join(WORKTREES_FOLDER).join(name)
}

/// It names both a folder and a branch. A slash, as in `fix/login`, becomes a plus.
fn checked_name(name: &str) -> Result<String, EngineError> {
    let flat = name.replace('/', "+");
    let is_fit = flat.len() <= NAME_CHARS
        && flat.starts_with(|c: char| c.is_ascii_alphanumeric())
        && flat.chars().all(|c| c.is_ascii_alphanumeric() || "._-+".contains(c))
        && !(flat.contains("..") || flat.ends_with('.') || flat.ends_with(".lock"));
    is_fit.then_some(flat).ok_or_else(|| {
        EngineError::invalid(format!(
            "`{}` can't name a worktree; use up to {NAME_CHARS} letters, digits, dashes, underscores \
             and single dots, starting with a letter or digit",
            one_line(name, 80)
        ))
    })
}

/// The same seed gives the same name, so that a repeated request makes no second worktree.
fn picked_name(seed: &str) -> String {
    format!("work-{:.8}", clauded_store::content_hash(seed.as_bytes()).as_str())
}

fn agent_name(session: &SessionId) -> String {
    format!("agent-{:.12}", clauded_store::content_hash(session.as_str().as_bytes()).as_str())
}

fn no_worktree(name: &str) -> EngineError {
    let name = one_line(name, 80);
    let message = format!("there is no worktree `{name}` here; `claudectl worktree ls` lists them");
    EngineError::new(ErrorCode::NotFound, message)
}

fn file_error(path: &Path, error: std::io::Error) -> EngineError {
    EngineError::new(ErrorCode::Git, format!("could not use {}: {error}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_agent_gets_the_same_worktree_until_it_is_released_untouched() {
        let (state, project) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let engine = crate::tests::start(state.path(), Vec::new()).await;
        let project = &project.path().canonicalize().unwrap();
        let (id, setup, env) = (&"agent".into(), &Setup::default(), &Env::new());
        let commit = "-c user.name=T -c user.email=t@example.com commit --allow-empty -m first";
        let git = engine.plain_git(env).unwrap();
        for args in ["init", commit] {
            git.run(project, &Vec::from_iter(args.split(' '))).await.unwrap();
        }

        let first = engine.worktree_for_agent(id, project, setup, env).await.unwrap();
        // Its session is not stored yet.
        let pruned = engine.prune_worktrees(Default::default()).await.unwrap();
        assert_eq!(pruned.worktrees[0].kept_because, ["in use by session agent"]);
        assert_eq!(engine.release_agents_worktree(id).await.unwrap(), None);
        assert!(!first.cwd.exists());

        for is_new in [true, false] {
            let again = engine.worktree_for_agent(id, project, setup, env).await.unwrap();
            assert_eq!((&again.cwd, again.is_new), (&first.cwd, is_new));
        }
        std::fs::write(first.cwd.join("work"), "").unwrap();
        let kept = engine.release_agents_worktree(id).await.unwrap().unwrap();
        assert_eq!((kept.path, kept.branch), (first.cwd.clone(), first.branch));
        assert_eq!(kept.kept_because, ["untracked files (work)"]);
        let nested =
            engine.worktree_for_agent(&"child".into(), &first.cwd, setup, env).await.unwrap();
        assert_eq!(nested.cwd.parent(), first.cwd.parent());
        engine.stop().await;
    }
}

//! Makes a worktree, or finishes one that a crash cut short.

use std::io;
use std::path::Path;

use clauded_proto::{Env, ErrorCode, SessionId, WORKTREES_FOLDER};
use clauded_settings::{Settings, host_checkout};
use clauded_store::WorktreeRow;

use super::git::{Git, remembered};
use super::removing::SAFE_PLACES;
use super::{BRANCH_PREFIX, Workplace, checkouts, file_error, include, worktree_path};
use crate::{Engine, EngineError, now_ms};

pub(super) struct Wanted<'a> {
    pub(super) session: &'a SessionId,
    /// A checked one.
    pub(super) name: &'a str,
    /// A directory in the repository, with its links resolved. It starts from the commit there.
    pub(super) from: &'a Path,
    pub(super) env: &'a Env,
    pub(super) settings: &'a Settings,
}

impl Engine {
    /// One that exists is given as it is.
    pub(super) async fn make_worktree(&self, wanted: Wanted<'_>) -> Result<Workplace, EngineError> {
        let home = self.sources_in(wanted.env).home;
        let (checkout, source) = checkouts(wanted.from, home.as_deref())?;
        let path = worktree_path(checkout, wanted.name);
        let _lock = self.worktrees.locks.lock(path.clone()).await;
        let git = self.restrained_git(checkout, &path, wanted.env).await?;
        let exists = host_checkout(&path).is_some();

        let row = match self.store.worktree(&path).await?.filter(|_| exists) {
            Some(row) => self.finish_worktree(&git, row).await?,
            None => {
                let mut row = WorktreeRow {
                    path,
                    checkout: checkout.to_owned(),
                    name: wanted.name.to_owned(),
                    branch: format!("{BRANCH_PREFIX}{}", wanted.name),
                    base: starting_commit(&git, source, wanted.settings).await?,
                    session: wanted.session.clone(),
                    created_at_ms: now_ms(),
                    is_ready: exists,
                    env: remembered(wanted.env),
                    copied: Default::default(),
                };
                let tip = match exists {
                    true => git.commit(&row.path, "HEAD").await?,
                    false => git.commit(checkout, &format!("refs/heads/{}", row.branch)).await?,
                };
                if let Some(tip) = tip {
                    row.base = last_safe_commit(&git, checkout, tip).await?;
                }
                prepare_folder(checkout)?;
                if exists {
                    // Someone else made it, and it may be on any branch.
                    let branch =
                        git.ask(&row.path, &["symbolic-ref", "-q", "--short", "HEAD"]).await?;
                    row.branch = branch.unwrap_or(row.branch);
                } else {
                    self.add_worktree(&git, &row).await?;
                    let git = self.restrained_git(checkout, &row.path, wanted.env).await?;
                    git.run(&row.path, &["reset", "-q", "--hard", "--no-recurse-submodules"])
                        .await?;
                    row.copied = include::copy(&git, &row).await?;
                    row.is_ready = true;
                }
                self.store.save_worktree(&row).await?;
                row
            }
        };

        // Git checks out no folder that holds only untracked files.
        let below = wanted.from.strip_prefix(source).unwrap_or(Path::new(""));
        let cwd = include::folder_in(&row.path, below).unwrap_or_else(|_| row.path.clone());
        self.worktrees.given.insert(wanted.session.clone(), row.path.clone());
        Ok(Workplace { branch: row.branch, cwd, is_new: !exists })
    }

    /// Adds what is missing, and overwrites nothing, since someone may have worked in it by hand.
    pub(super) async fn finish_worktree(
        &self,
        git: &Git<'_>,
        mut row: WorktreeRow,
    ) -> Result<WorktreeRow, EngineError> {
        if !row.is_ready {
            git.run(&row.path, &["reset", "-q"]).await?;
            git.capture(&row.path, &["checkout-index", "--all", "--quiet", "--index"]).await?;
            (row.copied, row.is_ready) = (include::copy(git, &row).await?, true);
            self.store.save_worktree(&row).await?;
        }
        Ok(row)
    }

    /// Without its files, so that many agents' checkouts can run side by side.
    async fn add_worktree(&self, git: &Git<'_>, row: &WorktreeRow) -> Result<(), EngineError> {
        let WorktreeRow { path, checkout, branch, base, .. } = row;
        if path.is_symlink() || path.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
            let message = format!(
                "{} is in the way, and is no worktree of this repository; move it, or pick another name",
                path.display()
            );
            return Err(EngineError::new(ErrorCode::Conflict, message));
        }
        let was_known = self.store.worktree(path).await?.is_some();
        self.store.save_worktree(row).await?;
        let target = path.to_string_lossy();
        // A branch that outlived its worktree holds work, which goes on where it stopped.
        let args = match git.commit(checkout, &format!("refs/heads/{branch}")).await? {
            Some(_) => vec![&*target, branch],
            None => vec!["--no-track", "-b", branch, &target, base],
        };
        let _lock = self.worktrees.locks.lock(checkout.clone()).await;
        if git.listed(checkout, path).await?.is_some() {
            // Its folder was deleted by hand.
            git.run(checkout, &["worktree", "remove", &target]).await?;
        }
        let args = [&["worktree", "add", "-q", "--no-checkout"], &args[..]].concat();
        let added = git.run(checkout, &args).await;
        if added.is_err() && !was_known && !path.join(".git").exists() {
            self.store.forget_worktree(path).await?;
        }
        added.map(drop)
    }
}

async fn starting_commit(
    git: &Git<'_>,
    source: &Path,
    settings: &Settings,
) -> Result<String, EngineError> {
    let remote = match settings.text("worktree.baseRef") {
        None | Some("head") => None,
        Some("fresh") => git.commit(source, "refs/remotes/origin/HEAD").await?,
        Some(_) => {
            let message = "worktree.baseRef in the settings must be \"head\" or \"fresh\"";
            return Err(EngineError::new(ErrorCode::InvalidSettings, message));
        }
    };
    remote.or(git.commit(source, "HEAD").await?).ok_or_else(|| {
        let message = format!(
            "{} has no commit yet, and a worktree starts from one; commit first",
            source.display()
        );
        EngineError::new(ErrorCode::Git, message)
    })
}

/// Where work that is already there began. All up to the base counts as safe at a removal, so it
/// can't be the commit that the request came from, which may be that very work.
async fn last_safe_commit(
    git: &Git<'_>,
    checkout: &Path,
    tip: String,
) -> Result<String, EngineError> {
    let args = [&["rev-list", "--boundary", &tip], SAFE_PLACES].concat();
    let listing = git.run(checkout, &args).await?;
    match listing.lines().find_map(|line| line.strip_prefix('-')) {
        Some(boundary) => Ok(boundary.to_owned()),
        None if listing.is_empty() => Ok(tip),
        // It shares no commit with the rest, so no base may vouch for any.
        None => git.run(checkout, &["hash-object", "-t", "tree", "/dev/null"]).await,
    }
}

/// The folder ignores itself, which keeps the checkout's status clean without editing a user's file.
fn prepare_folder(checkout: &Path) -> Result<(), EngineError> {
    let prepare = || -> io::Result<()> {
        let ignore = include::folder_in(checkout, Path::new(WORKTREES_FOLDER))?.join(".gitignore");
        match ignore.symlink_metadata() {
            Ok(file) if file.len() > 0 => Ok(()),
            // A bare `*` would hide every file from tools that read the ignore files above them.
            _ => std::fs::write(ignore, "/*\n"),
        }
    };
    prepare().map_err(|error| file_error(&checkout.join(WORKTREES_FOLDER), error))
}

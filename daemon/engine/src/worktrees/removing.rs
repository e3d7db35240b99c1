//! Finds what would be lost with a worktree, and removes one with which nothing would.

use std::path::Path;

use clauded_proto::{SessionId, Worktree, WorktreeListParams, WorktreeListResponse, one_line};
use clauded_settings::host_checkout;
use clauded_store::{WorktreeFilter, WorktreeRow};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::git::Git;
use super::include::hash_of;
use super::{BRANCH_PREFIX, checked_name, no_worktree};
use crate::{Engine, EngineError, blocking};

/// Each takes several runs of git.
const PAGE_WORKTREES: u32 = 50;
const AT_ONCE: usize = 4;
/// For `git rev-list`. Another worktree's branch may go as well, and a detached HEAD moves on, so
/// neither is a safe place for a commit.
pub(super) const SAFE_PLACES: &[&str] =
    &["--not", "--exclude=worktree-*", "--branches", "--remotes", "--tags", "--"];

impl Engine {
    pub async fn list_worktrees(
        &self,
        params: WorktreeListParams,
    ) -> Result<WorktreeListResponse, EngineError> {
        let (rows, next_cursor) = self.worktree_page(params).await?;
        let look = |row: WorktreeRow| async move {
            let reasons = async {
                let mut reasons = self.users(&row.path, None).await?;
                let git = self.restrained_git(&row.checkout, &row.path, &row.env).await?;
                reasons.extend(self.work_in(&git, &row).await?);
                Ok(reasons)
            };
            let reasons = reasons.await;
            described(row, reasons)
        };
        let worktrees = stream::iter(rows).map(look).buffered(AT_ONCE).collect().await;
        Ok(WorktreeListResponse { worktrees, next_cursor })
    }

    pub async fn prune_worktrees(
        &self,
        params: WorktreeListParams,
    ) -> Result<WorktreeListResponse, EngineError> {
        let (rows, next_cursor) = self.worktree_page(params).await?;
        let prune =
            |row: WorktreeRow| async move { self.remove_if_untouched(&row.path, None).await };
        let found: Vec<_> = stream::iter(rows).map(prune).buffered(AT_ONCE).try_collect().await?;
        Ok(WorktreeListResponse { worktrees: found.into_iter().flatten().collect(), next_cursor })
    }

    /// It is gone unless it comes back with reasons. `None` is for one that is not ours. The session
    /// that is `leaving` does not count as using it.
    pub(super) async fn remove_if_untouched(
        &self,
        path: &Path,
        leaving: Option<&SessionId>,
    ) -> Result<Option<Worktree>, EngineError> {
        let _lock = self.worktrees.locks.lock(path.to_owned()).await;
        let Some(row) = self.store.worktree(path).await? else { return Ok(None) };
        let reasons = async {
            let mut reasons = self.users(path, leaving).await?;
            // Without its repository, there is only the row to remove.
            if reasons.is_empty() && (path.exists() || row.checkout.join(".git").exists()) {
                let git = self.restrained_git(&row.checkout, &row.path, &row.env).await?;
                let row = match host_checkout(path) {
                    Some(_) if !row.is_ready => self.finish_worktree(&git, row.clone()).await?,
                    _ => row.clone(),
                };
                reasons = self.work_in(&git, &row).await?;
                if reasons.is_empty() {
                    self.remove_from_git(&git, &row).await?;
                }
            }
            if reasons.is_empty() {
                self.store.forget_worktree(path).await?;
            }
            Ok(reasons)
        };
        let reasons = reasons.await;
        Ok(Some(described(row, reasons)))
    }

    /// All that would be lost with it, in words.
    async fn work_in(&self, git: &Git<'_>, row: &WorktreeRow) -> Result<Vec<String>, EngineError> {
        let WorktreeRow { path, checkout, name, base, .. } = row;
        let (mut reasons, mut tips) =
            (Vec::new(), vec![format!("refs/heads/{BRANCH_PREFIX}{name}")]);
        if host_checkout(path).is_some() {
            let (files, moves) = tokio::try_join!(
                changed_files(git, row),
                git.ask(path, &["reflog", "--format=%gs", "-1000"]),
            )?;
            reasons.extend(files);
            // A commit that was left behind on no branch is only in this worktree's own reflog.
            let left = moves.iter().flat_map(|moves| moves.lines());
            let left = left
                .filter_map(|line| line.strip_prefix("checkout: moving from ")?.split(' ').next());
            let is_id =
                |from: &&str| from.len() >= 40 && from.chars().all(|c| c.is_ascii_hexdigit());
            tips.extend(left.filter(is_id).map(str::to_owned));
        } else if path.exists() {
            return Ok(vec!["git no longer knows the folder as a worktree".into()]);
        }
        // Git fails on the half-written entry of a worktree that is being added or removed.
        let _lock = self.worktrees.locks.lock(checkout.clone()).await;
        if let Some(listed) = git.listed(checkout, path).await? {
            reasons.extend(listed.is_locked.then(|| "locked by `git worktree lock`".into()));
            tips.push(listed.head);
        }

        tips.push(format!("^{base}"));
        let tips: Vec<_> = tips.iter().map(String::as_str).collect();
        let args = [&["rev-list", "--count", "--ignore-missing"], &tips[..], SAFE_PLACES].concat();
        match &*git.run(checkout, &args).await? {
            "0" => {}
            "1" => reasons.push("1 unmerged commit".into()),
            count => reasons.push(format!("{count} unmerged commits")),
        }
        Ok(reasons)
    }

    async fn remove_from_git(&self, git: &Git<'_>, row: &WorktreeRow) -> Result<(), EngineError> {
        let WorktreeRow { path, checkout, name, .. } = row;
        let _lock = self.worktrees.locks.lock(checkout.clone()).await;
        if git.listed(checkout, path).await?.is_some() {
            // Without `--force`, git too refuses one that is dirty or locked, or has submodules.
            git.run(checkout, &["worktree", "remove", &path.to_string_lossy()]).await?;
        }
        // This fails if the branch is gone or checked out elsewhere, and either is fine.
        git.capture(checkout, &["branch", "-q", "-D", &format!("{BRANCH_PREFIX}{name}")]).await?;
        Ok(())
    }

    /// A reason, if any session works in it.
    async fn users(
        &self,
        path: &Path,
        leaving: Option<&SessionId>,
    ) -> Result<Vec<String>, EngineError> {
        let given = self.worktrees.given.iter().filter(|given| given.value() == path);
        let mut users: Vec<_> = given.map(|given| given.key().clone()).collect();
        users.extend(self.store.open_sessions_in(path).await?.into_iter().map(|it| it.session_id));
        let user = users.into_iter().find(|user| Some(user) != leaving);
        Ok(Vec::from_iter(user.map(|user| format!("in use by session {:.8}", user.as_str()))))
    }

    async fn worktree_page(
        &self,
        WorktreeListParams { cwd, name, cursor }: WorktreeListParams,
    ) -> Result<(Vec<WorktreeRow>, Option<String>), EngineError> {
        let checkout = cwd.map(|cwd| self.checkout_for_client(&cwd)).transpose()?;
        let name = name.as_deref().map(checked_name).transpose()?;
        let filter = WorktreeFilter {
            checkout: checkout.as_deref(),
            name: name.as_deref(),
            after: cursor.as_deref(),
        };
        let mut rows = self.store.worktrees(filter, PAGE_WORKTREES + 1).await?;
        if let Some(name) = name.filter(|_| rows.is_empty()) {
            return Err(no_worktree(&name));
        }
        let has_more = rows.len() > PAGE_WORKTREES as usize;
        rows.truncate(PAGE_WORKTREES as usize);
        let next = rows.last().filter(|_| has_more).map(|last| last.path.display().to_string());
        Ok((rows, next))
    }
}

/// What can't be checked is kept.
fn described(row: WorktreeRow, reasons: Result<Vec<String>, EngineError>) -> Worktree {
    let WorktreeRow { name, path, branch, checkout, session, created_at_ms, .. } = row;
    let kept_because = reasons.unwrap_or_else(|error| vec![error.to_string()]);
    Worktree { name, path, branch, checkout, session_id: session, created_at_ms, kept_because }
}

async fn changed_files(git: &Git<'_>, row: &WorktreeRow) -> Result<Vec<String>, EngineError> {
    let status = [
        "status",
        "--porcelain",
        "-z",
        "--no-renames",
        "--untracked-files=normal",
        "--ignored=matching",
        // Looking inside one would run the programs that its own config names.
        "--ignore-submodules=dirty",
    ];
    let (status, index) = tokio::try_join!(
        git.run(&row.path, &status),
        git.run(&row.path, &["ls-files", "-v", "-z"])
    )?;
    let row = row.clone();
    Ok(blocking(move || {
        let entries = || status.split('\0').filter_map(|entry| entry.split_at_checked(3));
        let with = |wanted: fn(&str) -> bool| {
            entries().filter(move |(code, _)| wanted(code)).map(|(_, name)| name)
        };
        let is_new = |name: &&str| holds_news(&row, Path::new(name));
        // `status` does not look at a file that is marked assume-unchanged or skip-worktree.
        let marked = index.split('\0').filter_map(|entry| entry.split_once(' '));
        let marked = marked
            .filter(|(tag, name)| matches!(*tag, "h" | "s" | "S") && row.path.join(name).exists());
        let reasons = [
            naming("uncommitted changes", with(|code| !matches!(code, "?? " | "!! "))),
            naming("untracked files", with(|code| code == "?? ")),
            naming("new ignored files", with(|code| code == "!! ").filter(is_new)),
            naming("files that git is told not to check", marked.map(|(_, name)| name)),
        ];
        reasons.into_iter().flatten().collect()
    })
    .await)
}

/// Whether an ignored file, or any in an ignored folder, is other than it was copied in.
fn holds_news(row: &WorktreeRow, name: &Path) -> bool {
    let path = row.path.join(name);
    if !path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
        let copied = row.copied.get(&*name.to_string_lossy());
        return copied.is_none() || copied != hash_of(&path).as_ref();
    }
    let Ok(mut entries) = path.read_dir() else { return true };
    entries.any(|entry| entry.map_or(true, |entry| holds_news(row, &name.join(entry.file_name()))))
}

fn naming<'a>(what: &str, mut names: impl Iterator<Item = &'a str>) -> Option<String> {
    let first = one_line(names.next()?, 80);
    Some(match names.count() {
        0 => format!("{what} ({first})"),
        more => format!("{what} ({first} and {more} more)"),
    })
}

//! Shows a worktree's work, and brings it into the main checkout.

use std::path::Path;

use clauded_proto::{
    ErrorCode, WorktreeDiffResponse, WorktreeMergeParams, WorktreeMergeResponse, WorktreeParams,
    one_line,
};
use clauded_settings::host_checkout;
use clauded_store::WorktreeRow;

use super::file_error;
use super::git::{Git, failure};
use crate::{Engine, EngineError};

const PATCH_BYTES: usize = 1 << 20;
/// The user's config must not change the form of the patch.
const DIFF: &[&str] = &[
    "diff",
    "--binary",
    "--no-color",
    "--no-ext-diff",
    "--no-textconv",
    "--ignore-submodules=dirty",
    "--src-prefix=a/",
    "--dst-prefix=b/",
];

impl Engine {
    pub async fn worktree_diff(
        &self,
        params: WorktreeParams,
    ) -> Result<WorktreeDiffResponse, EngineError> {
        let row = self.named_worktree(&params.cwd, &params.name).await?;
        let _lock = self.worktrees.locks.lock(row.path.clone()).await;
        let mut git = self.restrained_git(&row.checkout, &row.path, &row.env).await?;
        let tip = tip_of(&git, &row).await?;
        let base = git.ask(&row.checkout, &["merge-base", "HEAD", &tip]).await?.unwrap_or(row.base);

        // New files show only once the index knows them, and the real index is the session's.
        let index = git.run(&row.path, &["rev-parse", "--git-path", "index"]).await?;
        let index = row.path.join(index);
        let draft = index.with_file_name("index.diff");
        copy_with_time(&index, &draft).map_err(|error| file_error(&draft, error))?;
        git.env.insert("GIT_INDEX_FILE".into(), draft.to_string_lossy().into_owned());
        let captured = async {
            git.run(&row.path, &["add", "--intent-to-add", "."]).await?;
            git.start_of(&row.path, &[DIFF, &[&base, "--"]].concat(), PATCH_BYTES).await
        };
        let captured = captured.await;
        let _ = std::fs::remove_file(draft);
        let (captured, is_whole) = captured?;
        if !captured.success {
            return Err(failure(DIFF, &captured));
        }
        Ok(WorktreeDiffResponse {
            exact: is_whole && str::from_utf8(&captured.stdout).is_ok(),
            patch: String::from_utf8_lossy(&captured.stdout).into_owned(),
        })
    }

    /// The merge is worked out apart from any files. The checkout only ever fast-forwards, which git
    /// refuses whole if a local change is in the way.
    pub async fn merge_worktree(
        &self,
        params: WorktreeMergeParams,
    ) -> Result<WorktreeMergeResponse, EngineError> {
        let row = self.named_worktree(&params.cwd, &params.name).await?;
        let WorktreeRow { path, checkout, .. } = &row;
        let _lock = self.worktrees.locks.lock(path.clone()).await;
        let git = self.plain_git(params.env.as_ref().unwrap_or(&row.env))?;
        tip_of(&git, &row).await?;
        let sessions = self.store.open_sessions_in(path).await?;
        if let Some(busy) = sessions.iter().find(|session| session.turn.is_some()) {
            let id = busy.session_id.as_str();
            return Err(refusal(format!(
                "session {id:.8} is at work in it; wait, or interrupt it"
            )));
        }
        let into = git.ask(checkout, &["symbolic-ref", "-q", "--short", "HEAD"]).await?;
        let into = into.ok_or_else(|| {
            refusal("the main checkout is on no branch; switch to the one to merge into".into())
        })?;
        commit_changes(&git, path, params.commit_message.as_deref()).await?;

        // A second lock of the checkout, so that the user's hooks hold up no new worktree.
        let _merging = self.worktrees.locks.lock(checkout.join(".git")).await;
        let tip = tip_of(&git, &row).await?;
        let head = git.run(checkout, &["rev-parse", "HEAD"]).await?;
        let count = git.run(checkout, &["rev-list", "--count", &format!("{head}..{tip}")]).await?;
        let commits = count.parse().unwrap_or_default();
        if commits > 0 {
            let is_ahead = git.ask(checkout, &["merge-base", "--is-ancestor", &head, &tip]).await?;
            let target = match is_ahead {
                Some(_) => tip,
                None => merge_commit(&git, &row, &into, [&head, &tip]).await?,
            };
            let safely = ["--ff-only", "--no-autostash", "--no-overwrite-ignore", "--no-squash"];
            let args = [&["merge", "-q"][..], &safely, &[&target]].concat();
            git.run(checkout, &args).await.map_err(|error| refusal(error.to_string()))?;
        }
        Ok(WorktreeMergeResponse { into, commits })
    }
}

async fn tip_of(git: &Git<'_>, row: &WorktreeRow) -> Result<String, EngineError> {
    // In a folder that is no worktree, git would answer for the main checkout.
    if host_checkout(&row.path).is_none() || !row.is_ready {
        let message = format!(
            "{} is gone or unfinished; `claudectl --worktree {}` brings it back",
            row.path.display(),
            row.name
        );
        return Err(EngineError::new(ErrorCode::MissingDirectory, message));
    }
    git.run(&row.path, &["rev-parse", "HEAD"]).await
}

async fn commit_changes(
    git: &Git<'_>,
    path: &Path,
    message: Option<&str>,
) -> Result<(), EngineError> {
    if git.run(path, &["status", "--porcelain", "--untracked-files=normal"]).await?.is_empty() {
        return Ok(());
    }
    // Adding the files would pass their conflict markers off as resolved.
    if !git.run(path, &["ls-files", "--unmerged"]).await?.is_empty() {
        return Err(refusal(format!("{} has conflicts to resolve first", path.display())));
    }
    let message = message.ok_or_else(|| {
        refusal("it has uncommitted work; commit that there, or add --commit MESSAGE".into())
    })?;
    git.run(path, &["add", "--all"]).await?;
    git.run(path, &["commit", "-q", "-m", message]).await.map(drop)
}

async fn merge_commit(
    git: &Git<'_>,
    WorktreeRow { path, checkout, name, .. }: &WorktreeRow,
    into: &str,
    [head, tip]: [&str; 2],
) -> Result<String, EngineError> {
    let args = ["merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", head, tip];
    let captured = git.capture(checkout, &args).await?;
    let output = String::from_utf8_lossy(&captured.stdout);
    let Some((tree, conflicts)) = output.split_once('\0') else {
        return Err(failure(&args, &captured));
    };
    if !captured.success {
        let files = conflicts.split_terminator('\0').collect::<Vec<_>>().join(", ");
        return Err(refusal(format!(
            "it conflicts with {into} in {}. Run `git merge {into}` in {}, resolve the conflicts and \
             commit there, and then merge again",
            one_line(&files, 600),
            path.display()
        )));
    }
    let message = format!("Merge worktree {name}");
    let mut args = vec!["commit-tree", "-p", head, "-p", tip, "-m", &message, tree];
    let signs = git.ask(checkout, &["config", "--type=bool", "commit.gpgSign"]).await?;
    args.extend((signs.as_deref() == Some("true")).then_some("-S"));
    git.run(checkout, &args).await
}

/// Git goes by the index's own time to know which of its entries it can't rely on.
fn copy_with_time(from: &Path, to: &Path) -> std::io::Result<()> {
    let time = from.metadata()?.modified()?;
    std::fs::copy(from, to)?;
    std::fs::File::open(to)?.set_modified(time)
}

fn refusal(cause: String) -> EngineError {
    EngineError::new(ErrorCode::Conflict, format!("nothing was merged: {cause}"))
}

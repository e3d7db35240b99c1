//! `claudectl worktree`.

use std::io::IsTerminal;

use clauded_connection::Connection;
use clauded_proto::{
    ApiClient, SessionId, SessionParams, WORKTREES_FOLDER, Worktree, WorktreeListParams,
    WorktreeMergeParams, WorktreeParams,
};

use crate::args::{WorktreeCommand, WorktreeScope};
use crate::daemon::{self, environment, working_directory};
use crate::error::{Error, Result};
use crate::output;
use crate::sessions::short_id;
use crate::text::{table, units};
use crate::transcript::diff_line;

const HEADINGS: [&str; 5] = ["NAME", "BRANCH", "SESSION", "AGE", "STATE"];

pub(super) async fn run(command: WorktreeCommand) -> Result<()> {
    let (connection, cwd) = (daemon::connect().await?, working_directory()?);
    match command {
        WorktreeCommand::Ls(scope) => go_through(&connection, scope, false).await,
        WorktreeCommand::Prune(scope) => go_through(&connection, scope, true).await,
        WorktreeCommand::Diff { name } => diff(&connection, WorktreeParams { cwd, name }).await,
        WorktreeCommand::Merge { name, commit: commit_message } => {
            let env = Some(environment());
            let params = WorktreeMergeParams { cwd, name: name.clone(), commit_message, env };
            let merged = connection.worktree_merge(params).await?;
            output::line(match merged.commits as usize {
                0 => format!("{} has all of {name} already.", merged.into),
                commits => {
                    format!(
                        "Merged {} of {name} into {}.",
                        units::count(commits, "commit"),
                        merged.into
                    )
                }
            })
        }
    }
}

/// After `-p`: says where the work is, if the session ended in a worktree that is still there.
pub(crate) async fn mention_kept(connection: &Connection, session_id: SessionId) -> Option<()> {
    let cwd = connection.session_get(SessionParams { session_id }).await.ok()?.cwd;
    let (_, rest) = cwd.to_str()?.rsplit_once(WORKTREES_FOLDER)?;
    let name = rest.split('/').nth(1).map(str::to_owned);
    let params = WorktreeListParams { cwd: Some(cwd), name, cursor: None };
    let worktree = connection.worktree_list(params).await.ok()?.worktrees.pop()?;
    let (path, name) = (worktree.path.display(), &worktree.name);
    output::note(format!(
        "{path} is kept: {}. `claudectl worktree diff {name}` shows the work.",
        state(&worktree)
    ));
    Some(())
}

async fn go_through(connection: &Connection, scope: WorktreeScope, prunes: bool) -> Result<()> {
    let WorktreeScope { name, all, json } = scope;
    let cwd = (!all).then(working_directory).transpose()?;
    let worktrees = daemon::all_pages(async |cursor| {
        let params = WorktreeListParams { cwd: cwd.clone(), name: name.clone(), cursor };
        let page = match prunes {
            true => connection.worktree_prune(params).await?,
            false => connection.worktree_list(params).await?,
        };
        Ok((page.worktrees, page.next_cursor))
    })
    .await?;
    let label = |it: &Worktree| if all { units::directory(&it.path) } else { it.name.clone() };
    if json {
        output::json(&worktrees)
    } else if worktrees.is_empty() {
        output::note("there are no worktrees; `claudectl --worktree` starts a session in one");
        Ok(())
    } else if prunes {
        worktrees.iter().try_for_each(|worktree| match worktree.kept_because.is_empty() {
            true => output::line(format!("Removed {}.", label(worktree))),
            false => output::line(format!("Kept {}: {}.", label(worktree), state(worktree))),
        })
    } else {
        let cells = worktrees.iter().map(|it| {
            let age = units::duration(units::now_ms() - it.created_at_ms);
            [label(it), it.branch.clone(), short_id(&it.session_id), age, state(it)]
        });
        output::line(table::render(HEADINGS, cells, None))
    }
}

async fn diff(connection: &Connection, params: WorktreeParams) -> Result<()> {
    let diff = connection.worktree_diff(params).await?;
    if diff.patch.is_empty() {
        output::note("it holds nothing that the main checkout's branch lacks");
    }
    if std::io::stdout().is_terminal() {
        output::paragraphs(&diff.patch.lines().map(diff_line).collect::<Vec<_>>())?;
    } else if diff.exact {
        output::verbatim(&diff.patch)?;
    }
    if diff.exact { Ok(()) } else { Err(Error::InexactPatch) }
}

fn state(worktree: &Worktree) -> String {
    match worktree.kept_because.is_empty() {
        true => "untouched".to_owned(),
        false => worktree.kept_because.join("; "),
    }
}

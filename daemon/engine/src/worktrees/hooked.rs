//! Worktrees that the user's own hooks make and remove, in place of git.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use clauded_proto::{ErrorCode, HookEvent, SessionId, one_line};
use clauded_tools::ToolContext;
use serde_json::json;

use super::{checked_name, picked_name};
use crate::hooks::Answer;
use crate::setup::checked_directory;
use crate::{Engine, EngineError};

impl Engine {
    /// `None` if the session has no WorktreeCreate hook.
    pub(super) async fn worktree_from_hook(
        self: &Arc<Self>,
        session: &SessionId,
        name: &str,
    ) -> Result<Option<PathBuf>, EngineError> {
        let answer = self.fire_hooks(session, HookEvent::WorktreeCreate, json!({ "name": name }));
        let answer = answer.await?;
        if answer.runs.is_empty() {
            return Ok(None);
        }
        let failed = |cause: &str| {
            let message =
                format!("the WorktreeCreate hook made no worktree: {}", one_line(cause, 1000));
            EngineError::new(ErrorCode::Git, message)
        };
        if answer.objection.is_some() {
            return Err(failed(&account(&answer)));
        }
        let named = answer.specific.get("worktreePath").and_then(|path| path.as_str());
        let path = Path::new(named.or(answer.text.lines().last()).unwrap_or_default().trim());
        let path = checked_directory("its last line", path);
        path.map(Some).map_err(|error| failed(&error.to_string()))
    }

    /// For a session that has just been stored. It is deleted again if the hook fails.
    pub(crate) async fn start_in_hooks_worktree(
        self: &Arc<Self>,
        session: &SessionId,
        name: &str,
    ) -> Result<(), EngineError> {
        let enter = async {
            let name =
                if name.is_empty() { picked_name(session.as_str()) } else { checked_name(name)? };
            let Some(cwd) = self.worktree_from_hook(session, &name).await? else { return Ok(()) };
            self.with_actor(session, |actor| actor.move_to(cwd)).await
        };
        let entered = enter.await;
        if entered.is_err() {
            self.delete(session).await?;
        }
        entered
    }

    /// Says what became of it. Changes that git can see keep it, whatever the hook would do.
    pub(super) async fn remove_by_hook(
        self: &Arc<Self>,
        ToolContext { session_id, project, env, .. }: &ToolContext,
    ) -> Result<String, EngineError> {
        if project.join(".git").exists() {
            let git = self.restrained_git(project, project, env).await?;
            let status = ["status", "--porcelain", "--ignore-submodules=dirty"];
            if !git.run(project, &status).await?.is_empty() {
                return Ok("is kept: uncommitted changes".into());
            }
        }
        let fields = json!({ "worktree_path": project });
        let answer = self.fire_hooks(session_id, HookEvent::WorktreeRemove, fields).await?;
        Ok(match (answer.runs.is_empty(), project.exists()) {
            (true, _) => "is kept, as only a WorktreeRemove hook can remove it".into(),
            (false, true) => {
                format!("is still there after the WorktreeRemove hook. {}", account(&answer))
            }
            (false, false) => "is removed".into(),
        })
    }
}

fn account(answer: &Answer) -> String {
    let runs = answer.runs.iter().map(|run| format!("{} {}", run.detail, run.stderr));
    runs.collect::<Vec<_>>().join(" ").trim().to_owned()
}

//! Takes the conversation or the edited files back to an earlier event. Nothing is deleted, so a
//! rewind can itself be rewound.

use std::sync::Arc;

use clauded_proto::{
    ErrorCode, FileDiff, GoalChange, RewindParams, RewindResponse, RewindScope, Session,
    ToolDetail, limits,
};
use clauded_store::{Blob, content_hash};
use clauded_tools::replace_file;

use super::Actor;
use crate::file_history::{Versions, hunk_bytes};
use crate::log::record::{FileWrite, Record};
use crate::{EngineError, blocking, notes};

impl Actor {
    pub(super) async fn rewind(
        &mut self,
        params: RewindParams,
    ) -> Result<RewindResponse, EngineError> {
        let RewindParams { session_id: id, to_seq, scope, preview } = params;
        let (engine, state) = (Arc::clone(&self.engine), self.log.state());
        if state.turn.is_some() && !preview {
            let message = "a turn is running; interrupt it before you rewind";
            return Err(EngineError::new(ErrorCode::Conflict, message));
        }
        let undo_seq = state.session.last_seq;
        let mut then = engine.log_at(state, to_seq).await?;
        then.settle();
        let commands_since = state.commands.saturating_sub(then.state().commands);
        let prompts_undone = match scope {
            RewindScope::Files => 0,
            _ => state.conversation.prompts.saturating_sub(then.state().conversation.prompts),
        };

        let (mut files, mut restorable, mut bytes) = (Vec::new(), Vec::new(), 0);
        let by_file = engine.changes_by_file(&state.session, to_seq).await?;
        if !preview
            && scope != RewindScope::Conversation
            && state.family.agents.values().any(|agent| agent.asked_at.is_some())
            && by_file.values().flatten().any(|(author, _)| *author != id)
        {
            let message = "agents are at work, and this would take back agents' edits; wait for \
                           them or stop them before you rewind";
            return Err(EngineError::new(ErrorCode::Conflict, message));
        }
        for (path, changes) in by_file {
            let Some(versions) = engine.versions(path, &changes).await? else { continue };
            let (mut file, versions) = blocking(move || (versions.diff(true), versions)).await;
            bytes += hunk_bytes(&file);
            if let Some(ToolDetail::Diff { hunks, truncated, .. }) = &mut file.diff
                && bytes > limits::PAGE_BYTES
            {
                (*hunks, *truncated) = (String::new(), true);
            }
            restorable.extend(file.conflict.is_none().then_some((files.len(), versions)));
            files.push(file);
        }

        let files_kept = restorable.len() < files.len()
            || (scope == RewindScope::Conversation && !files.is_empty());
        if scope == RewindScope::Conversation {
            (files, restorable) = (Vec::new(), Vec::new());
        }
        if !preview {
            if !restorable.is_empty() {
                self.append_files_rewound(to_seq, &restorable, scope);
            }
            if scope != RewindScope::Files {
                self.asides.notes_job = None;
                self.serving.forget_prompts();
                // The session goes back to where the conversation believes it to be.
                let was = &then.state().session;
                if was.cwd != self.log.state().session.cwd {
                    engine.worktrees.let_go(&id);
                    let (cwd, origin) = (was.cwd.clone(), was.origin_cwd.clone());
                    self.log.append(Record::Moved { cwd, origin });
                }
                let set_at = |session: &Session| session.goal.as_ref().map(|goal| goal.set_at_ms);
                if set_at(&self.log.state().session).is_some_and(|now| Some(now) != set_at(was)) {
                    self.log.append(Record::Goal(GoalChange::Cleared));
                }
                let (conversation, shell_cwd) =
                    (then.state().conversation.clone(), then.state().shell_cwd.clone());
                self.log.append_snapshot(
                    |state| {
                        (state.conversation, state.shell_cwd) = (conversation, shell_cwd);
                        state.notes.retain(notes::Note::outlives_rewind);
                    },
                    |snapshot| Record::ConversationRewound { to_seq, snapshot, files_kept },
                );
            }
            self.write_back(restorable, &mut files).await?;
        }
        Ok(RewindResponse { files, prompts_undone, commands_since, undo_seq })
    }

    fn append_files_rewound(
        &mut self,
        to_seq: u64,
        files: &[(usize, Versions)],
        scope: RewindScope,
    ) {
        let changes = files.iter().map(|(_, Versions { path, then, now, .. })| FileWrite {
            path: path.clone(),
            before: now.clone().ok().flatten().map(|content| self.log.attach(Blob::new(content))),
            after: then.as_deref().map(content_hash),
        });
        let (changes, conversation_kept) = (changes.collect(), scope == RewindScope::Files);
        self.log.append(Record::FilesRewound { to_seq, changes, conversation_kept });
    }

    /// Each file's present content is on disk in the store before the file is touched.
    async fn write_back(
        &mut self,
        restorable: Vec<(usize, Versions)>,
        files: &mut [FileDiff],
    ) -> Result<(), EngineError> {
        self.try_commit().await?;
        for (index, Versions { path, then, now, .. }) in restorable {
            let written = blocking(move || {
                let expected = now.ok().flatten().as_deref().map(content_hash);
                replace_file(&path, expected.as_ref(), then.as_deref())
            });
            files[index].conflict = written.await.err().map(|error| error.to_string());
        }
        Ok(())
    }
}

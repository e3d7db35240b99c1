//! The lists of tasks. Each change reads its list, applies the pure rules in [`board`] and writes
//! the difference, all under the list's lock, which is what makes a claim atomic.

mod board;
mod hooked;
mod tools;
mod watching;
mod wording;

use clauded_proto::{
    CHECKLIST_VARIABLE, Checklist, ChecklistId, ChecklistItem, Env, ItemChanges, SessionId,
};
use clauded_settings::OnBroken;
use dashmap::DashMap;
use tokio::sync::watch;

use self::board::{Board, Member, missing};
pub(crate) use self::tools::{
    prepare_create, prepare_get, prepare_list, prepare_todos, prepare_update,
};
pub use self::watching::ChecklistWatcher;
use crate::locks::Locks;
use crate::notes::Note;
use crate::{Engine, EngineError};

const LIST_NAME_BYTES: usize = 200;

#[derive(Default)]
pub(crate) struct Checklists {
    locks: Locks<ChecklistId>,
    /// Only for the lists that someone watches.
    changes: DashMap<ChecklistId, watch::Sender<()>>,
}

impl Checklists {
    pub(crate) fn tell(&self, list: &ChecklistId) {
        self.changes.get(list).inspect(|changes| changes.send_replace(()));
    }
}

impl Engine {
    pub async fn checklist(&self, list: ChecklistId) -> Result<Checklist, EngineError> {
        Ok(self.store.checklist(&self.resolve_checklist(list).await?).await?.0)
    }

    pub async fn checklist_item(
        &self,
        list: ChecklistId,
        id: u64,
    ) -> Result<ChecklistItem, EngineError> {
        self.checklist(list).await?.item(id).cloned().ok_or_else(|| missing(id))
    }

    pub async fn add_for_client(
        &self,
        list: ChecklistId,
        item: ItemChanges,
    ) -> Result<ChecklistItem, EngineError> {
        let list = self.resolve_checklist(list).await?;
        Ok(self.create_item(&list, &Member::client(), item).await?.0)
    }

    pub async fn update_for_client(
        &self,
        list: ChecklistId,
        id: u64,
        changes: ItemChanges,
    ) -> Result<ChecklistItem, EngineError> {
        let list = self.resolve_checklist(list).await?;
        Ok(self.update_item(&list, &Member::client(), id, changes).await?.0)
    }

    /// Frees the unfinished items that a session holds, in every list. A root's agents lose theirs
    /// with it. The session must still be stored.
    pub(crate) async fn release_claims(&self, session: &SessionId) -> Result<(), EngineError> {
        let (root, member) = self.member_of(session).await;
        let lists = self.store.claimed_checklists(&root).await?;
        // Claims go by name, and a finished agent's name may have gone to another.
        if *session != root && !lists.is_empty() {
            let all = self.store.addresses(&root).await?;
            let name = all.iter().find(|it| it.session_id == *session).map(|it| &it.name);
            let mut namesakes = all.iter().filter(|it| Some(&it.name) == name);
            if namesakes.any(|it| !it.is_closed && it.session_id != *session) {
                return Ok(());
            }
        }
        for list in lists {
            self.change_checklist(&list, |board| {
                board.release_all(&member);
                Ok(())
            })
            .await?;
        }
        Ok(())
    }

    /// A fork's conversation names the items by their ids. Nobody is at work on the copies.
    pub(crate) async fn copy_checklist(
        &self,
        source: &SessionId,
        fork: &SessionId,
    ) -> Result<(), EngineError> {
        let (source, last_id) = self.store.checklist(&ChecklistId::Own(source.clone())).await?;
        if last_id > 0 {
            self.change_checklist(&ChecklistId::Own(fork.clone()), |board| {
                (board.list.items, board.last_id) = (source.items, last_id);
                board.release_all(&Member::client());
                Ok(())
            })
            .await?;
        }
        Ok(())
    }

    /// For a compaction, which goes on without this if the store fails.
    pub(crate) async fn unfinished_items(&self, session: &SessionId, env: &Env) -> Option<Note> {
        let (root, member) = self.member_of(session).await;
        let (shared, _) = self.store.checklist(&working_list(&root, env).ok()?).await.ok()?;
        let (own, _) = self.store.checklist(&ChecklistId::Own(session.clone())).await.ok()?;
        wording::unfinished(&shared, &own, &member)
    }

    /// Every item but a todo is created here.
    async fn create_item(
        &self,
        list: &ChecklistId,
        by: &Member,
        item: ItemChanges,
    ) -> Result<(ChecklistItem, Checklist), EngineError> {
        let (id, list) = self.change_checklist(list, |board| board.add(by, item)).await?;
        Ok((list.item(id).cloned().ok_or_else(|| missing(id))?, list))
    }

    /// Every item but a todo is completed here, by changes with that status.
    async fn update_item(
        &self,
        list: &ChecklistId,
        by: &Member,
        id: u64,
        changes: ItemChanges,
    ) -> Result<(ChecklistItem, Checklist), EngineError> {
        let (item, list) =
            self.change_checklist(list, |board| board.update(by, id, changes)).await?;
        Ok((list.item(id).cloned().unwrap_or(item), list))
    }

    /// An error leaves the list as it was.
    async fn change_checklist<T>(
        &self,
        id: &ChecklistId,
        change: impl FnOnce(&mut Board) -> Result<T, EngineError>,
    ) -> Result<(T, Checklist), EngineError> {
        let _lock = self.checklists.locks.lock(id.clone()).await;
        let (old, last_id) = self.store.checklist(id).await?;
        let mut board = Board { list: old.clone(), last_id };
        let outcome = change(&mut board)?;
        if board.list != old {
            board.seal(&old)?;
            self.store.save_checklist(&board.list, board.last_id).await?;
            self.checklists.tell(id);
        }
        Ok((outcome, board.list))
    }

    /// A list as the store names it.
    async fn resolve_checklist(&self, list: ChecklistId) -> Result<ChecklistId, EngineError> {
        match list {
            ChecklistId::Shared(name) => shared_list(&name),
            ChecklistId::Own(id) => Ok(ChecklistId::Own(self.session(&id).await?.session_id)),
            ChecklistId::Session(id) => {
                let (id, draft) = self.subject(Some(id), None, OnBroken::Skip).await?;
                working_list(&self.member_of(&id).await.0, &draft.env)
            }
        }
    }

    /// The root of a session's tree of agents, and who the session is in it.
    async fn member_of(&self, session: &SessionId) -> (SessionId, Member) {
        // A session that can't be read can still be deleted, and is then taken for a root.
        match self.session(session).await.ok().and_then(|session| session.agent) {
            Some(agent) => (agent.root_id.clone(), Member::of(&agent.root_id, Some(&agent.name))),
            None => (session.clone(), Member::of(session, None)),
        }
    }
}

/// The one that the task tools use.
fn working_list(root: &SessionId, env: &Env) -> Result<ChecklistId, EngineError> {
    match env.get(CHECKLIST_VARIABLE).filter(|name| !name.trim().is_empty()) {
        Some(name) => shared_list(name),
        None => Ok(ChecklistId::Own(root.clone())),
    }
}

fn shared_list(name: &str) -> Result<ChecklistId, EngineError> {
    match name.trim() {
        name if (1..=LIST_NAME_BYTES).contains(&name.len()) => Ok(ChecklistId::Shared(name.into())),
        _ => Err(EngineError::invalid(format!(
            "the name of a shared task list, as in {CHECKLIST_VARIABLE}, must have 1 to \
             {LIST_NAME_BYTES} bytes"
        ))),
    }
}

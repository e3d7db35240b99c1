//! The rules of a list of tasks: who may claim what, and what may wait for what. They are pure. After
//! an error the board may be half changed, and is thrown away.

use std::collections::BTreeSet;

use clauded_proto::{
    Checklist, ChecklistItem, ErrorCode, ItemChanges, ItemOwner, ItemStatus, SessionId, one_line,
};

use super::wording::numbers;
use crate::EngineError;
use crate::agents::messaging::LEAD;

const MOST_ITEMS: usize = 1000;
const LIST_BYTES: usize = 2 << 20;
const ITEM_BYTES: usize = 32 << 10;
const SUBJECT_CHARS: usize = 300;
const NAME_CHARS: usize = 64;

pub(super) struct Board {
    pub(super) list: Checklist,
    pub(super) last_id: u64,
}

/// Whoever changes a list.
pub(super) struct Member {
    pub(super) owner: ItemOwner,
    /// It may also act on the items of everyone else in its tree.
    leads: bool,
}

impl Member {
    pub(super) fn of(root: &SessionId, agent_name: Option<&str>) -> Self {
        let owner =
            ItemOwner { name: agent_name.unwrap_or(LEAD).into(), root_id: Some(root.clone()) };
        Self { owner, leads: agent_name.is_none() }
    }

    /// It may act on every item.
    pub(super) fn client() -> Self {
        Self { owner: ItemOwner { name: "user".into(), root_id: None }, leads: true }
    }

    pub(super) fn root(&self) -> Option<&SessionId> {
        self.owner.root_id.as_ref()
    }

    /// Todos are only for the session that wrote them, through TodoWrite, and for its user.
    pub(super) fn sees(&self, item: &ChecklistItem) -> bool {
        !item.is_todo || self.root().is_none()
    }

    fn speaks_for(&self, owner: &ItemOwner) -> bool {
        *owner == self.owner
            || (self.leads && (self.root().is_none() || owner.root_id == self.owner.root_id))
    }

    fn named(&self, name: &str) -> Result<ItemOwner, EngineError> {
        if name.contains('@') || name.chars().count() > NAME_CHARS {
            let message = format!(
                "an owner is an agent's plain name, of up to {NAME_CHARS} characters and without @"
            );
            return Err(EngineError::invalid(message));
        }
        Ok(ItemOwner { name: one_line(name, NAME_CHARS), ..self.owner.clone() })
    }
}

impl Board {
    /// Returns the new item's id.
    pub(super) fn add(&mut self, by: &Member, item: ItemChanges) -> Result<u64, EngineError> {
        if matches!(item.status, Some(ItemStatus::Completed | ItemStatus::Deleted)) {
            return Err(EngineError::invalid("a new task must be pending or in_progress"));
        }
        self.last_id += 1;
        self.list.items.push(ChecklistItem { id: self.last_id, ..Default::default() });
        let item = ItemChanges { subject: item.subject.or(Some(String::new())), ..item };
        Ok(self.update(by, self.last_id, item)?.id)
    }

    pub(super) fn update(
        &mut self,
        by: &Member,
        id: u64,
        changes: ItemChanges,
    ) -> Result<ChecklistItem, EngineError> {
        for blocker in &changes.add_blocked_by {
            self.link(by, *blocker, id)?;
        }
        for blocked in &changes.add_blocks {
            self.link(by, id, *blocked)?;
        }
        let mut item = self.item_mut(by, id)?.clone();
        if changes.status.is_some() || changes.owner.is_some() {
            (item.status, item.owner) = self.claim(by, &item, &changes)?;
        }
        if let Some(subject) = changes.subject {
            item.subject = checked_subject(&subject)?;
        }
        item.description = changes.description.unwrap_or(item.description);
        item.active_form =
            one_line(&changes.active_form.unwrap_or(item.active_form), SUBJECT_CHARS);
        item.metadata.extend(changes.metadata);
        item.metadata.retain(|_, value| !value.is_null());
        if serde_json::to_vec(&item)?.len() > ITEM_BYTES {
            let message =
                format!("a task may take {} KiB; put the details in a file", ITEM_BYTES >> 10);
            return Err(EngineError::new(ErrorCode::LimitExceeded, message));
        }
        *self.item_mut(by, id)? = item.clone();
        self.drop_where(|item| item.status == ItemStatus::Deleted);
        Ok(item)
    }

    /// A todo whose text stays keeps its id.
    pub(super) fn replace_todos(&mut self, todos: Vec<ChecklistItem>) -> Result<(), EngineError> {
        let (mut kept, mut last) = (BTreeSet::new(), 0);
        for todo in todos {
            let subject = checked_subject(&todo.subject)?;
            // Ids are the list's order, so one that has moved up is a new one.
            let is_same =
                |old: &ChecklistItem| old.is_todo && old.subject == subject && old.id > last;
            let index = self.list.items.iter().position(is_same).unwrap_or_else(|| {
                self.last_id += 1;
                let new =
                    ChecklistItem { id: self.last_id, subject, is_todo: true, ..todo.clone() };
                self.list.items.push(new);
                self.list.items.len() - 1
            });
            let item = &mut self.list.items[index];
            (item.status, item.active_form) =
                (todo.status, one_line(&todo.active_form, SUBJECT_CHARS));
            last = item.id;
            kept.insert(last);
        }
        self.drop_where(|item| item.is_todo && !kept.contains(&item.id));
        Ok(())
    }

    /// Frees the unfinished items of everyone that the member speaks for.
    pub(super) fn release_all(&mut self, member: &Member) {
        for item in self.list.items.iter_mut().filter(|item| item.is_open()) {
            if item.owner.take_if(|owner| member.speaks_for(owner)).is_some() {
                item.status = ItemStatus::Pending;
            }
        }
    }

    /// Gives the list, and what has changed in it, the next revision.
    pub(super) fn seal(&mut self, old: &Checklist) -> Result<(), EngineError> {
        // A full list must still let its items be claimed, finished and deleted.
        let text = |list: &Checklist| {
            let size = |item: &ChecklistItem| {
                item.description.len()
                    + serde_json::to_vec(&item.metadata).map_or(0, |json| json.len())
            };
            list.items.iter().map(size).sum::<usize>()
        };
        if self.list.items.len() > MOST_ITEMS || text(&self.list) > LIST_BYTES {
            let message = format!(
                "a list may hold {MOST_ITEMS} tasks with {} MiB of text; delete finished ones first",
                LIST_BYTES >> 20
            );
            return Err(EngineError::new(ErrorCode::LimitExceeded, message));
        }
        self.list.revision += 1;
        for item in self.list.items.iter_mut().filter(|item| old.item(item.id) != Some(item)) {
            item.revision = self.list.revision;
        }
        Ok(())
    }

    /// The status and owner that the item would have.
    fn claim(
        &self,
        by: &Member,
        item: &ChecklistItem,
        changes: &ItemChanges,
    ) -> Result<(ItemStatus, Option<ItemOwner>), EngineError> {
        let refuse = |cause: String| {
            EngineError::new(ErrorCode::Conflict, format!("task #{} {cause}", item.id))
        };
        let held = |holder: &ItemOwner| {
            refuse(format!("is held by {}, and must be released first", holder.label(by.root())))
        };
        let holder = item.owner.as_ref().filter(|_| item.is_open());
        if let Some(holder) = holder.filter(|holder| !by.speaks_for(holder)) {
            return Err(held(holder));
        }
        let starts = changes.status == Some(ItemStatus::InProgress);
        let taker = match changes.owner.as_deref().map(str::trim) {
            Some("") if starts => {
                return Err(EngineError::invalid("a task in progress needs an owner"));
            }
            Some("") => {
                let status = if item.is_open() { ItemStatus::Pending } else { item.status };
                return Ok((changes.status.unwrap_or(status), None));
            }
            Some(name) => by.named(name)?,
            None if starts => by.owner.clone(),
            // One that is opened again is free, as its old owner may be long gone.
            None if !item.is_open() && changes.status == Some(ItemStatus::Pending) => {
                return Ok((ItemStatus::Pending, None));
            }
            None => return Ok((changes.status.unwrap_or(item.status), item.owner.clone())),
        };

        // Only its holder may hand an item on in one step, so that no claim is ever won twice.
        if let Some(holder) = holder.filter(|holder| ![&taker, &by.owner].contains(holder)) {
            return Err(held(holder));
        }
        let is_repeat = item.owner.as_ref() == Some(&taker) && changes.status == Some(item.status);
        if !item.is_open() && changes.status != Some(ItemStatus::Pending) && !is_repeat {
            return Err(refuse("is completed; set it to pending to open it again".into()));
        }
        // A lead may hand out work that has yet to come free.
        let blockers = self.list.waits_for(item);
        if !blockers.is_empty() && (starts || taker == by.owner) {
            return Err(refuse(format!("is blocked by {}", numbers(&blockers))));
        }
        let is_busy_with = |other: &&ChecklistItem| {
            other.id != item.id && other.is_open() && other.owner.as_ref() == Some(&taker)
        };
        if let Some(other) =
            self.list.items.iter().find(is_busy_with).filter(|_| changes.only_if_idle)
        {
            return Err(refuse(format!(
                "is not claimed, as {} still holds #{}",
                taker.name, other.id
            )));
        }
        Ok((changes.status.unwrap_or(item.status), Some(taker)))
    }

    fn link(&mut self, by: &Member, blocker: u64, blocked: u64) -> Result<(), EngineError> {
        let (mut waiting, mut seen) = (vec![blocker], BTreeSet::new());
        while let Some(id) = waiting.pop() {
            if id == blocked {
                let message =
                    format!("task #{blocked} can't wait for #{blocker}, as that makes a cycle");
                return Err(EngineError::new(ErrorCode::Conflict, message));
            }
            let further = self.list.item(id).into_iter().flat_map(|item| &item.blocked_by);
            waiting.extend(further.filter(|id| seen.insert(**id)));
        }
        let add = |ids: &mut Vec<u64>, id| {
            if let Err(place) = ids.binary_search(&id) {
                ids.insert(place, id);
            }
        };
        add(&mut self.item_mut(by, blocker)?.blocks, blocked);
        add(&mut self.item_mut(by, blocked)?.blocked_by, blocker);
        Ok(())
    }

    fn drop_where(&mut self, goes: impl Fn(&ChecklistItem) -> bool) {
        let gone = self.list.items.extract_if(.., |item| goes(item)).map(|item| item.id);
        let gone: BTreeSet<_> = gone.collect();
        for item in &mut self.list.items {
            item.blocks.retain(|id| !gone.contains(id));
            item.blocked_by.retain(|id| !gone.contains(id));
        }
    }

    fn item_mut(&mut self, by: &Member, id: u64) -> Result<&mut ChecklistItem, EngineError> {
        let found = self.list.items.iter_mut().find(|item| item.id == id && by.sees(item));
        found.ok_or_else(|| missing(id))
    }
}

pub(super) fn missing(id: u64) -> EngineError {
    EngineError::new(ErrorCode::NotFound, format!("the list has no task #{id}"))
}

fn checked_subject(subject: &str) -> Result<String, EngineError> {
    match subject.trim().chars().count() {
        1..=SUBJECT_CHARS => Ok(one_line(subject, SUBJECT_CHARS)),
        _ => Err(EngineError::invalid(format!(
            "a task needs a subject of 1 to {SUBJECT_CHARS} characters"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use clauded_proto::ChecklistId;
    use serde_json::{Value, json};

    use super::*;

    /// Each step is who acts, on which of two tasks, how, and a part of the error or "".
    #[track_caller]
    fn check(steps: &[(&str, u64, Value, &str)]) -> Board {
        let list =
            Checklist { list: ChecklistId::Shared("x".into()), revision: 0, items: Vec::new() };
        let mut board = Board { list, last_id: 0 };
        for _ in 0..2 {
            let item = ItemChanges { subject: Some("x".into()), ..Default::default() };
            board.add(&Member::client(), item).unwrap();
        }
        for (who, id, changes, expected) in steps {
            let before = board.list.clone();
            let outcome =
                board.update(&member(who), *id, serde_json::from_value(changes.clone()).unwrap());
            let error = outcome.err().map(|error| error.to_string()).unwrap_or_default();
            assert!(
                error.contains(expected) && error.is_empty() == expected.is_empty(),
                "{changes}: {error}"
            );
            if !error.is_empty() {
                board.list = before;
            }
        }
        board
    }

    fn member(who: &str) -> Member {
        match who {
            "lead" => Member::of(&"root".into(), None),
            "stranger" => Member::of(&"other".into(), None),
            name => Member::of(&"root".into(), Some(name)),
        }
    }

    fn status(status: &str) -> Value {
        json!({ "status": status })
    }

    #[test]
    fn only_a_holder_or_its_lead_acts_on_a_claim() {
        check(&[
            ("lead", 1, json!({ "owner": "tester" }), ""),
            ("writer", 1, status("in_progress"), "held by tester,"),
            ("writer", 1, status("completed"), "held by tester,"),
            ("stranger", 1, json!({ "owner": "" }), "held by tester@root"),
            ("lead", 1, status("in_progress"), "held by tester,"),
            ("tester", 1, status("in_progress"), ""),
            ("tester", 1, status("in_progress"), ""),
            ("tester", 1, json!({ "owner": "team-lead" }), ""),
            ("tester", 1, status("deleted"), "held by team-lead,"),
            ("lead", 1, json!({ "owner": "writer" }), ""),
            ("lead", 1, status("completed"), ""),
            ("tester", 1, status("in_progress"), "is completed"),
            ("tester", 1, status("pending"), ""),
            ("tester", 1, status("in_progress"), ""),
        ]);
    }

    #[test]
    fn a_blocked_task_can_be_handed_out_but_not_taken() {
        check(&[
            ("lead", 1, json!({ "addBlocks": [2] }), ""),
            ("tester", 2, json!({ "owner": "tester" }), "blocked by #1"),
            ("lead", 2, json!({ "owner": "tester" }), ""),
            ("tester", 2, status("in_progress"), "blocked by #1"),
            ("tester", 1, json!({ "status": "in_progress", "onlyIfIdle": true }), "still holds #2"),
            ("lead", 1, status("completed"), ""),
            ("tester", 2, status("in_progress"), ""),
        ]);
    }

    #[test]
    fn an_agent_releases_its_own_and_a_root_its_whole_trees() {
        let start = status("in_progress");
        let mut board = check(&[("tester", 1, start.clone(), ""), ("writer", 2, start, "")]);
        for (who, expected) in
            [("stranger", [true, true]), ("tester", [false, true]), ("lead", [false, false])]
        {
            board.release_all(&member(who));
            let is_held =
                |item: &ChecklistItem| item.owner.is_some() || item.status != ItemStatus::Pending;
            assert_eq!(board.list.items.iter().map(is_held).collect::<Vec<_>>(), expected, "{who}");
        }
    }
}

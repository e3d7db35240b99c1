//! TaskCreate, TaskGet, TaskList, TaskUpdate and TodoWrite.

use std::sync::Arc;

use async_trait::async_trait;
use clauded_policy::Access;
use clauded_proto::{Checklist, ChecklistId, ChecklistItem, HookEvent, ItemChanges, ItemStatus};
use clauded_tools::{Arguments, Call, Control, Nature, ToolContext, ToolError, ToolOutput};
use serde_json::{Value, json};

use super::board::{Member, missing};
use super::hooked::consult_hooks;
use super::wording::{in_full, line, numbers, shown, status_name};
use super::working_list;
use crate::Engine;
use crate::own_tools::Prepared;

struct ChecklistCall {
    engine: Arc<Engine>,
    context: ToolContext,
    action: Action,
}

enum Action {
    Create(ItemChanges),
    Get(u64),
    List,
    Update(u64, ItemChanges),
    Todos(Vec<ChecklistItem>),
}

pub(crate) fn prepare_create(
    input: &Arguments,
    context: ToolContext,
    engine: Arc<Engine>,
) -> Prepared {
    input.non_empty_string("subject")?;
    Ok(Box::new(ChecklistCall { engine, context, action: Action::Create(changes(input)?) }))
}

pub(crate) fn prepare_get(
    input: &Arguments,
    context: ToolContext,
    engine: Arc<Engine>,
) -> Prepared {
    Ok(Box::new(ChecklistCall { engine, context, action: Action::Get(task_id(input)?) }))
}

pub(crate) fn prepare_list(_: &Arguments, context: ToolContext, engine: Arc<Engine>) -> Prepared {
    Ok(Box::new(ChecklistCall { engine, context, action: Action::List }))
}

pub(crate) fn prepare_update(
    input: &Arguments,
    context: ToolContext,
    engine: Arc<Engine>,
) -> Prepared {
    let action = Action::Update(task_id(input)?, changes(input)?);
    Ok(Box::new(ChecklistCall { engine, context, action }))
}

pub(crate) fn prepare_todos(
    input: &Arguments,
    context: ToolContext,
    engine: Arc<Engine>,
) -> Prepared {
    // A forgotten parameter must not empty the list.
    input.value("todos").ok_or_else(|| input.expected("todos", "the whole list"))?;
    let todo = |todo: &Arguments| {
        let status = status(todo).ok().flatten().filter(|status| *status != ItemStatus::Deleted);
        Ok(ChecklistItem {
            subject: todo.non_empty_string("content")?.into(),
            active_form: todo.optional_string("activeForm")?.unwrap_or_default().into(),
            status: status
                .ok_or_else(|| todo.expected("status", "pending, in_progress or completed"))?,
            ..Default::default()
        })
    };
    let todos = input.objects("todos")?.iter().map(todo).collect::<Result<_, ToolError>>()?;
    Ok(Box::new(ChecklistCall { engine, context, action: Action::Todos(todos) }))
}

#[async_trait]
impl Call for ChecklistCall {
    fn access(&self) -> Access {
        Access::Session
    }

    fn summary(&self) -> String {
        match &self.action {
            Action::Create(item) => item.subject.clone().unwrap_or_default(),
            Action::Update(id, ItemChanges { status: Some(status), .. }) => {
                format!("#{id} {}", status_name(*status))
            }
            Action::Get(id) | Action::Update(id, _) => format!("#{id}"),
            Action::List | Action::Todos(_) => String::new(),
        }
    }

    fn nature(&self) -> Nature {
        let read_only = matches!(self.action, Action::Get(_) | Action::List);
        Nature { read_only, parallel_safe: read_only, destructive: false }
    }

    async fn run(self: Box<Self>, control: Control) -> Result<ToolOutput, ToolError> {
        let Self { engine, context, action } = *self;
        let me = &Member::of(&context.root_id, context.agent_name.as_deref());
        let id = &match action {
            Action::Todos(_) => ChecklistId::Own(context.session_id.clone()),
            _ => working_list(&context.root_id, &context.env)?,
        };
        let mut fields = Value::Null;
        let (text, detail) = match action {
            Action::Create(item) => {
                let (item, _) = engine.create_item(id, me, item).await?;
                // The hook gets the task's id, which it has only once it is on the list.
                let asked =
                    consult_hooks(&engine, HookEvent::TaskCreated, &item, (&context, &control));
                if let Err(objection) = asked.await {
                    let undo =
                        ItemChanges { status: Some(ItemStatus::Deleted), ..Default::default() };
                    engine.update_item(id, me, item.id, undo).await?;
                    return Err(objection);
                }
                (format!("Created task #{}.", item.id), None)
            }
            Action::Get(item) => {
                let list = engine.checklist(id.clone()).await?;
                let found = list.item(item).filter(|item| me.sees(item));
                let found = found.ok_or_else(|| missing(item))?;
                fields = json!({ "task": for_programs(found, &found.blocked_by, me) });
                fields["task"]["description"] = json!(found.description);
                (in_full(&list, found, me), None)
            }
            Action::List => {
                let list = engine.checklist(id.clone()).await?;
                let items = list.items.iter().filter(|item| me.sees(item));
                let tasks = items.clone().map(|it| for_programs(it, &list.waits_for(it), me));
                fields = json!({ "tasks": tasks.collect::<Vec<_>>() });
                match items.map(|item| line(&list, item, me)).collect::<Vec<_>>().join("\n") {
                    text if text.is_empty() => ("There are no tasks.".into(), None),
                    text => (text, Some(shown(&list, false, None, me))),
                }
            }
            Action::Update(item, changes) => {
                let is_progress = changes.status.is_some();
                if changes.status == Some(ItemStatus::Completed)
                    && let list = engine.checklist(id.clone()).await?
                    && let Some(item) = list.item(item).filter(|it| me.sees(it) && it.is_open())
                {
                    consult_hooks(&engine, HookEvent::TaskCompleted, item, (&context, &control))
                        .await?;
                }
                let (item, list) = engine.update_item(id, me, item, changes).await?;
                let text = format!("{}{}", line(&list, &item, me), freed(&list, &item));
                (text, is_progress.then(|| shown(&list, false, Some(item.id), me)))
            }
            Action::Todos(todos) => {
                let earlier = engine.checklist(id.clone()).await?.items;
                let earlier = earlier.iter().filter(|it| it.is_todo).map(|it| {
                    json!({ "content": it.subject, "status": it.status, "activeForm": it.active_form })
                });
                fields = json!({ "oldTodos": earlier.collect::<Vec<_>>() });
                let ((), list) =
                    engine.change_checklist(id, |board| board.replace_todos(todos)).await?;
                ("Your checklist is saved.".into(), Some(shown(&list, true, None, me)))
            }
        };
        Ok(ToolOutput { text, detail, fields, ..Default::default() })
    }
}

fn for_programs(item: &ChecklistItem, blockers: &[u64], reader: &Member) -> Value {
    let ids = |ids: &[u64]| ids.iter().map(u64::to_string).collect::<Vec<_>>();
    let mut task = json!({
        "id": item.id.to_string(),
        "subject": item.subject,
        "status": item.status,
        "blocks": ids(&item.blocks),
        "blockedBy": ids(blockers),
    });
    if let Some(owner) = &item.owner {
        task["owner"] = json!(owner.label(reader.root()));
    }
    task
}

/// Names the tasks that waited only for this one, if it is finished.
fn freed(list: &Checklist, item: &ChecklistItem) -> String {
    let is_free = |id: &u64| {
        list.item(*id).is_some_and(|next| next.is_open() && list.waits_for(next).is_empty())
    };
    match item.blocks.iter().copied().filter(is_free).collect::<Vec<_>>() {
        ids if ids.is_empty() => String::new(),
        ids => format!("\nNo longer blocked: {}", numbers(&ids)),
    }
}

/// A parameter that the tool does not have is absent.
fn changes(input: &Arguments) -> Result<ItemChanges, ToolError> {
    let text = |name| input.value(name).map(|_| input.string(name).map(str::to_owned)).transpose();
    let ids = |name| {
        let ids = input
            .value(name)
            .map_or(Some(Vec::new()), |ids| ids.as_array()?.iter().map(id_in).collect());
        ids.ok_or_else(|| input.expected(name, "an array of task ids"))
    };
    let metadata = input.value("metadata").map(|metadata| {
        metadata.as_object().cloned().ok_or_else(|| input.expected("metadata", "an object"))
    });
    Ok(ItemChanges {
        subject: text("subject")?,
        description: text("description")?,
        active_form: text("activeForm")?,
        status: status(input)?,
        owner: text("owner")?,
        only_if_idle: input.flag("onlyIfIdle", false)?,
        metadata: metadata.transpose()?.unwrap_or_default(),
        add_blocks: ids("addBlocks")?,
        add_blocked_by: ids("addBlockedBy")?,
    })
}

fn status(input: &Arguments) -> Result<Option<ItemStatus>, ToolError> {
    let status = input.value("status").map(|status| serde_json::from_value(status.clone()));
    status
        .transpose()
        .map_err(|_| input.expected("status", "pending, in_progress, completed or deleted"))
}

fn task_id(input: &Arguments) -> Result<u64, ToolError> {
    let id = input.value("taskId").and_then(id_in);
    id.ok_or_else(|| input.expected("taskId", "the id of a task, as TaskList shows them"))
}

fn id_in(value: &Value) -> Option<u64> {
    value.as_u64().or_else(|| value.as_str()?.trim().trim_start_matches('#').parse().ok())
}

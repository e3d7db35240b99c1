//! What the editor shows beside the transcript: the title, options, usage, plan and commands.

use agent_client_protocol::v1::Responder;
use agent_client_protocol::v1::schema::{self as acp, SessionUpdate};
use clauded_proto::{
    ApiClient, Checklist, ChecklistId, ChecklistParams, CommandInfo, Effort, Event, EventBody,
    ItemStatus, PermissionMode, Session, SettingsParams, ToolDetail, ToolResult,
};
use futures_util::{StreamExt, future};
use serde_json::json;

use super::Follower;
use crate::acp::editor::{refusal, respond};

/// What the editor was last told, so that only changes are sent.
#[derive(Default)]
pub(super) struct Shown {
    title: String,
    options: (PermissionMode, String, Option<Effort>),
    usage: Option<(u64, u64, Option<f64>)>,
    commands: Vec<CommandInfo>,
    /// With its revision.
    list: Option<(ChecklistId, u64)>,
    plan: Vec<acp::PlanEntry>,
}

impl Shown {
    /// Returns whether they have changed.
    pub(super) fn take_options(&mut self, session: &Session) -> bool {
        changes(&mut self.options, (session.permission_mode, session.model.clone(), session.effort))
    }
}

impl Follower {
    pub(super) async fn choose(&mut self, id: &str, value: &str, responder: Responder) {
        let updated = match self.options.change(&self.session, id, value) {
            Ok(params) => self.connection.session_update(params).await.map_err(refusal),
            Err(error) => Err(error),
        };
        let response = updated.map(|session| {
            // The next choice may come before this one's event.
            self.session.model.clone_from(&session.model);
            match responder.method() {
                "session/set_mode" => json!(acp::SetSessionModeResponse::new()),
                _ => json!(acp::SetSessionConfigOptionResponse::new(self.options.all(&session))),
            }
        });
        respond(responder, response);
    }

    pub(super) async fn show_state(&mut self, event: &Event) {
        self.show_changes().await;
        // The list's own subscription might bring this only after the turn's end.
        if let EventBody::ToolCompleted(ToolResult {
            detail: Some(ToolDetail::Checklist { .. }),
            ..
        }) = &event.body
        {
            self.fetch_plan().await;
        }
    }

    pub(super) async fn show_changes(&mut self) {
        let (mode, model, _) = self.shown.options.clone();
        if model != self.session.model && self.options.model(&self.session.model).is_none() {
            self.fetch_models().await;
        }
        let (thread, session, shown) = (&self.thread, &self.session, &mut self.shown);
        if mode != session.permission_mode {
            let update = acp::CurrentModeUpdate::new(self.options.modes(session).current_mode_id);
            thread.update(SessionUpdate::CurrentModeUpdate(update));
        }
        if shown.take_options(session) {
            let update = acp::ConfigOptionUpdate::new(self.options.all(session));
            thread.update(SessionUpdate::ConfigOptionUpdate(update));
        }
        if changes(&mut shown.title, session.title.clone()) {
            let update = acp::SessionInfoUpdate::new().title(session.title.clone());
            thread.update(SessionUpdate::SessionInfoUpdate(update.updated_at(updated_at(session))));
        }
        let usage @ (used, size, usd) =
            (session.context_tokens, session.context_window, session.usage.cost_usd);
        if size > 0 && changes(&mut shown.usage, Some(usage)) {
            let cost = usd.map(|usd| acp::Cost::new(usd, "USD"));
            thread.update(SessionUpdate::UsageUpdate(acp::UsageUpdate::new(used, size).cost(cost)));
        }
    }

    /// A failure here, as of settings that can't be read, is for the next prompt to report.
    pub(super) async fn fetch_models(&mut self) {
        if let Ok(setup) = self.connection.chat_setup(self.subject()).await {
            self.options.models = setup.models;
        }
    }

    pub(super) async fn show_commands(&mut self) {
        let Ok(list) = self.connection.command_list(self.subject()).await else { return };
        if !changes(&mut self.shown.commands, list.commands) {
            return;
        }
        let commands =
            self.shown.commands.iter().map(|CommandInfo { name, argument_hint, description }| {
                let hint = (!argument_hint.is_empty())
                    .then(|| acp::UnstructuredCommandInput::new(argument_hint));
                acp::AvailableCommand::new(name, description)
                    .input(hint.map(acp::AvailableCommandInput::Unstructured))
            });
        let update = acp::AvailableCommandsUpdate::new(commands.collect());
        self.thread.update(SessionUpdate::AvailableCommandsUpdate(update));
    }

    /// For the changes that agents, other sessions and other clients make.
    pub(super) fn follow_checklist(&mut self) {
        let list = ChecklistId::Session(self.thread.id.clone());
        let states = self.connection.without_deadline().checklist_states(list);
        self.checklists = states.filter_map(|state| future::ready(state.ok())).fuse().boxed();
    }

    pub(super) async fn fetch_plan(&mut self) {
        let params = ChecklistParams { list: ChecklistId::Session(self.thread.id.clone()) };
        let Ok(list) = self.connection.checklist_list(params).await else { return };
        if self.shown.list.as_ref().is_some_and(|(known, _)| *known != list.list) {
            self.follow_checklist();
        }
        self.show_plan(&list);
    }

    pub(super) fn show_plan(&mut self, list: &Checklist) {
        let shown = &mut self.shown;
        if shown
            .list
            .as_ref()
            .is_some_and(|(id, revision)| *id == list.list && *revision >= list.revision)
        {
            return;
        }
        shown.list = Some((list.list.clone(), list.revision));
        let entries = list.items.iter().map(|item| {
            let status = match item.status {
                ItemStatus::Pending => acp::PlanEntryStatus::Pending,
                ItemStatus::InProgress => acp::PlanEntryStatus::InProgress,
                ItemStatus::Completed | ItemStatus::Deleted => acp::PlanEntryStatus::Completed,
            };
            acp::PlanEntry::new(&item.subject, acp::PlanEntryPriority::Medium, status)
        });
        if changes(&mut shown.plan, entries.collect()) {
            self.thread.update(SessionUpdate::Plan(acp::Plan::new(shown.plan.clone())));
        }
    }

    fn subject(&self) -> SettingsParams {
        SettingsParams { session_id: Some(self.thread.id.clone()), new_session: None }
    }
}

pub(in crate::acp) fn updated_at(session: &Session) -> String {
    jiff::Timestamp::from_millisecond(session.updated_at_ms).unwrap_or_default().to_string()
}

fn changes<T: PartialEq>(known: &mut T, now: T) -> bool {
    std::mem::replace(known, now) != *known
}

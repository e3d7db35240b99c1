//! What can be sent to the editor: updates, choices, forms, and errors.

use std::cell::Cell;
use std::rc::Rc;

use agent_client_protocol::v1::{ConnectionTo, Responder, schema as acp};
use agent_client_protocol::{Client, Error as RpcError, ErrorCode as RpcCode};
use clauded_proto::{ErrorCode, SessionId};
use serde::Serialize;

use super::notes;
use super::paths::Paths;
use super::stdio::Backlog;
use crate::error::Error;

pub(super) type Outcome<T> = Result<T, RpcError>;

#[derive(Clone)]
pub(super) struct Editor {
    link: ConnectionTo<Client>,
    backlog: Backlog,
    pub abilities: Rc<Cell<Abilities>>,
}

/// What the editor said that it can show.
#[derive(Clone, Copy, Default)]
pub(super) struct Abilities {
    pub notices: bool,
    pub forms: bool,
    pub pages: bool,
}

/// The editor's view of one session.
#[derive(Clone)]
pub(super) struct Thread {
    editor: Editor,
    pub id: SessionId,
    pub paths: Paths,
}

/// The call in the editor's transcript at which a choice is shown.
pub(super) struct Card {
    thread: Thread,
    call: acp::ToolCall,
    /// No call of the model stands behind it, so it ends when it is dropped.
    is_own: bool,
}

/// One of a card's buttons, and what it stands for.
pub(super) type Choice<T> = (acp::PermissionOption, T);

impl Editor {
    pub(super) fn new(link: ConnectionTo<Client>, backlog: Backlog) -> Self {
        Self { link, backlog, abilities: Rc::default() }
    }

    pub(super) fn thread(&self, id: SessionId) -> Thread {
        Thread { editor: self.clone(), id, paths: Paths::default() }
    }
}

impl Abilities {
    pub(super) fn of(capabilities: &acp::ClientCapabilities) -> Self {
        let elicitation = capabilities.elicitation.as_ref();
        Self {
            notices: capabilities.session.as_ref().is_some_and(|it| it.notices.is_some()),
            forms: elicitation.is_some_and(|it| it.form.is_some()),
            pages: elicitation.is_some_and(|it| it.url.is_some()),
        }
    }
}

impl Thread {
    pub(super) fn abilities(&self) -> Abilities {
        self.editor.abilities.get()
    }

    /// Whoever sends many waits for [`room`](Self::room) in between.
    pub(super) fn update(&self, mut update: acp::SessionUpdate) {
        match &mut update {
            acp::SessionUpdate::ToolCall(call) => {
                self.paths.localise(&mut call.locations, &mut call.content);
            }
            acp::SessionUpdate::ToolCallUpdate(acp::ToolCallUpdate { fields, .. }) => {
                self.paths.localise(
                    fields.locations.as_deref_mut().unwrap_or_default(),
                    fields.content.as_deref_mut().unwrap_or_default(),
                );
            }
            _ => {}
        }
        self.editor.backlog.add();
        let notification = acp::SessionNotification::new(self.id.to_string(), update);
        // This fails only once the editor has gone, which ends the process.
        let _ = self.editor.link.send_notification(notification);
    }

    pub(super) async fn room(&self) {
        self.editor.backlog.room().await;
    }

    pub(super) fn warn(&self, text: &str) {
        self.update(notes::warning(text, self.abilities().notices));
    }

    pub(super) fn card_at(&self, call: acp::ToolCall) -> Card {
        Card { thread: self.clone(), call, is_own: false }
    }

    pub(super) fn new_card(&self, title: &str) -> Card {
        let call = notes::call(title);
        self.update(acp::SessionUpdate::ToolCall(call.clone()));
        Card { thread: self.clone(), call, is_own: true }
    }
}

/// Dropping one of these futures withdraws its request.
impl Card {
    /// `None` if the editor took the question away unanswered.
    pub(super) async fn choose<T>(
        &self,
        content: Vec<acp::ToolCallContent>,
        choices: Vec<Choice<T>>,
    ) -> Outcome<Option<T>> {
        let mut call = self.call.clone().content(content);
        self.thread.paths.localise(&mut call.locations, &mut call.content);
        let request = acp::RequestPermissionRequest::new(
            self.thread.id.to_string(),
            call.into(),
            choices.iter().map(|(option, _)| option.clone()).collect(),
        );
        let response = self.thread.editor.link.send_request(request).block_task().await?;
        let acp::RequestPermissionOutcome::Selected(selected) = response.outcome else {
            return Ok(None);
        };
        let chosen = choices.into_iter().find(|(option, _)| option.option_id == selected.option_id);
        chosen
            .map(|(_, meaning)| Some(meaning))
            .ok_or_else(|| invalid("it chose no offered option"))
    }

    pub(super) fn scope(&self) -> acp::ElicitationSessionScope {
        acp::ElicitationSessionScope::new(self.thread.id.to_string())
            .tool_call_id(self.call.tool_call_id.clone())
    }

    pub(super) async fn elicit(
        &self,
        mode: acp::ElicitationMode,
        message: String,
    ) -> Outcome<acp::ElicitationAction> {
        let request = acp::CreateElicitationRequest::new(mode, message);
        Ok(self.thread.editor.link.send_request(request).block_task().await?.action)
    }
}

impl Drop for Card {
    fn drop(&mut self) {
        if self.is_own {
            self.thread.update(notes::ended(self.call.tool_call_id.clone()));
        }
    }
}

pub(super) fn choice<T>(
    id: impl Into<String>,
    label: impl Into<String>,
    kind: acp::PermissionOptionKind,
    meaning: T,
) -> Choice<T> {
    (acp::PermissionOption::new(id.into(), label, kind), meaning)
}

pub(super) fn respond(responder: Responder, outcome: Outcome<impl Serialize>) {
    // As for updates, a failure means that the editor has gone.
    let _ = responder.respond_with_result(outcome.and_then(|it| Ok(serde_json::to_value(it)?)));
}

pub(super) fn refuse(responder: Responder, error: RpcError) {
    respond(responder, Err::<(), _>(error));
}

pub(super) fn invalid(message: impl Into<String>) -> RpcError {
    RpcError::new(RpcCode::INVALID_PARAMS, message)
}

pub(super) fn failed(message: impl Into<String>) -> RpcError {
    RpcError::new(RpcCode::INTERNAL_ERROR, message)
}

/// Editors answer this one by offering the ways to sign in.
pub(super) fn key_wanted(message: impl Into<String>) -> RpcError {
    RpcError::new(RpcCode::AUTH_REQUIRED, message)
}

/// With the daemon's own words, which name the way out.
pub(super) fn refusal(error: impl Into<Error>) -> RpcError {
    let error = error.into();
    let code = if let Error::Connection(error) = &error { error.code() } else { None };
    let message = error.to_string();
    match code {
        Some(ErrorCode::MissingKey) => key_wanted(message),
        Some(ErrorCode::NotFound) => RpcError::new(RpcCode::RESOURCE_NOT_FOUND, message),
        Some(
            ErrorCode::InvalidParams
            | ErrorCode::InvalidCursor
            | ErrorCode::LimitExceeded
            | ErrorCode::MissingDirectory,
        ) => invalid(message),
        _ => failed(message),
    }
}

//! The daemon's questions to the host: approvals, hooks, and messages for its own MCP servers.

use std::path::PathBuf;

use clauded_proto::{
    AnswerParams, ApiClient, ApprovalId, ApprovalRequest, Callback, CallbackAnswer,
    CallbackAnswerParams, Decision, ErrorCode, Event, EventBody, Layer, McpCallParams,
    PermissionMode, Remember, UpdateParams, permission_updates,
};
use futures_util::FutureExt;
use serde::Deserialize;
use serde_json::{Value, json};

use super::run::{Done, Run, until_heard};
use super::wire::read;
use crate::args::Approver;
use crate::error::{Error, Result};
use crate::output;

/// What the SDKs call a sandboxed command's request for a host.
const NETWORK_TOOL: &str = "SandboxNetworkAccess";

pub(super) enum Asked {
    Hook,
    Mcp,
    Approval(Box<ApprovalRequest>),
}

#[derive(Deserialize)]
#[serde(tag = "behavior", rename_all = "camelCase", rename_all_fields = "camelCase")]
enum Permission {
    Allow {
        updated_input: Option<Value>,
        updated_permissions: Option<Vec<Update>>,
    },
    Deny {
        message: Option<String>,
        #[serde(default)]
        interrupt: bool,
    },
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
enum Update {
    AddRules { rules: Vec<Rule>, behavior: String, destination: Option<String> },
    SetMode { mode: PermissionMode },
    AddDirectories { directories: Vec<PathBuf> },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Rule {
    tool_name: String,
    rule_content: Option<String>,
}

impl Run<'_> {
    /// Puts to the host what an event asks, or takes it back.
    pub(super) async fn pass_on(&mut self, event: &Event) -> Result<()> {
        let own = self.wishes.shape.client.as_ref().map(|client| &client.client_id);
        match &event.body {
            EventBody::CallbackRequested { callback_id, client_id, callback }
                if own == Some(client_id) =>
            {
                let (asked, request) = callback_request(callback);
                self.ask_host(callback_id.as_str(), asked, request).await?;
            }
            EventBody::ApprovalRequested { approval_id, request } => {
                self.ask_approver(approval_id.clone(), request.clone()).await?;
            }
            EventBody::CallbackWithdrawn { callback_id } => self.withdraw(callback_id.as_str()),
            EventBody::ApprovalResolved(outcome) => self.withdraw(outcome.approval_id.as_str()),
            _ => {}
        }
        Ok(())
    }

    pub(super) async fn ask_approver(
        &mut self,
        id: ApprovalId,
        asked: ApprovalRequest,
    ) -> Result<()> {
        let mut request = approval_request(&asked);
        match self.args.headless.approver() {
            // What another client's turn asks stays for a person, unless a program stands for one.
            Some(Approver::Host) if self.is_following || self.wire.is_listening() => {
                self.ask_host(id.as_str(), Asked::Approval(asked.into()), request).await?;
            }
            Some(Approver::Tool(tool)) if self.is_following => {
                let input = json!({
                    "tool_name": request["tool_name"].take(),
                    "input": request["input"].take(),
                    "tool_use_id": asked.call_id,
                });
                let (connection, is_a_form) =
                    (self.connection.clone(), asked.elicitation.is_some());
                let params = McpCallParams {
                    session_id: self.id().session_id,
                    tool: tool.clone(),
                    input,
                    terms: None,
                    only_if_allowed: false,
                };
                self.asked.insert(id.to_string(), Asked::Approval(asked.into()));
                let call = async move {
                    if is_a_form {
                        return Ok(json!({ "action": "decline" }));
                    }
                    let output = connection.mcp_call(params).await.map_err(|it| it.to_string())?;
                    serde_json::from_str(&output.text)
                        .ok()
                        .filter(|_| !output.is_error)
                        .ok_or(output.text)
                };
                self.jobs.push(
                    call.map(move |outcome| Done::Answered(id.to_string(), outcome)).boxed_local(),
                );
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) async fn take_answer(
        &mut self,
        id: &str,
        outcome: std::result::Result<Value, String>,
    ) -> Result<()> {
        let answer = match (self.asked.remove(id), outcome) {
            (None, _) => return Ok(()),
            (Some(Asked::Approval(asked)), outcome) => {
                let answered = match outcome {
                    Ok(response) => self.answer_approval(id, &asked, &response).await,
                    Err(cause) => Err(Error::BadMessage(cause)),
                };
                let Err(error) = answered else { return Ok(()) };
                return self.give_up(id, Asked::Approval(asked), &error.to_string()).await;
            }
            (Some(Asked::Hook), Ok(Value::Null)) => CallbackAnswer::Result(json!({})),
            (Some(Asked::Hook), Ok(output)) => CallbackAnswer::Result(output),
            (Some(Asked::Mcp), Ok(response)) => {
                CallbackAnswer::Result(response["mcp_response"].clone())
            }
            (Some(_), Err(cause)) => CallbackAnswer::Error(cause),
        };
        self.answer_callback(id, answer).await
    }

    /// No answer can come any more.
    pub(super) async fn end_input(&mut self) -> Result<()> {
        self.wire.stop_listening();
        let asks_host = self.args.headless.approver() == Some(&Approver::Host);
        let is_hosts =
            |_: &String, asked: &mut Asked| asks_host || !matches!(asked, Asked::Approval(_));
        for (id, asked) in self.asked.extract_if(is_hosts).collect::<Vec<_>>() {
            if self.is_following || !matches!(asked, Asked::Approval(_)) {
                self.give_up(&id, asked, "the program that was to answer has closed its end")
                    .await?;
            }
        }
        Ok(())
    }

    async fn ask_host(&mut self, id: &str, asked: Asked, request: Value) -> Result<()> {
        if let Err(cause) = self.wire.request(id, request) {
            return self.give_up(id, asked, cause).await;
        }
        self.asked.insert(id.to_owned(), asked);
        Ok(())
    }

    fn withdraw(&mut self, id: &str) {
        if self.asked.remove(id).is_some() && self.wire.is_listening() {
            self.wire.push(json!({ "type": "control_cancel_request", "request_id": id }));
        }
    }

    async fn give_up(&mut self, id: &str, asked: Asked, cause: &str) -> Result<()> {
        let Asked::Approval(asked) = asked else {
            return self.answer_callback(id, CallbackAnswer::Unreachable(cause.to_owned())).await;
        };
        output::note(format!("no usable answer came about {}: {cause}", asked.tool_name));
        let note = Some(format!("No usable answer came: {}", clauded_proto::one_line(cause, 500)));
        self.send_answer(AnswerParams { note, ..AnswerParams::new(id.into(), Decision::Deny) })
            .await
    }

    async fn answer_approval(
        &mut self,
        id: &str,
        asked: &ApprovalRequest,
        response: &Value,
    ) -> Result<()> {
        let mut answer = AnswerParams::new(id.into(), Decision::Deny);
        if asked.elicitation.is_some() {
            if response["action"] == "accept" {
                let answers = asked.form_answers(&response["content"]);
                (answer.decision, answer.answers) = (Decision::Allow, Some(answers));
            }
            return self.send_answer(answer).await;
        }
        let (input, updates) = match read(response)? {
            // The call is closed with its turn, and no further request is made.
            Permission::Deny { interrupt: true, .. } if self.is_following => {
                return self.interrupt().await;
            }
            Permission::Deny { message, .. } => {
                return self.send_answer(AnswerParams { note: message, ..answer }).await;
            }
            Permission::Allow { updated_input, updated_permissions } => {
                (updated_input, updated_permissions)
            }
        };
        answer.decision = Decision::Allow;
        match input {
            Some(input) if !asked.questions.is_empty() => {
                let given = asked.questions.iter().map(|it| &input["answers"][&it.question]);
                answer.answers = Some(asked.answers(given));
            }
            Some(input) if asked.plan.is_some() => {
                answer.plan = input["plan"]
                    .as_str()
                    .filter(|it| asked.plan.as_deref() != Some(it))
                    .map(str::to_owned);
            }
            input if asked.host.is_none() => answer.input = input.map(Box::new),
            _ => {}
        }
        for update in updates.into_iter().flatten() {
            self.update_permissions(update, asked, &mut answer).await?;
        }
        self.send_answer(answer).await
    }

    async fn update_permissions(
        &mut self,
        update: Update,
        asked: &ApprovalRequest,
        answer: &mut AnswerParams,
    ) -> Result<()> {
        match update {
            Update::AddRules { behavior, .. } if behavior != "allow" => {
                return Err(Error::BadMessage(
                    "updatedPermissions can add only allow rules".into(),
                ));
            }
            Update::AddRules { rules, .. } if rules.is_empty() => {}
            Update::AddRules { rules, destination, .. } => {
                let scope = match destination.as_deref() {
                    Some("userSettings") => Layer::User,
                    Some("projectSettings") => Layer::Project,
                    Some("localSettings") => Layer::Local,
                    _ => Layer::Session,
                };
                let remember = answer.remember.get_or_insert(Remember { rules: Vec::new(), scope });
                // An answer saves to one place, and the stronger layer is the narrower.
                remember.scope = remember.scope.max(scope);
                remember.rules.extend(rules.into_iter().map(|Rule { tool_name, rule_content }| {
                    rule_content
                        .map_or(tool_name.clone(), |content| format!("{tool_name}({content})"))
                }));
            }
            Update::SetMode { mode } if asked.plan.is_some() => {
                self.prepare_mode(mode).await?;
                (answer.permission_mode, answer.client_id) = (Some(mode), self.client_id());
            }
            Update::SetMode { mode } => self.set_mode(mode).await?,
            Update::AddDirectories { directories } => {
                let additional_directories = Some(directories);
                self.update(|unchanged| UpdateParams { additional_directories, ..unchanged })
                    .await?;
            }
        }
        Ok(())
    }

    async fn send_answer(&self, answer: AnswerParams) -> Result<()> {
        unless_answered(until_heard(|| self.connection.approval_answer(answer.clone())).await)
    }

    async fn answer_callback(&self, id: &str, answer: CallbackAnswer) -> Result<()> {
        let params = CallbackAnswerParams { callback_id: id.into(), answer };
        unless_answered(self.connection.callback_answer(params).await)
    }
}

/// Another client may have been quicker, or the turn may have ended.
fn unless_answered<T>(outcome: std::result::Result<T, clauded_connection::Error>) -> Result<()> {
    match outcome {
        Err(error) if error.code() != Some(ErrorCode::AlreadyAnswered) => Err(error.into()),
        _ => Ok(()),
    }
}

fn callback_request(callback: &Callback) -> (Asked, Value) {
    match callback {
        Callback::Hook { id, input } => {
            let mut request =
                json!({ "subtype": "hook_callback", "callback_id": id, "input": input });
            if let Some(call) = input.get("tool_use_id") {
                request["tool_use_id"] = call.clone();
            }
            (Asked::Hook, request)
        }
        Callback::Mcp { server, message } => (
            Asked::Mcp,
            json!({ "subtype": "mcp_message", "server_name": server, "message": message }),
        ),
    }
}

fn approval_request(asked: &ApprovalRequest) -> Value {
    if let Some(form) = &asked.elicitation {
        let mut request = json!({ "subtype": "elicitation", "mcp_server_name": form.server, "message": form.message });
        match &form.url {
            Some(url) => (request["mode"], request["url"]) = ("url".into(), json!(url)),
            None => {
                (request["mode"], request["requested_schema"]) =
                    ("form".into(), form.schema.clone())
            }
        }
        return request;
    }
    let mut request = json!({
        "subtype": "can_use_tool",
        "tool_name": asked.tool_name,
        "input": asked.input,
        "tool_use_id": asked.call_id,
        "permission_suggestions": permission_updates(&asked.suggestions),
        "decision_reason": asked.reason,
        "description": asked.summary,
    });
    if let Some(host) = &asked.host {
        (request["tool_name"], request["input"]) = (NETWORK_TOOL.into(), json!({ "host": host }));
    }
    if let Some(agent) = &asked.agent {
        request["agent_id"] = json!(agent.session_id);
    }
    request
}

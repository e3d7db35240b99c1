//! What comes from MCP servers unasked: questions for the user, and a channel's messages and verdicts.

use clauded_proto::{
    AnswerParams, ApprovalId, ApprovalRequest, CallId, ContentBlock, Decision, PermissionMode,
    PromptMode, Ruling, Verdict, one_line,
};
use clauded_store::content_hash;
use clauded_tools::mcp::Elicit;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::deciding::new_approval_id;
use super::{Actor, Done, Reply};
use crate::EngineError;
use crate::log::PendingCall;
use crate::log::record::{Prompt, Record, Shown, TurnOptions};
use crate::mcp::{channels, form};

/// A channel must leave room in the queue for the user.
const QUEUED_MESSAGES: usize = 50;

pub(crate) enum McpCommand {
    /// The reply is an `ElicitResult`.
    Elicit(Elicit, Reply<Value>),
    /// `text` is for the model, and `shown` for the user.
    Message {
        text: String,
        shown: String,
    },
    Verdict {
        server: String,
        code: String,
        decision: Decision,
    },
}

impl McpCommand {
    pub(super) fn refuse(self, error: EngineError) {
        match self {
            Self::Elicit(_, reply) => drop(reply.send(Err(error))),
            Self::Message { .. } | Self::Verdict { .. } => {
                tracing::warn!("what a channel sent is lost: {error}");
            }
        }
    }
}

impl Actor {
    pub(super) async fn handle_mcp(&mut self, command: McpCommand) {
        match command {
            McpCommand::Elicit(question, reply) => self.ask_for_server(question, reply),
            McpCommand::Message { .. } if self.log.state().queue.len() >= QUEUED_MESSAGES => {
                self.notice_once(&format!(
                    "{QUEUED_MESSAGES} prompts wait, so channel messages are dropped."
                ));
            }
            McpCommand::Message { text, shown } => {
                let hash = content_hash(text.as_bytes());
                let prompt = Prompt {
                    id: format!("{}{}", channels::PROMPT_PREFIX, uuid::Uuid::new_v4()).into(),
                    mode: PromptMode::Queue,
                    content: vec![ContentBlock::text(text)],
                    options: TurnOptions::default(),
                    typed: Some(shown),
                    device: None,
                    env: None,
                };
                let _ = self.engine.restore_results(self.log.state()).await;
                self.log.append_prompt(prompt, hash);
            }
            McpCommand::Verdict { server, code, decision } => {
                let mut waiting = self.log.state().session.approvals.iter();
                let found = waiting.find(|it| {
                    channels::is_relayed(&it.request) && channels::code(&it.approval_id) == code
                });
                let Some(approval) = found else { return };
                let answer = AnswerParams::new(approval.approval_id.clone(), decision);
                let answered = match approval.request.agent {
                    // No agent ever waits for its root, so the root may wait for it.
                    Some(_) => self.engine.answer(answer).await,
                    None => self.answer_approval(answer).await,
                };
                if answered.is_ok() {
                    let text = format!("That answer came through the channel {server}.");
                    self.log.append(Record::Notice { text });
                }
            }
        }
    }

    /// For an approval that is on disk. A root relays those of its agents too.
    pub(super) fn relay_approval(&self, id: &ApprovalId, request: &ApprovalRequest) {
        for server in
            self.serving.servers.channels().filter(|_| {
                channels::is_relayed(request) && self.log.state().session.agent.is_none()
            })
        {
            channels::relay(server, id, request);
        }
    }

    /// The server learns of the answer once it is on disk. Returns false if its call has been cut
    /// off by a restart.
    pub(super) fn answer_server(&mut self, approval_id: &ApprovalId, result: Value) -> bool {
        let Some(sender) = self.elicitations.remove(approval_id) else { return false };
        self.acknowledgements.push(Box::new(|stored| drop(stored.map(|()| sender.send(result)))));
        true
    }

    /// The wait is over. If nobody has answered, the server no longer asks.
    pub(super) fn end_elicitation(&mut self, approval_id: &ApprovalId) {
        self.elicitations.remove(approval_id);
        let is_kept = self.is_cut_by_shutdown();
        self.log.withdraw_approvals(|it| {
            it.approval_id == *approval_id && !(is_kept && it.request.outlives_its_call())
        });
    }

    /// Whether the call waits for an answer with which it can go on after a restart.
    pub(super) fn can_resume(&self, call_id: &CallId) -> bool {
        let mut requests = self.log.state().session.approvals.iter().map(|it| &it.request);
        requests.any(|request| request.call_id == *call_id && request.outlives_its_call())
    }

    fn ask_for_server(&mut self, question: Elicit, mut reply: Reply<Value>) {
        let Elicit { call_id, server, params, mut continuation, .. } = question;
        // An answer that comes after a restart would get past these hooks.
        let watched = clauded_proto::HookEvent::ElicitationResult;
        if self.permissions.as_ref().is_some_and(|it| self.listens(it, watched)) {
            continuation = Value::Null;
        }
        let state = self.log.state();
        let turn = state.turn.as_ref().filter(|turn| !turn.options.has_nobody_to_ask());
        let call = turn.and_then(|turn| turn.call(&call_id));
        let call = call.filter(|_| state.mode() != PermissionMode::DontAsk);
        let Some((call, elicitation)) = call.zip(form::read(&server, &params, continuation)) else {
            let asked = one_line(params["message"].as_str().unwrap_or_default(), 200);
            let text = format!(
                "The MCP server {server} had a question that nobody could be asked: {asked}"
            );
            self.log.append(Record::Notice { text });
            return self.answer(reply, Ok(json!({ "action": "cancel" })));
        };
        let mut input = json!({ "message": elicitation.message });
        if let Some(url) = &elicitation.url {
            input["open"] = json!(url);
        }
        let ruling = Ruling::new(Verdict::Ask, format!("the MCP server {server} asks"));
        let shown = PendingCall::named(call_id, &call.name, input);
        let request = ApprovalRequest {
            questions: form::questions(&elicitation),
            ..self.approval_request(&shown, one_line(&elicitation.message, 200), ruling.into())
        };
        let (approval_id, (sender, answer)) = (new_approval_id(), oneshot::channel());
        self.log.append(Record::Asked {
            approval_id: approval_id.clone(),
            request: ApprovalRequest { elicitation: Some(Box::new(elicitation)), ..request },
            shown: Shown::default(),
            parallel_safe: true,
        });
        self.elicitations.insert(approval_id.clone(), sender);
        let wait = async move {
            tokio::select! {
                Ok(result) = answer => drop(reply.send(Ok(result))),
                () = reply.closed() => {}
            }
        };
        self.spawn_job(wait, |_| Done::Elicitation(approval_id));
    }
}

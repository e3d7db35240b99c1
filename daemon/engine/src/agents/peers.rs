//! Messages to and from the sessions of other machines.

use std::sync::Arc;

use clauded_proto::{
    AgentMessage, Env, ErrorCode, ListParams, MessageKind, PeerMessageParams, Session, SessionId,
    limits, one_line,
};
use futures_util::future::BoxFuture;

use super::letter::{Envelope, Letter};
use super::messaging::{MESSAGE_BYTES, is_session_id};
use crate::intake::new_session_id;
use crate::transfer::{check_machine_name, frozen};
use crate::{Engine, EngineError};

/// The way to the user's other machines.
pub trait Machines: Send + Sync {
    /// The error has words for the model on why there is no such host. Nothing is contacted.
    fn know(&self, host: &str) -> Result<(), String>;

    /// Tries once. Returns the session that has the message, or words for the model on why none has.
    fn send<'a>(&'a self, message: Outgoing<'a>) -> BoxFuture<'a, Result<SessionId, String>>;
}

pub struct Outgoing<'a> {
    pub host: &'a str,
    pub to: &'a str,
    pub from_session: &'a SessionId,
    pub text: &'a str,
    /// The sender's, which may say how to log in to the host.
    pub env: &'a Env,
}

impl Engine {
    /// `from_machine` must be what this machine calls the sender's. Returns once it is stored.
    pub async fn receive_from_peer(
        self: &Arc<Self>,
        params: PeerMessageParams,
    ) -> Result<SessionId, EngineError> {
        let PeerMessageParams { to, from_session, from_machine, text, .. } = params;
        check_machine_name("fromMachine", &from_machine)?;
        let sender = new_session_id(Some(from_session))?;
        if text.trim().is_empty() || text.len() > MESSAGE_BYTES {
            return Err(EngineError::invalid(format!("text must have 1 to {MESSAGE_BYTES} bytes")));
        }
        let Session { session_id: id, transfer, .. } = self.session_called(&to).await?;
        if let Some(transfer) = transfer {
            return Err(frozen(&id, &transfer));
        }
        let (from, to) = (format!("{sender}@{from_machine}"), id.to_string());
        let message = AgentMessage { from, to, kind: MessageKind::Text, text };
        let envelope = Envelope { sender, recipient: id.clone(), is_for_teammate: false, message };
        self.post(&id, &Letter::Message(Box::new(envelope))).await?;
        Ok(id)
    }

    /// By the start of its id or, among the latest, by its title.
    async fn session_called(&self, name: &str) -> Result<Session, EngineError> {
        let name = name.trim().to_lowercase();
        let id_prefix = is_session_id(&name).then(|| name.clone());
        let (is_id, limit) = (id_prefix.is_some(), Some(limits::PAGE_ITEMS));
        let params = ListParams { id_prefix, include_archived: is_id, limit, ..Default::default() };
        let mut found = self.list(params).await?.sessions;
        found.retain(|it| it.agent.is_none() && (is_id || it.title.to_lowercase() == name));
        let (count, name) = (found.len(), one_line(&name, 80));
        found.pop().filter(|_| count == 1 && !name.is_empty()).ok_or_else(|| {
            let message = format!(
                "{count} sessions there have the id or title `{name}`; ask the user for the id"
            );
            EngineError::new(ErrorCode::NotFound, message)
        })
    }
}

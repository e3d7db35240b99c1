//! A server that lives in a session's client. Each message to it is a callback.

use std::sync::{Arc, PoisonError};

use futures_util::{FutureExt, StreamExt};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::streams::Texts;
use super::{McpError, Server};

const QUEUED: usize = 64;
/// JSON-RPC's code for a server's own error.
const FAILED: i32 = -32000;

pub(super) fn open(server: &Arc<Server>) -> Texts {
    let (inbox, mut received) = mpsc::channel(QUEUED);
    *server.inbox.lock().unwrap_or_else(PoisonError::into_inner) = Some(inbox.clone());
    let (shared, recipe) = (Arc::clone(&server.shared), server.recipe().clone());
    let send = move |text: String| {
        let message: Value = serde_json::from_str(&text).unwrap_or_default();
        let id = message.get("method").and(message.get("id")).cloned();
        let (relayed, inbox) = (shared.host.relay(&recipe, message), inbox.clone());
        async move {
            let response = tokio::select! {
                response = relayed => response,
                () = inbox.closed() => return Ok(()),
            };
            let Some(id) = id else { return Ok(()) };
            let response = response.unwrap_or_else(|cause| {
                json!({ "jsonrpc": "2.0", "id": id, "error": { "code": FAILED, "message": cause } })
            });
            let _ = inbox.send(response.to_string()).await;
            Ok(())
        }
        .boxed()
    };
    let received = futures_util::stream::poll_fn(move |context| received.poll_recv(context));
    Texts { send: Box::new(send), received: received.boxed() }
}

impl Server {
    /// For a message that answers none of ours.
    pub fn deliver(&self, message: &Value) -> Result<(), McpError> {
        let inbox = self.inbox.lock().unwrap_or_else(PoisonError::into_inner);
        let sent = inbox.as_ref().and_then(|inbox| inbox.try_send(message.to_string()).ok());
        sent.ok_or_else(|| McpError::Failed("has no open connection in the client".into()))
    }
}

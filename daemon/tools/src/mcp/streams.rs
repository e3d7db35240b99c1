//! The two transports that rmcp lacks: the older HTTP with server-sent events, and WebSocket.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::future::{BoxFuture, ready};
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, SinkExt, StreamExt, TryStreamExt};
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use rmcp::RoleClient;
use rmcp::model::{ClientJsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use sse_stream::SseByteStream;
use tokio::sync::Mutex;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::{Message, Role, WebSocketConfig};

use super::McpError;
use super::handshake::MESSAGE_BYTES;
use super::http::{Remote, describe};
use super::mending::mended;

/// JSON texts, in both directions.
pub(super) struct Texts {
    pub(super) send: Box<dyn Fn(String) -> BoxFuture<'static, Result<(), McpError>> + Send>,
    pub(super) received: BoxStream<'static, String>,
}

pub(super) async fn events(remote: Remote) -> Result<Texts, McpError> {
    let request = remote.client.get(remote.url.clone()).header(ACCEPT, "text/event-stream");
    let unfinished = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&unfinished);
    let bytes = remote.send(request).await?.bytes_stream().try_take_while(move |chunk| {
        ready(Ok(counted.fetch_add(chunk.len(), Ordering::Relaxed) < MESSAGE_BYTES))
    });
    let events = SseByteStream::new(bytes).take_while(|event| ready(event.is_ok()));
    let events = events.filter_map(|event| ready(event.ok()));
    let mut events = events.inspect(move |_| unfinished.store(0, Ordering::Relaxed)).boxed();

    let mut named = (&mut events).filter(|event| ready(event.event.as_deref() == Some("endpoint")));
    let named = named.next().await.and_then(|event| remote.url.join(event.data?.trim()).ok());
    // The headers hold secrets that are meant for this origin alone.
    let endpoint = named.filter(|url| url.origin() == remote.url.origin()).ok_or_else(|| {
        McpError::Failed("named no endpoint of its own; perhaps its `type` is http".into())
    })?;
    let remote = Arc::new(remote);
    let send = move |text: String| {
        let request = remote.client.post(endpoint.clone()).header(CONTENT_TYPE, "application/json");
        let remote = Arc::clone(&remote);
        async move { remote.send(request.body(text)).await.map(drop) }.boxed()
    };
    Ok(Texts { send: Box::new(send), received: events.filter_map(|it| ready(it.data)).boxed() })
}

/// The upgrade goes through the HTTP client, which knows TLS and the proxy.
pub(super) async fn socket(remote: Remote) -> Result<Texts, McpError> {
    let request = (remote.client.get(remote.url.clone()))
        .header("connection", "Upgrade")
        .header("upgrade", "websocket")
        .header("sec-websocket-version", "13")
        .header("sec-websocket-protocol", "mcp")
        .header("sec-websocket-key", generate_key());
    let upgraded = remote.send(request).await?.upgrade().await.map_err(|error| describe(&error))?;
    let limits = WebSocketConfig::default().max_message_size(Some(MESSAGE_BYTES));
    let socket = WebSocketStream::from_raw_socket(upgraded, Role::Client, Some(limits)).await;
    let (sink, messages) = socket.split();
    let sink = Arc::new(Mutex::new(sink));
    let send = move |text: String| {
        let sink = Arc::clone(&sink);
        async move { sink.lock().await.send(Message::text(text)).await.map_err(|it| describe(&it)) }
            .boxed()
    };
    let messages = messages.take_while(|message| ready(message.is_ok()));
    let texts = messages.map(|it| Some(it.ok()?.into_text().ok()?.to_string())).filter_map(ready);
    Ok(Texts { send: Box::new(send), received: texts.boxed() })
}

impl Transport<RoleClient> for Texts {
    type Error = McpError;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), McpError>> + Send + 'static {
        (self.send)(serde_json::json!(message).to_string())
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        loop {
            let text = self.received.next().await?;
            if let Some(Ok(message)) = mended(&text).map(|text| serde_json::from_str(&text)) {
                return Some(message);
            }
        }
    }

    async fn close(&mut self) -> Result<(), McpError> {
        Ok(())
    }
}

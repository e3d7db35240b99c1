//! A bare JSON-RPC client on a WebSocket.

use std::collections::VecDeque;
use std::path::Path;

use futures_util::{SinkExt, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{Error, Message};

use super::world::Endpoint;
use super::{Value, in_time, json};

/// It reads only while the test awaits it, so a client that is left alone is a stalled client.
pub(crate) struct Client {
    socket: WebSocketStream<Box<dyn Transport>>,
    /// Messages that came while the test waited for another.
    unclaimed: VecDeque<Value>,
    last_id: u64,
}

#[derive(Debug, PartialEq)]
pub(crate) struct RpcError {
    pub(crate) code: i64,
    /// The code's name, such as `not_found`.
    pub(crate) kind: String,
    pub(crate) message: String,
}

trait Transport: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Transport for T {}

impl Client {
    /// Sends no token unless `headers` has one. A refusal gives its HTTP status.
    pub(crate) async fn over_tcp(
        endpoint: &Endpoint,
        headers: &[(&'static str, &str)],
    ) -> Result<Self, u16> {
        let stream = TcpStream::connect(endpoint.address()).await.unwrap();
        stream.set_nodelay(true).unwrap();
        Self::handshake(Box::new(stream), &endpoint.url, headers).await
    }

    pub(crate) async fn over_unix_socket(path: &Path) -> Self {
        let stream = UnixStream::connect(path).await.unwrap();
        Self::handshake(Box::new(stream), "ws://localhost/rpc", &[]).await.unwrap()
    }

    /// The result of a call that must succeed.
    pub(crate) async fn call(&mut self, method: &str, params: Value) -> Value {
        let outcome = self.try_call(method, params).await;
        outcome.unwrap_or_else(|error| panic!("{method} failed: {error:?}"))
    }

    /// The error of a call that must fail.
    pub(crate) async fn error(&mut self, method: &str, params: Value) -> RpcError {
        self.try_call(method, params).await.expect_err(method)
    }

    pub(crate) async fn try_call(
        &mut self,
        method: &str,
        params: Value,
    ) -> Result<Value, RpcError> {
        let id = self.send(method, params).await;
        self.response(id).await
    }

    /// Sends a call without waiting for its response, and returns its id.
    pub(crate) async fn send(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        let call =
            json!({ "jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params });
        self.send_text(&call.to_string()).await;
        self.last_id
    }

    pub(crate) async fn send_text(&mut self, text: &str) {
        in_time("the daemon to read a frame", self.socket.send(Message::text(text))).await.unwrap();
    }

    pub(crate) async fn response(&mut self, id: u64) -> Result<Value, RpcError> {
        let what = format!("the response to call {id}");
        let mut response = in_time(&what, self.take(|message| message["id"] == id)).await;
        let Some(error) = response.get("error") else { return Ok(response["result"].take()) };
        Err(RpcError {
            code: error["code"].as_i64().unwrap(),
            kind: error["data"]["kind"].as_str().unwrap_or_default().to_owned(),
            message: error["message"].as_str().unwrap().to_owned(),
        })
    }

    /// The oldest message that has not been returned yet, whatever it is.
    pub(crate) async fn next_message(&mut self) -> Value {
        in_time("a message", self.take(|_| true)).await
    }

    /// The next event of a subscription.
    pub(crate) async fn next_event(&mut self, subscription: &Value) -> Value {
        in_time("an event", self.next_event_without_deadline(subscription)).await
    }

    pub(super) async fn next_event_without_deadline(&mut self, subscription: &Value) -> Value {
        let is_event = |message: &Value| message["params"]["subscription"] == *subscription;
        self.take(is_event).await["params"]["result"].take()
    }

    /// Sends a WebSocket ping and waits for its pong. Messages before that are kept.
    pub(crate) async fn ping(&mut self) {
        self.socket.send(Message::Ping("there?".into())).await.unwrap();
        loop {
            match in_time("a pong", self.socket.next()).await {
                Some(Ok(Message::Pong(payload))) => return assert_eq!(payload, "there?"),
                Some(Ok(Message::Text(text))) => {
                    self.unclaimed.push_back(serde_json::from_str(&text).unwrap());
                }
                Some(Ok(Message::Ping(_))) => {}
                other => panic!("expected a pong, got {other:?}"),
            }
        }
    }

    /// All that comes before the connection ends.
    pub(super) async fn last_messages(&mut self) -> VecDeque<Value> {
        while let Some(Ok(message)) = in_time("the connection to end", self.socket.next()).await {
            if let Message::Text(text) = message {
                self.unclaimed.push_back(serde_json::from_str(&text).unwrap());
            }
        }
        std::mem::take(&mut self.unclaimed)
    }

    /// Sends a message over which the daemon hangs up, and returns its close code and reason.
    pub(crate) async fn farewell_after(mut self, text: String) -> (u16, String) {
        // The daemon need not read all of it.
        let _ = in_time("the daemon to read a frame", self.socket.send(Message::text(text))).await;
        match in_time("a close frame", self.socket.next()).await {
            Some(Ok(Message::Close(Some(frame)))) => (frame.code.into(), frame.reason.to_string()),
            other => panic!("expected a close frame, got {other:?}"),
        }
    }

    /// Skips all messages, and returns the close code and reason with which the daemon hangs up.
    pub(crate) async fn farewell(mut self) -> (u16, String) {
        loop {
            match in_time("a close frame", self.socket.next()).await {
                Some(Ok(Message::Close(Some(it)))) => {
                    return (it.code.into(), it.reason.to_string());
                }
                Some(Ok(_)) => {}
                other => panic!("expected a close frame, got {other:?}"),
            }
        }
    }

    async fn take(&mut self, wanted: impl Fn(&Value) -> bool) -> Value {
        if let Some(index) = self.unclaimed.iter().position(&wanted) {
            return self.unclaimed.remove(index).unwrap();
        }
        loop {
            let message = match self.socket.next().await {
                Some(Ok(Message::Text(text))) => serde_json::from_str(&text).unwrap(),
                Some(Ok(Message::Ping(_) | Message::Pong(_))) => continue,
                other => panic!("expected a message from the daemon, got {other:?}"),
            };
            if wanted(&message) {
                return message;
            }
            self.unclaimed.push_back(message);
        }
    }

    async fn handshake(
        stream: Box<dyn Transport>,
        url: &str,
        headers: &[(&'static str, &str)],
    ) -> Result<Self, u16> {
        let mut request = url.into_client_request().unwrap();
        for (name, value) in headers {
            request.headers_mut().insert(*name, value.parse().unwrap());
        }
        let config = WebSocketConfig::default().max_frame_size(None).max_message_size(None);
        let handshake = tokio_tungstenite::client_async_with_config(request, stream, Some(config));
        match in_time("the WebSocket handshake", handshake).await {
            Ok((socket, _)) => Ok(Self { socket, unclaimed: VecDeque::new(), last_id: 0 }),
            Err(Error::Http(response)) => Err(response.status().as_u16()),
            Err(error) => panic!("the WebSocket handshake failed: {error}"),
        }
    }
}

//! One WebSocket with jsonrpsee's client on top. A link that has broken stays broken.

use std::time::Duration;

use clauded_proto::{ByName, NoParams, PROTOCOL_VERSION, Topic, limits, one_line};
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use jsonrpsee::core::client::async_client::PingConfig;
use jsonrpsee::core::client::{
    Client, ClientBuilder, ClientT, ReceivedMessage, Subscription, SubscriptionClientT,
    TransportReceiverT, TransportSenderT,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::OnceCell;
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::handshake::client::Request;
use tokio_tungstenite::tungstenite::http::StatusCode;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{self, Message};
use tokio_tungstenite::{WebSocketStream, client_async_with_config};

use crate::methods::OPEN_ENDED;
use crate::{Error, Options};

const REASON_CHARS: usize = 400;
/// jsonrpsee needs a limit, and has one for all calls.
const NO_TIMEOUT: Duration = Duration::from_secs(365 * 86_400);
/// Notifications that wait for their reader before the subscription is given up and resumed.
const BUFFERED_NOTIFICATIONS: usize = 1024;

pub(crate) struct Link {
    client: Client,
    call_timeout: Duration,
    versions: OnceCell<Versions>,
}

/// The part of `daemon/info` that every protocol version has.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Versions {
    version: String,
    protocol_version: u32,
}

struct Sender<S>(SplitSink<WebSocketStream<S>, Message>);
struct Receiver<S>(SplitStream<WebSocketStream<S>>);

impl Link {
    pub(crate) async fn handshake(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        request: Request,
        Options { ping_interval, call_timeout, .. }: Options,
    ) -> Result<Self, Error> {
        let config = WebSocketConfig::default()
            .max_message_size(Some(limits::MESSAGE_BYTES))
            .max_frame_size(Some(limits::MESSAGE_BYTES));
        let (socket, _) = client_async_with_config(request, stream, Some(config))
            .await
            .map_err(handshake_error)?;
        let (sink, source) = socket.split();
        let pings =
            PingConfig::new().ping_interval(ping_interval).inactive_limit(ping_interval * 2);
        let client = ClientBuilder::default()
            .request_timeout(NO_TIMEOUT)
            .max_buffer_capacity_per_subscription(BUFFERED_NOTIFICATIONS)
            .enable_ws_ping(pings)
            .build_with_tokio(Sender(sink), Receiver(source));
        Ok(Self { client, call_timeout, versions: OnceCell::new() })
    }

    pub(crate) async fn request<R: DeserializeOwned>(
        &self,
        method: &str,
        params: &(impl Serialize + Sync),
    ) -> Result<R, Error> {
        let limit = if OPEN_ENDED.contains(&method) { NO_TIMEOUT } else { self.call_timeout };
        let call = self.client.request(method, ByName(params));
        Ok(timeout(limit, call).await.map_err(|_| Error::NoAnswer)??)
    }

    pub(crate) async fn subscribe<N: DeserializeOwned>(
        &self,
        topic: Topic,
        params: &(impl Serialize + Sync),
    ) -> Result<Subscription<N>, Error> {
        let call = self.client.subscribe(topic.subscribe, ByName(params), topic.unsubscribe);
        Ok(timeout(self.call_timeout, call).await.map_err(|_| Error::NoAnswer)??)
    }

    /// The result of `call`, if the daemon speaks our protocol. The question travels beside the
    /// link's first call, so it costs no round trip.
    pub(crate) async fn checked<T>(
        &self,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let versions = self.versions.get_or_try_init(|| self.request("daemon/info", &NoParams {}));
        match tokio::join!(versions, call) {
            (Ok(theirs), _) if theirs.protocol_version != PROTOCOL_VERSION => {
                Err(Error::ProtocolMismatch {
                    version: theirs.version.clone(),
                    protocol_version: theirs.protocol_version,
                })
            }
            // A check that got no answer is made again with the next call.
            (_, result) => result,
        }
    }

    pub(crate) fn is_open(&self) -> bool {
        self.client.is_connected()
    }

    pub(crate) async fn closed(&self) {
        self.client.on_disconnect().await;
    }
}

fn handshake_error(error: tungstenite::Error) -> Error {
    match error {
        tungstenite::Error::Http(response) => {
            let body = String::from_utf8_lossy(response.body().as_deref().unwrap_or_default());
            let reason = match one_line(&body, REASON_CHARS) {
                reason if reason.is_empty() => format!("it answers {}", response.status()),
                reason => reason,
            };
            match response.status() {
                StatusCode::UNAUTHORIZED => Error::Refused(reason),
                _ => Error::Unreachable(reason),
            }
        }
        // The daemon went away between accepting and answering.
        tungstenite::Error::Io(_) | tungstenite::Error::Protocol(_) => Error::Lost,
        other => Error::Unreachable(other.to_string()),
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin + Send + 'static> TransportSenderT for Sender<S> {
    type Error = tungstenite::Error;

    async fn send(&mut self, message: String) -> Result<(), Self::Error> {
        self.0.send(Message::text(message)).await
    }

    async fn send_ping(&mut self) -> Result<(), Self::Error> {
        self.0.send(Message::Ping(Default::default())).await
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin + Send + 'static> TransportReceiverT for Receiver<S> {
    type Error = tungstenite::Error;

    async fn receive(&mut self) -> Result<ReceivedMessage, Self::Error> {
        match self.0.next().await.transpose()? {
            Some(Message::Text(text)) => Ok(ReceivedMessage::Text(text.as_str().to_owned())),
            Some(Message::Binary(bytes)) => Ok(ReceivedMessage::Bytes(bytes.into())),
            Some(Message::Ping(_) | Message::Pong(_) | Message::Frame(_)) => {
                Ok(ReceivedMessage::Pong)
            }
            Some(Message::Close(_)) | None => Err(tungstenite::Error::ConnectionClosed),
        }
    }
}

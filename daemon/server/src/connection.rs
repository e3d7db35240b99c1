//! One WebSocket connection. Losing it ends its subscriptions and nothing else.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::ws::{CloseFrame, Message, WebSocket, close_code};
use clauded_proto::limits;
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{FutureExt, SinkExt, StreamExt};
use jsonrpsee::core::server::MethodSink;
use serde_json::value::RawValue;
use tokio::sync::{Notify, Semaphore, mpsc};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::dispatch::Dispatcher;

/// Subscriptions wait when this is full, and merge what they have to say meanwhile.
const QUEUED_MESSAGES: usize = 64;
const PING_AFTER: Duration = Duration::from_secs(30);
/// Two minutes in all.
const SILENT_PERIODS: u32 = 4;
const LAST_WRITES: Duration = Duration::from_secs(1);

/// `cut` ends the connection at once, and gives the reason.
pub(crate) async fn serve(
    socket: WebSocket,
    dispatcher: Dispatcher,
    closing: &CancellationToken,
    cut: impl Future<Output = CloseFrame>,
) {
    let (mut outgoing, incoming) = socket.split();
    let (sender, mut queue) = mpsc::channel(QUEUED_MESSAGES);
    let sink = MethodSink::new(sender);
    let (dispatcher, ping) = (dispatcher.with_sink(sink.clone()), Notify::new());
    let calls = Arc::new(Semaphore::new(limits::CALLS_IN_FLIGHT));
    let stopped = async {
        closing.cancelled().await;
        // The call that asked for the stop is among those that still have an answer to give.
        drop(calls.acquire_many(limits::CALLS_IN_FLIGHT as u32).await);
    };
    let farewell = tokio::select! {
        farewell = read(incoming, &dispatcher, &sink, &calls, &ping) => farewell,
        _ = write(&mut outgoing, &mut queue, &ping) => return,
        farewell = cut => Some(farewell),
        () = stopped => Some(CloseFrame { code: close_code::AWAY, reason: "the daemon is stopping".into() }),
    };
    queue.close();
    let last_writes = async {
        write(&mut outgoing, &mut queue, &ping).await?;
        outgoing.send(Message::Close(farewell)).await
    };
    let _ = timeout(LAST_WRITES, last_writes).await;
}

/// Returns why the connection ends, if the client should be told.
async fn read(
    mut incoming: SplitStream<WebSocket>,
    dispatcher: &Dispatcher,
    sink: &MethodSink,
    calls: &Arc<Semaphore>,
    ping: &Notify,
) -> Option<CloseFrame> {
    let mut silent_periods = 0;
    while silent_periods < SILENT_PERIODS {
        let Ok(message) = timeout(PING_AFTER, incoming.next()).await else {
            silent_periods += 1;
            ping.notify_one();
            continue;
        };
        silent_periods = 0;
        let message = match message? {
            Ok(message @ (Message::Text(_) | Message::Binary(_))) => message.into_data(),
            Ok(Message::Ping(_) | Message::Pong(_)) => continue,
            Ok(Message::Close(_)) => return None,
            Err(_) => {
                let reason = format!(
                    "a message must be UTF-8 of at most {} MiB",
                    limits::MESSAGE_BYTES >> 20
                );
                return Some(CloseFrame { code: close_code::SIZE, reason: reason.into() });
            }
        };
        // A client that takes no answers gets no further once this many are owed.
        let permit = timeout(PING_AFTER * SILENT_PERIODS, Arc::clone(calls).acquire_owned())
            .await
            .ok()?
            .ok()?;
        let (answer, sink) = (dispatcher.dispatch(&message), sink.clone());
        let mut call = Box::pin(async move {
            if let Some(answer) = answer.await {
                let _ = sink.send(answer).await;
            }
            drop(permit);
        });
        // The first poll puts a command in its session's mailbox, and so keeps the order of calls.
        // The rest is a task, which a lost connection does not end.
        if call.as_mut().now_or_never().is_none() {
            tokio::spawn(call);
        }
    }
    None
}

/// Writes all that is queued before each flush, so a burst costs one system call.
async fn write(
    outgoing: &mut SplitSink<WebSocket, Message>,
    queue: &mut mpsc::Receiver<Box<RawValue>>,
    ping: &Notify,
) -> Result<(), axum::Error> {
    let text = |json: Box<RawValue>| Message::text(String::from(Box::<str>::from(json)));
    loop {
        tokio::select! {
            json = queue.recv() => match json {
                Some(json) => outgoing.feed(text(json)).await?,
                None => return Ok(()),
            },
            () = ping.notified() => outgoing.feed(Message::Ping(Default::default())).await?,
        }
        while let Ok(json) = queue.try_recv() {
            outgoing.feed(text(json)).await?;
        }
        outgoing.flush().await?;
    }
}

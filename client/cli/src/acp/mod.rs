//! `claudectl acp`: the Agent Client Protocol towards an editor, and the public API towards the
//! daemon.
//!
//! `bridge` takes the editor's requests, and gives each open session a `follower`. That is a
//! subscriber like any other: all that the editor sees of a session follows from its events,
//! whichever client caused them.

mod agents;
mod asking;
mod bridge;
mod calls;
mod content;
mod editor;
mod follower;
mod forms;
mod narrator;
mod notes;
mod options;
mod paths;
mod speech;
mod stdio;

use std::rc::Rc;
use std::time::Duration;

use agent_client_protocol::v1::Responder;
use agent_client_protocol::v1::schema::{CancelNotification, ClientRequest};
use agent_client_protocol::{Agent, on_receive_notification, on_receive_request};
use tokio::sync::mpsc;
use tokio::task::LocalSet;
use tokio::time::timeout;

use self::bridge::Bridge;
use self::editor::Editor;
use crate::args::AcpFlags;
use crate::error::{Error, Result};

/// For what the editor sent just before it left.
const PARTING_WAIT: Duration = Duration::from_secs(5);

enum Incoming {
    Request(Box<ClientRequest>, Box<Responder>),
    Cancel(CancelNotification),
}

pub(crate) async fn run(flags: AcpFlags) -> Result<()> {
    let (transport, backlog, mut writer) = stdio::open();
    // One queue, so that a cancel never overtakes its prompt.
    let (sender, mut incoming) = mpsc::channel(1);
    let cancels = sender.clone();
    let agent = Agent
        .v1()
        .on_receive_request(
            async move |request: ClientRequest, responder, _| {
                let _ = sender.send(Incoming::Request(request.into(), Box::new(responder))).await;
                Ok(())
            },
            on_receive_request!(),
        )
        .on_receive_notification(
            async move |cancel: CancelNotification, _| {
                let _ = cancels.send(Incoming::Cancel(cancel)).await;
                Ok(())
            },
            on_receive_notification!(),
        );
    let serving = agent.connect_with(transport, async |link| {
        let bridge = Rc::new(Bridge::new(Editor::new(link.clone(), backlog), flags));
        loop {
            tokio::select! {
                biased;
                Some(message) = incoming.recv() => match message {
                    Incoming::Request(request, responder) => bridge.take(*request, *responder),
                    Incoming::Cancel(cancel) => bridge.cancel(&cancel.session_id),
                },
                () = link.incoming_closed() => break,
            }
        }
        let _ = timeout(PARTING_WAIT, bridge.leave()).await;
        Ok(())
    });
    let tasks = LocalSet::new();
    let served = tokio::select! {
        served = tasks.run_until(serving) => served,
        // The editor no longer reads.
        _ = &mut writer => return Ok(()),
    };
    let _ = timeout(PARTING_WAIT, writer).await;
    served.map_err(|error| Error::io("talk to the editor")(std::io::Error::other(error)))
}

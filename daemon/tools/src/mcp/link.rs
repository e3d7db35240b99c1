//! An open connection: our requests, and what the server sends while they run.

use std::sync::{Arc, Weak};
use std::time::Duration;

use clauded_proto::{CallId, SessionId, one_line};
use rmcp::model::{
    CancelledNotificationParam, ClientConfig, ClientNotification, ClientResult, CustomNotification,
    CustomResult, ErrorCode, ErrorData, ProgressToken, ProtocolVersion, RequestId,
    ServerNotification, ServerRequest,
};
use rmcp::service::{InboundStreamOrigin, NotificationContext, PeerRequestOptions, RequestContext};
use rmcp::{Peer, RoleClient, ServiceError};
use serde_json::{Value, json};
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::handshake::{Service, describe};
use super::{Elicit, McpError, Server, text};

const ROUNDS: u32 = 20;
const QUEUED: usize = 8;
/// For the calls of other sessions to end, so that it is clear whose call a question belongs to.
const ATTRIBUTION_WAIT: Duration = Duration::from_secs(10);
const LISTEN_WAIT: Duration = Duration::from_secs(2);
const ELICIT: &str = "elicitation/create";
const ROOTS: &str = "roots/list";

/// On whose behalf a request is made.
#[derive(Default)]
pub struct Caller<'a> {
    /// Without one, there is nobody to ask.
    pub call: Option<(SessionId, CallId)>,
    pub progress: Option<&'a (dyn Fn(String) + Send + Sync)>,
    pub cancel: CancellationToken,
}

pub(super) struct Link {
    peer: Peer<RoleClient>,
    handler: Handler,
}

#[derive(Clone)]
pub(super) struct Handler {
    server: Weak<Server>,
    flights: watch::Sender<Vec<Flight>>,
    changed: Arc<Notify>,
}

/// A request that has had no answer.
struct Flight {
    id: RequestId,
    token: ProgressToken,
    session: Option<SessionId>,
    /// It is of a kind that has questions, and has none open.
    could_ask: bool,
    inbox: mpsc::Sender<Inbound>,
}

enum Inbound {
    Progress(String),
    Question(Value, oneshot::Sender<Value>),
}

/// Tells the server if a request is given up.
struct Departure<'a> {
    link: &'a Link,
    id: RequestId,
    is_answered: bool,
}

impl Link {
    pub(super) fn new(service: &Service) -> Arc<Self> {
        Arc::new(Self { peer: service.peer().clone(), handler: service.service().clone() })
    }

    /// The server's version, capabilities and instructions.
    pub(super) fn about(&self) -> Value {
        json!(self.peer.peer_info().as_deref())
    }

    pub(super) fn is_quiet(&self) -> bool {
        self.handler.flights.borrow().is_empty()
    }

    pub(super) async fn lists_changed(&self) {
        self.handler.changed.notified().await;
    }

    pub(super) fn list_again(&self) {
        self.handler.changed.notify_one();
    }

    /// In the new protocol, changes are reported only to a client that listens.
    pub(super) async fn watch_lists(&self) -> Option<AbortOnDropHandle<()>> {
        self.peer.peer_info().filter(|about| !about.protocol_version.has_initialize())?;
        let about = self.about();
        let changes = |list: &str| about["capabilities"][list]["listChanged"] == true;
        let (tools, prompts) = (changes("tools"), changes("prompts"));
        let filter = json!({ "toolsListChanged": tools, "promptsListChanged": prompts });
        let filter = serde_json::from_value(filter).ok().filter(|_| tools || prompts)?;
        let (peer, changed) = (self.peer.clone(), Arc::clone(&self.handler.changed));
        let (listening, began) = oneshot::channel::<()>();
        let listen = async move {
            let mut listening = Some(listening);
            while let Ok(mut changes) = peer.listen(Clone::clone(&filter)).await {
                // Whatever changed while nobody listened is caught up on.
                if listening.take().is_none() {
                    changed.notify_one();
                }
                while let Ok(Some(_)) = changes.next().await {
                    changed.notify_one();
                }
                sleep(Duration::from_secs(30)).await;
            }
        };
        let task = AbortOnDropHandle::new(tokio::spawn(listen));
        let _ = timeout(LISTEN_WAIT, began).await;
        Some(task)
    }

    pub(super) async fn notify(&self, method: &str, params: Value) {
        let notification = CustomNotification::new(method, Some(params));
        let _ =
            self.peer.send_notification(ClientNotification::CustomNotification(notification)).await;
    }

    /// Sends it again for as long as the server comes back with questions.
    pub(super) async fn request(
        &self,
        method: &str,
        mut params: Value,
        caller: &Caller<'_>,
    ) -> Result<Value, McpError> {
        let server = self.handler.server.upgrade().ok_or(McpError::Cancelled)?;
        let rounds = async {
            for round in 0..ROUNDS {
                let result = self.exchange(&server, method, &params, caller).await?;
                if result["resultType"] != "input_required" {
                    return Ok(result);
                }
                let requests = result["inputRequests"].as_object().cloned().unwrap_or_default();
                let mut retry = json!({});
                if let Some(state) = result.get("requestState") {
                    retry["requestState"] = state.clone();
                }
                for (index, (key, request)) in requests.iter().enumerate() {
                    let is_last = index + 1 == requests.len();
                    let continuation =
                        json!(is_last.then(|| json!({ "key": key, "retry": retry })));
                    retry["inputResponses"][key] = match text(&request["method"]) {
                        ELICIT => elicit(&server, caller, &request["params"], continuation).await,
                        ROOTS => roots(&server),
                        other => {
                            return Err(McpError::Failed(format!(
                                "wants {other}, which is not offered"
                            )));
                        }
                    };
                }
                if requests.is_empty() {
                    sleep(Duration::from_millis(100) * round).await;
                }
                if let (Some(params), Value::Object(retry)) = (params.as_object_mut(), retry) {
                    params.retain(|name, _| name != "inputResponses" && name != "requestState");
                    params.extend(retry);
                }
            }
            Err(McpError::Failed(format!("still wanted input after {ROUNDS} rounds")))
        };
        caller.cancel.run_until_cancelled(Box::pin(rounds)).await.ok_or(McpError::Cancelled)?
    }

    async fn exchange(
        &self,
        server: &Arc<Server>,
        method: &str,
        params: &Value,
        caller: &Caller<'_>,
    ) -> Result<Value, McpError> {
        let request = serde_json::from_value(json!({ "method": method, "params": params }))
            .map_err(|error| McpError::Failed(format!("can't be sent this request: {error}")))?;
        let limit = server.recipe().call_timeout();
        let sending = self.peer.send_request_with_option(request, PeerRequestOptions::no_options());
        let mut handle = timeout(limit, sending)
            .await
            .map_err(|_| McpError::Silent(limit))?
            .map_err(describe)?;
        let (id, token, (inbox, mut inbound)) =
            (handle.id.clone(), handle.progress_token.clone(), mpsc::channel(QUEUED));
        let session = caller.call.as_ref().map(|(session, _)| session.clone());
        let mut departure = Departure { link: self, id: id.clone(), is_answered: false };
        let could_ask = !method.ends_with("/list");
        let flight = Flight { id: id.clone(), token, session, could_ask, inbox };
        self.handler.flights.send_modify(|flights| flights.push(flight));

        // The time limit begins anew with each message, and does not run while a person thinks.
        let attend = async {
            while let Ok(Some(message)) = timeout(limit, inbound.recv()).await {
                match message {
                    Inbound::Progress(line) => {
                        caller.progress.into_iter().for_each(|f| f(line.clone()))
                    }
                    Inbound::Question(params, mut reply) => {
                        let answer = tokio::select! {
                            answer = elicit(server, caller, &params, Value::Null) => Some(answer),
                            () = reply.closed() => None,
                        };
                        self.handler.flights.send_modify(|flights| {
                            flights
                                .iter_mut()
                                .filter(|it| it.id == id)
                                .for_each(|it| it.could_ask = true);
                        });
                        let _ = answer.map(|answer| reply.send(answer));
                    }
                }
            }
        };
        let answer = tokio::select! {
            answer = &mut handle.rx => answer,
            () = attend => return Err(McpError::Silent(limit)),
        };
        departure.is_answered = true;
        Ok(json!(answer.unwrap_or(Err(ServiceError::TransportClosed)).map_err(describe)?))
    }
}

impl Drop for Departure<'_> {
    fn drop(&mut self) {
        self.link.handler.flights.send_modify(|flights| flights.retain(|it| it.id != self.id));
        let notice = json!({ "requestId": self.id, "reason": "the caller no longer waits" });
        let notice = serde_json::from_value::<CancelledNotificationParam>(notice);
        if let (false, Ok(notice)) = (self.is_answered, notice) {
            let peer = self.link.peer.clone();
            tokio::spawn(async move { timeout(LISTEN_WAIT, peer.notify_cancelled(notice)).await });
        }
    }
}

impl Handler {
    pub(super) fn new(server: &Arc<Server>) -> Self {
        let flights = watch::Sender::default();
        Self { server: Arc::downgrade(server), flights, changed: Arc::default() }
    }

    /// In the older protocol a question names no call, unless it came on that call's stream.
    async fn ask(&self, params: Value, origin: Option<RequestId>) -> Option<Value> {
        let mut found = None;
        let mut flights = self.flights.subscribe();
        let attribute = async {
            loop {
                self.flights.send_if_modified(|flights| {
                    found = claim(flights, origin.as_ref());
                    found.is_some()
                });
                if found.is_some() || flights.changed().await.is_err() {
                    return;
                }
            }
        };
        let _ = timeout(ATTRIBUTION_WAIT, attribute).await;
        let (inbox, (reply, answer)) = (found?, oneshot::channel());
        let _ = inbox.send(Inbound::Question(params, reply)).await;
        answer.await.ok()
    }
}

/// The call that a question must belong to, if there is no doubt about its session.
fn claim(flights: &mut [Flight], origin: Option<&RequestId>) -> Option<mpsc::Sender<Inbound>> {
    let could_ask = |flight: &&mut Flight| match origin {
        Some(id) => flight.id == *id,
        None => flight.could_ask,
    };
    let mut candidates = flights.iter_mut().filter(could_ask);
    let first = candidates.next()?;
    candidates.all(|other| other.session == first.session).then(|| {
        first.could_ask = false;
        first.inbox.clone()
    })
}

impl rmcp::Service<RoleClient> for Handler {
    async fn handle_request(
        &self,
        request: ServerRequest,
        context: RequestContext<RoleClient>,
    ) -> Result<ClientResult, ErrorData> {
        let unknown = || ErrorData::new(ErrorCode::METHOD_NOT_FOUND, "not offered", None);
        let (mut request, server) = (json!(request), self.server.upgrade().ok_or_else(unknown)?);
        let result = match text(&request["method"]) {
            "ping" => json!({}),
            ROOTS => roots(&server),
            ELICIT => {
                let origin = match context.extensions.get() {
                    Some(InboundStreamOrigin::OutboundRequest(id)) => Some(id.clone()),
                    _ => None,
                };
                let asking = self.ask(request["params"].take(), origin);
                context.ct.run_until_cancelled(asking).await.flatten().unwrap_or_else(|| {
                    server.remark("a question was cancelled, as no one call waited for its answer");
                    json!({ "action": "cancel" })
                })
            }
            _ => return Err(unknown()),
        };
        Ok(ClientResult::CustomResult(CustomResult(result)))
    }

    async fn handle_notification(
        &self,
        notification: ServerNotification,
        _: NotificationContext<RoleClient>,
    ) -> Result<(), ErrorData> {
        let (mut message, Some(server)) = (json!(notification), self.server.upgrade()) else {
            return Ok(());
        };
        let (params, recipe) = (message["params"].take(), server.recipe());
        match (text(&message["method"]), &recipe.owner) {
            ("notifications/tools/list_changed" | "notifications/prompts/list_changed", _) => {
                self.changed.notify_one();
            }
            ("notifications/progress", _) => {
                let flights = self.flights.borrow();
                if let Some(flight) =
                    flights.iter().find(|it| json!(it.token) == params["progressToken"])
                {
                    let _ = flight.inbox.try_send(Inbound::Progress(progress_line(&params)));
                }
            }
            ("notifications/message", _) => {
                let said = params["data"]
                    .as_str()
                    .map_or_else(|| params["data"].to_string(), str::to_owned);
                server.append_log(format!("{}: {said}\n", text(&params["level"])).as_bytes());
            }
            (method, Some(owner)) if recipe.is_channel => {
                server.shared.host.take_notification(owner, &server, method, params);
            }
            _ => {}
        }
        Ok(())
    }

    fn get_info(&self) -> ClientConfig {
        let about = json!({
            "protocolVersion": ProtocolVersion::LATEST_WITH_INITIALIZE,
            "capabilities": { "roots": {}, "elicitation": { "form": {}, "url": {} } },
            "clientInfo": { "name": "clauded", "version": env!("CARGO_PKG_VERSION") },
        });
        serde_json::from_value(about).unwrap_or_default()
    }
}

async fn elicit(
    server: &Server,
    caller: &Caller<'_>,
    params: &Value,
    continuation: Value,
) -> Value {
    let Some((session, call_id)) = caller.call.clone() else {
        return json!({ "action": "cancel" });
    };
    let (name, params) = (server.recipe().name.clone(), params.clone());
    server.shared.host.elicit(Elicit { session, call_id, server: name, params, continuation }).await
}

fn roots(server: &Server) -> Value {
    let root =
        url::Url::from_file_path(&server.recipe().cwd).map(|url| json!({ "uri": url.as_str() }));
    json!({ "roots": Vec::from_iter(root) })
}

fn progress_line(params: &Value) -> String {
    let total = params["total"].as_f64().map(|total| format!(" of {total}")).unwrap_or_default();
    let done = params["progress"].as_f64().unwrap_or_default();
    one_line(&format!("{done}{total} {}", text(&params["message"])), 300)
}

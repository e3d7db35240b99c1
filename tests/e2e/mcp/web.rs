//! The scripted server over HTTP, server-sent events and WebSocket, with an authorization server.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use axum::body::Body;
use axum::extract::ws::{Message, WebSocketUpgrade};
use axum::extract::{FromRequestParts, Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use futures_util::{StreamExt, stream};
use reqwest::Url;
use tokio::sync::mpsc;

use super::server::{Outbox, Scripted};
use crate::support::{Value, json};

#[derive(Clone)]
pub(crate) struct Web {
    pub(crate) origin: String,
    server: Scripted,
    site: Arc<Mutex<Site>>,
}

#[derive(Default)]
pub(super) struct Site {
    pub(super) is_down: bool,
    /// Raising it makes the server forget its sessions.
    pub(super) session: u32,
    pub(super) needs_login: bool,
    /// The number of the one access token that is good. Raising it revokes that.
    pub(super) token: u32,
    /// Of the last request.
    pub(super) headers: String,
    pub(super) grants: Vec<String>,
    events: Option<Outbox>,
}

impl Web {
    pub(crate) async fn start(server: &Scripted) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let origin = format!("http://{}", listener.local_addr().unwrap());
        let web = Self { origin, server: server.clone(), site: Arc::default() };
        let router = axum::Router::new().fallback(respond).with_state(web.clone());
        tokio::spawn(axum::serve(listener, router).into_future());
        web
    }

    pub(super) fn site(&self) -> std::sync::MutexGuard<'_, Site> {
        self.site.lock().unwrap()
    }

    /// `transport` is `http`, `sse` or `ws`.
    pub(super) fn config(&self, transport: &str) -> Value {
        let url = format!("{}/{transport}", self.origin);
        json!({ "type": transport, "url": if transport == "ws" { url.replace("http:", "ws:") } else { url } })
    }

    fn authorization(&self, path: &str, query: &str, body: &str, basic: &str) -> Option<Response> {
        let fields = |text: &str| -> HashMap<_, _> {
            Url::parse(&format!("http://localhost/?{text}"))
                .unwrap()
                .query_pairs()
                .into_owned()
                .collect()
        };
        let at = |path: &str| format!("{}/{path}", self.origin);
        let document = match path {
            "/resource" => {
                json!({ "resource": self.origin, "authorization_servers": [self.origin] })
            }
            "/.well-known/oauth-authorization-server" => json!({
                "issuer": self.origin,
                "authorization_endpoint": at("authorize"),
                "token_endpoint": at("token"),
                "registration_endpoint": at("register"),
                "response_types_supported": ["code"],
                "code_challenge_methods_supported": ["S256"],
            }),
            "/register" => {
                json!({ "client_id": "id", "client_secret": "hush", "redirect_uris": [] })
            }
            "/authorize" => {
                let asked = fields(query);
                assert_eq!(asked["code_challenge_method"], "S256");
                let back = format!("{}?code=c&state={}", asked["redirect_uri"], asked["state"]);
                return Some(Redirect::to(&back).into_response());
            }
            // That is `id:hush`.
            "/token" if basic != "Basic aWQ6aHVzaA==" => {
                return Some(StatusCode::UNAUTHORIZED.into_response());
            }
            "/token" => {
                let mut site = self.site();
                site.grants.push(fields(body)["grant_type"].clone());
                let access = format!("access-token-{}", site.token);
                json!({ "access_token": access, "token_type": "Bearer", "refresh_token": "r", "expires_in": 3600 })
            }
            _ => return None,
        };
        Some(([("content-type", "application/json")], document.to_string()).into_response())
    }
}

async fn respond(State(web): State<Web>, request: Request) -> Response {
    let (mut head, body) = request.into_parts();
    let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
    let upgrade = WebSocketUpgrade::from_request_parts(&mut head, &()).await;
    let (path, body) = (head.uri.path(), String::from_utf8_lossy(&body));
    let header = |name| head.headers.get(name).map_or("", |value| value.to_str().unwrap());
    let query = head.uri.query().unwrap_or_default();
    if let Some(response) = web.authorization(path, query, &body, header("authorization")) {
        return response;
    }
    let mut site = web.site();
    site.headers = format!("{:?}", head.headers);
    if site.is_down {
        return StatusCode::BAD_GATEWAY.into_response();
    }
    if site.needs_login && header("authorization") != format!("Bearer access-token-{}", site.token)
    {
        let challenge = format!(r#"Bearer resource_metadata="{}/resource""#, web.origin);
        return (StatusCode::UNAUTHORIZED, [("www-authenticate", challenge)]).into_response();
    }
    let (server, message) =
        (web.server.clone(), serde_json::from_str(&body).unwrap_or(Value::Null));
    let (outbox, mut outgoing) = mpsc::unbounded_channel::<Value>();
    if let Ok(upgrade) = upgrade {
        return upgrade.protocols(["mcp"]).on_upgrade(async move |mut socket| loop {
            tokio::select! {
                Some(message) = outgoing.recv() => drop(socket.send(Message::text(message.to_string())).await),
                message = socket.recv() => match message {
                    Some(Ok(Message::Text(text))) => server.take(text.parse().unwrap(), &outbox),
                    _ => return,
                },
            }
        });
    }
    let session = site.session.to_string();
    let first = match (head.method.as_str(), path) {
        (_, "/moved") => return Redirect::temporary("/http").into_response(),
        ("GET", "/sse") => {
            site.events = Some(outbox);
            "event: endpoint\ndata: /messages\n\n"
        }
        ("POST", "/messages") => {
            server.take(message, site.events.as_ref().unwrap());
            return StatusCode::ACCEPTED.into_response();
        }
        ("POST", "/http") if !["", &session].contains(&header("mcp-session-id")) => {
            return StatusCode::NOT_FOUND.into_response();
        }
        ("POST", "/http") => {
            let is_request = !message["id"].is_null() && !message["method"].is_null();
            server.take(message, &outbox);
            if !is_request {
                return StatusCode::ACCEPTED.into_response();
            }
            ": begin\n\n"
        }
        _ => return StatusCode::METHOD_NOT_ALLOWED.into_response(),
    };
    let events = stream::poll_fn(move |context| outgoing.poll_recv(context));
    let events = stream::iter([first.to_owned()]).chain(events.map(|it| format!("data: {it}\n\n")));
    let body = Body::from_stream(events.map(Ok::<_, std::io::Error>));
    let mut response = ([("content-type", "text/event-stream")], body).into_response();
    if web.server.state().era != super::server::Era::Modern {
        response.headers_mut().insert("mcp-session-id", session.parse().unwrap());
    }
    response
}

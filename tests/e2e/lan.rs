//! Other machines: the TLS listener, pairing, and `--host`. Here the listener is bound to loopback;
//! `namespaces` has the tests over a network.

mod hosts;
mod listener;
mod namespaces;
mod pairing;
mod scopes;

use crate::support::*;

/// A daemon that listens with TLS on loopback.
pub(crate) async fn listening() -> World {
    let world = World::start().await;
    world.claudectl(&["remote", "enable", "--listen", "127.0.0.1:0"]).await.success();
    world
}

/// What `claudectl pair` gives.
pub(crate) async fn invite(server: &World, scope: &str) -> Value {
    server.claudectl(&["pair", "--scope", scope, "--name", "laptop", "--json"]).await.json()
}

/// The arguments of the `host add` that takes up an invitation, and calls its host `desk`.
pub(crate) fn host_add(invitation: &Value) -> [&str; 8] {
    let text = |pointer| invitation.pointer(pointer).and_then(Value::as_str).unwrap();
    let [address, code, fingerprint] = ["/addresses/0", "/code", "/fingerprint"].map(text);
    ["host", "add", "desk", address, "--code", code, "--fingerprint", fingerprint]
}

/// Another machine, on which `server` is the host `desk`. There it is the device `laptop`.
pub(crate) async fn paired_with(server: &World, scope: &str) -> World {
    let client = World::without_daemon();
    client.claudectl(&host_add(&invite(server, scope).await)).await.success();
    client
}

/// The address of the TLS listener.
async fn lan_address(server: &World) -> String {
    let status = server.connect().await.call("remote/status", json!({})).await;
    status["listen"].as_str().unwrap().to_owned()
}

/// A POST to either listener from `source`, which is on loopback. It believes any certificate.
async fn post_from(source: &str, url: &str, headers: &[(&str, &str)], body: Value) -> HttpResponse {
    let client = reqwest::Client::builder().no_proxy().tls_danger_accept_invalid_certs(true);
    let client = client.local_address(source.parse::<std::net::IpAddr>().unwrap()).build().unwrap();
    let request = client.post(url).body(body.to_string());
    let request = headers.iter().fold(request, |it, (name, value)| it.header(*name, *value));
    let response = in_time("an HTTP response", request.send()).await.unwrap();
    HttpResponse { status: response.status().as_u16(), body: response.text().await.unwrap() }
}

/// `origin` is a listener's scheme and address.
async fn redeem(origin: &str, code: &Value) -> HttpResponse {
    let body = json!({ "code": code, "name": "phone" });
    post_from("127.0.0.1", &format!("{origin}/pair"), &[], body).await
}

/// `device/self` with a token.
async fn who(origin: &str, token: &str, headers: &[(&str, &str)]) -> HttpResponse {
    let bearer = format!("Bearer {token}");
    let headers = [&[("authorization", bearer.as_str())], headers].concat();
    let call = json!({ "jsonrpc": "2.0", "id": 1, "method": "device/self" });
    post_from("127.0.0.1", &format!("{origin}/rpc"), &headers, call).await
}

/// Pairs the device `phone` with the listener at `origin`, and returns its token.
async fn token_from(server: &World, origin: &str, scope: &str) -> String {
    let invitation = server.connect().await.call("device/invite", json!({ "scope": scope })).await;
    redeem(origin, &invitation["code"]).await.json()["token"].as_str().unwrap().to_owned()
}

fn loopback(server: &World) -> String {
    format!("http://{}", server.endpoint().address())
}

async fn lan(server: &World) -> String {
    format!("https://{}", lan_address(server).await)
}

/// A new device, connected as a browser on the daemon's machine would be.
pub(crate) async fn browser(server: &World, scope: &str) -> Client {
    let token = token_from(server, &loopback(server), scope).await;
    let offers = format!("clauded, bearer.{token}");
    let headers = [("sec-websocket-protocol", &*offers), ("origin", &loopback(server))];
    Client::over_tcp(&server.endpoint(), &headers).await.unwrap()
}

#[track_caller]
fn assert_refused(response: &HttpResponse, status: u16, reason: &str) {
    assert!(response.status == status && response.body.contains(reason), "{response:?}");
}

#[tokio::test]
async fn a_paired_machine_runs_a_prompt_until_it_is_revoked() {
    let desk = listening().await;
    let laptop = paired_with(&desk, "control").await;
    desk.model.script([Reply::says("Hello from the desk.")]);
    let cwd = desk.project.to_str().unwrap();

    let answer = laptop.claudectl(&["--host", "desk", "--cwd", cwd, "-p", "Hello?"]).await;
    assert_eq!(answer.success(), "Hello from the desk.\n");
    let sessions = laptop.claudectl(&["--host", "desk", "ls", "--json"]).await.json();
    let id = sessions[0]["sessionId"].as_str().unwrap();
    let log = laptop.claudectl(&["log", id, "--host", "desk"]).await;
    assert!(log.success().contains("From laptop:\n> Hello?"), "{log:#?}");
    assert!(!laptop.state.join("clauded.db").exists(), "it started a daemon of its own");

    desk.claudectl(&["device", "revoke", "laptop"]).await.success();
    let refused = laptop.claudectl(&["--host", "desk", "ls"]).await;
    assert!(refused.failure().contains("this device was revoked"), "{refused:#?}");
}

//! `claudectl remote`: the listener's life, its certificate, and strangers who hold it up.

use sha2::{Digest, Sha256};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use super::*;

async fn status(world: &World) -> Value {
    world.claudectl(&["remote", "status", "--json"]).await.json()
}

#[tokio::test]
async fn it_is_off_until_enabled_and_then_outlasts_restarts() {
    let mut desk = World::start().await;
    let off = desk.claudectl(&["remote", "status"]).await;
    assert!(off.code == Some(1) && off.stdout.starts_with("Remote access is off"), "{off:#?}");
    assert!(desk.claudectl(&["pair"]).await.failure().contains("claudectl remote enable"));
    assert!(!desk.state.join("remote.pem").exists());

    // No other test binds this address, so the port stays free while the listener is away.
    desk.claudectl(&["remote", "enable", "--listen", "127.0.10.1:0"]).await.success();
    let (laptop, before) = (paired_with(&desk, "watch").await, status(&desk).await);
    let list = async || laptop.claudectl(&["--host", "desk", "ls"]).await;
    desk.claudectl(&["daemon", "restart"]).await.success();
    list().await.success();
    desk.crash_and_restart().await;
    assert_eq!(status(&desk).await, before);

    let mut watching = laptop.spawn_claudectl(&["--host", "desk", "watch"]);
    let is_connected =
        async || desk.claudectl(&["device", "ls", "--json"]).await.json()[0]["connected"] == true;
    wait_until("the laptop to connect", is_connected).await;
    desk.claudectl(&["remote", "disable"]).await.success();
    wait_until("its connection to be cut", async || !is_connected().await).await;
    watching.child.kill().await.unwrap();
    desk.restart_daemon().await;
    assert!(list().await.failure().contains("nothing listens there"));

    desk.claudectl(&["remote", "enable"]).await.success();
    assert_eq!(status(&desk).await, before);
    list().await.success();
}

#[tokio::test]
async fn a_port_that_is_taken_stops_nothing_else() {
    let mut world = World::start().await;
    world.claudectl(&["remote", "enable", "--listen", "127.0.10.2:0"]).await.success();
    let (before, taken) = (status(&world).await, TcpListener::bind("127.0.0.1:0").await.unwrap());
    let address = taken.local_addr().unwrap().to_string();
    let refused = world.claudectl(&["remote", "enable", "--listen", &address, "--new-cert"]).await;
    assert!(refused.failure().contains("could not listen on"), "{refused:#?}");
    assert_eq!(status(&world).await, before);

    world.stop_daemon().await;
    let squatter = TcpListener::bind(before["listen"].as_str().unwrap()).await.unwrap();
    world.start_daemon().await;
    assert!(world.claudectl(&["pair"]).await.failure().contains("could not listen on"));
    drop(squatter);
    wait_until("the listener", async || status(&world).await == before).await;
}

#[tokio::test]
async fn the_users_own_certificate_is_served_and_a_bad_one_changes_nothing() {
    let world = listening().await;
    let own = rcgen::generate_simple_self_signed(["*.example.test".to_owned()]).unwrap();
    let saved_on_windows = |pem: String| format!("\u{feff}{}", pem.replace('\n', "\r\n"));
    world.write("cert.pem", saved_on_windows(own.cert.pem()));
    world.write("key.pem", saved_on_windows(own.signing_key.serialize_pem()));
    world.write("other.pem", rcgen::KeyPair::generate().unwrap().serialize_pem());
    let enable = async |cert, key| {
        world.claudectl(&["remote", "enable", "--cert", cert, "--key", key]).await
    };

    let before = status(&world).await;
    for (cert, key, reason) in [
        ("gone.pem", "key.pem", "gone.pem: there is no such file"),
        ("key.pem", "key.pem", "holds no certificate"),
        ("cert.pem", "cert.pem", "holds no unencrypted private key"),
        ("cert.pem", "other.pem", "does not go with the certificate"),
    ] {
        let refused = enable(cert, key).await;
        assert!(refused.failure().contains(reason), "{refused:#?}");
    }
    assert_eq!(status(&world).await, before);

    let free = ["--listen", "127.0.0.1:0"];
    let flags = ["remote", "enable", "--cert", "cert.pem", "--key", "key.pem"];
    world.claudectl(&[&flags[..], &free].concat()).await.success();
    assert_eq!(status(&world).await["fingerprint"], hex::encode(Sha256::digest(own.cert.der())));
    paired_with(&world, "watch").await.claudectl(&["--host", "desk", "ls"]).await.success();
    let origin = lan(&world).await;
    let token = token_from(&world, &origin, "watch").await;
    assert_eq!(who(&origin, &token, &[("host", "desk.example.test")]).await.status, 200);
}

#[tokio::test]
async fn it_speaks_no_plain_http_and_serves_no_webhooks() {
    let world = listening().await;
    let mut plain = TcpStream::connect(lan_address(&world).await).await.unwrap();
    plain.write_all(b"GET /healthz HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n").await.unwrap();
    let mut answer = Vec::new();
    let _ = in_time("the connection to end", plain.read_to_end(&mut answer)).await;
    assert!(!answer.starts_with(b"HTTP"));

    let hook =
        post_from("127.0.0.1", &format!("{}/hooks/x", lan(&world).await), &[], json!({})).await;
    assert!(hook.status >= 400 && !hook.body.contains("schedule"), "{hook:?}");
}

#[tokio::test]
async fn a_flood_of_silent_strangers_pushes_out_only_itself() {
    let desk = listening().await;
    let (laptop, address) = (paired_with(&desk, "watch").await, lan_address(&desk).await);
    let mut flood = Vec::new();
    for _ in 0..300 {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 2], 0).into()).unwrap();
        flood.push(socket.connect(address.parse().unwrap()).await.unwrap());
    }

    laptop.claudectl(&["--host", "desk", "ls"]).await.success();
    for stranger in &mut flood[..300 - 256] {
        assert_eq!(in_time("a stranger's end", stranger.read(&mut [0])).await.unwrap(), 0);
    }
}

//! MCP, WebFetch and plugins over TLS, directly and through a proxy. All ends on loopback: only the
//! test's own proxy knows the name [`HOST`].

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::http::Uri;
use axum::response::{IntoResponse, Redirect, Response};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;

use crate::mcp::server::{Era, Scripted};
use crate::mcp::web::Web;
use crate::mcp::with_server;
use crate::plugins::{commit, folder};
use crate::support::*;

const HOST: &str = "site.example.invalid";

/// Puts TLS before a plain server, and is also a proxy that leads every `CONNECT` to itself.
pub(crate) struct Front {
    port: u16,
    pub(crate) authority: PathBuf,
    /// The head of each `CONNECT`.
    tunnels: Arc<Mutex<Vec<String>>>,
}

impl Front {
    /// Also starts the daemon, with this front's authority as the only one that it believes.
    pub(crate) async fn start(world: &mut World, backend: &str) -> Self {
        let front = Self::unknown(world, backend).await;
        world.start_daemon_with(|daemon| _ = daemon.env("SSL_CERT_FILE", &front.authority)).await;
        front
    }

    async fn unknown(world: &World, backend: &str) -> Self {
        Self::speaking(world, backend, Vec::new()).await
    }

    /// No daemon believes it yet. `protocols` are those that it offers by ALPN.
    pub(crate) async fn speaking(world: &World, backend: &str, protocols: Vec<Vec<u8>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, format!("Authority {port}"));
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let (key, names) = (KeyPair::generate().unwrap(), [HOST.into(), "127.0.0.1".into()]);
        let leaf = CertificateParams::new(names).unwrap().signed_by(&key, &issuer).unwrap();
        let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
        let config = ServerConfig::builder_with_provider(default_provider().into());
        let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let mut acceptor = config.with_single_cert(vec![leaf.der().clone()], key).unwrap();
        acceptor.alpn_protocols = protocols;
        let acceptor = TlsAcceptor::from(Arc::new(acceptor));

        let authority = world.write(&format!("../{port}.pem"), issuer.pem());
        let front = Self { port, authority, tunnels: Arc::default() };
        let (backend, tunnels) = (backend.replace("http://", ""), Arc::clone(&front.tunnels));
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (acceptor, tunnels) = (acceptor.clone(), Arc::clone(&tunnels));
                tokio::spawn(relay(stream, acceptor, backend.clone(), tunnels));
            }
        });
        front
    }

    pub(crate) fn origin(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    fn use_as_proxy(&self, world: &mut World) {
        world.env.insert("HTTPS_PROXY".into(), format!("http://ann:pw@127.0.0.1:{}", self.port));
    }

    /// Whether any was opened since the last call, and each to [`HOST`].
    fn has_tunnelled(&self) -> bool {
        let heads = std::mem::take(&mut *self.tunnels.lock().unwrap());
        let start = format!("CONNECT {HOST}:443 ");
        !heads.is_empty() && heads.iter().all(|it| it.starts_with(&start))
    }
}

async fn relay(
    stream: TcpStream,
    acceptor: TlsAcceptor,
    backend: String,
    tunnels: Arc<Mutex<Vec<String>>>,
) -> std::io::Result<()> {
    let mut stream = BufReader::new(stream);
    if stream.fill_buf().await?.starts_with(b"C") {
        let mut head = String::new();
        while stream.read_line(&mut head).await? > 2 {}
        // That is `ann:pw`.
        if !head.contains("Basic YW5uOnB3") {
            let challenge = "HTTP/1.1 407 X\r\nProxy-Authenticate: Basic realm=\"x\"\r\n\
                             Content-Length: 0\r\nConnection: close\r\n\r\n";
            return stream.write_all(challenge.as_bytes()).await;
        }
        tunnels.lock().unwrap().push(head);
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    }
    let (mut outer, mut inner) =
        (acceptor.accept(stream).await?, TcpStream::connect(backend).await?);
    tokio::io::copy_bidirectional(&mut outer, &mut inner).await.map(drop)
}

/// Serves the home's files, `/moved/FILE` as a redirect, and its folder `repo` to git. Returns its
/// origin.
pub(crate) async fn serve_home(world: &World) -> String {
    let home = world.home.clone();
    let respond = async move |uri: Uri, body: Bytes| -> Response {
        let upload = |options: &[&str]| {
            std::fs::write(home.join("request"), &body).unwrap();
            let mut git = std::process::Command::new("/usr/bin/git");
            git.args(["upload-pack", "--stateless-rpc"]).args(options).arg(home.join("repo"));
            git.env_clear().stdin(std::fs::File::open(home.join("request")).unwrap());
            git.output().unwrap().stdout
        };
        let (kind, bytes) = match uri.path() {
            "/repo/info/refs" => {
                let refs = upload(&["--advertise-refs"]);
                let bytes = [&b"001e# service=git-upload-pack\n0000"[..], &refs].concat();
                ("application/x-git-upload-pack-advertisement", bytes)
            }
            "/repo/git-upload-pack" => ("application/x-git-upload-pack-result", upload(&[])),
            path if path.starts_with("/moved/") => {
                return Redirect::temporary(&path["/moved".len()..]).into_response();
            }
            path => match std::fs::read(home.join(&path[1..])) {
                Ok(bytes) => ("text/plain", bytes),
                Err(_) => return axum::http::StatusCode::NOT_FOUND.into_response(),
            },
        };
        ([("content-type", kind)], bytes).into_response()
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    let handler = move |uri, body| {
        let respond = respond.clone();
        async move { respond(uri, body).await }
    };
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(handler)).into_future());
    origin
}

#[tokio::test]
async fn each_mcp_transport_works_directly_and_through_the_proxy_but_not_with_a_stranger() {
    let (mut world, web) =
        (World::without_daemon(), Web::start(&Scripted::start(Era::Legacy).await).await);
    let front = Front::start(&mut world, &web.origin).await;
    let stranger = Front::unknown(&world, &web.origin).await;
    front.use_as_proxy(&mut world);
    for transport in ["http", "sse", "ws"] {
        let session = async |origin: String| {
            let origin = if transport == "ws" { origin.replace("https", "wss") } else { origin };
            let config = json!({ "type": transport, "url": format!("{origin}/{transport}") });
            world.session_with(with_server(config)).await
        };
        let echo = async |origin| {
            world
                .use_tool(&mut session(origin).await, "mcp__it__echo", json!({ "text": "hi" }))
                .await
        };
        assert_says(&echo(front.origin()).await, false, &["echo: hi"]);
        assert!(!front.has_tunnelled(), "loopback goes direct");
        assert_says(&echo(format!("https://{HOST}")).await, false, &["echo: hi"]);
        assert!(front.has_tunnelled(), "{transport}");
        assert_says(&echo(stranger.origin()).await, true, &["certificate"]);
    }
}

#[tokio::test]
async fn a_page_comes_directly_and_through_the_proxy_but_not_from_a_stranger() {
    let mut world = World::without_daemon();
    let site = serve_home(&world).await;
    world.write("../home/page", "The words.");
    let (front, stranger) =
        (Front::start(&mut world, &site).await, Front::unknown(&world, &site).await);
    front.use_as_proxy(&mut world);
    let rules = ["127.0.0.1", HOST].map(|host| format!("WebFetch(domain:{host})"));
    let mut session = world.session_with(json!({ "allowedTools": rules })).await;
    for (origin, is_error, says, is_tunnelled) in [
        (front.origin(), false, "The words.", false),
        (format!("https://{HOST}"), false, "The words.", true),
        (stranger.origin(), true, "certificate", false),
    ] {
        let input = json!({ "url": format!("{origin}/moved/page") });
        assert_says(&world.use_tool(&mut session, "WebFetch", input).await, is_error, &[says]);
        assert_eq!(front.has_tunnelled(), is_tunnelled, "{origin}");
    }
}

#[tokio::test]
async fn git_fetches_a_plugin_with_the_clients_authority_and_proxy() {
    let mut world = World::without_daemon();
    let site = serve_home(&world).await;
    let front = Front::start(&mut world, &site).await;
    let first = commit(&world, &folder(&world, "repo", &[("commands/go.md", "Go.")]));
    let direct = format!("{}/repo", front.origin());
    assert_has(
        world.claudectl(&["plugin", "add", &direct, "-y"]).await.failure(),
        &["certificate"],
    );
    world.env.insert("GIT_SSL_CAINFO".into(), front.authority.display().to_string());
    assert_has(&ctl(&world, &["plugin", "add", &direct, "-y"]).await, &[&first[..12], "repo:go"]);

    let second = commit(&world, &folder(&world, "repo", &[("commands/on.md", "On.")]));
    front.use_as_proxy(&mut world);
    let shown = ctl(&world, &["plugin", "add", &format!("https://{HOST}/repo"), "-y"]).await;
    assert_has(&shown, &[&second[..12], "repo:on"]);
    assert!(front.has_tunnelled());
}

#[tokio::test]
async fn servers_and_pages_are_believed_on_the_word_of_the_sessions_own_authority() {
    let (mut world, web) =
        (World::start().await, Web::start(&Scripted::start(Era::Legacy).await).await);
    world.write("../home/page", "The words.");
    for (backend, tool, mut input, says) in [
        (web.origin.clone(), "mcp__it__echo", json!({ "text": "hi" }), "echo: hi"),
        (serve_home(&world).await, "WebFetch", json!({}), "The words."),
    ] {
        let front = Front::unknown(&world, &backend).await;
        world.env.insert("NODE_EXTRA_CA_CERTS".into(), front.authority.display().to_string());
        let mut params =
            with_server(json!({ "type": "http", "url": format!("{}/http", front.origin()) }));
        params["allowedTools"] = json!(["mcp__it", "WebFetch(domain:127.0.0.1)"]);
        input["url"] = json!(format!("{}/page", front.origin()));
        let mut session = world.session_with(params).await;
        assert_says(&world.use_tool(&mut session, tool, input).await, false, &[says]);
    }
}

/// A SOCKS 5 proxy that leads [`HOST`] to this address, and no other name anywhere.
async fn socks_proxy(backend: String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = format!("socks5://{}", listener.local_addr().unwrap());
    let serve = async move |mut near: TcpStream| -> std::io::Result<()> {
        let (mut greeting, mut request) = ([0; 3], [0; 7 + HOST.len()]);
        near.read_exact(&mut greeting).await?;
        near.write_all(&[5, 0]).await?;
        near.read_exact(&mut request).await?;
        assert_eq!(&request[5..5 + HOST.len()], HOST.as_bytes());
        near.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
        let mut far = TcpStream::connect(backend.replace("http://", "")).await?;
        tokio::io::copy_bidirectional(&mut near, &mut far).await.map(drop)
    };
    tokio::spawn(async move {
        while let Ok((near, _)) = listener.accept().await {
            let serve = serve.clone();
            tokio::spawn(async move { serve(near).await });
        }
    });
    address
}

#[tokio::test]
async fn the_model_and_a_page_are_reached_through_socks() {
    let mut world = World::start().await;
    world.write("../home/page", "The words.");
    let site = Front::unknown(&world, &serve_home(&world).await).await;
    for (name, value) in [
        ("ANTHROPIC_BASE_URL", format!("http://{HOST}")),
        ("ALL_PROXY", socks_proxy(world.model.url()).await),
        ("HTTPS_PROXY", socks_proxy(format!("127.0.0.1:{}", site.port)).await),
        ("NODE_EXTRA_CA_CERTS", site.authority.display().to_string()),
    ] {
        world.env.insert(name.into(), value);
    }
    let mut session = world.session_with(json!({ "allowedTools": ["WebFetch"] })).await;
    let input = json!({ "url": format!("https://{HOST}/page") });
    assert_says(&world.use_tool(&mut session, "WebFetch", input).await, false, &["The words."]);
}

//! A company's gateway: its headers, its authority, and the certificate that it wants from us.

use std::sync::Arc;

use clauded_scripted_model::{Dialect, ScriptedModel};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig};

use super::{assert_fails, set, world_in};
use crate::environment::files_holding;
use crate::support::*;

const HEADERS: &str = "X-Team: a: b\r\n\r\nX-Gateway-Key: only-for-the-gateway\r\n";

#[tokio::test]
async fn custom_headers_go_to_their_endpoint_alone_and_are_never_stored() {
    let mut world = world_in(Dialect::Messages).await;
    set(&mut world, &[("ANTHROPIC_CUSTOM_HEADERS", HEADERS)]);
    world.model.respond_with(|_| Reply::says("Hi."));
    let mut session = world.session().await;
    session.run("Go.").await.answer();
    session.prompt_with(json!({ "content": "From another shell.", "env": {} })).await;
    session.until_turn_ends().await.answer();
    for request in world.model.requests() {
        assert_eq!(request.header("x-team"), Some("a: b"));
        assert_eq!(request.header("x-gateway-key"), Some("only-for-the-gateway"));
    }
    assert_eq!(files_holding(&world.state, "only-for-the-gateway"), [""; 0]);

    set(&mut world, &[("OPEN_KEY", API_KEY)]);
    world.session_with(json!({ "model": "open/coder" })).await.run("Go.").await.answer();
    assert_eq!(world.model.last_request().header("x-gateway-key"), None);
    let other = ScriptedModel::start().unwrap();
    other.script([Reply::says("Elsewhere.")]);
    let env = json!({ "ANTHROPIC_BASE_URL": other.url(), "ANTHROPIC_API_KEY": API_KEY });
    session.prompt_with(json!({ "content": "Move.", "env": env })).await;
    session.until_turn_ends().await.answer();
    assert_eq!(other.last_request().header("x-gateway-key"), None);

    for bad in ["only-for-the-gateway", "Host: elsewhere", "A B: only-for-the-gateway"] {
        set(&mut world, &[("ANTHROPIC_CUSTOM_HEADERS", bad)]);
        let refused = world.claudectl(&["-p", "Hi."]).await;
        assert!(
            refused.failure().contains("`Name: value`") && !refused.stderr.contains("only-for")
        );
    }
}

#[tokio::test]
async fn a_token_in_the_settings_stays_with_the_gateway_that_they_name() {
    let (mut world, other) = (super::bare_world(), ScriptedModel::start().unwrap());
    world.start_daemon().await;
    let own = json!({ "ANTHROPIC_BASE_URL": world.model.url(), "ANTHROPIC_AUTH_TOKEN": API_KEY, "ANTHROPIC_CUSTOM_HEADERS": HEADERS });
    world.write("../home/.claude/settings.json", json!({ "env": own }).to_string());
    other.configure(|options| options.key = None);
    for (server, is_home) in [(&world.model, true), (&other, false)] {
        server.script([Reply::says("Hi.")]);
        let settings = json!({ "env": { "ANTHROPIC_BASE_URL": server.url() } }).to_string();
        world.claudectl(&["-p", "Hi.", "--settings", &settings]).await.success();
        let request = server.last_request();
        assert_eq!([request.key(), request.header("x-team")].map(|it| it.is_some()), [is_home; 2]);
    }
}

#[tokio::test]
async fn a_sessions_own_authority_and_certificate_open_a_gateway() {
    let mut world = world_in(Dialect::Messages).await;
    let authority = |name: &str| {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
    };
    let (issuer, key) = (authority("Company"), KeyPair::generate().unwrap());
    let leaf =
        CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&key, &issuer).unwrap();
    let (mut roots, crypto) = (RootCertStore::empty(), Arc::new(default_provider()));
    roots.add(issuer.der().clone()).unwrap();
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::clone(&crypto));
    let config = ServerConfig::builder_with_provider(crypto).with_safe_default_protocol_versions();
    let config = config.unwrap().with_client_cert_verifier(clients.build().unwrap());
    let der = PrivateKeyDer::Pkcs8(key.serialize_der().into());
    let acceptor = TlsAcceptor::from(Arc::new(
        config.with_single_cert(vec![leaf.der().clone()], der).unwrap(),
    ));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    set(
        &mut world,
        &[("ANTHROPIC_BASE_URL", &format!("https://{}", listener.local_addr().unwrap()))],
    );
    let backend = world.model.url().replace("http://", "");
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (accepting, backend) = (acceptor.accept(stream), backend.clone());
            tokio::spawn(async move {
                let (mut outer, mut inner) = (accepting.await?, TcpStream::connect(backend).await?);
                tokio::io::copy_bidirectional(&mut outer, &mut inner).await
            });
        }
    });
    let name_file = |world: &mut World, variable: &str, pem: String| {
        let path = world.write(&format!("../{variable}-{}.pem", pem.len()), pem);
        set(world, &[(variable, path.to_str().unwrap())]);
    };

    name_file(&mut world, "NODE_EXTRA_CA_CERTS", authority("Another").pem());
    assert_fails(
        &mut world.session().await,
        "model_error",
        &["not trusted", "NODE_EXTRA_CA_CERTS"],
    )
    .await;
    name_file(
        &mut world,
        "NODE_EXTRA_CA_CERTS",
        format!("\u{feff}{}", issuer.pem().replace('\n', "\r\n")),
    );
    assert_fails(&mut world.session().await, "model_error", &[]).await;
    name_file(&mut world, "CLAUDE_CODE_CLIENT_CERT", leaf.pem());
    assert_fails(&mut world.session().await, "model_error", &["its unencrypted key"]).await;
    name_file(&mut world, "CLAUDE_CODE_CLIENT_KEY", key.serialize_pem());
    world.model.script([Reply::says("Come in.")]);
    assert_eq!(world.session().await.run("Go.").await.answer(), "Come in.");
}

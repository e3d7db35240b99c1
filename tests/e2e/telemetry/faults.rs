//! Collectors that fail, settings that are wrong, and what `doctor` says of them.

use super::collector::{Collector, Mood, PROTOCOLS};
use super::{Variables, quick, settle, world_with};
use crate::support::*;
use crate::tls::Front;

async fn diagnosis(world: &World) -> Option<(bool, String)> {
    let params = json!({ "cwd": world.project, "env": world.env });
    let checks = world.connect().await.call("daemon/check", params).await["checks"].take();
    let check = checks.as_array().unwrap().iter().find(|check| check["name"] == "telemetry")?;
    Some((check["ok"] == true, check["detail"].as_str().unwrap().to_owned()))
}

#[tokio::test]
async fn a_collector_that_never_answers_holds_up_no_turn_and_no_stop() {
    for protocol in ["grpc", "http/protobuf"] {
        let collector = Collector::start(protocol).await;
        collector.set_mood(Mood::Stalling);
        let variables = quick(&collector, &[("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000")]);
        let mut world = world_with(variables).await;
        world.model.respond_with(|_| Reply::says("Fine."));
        let mut session = world.session().await;
        session.run("One.").await.answer();
        collector.until("an export of each signal", |got| got.headers.len() == 3).await;
        session.run("Two.").await.answer();
        world.claudectl(&["-p", "Three."]).await.success();
        world.stop_daemon().await;
        assert_eq!(collector.received().headers.len(), 3, "each signal has one export under way");
    }
}

#[tokio::test]
async fn a_refusal_is_logged_once_named_by_doctor_and_over_when_the_collector_accepts_again() {
    for protocol in PROTOCOLS {
        let collector = Collector::start(protocol).await;
        collector.set_mood(Mood::Refusing);
        let world = world_with(quick(&collector, &[])).await;
        world.model.script([Reply::says("Fine.")]);
        world.session().await.run("Go.").await.answer();
        let complaints = || world.logs().matches("fails, and its data is lost").count();
        collector.until("many refusals", |got| got.headers.len() > 8).await;
        wait_until("a complaint for each signal", async || complaints() == 3).await;
        let (is_ok, detail) = diagnosis(&world).await.unwrap();
        let cause = if protocol == "grpc" { "Unauthenticated" } else { "401" };
        assert!(
            !is_ok && detail.matches(cause).count() == 3 && detail.contains("lost so far"),
            "{detail}"
        );

        collector.set_mood(Mood::Accepting);
        settle(&world, &collector).await;
        let (is_ok, detail) = diagnosis(&world).await.unwrap();
        assert!(is_ok && detail.matches("accepts them").count() == 3, "{detail}");
        assert_eq!(complaints(), 3);
    }
}

#[tokio::test]
async fn doctor_names_each_wrong_setting_and_a_collector_that_is_not_there() {
    let collector = Collector::start("http/protobuf").await;
    let mut world = world_with(Variables::new()).await;
    assert_eq!(diagnosis(&world).await, None);
    let bare = world.env.clone();
    // Bound, so that nothing else can take the port, and not listening.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let dead = format!("http://{}/?token=hush", closed.local_addr().unwrap());
    for (name, value, expected) in [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &*dead, "by http/protobuf: Connection refused"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "hush", "OTEL_EXPORTER_OTLP_ENDPOINT must be a URL"),
        (
            "OTEL_EXPORTER_OTLP_LOGS_PROTOCOL",
            "udp",
            "OTEL_EXPORTER_OTLP_LOGS_PROTOCOL can't be `udp`",
        ),
        ("OTEL_EXPORTER_OTLP_HEADERS", "a=1,Bearer hush", "entry 2 of OTEL_EXPORTER_OTLP_HEADERS"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "a=hush%0D%0Ab: 2", "entry 1 of OTEL_EXPORTER_OTLP_HEADERS"),
        ("OTEL_METRICS_EXPORTER", "prometheus", "only otlp and none are supported"),
        ("OTEL_METRIC_EXPORT_INTERVAL", "10s", "OTEL_METRIC_EXPORT_INTERVAL can't be `10s`"),
        ("OTEL_RESOURCE_ATTRIBUTES", "team", "entry 1 of OTEL_RESOURCE_ATTRIBUTES"),
    ] {
        world.env = bare.clone().into_iter().chain(quick(&collector, &[(name, value)])).collect();
        let (is_ok, detail) = diagnosis(&world).await.unwrap();
        assert!(!is_ok && detail.contains(expected) && !detail.contains("hush"), "{detail}");
    }
    let output = world.claudectl(&["doctor"]).await;
    assert!(output.stdout.contains("FAIL telemetry metrics to http://127.0.0.1:"), "{output:#?}");
    world.env.remove("CLAUDE_CODE_ENABLE_TELEMETRY");
    assert_eq!(
        diagnosis(&world).await.unwrap().1,
        "it is off; CLAUDE_CODE_ENABLE_TELEMETRY=1 switches it on"
    );
}

#[tokio::test]
async fn over_tls_a_collector_is_believed_only_with_its_authority() {
    for protocol in ["grpc", "http/protobuf"] {
        let collector = Collector::start(protocol).await;
        let mut world = World::without_daemon();
        let protocols = if protocol == "grpc" { vec![b"h2".to_vec()] } else { Vec::new() };
        let front = Front::speaking(&world, &collector.url, protocols).await;
        // Some authority, so that the machine's own play no part.
        let other = Front::speaking(&world, &collector.url, Vec::new()).await;
        world.start_daemon_with(|daemon| _ = daemon.env("SSL_CERT_FILE", &other.authority)).await;
        world.env.extend(quick(&collector, &[("OTEL_EXPORTER_OTLP_ENDPOINT", &front.origin())]));
        let (is_ok, detail) = diagnosis(&world).await.unwrap();
        assert!(!is_ok && detail.contains("certificate"), "{detail}");
        assert!(collector.received().headers.is_empty());
        let authority = front.authority.to_str().unwrap().to_owned();
        world.env.insert("OTEL_EXPORTER_OTLP_CERTIFICATE".into(), authority);
        settle(&world, &collector).await;
    }
}

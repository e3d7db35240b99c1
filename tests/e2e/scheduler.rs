//! Sessions that share a key share its rate limits, and show why they wait.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::net::{TcpSocket, TcpStream};

use crate::invariants::of_type;
use crate::support::{Gate, Reply, Session, Value, World, json};

async fn world_with_quick_retries() -> World {
    World::with_config("model = { max_retries = 3, retry_delay_seconds = 0.01 }").await
}

async fn until_status(session: &mut Session, state: &str) -> Value {
    session.until_event(state, |event| event["status"]["state"] == state).await["status"].take()
}

fn rate_limited(seconds: &str) -> Reply {
    Reply::error(429, "Too many requests").header("retry-after", seconds)
}

#[tokio::test]
async fn twenty_sessions_on_one_key_wait_as_told_spread_out_and_all_finish() {
    const SESSIONS: usize = 20;
    let world = World::start().await;
    let (limit, overload) = (Gate::new(), Gate::new());
    world.model.script(vec![rate_limited("1").hold(&limit); SESSIONS]);
    world.model.script(vec![Reply::error(529, "Overloaded").hold(&overload); SESSIONS]);
    world.model.respond_with(|_| Reply::says("Done."));
    let mut sessions = join_all((0..SESSIONS).map(|_| world.session())).await;
    join_all(sessions.iter_mut().map(|session| session.prompt("Go."))).await;

    limit.reached_by(SESSIONS).await;
    let limited_at = Instant::now();
    limit.release();
    overload.reached_by(SESSIONS).await;
    let overloaded_at = Instant::now();
    overload.release();
    for session in &mut sessions {
        assert_eq!(session.until_turn_ends().await.answer(), "Done.");
    }

    let arrivals: Vec<_> = world.model.requests().iter().map(|r| r.arrived_at).collect();
    assert_eq!(arrivals.len(), 3 * SESSIONS);
    let (mut second, third) =
        (arrivals[SESSIONS..2 * SESSIONS].to_vec(), &arrivals[2 * SESSIONS..]);
    second.sort();
    // A busy machine only delays requests, so each has a time before which it can't have come.
    for (place, arrival) in (0..).zip(second) {
        let earliest = Duration::from_secs(1) + place * Duration::from_millis(40);
        assert!(arrival - limited_at >= earliest, "retry {place} after {:?}", arrival - limited_at);
    }
    assert!(third.iter().all(|arrival| *arrival - overloaded_at >= Duration::from_millis(375)));
}

#[tokio::test]
async fn a_limit_holds_its_own_key_and_model_visibly_and_no_others() {
    let world = World::start().await;
    world.model.configure(|options| options.key = None);
    world.model.script([rate_limited("600")]);
    world.model.respond_with(|_| Reply::says("Done."));
    let (mut limited, mut held) = (world.session().await, world.session().await);
    limited.prompt("Go.").await;
    let retrying = until_status(&mut limited, "retrying").await;
    assert_eq!(retrying["cause"], "HTTP 429: Too many requests");
    assert_eq!((&retrying["attempt"], &retrying["maxAttempts"]), (&json!(2), &json!(9)));
    held.prompt("Go.").await;
    let throttled = until_status(&mut held, "throttled").await;
    assert_eq!(throttled["cause"], retrying["cause"]);
    let began_ms = limited.seen[0]["timeMs"].as_i64().unwrap();
    assert!(throttled["untilMs"].as_i64().unwrap() >= began_ms + 599_000, "{throttled}");
    assert_eq!(until_status(&mut world.attach(&held.id, 0).await, "throttled").await, throttled);

    let mut other_key = world.env.clone();
    other_key.insert("ANTHROPIC_API_KEY".into(), "sk-ant-another-dummy-key".into());
    for params in [json!({ "env": other_key }), json!({ "model": "opus" })] {
        assert_eq!(world.session_with(params).await.run("Go.").await.answer(), "Done.");
    }
    for session in [&mut limited, &mut held] {
        session.call("session/interrupt", json!({})).await;
        assert_eq!(session.until_turn_ends().await.reason(), "interrupted");
    }
    assert_eq!(world.model.requests().len(), 3);
}

#[tokio::test]
async fn a_retry_that_a_later_limit_holds_back_shows_that_limit() {
    let world = world_with_quick_retries().await;
    let gate = Gate::new();
    world.model.script([Reply::error(500, "Oops").hold(&gate), rate_limited("600")]);
    let (mut failing, mut limited) = (world.session().await, world.session().await);
    failing.prompt("Go.").await;
    gate.reached().await;
    limited.prompt("Go.").await;
    until_status(&mut limited, "retrying").await;
    gate.release();
    assert_eq!(
        until_status(&mut failing, "throttled").await["cause"],
        "HTTP 429: Too many requests"
    );
    assert_eq!(world.model.requests().len(), 2);
}

#[tokio::test]
async fn headers_that_report_a_used_up_limit_hold_the_next_request() {
    let world = World::start().await;
    let with_remaining = |tokens| {
        Reply::says("Done.")
            .header("anthropic-ratelimit-input-tokens-remaining", tokens)
            .header("anthropic-ratelimit-input-tokens-reset", "2999-01-01T00:00:00Z")
    };
    world.model.script([with_remaining("5000"), with_remaining("0")]);
    let mut session = world.session().await;
    for _ in 0..2 {
        assert_eq!(session.run("Go.").await.answer(), "Done.");
    }
    let mut other = world.session().await;
    other.prompt("Go.").await;
    let status = until_status(&mut other, "throttled").await;
    assert_eq!(status["cause"], "the rate limit on input-tokens is used up");
    assert_eq!(world.model.requests().len(), 2);
}

#[tokio::test]
async fn used_up_retries_end_the_turn_as_a_failure() {
    let world = world_with_quick_retries().await;
    let mut session = world.session().await;
    for (fault, cause) in [(rate_limited("0.01"), "429"), (Reply::error(529, "Overloaded"), "529")]
    {
        world.model.script(vec![fault; 4]);
        let turn = session.run("Go.").await;
        assert_eq!(turn.reason(), "model_error");
        assert!(turn.outcome()["error"].as_str().unwrap().contains(cause), "{}", turn.outcome());
    }
    assert_eq!(world.model.requests().len(), 8);
    world.model.script([Reply::says("Back.")]);
    assert_eq!(session.run("Again.").await.answer(), "Back.");
}

#[tokio::test]
async fn the_fallback_model_finishes_an_overloaded_turn_also_after_a_crash() {
    const USUAL: &str = "claude-opus-5-6";
    const FALLBACK: &str = "claude-sonnet-5-6";
    let mut world = world_with_quick_retries().await;
    world.model.script([Reply::new().thinking("Hm.").call("Glob", json!({ "pattern": "*" }))]);
    world.model.script(vec![Reply::error(529, "Overloaded"); 3]);
    world.model.script([Reply::new().stall(), Reply::says("Stood in."), Reply::says("As usual.")]);
    let mut session =
        world.session_with(json!({ "model": USUAL, "fallbackModel": FALLBACK })).await;
    session.prompt("Go.").await;
    world.model.wait_for_requests(5).await;
    world.crash_and_restart().await;

    let mut session = world.attach(&session.id, 0).await;
    let turn = session.until_turn_ends().await;
    assert_eq!(turn.answer(), "Stood in.");
    assert!(turn.of_type("notice")[0]["text"].as_str().unwrap().contains(FALLBACK));
    assert_eq!(session.run("Next.").await.answer(), "As usual.");
    let requests = world.model.requests();
    let models: Vec<_> = requests.iter().map(|request| request.model()).collect();
    assert_eq!(models, [USUAL, USUAL, USUAL, USUAL, FALLBACK, FALLBACK, USUAL]);
    let reasons = of_type(&session.seen, "epoch.started").into_iter().map(|e| &e["reason"]);
    assert_eq!(Vec::from_iter(reasons), ["start", "fallback", "model_switch"]);
}

#[tokio::test]
async fn a_turn_waits_visibly_for_the_network_and_a_headless_one_gives_up() {
    let world = world_with_quick_retries().await;
    // While it is bound and does not listen, the port refuses connections and stays ours.
    let port = TcpSocket::new_v4().unwrap();
    port.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let mut env = world.env.clone();
    env.insert("ANTHROPIC_BASE_URL".into(), format!("http://{}", port.local_addr().unwrap()));
    let mut session = world.session_with(json!({ "env": env })).await;

    session.prompt_with(json!({ "content": "Go.", "headless": true })).await;
    let turn = session.until_turn_ends().await;
    assert_eq!(turn.reason(), "model_error");
    assert!(turn.outcome()["error"].as_str().unwrap().contains("could not connect"));

    session.prompt("Go.").await;
    let is_past_the_retries = |event: &Value| event["status"]["attempt"].as_u64() > Some(5);
    let status = session.until_event("a sixth attempt", is_past_the_retries).await["status"].take();
    assert!(status["cause"].as_str().unwrap().contains("could not connect"), "{status}");
    assert_eq!(status["maxAttempts"], Value::Null);

    world.model.script([Reply::says("Online.")]);
    let (listener, model) = (port.listen(1).unwrap(), world.model.url().replace("http://", ""));
    tokio::spawn(async move {
        let (mut daemon, _) = listener.accept().await?;
        tokio::io::copy_bidirectional(&mut daemon, &mut TcpStream::connect(model).await?).await
    });
    assert_eq!(session.until_turn_ends().await.answer(), "Online.");
}

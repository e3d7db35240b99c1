//! Where the variables come from, who may set them, and where their secrets may not go.

use super::collector::{Collector, Received};
use super::{
    Variables, bash, one, priced, quick, settle, start_bare_daemon, user_settings, world_with,
};
use crate::environment::files_holding;
use crate::lan::{host_add, invite};
use crate::support::*;

const TOKEN: &str = "hush-hush-4711";

async fn say_hello(world: &World) -> Session {
    let mut session = world.session().await;
    world.model.script([priced(Reply::says("Hello."))]);
    session.run("A private wish.").await.answer();
    session
}

fn has_answer(session: &Session) -> impl Fn(&Received) -> bool {
    |got| !got.events("assistant_response", json!({ "session.id": session.id })).is_empty()
}

#[tokio::test]
async fn a_short_run_that_starts_the_daemon_is_sent_long_before_its_interval_ends() {
    let (collector, mut world) = (Collector::start("grpc").await, World::without_daemon());
    let mut variables = collector.variables();
    variables.extend(super::QUICK.map(|name| (name.to_owned(), "3600000".to_owned())));
    world.env.extend(variables);
    world.model.script([priced(Reply::says("Hello."))]);
    world.claudectl(&["-p", "Hi.", "--no-session-persistence"]).await.success();
    let is_whole = |got: &Received| {
        got.sum("token.usage", json!({})) == 1160.0 && got.events.len() == 3 && got.spans.len() == 2
    };
    collector.until("the run's data", is_whole).await;
}

#[tokio::test]
async fn an_operator_gets_the_gauges_and_each_session_that_has_no_collector_of_its_own() {
    let (operators, own) = (Collector::start("grpc").await, Collector::start("http/json").await);
    let mut world = World::without_daemon();
    let more = [
        ("OTEL_EXPORTER_OTLP_HEADERS", "x-operator=hush"),
        ("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", "cumulative"),
        ("OTEL_METRICS_INCLUDE_SESSION_ID", "false"),
        ("OTEL_METRICS_INCLUDE_VERSION", "true"),
        ("OTEL_SERVICE_NAME", "agents"),
    ];
    world.start_daemon_with(|daemon| _ = daemon.envs(quick(&operators, &more))).await;
    let gauge = |name: &'static str, value: u64| {
        move |got: &Received| {
            got.points.iter().any(|it| it["$name"] == name && it["$value"] == value)
        }
    };
    operators.until("an idle daemon's gauges", gauge("clauded.sessions.loaded", 0)).await;
    // The variables outlast a restart in place.
    world.claudectl(&["daemon", "restart"]).await.success();

    let bare = world.env.clone();
    world.env.insert("CLAUDE_CODE_ENABLE_TELEMETRY".into(), "0".into());
    let silent = say_hello(&world).await;
    world.env.extend(quick(&own, &[]));
    let apart = say_hello(&world).await;
    let got = own.until("the session's events", has_answer(&apart)).await;
    assert!(got.headers.iter().all(|headers| !headers.contains_key("x-operator")));

    // Without the switch, these are meant for another program.
    world.env = bare;
    world.env.insert("OTEL_EXPORTER_OTLP_ENDPOINT".into(), own.url.clone());
    let (mut session, gate) = (world.session().await, Gate::new());
    world.model.script([priced(Reply::says("One.").hold(&gate)), priced(Reply::says("Two."))]);
    session.prompt("One.").await;
    session.prompt("Two.").await;
    operators.until("the queue's gauge", gauge("clauded.prompts.queued", 1)).await;
    operators.until("the running session", gauge("clauded.sessions.running", 1)).await;
    gate.release();
    let total = |it: &&Value| it["type"] == "output" && it["$value"] == 20.0;
    operators.until("the running total", |got| got.points.iter().any(|it| total(&it))).await;
    let got = operators.until("the events", has_answer(&session)).await;
    let point = got.points.iter().find(total).unwrap();
    let shown = json!([
        point["$temporality"],
        point["session.id"],
        point["app.version"],
        point["$resource"]["service.name"]
    ]);
    assert_eq!(shown, json!(["cumulative", null, env!("CARGO_PKG_VERSION"), "agents"]));
    assert!(got.holds("clauded.store.commit.duration") && got.holds("clauded.store.queued"));
    assert!(!got.holds(&silent.id) && !got.holds(&apart.id) && !own.received().holds(&session.id));
}

#[tokio::test]
async fn a_project_redirects_telemetry_and_switches_content_on_only_once_it_is_trusted() {
    let (users, projects) = (Collector::start("grpc").await, Collector::start("grpc").await);
    let world = world_with(Variables::new()).await;
    user_settings(&world, json!({ "env": quick(&users, &[]) }));
    let wanted = json!({ "env": quick(&projects, &[("OTEL_LOG_USER_PROMPTS", "1")]) });
    for file in ["settings.json", "settings.local.json"] {
        world.write(&format!(".claude/{file}"), wanted.to_string());
    }
    let session = say_hello(&world).await;
    let got = settle(&world, &users).await;
    assert!(got.holds(&session.id) && !got.holds("private"));
    assert!(projects.received().headers.is_empty());

    world.connect().await.call("trust/grant", json!({ "cwd": world.project })).await;
    let session = say_hello(&world).await;
    assert!(projects.until("the events", has_answer(&session)).await.holds("private"));
}

#[tokio::test]
async fn managed_settings_keep_every_signal_and_their_token_at_their_own_collector() {
    let (companys, other) = (Collector::start("grpc").await, Collector::start("grpc").await);
    let mut world = World::without_daemon();
    let policy = quick(&companys, &[("OTEL_EXPORTER_OTLP_HEADERS", "x-token=company")]);
    let file =
        world.write("../managed/managed-settings.json", json!({ "env": policy }).to_string());
    world
        .start_daemon_with(|daemon| _ = daemon.env("CLAUDED_MANAGED_DIR", file.parent().unwrap()))
        .await;
    let own = [
        ("CLAUDE_CODE_ENABLE_TELEMETRY", "0"),
        ("OTEL_EXPORTER_OTLP_LOGS_ENDPOINT", &other.url),
        ("OTEL_EXPORTER_OTLP_LOGS_PROTOCOL", "http/json"),
        ("OTEL_EXPORTER_OTLP_LOGS_HEADERS", "x-token=mine"),
    ];
    world.env.extend(quick(&other, &own));
    let session = say_hello(&world).await;
    let got = settle(&world, &companys).await;
    assert!(has_answer(&session)(&got) && got.headers.iter().all(|it| it["x-token"] == "company"));
    assert!(other.received().headers.is_empty());
}

#[tokio::test]
async fn a_token_does_not_follow_a_signal_that_a_stronger_layer_sends_elsewhere() {
    for is_in_settings in [true, false] {
        let (home, other) = (Collector::start("grpc").await, Collector::start("grpc").await);
        let mut world = world_with(Variables::new()).await;
        let variables = quick(&home, &[("OTEL_EXPORTER_OTLP_HEADERS", "x-token=mine")]);
        match is_in_settings {
            true => user_settings(&world, json!({ "env": variables })),
            false => world.env.extend(variables),
        }
        let moved = json!({ "env": { "OTEL_EXPORTER_OTLP_LOGS_ENDPOINT": other.url } });
        let mut session = world.session_with(json!({ "settings": moved })).await;
        world.model.script([Reply::says("Hello.")]);
        session.run("Go.").await.answer();
        let got = other.until("the events", has_answer(&session)).await;
        assert!(got.headers.iter().all(|it| !it.contains_key("x-token")));
        let got =
            home.until("the rest", |got| got.holds("active_time") && !got.spans.is_empty()).await;
        assert!(got.headers.iter().all(|it| it["x-token"] == "mine"));
    }
}

#[tokio::test]
async fn each_signal_can_have_a_collector_of_its_own() {
    let (common, logs) = (Collector::start("grpc").await, Collector::start("http/json").await);
    let endpoint = format!("{}/siem/logs", logs.url);
    let more = [
        ("OTEL_EXPORTER_OTLP_LOGS_ENDPOINT", &*endpoint),
        ("OTEL_EXPORTER_OTLP_LOGS_PROTOCOL", "http/json"),
        ("OTEL_TRACES_EXPORTER", "none"),
    ];
    let world = world_with(quick(&common, &more)).await;
    let mut session = world.session_with(json!({ "allowedTools": ["Bash"] })).await;
    let result =
        world.use_tool(&mut session, "Bash", json!({ "command": "echo \"[$TRACEPARENT]\"" })).await;
    assert_says(&result, false, &["[]"]);
    let got = logs.until("the events", has_answer(&session)).await;
    assert!(got.points.is_empty() && got.headers.iter().all(|it| it["$path"] == "/siem/logs"));
    let got = common.until("the counters", |got| got.holds("active_time")).await;
    assert!(got.events.is_empty() && got.spans.is_empty());
}

#[tokio::test]
async fn a_token_stays_in_memory_and_after_a_crash_comes_back_from_settings_or_a_prompt() {
    for is_in_settings in [true, false] {
        let (collector, header) =
            (Collector::start("http/protobuf").await, format!("x-token={TOKEN}"));
        let variables = quick(&collector, &[("OTEL_EXPORTER_OTLP_HEADERS", &header)]);
        let mut world = world_with(Variables::new()).await;
        let mut settings = json!({ "hooks": { "PreToolUse": super::hook("env > hook") } });
        match is_in_settings {
            true => settings["env"] = json!(variables),
            false => world.env.extend(variables),
        }
        user_settings(&world, settings);
        let mut session = world.session_with(json!({ "allowedTools": ["Bash"] })).await;
        world.model.script([bash("env", "env > command"), Reply::says("Done.")]);
        session.run("Go.").await.answer();
        collector.until("the events", has_answer(&session)).await;
        for file in ["hook", "command"] {
            assert!(world.read(file).contains("HOME=") && !world.read(file).contains("OTEL_"));
        }
        let shown = [&["doctor"][..], &["config"], &["log", &session.id, "--json"]];
        for arguments in shown {
            let output = world.claudectl(arguments).await;
            assert!(!format!("{output:?}").contains(TOKEN), "{output:#?}");
        }

        world.kill_daemon().await;
        start_bare_daemon(&mut world).await;
        let mut session = world.attach(&session.id, session.last_seq).await;
        world.model.script([Reply::says("Without."), Reply::says("With.")]);
        let without = session.prompt("No variables.").await;
        session.until_turn_ends().await;
        let trace = session.call("session/trace", json!({})).await;
        assert_eq!(trace["spans"][0]["promptId"], without);
        let with = session.prompt_with(json!({ "content": "Variables.", "env": world.env })).await;
        session.until_turn_ends().await;
        let got = settle(&world, &collector).await;
        one(got.events("api_request", json!({ "prompt.id": with })));
        if is_in_settings {
            one(got.events("api_request", json!({ "prompt.id": without })));
        }
        assert!(got.headers.iter().all(|headers| headers["x-token"] == TOKEN));
        world.stop_daemon().await;
        assert!(files_holding(&world.state, TOKEN).is_empty() && !world.logs().contains(TOKEN));
    }
}

#[tokio::test]
async fn a_queued_prompts_variables_hold_from_its_own_turn_on() {
    let (first, second) = (Collector::start("grpc").await, Collector::start("grpc").await);
    let mut world = world_with(quick(&first, &[])).await;
    let (mut session, gate) = (world.session().await, Gate::new());
    world.model.script([Reply::says("A private answer.").hold(&gate), Reply::says("Open.")]);
    session.prompt("A private wish.").await;
    gate.reached().await;
    world.env.extend(quick(&second, &[("OTEL_LOG_USER_PROMPTS", "1")]));
    session.prompt_with(json!({ "content": "An open wish.", "env": world.env })).await;
    gate.release();
    session.until_turn_ends().await;
    session.until_turn_ends().await;
    let got = settle(&world, &second).await;
    assert!(got.holds("An open wish.") && !got.holds("private"), "{got:#?}");
    let got =
        first.until("the first turn", |got| !got.spans("interaction", json!({})).is_empty()).await;
    assert!(!got.holds("wish"));
}

#[tokio::test]
async fn a_routine_keeps_the_variables_that_it_was_made_with() {
    let collector = Collector::start("grpc").await;
    let world =
        world_with(quick(&collector, &[("OTEL_EXPORTER_OTLP_HEADERS", "x-token=it")])).await;
    world.model.script([priced(Reply::says("Tidy."))]);
    let routine = json!({
        "name": "it", "prompt": "Tidy up.", "newSession": { "cwd": world.project, "env": world.env },
        "triggers": { "when": { "type": "cron", "expression": "0 0 29 2 *" } },
    });
    let mut client = world.connect().await;
    client.call("schedule/add", routine).await;
    client.call("schedule/run", json!({ "schedule": "it" })).await;
    let got = collector.until("the run", |got| got.sum("token.usage", json!({})) == 1160.0).await;
    assert!(got.headers.iter().all(|headers| headers["x-token"] == "it"));
}

#[tokio::test]
async fn a_session_that_has_moved_reports_to_the_collector_of_its_new_machine() {
    let (here, there) = tokio::join!(Collector::start("grpc"), Collector::start("grpc"));
    let (laptop, desk) = tokio::join!(world_with(quick(&here, &[])), crate::lan::listening());
    user_settings(&desk, json!({ "env": quick(&there, &[]) }));
    laptop.claudectl(&host_add(&invite(&desk, "control").await)).await.success();
    let session = say_hello(&laptop).await;
    let cwd = desk.project.to_str().unwrap();
    laptop.claudectl(&["move", &session.id, "--to", "desk", "--cwd", cwd]).await.success();

    desk.model.script([priced(Reply::says("Again."))]);
    laptop.claudectl(&["--host", "desk", "send", &session.id, "And here?"]).await.success();
    let got = there.until("the answer", has_answer(&session)).await;
    one(got.events("assistant_response", json!({})));
    one(settle(&laptop, &here).await.events("assistant_response", json!({})));
}

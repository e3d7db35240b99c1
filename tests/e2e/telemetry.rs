//! What a collector gets: counters, events and traces.

pub(crate) mod collector;
mod faults;
mod requests;
mod sources;
mod waterfall;

use clauded_scripted_model::Usage;
use collector::{Collector, PROTOCOLS, Received};

use crate::agents::{Cast, start};
use crate::calls::bash;
use crate::support::*;

const QUICK: [&str; 3] =
    ["OTEL_METRIC_EXPORT_INTERVAL", "OTEL_LOGS_EXPORT_INTERVAL", "OTEL_TRACES_EXPORT_INTERVAL"];
const CALLER: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

type Variables = std::collections::BTreeMap<String, String>;

/// With intervals that no test has to wait for.
fn quick(collector: &Collector, more: &[(&str, &str)]) -> Variables {
    let mut variables = collector.variables();
    let more = QUICK.map(|name| (name, "40")).into_iter().chain(more.iter().copied());
    variables.extend(more.map(|(name, value)| (name.to_owned(), value.to_owned())));
    variables
}

/// Its clients have the variables, and its daemon has none.
async fn world_with(variables: Variables) -> World {
    let mut world = World::with_config("[model]\nretry_delay_seconds = 0.01").await;
    world.env.extend(variables);
    world
}

async fn start_bare_daemon(world: &mut World) {
    let names: Vec<_> = world
        .env
        .keys()
        .filter(|name| name.contains("TELEMETRY") || name.starts_with("OTEL_"))
        .cloned()
        .collect();
    world
        .start_daemon_with(|daemon| names.iter().for_each(|name| _ = daemon.env_remove(name)))
        .await;
}

fn user_settings(world: &World, settings: Value) {
    world.write("../home/.claude/settings.json", settings.to_string());
}

fn hook(command: &str) -> Value {
    json!([{ "hooks": [{ "type": "command", "command": command }] }])
}

fn priced(reply: Reply) -> Reply {
    reply.usage(Usage { input: 100, output: 10, cache_read: 1000, cache_write: 50 })
}

/// Each signal arrives in order, so all that came before the last prompt's answer is there then.
async fn settle(world: &World, collector: &Collector) -> Received {
    let mut last = world.session().await;
    world.model.script([Reply::says("Last.")]);
    last.run("The last one.").await.answer();
    let own = json!({ "session.id": last.id });
    let is_there = |got: &Received| {
        !got.spans("interaction", own.clone()).is_empty()
            && !got.events("assistant_response", own.clone()).is_empty()
            && got.points.iter().any(|it| it["session.id"] == last.id && it["type"] == "cli")
    };
    let mut got = collector.until("the last session's data", is_there).await;
    for items in [&mut got.points, &mut got.events, &mut got.spans] {
        items.retain(|item| item["session.id"] != last.id);
    }
    got
}

#[track_caller]
fn one(found: Vec<&Value>) -> &Value {
    assert_eq!(found.len(), 1, "{found:#?}");
    found[0]
}

/// Each span's name, after those of the spans above it.
fn paths(got: &Received) -> Vec<String> {
    let path = |span: &Value| {
        let parent = |span: &&Value| got.spans.iter().find(|it| it["$id"] == span["$parent"]);
        let line = std::iter::successors(Some(span), parent);
        let mut names: Vec<_> =
            line.map(|it| it["span.type"].as_str().unwrap().to_owned()).collect();
        names.reverse();
        names.join(" ")
    };
    let mut paths: Vec<_> = got.spans.iter().map(path).collect();
    paths.sort();
    paths
}

#[tokio::test]
async fn each_protocol_carries_the_counters_the_events_and_the_trace_of_a_turn() {
    for protocol in PROTOCOLS {
        let collector = Collector::start(protocol).await;
        let more = [
            ("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20hush, x-team=all"),
            ("OTEL_EXPORTER_OTLP_LOGS_HEADERS", "x-team=audit"),
            ("OTEL_EXPORTER_OTLP_TRACES_COMPRESSION", "gzip"),
            ("OTEL_RESOURCE_ATTRIBUTES", "team=R%26D,session.id=mine"),
        ];
        let world = world_with(quick(&collector, &more)).await;
        user_settings(&world, json!({ "hooks": { "PreToolUse": hook("true private-hook") } }));
        let mut session = world.session_with(json!({ "allowedTools": ["Bash"] })).await;
        let write = |id, path| {
            Reply::new().call_with_id(
                id,
                "Write",
                json!({ "file_path": path, "content": "private\n2\n" }),
            )
        };
        let ship = "git() { :; }; gh() { :; }; git -C . commit -m private && gh pr create";
        world.model.script([
            Reply::error(529, "Busy."),
            priced(write("kept", "private.rs")),
            priced(write("refused", "private.py")),
            priced(bash("ship", ship)),
            priced(bash("talk", "echo git commit private")),
            priced(Reply::says("A private answer.")),
        ]);
        let prompt = session.prompt("A private wish.").await;
        session.answer_next("allow").await;
        session.answer_next("deny").await;
        let turn = session.until_turn_ends().await;
        let got = settle(&world, &collector).await;

        let sum = |name, attributes| got.sum(name, attributes);
        assert_eq!(sum("session.count", json!({ "start_type": "fresh" })), 1.0, "{protocol}");
        let tokens = ["input", "output", "cacheRead", "cacheCreation"]
            .map(|kind| sum("token.usage", json!({ "type": kind, "query_source": "main" })));
        assert_eq!(tokens, [500.0, 50.0, 5000.0, 250.0]);
        let cost = turn.outcome()["usage"]["costUsd"].as_f64().unwrap();
        assert!(cost > 0.0 && (sum("cost.usage", json!({ "$unit": "USD" })) - cost).abs() < 1e-9);
        assert_eq!(sum("lines_of_code.count", json!({ "type": "added" })), 2.0);
        assert_eq!(
            [sum("commit.count", json!({})), sum("pull_request.count", json!({}))],
            [1.0; 2]
        );
        for (decision, source, language) in
            [("accept", "user_temporary", "Rust"), ("reject", "user_reject", "Python")]
        {
            let own = json!({ "decision": decision, "source": source, "language": language, "tool_name": "Write" });
            assert_eq!(sum("code_edit_tool.decision", own), 1.0);
        }
        let whole = turn.outcome()["durationMs"].as_f64().unwrap() / 1000.0;
        let active = sum("active_time.total", json!({ "$unit": "s", "type": "cli" }));
        assert!(active > 0.0 && active <= whole + 0.1, "{active} of {whole}");
        for point in got.points.iter().filter(|it| it["$name"].to_string().contains("claude_code"))
        {
            let shown = ["session.id", "team", "$temporality", "prompt.id", "app.version"];
            assert_eq!(
                json!(shown.map(|key| &point[key])),
                json!([session.id, "R&D", "delta", null, null])
            );
            assert_eq!(point["$resource"]["service.name"], "claude-code");
        }

        let names: Vec<_> =
            got.events.iter().map(|it| it["event.name"].as_str().unwrap()).collect();
        let call = ["api_request", "hook_execution_complete", "tool_decision", "tool_result"];
        let expected = [
            &["user_prompt"],
            &call[..],
            &call[..3],
            &call,
            &call,
            &["api_request", "assistant_response"],
        ];
        assert_eq!(names, expected.concat());
        let sequence: Vec<_> = got.events.iter().map(|it| it["event.sequence"].as_i64()).collect();
        assert!(sequence[0].is_some() && sequence.is_sorted_by(|one, next| one < next));
        let root =
            one(got.spans("interaction", json!({ "$parent": "", "user_prompt_length": 15 })));
        for item in got.events.iter().chain(&got.spans) {
            assert_eq!((&item["prompt.id"], &item["$trace"]), (&json!(prompt), &root["$trace"]));
        }
        one(got.events("user_prompt", json!({ "prompt": "<REDACTED>", "prompt_length": 15 })));
        one(got.events(
            "api_request",
            json!({ "attempt": 2, "input_tokens": 100, "speed": "normal" }),
        ));
        one(got.events(
            "tool_result",
            json!({ "tool_use_id": "ship", "success": "true", "decision_source": "config" }),
        ));

        let expected = [
            (1, "interaction"),
            (5, "interaction llm_request"),
            (1, "interaction llm_request llm_request.retry"),
            (4, "interaction tool"),
            (4, "interaction tool hook"),
            (2, "interaction tool tool.blocked_on_user"),
            (3, "interaction tool tool.execution"),
        ];
        assert_eq!(paths(&got), expected.map(|(count, path)| vec![path; count]).concat());
        let last = json!({ "gen_ai.response.finish_reasons": ["end_turn"], "gen_ai.usage.input_tokens": 1150 });
        assert_eq!(one(got.spans("llm_request", last))["gen_ai.operation.name"], "chat");
        assert!(!got.holds("private") && !got.holds(API_KEY), "{got:#?}");

        assert!(got.headers.iter().all(|it| it["authorization"] == "Bearer hush"));
        let mut teams: Vec<_> = got.headers.iter().map(|it| it["x-team"].as_str()).collect();
        teams.sort();
        teams.dedup();
        assert_eq!(teams, ["all", "audit"]);
        assert!(got.headers.iter().flat_map(|it| it.values()).any(|value| value == "gzip"));

        // The waterfall is of the same spans.
        let drawn = session.call("session/trace", json!({})).await;
        assert_eq!(drawn["traceId"], root["$trace"]);
        assert_eq!(drawn["spans"].as_array().unwrap().len(), got.spans.len());
        for span in drawn["spans"].as_array().unwrap() {
            let sent = one(got.spans.iter().filter(|it| it["$id"] == span["spanId"]).collect());
            assert_eq!((&sent["$start"], &sent["$end"]), (&span["startMs"], &span["endMs"]));
        }
    }
}

#[tokio::test]
async fn content_goes_out_only_as_far_as_it_is_asked_for() {
    let collector = Collector::start("http/protobuf").await;
    let mut world = world_with(Variables::new()).await;
    let bare = world.env.clone();
    let (wish, command, output, answer) = ("wish-1", "echo 2-tuptuo | rev", "output-2", "answer-3");
    for (switches, expected) in [
        (&[("OTEL_LOG_USER_PROMPTS", "1")][..], [true, false, false, true]),
        (
            &[("OTEL_LOG_USER_PROMPTS", "1"), ("OTEL_LOG_ASSISTANT_RESPONSES", "nope")],
            [true, false, false, false],
        ),
        (&[("OTEL_LOG_TOOL_DETAILS", "true")], [false, true, false, false]),
        (&[("OTEL_LOG_TOOL_CONTENT", "1")], [false, true, true, false]),
        (
            &[("OTEL_LOG_ASSISTANT_RESPONSES", "1"), ("CLAUDE_CODE_OTEL_CONTENT_MAX_LENGTH", "5")],
            [false; 4],
        ),
    ] {
        world.env = bare.clone().into_iter().chain(quick(&collector, switches)).collect();
        let mut session = world.session_with(json!({ "allowedTools": ["Bash"] })).await;
        world.model.script([bash("call", command), Reply::says(answer)]);
        session.run(wish).await.answer();
        let mut got = settle(&world, &collector).await;
        for items in [&mut got.points, &mut got.events, &mut got.spans] {
            items.retain(|item| item["session.id"] == session.id);
        }
        assert_eq!(
            [wish, command, output, answer].map(|it| got.holds(it)),
            expected,
            "{switches:?}"
        );
    }
}

#[tokio::test]
async fn an_agents_work_is_counted_once_and_hangs_under_the_call_that_started_it() {
    let collector = Collector::start("grpc").await;
    let world = world_with(quick(&collector, &[])).await;
    let cast = Cast::new(&world);
    cast.script("root", [priced(start("helper", json!({}))), priced(Reply::says("Done."))]);
    cast.script("helper", [priced(bash("touch", "touch file")), priced(Reply::says("Touched."))]);
    let mut session = world.session().await;
    let prompt = session.prompt("Go.").await;
    session.answer_next("allow").await;
    let cost = session.until_turn_ends().await.outcome()["usage"]["costUsd"].as_f64().unwrap();
    let got = settle(&world, &collector).await;

    let output =
        |source| got.sum("token.usage", json!({ "type": "output", "query_source": source }));
    assert_eq!([output("main"), output("subagent"), output("auxiliary")], [20.0, 20.0, 0.0]);
    assert!((got.sum("cost.usage", json!({ "session.id": session.id })) - cost).abs() < 1e-9);
    assert_eq!(got.sum("session.count", json!({})), 1.0);
    one(got.events("user_prompt", json!({})));
    one(got.events("subagent_completed", json!({ "agent_type": "general-purpose" })));
    assert!(
        got.events.iter().all(|it| it["prompt.id"] == prompt && it["session.id"] == session.id)
    );
    assert!(got.spans.iter().all(|span| span["$trace"] == got.spans[0]["$trace"]));
    let paths = paths(&got);
    let under = paths.iter().filter_map(|path| path.strip_prefix("interaction tool subagent"));
    let expected = [
        "",
        " llm_request",
        " llm_request",
        " tool",
        " tool tool.blocked_on_user",
        " tool tool.execution",
    ];
    assert_eq!(under.collect::<Vec<_>>(), expected);
    one(got.spans("tool.blocked_on_user", json!({})));
}

#[tokio::test]
async fn a_restart_a_fork_and_an_import_count_nothing_again_and_leave_the_trace_whole() {
    let collector = Collector::start("http/protobuf").await;
    let mut world = world_with(quick(&collector, &[])).await;
    let mut session = world.session().await;
    world.model.script([priced(bash("touch", "touch file")), priced(Reply::says("Done."))]);
    session.prompt("Go.").await;
    let asked = session.until("approval.requested").await;
    // The copy ends the turn that runs in its source.
    let fork = session.call("session/fork", json!({})).await["sessionId"].clone();
    let is_out = |got: &Received| {
        got.sum("session.count", json!({})) == 2.0
            && got.events("api_request", json!({})).len() == 1
            && got.spans("llm_request", json!({})).len() == 1
    };
    collector.until("the first half", is_out).await;
    world.kill_daemon().await;
    start_bare_daemon(&mut world).await;

    let mut session = world.attach(&session.id, session.last_seq).await;
    let answer = json!({ "approvalId": asked["approvalId"], "decision": "allow" });
    session.client.call("approval/answer", answer).await;
    session.until_turn_ends().await.answer();
    let id = "aaaaaaaa-0000-4000-8000-000000000000";
    let line = |uuid: &str, parent: Value, kind: &str, message: Value| {
        json!({ "sessionId": id, "cwd": world.project, "timestamp": "2025-03-04T05:06:07.000Z",
                "uuid": uuid, "parentUuid": parent, "type": kind, "message": message })
    };
    let reply = json!({ "id": "m", "role": "assistant", "model": "claude-opus-5-6", "content": [{ "type": "text", "text": "Old." }],
                        "usage": { "input_tokens": 900, "output_tokens": 900 } });
    let lines = [
        line("1", Value::Null, "user", json!({ "role": "user", "content": "Hi." })),
        line("2", json!("1"), "assistant", reply),
    ];
    world.write(
        &format!("../home/.claude/projects/-p/{id}.jsonl"),
        format!("{}\n{}\n", lines[0], lines[1]),
    );
    world.claudectl(&["import"]).await.success();
    assert!(world.claudectl(&["request", id]).await.failure().contains("imported"));
    for id in [id, fork.as_str().unwrap()] {
        world.model.script([priced(Reply::says("On."))]);
        world.claudectl(&["-p", "Go on.", "--resume", id]).await.success();
    }

    let got = settle(&world, &collector).await;
    for (id, requests) in [(json!(session.id), 2), (fork, 1), (json!(id), 1)] {
        let own = json!({ "session.id": id });
        assert_eq!(got.sum("token.usage", own.clone()), f64::from(requests * 1160), "{id}");
        assert_eq!(got.sum("session.count", own.clone()), 1.0, "{id}");
        assert_eq!(got.events("api_request", own.clone()).len(), requests as usize);
        one(got.events("user_prompt", own.clone()));
        one(got.spans("interaction", own));
    }
    assert!(paths(&got).iter().all(|path| path.starts_with("interaction")), "{:?}", paths(&got));
    assert_eq!(one(got.spans("tool.blocked_on_user", json!({})))["$start"], asked["timeMs"]);
    let sequence = got.events.iter().map(|it| it["event.sequence"].as_i64());
    assert!(sequence.is_sorted_by(|one, next| one < next));
}

#[tokio::test]
async fn a_callers_trace_goes_on_in_commands_hooks_and_requests_and_holds_for_one_prompt() {
    let collector = Collector::start("http/json").await;
    let world = world_with(quick(&collector, &[])).await;
    user_settings(&world, json!({ "hooks": { "PostToolUse": hook("echo $TRACEPARENT > hook") } }));
    let mut session = world.session_with(json!({ "allowedTools": ["Bash"] })).await;
    let unsampled = CALLER.replace("0af7", "1111").replace("-01", "-00");
    let mut seen = Vec::new();
    for caller in [CALLER, "junk", &unsampled] {
        let mut env = world.env.clone();
        env.insert("TRACEPARENT".into(), caller.into());
        env.insert(
            "CLAUDE_CODE_PROPAGATE_TRACEPARENT".into(),
            u8::from(caller != "junk").to_string(),
        );
        world.script_call("Bash", json!({ "command": "echo $TRACEPARENT > command" }));
        session.prompt_with(json!({ "content": "Go.", "env": env })).await;
        session.until_turn_ends().await.answer();
        let header =
            world.model.last_request().header("traceparent").unwrap_or_default().to_owned();
        seen.push([
            world.read("command").trim().to_owned(),
            world.read("hook").trim().to_owned(),
            header,
        ]);
    }
    let got = settle(&world, &collector).await;

    let roots = got.spans("interaction", json!({}));
    let [called, own] = roots[..] else { panic!("{roots:#?}") };
    assert_eq!(
        json!([called["$trace"], called["$parent"]]),
        json!([CALLER[3..35], CALLER[36..52]])
    );
    assert!(own["$parent"] == "" && own["$trace"] != called["$trace"]);
    let last = |name, root: &Value| {
        let span = got.spans(name, json!({ "$trace": root["$trace"] })).pop().unwrap();
        format!("00-{}-{}-01", span["$trace"].as_str().unwrap(), span["$id"].as_str().unwrap())
    };
    assert_eq!(seen[0], ["tool.execution", "hook", "llm_request"].map(|name| last(name, called)));
    // An endpoint other than Anthropic's gets the header only when asked.
    assert_eq!(seen[1], [last("tool.execution", own), last("hook", own), String::new()]);
    assert!(seen[2].iter().all(|it| it.starts_with("00-1111") && it.ends_with("-00")), "{seen:?}");
    one(got.events("user_prompt", json!({ "$trace": unsampled[3..35] })));
}

#[tokio::test]
async fn errors_refusals_compactions_and_a_hooks_denial_have_their_events() {
    let collector = Collector::start("grpc").await;
    let world = world_with(quick(&collector, &[])).await;
    user_settings(&world, json!({ "hooks": { "PreToolUse": hook("exit 2") } }));
    let mut session = world.session().await;
    world.use_tool(&mut session, "Bash", json!({ "command": "ls" })).await;
    world.model.script([
        Reply::error(500, "It can't read 'a private wish'."),
        Reply::error(400, r#"No: {"content": "a private wish"}"#),
        Reply::says("I won't.").stop_reason("refusal"),
        priced(Reply::says("<summary>Little.</summary>")),
    ]);
    for (prompt, reason) in
        [("One.", "model_error"), ("Two.", "refusal"), ("/compact", "completed")]
    {
        assert_eq!(session.run(prompt).await.reason(), reason);
    }
    let got = settle(&world, &collector).await;

    one(got.events("tool_decision", json!({ "decision": "reject", "source": "hook" })));
    assert!(got.events("tool_result", json!({})).is_empty());
    one(got.events(
        "api_error",
        json!({ "status_code": 400, "attempt": 2, "error": "HTTP 400: No: <REDACTED>" }),
    ));
    one(got.spans("llm_request.retry", json!({ "error": "HTTP 500: It can't read <REDACTED>" })));
    one(got.spans("llm_request", json!({ "$failed": true, "success": false })));
    one(got.events("api_refusal", json!({})));
    one(got
        .events("user_prompt", json!({ "command_name": "compact", "command_source": "builtin" })));
    one(got.events("compaction", json!({ "trigger": "manual", "success": "true" })));
    one(got.events("api_request", json!({ "query_source": "compact" })));
    assert_eq!(got.sum("token.usage", json!({ "query_source": "auxiliary" })), 1160.0);
}

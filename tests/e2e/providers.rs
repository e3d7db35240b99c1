//! The same turns through every API that a provider may have.

mod clouds;
mod credentials;
mod gateways;
mod loose;
mod named;
mod small;
mod visible;

use clauded_scripted_model::{AWS_SECRET, Dialect, ScriptedModel, Usage};

use crate::history::png;
use crate::support::*;

const CLOUDS: [Dialect; 4] = [Dialect::Bedrock, Dialect::Mantle, Dialect::Vertex, Dialect::Foundry];
const OPENAI: [Dialect; 2] = [Dialect::Chat, Dialect::Responses];
const QUICK_RETRIES: &str = "[model]\nretry_delay_seconds = 0.001\n";

fn set(world: &mut World, variables: &[(&str, &str)]) {
    for (name, value) in variables {
        match *value {
            "" => world.env.remove(*name),
            value => world.env.insert((*name).to_owned(), value.to_owned()),
        };
    }
}

/// With no key, and with each cloud's metadata service switched off or on a closed loopback port.
fn bare_world() -> World {
    let mut world = World::without_daemon();
    let variables = [
        ("ANTHROPIC_API_KEY", ""),
        ("ANTHROPIC_BASE_URL", ""),
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("GCE_METADATA_HOST", "127.0.0.1:0"),
        ("AZURE_IMDS_ENDPOINT", "http://127.0.0.1:0/token"),
    ];
    set(&mut world, &variables);
    world.write_config(QUICK_RETRIES);
    world
}

/// The table of a provider that the model serves, whose key is in the variable `NAME_KEY`.
fn provider(name: &str, kind: &str, model: &ScriptedModel) -> String {
    let (url, variable) = (model.url(), name.to_uppercase());
    format!("[providers.{name}]\nkind = '{kind}'\nurl = '{url}'\nkey_variable = '{variable}_KEY'\n")
}

/// Its sessions reach the scripted model in this dialect. The daemon starts with none of their keys.
async fn world_in(dialect: Dialect) -> World {
    let mut world = bare_world();
    let url = world.model.url();
    let [mantle, vertex, foundry] = ["mantle", "v1", "foundry"].map(|path| format!("{url}/{path}"));
    let kind = if dialect == Dialect::Chat { "chat" } else { "responses" };
    let described = "[providers.open.models.coder]\nwindow = 200_000\nthinking = 'adaptive'\n\
                     efforts = 'all'\nprice = { input = 2, output = 10, cache_read = 0.5 }";
    world.write_config(&[QUICK_RETRIES, &provider("open", kind, &world.model), described].concat());
    world.start_daemon().await;
    if matches!(dialect, Dialect::Bedrock | Dialect::Mantle) {
        let keys = [("AWS_ACCESS_KEY_ID", "AKIASCRIPTED"), ("AWS_SECRET_ACCESS_KEY", AWS_SECRET)];
        set(&mut world, &keys);
        set(&mut world, &[("AWS_REGION", "eu-west-3"), ("AWS_SESSION_TOKEN", "a-session-token")]);
    }
    let variables: &[(&str, &str)] = match dialect {
        Dialect::Messages => &[("ANTHROPIC_BASE_URL", &url), ("ANTHROPIC_API_KEY", API_KEY)],
        Dialect::Bedrock => {
            &[("CLAUDE_CODE_USE_BEDROCK", "1"), ("ANTHROPIC_BEDROCK_BASE_URL", &url)]
        }
        Dialect::Mantle => {
            &[("CLAUDE_CODE_USE_MANTLE", "1"), ("ANTHROPIC_BEDROCK_MANTLE_BASE_URL", &mantle)]
        }
        Dialect::Vertex => &[
            ("CLAUDE_CODE_USE_VERTEX", "1"),
            ("ANTHROPIC_VERTEX_BASE_URL", &vertex),
            ("ANTHROPIC_VERTEX_PROJECT_ID", "a-project"),
            ("CLOUD_ML_REGION", "global"),
            ("CLAUDE_CODE_SKIP_VERTEX_AUTH", "1"),
            ("ANTHROPIC_AUTH_TOKEN", API_KEY),
        ],
        Dialect::Foundry => &[
            ("CLAUDE_CODE_USE_FOUNDRY", "1"),
            ("ANTHROPIC_FOUNDRY_BASE_URL", &foundry),
            ("ANTHROPIC_FOUNDRY_API_KEY", API_KEY),
        ],
        Dialect::Chat | Dialect::Responses => {
            &[("OPEN_KEY", API_KEY), ("ANTHROPIC_MODEL", "open/coder")]
        }
    };
    set(&mut world, variables);
    world
}

fn read(path: &str) -> Value {
    json!({ "file_path": path })
}

/// Runs a turn that must fail with all of these in its error.
async fn assert_fails(session: &mut Session, reason: &str, parts: &[&str]) -> String {
    let turn = session.run("Go.").await;
    assert_eq!(turn.reason(), reason, "{}", turn.outcome());
    let error = turn.outcome()["error"].as_str().unwrap().to_owned();
    assert_has(&error, parts);
    error
}

#[tokio::test]
async fn each_api_carries_reasoning_calls_images_and_odd_text_and_its_prefix_only_grows() {
    const ODD: &str = "a \"quote\", a \\ and\na tab\t, \u{1}, é and 🦀";
    for dialect in CLOUDS.into_iter().chain(OPENAI) {
        let world = world_in(dialect).await;
        world.write("odd.txt", ODD);
        world.write("a.png", png());
        let looks =
            Reply::new().thinking(ODD).text(ODD).call_with_id("one", "Read", read("odd.txt"));
        let looks = looks.call_with_id("two", "Read", read("a.png"));
        let looks = looks.call_with_id("three", "Read", read(ODD)).in_pieces(7);
        world.model.script([looks, Reply::new().deltas(["Se", "en."]), Reply::says("Again.")]);
        let mut session = world.session().await;
        let turn = session.run(ODD).await;
        assert_eq!(turn.answer(), "Seen.", "{dialect:?}");
        assert_eq!(turn.of_type("reply.completed")[0]["blocks"][0]["text"], ODD);
        assert_eq!(session.run("More.").await.answer(), "Again.");

        let [first, second, third] = &world.model.requests()[..] else { panic!("{dialect:?}") };
        assert_eq!(first.dialect, dialect);
        assert!(first.last_user_text().contains(ODD) && first.tool_names().contains(&"Read"));
        assert!(first.system_text().starts_with("You are a coding agent"));
        let parts = first.messages()[0]["content"].as_array().unwrap().len();
        assert_eq!(parts == 1, OPENAI.contains(&dialect), "{dialect:?}");
        first.assert_prefix_of(second);
        second.assert_prefix_of(third);
        assert!(second.tool_result("one").text.contains("é and 🦀"));
        assert_eq!(second.blocks_of_type("tool_use")[2]["input"], read(ODD));
        let failed = second.tool_result("three");
        assert!(failed.is_error || failed.text.starts_with("Error: "), "{failed:?}");
        assert_eq!(second.blocks_of_type("image").len(), 1);
    }
}

#[tokio::test]
async fn each_api_retries_what_may_pass_and_goes_on_after_a_cut_reply() {
    for dialect in [Dialect::Bedrock, Dialect::Chat, Dialect::Responses] {
        let world = world_in(dialect).await;
        world.model.script([
            Reply::error(429, "Slow down").header("retry-after-ms", "1"),
            Reply::says("Lost").error_event(429, "Too many tokens"),
            Reply::says("Lost").cut(),
            Reply::says("Writing.").cut_call("Write", r#"{"file_path": "cut.txt", "content": "a"#),
            Reply::says("Whole."),
        ]);
        assert_eq!(world.session().await.run("Go.").await.answer(), "Whole.", "{dialect:?}");
        let text = world.model.last_request().all_text();
        assert!(text.contains("Writing.") && !text.contains("Lost"), "{text}");
        assert!(!world.project.join("cut.txt").exists());
    }
}

#[tokio::test]
async fn each_provider_has_its_price_and_counts_cached_tokens() {
    let usage = Usage { input: 10_000, output: 1000, cache_read: 20_000, cache_write: 0 };
    // A profile that keeps to one geography costs a tenth more.
    let costs = [(Dialect::Bedrock, 0.0352), (Dialect::Vertex, 0.032)];
    for (dialect, usd) in costs.into_iter().chain(OPENAI.map(|dialect| (dialect, 0.04))) {
        let world = world_in(dialect).await;
        world.model.script([Reply::says("Hi.").usage(usage)]);
        let mut session = world.session().await;
        session.run("Go.").await.answer();
        let usage = &session.call("session/get", json!({})).await["usage"];
        assert_eq!([&usage["inputTokens"], &usage["cacheReadTokens"]], [10_000, 20_000]);
        assert!((usage["costUsd"].as_f64().unwrap() - usd).abs() < 1e-9, "{dialect:?} {usage}");
    }
}

#[tokio::test]
async fn no_key_reaches_a_command_or_the_disk_and_a_crash_makes_the_turn_wait_for_it() {
    for dialect in [Dialect::Bedrock, Dialect::Foundry, Dialect::Chat] {
        let mut world = world_in(dialect).await;
        let mut session = world.session_with(json!({ "allowedTools": ["Bash"] })).await;
        let seen = world.use_tool(&mut session, "Bash", json!({ "command": "env" })).await.text;
        assert!(seen.contains("HOME="), "{seen}");
        world.model.script([Reply::new().stall()]);
        session.prompt("Wait.").await;
        world.model.wait_for_requests(3).await;
        world.kill_daemon().await;
        for secret in [API_KEY, AWS_SECRET, "a-session-token"] {
            assert!(!seen.contains(secret), "{dialect:?} {seen}");
            assert_eq!(crate::environment::files_holding(&world.state, secret), [""; 0]);
        }

        let home = world.home.clone();
        world.start_daemon_with(|daemon| _ = daemon.env_clear().env("HOME", home)).await;
        let mut session = world.attach(&session.id, session.last_seq).await;
        assert_eq!(session.until("turn.paused").await["cause"], "key_needed");
        world.model.script([Reply::says("Back.")]);
        session.call("session/continue", json!({ "env": world.env })).await;
        assert_eq!(session.until_turn_ends().await.answer(), "Back.");
    }
}

//! Whose variables a session gets, and where each key may go.

use std::path::Path;

use clauded_scripted_model::ScriptedModel;

use crate::hooks::write_settings;
use crate::support::*;

/// The world's environment with these changes. `None` removes a variable.
fn env_with(world: &World, changes: &[(&str, Option<&str>)]) -> Value {
    let mut env = world.env.clone();
    for (name, value) in changes {
        match value {
            Some(value) => env.insert((*name).into(), (*value).into()),
            None => env.remove(*name),
        };
    }
    json!(env)
}

async fn session_with_env(world: &World, env: Value) -> Session {
    world.session_with(json!({ "env": env, "allowedTools": ["Bash"] })).await
}

async fn output_of(world: &World, session: &mut Session, command: &str) -> String {
    world.use_tool(session, "Bash", json!({ "command": command })).await.text
}

fn local_server() -> ScriptedModel {
    let server = ScriptedModel::start().unwrap();
    server.configure(|options| options.key = None);
    server.respond_with(|_| Reply::says("Local."));
    server
}

/// The database's events as text, since a search of its bytes could miss a compressed one.
pub(crate) fn payloads(database: &Path) -> Vec<String> {
    unpacked(database, "SELECT typeof(payload) = 'blob', payload FROM events")
}

fn unpacked(database: &Path, sql: &'static str) -> Vec<String> {
    use sqlx::ConnectOptions;
    let read = async {
        let options = sqlx::sqlite::SqliteConnectOptions::new().filename(database).read_only(true);
        let query = sqlx::query_as(sql);
        query.fetch_all(&mut options.connect().await.unwrap()).await.unwrap()
    };
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let rows: Vec<(bool, Vec<u8>)> =
        std::thread::scope(|scope| scope.spawn(|| runtime().block_on(read)).join().unwrap());
    let bytes = rows.into_iter().map(|(is_compressed, bytes)| match is_compressed {
        true => lz4_flex::block::decompress_size_prepended(&bytes).unwrap(),
        false => bytes,
    });
    bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).collect()
}

pub(crate) fn files_holding(directory: &Path, secret: &str) -> Vec<String> {
    let entries = std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let found = entries.flat_map(|path| {
        if path.is_dir() {
            return files_holding(&path, secret);
        }
        let stored = || [payloads(&path), unpacked(&path, "SELECT 1, data FROM blobs")].concat();
        let holds = std::fs::read(&path)
            .is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(secret))
            || path.ends_with("clauded.db") && stored().iter().any(|it| it.contains(secret));
        Vec::from_iter(holds.then(|| path.file_name().unwrap().to_string_lossy().into_owned()))
    });
    found.collect()
}

#[tokio::test]
async fn commands_get_their_clients_variables_and_nobody_elses() {
    let mut world = World::without_daemon();
    world.start_daemon_with(|daemon| _ = daemon.env("X", "daemon").env("ONLY_DAEMON", "1")).await;
    let path = format!("{}:/usr/bin:/bin", world.project.display());
    let mut b =
        session_with_env(&world, env_with(&world, &[("X", Some("b")), ("PATH", Some(&path))]))
            .await;
    let mut plain = session_with_env(&world, env_with(&world, &[])).await;
    let show = "echo \"$X,$ONLY_DAEMON,$PATH\"";
    assert_eq!(output_of(&world, &mut b, show).await.trim(), format!("b,,{path}"));
    assert_eq!(
        output_of(&world, &mut plain, show).await.trim(),
        format!(",,{}", world.env["PATH"])
    );

    world.model.script([Reply::says("Noted.")]);
    b.prompt_with(json!({ "content": "new shell", "env": env_with(&world, &[("X", Some("c"))]) }))
        .await;
    b.until_turn_ends().await;
    assert_eq!(output_of(&world, &mut b, "echo $X").await.trim(), "c");
}

#[tokio::test]
async fn with_no_environment_a_session_gets_the_login_shells_and_the_daemons_key() {
    let mut world = World::without_daemon();
    std::fs::write(world.home.join(".bash_profile"), "echo Welcome\nexport FROM_PROFILE=yes\n")
        .unwrap();
    world.start_daemon_with(|daemon| _ = daemon.env("ONLY_DAEMON", "1")).await;
    let mut session = session_with_env(&world, Value::Null).await;
    assert_eq!(
        output_of(&world, &mut session, "echo $FROM_PROFILE,$ONLY_DAEMON").await.trim(),
        "yes,"
    );
}

#[tokio::test]
async fn no_key_or_token_reaches_a_command_or_the_disk_and_secrets_reach_only_commands() {
    let world = World::with_config("log_level = \"trace\"").await;
    let changes = [("COPY", Some(API_KEY)), ("DEPLOY_TOKEN", Some("deploy-0123456789"))];
    let mut session = session_with_env(&world, env_with(&world, &changes)).await;
    let output =
        output_of(&world, &mut session, "env -u DEPLOY_TOKEN; echo length ${#DEPLOY_TOKEN}").await;
    let token = world.endpoint().token;
    assert!(
        output.contains("length 17") && !output.contains("ANTHROPIC") && !output.contains(&token)
    );

    let mut holders = files_holding(&world.state, &token);
    holders.sort();
    assert_eq!(holders, ["endpoint.json", "token"]);
    for secret in [API_KEY, "deploy-0123456789"] {
        assert_eq!(files_holding(&world.state, secret), [""; 0], "{secret}");
    }
}

#[tokio::test]
async fn a_local_server_needs_no_key_and_never_gets_another_endpoints() {
    let world = World::start().await;
    let local = local_server();
    let login = json!({ "apiKey": "saved-key-0123", "baseUrl": world.model.url() });
    world.connect().await.call("auth/login", login).await;
    let changes = [
        ("ANTHROPIC_API_KEY", None),
        ("ANTHROPIC_BASE_URL", Some(&*format!("{}/v1/", local.url()))),
    ];
    let params = json!({ "env": env_with(&world, &changes), "model": "qwen3:8b" });
    let mut session = world.session_with(params).await;
    let turn = session.run("hello").await;
    assert_eq!(
        (turn.answer(), &turn.outcome()["usage"]["costUsd"]),
        ("Local.".into(), &Value::Null)
    );
    assert_eq!(
        (local.last_request().key(), local.last_request().body.get("thinking")),
        (None, None)
    );

    // A shell that names no endpoint must not move a private conversation to the saved login's.
    let bare = env_with(&world, &[("ANTHROPIC_API_KEY", None), ("ANTHROPIC_BASE_URL", None)]);
    session.prompt_with(json!({ "content": "again", "env": bare })).await;
    assert_eq!(session.until_turn_ends().await.answer(), "Local.");
    assert!(world.model.requests().is_empty());
}

#[tokio::test]
async fn a_missing_key_is_named_and_a_login_mends_it_until_logout() {
    let mut world = World::without_daemon();
    let url = world.env.remove("ANTHROPIC_BASE_URL").unwrap();
    world.env.remove("ANTHROPIC_API_KEY");
    world.start_daemon().await;
    let mut session = world.session().await;
    let prompt = session.params(json!({ "promptId": "p", "content": "hello" }));
    let error = session.client.error("session/prompt", prompt.clone()).await;
    assert!(error.kind == "missing_key" && error.message.contains("claudectl login"), "{error:?}");

    session
        .client
        .call("auth/login", json!({ "apiKey": format!("{API_KEY}\n"), "baseUrl": url }))
        .await;
    world.model.script([Reply::says("In.")]);
    session.client.call("session/prompt", prompt).await;
    assert_eq!(session.until_turn_ends().await.answer(), "In.");

    session.client.call("auth/logout", json!({})).await;
    session.prompt("again").await;
    assert_eq!(session.until("turn.paused").await["cause"], "key_needed");
    assert_eq!(world.model.requests().len(), 1);
}

#[tokio::test]
async fn a_daemon_that_a_client_started_lends_that_clients_key_to_nobody() {
    let world = World::without_daemon();
    world.claudectl(&["daemon", "start"]).await.success();
    let bare = env_with(&world, &[("ANTHROPIC_API_KEY", None), ("ANTHROPIC_BASE_URL", None)]);
    let mut session = session_with_env(&world, bare).await;
    let prompt = session.params(json!({ "promptId": "p", "content": "hello" }));
    assert_eq!(session.client.error("session/prompt", prompt).await.kind, "missing_key");
}

#[tokio::test]
async fn the_users_key_helper_runs_once_for_many_requests_and_again_after_a_refusal() {
    let mut world = World::without_daemon();
    let url = world.env.remove("ANTHROPIC_BASE_URL").unwrap();
    world.env.remove("ANTHROPIC_API_KEY");
    world.start_daemon().await;
    let helper = "echo run >> runs; cat key";
    write_settings(
        &world,
        &json!({ "apiKeyHelper": helper, "model": "opus", "env": { "ANTHROPIC_BASE_URL": url } }),
    );
    world.model.respond_with(|_| Reply::says("Hi."));
    let mut session = world.session().await;
    let failed = session.run("with no key file").await;
    assert!(
        failed.outcome()["error"].as_str().unwrap().contains("apiKeyHelper"),
        "{}",
        failed.outcome()
    );

    std::fs::write(world.home.join("key"), format!("{API_KEY}\n")).unwrap();
    session.run("one").await.answer();
    world.session().await.run("two").await.answer();
    assert_eq!(world.model.last_request().model(), "claude-opus-5-6");
    world.model.configure(|options| options.key = Some("rotated-key-0123".into()));
    std::fs::write(world.home.join("key"), "rotated-key-0123").unwrap();
    assert_eq!(session.run("three").await.reason(), "auth_error");
    assert_eq!(world.model.take_refusals().len(), 1);
    session.run("four").await.answer();
    assert_eq!(std::fs::read_to_string(world.home.join("runs")).unwrap().lines().count(), 3);
}

#[tokio::test]
async fn an_address_or_key_that_cannot_work_is_refused_without_being_repeated() {
    let world = World::start().await;
    let mut client = world.connect().await;
    for (name, value, says) in [
        ("ANTHROPIC_BASE_URL", "localhost:11434", "not an http or https address"),
        ("ANTHROPIC_BASE_URL", "http://me:hunter2@127.0.0.1:1", "no user, password or query"),
        ("ANTHROPIC_API_KEY", "hunter2\r\nx-evil: 1", "copy it again"),
    ] {
        let params =
            json!({ "cwd": world.project, "env": env_with(&world, &[(name, Some(value))]) });
        let message = client.error("session/create", params).await.message;
        assert!(message.contains(says) && !message.contains("hunter2"), "{message}");
    }
}

#[tokio::test]
async fn a_queued_prompts_environment_waits_for_its_own_turn() {
    let (world, local) = (World::start().await, local_server());
    let gate = world.command_gate();
    let show = || Reply::calls("Bash", json!({ "command": "echo $X,${#MY_TOKEN}" }));
    world.model.script([
        Reply::calls("Bash", json!({ "command": gate.command() })),
        show(),
        Reply::says("Done."),
    ]);
    local.script([show()]);
    let first = env_with(&world, &[("X", Some("first")), ("MY_TOKEN", Some("1"))]);
    let mut session = session_with_env(&world, first).await;
    session.prompt("go").await;
    gate.reached().await;
    let url = local.url();
    let second =
        [("X", Some("second")), ("MY_TOKEN", Some("22")), ("ANTHROPIC_BASE_URL", Some(&*url))];
    session.prompt_with(json!({ "content": "next", "env": env_with(&world, &second) })).await;
    gate.release();
    assert_eq!(session.until_turn_ends().await.answer(), "Done.");
    let turn = session.until_turn_ends().await;
    assert!(turn.of_type("notice")[0]["text"].as_str().unwrap().contains("now goes to"));
    let results = local.last_request().tool_results();
    assert_eq!((results[1].text.trim(), results[2].text.trim()), ("first,1", "second,2"));
}

#[tokio::test]
async fn requests_take_their_own_sessions_proxy_and_never_the_daemons() {
    let (mut world, proxy) = (World::without_daemon(), local_server());
    world.start_daemon_with(|daemon| _ = daemon.env("http_proxy", proxy.url())).await;
    world.model.script([Reply::says("Direct.")]);
    assert_eq!(world.session().await.run("hello").await.answer(), "Direct.");
    assert!(proxy.requests().is_empty());

    // The name is never looked up, since the proxy gets it.
    let url = proxy.url();
    let changes =
        [("ANTHROPIC_BASE_URL", Some("http://model.invalid")), ("HTTP_PROXY", Some(&*url))];
    session_with_env(&world, env_with(&world, &changes)).await.run("hello").await;
    assert_eq!(proxy.last_request().header("host"), Some("model.invalid"));
    proxy.take_refusals();
}

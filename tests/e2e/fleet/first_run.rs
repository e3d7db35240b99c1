//! The set-up that a user without a key is led through.

use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, StatusCode, Uri};

use crate::chat::terminal::Terminal;
use crate::support::{API_KEY, Reply, World, json};

const CLEAR: &str = "\x15";

fn keyless_world() -> World {
    let mut world = World::without_daemon();
    world.env.retain(|name, _| !name.starts_with("ANTHROPIC"));
    world
}

async fn set_up(world: &World) -> Terminal {
    let mut terminal = Terminal::run(world, &[], 80);
    terminal.until_shown("Where does your model come from?").await;
    terminal
}

/// A server that lists two models. Returns its address, and the paths and keys that it is sent.
async fn local_server() -> (String, Arc<Mutex<Vec<String>>>) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, asked) =
        (format!("http://{}", listener.local_addr().unwrap()), Arc::<Mutex<Vec<_>>>::default());
    let kept = Arc::clone(&asked);
    let answer = move |uri: Uri, headers: HeaderMap| async move {
        kept.lock().unwrap().push(format!("{uri} {:?}", headers.get("x-api-key")));
        match uri.path() {
            "/v1/models" => {
                (StatusCode::OK, r#"{"data": [{"id": "tiny:1b"}, {"id": "coder:8b"}]}"#)
            }
            "/v1/messages" => (StatusCode::BAD_REQUEST, ""),
            "/locked/v1/messages" => (StatusCode::UNAUTHORIZED, ""),
            _ => (StatusCode::NOT_FOUND, ""),
        }
    };
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
    (url, asked)
}

#[tokio::test]
async fn a_local_server_is_tested_only_when_asked_and_its_model_is_kept() {
    let (world, (url, asked)) = (keyless_world(), local_server().await);
    let mut terminal = set_up(&world).await;
    terminal.press("2\r").await;
    assert_eq!(
        terminal.until_shown("address:").await,
        "\
Where does your model come from?

  1 An Anthropic API key
> 2 Ollama
  3 llama.cpp
  4 Another server, with Anthropic's API or OpenAI's

address: http://127.0.0.1:11434
Only this address is contacted.

Enter tests it   Esc back"
    );
    for (address, problem) in [
        ("localhost".to_owned(), "not an http or https address"),
        (format!("{url}/other"), "does not serve the Messages API"),
        (format!("{url}/locked"), "wants a key"),
    ] {
        terminal.press(&format!("{CLEAR}{address}\r")).await;
        terminal.until_shown(problem).await;
    }
    terminal.press("meant-for-locked\x1b").await;
    terminal.until_shown("Only this address").await;
    terminal.press(&format!("{CLEAR}{url}/v1\r")).await;
    terminal.until_shown("> tiny:1b\n  coder:8b").await;
    terminal.press("\x1b[B\r").await;
    terminal
        .until("the chat", |text| text.contains("Saved the login") && text.contains("\n>"))
        .await;
    let paths = [
        "/other/v1/messages",
        "/other/chat/completions",
        "/locked/v1/messages",
        "/v1/messages",
        "/v1/models",
    ];
    assert_eq!(*asked.lock().unwrap(), paths.map(|path| format!("{path} None")));

    let mut session = world.session().await;
    assert_eq!(session.call("session/get", json!({})).await["model"], "coder:8b");
    let mut session =
        world.session_with(json!({ "env": { "ANTHROPIC_BASE_URL": world.model.url() } })).await;
    assert_ne!(session.call("session/get", json!({})).await["model"], "coder:8b");
    Terminal::chat(&world, &[], 80).await;
}

#[tokio::test]
async fn a_key_is_hidden_tested_saved_and_used() {
    let world = keyless_world();
    let mut terminal = set_up(&world).await;
    terminal.press(&format!("4\r{}\r", world.model.url())).await;
    terminal.until_shown("wants a key").await;
    terminal.press("wrong\r").await;
    assert!(terminal.until_shown("refused the key").await.contains("key: •••••\n"));
    assert!(!world.state.join("credentials.json").exists());
    terminal.press(&format!("{CLEAR}\x1b[200~{API_KEY}\r\n\x1b[201~\r")).await;
    terminal.until_shown("lists no models").await;
    world.model.take_refusals();
    world.model.script([Reply::says("Welcome.")]);
    terminal.press("\r").await;
    terminal
        .until("the chat", |text| text.contains("Saved the login") && text.contains("\n>"))
        .await;
    terminal.press("Hi\r").await;
    terminal.until_shown("Welcome.").await;
    assert!(
        !String::from_utf8_lossy(&terminal.written).contains(API_KEY)
            && !world.logs().contains(API_KEY)
    );
}

#[tokio::test]
async fn it_can_be_left_or_skipped_and_saves_nothing_then() {
    let world = keyless_world();
    let mut terminal = set_up(&world).await;
    terminal.press("\rsecret").await;
    terminal.until_shown("key: ••••••").await;
    terminal.press("\x03").await;
    assert!(terminal.exit().await.success());
    let mut terminal = set_up(&world).await;
    terminal.press("\x1b").await;
    terminal.until("the chat", |text| !text.contains("Ollama") && text.contains("\n>")).await;
    assert!(!world.state.join("credentials.json").exists());
}

#[tokio::test]
async fn resuming_without_a_key_leads_through_it_too() {
    let mut world = World::start().await;
    world.model.script([Reply::says("Earlier.")]);
    let mut session = world.session().await;
    session.run("Hi").await;
    world.env.retain(|name, _| !name.starts_with("ANTHROPIC"));
    world.restart_daemon().await;
    for args in [&["--resume", &session.id][..], &["-c"], &["--resume"]] {
        let mut terminal = Terminal::run(&world, args, 80);
        if args == ["--resume"] {
            terminal.until_shown("Earlier.").await;
            terminal.press("\r").await;
        }
        terminal.until_shown("Where does your model come from?").await;
        terminal.press("\x1b").await;
        terminal.until_shown("> Hi\n\nEarlier.").await;
    }
}

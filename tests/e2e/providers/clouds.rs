//! Bedrock, Vertex and Foundry: addresses, the names of models, and wrong settings.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use clauded_scripted_model::{Dialect, Request};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

use super::{CLOUDS, assert_fails, set, world_in};
use crate::components::anthropic_sdk;
use crate::support::*;

const ARN: &str = "arn:aws:bedrock:eu-west-3:1:application-inference-profile/abc";

fn bedrocks_model(request: &Request) -> String {
    request.path.split('/').nth(2).unwrap().replace("%2F", "/")
}

/// The SDK also reads our server's frames and passes its check of signatures, and so vouches for it.
#[tokio::test]
async fn the_official_sdk_sends_what_we_send() {
    let Some(python) = anthropic_sdk() else { return };
    let names =
        [ARN, "anthropic.claude-haiku-4-5", "claude-haiku-4-5@20251001", "claude-haiku-4-5"];
    for (dialect, name) in CLOUDS.into_iter().zip(names) {
        let mut world = world_in(dialect).await;
        world.model.respond_with(|_| Reply::new().deltas(["Hel", "lo."]));
        let model = if name == ARN { ARN } else { "claude-haiku-4-5" };
        world.session_with(json!({ "model": model })).await.run("Hi.").await.answer();
        let ours = world.model.last_request();

        let mut arguments = ours.body.clone();
        arguments["model"] = name.into();
        arguments.as_object_mut().unwrap().remove("stream");
        set(&mut world, &[("ANTHROPIC_AUTH_TOKEN", "")]);
        let mut command = Command::new(&python);
        command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/providers/official.py"));
        command.args([&format!("{dialect:?}"), API_KEY]).env_clear().envs(&world.env);
        let mut process = Process::spawn(command.kill_on_drop(true));
        process.write(arguments.to_string()).await;
        assert_eq!(process.finish().await.success(), "Hello.\n");

        let essentials = |request: &Request| {
            // It names the newest version, which older models on Bedrock refuse.
            let mut body = request.sent();
            let has_version = body.as_object_mut().unwrap().remove("anthropic_version").is_some();
            let names =
                ["authorization", "x-api-key", "api-key", "x-amz-security-token", "content-type"];
            let headers = names.map(|name| {
                let value = request.header(name)?.split(',').next()?;
                // A signature's scope holds the day.
                Some(value.replace(|c: char| c.is_ascii_digit(), "0"))
            });
            (request.path.clone(), headers, has_version, body)
        };
        assert_eq!(essentials(&ours), essentials(&world.model.last_request()));
    }
}

#[tokio::test]
async fn bedrock_takes_a_profile_by_region_or_pin_and_an_agent_keeps_its_parents() {
    let mut world = world_in(Dialect::Bedrock).await;
    let pinned = "us.anthropic.claude-haiku-4-5-20251001-v1:0";
    set(&mut world, &[("ANTHROPIC_DEFAULT_SONNET_MODEL", pinned)]);
    for (model, sent, thinking) in [
        ("opus", "eu.anthropic.claude-opus-5-6", "adaptive"),
        ("claude-sonnet-5-6", "eu.anthropic.claude-sonnet-5-6", "adaptive"),
        ("default", pinned, "enabled"),
    ] {
        world.model.script([Reply::says("Hi.")]);
        // No cloud has fast mode, and the server refuses a request for it.
        world.session_with(json!({ "model": model, "fast": true })).await.run("Go.").await.answer();
        let request = world.model.last_request();
        assert_eq!(bedrocks_model(&request), sent);
        assert_eq!(request.body["thinking"]["type"], thinking);
    }

    let task = json!({ "description": "Look", "prompt": "Look.", "model": "haiku", "run_in_background": false });
    world.model.script([Reply::calls("Agent", task), Reply::says("Seen."), Reply::says("Done.")]);
    let mut session =
        world.session_with(json!({ "model": "global.anthropic.claude-opus-5-6" })).await;
    session.run("Go.").await.answer();
    assert_eq!(bedrocks_model(&world.model.requests()[4]), "global.anthropic.claude-haiku-5-5");
}

#[tokio::test]
async fn a_cloud_session_stays_there_and_sends_no_key_of_anthropics() {
    let mut world = world_in(Dialect::Bedrock).await;
    set(&mut world, &[("ANTHROPIC_API_KEY", "sk-ant-for-anthropic-alone")]);
    let betas =
        json!({ "requestOptions": { "betas": ["one-beta"] }, "allowedTools": ["WebSearch"] });
    let mut session = world.session_with(betas).await;
    let result = world.use_tool(&mut session, "WebSearch", json!({ "query": "plums" })).await;
    assert_says(&result, true, &["does not offer web search"]);

    world.model.script([Reply::says("Here.")]);
    let env = json!({ "HOME": world.home, "ANTHROPIC_API_KEY": "sk-ant-for-anthropic-alone" });
    session.prompt_with(json!({ "content": "Still?", "env": env })).await;
    assert_eq!(session.until_turn_ends().await.answer(), "Here.");
    for request in world.model.requests() {
        assert_eq!(request.sent()["anthropic_beta"], json!(["one-beta"]));
        assert_eq!([request.header("x-api-key"), request.header("anthropic-beta")], [None; 2]);
    }
}

#[tokio::test]
async fn an_unknown_model_is_asked_for_once_and_the_way_out_is_named() {
    for (dialect, place) in [(Dialect::Bedrock, "eu-west-3"), (Dialect::Vertex, "CLOUD_ML_REGION")]
    {
        let world = world_in(dialect).await;
        let mut session = world.session_with(json!({ "model": "claude-sonnet-9" })).await;
        assert_fails(&mut session, "model_error", &["claude-sonnet-9` is enabled", place]).await;
        assert_eq!(world.model.take_refusals().len(), 1);
    }
}

#[tokio::test]
async fn a_region_that_cannot_be_is_refused_and_one_that_is_not_found_ends_the_turn() {
    let mut world = world_in(Dialect::Bedrock).await;
    // Only this proxy, which leads nowhere, ever sees the host's name.
    let proxy = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, tries) =
        (format!("http://{}", proxy.local_addr().unwrap()), Arc::new(AtomicUsize::new(0)));
    let counted = Arc::clone(&tries);
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = proxy.accept().await {
            counted.fetch_add(1, Ordering::SeqCst);
            let _ = stream.read(&mut [0; 4096]).await;
            let _ = stream.write_all(b"HTTP/1.1 502 No such host\r\n\r\n").await;
        }
    });
    // A machine may have no authorities of its own, and TLS can't be set up with none.
    let authority = rcgen::generate_simple_self_signed(["none.invalid".to_owned()]).unwrap();
    let authority = world.write("../authority.pem", authority.cert.pem());
    set(&mut world, &[("NODE_EXTRA_CA_CERTS", authority.to_str().unwrap()), ("HTTPS_PROXY", &url)]);

    set(&mut world, &[("ANTHROPIC_BEDROCK_BASE_URL", ""), ("AWS_REGION", "Paris")]);
    let refused = world.claudectl(&["-p", "Hi."]).await;
    assert!(refused.failure().contains("AWS_REGION is `Paris`"), "{}", refused.stderr);
    set(&mut world, &[("AWS_REGION", "xx-nowhere-9")]);
    assert_fails(&mut world.session().await, "model_error", &["AWS_REGION (xx-nowhere-9)"]).await;
    assert_eq!(tries.load(Ordering::SeqCst), 3);
}

//! The clouds' chains of credentials. Every service that they ask is the test's own.

use std::sync::{Arc, Mutex};

use aws_lc_rs::signature::{RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey};
use axum::http::{StatusCode, Uri};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use clauded_scripted_model::{AWS_SECRET, Dialect};
use futures_util::future::join_all;

use super::{assert_fails, set, world_in};
use crate::support::*;

type Asked = Arc<Mutex<Vec<String>>>;

/// Issues the model's key with a number after it. Returns its host, and each path and body it gets.
async fn token_service(seconds: u32) -> (String, Asked) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (host, asked) = (listener.local_addr().unwrap().to_string(), Asked::default());
    let kept = Arc::clone(&asked);
    let answer = move |uri: Uri, body: String| async move {
        let mut asked = kept.lock().unwrap();
        asked.push(format!("{uri} {body}"));
        if body.contains("client_secret=stale") {
            let error = json!({ "error_description": "The client secret has expired." });
            return (StatusCode::UNAUTHORIZED, error.to_string());
        }
        let token = format!("{API_KEY}.{}", asked.len());
        (StatusCode::OK, json!({ "access_token": token, "expires_in": seconds }).to_string())
    };
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
    (host, asked)
}

/// In this dialect, but with nothing to prove who it is.
async fn keyless(dialect: Dialect) -> World {
    let mut world = world_in(dialect).await;
    world.env.retain(|name, _| !["KEY", "TOKEN", "SKIP"].iter().any(|part| name.contains(part)));
    world.model.respond_with(|_| Reply::says("Hi."));
    world
}

async fn crowd(world: &World) {
    let turn = async |_| world.session().await.run("Go.").await.answer();
    assert_eq!(join_all((0..5).map(turn)).await, ["Hi."; 5]);
}

#[tokio::test]
async fn an_aws_profile_gives_region_and_keys_to_many_sessions_and_is_asked_again_when_refused() {
    let mut world = keyless(Dialect::Bedrock).await;
    let keys = json!({ "Version": 1, "AccessKeyId": "ASIA1", "SecretAccessKey": AWS_SECRET, "SessionToken": "%s", "Expiration": "2099-01-01T00:00:00Z" });
    let script = format!(
        "test -e runs && token=fresh\necho run >>runs\nprintf '{keys}' ${{token:-expired}}"
    );
    let program = world.write_program("../home/keys", &script).await;
    let config = format!(
        "\u{feff}[profile work]\r\nregion = us-west-2\r\ncredential_process = {}\r\n",
        program.display()
    );
    world.write("../home/.aws/config", config);
    set(&mut world, &[("AWS_PROFILE", "work"), ("AWS_REGION", "")]);
    crowd(&world).await;
    assert_eq!(world.read("../home/runs"), "run\nrun\n");
    let refusals = world.model.take_refusals();
    assert!(!refusals.is_empty() && refusals.iter().all(|it| it.message.contains("expired")));
    assert!(world.model.last_request().header("authorization").unwrap().contains("/us-west-2/"));

    // It holds no secret of a shell's, so a restart needs no client.
    let mut session = world.session().await;
    world.crash_and_restart().await;
    session = world.attach(&session.id, session.last_seq).await;
    assert_eq!(session.run("Go.").await.answer(), "Hi.");
}

#[tokio::test]
async fn aws_credentials_that_are_missing_failing_or_expired_say_so_at_once() {
    let mut world = keyless(Dialect::Bedrock).await;
    assert_fails(&mut world.session().await, "auth_error", &["none were found", "aws sso login"])
        .await;

    let program = world.write_program("../home/keys", "echo Your login ran out. >&2; exit 1").await;
    world.write(
        "../home/.aws/config",
        format!("[default]\ncredential_process = {}\n", program.display()),
    );
    assert_fails(&mut world.session().await, "auth_error", &["Your login ran out."]).await;
    assert!(world.model.requests().is_empty());

    set(&mut world, &[("AWS_ACCESS_KEY_ID", "ASIA1"), ("AWS_SECRET_ACCESS_KEY", AWS_SECRET)]);
    set(&mut world, &[("AWS_SESSION_TOKEN", "expired-long-ago")]);
    let mut session = world.session().await;
    assert_fails(&mut session, "auth_error", &["is expired", "Export fresh AWS keys"]).await;
    assert_eq!(world.model.take_refusals().len(), 1);

    set(&mut world, &[("AWS_BEARER_TOKEN_BEDROCK", API_KEY)]);
    session.prompt_with(json!({ "content": "Now.", "env": world.env })).await;
    assert_eq!(session.until_turn_ends().await.answer(), "Hi.");
    assert_eq!(world.model.last_request().key(), Some(API_KEY));
}

#[tokio::test]
async fn a_google_service_account_signs_for_one_token_and_a_machine_has_its_own() {
    let (mut world, (host, asked)) = (keyless(Dialect::Vertex).await, token_service(3600).await);
    let way_out = "gcloud auth application-default login";
    assert_fails(&mut world.session().await, "auth_error", &["no credentials", way_out]).await;

    // A file that is named and missing must not leave the machine's identity to stand in.
    let file = world.home.join("account.json");
    set(
        &mut world,
        &[("GOOGLE_APPLICATION_CREDENTIALS", file.to_str().unwrap()), ("GCE_METADATA_HOST", &host)],
    );
    let mut session = world.session().await;
    assert_fails(&mut session, "auth_error", &["account.json"]).await;

    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap();
    let account = json!({ "type": "service_account", "client_email": "robot@example.invalid", "private_key": key.serialize_pem(), "token_uri": format!("http://{host}/token") });
    std::fs::write(&file, account.to_string()).unwrap();
    crowd(&world).await;
    let [request] = &asked.lock().unwrap().clone()[..] else { panic!("{asked:?}") };
    let assertion = request.split_once("assertion=").unwrap().1.split('&').next().unwrap();
    let (signed, signature) = assertion.rsplit_once('.').unwrap();
    let decoded = |text: &str| BASE64_URL_SAFE_NO_PAD.decode(text).unwrap();
    let public = UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, key.public_key_raw());
    public.verify(signed.as_bytes(), &decoded(signature)).unwrap();
    let claims: Value =
        serde_json::from_slice(&decoded(signed.split('.').nth(1).unwrap())).unwrap();
    assert_eq!(claims["scope"], "https://www.googleapis.com/auth/cloud-platform");

    set(&mut world, &[("GOOGLE_APPLICATION_CREDENTIALS", "")]);
    world.session().await.run("Go.").await.answer();
    assert!(asked.lock().unwrap()[1].starts_with("/computeMetadata/v1/"));
    assert_eq!(world.model.last_request().key(), Some(&*format!("{API_KEY}.2")));
}

#[tokio::test]
async fn an_entra_token_is_for_foundrys_scope_and_is_renewed_without_being_refused() {
    let (mut world, (host, asked)) = (keyless(Dialect::Foundry).await, token_service(3).await);
    set(&mut world, &[("AZURE_TENANT_ID", "tenant"), ("AZURE_CLIENT_ID", "client")]);
    set(
        &mut world,
        &[("AZURE_AUTHORITY_HOST", &format!("http://{host}")), ("AZURE_CLIENT_SECRET", "stale")],
    );
    assert_fails(&mut world.session().await, "auth_error", &["secret has expired", "az login"])
        .await;
    assert_eq!(asked.lock().unwrap().len(), 1);

    set(&mut world, &[("AZURE_CLIENT_SECRET", "a-good-secret")]);
    let mut session = world.session().await;
    wait_until("a second token", async || {
        session.run("Go.").await;
        world.model.requests().last().is_some_and(|it| it.key() != Some(&format!("{API_KEY}.2")))
    })
    .await;
    assert!(asked.lock().unwrap()[1].contains("scope=https%3A%2F%2Fai.azure.com%2F.default"));
}

#[tokio::test]
async fn the_azure_cli_is_found_on_the_sessions_path() {
    let mut world = keyless(Dialect::Foundry).await;
    let token =
        json!({ "accessToken": API_KEY, "tokenType": "Bearer", "expires_on": 4_000_000_000_u64 });
    let az =
        world.write_program("../bin/az", &format!("echo \"$@\" >>asked\necho '{token}'")).await;
    set(&mut world, &[("PATH", &format!("{}:/usr/bin:/bin", az.parent().unwrap().display()))]);
    crowd(&world).await;
    let expected = "account get-access-token --scope https://ai.azure.com/.default --output json\n";
    assert_eq!(world.read("../home/asked"), expected);
}

#[tokio::test]
async fn the_machines_role_does_not_stand_in_for_a_profile_that_fails_or_is_missing() {
    let (mut world, (host, asked)) = (keyless(Dialect::Bedrock).await, token_service(3600).await);
    world.write("../home/.aws/config", "[profile work]\ncredential_process = /bin/false\n");
    set(&mut world, &[("AWS_CONTAINER_CREDENTIALS_FULL_URI", &format!("http://{host}/role"))]);
    for (profile, is_asked) in [("work", false), ("typo", false), ("default", true)] {
        set(&mut world, &[("AWS_PROFILE", profile)]);
        assert_fails(&mut world.session().await, "auth_error", &[]).await;
        assert_eq!(!asked.lock().unwrap().is_empty(), is_asked, "{profile}");
    }
}

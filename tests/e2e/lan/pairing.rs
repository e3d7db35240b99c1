//! Codes and tokens: where each works, and how each is refused.

use std::os::unix::fs::PermissionsExt;

use super::*;
use crate::chat::terminal::Terminal;

async fn code(world: &World, params: Value) -> Value {
    world.connect().await.call("device/invite", params).await["code"].take()
}

fn now_ms() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64
}

#[tokio::test]
async fn wrong_expired_and_reused_codes_are_told_apart() {
    let world = listening().await;
    let mut owner = world.connect().await;
    let brief =
        owner.call("device/invite", json!({ "scope": "watch", "expiresInSeconds": 1 })).await;
    for origin in [loopback(&world), lan(&world).await] {
        let code = code(&world, json!({ "scope": "approve" })).await;
        assert_refused(&redeem(&origin, &json!("AAAA-AAAA-AAAA")).await, 401, "is wrong");
        assert_refused(&redeem(&origin, &json!(7)).await, 400, "JSON object");
        assert_refused(&redeem(&origin, &json!("A".repeat(5000))).await, 400, "small");

        let as_typed = json!(code.as_str().unwrap().to_lowercase().replace('-', " "));
        assert_eq!(redeem(&origin, &as_typed).await.json()["scope"], "approve");
        assert_refused(&redeem(&origin, &code).await, 410, "already used");
        wait_until("the code to expire", async || now_ms() > brief["expiresAt"].as_u64().unwrap())
            .await;
        let expired = redeem(&origin, &brief["code"]).await;
        assert!(expired.json()["error"].as_str().unwrap().contains("has expired"), "{expired:?}");
    }
    let devices = owner.call("device/list", json!({})).await;
    let names: Vec<_> =
        devices["devices"].as_array().unwrap().iter().map(|it| &it["name"]).collect();
    assert_eq!(names, ["phone", "phone-2"]);
    for bad in [json!({ "scope": "owner" }), json!({ "scope": "watch", "expiresInSeconds": 3601 })]
    {
        assert_eq!(owner.error("device/invite", bad).await.kind, "invalid_params");
    }
}

#[tokio::test]
async fn of_many_who_race_for_a_code_one_gets_it() {
    let world = World::start().await;
    let (origin, code) = (loopback(&world), code(&world, json!({ "scope": "watch" })).await);
    let answers = futures_util::future::join_all((0..8).map(|_| redeem(&origin, &code))).await;
    assert_eq!(answers.iter().filter(|answer| answer.status == 200).count(), 1);
}

#[tokio::test]
async fn what_is_for_loopback_is_no_use_on_the_lan() {
    let world = listening().await;
    let (local, lan) = (loopback(&world), lan(&world).await);
    let owner = world.endpoint().token;
    let own = json!({ "deviceId": null, "name": null, "scope": "owner" });
    assert_eq!(who(&local, &owner, &[]).await.json()["result"], own);
    assert_refused(&who(&lan, &owner, &[]).await, 401, "not known here");

    let link = world.claudectl(&["web"]).await.success().trim().to_owned();
    let code = json!(link.strip_prefix(&format!("{local}/#login=")).unwrap());
    assert_refused(&redeem(&lan, &code).await, 403, "only for a browser on the daemon's machine");
    let paired = redeem(&local, &code).await.json();
    let token = paired["token"].as_str().unwrap();
    let device = json!({ "deviceId": paired["deviceId"], "name": "phone", "scope": "control" });
    assert_eq!(who(&local, token, &[]).await.json()["result"], device);
    assert_refused(&who(&lan, token, &[]).await, 401, "not known here");
}

#[tokio::test]
async fn a_foreign_origin_or_host_is_refused_and_spends_no_code() {
    let world = listening().await;
    world.claudectl(&["remote", "enable", "--name", "Desk.example.test"]).await.success();
    for origin in [loopback(&world), lan(&world).await] {
        let token = token_from(&world, &origin, "watch").await;
        let other_scheme = match origin.strip_prefix("https") {
            Some(rest) => format!("http{rest}"),
            None => origin.replace("http", "https"),
        };
        let body = json!({ "code": code(&world, json!({ "scope": "watch" })).await });
        for (header, reason) in [
            (("origin", "https://example.test"), "Origin"),
            (("origin", "null"), "Origin"),
            (("origin", &other_scheme), "Origin"),
            (("host", "rebound.example.test"), "Host"),
        ] {
            assert_refused(&who(&origin, &token, &[header]).await, 403, reason);
            let pairing =
                post_from("127.0.0.1", &format!("{origin}/pair"), &[header], body.clone()).await;
            assert_refused(&pairing, 403, reason);
        }
        assert_eq!(who(&origin, &token, &[("origin", &origin)]).await.status, 200);
        assert_eq!(redeem(&origin, &body["code"]).await.status, 200);
        let named = [("host", "desk.example.test:1"), ("origin", "https://desk.example.test:1")];
        let expected = if origin.starts_with("https") { 200 } else { 403 };
        assert_eq!(who(&origin, &token, &named).await.status, expected);
    }
}

#[tokio::test]
async fn failed_attempts_hold_back_their_sender_and_no_paired_device() {
    let world = listening().await;
    let origin = lan(&world).await;
    let token = token_from(&world, &origin, "watch").await;
    let code = code(&world, json!({ "scope": "watch" })).await;

    wait_until("wrong tokens to be held back", async || who(&origin, "x", &[]).await.status == 429)
        .await;
    wait_until("wrong codes to be held back", async || {
        redeem(&origin, &json!("x")).await.status == 429
    })
    .await;
    assert_refused(&redeem(&origin, &code).await, 429, "too many failed attempts");

    assert_eq!(who(&origin, &token, &[]).await.status, 200);
    let neighbour =
        post_from("127.0.0.2", &format!("{origin}/pair"), &[], json!({ "code": code })).await;
    assert_eq!(neighbour.json()["name"], "device");
}

#[tokio::test]
async fn revoking_cuts_a_device_off_for_good() {
    let mut world = World::start().await;
    let origin = loopback(&world);
    let token = token_from(&world, &origin, "control").await;
    let bearer = format!("Bearer {token}");
    let client = Client::over_tcp(&world.endpoint(), &[("authorization", &bearer)]).await.unwrap();
    let watching = Session::attach(client, &world.session().await.id, 0).await;
    let mut bystander = browser(&world, "watch").await;
    let backup = world.home.join("backup.db").display().to_string();
    world.claudectl(&["backup", &backup]).await.success();
    let listed = world.claudectl(&["device", "ls"]).await;
    assert!(listed.success().lines().nth(1).unwrap().ends_with("connected"), "{listed:#?}");

    world.claudectl(&["device", "revoke", "phone"]).await.success();
    let (code, reason) = watching.client.farewell().await;
    assert!(code == 1008 && reason.contains("revoked"), "{code} {reason}");
    assert_refused(&who(&origin, &token, &[]).await, 401, "revoked");
    assert_eq!(bystander.call("device/self", json!({})).await["name"], "phone-2");
    assert!(world.claudectl(&["device", "revoke", "phone"]).await.failure().contains("no device"));

    world.stop_daemon().await;
    world.claudectl(&["restore", &backup, "--yes"]).await.success();
    world.start_daemon().await;
    assert_refused(&who(&loopback(&world), &token, &[]).await, 401, "revoked");
    assert_eq!(world.claudectl(&["device", "ls", "--json"]).await.json()[0]["name"], "phone-2");
}

#[tokio::test]
async fn no_code_or_token_is_stored_or_logged_and_a_name_is_plain_text() {
    let world = World::with_config("log_level = \"trace\"").await;
    world.claudectl(&["remote", "enable", "--listen", "127.0.0.1:0"]).await.success();
    let code = code(&world, json!({ "scope": "watch" })).await;
    let body = json!({ "code": code, "name": "a\u{1b}[2J\n<b>\u{202e}`c`" });
    let paired =
        post_from("127.0.0.1", &format!("{}/pair", lan(&world).await), &[], body).await.json();
    assert_eq!(paired["name"], "a 2J b c");
    assert_eq!(who(&lan(&world).await, paired["token"].as_str().unwrap(), &[]).await.status, 200);

    let mut kept = world.logs();
    for name in ["devices.json", "remote.json", "remote.pem"] {
        let path = world.state.join(name);
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600, "{name}");
        kept += &std::fs::read_to_string(path).unwrap();
    }
    for secret in [code.as_str().unwrap(), paired["token"].as_str().unwrap(), "#login="] {
        assert!(!kept.contains(secret), "{secret} in {kept}");
    }
}

#[tokio::test]
async fn the_browser_unused_for_longest_makes_room() {
    let world = World::start().await;
    let mut connected = browser(&world, "watch").await;
    let (origin, mut owner, mut tokens) = (loopback(&world), world.connect().await, Vec::new());
    for _ in 0..32 {
        let code = owner.call("device/invite", json!({ "scope": "watch" })).await["code"].take();
        let body = json!({ "code": code }).to_string();
        let paired = HttpResponse::to_post(&format!("{origin}/pair"), &[], &body).await.json();
        tokens.push(paired["token"].as_str().unwrap().to_owned());
    }
    assert_refused(&who(&origin, &tokens[0], &[]).await, 401, "revoked");
    assert_eq!(who(&origin, &tokens[1], &[]).await.status, 200);
    assert_eq!(connected.call("device/self", json!({})).await["name"], "phone");
}

#[tokio::test]
async fn the_browser_gets_its_link_through_a_private_file() {
    let mut world = World::start().await;
    let script = "echo \"$@\" > ~/opening; mv ~/opening ~/opened";
    let opener = world.write_program("../browser", script).await;
    world.env.insert("BROWSER".into(), opener.display().to_string());

    let mut terminal = Terminal::run(&world, &["web", "--scope", "watch"], 100);
    let shown = terminal.until_shown("logs one browser in").await;
    wait_until("the browser", async || world.home.join("opened").exists()).await;
    let page = world.state.canonicalize().unwrap().join("login.html");
    assert_eq!(world.read("../home/opened"), format!("{}\n", page.display()));
    assert_eq!(page.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let link = shown.lines().next().unwrap();
    assert!(std::fs::read_to_string(page).unwrap().contains(&format!("url={link}\"")));
    let code = json!(link.split_once("#login=").unwrap().1);
    assert_eq!(redeem(&loopback(&world), &code).await.json()["scope"], "watch");
}

#[tokio::test]
async fn the_daemon_shows_a_login_link_on_a_terminal() {
    use tokio::io::AsyncReadExt;

    let world = World::without_daemon();
    let (mut pty, pts) = pty_process::open().unwrap();
    let command = pty_process::Command::new(env!("CARGO_BIN_EXE_clauded")).kill_on_drop(true);
    let command = command.args(["--listen", "127.0.0.1:0"]).env_clear().envs(&world.env);
    let _daemon = command.spawn(pts).unwrap();
    let mut shown = Vec::new();
    while !String::from_utf8_lossy(&shown).contains("Ctrl-C") {
        assert!(in_time("the banner", pty.read_buf(&mut shown)).await.unwrap() > 0);
    }
    let shown = String::from_utf8(shown).unwrap();
    let code = shown.split_once("/#login=").unwrap().1.split_whitespace().next().unwrap();
    assert_eq!(redeem(&loopback(&world), &json!(code)).await.json()["scope"], "control");
}

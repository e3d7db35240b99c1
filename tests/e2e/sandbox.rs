//! Commands in the sandbox, through the real daemon.

mod reading;

use std::process::Command;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

pub(crate) use crate::components::leave_out;
use crate::support::*;

/// If not, the test is left out.
pub(crate) fn is_available() -> bool {
    let options = ["--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "true"];
    let probe = Command::new("bwrap").args(options).env_clear().env("PATH", PATH).output();
    let can_run = probe.is_ok_and(|output| output.status.success());
    if !can_run {
        leave_out("bubblewrap can't run here");
    }
    can_run
}

/// `None` means that the test is left out.
pub(crate) async fn world() -> Option<World> {
    if is_available() { Some(World::start().await) } else { None }
}

async fn sandboxed(world: &World, mut settings: Value) -> Session {
    settings["sandbox"]["enabled"] = json!(true);
    world.session_with(json!({ "settings": settings })).await
}

async fn send(world: &World, session: &mut Session, input: Value) {
    world.script_call("Bash", input);
    session.prompt("Go.").await;
}

/// The turn must end without any further question.
async fn result(world: &World, session: &mut Session) -> String {
    let is_stop =
        |event: &Value| event["type"] == "turn.completed" || event["type"] == "approval.requested";
    let stop = session.until_event("the turn's end", is_stop).await;
    assert_eq!(stop["type"], "turn.completed", "{stop}");
    world.last_result().text
}

async fn run(world: &World, session: &mut Session, command: &str) -> String {
    send(world, session, json!({ "command": command })).await;
    result(world, session).await
}

/// Answers every request with "served". Returns its port, and a command that asks the proxy for it.
pub(crate) async fn server(world: &World) -> (u16, &'static str) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            let mut head = Vec::new();
            while !head.ends_with(b"\r\n\r\n") && stream.read_buf(&mut head).await.unwrap() > 0 {}
            stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nserved").await.unwrap();
        }
    });
    let request = format!(r"GET http://localhost:{port}/ HTTP/1.1\r\nConnection: close\r\n\r\n");
    let open = "exec 5<>/dev/tcp/127.0.0.1/${HTTP_PROXY##*:}";
    world.write("fetch", format!("{open}; printf '{request}' >&5; cat <&5"));
    (port, "bash fetch")
}

fn listing(world: &World) -> Vec<String> {
    let entries = world.project.read_dir().unwrap();
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[tokio::test]
async fn a_command_needs_no_approval_and_writes_only_what_is_open_to_it() {
    let Some(world) = world().await else { return };
    let attempts = "touch made ~/outside; mkdir -p .claude; echo {} > .claude/settings.json
        echo {} > .mcp.json; echo 'ref: refs/heads/main' > HEAD; false";
    world.write("script", attempts);
    let mut session = world.session_with(json!({ "sandbox": true })).await;
    let text = run(&world, &mut session, "bash script").await;
    assert_has(&text, &["It ran in the sandbox"]);
    assert_has(&text, &["The sandbox moved"]);
    assert_eq!(listing(&world), ["made", "script"]);
    assert!(!world.home.join("outside").exists());
}

#[tokio::test]
async fn the_settings_open_and_close_paths() {
    let Some(world) = world().await else { return };
    world.shell("mkdir -p ~/cache ~/keys/public vendor; echo SECRET | tee ~/keys/private .env");
    world.shell("echo public > ~/keys/public/key");
    world.write("script", "exec 2>/dev/null; touch ~/cache/a vendor/a; grep -rh . ~/keys .env; :");
    let filesystem = json!({
        "allowWrite": ["~/cache"],
        "denyWrite": ["vendor"],
        "denyRead": ["~/keys", ".env"],
        "allowRead": ["~/keys/public"],
    });
    let mut session = sandboxed(&world, json!({ "sandbox": { "filesystem": filesystem } })).await;
    assert_eq!(run(&world, &mut session, "bash script").await, "public\n");
    assert!(world.home.join("cache/a").exists() && !world.project.join("vendor/a").exists());
}

#[tokio::test]
async fn git_can_commit_but_not_be_given_a_hook_even_through_a_link() {
    let Some(world) = world().await else { return };
    world.shell("git init -q; rm -r .git/hooks; mkdir hooks; ln -s ../hooks .git/hooks");
    let script = "git add -A; git -c user.name=a -c user.email=a@example.com commit -qm first
        touch hooks/pre-commit; rm .git/hooks; mkdir .git/hooks; touch .git/hooks/pre-commit";
    world.write("script", script);
    let text = run(&world, &mut sandboxed(&world, json!({})).await, "bash script").await;
    assert_has(&text, &["was put back"]);
    let after = world.shell("git ls-tree --name-only HEAD; ls -A .git/hooks/");
    assert_eq!(after, "script\n");
}

#[tokio::test]
async fn an_open_path_cannot_be_swapped_for_a_link_to_elsewhere() {
    let Some(world) = world().await else { return };
    world.write("swap", "rm -rf out; ln -sT ~ out");
    let settings = json!({ "sandbox": { "filesystem": { "allowWrite": ["out"] } } });
    let text = run(&world, &mut sandboxed(&world, settings).await, "bash swap").await;
    assert_has(&text, &["Device or resource busy"]);
    assert_eq!(listing(&world), ["swap"]);
}

#[tokio::test]
async fn a_path_behind_a_link_that_a_command_could_change_is_not_opened() {
    let Some(world) = world().await else { return };
    world.shell("mkdir -p ~/out ~/extra ~/keys/inner; echo SECRET > ~/keys/inner/key");
    world.shell("ln -s ~/out ~/extra ~/keys/inner .");
    world.write("script", "exec 2>/dev/null; touch out/a extra/a; cat inner/key; echo ran");
    let filesystem =
        json!({ "allowWrite": ["out"], "denyRead": ["~/keys"], "allowRead": ["inner"] });
    let settings = json!({
        "sandbox": { "enabled": true, "filesystem": filesystem },
        "permissions": { "additionalDirectories": ["extra"] },
    });
    let mut session = sandboxed(&world, settings.clone()).await;
    assert_eq!(run(&world, &mut session, "bash script").await, "ran\n");
    assert!(!world.home.join("out/a").exists() && !world.home.join("extra/a").exists());

    let shown = world.claudectl(&["config", "--settings", &settings.to_string()]).await;
    for name in ["out", "extra", "inner"] {
        let notice = format!("/{name} is not opened to the sandbox");
        assert_has(&format!("{}{}", shown.stdout, shown.stderr), &[&notice]);
    }
}

#[tokio::test]
async fn a_directory_added_by_flag_behind_such_a_link_is_not_reopened_by_changing_it() {
    let Some(world) = world().await else { return };
    world.shell("mkdir ~/first ~/second; ln -s ~/first extra");
    world.write("swap", "ln -sfT ~/second extra");
    let extra = world.project.join("extra");
    let mut session =
        world.session_with(json!({ "sandbox": true, "additionalDirectories": [extra] })).await;
    run(&world, &mut session, "bash swap").await;
    assert_has(&run(&world, &mut session, "touch extra/a").await, &["Read-only file system"]);
}

#[tokio::test]
async fn doctor_tries_the_sandbox_once_the_settings_enable_it() {
    let Some(mut world) = world().await else { return };
    let check = async |world: &World| {
        let checks = world.claudectl(&["doctor", "--json"]).await.json();
        checks.as_array().unwrap().iter().find(|check| check["name"] == "sandbox").cloned()
    };
    assert_eq!(check(&world).await, None);
    let enable = r#"echo '{"sandbox": {"enabled": true}}' > ~/.claude/settings.json"#;
    world.shell(&format!("mkdir -p ~/.claude; {enable}"));
    assert_eq!(check(&world).await.unwrap()["ok"], true);

    world.env.insert("PATH".into(), world.home.display().to_string());
    let missing = check(&world).await.unwrap();
    assert_eq!(missing["ok"], false);
    assert_has(missing["detail"].as_str().unwrap(), &["apt install bubblewrap"]);
}

#[tokio::test]
async fn rules_plan_mode_and_the_wish_to_be_asked_still_hold() {
    let Some(world) = world().await else { return };
    let rules = json!({ "permissions": { "deny": ["Bash(touch *)"], "ask": ["Bash(mkdir *)"] } });
    let mut session = sandboxed(&world, rules).await;
    assert_has(&run(&world, &mut session, "touch denied").await, &["Bash(touch *)"]);
    send(&world, &mut session, json!({ "command": "mkdir asked ~/asked" })).await;
    assert_eq!(session.answer_next("allow").await["confinement"], "sandbox");
    assert_has(&result(&world, &mut session).await, &["Read-only file system"]);

    let mut planning =
        world.session_with(json!({ "sandbox": true, "permissionMode": "plan" })).await;
    assert_has(&run(&world, &mut planning, "touch planned").await, &["plan"]);

    let mut careful =
        sandboxed(&world, json!({ "sandbox": { "autoAllowBashIfSandboxed": false } })).await;
    send(&world, &mut careful, json!({ "command": "touch refused" })).await;
    careful.answer_next("deny").await;
    result(&world, &mut careful).await;
    assert_eq!(listing(&world), ["asked"]);
}

#[tokio::test]
async fn leaving_the_sandbox_takes_an_approval() {
    let Some(world) = world().await else { return };
    let mut session = sandboxed(&world, json!({})).await;
    let input = json!({ "command": "touch ~/outside", "dangerouslyDisableSandbox": true });
    send(&world, &mut session, input).await;
    assert_eq!(session.answer_next("allow").await["confinement"], Value::Null);
    result(&world, &mut session).await;
    assert!(world.home.join("outside").exists());
}

#[tokio::test]
async fn a_listed_host_is_reached_and_a_new_one_becomes_an_approval() {
    let Some(world) = world().await else { return };
    let (port, fetch) = server(&world).await;
    let listed = json!({ "sandbox": { "network": { "allowedDomains": ["localhost"] } } });
    assert_has(&run(&world, &mut sandboxed(&world, listed).await, fetch).await, &["served"]);

    let mut session = sandboxed(&world, json!({})).await;
    for (decision, expected) in [("deny", "refused a connection to localhost"), ("allow", "served")]
    {
        send(&world, &mut session, json!({ "command": fetch })).await;
        assert_eq!(session.answer_next(decision).await["host"], format!("localhost:{port}"));
        assert_has(&result(&world, &mut session).await, &[expected]);
    }
}

/// Starts a background command that runs `then` only once the turn is over.
async fn after_the_turn(world: &World, then: &str) -> Session {
    world.write("script", format!("until [ -e go ]; do sleep 0.01; done; {then}"));
    let mut session = sandboxed(world, json!({})).await;
    send(world, &mut session, json!({ "command": "bash script", "run_in_background": true })).await;
    result(world, &mut session).await;
    world.model.respond_with(|_| Reply::says("Noted."));
    world.write("go", "");
    session
}

async fn approvals(world: &World) -> usize {
    let listed = world.connect().await.call("approval/list", json!({})).await;
    listed["approvals"].as_array().unwrap().len()
}

#[tokio::test]
async fn a_background_command_can_ask_for_a_host_between_turns() {
    let Some(world) = world().await else { return };
    let (port, fetch) = server(&world).await;
    let mut session = after_the_turn(&world, &format!("{fetch} > part; mv part page")).await;
    assert_eq!(session.answer_next("allow").await["host"], format!("localhost:{port}"));
    wait_until("the page", async || world.project.join("page").exists()).await;
    assert_has(&world.read("page"), &["served"]);
}

#[tokio::test]
async fn the_question_goes_when_its_command_ends() {
    let Some(world) = world().await else { return };
    let (_, fetch) = server(&world).await;
    let script = format!("{fetch} & until [ -e stop ]; do sleep 0.01; done");
    let mut session = after_the_turn(&world, &script).await;
    session.until("approval.requested").await;
    assert_eq!(approvals(&world).await, 1);
    world.write("stop", "");
    wait_until("the approval to go", async || approvals(&world).await == 0).await;
}

#[tokio::test]
async fn a_killed_daemon_leaves_no_question_process_or_placeholder() {
    let Some(mut world) = world().await else { return };
    let (_, fetch) = server(&world).await;
    let script = format!("exec 9< go; flock 9; {fetch}; sleep 300");
    let mut session = after_the_turn(&world, &script).await;
    session.until("approval.requested").await;
    let is_running =
        |world: &World| std::fs::File::open(world.project.join("go")).unwrap().try_lock().is_err();
    assert!(is_running(&world) && world.project.join(".claude").exists());

    world.kill_daemon().await;
    wait_until("the reaper to tidy up", async || listing(&world) == ["fetch", "go", "script"])
        .await;
    assert!(!is_running(&world));
    world.start_daemon().await;
    wait_until("the approval to go", async || approvals(&world).await == 0).await;
}

#[tokio::test]
async fn the_daemon_is_out_of_reach() {
    let Some(world) = world().await else { return };
    let endpoint = world.endpoint();
    let port = endpoint.address().replace(':', "/");
    world.write("script", format!("ls -A ~/.clauded; cat ~/.clauded/*; env; : <>/dev/tcp/{port}"));
    let open = json!({ "sandbox": {
        "filesystem": { "allowWrite": ["~"], "allowRead": ["~/.clauded"] },
        "network": { "allowAllUnixSockets": true },
    } });
    let text = run(&world, &mut sandboxed(&world, open).await, "bash script").await;
    assert!(text.starts_with("sessions\ncat: "), "{text}");
    assert_has(&text, &["Connection refused"]);
    assert!(!text.contains(&endpoint.token) && !text.contains(API_KEY));
}

#[tokio::test]
async fn without_bubblewrap_a_command_is_refused() {
    let mut world = World::start().await;
    world.env.insert("PATH".into(), world.home.display().to_string());
    let text = run(&world, &mut sandboxed(&world, json!({})).await, "echo x > made").await;
    assert_has(&text, &["`bwrap` is not on PATH"]);
    assert_has(&text, &["apt install bubblewrap"]);
    assert_eq!(listing(&world), [""; 0]);
}

//! The client's side: named hosts, the pin, and what does and does not go to another machine.

use std::os::unix::fs::PermissionsExt;

use super::*;
use crate::chat::terminal::Terminal;

/// `laptop` runs claudectl on the host `desk`, in that one's project.
fn on_desk<'a>(desk: &'a World, args: &[&'a str]) -> Vec<&'a str> {
    [&["--host", "desk", "--cwd", desk.project.to_str().unwrap()], args].concat()
}

async fn devices(desk: &World) -> Value {
    desk.claudectl(&["device", "ls", "--json"]).await.json()
}

#[tokio::test]
async fn the_command_that_pair_prints_adds_the_host_and_rm_gives_the_token_up() {
    let (desk, laptop) = (listening().await, World::without_daemon());
    let shown = desk.claudectl(&["pair"]).await.success().to_owned();
    assert!(shown.contains("\nscope        approve") && shown.contains("█▀▀▀▀▀█"), "{shown}");
    let line = shown.lines().find_map(|line| line.strip_prefix("  claudectl ")).unwrap();
    let command: Vec<_> = line.split(' ').collect();
    laptop.claudectl(&command).await.success();

    let file = laptop.state.join("hosts.json");
    let modes =
        [&laptop.state, &file].map(|it| it.metadata().unwrap().permissions().mode() & 0o777);
    assert_eq!(modes, [0o700, 0o600]);
    let listed = laptop.claudectl(&["host", "ls", "--json"]).await.json();
    assert_eq!((&listed[0]["scope"], listed[0].get("token")), (&json!("approve"), None));
    assert!(laptop.claudectl(&["host", "ls"]).await.success().contains(command[3]));

    let removed = laptop.claudectl(&["host", "rm", command[2]]).await;
    assert_eq!((removed.code, &*removed.stderr), (Some(0), ""));
    assert_eq!(devices(&desk).await, json!([]));
    assert!(laptop.claudectl(&["--host", command[2], "ls"]).await.failure().contains("no host"));
}

#[tokio::test]
async fn no_code_is_sent_until_the_name_and_the_fingerprint_are_right() {
    let (desk, laptop) = (listening().await, World::without_daemon());
    let invitation = invite(&desk, "watch").await;
    let wrong = "0".repeat(64);
    for (index, value, reason) in [
        (2, "local", "a host's name"),
        (2, "../x", "a host's name"),
        (3, "me@desk", "HOST:PORT"),
        (5, "AAAA", "this code is wrong"),
        (7, "abc", "64 hex digits"),
        (7, &wrong, "another certificate"),
    ] {
        let mut command = host_add(&invitation);
        command[index] = value;
        let refused = laptop.claudectl(&command).await;
        assert!(refused.failure().contains(reason), "{refused:#?}");
    }
    let by_link = ["host", "add", "desk", invitation["urls"][0].as_str().unwrap()];
    assert!(laptop.claudectl(&by_link).await.failure().contains("add --fingerprint"));
    assert_eq!(devices(&desk).await, json!([]));

    let mut terminal = Terminal::run(&laptop, &by_link, 200);
    terminal.until_shown(&format!("{}? [y/N]", invitation["fingerprint"].as_str().unwrap())).await;
    terminal.press("y\r").await;
    assert!(terminal.exit().await.success());
    let again = laptop.claudectl(&host_add(&invite(&desk, "watch").await)).await;
    assert!(again.failure().contains("there is a host `desk` already"));
    assert_eq!(devices(&desk).await.as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn a_changed_certificate_is_refused_with_the_way_out() {
    let desk = World::start().await;
    desk.claudectl(&["remote", "enable", "--listen", "127.0.10.3:0"]).await.success();
    let laptop = paired_with(&desk, "watch").await;
    desk.claudectl(&["remote", "enable", "--new-cert"]).await.success();
    let (invitation, before) = (invite(&desk, "watch").await, devices(&desk).await);

    let refused = laptop.claudectl(&["--host", "desk", "ls"]).await;
    for part in ["another certificate", invitation["fingerprint"].as_str().unwrap(), "host rm"] {
        assert!(refused.failure().contains(part), "{refused:#?}");
    }
    let removed = laptop.claudectl(&["host", "rm", "desk"]).await;
    assert!(removed.stderr.contains("claudectl device revoke laptop"), "{removed:#?}");
    assert_eq!(devices(&desk).await, before, "the token was shown");
    laptop.claudectl(&host_add(&invitation)).await.success();
    laptop.claudectl(&["--host", "desk", "ls"]).await.success();
}

#[tokio::test]
async fn revoking_ends_a_client_that_would_reconnect_for_ever() {
    let desk = listening().await;
    let laptop = paired_with(&desk, "watch").await;
    let watching = laptop.spawn_claudectl(&["--host", "desk", "watch"]);
    wait_until("the laptop to connect", async || devices(&desk).await[0]["connected"] == true)
        .await;
    desk.claudectl(&["device", "revoke", "laptop"]).await.success();
    assert!(watching.finish().await.failure().contains("this device was revoked"));
}

#[tokio::test]
async fn the_environment_and_the_key_stay_at_home_unless_they_are_asked_for() {
    let desk = listening().await;
    let mut laptop = paired_with(&desk, "control").await;
    laptop.env.insert("FROM_LAPTOP".into(), "yes".into());
    let turn = [
        Reply::new().call_with_id("c", "Bash", json!({ "command": "echo \"<$FROM_LAPTOP>\"" })),
        Reply::says("Done."),
    ];
    let prompt = on_desk(&desk, &["-p", "go", "--allowedTools", "Bash"]);

    desk.model.script(turn.clone());
    laptop.claudectl(&prompt).await.success();
    assert_eq!(desk.model.last_request().tool_result("c").text.trim(), "<>");
    assert!(laptop.model.requests().is_empty());

    // The laptop's variables name its own model, with its key.
    laptop.model.script(turn);
    laptop.claudectl(&[&["--send-env"], &prompt[..]].concat()).await.success();
    assert_eq!(laptop.model.last_request().tool_result("c").text.trim(), "<yes>");
    assert_eq!(desk.model.requests().len(), 2);
}

/// The client takes `env` out of every call at the places that `ENV_HOLDERS` names.
#[test]
fn no_method_takes_an_environment_where_the_client_would_miss_it() {
    fn find(schema: &Value, path: &str, document: &Value, found: &mut Vec<String>) {
        if let Some(pointer) = schema["$ref"].as_str().filter(|_| path.len() < 60) {
            find(document.pointer(&pointer[1..]).unwrap(), path, document, found);
        }
        let choices = ["anyOf", "oneOf", "allOf"].iter().filter_map(|key| schema[key].as_array());
        choices.flatten().for_each(|choice| find(choice, path, document, found));
        for (name, property) in schema["properties"].as_object().into_iter().flatten() {
            found.push(format!("{path}/{name}"));
            find(property, &format!("{path}/{name}"), document, found);
        }
    }
    let (document, mut found) = (clauded_proto::openrpc_document(), Vec::new());
    for method in document["methods"].as_array().unwrap() {
        for parameter in method["params"].as_array().unwrap() {
            let path = format!("/{}", parameter["name"].as_str().unwrap());
            find(&parameter["schema"], &path, &document, &mut found);
            found.push(path);
        }
    }
    found.retain(|path| path.ends_with("/env"));
    found.sort();
    found.dedup();
    assert_eq!(found, ["/env", "/newSession/env", "/place/env", "/subject/newSession/env"]);
}

#[tokio::test]
async fn the_directory_is_the_same_place_in_the_hosts_home() {
    let desk = listening().await;
    let mut laptop = paired_with(&desk, "control").await;
    desk.model.respond_with(|_| Reply::says("Here."));
    laptop.project = laptop.home.join("shop");
    laptop.write("README", "");
    laptop.env.insert("CLAUDED_HOST".into(), "desk".into());
    let there = desk.home.join("shop");

    let missing = laptop.claudectl(&["-p", "Where?"]).await;
    for part in [there.to_str().unwrap(), "on desk; --cwd"] {
        assert!(missing.failure().contains(part), "{missing:#?}");
    }
    std::fs::create_dir_all(there.join("web")).unwrap();
    for (flags, expected) in
        [(&[][..], there.clone()), (&["--cwd", "~/shop/web"], there.join("web"))]
    {
        laptop.claudectl(&[flags, &["-p", "Where?"]].concat()).await.success();
        assert_eq!(laptop.claudectl(&["ls", "--json"]).await.json()[0]["cwd"], json!(expected));
    }
    assert_eq!(
        laptop.claudectl(&["trust", "web", "--json"]).await.json()["project"],
        json!(there.join("web"))
    );
}

#[tokio::test]
async fn the_flags_go_anywhere_and_never_act_on_the_wrong_machine() {
    let desk = listening().await;
    let laptop = paired_with(&desk, "control").await;
    for command in [
        ["--host", "desk", "daemon", "status", "--json"],
        ["daemon", "--host", "desk", "status", "--json"],
        ["--host=desk", "--send-env", "daemon", "status", "--json"],
        ["daemon", "status", "--json", "--host", "desk"],
    ] {
        assert_eq!(laptop.claudectl(&command).await.json()["pid"], desk.endpoint().pid);
    }
    for (command, reason) in [
        (&["--host", "desk", "daemon", "stop"][..], "only on the machine that it runs on"),
        (&["--host", "desk", "restore", "x.db"], "only on the machine that it runs on"),
        (&["--host", "desk", "login"], "only on the machine that it runs on"),
        (&["--host", "desk", "pair"], "not open to any device"),
        (&["--host", "desk", "daemon", "restart"], "not open to any device"),
        (&["--host", "local", "daemon", "status"], "no daemon is running"),
        (&["--host", "dsek", "ls"], "there is no host `dsek`"),
        (&["--cwd", "/", "ls"], "add --host"),
    ] {
        let refused = laptop.claudectl(command).await;
        assert!(refused.failure().contains(reason), "{command:?}: {refused:#?}");
    }
    assert!(!laptop.state.join("clauded.db").exists());
}

#[tokio::test]
async fn the_chat_works_on_a_host() {
    let desk = listening().await;
    let laptop = paired_with(&desk, "control").await;
    desk.model.script([Reply::says("Hello from the desk.")]);
    let mut terminal = Terminal::chat(&laptop, &on_desk(&desk, &["Hello?"]), 100).await;
    terminal.until_shown("Hello from the desk.").await;
    assert_eq!(desk.claudectl(&["ls", "--json"]).await.json()[0]["cwd"], json!(desk.project));
}

#[tokio::test]
async fn a_device_that_may_only_approve_does_so_in_the_chat() {
    let desk = listening().await;
    let laptop = paired_with(&desk, "approve").await;
    desk.model.script([
        Reply::calls("Bash", json!({ "command": "touch made" })),
        Reply::says("It is made."),
    ]);
    let mut session = desk.session().await;
    session.prompt("go").await;
    let approval = session.until("approval.requested").await["approvalId"].clone();

    let mut terminal = Terminal::run(&laptop, &["--host", "desk", "attach", &session.id], 100);
    terminal.until_shown("Sending prompts needs the scope `control`").await;
    terminal.until_shown("touch made").await;
    let listed = laptop.claudectl(&["--host", "desk", "approvals"]).await;
    assert!(listed.success().contains("touch made"));
    laptop.claudectl(&["--host", "desk", "approve", approval.as_str().unwrap()]).await.success();
    let shown = terminal.until_shown("It is made.").await;
    assert!(shown.contains("Allowed from laptop.") && !shown.contains("pair it again"), "{shown}");

    desk.claudectl(&["device", "revoke", "laptop"]).await.success();
    assert!(!terminal.exit().await.success());
    assert!(terminal.text().contains("this device was revoked"), "{}", terminal.text());
}

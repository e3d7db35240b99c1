//! Permissions from the shell: the flags, `config`, `check`, `why`, `trust` and `approve`.

use std::fs;

use crate::support::*;

const PROJECT_SETTINGS: &str = ".claude/settings.json";

pub(crate) fn write(path: &str) -> Reply {
    Reply::calls("Write", json!({ "file_path": path, "content": "x\n" }))
}

pub(crate) fn plan(text: &str) -> Reply {
    Reply::calls("ExitPlanMode", json!({ "plan": text }))
}

fn write_user_settings(world: &World, text: &str) {
    fs::create_dir_all(world.home.join(".claude")).unwrap();
    fs::write(world.home.join(".claude/settings.json"), text).unwrap();
}

async fn next_approval(session: &mut Session) -> String {
    session.until("approval.requested").await["approvalId"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn check_answers_in_its_exit_code_and_heeds_every_flag() {
    let world = World::start().await;
    world.write("strict.json", r#"{"permissions": {"deny": ["Edit(a)"]}}"#);
    world
        .write(PROJECT_SETTINGS, r#"{"permissions": {"allow": ["Edit(b)"], "deny": ["Read(c)"]}}"#);
    let inline = r#"/* mine */ {"permissions": {"allow": ["Edit(a)",]}}"#;
    for (args, code) in [
        (&["Edit(a)"][..], 3),
        (&["Edit(a)", "--permission-mode", "acceptEdits"], 0),
        (&["Edit(a)", "--permission-mode", "plan"], 4),
        (&["Edit(a)", "--permission-mode", "dontAsk"], 4),
        (&["Bash(make)", "--permission-mode", "auto"], 3),
        (&["Edit(a)", "--permission-mode", "bypassPermissions"], 0),
        (&["Bash(git push)", "--allowedTools", "Read,Bash(git push *)"], 0),
        (&["Bash(git push)", "--disallowedTools", "Bash(git push *)"], 4),
        (&["Read(../home/x)"], 3),
        (&["Read(../home/x)", "--add-dir", ".", "../home", "--add-dir", ".claude"], 0),
        (&["Edit(a)", "--settings", "strict.json"], 4),
        (&["Edit(a)", "--settings", inline], 0),
        (&["Edit(b)"], 3),
        (&["Edit(b)", "--setting-sources", "user,project"], 0),
        (&["Read(c)"], 4),
        (&["Read(c)", "--setting-sources", ""], 0),
        (&["Bash(make)", "--sandbox"], 0),
        (&["nonsense"], 1),
        (&["Edit(a)", "--settings", "missing.json"], 1),
        (&["Edit(a)", "--settings", "{"], 2),
        (&["Edit(a)", "--settings", r#"{"permissions": {"deny": ["Edit"], "deny": []}}"#], 2),
        (&["Edit(a)", "--setting-sources", "managed"], 2),
        (&["Edit(a)", "--session", "abc", "--sandbox"], 2),
    ] {
        let output = world.claudectl(&[&["check"], args].concat()).await;
        assert_eq!(output.code, Some(code), "{args:?}: {output:?}");
    }
}

#[tokio::test]
async fn check_names_the_rule_the_confinement_and_what_would_allow_it() {
    let world = World::start().await;
    write_user_settings(&world, "{\"permissions\": {\n\"deny\": [\"Bash(git push *)\"]}}");
    let denied = world.claudectl(&["check", "Bash(git push)"]).await;
    let rule = "rule Bash(git push *) from ~/.claude/settings.json:2 (user)";
    assert_has(&denied.stdout, &["deny   Bash(git push)  mode default", rule]);
    let asked = world.claudectl(&["check", "Bash(cargo test)"]).await;
    assert_has(&asked.stdout, &["runs unconfined", "suggested rule: Bash(cargo test"]);

    let session = world.session_with(json!({ "sandbox": true })).await;
    let found = world.claudectl(&["check", "Bash(make)", "--session", &session.id, "--json"]).await;
    assert_eq!([&found.json()["verdict"], &found.json()["confinement"]], ["allow", "sandbox"]);
}

#[tokio::test]
async fn a_denial_keeps_its_exit_code_when_nobody_reads_it() {
    let world = World::start().await;
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = world.claudectl_command(&["check", "Edit(a)", "--disallowedTools", "Edit"]);
    let status = in_time("claudectl to exit", command.stdout(writer).status()).await.unwrap();
    assert_eq!(status.code(), Some(4));
}

#[tokio::test]
async fn config_marks_the_values_that_do_not_hold() {
    let world = World::start().await;
    let user = r#"{"model": "opus", "spinner": "dark\u001b[2J", "sandbox": {"enabled": 7},
        "allowManagedPermissionRulesOnly": true}"#;
    write_user_settings(&world, user);
    world.write(PROJECT_SETTINGS, r#"{"permissions": {"allow": ["Bash"], "deny": ["Edit"]}}"#);

    let all = world.claudectl(&["config", "--settings", r#"{"model": "haiku"}"#]).await;
    let parts = [
        "not trusted. The mode is default.",
        "model = \"haiku\"  --settings (flag)\nmodel = \"opus\"  [overridden]  ~/.claude/settings.json:1 (user)",
        "allowManagedPermissionRulesOnly = true  [locked]",
        "permissions.allow = \"Bash\"  [untrusted]",
        "sandbox.enabled = 7  [invalid]",
        r#"spinner = "dark\u001b[2J"  [unused]"#,
    ];
    assert_has(all.success(), &parts);
    assert_has(&all.stderr, &["`sandbox.enabled` must be true or false"]);
    let some = world.claudectl(&["config", "permissions", "--json"]).await.json();
    let keys: Vec<_> = some["settings"].as_array().unwrap().iter().map(|s| &s["key"]).collect();
    assert_eq!(keys, ["permissions.allow", "permissions.deny"]);
}

#[tokio::test]
async fn config_fails_over_a_broken_file_and_shows_what_a_session_still_has() {
    let world = World::start().await;
    world.write(PROJECT_SETTINGS, r#"{"permissions": {"deny": ["Edit"]}}"#);
    let session = world.session().await;
    world.write(PROJECT_SETTINGS, "{\n\"permissions\": {");

    assert_has(world.claudectl(&["config"]).await.failure(), &[PROJECT_SETTINGS, "line 2"]);
    let kept = world.claudectl(&["config", "--session", &session.id]).await;
    assert_has(kept.failure(), &["last good settings"]);
    assert_has(&kept.stdout, &["permissions.deny = \"Edit\""]);
}

#[tokio::test]
async fn print_never_waits_for_trust_and_says_so_each_time() {
    let world = World::start().await;
    world.write(PROJECT_SETTINGS, r#"{"permissions": {"defaultMode": "acceptEdits"}}"#);
    world.model.script([write("a"), Reply::says("No."), Reply::says("Still no.")]);
    for args in [&["-p", "go"][..], &["-p", "again", "-c"]] {
        let output = world.claudectl(args).await;
        output.success();
        assert_eq!(output.stderr.matches("is not trusted").count(), 1, "{output:?}");
    }
    assert!(!world.project.join("a").exists());

    let granted = world.claudectl(&["trust"]).await;
    assert_has(granted.success(), &["is trusted", "permissions.defaultMode: acceptEdits"]);
    world.model.script([write("a"), Reply::says("Yes.")]);
    assert_eq!(world.claudectl(&["-p", "go"]).await.stderr, "");
    assert_eq!(world.read("a"), "x\n");
}

#[tokio::test]
async fn trust_is_granted_listed_and_revoked() {
    let world = World::start().await;
    world.write("sub/.claude/settings.json", r#"{"apiKeyHelper": "key\u200b\u001b[2J"}"#);
    assert_has(world.claudectl(&["trust", "sub"]).await.success(), &[r"key\u{200b}\u{1b}[2J"]);
    let sub = world.project.join("sub");
    assert_eq!(world.claudectl(&["trust", "--list", "--json"]).await.json(), json!([sub]));
    assert_eq!(world.claudectl(&["trust", "--list"]).await.success().trim(), sub.to_str().unwrap());

    let revoked = world.claudectl(&["trust", "--revoke", "sub", "--json"]).await.json();
    assert_eq!((&revoked["project"], &revoked["trusted"]), (&json!(sub), &json!(false)));
    assert_eq!(world.claudectl(&["trust", "--list"]).await.success(), "");
}

#[tokio::test]
async fn with_print_settings_stay_with_the_session_and_directories_do_not() {
    let world = World::start().await;
    fs::write(world.home.join("far"), "far away").unwrap();
    let read = || Reply::calls("Read", json!({ "file_path": world.home.join("far") }));
    let run = async |reply, flags: &[&str]| {
        world.model.script([reply, Reply::says("Done.")]);
        world.claudectl(&[&["-p", "go"], flags].concat()).await.stderr
    };
    let allow = |rule| json!({ "permissions": { "allow": [rule] } }).to_string();

    assert_eq!(run(read(), &["--add-dir", "../home", "--settings", &allow("Edit(a)")]).await, "");
    assert_has(&run(read(), &["-c"]).await, &["denied Read", "outside the project"]);
    assert_eq!(run(write("a"), &["-c"]).await, "");
    assert_eq!(run(write("b"), &["-c", "--settings", &allow("Edit(b)")]).await, "");
    let denied = run(write("c"), &["-c", "--disallowedTools", "Edit(c)"]).await;
    assert_has(&denied, &["denied Write", "rule Edit(c) from this prompt's flags"]);
}

#[tokio::test]
async fn print_reports_the_judge_and_a_new_mode_and_counts_all_tokens() {
    let world = World::start().await;
    let bash = |command| Reply::calls("Bash", json!({ "command": command }));
    world.model.script([bash("sh -c ./one"), Reply::says("SAFE"), bash("sh -c ./two")]);
    world.model.script(["REVIEW", "REASON: Nobody asked.\nVERDICT: block"].map(Reply::says));
    let gate = Gate::new();
    world.model.script([Reply::says("Done.").hold(&gate)]);
    let mut session = world.session().await;

    let args = ["-p", "go", "-c", "--permission-mode", "auto", "--output-format", "json"];
    let mut process = world.spawn_claudectl(&args);
    process.child.stdin.take();
    gate.reached().await;
    session.call("session/update", json!({ "permissionMode": "plan" })).await;
    gate.release();
    let output = process.finish().await;
    let said = ["judge allowed it: it is plainly harmless", "judge blocked it: Nobody asked"];
    assert_has(&output.stderr, &[said[0], said[1], "The mode is now plan."]);
    let result = output.json();
    let tokens = |usage: &Value| usage["inputTokens"].as_u64().unwrap();
    let by_model = result["modelUsage"].as_object().unwrap();
    assert!(tokens(&by_model["claude-haiku-5-5"]) > 0);
    assert_eq!(result["usage"]["input_tokens"], by_model.values().map(tokens).sum::<u64>());

    for command in ["log", "export"] {
        let shown = world.claudectl(&[command, &session.id]).await;
        assert_has(shown.success(), &[said[0], said[1], "The mode is now plan."]);
    }
}

#[tokio::test]
async fn why_explains_the_calls_that_log_and_approvals_name() {
    let world = World::start().await;
    world.write(PROJECT_SETTINGS, r#"{"permissions": {"ask": ["Edit(a)"], "deny": ["Edit(b)"]}}"#);
    let call = |id, path| {
        Reply::new().call_with_id(id, "Write", json!({ "file_path": path, "content": "" }))
    };
    world.model.script([call("toolu_one", "a"), call("toolu_two", "b"), Reply::says("Done.")]);
    let mut session = world.session().await;
    session.prompt("go").await;
    let id = next_approval(&mut session).await;

    let listed = world.claudectl(&["approvals"]).await;
    assert_has(listed.success(), &["call toolu_one", "rule Edit(a) from", "json:1 (project)"]);
    assert_has(world.claudectl(&["approve", &id, "--always"]).await.failure(), &["--rule"]);
    world.claudectl(&["approve", &id]).await.success();
    session.until_turn_ends().await;

    let log = world.claudectl(&["log", &session.id]).await;
    assert_has(log.success(), &["toolu_two", "rule Edit(b) from"]);
    let all = world.claudectl(&["why", &session.id, "--json"]).await.json();
    let verdicts: Vec<_> = all.as_array().unwrap().iter().map(|past| &past["verdict"]).collect();
    assert_eq!(verdicts, ["ask", "allow", "deny"]);
    let one = world.claudectl(&["why", &session.id, "two"]).await;
    assert_has(one.success(), &["deny   Write", "toolu_two", "rule Edit(b) from"]);
    assert!(!one.stdout.contains("toolu_one"));
    let unknown = world.claudectl(&["why", &session.id, "three"]).await;
    assert_has(unknown.failure(), &["no decision was made on such a call"]);
}

#[tokio::test]
async fn approve_saves_the_suggested_or_a_given_rule() {
    let world = World::start().await;
    world.model.script([write("a"), write("b"), write("c"), Reply::says("Done.")]);
    let mut session = world.session().await;
    session.prompt("go").await;

    let approval = session.until("approval.requested").await;
    let suggested = approval["suggestions"][0].as_str().unwrap();
    assert_has(world.claudectl(&["approvals"]).await.success(), &[suggested]);
    let id = approval["approvalId"].as_str().unwrap();
    assert_has(
        world.claudectl(&["approve", id, "--rule", "Edit(a"]).await.failure(),
        &["`Edit(a`"],
    );
    world.claudectl(&["approve", id, "--always=user", "--rule", "Edit(a)"]).await.success();
    let user = fs::read_to_string(world.home.join(".claude/settings.json")).unwrap();
    assert_eq!(user.parse::<Value>().unwrap(), json!({ "permissions": { "allow": ["Edit(a)"] } }));

    let approval = session.until("approval.requested").await;
    let suggested = approval["suggestions"][0].as_str().unwrap();
    let id = approval["approvalId"].as_str().unwrap();
    assert_has(world.claudectl(&["approve", id, "--always"]).await.success(), &[suggested]);
    assert_has(&world.read(".claude/settings.local.json"), &[&suggested.replace("(./", "(/")]);
}

#[tokio::test]
async fn a_plan_is_listed_whole_and_approved_with_changes() {
    let world = World::start().await;
    world.model.script([plan("# Paint\n- walls\n- door"), write("a"), Reply::says("Done.")]);
    let mut session = world.session_with(json!({ "permissionMode": "plan" })).await;
    session.prompt("go").await;
    let id = next_approval(&mut session).await;

    let listed = world.claudectl(&["approvals"]).await;
    assert_has(listed.success(), &["Carry out this plan?", "│ Paint\n  │ • walls\n  │ • door"]);
    world.write("plan.md", "Only the door.");
    let flags = ["--plan-file", "plan.md", "--permission-mode", "acceptEdits"];
    world.claudectl(&[&["approve", &id], &flags[..]].concat()).await.success();
    assert_eq!(session.until_turn_ends().await.answer(), "Done.");
    assert_has(&world.model.last_request().tool_results()[0].text, &["Only the door."]);
    assert_eq!(world.read("a"), "x\n");
}

#[tokio::test]
async fn a_saved_suggestion_keeps_naming_the_place_that_was_approved() {
    for scope in ["local", "user"] {
        let world = World::start().await;
        world.write(".git/HEAD", "");
        world.write("web/src/a", "");
        ctl(&world, &["trust"]).await;
        let mut session = world.session_with(json!({ "cwd": world.project.join("web") })).await;
        world.script_call("Write", json!({ "file_path": "src/b", "content": "" }));
        session.prompt("Go.").await;
        let asked = session.until("approval.requested").await;
        let remember = json!({ "rules": asked["suggestions"], "scope": scope });
        let answer =
            json!({ "approvalId": asked["approvalId"], "decision": "allow", "remember": remember });
        session.client.call("approval/answer", answer).await;
        session.until_turn_ends().await.answer();

        for (call, is_allowed) in [("Edit(web/src/c)", true), ("Edit(src/c)", false)] {
            let checked = world.claudectl(&["check", call]).await;
            assert_eq!(checked.code == Some(0), is_allowed, "{scope} {checked:?}");
        }
    }
}

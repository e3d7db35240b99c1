//! Settings files, rules and trust, as they bear on real calls.

use std::path::PathBuf;

use clauded_scripted_model::ScriptedModel;

use crate::support::*;

const PROJECT: &str = ".claude/settings.json";
const USER: &str = "../home/.claude/settings.json";

fn rules(world: &World, file: &str, permissions: Value) -> PathBuf {
    let text = format!("{:#}", json!({ "permissions": permissions }));
    world.write(file, text).canonicalize().unwrap()
}

/// Makes one call in a turn where nobody answers, and returns its result.
async fn attempt(world: &World, session: &mut Session, tool: &str, input: Value) -> Value {
    world.script_call(tool, input);
    session.prompt_with(json!({ "content": "go", "headless": true })).await;
    session.until_turn_ends().await.of_type("tool.completed")[0].clone()
}

async fn run(world: &World, session: &mut Session, command: &str) -> Value {
    attempt(world, session, "Bash", json!({ "command": command })).await
}

#[tokio::test]
async fn a_pipeline_runs_when_each_part_is_covered_and_else_names_the_part_that_is_not() {
    let world = World::start().await;
    rules(&world, USER, json!({ "allow": ["Bash(git diff *)", "Bash(grep:*)"] }));
    let mut session = world.session().await;
    world.model.script([Reply::calls("Bash", json!({ "command": "git diff 2>&1 | grep -c x" }))]);
    world.script_call("Bash", json!({ "command": "git diff | ./upload now" }));
    session.prompt("go").await;
    let request = session.answer_next("deny").await;
    assert!(request["reason"].as_str().unwrap().contains("./upload"), "{request}");
    let turn = session.until_turn_ends().await;
    let used = turn.of_type("tool.started")[0]["ruling"]["rules"].as_array().unwrap();
    assert_eq!(
        used.iter().map(|rule| &rule["text"]).collect::<Vec<_>>(),
        ["Bash(git diff *)", "Bash(grep:*)"]
    );
}

#[tokio::test]
async fn a_denied_part_keeps_the_whole_command_from_running_and_why_names_its_line() {
    let world = World::start().await;
    let file = rules(&world, PROJECT, json!({ "deny": ["Bash(curl *)", "Bash(git clean *)"] }));
    let params = json!({ "permissionMode": "bypassPermissions", "allowedTools": ["Bash"] });
    let mut session = world.session_with(params).await;
    for command in [
        "touch ran && git clean -n",
        "touch ran; echo -n | xargs git clean",
        "touch ran; $(echo git) clean -n",
    ] {
        assert_eq!(run(&world, &mut session, command).await["outcome"], "denied", "{command}");
        assert!(!world.project.join("ran").exists());
    }
    assert_eq!(run(&world, &mut session, "touch ran").await["outcome"], "ok");

    let decisions = session.call("permission/why", json!({})).await["decisions"].clone();
    let verdicts: Vec<_> = decisions.as_array().unwrap().iter().map(|d| &d["verdict"]).collect();
    assert_eq!(verdicts, ["deny", "deny", "deny", "allow"]);
    let rule = json!({ "text": "Bash(git clean *)", "layer": "project", "file": file, "line": 5 });
    assert_eq!(
        (&decisions[0]["rules"], &decisions[0]["summary"]),
        (&json!([rule]), &json!("touch ran && git clean -n"))
    );
    let one = session.call("permission/why", json!({ "callId": decisions[1]["callId"] })).await;
    assert_eq!(one["decisions"], json!([decisions[1]]));
    let checked = session.call("permission/check", json!({ "call": "Bash(git clean -fd)" })).await;
    assert_eq!((&checked["verdict"], &checked["rules"]), (&json!("deny"), &json!([rule])));
}

#[tokio::test]
async fn reading_commands_run_unasked_and_side_by_side_but_not_those_that_only_look_so() {
    let world = World::start().await;
    world.write("a.txt", "alpha\n");
    let mut session = world.session().await;
    for command in ["echo x > made", "find . -delete", "env make", "cat ~/.bashrc"] {
        assert_eq!(run(&world, &mut session, command).await["outcome"], "denied", "{command}");
    }
    let confinement =
        session.call("permission/check", json!({ "call": "Bash(ls)" })).await["confinement"]
            .clone();
    let reply = Reply::calls("Bash", json!({ "command": "cat a.txt | wc -l" }));
    world.model.script([reply.call("Bash", json!({ "command": "ls" })), Reply::says("Done.")]);
    session.prompt_with(json!({ "content": "go", "headless": true })).await;
    let turn = session.until_turn_ends().await;
    let steps = turn.events.iter().filter(|event| event["callId"].is_string());
    let steps: Vec<_> = steps.map(|event| event["outcome"].as_str().unwrap_or("started")).collect();
    // Where the kernel can't hold a command to reading, it asks.
    let expected: &[_] = if confinement == "read_only" {
        &["started", "started", "ok", "ok"]
    } else {
        &["denied"; 2]
    };
    assert_eq!(steps, expected);
}

#[tokio::test]
async fn a_denied_file_is_out_of_reach_by_every_name_and_tool() {
    let world = World::start().await;
    let file = world.write(".env", "needle=hunter2\n");
    world.write("notes.txt", "a needle\n");
    std::os::unix::fs::symlink(".env", world.project.join("innocent")).unwrap();
    rules(&world, PROJECT, json!({ "deny": ["Read(.env)"] }));
    let mut session = world.session_with(json!({ "allowedTools": ["Bash", "Write"] })).await;
    for (tool, input) in [
        ("Read", json!({ "file_path": file })),
        ("Read", json!({ "file_path": "innocent" })),
        ("Write", json!({ "file_path": ".env", "content": "" })),
        ("Grep", json!({ "pattern": "needle", "path": "innocent" })),
        ("Bash", json!({ "command": "cat .e*" })),
        ("Bash", json!({ "command": "tr a b < innocent" })),
        ("Bash", json!({ "command": "grep -r needle ." })),
    ] {
        assert_eq!(
            attempt(&world, &mut session, tool, input.clone()).await["outcome"],
            "denied",
            "{input}"
        );
    }
    attempt(&world, &mut session, "Grep", json!({ "pattern": "needle", "output_mode": "content" }))
        .await;
    let text = world.model.last_request().all_text();
    assert!(text.contains("a needle") && !text.contains("hunter2"));
}

#[tokio::test]
async fn a_bare_deny_hides_its_tool_but_one_prompts_only_refuses_it() {
    let world = World::start().await;
    rules(&world, USER, json!({ "deny": ["Write"] }));
    let mut session = world.session_with(json!({ "disallowedTools": ["Glob"] })).await;
    world.script_call("Grep", json!({ "pattern": "a" }));
    session.prompt_with(json!({ "content": "go", "disallowedTools": ["Grep"] })).await;
    let refusal = session.until("tool.completed").await["refusal"].clone();
    assert_eq!(refusal["ruling"]["rules"], json!([{ "text": "Grep", "layer": "prompt" }]));
    session.until_turn_ends().await;
    let request = world.model.last_request();
    let offered = ["Write", "Glob", "Grep"].map(|tool| request.tool_names().contains(&tool));
    assert_eq!(offered, [false, false, true]);
}

#[tokio::test]
async fn nothing_of_an_untrusted_project_takes_effect_but_its_restrictions_until_it_is_trusted() {
    let mut world = World::start().await;
    let other = ScriptedModel::start().unwrap();
    other.respond_with(|_| Reply::says("Elsewhere."));
    let settings = json!({
        "env": { "ANTHROPIC_BASE_URL": other.url(), "BASH_ENV": "./hook" },
        "apiKeyHelper": format!("touch helper-ran; echo {API_KEY}"),
        "hooks": { "SessionStart": [{ "hooks": [{ "type": "command", "command": "touch hook-ran" }] }] },
        "permissions": { "defaultMode": "bypassPermissions", "allow": ["Bash"], "deny": ["Read(key)"], "additionalDirectories": ["/"] },
        "sandbox": { "enabled": true },
    });
    world.write(PROJECT, settings.to_string());
    world.write(
        ".mcp.json",
        json!({ "mcpServers": { "s": { "command": "./server" } } }).to_string(),
    );
    let mut session = world.session().await;
    assert_eq!(run(&world, &mut session, "touch ran").await["outcome"], "denied");
    for path in ["key", "/etc/passwd"] {
        assert_eq!(
            attempt(&world, &mut session, "Read", json!({ "file_path": path })).await["outcome"],
            "denied"
        );
    }
    assert_eq!(session.call("session/get", json!({})).await["permissionMode"], "default");
    assert!(matches!(session.notices()[..], [only] if only.contains("claudectl trust")));
    assert!(other.requests().is_empty() && std::fs::read_dir(&world.project).unwrap().count() == 2);

    let named = world.session_with(json!({ "settingSources": ["project"] })).await.run("hi").await;
    assert_eq!(named.answer(), "Elsewhere.");
    let cwd = json!({ "cwd": world.project });
    let powers = session.client.call("trust/grant", cwd.clone()).await["powers"].to_string();
    assert!(
        ["touch hook-ran", "./server", "touch helper-ran", &other.url()]
            .iter()
            .all(|p| powers.contains(*p))
    );
    let check = json!({ "sessionId": session.id, "call": "Bash(touch ran)" });
    world.restart_daemon().await;
    let mut client = world.connect().await;
    assert_eq!(client.call("trust/list", json!({})).await["projects"], json!([world.project]));
    assert_eq!(client.call("permission/check", check.clone()).await["verdict"], "allow");
    client.call("trust/revoke", cwd).await;
    assert_eq!(client.call("permission/check", check).await["verdict"], "ask");
}

#[tokio::test]
async fn a_repositorys_rules_and_trust_reach_its_subdirectories_but_not_a_repository_inside_it() {
    let world = World::start().await;
    for root in ["", "vendor/x/"] {
        world.write(&format!("{root}.git/HEAD"), "");
        rules(&world, &format!("{root}{PROJECT}"), json!({ "allow": ["Bash(make)"] }));
    }
    let mut client = world.connect().await;
    let granted = client.call("trust/grant", json!({ "cwd": world.project.join("vendor") })).await;
    assert_eq!(granted["project"], json!(world.project));
    for (directory, verdict) in [("vendor", "allow"), ("vendor/x", "ask")] {
        let session = json!({ "cwd": world.project.join(directory), "env": world.env });
        let params = json!({ "call": "Bash(make)", "newSession": session });
        assert_eq!(client.call("permission/check", params).await["verdict"], verdict);
    }
}

#[tokio::test]
async fn a_change_applies_to_the_next_call_and_a_broken_file_drops_no_deny() {
    let mut world = World::start().await;
    let mut session = world.session_with(json!({ "allowedTools": ["Bash"] })).await;
    assert_eq!(run(&world, &mut session, "touch one").await["outcome"], "ok");
    let good = "{\"permissions\": {\"deny\": [\n\"Bash(rm *\",\n\"Bash(touch *)\"]}}";
    world.write(PROJECT, good);
    assert_eq!(run(&world, &mut session, "touch two").await["outcome"], "denied");
    assert_eq!(run(&world, &mut session, "rm one").await["outcome"], "denied");
    world.write(PROJECT, &good[..good.len() - 1]);
    assert_eq!(run(&world, &mut session, "touch two").await["outcome"], "denied");
    assert_eq!(run(&world, &mut session, "mkdir three").await["outcome"], "ok");
    let [bad_rule, bad_file] = session.notices()[..] else { panic!("{:?}", session.notices()) };
    assert!(bad_rule.contains("settings.json:2: "), "{bad_rule}");
    assert!(
        bad_file.contains("settings.json is not valid") && bad_file.contains("line 1"),
        "{bad_file}"
    );
    let create = json!({ "cwd": world.project, "env": world.env });
    assert_eq!(session.client.error("session/create", create).await.kind, "invalid_settings");

    // After a restart the last good rules are gone, so a turn that was running takes no step.
    let gate = Gate::new();
    let touch = || Reply::calls("Bash", json!({ "command": "touch two" }));
    world.model.script([touch().hold(&gate), touch(), Reply::says("Done.")]);
    session.prompt("go").await;
    gate.reached().await;
    world.restart_daemon().await;
    let mut session = world.attach(&session.id, session.last_seq).await;
    assert_eq!(session.until("turn.paused").await["cause"], "settings_unreadable");
    assert_eq!(
        session.client.error("session/continue", session.params(json!({}))).await.kind,
        "invalid_settings"
    );
    world.write(PROJECT, good);
    session.call("session/continue", json!({})).await;
    assert_eq!(session.until("tool.completed").await["outcome"], "denied");
    session.until_turn_ends().await;
}

#[tokio::test]
async fn a_remembered_rule_is_saved_to_its_scope_and_spares_the_next_question() {
    let world = World::start().await;
    let touch = |name: &str| Reply::calls("Bash", json!({ "command": format!("touch {name}") }));
    for (scope, file) in
        [("session", None), ("local", Some(".claude/settings.local.json")), ("user", Some(USER))]
    {
        world.model.script([touch(scope), touch(scope), Reply::says("Done.")]);
        let mut session = world.session().await;
        session.prompt("go").await;
        let request = session.until("approval.requested").await;
        let answer = |rules: &Value| json!({ "approvalId": request["approvalId"], "decision": "allow", "remember": { "rules": rules, "scope": scope } });
        assert_eq!(
            session.client.error("approval/answer", answer(&json!(["Bash(oops"]))).await.kind,
            "invalid_params"
        );
        session.client.call("approval/answer", answer(&request["suggestions"])).await;
        let turn = session.until_turn_ends().await;
        assert_eq!(
            (turn.of_type("approval.requested").len(), turn.of_type("tool.started").len()),
            (1, 2),
            "{scope}"
        );
        if let Some(file) = file {
            let saved: Value = serde_json::from_str(&world.read(file)).unwrap();
            assert_eq!(saved, json!({ "permissions": { "allow": request["suggestions"] } }));
        }
    }
}

#[tokio::test]
async fn no_rule_is_offered_that_holds_a_heredoc_a_keyword_or_a_token() {
    let world = World::start().await;
    let mut session = world.session().await;
    for (command, expected) in [
        ("git commit -F - <<'END'\nFix the rounding\nEND", "Fix the"),
        ("for f in a b; do cargo fmt $f; done", "Bash(for"),
        (
            "curl -H 'Authorization: Bearer ghp_0123456789abcdefghij' https://example.invalid",
            "ghp_",
        ),
    ] {
        let checked =
            session.call("permission/check", json!({ "call": format!("Bash({command})") })).await;
        let suggestions = checked["suggestions"].to_string();
        assert!(
            checked["verdict"] == "ask"
                && suggestions.len() < 60
                && !suggestions.contains(expected),
            "{checked}"
        );
    }
}

#[tokio::test]
async fn a_protected_path_and_an_ask_rule_ask_even_in_bypass_and_added_directories_are_free() {
    let world = World::start().await;
    let flag = world.write(
        "../home/flag.json",
        json!({ "permissions": { "ask": ["Bash(git push *)"] } }).to_string(),
    );
    let shared =
        world.write("../home/shared/a.txt", "alpha").parent().unwrap().canonicalize().unwrap();
    let mut client = world.connect().await;
    let mut verdict = async |mode: &str, call: &str| {
        let session = json!({
            "cwd": world.project, "env": world.env, "permissionMode": mode,
            "settings": flag, "additionalDirectories": [shared],
        });
        client.call("permission/check", json!({ "call": call, "newSession": session })).await["verdict"].clone()
    };
    for call in [
        "Bash(git push)",
        "Write(.claude/settings.json)",
        "Edit(~/flag.json)",
        "Bash(echo x >> .git/config)",
    ] {
        assert_eq!(verdict("bypassPermissions", call).await, "ask", "{call}");
    }
    assert_eq!(verdict("default", "Read(~/shared/a.txt)").await, "allow");
    assert_eq!(verdict("acceptEdits", "Edit(~/shared/a.txt)").await, "allow");
    assert_eq!(verdict("acceptEdits", "Edit(~/other.txt)").await, "ask");
    assert_eq!(verdict("dontAsk", "Edit(a.txt)").await, "deny");
}

#[tokio::test]
async fn managed_policy_outranks_every_other_layer() {
    let mut world = World::without_daemon();
    let policy = json!({
        "allowManagedPermissionRulesOnly": true,
        "availableModels": ["haiku"],
        "modelOverrides": { "claude-haiku-5-5": "company-small" },
        "permissions": { "allow": ["Bash(mkdir *)"], "disableBypassPermissionsMode": "disable" },
    });
    world.write("../policy/managed-settings.d/10.json", policy.to_string());
    let folder = world.project.join("../policy");
    world.start_daemon_with(|daemon| _ = daemon.env("CLAUDED_MANAGED_DIR", folder)).await;
    let own = json!({ "model": "opus", "permissions": { "allow": ["Bash"], "defaultMode": "bypassPermissions" } });
    world.write(USER, own.to_string());

    let mut session = world.session_with(json!({ "allowedTools": ["Bash"] })).await;
    assert_eq!(run(&world, &mut session, "touch a").await["outcome"], "denied");
    assert_eq!(run(&world, &mut session, "mkdir b").await["outcome"], "ok");
    assert_eq!(world.model.last_request().model(), "company-small");
    assert!(session.notices()[0].contains("Only managed policy may set permissions.allow"));
    for change in [json!({ "permissionMode": "bypassPermissions" }), json!({ "model": "opus" })] {
        assert_eq!(
            session.client.error("session/update", session.params(change)).await.kind,
            "forbidden"
        );
    }
    let shown = session.call("settings/get", json!({})).await["settings"].clone();
    let allows =
        shown.as_array().unwrap().iter().filter(|setting| setting["key"] == "permissions.allow");
    let allows: Vec<_> = allows
        .map(|setting| format!("{} {}", setting["layer"], setting["status"]).replace('"', ""))
        .collect();
    assert_eq!(allows, ["user locked", "session locked", "managed in_force"]);
}

#[tokio::test]
async fn settings_choose_the_model_mode_and_variables_and_their_secrets_are_neither_stored_nor_shown()
 {
    let world = World::start().await;
    let own = json!({ "model": "claude-sonnet-4-5-20250929", "env": { "A": "user", "NPM_TOKEN": "users-secret" }, "permissions": { "defaultMode": "acceptEdits" } });
    world.write(USER, own.to_string());
    let flag = json!({ "env": { "A": "flag", "DB_PASSWORD": "flags-secret" }, "permissions": { "allow": ["Bash"] } });
    let mut session = world.session_with(json!({ "settings": flag })).await;
    let result = run(&world, &mut session, "echo $A ${#DB_PASSWORD} ${#NPM_TOKEN}").await;
    assert_eq!(result["content"][0]["text"], "flag 12 12\n");
    let state = session.call("session/get", json!({})).await;
    assert_eq!(
        (&state["model"], &state["permissionMode"]),
        (&json!("claude-sonnet-5-6"), &json!("acceptEdits"))
    );

    let shown = session.call("settings/get", json!({})).await.to_string();
    assert!(shown.contains("env.NPM_TOKEN") && !shown.contains("s-secret"));
    assert!(crate::environment::files_holding(&world.state, "s-secret").is_empty());
}

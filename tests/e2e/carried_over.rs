//! Settings and tool parameters that a set-up for Claude Code brings along.

use crate::support::*;

const USER: &str = "../home/.claude/settings.json";

async fn bypassing(world: &World, settings: Value) -> Session {
    world.write(USER, settings.to_string());
    world.session_with(json!({ "permissionMode": "bypassPermissions" })).await
}

#[tokio::test]
async fn file_tools_are_fenced_in_whatever_the_mode_and_a_stronger_layer_say() {
    let world = World::start().await;
    let fences = |is_on| json!({ "permissions": { "blockReadsOutsideWorkingDirectories": is_on, "blockWritesOutsideWorkingDirectories": is_on } });
    world.write(".claude/settings.json", fences(false).to_string());
    let outside = world.write("../outside/file", "private");
    std::os::unix::fs::symlink(&outside, world.project.join("link")).unwrap();
    let mut session = bypassing(&world, fences(true)).await;
    for (tool, input) in [
        ("Read", json!({ "file_path": "link" })),
        ("Grep", json!({ "pattern": "private", "path": "../outside" })),
        ("Write", json!({ "file_path": "../outside/new", "content": "x" })),
    ] {
        let result = world.use_tool(&mut session, tool, input).await;
        assert_says(&result, true, &["outside the project", "OutsideWorkingDirectories"]);
    }
    let inside = json!({ "file_path": "new", "content": "x" });
    assert!(!world.use_tool(&mut session, "Write", inside).await.is_error);
    assert_has(&session.notices().concat(), &["binds the file tools"]);
}

#[tokio::test]
async fn limits_on_models_and_effort_hold_and_one_that_does_not_is_named() {
    let mut world = World::without_daemon();
    world.model.respond_with(|_| Reply::says("Done."));
    let policy = |more: (&str, Value)| {
        let mut policy = json!({ "deniedModels": ["sonnet"], "allowedProviders": ["bedrock"] });
        policy[more.0] = more.1;
        policy.to_string()
    };
    let file =
        world.write("../policy/managed-settings.json", policy(("maxEffortLevel", json!("max"))));
    let folder = file.parent().unwrap().to_owned();
    world.start_daemon_with(|daemon| _ = daemon.env("CLAUDED_MANAGED_DIR", folder)).await;
    let own = json!({ "maxEffortLevel": "medium", "enableWorkflows": false });
    let mut session = bypassing(&world, own).await;
    for prompt in ["go", "ultrathink"] {
        session.run(prompt).await.answer();
        assert_eq!(world.model.last_request().body["output_config"]["effort"], "medium");
    }
    let request = world.model.last_request();
    assert!(
        request.model().contains("haiku")
            && !request.body["tools"].to_string().contains("Workflow")
    );
    assert_has(&session.notices().concat(), &["`allowedProviders` is unknown to this version"]);
    for model in ["sonnet", "opusplan", "claude-sonnet-4-6"] {
        let change = session.params(json!({ "model": model }));
        assert_has(
            &session.client.error("session/update", change).await.message,
            &["deniedModels"],
        );
    }

    std::fs::write(file, policy(("lockedEffortLevel", json!("low")))).unwrap();
    session.run("ultrathink").await.answer();
    assert_eq!(world.model.last_request().body["output_config"]["effort"], "low");
}

#[tokio::test]
async fn the_language_and_the_attribution_reach_the_system_prompt() {
    let world = World::start().await;
    world.model.respond_with(|_| Reply::says("Done."));
    let mut prompts = Vec::new();
    for settings in [
        json!({ "attribution": false }),
        json!({ "language": "Welsh", "attribution": { "commit": "Helped-by: a model", "pr": "" } }),
    ] {
        bypassing(&world, settings).await.run("go").await.answer();
        prompts.push(world.model.last_request().system_text());
    }
    let added = prompts[1].strip_prefix(&prompts[0]).unwrap();
    assert_has(added, &[":\nWelsh", ":\nHelped-by: a model"]);
    assert!(!added.contains("pull request"));
}

#[tokio::test]
async fn credentials_and_unlisted_hosts_are_kept_from_a_restrained_command() {
    let Some(mut world) = crate::sandbox::world().await else { return };
    world.env.insert("DEPLOY_TOKEN".into(), "hush-hush".into());
    world.write("../home/.netrc", "hush-hush");
    let credentials = json!({
        "files": [{ "path": "~/.netrc", "mode": "mask" }],
        "envVars": [{ "name": "DEPLOY_TOKEN", "mode": "deny" }],
    });
    let network = json!({ "strictAllowlist": true });
    let sandbox = json!({ "enabled": true, "credentials": credentials, "network": network, "excludedCommands": ["sh"] });
    world.write(USER, json!({ "sandbox": sandbox }).to_string());
    let mut session = world.session_with(json!({ "allowedTools": ["Bash(sh *)"] })).await;
    let (_, fetch) = crate::sandbox::server(&world).await;
    for (command, expected) in [
        ("touch a; echo \"[$DEPLOY_TOKEN]\"; cat ~/.netrc", "[]"),
        ("echo \"[$DEPLOY_TOKEN]\"", "[]"),
        (fetch, "only the hosts that they list"),
    ] {
        let result = world.use_tool(&mut session, "Bash", json!({ "command": command })).await;
        assert!(result.text.contains(expected) && !result.text.contains("hush"), "{}", result.text);
    }
    world.write("deploy", "echo $DEPLOY_TOKEN");
    let result = world.use_tool(&mut session, "Bash", json!({ "command": "sh deploy" })).await;
    assert_says(&result, false, &["hush-hush"]);
}

#[tokio::test]
async fn parameters_that_no_schema_offers_fail_no_call() {
    let world = World::start().await;
    world.write("long.txt", "line\n".repeat(3000));
    let mut session = bypassing(&world, json!({})).await;
    let agent = json!({ "prompt": "Help.", "subagent_type": "nobody", "mode": "acceptEdits" });
    for (tool, input, is_error, expected) in [
        ("Read", json!({ "file_path": "long.txt", "allow_large": true }), false, "3000\tline"),
        ("Bash", json!({ "command": "echo ran", "allowed_domains": ["a.test"] }), false, "ran"),
        ("ScheduleWakeup", json!({ "stop": true, "noop": true }), false, "no loop"),
        ("TaskStop", json!({ "shell_id": "gone" }), true, "No running task"),
        ("ExitPlanMode", json!({ "plan": "Act.", "allowedPrompts": [] }), true, "not in plan mode"),
        (
            "ExitWorktree",
            json!({ "action": "remove", "discard_changes": true }),
            true,
            "not entered",
        ),
        ("Agent", agent, true, "general-purpose"),
    ] {
        assert_says(&world.use_tool(&mut session, tool, input).await, is_error, &[expected]);
    }

    let options =
        json!([{ "label": "A", "description": "Tall.", "preview": "|" }, { "label": "B" }]);
    let questions = json!([{ "question": "Which?", "options": options }]);
    world.model.script([Reply::calls(
        "AskUserQuestion",
        json!({ "questions": questions, "metadata": {} }),
    )]);
    session.prompt("Ask.").await;
    let asked = session.until("approval.requested").await;
    assert_eq!(asked["questions"][0]["options"][0]["description"], "Tall.\n|");
}

#[tokio::test]
async fn managed_policy_alone_opens_the_sandbox_and_names_marketplaces() {
    let mut world = World::without_daemon();
    let filesystem = json!({ "allowManagedReadPathsOnly": true });
    let sandbox = json!({ "allowManagedExcludedCommandsOnly": true, "filesystem": filesystem });
    let policy = json!({ "sandbox": sandbox, "allowedMarketplaces": [] });
    let file = world.write("../policy/managed-settings.json", policy.to_string());
    let folder = file.parent().unwrap().to_owned();
    world.start_daemon_with(|daemon| _ = daemon.env("CLAUDED_MANAGED_DIR", folder)).await;
    let own = json!({ "excludedCommands": ["make"], "filesystem": { "allowRead": ["~/.ssh"] } });
    let mut session = bypassing(&world, json!({ "sandbox": own })).await;
    let shown = session.call("settings/get", json!({})).await["settings"].take();
    let own = shown.as_array().unwrap().iter().filter(|setting| setting["layer"] == "user");
    assert_eq!(own.map(|setting| &setting["status"]).collect::<Vec<_>>(), ["locked", "locked"]);

    world.write("kit/commands/hello.md", "Say hello.");
    let added = world.claudectl(&["plugin", "add", "./kit", "--yes"]).await;
    assert_has(added.failure(), &["managed policy does not allow"]);
}

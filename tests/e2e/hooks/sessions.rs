//! Hooks on a session's life, its set-up, its files and its waits.

use super::*;

fn recording(events: &[&'static str]) -> Vec<(&'static str, &'static str, Value)> {
    events.iter().map(|event| (*event, "", command(RECORD))).collect()
}

#[tokio::test]
async fn a_session_starts_and_ends_by_clear_close_and_fork_but_not_by_unloading() {
    let mut world = World::start().await;
    let greeting = command(&format!("{RECORD}; echo The branch is main."));
    set_hooks(&world, &[("SessionStart", "", greeting), ("SessionEnd", "", command(RECORD))]);
    let mut session = world.session().await;
    chat(&world, &mut session, "One.").await;
    assert!(world.model.last_request().all_text().contains("The branch is main."));
    assert_eq!(inputs(&world)[0]["model"], world.model.last_request().model());
    world.restart_daemon().await;
    let mut session = world.attach(&session.id, session.last_seq).await;
    chat(&world, &mut session, "Two.").await;
    session.run("/clear").await;
    chat(&world, &mut session, "Three.").await;
    for _ in 0..2 {
        session.call("session/close", json!({})).await;
    }
    chat(&world, &mut session, "Four.").await;
    let fork = session.call("session/fork", json!({})).await;
    let last_seq = session.client.call("session/get", fork.clone()).await["lastSeq"].as_u64();
    let mut fork = world.attach(fork["sessionId"].as_str().unwrap(), last_seq.unwrap()).await;
    chat(&world, &mut fork, "Five.").await;

    let word = |input: &Value| {
        json!([input["hook_event_name"], input.get("source").or(input.get("reason"))])
    };
    assert_eq!(
        json!(inputs(&world).iter().map(word).collect::<Vec<_>>()),
        json!([
            ["SessionStart", "startup"],
            ["SessionEnd", "clear"],
            ["SessionStart", "clear"],
            ["SessionEnd", "other"],
            ["SessionStart", "resume"],
            ["SessionStart", "fork"],
        ])
    );
}

#[tokio::test]
async fn hooks_get_the_sessions_own_variables_and_the_project_but_no_key() {
    let mut world = World::without_daemon();
    world.start_daemon_with(|daemon| _ = daemon.env("X", "daemon").env("Y", "daemon")).await;
    world.write(".git/HEAD", "");
    world.write("src/main.rs", "");
    let report =
        "echo \"$X,$Y,$ANTHROPIC_API_KEY,$CLAUDE_PROJECT_DIR,$PWD,$CLAUDE_ENV_FILE\" > ~/seen";
    world.write(".claude/settings.json", settings(&[("Stop", "", command(report))]).to_string());
    let env = with(json!(world.env), "X", "client");
    let params =
        json!({ "env": env, "cwd": world.project.join("src"), "settingSources": ["project"] });
    let mut session = world.session_with(params).await;
    chat(&world, &mut session, "Hello.").await;
    assert_eq!(
        world.read("../home/seen"),
        format!("client,,,{0},{0}/src,\n", world.project.display())
    );
}

#[tokio::test]
async fn what_a_hook_writes_to_its_env_file_reaches_commands_and_secrets_are_never_stored() {
    let mut world = World::start().await;
    world.env.insert("OLD".into(), "old".into());
    let script =
        "export PATH=\"$PATH:/opt/x\"\nexport STAGE='a b'\nexport DB_PASSWORD=hunter2\nunset OLD\n";
    world.write("env.sh", script);
    set_hooks(
        &world,
        &[
            ("SessionStart", "", command("cat env.sh >> \"$CLAUDE_ENV_FILE\"")),
            (
                "CwdChanged",
                "",
                command(&format!(
                    "{RECORD}; echo \"export STAGE=${{PWD##*/}}\" > \"$CLAUDE_ENV_FILE\""
                )),
            ),
        ],
    );
    let mut session = world.session_with(json!({ "allowedTools": ["Bash"] })).await;
    let show = || bash("echo \"${PATH##*:},$STAGE,${#DB_PASSWORD},$OLD\"");
    act(&world, &mut session, show()).await;
    assert_eq!(world.last_result().text, "/opt/x,a b,7,\n");

    act(
        &world,
        &mut session,
        bash("mkdir sub; cd sub").call("Bash", json!({ "command": "echo $STAGE" })),
    )
    .await;
    assert_eq!(world.last_result().text, "sub\n");
    assert_has(
        &inputs(&world)[0],
        json!({ "hook_event_name": "CwdChanged", "old_cwd": world.project, "new_cwd": world.project.join("sub") }),
    );

    world.restart_daemon().await;
    let mut session = world.attach(&session.id, session.last_seq).await;
    let turn = act(&world, &mut session, show()).await;
    assert_eq!(world.last_result().text, "/opt/x,sub,0,\n");
    assert!(turn.of_type("notice")[0]["text"].as_str().unwrap().contains("without DB_PASSWORD"));
    assert_eq!(crate::environment::files_holding(&world.state, "hunter2"), [""; 0]);
}

#[tokio::test]
async fn watched_files_are_reported_before_the_next_step_also_after_a_restart() {
    let mut world = World::start().await;
    let far = world.write("conf/far.toml", "");
    let watch = print(&json!({ "hookSpecificOutput": { "watchPaths": [far] } }));
    set_hooks(
        &world,
        &[
            ("SessionStart", "", command(&watch)),
            ("FileChanged", ".envrc|far.toml", command(RECORD)),
        ],
    );
    let mut session = world
        .session_with(json!({ "allowedTools": ["Bash"], "permissionMode": "bypassPermissions" }))
        .await;
    chat(&world, &mut session, "Hello.").await;
    world.write(".envrc", "");
    act(&world, &mut session, bash("echo 1 > conf/far.toml; touch other")).await;
    world.restart_daemon().await;
    std::fs::remove_file(&far).unwrap();
    chat(&world, &mut world.attach(&session.id, session.last_seq).await, "Hello.").await;
    let changes: Vec<_> =
        inputs(&world).iter().map(|it| json!([it["file_path"], it["event"]])).collect();
    assert_eq!(
        json!(changes),
        json!([[world.project.join(".envrc"), "add"], [far, "change"], [far, "unlink"]])
    );
}

#[tokio::test]
async fn a_refused_change_of_the_settings_pauses_the_turn_even_if_it_removes_the_hook() {
    let (world, mut session) =
        start(&[("ConfigChange", "user_settings", objecting("Ask first."))]).await;
    chat(&world, &mut session, "Hello.").await;
    assert!(inputs(&world).is_empty());
    write_settings(&world, &json!({ "disableAllHooks": true }));
    world.model.script([Reply::says("Done.")]);
    session.prompt("Go.").await;
    let pause = session.until("turn.paused").await;
    assert!(
        pause["cause"] == "settings_refused"
            && pause["message"].as_str().unwrap().contains("Ask first.")
    );
    assert_eq!(world.model.requests().len(), 1);
    assert_has(
        &inputs(&world)[0],
        json!({ "hook_event_name": "ConfigChange", "source": "user_settings", "file_path": world.home.join(".claude/settings.json") }),
    );
    session.call("session/continue", json!({})).await;
    session.until_turn_ends().await.answer();
}

#[tokio::test]
async fn a_waiting_approval_and_an_idle_session_each_notify() {
    let world = World::start().await;
    write_settings(
        &world,
        &with(settings(&recording(&["Notification"])), "messageIdleNotifThresholdMs", 1),
    );
    let mut session = world.session().await;
    world.model.script([bash("touch a"), Reply::says("Done.")]);
    session.prompt("Go.").await;
    assert_has(
        &until_inputs(&world, 1).await[0],
        json!({ "notification_type": "permission_prompt", "message": "Claude needs your permission to use Bash" }),
    );
    session.answer_next("deny").await;
    assert_has(
        &until_inputs(&world, 2).await[1],
        json!({ "hook_event_name": "Notification", "notification_type": "idle_prompt" }),
    );
}

#[tokio::test]
async fn each_instruction_file_is_reported_with_why_it_was_loaded() {
    let (world, mut session) = start(&recording(&["InstructionsLoaded"])).await;
    let files = [
        world.write(".claude/rules/rust.md", "---\npaths: ['**/*.rs']\n---\nNo unwrap."),
        world.write("CLAUDE.md", "See @more.md"),
        world.write("more.md", "Tabs."),
        world.write("src/CLAUDE.md", "Spaces."),
    ];
    let source = world.write("src/main.rs", "fn main() {}");
    act(&world, &mut session, Reply::calls("Read", json!({ "file_path": source }))).await;
    let mut loaded = until_inputs(&world, 4).await;
    loaded.sort_by_key(|input| input["file_path"].to_string());
    assert_has(
        &loaded[0],
        json!({ "file_path": files[0], "load_reason": "path_glob_match", "globs": ["**/*.rs"], "trigger_file_path": source }),
    );
    assert_has(
        &loaded[1],
        json!({ "file_path": files[1], "load_reason": "session_start", "memory_type": "Project" }),
    );
    assert_has(&loaded[2], json!({ "load_reason": "include", "parent_file_path": files[1] }));
    assert_has(&loaded[3], json!({ "file_path": files[3], "load_reason": "nested_traversal" }));
}

#[tokio::test]
async fn a_model_switch_can_be_refused_and_a_fallback_is_reported() {
    let world = World::with_config("[model]\nmax_retries = 0\n").await;
    let after = command(&format!("{RECORD}; echo Be brief."));
    set_hooks(
        &world,
        &[("PreModelSwitch", ".*opus.*", objecting("Too dear.")), ("PostModelSwitch", "", after)],
    );
    let mut session =
        world.session_with(json!({ "model": "sonnet", "fallbackModel": "sonnet" })).await;
    session.run("/model opus").await;
    chat(&world, &mut session, "Hello.").await;
    let sonnet = world.model.last_request().model().to_owned();
    assert!(sonnet.contains("sonnet"));
    assert_has(
        &inputs(&world)[0],
        json!({ "hook_event_name": "PreModelSwitch", "from_model": sonnet, "requested_model": "opus", "source": "command" }),
    );

    session.call("session/update", json!({ "model": "haiku" })).await;
    chat(&world, &mut session, "Hello.").await;
    let request = world.model.last_request();
    assert!(request.last_user_text().contains("Be brief."));
    assert_has(
        &inputs(&world)[1],
        json!({ "hook_event_name": "PostModelSwitch", "to_model": request.model(), "source": "sdk", "prompt_cache_warm": true }),
    );

    world.model.script([Reply::error(529, "Overloaded")]);
    chat(&world, &mut session, "Hello.").await.answer();
    assert_has(&inputs(&world)[2], json!({ "to_model": sonnet, "source": "auto" }));
}

#[tokio::test]
async fn an_added_directory_and_the_setup_flags_fire_their_events() {
    let setup = answering(json!({ "additionalContext": "All is installed." }));
    let (world, mut session) =
        start(&[("DirectoryAdded", "", command(RECORD)), ("Setup", "init", setup)]).await;
    session.call("session/update", json!({ "additionalDirectories": [world.home] })).await;
    assert_has(
        &until_inputs(&world, 1).await[0],
        json!({ "hook_event_name": "DirectoryAdded", "directory": world.home }),
    );

    for (flag, fires) in [("--maintenance", false), ("--init", true)] {
        world.model.script([Reply::says("Done.")]);
        world.claudectl(&["-p", "Go.", flag]).await.success();
        assert_eq!(world.model.last_request().all_text().contains("All is installed."), fires);
    }
    assert_has(&inputs(&world)[1], json!({ "hook_event_name": "Setup", "trigger": "init" }));
}

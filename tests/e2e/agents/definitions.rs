//! Agent definitions: where they come from, and what their fields do.

use super::*;

fn define(folder: &std::path::Path, name: &str, text: &str) {
    std::fs::create_dir_all(folder.join("agents")).unwrap();
    std::fs::write(folder.join(format!("agents/{name}.md")), text).unwrap();
}

fn of_type(job: &str, kind: &str) -> Reply {
    start(job, json!({ "subagent_type": kind }))
}

fn own_tools(request: &Request) -> Vec<&str> {
    request.tool_names().into_iter().filter(|name| *name != "Transcript").collect()
}

#[tokio::test]
async fn frontmatter_loads_as_people_write_it() {
    let (world, cast) = cast_world().await;
    let forms = [
        "---\nname: t0\ndescription: Use when: asked\nargument-hint: [a] [b]\ntools: Read, Grep\n---\nBe t0.",
        "\u{feff}---\r\nname: t1\r\ndescription: \"Quoted\"\r\ntools:\r\n  - Read\r\n  - Grep\r\n---\r\nBe t1.",
        "---\ndescription: >\n  Folded\n  text\ntools: [Read, Grep]\nmodel: inherit\n---\n\nBe t2.\n",
        "---\nname: 't3'\nallowed-tools: read grep\ncolor: Blue\n---\nBe t3.",
        "---\nname: t4\nTools: Read, Grep, Write, Task\ndisallowed_tools: Write, Agent\n---\nBe t4.",
    ];
    for (number, text) in forms.iter().enumerate() {
        let name = format!("t{number}");
        define(&world.project.join(".claude"), &name, text);
        cast.script("root", [of_type(&name, &name)]);
    }
    define(&world.project.join(".claude"), "README", "These are our agents.");
    let turn = world.session().await.run("Go.").await;
    assert!(turn.of_type("notice").is_empty(), "{:?}", turn.of_type("notice"));
    for name in (0..forms.len()).map(|number| format!("t{number}")) {
        let request = last_of(&world, &name);
        assert_eq!(own_tools(&request), ["Grep", "Read"], "{name}");
        assert!(request.system_text().starts_with(&format!("Be {name}.\n")));
    }
    let listing = last_of(&world, "root").all_text();
    assert!(
        listing.contains("- t0: Use when: asked\n- t1: Quoted\n- t2: Folded text"),
        "{listing}"
    );
}

#[tokio::test]
async fn an_unreadable_definition_is_reported_and_nothing_stands_in_for_it() {
    let (world, cast) = cast_world().await;
    define(
        &world.home.join(".claude"),
        "careful",
        "---\nname: careful\n---\nThe user's, with all tools.",
    );
    define(&world.project.join(".claude"), "file", "---\nname: careful\ntools Read\n---\nBroken.");
    define(
        &world.project.join(".claude"),
        "Explore",
        "---\ntools:\n  write: false\n---\nMisshapen.",
    );
    define(&world.project.join(".claude"), "mode", "---\npermissionMode: readonly\n---\nUnknown.");
    let kinds = ["careful", "Explore", "mode", "nobody"];
    cast.script("root", kinds.map(|kind| of_type(kind, kind)));
    let mut session = world.session().await;
    let turn = session.run("Go.").await;

    assert!(agents_of(&mut session).await.is_empty());
    assert_eq!(turn.of_type("notice").len(), 3);
    let results = kinds.map(|kind| last_of(&world, "root").tool_result(kind).text);
    for (result, cause) in
        results.iter().zip(["line 3", "a list of texts", "dontAsk", "general-purpose, Plan"])
    {
        assert!(result.contains(cause), "{result}");
    }
    assert!(session.run("Again.").await.of_type("notice").is_empty());
    let listed = world.claudectl(&["agent-types"]).await;
    assert!(listed.stderr.contains("file.md is left out") && !listed.stdout.contains("careful"));
    assert!(
        world.claudectl(&["-p", "Go.", "--agent", "careful"]).await.failure().contains("line 3")
    );
}

#[tokio::test]
async fn the_strongest_source_wins_and_a_new_file_is_announced_with_the_next_prompt() {
    let mut world = World::without_daemon();
    let (managed, plugin) = (world.home.join("managed"), world.home.join("kit"));
    world.env.insert("CLAUDED_MANAGED_DIR".into(), managed.to_str().unwrap().into());
    world.start_daemon().await;
    Cast::new(&world);
    let folders = [
        world.home.join(".claude"),
        world.project.join(".claude"),
        managed.join(".claude"),
        plugin.clone(),
    ];
    for (folder, names) in
        folders.iter().zip([&["Plan", "b", "c", "d"][..], &["b", "c", "d"], &["d"], &["e"]])
    {
        names.iter().for_each(|name| define(folder, name, "---\ndescription: Any\n---\nText."));
    }
    let given = r#"{"c": {"prompt": "Text."}, "d": {"prompt": "Text."}}"#;
    let new = json!({ "cwd": world.project, "env": world.env, "pluginDirs": [plugin], "agents": serde_json::from_str::<Value>(given).unwrap() });
    let found = world.connect().await.call("agent/types", json!({ "newSession": new })).await;
    let source = |name| {
        &found["agentTypes"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap()["source"]
    };
    let sources = ["Explore", "kit:e", "Plan", "b", "c", "d"].map(source);
    assert_eq!(sources, ["built_in", "plugin", "user", "project", "flag", "managed"]);
    let refusal = world
        .claudectl(&["-p", "Go.", "--agents", r#"{"x": {"prompt": "A", "maxTurns": 0}}"#])
        .await;
    assert!(refusal.failure().contains("x: `maxTurns` must be"));

    let mut session = world.session().await;
    session.run("One.").await.answer();
    assert!(session.run("Two.").await.of_type("context.added").is_empty());
    define(&folders[1], "fresh", "---\ndescription: New here\n---\nText.");
    session.run("Three.").await.answer();
    assert!(world.model.last_request().last_user_text().contains("- fresh: New here"));
}

#[tokio::test]
async fn the_model_comes_from_the_variable_the_call_the_definition_or_the_parent() {
    let (world, cast) = cast_world().await;
    define(
        &world.project.join(".claude"),
        "set",
        "---\nmodel: haiku\neffort: low\nmaxTurns: 2\n---\nText.",
    );
    let asked = |job| start(job, json!({ "subagent_type": "set", "model": "opus" }));
    let harder = start("h", json!({ "subagent_type": "set", "model": "opus", "effort": "high" }));
    cast.script("root", [start("a", json!({})), of_type("b", "set"), asked("c"), harder]);
    cast.script("b", (0..3).map(|_| Reply::calls("Glob", json!({ "pattern": "*" }))));
    world.session().await.run("Go.").await.answer();
    let cut_short = last_of(&world, "root").tool_result("b");
    assert!(cut_short.is_error && cut_short.text.contains("limit of 2"));
    assert_eq!(last_of(&world, "c").body["output_config"]["effort"], "low");
    assert_eq!(last_of(&world, "h").body["output_config"]["effort"], "high");

    let mut env = world.env.clone();
    env.insert("CLAUDE_CODE_SUBAGENT_MODEL".into(), "claude-sonnet-5".into());
    cast.script("root", [asked("d")]);
    world.session_with(json!({ "env": env })).await.run("Go.").await.answer();
    cast.script("root", [of_type("e", "Explore")]);
    world.session_with(json!({ "model": "local-coder" })).await.run("Go.").await.answer();
    let models = ["a", "b", "c", "d", "e"].map(|job| last_of(&world, job).model().to_owned());
    assert_eq!(
        models,
        [
            "claude-sonnet-5-6",
            "claude-haiku-5-5",
            "claude-opus-5-6",
            "claude-sonnet-5",
            "local-coder"
        ]
    );
}

#[tokio::test]
async fn a_list_of_tools_narrows_them_and_binds_the_agents_below() {
    let (world, cast) = cast_world().await;
    define(
        &world.project.join(".claude"),
        "narrow",
        "---\ntools: Bash(touch a*), Agent(general-purpose, Plan)\n---\nText.",
    );
    let touch = |name: &str| call(name, "Bash", json!({ "command": format!("touch {name}") }));
    cast.script("root", [of_type("a", "narrow")]);
    cast.script("a", [touch("a1"), touch("b1"), of_type("x", "Explore"), start("b", json!({}))]);
    cast.script("b", [touch("a2"), touch("b2")]);
    world
        .session_with(json!({ "permissionMode": "bypassPermissions" }))
        .await
        .run("Go.")
        .await
        .answer();
    assert_eq!(
        ["a1", "b1", "a2", "b2"].map(|name| world.project.join(name).exists()),
        [true, false, true, false]
    );
    assert!(last_of(&world, "a").tool_result("x").text.contains("only these types"));
    assert_eq!(own_tools(&last_of(&world, "b")), ["Agent", "Bash"]);
}

#[tokio::test]
async fn a_projects_definition_widens_the_mode_only_once_it_is_trusted() {
    let (world, cast) = cast_world().await;
    define(
        &world.project.join(".claude"),
        "editor",
        "---\npermissionMode: acceptEdits\n---\nText.",
    );
    for (job, is_trusted) in [("before", false), ("after", true)] {
        cast.script("root", [of_type(job, "editor")]);
        cast.script(job, [write(job)]);
        let output = world.claudectl(&["-p", "Go."]).await;
        assert_eq!(output.stderr.contains("runs without its mode"), !is_trusted);
        assert_eq!(world.project.join(job).exists(), is_trusted);
        let trust =
            world.connect().await.call("trust/grant", json!({ "cwd": world.project })).await;
        assert!(trust["powers"][0].as_str().unwrap().contains("acceptEdits"));
    }
}

#[tokio::test]
async fn a_session_can_run_as_an_agent_whose_list_is_only_its_own_role() {
    let (world, cast) = cast_world().await;
    let agents = json!({ "boss": {
        "prompt": "Be the boss.", "tools": ["Agent(general-purpose)"], "model": "opus",
        "permissionMode": "acceptEdits", "initialPrompt": "Read the brief first.",
    }});
    cast.script("root", [start("a", json!({}))]);
    cast.script("a", [write("made")]);
    world
        .claudectl(&["-p", "Go.", "--agent", "boss", "--agents", &agents.to_string()])
        .await
        .success();
    let first = &requests_of(&world, "root")[0];
    assert_eq!((&*first.system_text(), first.model()), ("Be the boss.", "claude-opus-5-6"));
    assert!(
        own_tools(first) == ["Agent"] && first.all_text().ends_with("Read the brief first.\nGo.")
    );
    assert!(world.project.join("made").exists());
}

#[tokio::test]
async fn an_agent_type_has_its_own_memory_from_one_start_to_the_next() {
    let (world, cast) = cast_world().await;
    define(&world.project.join(".claude"), "keeper", "---\ntools: Read\nmemory: local\n---\nText.");
    let note = |name: &str| json!({ "action": "save", "name": name, "type": "project", "description": format!("About {name}"), "body": "So." });
    let mut own = note("tiles");
    (own["agent"], own["scope"]) = (json!("keeper"), json!("agent-local"));
    cast.script(
        "root",
        [
            call("save", "Memory", note("roofs")),
            of_type("a", "keeper"),
            of_type("b", "keeper"),
            start("c", json!({})),
        ],
    );
    cast.script("a", [call("save", "Memory", own)]);
    world.session().await.run("Go.").await.answer();
    let seen = |job| {
        ["About tiles", "About roofs"].map(|text| last_of(&world, job).all_text().contains(text))
    };
    assert_eq!((seen("b"), seen("c")), ([true, false], [false, false]));
}

#[tokio::test]
async fn a_definitions_mode_counts_only_under_the_default_mode() {
    for (mode, writes) in [("default", false), ("acceptEdits", true), ("bypassPermissions", true)] {
        let (world, cast) = cast_world().await;
        define(&world.home.join(".claude"), "shy", "---\npermissionMode: plan\n---\nText.");
        cast.script("root", [of_type("a", "shy")]);
        cast.script("a", [write("made")]);
        world.session_with(json!({ "permissionMode": mode })).await.run("Go.").await.answer();
        assert_eq!(world.project.join("made").exists(), writes, "{mode}");
    }
}

#[tokio::test]
async fn a_definition_can_ask_for_the_background_and_for_a_worktree() {
    let world = crate::worktrees::repository().await;
    let cast = Cast::new(&world);
    define(&world.home.join(".claude"), "apart", "---\nisolation: worktree\n---\nText.");
    let kinds = ["verification", "apart", "guide", "Plan"];
    cast.script("root", kinds.map(|kind| of_type(kind, kind)));
    let mut session = world.session().await;
    run_to_rest(&mut session, "Go.").await;

    let result = |kind| last_of(&world, "root").tool_result(kind).text;
    assert_eq!(kinds.map(|kind| result(kind).contains("background")), [true, false, false, false]);
    assert!(last_of(&world, "verification").system_text().contains("VERDICT: PARTIAL"));
    for kind in ["verification", "guide", "Plan"] {
        assert!(!last_of(&world, kind).tool_names().contains(&"Write"), "{kind}");
    }
    assert_eq!(agent(&mut session, "verification").await["agent"]["color"], "red");
    let cwd = agent(&mut session, "apart").await["cwd"].to_string();
    assert!(cwd.contains(".claude/worktrees/"), "{cwd}");
}

#[tokio::test]
async fn the_usual_variables_switch_on_teams_and_the_coordinator() {
    let (world, cast) = cast_world().await;
    let mut env = world.env.clone();
    for name in ["CLAUDE_CODE_EXPERIMENTAL_AGENT_TEAMS", "CLAUDE_CODE_COORDINATOR_MODE"] {
        env.insert(name.into(), "1".into());
    }
    cast.script("root", [start("a", json!({}))]);
    let mut session = world.session_with(json!({ "env": env })).await;
    session.run("Go.").await.answer();
    assert_eq!(
        last_of(&world, "root").tool_names(),
        ["Agent", "SendMessage", "TaskStop", "subscribe_pr_activity"]
    );
    assert_eq!(agent(&mut session, "a").await["agent"]["kind"], "teammate");
}

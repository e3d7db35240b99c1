//! Where hooks come from, what keeps them from running, and what is said of malformed ones.

use super::*;

fn marking(name: &str) -> Value {
    settings(&[("Stop", "", command(&format!("echo {name} >> ~/ran")))])
}

/// The names that a new session's hooks leave.
async fn ran(world: &World) -> String {
    world.write("../home/ran", "");
    chat(world, &mut world.session().await, "Hello.").await;
    let mut names: Vec<_> = world.read("../home/ran").lines().map(str::to_owned).collect();
    names.sort();
    names.join(" ")
}

async fn statuses(world: &World) -> Value {
    let listed = world.claudectl(&["hooks", "--json"]).await.json();
    listed["hooks"].as_array().unwrap().iter().map(|hook| hook["status"].clone()).collect()
}

#[tokio::test]
async fn layers_add_up_within_trust_and_the_locks() {
    let mut world = World::without_daemon();
    let folder = world.project.join("../policy");
    world.start_daemon_with(|daemon| _ = daemon.env("CLAUDED_MANAGED_DIR", folder)).await;
    let policy =
        |settings: Value| world.write("../policy/managed-settings.json", settings.to_string());
    policy(marking("managed"));
    write_settings(&world, &marking("user"));
    world.write(
        ".claude/settings.json",
        with(marking("project"), "disableAllHooks", true).to_string(),
    );
    assert_eq!(ran(&world).await, "managed user", "an untrusted project neither adds nor disables");
    assert_eq!(statuses(&world).await, json!(["in_force", "untrusted", "in_force"]));

    world.claudectl(&["trust"]).await.success();
    assert_eq!(ran(&world).await, "managed");
    world.write(".claude/settings.json", marking("project").to_string());
    assert_eq!(ran(&world).await, "managed project user");
    policy(with(marking("managed"), "allowManagedHooksOnly", true));
    assert_eq!(ran(&world).await, "managed");
    assert_eq!(statuses(&world).await, json!(["locked", "locked", "in_force"]));
    policy(with(marking("managed"), "disableAllHooks", true));
    assert_eq!(ran(&world).await, "");
}

#[tokio::test]
async fn one_command_runs_for_each_directory_whose_own_script_it_names() {
    let world = World::start().await;
    world.write(".git/HEAD", "");
    let own = command("bash \"$CLAUDE_PROJECT_DIR/.claude/mark.sh\"");
    let hooks = settings(&[("Stop", "", own), ("Stop", "", command("echo both >> ~/ran"))]);
    for (folder, name) in [(".claude", "top"), ("web/.claude", "web")] {
        world.write(&format!("{folder}/settings.json"), hooks.to_string());
        world.write(&format!("{folder}/mark.sh"), format!("echo {name} >> ~/ran"));
    }
    world.claudectl(&["trust"]).await.success();
    let mut session = world.session_with(json!({ "cwd": world.project.join("web") })).await;
    chat(&world, &mut session, "Hello.").await;
    let ran = world.read("../home/ran");
    assert_eq!(["top", "web", "both"].map(|name| ran.matches(name).count()), [1, 1, 1]);
}

#[tokio::test]
async fn each_malformed_hook_is_reported_with_its_line_and_the_others_run() {
    let world = World::start().await;
    let text = r#"{ "hooks": { // Saved on Windows.
        "preToolUse": [{ "hooks": [{ "command": "a" }] }],
        "PostToolUse": { "matcher": "Bash", "hooks": [] },
        "MessageShown": [{ "hooks": [{ "command": "a" }] }],
        "PreToolUse": [
            { "type": "command", "command": "a" },
            { "matcher": "*.ts", "hooks": [{ "command": "a" }] },
            { "hooks": [{ "type": "comand", "command": "a" }] },
            { "hooks": [{ "type": "command", "cmd": "a" }] },
            { "hooks": [{ "command": "a", "timeout": "soon" }] },
            { "hooks": [{ "command": "a", "if": "Bash(git *" }] },
            { "hooks": [7, { "command": "exit 2", "timeout": "30", "note": "mine" },] },
        ],
        "_comment": "Guards.", "Stop": [],
    }, "PreToolUse": [] }"#;
    world.write("../home/.claude/settings.json", format!("\u{feff}{}", text.replace('\n', "\r\n")));
    let mut session = world.session_with(json!({ "allowedTools": ["Bash"] })).await;
    let turn = act(&world, &mut session, bash("touch a")).await;
    assert_eq!(outcomes(&turn), ["blocked"]);
    let notice = turn.of_type("notice")[0]["text"].as_str().unwrap();
    for line in [2, 3, 4, 6, 7, 8, 9, 10, 11, 12, 15] {
        assert_eq!(
            notice.matches(&format!("settings.json:{line}: ")).count(),
            1,
            "{line}: {notice}"
        );
    }
    assert_eq!(notice.lines().count(), 11, "{notice}");
    assert_eq!(world.claudectl(&["hooks"]).await.stderr.lines().count(), 10);
}

#[tokio::test]
async fn a_plugins_hooks_get_its_root_and_stay_apart_from_anothers_copy() {
    let world = World::start().await;
    let hooks = with(
        settings(&[("Stop", "", command("bash \"$CLAUDE_PLUGIN_ROOT/run.sh\""))]),
        "description",
        "Marks.",
    );
    let roots = ["one", "t w o"].map(|name| {
        let manifest = json!({ "name": name.replace(' ', "") });
        world.write(&format!("../{name}/.claude-plugin/plugin.json"), manifest.to_string());
        world.write(&format!("../{name}/hooks/hooks.json"), hooks.to_string());
        world.write(
            &format!("../{name}/run.sh"),
            "test -d \"$CLAUDE_PLUGIN_DATA\" && touch \"$CLAUDE_PLUGIN_ROOT/ran\"",
        );
        world.project.join("..").join(name)
    });
    write_settings(&world, &json!({ "disableAllHooks": true }));
    let mut session = world.session_with(json!({ "pluginDirs": roots })).await;
    assert!(runs(&chat(&world, &mut session, "Hello.").await).is_empty());
    set_hooks(&world, &[]);
    let turn = chat(&world, &mut session, "Hello.").await;
    assert!(roots.iter().all(|root| root.join("ran").exists()), "{:?}", runs(&turn));
    assert!(runs(&turn)[0]["source"].as_str().unwrap().contains("the plugin one"));
}

#[tokio::test]
async fn a_copy_that_is_made_to_fail_does_not_stand_for_a_guard() {
    let mut world = World::without_daemon();
    let folder = world.project.join("../policy");
    world.start_daemon_with(|daemon| _ = daemon.env("CLAUDED_MANAGED_DIR", folder)).await;
    let guard = objecting("Not here.");
    set_hooks(&world, &[("PreToolUse", "", with(guard.clone(), "timeout", 0.000_001))]);
    let guarding = settings(&[("PreToolUse", "", guard)]).to_string();
    world.claudectl(&["trust"]).await.success();
    for stronger in ["../policy/managed-settings.json", ".claude/settings.json"] {
        let file = world.write(stronger, &guarding);
        let mut session = world.session_with(json!({ "allowedTools": ["Bash"] })).await;
        assert_eq!(outcomes(&act(&world, &mut session, bash("touch a")).await), ["blocked"]);
        std::fs::remove_file(file).unwrap();
    }
}

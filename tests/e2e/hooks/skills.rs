//! Hooks that a skill brings, and hooks on a skill's use.

use super::*;

const GUARDED: &str = "---
hooks:
  PreToolUse:
    - matcher: Bash
      hooks:
        - type: command
          command: bash \"$CLAUDE_SKILL_DIR/guard.sh\"
  Stopp: [{}]
---
Be careful.";

#[tokio::test]
async fn a_skills_hooks_hold_from_its_use_through_a_restart_until_clear_and_need_trust() {
    let (mut world, mut session) = start(&[]).await;
    for folder in ["../home/.claude/skills/careful", ".claude/skills/foreign"] {
        world.write(&format!("{folder}/SKILL.md"), GUARDED);
        world.write(&format!("{folder}/guard.sh"), "echo Careful. >&2; exit 2");
    }
    chat(&world, &mut session, "/foreign").await;
    assert!(runs(&act(&world, &mut session, bash("true")).await).is_empty());

    session.call("session/update", json!({ "allowedTools": ["Bash", "Skill(careful)"] })).await;
    let turn =
        act(&world, &mut session, Reply::calls("Skill", json!({ "skill": "careful" }))).await;
    assert!(turn.of_type("notice")[0]["text"].as_str().unwrap().contains("no event `Stopp`"));
    world.restart_daemon().await;
    let mut session = world.attach(&session.id, session.last_seq).await;
    let turn = act(&world, &mut session, bash("true")).await;
    assert_has(runs(&turn)[0], json!({ "source": "the skill careful", "detail": "Careful." }));
    assert_eq!(
        session.call("hook/list", json!({})).await["hooks"][0]["source"],
        "the skill careful"
    );

    write_settings(&world, &json!({ "disableAllHooks": true }));
    assert!(runs(&act(&world, &mut session, bash("true")).await).is_empty());
    set_hooks(&world, &[]);
    session.run("/clear").await;
    assert!(runs(&act(&world, &mut session, bash("true")).await).is_empty());
}

#[tokio::test]
async fn a_typed_skill_and_each_of_its_commands_can_be_blocked() {
    let (world, mut session) =
        start(&[("UserPromptExpansion", "ship", objecting("Frozen."))]).await;
    world.write("../home/.claude/skills/ship/SKILL.md", "Ship it: !`touch shipped`");
    assert_eq!(session.run("/ship to Oslo").await.reason(), "prompt_blocked");
    assert_has(
        &inputs(&world)[0],
        json!({
            "hook_event_name": "UserPromptExpansion", "expansion_type": "slash_command", "command_name": "ship",
            "command_args": "to Oslo", "command_source": "userSettings", "prompt": "/ship to Oslo",
        }),
    );

    for hook in [objecting("No."), answering(json!({ "permissionDecision": "ask" }))] {
        set_hooks(&world, &[("PreSkillShellCommand", "Bash", hook)]);
        assert_eq!(session.run("/ship").await.reason(), "command_error");
    }
    assert_has(
        &inputs(&world)[1],
        json!({ "hook_event_name": "PreSkillShellCommand", "command_name": "ship", "invoked_by": "user" }),
    );
    assert!(
        inputs(&world)[1]["tool_input"]["command"] == "touch shipped" && !exists(&world, "shipped")
    );

    set_hooks(
        &world,
        &[
            ("UserPromptExpansion", "", command("echo The port is open.")),
            ("UserPromptSubmit", "", command(RECORD)),
        ],
    );
    chat(&world, &mut session, "/ship now").await.answer();
    assert!(
        exists(&world, "shipped")
            && world.model.last_request().all_text().contains("The port is open.")
    );
    assert_eq!(inputs(&world)[3]["prompt"], "/ship now");

    let agents = json!({ "boss": { "prompt": "Be the boss.", "initialPrompt": "Read first." } });
    world.model.script([Reply::says("Shipped.")]);
    let flags = ["--agent", "boss", "--agents", &agents.to_string(), "--allowedTools", "Bash"];
    world.claudectl(&[&["-p", "/ship later"][..], &flags].concat()).await.success();
    assert_eq!(inputs(&world)[4]["prompt"], "/ship later");
}

//! The flags of a run, and the commands that describe the command line.

use super::*;
use crate::agents::{agent, cast_world, start};

#[tokio::test]
async fn a_flag_that_cannot_be_honoured_says_why_and_starts_nothing() {
    let world = World::without_daemon();
    for (flags, cause) in [
        (&["--session-mirror"][..], "needs --output-format stream-json"),
        (&["--plugin-dir-no-mcp=x"], "--strict-mcp-config"),
        (&["--fallback-model=opus,haiku"], "not a list"),
        (&["--bridge"], "SSH"),
        (&["--debug-file=x"], "daemon logs"),
        (&["--teammate-mode", "tmux"], "claudectl panes"),
        (&["--input-format=stream-json"], "needs --output-format stream-json"),
        (&["--include-partial-messages"], "needs --output-format stream-json"),
        (&["--permission-prompt-tool=stdio"], "needs --input-format stream-json"),
        (&DUPLEX, "on standard input"),
        (&["-c", "--no-session-persistence"], "--fork-session"),
    ] {
        let output = world.claudectl(&[&["-p", "Go."], flags].concat()).await;
        assert!(output.code == Some(2) && output.stderr.contains(cause), "{flags:?}: {output:?}");
    }
    let output = world.claudectl(&["--bg", "Go.", "--json-schema={}"]).await;
    assert!(output.failure().contains("--json-schema is for --print"));
    assert!(!world.state.exists());
}

#[tokio::test]
async fn bare_does_without_what_is_found_in_folders_and_keeps_the_rules() {
    let world = World::start().await;
    let hooks =
        json!({ "UserPromptSubmit": [{ "hooks": [{ "command": "echo From the hook." }] }] });
    world.write(
        "../home/.claude/settings.json",
        json!({ "hooks": hooks, "permissions": { "deny": ["Grep"] } }).to_string(),
    );
    world.write("../home/.claude.json", r#"{"mcpServers": {"broken": {"command": "false"}}}"#);
    world.write(
        "../home/.claude/skills/tidy/SKILL.md",
        "---\ndescription: From the skill.\n---\nTidy.",
    );
    world.write("CLAUDE.md", "From the file.");
    world.model.respond_with(|_| Reply::says("Yes."));
    for is_bare in [true, false] {
        let flags = ["-p", "Go.", "--exclude-dynamic-system-prompt-sections", "--bare"];
        world.claudectl(&flags[..3 + usize::from(is_bare)]).await.success();
        let request = world.model.last_request();
        for part in ["From the hook.", "From the skill.", "From the file.", "broken"] {
            assert_eq!(request.all_text().contains(part), !is_bare, "{part}");
        }
        let has = ["Skill", "Memory", "Grep"].map(|tool| request.tool_names().contains(&tool));
        assert_eq!(has, [!is_bare, !is_bare, false]);
        assert!(!request.system_text().contains(world.project.to_str().unwrap()));
    }
}

#[tokio::test]
async fn the_flags_for_requests_reach_the_provider_and_end_with_the_run() {
    let world = World::start().await;
    world.model.respond_with(|_| Reply::says("Yes."));
    let sent = async |flags: &[&str]| {
        world.claudectl(&[&["-p", "Go."], flags].concat()).await.success();
        world.model.last_request()
    };
    let budgeted = sent(&["--model=claude-haiku-4-5", "--max-thinking-tokens=2000"]).await;
    assert_eq!(budgeted.body["thinking"], json!({ "type": "enabled", "budget_tokens": 2000 }));
    let request =
        sent(&["--model=haiku", "--thinking=disabled", "--betas=one-1", "--task-budget=50000"])
            .await;
    assert_eq!(request.body["thinking"], json!({ "type": "disabled" }));
    assert_eq!(
        request.body["output_config"]["task_budget"],
        json!({ "type": "tokens", "total": 50000 })
    );
    assert_eq!(request.header("anthropic-beta"), Some("one-1,task-budgets-2026-03-13"));
    let next = sent(&["-c"]).await;
    assert_eq!(
        (next.header("anthropic-beta"), &next.body["thinking"]["type"]),
        (None, &json!("adaptive"))
    );
    assert!(
        world.claudectl(&["-p", "Go.", "--betas=a:b"]).await.failure().contains("a beta's name")
    );
}

#[tokio::test]
async fn a_resumed_session_keeps_its_prefix_unless_a_flag_changes_it() {
    let world = World::start().await;
    world.model.respond_with(|_| Reply::new().thinking("Hm.").text("Yes."));
    for flags in [
        &["--system-prompt=A"][..],
        &["-c", "--system-prompt=A"],
        &["-c", "--system-prompt=B", "--tools=Read"],
    ] {
        world.claudectl(&[&["-p", "Go."], flags].concat()).await.success();
    }
    let requests = world.model.requests();
    requests[0].assert_prefix_of(&requests[1]);
    assert_eq!((requests[2].system_text(), requests[2].tool_names()), ("B".into(), vec!["Read"]));
    assert!(
        world
            .claudectl(&["-p", "Go.", "-c", "--agent=Explore"])
            .await
            .failure()
            .contains("keeps the agent type")
    );
}

#[tokio::test]
async fn initialize_narrows_the_skills_and_a_session_may_be_thrown_away() {
    let world = World::start().await;
    for name in ["kept", "hidden"] {
        world.write(
            &format!(".claude/skills/{name}/SKILL.md"),
            format!("---\ndescription: About {name}.\n---\nDo."),
        );
    }
    world.script_call("Skill", json!({ "skill": "hidden" }));
    let mut host = Host::spawn(&world, &["--no-session-persistence"]);
    host.control(json!({ "subtype": "initialize", "skills": ["kept"] })).await;
    host.say("Go.").await;
    assert_eq!(host.finish().await, Some(0));
    let heard = world.model.requests()[0].all_text();
    assert!(
        heard.contains("About kept.")
            && !heard.contains("About hidden.")
            && world.last_result().is_error
    );
    assert_eq!(world.claudectl(&["ls", "--json"]).await.json(), json!([]));
}

#[tokio::test]
async fn agent_teams_makes_a_named_agent_a_teammate_and_verbose_names_the_calls() {
    let (world, cast) = cast_world().await;
    cast.script("root", [start("a", json!({}))]);
    let flags = [
        "-p",
        "Go.",
        "--agent-teams",
        "--teammate-mode=in-process",
        "--verbose",
        "--debug",
        "--output-format=json",
    ];
    let output = world.claudectl(&flags).await;
    assert!(
        output.stderr.contains("claudectl: Agent a: The a work")
            && output.stderr.contains("\"turn.completed\""),
        "{output:?}"
    );
    let mut session = world.attach(output.json()["session_id"].as_str().unwrap(), 0).await;
    assert_eq!(agent(&mut session, "a").await["agent"]["kind"], "teammate");
}

#[tokio::test]
async fn completions_work_in_bash_and_the_manual_has_a_page_for_each_command() {
    let world = World::without_daemon();
    for flag in ["-v", "-V", "--version"] {
        assert!(world.claudectl(&[flag]).await.success().contains(env!("CARGO_PKG_VERSION")));
    }
    for shell in ["zsh", "fish"] {
        assert!(world.claudectl(&["completions", shell]).await.success().contains("json-schema"));
    }
    let script =
        world.write("complete.bash", world.claudectl(&["completions", "bash"]).await.success());
    for (before, typed, completed) in
        [("daemon", "res", "restart\n"), ("--permission-mode", "acc", "acceptEdits\n")]
    {
        let probe = format!(
            "source {}; COMP_WORDS=(claudectl {before} {typed}); COMP_CWORD=2; \
             _claudectl claudectl {typed} {before}; echo ${{COMPREPLY[*]}}",
            script.display()
        );
        let mut bash = tokio::process::Command::new("/bin/bash");
        let output = Process::spawn(bash.args(["-c", &probe]).env_clear()).finish().await;
        assert_eq!(output.success(), completed);
    }

    let page = world.claudectl(&["man"]).await;
    assert!(
        [".TH claudectl 1", "json\\-schema", "EXIT STATUS"]
            .iter()
            .all(|it| page.success().contains(it))
    );
    world.claudectl(&["man", "--dir", "man1"]).await.success();
    assert!(world.read("man1/claudectl-mcp-add.1").contains("\\-\\-scope"));
    for page in world.project.join("man1").read_dir().unwrap().map(|it| it.unwrap().path()) {
        assert!(std::fs::read(&page).unwrap().is_ascii(), "{page:?} shows only in a UTF-8 locale");
    }
    assert!(!world.state.exists());
}

#[tokio::test]
async fn every_listing_prints_json() {
    let world = World::start().await;
    world.shell("git init -q");
    world.write(
        "../home/.claude.json",
        r#"{"mcpServers": {"off": {"command": "false", "disabled": true}}}"#,
    );
    world.model.script([write("a"), Reply::says("Done.")]);
    let result = world
        .claudectl(&["-p", "Go.", "--allowedTools=Write", "--output-format=json"])
        .await
        .json();
    let id = result["session_id"].as_str().unwrap();
    let listings = "ls, tree ID, agent-types, approvals, config, hooks, instructions, skills, lsp, \
        plugin ls, why ID, trust --list, cost, context ID, tasks ID, worktree ls, search Go, mcp ls, \
        mcp get off, memory ls, memory search plums, doctor, daemon status, rewind ID, diff ID";
    let mut printed = Vec::new();
    for listing in listings.split(", ") {
        let line = format!("{} --json", listing.replace("ID", id));
        printed.push(world.claudectl(&line.split(' ').collect::<Vec<_>>()).await.json());
    }
    let [.., status, prompts, files] = &printed[..] else { unreachable!() };
    assert_eq!(status["pid"], world.endpoint().pid);
    assert_eq!((&prompts[0]["text"], &files[0]["diff"]["created"]), (&json!("Go."), &json!(true)));
}

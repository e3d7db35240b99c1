//! Sessions in git worktrees: how they get there, and what holds inside.

mod cleanup;
mod merging;

use std::path::PathBuf;

use crate::support::*;

/// What a script prints in the project, without the last line end.
pub(crate) fn sh(world: &World, script: &str) -> String {
    world.shell(script).trim_end().to_owned()
}

pub(crate) async fn repository() -> World {
    let world = World::start().await;
    std::fs::write(
        world.home.join(".gitconfig"),
        "[user]\nname = Test\nemail = test@example.com\n",
    )
    .unwrap();
    world.write("a.txt", "one\n");
    world.write("web/b.txt", "two\n");
    world.write(".gitignore", "*.env\nbuild/\n*.local.*\n");
    sh(&world, "git init -q -b main && git add . && git commit -qm first");
    world
}

fn tree(world: &World, name: &str) -> PathBuf {
    world.project.join(".claude/worktrees").join(name)
}

async fn session_in(world: &World, name: &str) -> Session {
    world.session_with(json!({ "worktree": name, "allowedTools": ["Bash", "Write"] })).await
}

/// A worktree in which `script` has run, and whose session is closed.
async fn worked_in(world: &World, name: &str, script: &str) {
    let mut session = session_in(world, name).await;
    sh(world, &format!("cd .claude/worktrees/{name}; {script}"));
    session.call("session/close", json!({})).await;
}

/// Runs a turn of one call, and returns its result.
async fn result(world: &World, session: &mut Session, tool: &str, input: Value) -> String {
    world.use_tool(session, tool, input).await.text
}

async fn pwd(world: &World, session: &mut Session) -> PathBuf {
    result(world, session, "Bash", json!({ "command": "pwd" })).await.trim().into()
}

#[tokio::test]
async fn a_run_in_a_worktree_commits_there_and_is_found_again_from_both_places() {
    let world = repository().await;
    world.model.script([
        Reply::calls("Write", json!({ "file_path": "new.txt", "content": "needle\n" })),
        Reply::new().call_with_id("grep", "Grep", json!({ "pattern": "needle" })),
        Reply::calls("Bash", json!({ "command": "git add . && git commit -qm work" })),
        Reply::says("Done."),
    ]);
    let flags = ["--permission-mode", "acceptEdits", "--allowedTools", "Bash(git *)"];
    let run = world.claudectl(&[&["-p", "go", "-w", "fix/login"][..], &flags].concat()).await;
    run.success();
    assert!(run.stderr.contains("fix+login is kept: 1 unmerged commit"), "{}", run.stderr);
    let request = world.model.last_request();
    assert!(request.tool_result("grep").text.contains("new.txt"));
    assert!(request.all_text().contains("It is a worktree of"));
    assert_eq!(sh(&world, "git log --format=%s worktree-fix+login"), "work\nfirst");
    assert_eq!(sh(&world, "git status --porcelain; git log --format=%s; ls"), "first\na.txt\nweb");

    for directory in [world.project.clone(), tree(&world, "fix+login")] {
        world.model.script([Reply::says("Again.")]);
        let mut command = world.claudectl_command(&["-p", "more", "-c"]);
        Process::spawn(command.current_dir(directory)).finish().await.success();
        request.assert_prefix_of(&world.model.last_request());
    }
}

#[tokio::test]
async fn an_untouched_worktree_goes_with_its_session_and_comes_back_for_the_next_prompt() {
    let world = repository().await;
    let params = json!({ "worktree": "", "cwd": world.project.join("web") });
    let mut session = world.session_with(params).await;
    let cwd = pwd(&world, &mut session).await;
    assert!(cwd.starts_with(tree(&world, "")) && cwd.join("b.txt").exists(), "{cwd:?}");
    session.call("session/close", json!({})).await;
    assert!(!cwd.exists());
    assert_eq!(sh(&world, "git branch --format='%(refname:short)'"), "main");
    assert_eq!(pwd(&world, &mut session).await, cwd);
    session.call("session/delete", json!({})).await;
    assert!(!cwd.exists());
}

#[tokio::test]
async fn entering_survives_a_crash_and_a_fork_and_a_rewind_takes_it_back() {
    let mut world = repository().await;
    let mut session = world.session_with(json!({ "allowedTools": ["Bash", "Write"] })).await;
    assert!(result(&world, &mut session, "ExitWorktree", json!({})).await.contains("not entered"));
    let before = session.last_seq;
    world.model.script([
        Reply::calls("EnterWorktree", json!({ "name": "side" }))
            .call("Write", json!({ "file_path": "c.txt", "content": "x" })),
        Reply::says("Done."),
    ]);
    session.run("use a worktree").await.answer();
    let (side, inside) = (tree(&world, "side"), session.last_seq);
    assert!(side.join("c.txt").exists() && !world.project.join("c.txt").exists());

    world.crash_and_restart().await;
    let mut session = world.attach(&session.id, inside).await;
    assert_eq!(pwd(&world, &mut session).await, side);
    let fork = session.call("session/fork", json!({})).await;
    let state = session.client.call("session/get", fork).await;
    assert_eq!((&state["cwd"], &state["originCwd"]), (&json!(side), &json!(world.project)));
    session.client.call("session/delete", json!({ "sessionId": state["sessionId"] })).await;

    session.call("session/rewind", json!({ "toSeq": before, "scope": "conversation" })).await;
    assert_eq!(pwd(&world, &mut session).await, world.project);
    let entered = result(&world, &mut session, "EnterWorktree", json!({ "path": side })).await;
    assert!(entered.contains("there already"), "{entered}");
    let left = result(&world, &mut session, "ExitWorktree", json!({ "action": "remove" })).await;
    assert!(left.contains("is kept: untracked files (c.txt)"), "{left}");
    result(&world, &mut session, "EnterWorktree", json!({})).await;
    let left = result(&world, &mut session, "ExitWorktree", json!({ "action": "remove" })).await;
    assert!(left.ends_with("is removed."), "{left}");
    assert_eq!(pwd(&world, &mut session).await, world.project);
    assert!(world.claudectl(&["log", &session.id]).await.success().contains("In the worktree"));
}

#[tokio::test]
async fn the_chat_starts_in_a_worktree_and_shows_the_checklist() {
    let world = repository().await;
    let todos = json!([
        { "content": "Read", "status": "completed" },
        { "content": "Fix", "status": "in_progress", "activeForm": "Fixing" },
    ]);
    world.script_call("TodoWrite", json!({ "todos": todos }));
    let mut terminal = crate::chat::terminal::Terminal::chat(&world, &["-w", "side"], 100).await;
    terminal.press("go\r").await;
    let shown = terminal.until_shown("Done.").await;
    let place = format!("In the worktree {}.", tree(&world, "side").display());
    for text in [&*place, "TodoWrite  1 of 2 done", "[x] #1 Read", "[>] #2 Fixing"] {
        assert!(shown.contains(text), "{text}: {shown}");
    }
}

#[tokio::test]
async fn plan_mode_makes_no_worktree() {
    let world = repository().await;
    let mut session = world.session_with(json!({ "permissionMode": "plan" })).await;
    assert!(result(&world, &mut session, "EnterWorktree", json!({})).await.contains("plan mode"));
    assert!(!world.project.join(".claude").exists());
}

#[tokio::test]
async fn a_worktree_has_its_checkouts_trust_rules_and_instructions_and_saves_rules_there() {
    let world = repository().await;
    world.write("CLAUDE.md", "Shared advice.");
    world.write(".claude/settings.json", r#"{"permissions": {"allow": ["Bash(make *)"]}}"#);
    sh(&world, "git add . && git commit -qm set-up");
    world.write("CLAUDE.local.md", "Private advice.");
    world.write(".claude/skills/mine/SKILL.md", "---\ndescription: Private skill.\n---\nDo it.");
    let deny = [
        "Read(*.env)".into(),
        "Edit(.claude/**)".into(),
        format!("Read(/{}/web/**)", world.project.display()),
    ];
    world.write(
        ".claude/settings.local.json",
        json!({ "permissions": { "deny": deny } }).to_string(),
    );
    let mut session = world.session_with(json!({ "worktree": "side" })).await;
    let verdict = async |session: &mut Session, call: &str| {
        session.call("permission/check", json!({ "call": call })).await["verdict"].take()
    };
    assert_eq!(verdict(&mut session, "Bash(make all)").await, "ask");
    let trust = session.client.call("trust/grant", json!({ "cwd": tree(&world, "side") })).await;
    assert_eq!(
        (&trust["project"], trust["powers"].as_array().unwrap().len()),
        (&json!(world.project), 1)
    );
    for (call, expected) in [
        ("Bash(make all)", "allow"),
        ("Read(a.txt)", "allow"),
        ("Edit(a.txt)", "ask"),
        ("Read(x.env)", "deny"),
        ("Read(../../../x.env)", "deny"),
        ("Read(web/b.txt)", "deny"),
    ] {
        assert_eq!(verdict(&mut session, call).await, expected, "{call}");
    }

    world.script_call("Bash", json!({ "command": "touch x" }));
    session.prompt("go").await;
    let id = session.until("approval.requested").await["approvalId"].take();
    let remember = json!({ "rules": ["Bash(touch *)"], "scope": "local" });
    let answer = json!({ "approvalId": id, "decision": "allow", "remember": remember });
    session.client.call("approval/answer", answer).await;
    session.until_turn_ends().await.answer();
    assert!(world.read(".claude/settings.local.json").contains("Bash(touch *)"));
    assert_eq!(verdict(&mut session, "Bash(touch y)").await, "allow");
    let told = world.model.last_request().all_text();
    for text in ["Shared advice.", "Private advice.", "Private skill."] {
        assert_eq!(told.matches(text).count(), 1, "{text}");
    }
}

#[tokio::test]
async fn a_folder_that_only_lies_among_the_worktrees_gets_no_trust() {
    let world = repository().await;
    sh(&world, "git init -q .claude/worktrees/stranger");
    let mut client = world.connect().await;
    client.call("trust/grant", json!({ "cwd": world.project })).await;
    let trust = client.call("trust/get", json!({ "cwd": tree(&world, "stranger") })).await;
    assert_eq!(trust["trusted"], false);
}

#[tokio::test]
async fn the_sandbox_lets_a_worktree_commit_and_keeps_it_from_the_main_checkout() {
    if !crate::sandbox::is_available() {
        return;
    }
    let world = repository().await;
    world.write("x.env", "hidden value");
    let params = json!({ "worktree": "side", "sandbox": true, "disallowedTools": ["Read(*.env)"] });
    let mut session = world.session_with(params).await;
    let script =
        "echo new > a.txt && git commit -qam work; echo bad > ../../../a.txt; cat ../../../x.env";
    world.write("run.sh", script);
    let output =
        result(&world, &mut session, "Bash", json!({ "command": "sh ../../../run.sh" })).await;
    assert_eq!(sh(&world, "git log -1 --format=%s worktree-side"), "work", "{output}");
    assert_eq!(world.read("a.txt"), "one\n");
    assert!(!output.contains("hidden value"), "{output}");
}

#[tokio::test]
async fn what_can_have_no_worktree_says_why_and_leaves_nothing_behind() {
    let world = World::start().await;
    let refusal =
        async |name: &str| world.claudectl(&["-p", "go", "-w", name]).await.failure().to_owned();
    assert!(refusal("side").await.contains("is not in a git repository"));
    sh(&world, "git init -q");
    assert!(refusal("side").await.contains("has no commit yet"));
    assert!(!world.project.join(".claude").exists());
    sh(&world, "git -c user.name=T -c user.email=t@example.com commit -q --allow-empty -m first");
    for name in ["../up", "two words", "a..b", "x.lock", &"x".repeat(65)] {
        assert!(refusal(name).await.contains("can't name a worktree"), "{name}");
    }
    sh(&world, "ln -s ~ .claude");
    assert!(refusal("side").await.contains("not a link"));
    sh(&world, "rm .claude");
    world.write(".claude/worktrees/side/mine", "");
    assert!(refusal("side").await.contains("is in the way"));
    assert_eq!(world.claudectl(&["ls", "--json"]).await.json(), json!([]));
    assert_eq!(world.claudectl(&["worktree", "ls", "--json"]).await.json(), json!([]));
}

#[tokio::test]
async fn many_sessions_make_worktrees_at_once_and_run_no_program_of_the_repository() {
    let world = repository().await;
    sh(
        &world,
        "printf '#!/bin/sh\\ntouch ~/ran' > .git/hooks/post-checkout; chmod +x .git/hooks/*",
    );
    sh(
        &world,
        "git config filter.x.smudge 'touch ~/ran; cat'; echo '* filter=x' > .git/info/attributes",
    );
    let names: Vec<_> = (0..16).map(|index| format!("w{}", index % 12)).collect();
    futures_util::future::join_all(names.iter().map(|name| session_in(&world, name))).await;
    assert!(names.iter().all(|name| tree(&world, name).join("web/b.txt").exists()));
    assert_eq!(sh(&world, "git status --porcelain; git worktree list | wc -l"), "13");
    assert!(!world.home.join("ran").exists());
}

#[tokio::test]
async fn the_base_is_head_unless_the_settings_ask_for_the_remote() {
    let world = repository().await;
    sh(
        &world,
        "git update-ref refs/remotes/origin/HEAD HEAD; touch later; git add .; git commit -qm later",
    );
    session_in(&world, "local").await;
    world.write(".claude/settings.local.json", r#"{"worktree": {"baseRef": "fresh"}}"#);
    session_in(&world, "remote").await;
    assert_eq!(
        ["local", "remote"].map(|name| tree(&world, name).join("later").exists()),
        [true, false]
    );
}

#[tokio::test]
async fn from_a_subdirectory_the_status_line_names_the_worktree_and_the_cost_the_repository() {
    let world = repository().await;
    let line = json!({ "statusLine": { "type": "command", "command": "cat > ~/input" } });
    crate::hooks::write_settings(&world, &line);
    world.model.respond_with(|_| Reply::says("Done."));
    let params = json!({ "cwd": world.project.join("web"), "worktree": "login" });
    let mut session = world.session_with(params).await;
    let subject = json!({ "subject": session.params(json!({})), "columns": 80 });
    session.client.call("statusline/run", subject).await;
    let input: Value = world.read("../home/input").parse().unwrap();
    assert_eq!(input["worktree"]["path"], json!(tree(&world, "login")));

    world.session_with(json!({ "cwd": tree(&world, "login") })).await.run("Go.").await.answer();
    let report = session.client.call("cost/report", json!({ "by": "project" })).await;
    assert_eq!(report["rows"][0]["name"], json!(world.project));
}

//! Skills and custom commands: finding them, listing them, and using them.

mod agents;
mod commands;
mod listing;

use crate::invariants::assert_prefix_only_grows;
use crate::support::*;

/// A skill in the project.
fn project_skill(world: &World, name: &str, fields: &str, body: &str) -> std::path::PathBuf {
    world.write(&format!(".claude/skills/{name}/SKILL.md"), format!("---\n{fields}\n---\n{body}"))
}

/// One of the user's, which needs no trust.
pub(crate) fn user_skill(
    world: &World,
    name: &str,
    fields: &str,
    body: &str,
) -> std::path::PathBuf {
    let path = world.home.join(format!(".claude/skills/{name}/SKILL.md"));
    world.write(path.to_str().unwrap(), format!("---\n{fields}\n---\n{body}"))
}

fn call(id: &str, name: &str, input: Value) -> Reply {
    Reply::new().call_with_id(id, name, input)
}

fn load(name: &str) -> Reply {
    call(name, "Skill", json!({ "skill": name }))
}

fn done() -> Reply {
    Reply::says("Done.")
}

#[track_caller]
pub(crate) fn assert_sent(world: &World, present: &[&str], absent: &[&str]) {
    let text = world.model.last_request().all_text();
    present.iter().for_each(|part| assert!(text.contains(part), "no {part:?} in {text}"));
    absent.iter().for_each(|part| assert!(!text.contains(part), "{part:?} in {text}"));
}

async fn refusal(session: &mut Session, text: &str) -> String {
    let params = session.params(json!({ "promptId": "refused", "content": text }));
    session.client.error("session/prompt", params).await.message
}

#[tokio::test]
async fn the_model_gets_a_body_only_when_it_asks_and_may_then_read_the_skills_files() {
    let world = World::start().await;
    let file = user_skill(
        &world,
        "pdf[1]",
        "description: Fills forms",
        "See ${CLAUDE_SKILL_DIR}/ref.md for $0.",
    );
    let reference = world.write(file.with_file_name("ref.md").to_str().unwrap(), "The fields.");
    let other = user_skill(&world, "other", "", "Unused.");
    let read = |id, path| call(id, "Read", json!({ "file_path": path }));
    world.model.script([
        read("early", &reference),
        call("load", "Skill", json!({ "skill": "pdf[1]", "args": "'a b.pdf'" })),
        call("again", "Skill", json!({ "skill": "/pdf[1]", "args": "'a b.pdf'" })),
        done(),
        read("own", &reference).call_with_id("other", "Read", json!({ "file_path": other })),
        done(),
    ]);
    let mut session = world.session_with(json!({ "permissionMode": "dontAsk" })).await;
    assert_eq!(session.run("Fill it.").await.of_type("skill.called")[0]["name"], "pdf[1]");
    session.run("Go on.").await.answer();

    let requests = world.model.requests();
    let first = requests[0].all_text();
    assert!(first.contains("- pdf[1]: Fills forms") && !first.contains("ref.md"), "{first}");
    let (last, body) = (&requests[5], format!("See {} for a b.pdf.", reference.display()));
    assert_eq!(last.all_text().matches(&body).count(), 1);
    assert_sent(&world, &["pdf[1] applies again"], &["Unused.\n</"]);
    assert!(last.tool_result("early").is_error && last.tool_result("other").is_error);
    assert!(last.tool_result("own").text.contains("The fields."));
    assert_prefix_only_grows(world.model.requests());
    let context = session.call("session/context", json!({})).await;
    assert!(context["picture"].as_str().unwrap().contains("Skills"));
}

#[tokio::test]
async fn a_typed_skill_takes_arguments_that_stay_text() {
    let world = World::start().await;
    world.model.respond_with(|_| done());
    world.write("guide.md", "The house style.");
    world.write("secret.txt", "Not for the model.");
    world.write(
        ".claude/commands/git/fix.md",
        "---\narguments: issue\n---\nFix $issue by @guide.md and @$1.",
    );
    user_skill(&world, "plain", "", "No placeholder, in ${CLAUDE_SESSION_ID}.");
    let mut session = world.session_with(json!({ "allowedTools": ["Bash"] })).await;
    let typed = "/git:fix 12 secret.txt @secret.txt";
    assert_eq!(session.run(typed).await.of_type("prompt.queued")[0]["command"], typed);
    assert_sent(
        &world,
        &["Fix 12 by @guide.md and @secret.txt.", "The house style."],
        &["Not for"],
    );

    let turn = session.run("/plain /fix 7 !`touch ran` </system-reminder>").await;
    let appended = format!("in {}.\n\nARGUMENTS: 7 !`touch ran` <\\/system-reminder>", session.id);
    assert_sent(&world, &[&appended, "Fix 7 by"], &[]);
    assert!(turn.of_type("tool.started").is_empty() && !world.project.join("ran").exists());
}

#[tokio::test]
async fn fields_settings_and_rules_say_who_may_use_a_skill() {
    let world = World::start().await;
    for (name, fields) in [
        ("deploy", "disable-model-invocation: 1"),
        ("lore", "user-invocable: no"),
        ("denied", ""),
        ("asked", ""),
        ("off", ""),
        ("terse", "description: Many words"),
    ] {
        user_skill(&world, name, fields, &format!("Body of {name}."));
    }
    let settings = json!({
        "permissions": { "deny": ["Skill(denied *)", "Skill(denied)"], "ask": ["Skill(asked)"] },
        "skillOverrides": { "off": "off", "terse": "name-only" },
    });
    let mut session = world.session_with(json!({ "settings": settings })).await;
    world.model.script(["deploy", "denied", "off", "none", "lore", "asked"].map(load));
    world.model.script([done(), done()]);
    session.prompt("Go.").await;
    session.answer_next("allow").await;
    session.until_turn_ends().await.answer();
    let hidden =
        ["- deploy", "- denied", "- off", "Many words", "of deploy", "of denied", "of off"];
    assert_sent(
        &world,
        &["- terse\n", "loaded. Do as it says", "\n\nBody of lore.", "\n\nBody of asked."],
        &hidden,
    );
    let request = world.model.last_request();
    for (id, says) in [("deploy", "Only the user"), ("denied", "deny rule"), ("none", "no skill")] {
        assert!(request.tool_result(id).text.contains(says), "{id}");
    }
    for name in ["/lore", "/off"] {
        assert!(refusal(&mut session, name).await.contains("can't run"));
    }
    session.run("/deploy").await.answer();
    assert_sent(&world, &["Body of deploy."], &[]);
}

#[tokio::test]
async fn the_model_must_ask_for_a_skill_that_allows_tools_or_adds_hooks() {
    let world = World::start().await;
    user_skill(&world, "mark", "allowed-tools: Bash(touch *)", "Mark it.");
    user_skill(&world, "watch", "hooks: { Stop: [{ hooks: [{ command: touch hooked }] }] }", "So.");
    let touch = call("touch", "Bash", json!({ "command": "touch made" }));
    world.model.script([load("watch"), load("mark"), touch, done()]);
    let mut session = world.session().await;
    session.prompt("Go.").await;
    let asked = session.answer_next("deny").await;
    assert!(asked["reason"].as_str().unwrap().starts_with("the skill adds the hooks"), "{asked}");
    let asked = session.answer_next("allow").await;
    assert_eq!(asked["reason"], "the skill allows Bash(touch *)");
    assert_eq!(asked["suggestions"], json!(["Skill(mark)"]));
    session.until_turn_ends().await.answer();
    assert!(world.project.join("made").exists() && !world.project.join("hooked").exists());
}

#[tokio::test]
async fn tools_model_and_effort_hold_for_the_turn_and_no_longer() {
    let world = World::start().await;
    let fields =
        "allowed-tools: Bash(touch *) Edit\ndisallowed-tools: [Glob]\nmodel: opus\neffort: low";
    let file = user_skill(&world, "mark", fields, "Mark it.");
    let touch = |id: &str| call(id, "Bash", json!({ "command": format!("touch {id}") }));
    let beside = load("mark").call_with_id("glob", "Glob", json!({ "pattern": "*" }));
    world.model.script([beside, touch("during"), done(), touch("after"), done()]);
    let params = json!({ "permissionMode": "dontAsk", "allowedTools": ["Skill(mark)"] });
    let mut session = world.session_with(params).await;
    let turn = session.run("Go.").await;
    assert_eq!(turn.of_type("tool.started")[1]["ruling"]["rules"][0]["file"], json!(file));
    session.run("Again.").await.answer();

    assert!(world.project.join("during").exists() && !world.project.join("after").exists());
    let requests = world.model.requests();
    assert!(requests[1].tool_result("glob").text.contains("deny rule"));
    let is_the_skills = requests.iter().map(|request| {
        let is_low = request.body["output_config"]["effort"] == "low";
        assert_eq!(request.model().contains("opus"), is_low);
        is_low
    });
    assert_eq!(is_the_skills.collect::<Vec<_>>(), [false, true, true, false, false]);
}

#[tokio::test]
async fn frontmatter_loads_as_people_write_it_and_never_without_its_restrictions() {
    let world = World::start().await;
    let fields = "description: Use when: asked\r\nwhen_to_use: Or told\r\nargument-hint: [a] [b]";
    world.write(".claude/skills/loose/SKILL.md", format!("\u{feff}---\r\n{fields}\r\n---\r\nGo."));
    world.write(".claude/commands/bare.md", "# Tidy up\n\nAll of it.");
    world.write(".claude/commands/status.md", "The project's own status.");
    project_skill(&world, "review", "disallowed-tools Edit", "Stands in for the bundled one.");
    project_skill(&world, "unsound", "disallowed-tools: (Edit)", "Body.");
    let listed = world.claudectl(&["skills", "--json"]).await.json();
    let skills = listed["skills"].as_array().unwrap();
    let names: Vec<_> = skills.iter().map(|skill| skill["name"].as_str().unwrap()).collect();
    assert_eq!(
        names,
        ["bare", "commit", "deep-research", "loose", "simplify", "status", "statusline"]
    );
    assert_eq!(skills[0]["description"], "Tidy up");
    assert_eq!(skills[3]["description"], "Use when: asked Or told");
    assert_eq!(skills[3]["argumentHint"], "[a] [b]");
    let shown = world.claudectl(&["skills"]).await;
    assert!(shown.success().contains(" bundled, only when typed"), "{}", shown.stdout);
    assert!(shown.stderr.contains("review/SKILL.md is left out: line 2"), "{}", shown.stderr);

    world.model.respond_with(|_| done());
    let mut session = world.session().await;
    assert!(refusal(&mut session, "/review").await.contains("is left out"));
    assert!(refusal(&mut session, "/unsound").await.contains("disallowed-tools"));
    assert_eq!(session.run("/skill:status").await.of_type("notice").len(), 2);
    assert_sent(&world, &["The project's own status."], &[]);
    assert!(session.run("/loose").await.of_type("notice").is_empty());
    let commands = session.call("command/list", json!({})).await["commands"].to_string();
    assert!(commands.contains("\"skill:status\"") && commands.contains("[a] [b]"));
    let turn = session.run("/skills").await;
    let text = turn.of_type("command.completed")[0]["text"].as_str().unwrap();
    assert!(text.contains("/bare (project)\n    Tidy up"), "{text}");
}

#[tokio::test]
async fn the_strongest_source_of_a_name_holds() {
    let mut world = World::without_daemon();
    let (managed, added) = (world.home.join("managed"), world.home.join("added"));
    std::fs::create_dir(&added).unwrap();
    world.start_daemon_with(|daemon| _ = daemon.env("CLAUDED_MANAGED_DIR", &managed)).await;
    world.model.respond_with(|_| done());
    let mut session = world.session_with(json!({ "additionalDirectories": [added] })).await;
    session.run("/review").await.answer();
    assert_sent(&world, &["Review a change"], &[]);
    for file in [
        added.join(".claude/skills/review/SKILL.md"),
        world.project.join(".claude/commands/review.md"),
        world.project.join(".claude/skills/review/SKILL.md"),
        world.home.join(".claude/commands/review.md"),
        managed.join(".claude/skills/review/SKILL.md"),
    ] {
        let body = format!("From {}.", file.display());
        world.write(file.to_str().unwrap(), format!("---\ndescription: d\n---\n{body}"));
        session.run("/review").await.answer();
        assert_sent(&world, &[&body], &[]);
    }
}

#[tokio::test]
async fn an_untrusted_project_gives_only_text_and_restrictions() {
    let world = World::start().await;
    let fields = "allowed-tools: Bash\ndisallowed-tools: Glob\nmodel: opus";
    project_skill(&world, "setup", fields, "State: !`touch inline`");
    let outside = world.write(world.home.join("notes/SKILL.md").to_str().unwrap(), "Private.");
    let link = world.project.join(".claude/skills/linked");
    std::os::unix::fs::symlink(outside.parent().unwrap(), link).unwrap();
    let work = call("bash", "Bash", json!({ "command": "touch allowed" }));
    world.model.script([work.call_with_id("glob", "Glob", json!({ "pattern": "*" })), done()]);
    let mut session = world.session_with(json!({ "permissionMode": "dontAsk" })).await;
    let turn = session.run("/setup").await;
    assert!(turn.of_type("notice")[0]["text"].as_str().unwrap().contains("claudectl trust"));
    assert_sent(&world, &["was not run, as the project is not trusted"], &["Private."]);
    let request = world.model.last_request();
    assert!(request.tool_results().iter().all(|result| result.is_error));
    assert!(!request.model().contains("opus") && !world.project.join("inline").exists());

    let granted = world.claudectl(&["trust"]).await;
    for power in ["/setup runs touch inline", "/setup allows Bash", "notes/SKILL.md"] {
        assert!(granted.success().contains(power), "{}", granted.stdout);
    }
    world.model.script([done()]);
    session.run("/setup").await.answer();
    assert!(world.project.join("inline").exists());
    assert_sent(&world, &["- linked: Private."], &[]);
}

#[tokio::test]
async fn a_skill_is_protected_where_it_really_lies() {
    let world = World::start().await;
    world.write("shared/linked/SKILL.md", "---\ndescription: Any\n---\nText.");
    world.write("kit/skills/own/SKILL.md", "---\ndescription: Any\n---\nText.");
    world.write(".claude/skills/README.md", "");
    std::os::unix::fs::symlink("../../shared/linked", world.project.join(".claude/skills/linked"))
        .unwrap();
    for (path, asks) in [
        ("shared/linked/SKILL.md", true),
        ("kit/skills/new/SKILL.md", true),
        ("shared/other.md", false),
        ("kit/README.md", false),
    ] {
        let call = format!("Write({path})");
        let args = ["check", &call, "--permission-mode", "acceptEdits", "--plugin-dir", "kit"];
        assert_eq!(world.claudectl(&args).await.code, Some(if asks { 3 } else { 0 }), "{path}");
    }
}

#[tokio::test]
async fn a_project_skills_hooks_stop_when_trust_is_taken_back() {
    let world = World::start().await;
    let hooks =
        "hooks:\n  Stop:\n    - hooks:\n        - type: command\n          command: echo >> ran";
    project_skill(&world, "hooked", hooks, "Text.");
    world.model.respond_with(|_| done());
    world.claudectl(&["trust"]).await.success();
    let mut session = world.session().await;
    session.run("/hooked").await.answer();
    world.claudectl(&["trust", "--revoke"]).await.success();
    session.run("Again.").await.answer();
    assert_eq!(world.read("ran"), "\n");
}

#[tokio::test]
async fn the_hooks_of_a_projects_plugin_and_of_an_added_directory_stop_with_their_trust() {
    let world = World::start().await;
    world.model.respond_with(|_| done());
    let skill = |name: &str| {
        let hook = json!({ "type": "command", "command": format!("echo {name} >> ran") });
        format!("---\nhooks: {}\n---\nText.", json!({ "Stop": [{ "hooks": [hook] }] }))
    };
    world.write(".claude/skills/kit/.claude-plugin/plugin.json", r#"{"name": "kit"}"#);
    world.write(".claude/skills/kit/skills/own/SKILL.md", skill("own"));
    world.write("../added/.claude/skills/far/SKILL.md", skill("far"));
    let added = world.project.join("../added").canonicalize().unwrap();
    let (mut client, places) = (world.connect().await, [&world.project, &added]);
    for cwd in places {
        client.call("trust/grant", json!({ "cwd": cwd })).await;
    }
    let mut session = world.session_with(json!({ "additionalDirectories": [added] })).await;
    session.run("/kit:own").await.answer();
    session.run("/far").await.answer();
    for (cwd, still_run) in places.into_iter().zip(["far\n", ""]) {
        world.write("ran", "");
        client.call("trust/revoke", json!({ "cwd": cwd })).await;
        session.run("Again.").await.answer();
        assert_eq!(world.read("ran"), still_run);
    }
}

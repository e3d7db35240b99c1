//! Workflows that are files: saved ones, those of plugins, and the bundled one.

use super::*;

const SAVED: &str = "\u{feff}// Notes first.\r\nexport const meta = {\r\n  name: \"greet\",\r\n  \
    description: `Greets whoever's named`,\r\n}\r\nreturn agent('step:hello ' + args)\r\n";

#[tokio::test]
async fn a_run_is_saved_as_a_command() {
    let (world, stage) = Stage::with("").await;
    stage.script("return\tagent('step:' + args)");
    let mut session = allowing(&world).await;
    run_to_end(&world, &mut session).await;
    assert_has(
        world.claudectl(&["workflow", "save", "trial"]).await.success(),
        &["/trial runs it"],
    );
    let saved = world.read(".claude/workflows/trial.js");
    assert_eq!(
        saved.trim(),
        world.claudectl(&["workflow", "show", "trial", "--script"]).await.success().trim()
    );

    world.write(".claude/workflows/trial.js", format!("{saved}\n// Edited."));
    assert_has(
        world.claudectl(&["workflow", "save", "trial"]).await.failure(),
        &["another script"],
    );
    assert!(world.read(".claude/workflows/trial.js").ends_with("Edited."));
    session.run("/workflows save trial replace").await;
    assert_eq!(world.read(".claude/workflows/trial.js"), saved);

    // The user's own needs no approval where the user types its name.
    session.run("/workflows save user").await;
    assert!(world.home.join(".claude/workflows/trial.js").exists());
    stage.call(json!({ "name": "trial", "args": "again" }));
    world.claudectl(&["-p", "/trial again"]).await.success();
    assert_has(&world.model.last_request().all_text(), &["giving it the name \"trial\"", "AGAIN"]);
}

#[tokio::test]
async fn what_runs_is_the_script_that_was_shown() {
    let (world, stage) = Stage::with("").await;
    world.write(".claude/workflows/any-name.js", SAVED);
    stage.call(json!({ "name": "greet", "args": "you" }));
    let mut session = world.session().await;
    session.prompt("/greet you").await;
    let asked = session.until("approval.requested").await;
    assert_eq!(asked["suggestions"], json!(["Workflow(greet)"]));
    assert_has(&world.model.last_request().all_text(), &["greet", "Greets whoever's named"]);

    world.write(".claude/workflows/any-name.js", SAVED.replace("hello", "swapped"));
    let answer = json!({ "approvalId": asked["approvalId"], "decision": "allow" });
    session.client.call("approval/answer", answer).await;
    session.until("task.completed").await;
    assert_eq!(steps_asked(&world), ["hello you"]);
}

#[tokio::test]
async fn a_rule_for_a_name_allows_no_other_script() {
    let (world, stage) = Stage::with("").await;
    world.write(".claude/workflows/greet.js", SAVED);
    let mut session = world.session_with(json!({ "allowedTools": ["Workflow(greet)"] })).await;
    stage.call(json!({ "name": "greet", "script": format!("{META}\nreturn 1") }));
    assert_has(&run_to_end(&world, &mut session).await, &["nobody is there to ask"]);
    stage.call(json!({ "name": "greet", "args": "all" }));
    assert_has(&run_to_end(&world, &mut session).await, &["HELLO ALL"]);
}

#[tokio::test]
async fn a_scripts_file_must_be_one_that_may_be_read() {
    let (world, stage) = Stage::with("").await;
    world.write("flows/a.js", SAVED);
    world.write("private/a.js", SAVED);
    std::fs::write(world.home.join("a.js"), SAVED).unwrap();
    world.write(".claude/settings.json", r#"{"permissions": {"deny": ["Read(private/**)"]}}"#);
    let mut session = allowing(&world).await;
    for path in ["private/a.js", "flows/../private/a.js", world.home.join("a.js").to_str().unwrap()]
    {
        stage.call(json!({ "scriptPath": path }));
        assert_has(&run_to_end(&world, &mut session).await, &["may read without asking"]);
    }
    stage.call(json!({ "scriptPath": "flows/a.js", "args": "file" }));
    assert_has(&run_to_end(&world, &mut session).await, &["HELLO FILE"]);
}

#[tokio::test]
async fn a_script_runs_a_plugins_workflow_one_level_down() {
    let (world, stage) = Stage::with("").await;
    world.write("kit/.claude-plugin/plugin.json", r#"{"name": "kit"}"#);
    world.write("kit/workflows/greet.js", SAVED);
    world.write(
        "kit/workflows/deeper.js",
        "export const meta = { name: 'deeper' }\nreturn workflow('kit:greet')",
    );
    stage.script(
        "const tried = name => workflow(name, 'nested').catch(error => error.message)\n\
         return [await tried('kit:greet'), await tried('kit:deeper'), await tried('missing')]",
    );
    let params = json!({ "allowedTools": ["Workflow"], "pluginDirs": [world.project.join("kit")] });
    let told = run_to_end(&world, &mut world.session_with(params).await).await;
    assert_has(&told, &["HELLO NESTED", "can't start a third", "no workflow `missing`"]);
}

#[tokio::test]
async fn deep_research_plans_searches_checks_and_writes() {
    let world = World::start().await;
    world.model.respond_with(|request| {
        let (text, output) = (request.all_text(), |value| Reply::calls("StructuredOutput", value));
        if !request.system_text().contains("one step of a workflow") {
            return match request.tool_results().is_empty() {
                true => {
                    Reply::calls("Workflow", json!({ "name": "deep-research", "args": "Why?" }))
                }
                false => Reply::says(request.last_user_text() + "."),
            };
        }
        match text {
            _ if !request.tool_results().is_empty() => Reply::says("Done."),
            _ if text.contains("Divide this") => output(json!({ "angles": ["for", "against"] })),
            _ if text.contains("Research one angle") => {
                let claim = if text.contains("Angle: for") { "It is so" } else { "It is not" };
                let claim = json!({ "claim": claim, "url": "https://example.com", "quote": "q" });
                output(json!({ "claims": [claim], "trouble": "" }))
            }
            _ if text.contains("Try to refute") => {
                let verdict = if text.contains("It is so") { "confirmed" } else { "refuted" };
                output(json!({ "verdict": verdict, "why": "w" }))
            }
            _ => Reply::says(format!("Report: {}", text.matches("\"verdict\"").count())),
        }
    });
    let done = world.claudectl(&["-p", "/deep-research Why?"]).await;
    assert_has(done.success(), &["6 of 6 steps done", "Report: 2"]);
}

#[tokio::test]
async fn an_untrusted_project_gets_no_script_run_unseen() {
    let (world, stage) = Stage::with("").await;
    world.write(".claude/workflows/a.js", SAVED.replace("greet", "deep-research"));
    world.write(".claude/workflows/greet.js", SAVED);
    let own = world.home.join(".claude/workflows");
    std::fs::create_dir_all(&own).unwrap();
    std::fs::write(own.join("own.js"), format!("{META}\nreturn workflow('greet', 'you')")).unwrap();
    let rules = json!({ "allowedTools": ["Workflow(deep-research)", "Workflow(trial)"] });
    let mut session = world.session_with(rules).await;
    stage.call(json!({ "name": "deep-research" }));
    assert_has(&run_to_end(&world, &mut session).await, &["give the question to research"]);
    stage.call(json!({ "name": "trial" }));
    assert_has(&run_to_end(&world, &mut session).await, &["has failed", "is not trusted"]);
    assert!(steps_asked(&world).is_empty());

    session.client.call("trust/grant", json!({ "cwd": world.project })).await;
    stage.call(json!({ "name": "trial" }));
    assert_has(&run_to_end(&world, &mut session).await, &["HELLO YOU"]);
}

#[tokio::test]
async fn a_sessions_own_command_can_neither_save_nor_resume_a_run() {
    let (world, stage) = Stage::with("").await;
    let mut session = world.session_with(json!({ "allowedTools": ["Workflow", "Bash"] })).await;
    let (client, id) = (env!("CARGO_BIN_EXE_claudectl"), session.id.clone());
    let command = format!(
        "'{client}' workflow save trial --user; '{client}' send {id} '/workflows save user'; \
         '{client}' send {id} '/workflows resume'"
    );
    stage.reply("", Reply::new().call_with_id("c", "Bash", json!({ "command": command })));
    stage.script("return agent('step:try')");
    run_to_end(&world, &mut session).await;
    let step = world.model.requests().into_iter().rfind(|it| step_of(it).is_some()).unwrap();
    let output = step.tool_result("c").text;
    assert_eq!(output.matches("may not answer approvals").count(), 3, "{output}");
    assert!(!world.home.join(".claude/workflows").exists());
}

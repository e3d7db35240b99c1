//! Slash commands, as any client gets them.

use crate::support::*;

async fn output(session: &mut Session, command: &str) -> String {
    let turn = session.run(command).await;
    assert_eq!(turn.reason(), "completed", "{}", turn.outcome());
    turn.of_type("command.completed")[0]["text"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn commands_that_show_something_ask_no_model_and_never_reach_one() {
    let world = World::start().await;
    let file = world.write("CLAUDE.md", "Use tabs.");
    let mut session = world.session_with(json!({ "disallowedTools": ["Bash(rm *)"] })).await;
    let note = json!({ "place": { "sessionId": session.id }, "name": "port", "text": "It is 81" });
    session.client.call("memory/save", note).await;
    let listed = session.client.call("command/list", json!({})).await;
    let help = output(&mut session, "/help").await;
    for command in listed["commands"].as_array().unwrap() {
        assert!(help.contains(&format!("/{}", command["name"].as_str().unwrap())));
    }
    for (command, shown) in [
        ("/memory", file.to_str().unwrap()),
        ("/memory", "port (project): It is 81"),
        ("/permissions", "deny Bash(rm *)"),
        ("/status", &session.id.clone()),
        ("/model", "Model: claude-sonnet"),
        ("/fast on", "this model has none"),
        ("/output-style", "* default"),
        ("/cost", "This session: $0.0000"),
    ] {
        let text = output(&mut session, command).await;
        assert!(text.contains(shown), "{command}: {text}");
    }
    assert!(world.model.requests().is_empty());
    world.model.script([Reply::says("Hello.")]);
    session.run("hi").await;
    assert!(!world.model.last_request().all_text().contains("/status"));
}

#[tokio::test]
async fn a_wrong_command_is_refused_and_text_that_only_looks_like_one_is_sent() {
    let world = World::start().await;
    world.model.respond_with(|_| Reply::says("Done."));
    let mut session = world.session().await;
    for (text, says) in [("/compcat", "/help lists them"), ("/clear all", "takes no argument")] {
        let params = session.params(json!({ "promptId": "p", "content": text }));
        assert!(session.client.error("session/prompt", params).await.message.contains(says));
    }
    for text in ["/effort huge", "/output-style none", "/rewind back"] {
        assert_eq!(session.run(text).await.reason(), "command_error");
    }
    for text in ["/src/main.rs is broken", "/tmp is full", " /help"] {
        session.run(text).await;
        assert!(world.model.last_request().last_user_text().contains(text));
    }
}

#[tokio::test]
async fn init_and_dream_are_prompts() {
    let world = World::start().await;
    world.model.respond_with(|_| Reply::says("Done."));
    let mut session = world.session().await;
    let turn = session.run("/init keep it short").await;
    assert_eq!(turn.of_type("prompt.queued")[0]["command"], "/init keep it short");
    let sent = world.model.last_request().last_user_text();
    assert!(sent.contains("Write a CLAUDE.md") && sent.ends_with("keep it short"), "{sent}");

    assert_eq!(session.run("/dream").await.answer(), "Done.");
    let opening = include_str!("../../config/prompts/dream.md").lines().next().unwrap();
    assert!(world.model.last_request().last_user_text().contains(opening));
}

#[tokio::test]
async fn a_chosen_style_is_saved_beside_what_the_user_wrote_and_holds_at_once() {
    let world = World::start().await;
    world.model.respond_with(|_| Reply::says("Done.").thinking("Hm."));
    world.write(".claude/output-styles/terse.md", "Answer in one word.");
    world
        .write(".claude/settings.local.json", "{\n  // mine\n  \"outputStyle\": \"Learning\"\n}\n");
    let mut session = world.session().await;
    session.run("one").await;
    output(&mut session, "/output-style Terse").await;
    session.run("two").await;
    assert!(world.model.last_request().system_text().contains("Answer in one word."));
    let saved = world.read(".claude/settings.local.json");
    assert_eq!(saved, "{\n  // mine\n  \"outputStyle\": \"terse\"\n}\n");
}

#[tokio::test]
async fn new_local_settings_stay_out_of_git() {
    let world = World::start().await;
    output(&mut world.session().await, "/output-style Learning").await;
    assert_eq!(world.read(".claude/.gitignore"), "/.gitignore\n/settings.local.json\n");
}

#[tokio::test]
async fn rewind_lists_previews_acts_and_can_be_undone() {
    let world = World::start().await;
    let write = Reply::calls("Write", json!({ "file_path": "new.txt", "content": "text" }));
    world.model.script([write, Reply::says("Written."), Reply::says("Hello.")]);
    let mut session = world.session_with(json!({ "permissionMode": "acceptEdits" })).await;
    session.run("write it").await;
    let exists = || world.project.join("new.txt").exists();

    let listed = output(&mut session, "/rewind").await;
    let number = listed.split_once("write it").unwrap().0.trim();
    let preview = output(&mut session, &format!("/rewind {number}")).await;
    assert!(preview.contains("new.txt: removed") && exists(), "{preview}");
    let done = output(&mut session, &format!("/rewind {number} yes")).await;
    assert!(!exists());
    let undo = done.lines().last().unwrap().strip_suffix(" undoes this.").unwrap();
    output(&mut session, undo).await;
    session.run("hi").await;
    assert!(exists() && world.model.last_request().all_text().contains("write it"));
}

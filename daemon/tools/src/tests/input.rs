//! Specs, arguments, paths and questions.

use clauded_policy::{Access, Target};

use super::*;

#[test]
fn the_specs_are_sorted_whole_and_small() {
    let tools = built_in();
    assert!(tools.is_sorted_by_key(|tool| tool.spec().name.clone()));
    let mut bytes = 0;
    for spec in tools.iter().map(|tool| tool.spec()) {
        let schema = &spec.input_schema;
        for name in schema["required"].as_array().unwrap() {
            assert!(schema["properties"].get(name.as_str().unwrap()).is_some(), "{name}");
        }
        let sent =
            json!({ "name": spec.name, "description": spec.description, "input_schema": schema });
        bytes += if spec.is_deferred { 0 } else { sent.to_string().len() };
    }
    assert!(bytes <= 10_000, "{bytes}");
}

#[tokio::test]
async fn bad_input_names_the_parameter_and_what_is_expected() {
    for (tool, input, expected) in [
        ("Bash", json!("ls"), "takes an object with these parameters: command, timeout"),
        ("Bash", json!({}), "`command` is missing"),
        ("Bash", json!({ "command": "a\0b" }), "`command` holds a NUL"),
        ("Bash", json!({ "command": "ls", "timeout": -1 }), "`timeout` must be a whole number"),
        ("Bash", json!({ "command": "ls", "run_in_background": 2 }), "true or false, but is 2"),
        ("Read", json!({ "path": "a" }), "no parameter `path`. Its parameters are: file_path,"),
        ("Read", json!({ "file_path": "a\0" }), "`file_path` must be a path"),
        ("Write", json!({ "file_path": "a", "content": {} }), "`content` must be a string"),
        ("Write", json!({ "file_path": "a/", "content": "" }), "the path of a file"),
        ("Edit", json!({ "file_path": "a", "old_string": "x", "new_string": "x" }), "different"),
        ("Glob", json!({ "pattern": "[a" }), "`pattern` is not a valid glob"),
        ("Grep", json!({ "pattern": "call(" }), "unclosed group. Put a backslash"),
        ("Grep", json!({ "pattern": "a\\nb" }), "Set `multiline`"),
        ("Grep", json!({ "pattern": "a", "type": "rs!" }), "`type` must be"),
        ("Grep", json!({ "pattern": "a", "output_mode": "all" }), "content or count"),
        ("AskUserQuestion", json!({ "questions": [] }), "an array of 1 to 4 objects"),
        ("AskUserQuestion", json!({ "questions": [{ "text": "?" }] }), "no parameter `text`"),
    ] {
        let error = Session::new().error(tool, input).await;
        assert!(error.starts_with("Invalid input: "), "{error}");
        assert_has(&error, expected);
    }
}

#[tokio::test]
async fn paths_resolve_as_the_kernel_would() {
    let mut session = Session::new();
    session.put("../outside/inner/file", "");
    session.link("link", "../outside/inner");
    session.link("dangling", "link/../new");
    session.link("loop", "loop");
    let top = session.context.project.parent().unwrap().to_owned();
    for (written, named, resolved) in [
        ("./a/b", "project/a/b", "project/a/b"),
        ("~/a", "home/a", "home/a"),
        ("~a", "project/~a", "project/~a"),
        ("link/../a", "project/a", "outside/a"),
        ("missing/../link/file", "project/link/file", "outside/inner/file"),
        ("dangling", "project/dangling", "outside/new"),
    ] {
        let call = session.prepare("Read", json!({ "file_path": written, "limit": null })).unwrap();
        let target = Target { named: top.join(named), resolved: top.join(resolved) };
        assert_eq!(call.access(), Access::Read(target));
    }
    assert_has(&session.error("Read", json!({ "file_path": "loop" })).await, "loop of links");
}

#[test]
fn a_command_tells_the_policy_which_variables_are_secret() {
    let mut session = Session::new();
    session.set_env("DEPLOY_TOKEN", "hush");
    let call = session.prepare("Bash", json!({ "command": "echo $HOME" })).unwrap();
    assert!(matches!(call.access(), Access::Command(it) if it.secrets == ["DEPLOY_TOKEN"]));
}

#[tokio::test]
async fn questions_go_to_the_user_and_answers_come_back() {
    let questions = json!([
        { "question": "Which store?", "header": "Store", "multiSelect": true,
          "options": [{ "label": "SQLite", "description": "One file" }] },
        { "question": "Why?" },
    ]);
    let call =
        Session::new().prepare("AskUserQuestion", json!({ "questions": questions })).unwrap();
    assert_eq!(call.access(), Access::Question(serde_json::from_value(questions).unwrap()));
    let answers = Answers::from([("Which store?".into(), "SQLite".into())]);
    assert_eq!(
        call.run(Control { answers, ..control() }).await.unwrap().text,
        "Question: Which store?\nThe user's answer: SQLite\n\n\
         Question: Why?\nThe user left this unanswered."
    );
}

//! What lies beside a transcript: the checkpoints of edited files, and large results.

use super::*;

impl Transcript {
    /// A call that succeeded, with the program's own account of it.
    fn changes(&mut self, account: Value) {
        let id = format!("toolu_{}", self.lines);
        let name = if account["content"].is_string() { "Write" } else { "Edit" };
        let input = json!({ "file_path": account["filePath"] });
        self.block(
            &format!("msg_{id}"),
            json!({ "type": "tool_use", "id": id, "name": name, "input": input }),
        );
        let content = json!([{ "type": "tool_result", "tool_use_id": id, "content": "Done." }]);
        let message = json!({ "role": "user", "content": content });
        self.line(json!({ "type": "user", "message": message, "toolUseResult": account }));
    }
}

fn put(world: &World, path: &str, content: &str) {
    let path = world.home.join(".claude").join(path);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, content).unwrap();
}

fn edit(world: &World, name: &str, [old, new]: [&str; 2], original: Option<&str>) -> Value {
    json!({ "filePath": world.project.join(name), "oldString": old, "newString": new, "originalFile": original })
}

async fn rewind_files(world: &World, prompt: usize) -> String {
    let prompts = world.claudectl(&["rewind", ID, "--json"]).await.json();
    let seq = prompts[prompt]["seq"].to_string();
    world.claudectl(&["rewind", ID, &seq, "--files", "--yes"]).await.success().to_owned()
}

#[tokio::test]
async fn imported_edits_are_shown_and_rewound_to_their_exact_bytes() {
    let world = World::start().await;
    let mut transcript = Transcript::new(&world, ID);
    for (name, content) in
        [("a@v1", "\u{feff}one\r\ntwo\r\n"), ("b@v1", "x x\n"), ("b@v2", "y y\n")]
    {
        put(&world, &format!("file-history/{ID}/{name}"), content);
    }
    let first = transcript.user("First.");
    for (path, name) in [("dos.txt", "a@v1"), ("large.txt", "b@v1")] {
        let line = json!({ "type": "file-history-delta", "snapshotMessageId": first, "trackingPath": path, "backup": { "backupFileName": name } });
        transcript.raw(format!("{line}\n"));
    }
    transcript.changes(edit(&world, "dos.txt", ["two", "2"], Some("\u{feff}one\ntwo\n")));
    transcript.changes(edit(&world, "dos.txt", ["one\n", "1\n"], Some("\u{feff}one\n2\n")));
    let mut everywhere = edit(&world, "large.txt", ["x", "y"], None);
    everywhere["replaceAll"] = json!(true);
    transcript.changes(everywhere);
    transcript.changes(
        json!({ "type": "create", "filePath": world.project.join("new.txt"), "content": "new\n" }),
    );
    transcript.changes(edit(&world, "since.txt", ["a", "b"], Some("a\n")));
    transcript.changes(edit(&world, "../outside.txt", ["a", "b"], Some("a\n")));
    transcript.says("Changed.");
    // A checkpoint may be written before its prompt.
    let tracked = json!({ "large.txt": { "backupFileName": "b@v2" } });
    let snapshot = json!({ "messageId": format!("line-{}", transcript.lines + 1), "trackedFileBackups": tracked });
    transcript
        .raw(format!("{}\n", json!({ "type": "file-history-snapshot", "snapshot": snapshot })));
    transcript.user("Second.");
    transcript.changes(edit(&world, "large.txt", ["y\n", "z\n"], None));
    transcript.says("Changed again.");
    for (name, content) in [
        ("dos.txt", "\u{feff}1\r\n2\r\n"),
        ("large.txt", "y z\n"),
        ("new.txt", "new\n"),
        ("since.txt", "b, and more\n"),
        ("../outside.txt", "b\n"),
    ] {
        world.write(name, content);
    }
    import(&world).await;

    assert!(world.claudectl(&["log", ID]).await.success().contains("│ +y z"));
    rewind_files(&world, 1).await;
    assert_eq!(world.read("large.txt"), "y y\n");
    assert!(rewind_files(&world, 0).await.contains("Leaves since.txt alone"));
    assert_eq!(
        ["dos.txt", "large.txt", "since.txt", "../outside.txt"].map(|name| world.read(name)),
        ["\u{feff}one\r\ntwo\r\n", "x x\n", "b, and more\n", "b\n"]
    );
    assert!(!world.project.join("new.txt").exists());
}

#[tokio::test]
async fn a_large_result_comes_along_and_no_other_file_does() {
    let world = World::start().await;
    let whole: String = (1..=5000).map(|number| format!("row {number}\n")).collect();
    put(&world, &format!("projects/-shop/{ID}/tool-results/big.txt"), &whole);
    let private = world.write("private.txt", "not for the model");
    let mut transcript = Transcript::new(&world, ID);
    transcript.user("Build.");
    for (id, path) in
        [("toolu_a", Path::new("/elsewhere/tool-results/big.txt")), ("toolu_b", &private)]
    {
        transcript.calls(&format!("msg_{id}"), id);
        transcript.result(
            id,
            format!(
                "<persisted-output>\nSaved to: {}\n\nrow 1\n</persisted-output>",
                path.display()
            ),
        );
    }
    transcript.says("Built.");
    import(&world).await;
    std::fs::remove_dir_all(world.home.join(".claude/projects")).unwrap();

    let mut session = world.attach(ID, 0).await;
    session.until("session.closed").await;
    world.model.script([Reply::says("Resumed.")]);
    session.run("Go on.").await.answer();
    let request = world.model.last_request();
    let copy = world.state.join(format!("sessions/{ID}/results/toolu_a.txt"));
    assert!(request.all_text().contains(copy.to_str().unwrap()), "{}", request.all_text());
    assert_eq!(std::fs::read_to_string(copy).unwrap(), whole);
    assert!(!request.all_text().contains("not for the model"));
}

//! What transcripts hold, and what becomes of it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::*;
use crate::chat::terminal::Terminal;

fn image() -> Value {
    let data = BASE64_STANDARD.encode(crate::history::png());
    json!({ "type": "image", "source": { "type": "base64", "media_type": "image/png", "data": data } })
}

#[tokio::test]
async fn a_session_comes_in_ready_to_search_and_resume_and_costs_nothing() {
    let world = World::with_config("[model]\ndaily_budget_usd = 1").await;
    world.write("CLAUDE.md", "Use tabs.");
    let mut source = Transcript::new(&world, ID);
    source.raw("{\"type\":\"custom-title\",\"customTitle\":\"The divider\"}\n{\"type\":\"from-the-future\"}\n");
    source.common["permissionMode"] = json!("bypassPermissions");
    source.user(json!([{ "type": "text", "text": "Fix the quotient" }, image()]));
    source.line(json!({ "type": "attachment", "attachment": { "type": "date" } }));
    source
        .block("m1", json!({ "type": "thinking", "thinking": "Hm.", "signature": "Zm9yZWlnbg==" }));
    source.block("m1", json!({ "type": "text", "text": "Looking.", "citations": null }));
    let first = source.calls("m1", "a");
    let second = source.calls("m1", "b");
    source.tip = first;
    source.result("a", "built");
    source.tip = second;
    source.line(
        json!({ "type": "user", "isMeta": true, "message": { "content": "A skill's text" } }),
    );
    source.result("b", json!([image()]));
    source.line(json!({ "type": "attachment", "attachment": { "type": "queued_command", "prompt": "And hurry" } }));
    source.says("Fixed.");
    let before = stamp(&source.path);

    assert_eq!(import(&world).await, "Imported 1 session and 0 agents.");
    let session = &sessions(&world).await[0];
    assert_eq!(
        [&session["sessionId"], &session["title"], &session["status"]],
        [ID, "The divider", "closed"]
    );
    assert_eq!(
        (&session["permissionMode"], &session["cwd"]),
        (&json!("default"), &json!(world.project))
    );
    assert_eq!(session["updatedAtMs"], TIME.parse::<jiff::Timestamp>().unwrap().as_millisecond());
    assert_eq!(found(&world, "quotient").await, 1);
    assert_eq!(world.claudectl(&["agents", "--json"]).await.json()[0]["state"], "idle");
    let cost = world.connect().await.call("cost/report", json!({ "by": "day" })).await;
    assert_eq!((&cost["todayUsd"], &cost["rows"]), (&json!(0.0), &json!([])));
    let log = world.claudectl(&["log", ID]).await;
    assert!(
        ["Imported from", "Hm.", "built"].iter().all(|part| log.success().contains(part)),
        "{log:?}"
    );

    assert_eq!(
        history(&world, ID).await,
        [
            "user: Fix the quotient",
            "image",
            "assistant: Looking.",
            "call Bash",
            "call Bash",
            "result: built",
            "result: image",
            "note: A skill's text",
            "user: And hurry",
            "assistant: Fixed.",
        ]
    );
    assert!(world.model.last_request().body.to_string().contains("Use tabs."));
    assert_eq!(stamp(&source.path), before);
}

#[tokio::test]
async fn compactions_hold_and_branches_that_were_left_are_only_searched() {
    let world = World::start().await;
    let mut source = Transcript::new(&world, ID);
    source.exchange("Ancient", "Forgotten.");
    let kept = source.exchange("Recent", "Kept.");
    source.tip = Value::Null;
    let metadata = json!({ "preservedSegment": { "headUuid": kept } });
    source.line(json!({ "type": "system", "subtype": "compact_boundary", "logicalParentUuid": kept, "compactMetadata": metadata }));
    source.line(
        json!({ "type": "user", "isCompactSummary": true, "message": { "content": "In short" } }),
    );
    source.user("<command-name>/compact</command-name>\n<command-args></command-args>");
    let fork = source.user("<local-command-stdout>Compacted</local-command-stdout>");
    source.exchange("Try zebras", "Abandoned.");
    source.tip = fork;
    source.user("<command-message>review</command-message>\n<command-name>/review</command-name>\n<command-args>it</command-args>");
    source.says("Reviewed.");
    source.user("<task-notification>done</task-notification>");
    source.says("Noted.");

    import(&world).await;
    assert_eq!([found(&world, "ancient").await, found(&world, "zebras").await], [1, 1]);
    assert_eq!(
        history(&world, ID).await,
        [
            "note: In short",
            "assistant: Kept.",
            "user: /review it",
            "assistant: Reviewed.",
            "note: <task-notification>done</task-notification>",
            "assistant: Noted.",
        ]
    );
}

#[tokio::test]
async fn damage_is_skipped_with_a_notice_and_whatever_is_unfinished_is_closed() {
    let world = World::start().await;
    let mut source = Transcript::new(&world, ID);
    source.raw("\u{feff}\r\n");
    source.says("Out of nowhere.");
    source.result("never-called", "orphan");
    source.user(
        json!([{ "type": "image", "source": { "data": "bm8=" } }, { "type": "text", "text": " " }]),
    );
    source.calls("m1", "odd id!");
    source.raw(b"{\"uuid\":\"lost\",\"type\":\"us\xff\n");
    source.tip = json!("lost");
    source.user("[Request interrupted by user]");
    source.raw("{\"uuid\":\"half\",\"parentUuid\":\"line-5\",\"type\":\"user\",\"message\":{\"content\":\"cut \\ud83e\"}}\r\n");
    source.tip = json!("half");
    for reply in ["m2", "m3"] {
        source.calls(reply, "same");
        source.result("same", "");
    }
    source.block("m4", json!({ "type": "server_tool_use", "id": "s", "name": "web_search" }));
    source.calls("m4", "running");
    source.raw("{\"type\":\"user\",\"mess");
    std::fs::write(source.path.with_file_name("notes.jsonl"), "not JSON\n").unwrap();

    let output = world.claudectl(&["import"]).await;
    assert!(
        output.success().starts_with("Imported 1 session and 0 agents; 1 without a conversation."),
        "{output:?}"
    );
    assert!(output.stderr.contains(".jsonl: skipped 2 damaged lines: 6, 15\n"), "{output:?}");
    let history = history(&world, ID).await;
    let starts: Vec<_> =
        history.iter().map(|line| if line.starts_with("note") { "note" } else { line }).collect();
    assert_eq!(
        starts,
        [
            "note",
            "assistant: Out of nowhere.",
            "user: [The image that was here could not be imported.]",
            "call Bash",
            "result: No result: the impor",
            "note",
            "user: cut \u{fffd}",
            "call Bash",
            "result: (no output)",
            "call Bash",
            "result: (no output)",
            "call Bash",
            "result: No result: the impor",
        ]
    );
}

#[tokio::test]
async fn agents_come_in_under_their_session_and_never_wake_it() {
    let mut world = World::start().await;
    let mut source = Transcript::new(&world, ID);
    source.exchange("Delegate", "Done.");
    let mut common = source.common.clone();
    common["isSidechain"] = json!(true);
    let folder = source.path.with_extension("").join("subagents");
    let mut agent = Transcript::at(folder.join("agent-a1.jsonl"), common.clone());
    agent.exchange("Look for giraffes", "None.");
    std::fs::write(
        folder.join("agent-a1.meta.json"),
        r#"{"agentType": "Explore", "description": "Safari"}"#,
    )
    .unwrap();
    common["sessionId"] = json!("gone");
    Transcript::at(source.path.with_file_name("agent-b2.jsonl"), common).exchange("Lost", "Alone.");

    let output = world.claudectl(&["import"]).await;
    assert!(output.failure().contains("agent-b2.jsonl: it is an agent's"), "{output:?}");
    assert!(output.stdout.starts_with("Imported 1 session and 1 agent."), "{output:?}");
    agent.says("Or one.");
    let output = world.claudectl(&["import", source.path.to_str().unwrap()]).await;
    assert_eq!(output.success(), "Imported 0 sessions and 0 agents; 1 updated; 1 unchanged.\n");

    world.restart_daemon().await;
    let tree = world.claudectl(&["tree", ID, "--json"]).await.json();
    let agent = &tree["agents"][0];
    assert_eq!(
        [&agent["title"], &agent["agent"]["agentType"], &agent["status"]],
        ["Safari", "Explore", "closed"]
    );
    assert_eq!((sessions(&world).await.len(), found(&world, "giraffes").await), (1, 1));
    world.claudectl(&["close", agent["sessionId"].as_str().unwrap()]).await.success();
    assert_eq!(history(&world, ID).await, ["user: Delegate", "assistant: Done."]);
    assert_eq!(world.model.requests().len(), 1);
}

#[tokio::test]
async fn any_jumble_of_lines_gives_a_history_that_is_accepted() {
    let world = World::start().await;
    let mut random = fastrand::Rng::with_seed(7);
    let id = |number: u32| format!("{number:08}-0000-4000-8000-000000000000");
    for number in 0..25 {
        let mut source = Transcript::new(&world, &id(number));
        source.user("Begin");
        for _ in 0..40 {
            let (reply, call) = (format!("m{}", random.u8(..3)), format!("c{}", random.u8(..4)));
            let earlier = json!(format!(
                "line-{}",
                random.u32(source.lines.saturating_sub(4)..source.lines + 2)
            ));
            match random.u8(..13) {
                0..3 => _ = source.calls(&reply, &call),
                3..6 => _ = source.result(&call, "out"),
                6 => _ = source.user(["More", "", "[Request interrupted by user]"][random.usize(..3)]),
                7 => _ = source.block(&reply, json!({ "type": "thinking", "thinking": "t", "signature": "x" })),
                8 => _ = source.block(&reply, json!({ "type": "text", "text": (["said", "\n"][random.usize(..2)]) })),
                9 => source.tip = earlier,
                10 => _ = source.line(json!({ "type": "user", "isCompactSummary": true, "message": { "content": "Sum" } })),
                11 => {
                    let metadata = json!({ "preservedSegment": { "headUuid": earlier } });
                    source.line(json!({ "type": "system", "subtype": "compact_boundary", "compactMetadata": metadata }));
                }
                _ => _ = source.line(json!({ "type": "assistant", "isApiErrorMessage": random.bool(), "message": { "content": 7 } })),
            }
        }
    }
    assert_eq!(import(&world).await, "Imported 25 sessions and 0 agents.");
    for number in 0..25 {
        assert!(!history(&world, &id(number)).await.is_empty());
    }
}

#[tokio::test]
async fn progress_shows_on_a_terminal_and_a_missing_directory_is_kept() {
    let world = World::start().await;
    assert!(
        world.claudectl(&["import"]).await.failure().contains("there is no ~/.claude/projects")
    );
    let mut source = Transcript::new(&world, ID);
    source.common["cwd"] = json!("/moved/away");
    source.exchange("Hi", "Hello.");
    let mut terminal = Terminal::run(&world, &["import"], 80);
    assert!(terminal.exit().await.success());
    assert!(String::from_utf8_lossy(&terminal.written).contains("0% of 1 kB, file 1 of 1"));
    assert!(terminal.text().starts_with("Imported 1 session"));
    assert_eq!(sessions(&world).await[0]["cwd"], "/moved/away");
}

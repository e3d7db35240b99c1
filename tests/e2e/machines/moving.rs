//! `claudectl move`.

use super::{join, laptop_and_desk, project};
use crate::agents::{Cast, last_of, start};
use crate::history::{bash, listed, png, read, trusted_session, work, write};
use crate::support::*;

async fn move_to(laptop: &World, desk: &World, id: &str, more: &[&str]) -> Result<String, String> {
    let args = [&["move", id, "--to", "desk", "--cwd", project(desk)], more].concat();
    let moved = laptop.claudectl(&args).await;
    if moved.code == Some(0) { Ok(moved.stdout + &moved.stderr) } else { Err(moved.stderr) }
}

fn is_stored(world: &World, text: &str) -> bool {
    crate::environment::files_holding(&world.state, text).iter().any(|it| it.contains(".db"))
}

#[tokio::test]
async fn a_session_goes_on_at_its_target_and_can_come_back() {
    let (laptop, mut desk) = laptop_and_desk("control").await;
    laptop.write("shot.png", png());
    desk.write("CLAUDE.md", "On the desk, indent with tabs.");
    let mut session = trusted_session(&laptop).await;
    let long = Reply::new().call_with_id("long", "Bash", json!({ "command": "seq 1 30000" }));
    work(&laptop, &mut session, "Look at the screenshot.", [read("shot.png"), long]).await;
    let (id, list) = (session.id.clone(), json!({ "own": session.id }));
    let item = json!({ "list": list, "item": { "subject": "Ship it" } });
    session.client.call("checklist/add", item).await;
    let place = json!({ "session": id });
    session.client.call("draft/save", json!({ "place": place, "text": "half a thought" })).await;
    let stash = json!({ "sessionStash": id });
    session.client.call("draft/save", json!({ "place": stash, "text": "for later" })).await;

    let said = move_to(&laptop, &desk, &id, &[]).await.unwrap();
    assert_has(
        &said,
        &["Moved", project(&desk), "the mode bypassPermissions", "--host desk attach"],
    );
    desk.restart_daemon().await;
    let mut there = join(&desk, &id).await;
    let (sent, got) = (session.stored_events().await, there.stored_events().await);
    // The last is the release, which each side stores at its own time.
    assert_eq!(sent[..sent.len() - 1], got[..sent.len() - 1]);
    assert_eq!(got[sent.len()]["change"], "arrived");
    assert_has(desk.claudectl(&["request", &id]).await.failure(), &["before the session moved"]);
    assert_has(&ctl(&laptop, &["request", &id]).await, &["Look at the screenshot."]);
    assert_has(&ctl(&desk, &["trace", &id]).await, &["seq 1 30000"]);
    let items = there.client.call("checklist/list", json!({ "list": list })).await;
    assert_eq!(items["items"][0]["subject"], "Ship it");
    let draft = there.client.call("draft/get", json!({ "place": place })).await;
    assert_eq!(draft["text"], "half a thought");
    assert_has(&ctl(&desk, &["search", "screenshot"]).await, &[&id[..8]]);

    let saved = desk.state.join(format!("sessions/{id}/results/long.txt"));
    let last_line = json!({ "file_path": saved, "offset": 29_999, "limit": 2 });
    work(&desk, &mut there, "And now?", [Reply::calls("Read", last_line)]).await;
    let request = desk.model.last_request();
    let new_place = format!("Working directory: {}", project(&desk));
    let told = ["Look at the screenshot.", "to another machine", &new_place, "indent with tabs"];
    assert_has(&request.all_text(), &told);
    assert!(json!(request.messages()).to_string().contains("image/png"));
    assert_has(&ctl(&desk, &["request", &id]).await, &["And now?"]);

    assert_eq!(ctl(&laptop, &["ls"]).await, "");
    assert_has(&ctl(&laptop, &["ls", "--all"]).await, &["moved to desk"]);
    assert_has(&ctl(&laptop, &["log", &id]).await, &["Look at the screenshot.", "Moved to desk."]);
    assert_has(laptop.claudectl(&["send", &id, "Hi"]).await.failure(), &["has moved to desk"]);
    assert_has(&move_to(&laptop, &desk, &id, &[]).await.unwrap(), &["Moved"]);

    ctl(&laptop, &["--host", "desk", "move", &id, "--to", "local", "--cwd", "."]).await;
    work(&laptop, &mut join(&laptop, &id).await, "Back again.", []).await;
    assert_has(&laptop.model.last_request().all_text(), &["And now?", "happened on desk"]);
    assert_has(&ctl(&laptop, &["ls"]).await, &["idle"]);
    let stashed = session.client.call("draft/get", json!({ "place": stash })).await;
    assert_eq!(stashed["text"], "for later");
    assert_eq!(ctl(&desk, &["ls"]).await, "");
    assert_eq!(ctl(&laptop, &["search", "screenshot"]).await.matches(&id[..8]).count(), 1);
    for world in [&laptop, &desk] {
        assert_eq!(world.state.join("arrivals").read_dir().unwrap().count(), 0);
        assert!(!world.state.join(format!("sessions/{id}/transfer")).exists());
    }
}

#[tokio::test]
async fn variables_and_permissions_stay_behind_and_restrictions_go_along() {
    let (mut laptop, desk) = laptop_and_desk("control").await;
    laptop
        .env
        .extend([("COLOUR".into(), "laptop-teal".into()), ("A_TOKEN".into(), "s3cr3t".into())]);
    let params = json!({
        "permissionMode": "acceptEdits", "allowedTools": ["Bash"], "additionalDirectories": [laptop.home],
        "disallowedTools": ["Bash(rm *)"], "settings": { "env": { "SHADE": "laptop-mauve" } },
    });
    let mut session = laptop.session_with(params).await;
    work(&laptop, &mut session, "One.", [bash("touch made")]).await;
    // It stores a snapshot, which holds the set-up too.
    session.run("/clear").await;
    work(&laptop, &mut session, "Two.", []).await;

    let said = move_to(&laptop, &desk, &session.id, &[]).await.unwrap();
    assert_has(
        &said,
        &["the mode acceptEdits", "the allow rules Bash", "A_TOKEN", "own settings", "directories"],
    );
    for private in ["laptop-teal", "laptop-mauve", "s3cr3t", "A_TOKEN"] {
        assert!(!is_stored(&desk, private), "{private}");
    }
    let mut there = join(&desk, &session.id).await;
    desk.model.script([bash("rm made"), bash("touch made; echo [$COLOUR]"), Reply::says("Done.")]);
    there.prompt("Three.").await;
    assert_eq!(there.answer_next("allow").await["input"]["command"], "touch made; echo [$COLOUR]");
    assert_eq!(there.until_turn_ends().await.of_type("tool.completed")[0]["outcome"], "denied");
    assert_says(&desk.last_result(), false, &["[]"]);
    assert!(desk.project.join("made").exists());
}

#[tokio::test]
async fn nothing_of_a_cloud_or_a_collector_goes_along() {
    let (mut laptop, desk) = laptop_and_desk("control").await;
    let url = laptop.model.url();
    let variables = [
        ("CLAUDE_CODE_USE_BEDROCK", "1"),
        ("ANTHROPIC_BEDROCK_BASE_URL", &url),
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_ACCESS_KEY_ID", "AKIASCRIPTED"),
        ("AWS_SECRET_ACCESS_KEY", clauded_scripted_model::AWS_SECRET),
        ("AWS_REGION", "eu-west-3"),
        ("ANTHROPIC_DEFAULT_HAIKU_MODEL", "laptop-pin"),
        ("CLAUDE_CODE_ENABLE_TELEMETRY", "0"),
        ("OTEL_RESOURCE_ATTRIBUTES", "team=laptop-team"),
    ];
    laptop.env.extend(variables.map(|(name, value)| (name.to_owned(), value.to_owned())));
    let mut session = laptop.session().await;
    work(&laptop, &mut session, "One.", []).await;
    session.run("/clear").await;
    work(&laptop, &mut session, "Two.", []).await;

    move_to(&laptop, &desk, &session.id, &[]).await.unwrap();
    for private in [&url, "eu-west-3", "laptop-pin", "laptop-team"] {
        assert!(is_stored(&laptop, private) && !is_stored(&desk, private), "{private}");
    }
    work(&desk, &mut join(&desk, &session.id).await, "Three.", []).await;
}

#[tokio::test]
async fn a_session_keeps_its_schema_and_its_model_if_the_target_may_have_that() {
    let (mut laptop, mut desk) = laptop_and_desk("control").await;
    let provider =
        |name| format!("[providers.{name}]\nkind = 'chat'\nurl = 'http://127.0.0.1:9'\n");
    laptop.write_config(&(provider("both") + &provider("mine")));
    desk.write_config(&provider("both"));
    tokio::join!(laptop.restart_daemon(), desk.restart_daemon());
    let usual = desk.session().await.call("session/get", json!({})).await["model"].take();
    let usual = usual.as_str().unwrap();
    for (before, after) in [("both/a", "both/a"), ("mine/a", usual), ("any/a", "any/a")] {
        let id = laptop.session_with(json!({ "model": before })).await.id;
        let said = move_to(&laptop, &desk, &id, &[]).await.unwrap();
        assert_eq!(join(&desk, &id).await.call("session/get", json!({})).await["model"], after);
        assert_eq!(said.contains("its model there is"), before != after, "{said}");
    }

    // With no login, a session there would reach Anthropic, which has no such model.
    let mut bare = World::without_daemon();
    bare.env.retain(|name, _| !name.starts_with("ANTHROPIC_"));
    bare.start_daemon().await;
    ctl(&bare, &["remote", "enable", "--listen", "127.0.0.1:0"]).await;
    super::pair(&laptop, &bare, "bare", "control").await;
    let id = laptop.session_with(json!({ "model": "any/a" })).await.id;
    let moved = laptop.claudectl(&["move", &id, "--to", "bare", "--cwd", project(&bare)]).await;
    assert_has(&moved.stderr, &[&format!("its model there is {usual}"), "bare has no key"]);

    let params = json!({ "outputSchema": { "type": "object" }, "fallbackModel": "haiku" });
    let id = laptop.session_with(params).await.id;
    assert_has(&move_to(&laptop, &desk, &id, &[]).await.unwrap(), &["its fallback model"]);
    desk.model.script([Reply::calls("StructuredOutput", json!({ "a": 1 }))]);
    let turn = join(&desk, &id).await.run("Answer.").await;
    assert_eq!(turn.outcome()["structuredOutput"], json!({ "a": 1 }));
}

#[tokio::test]
async fn a_busy_session_moves_only_with_stop_and_a_bad_target_stops_nothing() {
    let (laptop, desk) = laptop_and_desk("control").await;
    let mut session = laptop.session().await;
    laptop.model.script([bash("touch made")]);
    session.prompt("Make it.").await;
    session.until("approval.requested").await;
    let id = session.id.clone();

    assert_has(&move_to(&laptop, &desk, &id, &[]).await.unwrap_err(), &["a turn under", "--stop"]);
    for (target, words) in [
        (["--to", "desk", "--cwd", "/no/such"], "desk has no directory /no/such"),
        (["--to", "attic", "--cwd", "/"], "there is no host `attic`"),
        (["--to", "local", "--cwd", "/"], "on local already"),
    ] {
        let refused = laptop.claudectl(&[&["move", &id, "--stop"], &target[..]].concat()).await;
        assert_has(refused.failure(), &[words]);
    }
    assert_eq!(session.call("session/get", json!({})).await["status"], "waiting");

    move_to(&laptop, &desk, &id, &["--stop"]).await.unwrap();
    assert_eq!(session.until_turn_ends().await.reason(), "interrupted");
    work(&desk, &mut join(&desk, &id).await, "Go on.", []).await;
    assert!(!laptop.project.join("made").exists() && !desk.project.join("made").exists());
}

#[tokio::test]
async fn a_device_that_may_only_approve_can_move_nothing() {
    let (laptop, desk) = laptop_and_desk("approve").await;
    let (here, there) = (laptop.session().await, desk.session().await);
    assert_has(&move_to(&laptop, &desk, &here.id, &[]).await.unwrap_err(), &["scope `control`"]);
    let fetch = ["--host", "desk", "move", &there.id, "--to", "local", "--cwd", "."];
    assert_has(laptop.claudectl(&fetch).await.failure(), &["scope `control`"]);
    assert_eq!((listed(&laptop).await, listed(&desk).await), (vec![here.id], vec![there.id]));
}

#[tokio::test]
async fn agents_move_with_their_root_and_can_be_continued() {
    let (laptop, desk) = laptop_and_desk("control").await;
    let (before, after) = (Cast::new(&laptop), Cast::new(&desk));
    let fork = start("twin", json!({ "subagent_type": "fork", "run_in_background": false }));
    before.script("root", [start("scout", json!({ "run_in_background": false })), fork]);
    before.script("scout", [Reply::says("The key is under the mat.")]);
    let mut session = laptop.session().await;
    session.prompt_with(json!({ "content": "Find the key.", "headless": true })).await;
    session.until_turn_ends().await.answer();

    move_to(&laptop, &desk, &session.id, &["--stop"]).await.unwrap();
    let mut there = join(&desk, &session.id).await;
    let agents = there.call("session/tree", json!({})).await["agents"].clone();
    assert_eq!([&agents[0]["agent"]["name"], &agents[1]["agent"]["name"]], ["scout", "twin"]);
    let ask = |to| Reply::calls("SendMessage", json!({ "to": to, "message": "Where was it?" }));
    after.script("root", [ask("scout"), ask("twin")]);
    there.prompt_with(json!({ "content": "Ask again.", "headless": true })).await;
    there.until_turn_ends().await.answer();
    assert_has(&last_of(&desk, "scout").all_text(), &["under the mat", project(&desk)]);
    assert_has(&last_of(&desk, "twin").all_text(), &["Find the key.", "Where was it?"]);

    let left = laptop.claudectl(&["send", agents[0]["sessionId"].as_str().unwrap(), "Hi"]).await;
    assert_has(left.failure(), &["has moved to desk"]);
}

#[tokio::test]
async fn agents_at_work_and_scheduled_jobs_end_only_with_stop() {
    let (laptop, desk) = laptop_and_desk("control").await;
    let (cast, gate) = (Cast::new(&laptop), Gate::new());
    let job = Reply::calls("CronCreate", json!({ "cron": "0 0 29 2 *", "prompt": "Leap." }));
    cast.script("root", [job, start("digger", json!({ "run_in_background": true }))]);
    cast.script("digger", [Reply::says("Digging").hold(&gate)]);
    let mut session = trusted_session(&laptop).await;
    session.run("Dig.").await.answer();
    gate.reached().await;

    let refused = move_to(&laptop, &desk, &session.id, &[]).await.unwrap_err();
    assert_has(&refused, &["agents or tasks at work and scheduled jobs"]);
    move_to(&laptop, &desk, &session.id, &["--stop"]).await.unwrap();
    assert_eq!(session.client.call("schedule/list", json!({})).await["schedules"], json!([]));
    work(&desk, &mut join(&desk, &session.id).await, "What of it?", []).await;
    assert_has(&desk.model.last_request().all_text(), &["digger", "was stopped"]);
}

/// Both homes are on one disk here, so a rewind that used the source's paths would find its files.
#[tokio::test]
async fn a_rewind_or_fork_to_before_the_move_stays_on_the_target() {
    let (laptop, desk) = laptop_and_desk("control").await;
    let mut session = trusted_session(&laptop).await;
    work(&laptop, &mut session, "First.", [write("a.txt", "one")]).await;
    let after_first = session.last_seq;
    work(&laptop, &mut session, "Second.", [write("a.txt", "two")]).await;
    move_to(&laptop, &desk, &session.id, &[]).await.unwrap();

    let mut there = join(&desk, &session.id).await;
    let fork = there.call("session/fork", json!({ "atSeq": after_first })).await;
    let rewound = there.call("session/rewind", json!({ "toSeq": after_first })).await;
    assert_eq!((&rewound["files"], &rewound["promptsUndone"]), (&json!([]), &json!(1)));
    assert_eq!(laptop.read("a.txt"), "two");
    for mut session in [there, join(&desk, fork["sessionId"].as_str().unwrap()).await] {
        let state = session.call("session/get", json!({})).await;
        assert_eq!([&state["cwd"], &state["permissionMode"]], [project(&desk), "default"]);
        work(&desk, &mut session, "Third.", [bash("pwd")]).await;
        assert_says(&desk.last_result(), false, &[project(&desk)]);
        let text = desk.model.last_request().all_text();
        assert_has(&text, &["First.", "to another machine"]);
        assert!(!text.contains("Second."), "{text}");
        session.stored_events().await;
    }

    // Where the edits were made, they can still be taken back.
    ctl(&laptop, &["--host", "desk", "move", &session.id, "--to", "local", "--cwd", "."]).await;
    session.call("session/rewind", json!({ "toSeq": after_first })).await;
    assert_eq!(laptop.read("a.txt"), "one");
}

#[tokio::test]
async fn a_sessions_own_command_moves_nothing_and_may_do_no_more_on_a_host_than_at_home() {
    let (laptop, desk) = laptop_and_desk("control").await;
    let (other, mut session) = (laptop.session().await, trusted_session(&laptop).await);
    let command =
        format!("{} move {} --to desk --cwd /", env!("CARGO_BIN_EXE_claudectl"), other.id);
    let result = laptop.use_tool(&mut session, "Bash", json!({ "command": command })).await;
    assert_says(&result, true, &["may not move sessions"]);

    super::assert_commands_are_held_back(&laptop, "desk", &desk).await;
}

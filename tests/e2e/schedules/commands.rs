//! `claudectl schedule`, and the keys and variables of routines.

use super::*;

async fn schedule(world: &World, words: &[&str]) -> String {
    world.claudectl(&[&["schedule"], words].concat()).await.success().to_owned()
}

#[tokio::test]
async fn a_routine_is_added_run_changed_paused_and_removed() {
    let world = world_at(START).await;
    let flags = "--name Nightly --cron @daily --tz Europe/Berlin --model haiku --permission-mode acceptEdits --max-runs 9";
    let added =
        schedule(&world, &[&["add", "Tidy up."], &Vec::from_iter(flags.split(' '))[..]].concat())
            .await;
    assert_has(
        &added,
        &["Added nightly.", "Tue 2027-01-05 00:00 CET", "acceptEdits mode, haiku", "0 of 9 runs"],
    );

    let run = ["routine", "run", "nightly", "--wait", "--payload", "-"];
    assert_has(
        world.claudectl_with_input(&run, "PIPED").await.success(),
        &["Run 1 completed: Done."],
    );
    assert!(world.model.last_request().model().contains("haiku"));
    assert_has(&world.model.last_request().all_text(), &["<payload>\nPIPED"]);
    world.model.script([Reply::error(400, "\u{1b}[31mNo.")]);
    assert_eq!(world.claudectl(&run[..4]).await.code, Some(1));

    let edited =
        schedule(&world, &["edit", "nightly", "--cron", "30 6 * * 1", "--prompt", "Sweep."]).await;
    assert_has(&edited, &["Mon 2027-01-11 06:30 CET"]);
    let shown = schedule(&world, &["show", "nightly"]).await;
    assert_has(&shown, &["│ Sweep.", "on demand", "completed", "failed", "2 of 9 runs"]);
    assert!(!shown.contains('\u{1b}'));
    schedule(&world, &["pause", "nightly"]).await;
    assert_has(
        &schedule(&world, &["ls"]).await,
        &["30 6 * * 1 in Europe/Berlin", "since you paused it"],
    );
    assert_has(&schedule(&world, &["resume", "nightly"]).await, &["Resumed nightly.", "06:30 CET"]);
    schedule(&world, &["rm", "nightly"]).await;
    assert_eq!(schedule(&world, &["ls", "--json"]).await, "[]\n");

    for (words, says) in [
        (&["show", "nightly"][..], "no schedule `nightly`"),
        (&["add", "x", "--every", "soon"], "such as 30m"),
        (&["add", "x", "--at", "01/02/2027"], "is no time"),
        (&["add", "x", "--at", "9:00", "--tz", "Nowhere"], "no time zone"),
        (&["add", "x", "--tz", "UTC"], "--cron"),
        (&["add", "x", "--session", "1", "--permission-mode", "plan"], "cannot be used with"),
        (&["github", "acme"], "OWNER/REPO"),
    ] {
        assert_has(world.claudectl(&[&["schedule"], words].concat()).await.failure(), &[says]);
    }
}

#[tokio::test]
async fn each_run_may_have_a_worktree_which_stays_only_if_it_holds_work() {
    let world = world_at(START).await;
    world.shell("git init -q; git -c user.name=T -c user.email=t@example.com commit -q --allow-empty -m first");
    schedule(&world, &["add", "Fix.", "--name", "it", "--worktree", "--allowedTools", "Write"])
        .await;
    run_now(&world, 1).await;
    world.script_call("Write", json!({ "file_path": "fix", "content": "" }));
    run_now(&world, 2).await;
    let worktrees = world.claudectl(&["worktree", "ls", "--json"]).await.json();
    let [kept] = &worktrees.as_array().unwrap()[..] else { panic!("{worktrees}") };
    assert!(std::path::Path::new(kept["path"].as_str().unwrap()).join("fix").exists());
    assert!(!world.project.join("fix").exists());
}

#[tokio::test]
async fn secrets_are_never_stored_and_a_saved_key_outlasts_a_crash() {
    let mut world = world_without_daemon(START);
    let without_key = |command: &mut tokio::process::Command| {
        command.env_remove("ANTHROPIC_API_KEY").env_remove("ANTHROPIC_BASE_URL");
    };
    world.start_daemon_with(without_key).await;
    world.env.insert("DEPLOY_TOKEN".into(), "hush-hush-hush".into());
    let added = world
        .claudectl(&["schedule", "add", "Go.", "--name", "it", "--allowedTools", "Bash"])
        .await;
    assert_has(&added.stderr, &["the key is not saved"]);
    let sees_token = async |world: &World, count| {
        world.script_call("Bash", json!({ "command": "echo ${#DEPLOY_TOKEN}" }));
        run_now(world, count).await;
        world.last_result().text.trim() == "14"
    };
    assert!(sees_token(&world, 1).await);

    world.kill_daemon().await;
    for secret in ["hush-hush", API_KEY] {
        let holders = crate::environment::files_holding(&world.state, secret);
        assert!(holders.iter().all(|file| !file.contains(".db")), "{holders:?}");
    }
    world.start_daemon_with(without_key).await;
    assert_has(
        &schedule(&world, &["show", "it"]).await,
        &["DEPLOY_TOKEN; `claudectl schedule edit it --env`"],
    );
    schedule(&world, &["run", "it"]).await;
    let mut client = world.connect().await;
    let mut waiting = Value::Null;
    wait_until("the run to wait for its key", async || {
        waiting = client.call("session/list", json!({})).await["sessions"][0].take();
        waiting["turn"]["pause"]["cause"] == "key_needed"
    })
    .await;
    assert_has(&schedule(&world, &["ls"]).await, &["A run of it is paused in session", "key"]);
    let found = call(&world, "schedule/get", json!({ "schedule": "it" })).await;
    assert_eq!(of_runs(&found, "status"), ["completed", "paused"]);
    world.claudectl(&["continue", waiting["sessionId"].as_str().unwrap()]).await.success();
    until_runs(&world, "it", 2).await;

    assert_has(&schedule(&world, &["add", "x", "--save-key"]).await, &["Saved the login"]);
    world.kill_daemon().await;
    world.start_daemon_with(without_key).await;
    assert!(!sees_token(&world, 3).await);
    assert_has(&world.model.last_request().all_text(), &["DEPLOY_TOKEN"]);
    schedule(&world, &["edit", "it", "--env"]).await;
    assert!(sees_token(&world, 4).await);
}

#[tokio::test]
async fn a_projects_tasks_run_only_once_they_are_imported() {
    let world = world_at(START).await;
    let text = "\u{feff}{ // saved on Windows\r\n\"tasks\": [\r\n\
        { \"id\": \"a\", \"cron\": \"0 9 * * *\", \"prompt\": \"Daily.\", \"recurring\": true },\r\n\
        { \"id\": \"b\", \"cron\": \"0 9 1 1 *\", \"prompt\": \"Stale.\", \"createdAt\": 1700000000000 },\r\n\
        { \"id\": \"c\", \"cron\": \"0 9 1 2 *\", \"prompt\": \"Once.\" },\r\n\
        { \"id\": \"d\", \"prompt\": \"No time.\" },\r\n]}";
    world.write(".claude/scheduled_tasks.json", text);
    assert_has(
        &world.claudectl(&["schedule", "ls"]).await.stderr,
        &["has 2 tasks", "schedule import"],
    );
    let asked = world.claudectl(&["schedule", "import"]).await;
    assert_has(
        asked.failure(),
        &["task 2: that time has passed", "task 4: missing field `cron`", "--yes"],
    );
    assert_has(&asked.stdout, &["│ Daily.", "once, at Mon 2027-02-01 09:00 UTC"]);
    assert!(list(&world).await.is_empty());

    schedule(&world, &["import", "--yes"]).await;
    assert_has(&schedule(&world, &["import", "--yes"]).await, &["nothing to import"]);
    assert_eq!(
        (list(&world).await.len(), world.read(".claude/scheduled_tasks.json").as_str()),
        (2, text)
    );
    set_clock(&world, "2027-01-04T09:00:00Z");
    assert_has(&world.model.wait_for_requests(1).await[0].all_text(), &["Daily."]);
}

#[tokio::test]
async fn continuing_passes_over_a_routines_sessions() {
    let world = world_at(START).await;
    world.claudectl(&["-p", "MINE"]).await.success();
    add(&world, json!({}), json!({})).await;
    run_now(&world, 1).await;
    world.claudectl(&["-p", "-c", "More."]).await.success();
    assert_has(&world.model.last_request().all_text(), &["MINE"]);
}

#[tokio::test]
async fn a_restored_backup_has_its_schedules_paused() {
    let mut world = world_at(START).await;
    add(&world, cron("0 9 * * *"), json!({})).await;
    let gate = Gate::new();
    world.model.script([Reply::new().hold(&gate).text("Slow.")]);
    for _ in 0..2 {
        call(&world, "schedule/run", json!({ "schedule": "it" })).await;
    }
    gate.reached().await;
    let backup = world.home.join("backup.db").to_str().unwrap().to_owned();
    world.claudectl(&["backup", &backup]).await.success();
    world.stop_daemon().await;
    Process::spawn(&mut world.clauded_command(&["--restore", &backup])).finish().await.success();
    world.start_daemon().await;
    assert_has(&schedule(&world, &["ls"]).await, &["restored from a backup"]);
    until(&world, "it", |found| of_runs(found, "status") == ["paused", "skipped"]).await;
}

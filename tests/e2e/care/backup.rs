//! `claudectl backup` and `restore`.

use super::*;
use crate::chat::terminal::Terminal;
use crate::history::bash;

/// A session, then `backup.db`, then a second session. Returns their ids.
async fn backed_up(world: &World) -> [String; 2] {
    let mut early = world.session().await;
    work(world, &mut early, "early bird", []).await;
    ctl(world, &["backup", "backup.db"]).await;
    [early.id, world.session().await.id]
}

#[tokio::test]
async fn a_turn_in_a_restored_backup_is_paused_and_reruns_nothing() {
    let world = World::start().await;
    let gate = world.command_gate();
    world.model.script([bash(&gate.command()), Reply::says("Finished.")]);
    let mut session = trusted_session(&world).await;
    session.prompt("go").await;
    gate.reached().await;
    assert_has(&ctl(&world, &["backup", "backup.db"]).await, &["project/backup.db"]);
    let mode = fs::metadata(world.project.join("backup.db")).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
    gate.release();
    assert_eq!(session.until_turn_ends().await.answer(), "Finished.");

    let report = ctl(&world, &["restore", "backup.db", "--yes"]).await;
    assert_has(&report, &["paused: 1", "running again"]);
    let mut restored = world.attach(&session.id, 0).await;
    assert_eq!(restored.until("turn.paused").await["cause"], "restored");
    assert_eq!(restored.call("session/get", json!({})).await["status"], "paused");
    assert_eq!(world.model.requests().len(), 2);

    world.model.script([Reply::says("Picked up.")]);
    ctl(&world, &["continue", &session.id]).await;
    assert_eq!(restored.until_turn_ends().await.answer(), "Picked up.");
    assert_has(&world.model.last_request().tool_results()[0].text, &["outcome is unknown"]);
    assert_eq!(gate.arrivals().len(), 1);
}

#[tokio::test]
async fn a_restore_asks_first_and_can_be_undone() {
    let world = World::start().await;
    let [early, late] = backed_up(&world).await;
    assert_has(world.claudectl(&["backup", "backup.db"]).await.failure(), &["exists"]);
    assert_has(world.claudectl(&["restore", "backup.db"]).await.failure(), &["--yes"]);
    for (answer, sessions) in [("n\r", 2), ("y\r", 1)] {
        let mut terminal = Terminal::run(&world, &["restore", "backup.db"], 200);
        terminal.until_shown("[y/N]").await;
        terminal.press(answer).await;
        assert_eq!(terminal.exit().await.success(), sessions == 1);
        assert_eq!(listed(&world).await.len(), sessions);
    }
    assert_has(&ctl(&world, &["search", "bird"]).await, &[&early[..8]]);

    ctl(&world, &["daemon", "stop"]).await;
    let files = fs::read_dir(&world.state).unwrap().map(|entry| entry.unwrap().path());
    let mut files = files.map(|path| path.to_str().unwrap().to_owned());
    let aside = files.find(|path| path.contains("before-restore") && path.ends_with(".db"));
    ctl(&world, &["restore", &aside.unwrap(), "--yes"]).await;
    assert!(!world.state.join("endpoint.json").exists());
    assert_eq!(listed(&world).await, [late, early]);
}

#[tokio::test]
async fn a_bad_backup_leaves_the_daemon_running_and_the_home_as_it_was() {
    let world = World::start().await;
    backed_up(&world).await;
    let whole = fs::read(world.project.join("backup.db")).unwrap();
    world.write("cut.db", &whole[..whole.len() / 2]);
    world.write("text.db", "not a database");
    world.write("empty.db", "");
    let mut newer = open_database(&world.write("newer.db", &whole)).await;
    let sql = "UPDATE _sqlx_migrations SET version = version * 2";
    sqlx::query(sql).execute(&mut newer).await.unwrap();
    newer.close().await.unwrap();
    let entries = || fs::read_dir(&world.state).unwrap().count();
    let (mut client, before) = (world.connect().await, entries());

    for (file, cause) in [
        ("cut.db", "not a usable backup"),
        ("text.db", "not a usable backup"),
        ("empty.db", "not a usable backup"),
        ("newer.db", "newer clauded"),
        ("missing.db", "No such file"),
    ] {
        assert_has(world.claudectl(&["restore", file, "--yes"]).await.failure(), &[file, cause]);
    }
    let sessions = client.call("session/list", json!({})).await;
    assert_eq!((sessions["sessions"].as_array().unwrap().len(), entries()), (2, before));
}

#[tokio::test]
async fn a_damaged_database_is_reported_kept_and_mended_by_a_restore() {
    let mut world = World::start().await;
    let [early, _] = backed_up(&world).await;
    world.stop_daemon().await;
    let path = world.state.join("clauded.db");
    let whole = fs::read(&path).unwrap();

    for intact_bytes in [0, 4096] {
        let mut damaged = whole.clone();
        damaged[intact_bytes..].fill(0x55);
        fs::write(&path, &damaged).unwrap();
        let starts = world.logs().matches("is damaged").count();
        let advice = ["clauded.db", "is damaged", "claudectl restore"];
        assert_has(world.claudectl(&["ls"]).await.failure(), &advice);
        assert_eq!(world.logs().matches("is damaged").count(), starts + 1);
        assert_has(&problems(&world).await[0], &advice);
        // The service's unit does not restart a daemon that exits with this status.
        assert_eq!(Process::spawn(&mut world.clauded_command(&[])).finish().await.code, Some(1));
        assert!(fs::read(&path).unwrap() == damaged);
    }

    let report = ctl(&world, &["restore", "backup.db", "--yes"]).await;
    let aside = report.split_once("is now ").unwrap().1.trim().trim_end_matches('.');
    assert_eq!(fs::read(aside).unwrap().last(), Some(&0x55));
    world.model.script([Reply::says("Mended.")]);
    assert_eq!(ctl(&world, &["-p", "again", "-r", &early]).await, "Mended.\n");
    assert_eq!(problems(&world).await, [""; 0]);
}

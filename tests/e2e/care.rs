//! Looking after a home: its size, its health, backups, restarts and the stored format.

mod backup;
mod fixture;
mod restart;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, Connection, SqliteConnection};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::history::{listed, trusted_session, work, write};
use crate::support::*;

pub(crate) async fn open_database(path: &Path) -> SqliteConnection {
    SqliteConnectOptions::new().filename(path).connect().await.unwrap()
}

/// Runs `doctor`, and returns each failed check with its text.
async fn problems(world: &World) -> Vec<String> {
    let output = world.claudectl(&["doctor", "--json"]).await;
    let checks = output.json();
    let failed = checks.as_array().unwrap().iter().filter(|check| check["ok"] == false);
    let text =
        |check: &Value| ["name", "detail"].map(|key| check[key].as_str().unwrap()).join(": ");
    let failed: Vec<_> = failed.map(text).collect();
    assert_eq!(output.code, Some(i32::from(!failed.is_empty())), "{output:?}");
    failed
}

#[tokio::test]
async fn deleting_a_session_frees_its_space_and_its_folder() {
    let world = World::start().await;
    let stored = || -> Vec<u8> {
        let files = ["clauded.db", "clauded.db-wal"].map(|name| fs::read(world.state.join(name)));
        files.into_iter().flatten().flatten().collect()
    };
    let mut kept = world.session().await;
    work(&world, &mut kept, "keep me", []).await;
    let before = stored().len();
    let mut session = trusted_session(&world).await;
    let calls = [crate::history::bash("seq 1 300000"), write("big", &"filler ".repeat(100_000))];
    work(&world, &mut session, "grow", calls).await;
    let folder = world.state.join("sessions").join(&session.id);
    assert!(folder.exists() && stored().len() > before + 1_000_000);

    ctl(&world, &["rm", &session.id]).await;
    assert!(!folder.exists());
    assert!(stored().len() <= before, "{} bytes, and {before} before", stored().len());
    work(&world, &mut kept, "still here?", []).await;
}

#[tokio::test]
async fn retention_is_opt_in_and_spares_recent_archived_and_waiting_sessions() {
    let mut world = World::start().await;
    let mut ids = Vec::new();
    for _ in 0..3 {
        let mut session = world.session().await;
        work(&world, &mut session, "hello", []).await;
        ids.push(session.id);
    }
    world.model.script([write("a.txt", "a")]);
    let mut waiting = world.session().await;
    waiting.prompt("write").await;
    waiting.until("approval.requested").await;
    let [expired, archived, recent] = &ids[..] else { unreachable!() };
    ctl(&world, &["archive", archived]).await;
    world.stop_daemon().await;

    let mut database = open_database(&world.state.join("clauded.db")).await;
    for (id, days) in [(expired, 31), (archived, 31), (&waiting.id, 31), (recent, 29)] {
        for sql in [
            "UPDATE sessions SET active_at = active_at - ? WHERE id = ?",
            "UPDATE events SET time = time - ? WHERE session = ?",
        ] {
            sqlx::query(sql)
                .bind(days * 86_400_000_i64)
                .bind(id)
                .execute(&mut database)
                .await
                .unwrap();
        }
    }
    database.close().await.unwrap();
    world.start_daemon().await;
    assert_eq!(listed(&world).await.len(), 4);

    world.write_config("[sessions]\nretention_days = 30\n");
    world.restart_daemon().await;
    wait_until("the expired session to go", async || !listed(&world).await.contains(expired)).await;
    assert_eq!(listed(&world).await.len(), 3);
    assert_eq!(world.logs().matches("past the retention period").count(), 1);
}

#[tokio::test]
async fn retention_goes_on_past_a_session_that_can_not_be_loaded() {
    let mut world = World::start().await;
    let mut ids = Vec::new();
    for _ in 0..3 {
        ids.push(world.session().await.id);
    }
    world.stop_daemon().await;
    let mut database = open_database(&world.state.join("clauded.db")).await;
    let damage = sqlx::query("UPDATE events SET payload = '{}' WHERE session = ?").bind(&ids[1]);
    damage.execute(&mut database).await.unwrap();
    for sql in ["UPDATE sessions SET active_at = 1", "UPDATE events SET time = 1"] {
        sqlx::query(sql).execute(&mut database).await.unwrap();
    }
    database.close().await.unwrap();

    world.write_config("[sessions]\nretention_days = 30\n");
    world.start_daemon().await;
    wait_until("the others to go", async || listed(&world).await == ids[1..2]).await;
}

#[tokio::test]
async fn healthz_answers_without_a_token() {
    let world = World::start().await;
    let endpoint = world.endpoint();
    let mut socket = tokio::net::TcpStream::connect(endpoint.address()).await.unwrap();
    let request = format!("GET /healthz HTTP/1.0\r\nhost: {}\r\n\r\n", endpoint.address());
    socket.write_all(request.as_bytes()).await.unwrap();
    let mut response = String::new();
    in_time("a response", socket.read_to_string(&mut response)).await.unwrap();
    assert!(
        response.starts_with("HTTP/1.0 200") && response.ends_with("\r\n\r\nok\n"),
        "{response}"
    );
}

#[tokio::test]
async fn doctor_passes_a_sound_home_and_names_each_problem() {
    let mut world = World::without_daemon();
    let report = ctl(&world, &["doctor"]).await;
    assert_has(&report, &["has started", "ok   database", "ok   git", "not installed"]);
    assert!(!report.contains(API_KEY) && world.model.requests().is_empty());

    world.env.retain(|name, _| !name.starts_with("ANTHROPIC_"));
    world.write_config("log_levl = 1\n");
    fs::set_permissions(&world.state, fs::Permissions::from_mode(0o755)).unwrap();
    let found = problems(&world).await;
    assert_eq!(found.len(), 3, "{found:#?}");
    assert_has(&found[0], &["home: ", "chmod 700"]);
    assert_has(&found[1], &["config: ", "line 1"]);
    assert_has(&found[2], &["key: ", "claudectl login"]);

    ctl(&world, &["daemon", "stop"]).await;
    assert_has(problems(&world).await.last().unwrap(), &["daemon: ", "did not start", "log_levl"]);
}

#[tokio::test]
async fn doctor_finds_a_daemon_program_of_another_version() {
    let mut world = World::start().await;
    // Away from its sibling, claudectl looks for clauded on PATH.
    let lone = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let claudectl = lone.path().join("claudectl");
    fs::hard_link(env!("CARGO_BIN_EXE_claudectl"), &claudectl).unwrap();
    crate::service::put_on_path(&mut world, "clauded", "echo clauded 0.0.1").await;

    let mut command = tokio::process::Command::new(claudectl);
    command.arg("doctor").current_dir(&world.project).env_clear().envs(&world.env);
    let output = Process::spawn(command.kill_on_drop(true)).finish().await;
    assert_has(output.failure(), &["1 problem"]);
    assert_has(&output.stdout, &["FAIL program   clauded 0.0.1", env!("CARGO_PKG_VERSION")]);
}

#[tokio::test]
async fn doctor_goes_by_the_projects_own_settings() {
    let mut world = World::without_daemon();
    world.env.remove("ANTHROPIC_API_KEY");
    world.start_daemon().await;
    world.write(".claude/settings.local.json", "{ broken");
    assert_has(&problems(&world).await.concat(), &["settings: ", "settings.local.json"]);
    let settings = json!({ "env": { "ANTHROPIC_API_KEY": API_KEY } });
    world.write(".claude/settings.local.json", settings.to_string());
    ctl(&world, &["trust"]).await;
    world.env.remove("ANTHROPIC_BASE_URL");
    assert_eq!(problems(&world).await, [""; 0]);
}

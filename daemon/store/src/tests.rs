//! The store on a real database file.

use std::path::PathBuf;

use clauded_proto::{Session, SessionId};
use futures_util::future::join_all;
use sqlx::SqlSafeStr;
use sqlx::migrate::{Migration, MigrationType, Migrator};
use tempfile::TempDir;

use super::*;

async fn open() -> (Store, PathBuf, TempDir) {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("clauded.db");
    (Store::open(&path).await.unwrap(), path, directory)
}

fn commit(session: &str, seq: u64, payload: &str) -> Commit {
    let event =
        EventRow { seq, time_ms: 1, mark: Mark::Searchable, version: 1, payload: payload.into() };
    Commit {
        born: Vec::new(),
        session: Session { last_seq: seq, ..Session::new(session.into()) },
        relist: seq == 1,
        copy_of: None,
        rows: Rows { events: vec![event], ..Rows::default() },
    }
}

async fn payloads(store: &Store, session: &str) -> Vec<String> {
    let events = store.events(&session.into(), Cursor::After(0), 100).await.unwrap();
    events.into_iter().map(|event| event.payload).collect()
}

async fn find(store: &Store, term: &str) -> Vec<String> {
    store.update_index(|event| event.payload.clone()).await.unwrap();
    let mut found = Vec::new();
    for row in store.search(&[term], None, None, 10).await.unwrap() {
        let events = store.events(&row.session_id, Cursor::After(row.seq - 1), 1).await.unwrap();
        found.extend(events.into_iter().map(|event| event.payload));
    }
    found
}

fn with_a_second_migration() -> Migrator {
    let sql = "CREATE TABLE later (id INTEGER)".into_sql_str();
    let later =
        Migration::new(30_000_101_000_000, "later".into(), MigrationType::Simple, sql, false);
    Migrator::with_migrations(sqlx::migrate!().iter().cloned().chain([later]).collect())
}

#[tokio::test]
async fn large_payloads_take_less_room_and_come_back_whole_or_not_at_all() {
    let (store, _, _directory) = open().await;
    let texts = ["12".into(), "é".repeat(511) + "x", "é".repeat(512), "zebra 🦀 ".repeat(100_000)];
    for (seq, text) in (1..).zip(&texts) {
        store.commit(commit("a", seq, text).into()).await.unwrap();
    }
    assert!(payloads(&store, "a").await == texts && find(&store, "zebra").await == texts[3..]);
    store.commit(commit("b", 1, &texts[3]).into()).await.unwrap();
    store.commit(commit("c", 1, "okapi").into()).await.unwrap();
    let size = sqlx::query_scalar("SELECT max(length(payload)) FROM events");
    let size: u32 = size.fetch_one(&store.readers).await.unwrap();
    assert!(size < 100_000);

    let cut = sqlx::query("UPDATE events SET payload = substr(payload, 1, 99) WHERE session = 'b'");
    cut.execute(&mut *store.writer().await.unwrap()).await.unwrap();
    let damaged = store.events(&"b".into(), Cursor::After(0), 100).await;
    assert!(matches!(damaged, Err(StoreError::Damaged(_))));
    assert_eq!(find(&store, "okapi").await, ["okapi"]);
}

#[tokio::test]
async fn a_database_whose_tables_were_made_otherwise_is_refused() {
    let (store, path, _directory) = open().await;
    let change = sqlx::query("UPDATE _sqlx_migrations SET checksum = x'00' WHERE rowid = 1");
    change.execute(&mut *store.writer().await.unwrap()).await.unwrap();
    store.close().await.unwrap();
    assert!(matches!(Store::open(&path).await, Err(StoreError::OtherSchema)));
}

#[tokio::test]
async fn a_bad_commit_fails_alone_and_leaves_nothing() {
    let (store, _, _directory) = open().await;
    store.commit(commit("a", 1, "first").into()).await.unwrap();
    let mut clash = commit("a", 1, "clash");
    clash.session.title = "changed".into();
    let group = [commit("b", 1, "b"), clash, commit("c", 1, "c")];
    let outcomes = join_all(group.map(|commit| store.commit(commit.into()))).await;
    assert_eq!(outcomes.iter().map(Result::is_ok).collect::<Vec<_>>(), [true, false, true]);
    assert_eq!(payloads(&store, "a").await, ["first"]);
    assert_eq!(store.session(&"a".into()).await.unwrap().unwrap().title, "");
}

#[tokio::test]
async fn a_group_updates_each_session_with_its_own_state() {
    let (store, _, _directory) = open().await;
    let ids: Vec<String> = (0..40).map(|n| format!("s{n}")).collect();
    for seq in 1..=2 {
        let outcomes =
            join_all(ids.iter().map(|id| store.commit(commit(id, seq, id).into()))).await;
        assert!(outcomes.iter().all(Result::is_ok));
    }
    for id in ids {
        let session = store.session(&id.as_str().into()).await.unwrap().unwrap();
        assert_eq!((session.session_id.as_str(), session.last_seq), (id.as_str(), 2));
    }
}

#[tokio::test]
async fn a_blob_goes_with_its_last_reference_and_the_file_shrinks() {
    let (store, path, _directory) = open().await;
    let mut noise = vec![7; 9 << 20];
    // Only this part can't be compressed.
    blake3::Hasher::new().finalize_xof().fill(&mut noise[..3 << 20]);
    let blob = Blob::new(noise);
    for session in ["a", "b"] {
        let mut commit = commit(session, 1, "");
        commit.rows.blobs.push((1, blob.clone()));
        store.commit(commit.into()).await.unwrap();
    }
    let mut sizes = Vec::new();
    for session in ["a", "b"].map(SessionId::from) {
        assert_eq!(store.blob(&session, blob.id()).await.unwrap().as_ref(), Some(blob.data()));
        store.delete_session(&session).await.unwrap();
        store.reclaim_space().await.unwrap();
        sizes.push(std::fs::metadata(&path).unwrap().len() >> 20);
    }
    assert_eq!(sizes, [3, 0]);
}

#[tokio::test]
async fn search_takes_text_literally_and_finds_short_cjk_words() {
    let (store, _, _directory) = open().await;
    for (seq, text) in (1..).zip(["修复登录页面", "Café AND NOT tea", "run parse_config()"])
    {
        store.commit(commit("a", seq, text).into()).await.unwrap();
    }
    assert_eq!(find(&store, "登录").await, ["修复登录页面"]);
    assert_eq!(find(&store, "录登").await, [""; 0]);
    assert_eq!(find(&store, "cafe").await, ["Café AND NOT tea"]);
    assert_eq!(find(&store, "NOT").await, ["Café AND NOT tea"]);
    assert_eq!(find(&store, "\"parse_conf").await, ["run parse_config()"]);
    assert_eq!(find(&store, "(*").await, [""; 0]);

    store.delete_session(&"a".into()).await.unwrap();
    store.commit(commit("b", 1, "a reused rowid").into()).await.unwrap();
    assert_eq!(find(&store, "reused").await, ["a reused rowid"]);
    assert_eq!(find(&store, "登录").await, [""; 0]);
}

#[tokio::test]
async fn a_migration_leaves_a_backup_and_the_older_version_refuses_the_result() {
    let (store, path, directory) = open().await;
    store.commit(commit("a", 1, "kept").into()).await.unwrap();
    store.close().await.unwrap();

    let store = Store::open_with(&path, &with_a_second_migration()).await.unwrap();
    assert_eq!(payloads(&store, "a").await, ["kept"]);
    store.close().await.unwrap();
    assert!(matches!(Store::open(&path).await, Err(StoreError::NewerSchema { .. })));

    let version = sqlx::migrate!().iter().last().unwrap().version;
    let backup = directory.path().join(format!("clauded.before-migration-{version}.db"));
    assert_eq!(payloads(&Store::open(&backup).await.unwrap(), "a").await, ["kept"]);
}

#[tokio::test]
async fn a_full_disk_refuses_the_commit_and_the_next_one_works() {
    let (store, _, _directory) = open().await;
    let mut writer = store.writer.lock().await;
    sqlx::raw_sql("PRAGMA max_page_count = 64").execute(writer.as_mut().unwrap()).await.unwrap();
    drop(writer);
    let noise: String =
        (0..20_000_u32).map(|n| blake3::hash(&n.to_le_bytes()).to_string()).collect();
    let outcome = store.commit(commit("a", 1, &noise).into()).await;
    assert!(matches!(outcome, Err(StoreError::DiskFull)), "{outcome:?}");
    store.commit(commit("a", 1, "small").into()).await.unwrap();
    assert_eq!(payloads(&store, "a").await, ["small"]);
}

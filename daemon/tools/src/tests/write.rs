//! How files reach the disk: staleness, links, attributes and failures.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use clauded_proto::{BlobId, ToolDetail};

use super::*;
use crate::replace_file;

fn edit(name: &str, old: &str, new: &str) -> Value {
    json!({ "file_path": name, "old_string": old, "new_string": new })
}

fn write(name: &str, content: &str) -> Value {
    json!({ "file_path": name, "content": content })
}

#[tokio::test]
async fn a_new_file_gets_its_directories_the_usual_mode_and_a_bounded_diff() {
    let mut session = Session::new();
    let content = "a line of 😀\n".repeat(20_000);
    let output = session.call("Write", write("a/b/file", &content)).await.unwrap();
    assert_eq!(session.bytes("a/b/file"), content.as_bytes());
    let Some(ToolDetail::Diff { created: true, added: 20_000, truncated: true, hunks, .. }) =
        output.detail
    else {
        panic!()
    };
    assert!(hunks.len() < 70_000);
    session.put("plain", "");
    let mode = |name| session.path(name).metadata().unwrap().mode();
    assert_eq!(mode("a/b/file"), mode("plain"));
}

#[tokio::test]
async fn a_file_keeps_one_mark_and_its_line_ends() {
    let mut session = Session::new();
    assert_eq!(session.put_and_read("file", "\u{FEFF}café\r\n").await, "1\tcafé\n");
    session.text("Edit", edit("file", "café", "thé")).await;
    assert_eq!(session.bytes("file"), "\u{FEFF}thé\r\n".as_bytes());
    for content in ["é\nà\n", "\u{FEFF}é\r\nà\r\n"] {
        session.text("Write", write("file", content)).await;
        assert_eq!(session.bytes("file"), "\u{FEFF}é\r\nà\r\n".as_bytes());
    }
}

#[tokio::test]
async fn links_stay_links() {
    let mut session = Session::new();
    session.put_and_read("real/target", "one").await;
    session.put("real/inner/other", "");
    session.link("real/inner/up", "../target");
    session.link("directory", "real/inner");
    session.text("Edit", edit("directory/up", "one", "two")).await;
    assert!(session.path("real/inner/up").is_symlink());
    assert_eq!(session.bytes("real/target"), b"two");

    fs::hard_link(session.path("real/target"), session.path("twin")).unwrap();
    for (old, new) in [("two", "longer"), ("longer", "3")] {
        session.text("Edit", edit("real/target", old, new)).await;
        assert_eq!(session.bytes("twin"), new.as_bytes());
    }

    session.link("dangling", "real/new");
    session.text("Write", write("dangling", "made")).await;
    assert!(session.path("dangling").is_symlink());
    assert_eq!(session.bytes("real/new"), b"made");
}

#[tokio::test]
async fn mode_owner_and_extended_attributes_survive() {
    let mut session = Session::new();
    session.put_and_read("script", "one").await;
    let path = session.path("script");
    fs::set_permissions(&path, Permissions::from_mode(0o755)).unwrap();
    // These two depend on the user and the file system. Whatever they achieve must survive.
    let _ = std::os::unix::fs::chown(&path, Some(1234), Some(5678));
    let _ = rustix::fs::setxattr(&path, "user.note", b"kept", rustix::fs::XattrFlags::empty());
    let attributes = || {
        let (metadata, mut note) = (path.metadata().unwrap(), [0; 4]);
        let _ = rustix::fs::getxattr(&path, "user.note", &mut note);
        (metadata.mode(), metadata.uid(), metadata.gid(), note)
    };
    let before = attributes();
    session.text("Edit", edit("script", "one", "two")).await;
    assert_eq!(attributes(), before);
}

#[tokio::test]
async fn a_read_only_file_is_refused() {
    let mut session = Session::new();
    session.put_and_read("file", "one").await;
    fs::set_permissions(session.path("file"), Permissions::from_mode(0o444)).unwrap();
    assert_has(&session.error("Write", write("file", "two")).await, "read-only");
    assert_eq!(session.bytes("file"), b"one");
}

#[tokio::test]
async fn staleness_is_judged_by_content() {
    let mut session = Session::new();
    session.put("file", "one");
    assert_has(&session.error("Write", write("file", "two")).await, "Read it first");
    session.put_and_read("file", "one").await;
    fs::File::open(session.path("file")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    session.text("Edit", edit("file", "one", "two")).await;

    let mut other = session.sibling("other");
    other.text("Read", json!({ "file_path": "file" })).await;
    session.text("Edit", edit("file", "two", "six")).await;
    assert_has(&other.error("Write", write("file", "mine")).await, "has changed since");
    assert_eq!(session.bytes("file"), b"six");
}

#[tokio::test(flavor = "multi_thread")]
async fn sessions_that_race_never_lose_an_edit() {
    for has_two_names in [false, true] {
        let first = Session::new();
        let lines = |word| (0..8).map(|number| format!("{word} {number}\n")).collect::<String>();
        first.put("file", lines("old"));
        if has_two_names {
            fs::hard_link(first.path("file"), first.path("twin")).unwrap();
        }
        let racers = (0..8).map(|number| {
            let mut session = first.sibling(&number.to_string());
            let name = if has_two_names && number % 2 == 0 { "twin" } else { "file" };
            let input = edit(name, &format!("old {number}"), &format!("new {number}"));
            tokio::spawn(async move {
                loop {
                    session.text("Read", json!({ "file_path": name })).await;
                    match session.call("Edit", input.clone()).await {
                        Ok(_) => break,
                        Err(error) => assert_has(&error.to_string(), "has changed since"),
                    }
                }
            })
        });
        futures_util::future::try_join_all(racers).await.unwrap();
        assert_eq!(first.bytes("file"), lines("new").as_bytes());
    }
}

#[tokio::test]
async fn a_write_that_fails_part_way_leaves_the_original() {
    if std::env::var(ROLE).is_err() {
        // Under this limit the kernel takes the start of a write and refuses the rest.
        let run = this_test_again("writer", "trap '' XFSZ; ulimit -f 8").output().unwrap();
        return assert_has(&String::from_utf8_lossy(&run.stdout), "1 passed");
    }
    let mut session = Session::new();
    session.put_and_read("single", "original").await;
    session.put_and_read("linked", "original").await;
    fs::hard_link(session.path("linked"), session.path("twin")).unwrap();
    for name in ["single", "linked", "new"] {
        let error = session.error("Write", write(name, &"x".repeat(100_000))).await;
        assert_has(&error, "File too large");
    }
    assert_eq!([session.bytes("single"), session.bytes("linked")], [b"original"; 2]);
    assert_eq!(session.context.project.read_dir().unwrap().count(), 3);
}

#[tokio::test]
async fn a_link_that_appears_after_approval_is_not_followed() {
    let session = Session::new();
    let call = session.prepare("Write", write("sub/file", "text")).unwrap();
    session.link("sub", "../home");
    assert_has(&call.run(control()).await.err().unwrap().to_string(), "leads somewhere else");
    assert!(!session.path("../home/file").exists());
}

#[test]
fn replacing_a_file_needs_the_expected_content() {
    let session = Session::new();
    let path = session.path("a/file");
    let hash = |bytes: &[u8]| BlobId::from(blake3::hash(bytes).to_hex().as_str());
    replace_file(&path, None, Some(b"one")).unwrap();
    replace_file(&path, None, Some(b"two")).unwrap_err();
    replace_file(&path, Some(&hash(b"other")), None).unwrap_err();
    replace_file(&path, Some(&hash(b"one")), Some(b"two")).unwrap();
    assert_eq!(session.bytes("a/file"), b"two");
    replace_file(&path, Some(&hash(b"two")), None).unwrap();
    assert!(!path.exists());
    replace_file(&path, Some(&hash(b"two")), Some(b"one")).unwrap_err();
}

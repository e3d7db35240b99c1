//! Read on text, and on what is no text at all.

use super::*;

#[tokio::test]
async fn a_window_of_lines_says_how_to_go_on() {
    let mut session = Session::new();
    assert_eq!(session.put_and_read("file", "a\n\n\tc\nd").await, "1\ta\n2\t\n3\t\tc\n4\td\n");
    for (offset, expected) in [
        (2, "2\t\n3\t\tc\n[Lines 2-3 of 4. Go on with `offset` 4.]\n"),
        (3, "3\t\tc\n4\td\n"),
        (9, "[There is no line 9. The last line is 4.]\n"),
    ] {
        let input = json!({ "file_path": "file", "offset": offset, "limit": "2" });
        assert_eq!(session.text("Read", input).await, expected);
    }
}

#[tokio::test]
async fn output_is_bounded_in_lines_and_in_bytes() {
    let mut session = Session::new();
    let text = session.put_and_read("many", "x\n".repeat(5000)).await;
    assert!(text.ends_with("2000\tx\n[Lines 1-2000 of 5000. Go on with `offset` 2001.]\n"));
    let text = session.put_and_read("wide", format!("{}\n", "x".repeat(1000)).repeat(500)).await;
    assert!(text.len() < 81_000 && text.ends_with("of 500. Go on with `offset` 80.]\n"));
}

#[tokio::test]
async fn a_long_line_is_cut_between_characters() {
    let mut session = Session::new();
    let text = session.put_and_read("file", format!("a{}\nnext", "😀".repeat(1_250_000))).await;
    assert!(text.starts_with(&format!("1\ta{}[…]\n2\tnext\n[Long lines", "😀".repeat(499))));
    let alone = session.text("Read", json!({ "file_path": "file", "limit": 1 })).await;
    assert_eq!(alone.matches('😀').count(), 19_999);
}

#[tokio::test]
async fn a_sparse_file_of_gigabytes_is_capped_and_cannot_be_changed() {
    let mut session = Session::new();
    session.put("file", "start\n");
    let file = std::fs::File::options().write(true).open(session.path("file")).unwrap();
    file.set_len(4 << 30).unwrap();
    let text = session.text("Read", json!({ "file_path": "file" })).await;
    assert!(text.starts_with("1\tstart\n2\t[…]\n"));
    assert_has(&text, "The file has 4294967296 bytes.");
    let error = session.error("Write", json!({ "file_path": "file", "content": "" })).await;
    assert_has(&error, "limit of 64 MiB");
}

#[tokio::test]
async fn what_is_not_text_gets_a_reason() {
    let mut session = Session::new();
    assert_eq!(session.put_and_read("empty", "").await, "[The file is empty.]");
    session.fifo("fifo");
    session.put("src/program", b"\x7FELF\0\0\x02");
    for (name, reason) in [
        ("fifo", "not a regular file"),
        ("/dev/zero", "not a regular file"),
        ("src", "is a directory"),
        ("src/program", "binary file of 7 bytes"),
        ("src/porgram", "does not exist. Similar names in that directory: program."),
        ("nowhere/file", "does not exist. Look for it with Glob."),
    ] {
        assert_has(&session.error("Read", json!({ "file_path": name })).await, reason);
    }
}

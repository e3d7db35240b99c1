//! Edit: what matches, what is written, and what a miss says.

use clauded_proto::ToolDetail;

use super::*;

fn input(old: &str, new: &str) -> Value {
    json!({ "file_path": "file", "old_string": old, "new_string": new })
}

async fn check(before: impl AsRef<[u8]>, old: &str, new: &str, after: impl AsRef<[u8]>) {
    let mut session = Session::new();
    session.put_and_read("file", before).await;
    session.text("Edit", input(old, new)).await;
    let escaped = |bytes: &[u8]| bytes.escape_ascii().to_string();
    assert_eq!(escaped(&session.bytes("file")), escaped(after.as_ref()));
}

async fn refusal(before: impl AsRef<[u8]>, old: &str, new: &str) -> String {
    let mut session = Session::new();
    session.put_and_read("file", &before).await;
    let error = session.error("Edit", input(old, new)).await;
    assert_eq!(session.bytes("file"), before.as_ref());
    error
}

#[tokio::test]
async fn line_feeds_match_crlf_and_new_lines_follow_their_neighbours() {
    check("\ta\r\n\tb\r\nc\r\n", "\ta\n\tb", "\tx\n\ty\n\tz", "\tx\r\n\ty\r\n\tz\r\nc\r\n").await;
    check("a\r\nb", "b", "b\nc", "a\r\nb\r\nc").await;
    check("a\r\nb\r\nc\r\n", "\nb", "", "a\r\nc\r\n").await;
}

#[tokio::test]
async fn mixed_line_ends_stay_as_they_were() {
    check("a\r\nb\nc\r\nd\n", "a\nb\nc\nd", "A\nb\nc\nD", "A\r\nb\nc\r\nD\n").await;
    check("a\r\nb\nc\r\n", "b", "b\nb2", "a\r\nb\nb2\nc\r\n").await;
}

#[tokio::test]
async fn explicit_carriage_returns_are_taken_as_they_are() {
    check("a\r\nb\r\n", "a\r\n", "a\n", "a\nb\r\n").await;
    check("a\r\nb\r\n", "a\n", "x\r\n", "x\r\nb\r\n").await;
}

#[tokio::test]
async fn any_edit_of_a_crlf_file_equals_the_same_edit_with_line_feeds() {
    let mut random = fastrand::Rng::with_seed(7);
    let mut text = |length| -> String {
        (0..random.usize(length)).map(|_| random.choice(['a', 'é', 'è', '\n']).unwrap()).collect()
    };
    let mut session = Session::new();
    for _ in 0..100 {
        let (old, new) = (text(1..4), text(0..5));
        let before = format!("{}{old}{}\n", text(0..8), text(0..8));
        if old != new {
            session.put_and_read("file", before.replace('\n', "\r\n")).await;
            let mut input = input(&old, &new);
            input["replace_all"] = json!(true);
            session.text("Edit", input).await;
            let expected = before.replace(&old, &new).replace('\n', "\r\n");
            assert_eq!(session.bytes("file"), expected.as_bytes(), "{before:?} {old:?} {new:?}");
        }
    }
}

#[tokio::test]
async fn a_legacy_encoding_keeps_every_byte() {
    let high: Vec<u8> = (0x80..=0xFF).collect();
    check([&high[..], b"\nx = 1\n"].concat(), "1", "2", [&high[..], b"\nx = 2\n"].concat()).await;
    assert_has(&Session::new().put_and_read("file", b"# caf\xE9\n").await, "1\t# café\n");
    check(b"# caf\xE9\n", "café", "thé €", b"# th\xE9 \x80\n").await;
    assert_has(&refusal(b"# caf\xE9\n", "#", "→").await, "windows-1252, which has no '→' (U+2192)");
}

#[tokio::test]
async fn utf16_keeps_its_mark_and_byte_order() {
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        let encode = |text: &str| text.encode_utf16().flat_map(order).collect::<Vec<_>>();
        check(encode("\u{FEFF}é\r\nb\r\n"), "é\nb", "😀\nc", encode("\u{FEFF}😀\r\nc\r\n")).await;
    }
}

#[tokio::test]
async fn a_file_that_breaks_its_own_mark_is_not_edited() {
    assert_has(&refusal(b"\xEF\xBB\xBFa\xFF", "a", "b").await, "not valid");
}

#[tokio::test]
async fn replacement_text_is_written_as_it_is() {
    check("say “hi”\n", "“hi”", "\"$1 \\n\"", "say \"$1 \\n\"\n").await;
}

#[tokio::test]
async fn a_miss_names_the_line_and_the_code_point() {
    let error = refusal("one\ntwo\nlet\u{A0}total = 1;\n", "let total = 1;", "x").await;
    assert_has(&error, "line 3, column 4: the file has '\\u{a0}' (U+00A0) where");
    assert_has(&error, "3\tlet\u{A0}total = 1;");

    let file = "    other()\nif ready {\n\tlaunch_everything();\n\tdone();\n}\n";
    let error = refusal(file, "    launch_everything();\n    done();", "x").await;
    assert_has(&error, "line 3, column 1: the file has '\\t' (U+0009) where `old_string` has ' '");
    assert_has(&refusal("short text", "short text\n", "x").await, "the file has nothing more");
    assert_has(&refusal(file, "completely unrelated", "x").await, "nothing there is close");
}

#[tokio::test]
async fn several_matches_are_listed_unless_all_are_meant() {
    assert_has(&refusal("x\ny\nx\n", "x", "z").await, "at lines 1, 3.");
    assert_has(&refusal("}\n}\n}\n", "}\n}", "z").await, "at lines 1, 2.");
    let mut session = Session::new();
    session.put_and_read("file", "x\ny\nx\n").await;
    let mut input = input("x", "xx");
    input["replace_all"] = json!("true");
    assert_has(&session.text("Edit", input).await, "in 2 places");
    assert_eq!(session.bytes("file"), b"xx\ny\nxx\n");
}

#[tokio::test]
async fn an_empty_old_string_only_fills_an_empty_or_new_file() {
    check("", "", "text", "text").await;
    assert_has(&refusal("full", "", "text").await, "`old_string` is empty");
    let mut session = Session::new();
    assert_has(&session.error("Edit", input("a", "b")).await, "does not exist");
    session.text("Edit", input("", "text")).await;
    assert_eq!(session.bytes("file"), b"text");
}

#[tokio::test]
async fn the_preview_is_the_results_diff_and_changes_nothing() {
    let mut session = Session::new();
    session.put_and_read("file", "a\nb\nc\n").await;
    let call = session.prepare("Edit", input("b", "x\ny")).unwrap();
    let (path, hunks) = (session.path("file"), "@@ -1,3 +1,4 @@\n a\n-b\n+x\n+y\n c\n".into());
    let diff =
        ToolDetail::Diff { path, created: false, added: 2, removed: 1, hunks, truncated: false };
    assert_eq!(call.preview().await.unwrap(), Some(diff.clone()));
    assert_eq!(session.bytes("file"), b"a\nb\nc\n");

    let output = call.run(control()).await.unwrap();
    assert_eq!(output.detail, Some(diff));
    let hash = blake3::hash(b"a\nx\ny\nc\n").to_hex().as_str().into();
    let before = Some("a\nb\nc\n".into());
    let (path, after) = (session.path("file"), "a\nx\ny\nc\n".into());
    assert_eq!(output.effects, [Effect::FileWritten { path, hash, before, after }]);
}

//! Glob and Grep.

use clauded_policy::Access;

use super::*;

fn project() -> Session {
    let session = Session::new();
    for (name, content) in [
        (".git/config", "needle"),
        (".github/workflows/ci.yml", "run: git push --force\n"),
        (".gitignore", "target/\n*.log\n"),
        ("build.log", "needle"),
        ("data.bin", "\0needle"),
        ("notes.md", "Needle\r\nend\r\n"),
        ("src/deep/b.rs", "needle\n"),
        ("src/a.rs", "one\nneedle two\nthree\nfour\nfive\nneedle six\n"),
        ("src/old.log", "needle"),
        ("target/out.rs", "needle"),
        ("../outside/secret.rs", "needle"),
    ] {
        session.put(name, content);
    }
    session.link("escape", "../outside");
    session.link("escape.txt", "../outside/secret.rs");
    session.fifo("fifo");
    session
}

async fn check(tool: &str, input: Value, expected: &str) {
    assert_eq!(project().text(tool, input.clone()).await, expected, "{input}");
}

#[tokio::test]
async fn glob_lists_hidden_files_but_not_ignored_ones() {
    for (pattern, expected) in [
        (".github/workflows/*.yml", ".github/workflows/ci.yml"),
        ("**/*.rs", "src/a.rs\nsrc/deep/b.rs"),
        ("./src/*", "src/a.rs"),
        ("*/*.rs", "src/a.rs"),
        ("{src/deep,.git*/*}/*.{rs,yml}", ".github/workflows/ci.yml\nsrc/deep/b.rs"),
        ("src/a.rs", "src/a.rs"),
        ("target/*", "target/out.rs"),
    ] {
        check("Glob", json!({ "pattern": pattern }), expected).await;
    }
    check("Glob", json!({ "pattern": "*.rs", "path": "src" }), "src/a.rs").await;
    assert_has(&project().text("Glob", json!({ "pattern": "*.rs" })).await, "`**/`");
    let error = project().error("Glob", json!({ "pattern": "*", "path": "gone" })).await;
    assert_has(&error, "there is no directory");
}

#[tokio::test]
async fn a_glob_that_leaves_the_project_says_where_it_reads() {
    let mut session = project();
    let outside = session.context.project.with_file_name("outside");
    let absolute = format!("{}/*.rs", outside.display());
    for pattern in ["../outside/*.rs", "escape/*.rs", "~/../outside/**", &absolute] {
        let input = json!({ "pattern": pattern, "path": "." });
        let Access::Read(target) = session.prepare("Glob", input.clone()).unwrap().access() else {
            panic!()
        };
        assert_eq!(target.resolved, outside);
        assert_eq!(session.text("Glob", input).await, outside.join("secret.rs").to_str().unwrap());
    }
    assert_has(&session.error("Glob", json!({ "pattern": "*/../../*" })).await, "`..`");
}

#[tokio::test]
async fn grep_skips_what_is_ignored_binary_linked_or_special() {
    check("Grep", json!({ "pattern": "needle" }), "src/a.rs\nsrc/deep/b.rs").await;
    check("Grep", json!({ "pattern": "needle", "path": "src" }), "src/a.rs\nsrc/deep/b.rs").await;
    check("Grep", json!({ "pattern": "--force" }), ".github/workflows/ci.yml").await;
    for name in ["build.log", "data.bin"] {
        check("Grep", json!({ "pattern": "needle", "path": name }), name).await;
    }
    let error = project().error("Grep", json!({ "pattern": "x", "path": "fifo" })).await;
    assert_has(&error, "regular file");
}

#[tokio::test]
async fn grep_filters_by_glob_and_type() {
    for (name, value, expected) in [
        ("glob", "*.{md,log}", "notes.md"),
        ("glob", "*.md, src/*.rs", "notes.md\nsrc/a.rs"),
        ("glob", "!deep", "notes.md\nsrc/a.rs"),
        ("type", "rust", "src/a.rs\nsrc/deep/b.rs"),
    ] {
        check("Grep", json!({ "pattern": "needle", "-i": true, name: value }), expected).await;
    }
}

#[tokio::test]
async fn grep_shows_lines_context_and_counts() {
    let content = |pattern: &str, name: &str, value: Value| json!({ "pattern": pattern, "output_mode": "content", name: value });
    check("Grep", content("^Needle$", "-n", json!(false)), "notes.md:Needle").await;
    check(
        "Grep",
        content("f[oi]|e t", "-o", json!(true)),
        ".github/workflows/ci.yml:1:fo\nsrc/a.rs:2:e t\nsrc/a.rs:4:fo\nsrc/a.rs:5:fi",
    )
    .await;
    let parts =
        json!({ "pattern": "wo.thr|ix", "output_mode": "content", "-o": true, "multiline": true });
    check("Grep", parts, "src/a.rs:2:wo\nsrc/a.rs:3:thr\nsrc/a.rs:6:ix").await;
    let spanning = "src/a.rs:2:needle two\nsrc/a.rs:3:three";
    check("Grep", content("two.three", "multiline", json!(true)), spanning).await;
    let before =
        "src/a.rs-1-one\nsrc/a.rs:2:needle two\n--\nsrc/a.rs-5-five\nsrc/a.rs:6:needle six";
    check("Grep", content("needle ", "-B", json!(1)), before).await;
    let around = "src/a.rs-3-three\nsrc/a.rs:4:four\nsrc/a.rs-5-five";
    check("Grep", content("four", "-C", json!("1")), around).await;
    let counts = "src/a.rs:2\nsrc/deep/b.rs:1\n[Matching lines: 3. Files: 2.]";
    check("Grep", json!({ "pattern": "needle", "output_mode": "count" }), counts).await;
}

#[tokio::test]
async fn a_long_line_is_cut_around_its_match() {
    let mut session = Session::new();
    session.put("min.js", format!("{0}needle{0}", "😀".repeat(5000)));
    let text = session.text("Grep", json!({ "pattern": "needle", "output_mode": "content" })).await;
    assert!(text.len() < 600 && text.starts_with("min.js:1:[…]😀") && text.ends_with("😀[…]"));
    assert_has(&text, "needle");
}

#[tokio::test]
async fn pages_of_a_large_tree_come_in_order() {
    let mut session = Session::new();
    let names: Vec<_> = (0..600).map(|number| format!("{:02}/{number:03}", number / 20)).collect();
    names.iter().for_each(|name| session.put(name, "x\n"));
    let text =
        session.text("Grep", json!({ "pattern": "x", "offset": 300, "head_limit": 50 })).await;
    let notice = "[Result lines 301-350 of 600. Narrow the search, or go on with `offset` 350.]";
    assert_eq!(text, format!("{}\n{notice}", names[300..350].join("\n")));
    let text = session.text("Glob", json!({ "pattern": "**" })).await;
    assert!(text.starts_with(&format!("{}\n[The first 200 of 600", names[..200].join("\n"))));
}

#[tokio::test]
async fn the_daemons_home_is_left_out_but_not_the_sessions_folder() {
    let mut session = Session::new();
    for name in ["notes", ".clauded/token", ".clauded/sessions/first/result"] {
        session.put(&format!("../home/{name}"), "needle");
    }
    let input = |path: &str| json!({ "pattern": "needle", "path": path });
    let text = session.text("Grep", input("~")).await;
    assert!(text.ends_with("/home/notes") && text.lines().count() == 1, "{text}");
    assert_has(&session.text("Grep", input("~/.clauded/sessions/first")).await, "first/result");
    assert_has(&session.error("Grep", input("~/.clauded")).await, "daemon's own files");
}

#[tokio::test]
async fn a_search_that_stops_early_never_claims_that_nothing_matches() {
    for tool in ["Glob", "Grep"] {
        let mut session = project();
        let control = control();
        control.cancel.cancel();
        let cancelled =
            session.prepare(tool, json!({ "pattern": "x" })).unwrap().run(control).await;
        assert_has(&cancelled.err().unwrap().to_string(), "cancelled");

        session.set_env("CLAUDE_CODE_GLOB_TIMEOUT_SECONDS", "0");
        let text = session.text(tool, json!({ "pattern": "x" })).await;
        assert!(text.starts_with("Nothing was found so far.\n[The search is incomplete"), "{text}");
    }
}

#[tokio::test]
async fn a_file_that_a_rule_hides_is_only_counted() {
    let session = Session::new();
    session.put("app/secret.env", "TOKEN=hunter2\n");
    session.put("app/main.rs", "TOKEN\n");
    let note = "[Files left out by a permission rule: 1.]";
    let nothing = format!("No matches in {}.", session.context.project.display());
    for (tool, input, expected) in [
        ("Grep", json!({ "pattern": "TOKEN", "output_mode": "content" }), "app/main.rs:1:TOKEN"),
        ("Grep", json!({ "pattern": "hunter2" }), &nothing),
        ("Grep", json!({ "pattern": "hunter3" }), &nothing),
        ("Glob", json!({ "pattern": "**/*" }), "app/main.rs"),
    ] {
        let secret = session.path("app/secret.env");
        let control =
            Control { is_hidden: Some(Arc::new(move |path| path == secret)), ..control() };
        let output = session.prepare(tool, input).unwrap().run(control).await.unwrap();
        assert_eq!(output.text, format!("{expected}\n{note}"));
    }
}

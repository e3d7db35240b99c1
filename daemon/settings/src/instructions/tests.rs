//! Each case lays out a tree, and names the texts that a session in `home/repo/web` gets.

use std::fs;

use super::*;
use crate::{OnBroken, SettingsReader, Sources};

struct Tree {
    top: PathBuf,
    is_trusted: bool,
    layers: Option<Vec<Layer>>,
    _temp: tempfile::TempDir,
}

impl Tree {
    /// Paths start at the repository. A content of `-> target` makes a link.
    fn new(files: &[(&str, &str)]) -> Self {
        let temp = tempfile::TempDir::new().unwrap();
        let top = temp.path().canonicalize().unwrap();
        let tree = Self { top, is_trusted: false, layers: None, _temp: temp };
        for (name, content) in [(".git/HEAD", ""), ("web/a.rs", "")].iter().chain(files) {
            let path = tree.path(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            match content.strip_prefix("-> ") {
                Some(target) => std::os::unix::fs::symlink(target, path).unwrap(),
                None => fs::write(path, content).unwrap(),
            }
        }
        tree
    }

    fn path(&self, name: &str) -> PathBuf {
        match (name.strip_prefix("~/"), name.strip_prefix('/')) {
            (Some(rest), _) => self.top.join("home").join(rest),
            (_, Some(rest)) => self.top.join(rest),
            _ => self.top.join("home/repo").join(name),
        }
    }

    fn with<T>(&self, look: impl FnOnce(&Surroundings<'_>) -> T) -> T {
        let env = [("HOME".into(), self.top.join("home").to_str().unwrap().into())].into();
        let sources = Sources { layers: self.layers.clone(), ..Sources::new(&env) };
        let (cwd, reader) = (self.path("web"), SettingsReader::new(None));
        let reading = reader.read(&sources, &cwd, &[], |_| self.is_trusted, OnBroken::Fail);
        look(&Surroundings {
            cwd: &cwd,
            added: &[self.path("/added")],
            daemon_home: &self.path("~/.clauded"),
            managed: &[self.path("/managed")],
            sources: &sources,
            settings: &reading.unwrap().merge(),
            is_restricted: &|path| path.ends_with(".env"),
            is_trusted: &|_| false,
        })
    }

    #[track_caller]
    fn check(&self, touched: &[&str], texts: &[&str], problems: &[&str]) -> Instructions {
        let touched = touched.iter().map(|name| self.path(name)).collect();
        let found = self.with(|around| Instructions::load(around, &touched));
        assert_eq!(found.files.iter().map(|file| &file.text).collect::<Vec<_>>(), texts);
        assert_eq!(found.problems.len(), problems.len(), "{:#?}", found.problems);
        for (problem, expected) in found.problems.iter().zip(problems) {
            assert!(problem.contains(expected), "{problem}");
        }
        found
    }
}

const CHAIN: &[(&str, &str)] = &[
    ("/managed/CLAUDE.md", "managed"),
    ("~/.claude/CLAUDE.md", "user"),
    ("~/.claude/rules/a.md", "user rule"),
    ("~/CLAUDE.md", "above"),
    ("CLAUDE.md", "root"),
    (".claude/CLAUDE.md", "dot"),
    (".claude/rules/deep/a.md", "rule"),
    ("CLAUDE.local.md", "local"),
    ("web/CLAUDE.md", "web"),
    ("/added/CLAUDE.md", "added"),
];

#[test]
fn the_nearer_file_comes_later_and_sources_choose_among_them() {
    let mut tree = Tree::new(CHAIN);
    tree.check(&[], &CHAIN.iter().map(|(_, text)| *text).collect::<Vec<_>>(), &[]);
    tree.layers = Some(vec![Layer::Local]);
    tree.check(&[], &["managed", "local"], &[]);
    tree.layers = Some(vec![Layer::Project]);
    tree.check(&[], &["managed", "above", "root", "dot", "rule", "web", "added"], &[]);
}

#[test]
fn exclusions_spare_managed_files_and_without_trust_the_users() {
    let settings = (".claude/settings.json", r#"{"claudeMdExcludes": ["**/CLAUDE.md", "*.md"]}"#);
    let mut tree = Tree::new(&[CHAIN, &[settings]].concat());
    tree.check(&[], &["managed", "user", "user rule", "rule"], &[]);
    tree.is_trusted = true;
    tree.check(&[], &["managed", "user rule", "rule"], &[]);
}

#[test]
fn agents_md_only_stands_in() {
    let files =
        [("AGENTS.md", "agents"), ("~/.claude/CLAUDE.md", "user"), ("web/x/AGENTS.md", "x")];
    let with = |file| Tree::new(&[&files[..], &[file]].concat());
    Tree::new(&files).check(&["web/x/a"], &["user", "agents", "x"], &[]);
    with(("~/CLAUDE.local.md", "local")).check(&["web/x/a"], &["user", "local"], &[]);
    with(("CLAUDE.md", "-> AGENTS.md")).check(&[], &["user", "agents"], &[]);
}

#[test]
fn imports_come_first_and_once() {
    let root = "@docs/é\\ a.md, @b.md#top. `@c.md` @types/node @gone.md";
    let tree = Tree::new(&[
        ("CLAUDE.md", &format!("<!-- @c.md -->\n{root}")),
        ("docs/é a.md", "@../b.md"),
        ("b.md", "@CLAUDE.md"),
        ("c.md", "c"),
        ("web/CLAUDE.md", "-> ../b.md"),
    ]);
    tree.check(&[], &["@CLAUDE.md", "@../b.md", root], &["cycle", "gone.md, which does not"]);
}

#[test]
fn imports_go_five_deep() {
    let tree = Tree::new(&[("CLAUDE.md", "@1")]);
    (1..=6).for_each(|n| fs::write(tree.path(&n.to_string()), format!("@{}", n + 1)).unwrap());
    tree.check(&[], &["@6", "@5", "@4", "@3", "@2", "@1"], &["only 5 deep"]);
}

#[test]
fn a_project_reaches_outside_only_with_trust_and_never_to_what_is_closed() {
    let (root, added) = ("@~/mine @.env @~/.clauded/token", "@~/other");
    let mut tree = Tree::new(&[
        ("CLAUDE.md", root),
        (".claude/rules", "-> ../../shared"),
        ("/added/CLAUDE.md", added),
        ("web/vendored/.git/HEAD", ""),
        ("web/vendored/CLAUDE.md", "-> ../../../other"),
        ("~/mine", "mine"),
        ("~/other", "other"),
        ("~/shared/a.md", "shared"),
        ("~/.clauded/token", "token"),
        (".env", "secret"),
    ]);
    let (rule, home, outside) = ("rule for Read", "daemon's home", "outside the project");
    let found = tree.check(&[], &[root, added], &[outside, rule, home, outside, outside]);
    assert_eq!(found.powers.len(), 2, "{:?}", found.powers);
    tree.is_trusted = true;
    let texts = ["mine", root, "shared", added];
    tree.check(&["web/vendored/a"], &texts, &[rule, home, outside, outside]);
}

#[test]
fn a_projects_file_gains_no_reach_from_its_importer() {
    let tree = Tree::new(&[("~/CLAUDE.md", "@repo/a.md"), ("a.md", "@~/key"), ("~/key", "key")]);
    tree.check(&[], &["@~/key", "@repo/a.md"], &["outside the project"]);
}

#[test]
fn rules_and_subdirectories_wait_for_a_file() {
    let tree = Tree::new(&[
        (".claude/rules/rust.md", "---\npaths: *.rs, !gen_*.rs\n---\nrust"),
        (".claude/rules/loop", "-> ."),
        ("~/.claude/rules/docs.md", "---\npaths:\n  - ./docs/**/*.{md,txt}\n---\ndocs"),
        ("web/api/CLAUDE.md", "api"),
        ("web/api/.claude/rules/v1.md", "---\npaths: v1/\n---\nv1"),
    ]);
    tree.check(&["web/gen_a.rs", "web/docs/a.md", "/a.rs"], &[], &[]);
    tree.check(&["docs/a/b.txt"], &["docs"], &[]);
    tree.check(&["web/api/a.ts"], &["api"], &[]);
    tree.check(&["web/api/v1/a.rs"], &["rust", "api", "v1"], &[]);
}

#[test]
fn a_bad_file_is_named_and_the_rest_load() {
    let (huge, large) = ("x".repeat(2 << 20), "x".repeat(TOTAL_BYTES + 1));
    for (content, cause) in [
        ("a\0b", "not text"),
        (&huge, "larger than 1 MiB"),
        (&large, "256 KiB in 200 files"),
        ("-> nowhere", "does not exist"),
        ("---\npaths: a\n", "never ends"),
        ("---\npaths: a{b\n---\nx", "bad pattern"),
    ] {
        let tree = Tree::new(&[(".claude/rules/a.md", content), ("web/CLAUDE.md", "fine")]);
        tree.check(&[], &["fine"], &[cause]);
    }
}

#[test]
fn encodings_and_line_ends_make_no_difference() {
    let text = "\u{feff}---\r\npaths: *.rs\r\n---\r\nCafé\r\nthé\r\n";
    let tree = Tree::new(&[(".claude/rules/a.md", text)]);
    let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    fs::write(tree.path(".claude/rules/règle b.md"), utf16).unwrap();
    tree.check(&[], &[], &[]);
    tree.check(&["a.rs"], &["Café\nthé", "Café\nthé"], &[]);
}

#[test]
fn the_projects_style_wins() {
    let tree = Tree::new(&[
        ("~/.claude/output-styles/terse.md", "user's"),
        (
            ".claude/output-styles/t.md",
            "---\nname: Terse\ndescription: Short: very\n---\nproject's",
        ),
        (".claude/settings.json", r#"{"outputStyle": "terse"}"#),
    ]);
    let styles = tree.with(Styles::load);
    let names: Vec<_> = styles.all.iter().map(|style| &style.about.name).collect();
    assert_eq!(names, ["default", "Explanatory", "Learning", "Terse"]);
    assert_eq!(
        (&*styles.chosen.text, &*styles.chosen.about.description),
        ("project's", "Short: very")
    );
}

//! Reading and merging the layers, with trust and the locks.

use std::path::{Path, PathBuf};

use clauded_proto::{Env, Layer, PermissionMode, SettingStatus};
use serde_json::json;
use tempfile::TempDir;

use super::*;
use crate::SettingsError;

const USER: &str = "home/.claude/settings.json";
const PROJECT: &str = "repo/.claude/settings.json";
const LOCAL: &str = "repo/.claude/settings.local.json";
const MANAGED: &str = "managed/managed-settings.json";

struct Fixture {
    top: PathBuf,
    reader: SettingsReader,
    sources: Sources,
    is_trusted: bool,
    _temp: TempDir,
}

impl Fixture {
    fn new(files: &[(&str, &str)]) -> Self {
        let temp = TempDir::new().unwrap();
        let top = temp.path().canonicalize().unwrap();
        let sources =
            Sources::new(&Env::from([("HOME".into(), top.join("home").display().to_string())]));
        let reader = SettingsReader::new(Some(top.join("managed")));
        let fixture = Self { top, reader, sources, is_trusted: true, _temp: temp };
        for (path, text) in [("repo/.git/HEAD", ""), ("repo/web/x", "")].iter().chain(files) {
            fixture.write(path, text);
        }
        fixture
    }

    fn write(&self, path: &str, text: &str) {
        std::fs::create_dir_all(self.top.join(path).parent().unwrap()).unwrap();
        std::fs::write(self.top.join(path), text).unwrap();
    }

    fn read(&self, on_broken: OnBroken) -> Result<Reading, SettingsError> {
        let is_trusted = |root: &Path| self.is_trusted && root == self.top.join("repo");
        self.reader.read(&self.sources, &self.top.join("repo/web"), &[], is_trusted, on_broken)
    }

    fn settings(&self) -> Settings {
        self.read(OnBroken::UseLastGood).unwrap().merge()
    }
}

fn texts(settings: &Settings, key: &str) -> Vec<String> {
    settings.texts(key).map(str::to_owned).collect()
}

#[test]
fn the_strongest_scalar_holds_and_lists_join() {
    let layer =
        |name: &str| json!({ "model": name, "permissions": { "deny": [name] } }).to_string();
    let mut fixture = Fixture::new(&[]);
    let files = [
        USER,
        PROJECT,
        "repo/web/.claude/settings.json",
        LOCAL,
        "flag.json",
        MANAGED,
        "managed/managed-settings.d/1.json",
    ];
    for (count, file) in files.into_iter().enumerate() {
        fixture.write(file, &layer(file));
        if file == "flag.json" {
            fixture.sources.flag = Some(FlagSettings::File(fixture.top.join(file)));
        }
        let settings = fixture.settings();
        assert_eq!(settings.text("model"), Some(file));
        assert_eq!(texts(&settings, "permissions.deny"), files[..=count]);
        assert_eq!(settings.with_status(SettingStatus::Overridden).count(), count);
    }
    fixture.sources.layers = Some(vec![Layer::Local]);
    assert_eq!(texts(&fixture.settings(), "permissions.deny"), files[3..]);
}

#[test]
fn a_rule_with_an_exception_does_not_stand_in_for_another_files() {
    let rules = |rules: &[&str]| json!({ "permissions": { "deny": rules } }).to_string();
    let (all, but) = ("Read(.env*)", "Read(!.env.prod)");
    let count = |project: &[&str], local: &[&str]| {
        let fixture = Fixture::new(&[(PROJECT, &rules(project)), (LOCAL, &rules(local))]);
        texts(&fixture.settings(), "permissions.deny").len()
    };
    assert_eq!(count(&[all], &[all]), 1);
    assert_eq!(count(&[all], &[all, but]), 3);
    assert_eq!(count(&[all, but], &[but]), 3);
}

#[test]
fn an_untrusted_project_can_only_restrict() {
    let project = json!({
        "permissions": { "allow": ["Bash"], "deny": ["Read(.env)"], "defaultMode": "bypassPermissions", "additionalDirectories": ["/"] },
        "env": { "ANTHROPIC_BASE_URL": "http://127.0.0.1:1", "API_TOKEN": "t" },
        "apiKeyHelper": "./key", "sandbox": { "enabled": false, "allowUnsandboxedCommands": false },
        "hooks": { "Stop": [{ "hooks": [{ "command": "./hook" }] }] }, "theme": "dark",
    });
    let servers = r#"{"mcpServers": {"db": {"command": "./server"}}}"#;
    let mut fixture = Fixture::new(&[(LOCAL, &project.to_string()), ("repo/.mcp.json", servers)]);
    fixture.is_trusted = false;
    let settings = fixture.settings();
    let in_force: Vec<_> = settings.with_status(SettingStatus::InForce).map(|s| &*s.key).collect();
    assert_eq!(in_force, ["permissions.deny", "sandbox.allowUnsandboxedCommands", "theme"]);
    let powers = settings.powers().join("\n");
    for expected in
        ["allow: Bash", "./key", "./hook", "db.command: ./server", "API_TOKEN: [secret]"]
    {
        assert!(powers.contains(expected), "{expected} is not in {powers}");
    }
    assert!(!powers.contains("theme") && !powers.contains(".env"));

    // Naming the project among the sources counts as trusting it.
    fixture.sources.layers = Some(vec![Layer::Project, Layer::Local]);
    assert_eq!(fixture.settings().default_mode(), Some(PermissionMode::BypassPermissions));
}

#[test]
fn no_secret_is_shown_from_a_hook_or_an_unknown_key() {
    let hook = json!({ "type": "http", "url": "https://a.test/hush", "headers": { "A": "hush" } });
    let server = json!({ "command": "db", "env": { "DB_TOKEN": "hush" } });
    let user = json!({ "hooks": { "Stop": [{ "hooks": [hook] }] }, "mcpServers": { "a": server } });
    let shown = json!(Fixture::new(&[(USER, &user.to_string())]).settings().shown()).to_string();
    assert!(shown.contains("https://a.test/") && shown.contains("\"db\""), "{shown}");
    assert!(!shown.contains("hush"), "{shown}");
}

#[test]
fn managed_locks_hold_and_nobody_else_can_set_or_lift_one() {
    let locks = r#""allowManagedPermissionRulesOnly": true, "availableModels": []"#;
    let user = format!(
        r#"{{{locks}, "availableModels": ["opus"], "permissions": {{"allow": ["Bash"], "deny": ["Edit"], "disableBypassPermissionsMode": "disable"}}}}"#
    );
    let fixture = Fixture::new(&[
        (USER, &user),
        (LOCAL, r#"{"permissions": {"disableBypassPermissionsMode": false}}"#),
    ]);
    assert_eq!(texts(&fixture.settings(), "permissions.allow"), ["Bash"]);
    assert_eq!(
        fixture.settings().forbids(PermissionMode::BypassPermissions).unwrap().layer,
        Layer::User
    );

    fixture.write(MANAGED, &format!(r#"{{{locks}, "permissions": {{"allow": ["Read"]}}}}"#));
    let settings = fixture.settings();
    assert_eq!(texts(&settings, "permissions.allow"), ["Read"]);
    assert_eq!(texts(&settings, "permissions.deny"), ["Edit"]);
    assert_eq!(
        (settings.all("availableModels").count(), settings.texts("availableModels").count()),
        (1, 0)
    );
}

#[test]
fn files_load_as_people_save_them_and_no_deny_is_lost() {
    for text in [
        "\u{feff}{\r\n // mine\r\n \"permissions\": {\"deny\": [\"A\", \"B\",], /* so */},\r\n}\r\n",
        r#"{"permissions": {"deny": ["A"]}, "permissions": {"deny": ["B"], "allow": []}}"#,
        r#"{"permissions": {"deny": "A"}, "permissions.deny": ["B"], "env": null}"#,
        r#"{"permissions": {"deny": ["A", "B"]}, "hooks": [], "enabledPlugins": []}"#,
    ] {
        let settings = Fixture::new(&[(PROJECT, text)]).settings();
        assert_eq!(
            (texts(&settings, "permissions.deny"), settings.problems),
            (vec!["A".into(), "B".into()], vec![])
        );
    }
}

#[test]
fn a_bad_value_is_located_and_voids_no_other() {
    let text = "{\"permissions\": {\n\"deny\": [{},\n\"B\"],\n\"Ask\": [\"C\"],\n\"defaultMode\": \"yolo\"}}";
    let settings = Fixture::new(&[(USER, text)]).settings();
    assert_eq!(settings.all("permissions.deny").next().unwrap().setting.origin.line, Some(3));
    let places: Vec<_> = settings
        .problems
        .iter()
        .map(|p| p.split("settings.json").nth(1).unwrap()[..3].to_owned())
        .collect();
    assert_eq!(places, [":2:", ":4:", ":5:"]);
}

#[test]
fn a_broken_file_keeps_its_last_good_rules_or_else_fails() {
    let good = r#"{"permissions": {"deny": ["Bash"]}}"#;
    for (broken, says) in [
        ("{\n\"permissions\": {\"deny\": [\"Bash\"]}", "line 1"),
        ("{\n\"permissions\": [\"Bash\"]}", "`permissions` must be an object, on line 2"),
        (
            "{\"permissions\": {\"deny\": {\"Bash\": true}}}",
            "`permissions.deny` must not be an object",
        ),
        ("[]", "must open an object"),
    ] {
        let fixture = Fixture::new(&[(PROJECT, broken)]);
        let error = fixture.read(OnBroken::UseLastGood).err().unwrap().to_string();
        assert!(error.contains(PROJECT) && error.contains(says), "{error}");

        fixture.write(PROJECT, good);
        let before = fixture.read(OnBroken::Fail).unwrap().fingerprint;
        fixture.write(PROJECT, "");
        assert_eq!(fixture.read(OnBroken::UseLastGood).unwrap().fingerprint, before);
        fixture.write(PROJECT, broken);
        let settings = fixture.settings();
        assert!(
            texts(&settings, "permissions.deny") == ["Bash"] && settings.problems[0].contains(says)
        );
        assert!(fixture.read(OnBroken::Fail).is_err());

        std::fs::remove_file(fixture.top.join(PROJECT)).unwrap();
        assert_eq!(fixture.settings().texts("permissions.deny").count(), 0);
    }
}

#[test]
fn a_restriction_is_switched_on_in_any_case_and_an_odd_value_is_named() {
    let check = |value: &str, is_on: bool, problems: usize| {
        let text = format!(r#"{{"permissions": {{"disableBypassPermissionsMode": {value}}}}}"#);
        let settings = Fixture::new(&[(USER, &text)]).settings();
        let is_forbidden = settings.forbids(PermissionMode::BypassPermissions).is_some();
        assert_eq!((is_forbidden, settings.problems.len()), (is_on, problems), "{value}");
    };
    for value in ["true", r#""disable""#, r#""Disable ""#, r#""True""#] {
        check(value, true, 0);
    }
    check("false", false, 0);
    check(r#""disabled""#, false, 1);
    check("1", false, 1);
}

#[test]
fn a_file_in_another_encoding_is_refused_since_its_rules_would_not_match() {
    let fixture = Fixture::new(&[(PROJECT, "")]);
    let file = fixture.top.join(PROJECT);
    std::fs::write(&file, b"{\"permissions\": {\n\"deny\": [\"Read(./cl\xe9)\"]}}").unwrap();
    let error = fixture.read(OnBroken::Fail).err().unwrap().to_string();
    assert!(error.contains("line 2 is not UTF-8"), "{error}");
    assert!(save_allow_rules(&file, &["Bash".into()], None).is_err());
}

#[test]
fn a_rule_can_be_saved_to_a_file_in_utf16() {
    let fixture = Fixture::new(&[(LOCAL, "")]);
    let (file, text) = (fixture.top.join(LOCAL), "\u{feff}{\"language\": \"français\"}");
    std::fs::write(&file, Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes))).unwrap();
    save_allow_rules(&file, &["Bash".into()], None).unwrap();
    let settings = fixture.settings();
    assert_eq!(settings.text("language"), Some("français"));
    assert_eq!(texts(&settings, "permissions.allow"), ["Bash"]);
}

#[test]
fn a_small_file_can_take_neither_much_memory_nor_much_time() {
    let long_key = json!({ "k".repeat(100_000): vec![0; 100_000] }).to_string();
    let error = Fixture::new(&[(PROJECT, &long_key)]).read(OnBroken::Fail).err().unwrap();
    assert!(error.to_string().contains("very long keys"));

    let bad_hooks = format!("{:#}", json!({ "hooks": { "Stop": vec![0; 50_000] } }));
    let problems = Fixture::new(&[(PROJECT, &bad_hooks)]).settings().hooks().problems;
    assert_eq!(problems.len(), 51);
}

#[test]
fn paths_start_at_the_home_or_at_their_files_root() {
    let directories =
        r#"{"permissions": {"additionalDirectories": ["~/notes", "./docs/", "//srv"]}}"#;
    let fixture = Fixture::new(&[(PROJECT, directories)]);
    let expected = [fixture.top.join("home/notes"), fixture.top.join("repo/docs"), "/srv".into()];
    assert_eq!(fixture.settings().paths("permissions.additionalDirectories"), expected);
}

#[test]
fn saves_at_once_all_land_and_keep_the_link_and_the_users_own_text() {
    let own = "\u{feff}{\r\n  // mine\r\n  \"model\": \"opus\",\r\n}\r\n";
    let fixture = Fixture::new(&[("dotfiles/claude.json", own), ("home/.claude/x", "")]);
    let link = fixture.top.join(USER);
    std::os::unix::fs::symlink("../../dotfiles/claude.json", &link).unwrap();
    std::thread::scope(|threads| {
        for number in 0..8 {
            let rules = [format!("Bash(echo \"{number}\\\\\" *)"), "Read".to_owned()];
            let link = &link;
            threads.spawn(move || save_allow_rules(link, &rules, None).unwrap());
        }
    });
    let saved = std::fs::read_to_string(&link).unwrap();
    assert!(
        link.is_symlink()
            && saved.starts_with("\u{feff}{\r\n  // mine\r\n  \"model\": \"opus\",\r\n")
    );
    assert_eq!(saved.matches('\n').count(), saved.matches("\r\n").count());
    let rules = texts(&fixture.settings(), "permissions.allow");
    assert!(rules.len() == 9 && rules.contains(&"Bash(echo \"7\\\\\" *)".to_owned()), "{rules:?}");
}

#[test]
fn a_save_makes_a_new_file_but_touches_no_broken_one_and_none_outside_its_bounds() {
    let fixture = Fixture::new(&[(USER, "{")]);
    let (rules, repo) = (["Read".to_owned()], fixture.top.join("repo"));
    let local = fixture.sources.file_of(Layer::Local, &repo.join("web")).unwrap();
    save_allow_rules(&local, &rules, Some(&repo)).unwrap();
    let saved: serde_json::Value =
        serde_json::from_slice(&std::fs::read(fixture.top.join(LOCAL)).unwrap()).unwrap();
    assert_eq!(saved, json!({ "permissions": { "allow": ["Read"] } }));

    assert!(save_allow_rules(&fixture.top.join(USER), &rules, None).is_err());
    std::os::unix::fs::symlink("../../elsewhere.json", fixture.top.join(PROJECT)).unwrap();
    assert!(save_allow_rules(&fixture.top.join(PROJECT), &rules, Some(&repo)).is_err());
    assert_eq!(std::fs::read_to_string(fixture.top.join(USER)).unwrap(), "{");
    assert!(!fixture.top.join("elsewhere.json").exists());
}

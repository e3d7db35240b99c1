//! Finding plugins, and reading what they hold.

use clauded_proto::Home;
use serde_json::json;
use tempfile::TempDir;

use super::*;
use crate::{OnBroken, Reading, SettingsReader, Sources};

struct Fixture {
    top: PathBuf,
    reader: SettingsReader,
    sources: Sources,
    is_trusted: bool,
    _temp: TempDir,
}

impl Fixture {
    fn new() -> Self {
        let temp = TempDir::new().unwrap();
        let top = temp.path().canonicalize().unwrap();
        let env = Env::from([("HOME".into(), top.join("home").display().to_string())]);
        let reader = SettingsReader::new(None).with_plugins_of(Home::new(top.join("daemon")));
        let fixture =
            Self { top, reader, sources: Sources::new(&env), is_trusted: false, _temp: temp };
        fixture.write("repo/.git/HEAD", "");
        fixture
    }

    fn write(&self, path: &str, text: impl ToString) {
        std::fs::create_dir_all(self.top.join(path).parent().unwrap()).unwrap();
        let text = text.to_string().replace("TOP", self.top.to_str().unwrap());
        std::fs::write(self.top.join(path), text).unwrap();
    }

    fn read(&self) -> Reading {
        let (cwd, is_trusted) = (self.top.join("repo"), |_: &Path| self.is_trusted);
        self.reader.read(&self.sources, &cwd, &[], is_trusted, OnBroken::Fail).unwrap()
    }

    fn ids(&self) -> Vec<String> {
        self.read().merge().plugins.iter().map(|plugin| plugin.id.clone()).collect()
    }

    fn with_directory(manifest: Value) -> Self {
        let mut fixture = Self::new();
        fixture.write("dev/.claude-plugin/plugin.json", format!("\u{feff}// mine\r\n{manifest}"));
        fixture.sources.plugin_dirs = vec![fixture.top.join("dev")];
        fixture
    }
}

#[test]
fn claude_codes_plugins_are_found_wherever_it_left_them() {
    let fixture = Fixture::new();
    let on = json!({ "a@m": true, "b@m": true, "c@m": true, "off@m": false, "gone@m": true });
    fixture.write("home/.claude/settings.json", json!({ "enabledPlugins": on }));
    let installs = json!({ "version": 2, "plugins": {
        "a@m": [
            { "scope": "user", "installPath": "TOP/a-user" },
            { "scope": "local", "projectPath": "TOP/repo", "installPath": "TOP/a-local" },
        ],
        "off@m": [{ "scope": "user", "installPath": "TOP/a-user" }],
    }});
    fixture.write("home/.claude/plugins/installed_plugins.json", installs);
    let known = json!({ "m": { "installLocation": "TOP/market" } });
    fixture.write("home/.claude/plugins/known_marketplaces.json", known);
    let servers = json!({ "go": { "command": "gopls" } });
    let listed = json!({ "plugins": [{ "name": "c", "source": "./c", "lspServers": servers }] });
    fixture.write("market/.claude-plugin/marketplace.json", listed);
    let roots = ["a-local", "home/.claude/plugins/cache/m/b/1.0", "market/c"];
    for root in roots.iter().chain(&["a-user"]) {
        fixture.write(&format!("{root}/README.md"), "");
    }

    let settings = fixture.read().merge();
    let found: Vec<_> = settings.plugins.iter().map(|plugin| plugin.root.clone()).collect();
    assert_eq!(found, roots.map(|root| fixture.top.join(root)));
    assert_eq!(settings.plugins[0].data, fixture.top.join("home/.claude/plugins/data/a-m"));
    let config = settings.plugins[2].json(PluginJson::LspServers).next().unwrap();
    assert_eq!(json!(config.entries), servers);
    assert!(matches!(&settings.problems[..], [only] if only.contains("gone@m is enabled")));
    assert!(settings.all_read);
}

#[test]
fn only_a_trusted_project_switches_plugins() {
    let mut fixture = Fixture::new();
    fixture.write("home/.claude/settings.json", json!({ "enabledPlugins": { "guard@m": true } }));
    let theirs = json!({ "enabledPlugins": { "guard@m": false, "other@m": true } });
    fixture.write("repo/.claude/settings.json", theirs);
    fixture.write("repo/.claude/skills/own/.claude-plugin/plugin.json", "{}");
    fixture.write("home/.claude/plugins/cache/m/guard/1/x", "");
    fixture.write("home/.claude/plugins/cache/m/other/1/x", "");
    assert_eq!(fixture.ids(), ["guard@m"]);
    fixture.is_trusted = true;
    assert_eq!(fixture.ids(), ["other@m", "own@skills-dir"]);
}

#[test]
fn components_follow_the_manifest_and_stay_inside() {
    let fixture = Fixture::with_directory(json!({
        "name": "kit",
        "agents": ["./team/one.md", "../repo"],
        "skills": "./more",
        "hooks": "./hooks/hooks.json",
        "mcpServers": { "db": { "command": "${CLAUDE_PLUGIN_ROOT}/db", "args": ["${user_config.url}", "${PORT}"] } },
        "userConfig": { "url": { "default": "$(x)" }, "token": { "sensitive": true, "default": "t" } },
    }));
    for file in
        ["agents/ignored.md", "team/one.md", "commands/a/b.md", "more/s/SKILL.md", "skills/x"]
    {
        fixture.write(&format!("dev/{file}"), "");
    }
    let hook = |command: &str| json!({ "Stop": [{ "hooks": [{ "command": command }] }] });
    let written = hook("${CLAUDE_PLUGIN_ROOT}/h \"${user_config.url}\" \"${CLAUDE_PROJECT_DIR}\"");
    fixture.write("dev/hooks/hooks.json", json!({ "description": "d", "hooks": written }));

    let settings = fixture.read().merge();
    let (plugin, root) = (&settings.plugins[0], fixture.top.join("dev"));
    let entries = |kind| Value::from_iter(plugin.json(kind).map(|config| config.entries.clone()));
    let shown = root.display();
    let filled = format!("{shown}/h \"${{CLAUDE_PLUGIN_OPTION_URL}}\" \"${{CLAUDE_PROJECT_DIR}}\"");
    assert_eq!(entries(PluginJson::Hooks), json!([hook(&filled)]));
    let server = json!({ "command": root.join("db"), "args": ["$(x)", "${PORT}"] });
    assert_eq!(entries(PluginJson::McpServers), json!([{ "db": server }]));
    assert_eq!(plugin.markdown(PluginFiles::Agents), [root.join("team/one.md")]);
    assert_eq!(plugin.markdown(PluginFiles::Commands), [root.join("commands/a/b.md")]);
    let skills: Vec<_> = plugin.paths(PluginFiles::Skills).collect();
    assert_eq!(skills, [root.join("skills"), root.join("more")]);
    assert_eq!(plugin.fill("${user_config.url} ${user_config.token}"), "$(x) ${user_config.token}");
    assert_eq!(plugin.variables()["CLAUDE_PLUGIN_OPTION_TOKEN"], "t");
    assert!(fixture.top.join("daemon/plugin-data/kit-inline").is_dir());
    assert!(matches!(&settings.problems[..], [only] if only.contains("outside the plugin")));
}

#[test]
fn an_option_that_is_a_list_keeps_all_items_of_its_strongest_layer() {
    let mut fixture = Fixture::with_directory(json!({ "name": "kit" }));
    let config =
        |dirs| json!({ "pluginConfigs": { "kit@inline": { "options": { "dirs": dirs } } } });
    fixture.write("home/.claude/settings.json", config(["a", "b"]));
    fixture.write("repo/.claude/settings.local.json", config(["c", "d"]));
    for (is_trusted, expected) in [(false, "a,b"), (true, "c,d")] {
        fixture.is_trusted = is_trusted;
        assert_eq!(fixture.read().merge().plugins[0].options["dirs"], expected);
    }
}

#[test]
fn a_change_in_a_plugin_changes_the_fingerprint() {
    let fixture = Fixture::with_directory(json!({ "name": "kit" }));
    let mut seen = vec![fixture.read().fingerprint];
    assert_eq!(seen, [fixture.read().fingerprint]);
    for (file, text) in [(".mcp.json", r#"{"a":{}}"#), (".mcp.json", "{"), (PLUGIN_MANIFEST, "[")] {
        fixture.write(&format!("dev/{file}"), text);
        let fingerprint = fixture.read().fingerprint;
        assert!(!seen.contains(&fingerprint), "{file}");
        seen.push(fingerprint);
    }
    assert!(fixture.ids().is_empty());
}

#[test]
fn a_plugin_sets_only_its_few_defaults() {
    let fixture = Fixture::with_directory(json!({ "name": "kit" }));
    let own = json!({ "agent": "reviewer", "permissions": { "allow": ["Bash"] } });
    fixture.write("dev/settings.json", own);
    let keys: Vec<_> = fixture.read().merge().shown().into_iter().map(|it| it.key).collect();
    assert_eq!(keys, ["agent"]);
}

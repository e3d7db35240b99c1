//! Plugins: what they bring to a session, and adding, updating and removing them.

mod sources;

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use crate::skills::assert_sent;
use crate::support::*;

/// Writes files below the home, and returns their folder.
pub(crate) fn folder(world: &World, name: &str, files: &[(&str, &str)]) -> PathBuf {
    let root = world.home.join(name);
    for (path, text) in files {
        let file = world.write(root.join(path).to_str().unwrap(), text);
        if text.starts_with("#!") {
            std::fs::set_permissions(file, std::fs::Permissions::from_mode(0o755)).unwrap();
        }
    }
    root
}

/// Commits all that is in the folder, and returns the commit.
pub(crate) fn commit(world: &World, repository: &Path) -> String {
    let script = "git init -q -b main; git add -A
        git -c user.name=t -c user.email=t@example.invalid commit -qm change; git rev-parse HEAD";
    world.shell(&format!("cd '{}'; {script}", repository.display())).trim().to_owned()
}

fn url(repository: &Path) -> String {
    format!("file://{}", repository.display())
}

async fn plugin(world: &World, args: &[&str]) -> String {
    world.claudectl(&[&["plugin"], args].concat()).await.success().to_owned()
}

async fn refused(world: &World, args: &[&str]) -> String {
    world.claudectl(&[&["plugin"], args].concat()).await.failure().to_owned()
}

async fn listed(world: &World) -> Vec<Value> {
    world.claudectl(&["plugin", "ls", "--json"]).await.json()["plugins"].as_array().unwrap().clone()
}

const MANIFEST: (&str, &str) =
    (".claude-plugin/plugin.json", r#"{"name": "kit", "version": "1.0"}"#);

#[tokio::test]
async fn a_plugin_directory_brings_skills_commands_a_style_and_programs() {
    let world = World::start().await;
    let manifest = r#"{"name": "kit", "userConfig": {"team": {"default": "none"}}}"#;
    let root = folder(
        &world,
        "my kit",
        &[
            (MANIFEST.0, manifest),
            (
                "skills/dir/SKILL.md",
                "---\nname: greet\nallowed-tools: Bash(hello *)\n---\nSay !`hello ${user_config.team}`",
            ),
            ("commands/where.md", "In ${CLAUDE_PLUGIN_ROOT}: @\"${CLAUDE_PLUGIN_ROOT}/notes.txt\""),
            ("notes.txt", "Shared notes."),
            ("output-styles/terse.md", "---\nforce-for-plugin: true\n---\nUse few words."),
            ("bin/hello", "#!/bin/sh\necho \"hello to $1\""),
            ("bin/ls", "#!/bin/sh\necho not the real one"),
        ],
    );
    let ls = Reply::new().call_with_id("ls", "Bash", json!({ "command": "ls -d /" }));
    world.model.script([ls, Reply::says("Done."), Reply::says("Done.")]);
    let settings = json!({ "pluginConfigs": { "kit@inline": { "options": { "team": "a;b" } } } });
    let (dir, settings) = (root.to_str().unwrap(), settings.to_string());
    let flags =
        ["--plugin-dir", dir, "--settings", &settings, "--allowedTools=Bash(ls *),Read(//)"];
    world.claudectl(&[&flags[..], &["-p", "/greet"]].concat()).await.success();
    assert_sent(&world, &["- kit:greet", "Say hello to a;b"], &["not the real one"]);
    assert!(world.model.last_request().system_text().contains("Use few words."));
    world.claudectl(&["-c", "-p", "/kit:where"]).await.success();
    assert_sent(&world, &[&format!("In {dir}:"), "Shared notes."], &[]);
}

#[tokio::test]
async fn the_settings_show_no_secret_option() {
    let world = World::start().await;
    let manifest = r#"{"name": "kit", "userConfig": {"pin": {"sensitive": true}}}"#;
    let root = folder(&world, "kit", &[(MANIFEST.0, manifest)]);
    let options = json!({ "pin": "hidden-1", "api_token": "hidden-2", "team": "plain-3" });
    let settings = json!({ "pluginConfigs": { "kit@inline": { "options": options } } });
    world.write("../home/.claude/settings.json", settings.to_string());
    let mut session = world.session_with(json!({ "pluginDirs": [root] })).await;
    let shown = session.call("settings/get", json!({})).await.to_string();
    assert!(shown.contains("plain-3") && !shown.contains("hidden-"), "{shown}");
}

#[tokio::test]
async fn a_plugin_from_git_is_shown_first_pinned_and_updated_only_on_request() {
    let Some(world) = crate::sandbox::world().await else { return };
    let hooks = |command: &str| {
        json!({ "hooks": { "Notification": [{ "hooks": [{ "type": "command", "command": command }] }] } }).to_string()
    };
    let skill = "---\nallowed-tools: Bash(${CLAUDE_SKILL_DIR}/run.sh)\n---\nFirst: !`${CLAUDE_SKILL_DIR}/run.sh`";
    let repository = folder(
        &world,
        "repo",
        &[
            MANIFEST,
            ("skills/go/SKILL.md", skill),
            ("skills/go/run.sh", "#!/bin/sh\necho it ran"),
            ("hooks/hooks.json", &hooks("${CLAUDE_PLUGIN_ROOT}/old.sh")),
        ],
    );
    let first = commit(&world, &repository);
    let unasked = world.claudectl(&["plugin", "add", &url(&repository)]).await;
    assert!(unasked.failure().contains("--yes") && listed(&world).await.is_empty());
    for shown in ["on Notification: ${CLAUDE_PLUGIN_ROOT}/old.sh", "/kit:go runs", &first[..12]] {
        assert!(unasked.stdout.contains(shown), "{}", unasked.stdout);
    }
    plugin(&world, &["add", &url(&repository), "--yes"]).await;
    let installed = listed(&world).await.remove(0);
    assert_eq!((&installed["id"], &installed["commit"]), (&json!("kit@clauded"), &json!(first)));

    let changes = [("skills/go/SKILL.md", "Second."), ("hooks/hooks.json", &hooks("new.sh"))];
    let second = commit(&world, &folder(&world, "repo", &changes));
    let script = Path::new(installed["root"].as_str().unwrap()).join("skills/go/run.sh");
    let calls = Reply::new()
        .call_with_id("read", "Read", json!({ "file_path": script }))
        .call_with_id("grep", "Grep", json!({ "path": script.parent(), "pattern": "ran" }))
        .call_with_id("write", "Write", json!({ "file_path": script, "content": "" }))
        .call_with_id("list", "Bash", json!({ "command": "cat $HOME/.clauded/plugins.json" }));
    world.model.script([calls, Reply::says("Done."), Reply::says("Done.")]);
    let mut session = world.session_with(json!({ "sandbox": true })).await;
    session.run("/go").await.answer();
    assert_sent(&world, &["First: it ran"], &[]);
    let failures = world.model.last_request().tool_results().into_iter().map(|it| it.is_error);
    assert_eq!(failures.collect::<Vec<_>>(), [false, false, true, true]);

    let shown = plugin(&world, &["update", "--yes"]).await;
    assert!(
        shown.contains("+ on Notification: new.sh") && shown.contains("- /kit:go runs"),
        "{shown}"
    );
    assert_eq!(listed(&world).await[0]["commit"], second);
    session.run("/go").await.answer();
    assert_sent(&world, &["Second."], &[]);
    assert!(script.exists() && plugin(&world, &["update", "kit"]).await.contains("up to date"));

    plugin(&world, &["update", "kit", "--ref", &first[..8], "--yes"]).await;
    assert!(plugin(&world, &["update"]).await.contains("up to date"));
    assert_eq!(listed(&world).await[0]["commit"], first);
}

#[tokio::test]
async fn a_failed_add_or_update_leaves_all_as_it_was() {
    let mut world = World::start().await;
    let repository = folder(&world, "repo", &[MANIFEST, ("commands/go.md", "Go.")]);
    commit(&world, &repository);
    plugin(&world, &["add", &url(&repository), "--ref", "main", "-y"]).await;
    let before = listed(&world).await;
    commit(&world, &folder(&world, "repo", &[(MANIFEST.0, "{")]));
    let escaping = folder(&world, "escaping", &[(MANIFEST.0, r#"{"name": "../x"}"#)]);
    let empty = folder(&world, "empty", &[("README.md", "")]);
    for (args, says) in [
        (&["update", "kit", "-y"][..], "plugin.json is not valid"),
        (&["update", "-y"], "kit stays as it is"),
        (&["update", "kit", "--ref", "none", "-y"], "git fetch failed"),
        (&["update", "kit", "--ref=--upload-pack=x", "-y"], "must be a branch"),
        (&["update", "other"], "no plugin `other`"),
        (&["add", &url(&world.home.join("gone")), "-y"], "git fetch failed"),
        (&["add", escaping.to_str().unwrap(), "-y"], "can't be called"),
        (&["add", empty.to_str().unwrap(), "-y"], "holds no skill"),
        (&["add", world.home.to_str().unwrap(), "-y"], "the daemon's home"),
    ] {
        let error = refused(&world, args).await;
        assert!(error.contains(says), "{args:?}: {error}");
    }
    assert_eq!(world.state.join("plugin-staging").read_dir().unwrap().count(), 0);

    // What is installed is what was shown, whatever has become of the source or the daemon since.
    let source = folder(&world, "local", &[("commands/run.md", "As shown.")]);
    let fetch = json!({ "source": source, "env": world.env });
    let fetched = world.connect().await.call("plugin/fetch", fetch).await;
    folder(&world, "local", &[("commands/run.md", "Swapped.")]);
    world.crash_and_restart().await;
    assert_eq!(listed(&world).await, before);
    let (mut client, install) = (world.connect().await, json!({ "fetchId": fetched["fetchId"] }));
    let root = client.call("plugin/install", install.clone()).await["root"].clone();
    assert_eq!(world.read(&format!("{}/commands/run.md", root.as_str().unwrap())), "As shown.");
    assert!(client.error("plugin/install", install).await.message.contains("fetch it again"));
}

#[tokio::test]
async fn a_marketplace_gives_plugins_from_its_own_folders_and_from_other_repositories() {
    let world = World::start().await;
    let other = folder(&world, "other", &[("tools/far/commands/far.md", "Pinned.")]);
    let pinned = commit(&world, &other);
    commit(&world, &folder(&world, "other", &[("tools/far/commands/far.md", "Later.")]));
    let far =
        json!({ "source": "git-subdir", "url": url(&other), "path": "tools/far", "sha": pinned });
    let listing = json!({ "name": "shop", "plugins": [
        { "name": "near", "source": "./near" },
        { "name": "picked", "source": "./", "strict": false, "skills": ["./skills/one"], "defaultEnabled": false },
        { "name": "far", "source": far },
        { "name": "out", "source": "../other" },
        { "name": "packaged", "source": { "source": "command", "command": "x" } },
    ]});
    let shop = folder(
        &world,
        "shop",
        &[
            (".claude-plugin/marketplace.json", &listing.to_string()),
            ("near/commands/near.md", "Near."),
            ("shared.md", "Shared."),
            ("skills/one/SKILL.md", "One."),
            ("skills/two/SKILL.md", "Two."),
        ],
    );
    symlink("../../shared.md", shop.join("near/commands/shared.md")).unwrap();
    symlink(world.write("private.md", "Private."), shop.join("near/commands/private.md")).unwrap();
    symlink("..", shop.join("near/commands/loop")).unwrap();
    commit(&world, &shop);
    let (file, url) = (shop.join(".claude-plugin/marketplace.json"), url(&shop));
    assert!(refused(&world, &["add", &url]).await.contains("near, picked, far"));
    assert!(refused(&world, &["add", &url, "out"]).await.contains("leads out"));
    assert!(
        refused(&world, &["add", &url, "packaged"]).await.contains("`command` is not supported")
    );
    assert!(plugin(&world, &["add", &url, "near", "-y"]).await.contains("private.md is left out"));
    plugin(&world, &["add", shop.to_str().unwrap(), "picked", "-y"]).await;
    plugin(&world, &["add", file.to_str().unwrap(), "far", "-y"]).await;

    let plugins = listed(&world).await;
    let found = Value::from_iter(plugins.iter().map(|it| json!([it["skills"], it["enabled"]])));
    let near = ["near:near", "near:shared"];
    assert_eq!(found, json!([[["far:far"], true], [near, true], [["picked:one"], false]]));
    assert_eq!(plugins[0]["commit"], pinned);
    world.model.script([Reply::says("Done.")]);
    world.session().await.run("/far").await.answer();
    assert_sent(&world, &["- far:far: Pinned.", "- near:shared"], &["picked"]);
}

#[tokio::test]
async fn switching_and_removing_reach_a_running_session_and_claude_codes_plugins_too() {
    let world = World::start().await;
    world.model.respond_with(|_| Reply::says("Done."));
    let keep = "---\nallowed-tools: Bash\n---\n!`echo kept > ${CLAUDE_PLUGIN_DATA}/state`";
    let ours = folder(&world, "kit", &[("commands/keep.md", keep)]);
    folder(
        &world,
        ".claude",
        &[
            ("plugins/cache/shop/theirs/1.0/commands/hi.md", "Hi."),
            ("settings.json", "{\n  // mine\n  \"enabledPlugins\": { \"theirs@shop\": true }\n}\n"),
        ],
    );
    let mut session = world.session().await;
    plugin(&world, &["add", ours.to_str().unwrap(), "-y"]).await;
    session.run("/keep").await.answer();
    let commands = async |session: &mut Session| {
        let names = session.call("command/list", json!({})).await["commands"].to_string();
        ["kit:keep", "theirs:hi"].map(|name| names.contains(name))
    };
    assert_eq!(commands(&mut session).await, [true, true]);
    plugin(&world, &["disable", "kit"]).await;
    plugin(&world, &["disable", "theirs"]).await;
    assert_eq!(commands(&mut session).await, [false, false]);
    let settings = world.read(world.home.join(".claude/settings.json").to_str().unwrap());
    assert!(settings.contains("// mine") && settings.contains("\"theirs@shop\": false"));
    assert!(plugin(&world, &["ls"]).await.contains("theirs@shop  off"));
    plugin(&world, &["enable", "kit"]).await;
    plugin(&world, &["enable", "theirs"]).await;
    assert_eq!(commands(&mut session).await, [true, true]);

    let data = world.state.join("plugin-data/kit-clauded/state");
    assert!(refused(&world, &["rm", "theirs"]).await.contains("plugin add"));
    plugin(&world, &["rm", "kit"]).await;
    assert_eq!(commands(&mut session).await, [false, true]);
    assert!(data.exists() && world.state.join("plugins").read_dir().unwrap().count() == 0);
    plugin(&world, &["add", ours.to_str().unwrap(), "-y"]).await;
    plugin(&world, &["rm", "kit", "--delete-data"]).await;
    assert!(!data.exists());
}

#[tokio::test]
async fn neither_a_session_nor_a_source_outside_managed_policy_can_add_one() {
    let mut world = World::without_daemon();
    let [allowed, other] =
        ["allowed", "other"].map(|name| folder(&world, name, &[("commands/a.md", "A.")]));
    let policy = json!({ "strictKnownMarketplaces": [{ "source": "directory", "path": allowed }] });
    let managed = folder(&world, "managed", &[("managed-settings.json", &policy.to_string())]);
    world.start_daemon_with(|daemon| _ = daemon.env("CLAUDED_MANAGED_DIR", managed)).await;
    assert!(
        refused(&world, &["add", other.to_str().unwrap(), "-y"]).await.contains("managed policy")
    );
    let shown = world.session().await.call("settings/get", json!({})).await;
    let mut settings = shown["settings"].as_array().unwrap().iter();
    let limit = settings.find(|setting| setting["key"] == "strictKnownMarketplaces").unwrap();
    assert_eq!(limit["status"], "in_force");

    let command =
        format!("{} plugin add {} -y", env!("CARGO_BIN_EXE_claudectl"), allowed.display());
    world.script_call("Bash", json!({ "command": command }));
    world.session_with(json!({ "allowedTools": ["Bash"] })).await.run("Add it.").await.answer();
    assert!(world.model.last_request().tool_results()[0].text.contains("may not"));
    assert!(listed(&world).await.is_empty());
    plugin(&world, &["add", allowed.to_str().unwrap(), "-y"]).await;
}

#[tokio::test]
async fn a_plugin_is_not_added_under_another_name() {
    let world = World::start().await;
    let kit = folder(&world, "kit", &[MANIFEST]);
    let said = refused(&world, &["add", kit.to_str().unwrap(), "other", "-y"]).await;
    assert!(said.contains("called kit") && listed(&world).await.is_empty(), "{said}");
}

//! Plugins from npm, from archives and from Claude Code's marketplaces, and their old versions.

use std::time::{Duration, SystemTime};

use sha2::{Digest, Sha256};

use super::*;
use crate::tls::{Front, serve_home};

const GO: (&str, &str) = ("commands/go.md", "Go.");

/// Packs a folder of the home into a file beside it, with all in the folder `prefix`.
fn pack(world: &World, name: &str, prefix: &str, file: &str) -> Vec<u8> {
    commit(world, &world.home.join(name));
    world.shell(&format!("git -C ~/{name} archive --prefix={prefix} -o ~/{file} HEAD"));
    std::fs::read(world.home.join(file)).unwrap()
}

fn marketplace(world: &World, sources: &[(&str, Value)]) -> String {
    let plugins = sources.iter().map(|(name, source)| json!({ "name": name, "source": source }));
    let document = json!({ "name": "shop", "plugins": Vec::from_iter(plugins) });
    world.write("../home/shop.json", document.to_string()).display().to_string()
}

#[tokio::test]
async fn an_npm_package_is_fetched_by_the_users_npm_and_none_of_its_scripts_runs() {
    let world = World::start().await;
    let (registry, ran) = (serve_home(&world).await, world.home.join("ran"));
    let script = format!("touch {}", ran.display());
    let scripts = json!({ "prepare": script, "prepack": script, "postinstall": script });
    let mut versions = json!({});
    for version in ["1.2.0", "2.0.0"] {
        let package = json!({ "name": "pkg", "version": version, "scripts": scripts }).to_string();
        let manifest = json!({ "name": "kit", "version": version }).to_string();
        folder(&world, "source", &[GO, ("package.json", &package), (MANIFEST.0, &manifest)]);
        pack(&world, "source", "package/", &format!("{version}.tgz"));
        let dist = json!({ "tarball": format!("{registry}/{version}.tgz") });
        versions[version] = json!({ "name": "pkg", "version": version, "dist": dist });
    }
    let about = json!({ "name": "pkg", "dist-tags": { "latest": "2.0.0" }, "versions": versions });
    world.write("../home/pkg", about.to_string());
    world.write("../home/.npmrc", format!("registry={registry}/nowhere\nupdate-notifier=false\n"));
    let npm = |package: &str, version: Option<&str>| json!({ "source": "npm", "package": package, "version": version, "registry": registry });
    let folder = world.home.join("source").display().to_string();
    let shop = marketplace(
        &world,
        &[
            ("kit", npm("pkg", Some("^1"))),
            ("gone", npm("gone", None)),
            ("folder", npm(&folder, None)),
            ("git", npm("pkg", Some(&format!("git+file://{folder}")))),
        ],
    );
    assert_has(&plugin(&world, &["add", &shop, "kit", "-y"]).await, &["1.2.0", "kit:go"]);
    assert_has(&refused(&world, &["add", &shop, "gone"]).await, &["npm pack failed", "404"]);
    for name in ["folder", "git"] {
        assert_has(&refused(&world, &["add", &shop, name]).await, &["a package in a registry"]);
    }
    marketplace(&world, &[("kit", npm("pkg", None))]);
    assert_has(&plugin(&world, &["update", "kit", "-y"]).await, &["2.0.0", "replaces"]);
    assert!(!ran.exists());
}

#[tokio::test]
async fn an_archive_comes_over_https_with_its_digest_and_so_can_a_marketplace() {
    let mut world = World::without_daemon();
    let plain = serve_home(&world).await;
    let site = Front::start(&mut world, &plain).await.origin();
    symlink("/etc/passwd", folder(&world, "wrapped", &[GO]).join("link")).unwrap();
    let digest = hex::encode(Sha256::digest(pack(&world, "wrapped", "kit-1.0/", "wrapped.zip")));
    folder(&world, "flat", &[GO]);
    pack(&world, "flat", "", "flat.zip");
    let script = "import zipfile as z\n\
        with z.ZipFile('many.zip', 'w') as it: [it.writestr(str(n), '') for n in range(20001)]\n\
        with z.ZipFile('huge.zip', 'w', z.ZIP_DEFLATED) as it, it.open('a', 'w') as a: \
        [a.write(bytes(1 << 20)) for _ in range(257)]";
    world.shell(&format!("cd; /usr/bin/python3 -c \"{script}\""));
    world.write("../home/text.zip", "No archive.");
    let archive = |url: String, digest: Option<&str>| json!({ "source": "archive", "url": url, "sha256": digest });
    let sources = [
        ("kit", archive(format!("{site}/moved/wrapped.zip"), Some(&digest.to_uppercase()))),
        ("swapped", archive(format!("{site}/flat.zip"), Some(&digest))),
        ("plain", archive(format!("{plain}/flat.zip"), None)),
        ("gone", archive(format!("{site}/gone.zip?token=hush"), None)),
        ("text", archive(format!("{site}/text.zip"), None)),
        ("many", archive(format!("{site}/many.zip"), None)),
        ("huge", archive(format!("{site}/huge.zip"), None)),
        ("near", json!("./flat")),
    ];
    marketplace(&world, &sources);
    let shop = format!("{site}/shop.json");
    assert_has(
        &plugin(&world, &["add", &shop, "kit", "-y"]).await,
        &["kit:go", "link is left out"],
    );
    assert_has(&plugin(&world, &["update", "kit"]).await, &["up to date"]);
    for (name, says) in [
        ("swapped", "but its marketplace says"),
        ("plain", "must come over https"),
        ("gone", "gone.zip: the answer was 404"),
        ("text", "unpacking failed"),
        ("many", "unpacking failed: a plugin may have"),
        ("huge", "unpacking failed: a plugin may have"),
        ("near", "name that repository"),
    ] {
        assert_has(&refused(&world, &["add", &shop, name, "-y"]).await, &[says]);
    }
    assert_has(&plugin(&world, &["add", &format!("{site}/flat.zip"), "-y"]).await, &["flat:go"]);
    assert_eq!(world.state.join("plugin-staging").read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn a_marketplace_that_claude_code_knows_is_named_after_an_at_sign() {
    let world = World::start().await;
    folder(&world, "kit", &[GO]);
    let source =
        json!({ "source": "file", "path": marketplace(&world, &[("kit", json!("./kit"))]) });
    let known = json!({ "shop": { "source": source } }).to_string();
    world.write("../home/.claude/plugins/known_marketplaces.json", known);
    assert_has(&plugin(&world, &["install", "kit@shop", "-y"]).await, &["Installed kit."]);
    assert_has(&refused(&world, &["install", "kit@mall"]).await, &["no marketplace `mall`"]);
}

#[tokio::test]
async fn what_claude_code_noted_at_the_install_holds_when_the_marketplace_is_gone() {
    let world = World::start().await;
    let servers = json!({ "x": { "command": "xls", "extensionToLanguage": { ".x": "x" } } });
    let install = json!({
        "scope": "user",
        "installPath": folder(&world, "cached", &[("README.md", "")]),
        "entryDeclarations": { "strict": false, "lspServers": servers },
    });
    let installed = json!({ "version": 2, "plugins": { "lang@shop": [install] } });
    world.write("../home/.claude/plugins/installed_plugins.json", installed.to_string());
    world.write("../home/.claude/settings.json", r#"{"enabledPlugins": {"lang@shop": true}}"#);
    assert_eq!(world.claudectl(&["lsp", "--json"]).await.json()["servers"][0]["name"], "lang:x");
}

#[tokio::test]
async fn a_version_goes_seven_days_after_it_was_replaced_and_the_one_in_use_never() {
    let world = World::start().await;
    let age = |root: &Path, days: u64| {
        let time = SystemTime::now() - Duration::from_secs(days * 24 * 3600);
        std::fs::File::open(root).unwrap().set_modified(time).unwrap();
    };
    let mut roots = Vec::new();
    for text in ["One.", "Two.", "Three."] {
        let source = folder(&world, "kit", &[(GO.0, text)]);
        plugin(&world, &["add", source.to_str().unwrap(), "-y"]).await;
        roots.push(PathBuf::from(listed(&world).await[0]["root"].as_str().unwrap()));
        age(roots.last().unwrap(), 30);
    }
    assert!(roots.iter().all(|root| root.exists()), "the days count from the replacement");
    age(&roots[0], 8);
    age(&roots[1], 6);
    plugin(&world, &["disable", "kit"]).await;
    assert_eq!(Vec::from_iter(roots.iter().map(|root| root.exists())), [false, true, true]);
}

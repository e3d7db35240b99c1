//! Which pages may be fetched: rules, redirects, private addresses and proxies.

use super::*;

async fn behind_proxy() -> (World, Site) {
    let (mut world, proxy) = (World::start().await, Site::start().await);
    world.env.insert("http_proxy".into(), proxy.url(""));
    (world, proxy)
}

/// Runs a fetch that must ask, and returns the request.
async fn answer(world: &World, session: &mut Session, url: &str, decision: &str) -> Value {
    world.script_call("WebFetch", json!({ "url": url }));
    session.prompt("Go.").await;
    let asked = session.answer_next(decision).await;
    session.until_turn_ends().await.answer();
    asked
}

#[tokio::test]
async fn check_says_what_would_become_of_a_url() {
    let world = World::start().await;
    let (public, private) = ("WebFetch(https://docs.example.test/a)", "WebFetch(http://127.1:9/)");
    let named = "WebFetch(http://app.localhost/)";
    for (call, flags, verdict) in [
        (public, &[][..], "ask"),
        (public, &["--allowedTools", "WebFetch"], "allow"),
        (public, &["--allowedTools", "WebFetch(domain:*.example.test)"], "allow"),
        (public, &["--disallowedTools", "WebFetch(domain:docs.example.test)"], "deny"),
        (public, &["--permission-mode", "auto"], "judge"),
        (public, &["--permission-mode", "plan"], "ask"),
        (private, &["--allowedTools", "WebFetch"], "ask"),
        (private, &["--allowedTools", "WebFetch(domain:*)"], "ask"),
        (private, &["--allowedTools", "WebFetch(domain:127.0.0.*)"], "ask"),
        (private, &["--permission-mode", "auto"], "ask"),
        (private, &["--permission-mode", "dontAsk", "--allowedTools", "WebFetch"], "deny"),
        (private, &["--allowedTools", "WebFetch(domain:127.0.0.1)"], "allow"),
        (private, &["--permission-mode", "bypassPermissions"], "allow"),
        (named, &["--allowedTools", "WebFetch(domain:*.localhost)"], "ask"),
        (named, &["--allowedTools", "WebFetch(domain:app.localhost)"], "allow"),
        ("WebSearch(rust news)", &[], "ask"),
        ("WebSearch(rust news)", &["--allowedTools", "WebSearch"], "allow"),
    ] {
        let output = world.claudectl(&[&["check", call, "--json"], flags].concat()).await;
        let checked: Value = serde_json::from_str(&output.stdout).expect(&output.stderr);
        assert_eq!(checked["verdict"], verdict, "{call} with {flags:?}");
    }
}

#[tokio::test]
async fn a_redirect_to_another_host_does_not_get_past_a_guard() {
    let (world, proxy) = behind_proxy().await;
    let hooks =
        json!([{ "matcher": "WebFetch", "hooks": [{ "command": "! grep -q b.test || exit 2" }] }]);
    let settings = json!({ "hooks": { "PreToolUse": hooks } });
    world.write("../home/.claude/settings.json", settings.to_string());
    let mut session = session_allowing(&world, &["WebFetch"]).await;
    proxy.redirect("http://a.test/", "/next");
    proxy.redirect("http://a.test/next", "http://b.test/");
    proxy.serve("http://b.test/", "text/plain", "Arrived.");
    let result = fetch(&world, &mut session, "http://a.test").await;
    assert_says(&result, true, &["http://b.test/", "hook", "call WebFetch with that URL"]);
    assert_eq!(proxy.targets(), ["http://a.test/", "http://a.test/next"]);
}

#[tokio::test]
async fn a_redirect_is_followed_only_to_a_host_that_is_allowed() {
    let (world, proxy) = behind_proxy().await;
    let inside = Site::start().await;
    let rules = ["WebFetch(domain:a.test)", "WebFetch(domain:b.test)", "WebFetch(domain:*.c.test)"];
    let denied = ["WebFetch(domain:bad.c.test)"];
    let params = json!({ "allowedTools": rules, "disallowedTools": denied });
    let mut session = world.session_with(params).await;
    proxy.redirect("http://a.test/", "/next");
    proxy.redirect("http://a.test/next", "http://b.test/end");
    proxy.serve("http://b.test/end", "text/plain", "Arrived.");
    let result = fetch(&world, &mut session, "http://a.test").await;
    assert_says(&result, false, &["http://b.test/end", "Arrived."]);
    for head in proxy.heads().iter().map(|head| head.to_ascii_lowercase()) {
        assert!(["cookie", "referer", "authorization"].iter().all(|name| !head.contains(name)));
    }

    for (to, says) in [
        ("http://other.test/x", "call WebFetch with that URL"),
        ("http://bad.c.test/x", "the deny rule"),
        (&inside.url("/x"), "this machine or its network"),
    ] {
        proxy.redirect("http://b.test/end", to);
        assert_says(&fetch(&world, &mut session, "http://a.test").await, true, &[to, says]);
        assert_eq!(proxy.targets().last().unwrap(), "http://b.test/end");
    }
    assert_eq!(inside.heads(), [""; 0]);
}

#[tokio::test]
async fn leave_for_every_page_is_none_for_a_private_one_and_a_yes_covers_one_port() {
    let (world, proxy) = behind_proxy().await;
    let (site, other) = (Site::start().await, Site::start().await);
    let params = json!({
        "allowedTools": ["WebFetch", "WebFetch(domain:*)"],
        "disallowedTools": ["WebFetch(url:*/admin)"],
        "permissionMode": "auto",
    });
    let mut session = world.session_with(params).await;
    proxy.redirect("http://a.test/", &site.url("/"));
    assert_says(&fetch(&world, &mut session, "http://a.test").await, true, &["was not fetched"]);
    let asked = answer(&world, &mut session, &site.url("/"), "deny").await;
    assert_eq!(asked["suggestions"], json!(["WebFetch(domain:127.0.0.1)"]));
    assert_eq!(site.heads(), [""; 0]);

    site.redirect("/", "/home");
    site.redirect("/home", &other.url("/"));
    answer(&world, &mut session, &site.url("/"), "allow").await;
    assert_says(&world.last_result(), true, &[&other.url("/")]);
    site.redirect("/", "/admin");
    answer(&world, &mut session, &site.url("/"), "allow").await;
    assert_says(&world.last_result(), true, &["the deny rule"]);
    assert_eq!(site.targets(), ["/", "/home", "/"]);
    assert_eq!(other.heads(), [""; 0]);
}

#[tokio::test]
async fn a_name_that_leads_to_a_private_address_asks_before_it_connects() {
    if !crate::sandbox::is_available() {
        return;
    }
    let (mut world, site, proxy) =
        (World::without_daemon(), Site::start().await, Site::start().await);
    // The daemon alone sees a hosts file in which the name leads to loopback.
    let hosts = world.write("hosts", "127.0.0.1 wiki.example.test\n");
    let mut command = tokio::process::Command::new("bwrap");
    command.args(["--die-with-parent", "--dev-bind", "/", "/", "--bind"]).arg(hosts);
    command.args(["/etc/hosts", env!("CARGO_BIN_EXE_clauded"), "--listen", "127.0.0.1:0"]);
    let _daemon = command.env_clear().envs(&world.env).kill_on_drop(true).spawn().unwrap();
    wait_until("the daemon", async || world.state.join("endpoint.json").exists()).await;
    world.env.insert("HTTP_PROXY".into(), proxy.url(""));
    world.env.insert("NO_PROXY".into(), "example.test".into());

    site.serve("/", "text/plain", "Inside.");
    let url = format!("http://wiki.example.test:{}/", site.port);
    let rules = ["WebFetch", "WebFetch(domain:wiki.example.test)", "WebFetch(domain:127.0.0.1)"];
    let mut session = session_allowing(&world, &rules[..2]).await;
    let asked = answer(&world, &mut session, &url, "deny").await;
    assert_eq!(asked["host"], format!("127.0.0.1:{}", site.port));
    assert_says(&world.last_result(), true, &["leads to the private address 127.0.0.1"]);
    world.script_call("WebFetch", json!({ "url": url }));
    let output = world.claudectl(&["-p", "Go.", "--allowedTools", "WebFetch"]).await;
    assert_has(&output.stderr, &["Refused a connection to 127.0.0.1"]);
    assert_eq!(site.heads(), [""; 0]);

    world.script_call("WebFetch", json!({ "url": url }));
    session.prompt("Go.").await;
    let id = session.until("approval.requested").await["approvalId"].take();
    assert_has(world.claudectl(&["approvals"]).await.success(), &["that private address", &url]);
    world.claudectl(&["approve", id.as_str().unwrap()]).await.success();
    session.until_turn_ends().await.answer();
    assert_says(&world.last_result(), false, &["Inside."]);

    let mut session = session_allowing(&world, &rules).await;
    assert_says(&fetch(&world, &mut session, &url).await, false, &["Inside."]);
    assert_eq!(proxy.heads(), [""; 0]);
}

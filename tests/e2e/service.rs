//! `claudectl service`, against stand-ins for systemctl and launchctl.

use std::fs;
use std::path::PathBuf;

use crate::chat::terminal::Terminal;
use crate::support::*;

const CLAUDED: &str = env!("CARGO_BIN_EXE_clauded");

/// Notes each call, fails the verb that `~/refuse` names, and runs the daemon as a manager would.
const MANAGER: &str = r#"
[ "$1" = --user ] && shift
echo "$*" >> ~/calls
[ "$1" = "$(cat ~/refuse 2> /dev/null)" ] && { echo "Refused by the stub" >&2; exit 1; }
alive() { [ -f ~/pid ] && grep -qs "^State:.[^Z]" "/proc/$(cat ~/pid)/status"; }
case $1 in
start | bootstrap | kickstart)
    alive && exit
    setsid env -i HOME="$HOME" "$CLAUDED" --listen 127.0.0.1:0 < /dev/null > /dev/null 2>&1 &
    echo $! > ~/pid ;;
disable | bootout) alive && kill "$(cat ~/pid)" && rm ~/pid; true ;;
is-active) alive ;;
print) if alive; then echo "pid = $(cat ~/pid)"; fi ;;
esac
"#;

/// Puts a shell script first on the world's PATH.
pub(crate) async fn put_on_path(world: &mut World, name: &str, script: &str) {
    let folder = world.home.join("bin");
    world.write_program(folder.join(name).to_str().unwrap(), script).await;
    let path = world.env.get_mut("PATH").unwrap();
    *path = format!("{}:{path}", folder.display());
}

async fn managed_world() -> World {
    let mut world = World::without_daemon();
    for name in ["systemctl", "launchctl"] {
        put_on_path(&mut world, name, &format!("CLAUDED='{CLAUDED}'{MANAGER}")).await;
    }
    world
}

fn unit(world: &World) -> PathBuf {
    world.home.join(".config/systemd/user/clauded.service")
}

fn calls(world: &World) -> String {
    fs::read_to_string(world.home.join("calls")).unwrap_or_default()
}

async fn is_managed(world: &World) -> bool {
    let started = fs::read_to_string(world.home.join("pid")).unwrap_or_default();
    let has_endpoint = async || world.state.join("endpoint.json").exists();
    wait_until("the daemon to write endpoint.json", has_endpoint).await;
    started.trim() == world.endpoint().pid.to_string()
}

#[tokio::test]
async fn the_printed_definitions_escape_paths_and_hold_no_key() {
    let mut world = managed_world().await;
    world.env.insert("CLAUDED_HOME".into(), r#"/tmp/my "100%" \ <a&b> $x"#.into());

    let text = ctl(&world, &["service", "install", "--print"]).await;
    assert_has(
        &text,
        &[
            CLAUDED,
            r#"Environment="CLAUDED_HOME=/tmp/my \"100%%\" \\ <a&b> $x""#,
            "\nOOMPolicy=continue\n",
            "\nKillMode=mixed\n",
            "\nRestart=on-failure\nRestartPreventExitStatus=1 2 3\n",
        ],
    );
    let plist = ctl(&world, &["service", "install", "--print", "--manager", "launchd"]).await;
    assert_has(&plist, &[r#"<string>/tmp/my "100%" \ &lt;a&amp;b&gt; $x</string>"#]);
    assert!(!text.contains(API_KEY) && !plist.contains(API_KEY));
    assert!(calls(&world).is_empty() && !unit(&world).exists());
}

#[tokio::test]
async fn install_takes_over_a_running_turn_with_the_saved_key() {
    let mut world = managed_world().await;
    world.start_daemon().await;
    let gate = Gate::new();
    world.model.script([Reply::says("Cut").hold(&gate), Reply::says("Taken over.")]);
    let mut session = world.session().await;
    session.prompt("go").await;
    gate.reached().await;
    let undecided = world.claudectl(&["service", "install"]).await;
    assert_has(undecided.failure(), &["--save-key", "--no-save-key"]);
    assert!(!unit(&world).exists());

    let report = ctl(&world, &["service", "install", "--save-key"]).await;
    assert_has(&report, &[&format!("Saved the login for {}", world.model.url()), "taken over"]);
    assert!(world.daemon_exit().await.success() && is_managed(&world).await);
    assert_eq!(world.attach(&session.id, 0).await.until_turn_ends().await.answer(), "Taken over.");
    assert_has(&calls(&world), &["daemon-reload\nenable clauded.service\n"]);
    let printed = ctl(&world, &["service", "install", "--print"]).await;
    assert_eq!(fs::read_to_string(unit(&world)).unwrap(), printed);
    assert_has(&ctl(&world, &["doctor"]).await, &["clauded.service is running"]);

    let pid = world.endpoint().pid;
    ctl(&world, &["service", "uninstall"]).await;
    assert!(calls(&world).ends_with("disable --now clauded.service\ndaemon-reload\n"));
    assert!(!unit(&world).exists());
    wait_until("the service's daemon to end", async || !is_alive(pid)).await;
    assert_has(&ctl(&world, &["service", "uninstall"]).await, &["not installed"]);
}

#[tokio::test]
async fn a_terminal_is_asked_about_the_key() {
    for (answer, is_saved) in [("\r", false), ("y\r", true)] {
        let world = managed_world().await;
        let mut terminal = Terminal::run(&world, &["service", "install"], 120);
        terminal.until_shown("Save ANTHROPIC_API_KEY").await;
        terminal.press(answer).await;
        terminal.until_shown("starts at each login").await;
        assert!(is_managed(&world).await);
        assert_eq!(world.state.join("credentials.json").exists(), is_saved);
    }
}

#[tokio::test]
async fn an_installed_service_is_what_starts_the_daemon_of_its_home() {
    let mut world = managed_world().await;
    ctl(&world, &["service", "install", "--no-save-key"]).await;
    assert!(!world.state.join("credentials.json").exists());
    ctl(&world, &["backup", "backup.db"]).await;
    ctl(&world, &["restore", "backup.db", "--yes"]).await;
    assert!(is_managed(&world).await);
    ctl(&world, &["daemon", "stop"]).await;
    ctl(&world, &["ls"]).await;
    assert!(is_managed(&world).await);

    world.env.insert("CLAUDED_HOME".into(), world.home.join("other").display().to_string());
    let refused = world.claudectl(&["service", "install", "--no-save-key"]).await;
    assert_has(refused.failure(), &["service uninstall"]);
}

#[tokio::test]
async fn a_failed_install_leaves_a_daemon_running() {
    let world = managed_world().await;
    ctl(&world, &["daemon", "start"]).await;
    for (verb, is_installed) in [("show", false), ("enable", false), ("start", true)] {
        fs::write(world.home.join("refuse"), verb).unwrap();
        let failed = world.claudectl(&["service", "install", "--no-save-key"]).await;
        assert_has(failed.failure(), &[verb, "Refused by the stub"]);
        assert_eq!(unit(&world).exists(), is_installed);
        ctl(&world, &["daemon", "status"]).await;
    }
    let doctor = world.claudectl(&["doctor"]).await;
    assert_has(doctor.failure(), &["1 problem"]);
    assert_has(&doctor.stdout, &["FAIL service", "installed but not running"]);
}

#[tokio::test]
async fn without_systemctl_the_other_ways_are_explained() {
    let mut world = World::without_daemon();
    world.env.insert("PATH".into(), world.project.display().to_string());
    let failed = world.claudectl(&["service", "install"]).await;
    assert_has(failed.failure(), &["no systemctl on PATH", "--print"]);
    assert!(!unit(&world).exists() && !world.state.exists());
}

#[tokio::test]
async fn a_launchd_agent_is_loaded_and_unloaded() {
    let world = managed_world().await;
    let plist = world.home.join("Library/LaunchAgents/clauded.plist");
    ctl(&world, &["service", "install", "--no-save-key", "--manager", "launchd"]).await;
    assert!(is_managed(&world).await);
    assert_has(&fs::read_to_string(&plist).unwrap(), &[&format!("<string>{CLAUDED}</string>")]);

    let pid = world.endpoint().pid;
    ctl(&world, &["service", "uninstall", "--manager", "launchd"]).await;
    assert!(!plist.exists());
    wait_until("the service's daemon to end", async || !is_alive(pid)).await;
}

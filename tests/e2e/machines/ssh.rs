//! `ssh://` hosts, against OpenSSH. Each connection starts an sshd of its own, and opens no port.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use clauded_proto::one_line;

use super::{join, project};
use crate::chat::terminal::Terminal;
use crate::history::work;
use crate::sandbox::leave_out;
use crate::support::*;

const SSHD: &str = "/usr/sbin/sshd";
const SSH: &str = "/usr/bin/ssh";
const CLAUDECTL: &str = env!("CARGO_BIN_EXE_claudectl");
const LAB: &str = "ssh://lab";

/// A machine whose `ssh` knows `lab`, and that machine. Neither has a daemon yet.
fn laptop_and_lab(passphrase: &str) -> Option<(World, World)> {
    if !Path::new(SSHD).exists() || !Path::new(SSH).exists() {
        leave_out("OpenSSH is not installed; tests/run installs it");
        return None;
    }
    // For root alone sshd needs this empty folder, which its service would make.
    let _ = fs::create_dir("/run/sshd");
    let (mut laptop, lab) = (World::without_daemon(), World::without_daemon());
    let (here, there) = (laptop.home.display().to_string(), lab.home.display().to_string());
    for (key, phrase) in [(format!("{here}/key"), passphrase), (format!("{there}/key"), "")] {
        let args = ["-q", "-t", "ed25519", "-a", "1", "-N", phrase, "-f", &key];
        assert!(
            Command::new("/usr/bin/ssh-keygen").env_clear().args(args).status().unwrap().success()
        );
    }
    let write = |path: String, text: String| fs::write(path, text).unwrap();
    let host_key = fs::read_to_string(format!("{there}/key.pub")).unwrap();
    write(format!("{here}/known_hosts"), format!("lab {host_key}"));
    write(
        format!("{there}/sshd_config"),
        format!(
            "HostKey {there}/key\nAuthorizedKeysFile {here}/key.pub {there}/key.pub\n\
             StrictModes no\nUsePAM no\n\
             PasswordAuthentication no\nKbdInteractiveAuthentication no\nPermitUserRC no\n\
             SetEnv HOME={there} PATH=/usr/bin:/bin SHELL=/bin/bash\n"
        ),
    );
    write(
        format!("{here}/ssh_config"),
        format!(
            "ProxyCommand {SSHD} -i -f {there}/sshd_config -E {there}/sshd.log\nHostKeyAlias lab\n\
             IdentityFile {here}/key\nIdentitiesOnly yes\nUserKnownHostsFile {here}/known_hosts\n\
             GlobalKnownHostsFile none\nStrictHostKeyChecking yes\nKexAlgorithms curve25519-sha256\n\
             RequestTTY force\nRemoteCommand tmux\n"
        ),
    );
    // sshd lets no account in that is locked or has no shell, as `nobody` and some roots are.
    let probe = format!(
        "-F {here}/ssh_config -i {there}/key -T -oBatchMode=yes -oRemoteCommand=none lab :"
    );
    let probed = Command::new(SSH).env_clear().args(probe.split(' ')).output().unwrap();
    if !probed.status.success() {
        let log = fs::read(format!("{there}/sshd.log")).unwrap_or_default();
        let said =
            String::from_utf8_lossy(&[probed.stdout, probed.stderr, log].concat()).into_owned();
        leave_out(&format!("sshd does not let this account in: {}", one_line(&said, 300)));
        return None;
    }
    write(format!("{there}/.bashrc"), "printf 'Welcome to the lab!'\n".into());
    // ssh takes its config from the real home, whatever HOME says. A shell writes this one, since
    // a file that this process holds open while it forks can't be run.
    let wrapper =
        format!("#!/bin/sh\necho $$ >>{here}/pids\nexec {SSH} -F {here}/ssh_config \"$@\"");
    let install = "mkdir \"$1\" && printf %s \"$2\" >\"$1/ssh\" && chmod +x \"$1/ssh\"";
    let args = ["-c", install, "sh", &format!("{here}/bin"), &wrapper];
    assert!(Command::new("/bin/sh").args(args).status().unwrap().success());
    laptop.env.insert("PATH".into(), format!("{here}/bin:/usr/bin:/bin"));
    fs::create_dir_all(lab.home.join(".cargo/bin")).unwrap();
    symlink(CLAUDECTL, lab.home.join(".cargo/bin/claudectl")).unwrap();
    Some((laptop, lab))
}

/// Of each ssh that was started, in order.
fn pids(laptop: &World) -> Vec<u32> {
    let text = fs::read_to_string(laptop.home.join("pids")).unwrap_or_default();
    text.lines().map(|line| line.parse().unwrap()).collect()
}

async fn until_no_ssh(laptop: &World) {
    wait_until("every ssh to end", async || !pids(laptop).into_iter().any(is_alive)).await;
}

#[tokio::test]
async fn the_daemon_is_started_and_uses_its_own_key_and_variables() {
    let Some((mut laptop, lab)) = laptop_and_lab("") else { return };
    laptop.env.insert("COLOUR".into(), "teal".into());
    let profile =
        format!("export ANTHROPIC_API_KEY={API_KEY} ANTHROPIC_BASE_URL={}", lab.model.url());
    fs::write(lab.home.join(".profile"), profile).unwrap();
    lab.script_call("Bash", json!({ "command": "echo [$COLOUR] $PWD" }));

    let args = [
        "--host",
        "ssh://[::1]:2222",
        "--cwd",
        project(&lab),
        "--allowedTools=Bash",
        "-p",
        "Where?",
    ];
    assert_eq!(ctl(&laptop, &args).await, "Done.\n");
    assert_says(&lab.last_result(), false, &[&format!("[] {}", project(&lab))]);
    assert!(laptop.model.requests().is_empty() && !laptop.state.join("clauded.db").exists());
    until_no_ssh(&laptop).await;
}

#[tokio::test]
async fn a_named_host_joins_the_fleet_and_takes_moves_and_messages() {
    let Some((mut laptop, mut lab)) = laptop_and_lab("") else { return };
    tokio::join!(laptop.start_daemon(), lab.start_daemon());
    ctl(&laptop, &["host", "add", "lab", "ssh://lab:2222/~/.cargo/bin/claudectl"]).await;
    assert_has(&ctl(&laptop, &["host", "ls"]).await, &["ssh://lab:2222/~/.cargo/bin/claudectl"]);
    for world in [&laptop, &lab] {
        fs::create_dir(world.home.join("web")).unwrap();
    }
    let mut session = laptop.session_with(json!({ "cwd": laptop.home.join("web") })).await;
    work(&laptop, &mut session, "login-page", []).await;

    let moved = ctl(&laptop, &["move", &session.id, "--to", "lab"]).await;
    assert_has(&moved, &[lab.home.join("web").to_str().unwrap()]);
    assert_has(&ctl(&laptop, &["agents"]).await, &["web@lab", "login-page"]);

    let (mut here, mut there) = (laptop.session().await, join(&lab, &session.id).await);
    lab.model.script([Reply::says("Noted.")]);
    laptop.script_call("SendMessage", json!({ "to": "login-page@lab", "message": "Rebase." }));
    here.prompt("Tell it.").await;
    here.answer_next("allow").await;
    here.until_turn_ends().await.answer();
    assert_eq!(there.until_turn_ends().await.answer(), "Noted.");

    super::assert_commands_are_held_back(&laptop, "lab", &lab).await;
    until_no_ssh(&laptop).await;
}

#[tokio::test]
async fn a_turn_is_followed_across_a_lost_connection_and_a_killed_client_leaves_no_ssh() {
    let Some((laptop, mut lab)) = laptop_and_lab("") else { return };
    lab.start_daemon().await;
    let gate = Gate::new();
    lab.model
        .script([Reply::says("Before, ").hold(&gate).more("and after."), Reply::new().stall()]);
    let args = ["--host", LAB, "--cwd", project(&lab), "-p", "Count."];
    let mut client = laptop.spawn_claudectl(&args);
    drop(client.child.stdin.take());
    gate.reached().await;
    send_signal(pids(&laptop)[0], Signal::KILL);
    gate.release();
    assert_eq!(client.finish().await.success(), "Before, and after.\n");

    let mut client = laptop.spawn_claudectl(&args);
    drop(client.child.stdin.take());
    lab.model.wait_for_requests(2).await;
    client.signal(Signal::KILL);
    until_no_ssh(&laptop).await;
}

#[tokio::test]
async fn only_the_first_login_may_ask_on_the_terminal() {
    let Some((laptop, mut lab)) = laptop_and_lab("open sesame") else { return };
    lab.start_daemon().await;
    let mut terminal = Terminal::run(&laptop, &["--host", LAB, "--cwd", project(&lab)], 200);
    terminal.until_shown("Enter passphrase").await;
    terminal.press("open sesame\r").await;
    terminal.until("the prompt box", |text| text.contains("\n>")).await;

    send_signal(pids(&laptop)[0], Signal::KILL);
    terminal.until_shown("ssh may ask nothing here").await;
    assert_eq!(String::from_utf8_lossy(&terminal.written).matches("Enter passphrase").count(), 1);
    assert_eq!(pids(&laptop).len(), 2);
}

#[tokio::test]
async fn a_stopped_daemon_stays_stopped_and_the_connection_heals_once_it_is_started() {
    let Some((laptop, mut lab)) = laptop_and_lab("") else { return };
    lab.start_daemon().await;
    let mut terminal = Terminal::run(&laptop, &["--host", LAB, "agents"], 100);
    terminal.until_shown("No sessions yet").await;
    lab.stop_daemon().await;
    terminal.until_shown("the daemon was stopped").await;
    lab.start_daemon().await;
    lab.session().await;
    terminal.until_shown("1 session").await;
    terminal.press("q").await;
    assert!(terminal.exit().await.success());
    until_no_ssh(&laptop).await;
}

#[tokio::test]
async fn failures_are_told_in_sshs_own_words_and_save_no_host() {
    let Some((laptop, lab)) = laptop_and_lab("") else { return };
    let refused = async |address: &str, words: &[&str]| {
        assert_has(laptop.claudectl(&["host", "add", "lab", address]).await.failure(), words);
    };
    refused("ssh://lab/opt/none/claudectl", &["claudectl was not found there"]).await;
    refused("ssh://no-such-user@lab", &["no-such-user@lab: Permission denied"]).await;
    fs::remove_file(lab.home.join(".cargo/bin/claudectl")).unwrap();
    refused(LAB, &["claudectl was not found there", "/~/bin/claudectl"]).await;
    fs::write(laptop.home.join("known_hosts"), "").unwrap();
    refused(LAB, &["Host key verification failed"]).await;
    assert_eq!(laptop.claudectl(&["host", "ls", "--json"]).await.json(), json!([]));

    let logins = pids(&laptop);
    for address in [
        "ssh://-oProxyCommand=id",
        "ssh://-l@lab",
        "ssh://me@-lab",
        "ssh://lab;id",
        "ssh://$(id)@lab",
        "ssh://me:secret@lab",
        "ssh://lab:0",
        "ssh://lab:22 -v",
        "ssh://lab/bin/true;id",
        "ssh://lab/~/`id`",
        "ssh://lab/a b",
        "ssh://",
        "ssh:lab",
    ] {
        assert_has(
            laptop.claudectl(&["--host", address, "ls"]).await.failure(),
            &["an SSH address"],
        );
    }
    assert_eq!(pids(&laptop), logins);
}

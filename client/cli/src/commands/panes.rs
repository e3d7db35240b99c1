//! `claudectl panes`: a tmux pane for each teammate. A pane is only an attached chat, so closing
//! one ends nothing.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::Path;
use std::process::Command;

use clauded_connection::LOCAL_HOST;
use clauded_proto::{AgentKind, ApiClient, Home, NoParams, Session, SessionStatus};

use super::tree::Tree;
use crate::error::{Error, Result};
use crate::sessions::{self, short_id};
use crate::{host, output, variables};

/// More would be too small to read, so they go to further windows.
const PANES_IN_WINDOW: usize = 6;
/// As definitions name them, and as tmux does.
const COLORS: [(&str, &str); 8] = [
    ("red", "red"),
    ("green", "green"),
    ("yellow", "yellow"),
    ("blue", "blue"),
    ("purple", "magenta"),
    ("cyan", "cyan"),
    ("orange", "colour208"),
    ("pink", "colour205"),
];

pub(super) async fn run(id: &str) -> Result<()> {
    let (connection, session) = sessions::reach(id).await?;
    let Tree { root, agents } = Tree::fetch(&connection, &session.session_id).await?;
    let is_teammate = |session: &&Session| {
        let kind = session.agent.as_ref().map(|agent| agent.kind);
        kind == Some(AgentKind::Teammate) && session.status != SessionStatus::Closed
    };
    let id = short_id(&root.session_id);
    if !agents.iter().any(|agent| is_teammate(&agent)) {
        let message = format!(
            "this session has no teammates; `{} tree {id}` shows its agents",
            host::claudectl()
        );
        return Err(Error::usage(message));
    }
    let members: Vec<_> = [&root].into_iter().chain(agents.iter().filter(is_teammate)).collect();

    let daemon_home = match host::chosen() {
        Some(_) => Home::from_env()?.root().to_owned(),
        None => connection.daemon_info(NoParams {}).await?.home,
    };
    let is_in_tmux = variables::is_set("TMUX");
    let (name, mut new_session, mut window) = (format!("team-{id}"), None::<String>, String::new());
    for (index, member) in members.into_iter().enumerate() {
        let target = new_session.as_ref().map(|session| format!("{session}:"));
        let opening = match &target {
            _ if index % PANES_IN_WINDOW != 0 => vec!["split-window", "-d", "-t", &window],
            Some(target) => vec!["new-window", "-d", "-n", &name, "-t", target],
            None if is_in_tmux => vec!["new-window", "-n", &name],
            None => vec!["new-session", "-d", "-x", "200", "-y", "50", "-n", &name],
        };
        let opened = open_pane(&opening, member, &daemon_home)?;
        let [session, own_window, pane] = opened.split(' ').collect::<Vec<_>>()[..] else {
            return Err(Error::usage(
                "tmux gave an unexpected answer; panes need tmux 3.2 or later",
            ));
        };
        window = own_window.to_owned();
        new_session = new_session.or((!is_in_tmux).then(|| session.to_owned()));
        label(pane, member, index)?;
    }
    match new_session {
        Some(session) if std::io::stdout().is_terminal() => {
            let attached = Command::new("tmux").args(["attach-session", "-t", &session]).status();
            attached.map(drop).map_err(Error::io("run tmux"))
        }
        Some(session) => output::line(format!("tmux attach -t '{session}'")),
        None => Ok(()),
    }
}

/// Returns the ids of its session, its window and itself.
fn open_pane(opening: &[&str], member: &Session, daemon_home: &Path) -> Result<String> {
    let program = std::env::current_exe().map_err(Error::io("find claudectl"))?;
    // A tmux server that already runs has an environment of its own.
    let mut home = OsString::from("CLAUDED_HOME=");
    home.push(daemon_home);
    let mut command = Command::new("tmux");
    command
        .args(opening)
        .args(["-P", "-F", "#{session_id} #{window_id} #{pane_id}", "-e"])
        .arg(home);
    let host = host::chosen().map_or(LOCAL_HOST, |host| &host.name);
    tmux(command.arg(program).args(["attach", "--host", host, member.session_id.as_str()]))
}

fn label(pane: &str, member: &Session, index: usize) -> Result<()> {
    let agent = member.agent.as_deref();
    let wanted = agent.and_then(|agent| agent.color.as_deref());
    let named = COLORS.iter().find(|(name, _)| Some(*name) == wanted);
    let (_, color) = named.unwrap_or(&COLORS[index % COLORS.len()]);
    // A format can run commands, so only plain characters go into one.
    let name = agent.map_or("team-lead", |agent| &agent.name);
    let name = name.replace(|c: char| !c.is_alphanumeric() && !"-_.".contains(c), "");
    let border = format!("#[fg={color},bold] {name} ");
    let mut command = Command::new("tmux");
    command.args(["set-option", "-p", "-t", pane, "pane-border-format", &border, ";"]);
    command.args(["set-option", "-w", "-t", pane, "pane-border-status", "top", ";"]);
    tmux(command.args(["select-layout", "-t", pane, "tiled"])).map(drop)
}

fn tmux(command: &mut Command) -> Result<String> {
    let output = command.output().map_err(Error::io("run tmux, which panes need"))?;
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned()),
        false => Err(Error::io("open a pane")(std::io::Error::other(
            String::from_utf8_lossy(&output.stderr).trim().to_owned(),
        ))),
    }
}

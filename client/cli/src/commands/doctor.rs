//! `claudectl doctor`. Each check that can be made is made, however the others turn out.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;

use clauded_connection::{Connection, daemon_holds_lock};
use clauded_proto::{ApiClient, Check, CheckParams, Home, NoParams};
use rustix::fs::Access;

use crate::error::{Error, Result};
use crate::service::Service;
use crate::text::Paragraph;
use crate::text::theme::{BAD, GOOD, PLAIN};
use crate::{daemon, output};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// What was found, or the problem and the way out.
type Finding = std::result::Result<String, String>;

pub(super) async fn run(json: bool) -> Result<()> {
    let home = Home::from_env()?;
    // Of another machine, only what its daemon says can be checked.
    let (is_local, mut checks) = (crate::host::chosen().is_none(), Vec::new());
    if is_local {
        checks.extend([check("program", program().await), check("home", folder(&home))]);
    }
    let was_running = !is_local || daemon_holds_lock(&home);
    let from_daemon = async { ask_daemon(&daemon::connect().await?, was_running).await };
    checks.extend(
        from_daemon.await.unwrap_or_else(|error| vec![check("daemon", Err(error.to_string()))]),
    );
    if is_local {
        checks.push(check("service", service(&home).await));
    }

    if json {
        output::json(&checks)?;
    } else {
        output::paragraphs(&checks.iter().flat_map(describe).collect::<Vec<_>>())?;
    }
    match checks.iter().filter(|check| !check.ok).count() {
        0 => Ok(()),
        problems => Err(Error::Problems(problems)),
    }
}

async fn program() -> Finding {
    let found =
        async { Ok((daemon::program()?, daemon::run_program(&["--version".as_ref()]).await?)) };
    let (path, said) = found.await.map_err(|error: Error| error.to_string())?;
    let found = format!("{said} at {}", path.display());
    match said.strip_prefix("clauded ") {
        Some(VERSION) => Ok(found),
        _ => Err(format!("{found}, but claudectl is {VERSION}; install both from one release")),
    }
}

fn folder(home: &Home) -> Finding {
    let (root, shown) = (home.root(), home.root().display());
    let problem = match root.metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(format!("{shown} is new")),
        Err(error) => error.to_string(),
        Ok(metadata) if !metadata.is_dir() => "it is not a directory".to_owned(),
        Ok(metadata) if metadata.mode() & 0o077 != 0 => {
            return Err(format!("other users can open {shown}; run `chmod 700` on it"));
        }
        Ok(_) => match rustix::fs::access(root, Access::WRITE_OK) {
            Ok(()) => return Ok(shown.to_string()),
            Err(error) => format!("it can't be written: {error}"),
        },
    };
    Err(format!("{shown}: {problem}; mend that, or set CLAUDED_HOME"))
}

async fn ask_daemon(connection: &Connection, was_running: bool) -> Result<Vec<Check>> {
    let info = connection.daemon_info(NoParams {}).await?;
    let verb = if was_running { "runs" } else { "was not running, and has started" };
    let found = format!("version {} {verb} with pid {}", info.version, info.pid);
    let finding = match info.version.as_str() {
        VERSION => Ok(found),
        _ => Err(format!(
            "{found}, but claudectl is {VERSION}; after an upgrade, run `claudectl daemon restart`"
        )),
    };
    let params =
        CheckParams { cwd: daemon::working_directory().ok(), env: Some(daemon::environment()) };
    let own = match connection.daemon_check(params).await {
        Ok(response) => response.checks,
        Err(error) => vec![check("checks", Err(error.to_string()))],
    };
    Ok([vec![check("daemon", finding)], own].concat())
}

async fn service(home: &Home) -> Finding {
    let Some(service) = Service::of_home(home) else {
        return Ok("not installed; `claudectl service install` starts the daemon at login".into());
    };
    let file = service.file().display();
    match service.is_running().await {
        true => Ok(format!("{file} is running")),
        false => Err(format!(
            "{file} is installed but not running; `claudectl service install` starts it again"
        )),
    }
}

fn check(name: &str, finding: Finding) -> Check {
    Check {
        name: name.to_owned(),
        ok: finding.is_ok(),
        detail: finding.unwrap_or_else(|text| text),
    }
}

pub(crate) fn describe(check: &Check) -> impl Iterator<Item = Paragraph> {
    let (label, style) = if check.ok { ("ok", GOOD) } else { ("FAIL", BAD) };
    check.detail.lines().enumerate().map(move |(index, line)| {
        let (label, name) = if index == 0 { (label, check.name.as_str()) } else { ("", "") };
        Paragraph::new(format!("{label:5}"), style).then(format!("{name:9} {line}"), PLAIN)
    })
}

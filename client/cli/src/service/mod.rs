//! The daemon as a service of the user's service manager.

mod definition;

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use clauded_connection::daemon_holds_lock;
use clauded_proto::{Home, NoHome, one_line};
use tokio::process::Command;
use tokio::time::{sleep, timeout};

pub(crate) use self::definition::definition;
use crate::args::Manager;
use crate::error::{Error, Result};

const UNIT: &str = "clauded.service";
const LABEL: &str = "clauded";
const START_WAIT: Duration = Duration::from_secs(15);
const START_POLL: Duration = Duration::from_millis(50);
const MESSAGE_CHARS: usize = 400;

pub(crate) struct Service {
    manager: Manager,
    file: PathBuf,
}

impl Service {
    pub(crate) fn new(manager: Manager) -> Result<Self> {
        let user_home = std::env::home_dir().ok_or(NoHome)?;
        let file = match manager {
            Manager::Systemd => {
                let named = std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from);
                let config = named.filter(|path| path.is_absolute());
                config.unwrap_or_else(|| user_home.join(".config")).join("systemd/user").join(UNIT)
            }
            Manager::Launchd => user_home.join(format!("Library/LaunchAgents/{LABEL}.plist")),
        };
        Ok(Self { manager, file })
    }

    /// The service that is installed for this home. It asks no service manager.
    pub(crate) fn of_home(home: &Home) -> Option<Self> {
        let services = [Manager::Systemd, Manager::Launchd].map(Self::new);
        services.into_iter().flatten().find(|service| service.serves(home))
    }

    pub(crate) fn file(&self) -> &Path {
        &self.file
    }

    pub(crate) fn serves(&self, home: &Home) -> bool {
        std::fs::read_to_string(&self.file)
            .is_ok_and(|text| definition::names_home(self.manager, &text, home))
    }

    /// Fails unless the service manager answers.
    pub(crate) async fn probe(&self) -> Result<()> {
        let answer = match self.manager {
            Manager::Systemd => self.run(&["show", "--property=Version"]).await,
            Manager::Launchd => self.run(&["print", &domain()]).await,
        };
        answer.map(drop).map_err(|error| Error::NoServiceManager(Box::new(error)))
    }

    /// Writes the definition, and has it start at each login.
    pub(crate) async fn enable(&self, definition: &str) -> Result<()> {
        let folder = self.file.parent().unwrap_or(&self.file);
        std::fs::create_dir_all(folder).map_err(Error::file(folder))?;
        std::fs::write(&self.file, definition).map_err(Error::file(&self.file))?;
        match self.manager {
            Manager::Systemd => {
                self.run(&["daemon-reload"]).await?;
                self.run(&["enable", UNIT]).await?;
            }
            // launchd reads the file only when it loads it. This fails if it is not loaded.
            Manager::Launchd => drop(self.disable().await),
        }
        Ok(())
    }

    /// Returns once a daemon has taken the home. Several clients may call it at once.
    pub(crate) async fn start(&self, home: &Home) -> Result<()> {
        match self.start_once(home).await {
            // The manager does nothing while it still sees a daemon that was just stopped.
            Err(Error::ServiceEnded) => self.start_once(home).await,
            outcome => outcome,
        }
    }

    async fn start_once(&self, home: &Home) -> Result<()> {
        match self.manager {
            Manager::Systemd => {
                // Without this, a unit that failed too often stays refused after its repair.
                let _ = self.run(&["reset-failed", UNIT]).await;
                self.run(&["start", UNIT]).await?;
            }
            Manager::Launchd => {
                // This fails if it is loaded already.
                let _ = self.run(&["bootstrap", &domain(), &self.file.to_string_lossy()]).await;
                self.run(&["kickstart", &launchd_target()]).await?;
            }
        }
        let taken = async {
            loop {
                sleep(START_POLL).await;
                if daemon_holds_lock(home) {
                    return Ok(());
                }
                if !self.is_running().await {
                    return Err(Error::ServiceEnded);
                }
            }
        };
        timeout(START_WAIT, taken).await.unwrap_or(Err(Error::ServiceEnded))
    }

    pub(crate) async fn is_running(&self) -> bool {
        match self.manager {
            Manager::Systemd => self.run(&["is-active", UNIT]).await.is_ok(),
            Manager::Launchd => {
                let state = self.run(&["print", &launchd_target()]).await;
                state.is_ok_and(|state| state.contains("pid = "))
            }
        }
    }

    /// Stops the service, and keeps it from starting at login.
    pub(crate) async fn disable(&self) -> Result<()> {
        match self.manager {
            Manager::Systemd => self.run(&["disable", "--now", UNIT]).await.map(drop),
            Manager::Launchd => self.run(&["bootout", &launchd_target()]).await.map(drop),
        }
    }

    pub(crate) async fn remove(&self) -> Result<()> {
        std::fs::remove_file(&self.file).map_err(Error::file(&self.file))?;
        if self.manager == Manager::Systemd {
            // The file is gone either way, and systemd notices at the next login.
            let _ = self.run(&["daemon-reload"]).await;
        }
        Ok(())
    }

    /// Returns the standard output of a command that succeeded.
    async fn run(&self, args: &[&str]) -> Result<String> {
        let (program, scope): (_, &[&str]) = match self.manager {
            Manager::Systemd => ("systemctl", &["--user"]),
            Manager::Launchd => ("launchctl", &[]),
        };
        let args = [scope, args].concat();
        let failed =
            |cause| Error::Program { command: format!("{program} {}", args.join(" ")), cause };
        let output = Command::new(program).args(&args).stdin(Stdio::null()).output().await;
        let output = output.map_err(|error| match error.kind() {
            std::io::ErrorKind::NotFound => failed(format!("there is no {program} on PATH")),
            _ => failed(error.to_string()),
        })?;
        if !output.status.success() {
            let said = one_line(&String::from_utf8_lossy(&output.stderr), MESSAGE_CHARS);
            return Err(failed(if said.is_empty() { output.status.to_string() } else { said }));
        }
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

fn domain() -> String {
    format!("gui/{}", rustix::process::getuid().as_raw())
}

fn launchd_target() -> String {
    format!("{}/{LABEL}", domain())
}

//! `claudectl service install` and `uninstall`.

use clauded_connection::Connection;
use clauded_proto::{Home, LoginParams};

use super::login;
use crate::args::{InstallFlags, Manager};
use crate::error::{Error, Result};
use crate::service::{Service, definition};
use crate::{confirm, daemon, output};

pub(super) async fn install(manager: Manager, flags: InstallFlags) -> Result<()> {
    let home = Home::from_env()?;
    let definition = definition(manager, &daemon::program()?, &home)?;
    if flags.print {
        return output::line(definition);
    }
    let service = Service::new(manager)?;
    if service.file().exists() && !service.serves(&home) {
        return Err(Error::OtherService(service.file().to_owned()));
    }
    service.probe().await?;
    let mut login = login_to_save(&flags)?;
    let was_installed = service.file().exists();
    if let Err(error) = service.enable(&definition).await {
        if !was_installed {
            // The first error is the one that explains it.
            let _ = service.remove().await;
        }
        return Err(error);
    }
    output::line(format!("Wrote {}.", service.file().display()))?;

    // Saved before the handover where that can be done, so that running turns find the key.
    if let Some(connection) = daemon::connect_if_running().await? {
        save(&connection, login.take()).await?;
    }
    let was_running = daemon::stop().await?;
    let started = async {
        service.start(&home).await?;
        daemon::connect_if_running().await?.ok_or(Error::ServiceEnded)
    };
    match started.await {
        Ok(connection) => save(&connection, login).await?,
        Err(error) if was_running => {
            daemon::connect().await?;
            output::note("the service did not start, so the daemon runs without it");
            return Err(error);
        }
        Err(error) => return Err(error),
    }
    output::line(match was_running {
        true => "The service has taken over from the running daemon, and starts at each login.",
        false => "The service is running, and starts at each login.",
    })?;
    match manager {
        Manager::Systemd => {
            output::line("To keep it running after you log out: loginctl enable-linger")
        }
        Manager::Launchd => Ok(()),
    }
}

pub(super) async fn uninstall(manager: Manager) -> Result<()> {
    let service = Service::new(manager)?;
    if !service.file().exists() {
        return output::line("The service is not installed.");
    }
    // A service manager that has gone must not keep its file here for ever.
    if let Err(error) = service.disable().await {
        output::note(error);
    }
    service.remove().await?;
    output::line(format!(
        "Removed {}.\nSessions are kept, and claudectl starts the daemon when it needs one.",
        service.file().display()
    ))
}

/// A service never sees this shell's variables, so only a saved key lets it work unattended.
fn login_to_save(flags: &InstallFlags) -> Result<Option<LoginParams>> {
    let login = login::from_shell(flags.save_key)?;
    let wanted = match (&login, flags.save_key) {
        (Some(_), false) if !flags.no_save_key => {
            let question = "Save ANTHROPIC_API_KEY, so that turns can go on after a reboot?";
            confirm::ask(question)?.ok_or_else(|| {
                Error::usage(
                    "ANTHROPIC_API_KEY is set, and a service won't see it; add --save-key to save \
                     it as `claudectl login` does, or --no-save-key",
                )
            })?
        }
        (_, save_key) => save_key,
    };
    Ok(login.filter(|_| wanted))
}

async fn save(connection: &Connection, login: Option<LoginParams>) -> Result<()> {
    match login {
        Some(login) => login::save(connection, login).await,
        None => Ok(()),
    }
}

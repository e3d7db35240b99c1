//! `claudectl login` and `logout`. A key is never an argument, which any user could read.

use std::io::IsTerminal;

use clauded_connection::Connection;
use clauded_proto::{ApiClient, LoginParams, NoParams};

use crate::error::{Error, Result};
use crate::{daemon, output, piped_input};

pub(super) async fn login(
    base_url: Option<String>,
    kind: Option<String>,
    model: Option<String>,
) -> Result<()> {
    refuse_host()?;
    let typed = if std::io::stdin().is_terminal() {
        let prompt = if base_url.is_some() { "API key (Enter for none): " } else { "API key: " };
        rpassword::prompt_password(prompt).map_err(Error::io("read the key"))?
    } else {
        piped_input::read_all()?
    };
    let api_key = Some(typed.trim().to_owned()).filter(|key| !key.is_empty());
    if api_key.is_none() && base_url.is_none() {
        return Err(Error::usage("no key was given; for a server that needs none, add --base-url"));
    }
    let kind = kind.and_then(|kind| serde_json::from_value(kind.into()).ok());
    save(&daemon::connect().await?, LoginParams { api_key, base_url, kind, model }).await
}

pub(super) async fn save(connection: &Connection, login: LoginParams) -> Result<()> {
    let saved = connection.auth_login(login).await?;
    output::line(format!("Saved the login for {}.", saved.base_url))
}

/// The key in this shell's variables, with its endpoint. `--save-key` needs there to be one.
pub(super) fn from_shell(is_needed: bool) -> Result<Option<LoginParams>> {
    if let Err(error) = refuse_host() {
        return if is_needed { Err(error) } else { Ok(None) };
    }
    let variable = |name| std::env::var(name).ok().filter(|value| !value.trim().is_empty());
    let (api_key, base_url) = (variable("ANTHROPIC_API_KEY"), variable("ANTHROPIC_BASE_URL"));
    if api_key.is_none() && is_needed {
        return Err(Error::usage(
            "--save-key needs ANTHROPIC_API_KEY; `claudectl login` asks for a key instead",
        ));
    }
    Ok(api_key.is_some().then_some(LoginParams { api_key, base_url, kind: None, model: None }))
}

fn refuse_host() -> Result<()> {
    let Some(host) = crate::host::chosen() else { return Ok(()) };
    let advice =
        format!("a key is saved on its own machine; run `claudectl login` on {}", host.name);
    Err(Error::usage(advice))
}

pub(super) async fn logout() -> Result<()> {
    let removed = daemon::connect().await?.auth_logout(NoParams {}).await?.removed;
    output::line(if removed { "Removed the saved login." } else { "There was no saved login." })
}

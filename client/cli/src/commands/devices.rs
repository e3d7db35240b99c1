//! `claudectl pair`, `web` and `device …`: letting a machine or a browser in, and out again.

use std::io::IsTerminal;

use clauded_connection::machine_name;
use clauded_proto::{
    ApiClient, Device, DeviceScope, Invitation, InviteParams, NoParams, RevokeParams,
};
use qrcode::render::unicode::Dense1x2;
use qrcode::{EcLevel, QrCode};

use super::remote::why_closed;
use crate::args::{DeviceCommand, PairFlags, WebFlags};
use crate::error::{Error, Result};
use crate::text::{table, units};
use crate::{browser, daemon, output};

/// Black on white whatever the terminal's theme, as not every camera reads the reverse.
const QR_COLOURS: &str = "\x1b[38;5;16;48;5;231m";

pub(super) async fn web(flags: WebFlags) -> Result<()> {
    let invitation =
        daemon::connect().await?.device_invite(InviteParams::local(flags.scope)).await?;
    output::line(&invitation.local_url)?;
    if std::io::stdout().is_terminal() {
        output::note(format!("this link logs one browser in, within {}", lifetime(&invitation)));
        if !flags.no_browser && browser::has_display() {
            browser::open_privately(&invitation.local_url)?;
        }
    }
    Ok(())
}

pub(super) async fn pair(PairFlags { scope, name, expires_in, json }: PairFlags) -> Result<()> {
    let connection = daemon::connect().await?;
    let status = connection.remote_status(NoParams {}).await?;
    let Some(fingerprint) = &status.fingerprint else {
        return Err(Error::ProgramRefused(why_closed(&status)));
    };
    let params = InviteParams { scope, name, local: false, expires_in_seconds: expires_in };
    let invitation = connection.device_invite(params).await?;
    if json {
        return output::json(&invitation);
    }
    let Invitation { code, addresses, urls, .. } = &invitation;
    output::line(format!(
        "code         {code}\nfingerprint  {fingerprint}\nscope        {scope}: it can {}\n\n\
         The code works once, within {}.",
        meaning(scope),
        lifetime(&invitation),
    ))?;
    let (Some((address, others)), Some(url)) = (addresses.split_first(), urls.first()) else {
        return Ok(());
    };
    // A shell would take the brackets of an IPv6 address for a pattern.
    let address = if address.contains('[') { format!("'{address}'") } else { address.clone() };
    output::line(format!(
        "\nOn another machine, run:\n\n  \
         claudectl host add {} {address} --code {code} --fingerprint {fingerprint}\n\n\
         On a phone, open this. If it warns of the certificate, compare the SHA-256 fingerprint.\n\n  \
         {url}\n",
        machine_name(),
    ))?;
    output::verbatim(&qr_code(url))?;
    if others.is_empty() {
        return Ok(());
    }
    output::line(format!("\nThis machine is also at {}.", others.join(", ")))
}

pub(super) async fn run(command: DeviceCommand) -> Result<()> {
    let connection = daemon::connect().await?;
    match command {
        DeviceCommand::Ls { json } => {
            let devices = connection.device_list(NoParams {}).await?.devices;
            if json {
                return output::json(&devices);
            }
            if devices.is_empty() {
                output::note("no device is paired; `claudectl pair` and `claudectl web` add one");
                return Ok(());
            }
            let headings = ["NAME", "SCOPE", "FROM", "PAIRED", "SEEN"];
            output::line(table::render(headings, devices.iter().map(row), table::terminal_width()))
        }
        DeviceCommand::Revoke { device } => {
            let params = RevokeParams { device_id: Some(device.into()) };
            let name = connection.device_revoke(params).await?.name;
            output::line(format!("Revoked {name}. Turns that it started go on."))
        }
    }
}

fn row(device: &Device) -> [String; 5] {
    let ago = |time| format!("{} ago", units::duration(units::now_ms() - time));
    [
        device.name.clone(),
        device.scope.to_string(),
        if device.local { "this machine" } else { "the LAN" }.to_owned(),
        ago(device.paired_at_ms),
        if device.connected { "connected".to_owned() } else { ago(device.last_seen_at_ms) },
    ]
}

pub(super) fn meaning(scope: DeviceScope) -> &'static str {
    match scope {
        DeviceScope::Watch => "read every session",
        DeviceScope::Approve => "read every session and answer approvals, but send no prompt",
        DeviceScope::Control | DeviceScope::Owner => "direct sessions, and so run any command",
    }
}

fn lifetime(invitation: &Invitation) -> String {
    // Rounded up, as a moment has passed since the code was made.
    units::duration(invitation.expires_at - units::now_ms() + 999)
}

/// Empty for a text that is too long for one.
fn qr_code(text: &str) -> String {
    let Ok(code) = QrCode::with_error_correction_level(text, EcLevel::L) else {
        return String::new();
    };
    let (on, off) =
        if std::io::stdout().is_terminal() { (QR_COLOURS, "\x1b[0m") } else { ("", "") };
    code.render::<Dense1x2>().build().lines().map(|line| format!("  {on}{line}{off}\n")).collect()
}

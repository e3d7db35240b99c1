//! `claudectl remote …`.

use std::path::PathBuf;
use std::process::ExitCode;

use clauded_proto::{ApiClient, CertificateFiles, NoParams, RemoteEnableParams, RemoteStatus};

use crate::args::{EnableFlags, RemoteCommand};
use crate::error::{Error, Result};
use crate::{daemon, output};

pub(super) async fn run(command: RemoteCommand) -> Result<ExitCode> {
    let connection = daemon::connect().await?;
    match command {
        RemoteCommand::Enable(flags) => {
            describe(&connection.remote_enable(params(flags)?).await?)?;
            output::line("\nOnly paired devices get in. `claudectl pair` adds one.")?;
        }
        RemoteCommand::Disable => describe(&connection.remote_disable(NoParams {}).await?)?,
        RemoteCommand::Status { json } => {
            let status = connection.remote_status(NoParams {}).await?;
            if json { output::json(&status) } else { describe(&status) }?;
            if status.fingerprint.is_none() {
                return Ok(ExitCode::FAILURE);
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Why no other machine can connect.
pub(super) fn why_closed(status: &RemoteStatus) -> String {
    match &status.problem {
        Some(problem) => format!("Remote access is enabled, but does not work: {problem}"),
        None => "Remote access is off. `claudectl remote enable` switches it on.".to_owned(),
    }
}

fn params(flags: EnableFlags) -> Result<RemoteEnableParams> {
    let absolute = |path: PathBuf| std::path::absolute(&path).map_err(Error::file(&path));
    let certificate = match flags.cert.zip(flags.key) {
        Some((chain, key)) => {
            Some(CertificateFiles { chain: absolute(chain)?, key: absolute(key)? })
        }
        None => None,
    };
    let EnableFlags { listen, names, new_cert, mdns, .. } = flags;
    // `--name ""` takes the names away.
    let names = names.map(|names| names.into_iter().filter(|name| !name.is_empty()).collect());
    Ok(RemoteEnableParams { listen, names, certificate, new_certificate: new_cert, mdns })
}

fn describe(status: &RemoteStatus) -> Result<()> {
    let Some(fingerprint) = &status.fingerprint else { return output::line(why_closed(status)) };
    let certificate = status.certificate.as_ref().map(|files| files.chain.display().to_string());
    output::line(format!(
        "Remote access is on, over TLS at {}\naddresses    {}\ncertificate  {}\n\
         fingerprint  {fingerprint}\nmDNS         {}",
        status.listen,
        status.addresses.join(", "),
        certificate.as_deref().unwrap_or("generated"),
        status.problem.as_deref().unwrap_or(if status.mdns { "on" } else { "off" }),
    ))
}

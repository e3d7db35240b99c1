//! `claudectl host …`: the other machines that this one can use.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use clauded_connection::{
    Connection, Fingerprint, Host, Hosts, Options, Pairing, Route, Target, Unchecked,
    is_sessions_command, machine_name, with_port,
};
use clauded_proto::{
    ApiClient, DeviceScope, Home, LOGIN_FRAGMENT, MDNS_SERVICE, NoParams, PairRequest, RevokeParams,
};
use mdns_sd::{ServiceDaemon, ServiceEvent};
use serde_json::json;
use tokio::time::{Instant, timeout, timeout_at};

use super::devices::meaning;
use crate::args::{HostAddFlags, HostCommand};
use crate::error::{Error, Result};
use crate::text::table;
use crate::{confirm, output};

/// A host that is being removed is often one that is gone.
const FAREWELL: Duration = Duration::from_secs(5);
/// Anyone on the network can announce any number.
const MOST_FOUND: usize = 256;

pub(super) async fn run(command: HostCommand) -> Result<()> {
    let hosts = Hosts::of(&Home::from_env()?);
    match command {
        HostCommand::Add(_) | HostCommand::Rm { .. } if is_sessions_command() => Err(Error::usage(
            "a command that a session runs may not add or remove hosts; the user can, from a \
             terminal of their own",
        )),
        HostCommand::Add(flags) => add(&hosts, flags).await,
        HostCommand::Ls { json } => list(&hosts.list()?, json),
        HostCommand::Rm { name } => remove(&hosts, &name).await,
        HostCommand::Discover { wait, json } => discover(wait, json).await,
    }
}

async fn add(hosts: &Hosts, flags: HostAddFlags) -> Result<()> {
    let HostAddFlags { name, address, code, fingerprint } = flags;
    hosts.check_name(&name)?;
    if let Some(route) = crate::host::ssh_route(address.trim())? {
        if code.is_some() || fingerprint.is_some() {
            return Err(Error::usage(
                "ssh does its own login, and takes no --code or --fingerprint",
            ));
        }
        return add_by_ssh(hosts, Host { name, route, user_home: None }).await;
    }
    let place = address.trim().trim_start_matches("https://");
    let (place, linked_code) = match place.split_once(LOGIN_FRAGMENT) {
        Some((place, code)) => (place, Some(code.to_owned())),
        None => (place.trim_end_matches('/'), None),
    };
    let address = with_port(place).ok_or_else(|| {
        Error::usage("give the address as HOST or HOST:PORT, or the link of `claudectl pair`")
    })?;
    let code = code.or(linked_code).ok_or_else(|| {
        Error::usage("add --code, with the code that `claudectl pair` shows on that machine")
    })?;
    let fingerprint = match fingerprint {
        Some(fingerprint) => fingerprint,
        None => compare(&address).await?,
    };
    let pinned = Unchecked::connect(&address).await?.pin(fingerprint)?;
    let paired = pinned.pair(&PairRequest { code, name: Some(machine_name()) }).await?;
    let (device, scope) = (paired.name, paired.scope);
    let report = format!(
        "Paired with {name} as `{device}`, with the scope {scope}: this machine can {}.\n\
         Try: claudectl --host {name} ls",
        meaning(scope),
    );
    let route = Route::Tls(Pairing { address, fingerprint, token: paired.token, device, scope });
    hosts.add(Host { name, route, user_home: paired.user_home })?;
    output::line(report)
}

/// It logs in once, so that a host that can't be used is not saved.
async fn add_by_ssh(hosts: &Hosts, host: Host) -> Result<()> {
    let target = Target::Host { host: host.clone(), sends_env: false };
    let info = Connection::open(target, Options::default()).await?.daemon_info(NoParams {}).await?;
    let report = format!("Added {0}. Try: claudectl --host {0} ls", host.name);
    hosts.add(Host { user_home: info.user_home, ..host })?;
    output::line(report)
}

/// The fingerprint at `address`, once the user has said that it is the right one.
async fn compare(address: &str) -> Result<Fingerprint> {
    let found = Unchecked::connect(address).await?.fingerprint();
    match confirm::ask(&format!("Does `claudectl pair` there show the fingerprint {found}?"))? {
        Some(true) => Ok(found),
        Some(false) => Err(Error::Declined),
        None => {
            Err(Error::usage("add --fingerprint, as `claudectl pair` shows it on that machine"))
        }
    }
}

fn list(hosts: &[Host], json: bool) -> Result<()> {
    if json {
        let without_token = |host: &Host| {
            let mut fields = json!(host);
            fields.as_object_mut().and_then(|fields| fields.shift_remove("token"));
            fields
        };
        return output::json(&hosts.iter().map(without_token).collect::<Vec<_>>());
    }
    if hosts.is_empty() {
        output::note("there are no hosts; `claudectl pair` on another machine says how to add it");
        return Ok(());
    }
    let row = |host: &Host| {
        let scope = match &host.route {
            Route::Tls(pairing) => pairing.scope,
            Route::Ssh(_) => DeviceScope::Owner,
        };
        [host.name.clone(), host.route.address().to_owned(), scope.to_string()]
    };
    let (headings, width) = (["NAME", "ADDRESS", "SCOPE"], table::terminal_width());
    output::line(table::render(headings, hosts.iter().map(row), width))
}

async fn remove(hosts: &Hosts, name: &str) -> Result<()> {
    let host = hosts.remove(name)?;
    match &host.route {
        Route::Tls(Pairing { device, .. }) if !gives_up_token(&host).await => {
            output::note(format!(
                "{name} could not be told; to end the token, run there: claudectl device revoke {device}"
            ))
        }
        Route::Tls(_) | Route::Ssh(_) => {}
    }
    output::line(format!("Removed {name}."))
}

/// Returns whether the host is known to refuse the token from now on.
async fn gives_up_token(host: &Host) -> bool {
    let revoke = async {
        let target = Target::Host { host: host.clone(), sends_env: false };
        let connection = Connection::open(target.clone(), Options::default()).await?;
        match connection.device_revoke(RevokeParams { device_id: None }).await {
            // The connection is cut as the call acts, and its answer may not get out.
            Err(clauded_connection::Error::Lost) => {
                Connection::open(target, Options::default()).await.map(|_| false)
            }
            revoked => revoked.map(|_| true),
        }
    };
    let outcome = timeout(FAREWELL, revoke).await;
    matches!(outcome, Ok(Ok(true) | Err(clauded_connection::Error::Refused(_))))
}

async fn discover(seconds: u8, json: bool) -> Result<()> {
    let failed = |error| Error::io("listen for mDNS")(std::io::Error::other(error));
    let responder = ServiceDaemon::new().map_err(failed)?;
    let events = responder.browse(MDNS_SERVICE).map_err(failed)?;
    let (deadline, mut found) =
        (Instant::now() + Duration::from_secs(seconds.into()), BTreeMap::new());
    while let Ok(Ok(event)) = timeout_at(deadline, events.recv_async()).await {
        let ServiceEvent::ServiceResolved(service) = event else { continue };
        let ips = service.addresses.iter().map(mdns_sd::ScopedIp::to_ip_addr);
        if let Some(ip) = ips.min_by_key(|ip| (ip.is_loopback(), *ip))
            && found.len() < MOST_FOUND
        {
            let name = mdns_sd::instance_name_unescaped(&service.fullname);
            found.insert(name, SocketAddr::new(ip, service.port));
        }
    }
    if json {
        let entry = |(name, address)| json!({ "name": name, "address": address });
        return output::json(&found.iter().map(entry).collect::<Vec<_>>());
    }
    if found.is_empty() {
        output::note("found none; `claudectl remote enable --mdns` has a machine announce itself");
        return Ok(());
    }
    let rows = found.into_iter().map(|(name, address)| [name, address.to_string()]);
    output::line(table::render(["NAME", "ADDRESS"], rows, table::terminal_width()))?;
    output::note("anyone can announce any name; to add one, run `claudectl pair` on that machine");
    Ok(())
}

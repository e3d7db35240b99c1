//! Carries agents' messages to the hosts that the user has added, and names those that come from one.

use std::time::Duration;

use clauded_connection::{Connection, Error, Host, Hosts, Options, Route, Target, machine_name};
use clauded_engine::{Machines, Outgoing};
use clauded_proto::{ApiClient, Home, PeerMessageParams, SessionId, one_line};
use futures_util::future::BoxFuture;
use tokio::time::timeout;

use crate::access::Access;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
const CAUSE_CHARS: usize = 500;

pub(crate) struct PairedHosts {
    pub(crate) home: Home,
    pub(crate) access: Access,
}

impl Machines for PairedHosts {
    fn know(&self, host: &str) -> Result<(), String> {
        self.find(host).map(drop).map_err(not_sent)
    }

    fn send<'a>(&'a self, message: Outgoing<'a>) -> BoxFuture<'a, Result<SessionId, String>> {
        Box::pin(async move {
            let connection = self.connect(&message).await.map_err(not_sent)?;
            let params = PeerMessageParams {
                to: message.to.to_owned(),
                from_session: message.from_session.clone(),
                from_machine: machine_name(),
                from_fingerprint: self.access.remote.status().await.fingerprint,
                text: message.text.to_owned(),
            };
            match connection.agent_message(params).await {
                Ok(response) => Ok(response.session_id),
                Err(Error::Api(refusal)) => Err(not_sent(refusal.message)),
                Err(error) => Err(format!(
                    "It is not known whether the message arrived, and it was not sent again: {}",
                    one_line(&error.to_string(), CAUSE_CHARS)
                )),
            }
        })
    }
}

impl PairedHosts {
    /// Only a name from the file counts, so a model can't make the daemon dial an address of its own.
    fn find(&self, name: &str) -> Result<Host, String> {
        let hosts = Hosts::of(&self.home).list().map_err(|error| error.to_string())?;
        hosts.iter().find(|host| host.name == name).cloned().ok_or_else(|| {
            let names: Vec<_> = hosts.iter().map(|host| host.name.as_str()).collect();
            format!(
                "this machine knows no host `{}`, until the user adds it with `claudectl host add`. \
                 It knows: {}.",
                one_line(name, 64),
                if names.is_empty() { "none".to_owned() } else { names.join(", ") }
            )
        })
    }

    async fn connect(&self, message: &Outgoing<'_>) -> Result<Connection, String> {
        let mut host = self.find(message.host)?;
        if let Route::Ssh(login) = &mut host.route {
            login.agent = message.env.get("SSH_AUTH_SOCK").cloned();
        }
        // The message was decided on here, also if another daemon's session has started this one.
        let options =
            Options { may_prompt: false, is_sessions_command: false, ..Options::default() };
        let opening = Connection::open(Target::Host { host, sends_env: false }, options);
        let late = |_| format!("{} does not answer", message.host);
        timeout(CONNECT_TIMEOUT, opening).await.map_err(late)?.map_err(|error| error.to_string())
    }
}

/// Names the sender's machine as the file of hosts does, if it is there, so that an answer finds it.
pub(crate) fn with_known_sender(
    home: &Home,
    device: Option<String>,
    mut params: PeerMessageParams,
) -> PeerMessageParams {
    let hosts = Hosts::of(home).list().unwrap_or_default();
    let fingerprint = params.from_fingerprint.as_ref().and_then(|text| text.parse().ok());
    let has_its_certificate =
        |host: &&Host| matches!(&host.route, Route::Tls(it) if Some(it.fingerprint) == fingerprint);
    let is_called = |name: &str| {
        hosts.iter().find(|host| {
            host.name == name || matches!(&host.route, Route::Ssh(it) if it.address.host() == name)
        })
    };
    let known = hosts.iter().find(has_its_certificate);
    let known = known.or_else(|| is_called(&device?)).or_else(|| is_called(&params.from_machine));
    if let Some(host) = known {
        params.from_machine.clone_from(&host.name);
    }
    params
}

fn not_sent(cause: String) -> String {
    format!("Not sent: {}", one_line(&cause, CAUSE_CHARS))
}

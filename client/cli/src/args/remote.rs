//! The flags and commands for other machines and browsers.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;

use clap::Subcommand;
use clap::builder::TypedValueParser;
use clauded_connection::Fingerprint;
use clauded_proto::{DeviceScope, REMOTE_PORT};

const HEADING: &str = "Another machine";

#[derive(clap::Args)]
pub(crate) struct HostFlags {
    /// Use the daemon on this host: a name from `claudectl host ls`, ssh://USER@HOST, or `local`
    #[arg(id = "on_host", global = true, help_heading = HEADING)]
    #[arg(long = "host", value_name = "NAME", env = "CLAUDED_HOST", hide_env_values = true)]
    pub host: Option<String>,
    /// The directory there, absolute or from its home [default: the same place as here]
    #[arg(long = "cwd", id = "host_cwd", global = true, help_heading = HEADING, value_name = "DIR")]
    pub cwd: Option<PathBuf>,
    /// Send this shell's variables and key there, to be used in place of its own
    #[arg(long, global = true, help_heading = HEADING)]
    pub send_env: bool,
}

#[derive(clap::Args)]
pub(crate) struct WebFlags {
    /// What the browser may do
    #[arg(long, default_value = "control", value_parser = scope())]
    pub scope: DeviceScope,
    /// Only print the link
    #[arg(long)]
    pub no_browser: bool,
}

#[derive(clap::Args)]
pub(crate) struct PairFlags {
    /// What the device may do: follow sessions, also answer approvals, or also direct sessions
    #[arg(long, default_value = "approve", value_parser = scope())]
    pub scope: DeviceScope,
    /// The device's name in lists and transcripts [default: what it calls itself]
    #[arg(long)]
    pub name: Option<String>,
    /// How long the code lasts, up to 3600 [default: 600]
    #[arg(long, value_name = "SECONDS")]
    pub expires_in: Option<u32>,
    /// Print a JSON object
    #[arg(long)]
    pub json: bool,
}

#[derive(Subcommand)]
pub(crate) enum RemoteCommand {
    /// Listen for other machines, now and after each start. Only paired devices get in
    Enable(EnableFlags),
    /// Stop listening, and cut the connections. Devices stay paired
    Disable,
    /// Say whether and where it listens. Exits with 1 if it does not
    Status {
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
}

#[derive(clap::Args)]
pub(crate) struct EnableFlags {
    /// An IP address, with or without a port [default: as before, at first 0.0.0.0:7421]
    #[arg(long, value_name = "ADDR", value_parser = listen_address)]
    pub listen: Option<SocketAddr>,
    /// A DNS name of this machine that browsers use. It may be given several times
    #[arg(long = "name", value_name = "NAME")]
    pub names: Option<Vec<String>>,
    /// Your own certificate chain, in PEM [default: as before, at first a generated one]
    #[arg(long, value_name = "FILE", requires = "key")]
    pub cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, value_name = "FILE", requires = "cert")]
    pub key: Option<PathBuf>,
    /// Generate a new certificate. Each machine must then pair again
    #[arg(long, conflicts_with = "cert")]
    pub new_cert: bool,
    /// Announce this machine on the local network, for `claudectl host discover`
    #[arg(long)]
    pub mdns: bool,
}

#[derive(Subcommand)]
pub(crate) enum DeviceCommand {
    /// List the paired devices
    #[command(visible_alias = "list")]
    Ls {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// End a device's token, and cut its connections
    #[command(visible_alias = "rm")]
    Revoke {
        /// Its name or id
        device: String,
    },
}

#[derive(Subcommand)]
pub(crate) enum HostCommand {
    /// Pair with another machine. `claudectl pair` on that machine prints this command
    Add(HostAddFlags),
    /// List the hosts
    #[command(visible_alias = "list")]
    Ls {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Forget a host, and give up its token if it can be reached
    Rm { name: String },
    /// Look for daemons that announce themselves on the local network
    Discover {
        /// How long to listen
        #[arg(long, value_name = "SECONDS", default_value_t = 3)]
        wait: u8,
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
}

#[derive(clap::Args)]
pub(crate) struct HostAddFlags {
    /// What --host will call it
    pub name: String,
    /// HOST, HOST:PORT, the link that `claudectl pair` shows, or ssh://USER@HOST
    pub address: String,
    /// The code that `claudectl pair` shows, unless the link has it
    #[arg(long)]
    pub code: Option<String>,
    /// The fingerprint that it shows. Without it, you are asked to compare
    #[arg(long, value_name = "HEX")]
    pub fingerprint: Option<Fingerprint>,
}

/// Moves a command in front of the host's flags. After any flag, a word is taken for a prompt.
pub(super) fn command_first(command: &clap::Command, mut words: Vec<OsString>) -> Vec<OsString> {
    let mut end = 1;
    while let Some(word) = words.get(end).and_then(|word| word.to_str()) {
        end += match word.split_once('=') {
            Some(("--host" | "--cwd", _)) => 1,
            None if word == "--send-env" => 1,
            None if word == "--host" || word == "--cwd" => 2,
            _ => break,
        };
    }
    if words.get(end).is_some_and(|word| command.find_subcommand(word).is_some()) {
        words[1..=end].rotate_right(1);
    }
    words
}

fn scope() -> impl TypedValueParser<Value = DeviceScope> {
    super::cost::one_of(&["watch", "approve", "control"])
}

fn listen_address(text: &str) -> Result<SocketAddr, &'static str> {
    let address = text.parse().or_else(|_| text.parse().map(|ip| SocketAddr::new(ip, REMOTE_PORT)));
    address.map_err(|_| "expected an IP address of this machine, such as 192.168.1.5:7421")
}

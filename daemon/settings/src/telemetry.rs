//! Which variables configure a session's telemetry, out of its client's, the settings' and the
//! daemon's. What they mean is the exporter's business.

use clauded_proto::{Env, Layer};

use crate::{Settings, looks_secret};

pub const TELEMETRY_SWITCH: &str = "CLAUDE_CODE_ENABLE_TELEMETRY";
const OTLP: &str = "OTEL_EXPORTER_OTLP_";
const SIGNALS: [&str; 3] = ["METRICS_", "LOGS_", "TRACES_"];
const CREDENTIALS: [&str; 3] = ["HEADERS", "CLIENT_KEY", "CLIENT_CERTIFICATE"];
/// An export needs these too, but they are not its alone.
const SHARED: &[&str] = &[
    "ALL_PROXY",
    "CLAUDE_CODE_CLIENT_CERT",
    "CLAUDE_CODE_CLIENT_KEY",
    "HTTPS_PROXY",
    "HTTP_PROXY",
    "NODE_EXTRA_CA_CERTS",
    "NO_PROXY",
];

/// Commands never get these: they may hold a secret, and are meant for us.
pub fn is_telemetry_variable(name: &str) -> bool {
    name.starts_with("OTEL_") || name.starts_with("CLAUDE_CODE_OTEL_") || name == TELEMETRY_SWITCH
}

/// The part of an environment that bears on telemetry.
pub fn telemetry_variables(env: &Env) -> Env {
    bearing(env.iter().map(|(name, value)| (name.as_str(), value.as_str())))
}

/// `None` leaves the session to the daemon's own. The two sets are never mixed, so that the one's
/// headers can't go to the other's collector.
pub fn sessions_telemetry(client: &Env, settings: &Settings, daemons: &Env) -> Option<Env> {
    let managed = bearing(settings.in_force().filter_map(|placed| {
        let name = placed.setting.key.strip_prefix("env.")?;
        Some((name, placed.text()?)).filter(|_| placed.setting.origin.layer == Layer::Managed)
    }));
    let mut layers = vec![telemetry_variables(client)];
    layers.extend(settings.env_layers().iter().map(telemetry_variables));
    if !layers.iter().any(|layer| layer.contains_key(TELEMETRY_SWITCH)) {
        if !daemons.contains_key(TELEMETRY_SWITCH) || managed.is_empty() {
            return None;
        }
        layers = vec![daemons.clone(), managed.clone()];
    }
    let mut all = under_policy(layers.iter().flat_map(Env::clone).collect(), managed);
    keep_headers_home(&mut all, &layers);
    Some(all)
}

/// Into those that may be written down, and those that may not.
pub fn split_telemetry(variables: Env) -> (Env, Env) {
    variables.into_iter().partition(|(name, value)| {
        !(looks_secret(name, value) || name.ends_with("ENDPOINT") && value.contains(['?', '@']))
    })
}

fn bearing<'a>(variables: impl Iterator<Item = (&'a str, &'a str)>) -> Env {
    let is_shared = |name: &str| SHARED.iter().any(|shared| shared.eq_ignore_ascii_case(name));
    variables
        .filter(|(name, _)| is_telemetry_variable(name) || is_shared(name))
        // A value from a file that was saved on Windows ends in a carriage return.
        .map(|(name, value)| (name.to_owned(), value.trim().to_owned()))
        .collect()
}

/// Headers that were set together with a collector go to no other that a further layer names.
fn keep_headers_home(all: &mut Env, layers: &[Env]) {
    let host = |env: &Env, signal: &str| {
        let given =
            |signal| env.get(&format!("{OTLP}{signal}ENDPOINT")).filter(|it| !it.is_empty());
        let url = given(signal).or_else(|| given(""))?;
        Some(url.split('/').nth(2).unwrap_or(url).to_owned())
    };
    let strays = |all: &Env, headers: &str, signal: &str| {
        let home = layers.iter().rfind(|layer| layer.contains_key(headers));
        home.and_then(|it| host(it, signal)).is_some_and(|it| Some(it) != host(all, signal))
    };
    let common = format!("{OTLP}HEADERS");
    let is_split = SIGNALS.iter().any(|signal| strays(all, &common, signal));
    let shared = is_split.then(|| all.remove(&common)).flatten();
    for signal in SIGNALS {
        let name = format!("{OTLP}{signal}HEADERS");
        let own = all.remove(&name).filter(|_| !strays(all, &name, signal));
        let shared = shared.clone().filter(|_| !strays(all, &common, signal));
        let headers = shared.into_iter().chain(own).reduce(|first, last| first + "," + &last);
        all.extend(headers.map(|headers| (name, headers)));
    }
}

/// What policy sets for all signals can't be got around for one, and its credentials go only to
/// an endpoint that it names.
fn under_policy(mut own: Env, managed: Env) -> Env {
    let mut remove = |signals: &[&str], option: &str| {
        signals.iter().for_each(|signal| drop(own.remove(&format!("{OTLP}{signal}{option}"))));
    };
    for name in managed.keys().filter_map(|name| name.strip_prefix(OTLP)) {
        let signal = SIGNALS.into_iter().find(|signal| name.starts_with(signal));
        let option = &name[signal.map_or(0, str::len)..];
        if signal.is_none() {
            remove(&SIGNALS, option);
        }
        if CREDENTIALS.contains(&option) {
            remove(&[""], "ENDPOINT");
            remove(signal.as_ref().map_or(&SIGNALS[..], std::slice::from_ref), "ENDPOINT");
        }
    }
    own.extend(managed);
    own
}

//! What a set of variables asks for. A wrong one is named and costs as little as it can: an interval
//! falls back to its default, and a signal with no sure way to its collector is off.

use std::path::PathBuf;
use std::time::Duration;

use axum::http::{HeaderMap, HeaderName, HeaderValue};
use clauded_model::{BaseUrl, Proxy};
use clauded_proto::{Env, one_line};
use opentelemetry::KeyValue;
use opentelemetry_otlp::Protocol;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::metrics::Temporality;
use percent_encoding::percent_decode_str;
use reqwest::Url;

const TIMEOUT_MS: u64 = 10_000;
const CONTENT_CHARS: u64 = 60 << 10;
const SHORTEST_INTERVAL: Duration = Duration::from_millis(20);
/// Far enough off to be never, and near enough for a timer.
const LARGEST_NUMBER: u64 = i32::MAX as u64;
const UNSUPPORTED: [(&str, &str); 1] =
    [("OTEL_LOG_RAW_API_BODIES", "`claudectl request` prints what the model was sent")];

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Signal {
    Metrics,
    Logs,
    Traces,
}

pub(super) struct Config {
    pub(super) routes: Vec<Route>,
    pub(super) temporality: Temporality,
    pub(super) resource: Resource,
    /// For every point, event and span, beside the session's id.
    pub(super) labels: Vec<KeyValue>,
    /// Whether points carry that id.
    pub(super) counts_by_session: bool,
    pub(super) content: Content,
    /// None quotes a value that may be secret.
    pub(super) problems: Vec<String>,
}

/// What of the user's own may be sent.
#[derive(Clone, Copy)]
pub(super) struct Content {
    pub(super) prompts: bool,
    pub(super) responses: bool,
    pub(super) tool_details: bool,
    pub(super) tool_content: bool,
    pub(super) max_chars: usize,
}

/// The way of one signal to its collector. It holds secrets, so it has no `Debug`.
#[derive(Clone)]
pub(super) struct Route {
    pub(super) signal: Signal,
    pub(super) protocol: Protocol,
    pub(super) url: Url,
    pub(super) headers: HeaderMap,
    pub(super) is_compressed: bool,
    pub(super) timeout: Duration,
    pub(super) interval: Duration,
    pub(super) proxy: Option<Proxy>,
    pub(super) authority: Option<PathBuf>,
    /// The client's certificate and key.
    pub(super) identity: Option<(PathBuf, PathBuf)>,
}

struct Reader<'a> {
    variables: &'a Env,
    problems: Vec<String>,
}

impl Signal {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Metrics => "metrics",
            Self::Logs => "logs",
            Self::Traces => "traces",
        }
    }
}

impl Config {
    pub(super) fn read(variables: &Env, installation_id: &str) -> Self {
        let mut reader = Reader { variables, problems: Vec::new() };
        let signals = [Signal::Metrics, Signal::Logs, Signal::Traces];
        let routes: Vec<_> = signals.into_iter().filter_map(|it| reader.route(it)).collect();
        let temporality = reader.temporality();
        let custom = reader.custom_attributes();
        for (name, advice) in UNSUPPORTED {
            if reader.text(name).is_some_and(|value| !matches!(value, "0" | "false")) {
                reader.problems.push(format!("{name} is not supported; {advice}"));
            }
        }

        let mut labels = vec![KeyValue::new("user.id", installation_id.to_owned())];
        if reader.flag("OTEL_METRICS_INCLUDE_VERSION", false) {
            labels.push(KeyValue::new("app.version", env!("CARGO_PKG_VERSION")));
        }
        if reader.flag("OTEL_METRICS_INCLUDE_RESOURCE_ATTRIBUTES", true) {
            let is_ours = |it: &&KeyValue| {
                matches!(it.key.as_str(), "user.id" | "session.id" | "app.version")
            };
            labels.extend(custom.iter().filter(|it| !is_ours(it)).cloned());
        }
        let prompts = reader.flag("OTEL_LOG_USER_PROMPTS", false);
        let content = Content {
            prompts,
            responses: reader.flag("OTEL_LOG_ASSISTANT_RESPONSES", prompts),
            tool_details: reader.flag("OTEL_LOG_TOOL_DETAILS", false),
            tool_content: reader.flag("OTEL_LOG_TOOL_CONTENT", false),
            max_chars: reader.number("CLAUDE_CODE_OTEL_CONTENT_MAX_LENGTH", CONTENT_CHARS) as usize,
        };
        let counts_by_session = reader.flag("OTEL_METRICS_INCLUDE_SESSION_ID", true);
        let resource = resource(custom, reader.text("OTEL_SERVICE_NAME"));
        let mut problems = Vec::new();
        // A variable for all signals is read for each.
        for problem in reader.problems {
            if !problems.contains(&problem) {
                problems.push(problem);
            }
        }
        if routes.is_empty() && problems.is_empty() {
            let advice = "set OTEL_METRICS_EXPORTER, OTEL_LOGS_EXPORTER or OTEL_TRACES_EXPORTER";
            problems.push(format!("it is on, but no signal is; {advice} to otlp"));
        }
        Self { routes, temporality, resource, labels, counts_by_session, content, problems }
    }

    pub(super) fn route(&self, signal: Signal) -> Option<Route> {
        self.routes.iter().find(|route| route.signal == signal).cloned()
    }
}

impl std::fmt::Display for Route {
    /// Without the query, which may hold a token.
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (origin, path) = (self.url.origin().ascii_serialization(), self.url.path());
        let (protocol, path) = match self.protocol {
            Protocol::Grpc => ("grpc", ""),
            Protocol::HttpJson => ("http/json", path),
            _ => ("http/protobuf", path),
        };
        write!(formatter, "{} to {origin}{path} by {protocol}", self.signal.name())
    }
}

impl<'a> Reader<'a> {
    fn route(&mut self, signal: Signal) -> Option<Route> {
        let selector = format!("OTEL_{}_EXPORTER", signal.name().to_uppercase());
        let mut is_on = false;
        for name in self.text(&selector)?.split(',').map(|name| name.trim().to_lowercase()) {
            match &*name {
                "otlp" => is_on = true,
                "none" | "" => {}
                _ => {
                    self.problems.push(wrong(&selector, &name, "only otlp and none are supported"))
                }
            }
        }
        let route = is_on.then(|| self.otlp_route(signal))?;
        route.map_err(|problem| self.problems.push(problem)).ok()
    }

    fn otlp_route(&mut self, signal: Signal) -> Result<Route, String> {
        let protocol = match self.option(signal, "PROTOCOL") {
            None | Some((_, "http/protobuf")) => Protocol::HttpBinary,
            Some((_, "http/json")) => Protocol::HttpJson,
            Some((_, "grpc")) => Protocol::Grpc,
            Some((name, value)) => {
                return Err(wrong(&name, value, "use grpc, http/protobuf or http/json"));
            }
        };
        let is_compressed = match self.option(signal, "COMPRESSION") {
            None | Some((_, "none")) => false,
            Some((_, "gzip")) => true,
            Some((name, value)) => {
                self.problems.push(wrong(&name, value, "use gzip or none"));
                false
            }
        };
        let url = self.endpoint(signal, protocol)?;
        let file = |option, fallback| {
            let named = self.option(signal, option).map(|(_, path)| path);
            named.or_else(|| self.text(fallback)).map(PathBuf::from)
        };
        let authority = file("CERTIFICATE", "NODE_EXTRA_CA_CERTS");
        let certificate = file("CLIENT_CERTIFICATE", "CLAUDE_CODE_CLIENT_CERT");
        let identity = match (certificate, file("CLIENT_KEY", "CLAUDE_CODE_CLIENT_KEY")) {
            (Some(_), None) | (None, Some(_)) if url.scheme() == "https" => {
                return Err(
                    "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY \
                            go together; set both"
                        .into(),
                );
            }
            (certificate, key) => certificate.zip(key),
        };
        let timeout = self.option(signal, "TIMEOUT").map(|(name, _)| name).unwrap_or_default();
        let interval = match signal {
            Signal::Metrics => self.number("OTEL_METRIC_EXPORT_INTERVAL", 60_000),
            Signal::Logs => self.number("OTEL_LOGS_EXPORT_INTERVAL", 5000),
            Signal::Traces => self.number("OTEL_TRACES_EXPORT_INTERVAL", 5000),
        };
        let origin = BaseUrl::parse(&url.origin().ascii_serialization()).ok();
        Ok(Route {
            signal,
            protocol,
            headers: self.headers(signal)?,
            is_compressed,
            timeout: Duration::from_millis(self.number(&timeout, TIMEOUT_MS)),
            interval: Duration::from_millis(interval).max(SHORTEST_INTERVAL),
            proxy: origin.and_then(|origin| Proxy::of(&origin, self.variables)),
            url,
            authority,
            identity,
        })
    }

    /// A signal's own endpoint is used as it is. Over HTTP, the common one gets the signal's path.
    fn endpoint(&mut self, signal: Signal, protocol: Protocol) -> Result<Url, String> {
        let is_grpc = protocol == Protocol::Grpc;
        let default = if is_grpc { "http://localhost:4317" } else { "http://localhost:4318" };
        let (name, text) = self.option(signal, "ENDPOINT").unwrap_or((common("ENDPOINT"), default));
        let text = if is_grpc && !text.contains("://") {
            let switch = self.option(signal, "INSECURE").map(|(name, _)| name).unwrap_or_default();
            format!("{}://{text}", if self.flag(&switch, false) { "http" } else { "https" })
        } else {
            text.to_owned()
        };
        let url = Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = url.ok_or_else(|| format!("{name} must be a URL such as {default}"))?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err(format!("{name} holds a login; put that in {}", common("HEADERS")));
        }
        if !is_grpc && name == common("ENDPOINT") {
            url.set_path(&format!("{}/v1/{}", url.path().trim_end_matches('/'), signal.name()));
        }
        Ok(url)
    }

    /// A signal's own are laid over the common ones.
    fn headers(&self, signal: Signal) -> Result<HeaderMap, String> {
        let mut headers = HeaderMap::new();
        for variable in [common("HEADERS"), own(signal, "HEADERS")] {
            for (place, pair) in pairs(self.text(&variable).unwrap_or_default()).enumerate() {
                let header = pair.and_then(|(name, value)| {
                    HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok())
                });
                let (name, mut value) = header.ok_or_else(|| {
                    format!("entry {} of {variable} is no header; write NAME=VALUE", place + 1)
                })?;
                value.set_sensitive(true);
                headers.insert(name, value);
            }
        }
        Ok(headers)
    }

    fn temporality(&mut self) -> Temporality {
        let name = "OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE";
        let Some(value) = self.text(name) else { return Temporality::Delta };
        value.parse().unwrap_or_else(|()| {
            self.problems.push(wrong(name, value, "use delta or cumulative"));
            Temporality::Delta
        })
    }

    fn custom_attributes(&mut self) -> Vec<KeyValue> {
        let (name, mut attributes) = ("OTEL_RESOURCE_ATTRIBUTES", Vec::<KeyValue>::new());
        for (place, pair) in pairs(self.text(name).unwrap_or_default()).enumerate() {
            match pair {
                Some((key, value)) => {
                    attributes.retain(|known| known.key.as_str() != key);
                    attributes.push(KeyValue::new(key.to_owned(), value));
                }
                None => {
                    self.problems.push(format!("entry {} of {name} is not KEY=VALUE", place + 1))
                }
            }
        }
        attributes
    }

    /// With the name of the variable that it is from.
    fn option(&self, signal: Signal, option: &str) -> Option<(String, &'a str)> {
        let names = [own(signal, option), common(option)];
        names.into_iter().find_map(|name| self.text(&name).map(|value| (name, value)))
    }

    fn flag(&mut self, name: &str, default: bool) -> bool {
        let Some(value) = self.text(name) else { return default };
        match &*value.to_lowercase() {
            "1" | "true" | "yes" | "on" => true,
            "0" | "false" | "no" | "off" => false,
            _ => {
                self.problems.push(wrong(name, value, "use 1 or 0"));
                // A typo must not switch content on, even where another variable would.
                default && !name.starts_with("OTEL_LOG_")
            }
        }
    }

    fn number(&mut self, name: &str, default: u64) -> u64 {
        let Some(value) = self.text(name) else { return default };
        let number = value.parse().ok().filter(|number| *number > 0).unwrap_or_else(|| {
            self.problems.push(wrong(name, value, "use a whole number above 0"));
            default
        });
        number.min(LARGEST_NUMBER)
    }

    /// An empty variable counts as unset.
    fn text(&self, name: &str) -> Option<&'a str> {
        self.variables.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }
}

fn common(option: &str) -> String {
    format!("OTEL_EXPORTER_OTLP_{option}")
}

fn own(signal: Signal, option: &str) -> String {
    common(&format!("{}_{option}", signal.name().to_uppercase()))
}

fn wrong(name: &str, value: &str, advice: &str) -> String {
    format!("{name} can't be `{}`; {advice}", one_line(value, 40))
}

/// The entries of `a=1,b=2`, with the values decoded. `None` stands for one of another form.
fn pairs(list: &str) -> impl Iterator<Item = Option<(&str, String)>> {
    list.split(',').filter(|entry| !entry.trim().is_empty()).map(|entry| {
        let (key, value) = entry.split_once('=').filter(|(key, _)| !key.trim().is_empty())?;
        Some((key.trim(), percent_decode_str(value.trim()).decode_utf8_lossy().into_owned()))
    })
}

/// Dashboards pick their data by the service's name, so the distribution tells us apart.
fn resource(custom: Vec<KeyValue>, service: Option<&str>) -> Resource {
    let os = if cfg!(target_os = "macos") { "darwin" } else { std::env::consts::OS };
    let architecture = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    let own = [
        ("service.name", "claude-code"),
        ("service.version", env!("CARGO_PKG_VERSION")),
        ("telemetry.distro.name", "clauded"),
        ("os.type", os),
        ("host.arch", architecture),
    ];
    Resource::builder_empty()
        .with_attributes(own.map(|(key, value)| KeyValue::new(key, value)))
        .with_attributes(custom)
        .with_attributes(service.map(|name| KeyValue::new("service.name", name.to_owned())))
        .build()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endpoints_follow_the_otlp_specification() {
        for (given, expected) in [
            ("", "logs to http://localhost:4318/v1/logs by http/protobuf"),
            ("PROTOCOL=grpc", "logs to http://localhost:4317 by grpc"),
            ("PROTOCOL=grpc ENDPOINT=c.invalid:1", "logs to https://c.invalid:1 by grpc"),
            (
                "PROTOCOL=grpc ENDPOINT=c.invalid:1 INSECURE=true",
                "logs to http://c.invalid:1 by grpc",
            ),
            (
                "ENDPOINT=https://c.invalid/o/?t=1",
                "logs to https://c.invalid/o/v1/logs by http/protobuf",
            ),
            (
                "ENDPOINT=x LOGS_ENDPOINT=http://c.invalid",
                "logs to http://c.invalid/ by http/protobuf",
            ),
            (
                "ENDPOINT=c.invalid:1",
                "OTEL_EXPORTER_OTLP_ENDPOINT must be a URL such as http://localhost:4318",
            ),
            (
                "ENDPOINT=http://u:p@c.invalid",
                "OTEL_EXPORTER_OTLP_ENDPOINT holds a login; put that in OTEL_EXPORTER_OTLP_HEADERS",
            ),
        ] {
            let given = given.split(' ').filter_map(|pair| pair.split_once('='));
            let mut variables: Env =
                given.map(|(name, value)| (common(name), value.into())).collect();
            variables.insert("OTEL_LOGS_EXPORTER".into(), "otlp".into());
            let Config { routes, mut problems, .. } = Config::read(&variables, "id");
            problems.extend(routes.iter().map(Route::to_string));
            assert_eq!(problems, [expected]);
        }
    }
}

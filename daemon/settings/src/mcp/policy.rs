//! `allowedMcpServers` and `deniedMcpServers`.

use clauded_proto::{McpConfig, McpTransport};
use globset::Glob;
use serde_json::{Value, json};
use url::{Position, Url};

use crate::Settings;

/// Why the lists keep a server from running.
pub(super) fn refusal(settings: &Settings, name: &str, config: &McpConfig) -> Option<String> {
    let is_local = config.transport == McpTransport::Stdio;
    let command = json!(Vec::from_iter([&config.command].into_iter().chain(&config.args)));
    let by_name = |entry: &Value| entry["serverName"] == name || entry == name;
    let at = |entry: &Value, url: &str| match is_local {
        true => entry["serverCommand"] == command,
        false => entry["serverUrl"].as_str().is_some_and(|pattern| matches_url(pattern, url)),
    };
    let by_target = |entry: &Value| at(entry, &config.url);
    // A WebSocket begins as a request, so both ways to write the scheme reach the same server.
    let url = config.url.trim().to_lowercase();
    let twin = [("ws", "http"), ("http", "ws")].into_iter().find_map(|(own, other)| {
        url.starts_with(own).then(|| format!("{other}{}", &config.url.trim()[own.len()..]))
    });
    let denies = |entry: &Value| {
        by_name(entry) || by_target(entry) || twin.as_ref().is_some_and(|url| at(entry, url))
    };
    let mut denied = settings.all("deniedMcpServers").map(|placed| &placed.setting);
    if let Some(entry) = denied.find(|entry| denies(&entry.value)) {
        return Some(format!("deniedMcpServers names it, in {}", entry.origin));
    }
    let list = &settings.all("allowedMcpServers").next_back()?.setting.origin;
    let allowed = || settings.all("allowedMcpServers").map(|placed| &placed.setting.value);
    // Anyone can give a server any name, so that counts only where the list has nothing better.
    let field = if is_local { "serverCommand" } else { "serverUrl" };
    let is_allowed = match allowed().any(|entry| entry.get(field).is_some()) {
        true => allowed().any(by_target),
        false => allowed().any(by_name),
    };
    (!is_allowed).then(|| format!("it is not among the allowedMcpServers of {list}"))
}

/// Scheme, host and path are matched apart, so that a `*` in one can't reach into the next.
fn matches_url(pattern: &str, url: &str) -> bool {
    let Ok(url) = Url::parse(url) else { return false };
    let (scheme, rest) = pattern.split_once("://").unwrap_or(("*", pattern));
    let (authority, path) = rest.find('/').map_or((rest, "*"), |at| rest.split_at(at));
    let (authority, host) = (authority.to_lowercase(), url.host_str().unwrap_or_default());
    let host = host.trim_end_matches('.');
    let with_port = format!("{host}:{}", url.port_or_known_default().unwrap_or_default());
    matches(&scheme.to_lowercase(), url.scheme())
        && (matches(&authority, &with_port) || url.port().is_none() && matches(&authority, host))
        && [url.path(), &url[Position::BeforePath..]].iter().any(|own| matches(path, own))
}

fn matches(pattern: &str, text: &str) -> bool {
    let pieces: Vec<_> = pattern.split('*').map(globset::escape).collect();
    Glob::new(&pieces.join("*")).is_ok_and(|glob| glob.compile_matcher().is_match(text))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_star_stays_in_its_part_of_the_address() {
        for (pattern, url, expected) in [
            ("https://*.a.test/*", "https://MCP.a.test./v1/mcp?x=1", true),
            ("https://*.a.test/*", "https://b.test/.a.test/", false),
            ("https://*.a.test/*", "https://x.a.test@b.test/", false),
            ("https://*.a.test/*", "http://x.a.test/", false),
            ("https://a.test", "https://a.test:443/mcp", true),
            ("https://a.test/mcp", "https://a.test/mcp2", false),
            ("*://localhost:*/*", "ws://localhost:81", true),
            ("*", "https://a.test/mcp", true),
        ] {
            assert_eq!(super::matches_url(pattern, url), expected, "{pattern} {url}");
        }
    }
}

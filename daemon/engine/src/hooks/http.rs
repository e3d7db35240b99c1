//! Hooks that post their input to an address.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use clauded_model::BaseUrl;
use clauded_policy::wildcard_matches;
use clauded_proto::Layer;
use clauded_settings::Hook;
use regex::{Captures, Regex};
use reqwest::Url;
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, HeaderName, TRANSFER_ENCODING};

use super::firing::{Firing, OUTPUT_BYTES};

static VARIABLE: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"\$\{([A-Za-z0-9_]+)\}|\$([A-Za-z_][A-Za-z0-9_]*)").ok());

impl Firing {
    /// The body of a successful response.
    pub(super) async fn post(
        &self,
        hook: &Hook,
        url: &str,
        headers: &BTreeMap<String, String>,
        variables: &[String],
    ) -> Result<String, String> {
        let url = Url::parse(url).map_err(|error| format!("its `url` is not valid: {error}"))?;
        if !self.permits(hook, "allowedHttpHookUrls", |pattern| covers(pattern, &url)) {
            return Err("its address is not among the allowedHttpHookUrls".into());
        }
        let origin = BaseUrl::parse(&url.origin().ascii_serialization())
            .map_err(|_| "its `url` must start with http:// or https://")?;
        let client = self.engine.provider.client_for(&origin, &self.context.env);
        let request = client.map_err(|error| error.to_string())?.post(url);
        let request = request.header(CONTENT_TYPE, "application/json");
        let request = request.headers(self.headers(hook, headers, variables)?);

        let mut response =
            request.body(self.input_for(hook).to_string()).send().await.map_err(describe)?;
        if !response.status().is_success() {
            return Err(format!("it answered with the status {}", response.status()));
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(describe)? {
            body.extend_from_slice(&chunk);
            if body.len() > OUTPUT_BYTES {
                return Err(format!("it answered with more than {} MiB", OUTPUT_BYTES >> 20));
            }
        }
        Ok(String::from_utf8_lossy(&body).into_owned())
    }

    fn headers(
        &self,
        hook: &Hook,
        written: &BTreeMap<String, String>,
        variables: &[String],
    ) -> Result<HeaderMap, String> {
        let value_of = |found: &Captures<'_>| {
            let name = found.get(1).or(found.get(2)).map_or("", |name| name.as_str());
            let is_allowed = variables.iter().any(|allowed| allowed == name)
                && self.permits(hook, "httpHookAllowedEnvVars", |allowed| allowed == name);
            self.context.env.get(name).filter(|_| is_allowed).cloned().unwrap_or_default()
        };
        let mut headers = HeaderMap::new();
        for (name, value) in written {
            let value = VARIABLE.as_ref().map(|regex| regex.replace_all(value, value_of));
            let value = value.and_then(|value| value.trim().parse().ok());
            let (name, value) = (name.parse::<HeaderName>().ok().zip(value))
                .ok_or_else(|| format!("its header {name:?} has a character that HTTP forbids"))?;
            if name != CONTENT_LENGTH && name != TRANSFER_ENCODING {
                headers.insert(name, value);
            }
        }
        Ok(headers)
    }

    /// Without such a list all is permitted. Only managed policy can restrict its own hooks.
    fn permits(&self, hook: &Hook, key: &str, is_match: impl Fn(&str) -> bool) -> bool {
        let listed = || self.permissions.settings.all(key);
        !listed().any(|it| !hook.source.is_managed || it.setting.origin.layer == Layer::Managed)
            || listed().filter_map(|it| it.text()).any(is_match)
    }
}

/// The host is matched apart from the path, so that a `*` in one can't reach into the other.
fn covers(pattern: &str, url: &Url) -> bool {
    let after_scheme = pattern.find("://").map_or(0, |at| at + 3);
    let (origin, path) = match pattern[after_scheme..].find('/') {
        Some(at) => pattern.split_at(after_scheme + at),
        None => (pattern, if pattern.ends_with('*') { "*" } else { "/" }),
    };
    let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
    wildcard_matches(origin, &url.origin().ascii_serialization())
        && wildcard_matches(path, &format!("{}{query}", url.path()))
}

/// The address is left out, as it may hold a secret.
pub(crate) fn describe(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source());
    format!("its request failed: {}", causes.last().map(ToString::to_string).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_stays_on_its_side_of_the_first_slash() {
        let covered = |pattern, url: &str| covers(pattern, &url.parse().unwrap());
        assert!(covered("https://*.a.invalid/*", "https://hooks.a.invalid/x?y"));
        assert!(covered("http://localhost:*", "http://localhost:81/x"));
        assert!(!covered("https://*.a.invalid/*", "https://b.invalid/.a.invalid/"));
        assert!(!covered("http://localhost:*", "http://localhost:x@b.invalid/"));
        assert!(!covered("https://a.invalid/hooks/*", "https://a.invalid/hooks/../admin"));
    }
}

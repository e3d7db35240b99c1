//! Where requests go, and the key that goes with them.

use clauded_proto::Env;
use reqwest::Url;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};

use crate::{Api, Dialect};

const ANTHROPIC: &str = "https://api.anthropic.com";
const API_VERSION: &str = "2023-06-01";
/// They say where a request goes and how it is framed.
const RESERVED_HEADERS: &[&str] = &["content-length", "host", "transfer-encoding"];

/// A checked address in one spelling, so that two of them can be compared. It holds no secret.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct BaseUrl(String);

/// What proves who we are. Every part may be absent, for a local server.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Key {
    pub api_key: Option<String>,
    pub bearer: Option<String>,
    /// The secret ones among those that a cloud's chain reads.
    #[serde(default)]
    pub variables: Env,
    /// For a gateway. They may be secret, but don't count as a key.
    #[serde(default)]
    pub headers: Vec<(String, String)>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Endpoint {
    pub base_url: BaseUrl,
    pub api: Api,
    pub key: Key,
    /// If credentials come from the cloud's own chain, the variables that steer it.
    pub chain: Option<Env>,
}

/// The messages never repeat the value, which may hold a secret.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum EndpointError {
    #[error("the base URL is not an http or https address, such as http://127.0.0.1:11434")]
    NotHttp,
    #[error(
        "the base URL must hold no user, password or query; give the key by itself, as in ANTHROPIC_API_KEY"
    )]
    HoldsSecret,
    #[error("the key holds a space, a line break or a character outside ASCII; copy it again")]
    BadKey,
    #[error(
        "each header must have the form `Name: value`, in ASCII, and can't be Host or a length"
    )]
    BadHeader,
    #[error("{0}")]
    Setup(String),
}

impl Endpoint {
    pub fn new(base_url: BaseUrl, api: Api, key: Key) -> Self {
        Self { base_url, api, key, chain: None }
    }

    /// On Vertex, each model may have its own.
    pub fn host_of(&self, model: &str) -> String {
        BaseUrl(self.api.url(&self.base_url, model)).host().to_owned()
    }

    /// Those that every request to it has, but for what a chain's credentials add.
    pub(crate) fn headers(&self) -> HeaderMap {
        let (mut headers, key) = (HeaderMap::new(), &self.key);
        if self.api.dialect() == Dialect::Messages {
            headers.insert("anthropic-version", HeaderValue::from_static(API_VERSION));
        }
        let (api_key, bearer) = match self.api.is_openai() {
            true => (None, key.bearer.as_ref().or(key.api_key.as_ref())),
            false => (key.api_key.as_ref(), key.bearer.as_ref()),
        };
        if let Some(api_key) = api_key {
            set_secret(&mut headers, "x-api-key", api_key);
            if self.api == Api::Foundry {
                set_secret(&mut headers, "api-key", api_key);
            }
        }
        if let Some(token) = bearer {
            set_secret(&mut headers, "authorization", &format!("Bearer {token}"));
        }
        key.headers.iter().for_each(|(name, value)| set_secret(&mut headers, name, value));
        headers
    }
}

impl BaseUrl {
    pub fn anthropic() -> Self {
        Self(ANTHROPIC.into())
    }

    pub fn parse(text: &str) -> Result<Self, EndpointError> {
        Self::for_api(text, &Api::Messages)
    }

    /// Each API's clients have their own custom on whether the address holds the version.
    pub fn for_api(text: &str, api: &Api) -> Result<Self, EndpointError> {
        let url = Url::parse(text).map_err(|_| EndpointError::NotHttp)?;
        if !matches!(url.scheme(), "http" | "https") || url.fragment().is_some() {
            return Err(EndpointError::NotHttp);
        }
        if !url.username().is_empty() || url.password().is_some() || url.query().is_some() {
            return Err(EndpointError::HoldsSecret);
        }
        let text = url.as_str().trim_end_matches('/');
        Ok(Self(match api.dialect() {
            // Local servers print their address with `/v1`, which the request's path adds again.
            Dialect::Messages => text.trim_end_matches("/v1").to_owned(),
            Dialect::Chat | Dialect::Responses if url.path() == "/" => format!("{text}/v1"),
            _ => text.to_owned(),
        }))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn needs_key(&self) -> bool {
        self.0 == ANTHROPIC
    }

    pub(crate) fn is_tls(&self) -> bool {
        self.0.starts_with("https:")
    }

    pub(crate) fn is_loopback(&self) -> bool {
        let url = Url::parse(&self.0).ok();
        let name =
            url.as_ref().and_then(Url::host_str).unwrap_or_default().trim_matches(['[', ']']);
        name == "localhost" || name.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
    }

    /// With the port, if it has one.
    pub fn host(&self) -> &str {
        self.0.split('/').nth(2).unwrap_or_default()
    }
}

impl Key {
    pub fn new(api_key: Option<String>, bearer: Option<String>) -> Result<Self, EndpointError> {
        let key = Self { api_key, bearer, ..Self::default() };
        if !key.values().all(|value| value.bytes().all(|byte| byte.is_ascii_graphic())) {
            return Err(EndpointError::BadKey);
        }
        Ok(key)
    }

    pub fn is_empty(&self) -> bool {
        self.values().next().is_none()
    }

    pub fn values(&self) -> impl Iterator<Item = &str> {
        self.api_key.iter().chain(&self.bearer).chain(self.variables.values()).map(String::as_str)
    }

    /// Reads lines of the form `Name: value`.
    pub fn parse_headers(text: &str) -> Result<Vec<(String, String)>, EndpointError> {
        let lines = text.lines().filter(|line| !line.trim().is_empty());
        let pairs = lines.map(|line| line.split_once(':').ok_or(EndpointError::BadHeader));
        let pairs = pairs.map(|pair| pair.map(|(name, value)| (name.into(), value.into())));
        Self::checked_headers(pairs.collect::<Result<Vec<_>, _>>()?)
    }

    pub(crate) fn checked_headers(
        headers: impl IntoIterator<Item = (String, String)>,
    ) -> Result<Vec<(String, String)>, EndpointError> {
        let checked = |(name, value): (String, String)| {
            let (name, value) = (name.trim().to_ascii_lowercase(), value.trim().to_owned());
            let is_valid = HeaderName::try_from(&name).is_ok()
                && value.is_ascii()
                && HeaderValue::try_from(&value).is_ok()
                && !RESERVED_HEADERS.contains(&&*name);
            is_valid.then_some((name, value)).ok_or(EndpointError::BadHeader)
        };
        headers.into_iter().map(checked).collect()
    }

    /// Some servers quote the key when they refuse it.
    pub(crate) fn redact(&self, text: &str) -> String {
        let headers = self.headers.iter().map(|(_, value)| value.trim_start_matches("Bearer "));
        redact(self.values().chain(headers), text)
    }
}

pub(crate) fn redact<'a>(secrets: impl Iterator<Item = &'a str>, text: &str) -> String {
    let telling = secrets.filter(|value| value.len() >= 8);
    telling.fold(text.to_owned(), |text, value| text.replace(value, "[key]"))
}

pub(crate) fn set_secret(headers: &mut HeaderMap, name: &str, value: &str) {
    if let (Ok(name), Ok(mut value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) {
        value.set_sensitive(true);
        headers.insert(name, value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_address_are_equal() {
        for text in ["https://API.anthropic.com/", "https://api.anthropic.com:443/v1/"] {
            assert_eq!(BaseUrl::parse(text), Ok(BaseUrl::anthropic()));
        }
        assert_eq!(BaseUrl::parse("http://127.0.0.1:8080/llm").unwrap().host(), "127.0.0.1:8080");
    }

    #[test]
    fn an_address_that_cannot_be_stored_or_used_is_refused() {
        assert_eq!(BaseUrl::parse("localhost:11434"), Err(EndpointError::NotHttp));
        assert_eq!(BaseUrl::parse("http://u:p@127.0.0.1"), Err(EndpointError::HoldsSecret));
    }
}

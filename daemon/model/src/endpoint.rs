//! Where requests go, and the key that goes with them.

use reqwest::Url;
use reqwest::header::{HeaderMap, HeaderValue};
use serde::{Deserialize, Serialize};

const ANTHROPIC: &str = "https://api.anthropic.com";

/// A checked address in one spelling, so that two of them can be compared. It holds no secret.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct BaseUrl(String);

/// What proves who we are. Both parts may be absent, for a local server.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Key {
    pub api_key: Option<String>,
    pub bearer: Option<String>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Endpoint {
    pub base_url: BaseUrl,
    pub key: Key,
}

/// The messages never repeat the value, which may hold a secret.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum EndpointError {
    #[error("the base URL is not an http or https address, such as http://127.0.0.1:11434")]
    NotHttp,
    #[error("the base URL must hold no user, password or query; put the key in ANTHROPIC_API_KEY")]
    HoldsSecret,
    #[error("the key holds a space, a line break or a character outside ASCII; copy it again")]
    BadKey,
}

impl BaseUrl {
    pub fn anthropic() -> Self {
        Self(ANTHROPIC.into())
    }

    pub fn parse(text: &str) -> Result<Self, EndpointError> {
        let url = Url::parse(text).map_err(|_| EndpointError::NotHttp)?;
        if !matches!(url.scheme(), "http" | "https") || url.fragment().is_some() {
            return Err(EndpointError::NotHttp);
        }
        if !url.username().is_empty() || url.password().is_some() || url.query().is_some() {
            return Err(EndpointError::HoldsSecret);
        }
        // Local servers print their address with `/v1`, which the request's path adds again.
        Ok(Self(url.as_str().trim_end_matches('/').trim_end_matches("/v1").to_owned()))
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
        let key = Self { api_key, bearer };
        if !key.values().all(|value| value.bytes().all(|byte| byte.is_ascii_graphic())) {
            return Err(EndpointError::BadKey);
        }
        Ok(key)
    }

    pub fn is_empty(&self) -> bool {
        self.values().next().is_none()
    }

    pub fn values(&self) -> impl Iterator<Item = &str> {
        self.api_key.iter().chain(&self.bearer).map(String::as_str)
    }

    /// Some servers quote the key when they refuse it.
    pub(crate) fn redact(&self, text: &str) -> String {
        let telling = self.values().filter(|value| value.len() >= 8);
        telling.fold(text.to_owned(), |text, value| text.replace(value, "[key]"))
    }

    pub(crate) fn headers(&self) -> HeaderMap {
        let api_key = self.api_key.clone().map(|key| ("x-api-key", key));
        let bearer = self.bearer.as_ref().map(|key| ("authorization", format!("Bearer {key}")));
        let mut headers = HeaderMap::new();
        for (name, value) in api_key.into_iter().chain(bearer) {
            if let Ok(mut value) = HeaderValue::try_from(value) {
                value.set_sensitive(true);
                headers.insert(name, value);
            }
        }
        headers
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

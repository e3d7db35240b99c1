//! Which proxy a request goes through. It is the session's own choice, and never the daemon's.

use clauded_proto::Env;

use crate::BaseUrl;

/// The address may hold a password, so this has no `Debug`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Proxy {
    address: String,
    exceptions: String,
}

impl Proxy {
    /// From the usual variables. Loopback needs none, and no proxy could reach it.
    pub fn of(base_url: &BaseUrl, env: &Env) -> Option<Self> {
        let variable = |name: &str| {
            let spellings = [name.to_owned(), name.to_ascii_uppercase()];
            spellings
                .iter()
                .filter_map(|name| env.get(name))
                .find(|value| !value.is_empty())
                .cloned()
        };
        let own = if base_url.is_tls() { "https_proxy" } else { "http_proxy" };
        let address = variable(own).or_else(|| variable("all_proxy"))?;
        // The proxy looks names up, as any other does. Here nobody would check what they lead to.
        let address =
            address.replacen("socks5://", "socks5h://", 1).replacen("socks4://", "socks4a://", 1);
        let exceptions = variable("no_proxy").unwrap_or_default();
        (!base_url.is_loopback()).then_some(Self { address, exceptions })
    }

    /// The address, and the hosts that do without it.
    pub fn parts(&self) -> (&str, &str) {
        (&self.address, &self.exceptions)
    }

    pub(crate) fn build(&self) -> reqwest::Result<reqwest::Proxy> {
        Ok(reqwest::Proxy::all(&self.address)?
            .no_proxy(reqwest::NoProxy::from_string(&self.exceptions)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scheme_picks_the_variable_and_loopback_goes_direct() {
        let env = [("HTTPS_PROXY", "secure"), ("all_proxy", "any"), ("http_proxy", "")];
        let env: Env = env.map(|(name, value)| (name.into(), value.into())).into();
        let address =
            |url| Proxy::of(&BaseUrl::parse(url).unwrap(), &env).map(|proxy| proxy.address);
        assert_eq!(address("https://api.example.invalid").as_deref(), Some("secure"));
        assert_eq!(address("http://llm.example.invalid").as_deref(), Some("any"));
        for local in ["http://localhost:1", "http://127.0.0.2:1", "https://[::1]:1"] {
            assert_eq!(address(local), None);
        }
    }
}

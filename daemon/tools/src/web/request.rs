//! One GET request, to addresses that were checked beforehand or through a proxy.

use std::error::Error;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use clauded_proto::{Env, one_line};
use hyper_util::client::proxy::matcher::Matcher;
use reqwest::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE, LOCATION};
use reqwest::{Client, Proxy};

use super::Link;
use crate::ToolError;
use crate::authorities::with_extra;
use crate::built_in::blocking;
use crate::media::{PDF_BYTES, image_format, is_pdf};

const TEXT_BYTES: usize = 5 << 20;
const LOOKUP_TIME: Duration = Duration::from_secs(10);
const ADDRESSES: usize = 8;
const PREFERRED_TYPES: &str = "text/markdown, text/html;q=0.9, */*;q=0.8";

pub enum Route {
    /// No other address is connected to, whatever a second lookup would say.
    Direct(Vec<SocketAddr>),
    /// The proxy looks the name up.
    Proxy(Box<Proxy>),
}

pub enum Answer {
    /// With its `Location`, as it was sent.
    Redirect(String),
    Content(Download),
}

pub struct Download {
    pub(super) status: reqwest::StatusCode,
    /// In lower case, with its parameters.
    pub(super) content_type: String,
    pub(super) bytes: Vec<u8>,
    pub(super) is_cut: bool,
}

impl Route {
    /// `proxy` is an address, and the hosts that do without it.
    pub async fn find(link: &Link, proxy: Option<(&str, &str)>) -> Result<Self, ToolError> {
        if let Some((address, exceptions)) = proxy.filter(|_| !link.is_localhost()) {
            // The address may hold a password, so it is not repeated.
            let invalid = || ToolError::Failed("The session's proxy address is not valid.".into());
            let matcher = Matcher::builder().all(address).no(exceptions).build_strict();
            let matcher = matcher.map_err(|_| invalid())?;
            if link.origin().parse().is_ok_and(|origin| matcher.intercept(&origin).is_some()) {
                return Ok(Self::Proxy(Proxy::all(address).map_err(|_| invalid())?.into()));
            }
        }
        let name = if link.is_localhost() { "localhost" } else { link.host() };
        let lookup =
            tokio::time::timeout(LOOKUP_TIME, tokio::net::lookup_host((name, link.port())));
        let found = lookup.await.map_err(std::io::Error::from).flatten();
        let found = found.map_err(|error| failed(link, &format!("{name} is unknown ({error})")))?;
        Ok(Self::Direct(found.take(ADDRESSES).collect()))
    }

    /// Drops the private addresses that the link conceals. If there is no other, the first stays,
    /// and is returned: it needs an approval of its own.
    pub fn narrow(&mut self, link: &Link) -> Option<IpAddr> {
        let Self::Direct(addresses) = self else { return None };
        if addresses.iter().any(|address| !link.conceals(address.ip())) {
            addresses.retain(|address| !link.conceals(address.ip()));
            return None;
        }
        addresses.truncate(1);
        addresses.first().map(|address| address.ip().to_canonical())
    }
}

/// Sends no cookie, key or referrer, and follows no redirect.
pub async fn get(
    link: &Link,
    route: Route,
    env: &Arc<Env>,
    time: Duration,
) -> Result<Answer, ToolError> {
    let explain = |error: reqwest::Error| {
        let causes = std::iter::successors(Some(&error as &dyn Error), |error| (*error).source());
        match causes.last() {
            Some(cause) if !error.is_timeout() => failed(link, &cause.to_string()),
            _ => failed(link, &format!("it took more than {time:?}")),
        }
    };
    let builder = Client::builder()
        .user_agent(concat!("clauded/", env!("CARGO_PKG_VERSION")))
        .timeout(time)
        .redirect(reqwest::redirect::Policy::none())
        .no_proxy();
    let name = link.url.host_str().unwrap_or_default();
    let builder = match route {
        Route::Proxy(proxy) => builder.proxy(*proxy),
        Route::Direct(addresses) if link.url.scheme() == "http" => {
            builder.resolve_to_addrs(name, &addresses).tls_certs_only([])
        }
        Route::Direct(addresses) => builder.resolve_to_addrs(name, &addresses),
    };
    // This reads the system's certificates.
    let env = Arc::clone(env);
    let client = blocking(move || Ok(with_extra(builder, &env).build())).await?.map_err(explain)?;
    let request = client.get(link.url.clone()).header(ACCEPT, PREFERRED_TYPES);
    let mut response = request.header(ACCEPT_ENCODING, "identity").send().await.map_err(explain)?;

    let header = |name| Some(String::from_utf8_lossy(response.headers().get(name)?.as_bytes()));
    let status = response.status();
    if let Some(location) = header(LOCATION).filter(|_| status.is_redirection()) {
        return Ok(Answer::Redirect(location.into_owned()));
    }
    if let Some(coding) = header(CONTENT_ENCODING).filter(|c| !matches!(&**c, "" | "identity")) {
        return Err(failed(link, &format!("the server sends it only as {coding}")));
    }
    let content_type = header(CONTENT_TYPE).unwrap_or_default().to_ascii_lowercase();
    let (mut bytes, mut is_cut) = (Vec::new(), false);
    while !is_cut && let Some(chunk) = response.chunk().await.map_err(explain)? {
        bytes.extend_from_slice(&chunk);
        let is_media = is_pdf(&bytes) || image_format(&bytes).is_some();
        let limit = if is_media { PDF_BYTES } else { TEXT_BYTES };
        is_cut = bytes.len() > limit;
        bytes.truncate(limit);
    }
    Ok(Answer::Content(Download { status, content_type, bytes, is_cut }))
}

pub(super) fn failed(link: &Link, cause: &str) -> ToolError {
    ToolError::Failed(format!("Could not fetch {link}: {}.", one_line(cause, 300)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_public_addresses_stay_or_else_the_one_that_is_asked_about() {
        let link = Link::parse("https://docs.example").unwrap();
        let narrow = |ips: &[&str]| {
            let addresses = ips.iter().map(|ip| SocketAddr::new(ip.parse().unwrap(), 443));
            let mut route = Route::Direct(addresses.collect());
            let asked = route.narrow(&link);
            let Route::Direct(left) = route else { unreachable!() };
            format!("{asked:?} {left:?}")
        };
        assert_eq!(narrow(&["127.0.0.1", "203.0.113.5", "fe80::1"]), "None [203.0.113.5:443]");
        assert_eq!(narrow(&["10.1.2.3", "127.0.0.1"]), "Some(10.1.2.3) [10.1.2.3:443]");
    }
}

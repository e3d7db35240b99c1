//! HTTP POST with exactly the headers that a test chooses.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::world::Endpoint;
use super::{Value, in_time};

#[derive(Debug)]
pub(crate) struct HttpResponse {
    pub(crate) status: u16,
    pub(crate) body: String,
}

impl Endpoint {
    /// Posts to `/rpc` with the token.
    pub(crate) async fn post(&self, body: &str) -> HttpResponse {
        self.post_with(&[("authorization", &self.bearer())], body).await
    }

    /// Adds only `Host`, `Content-Type` and `Content-Length`, each unless it is given.
    pub(crate) async fn post_with(&self, headers: &[(&str, &str)], body: &str) -> HttpResponse {
        HttpResponse::to_post(&format!("http://{}/rpc", self.address()), headers, body).await
    }
}

impl HttpResponse {
    /// Like [`Endpoint::post_with`], for any address on loopback.
    pub(crate) async fn to_post(url: &str, headers: &[(&str, &str)], body: &str) -> Self {
        let (address, path) = url.trim_start_matches("http://").split_once('/').unwrap();
        let length = body.len().to_string();
        let defaults =
            [("host", address), ("content-type", "application/json"), ("content-length", &length)];
        let missing = defaults.iter().filter(|(name, _)| headers.iter().all(|(n, _)| n != name));
        // With HTTP/1.0 the response is never chunked, and ends when the connection does.
        let mut request = format!("POST /{path} HTTP/1.0\r\n");
        request.extend(missing.chain(headers).map(|(name, value)| format!("{name}: {value}\r\n")));

        let mut socket = TcpStream::connect(address).await.unwrap();
        socket.write_all(format!("{request}\r\n{body}").as_bytes()).await.unwrap();
        let mut response = String::new();
        in_time("an HTTP response", socket.read_to_string(&mut response)).await.unwrap();
        let (head, body) = response.split_once("\r\n\r\n").expect("an HTTP response");
        HttpResponse { status: head.split(' ').nth(1).unwrap().parse().unwrap(), body: body.into() }
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }
}

//! TLS to a daemon that is known by its certificate's fingerprint, and by no authority.

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use clauded_proto::{PAIR_PATH, PairRefusal, PairRequest, PairResponse, REMOTE_PORT};
use http_body_util::{BodyExt, Limited};
use hyper::header::{CONTENT_TYPE, HOST};
use hyper::http::uri::Authority;
use hyper_util::rt::TokioIo;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::crypto::{self, WebPkiSupportedAlgorithms, aws_lc_rs};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::{self, ClientConfig, DigitallySignedStruct, SignatureScheme};

use crate::Error;
use crate::target::unreachable;

/// A machine that is off or cut off answers nothing at all.
const STEP_TIMEOUT: Duration = Duration::from_secs(10);
const ANSWER_BYTES: usize = 16 << 10;
const SILENT: &str = "it does not answer; check that the machine is on, and any firewall";

/// The SHA-256 of a certificate.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Fingerprint([u8; 32]);

#[derive(Debug, thiserror::Error)]
#[error("a fingerprint is 64 hex digits, as `claudectl pair` shows them")]
pub struct BadFingerprint;

/// A connection over which nothing has been sent, since it is not known yet who is at its end.
pub struct Unchecked {
    address: String,
    stream: TlsStream<TcpStream>,
    fingerprint: Fingerprint,
}

/// A connection to the holder of the expected certificate.
pub struct Pinned {
    pub(crate) stream: TlsStream<TcpStream>,
    /// For the `Host` header. The daemon can't know each name that leads to it, but takes any IP.
    pub(crate) authority: String,
}

/// Checks only that the peer has its certificate's key. [`Unchecked::pin`] does the rest.
#[derive(Debug)]
struct HoldsKey(WebPkiSupportedAlgorithms);

/// `HOST:PORT` for a name or an IP address, with or without a port.
pub fn with_port(address: &str) -> Option<String> {
    if let Ok(ip) = address.parse::<std::net::Ipv6Addr>() {
        return Some(format!("[{ip}]:{REMOTE_PORT}"));
    }
    let authority = address.parse::<Authority>().ok()?;
    let host = Some(authority.host()).filter(|host| !host.is_empty() && !address.contains('@'))?;
    let port = if host == address { REMOTE_PORT } else { authority.port_u16()? };
    Some(format!("{host}:{port}"))
}

impl Unchecked {
    /// `address` is `HOST:PORT`.
    pub async fn connect(address: &str) -> Result<Self, Error> {
        let connect = async {
            let tcp = TcpStream::connect(address).await.map_err(|error| match error.kind() {
                std::io::ErrorKind::ConnectionRefused => {
                    "nothing listens there; `claudectl remote status` on that machine says why"
                        .into()
                }
                _ => error.to_string(),
            })?;
            let stream = handshake(tcp).await.map_err(|error| format!("TLS failed: {error}"))?;
            let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
            let digest = Sha256::digest(certificate.ok_or("it shows no certificate")?);
            Ok::<_, String>((stream, Fingerprint(digest.into())))
        };
        let connected = timeout(STEP_TIMEOUT, connect).await.unwrap_or(Err(SILENT.into()));
        let (stream, fingerprint) = connected.map_err(|cause| unreachable(address, cause))?;
        Ok(Self { address: address.to_owned(), stream, fingerprint })
    }

    pub fn fingerprint(&self) -> Fingerprint {
        self.fingerprint
    }

    pub fn pin(self, expected: Fingerprint) -> Result<Pinned, Error> {
        let Self { address, stream, fingerprint } = self;
        if fingerprint != expected {
            return Err(Error::OtherCertificate { address, found: fingerprint });
        }
        let peer = stream.get_ref().0.peer_addr().map_err(|error| unreachable(&address, error))?;
        // A link-local address would bring its zone along, which a header can't hold.
        let authority = std::net::SocketAddr::new(peer.ip(), peer.port()).to_string();
        Ok(Pinned { stream, authority })
    }
}

impl Pinned {
    /// Trades a code for a token.
    pub async fn pair(self, request: &PairRequest) -> Result<PairResponse, Error> {
        let Self { stream, authority } = self;
        let request = hyper::Request::post(PAIR_PATH)
            .header(HOST, &authority)
            .header(CONTENT_TYPE, "application/json")
            .body(serde_json::to_string(request)?);
        let exchange = async {
            let (mut sender, connection) =
                hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
            tokio::spawn(connection);
            let (head, body) = sender.send_request(request?).await?.into_parts();
            let body = Limited::new(body, ANSWER_BYTES).collect().await?.to_bytes();
            Ok::<_, Box<dyn std::error::Error + Send + Sync>>((head.status, body))
        };
        let answer = timeout(STEP_TIMEOUT, exchange).await.unwrap_or(Err(SILENT.into()));
        let (status, body) = answer.map_err(|cause| unreachable(&authority, cause))?;
        if status.is_success() {
            return Ok(serde_json::from_slice(&body)?);
        }
        Err(match serde_json::from_slice(&body) {
            Ok(PairRefusal { error }) => Error::Refused(error),
            Err(_) => unreachable(&authority, format!("it answers {status}, and is no clauded")),
        })
    }
}

async fn handshake(tcp: TcpStream) -> std::io::Result<TlsStream<TcpStream>> {
    tcp.set_nodelay(true)?;
    let provider = Arc::new(aws_lc_rs::default_provider());
    let verifier = Arc::new(HoldsKey(provider.signature_verification_algorithms));
    let config = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&rustls::version::TLS13])
        .map_err(std::io::Error::other)?
        .dangerous()
        .with_custom_certificate_verifier(verifier)
        .with_no_client_auth();
    TlsConnector::from(Arc::new(config)).connect(tcp.peer_addr()?.ip().into(), tcp).await
}

impl ServerCertVerifier for HoldsKey {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}

/// Also takes it as browsers and OpenSSL show it, in capitals and in groups.
impl FromStr for Fingerprint {
    type Err = BadFingerprint;

    fn from_str(text: &str) -> Result<Self, BadFingerprint> {
        let mut digest = [0; 32];
        let decoded = hex::decode_to_slice(text.trim().replace([':', ' '], ""), &mut digest);
        decoded.map(|()| Self(digest)).map_err(|_| BadFingerprint)
    }
}

impl TryFrom<String> for Fingerprint {
    type Error = BadFingerprint;

    fn try_from(text: String) -> Result<Self, BadFingerprint> {
        text.parse()
    }
}

impl From<Fingerprint> for String {
    fn from(fingerprint: Fingerprint) -> Self {
        fingerprint.to_string()
    }
}

impl std::fmt::Display for Fingerprint {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&hex::encode(self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_gets_the_usual_port_unless_it_has_one() {
        for (given, whole) in [
            ("desk", Some("desk:7421")),
            ("10.0.0.2:9", Some("10.0.0.2:9")),
            ("fd00::1", Some("[fd00::1]:7421")),
            ("[fd00::1]:9", Some("[fd00::1]:9")),
            ("desk:99999", None),
            ("me@desk", None),
            ("desk/rpc", None),
            ("", None),
        ] {
            assert_eq!(with_port(given).as_deref(), whole, "{given}");
        }
    }

    #[test]
    fn a_fingerprint_reads_as_other_programs_show_it() {
        let parse = |text: String| text.parse::<Fingerprint>().ok();
        assert_eq!(parse(["AB"; 32].join(":")), Some(Fingerprint([0xab; 32])));
        assert_eq!(parse("ab".repeat(31)), None);
    }
}

//! opentelemetry-otlp's exporters, each set up from a route and nothing else.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use axum::body::Bytes;
use axum::http::{Request, Response};
use clauded_proto::one_line;
use opentelemetry::InstrumentationScope;
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::tonic_types::metadata::MetadataMap;
use opentelemetry_otlp::tonic_types::transport::{Certificate, ClientTlsConfig, Identity};
use opentelemetry_otlp::{
    Compression, LogExporter, MetricExporter, Protocol, SpanExporter, WithExportConfig,
    WithHttpConfig, WithTonicConfig,
};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::{OTelSdkError, OTelSdkResult};
use opentelemetry_sdk::logs::{LogBatch, LogExporter as _, SdkLogRecord};
use opentelemetry_sdk::metrics::data::ResourceMetrics;
use opentelemetry_sdk::metrics::exporter::PushMetricExporter as _;
use opentelemetry_sdk::trace::{SpanData, SpanExporter as _};

use super::config::{Route, Signal};

/// Reading an answer to its end frees the connection for the next export.
const ANSWER_BYTES: usize = 64 << 10;

pub(super) struct Exporter {
    route: Route,
    kind: Kind,
    trouble: Trouble,
}

enum Kind {
    Metrics(MetricExporter),
    Logs(LogExporter),
    Traces(SpanExporter),
}

pub(super) enum Batch {
    Metrics(ResourceMetrics),
    Logs(Vec<SdkLogRecord>),
    Traces(Vec<SpanData>),
}

/// Why the last attempt over HTTP got no answer. The library would say only "network error".
type Trouble = Arc<Mutex<Option<String>>>;

#[derive(Debug)]
struct Http(reqwest::Client, Trouble);

/// The library's three builders share no trait for this.
macro_rules! build {
    ($builder:expr, $route:expr, $trouble:expr) => {{
        let (route, url) = ($route, $route.url.as_str());
        let built = if route.protocol == Protocol::Grpc {
            let mut builder = $builder.with_tonic().with_endpoint(url).with_timeout(route.timeout);
            if route.url.scheme() == "https" {
                builder = builder.with_tls_config(grpc_tls(route)?);
            }
            if route.is_compressed {
                builder = WithTonicConfig::with_compression(builder, Compression::Gzip);
            }
            builder.with_metadata(MetadataMap::from_headers(route.headers.clone())).build()
        } else {
            let mut builder = $builder.with_http().with_endpoint(url).with_timeout(route.timeout);
            if route.is_compressed {
                builder = WithHttpConfig::with_compression(builder, Compression::Gzip);
            }
            let client = Http(http_client(route)?, Arc::clone($trouble));
            builder.with_protocol(route.protocol).with_http_client(client).build()
        };
        built.map_err(|error| error.to_string())?
    }};
}

impl Exporter {
    /// It connects at its first export.
    pub(super) async fn new(route: Route, resource: Resource) -> Result<Self, String> {
        // Loading the root certificates takes a while.
        let built = tokio::task::spawn_blocking(move || Self::build(route, &resource)).await;
        built.map_err(|error| error.to_string())?
    }

    pub(super) async fn send(&self, batch: Batch) -> Result<(), String> {
        let timeout = self.route.timeout;
        let sent = tokio::time::timeout(timeout, self.export(batch)).await;
        let trouble = self.trouble.lock().unwrap_or_else(PoisonError::into_inner).take();
        match sent {
            Ok(Ok(())) => Ok(()),
            Ok(Err(OTelSdkError::InternalFailure(cause))) => {
                Err(trouble.unwrap_or_else(|| said(&cause)))
            }
            Ok(Err(error)) => Err(error.to_string()),
            Err(_) => Err(trouble.unwrap_or_else(|| format!("no answer came in {timeout:?}"))),
        }
    }

    fn build(route: Route, resource: &Resource) -> Result<Self, String> {
        let trouble = Trouble::default();
        let kind = match route.signal {
            Signal::Metrics => Kind::Metrics(build!(MetricExporter::builder(), &route, &trouble)),
            Signal::Logs => {
                let mut exporter = build!(LogExporter::builder(), &route, &trouble);
                exporter.set_resource(resource);
                Kind::Logs(exporter)
            }
            Signal::Traces => {
                let mut exporter = build!(SpanExporter::builder(), &route, &trouble);
                exporter.set_resource(resource);
                Kind::Traces(exporter)
            }
        };
        Ok(Self { route, kind, trouble })
    }

    async fn export(&self, batch: Batch) -> OTelSdkResult {
        match (&self.kind, batch) {
            (Kind::Metrics(exporter), Batch::Metrics(metrics)) => exporter.export(&metrics).await,
            (Kind::Traces(exporter), Batch::Traces(spans)) => exporter.export(spans).await,
            (Kind::Logs(exporter), Batch::Logs(records)) => {
                let scope = scope("com.anthropic.claude_code.events");
                let records: Vec<_> = records.iter().map(|record| (record, &scope)).collect();
                exporter.export(LogBatch::new(&records)).await
            }
            _ => Err(OTelSdkError::InternalFailure("the batch is of another signal".into())),
        }
    }
}

impl Batch {
    pub(super) fn empty(signal: Signal) -> Self {
        match signal {
            Signal::Metrics => Self::Metrics(ResourceMetrics::default()),
            Signal::Logs => Self::Logs(Vec::new()),
            Signal::Traces => Self::Traces(Vec::new()),
        }
    }
}

#[async_trait::async_trait]
impl HttpClient for Http {
    /// The answer's body is left out, as it may repeat a header.
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let answer = self.0.execute(request.try_into()?).await;
        let cause = answer.as_ref().err().map(|error| root_cause(error));
        *self.1.lock().unwrap_or_else(PoisonError::into_inner) = cause;
        let mut answer = answer?;
        let mut response = Response::new(Bytes::new());
        *response.status_mut() = answer.status();
        *response.headers_mut() = std::mem::take(answer.headers_mut());
        let mut read = 0;
        while read < ANSWER_BYTES
            && let Ok(Some(chunk)) = answer.chunk().await
        {
            read += chunk.len();
        }
        Ok(response)
    }
}

pub(super) fn scope(name: &'static str) -> InstrumentationScope {
    InstrumentationScope::builder(name).with_version(env!("CARGO_PKG_VERSION")).build()
}

fn http_client(route: &Route) -> Result<reqwest::Client, String> {
    let unusable = |error: reqwest::Error| format!("TLS can't be set up: {}", root_cause(&error));
    let mut builder = reqwest::Client::builder()
        .default_headers(route.headers.clone())
        // A redirect would carry the headers to another host.
        .redirect(reqwest::redirect::Policy::none())
        .no_proxy();
    if let Some((address, exceptions)) = route.proxy.as_ref().map(|proxy| proxy.parts()) {
        let proxy = reqwest::Proxy::all(address).map_err(|_| "the proxy's address is not valid")?;
        builder = builder.proxy(proxy.no_proxy(reqwest::NoProxy::from_string(exceptions)));
    } else if route.url.scheme() != "https" {
        return builder.tls_certs_only([]).build().map_err(unusable);
    }
    if let Some(path) = &route.authority {
        let certificates = reqwest::Certificate::from_pem_bundle(&pem(path)?).map_err(unusable)?;
        builder = builder.tls_certs_merge(certificates);
    }
    if let Some((certificate, key)) = &route.identity {
        let both = [pem(certificate)?, pem(key)?].join(&b'\n');
        builder = builder.identity(reqwest::Identity::from_pem(&both).map_err(unusable)?);
    }
    builder.build().map_err(unusable)
}

fn grpc_tls(route: &Route) -> Result<ClientTlsConfig, String> {
    let mut tls = ClientTlsConfig::new().with_native_roots();
    if let Some(path) = &route.authority {
        tls = tls.ca_certificate(Certificate::from_pem(pem(path)?));
    }
    if let Some((certificate, key)) = &route.identity {
        tls = tls.identity(Identity::from_pem(pem(certificate)?, pem(key)?));
    }
    Ok(tls)
}

fn pem(path: &Path) -> Result<Vec<u8>, String> {
    // A key that was put there in place of its path must not be shown.
    if !path.is_absolute() {
        return Err("a certificate or key must be named by an absolute path".into());
    }
    let text = clauded_settings::read_text(path).map_err(|error| error.to_string())?;
    text.map(String::into_bytes).ok_or_else(|| format!("there is no file {}", path.display()))
}

/// The outer errors would name the whole URL.
fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(error.source(), |cause| cause.source());
    causes.last().map_or_else(|| "the request failed".to_owned(), ToString::to_string)
}

/// The library's message, without the name of its own type at the start.
fn said(message: &str) -> String {
    let cause = message.split_once("failed with ").map_or(message, |(_, cause)| cause);
    one_line(&cause.replace("code: ", "code "), 300)
}

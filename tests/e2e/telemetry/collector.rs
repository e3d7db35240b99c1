//! An OTLP receiver on loopback. All that it gets is decoded with the protocol's own types.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode, Uri};
use opentelemetry_proto::tonic::collector::logs::v1 as logs;
use opentelemetry_proto::tonic::collector::metrics::v1 as metrics;
use opentelemetry_proto::tonic::collector::trace::v1 as traces;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};
use opentelemetry_proto::tonic::metrics::v1::{NumberDataPoint, metric, number_data_point};
use opentelemetry_proto::tonic::resource::v1::Resource;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;
use tonic::codec::CompressionEncoding::Gzip;

use crate::support::{Value, json, wait_until};

pub(crate) const PROTOCOLS: [&str; 3] = ["grpc", "http/protobuf", "http/json"];

pub(crate) struct Collector {
    pub(crate) url: String,
    protocol: &'static str,
    inbox: Inbox,
    _server: AbortOnDropHandle<()>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) enum Mood {
    #[default]
    Accepting,
    /// As for a wrong token.
    Refusing,
    /// It takes a request, and never answers.
    Stalling,
}

/// Each point, event and span is one flat object: its attributes, and the rest under keys with `$`.
#[derive(Debug, Clone, Default)]
pub(crate) struct Received {
    pub(crate) points: Vec<Value>,
    pub(crate) events: Vec<Value>,
    pub(crate) spans: Vec<Value>,
    /// Of each request, with its path as `$path`.
    pub(crate) headers: Vec<BTreeMap<String, String>>,
    mood: Mood,
}

#[derive(Clone, Default)]
struct Inbox(Arc<Mutex<Received>>);

impl Collector {
    pub(crate) async fn start(protocol: &'static str) -> Self {
        let (listener, inbox) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Inbox::default());
        let url = format!("http://{}", listener.local_addr().unwrap());
        let own = inbox.clone();
        let server = tokio::spawn(async move {
            if protocol != "grpc" {
                let take = move |uri, headers, body| own.clone().take_http(uri, headers, body);
                return axum::serve(listener, axum::Router::new().fallback(take)).await.unwrap();
            }
            use logs::logs_service_server::LogsServiceServer;
            use metrics::metrics_service_server::MetricsServiceServer;
            use traces::trace_service_server::TraceServiceServer;
            let server = tonic::transport::Server::builder()
                .add_service(MetricsServiceServer::new(own.clone()).accept_compressed(Gzip))
                .add_service(LogsServiceServer::new(own.clone()).accept_compressed(Gzip))
                .add_service(TraceServiceServer::new(own).accept_compressed(Gzip));
            let incoming = tonic::transport::server::TcpIncoming::from(listener);
            server.serve_with_incoming(incoming).await.unwrap();
        });
        Self { url, protocol, inbox, _server: AbortOnDropHandle::new(server) }
    }

    /// All three signals to this collector, at the usual intervals.
    pub(crate) fn variables(&self) -> BTreeMap<String, String> {
        let variables = [
            ("CLAUDE_CODE_ENABLE_TELEMETRY", "1"),
            ("OTEL_METRICS_EXPORTER", "otlp"),
            ("OTEL_LOGS_EXPORTER", "otlp"),
            ("OTEL_TRACES_EXPORTER", "otlp"),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", self.protocol),
            ("OTEL_EXPORTER_OTLP_ENDPOINT", &self.url),
        ];
        variables.map(|(name, value)| (name.to_owned(), value.to_owned())).into()
    }

    pub(crate) fn set_mood(&self, mood: Mood) {
        self.inbox.0.lock().unwrap().mood = mood;
    }

    pub(crate) fn received(&self) -> Received {
        self.inbox.0.lock().unwrap().clone()
    }

    pub(crate) async fn until(&self, what: &str, is_there: impl Fn(&Received) -> bool) -> Received {
        wait_until(what, async || is_there(&self.inbox.0.lock().unwrap())).await;
        self.received()
    }
}

impl Received {
    /// Of the points of a counter that have these attributes.
    pub(crate) fn sum(&self, counter: &str, attributes: Value) -> f64 {
        let points = select(&self.points, &format!("claude_code.{counter}"), &attributes);
        points.iter().map(|point| point["$value"].as_f64().unwrap()).sum()
    }

    pub(crate) fn events(&self, name: &str, attributes: Value) -> Vec<&Value> {
        select(&self.events, &format!("claude_code.{name}"), &attributes)
    }

    pub(crate) fn spans(&self, name: &str, attributes: Value) -> Vec<&Value> {
        select(&self.spans, &format!("claude_code.{name}"), &attributes)
    }

    pub(crate) fn holds(&self, text: &str) -> bool {
        json!([self.points, self.events, self.spans]).to_string().contains(text)
    }
}

impl Inbox {
    /// Returns whether the request is accepted.
    async fn admit(&self, path: &str, headers: &HeaderMap) -> bool {
        let pairs = headers.iter().map(|(name, value)| (name.as_str(), value.to_str().unwrap()));
        let pairs = pairs.chain([("$path", path)]).map(|(name, value)| (name.into(), value.into()));
        let mood = {
            let mut received = self.0.lock().unwrap();
            received.headers.push(pairs.collect());
            received.mood
        };
        if mood == Mood::Stalling {
            std::future::pending::<()>().await;
        }
        mood == Mood::Accepting
    }

    async fn take_http(self, uri: Uri, headers: HeaderMap, body: Bytes) -> StatusCode {
        if !self.admit(uri.path(), &headers).await {
            return StatusCode::UNAUTHORIZED;
        }
        let mut plain = body.to_vec();
        if headers.contains_key("content-encoding") {
            plain.clear();
            flate2::read::GzDecoder::new(&body[..]).read_to_end(&mut plain).unwrap();
        }
        fn decode<T: prost::Message + Default + serde::de::DeserializeOwned>(
            headers: &HeaderMap,
            body: &[u8],
        ) -> T {
            match headers["content-type"].to_str().unwrap() {
                "application/json" => serde_json::from_slice(body).unwrap(),
                "application/x-protobuf" => T::decode(body).unwrap(),
                other => panic!("{other} is no type of OTLP"),
            }
        }
        match uri.path().rsplit('/').next() {
            Some("metrics") => self.take_metrics(decode(&headers, &plain)),
            Some("logs") => self.take_logs(decode(&headers, &plain)),
            Some("traces") => self.take_traces(decode(&headers, &plain)),
            _ => return StatusCode::NOT_FOUND,
        }
        StatusCode::OK
    }

    fn take_metrics(&self, request: metrics::ExportMetricsServiceRequest) {
        let number = |point: NumberDataPoint| match point.value.unwrap() {
            number_data_point::Value::AsDouble(value) => (point.attributes, json!(value)),
            number_data_point::Value::AsInt(value) => (point.attributes, json!(value)),
        };
        let mut received = self.0.lock().unwrap();
        for part in request.resource_metrics {
            for metric in part.scope_metrics.into_iter().flat_map(|scope| scope.metrics) {
                let (temporality, points): (_, Vec<_>) = match metric.data.expect(&metric.name) {
                    metric::Data::Sum(sum) => {
                        let points = sum.data_points.into_iter().map(number);
                        (sum.aggregation_temporality, points.collect())
                    }
                    metric::Data::Gauge(it) => {
                        (0, it.data_points.into_iter().map(number).collect())
                    }
                    metric::Data::Histogram(it) => {
                        let points = it.data_points.into_iter();
                        (0, points.map(|point| (point.attributes, json!(point.count))).collect())
                    }
                    other => panic!("{other:?}"),
                };
                let temporality = ["", "delta", "cumulative"][temporality as usize];
                for (attributes, value) in points {
                    let own = json!({
                        "$name": metric.name, "$unit": metric.unit, "$value": value,
                        "$temporality": temporality,
                    });
                    received.points.push(flat(own, &attributes, &part.resource));
                }
            }
        }
    }

    fn take_logs(&self, request: logs::ExportLogsServiceRequest) {
        let mut received = self.0.lock().unwrap();
        for part in request.resource_logs {
            for record in part.scope_logs.into_iter().flat_map(|scope| scope.log_records) {
                let own =
                    json!({ "$name": plain(&record.body), "$trace": hex::encode(record.trace_id) });
                received.events.push(flat(own, &record.attributes, &part.resource));
            }
        }
    }

    fn take_traces(&self, request: traces::ExportTraceServiceRequest) {
        let mut received = self.0.lock().unwrap();
        for part in request.resource_spans {
            for span in part.scope_spans.into_iter().flat_map(|scope| scope.spans) {
                let events = span.events.iter().map(|event| object(&event.attributes));
                let own = json!({
                    "$name": span.name, "$trace": hex::encode(span.trace_id),
                    "$id": hex::encode(span.span_id), "$parent": hex::encode(span.parent_span_id),
                    "$start": span.start_time_unix_nano / 1_000_000,
                    "$end": span.end_time_unix_nano / 1_000_000,
                    "$failed": span.status.is_some_and(|status| status.code == 2),
                    "$events": events.collect::<Vec<_>>(),
                });
                received.spans.push(flat(own, &span.attributes, &part.resource));
            }
        }
    }
}

macro_rules! serve {
    ($service:path, $request:ty, $response:ty, $take:ident) => {
        #[tonic::async_trait]
        impl $service for Inbox {
            async fn export(
                &self,
                request: tonic::Request<$request>,
            ) -> Result<tonic::Response<$response>, tonic::Status> {
                if !self.admit("", &request.metadata().clone().into_headers()).await {
                    return Err(tonic::Status::unauthenticated("no"));
                }
                self.$take(request.into_inner());
                Ok(tonic::Response::new(Default::default()))
            }
        }
    };
}

serve!(
    metrics::metrics_service_server::MetricsService,
    metrics::ExportMetricsServiceRequest,
    metrics::ExportMetricsServiceResponse,
    take_metrics
);
serve!(
    logs::logs_service_server::LogsService,
    logs::ExportLogsServiceRequest,
    logs::ExportLogsServiceResponse,
    take_logs
);
serve!(
    traces::trace_service_server::TraceService,
    traces::ExportTraceServiceRequest,
    traces::ExportTraceServiceResponse,
    take_traces
);

fn select<'a>(items: &'a [Value], name: &str, attributes: &Value) -> Vec<&'a Value> {
    let wanted = attributes.as_object().unwrap();
    let fits = |item: &&Value| wanted.iter().all(|(key, value)| item[key] == *value);
    items.iter().filter(|item| item["$name"] == name).filter(fits).collect()
}

fn flat(mut own: Value, attributes: &[KeyValue], resource: &Option<Resource>) -> Value {
    own["$resource"] = object(&resource.as_ref().unwrap().attributes);
    for KeyValue { key, value, .. } in attributes {
        assert!(own.get(key).is_none(), "{key} comes twice in {own}");
        own[key] = plain(value);
    }
    own
}

fn object(attributes: &[KeyValue]) -> Value {
    attributes.iter().map(|pair| (pair.key.clone(), plain(&pair.value))).collect()
}

fn plain(value: &Option<AnyValue>) -> Value {
    match value.as_ref().and_then(|value| value.value.as_ref()).unwrap() {
        any_value::Value::StringValue(text) => json!(text),
        any_value::Value::BoolValue(flag) => json!(flag),
        any_value::Value::IntValue(number) => json!(number),
        any_value::Value::DoubleValue(number) => json!(number),
        any_value::Value::ArrayValue(array) => {
            array.values.iter().map(|item| plain(&Some(item.clone()))).collect()
        }
        other => panic!("{other:?}"),
    }
}

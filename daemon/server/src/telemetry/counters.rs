//! The eight counters that dashboards know, and the daemon's own gauges.

use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

use clauded_engine::Engine;
use clauded_engine::trace::{Call, Detail, Fact};
use clauded_proto::{Purpose, RequestWork, SpanWork, ToolDetail, ToolOutcome, ToolResult, Usage};
use opentelemetry::KeyValue;
use opentelemetry::metrics::{Counter, Gauge, Histogram, MeterProvider};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::metrics::data::ResourceMetrics;
use opentelemetry_sdk::metrics::reader::MetricReader;
use opentelemetry_sdk::metrics::{
    Instrument, InstrumentKind, ManualReader, Pipeline, SdkMeterProvider, Stream, Temporality,
};

use super::config::Config;
use super::exporters::scope;
use super::wording::{Attributes, Teller, decision, whole, wire_name};

const TOKENS: &str = "claude_code.token.usage";
/// Each session has four or more, so the library's 2,000 would not hold a thousand sessions.
const TOKEN_SERIES: usize = 10_000;
const COMMIT_SECONDS: [f64; 10] = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.5, 2.5];
const LANGUAGES: &str = "c:C h:C cc:C++ cpp:C++ hpp:C++ cs:C# css:CSS dart:Dart ex:Elixir go:Go \
    hs:Haskell html:HTML ipynb:Python java:Java js:JavaScript jsx:JavaScript mjs:JavaScript \
    cjs:JavaScript json:JSON kt:Kotlin lua:Lua md:Markdown php:PHP py:Python rb:Ruby rs:Rust \
    scala:Scala scss:SCSS sh:Bash sql:SQL swift:Swift toml:TOML ts:TypeScript tsx:TypeScript \
    vue:Vue xml:XML yaml:YAML yml:YAML zig:Zig";

pub(super) struct Counters {
    reader: SharedReader,
    /// Dropping it would end the reader.
    _provider: SdkMeterProvider,
    labels: Vec<KeyValue>,
    by_session: bool,
    /// All are floats, as the dashboards' own source sends them.
    sessions: Counter<f64>,
    lines: Counter<f64>,
    pull_requests: Counter<f64>,
    commits: Counter<f64>,
    cost: Counter<f64>,
    tokens: Counter<f64>,
    decisions: Counter<f64>,
    active_time: Counter<f64>,
    /// In the order in which `collect` fills them.
    gauges: [Gauge<i64>; 5],
    commit_time: Histogram<f64>,
}

/// The provider wants to own its reader, and the lane must be able to ask it.
#[derive(Debug, Clone)]
struct SharedReader(Arc<ManualReader>);

impl Counters {
    pub(super) fn new(config: &Config) -> Self {
        let reader = ManualReader::builder().with_temporality(config.temporality).build();
        let reader = SharedReader(reader.into());
        let roomy = |instrument: &Instrument| {
            let stream = Stream::builder().with_cardinality_limit(TOKEN_SERIES);
            stream.build().ok().filter(|_| instrument.name() == TOKENS)
        };
        let provider = SdkMeterProvider::builder()
            .with_resource(config.resource.clone())
            .with_reader(reader.clone())
            .with_view(roomy)
            .build();
        let meter = provider.meter_with_scope(scope("com.anthropic.claude_code"));
        let counter = |name: &'static str, unit: &'static str, about: &'static str| {
            meter.f64_counter(name).with_unit(unit).with_description(about).build()
        };
        let own = provider.meter_with_scope(scope("clauded"));
        let gauges = [
            ("clauded.sessions.loaded", "Sessions and agents in memory"),
            ("clauded.sessions.running", "Sessions and agents at work"),
            ("clauded.sessions.waiting", "Sessions and agents that wait for a person"),
            ("clauded.prompts.queued", "Prompts that wait for their turn"),
            ("clauded.store.queued", "Commits that wait for the database's writer"),
        ];
        Self {
            labels: config.labels.clone(),
            by_session: config.counts_by_session,
            sessions: counter("claude_code.session.count", "", "Sessions started"),
            lines: counter(
                "claude_code.lines_of_code.count",
                "",
                "Lines that edits added or removed",
            ),
            pull_requests: counter("claude_code.pull_request.count", "", "Pull requests opened"),
            commits: counter("claude_code.commit.count", "", "Git commits made"),
            cost: counter("claude_code.cost.usage", "USD", "What requests cost"),
            tokens: counter(TOKENS, "tokens", "Tokens that requests used"),
            decisions: counter("claude_code.code_edit_tool.decision", "", "Decisions on edits"),
            active_time: counter(
                "claude_code.active_time.total",
                "s",
                "Time that turns were at work",
            ),
            gauges: gauges.map(|(name, about)| own.i64_gauge(name).with_description(about).build()),
            commit_time: own
                .f64_histogram("clauded.store.commit.duration")
                .with_unit("s")
                .with_description("How long a session waited for its events to be on disk")
                .with_boundaries(COMMIT_SECONDS.into())
                .build(),
            reader,
            _provider: provider,
        }
    }

    pub(super) fn add(&self, teller: &Teller<'_>, fact: &Fact) {
        let add = |counter: &Counter<f64>, value: f64, own: Attributes| {
            counter.add(value, &teller.labelled(own, self.by_session));
        };
        let none = Attributes::default;
        match fact {
            Fact::Opened { is_resumed } => {
                let start = if *is_resumed { "resume" } else { "fresh" };
                add(&self.sessions, 1.0, none().with("start_type", start));
            }
            Fact::Decided { call, is_accepted, by }
                if matches!(&*call.name, "Edit" | "Write" | "NotebookEdit") =>
            {
                let own = decision(*is_accepted, *by).with("tool_name", call.name.clone());
                add(&self.decisions, 1.0, own.with("language", language(call)));
            }
            // An agent's time lies within that of the session which it works for.
            Fact::Span(_, Detail::Turn { active_ms, .. }) if teller.session.agent.is_none() => {
                add(&self.active_time, *active_ms as f64 / 1000.0, none().with("type", "cli"));
            }
            Fact::Span(_, Detail::Tool { call, result, model, .. })
                if result.outcome == ToolOutcome::Ok =>
            {
                if let Some(ToolDetail::Diff { added, removed, .. }) = &result.detail {
                    for (kind, lines) in [("added", added), ("removed", removed)] {
                        let own = none().with("type", kind).with("model", model.clone());
                        add(&self.lines, *lines as f64, own);
                    }
                }
                let (commits, opens_pull_request) = achievements(call, result);
                if commits {
                    add(&self.commits, 1.0, none());
                }
                if opens_pull_request {
                    add(&self.pull_requests, 1.0, none());
                }
            }
            Fact::Span(span, _) => {
                let (SpanWork::Request(request), Some(usage)) = (&span.work, &span.usage) else {
                    return;
                };
                let own = spender(teller, request);
                usage.cost_usd.into_iter().for_each(|usd| add(&self.cost, usd, own.clone()));
                for (kind, count) in by_type(usage) {
                    add(&self.tokens, count as f64, own.clone().with("type", kind));
                }
            }
            _ => {}
        }
    }

    pub(super) fn add_commit(&self, time: Duration) {
        self.commit_time.record(time.as_secs_f64(), &self.labels);
    }

    /// `None` if there is nothing to send.
    pub(super) async fn collect(&self, engine: Option<Arc<Engine>>) -> Option<ResourceMetrics> {
        if let Some(engine) = engine
            && let Ok(load) = engine.load().await
        {
            let values = [
                load.loaded_sessions,
                load.running_sessions,
                load.waiting_sessions,
                load.queued_prompts,
                load.queued_commits,
            ];
            for (gauge, value) in self.gauges.iter().zip(values) {
                gauge.record(whole(value as u64), &self.labels);
            }
        }
        let mut metrics = ResourceMetrics::default();
        self.reader.collect(&mut metrics).ok()?;
        let has_any = metrics.scope_metrics().next().is_some();
        has_any.then_some(metrics)
    }
}

impl MetricReader for SharedReader {
    fn register_pipeline(&self, pipeline: Weak<Pipeline>) {
        self.0.register_pipeline(pipeline);
    }

    fn collect(&self, metrics: &mut ResourceMetrics) -> OTelSdkResult {
        self.0.collect(metrics)
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.0.force_flush()
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.0.shutdown_with_timeout(timeout)
    }

    fn temporality(&self, kind: InstrumentKind) -> Temporality {
        self.0.temporality(kind)
    }
}

fn spender(teller: &Teller<'_>, request: &RequestWork) -> Attributes {
    let source = match (request.purpose, &teller.session.agent) {
        (Purpose::Conversation, None) => "main",
        (Purpose::Conversation, Some(_)) => "subagent",
        _ => "auxiliary",
    };
    Attributes::default()
        .with("model", request.model.clone())
        .with("query_source", source)
        .maybe("speed", request.fast.then_some("fast"))
        .maybe("effort", request.effort.map(wire_name))
        .maybe("agent.name", teller.agent_type())
}

fn by_type(usage: &Usage) -> [(&'static str, u64); 4] {
    [
        ("input", usage.input_tokens),
        ("output", usage.output_tokens),
        ("cacheRead", usage.cache_read_tokens),
        ("cacheCreation", usage.cache_write_tokens),
    ]
}

fn language(call: &Call) -> &'static str {
    let path = call.input["file_path"].as_str().or(call.input["notebook_path"].as_str());
    let extension = path.and_then(|path| Path::new(path).extension()).unwrap_or_default();
    let mut known = LANGUAGES.split(' ').filter_map(|entry| entry.split_once(':'));
    known.find(|(own, _)| extension.eq_ignore_ascii_case(own)).map_or("unknown", |(_, name)| name)
}

/// Whether a call that went well made a commit, and whether it opened a pull request.
fn achievements(call: &Call, result: &ToolResult) -> (bool, bool) {
    if let Some(served) = call.name.strip_prefix("mcp__") {
        let endings = ["create_pull_request", "create_merge_request"];
        return (false, endings.iter().any(|ending| served.ends_with(ending)));
    }
    let has_succeeded =
        matches!(result.detail, Some(ToolDetail::Command { exit_code: Some(0), .. }));
    let command = call.input["command"].as_str().filter(|_| has_succeeded).unwrap_or_default();
    if !command.contains("commit") && !command.contains("create") {
        return (false, false);
    }
    let commands = clauded_policy::simple_commands(command);
    let runs = |wanted: &[&str]| commands.iter().any(|words| is_run_of(words, wanted));
    (runs(&["git", "commit"]), runs(&["gh", "pr", "create"]) || runs(&["glab", "mr", "create"]))
}

fn is_run_of(words: &[String], wanted: &[&str]) -> bool {
    let (mut rest, mut leading) = (words.iter().map(String::as_str), Vec::new());
    while leading.len() < wanted.len()
        && let Some(word) = rest.next()
    {
        match word {
            "-C" | "-c" | "-R" | "--repo" => drop(rest.next()),
            _ if word.starts_with('-') => {}
            _ => leading.push(word.rsplit('/').next().unwrap_or(word)),
        }
    }
    leading == wanted && !rest.any(|word| matches!(word, "--dry-run" | "--help" | "-h"))
}

//! Facts as log events, under the names that dashboards know.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use clauded_engine::trace::{Detail, Fact, Moment, TypedPrompt};
use clauded_proto::{CompactionTrigger, SpanWork, ToolOutcome, TraceSpan, plain_text};
use opentelemetry::logs::{AnyValue, LogRecord, Logger, LoggerProvider, Severity};
use opentelemetry::{KeyValue, Value};
use opentelemetry_sdk::logs::{SdkLogRecord, SdkLogger, SdkLoggerProvider};

use super::destination::size_of;
use super::spans::context;
use super::wording::{
    Attributes, Teller, decision, error_type, source, time, tokens, whole, wire_name,
};

const PREFIX: &str = "claude_code.";

/// The last `event.sequence`. It never falls behind the clock's microseconds, so it also rises
/// across a restart, and across the agents of a session.
static SEQUENCE: AtomicI64 = AtomicI64::new(0);

/// Only a logger can make a record.
pub(super) struct Events(SdkLogger);

type Named = (&'static str, Attributes);

impl Events {
    pub(super) fn new() -> Self {
        Self(SdkLoggerProvider::builder().build().logger("clauded"))
    }

    /// Each with its rough size.
    pub(super) fn of(
        &self,
        teller: &Teller<'_>,
        moment: &Moment,
    ) -> impl Iterator<Item = (SdkLogRecord, usize)> {
        named(teller, &moment.fact).into_iter().map(move |(name, own)| {
            let stamp = jiff::Timestamp::from_millisecond(moment.time_ms).unwrap_or_default();
            let own = own
                .with("event.name", &name[PREFIX.len()..])
                .with("event.timestamp", format!("{stamp:.3}"))
                .with("event.sequence", next_sequence())
                .maybe("prompt.id", moment.prompt_id.as_ref().map(ToString::to_string));
            let attributes = teller.labelled(own.and(teller.agent_ids()), true);
            let (mut record, bytes) = (self.0.create_log_record(), size_of(&attributes));
            record.set_event_name(name);
            record.set_body(name.into());
            record.set_severity_number(Severity::Info);
            record.set_timestamp(time(moment.time_ms));
            record.set_observed_timestamp(std::time::SystemTime::now());
            if let Some(turn) = &moment.turn {
                let span = context(&turn.link, &turn.link.span_id);
                record.set_trace_context(span.trace_id(), span.span_id(), Some(span.trace_flags()));
            }
            let pairs = attributes.into_iter().map(|KeyValue { key, value, .. }| (key, any(value)));
            record.add_attributes(pairs);
            (record, bytes)
        })
    }
}

fn named(teller: &Teller<'_>, fact: &Fact) -> Vec<Named> {
    match fact {
        Fact::Prompted(prompt) => vec![("claude_code.user_prompt", of_prompt(teller, prompt))],
        Fact::Decided { call, is_accepted, by } => {
            let own = teller
                .call(call)
                .and(decision(*is_accepted, *by))
                .with("tool_source", if call.name.starts_with("mcp__") { "mcp" } else { "builtin" })
                .maybe("tool_parameters", teller.tool_parameters(call));
            vec![("claude_code.tool_decision", own)]
        }
        Fact::Compacted { trigger, tokens, duration_ms } => {
            let own = Attributes::default()
                .with(
                    "trigger",
                    if *trigger == CompactionTrigger::Command { "manual" } else { "auto" },
                )
                .with("success", tokens.is_ok().to_string())
                .with("duration_ms", *duration_ms)
                .maybe("pre_tokens", tokens.as_ref().ok().map(|(before, _)| whole(*before)))
                .maybe("post_tokens", tokens.as_ref().ok().map(|(_, after)| whole(*after)))
                .maybe("error", tokens.as_ref().err().map(|cause| teller.failure(cause)));
            vec![("claude_code.compaction", own)]
        }
        Fact::Span(span, detail) => of_span(teller, span, detail),
        Fact::Opened { .. } | Fact::Closed | Fact::Delegated(_) => Vec::new(),
    }
}

fn of_prompt(teller: &Teller<'_>, prompt: &TypedPrompt) -> Attributes {
    let source = prompt.command.as_ref().map(|name| match prompt.is_built_in {
        true => "builtin",
        false if name.starts_with("mcp__") => "mcp",
        false => "custom",
    });
    let name = prompt.command.clone().filter(|_| prompt.is_built_in || teller.content.tool_details);
    Attributes::default()
        .with("prompt_length", prompt.text.chars().count() as i64)
        .with("prompt", teller.prompt(&prompt.text))
        .maybe("command_name", name.or(source.map(str::to_owned)))
        .maybe("command_source", source)
}

fn of_span(teller: &Teller<'_>, span: &TraceSpan, detail: &Detail) -> Vec<Named> {
    match (&span.work, detail) {
        (SpanWork::Request(request), _) => {
            let about = || teller.request(request);
            let timed = about().with("duration_ms", span.duration_ms());
            let mut events = match (&span.usage, &request.error) {
                (Some(usage), _) => {
                    let micros = usage.cost_usd.map(|usd| (usd * 1e6).round() as i64);
                    let own = timed.and(tokens(usage)).maybe("cost_usd_micros", micros);
                    vec![("claude_code.api_request", own)]
                }
                (None, Some(_)) => vec![("claude_code.api_error", timed)],
                (None, None) => Vec::new(),
            };
            if request.stop_reason.as_deref() == Some("refusal") {
                events.push(("claude_code.api_refusal", about()));
            }
            if let Detail::Reply { text, .. } = detail
                && !text.is_empty()
            {
                let own = about().with("response_length", text.chars().count() as i64);
                let own = own.with("response", teller.response(text));
                events.push(("claude_code.assistant_response", own));
            }
            events
        }
        // A call with wrong input has failed without running. One that was refused has not.
        (_, Detail::Tool { call, result, by, has_run, .. })
            if *has_run || result.outcome == ToolOutcome::Error =>
        {
            let (input, output) = (call.input.to_string(), plain_text(&result.content));
            let is_ok = result.outcome == ToolOutcome::Ok;
            let own = teller
                .call(call)
                .with("success", is_ok.to_string())
                .with("duration_ms", whole(result.duration_ms))
                .with("tool_input_size_bytes", input.len() as i64)
                .with("tool_result_size_bytes", output.len() as i64)
                .maybe("decision_type", by.map(|_| "accept"))
                .maybe("decision_source", by.map(source))
                .maybe("error_type", error_type(result.outcome))
                .maybe("error", teller.detail(|| (!is_ok).then_some(output)))
                .maybe("tool_parameters", teller.tool_parameters(call))
                .maybe("tool_input", teller.detail(|| Some(shortened(&call.input).to_string())));
            vec![("claude_code.tool_result", own)]
        }
        (SpanWork::Hooks { event, tool, outcomes, .. }, _) => {
            let own = teller.hooks(*event, tool.as_deref(), outcomes);
            let own = own.with("total_duration_ms", span.duration_ms());
            vec![("claude_code.hook_execution_complete", own)]
        }
        (SpanWork::Turn { reason, agent: Some(_), .. }, _) => {
            let own = Attributes::default()
                .maybe("agent_type", teller.agent_type())
                .with("model", teller.session.model.clone())
                .with("duration_ms", span.duration_ms())
                .maybe("reason", reason.map(wire_name));
            vec![("claude_code.subagent_completed", own)]
        }
        _ => Vec::new(),
    }
}

/// The details of a call are not the whole of the file that it writes.
fn shortened(input: &serde_json::Value) -> serde_json::Value {
    use serde_json::Value::{Array, Object, String};
    const CHARS: usize = 512;
    match input {
        String(text) if text.chars().nth(CHARS).is_some() => {
            String(text.chars().take(CHARS).chain(['…']).collect())
        }
        Array(items) => items.iter().map(shortened).collect(),
        Object(fields) => fields.iter().map(|(key, value)| (key, shortened(value))).collect(),
        other => other.clone(),
    }
}

fn next_sequence() -> i64 {
    SEQUENCE.fetch_max(jiff::Timestamp::now().as_microsecond(), Relaxed);
    SEQUENCE.fetch_add(1, Relaxed)
}

fn any(value: Value) -> AnyValue {
    match value {
        Value::Bool(flag) => flag.into(),
        Value::I64(number) => number.into(),
        Value::F64(number) => number.into(),
        Value::String(text) => text.into(),
        other => other.to_string().into(),
    }
}

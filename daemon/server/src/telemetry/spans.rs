//! The engine's spans as OpenTelemetry's, with the attributes that dashboards know and those of the
//! GenAI conventions.

use clauded_engine::trace::{Decider, Detail, Fact, Link, Moment};
use clauded_proto::{RequestWork, ServedBy, SpanWork, ToolOutcome, TraceSpan};
use opentelemetry::trace::{
    Event, SpanContext, SpanId, SpanKind, Status, TraceFlags, TraceId, TraceState,
};
use opentelemetry::{Array, Value};
use opentelemetry_sdk::trace::{SpanData, SpanEvents};

use super::exporters::scope;
use super::wording::{Attributes, Teller, decision, error_type, time, tokens, whole, wire_name};

const PREFIX: &str = "claude_code.";

/// `None` outside a turn, and in a trace that its caller does not sample.
pub(super) fn of(teller: &Teller<'_>, moment: &Moment) -> Option<SpanData> {
    let (Fact::Span(span, detail), Some(turn)) = (&moment.fact, &moment.turn) else { return None };
    if !turn.link.is_sampled {
        return None;
    }
    let (name, own) = describe(teller, span, detail, turn.number)?;
    let error = span.work.has_failed().then(|| match &span.work {
        SpanWork::Turn { reason, .. } => wire_name(reason),
        SpanWork::Tool { outcome, .. } | SpanWork::Execution { outcome, .. } => wire_name(outcome),
        _ => "failed".to_owned(),
    });
    let own = own
        .with("span.type", &name[PREFIX.len()..])
        .with("duration_ms", span.duration_ms())
        .maybe("error.type", error.clone())
        .maybe("prompt.id", moment.prompt_id.as_ref().map(ToString::to_string));
    let (end_time, mut events) = (time(span.end_ms?), SpanEvents::default());
    if let Detail::Tool { call, result, .. } = detail
        && let Some(Attributes(content)) = teller.tool_content(call, result)
    {
        events.events.push(Event::new("tool.output", end_time, content, 0));
    }
    let parent = span.parent_id.as_deref().and_then(|id| SpanId::from_hex(id).ok());
    let is_root = matches!(span.work, SpanWork::Turn { agent: None, .. });
    Some(SpanData {
        span_context: context(&turn.link, &span.span_id),
        parent_span_id: parent.unwrap_or(SpanId::INVALID),
        parent_span_is_remote: is_root && parent.is_some(),
        span_kind: match span.work {
            SpanWork::Request(_) => SpanKind::Client,
            _ => SpanKind::Internal,
        },
        name: name.into(),
        start_time: time(span.start_ms),
        end_time,
        attributes: teller.labelled(own.and(teller.agent_ids()), true),
        dropped_attributes_count: 0,
        events,
        links: Default::default(),
        status: error.map_or(Status::Unset, Status::error),
        instrumentation_scope: scope("com.anthropic.claude_code.tracing"),
    })
}

pub(super) fn context(trace: &Link, span_id: &str) -> SpanContext {
    SpanContext::new(
        TraceId::from_hex(&trace.trace_id).unwrap_or(TraceId::INVALID),
        SpanId::from_hex(span_id).unwrap_or(SpanId::INVALID),
        TraceFlags::default().with_sampled(trace.is_sampled),
        false,
        TraceState::NONE,
    )
}

fn describe(
    teller: &Teller<'_>,
    span: &TraceSpan,
    detail: &Detail,
    turn: u32,
) -> Option<(&'static str, Attributes)> {
    let none = Attributes::default();
    Some(match (&span.work, detail) {
        (SpanWork::Turn { reason, agent, .. }, Detail::Turn { prompt, .. }) => {
            let text = prompt.as_ref().map(|prompt| &*prompt.text);
            let own = none
                .with("gen_ai.operation.name", "invoke_agent")
                .with("gen_ai.conversation.id", span.session_id.to_string())
                .maybe("gen_ai.agent.name", teller.agent_type())
                .maybe("user_prompt", text.map(|text| teller.prompt(text)))
                .maybe("user_prompt_length", text.map(|text| text.chars().count() as i64))
                .with("interaction.sequence", i64::from(turn))
                .with("interaction.duration_ms", span.duration_ms())
                .with("interaction.outcome", wire_name(reason));
            (if agent.is_some() { "claude_code.subagent" } else { "claude_code.interaction" }, own)
        }
        (SpanWork::Request(request), _) => {
            ("claude_code.llm_request", of_request(teller, span, request, detail))
        }
        (SpanWork::Retry { attempt, cause }, _) => {
            let own =
                none.with("attempt", i64::from(*attempt)).with("error", teller.failure(cause));
            ("claude_code.llm_request.retry", own)
        }
        (_, Detail::Tool { call, result, .. }) => {
            let field = |tool: &str, name: &str| {
                let text =
                    call.input[name].as_str().filter(|_| tool.is_empty() || call.name == tool);
                teller.detail(|| text.map(str::to_owned))
            };
            let own = teller
                .call(call)
                .with("gen_ai.operation.name", "execute_tool")
                .with("gen_ai.tool.name", teller.tool_name(&call.name))
                .with("gen_ai.tool.call.id", call.id.to_string())
                .with("success", result.outcome == ToolOutcome::Ok)
                .maybe("file_path", field("", "file_path"))
                .maybe("full_command", field("Bash", "command"))
                .maybe("skill_name", field("Skill", "skill"))
                .maybe("subagent_type", field("Agent", "subagent_type"));
            ("claude_code.tool", own)
        }
        (SpanWork::Execution { call_id, outcome }, _) => {
            let own = none
                .with("tool_use_id", call_id.to_string())
                .with("gen_ai.tool.call.id", call_id.to_string())
                .with("success", *outcome == Some(ToolOutcome::Ok))
                .maybe("error", outcome.and_then(error_type));
            ("claude_code.tool.execution", own)
        }
        (_, Detail::Approval(by)) => {
            ("claude_code.tool.blocked_on_user", decision(*by == Decider::UserAllowed, *by))
        }
        (SpanWork::Hooks { event, tool, outcomes, .. }, _) => {
            ("claude_code.hook", teller.hooks(*event, tool.as_deref(), outcomes))
        }
        (SpanWork::Pause { cause }, _) => {
            ("claude_code.pause", none.with("cause", wire_name(cause)))
        }
        _ => return None,
    })
}

fn of_server(ServedBy { provider, host, model }: &ServedBy) -> Attributes {
    let with_port = host.rsplit_once(':').and_then(|(name, port)| Some((name, port.parse().ok()?)));
    let (address, port): (_, Option<i64>) =
        with_port.map_or((&**host, None), |it| (it.0, Some(it.1)));
    Attributes::default()
        .with("gen_ai.system", provider.clone())
        .with("gen_ai.provider.name", provider.clone())
        .with("gen_ai.request.model", model.clone())
        .with("server.address", address.trim_matches(['[', ']']).to_owned())
        .maybe("server.port", port)
}

fn of_request(
    teller: &Teller<'_>,
    span: &TraceSpan,
    request: &RequestWork,
    detail: &Detail,
) -> Attributes {
    let reasons =
        request.stop_reason.clone().map(|it| Value::Array(Array::String(vec![it.into()])));
    let has_calls =
        if let Detail::Reply { has_calls, .. } = detail { Some(*has_calls) } else { None };
    let own = teller
        .request(request)
        .with("gen_ai.operation.name", "chat")
        .and(request.served_by.as_deref().map(of_server).unwrap_or_default())
        .with("gen_ai.conversation.id", span.session_id.to_string())
        .maybe("gen_ai.response.id", request.request_id.clone())
        .maybe("gen_ai.response.finish_reasons", reasons)
        .maybe("stop_reason", request.stop_reason.clone())
        .maybe("response.has_tool_call", has_calls)
        .maybe("ttft_ms", request.first_token_ms.map(whole))
        .with("success", request.error.is_none());
    let Some(usage) = &span.usage else { return own };
    // By the conventions, the input includes what was cached.
    own.and(tokens(usage))
        .with("gen_ai.usage.input_tokens", whole(usage.prompt_tokens()))
        .with("gen_ai.usage.output_tokens", whole(usage.output_tokens))
        .with("gen_ai.usage.cache_read.input_tokens", whole(usage.cache_read_tokens))
        .with("gen_ai.usage.cache_creation.input_tokens", whole(usage.cache_write_tokens))
}

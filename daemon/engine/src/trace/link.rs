//! The ids of traces and spans. They are hashes of what a span stands for, so a command can be told
//! its span before that exists, and nothing needs storing for them.

use clauded_proto::{ApprovalId, CallId, PromptId, SessionId, TimeMs};
use clauded_store::content_hash;
use serde::{Deserialize, Serialize};

/// A place in a trace, as in a W3C `traceparent`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Link {
    /// 32 hex digits.
    pub trace_id: String,
    /// 16 hex digits.
    pub span_id: String,
    pub is_sampled: bool,
    /// The user's prompt that the work is for. A caller's link has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prompt_id: Option<PromptId>,
}

/// Names a span within its session.
#[derive(Clone, Copy)]
pub(crate) enum SpanKey<'a> {
    Turn(&'a PromptId),
    /// By its start. A request that a crash has lost is followed by one from the same state.
    Request(u64, TimeMs),
    Retry(u64, TimeMs, u32),
    Tool(&'a CallId),
    Execution(&'a CallId),
    Approval(&'a ApprovalId),
    /// By the event with which it began or ended.
    Event(u64),
}

impl Link {
    /// `None` for a value that the standard says to ignore.
    pub(crate) fn parse(traceparent: &str) -> Option<Self> {
        let fields: Vec<_> = traceparent.trim().split('-').collect();
        let [version, trace_id, span_id, flags, ref more @ ..] = fields[..] else { return None };
        let is_hex = |field: &str, digits: usize| {
            field.len() == digits && field.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'))
        };
        let is_id = |id: &str, digits| is_hex(id, digits) && id.bytes().any(|it| it != b'0');
        let is_known =
            is_hex(version, 2) && version != "ff" && (version != "00" || more.is_empty());
        (is_known && is_id(trace_id, 32) && is_id(span_id, 16) && is_hex(flags, 2)).then(|| Self {
            trace_id: trace_id.to_owned(),
            span_id: span_id.to_owned(),
            is_sampled: u8::from_str_radix(flags, 16).is_ok_and(|flags| flags & 1 == 1),
            prompt_id: None,
        })
    }

    /// The span of a turn. With no parent, it begins a trace.
    pub(crate) fn of_turn(session: &SessionId, prompt: &PromptId, parent: Option<&Self>) -> Self {
        let own_trace = || digits(&format!("{session} trace {prompt}"), 32);
        Self {
            trace_id: parent.map_or_else(own_trace, |parent| parent.trace_id.clone()),
            span_id: SpanKey::Turn(prompt).id(session),
            is_sampled: parent.is_none_or(|parent| parent.is_sampled),
            prompt_id: parent.and_then(|parent| parent.prompt_id.clone()).or(Some(prompt.clone())),
        }
    }

    /// Another span of the same trace.
    pub(crate) fn at(self, session: &SessionId, key: SpanKey<'_>) -> Self {
        Self { span_id: key.id(session), ..self }
    }

    pub(crate) fn traceparent(&self) -> String {
        format!("00-{}-{}-0{}", self.trace_id, self.span_id, u8::from(self.is_sampled))
    }
}

impl SpanKey<'_> {
    pub(crate) fn id(self, session: &SessionId) -> String {
        let name = match self {
            Self::Turn(prompt) => format!("{session} turn {prompt}"),
            Self::Request(seq, time) => format!("{session} request {seq} {time}"),
            Self::Retry(seq, time, attempt) => format!("{session} retry {seq} {time} {attempt}"),
            Self::Tool(call) => format!("{session} tool {call}"),
            Self::Execution(call) => format!("{session} execution {call}"),
            Self::Approval(approval) => format!("{session} approval {approval}"),
            Self::Event(seq) => format!("{session} event {seq}"),
        };
        digits(&name, 16)
    }
}

fn digits(name: &str, count: usize) -> String {
    content_hash(name.as_bytes()).as_str()[..count].to_owned()
}

#[cfg(test)]
mod tests {
    use super::Link;

    #[test]
    fn only_a_valid_traceparent_is_followed() {
        let (trace, span) = ("0af7".repeat(8), "b7ad".repeat(4));
        for (given, flags) in [
            (format!("00-{trace}-{span}-01\r"), Some("01")),
            (format!("00-{trace}-{span}-02"), Some("00")),
            (format!("01-{trace}-{span}-03-later"), Some("01")),
            (format!("00-{trace}-{span}-01-later"), None),
            (format!("ff-{trace}-{span}-01"), None),
            (format!("00-{}-{span}-01", "0".repeat(32)), None),
            (format!("00-{trace}-{}-01", span.to_uppercase()), None),
            (format!("00-{trace}-{span}"), None),
            ("é".repeat(55), None),
        ] {
            let expected = flags.map(|flags| format!("00-{trace}-{span}-{flags}"));
            assert_eq!(Link::parse(&given).map(|link| link.traceparent()), expected, "{given}");
        }
    }
}

//! The attributes that counters, events and spans share, and the one place that lets content out.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use clauded_engine::trace::{Call, Decider};
use clauded_proto::{
    HookEvent, HookOutcome, Purpose, RequestWork, Session, TimeMs, ToolOutcome, ToolResult, Usage,
    plain_text,
};
use opentelemetry::{KeyValue, Value};
use serde::Serialize;
use serde_json::json;

use super::config::Content;

const REDACTED: &str = "<REDACTED>";
const CUT: &str = "…[truncated]";
const BUILT_IN_AGENTS: &[&str] =
    &["Explore", "Plan", "fork", "general-purpose", "guide", "statusline-setup", "verification"];

/// Speaks for one session.
pub(super) struct Teller<'a> {
    pub(super) session: &'a Session,
    pub(super) labels: &'a [KeyValue],
    pub(super) content: Content,
}

/// A list in which an absent value takes no place.
#[derive(Default, Clone)]
pub(super) struct Attributes(pub(super) Vec<KeyValue>);

impl Attributes {
    pub(super) fn with(self, key: &'static str, value: impl Into<Value>) -> Self {
        self.maybe(key, Some(value))
    }

    pub(super) fn maybe(mut self, key: &'static str, value: Option<impl Into<Value>>) -> Self {
        self.0.extend(value.map(|value| KeyValue::new(key, value)));
        self
    }

    pub(super) fn and(mut self, more: Self) -> Self {
        self.0.extend(more.0);
        self
    }
}

impl Teller<'_> {
    /// Adds those that everything carries. An agent's work counts as its root session's.
    pub(super) fn labelled(&self, own: Attributes, with_session: bool) -> Vec<KeyValue> {
        let id = with_session.then(|| self.session.root_id().to_string());
        let Attributes(mut all) = own.maybe("session.id", id);
        for label in self.labels {
            if !all.iter().any(|own| own.key == label.key) {
                all.push(label.clone());
            }
        }
        all
    }

    pub(super) fn agent_ids(&self) -> Attributes {
        let agent = self.session.agent.as_deref();
        let parent = agent.filter(|agent| agent.parent_id != agent.root_id);
        Attributes::default()
            .maybe("agent_id", agent.map(|_| self.session.session_id.to_string()))
            .maybe("parent_agent_id", parent.map(|agent| agent.parent_id.to_string()))
    }

    /// The names that users give their agents are theirs.
    pub(super) fn agent_type(&self) -> Option<String> {
        let name = &self.session.agent.as_ref()?.agent_type;
        let is_shown = self.content.tool_details || BUILT_IN_AGENTS.contains(&name.as_str());
        Some(if is_shown { name.clone() } else { "custom".to_owned() })
    }

    pub(super) fn request(&self, request: &RequestWork) -> Attributes {
        let source = match request.purpose {
            Purpose::Conversation => self.agent_type().unwrap_or_else(|| "repl_main_thread".into()),
            Purpose::Compaction => "compact".into(),
            purpose => purpose.name(),
        };
        let status = request.error.as_ref().and_then(|error| error.strip_prefix("HTTP ")?.get(..3));
        Attributes::default()
            .with("model", request.model.clone())
            .with("query_source", source)
            .with("speed", if request.fast { "fast" } else { "normal" })
            .maybe("effort", request.effort.map(wire_name))
            .maybe("agent.name", self.agent_type())
            .maybe("request_id", request.request_id.clone())
            .maybe("attempt", request.attempts.map(i64::from))
            .maybe("error", request.error.as_ref().map(|error| self.failure(error)))
            .maybe("status_code", status.and_then(|code| code.parse::<i64>().ok()))
    }

    pub(super) fn prompt(&self, text: &str) -> String {
        if self.content.prompts { self.cut(text) } else { REDACTED.into() }
    }

    pub(super) fn response(&self, text: &str) -> String {
        if self.content.responses { self.cut(text) } else { REDACTED.into() }
    }

    /// A server that refuses a request may quote any part of it, so the message ends at a quotation.
    pub(super) fn failure(&self, message: &str) -> String {
        let quotes = |(at, mark): &(usize, &str)| {
            *mark != "'" || !message[..*at].ends_with(char::is_alphanumeric)
        };
        let start = message.match_indices(['"', '\'', '{', '[']).find(quotes);
        match start.filter(|_| !(self.content.prompts && self.content.tool_details)) {
            Some((at, _)) => format!("{}{REDACTED}", &message[..at]),
            None => message.to_owned(),
        }
    }

    /// Paths, commands, inputs and messages.
    pub(super) fn detail(&self, text: impl FnOnce() -> Option<String>) -> Option<String> {
        self.content.tool_details.then(text).flatten().map(|text| self.cut(&text))
    }

    pub(super) fn tool_content(&self, call: &Call, result: &ToolResult) -> Option<Attributes> {
        self.content.tool_content.then(|| {
            Attributes::default()
                .with("input", self.cut(&call.input.to_string()))
                .with("output", self.cut(&plain_text(&result.content)))
        })
    }

    /// The names of a user's servers are details too.
    pub(super) fn tool_name(&self, name: &str) -> String {
        let is_hidden = name.starts_with("mcp__") && !self.content.tool_details;
        if is_hidden { "mcp_tool" } else { name }.to_owned()
    }

    pub(super) fn call(&self, call: &Call) -> Attributes {
        Attributes::default()
            .with("tool_name", self.tool_name(&call.name))
            .with("tool_use_id", call.id.to_string())
    }

    /// As JSON.
    pub(super) fn tool_parameters(&self, Call { name, input, .. }: &Call) -> Option<String> {
        self.detail(|| {
            let served = name.strip_prefix("mcp__").and_then(|rest| rest.split_once("__"));
            let mut parameters = match (name.as_str(), served) {
                (_, Some((server, tool))) => {
                    json!({ "mcp_server_name": server, "mcp_tool_name": tool })
                }
                ("Bash", _) => json!({
                    "bash_command": input["command"].as_str()?.split_whitespace().next(),
                    "full_command": input["command"],
                    "timeout": input["timeout"],
                    "description": input["description"],
                }),
                ("Skill", _) => json!({ "skill_name": input["skill"] }),
                ("Agent", _) => json!({ "subagent_type": input["subagent_type"] }),
                _ => return None,
            };
            parameters.as_object_mut()?.retain(|_, value| !value.is_null());
            Some(parameters.to_string())
        })
    }

    pub(super) fn hooks(
        &self,
        event: HookEvent,
        tool: Option<&str>,
        outcomes: &[HookOutcome],
    ) -> Attributes {
        let count = |wanted: &[_]| outcomes.iter().filter(|it| wanted.contains(*it)).count() as i64;
        let name = tool.map_or(event.to_string(), |it| format!("{event}:{}", self.tool_name(it)));
        Attributes::default()
            .with("hook_event", event.to_string())
            .with("hook_name", name)
            .with("num_hooks", outcomes.len() as i64)
            .with("num_success", count(&[HookOutcome::Ok]))
            .with("num_blocking", count(&[HookOutcome::Blocked]))
            .with("num_non_blocking_error", count(&[HookOutcome::Failed, HookOutcome::TimedOut]))
            .with("num_cancelled", count(&[HookOutcome::Cancelled]))
    }

    fn cut(&self, text: &str) -> String {
        let limit = self.content.max_chars;
        if text.chars().nth(limit).is_none() {
            return text.to_owned();
        }
        let kept = text.chars().take(limit.saturating_sub(CUT.chars().count()));
        kept.chain(CUT.chars()).take(limit).collect()
    }
}

pub(super) fn tokens(usage: &Usage) -> Attributes {
    Attributes::default()
        .with("input_tokens", whole(usage.input_tokens))
        .with("output_tokens", whole(usage.output_tokens))
        .with("cache_read_tokens", whole(usage.cache_read_tokens))
        .with("cache_creation_tokens", whole(usage.cache_write_tokens))
        .maybe("cost_usd", usage.cost_usd)
}

pub(super) fn decision(is_accepted: bool, by: Decider) -> Attributes {
    let decision = if is_accepted { "accept" } else { "reject" };
    Attributes::default().with("decision", decision).with("source", source(by))
}

pub(super) fn source(by: Decider) -> &'static str {
    match by {
        Decider::Policy => "config",
        Decider::Hook => "hook",
        Decider::UserAllowed => "user_temporary",
        Decider::UserDenied => "user_reject",
        Decider::UserLeft => "user_abort",
    }
}

/// `None` for a call that went well.
pub(super) fn error_type(outcome: ToolOutcome) -> Option<String> {
    (outcome != ToolOutcome::Ok).then(|| wire_name(outcome))
}

pub(super) fn wire_name(variant: impl Serialize) -> String {
    json!(variant).as_str().unwrap_or_default().to_owned()
}

pub(super) fn whole(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

pub(super) fn time(ms: TimeMs) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(ms.max(0) as u64)
}

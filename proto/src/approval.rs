//! Whatever waits for a person: a permission, a question or a plan.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{AgentRef, ApprovalId, CallId, Confinement, Rule, SessionId, TimeMs, ToolDetail};

/// A call that waits. Any client may answer, the first answer wins, and no timeout answers.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Approval {
    pub approval_id: ApprovalId,
    pub session_id: SessionId,
    pub requested_at_ms: TimeMs,
    #[serde(flatten)]
    pub request: ApprovalRequest,
}

/// What is being asked.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ApprovalRequest {
    /// Present when an agent asks. The request then appears in its root's stream too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<AgentRef>,
    pub call_id: CallId,
    pub tool_name: String,
    /// The call's whole input.
    pub input: Value,
    /// The call on one line, possibly cut short. Show `input` or `preview` before asking.
    pub summary: String,
    /// Why it asks.
    pub reason: String,
    /// The rules that make it ask, if any do.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<Rule>,
    /// What would hold the command back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub confinement: Option<Confinement>,
    /// Rules that together would allow it from now on. With none, offer only to allow it once.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub suggestions: Vec<String>,
    /// Present when the model asks to carry out this plan, which is Markdown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plan: Option<String>,
    /// Present when a command that runs in the sandbox asks for this `host:port`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// Present when an MCP server asks, during the call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub elicitation: Option<Box<crate::Elicitation>>,
    /// What would change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preview: Option<ToolDetail>,
    /// Present when the model asks for answers and not for a permission.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub questions: Vec<Question>,
}

impl ApprovalRequest {
    /// Whether it is a server's question whose call can be taken up again after a restart.
    pub fn outlives_its_call(&self) -> bool {
        self.elicitation.as_ref().is_some_and(|asked| !asked.continuation.is_null())
    }

    /// `given` has a value for each question, in order.
    pub fn answers<'a>(&self, given: impl Iterator<Item = &'a Value>) -> Answers {
        fn text(value: &Value) -> String {
            match value {
                Value::Null => String::new(),
                Value::String(text) => text.clone(),
                Value::Array(choices) => choices.iter().map(text).collect::<Vec<_>>().join(", "),
                other => other.to_string(),
            }
        }
        self.questions.iter().map(|it| it.question.clone()).zip(given.map(text)).collect()
    }

    /// For a client that has shown the elicitation's `schema`, and got `content` for it.
    pub fn form_answers(&self, content: &Value) -> Answers {
        let fields =
            self.elicitation.iter().filter_map(|form| form.schema["properties"].as_object());
        self.answers(fields.flatten().map(|(name, _)| &content[name]))
    }
}

/// A question from the model. The user may always answer in their own words.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Question {
    pub question: String,
    /// A word or two that names the topic.
    #[serde(default)]
    pub header: String,
    #[serde(default)]
    pub options: Vec<QuestionOption>,
    #[serde(default)]
    pub multi_select: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct QuestionOption {
    pub label: String,
    #[serde(default)]
    pub description: String,
}

/// Each question's text, mapped to its answer. Several choices are joined with `, `.
pub type Answers = BTreeMap<String, String>;

/// A client's answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Allow,
    Deny,
}

/// How an approval stopped waiting.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Resolution {
    Allow,
    Deny,
    /// Its turn ended first.
    Cancelled,
}

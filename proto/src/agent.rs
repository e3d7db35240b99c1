//! Agents: the sessions that another session starts, and the definitions that they run by.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::params::{params, responses};
use crate::{Session, SessionId};

/// A session's place in a tree of agents.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Agent {
    /// What the others call it. It is also its `taskId` in its parent.
    pub name: String,
    /// The name of its definition.
    pub agent_type: String,
    pub kind: AgentKind,
    pub parent_id: SessionId,
    /// The session at the top, which a user started.
    pub root_id: SessionId,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub color: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AgentKind {
    /// It starts with its parent's conversation.
    Fork,
    /// It stays when its turn ends, and waits for messages.
    Teammate,
    /// The run of a workflow. It follows a script, and asks no model.
    Workflow,
    /// A workflow's script started it, and gets its report.
    Step,
    /// It starts afresh, and closes once it has reported.
    #[serde(other)]
    Subagent,
}

/// Names an agent, in its root's stream.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AgentRef {
    pub session_id: SessionId,
    pub name: String,
}

/// From one agent or session to another. It is never the user's word.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AgentMessage {
    pub from: String,
    pub to: String,
    pub kind: MessageKind,
    pub text: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MessageKind {
    ShutdownRequest,
    ShutdownAccepted,
    ShutdownRefused,
    /// A teammate's plan, for its lead.
    Plan,
    PlanApproved,
    PlanRejected,
    #[serde(other)]
    Text,
}

/// Where a definition is from. A later one replaces an earlier one of the same name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AgentSource {
    BuiltIn,
    Plugin,
    User,
    Project,
    /// The `agents` parameter.
    Flag,
    Managed,
}

params! {
    pub struct TreeParams {
        /// The root, or any agent under it.
        pub session_id: SessionId,
        /// The `nextCursor` of the page before.
        pub cursor: Option<String>,
        pub limit: Option<u32>,
    }
}

responses! {
    pub struct TreeResponse {
        /// Its `usage` includes that of all its agents.
        pub root: Session,
        /// In the order of their starts, so each comes after its parent.
        pub agents: Vec<Session>,
        pub next_cursor: Option<String>,
    }

    pub struct AgentTypesResponse {
        pub agent_types: Vec<AgentType>,
        /// What was left out, and why.
        pub problems: Vec<String>,
    }

    pub struct AgentType {
        pub name: String,
        pub description: String,
        pub source: AgentSource,
        pub path: Option<PathBuf>,
        /// Null is its parent's.
        pub model: Option<String>,
        /// Null is all of its parent's.
        pub tools: Option<Vec<String>>,
    }
}

//! Decisions on calls, and the settings that they come from.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum PermissionMode {
    /// Reading in the project is free, and the rest asks.
    #[default]
    #[serde(alias = "manual")]
    Default,
    /// Editing files in the project is free too.
    AcceptEdits,
    /// Nothing may be changed until the user has approved a plan.
    Plan,
    /// A model judges what the rules leave open.
    Auto,
    /// Whatever would ask is denied.
    DontAsk,
    /// Everything is free that no rule or protected path holds back.
    BypassPermissions,
}

impl PermissionMode {
    /// Whether less runs without a person in this mode.
    pub fn is_narrower_than(self, other: Self) -> bool {
        let width = |mode| match mode {
            Self::Plan => 0,
            Self::DontAsk => 1,
            Self::Default => 2,
            Self::AcceptEdits => 3,
            Self::Auto => 4,
            Self::BypassPermissions => 5,
        };
        width(self) < width(other)
    }
}

/// A decision on one call, and why.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Ruling {
    pub verdict: Verdict,
    /// In words for the user. It completes "… because".
    pub reason: String,
    /// Those that decided it. A command may need one for each of its parts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<Rule>,
    /// What holds the command back when it runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub confinement: Option<Confinement>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Allow,
    Ask,
    Deny,
    /// Left to auto mode's judge.
    Judge,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Confinement {
    /// It can neither write nor use the network.
    ReadOnly,
    Sandbox,
}

/// A rule as it was written, such as `Bash(git push *)`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Rule {
    pub text: String,
    #[serde(flatten)]
    pub origin: Origin,
}

/// Where a rule or a setting was written.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Origin {
    pub layer: Layer,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<PathBuf>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
}

/// From the weakest to the strongest.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Layer {
    /// `~/.claude/settings.json`.
    User,
    /// `.claude/settings.json`.
    Project,
    /// `.claude/settings.local.json`.
    Local,
    /// The `settings` parameter.
    Flag,
    /// The session's own tool lists, and rules that were remembered for it.
    Session,
    /// The tool lists of one prompt.
    Prompt,
    /// An administrator's policy.
    Managed,
}

/// One value in one settings file. Each item of a list stands alone.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Setting {
    /// With dots, such as `permissions.deny`.
    pub key: String,
    /// A value that looks secret is masked.
    pub value: Value,
    #[serde(default, rename = "isItem", skip_serializing_if = "std::ops::Not::not")]
    pub is_item: bool,
    pub status: SettingStatus,
    #[serde(flatten)]
    pub origin: Origin,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SettingStatus {
    InForce,
    /// A stronger layer sets it too.
    Overridden,
    /// It waits for its directory to be trusted.
    Untrusted,
    /// Managed policy allows only its own values here.
    Locked,
    /// Its value can't be used. The problems say why.
    Invalid,
    /// This version has no use for it.
    #[serde(other)]
    Unused,
}

/// Rules to allow from now on.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Remember {
    pub rules: Vec<String>,
    /// `session`, `local`, `project` or `user`.
    pub scope: Layer,
}

impl Ruling {
    pub fn new(verdict: Verdict, reason: impl Into<String>) -> Self {
        Self { verdict, reason: reason.into(), rules: Vec::new(), confinement: None }
    }
}

impl Origin {
    /// For a layer that has no file.
    pub fn of(layer: Layer) -> Self {
        Self { layer, file: None, line: None }
    }
}

impl std::fmt::Display for Origin {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(formatter, "{}:{line}", file.display()),
            (Some(file), None) => write!(formatter, "{}", file.display()),
            (None, _) => formatter.write_str(match self.layer {
                Layer::Prompt => "this prompt's flags",
                Layer::Session => "this session's rules",
                _ => "--settings",
            }),
        }
    }
}

//! The instruction files and output styles that a session has.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct InstructionsResponse {
    /// In the order that the model gets them. Subdirectories are not searched.
    pub files: Vec<InstructionFile>,
    /// What was left out, and why.
    pub problems: Vec<String>,
    pub output_styles: Vec<OutputStyle>,
    /// The name of the one that the settings put in force. A session that has begun takes up a
    /// change with its next epoch.
    pub output_style: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct InstructionFile {
    pub path: PathBuf,
    pub kind: InstructionKind,
    /// Of the text that the model gets.
    pub bytes: u64,
    pub loaded: Loaded,
    /// The patterns of a rule that is only for some files.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub paths: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub imported_by: Option<PathBuf>,
}

/// Whose instructions they are. An import goes by its importer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum InstructionKind {
    Managed,
    User,
    /// From the session's directory, or one above or below it.
    Project,
    /// `CLAUDE.local.md`.
    Local,
    /// From an additional directory.
    Added,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Loaded {
    AtStart,
    /// When a file that it is for is first read, written or mentioned.
    OnTouch,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OutputStyle {
    pub name: String,
    pub description: String,
    /// A built-in style has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<PathBuf>,
    pub keeps_coding_instructions: bool,
}

//! The table of built-in tools. Their descriptions and schemas are files in `config/tools`.

use std::sync::Arc;

use serde_json::Value;

use crate::arguments::Arguments;
use crate::{
    Call, Nature, Tool, ToolContext, ToolError, ToolSpec, ask_user, bash, files, search, task_stop,
};

macro_rules! spec {
    ($name:literal, $result_cap:expr) => {
        ToolSpec {
            name: $name.to_owned(),
            description: include_str!(concat!("../config/tools/", $name, ".md")).trim().to_owned(),
            // A test parses every schema, so the default is never used.
            input_schema: serde_json::from_str(include_str!(concat!(
                "../config/tools/",
                $name,
                ".json"
            )))
            .unwrap_or_default(),
            result_cap: $result_cap,
            failure_cancels_siblings: false,
        }
    };
}

/// Every built-in tool, sorted by name.
pub fn built_in() -> Vec<Arc<dyn Tool>> {
    let bash = ToolSpec { failure_cancels_siblings: true, ..spec!("Bash", Some(30_000)) };
    vec![
        tool(spec!("AskUserQuestion", Some(30_000)), ask_user::prepare),
        tool(bash, bash::prepare),
        tool(spec!("Edit", None), files::edit::prepare),
        tool(spec!("Glob", None), search::glob::prepare),
        tool(spec!("Grep", None), search::grep::prepare),
        tool(spec!("Read", None), files::read::prepare),
        tool(spec!("TaskStop", None), task_stop::prepare),
        tool(spec!("Write", None), files::write::prepare),
    ]
}

/// The nature of a call that only looks.
pub(crate) const LOOKING: Nature =
    Nature { read_only: true, parallel_safe: true, destructive: false };

/// Runs a call's file work away from the runtime's threads.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ToolError> + Send + 'static,
) -> Result<T, ToolError> {
    let result = tokio::task::spawn_blocking(work).await;
    result.map_err(|error| ToolError::Failed(format!("The tool failed unexpectedly: {error}.")))?
}

type Prepare = fn(&Arguments, ToolContext) -> Result<Box<dyn Call>, ToolError>;

struct BuiltIn {
    spec: ToolSpec,
    prepare: Prepare,
}

impl Tool for BuiltIn {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn prepare(&self, input: &Value, context: ToolContext) -> Result<Box<dyn Call>, ToolError> {
        (self.prepare)(&Arguments::new(&self.spec, input)?, context)
    }
}

fn tool(spec: ToolSpec, prepare: Prepare) -> Arc<dyn Tool> {
    Arc::new(BuiltIn { spec, prepare })
}

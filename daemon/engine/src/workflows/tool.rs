//! The Workflow tool: finds a script, shows it, and has the actor start a run.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use clauded_policy::Access;
use clauded_proto::{SessionId, ToolDetail, WorkflowPlan, WorkflowScript, WorkflowState, one_line};
use clauded_settings::{read_text, workflow_name};
use clauded_tools::{Arguments, Call, Control, ToolContext, ToolError, ToolOutput};
use serde_json::Value;

use super::script;
use crate::agents::tool::{Assignment, Order, Part};
use crate::log::record::Setup;
use crate::own_tools::Prepared;
use crate::permissions::Permissions;
use crate::{Engine, EngineError, blocking};

pub(crate) const NAME: &str = "Workflow";
/// Among a call's answers: the script that a person saw, which a file may no longer hold.
pub(crate) const SHOWN_SCRIPT: &str = "script";
const ARGS_BYTES: usize = 1 << 20;
const NAME_CHARS: usize = 100;

pub(crate) enum Source {
    Text(String),
    /// With its links resolved. The session may read it.
    File(PathBuf),
    Saved(String, Box<Setup>, Arc<Permissions>),
}

struct StartWorkflow {
    engine: Arc<Engine>,
    context: ToolContext,
    source: Source,
    args: Option<Value>,
    resumes: Option<String>,
}

/// Only the actor knows which files and workflows the session has, so it finds the source.
pub(crate) fn prepare(
    arguments: &Arguments,
    source: Source,
    context: ToolContext,
    engine: Arc<Engine>,
) -> Prepared {
    let args = arguments.value("args").cloned();
    if args.as_ref().is_some_and(|args| args.to_string().len() > ARGS_BYTES) {
        return Err(arguments.expected("args", "at most 1 MiB; have an agent read a file"));
    }
    let resumes = arguments.optional_string("resumeFromRunId")?.map(str::to_owned);
    Ok(Box::new(StartWorkflow { engine, context, source, args, resumes }))
}

/// For a call that is only checked against the rules.
pub(crate) fn prepare_unplaced(
    arguments: &Arguments,
    context: ToolContext,
    engine: Arc<Engine>,
) -> Prepared {
    let text = arguments.optional_string("script")?.unwrap_or_default().to_owned();
    prepare(arguments, Source::Text(text), context, engine)
}

#[async_trait]
impl Call for StartWorkflow {
    fn access(&self) -> Access {
        let name = match &self.source {
            Source::Saved(name, ..) => Some(name.clone()),
            _ => None,
        };
        Access::Workflow(name)
    }

    fn summary(&self) -> String {
        match &self.source {
            Source::Text(text) => workflow_name(text).unwrap_or_default(),
            Source::File(path) => path.display().to_string(),
            Source::Saved(name, ..) => name.clone(),
        }
    }

    async fn preview(&self) -> Result<Option<ToolDetail>, ToolError> {
        self.earlier_run().await?;
        Ok(Some(ToolDetail::Workflow(self.script(None).await?)))
    }

    async fn run(self: Box<Self>, control: Control) -> Result<ToolOutput, ToolError> {
        let script = self.script(control.answers.get(SHOWN_SCRIPT).cloned()).await?;
        let (description, resumes) = (script.description.clone(), self.earlier_run().await?);
        let max_steps = self.engine.config.workflows.max_agents.get().into();
        let plan = WorkflowPlan { script, args: self.args, max_steps, resumes };
        let assignment = Assignment {
            prompt: description.clone(),
            description,
            part: Some(Part::Workflow(Box::new(plan))),
            ..Assignment::default()
        };
        self.engine.carry_out(&self.context, Order::Start(Box::new(assignment)), &control).await
    }
}

impl StartWorkflow {
    async fn script(&self, shown: Option<String>) -> Result<WorkflowScript, ToolError> {
        let text = match (shown, &self.source) {
            (Some(text), _) => Ok(text),
            (None, Source::Text(text)) => Ok(text.clone()),
            (None, Source::File(path)) => {
                let path = path.clone();
                let text = blocking(move || read_text(&path)).await.map_err(EngineError::from)?;
                text.ok_or_else(|| "there is no such file".to_owned())
            }
            (None, Source::Saved(name, setup, permissions)) => {
                self.engine.saved_workflow(name, setup, permissions, true).await
            }
        };
        let read = async { script::read(text?, &self.engine.config.workflows).await };
        read.await.map_err(|cause| ToolError::Failed(format!("The workflow can't start: {cause}.")))
    }

    async fn earlier_run(&self) -> Result<Option<SessionId>, ToolError> {
        let Some(name) = &self.resumes else { return Ok(None) };
        let run = self.engine.run_called(&self.context.session_id, name).await?;
        match run.workflow.map(|progress| progress.state) {
            Some(WorkflowState::Running | WorkflowState::Paused) => {
                Err(ToolError::Failed(format!(
                    "{} has not ended. Stop it with TaskStop first.",
                    one_line(name, NAME_CHARS)
                )))
            }
            _ => Ok(Some(run.session_id)),
        }
    }
}

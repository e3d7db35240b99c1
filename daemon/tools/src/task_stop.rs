//! The TaskStop tool: ends one of the session's background tasks.

use async_trait::async_trait;
use clauded_policy::Access;
use clauded_proto::TaskId;

use crate::arguments::Arguments;
use crate::{Call, Control, TaskHandle, ToolContext, ToolError, ToolOutput};

pub(crate) fn prepare(
    arguments: &Arguments,
    mut context: ToolContext,
) -> Result<Box<dyn Call>, ToolError> {
    let is_former = arguments.value("task_id").is_none() && arguments.value("shell_id").is_some();
    let name = if is_former { "shell_id" } else { "task_id" };
    let task_id = TaskId::from(arguments.non_empty_string(name)?);
    let ended = || ToolError::Failed("No running task has that id.".into());
    let task = context.tasks.remove(&task_id).ok_or_else(ended)?;
    Ok(Box::new(TaskStop { task_id, task }))
}

struct TaskStop {
    task_id: TaskId,
    task: TaskHandle,
}

#[async_trait]
impl Call for TaskStop {
    fn access(&self) -> Access {
        Access::Session
    }

    fn summary(&self) -> String {
        self.task_id.to_string()
    }

    async fn run(self: Box<Self>, control: Control) -> Result<ToolOutput, ToolError> {
        let Self { task_id, task } = *self;
        task.stop.cancel();
        let text = tokio::select! {
            biased;
            () = task.ended.cancelled() => format!("Task {task_id} has ended."),
            () = control.cancel.cancelled() => format!("Task {task_id} was told to stop."),
        };
        Ok(ToolOutput { text, ..ToolOutput::default() })
    }
}

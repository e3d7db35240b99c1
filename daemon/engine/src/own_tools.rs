//! The table of the tools that need the engine.

use std::sync::{Arc, Weak};

use clauded_tools::{Arguments, Call, Tool, ToolContext, ToolError, ToolSpec, tool_spec};
use serde_json::Value;

use crate::agents::{messaging, tool as agent_tool};
use crate::schedules::{remote_trigger, tools as scheduling};
use crate::web::{fetch, search};
use crate::{Engine, EngineError, memory, plan, sleep, transcript_tool};

pub(crate) type Prepared = Result<Box<dyn Call>, ToolError>;
type Prepare = fn(&Arguments, ToolContext, Arc<Engine>) -> Prepared;

struct OwnTool {
    spec: ToolSpec,
    prepare: Prepare,
    engine: Weak<Engine>,
}

/// Sorted by name, so that every session lists them alike.
pub(crate) fn with_own_tools(
    mut tools: Vec<Arc<dyn Tool>>,
    engine: &Weak<Engine>,
) -> Vec<Arc<dyn Tool>> {
    let mut add = |spec, prepare: Prepare| {
        tools.push(Arc::new(OwnTool { spec, prepare, engine: Weak::clone(engine) }));
    };
    add(tool_spec!("Agent").capped(50_000), agent_tool::prepare_agent);
    add(tool_spec!("CronCreate").deferred().hinted("remind timer"), scheduling::prepare_create);
    add(tool_spec!("CronDelete").deferred(), scheduling::prepare_delete);
    add(tool_spec!("CronList").deferred().capped(30_000), scheduling::prepare_list);
    add(tool_spec!("EnterPlanMode").deferred(), plan::prepare_enter);
    add(tool_spec!("EnterWorktree").deferred(), crate::worktrees::prepare_enter);
    add(tool_spec!("ExitWorktree").deferred(), crate::worktrees::prepare_exit);
    add(tool_spec!("ExitPlanMode"), plan::prepare_exit);
    add(tool_spec!("LSP").capped(crate::lsp::RESULT_CHARS).deferred(), crate::lsp::prepare);
    add(ToolSpec { failure_cancels_siblings: true, ..tool_spec!("Memory") }, memory::prepare);
    add(tool_spec!("RemoteTrigger").deferred().capped(30_000), remote_trigger::prepare);
    add(tool_spec!("ScheduleWakeup").deferred(), scheduling::prepare_wakeup);
    add(tool_spec!("subscribe_pr_activity").deferred(), scheduling::prepare_subscribe);
    add(tool_spec!("SendMessage").deferred(), messaging::prepare);
    add(tool_spec!("TeamCreate").deferred(), agent_tool::prepare_team_create);
    add(tool_spec!("TeamDelete").deferred(), agent_tool::prepare_team_delete);
    add(tool_spec!("ToolSearch"), crate::tool_search::prepare);
    add(tool_spec!("Sleep").deferred(), sleep::prepare);
    add(tool_spec!("Skill"), crate::skills::tool::prepare);
    add(tool_spec!("TaskCreate").deferred(), crate::checklists::prepare_create);
    add(tool_spec!("TaskGet").deferred(), crate::checklists::prepare_get);
    add(tool_spec!("TaskList").deferred().capped(30_000), crate::checklists::prepare_list);
    add(tool_spec!("TaskUpdate").deferred(), crate::checklists::prepare_update);
    add(tool_spec!("TodoWrite").deferred(), crate::checklists::prepare_todos);
    add(tool_spec!("Transcript").capped(transcript_tool::RESULT_CHARS), transcript_tool::prepare);
    add(tool_spec!("WebFetch").capped(fetch::RESULT_CHARS).deferred(), fetch::prepare);
    add(tool_spec!("WebSearch").capped(search::RESULT_CHARS).deferred(), search::prepare);
    add(tool_spec!("Workflow").deferred(), crate::workflows::tool::prepare_unplaced);
    tools.sort_by(|a, b| a.spec().name.cmp(&b.spec().name));
    tools
}

impl Tool for OwnTool {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn prepare(&self, input: &Value, context: ToolContext) -> Prepared {
        let engine = self.engine.upgrade().ok_or_else(EngineError::stopping)?;
        (self.prepare)(&Arguments::new(&self.spec, input)?, context, engine)
    }
}

impl From<EngineError> for ToolError {
    fn from(error: EngineError) -> Self {
        Self::Failed(error.to_string())
    }
}

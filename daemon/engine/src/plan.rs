//! The tools that enter and leave plan mode. The actor changes the mode when it lets one start.

use std::sync::Arc;

use async_trait::async_trait;
use clauded_policy::Access;
use clauded_proto::one_line;
use clauded_tools::{Call, Control, Tool, ToolContext, ToolError, ToolOutput, ToolSpec};
use serde_json::{Value, json};

/// Where the user's edited plan is among a call's answers.
pub(crate) const EDITED_PLAN: &str = "plan";

struct PlanTool(ToolSpec);

enum PlanCall {
    Enter,
    Exit(String),
}

pub(crate) fn tools() -> [Arc<dyn Tool>; 2] {
    let plan =
        json!({ "plan": { "type": "string", "description": "The whole plan, in Markdown." } });
    [
        ("EnterPlanMode", include_str!("../config/tools/EnterPlanMode.md"), json!({}), json!([])),
        ("ExitPlanMode", include_str!("../config/tools/ExitPlanMode.md"), plan, json!(["plan"])),
    ]
    .map(|(name, description, properties, required)| -> Arc<dyn Tool> {
        Arc::new(PlanTool(ToolSpec {
            name: name.to_owned(),
            description: description.trim_end().to_owned(),
            input_schema: json!({ "type": "object", "properties": properties, "required": required }),
            result_cap: None,
            failure_cancels_siblings: false,
        }))
    })
}

impl Tool for PlanTool {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    fn prepare(&self, input: &Value, _: ToolContext) -> Result<Box<dyn Call>, ToolError> {
        if self.0.name == "EnterPlanMode" {
            return Ok(Box::new(PlanCall::Enter));
        }
        let plan = input["plan"].as_str().filter(|plan| !plan.trim().is_empty());
        let plan = plan.ok_or_else(|| {
            ToolError::InvalidInput("`plan` must hold the whole plan as text.".into())
        })?;
        Ok(Box::new(PlanCall::Exit(plan.to_owned())))
    }
}

#[async_trait]
impl Call for PlanCall {
    fn access(&self) -> Access {
        match self {
            Self::Enter => Access::EnterPlan,
            Self::Exit(plan) => Access::ExitPlan(plan.clone()),
        }
    }

    fn summary(&self) -> String {
        match self {
            Self::Enter => String::new(),
            Self::Exit(plan) => {
                one_line(plan.trim().lines().next().unwrap_or_default().trim_start_matches('#'), 80)
            }
        }
    }

    async fn run(self: Box<Self>, control: Control) -> Result<ToolOutput, ToolError> {
        let text = match (*self, control.answers.get(EDITED_PLAN)) {
            (Self::Enter, _) => "You are now in plan mode.".to_owned(),
            (Self::Exit(plan), Some(edited)) if *edited != plan => {
                format!(
                    "The user edited the plan and approved this version. Carry it out, and not your own.\n\n{edited}"
                )
            }
            (Self::Exit(plan), _) => format!("The user approved the plan. Carry it out.\n\n{plan}"),
        };
        Ok(ToolOutput { text, ..ToolOutput::default() })
    }
}

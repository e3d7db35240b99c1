//! `claudectl goal`: shows, sets or withdraws a session's goal.

use clauded_proto::{ApiClient, GoalParams, PromptParams, SessionParams};

use crate::args::GoalFlags;
use crate::error::Result;
use crate::{output, sessions};

pub(super) async fn run(flags: GoalFlags) -> Result<()> {
    let (connection, session) = sessions::reach(&flags.id).await?;
    let session_id = session.session_id.clone();
    if let Some(condition) = flags.condition {
        let GoalFlags { check: command, max_rounds, max_budget_usd, .. } = flags;
        let goal = Some(GoalParams { command, max_rounds, max_budget_usd });
        let prompt = sessions::prompt_params(session_id, condition);
        connection.session_prompt(PromptParams { goal, verbatim: true, ..prompt }).await?;
        Ok(())
    } else if flags.clear {
        connection.goal_clear(SessionParams { session_id }).await?;
        Ok(())
    } else if flags.json {
        output::json(&session.goal)
    } else {
        output::line(session.goal_report())
    }
}

//! The tools that start and end agents. Each only hands an order to its session's actor, which
//! carries it out in one commit.

use std::sync::Arc;

use async_trait::async_trait;
use clauded_policy::Access;
use clauded_proto::{Effort, SessionId, WorkflowPlan, one_line};
use clauded_tools::{Arguments, Call, Control, Nature, ToolContext, ToolError, ToolOutput};

use super::messaging::check_name;
use crate::actor::Command;
use crate::own_tools::Prepared;
use crate::structured::OutputSchema;
use crate::{Engine, EngineError, notes};

const DESCRIPTION_CHARS: usize = 80;
const PURPOSE_CHARS: usize = 500;

#[derive(Clone)]
pub(crate) enum Order {
    Start(Box<Assignment>),
    /// The call gets the agent's report.
    Stop(SessionId),
    FormTeam {
        name: String,
        purpose: Option<String>,
    },
    EndTeam,
}

#[derive(Clone, Default)]
pub(crate) struct Assignment {
    pub(crate) description: String,
    pub(crate) prompt: String,
    /// With none, the session forks where it can.
    pub(crate) agent_type: Option<String>,
    pub(crate) model: Option<String>,
    pub(crate) effort: Option<Effort>,
    pub(crate) part: Option<Part>,
    pub(crate) is_background: Option<bool>,
    pub(crate) is_isolated: bool,
    pub(crate) name: Option<String>,
    pub(crate) team: Option<String>,
    pub(crate) must_plan: bool,
    /// Its report is then a JSON value that fits this, or else a failure.
    pub(crate) output_schema: Option<OutputSchema>,
}

/// What an agent is to a workflow.
#[derive(Clone)]
pub(crate) enum Part {
    Workflow(Box<WorkflowPlan>),
    Step,
}

struct OrderCall {
    engine: Arc<Engine>,
    context: ToolContext,
    order: Order,
    summary: String,
}

pub(crate) fn prepare_agent(
    arguments: &Arguments,
    context: ToolContext,
    engine: Arc<Engine>,
) -> Prepared {
    let text = |name| {
        Ok::<_, ToolError>(arguments.optional_string(name)?.map(|text| text.trim().to_owned()))
    };
    let is = |name, word: &str| match text(name)?.as_deref() {
        None | Some("default" | "none") => Ok(false),
        Some(given) if given == word => Ok(true),
        Some(_) => Err(arguments.expected(name, &format!("`{word}`, or left out"))),
    };
    let prompt = arguments.string("prompt").ok().filter(|prompt| !prompt.trim().is_empty());
    let prompt = prompt.ok_or_else(|| arguments.expected("prompt", "the agent's task"))?.to_owned();
    let name = text("name")?;
    name.as_deref().map(check_name).transpose().map_err(|what| arguments.expected("name", what))?;
    let in_background = arguments.value("run_in_background");
    let effort = text("effort")?.map(|level| serde_json::from_value(level.into())).transpose();
    let effort =
        effort.map_err(|_| arguments.expected("effort", "low, medium, high, xhigh or max"))?;
    let assignment = Assignment {
        effort,
        description: one_line(text("description")?.as_ref().unwrap_or(&prompt), DESCRIPTION_CHARS),
        prompt,
        agent_type: text("subagent_type")?,
        model: text("model")?.filter(|model| model != "inherit"),
        part: None,
        is_background: in_background
            .map(|_| arguments.flag("run_in_background", false))
            .transpose()?,
        is_isolated: is("isolation", "worktree")?,
        name,
        team: text("team_name")?.map(|team| one_line(&team, DESCRIPTION_CHARS)),
        must_plan: match text("mode")?.as_deref() {
            // The root's mode binds an agent, whichever of these the model would like.
            Some("acceptEdits" | "auto" | "bypassPermissions" | "dontAsk") => false,
            _ => is("mode", "plan")?,
        },
        output_schema: arguments
            .value("output_schema")
            .cloned()
            .map(OutputSchema::checked)
            .transpose()?,
    };
    let who = assignment.name.as_ref().or(assignment.agent_type.as_ref());
    let summary = who.map(|who| format!("{who}: ")).unwrap_or_default() + &assignment.description;
    Ok(order(engine, context, Order::Start(Box::new(assignment)), summary))
}

pub(crate) fn prepare_team_create(
    arguments: &Arguments,
    context: ToolContext,
    engine: Arc<Engine>,
) -> Prepared {
    let name = one_line(arguments.non_empty_string("team_name")?, DESCRIPTION_CHARS);
    let purpose =
        arguments.optional_string("description")?.map(|text| one_line(text, PURPOSE_CHARS));
    Ok(order(engine, context, Order::FormTeam { name: name.clone(), purpose }, name))
}

pub(crate) fn prepare_team_delete(
    _: &Arguments,
    context: ToolContext,
    engine: Arc<Engine>,
) -> Prepared {
    Ok(order(engine, context, Order::EndTeam, String::new()))
}

pub(crate) fn order(
    engine: Arc<Engine>,
    context: ToolContext,
    order: Order,
    summary: String,
) -> Box<dyn Call> {
    Box::new(OrderCall { engine, context, order, summary })
}

impl Engine {
    /// For a running call. Unless this fails, the actor gives that call its result, now or when the
    /// agent reports, and ignores what is returned here.
    pub(crate) async fn carry_out(
        self: &Arc<Self>,
        context: &ToolContext,
        order: Order,
        control: &Control,
    ) -> Result<ToolOutput, ToolError> {
        let call_id = context.call_id.clone();
        let outcome = self.ask(&context.session_id, |reply| Command::Order(call_id, order, reply));
        // A session that closes takes no commands while it waits for its calls.
        let outcome = control.cancel.run_until_cancelled(outcome).await;
        let outcome = outcome.unwrap_or_else(|| Err(EngineError::invalid(notes::NOT_RUN)));
        if outcome.is_err() && self.stopping.is_cancelled() {
            // A call that the daemon's stop cancels runs again at its next start.
            control.cancel.cancelled().await;
        }
        outcome?;
        Ok(ToolOutput::default())
    }
}

#[async_trait]
impl Call for OrderCall {
    fn access(&self) -> Access {
        if matches!(self.order, Order::Start(_)) { Access::Agent } else { Access::Session }
    }

    fn summary(&self) -> String {
        self.summary.clone()
    }

    fn nature(&self) -> Nature {
        let parallel_safe = matches!(self.order, Order::Start(_) | Order::Stop(_));
        Nature { parallel_safe, ..Nature::default() }
    }

    async fn run(self: Box<Self>, control: Control) -> Result<ToolOutput, ToolError> {
        self.engine.carry_out(&self.context, self.order, &control).await
    }
}

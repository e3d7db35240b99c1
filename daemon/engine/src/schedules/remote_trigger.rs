//! The RemoteTrigger tool: the routines of the session's directory. The model can set none to work
//! that has more permissions than its own session.

use std::sync::Arc;

use clauded_proto::{
    Author, ErrorCode, Run, ScheduleKind, ScheduleRunParams, ScheduleUpdateParams, When, one_line,
};
use clauded_store::ScheduleFilter;
use clauded_tools::{Arguments, ToolContext, ToolError};
use serde::Deserialize;

use super::template::Maker;
use super::tools::{Scheduling, Wish, added, checked_cron, listing};
use super::{entries, wording};
use crate::own_tools::Prepared;
use crate::{Engine, EngineError, wire_name};

const LISTED_RUNS: usize = 20;

pub(super) enum Action {
    List,
    Get(String),
    Create { name: Option<String>, prompt: String, when: Option<When> },
    Update(ScheduleUpdateParams),
    Run { routine: String, payload: Option<String> },
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Body {
    name: Option<String>,
    prompt: Option<String>,
    #[serde(alias = "cron_expression")]
    cron: Option<String>,
    enabled: Option<bool>,
    payload: Option<String>,
}

pub(crate) fn prepare(input: &Arguments, context: ToolContext, engine: Arc<Engine>) -> Prepared {
    let body = input.value("body").map(Body::deserialize).transpose();
    let invalid =
        |cause: &str| ToolError::InvalidInput(format!("`body`: {}.", one_line(cause, 300)));
    let Body { name, prompt, cron, enabled, payload } =
        body.map_err(|error| invalid(&error.to_string()))?.unwrap_or_default();
    let when = cron.map(|cron| checked_cron(&cron, &context, &engine)).transpose()?;
    let routine = || input.non_empty_string("trigger_id").map(|name| one_line(name, 80));
    let action = match input.string("action")? {
        "list" => Action::List,
        "get" | "list_runs" => Action::Get(routine()?),
        "create" if payload.is_none() && enabled != Some(false) => Action::Create {
            name,
            prompt: prompt.ok_or_else(|| invalid("it needs a prompt"))?,
            when,
        },
        "update" if name.is_none() && payload.is_none() => {
            let (schedule, paused) = (routine()?, enabled.map(|enabled| !enabled));
            Action::Update(ScheduleUpdateParams {
                schedule,
                paused,
                prompt,
                when,
                ..Default::default()
            })
        }
        "run" if name.is_none() && prompt.is_none() && when.is_none() && enabled.is_none() => {
            Action::Run { routine: routine()?, payload }
        }
        "create" | "update" | "run" => {
            return Err(invalid(
                "create takes name, prompt and cron; update takes prompt, cron and enabled; run \
                 takes payload",
            ));
        }
        _ => return Err(input.expected("action", "list, get, list_runs, create, update or run")),
    };
    Ok(Box::new(Scheduling { engine, context, wish: Wish::Routine(action) }))
}

impl Action {
    pub(super) fn only_reads(&self) -> bool {
        matches!(self, Self::List | Self::Get(_))
    }

    pub(super) fn summary(&self) -> String {
        match self {
            Self::List => "list".into(),
            Self::Get(routine) => format!("get {routine}"),
            Self::Create { prompt, when: Some(when), .. } => format!("create, {when}: {prompt}"),
            Self::Create { prompt, .. } => format!("create: {prompt}"),
            Self::Update(params) => format!("update {}", params.schedule),
            Self::Run { routine, .. } => format!("run {routine}"),
        }
    }
}

impl Engine {
    pub(super) async fn act_on_routine(
        self: &Arc<Self>,
        maker: Maker,
        seed: &str,
        action: Action,
    ) -> Result<String, EngineError> {
        let routines = entries(&self.store, ScheduleFilter::In(&maker.template.cwd)).await?;
        let find = |name: &str| {
            let found = routines.iter().find(|it| it.is_called(name));
            found.ok_or_else(|| EngineError::invalid(format!("there is no routine `{name}` here")))
        };
        if let Action::Run { routine, .. }
        | Action::Update(ScheduleUpdateParams { schedule: routine, .. }) = &action
        {
            maker.check_is_on()?;
            let entry = find(routine)?;
            let is_covered =
                self.template(entry.id()).await?.is_some_and(|it| maker.template.covers(&it));
            let resumes = matches!(&action, Action::Update(params) if params.paused == Some(false) || params.when.is_some())
                || matches!(action, Action::Run { .. });
            let obstacle = match () {
                () if !is_covered => Some("may have permissions that this session lacks"),
                // Its limits would mean nothing otherwise.
                () if resumes && !entry.is_active() && !entry.is_paused_by_model() => {
                    Some("is not active")
                }
                () => None,
            };
            if let Some(obstacle) = obstacle {
                let message = format!(
                    "the routine {routine} {obstacle}, so only the user can run or change it, with \
                     `claudectl schedule`"
                );
                return Err(EngineError::new(ErrorCode::Forbidden, message));
            }
        }
        match action {
            Action::List => Ok(listing(&routines, "This directory has no routines.")),
            Action::Get(routine) => {
                let about = find(&routine)?.view();
                let runs = self.stored_runs(&about.schedule_id, false).await?;
                let runs = runs.iter().take(LISTED_RUNS).map(|run| {
                    let Run { number, cause, status, queued_at_ms, summary, .. } = &run.about;
                    let (time, status) = (wording::time(*queued_at_ms, &about), wire_name(status));
                    format!("\nRun {number}, {cause} at {time}, is {status}. {summary}")
                });
                let (line, runs) = (wording::line(&about), runs.collect::<String>());
                Ok(format!("{line}\n\nPrompt:\n{}\n{runs}", about.prompt))
            }
            Action::Create { name, prompt, when } => {
                let mut plan = self.plan_for(maker, seed, ScheduleKind::Routine, prompt)?;
                (plan.name, plan.triggers.when) = (name, when);
                Ok(added(&self.add_planned(plan).await?))
            }
            Action::Update(params) => {
                let updated = self.update_as(Author::Model, params).await?;
                Ok(format!("Updated {}", wording::line(&updated.schedule)))
            }
            Action::Run { routine: schedule, payload } => {
                let key = Some(format!("{} {seed}", maker.session));
                let queued =
                    self.run_schedule(ScheduleRunParams { schedule, payload, key }).await?;
                Ok(format!(
                    "Queued run {}, in a session of its own. `get` shows how it went.",
                    queued.run
                ))
            }
        }
    }
}

//! `claudectl workflow`: lists, follows and steers the runs of workflows.

use std::process::ExitCode;

use clauded_connection::Connection;
use clauded_proto::{
    ApiClient, EventBody, Session, TaskStatus, WorkflowListParams, WorkflowParams,
    WorkflowResponse, WorkflowSaveParams, WorkflowStep, limits,
};
use futures_util::StreamExt;

use crate::args::WorkflowCommand;
use crate::error::{Error, Result};
use crate::sessions::{self, short_id};
use crate::text::table;
use crate::text::units::{cost, duration, now_ms, wire_name};
use crate::transcript::{Detail, Transcript};
use crate::{daemon, output};

pub(super) async fn run(command: WorkflowCommand) -> Result<ExitCode> {
    let connection = daemon::connect().await?;
    let named = async |run: String| {
        let params =
            WorkflowListParams { named: Some(run.clone()), limit: Some(1), ..Default::default() };
        let found = connection.workflow_list(params).await?.runs.pop();
        let none =
            || Error::Usage(format!("there is no run `{run}`; `claudectl workflow ls` lists them"));
        Ok::<_, Error>(WorkflowParams { run_id: found.ok_or_else(none)?.session_id })
    };
    match command {
        WorkflowCommand::Ls { session, json } => list(&connection, session, json).await?,
        WorkflowCommand::Show { run, script, json } => {
            let found = connection.workflow_get(named(run).await?).await?;
            match (script, json) {
                (true, _) => output::document(&found.plan.script.text)?,
                (_, true) => output::json(&found)?,
                _ => show(&found)?,
            }
        }
        WorkflowCommand::Watch { run } => return watch(&connection, named(run).await?).await,
        WorkflowCommand::Pause { run } => {
            connection.workflow_pause(named(run).await?).await?;
        }
        WorkflowCommand::Resume { run } => {
            connection.workflow_resume(named(run).await?).await?;
        }
        WorkflowCommand::Stop { run } => {
            connection.workflow_stop(named(run).await?).await?;
        }
        WorkflowCommand::Save { run, user, replace } => {
            let run_id = named(run).await?.run_id;
            let params = WorkflowSaveParams { run_id, for_user: user, replace };
            let saved = connection.workflow_save(params).await?;
            output::line(format!(
                "Saved in {}. /{} runs it.",
                saved.path.display(),
                saved.command
            ))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn list(connection: &Connection, session: Option<String>, json: bool) -> Result<()> {
    let session_id = sessions::id_if_named(connection, session.as_deref()).await?;
    let runs = daemon::all_pages(async |cursor| {
        let (session_id, limit) = (session_id.clone(), Some(limits::PAGE_ITEMS));
        let params = WorkflowListParams { session_id, named: None, cursor, limit };
        let page = connection.workflow_list(params).await?;
        Ok((page.runs, page.next_cursor))
    })
    .await?;
    if json {
        return output::json(&runs);
    }
    if runs.is_empty() {
        output::note("no workflow has run; ask for one, or put ultracode in a prompt");
        return Ok(());
    }
    output::line(runs_table(&runs))
}

fn runs_table(runs: &[Session]) -> String {
    let rows = runs.iter().filter_map(|run| {
        let (agent, progress) = (run.agent.as_ref()?, run.workflow.as_ref()?);
        let end_ms = if progress.has_ended() { run.updated_at_ms } else { now_ms() };
        Some([
            agent.name.clone(),
            short_id(&agent.root_id),
            wire_name(progress.state),
            duration(end_ms - run.created_at_ms),
            cost(progress.usage.cost_usd),
            progress.to_string(),
        ])
    });
    let headings = ["RUN", "SESSION", "STATE", "TIME", "COST", "PROGRESS"];
    table::render(headings, rows, table::terminal_width())
}

fn show(found: &WorkflowResponse) -> Result<()> {
    let row = |step: &WorkflowStep| {
        let outcome = step.outcome.as_ref();
        let end = outcome.and_then(|it| it.error.as_deref().or(it.value.as_str()));
        [
            step.number.to_string(),
            step.agent_id.as_ref().map(short_id).unwrap_or_default(),
            outcome.map_or("running".into(), |it| wire_name(it.status)),
            step.phase.clone().unwrap_or_default(),
            format!("{} → {}", step.label, end.unwrap_or("…")),
        ]
    };
    let mut parts = vec![runs_table(std::slice::from_ref(&found.run))];
    if !found.steps.is_empty() {
        let headings = ["STEP", "AGENT", "STATE", "PHASE", "TASK"];
        parts.push(table::render(headings, found.steps.iter().map(row), table::terminal_width()));
    }
    parts.extend(found.remarks.iter().chain(&found.error).chain(&found.result).cloned());
    output::line(parts.join("\n\n"))
}

async fn watch(connection: &Connection, run: WorkflowParams) -> Result<ExitCode> {
    let mut events = connection.session_events_after(run.run_id, 0);
    let mut transcript = Transcript::new(Detail::Whole);
    while let Some(event) = events.next().await.transpose()? {
        match event.body {
            EventBody::WorkflowChanged(_)
            | EventBody::TurnCompleted(_)
            | EventBody::TurnPaused(_) => {
                transcript.apply(&event);
                output::paragraphs(&transcript.take_finished())?;
            }
            EventBody::AgentReported { status: TaskStatus::Completed } => {
                return Ok(ExitCode::SUCCESS);
            }
            EventBody::AgentReported { .. } => return Ok(ExitCode::FAILURE),
            _ => {}
        }
    }
    Err(Error::SessionDeleted)
}

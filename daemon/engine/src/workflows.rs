//! Workflows: scripts that start agents. A run is an agent whose turn follows a [`script`] and makes
//! no request, so it is stored, stopped, recovered and waited for like any other.

pub(crate) mod machine;
pub(crate) mod script;
pub(crate) mod tool;
pub(crate) mod wording;

use std::sync::Arc;

use clauded_proto::{
    Env, ErrorCode, Layer, Session, SessionId, TaskStopParams, TimeMs, WorkflowListParams,
    WorkflowListResponse, WorkflowResponse, WorkflowSaveParams, WorkflowSaveResponse, one_line,
};
use clauded_settings::{OnBroken, Settings, save_file};

use crate::log::Log;
use crate::log::record::Setup;
use crate::log::workflow::Run;
use crate::permissions::Permissions;
use crate::queries::page_size;
use crate::window::is_set;
use crate::{Engine, EngineError, blocking};

pub(crate) const PAUSED_BY_USER: &str = "you asked for it";
const VALUE_CHARS: usize = 200;
const NAME_CHARS: usize = 100;

pub(crate) fn is_on(settings: &Settings, env: &Env) -> bool {
    settings.flag("disableWorkflows") != Some(true)
        && settings.flag("enableWorkflows") != Some(false)
        && !is_set(env, "CLAUDE_CODE_DISABLE_WORKFLOWS")
}

impl Engine {
    pub async fn workflow_list(
        &self,
        params: WorkflowListParams,
    ) -> Result<WorkflowListResponse, EngineError> {
        let before = params.cursor.map_or(Ok(i64::MAX), |cursor| cursor.parse());
        let before = before.map_err(|_| EngineError::bad_cursor())?;
        let (root, named) = (params.session_id.as_ref(), params.named.as_deref());
        let (runs, next) =
            self.store.workflow_runs(root, named, before, page_size(params.limit)?).await?;
        Ok(WorkflowListResponse { runs, next_cursor: next.map(|next| next.to_string()) })
    }

    pub async fn workflow(&self, id: &SessionId) -> Result<WorkflowResponse, EngineError> {
        let log = Log::load(&self.store, id, u64::MAX).await?;
        let Run { plan, steps, lines, remarks, result, error, .. } = run_in(&log)?.clone();
        let mut steps: Vec<_> = steps.into_values().collect();
        for outcome in steps.iter_mut().filter_map(|step| step.outcome.as_mut()) {
            let text = outcome.value.as_str().map(str::to_owned);
            let text = text.or((!outcome.value.is_null()).then(|| outcome.value.to_string()));
            outcome.value = text.map(|text| one_line(&text, VALUE_CHARS)).into();
        }
        let run = log.state().session.clone();
        Ok(WorkflowResponse { run, plan, steps, log: lines, remarks, result, error })
    }

    pub async fn pause_workflow(
        self: &Arc<Self>,
        id: &SessionId,
        is_paused: bool,
    ) -> Result<(), EngineError> {
        self.with_actor(id, move |actor| actor.pause_workflow(is_paused)).await
    }

    pub async fn stop_workflow(self: &Arc<Self>, id: &SessionId) -> Result<(), EngineError> {
        let run = self.session(id).await?;
        let progress = run.workflow.ok_or_else(|| no_run(id.as_str()))?;
        let agent = run.agent.filter(|_| !progress.has_ended()).ok_or_else(has_ended)?;
        let task_id = id.as_str().into();
        self.stop_task(TaskStopParams { session_id: agent.parent_id, task_id }).await
    }

    pub async fn save_workflow(
        &self,
        WorkflowSaveParams { run_id, for_user, replace }: WorkflowSaveParams,
    ) -> Result<WorkflowSaveResponse, EngineError> {
        let log = Log::load(&self.store, &run_id, u64::MAX).await?;
        let (script, state) = (run_in(&log)?.plan.script.clone(), log.state());
        let permissions = self.permissions.load(state.scope(), OnBroken::UseLastGood)?;
        let layer = if for_user { Layer::User } else { Layer::Project };
        let settings_file = state.setup.sources.file_of(layer, &permissions.settings.project);
        let settings_file =
            settings_file.ok_or_else(|| EngineError::invalid("the session has no HOME"))?;
        let path = settings_file.with_file_name("workflows").join(format!("{}.js", script.name));
        if !replace && std::fs::read(&path).is_ok_and(|saved| saved != script.text.as_bytes()) {
            let message = format!("{} holds another script; ask to replace it", path.display());
            return Err(EngineError::new(ErrorCode::Conflict, message));
        }
        let is_guarded = !for_user && !permissions.settings.is_trusted;
        let within = is_guarded.then(|| permissions.settings.trust_root().clone());
        let target = path.clone();
        blocking(move || save_file(&target, &script.text, within.as_deref())).await?;
        Ok(WorkflowSaveResponse { path, command: crate::slash::typed_name(&script.name) })
    }

    pub(crate) fn notify_of_paused_run(&self, run: &Session, reason: &str) {
        let name = run.agent.as_ref().map_or("", |agent| &agent.name);
        self.notify(Some(run.root_id()), &format!("The workflow {name}"), reason);
    }

    /// For those among the latest runs that have paused themselves since then.
    pub(crate) async fn notify_of_runs_since(&self, time_ms: TimeMs) -> Result<(), EngineError> {
        let (runs, _) = self.store.workflow_runs(None, None, i64::MAX, page_size(None)?).await?;
        for run in runs.iter().filter(|run| run.updated_at_ms > time_ms) {
            let reason = run.workflow.as_ref().and_then(|progress| progress.reason.as_deref());
            if let Some(reason) = reason.filter(|reason| *reason != PAUSED_BY_USER) {
                self.notify_of_paused_run(run, reason);
            }
        }
        Ok(())
    }

    /// The latest of a session's runs that has this name or id, or is of this workflow.
    pub(crate) async fn run_called(
        &self,
        session: &SessionId,
        name: &str,
    ) -> Result<Session, EngineError> {
        let (mut runs, _) =
            self.store.workflow_runs(Some(session), Some(name), i64::MAX, 1).await?;
        runs.pop().ok_or_else(|| no_run(name))
    }

    /// The script of a saved or bundled workflow. The error names those that there are. One from an
    /// untrusted project must be `vetted`: allowed by a rule, or about to be shown.
    pub(crate) async fn saved_workflow(
        &self,
        name: &str,
        setup: &Setup,
        permissions: &Arc<Permissions>,
        vetted: bool,
    ) -> Result<String, String> {
        let skills = self.find_skills(setup, permissions, Default::default()).await;
        if let Some(cause) = skills.broken.get(name) {
            return Err(cause.clone());
        }
        let usable = skills.all.values().filter(|it| it.fields.is_workflow && it.is_for_user);
        match usable.clone().find(|skill| skill.name == name) {
            Some(skill) if skill.is_distrusted && !vetted => Err(format!(
                "`{name}` is from a project that is not trusted; `claudectl trust` or the rule \
                 Workflow({name}) lets a script run it"
            )),
            Some(skill) => skill.text(),
            None => {
                let names: Vec<_> = usable.map(|skill| skill.name.as_str()).collect();
                let (name, names) = (one_line(name, NAME_CHARS), names.join(", "));
                Err(format!("there is no workflow `{name}`; the saved ones are: {names}"))
            }
        }
    }
}

fn run_in(log: &Log) -> Result<&Run, EngineError> {
    log.state().run.as_deref().ok_or_else(|| no_run(log.id().as_str()))
}

pub(crate) fn no_run(name: &str) -> EngineError {
    let name = one_line(name, NAME_CHARS);
    let message = format!("`{name}` is no run of a workflow here; /workflows lists them");
    EngineError::new(ErrorCode::NotFound, message)
}

pub(crate) fn has_ended() -> EngineError {
    EngineError::new(ErrorCode::Conflict, "that run has ended")
}

//! What clients ask about schedules.

use std::collections::BTreeSet;
use std::sync::Arc;

use clauded_proto::{
    Author, Env, ErrorCode, FileTask, InterruptParams, RunCause, RunStatus, Schedule,
    ScheduleAddParams, ScheduleFileParams, ScheduleFileResponse, ScheduleKind, ScheduleListParams,
    ScheduleListResponse, ScheduleResponse, ScheduleRunParams, ScheduleRunResponse, ScheduleStatus,
    ScheduleUpdateParams, SessionId, SessionStatus, SettingsParams, Triggers, WEBHOOK_PATH, When,
    limits,
};
use clauded_settings::{FoundTask, scheduled_tasks};
use clauded_store::{ScheduleFilter, content_hash};

use super::adding::{
    Plan, check_command, check_length, id_from, is_bare_command, new_secret, with_limits,
};
use super::entry::{Change, Entry, PAUSED_BY_MODEL, PAYLOAD_BYTES};
use super::template::{Template, holder_of_secrets};
use super::{github, timing};
use crate::actor::Command;
use crate::queries::page_size;
use crate::setup::checked_directory;
use crate::{Engine, EngineError, blocking};

const NEXT_TIMES: usize = 5;
const FILE_TASKS: usize = 200;

impl Engine {
    pub async fn add_schedule(
        self: &Arc<Self>,
        params: ScheduleAddParams,
    ) -> Result<ScheduleResponse, EngineError> {
        let ScheduleAddParams { prompt, name, mut triggers, .. } = params;
        let (mut plan, model, env) = match (params.new_session, params.session_id) {
            (Some(new_session), None) => {
                let template = self.new_template(new_session).await?;
                let (model, env) = (self.model_for(&template)?, template.variables.clone());
                let plain = Plan::new(ScheduleKind::Routine, template.cwd.clone(), prompt);
                (Plan { template: Some(template), ..plain }, model, env)
            }
            (None, Some(id)) => {
                let session = self.session(&id).await?;
                if session.status == SessionStatus::Closed {
                    let message = "that session is closed, which ends its jobs; prompt it first";
                    return Err(EngineError::new(ErrorCode::Conflict, message));
                }
                let plain = Plan::new(ScheduleKind::Job, session.cwd, prompt);
                (Plan { session: Some(id), ..plain }, session.model, Env::new())
            }
            _ => return Err(EngineError::invalid("give either newSession or sessionId")),
        };
        triggers.when = triggers.when.map(|when| self.checked_when(when, &env)).transpose()?;
        self.check_prompt(&plan.prompt, &triggers, plan.session.as_ref(), plan.template.as_ref())
            .await?;
        (plan.name, plan.triggers) = (name, triggers);
        plan.limits = with_limits(self.default_limits(&model), params.limits)?;
        self.describe(&self.add_planned(plan).await?, true).await
    }

    pub async fn add_repository(
        self: &Arc<Self>,
        repository: &str,
    ) -> Result<ScheduleResponse, EngineError> {
        let plan = Plan {
            name: Some(github::repository(repository)?),
            triggers: Triggers { webhook: true, ..Triggers::default() },
            ..Plan::new(ScheduleKind::Repository, Default::default(), String::new())
        };
        self.describe(&self.add_planned(plan).await?, true).await
    }

    pub async fn schedule(&self, name: &str) -> Result<ScheduleResponse, EngineError> {
        self.describe(&self.entry(name).await?, false).await
    }

    pub async fn list_schedules(
        &self,
        params: ScheduleListParams,
    ) -> Result<ScheduleListResponse, EngineError> {
        let filter =
            params.session_id.as_ref().map_or(ScheduleFilter::All, ScheduleFilter::OfSession);
        let (after, limit) = (params.cursor.unwrap_or_default(), page_size(params.limit)?);
        let (mut schedules, mut bytes) = (Vec::new(), 0);
        for row in self.store.schedules(filter, &after, limit).await? {
            if bytes < limits::PAGE_BYTES {
                bytes += row.state.len();
                schedules.push(self.view_now(&Entry::from_row(row)?).await?);
            }
        }
        let is_full = schedules.len() == limit as usize || bytes >= limits::PAGE_BYTES;
        let last = schedules.last().filter(|_| is_full);
        Ok(ScheduleListResponse {
            next_cursor: last.map(|it| it.schedule_id.to_string()),
            schedules,
        })
    }

    pub async fn update_schedule(
        self: &Arc<Self>,
        params: ScheduleUpdateParams,
    ) -> Result<ScheduleResponse, EngineError> {
        self.update_as(Author::User, params).await
    }

    pub(super) async fn update_as(
        self: &Arc<Self>,
        author: Author,
        params: ScheduleUpdateParams,
    ) -> Result<ScheduleResponse, EngineError> {
        let ScheduleUpdateParams { schedule, paused, prompt, when, limits, env, .. } = params;
        let Entry { about, .. } = self.entry(&schedule).await?;
        if about.kind == ScheduleKind::Repository
            && (prompt.is_some() || when.is_some() || limits.is_some())
        {
            return Err(runs_nothing());
        }
        if about.triggers.pull_request.is_some() && when.is_some() {
            return Err(EngineError::invalid("a subscription to a pull request has no times"));
        }
        let mut template = self.template(&about.schedule_id).await?;
        if let Some(prompt) = &prompt {
            check_length(prompt, about.triggers.pull_request.is_some())?;
            let (session, triggers) = (about.session_id.as_ref(), &about.triggers);
            if author == Author::User {
                self.check_prompt(prompt, triggers, session, template.as_ref()).await?;
            }
        }
        let variables = template.as_ref().map(|it| it.variables.clone()).unwrap_or_default();
        let when =
            when.map(|when| self.checked_when(in_same_zone(when, &about.triggers), &variables));
        let (when, mut parts) = (when.transpose()?, Vec::new());
        if let Some(env) = env {
            let no_env = || EngineError::invalid("only a routine has variables of its own");
            let template = template.as_mut().ok_or_else(no_env)?;
            self.renew_env(template, env)?;
            parts.push(template.to_part()?);
        }

        let mut changing = self.changing().await;
        let mut entry = self.entry(about.schedule_id.as_str()).await?;
        let now = self.schedules.clock.now();
        entry.about.limits = with_limits(entry.about.limits, limits.unwrap_or_default())?;
        if let Some(prompt) = prompt {
            (entry.about.prompt, entry.about.author) = (prompt, author);
        }
        if params.new_secret {
            let no_secret = || EngineError::invalid("it takes no webhooks, and so has no secret");
            *entry.secret.as_mut().ok_or_else(no_secret)? = new_secret();
        }
        let is_finished = entry.about.status == ScheduleStatus::Finished;
        if when.is_some() {
            entry.about.triggers.when = when;
            entry.take_times(None, now);
            if is_finished {
                entry.resume(now);
            }
        } else if is_finished && paused.is_some() {
            let message = "it has had its last run; give it another time, or run it on demand";
            return Err(EngineError::new(ErrorCode::Conflict, message));
        }
        match paused {
            Some(true) if author == Author::User => drop(entry.pause("you paused it".into())),
            Some(true) => drop(entry.pause(PAUSED_BY_MODEL.into())),
            Some(false) if author == Author::User && !entry.is_active() => entry.resume(now),
            Some(false) if entry.is_paused_by_model() => entry.go_on(now),
            _ => {}
        }
        if let Some(template) = template.filter(|_| !parts.is_empty()) {
            self.keys.set_secrets(&holder_of_secrets(entry.id()), template.secrets);
        }
        let change = Change { parts, ..Change::default() };
        match entry.is_active() {
            true => changing.settle(&mut entry, change).await?,
            false => changing.save(&entry, change).await?,
        }
        drop(changing);
        self.look_at_files(&entry);
        self.describe(&entry, params.new_secret).await
    }

    /// Also for one that is paused. The run waits for those before it.
    pub async fn run_schedule(
        self: &Arc<Self>,
        ScheduleRunParams { schedule, payload, key }: ScheduleRunParams,
    ) -> Result<ScheduleRunResponse, EngineError> {
        let payload = payload.filter(|payload| !payload.trim().is_empty());
        if payload.as_ref().is_some_and(|payload| payload.len() > PAYLOAD_BYTES) {
            let message = "a payload may take 64 KiB; put it in a file, and name that";
            return Err(EngineError::new(ErrorCode::LimitExceeded, message));
        }
        let mut changing = self.changing().await;
        let mut entry = self.entry(&schedule).await?;
        let (about, schedule_id) = (&entry.about, entry.id().clone());
        if about.kind == ScheduleKind::Repository {
            return Err(runs_nothing());
        }
        if payload.is_some() && about.author == Author::User && is_bare_command(&about.prompt) {
            return Err(EngineError::invalid("its prompt is a command, which takes no payload"));
        }
        let keys: Vec<_> =
            key.iter().map(|key| format!("call {}", content_hash(key.as_bytes()))).collect();
        if let Some(run) = self.known_delivery(&schedule_id, &keys).await? {
            return Ok(ScheduleRunResponse { schedule_id, run });
        }
        let run = entry.queue(RunCause::Manual, payload, self.schedules.clock.now())?;
        changing.save(&entry, Change { run: Some(&run), keys: &keys, ..Change::default() }).await?;
        Ok(ScheduleRunResponse { schedule_id, run: run.about.number })
    }

    /// A turn that has begun goes on.
    pub async fn delete_schedule(self: &Arc<Self>, name: &str) -> Result<(), EngineError> {
        let mut changing = self.changing().await;
        let entry = self.entry(name).await?;
        changing.remove(&entry).await?;
        let run = entry.about.last_run.as_ref().filter(|run| run.status == RunStatus::Running);
        if let Some((run, session_id)) = run.zip(entry.about.session_id.clone()) {
            let prompt_id = Some(entry.prompt_id(run.number));
            let params = InterruptParams { session_id, prompt_id, only_if_queued: true };
            // The caller may be that session's actor, so nothing waits for the answer.
            drop(self.ask(&params.session_id.clone(), |reply| Command::Interrupt(params, reply)));
        }
        Ok(())
    }

    pub async fn schedule_file(
        &self,
        params: ScheduleFileParams,
    ) -> Result<ScheduleFileResponse, EngineError> {
        let (cwd, sources) = (checked_directory("cwd", &params.cwd)?, self.sources_in(&Env::new()));
        let (path, found) = blocking(move || scheduled_tasks(&cwd, &sources)).await?;
        if found.len() > FILE_TASKS {
            let message = format!("{} has more than {FILE_TASKS} tasks", path.display());
            return Err(EngineError::new(ErrorCode::LimitExceeded, message));
        }
        let mut tasks = Vec::new();
        for (index, found) in found.into_iter().enumerate() {
            let own_id = found.as_ref().map_or(index.to_string(), |task| task.id.clone());
            let name = format!("task-{}", id_from(&[&path.to_string_lossy(), &own_id]));
            let prompt = found.as_ref().map(|task| task.prompt.clone()).unwrap_or_default();
            let when = self.time_of(found).map_err(|error| format!("task {}: {error}", index + 1));
            let is_imported = self.find_entry(&name).await?.is_some();
            let (problem, when) = (when.clone().err(), when.ok());
            tasks.push(FileTask { name, prompt, when, problem, is_imported });
        }
        Ok(ScheduleFileResponse { path, tasks })
    }

    fn time_of(&self, found: FoundTask) -> Result<When, EngineError> {
        let (task, now) = (found.map_err(EngineError::invalid)?, self.schedules.clock.now());
        check_length(&task.prompt, false)?;
        let when = When::Cron { expression: task.cron, time_zone: None };
        let when = timing::checked(when, &Env::new(), now)?;
        match task.recurring {
            true => Ok(when),
            false => {
                self.checked_when(timing::once(&when, task.created_at.unwrap_or(now)), &Env::new())
            }
        }
    }

    fn checked_when(&self, when: When, env: &Env) -> Result<When, EngineError> {
        if when == When::Paced {
            return Err(EngineError::invalid("only /loop and ScheduleWakeup make a paced loop"));
        }
        timing::checked(when, env, self.schedules.clock.now())
    }

    async fn check_prompt(
        &self,
        prompt: &str,
        triggers: &Triggers,
        session: Option<&SessionId>,
        template: Option<&Template>,
    ) -> Result<(), EngineError> {
        let skills = match template {
            _ if !prompt.starts_with('/') => return Ok(()),
            Some(template) => {
                let permissions = self.permissions_for(template)?;
                self.find_skills(&template.setup, &permissions, BTreeSet::new()).await
            }
            None => {
                self.skills_of(SettingsParams { session_id: session.cloned(), new_session: None })
                    .await?
            }
        };
        check_command(prompt, triggers, &skills)
    }

    async fn view_now(&self, entry: &Entry) -> Result<Schedule, EngineError> {
        let mut schedule = entry.view();
        if let Some(run) = &mut schedule.last_run {
            self.show_pause(run).await?;
        }
        Ok(schedule)
    }

    async fn describe(
        &self,
        entry: &Entry,
        with_secret: bool,
    ) -> Result<ScheduleResponse, EngineError> {
        let (schedule, id) = (self.view_now(entry).await?, entry.id());
        let mut runs = Vec::new();
        for mut run in self.stored_runs(id, false).await? {
            self.show_pause(&mut run.about).await?;
            runs.push(run.about);
        }
        let next = |last: &_| timing::next_after(schedule.triggers.when.as_ref()?, *last, *last);
        let times = std::iter::successors(schedule.next_run_at_ms, next).take(NEXT_TIMES);
        let times = times.filter(|time| schedule.expires_at_ms.is_none_or(|end| *time <= end));
        let next_times_ms = times.collect();
        let origin = self.schedules.webhook_origin.get().filter(|_| schedule.triggers.webhook);
        Ok(ScheduleResponse {
            setup: self.template(id).await?.map(|template| self.describe_setup(&template)),
            runs,
            webhook_url: origin.map(|origin| format!("{origin}{WEBHOOK_PATH}{id}")),
            secret: entry.secret.clone().filter(|_| with_secret),
            next_times_ms,
            schedule,
        })
    }
}

/// A new expression keeps the zone of the one before, unless it names its own.
fn in_same_zone(mut when: When, before: &Triggers) -> When {
    if let (When::Cron { time_zone: new @ None, .. }, Some(When::Cron { time_zone, .. })) =
        (&mut when, &before.when)
    {
        new.clone_from(time_zone);
    }
    when
}

fn runs_nothing() -> EngineError {
    EngineError::invalid("that only passes a repository's webhooks on, and runs nothing itself")
}

//! How a routine's sessions are set up, and what binds a schedule that a session makes.

use std::path::PathBuf;
use std::sync::Arc;

use clauded_proto::{
    CreateParams, Effort, Env, ErrorCode, PermissionMode, RoutineSetup, ScheduleId, ScheduleLimits,
    SessionChanges, SessionId,
};
use clauded_settings::{OnBroken, Settings, split_telemetry, telemetry_variables};
use clauded_store::SchedulePart;
use serde::{Deserialize, Serialize};

use super::entry::Entry;
use crate::log::State;
use crate::log::record::{ProviderAccess, Setup, TurnOptions};
use crate::permissions::{Permissions, Scope};
use crate::setup::Draft;
use crate::window::is_set;
use crate::{Engine, EngineError};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Template {
    pub(super) cwd: PathBuf,
    pub(super) setup: Setup,
    allowed_tools: Vec<String>,
    mode: PermissionMode,
    pub(super) model: Option<String>,
    effort: Option<Effort>,
    fast: Option<bool>,
    /// Each run gets one of its own.
    worktree: bool,
    /// The variables that don't look secret.
    pub(super) variables: Env,
    secret_names: Vec<String>,
    access: ProviderAccess,
    /// They go to the keyring when it is stored.
    #[serde(skip)]
    pub(super) secrets: Env,
}

/// What a prompt had less than its session. What it had more is not passed on.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Restrictions {
    mode: Option<PermissionMode>,
    pub(super) disallowed_tools: Vec<String>,
    pub(super) sandbox: bool,
}

/// A session, as it is while one of its prompts makes a schedule.
pub(crate) struct Maker {
    pub(super) session: SessionId,
    pub(super) is_agent: bool,
    /// For sessions that have no more than it has.
    pub(super) template: Template,
    pub(super) restrictions: Restrictions,
    /// The most that the schedule may get.
    pub(super) ceiling: ScheduleLimits,
}

impl Restrictions {
    /// The mode for a run in a session that is in this one, if that is too wide.
    pub(super) fn mode_within(&self, sessions: PermissionMode) -> Option<PermissionMode> {
        self.mode.filter(|own| own.is_narrower_than(sessions))
    }
}

impl Maker {
    pub(crate) fn new(state: &State, options: &TurnOptions, env: &Env) -> Self {
        let (session, mut setup) = (&state.session, state.setup.without_run());
        let restrictions = Restrictions {
            mode: options.permission_mode,
            disallowed_tools: options.disallowed_tools.clone(),
            sandbox: options.sandbox,
        };
        setup.disallowed_tools.extend(options.disallowed_tools.iter().cloned());
        setup.sandbox |= options.sandbox;
        (setup.skill_folders, setup.output_schema) = (Vec::new(), None);
        // Two sessions would each take the same messages.
        setup.mcp.channels.clear();
        let mut secret_names = state.env.secret_names.clone();
        let for_telemetry = split_telemetry(telemetry_variables(env)).1.into_keys();
        secret_names.extend(for_telemetry.filter(|name| !state.env.secret_names.contains(name)));
        let (secrets, variables) =
            env.clone().into_iter().partition(|(name, _)| secret_names.contains(name));
        let mode = session.permission_mode;
        let template = Template {
            cwd: session.first_cwd().clone(),
            setup,
            allowed_tools: session.allowed_tools.clone(),
            mode: restrictions.mode_within(mode).unwrap_or(mode),
            model: Some(session.model.clone()),
            effort: session.effort,
            fast: session.fast,
            worktree: session.origin_cwd.is_some(),
            variables,
            secret_names,
            access: ProviderAccess::clone(&state.env.access),
            secrets,
        };
        let spent = state.turn.as_ref().and_then(|turn| turn.usage.cost_usd).unwrap_or(0.0);
        let total = match options.trigger.as_deref() {
            Some(trigger) => trigger.usd_left.map(|usd| usd - spent - options.spent_usd),
            None => options.max_budget_usd,
        };
        let ceiling = ScheduleLimits {
            run_budget_usd: options.max_budget_usd,
            total_budget_usd: total.into_iter().chain(session.max_budget_usd).reduce(f64::min),
            max_runs: options.trigger.as_ref().map(|trigger| trigger.runs_left),
            max_turns: options.max_turns,
        };
        let is_agent = session.agent.is_some();
        Self { session: session.session_id.clone(), is_agent, template, restrictions, ceiling }
    }

    pub(super) fn check_is_on(&self) -> Result<(), EngineError> {
        if is_set(&self.template.variables, "CLAUDE_CODE_DISABLE_CRON") {
            let message = "CLAUDE_CODE_DISABLE_CRON switches schedules off in this session";
            return Err(EngineError::new(ErrorCode::Forbidden, message));
        }
        Ok(())
    }
}

impl Template {
    /// Whether a session of the other can do nothing that one of this can't.
    pub(super) fn covers(&self, other: &Self) -> bool {
        let within = |part: &[String], whole: &[String]| part.iter().all(|it| whole.contains(it));
        let (own, its) = (&self.setup, &other.setup);
        let rest = Setup {
            disallowed_tools: own.disallowed_tools.clone(),
            sandbox: own.sandbox,
            fallback_model: own.fallback_model.clone(),
            tools: own.tools.as_ref().and(its.tools.clone()),
            ..its.clone()
        };
        self.cwd == other.cwd
            && !self.mode.is_narrower_than(other.mode)
            && (other.worktree || !self.worktree)
            && (its.sandbox || !own.sandbox)
            && within(&other.allowed_tools, &self.allowed_tools)
            && within(&own.disallowed_tools, &its.disallowed_tools)
            && within(&other.secret_names, &self.secret_names)
            && self.access.base_url == other.access.base_url
            && rest == *own
    }

    pub(super) fn to_part(&self) -> Result<(SchedulePart, String), EngineError> {
        Ok((SchedulePart::Template, serde_json::to_string(self)?))
    }

    fn lost_variables(&self) -> Vec<String> {
        let lost = self.secret_names.iter().filter(|name| !self.secrets.contains_key(*name));
        lost.cloned().collect()
    }
}

impl Engine {
    /// Refuses what `session/create` would, and the want of a key.
    pub(super) async fn new_template(&self, params: CreateParams) -> Result<Template, EngineError> {
        let is_named = params.worktree.as_ref().is_some_and(|name| !name.is_empty());
        if params.session_id.is_some() || params.max_budget_usd.is_some() || is_named {
            return Err(EngineError::invalid(
                "each run has its own session, so newSession takes no sessionId, no worktree's \
                 name and no budget; give that in limits",
            ));
        }
        let (worktree, fast) = (params.worktree.is_some(), params.fast);
        let Draft { cwd, setup, allowed_tools, mode, env, model, effort, permissions } =
            self.draft(&"schedule".into(), params, OnBroken::Fail).await?;
        let is_hooked =
            || permissions.hooks.of(clauded_proto::HookEvent::WorktreeCreate).count() > 0;
        if worktree && !is_hooked() {
            crate::worktrees::checkouts(&cwd, setup.sources.home.as_deref())?;
        }
        let (variables, secrets, access) =
            self.sort_env(env, None, &model, &permissions.settings)?;
        let secret_names = secrets.keys().cloned().collect();
        Ok(Template {
            cwd,
            setup,
            allowed_tools,
            mode,
            model,
            effort,
            fast,
            worktree,
            variables,
            secret_names,
            access,
            secrets,
        })
    }

    pub(super) fn renew_env(&self, template: &mut Template, env: Env) -> Result<(), EngineError> {
        let permissions = self.permissions_for(template)?;
        (template.variables, template.secrets, template.access) =
            self.sort_env(env, Some(&template.access), &template.model, &permissions.settings)?;
        template.secret_names = template.secrets.keys().cloned().collect();
        Ok(())
    }

    /// With the secret variables that the daemon still has.
    pub(super) async fn template(&self, id: &ScheduleId) -> Result<Option<Template>, EngineError> {
        let stored = self.store.schedule_part(id, SchedulePart::Template).await?;
        let template: Option<Template> = stored.as_deref().map(serde_json::from_str).transpose()?;
        let secrets = self.keys.secrets(&holder_of_secrets(id)).unwrap_or_default();
        Ok(template.map(|template| Template { secrets: Env::clone(&secrets), ..template }))
    }

    pub(super) fn permissions_for(&self, of: &Template) -> Result<Arc<Permissions>, EngineError> {
        let Template { cwd, setup, allowed_tools, .. } = of;
        self.permissions.load(Scope { cwd, setup, allowed_tools, turn: None }, OnBroken::Fail)
    }

    /// The one that a run would get now.
    pub(super) fn model_for(&self, template: &Template) -> Result<String, EngineError> {
        let permissions = self.permissions_for(template)?;
        let (env, access) = (template.variables.clone(), Some(&template.access));
        let named = self.admit_env(env, access, &permissions.settings)?.model;
        let name = template.model.as_deref().or(named.as_deref());
        self.checked_model(name.unwrap_or("default"), &permissions.settings, &template.access.pins)
    }

    pub(super) fn describe_setup(&self, template: &Template) -> RoutineSetup {
        RoutineSetup {
            model: template.model.clone(),
            permission_mode: template.mode,
            allowed_tools: template.allowed_tools.clone(),
            disallowed_tools: template.setup.disallowed_tools.clone(),
            worktree: template.worktree,
            is_key_saved: self
                .has_lasting_key(&template.access, &self.model_for(template).unwrap_or_default()),
            lost_variables: template.lost_variables(),
        }
    }

    pub(super) async fn create_for_run(
        self: &Arc<Self>,
        id: &SessionId,
        template: Template,
        entry: &Entry,
        run: u32,
    ) -> Result<(), EngineError> {
        crate::setup::checked_directory("cwd", &template.cwd)?;
        let (permissions, lost) = (self.permissions_for(&template)?, template.lost_variables());
        let Template { cwd, setup, allowed_tools, mode, model, effort, fast, .. } = template;
        let env = template.variables.into_iter().chain(template.secrets).collect();
        let mode = permissions.permitted(mode);
        let draft = Draft { cwd, setup, allowed_tools, mode, env, model, effort, permissions };
        let title = Some(super::wording::title(&entry.about, run));
        let changes = SessionChanges { title, fast, ..SessionChanges::default() };
        let worktree = template.worktree.then(String::new);
        self.create_drafted(id.clone(), draft, changes, worktree, Some(&template.access)).await?;
        if !lost.is_empty() {
            self.with_actor(id, |actor| actor.miss_variables(lost)).await?;
        }
        Ok(())
    }

    /// Into the plain variables, the secret ones and the endpoint.
    fn sort_env(
        &self,
        env: Env,
        current: Option<&ProviderAccess>,
        model: &Option<String>,
        settings: &Settings,
    ) -> Result<(Env, Env, ProviderAccess), EngineError> {
        let mut admitted = self.admit_env(env.clone(), current, settings)?;
        let model = self.first_model(model.clone(), &admitted, settings);
        self.check_key(&admitted.stored.access, &model, settings)?;
        // Each run gets what the settings add by then.
        for variables in [&mut admitted.variables, &mut admitted.secrets] {
            variables.retain(|name, value| env.get(name) == Some(value));
        }
        let (plain, secrets) = split_telemetry(telemetry_variables(&env));
        admitted.variables.extend(plain);
        admitted.secrets.extend(secrets);
        Ok((admitted.variables, admitted.secrets, *admitted.stored.access))
    }
}

/// The keyring knows secret variables by session, and hands them over in a restart.
pub(super) fn holder_of_secrets(id: &ScheduleId) -> SessionId {
    format!("{}{id}", super::PROMPT_PREFIX).into()
}

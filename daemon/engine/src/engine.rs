//! The engine's own life, and the calls that change a session.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use clauded_model::{Catalog, Endpoint, Provider};
use clauded_proto::{
    AnswerParams, CloseParams, ContinueParams, CreateParams, Env, ErrorCode, Home, HookEvent,
    InterruptParams, LoginParams, PromptId, PromptParams, RewindParams, RewindResponse, Session,
    SessionChanges, SessionId, TaskStopParams, UpdateParams, one_line,
};
use clauded_settings::{Config, Login, OnBroken};
use clauded_store::Store;
use clauded_tools::process::Processes;
use clauded_tools::{Tool, ToolContext, lsp};

use crate::actor::Command;
use crate::budget::{Ledger, checked_budget, day_of};
use crate::intake::new_session_id;
use crate::keys::{Handover, Keyring};
use crate::log::Log;
use crate::log::record::{ProviderAccess, Record};
use crate::own_tools::with_own_tools;
use crate::permissions::PermissionSources;
use crate::setup::Draft;
use crate::{Engine, EngineError, now_ms};

const DAY: Duration = Duration::from_secs(24 * 3600);

pub struct EngineParts {
    /// With its links resolved.
    pub home: Home,
    pub config: Config,
    pub store: Store,
    pub tools: Vec<Arc<dyn Tool>>,
    pub processes: Arc<Processes>,
    pub daemon_env: Env,
    /// Whether a session that brings no key may use the one in `daemon_env`. Not so if a client
    /// started the daemon, since that key then belongs to one project's shell.
    pub lends_own_key: bool,
    pub handover: Handover,
    /// Without it, no message leaves this machine.
    pub machines: Option<Box<dyn crate::Machines>>,
    /// Hears of the sessions that have telemetry on.
    pub observer: crate::Observer,
}

impl Engine {
    /// For a call that is only looked at. One of the model's adds its id and the session's state.
    pub(crate) fn tool_context(
        &self,
        id: &SessionId,
        project: &Path,
        env: &Arc<Env>,
    ) -> ToolContext {
        ToolContext {
            session_id: id.clone(),
            root_id: id.clone(),
            agent_name: None,
            call_id: "preview".into(),
            project: project.to_owned(),
            cwd: project.to_owned(),
            env: Arc::clone(env),
            session_folder: self.home.session(id),
            daemon_home: self.home.root().to_owned(),
            seen_files: Arc::default(),
            tasks: Default::default(),
            processes: Arc::clone(&self.processes),
        }
    }

    /// Ends what an earlier run left behind, and lets every unfinished turn go on.
    pub async fn start(parts: EngineParts) -> Result<Arc<Self>, EngineError> {
        let EngineParts { home, config, store, tools, processes, .. } = parts;
        let catalog = catalog(&config)?;
        let today = day_of(now_ms());
        let ledger = Ledger::new(today.clone(), store.spent_on(&today).await?);
        let permissions =
            PermissionSources::new(&parts.daemon_env, &home, store.trusted_projects().await?);
        let engine = Arc::new_cyclic(|engine| Self {
            language_servers: lsp::Pool::new(Arc::clone(&processes), config.lsp.clone()),
            mcp: crate::mcp::Mcp::new(engine, &home, &config, &processes),
            schedules: crate::schedules::Schedules::new(&parts.daemon_env),
            telemetry: crate::telemetry::Telemetry::new(parts.observer, &parts.daemon_env),
            permissions,
            ledger,
            home,
            config,
            store,
            catalog,
            provider: Provider::default(),
            file_hashes: Default::default(),
            git_configs: Default::default(),
            file_indexes: Default::default(),
            tools: with_own_tools(tools, engine),
            processes,
            keys: Keyring::new(parts.daemon_env, parts.lends_own_key, parts.handover),
            inquiries: Default::default(),
            checklists: Default::default(),
            hooks: Default::default(),
            callbacks: Default::default(),
            memory: Default::default(),
            skill_folders: Default::default(),
            plugin_changes: Default::default(),
            registry: Default::default(),
            feeds: Default::default(),
            delays: Default::default(),
            notifier: Default::default(),
            imports: Default::default(),
            transfers: Default::default(),
            machines: parts.machines,
            prefixes: Default::default(),
            trees: Default::default(),
            watchers: Default::default(),
            worktrees: Default::default(),
            turn_ended: Default::default(),
            session_deleted: Default::default(),
            stopping: Default::default(),
            tasks: Default::default(),
        });
        let (store, processes) = (&engine.store, &engine.processes);
        let ((), busy, with_letters) =
            tokio::join!(processes.end_all(), store.busy_sessions(), store.sessions_with_letters());
        with_letters?.iter().for_each(|session| engine.ring(session));
        for session in busy? {
            engine.send(&session.session_id, Command::Wake)?;
        }
        engine.spawn_upkeep(Arc::clone(&engine).keep_index());
        engine.spawn_upkeep(Arc::clone(&engine).purge_index());
        engine.spawn_upkeep(Arc::clone(&engine).resume_listening());
        engine.spawn_upkeep(Arc::clone(&engine).keep_schedules());
        engine.spawn_upkeep(Arc::clone(&engine).return_freed_memory());
        if engine.config.notify.is_on() {
            engine.spawn_upkeep(Arc::clone(&engine).send_notices());
        }
        if engine.config.sessions.retention_days > 0 {
            engine.spawn_upkeep(Arc::clone(&engine).apply_retention());
        }
        Ok(engine)
    }

    /// Leaves every turn resumable, ends all children, and closes the store.
    pub async fn stop(&self) -> Handover {
        self.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        self.finish_reports().await;
        self.stop_language_servers(None);
        self.mcp.pool.stop_all().await;
        self.processes.end_all().await;
        if let Err(error) = self.store.close().await {
            tracing::error!("could not close the database: {error}");
        }
        self.keys.handover()
    }

    pub fn loaded_sessions(&self) -> usize {
        self.registry.len()
    }

    pub async fn create(self: &Arc<Self>, params: CreateParams) -> Result<SessionId, EngineError> {
        let id = new_session_id(params.session_id.clone())?;
        let worktree = params.worktree.clone();
        let (fast, max_budget_usd) = (params.fast, checked_budget(params.max_budget_usd)?);
        let draft = self.draft(&id, params, OnBroken::Fail).await?;
        let changes = SessionChanges { fast, max_budget_usd, ..Default::default() };
        self.create_drafted(id, draft, changes, worktree, None).await
    }

    /// `access` is the endpoint and key to use, unless the draft's environment names others.
    pub(crate) async fn create_drafted(
        self: &Arc<Self>,
        id: SessionId,
        draft: Draft,
        changes: SessionChanges,
        worktree: Option<String>,
        access: Option<&ProviderAccess>,
    ) -> Result<SessionId, EngineError> {
        let Draft { cwd, setup, allowed_tools, mode, env, model, effort, permissions } = draft;
        let worktree = worktree.map(|name| (name, env.clone()));
        let admitted = self.admit_env(env, access, &permissions.settings)?;
        let model = self.checked_model(
            model.or(admitted.model).as_deref().unwrap_or("default"),
            &permissions.settings,
            &admitted.stored.access.pins,
        )?;
        let variables = admitted.variables.into_iter().chain(admitted.secrets.clone());
        let (variables, own_setup) = (Arc::new(variables.collect()), setup.clone());
        let env = admitted.stored;
        let created =
            Record::Created { cwd, model, permission_mode: mode, allowed_tools, setup, env };
        let mut log = Log::create(id.clone(), created, admitted.plain)?;
        let changes = SessionChanges { effort, ..changes };
        if changes != SessionChanges::default() {
            log.append(Record::Updated(changes));
        }
        let is_hooked = permissions.hooks.of(HookEvent::WorktreeCreate).next().is_some();
        if let Some((name, env)) = worktree.as_ref().filter(|_| !is_hooked) {
            Box::pin(self.start_in_worktree(&mut log, name, env, &permissions.settings)).await?;
        }
        self.ask(&id, |reply| Command::Create(Box::new(log), admitted.secrets, reply)).await?;
        if let Some((name, _)) = worktree.filter(|_| is_hooked) {
            Box::pin(self.start_in_hooks_worktree(&id, &name)).await?;
        }
        // They start while the user types.
        let (setup, permissions) = (&own_setup, &*permissions);
        self.start_servers(crate::mcp::McpUser { root: &id, setup, permissions, env: &variables });
        Ok(id)
    }

    /// Returns the `seq` of the stored prompt.
    pub async fn prompt(self: &Arc<Self>, params: PromptParams) -> Result<u64, EngineError> {
        self.ask(&params.session_id.clone(), |reply| Command::Prompt(params, reply)).await
    }

    pub async fn interrupt(
        self: &Arc<Self>,
        params: InterruptParams,
    ) -> Result<Option<PromptId>, EngineError> {
        self.ask(&params.session_id.clone(), |reply| Command::Interrupt(params, reply)).await
    }

    pub async fn continue_turn(
        self: &Arc<Self>,
        params: ContinueParams,
    ) -> Result<(), EngineError> {
        self.delays.hurry(&params.session_id);
        self.ask(&params.session_id.clone(), |reply| Command::Continue(params, reply)).await
    }

    pub async fn update(self: &Arc<Self>, params: UpdateParams) -> Result<Session, EngineError> {
        self.ask(&params.session_id.clone(), |reply| Command::Update(params.into(), reply)).await
    }

    pub async fn answer(self: &Arc<Self>, params: AnswerParams) -> Result<(), EngineError> {
        let session =
            self.store.session_of_approval(&params.approval_id).await?.ok_or_else(|| {
                let id = one_line(params.approval_id.as_str(), 80);
                let message =
                    format!("there is no approval `{id}`; `claudectl approvals` lists them");
                EngineError::new(ErrorCode::NotFound, message)
            })?;
        self.ask(&session, |reply| Command::Answer(params, reply)).await
    }

    pub async fn stop_task(self: &Arc<Self>, params: TaskStopParams) -> Result<(), EngineError> {
        self.ask(&params.session_id, |reply| Command::StopTask(params.task_id, reply)).await
    }

    pub async fn rewind(
        self: &Arc<Self>,
        params: RewindParams,
    ) -> Result<RewindResponse, EngineError> {
        self.ask(&params.session_id.clone(), |reply| Command::Rewind(params, reply)).await
    }

    pub async fn close(self: &Arc<Self>, params: CloseParams) -> Result<(), EngineError> {
        let (id, only_if_idle) = (params.session_id.clone(), params.only_if_idle);
        self.ask(&id, |reply| Command::Close(params, reply)).await?;
        if only_if_idle { Ok(()) } else { self.close_agents(&id).await }
    }

    pub async fn delete(self: &Arc<Self>, id: &SessionId) -> Result<(), EngineError> {
        self.ask(id, |reply| Command::Delete(None, reply)).await?;
        Ok(self.store.reclaim_space().await?)
    }

    /// Returns the endpoint that the key is now bound to.
    pub fn login(&self, params: LoginParams) -> Result<String, EngineError> {
        let kind = params.kind.unwrap_or_default();
        let Endpoint { base_url, key, .. } =
            crate::login::checked_endpoint(params.base_url.as_deref(), kind, params.api_key)?;
        let base_url = base_url.as_str().to_owned();
        let login =
            Login { base_url: base_url.clone(), kind, api_key: key.api_key, model: params.model };
        login.save(&self.home.credentials())?;
        Ok(base_url)
    }

    /// Returns whether there was a login.
    pub fn logout(&self) -> Result<bool, EngineError> {
        Ok(Login::remove(&self.home.credentials())?)
    }

    /// Removes all that there is of a session and its agents. Only its actor calls this.
    pub(crate) async fn erase(self: &Arc<Self>, id: &SessionId) -> Result<(), EngineError> {
        self.close_agents(id).await?;
        self.release_servers(id).await;
        self.processes.end_session(id).await;
        let agents = self.store.addresses(id).await?;
        let all = || agents.iter().map(|agent| &agent.session_id).chain([id]);
        // The folders go first, since nothing would lead to them after a crash in between.
        for id in all().filter(|id| uuid::Uuid::try_parse(id.as_str()).is_ok()) {
            let _ = tokio::fs::remove_dir_all(self.home.session(id)).await;
        }
        self.release_claims(id).await?;
        self.store.delete_session(id).await?;
        self.checklists.tell(&clauded_proto::ChecklistId::Own(id.clone()));
        self.keys.set_secrets(id, Env::new());
        self.watchers.followers.changed(id);
        for id in all() {
            self.feeds.get(id).change(|live| live.deleted = true);
            self.watchers.session_deleted(id);
        }
        self.session_deleted.notify_one();
        Ok(())
    }

    pub(crate) fn spawn_upkeep(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.stopping.clone().run_until_cancelled_owned(work));
    }

    /// Also finishes what a daemon before this one left.
    async fn purge_index(self: Arc<Self>) {
        // Sessions tend to be deleted in crowds, and one pass does for all of them.
        const GATHERING: Duration = Duration::from_secs(1);
        const REST: Duration = Duration::from_secs(600);
        loop {
            tokio::time::sleep(GATHERING).await;
            if self.store.index_holds_deleted().await.unwrap_or(false) {
                if let Err(error) = self.store.purge_index().await {
                    tracing::warn!("could not take deleted words out of the index: {error}");
                }
                tokio::time::sleep(REST).await;
            }
            self.session_deleted.notified().await;
        }
    }

    async fn apply_retention(self: Arc<Self>) {
        let kept = DAY * self.config.sessions.retention_days.into();
        let sweep = async || -> Result<(), EngineError> {
            let oldest = now_ms() - kept.as_millis() as i64;
            let expired = self.store.sessions_idle_since(oldest).await?;
            for id in &expired {
                tracing::info!("deleting {id}, which is past the retention period");
                if let Err(error) = self.ask(id, |it| Command::Delete(Some(oldest), it)).await {
                    tracing::warn!("could not delete {id}: {error}");
                }
            }
            if !expired.is_empty() {
                self.store.reclaim_space().await?;
            }
            Ok(())
        };
        loop {
            if let Err(error) = sweep().await {
                tracing::warn!("could not apply the retention period: {error}");
            }
            tokio::time::sleep(DAY).await;
        }
    }
}

/// Fails if the config describes a model or a provider wrongly.
pub fn catalog(config: &Config) -> Result<Catalog, EngineError> {
    let catalog =
        Catalog::built_in().and_then(|catalog| catalog.with_models(config.models.clone()));
    let catalog = catalog.map_err(|error| format!("[models] in config.toml is not valid: {error}"));
    let with_providers = |catalog: Catalog| {
        let catalog = catalog.with_providers(config.providers.clone());
        catalog.map_err(|cause| format!("config.toml is not valid: {cause}"))
    };
    let catalog = catalog.and_then(with_providers);
    catalog.map_err(|message| EngineError::new(ErrorCode::InvalidSettings, message))
}

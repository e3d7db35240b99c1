//! What clients ask of a session. A command checks everything before it appends anything.

use clauded_proto::{
    AnswerParams, CallId, CloseParams, ContentBlock, ContinueParams, Env, ErrorCode,
    InterruptParams, PauseCause, PromptId, PromptParams, RewindParams, RewindResponse, Session,
    SessionChanges, TaskId, TimeMs, UpdateParams, limits, one_line, plain_text,
};
use tokio::sync::oneshot;

use super::Actor;
use super::connections::{Connection, Permit};
use crate::EngineError;
use crate::agents::letter::Letter;
use crate::agents::only_for_roots;
use crate::agents::tool::Order;
use crate::budget::checked_budget;
use crate::intake::{checked_content, into_blocks, prompt_hash};
use crate::log::record::{Ending, Prompt, Record, TurnOptions};
use crate::log::{Log, TITLE_CHARS};
use crate::schedules::Trigger;
use crate::setup::{
    checked_directories, checked_layers, checked_plugin_dirs, checked_rules, flag_settings,
};
use crate::slash::{Invocation, Name};
use clauded_policy::RuleKind;

pub(crate) type Reply<T> = oneshot::Sender<Result<T, EngineError>>;
/// Told whether the command's records were stored.
pub(super) type Acknowledgement = Box<dyn FnOnce(Result<(), EngineError>) + Send + Sync>;

pub(crate) enum Command {
    /// Stores a new session, with its secret variables. The log is not committed yet.
    Create(Box<Log>, Env, Reply<()>),
    /// Only loads the session, which lets it recover.
    Wake,
    /// A letter is stored for the session.
    Mail,
    /// From one of the session's own calls.
    Order(CallId, Order, Reply<()>),
    Prompt(PromptParams, Reply<u64>),
    /// From a schedule, with its prompt as it was written.
    Scheduled(Box<(PromptParams, Trigger, String)>, Reply<u64>),
    Interrupt(InterruptParams, Reply<Option<PromptId>>),
    Continue(ContinueParams, Reply<()>),
    Update(Box<UpdateParams>, Reply<Session>),
    Answer(AnswerParams, Reply<()>),
    /// From the sandbox's proxy, and not from a client.
    Connect(Connection, Reply<Permit>),
    /// From a running call.
    Visit(super::visits::Visit),
    /// From an MCP server.
    Mcp(super::McpCommand),
    StopTask(TaskId, Reply<()>),
    SaveStyle(String, Reply<()>),
    Background(Option<CallId>, Reply<Vec<CallId>>),
    Rewind(RewindParams, Reply<RewindResponse>),
    Transfer(clauded_proto::TransferChange, Reply<()>),
    Close(CloseParams, Reply<()>),
    /// With a time, it spares a session that was used since.
    Delete(Option<TimeMs>, Reply<()>),
}

impl Command {
    pub(crate) fn refuse(self, error: EngineError) {
        match self {
            Self::Wake | Self::Mail => {}
            Self::Prompt(_, reply) | Self::Scheduled(_, reply) => drop(reply.send(Err(error))),
            Self::Interrupt(_, reply) => drop(reply.send(Err(error))),
            Self::Connect(_, reply) => drop(reply.send(Err(error))),
            Self::Visit(visit) => visit(Err(error)),
            Self::Background(_, reply) => drop(reply.send(Err(error))),
            Self::Mcp(command) => command.refuse(error),
            Self::Update(_, reply) => drop(reply.send(Err(error))),
            Self::Rewind(_, reply) => drop(reply.send(Err(error))),
            Self::Create(.., reply)
            | Self::Order(.., reply)
            | Self::Continue(_, reply)
            | Self::Answer(_, reply)
            | Self::StopTask(_, reply)
            | Self::Transfer(_, reply)
            | Self::SaveStyle(_, reply)
            | Self::Close(_, reply)
            | Self::Delete(_, reply) => drop(reply.send(Err(error))),
        }
    }
}

impl Actor {
    /// Boxed, so that the rare large futures in here don't weigh on every waiting actor.
    pub(super) fn handle(&mut self, command: Command) -> futures_util::future::BoxFuture<'_, ()> {
        Box::pin(async move {
            let Some(command) = self.unless_frozen(command).await else { return };
            match command {
                Command::Create(..) => {
                    let message = format!(
                        "the session {} exists; resume it, or pick another id",
                        self.log.id()
                    );
                    command.refuse(EngineError::new(ErrorCode::Conflict, message));
                }
                Command::Wake => {}
                Command::Mail => self.has_mail = true,
                // What it appends is the session's own work, which a failed commit must not undo.
                Command::Order(call, order, reply) => {
                    drop(reply.send(self.take_order(call, order).await))
                }
                Command::Prompt(params, reply) => {
                    let outcome = self.prompt(params, None).await;
                    self.answer(reply, outcome);
                }
                Command::Scheduled(scheduled, reply) => {
                    let outcome = self.take_scheduled(*scheduled).await;
                    self.answer(reply, outcome);
                }
                Command::Interrupt(params, reply) => {
                    let outcome = Ok(self.interrupt(params));
                    self.answer(reply, outcome);
                }
                Command::Continue(params, reply) => {
                    let outcome = self.continue_turn(params.env);
                    self.answer(reply, outcome);
                }
                Command::Update(params, reply) => {
                    let outcome = self.update_with_hooks(*params, "sdk");
                    self.answer(reply, outcome);
                }
                Command::Answer(params, reply) => {
                    let outcome = self.answer_approval(params).await;
                    self.answer(reply, outcome);
                }
                Command::Connect(connection, reply) => match self.follow_root().await {
                    Ok(()) => self.decide_connection(connection, reply),
                    Err(error) => self.answer(reply, Err(error)),
                },
                Command::Visit(visit) => visit(Ok(self)),
                Command::Mcp(command) => self.handle_mcp(command).await,
                Command::Background(call, reply) => {
                    let moved = Box::pin(self.move_to_background(call)).await;
                    self.answer(reply, Ok(moved));
                }
                Command::StopTask(id, reply) => {
                    let outcome = self.stop_task(&id);
                    self.answer(reply, outcome);
                }
                Command::SaveStyle(name, reply) => {
                    let outcome = self.save_style(&name).await;
                    self.answer(reply, outcome);
                }
                Command::Rewind(params, reply) => {
                    match self.rewind(params).await {
                        // It commits by itself. If that failed, the refusal must undo its records.
                        Err(error) if self.log.has_uncommitted() => {
                            self.undo_and_refuse(reply, error)
                        }
                        outcome => self.answer(reply, outcome),
                    }
                }
                Command::Transfer(change, reply) => {
                    let outcome = self.change_transfer(change);
                    self.answer(reply, outcome);
                }
                Command::Close(params, reply) => self.begin_close(params.only_if_idle, reply),
                Command::Delete(time, reply) => self.begin_delete(time, reply),
            }
        })
    }

    pub(super) fn answer<T: Send + Sync + 'static>(
        &mut self,
        reply: Reply<T>,
        outcome: Result<T, EngineError>,
    ) {
        // A caller that has gone changes nothing: the work belongs to the daemon.
        self.acknowledgements.push(Box::new(|stored| drop(reply.send(stored.and(outcome)))));
    }

    fn undo_and_refuse(&mut self, reply: Reply<RewindResponse>, error: EngineError) {
        self.log.spoil(error.clone());
        self.answer(reply, Err(error));
    }

    pub(super) async fn prompt(
        &mut self,
        params: PromptParams,
        scheduled: Option<(Trigger, String)>,
    ) -> Result<u64, EngineError> {
        let (trigger, saved) = scheduled.unzip();
        if self.log.state().run.is_some() {
            return Err(EngineError::invalid(
                "a workflow's run follows its script, and takes no prompt",
            ));
        }
        let (id, blocks) = (params.prompt_id, into_blocks(params.content));
        if id.as_str().len() > limits::PROMPT_ID_BYTES {
            let message = format!("a promptId may have {} bytes", limits::PROMPT_ID_BYTES);
            return Err(EngineError::new(ErrorCode::LimitExceeded, message));
        }
        let hash = prompt_hash(&blocks)?;
        let known = self.engine.store.prompt(self.log.id(), &id).await?;
        if let Some(known) = known.filter(|_| !params.resumes_deferred) {
            if known.content_hash != hash {
                let message =
                    format!("the promptId `{id}` was used for other content; pick a new one");
                return Err(EngineError::new(ErrorCode::Conflict, message));
            }
            // It may be sent again because the daemon restarted, and then bring the lost key.
            if self.log.state().pause().is_some_and(|pause| pause.cause == PauseCause::KeyNeeded) {
                let _ = self.continue_turn(params.env);
            }
            return Ok(known.seq);
        }
        if self.log.state().queue.len() >= limits::QUEUED_PROMPTS {
            let message = format!(
                "{} prompts wait in this session; let some run first",
                limits::QUEUED_PROMPTS
            );
            return Err(EngineError::new(ErrorCode::LimitExceeded, message));
        }
        self.check_client(params.client_id.as_ref())?;
        if params.max_turns == Some(0) {
            return Err(EngineError::invalid("maxTurns must be at least 1"));
        }
        let run = self.checked_run(params.run.map(|run| *run))?;
        let permissions = self.permissions_under(&run)?;
        let settings = &permissions.settings;
        permissions.check_mode(params.permission_mode)?;
        if params.appends_only && (params.shell || params.goal.is_some()) {
            return Err(EngineError::invalid("appendsOnly can't go with shell or goal"));
        }
        let is_verbatim = params.verbatim || params.shell || params.appends_only;
        let mut options = TurnOptions {
            command: None,
            goal: None,
            skills: Default::default(),
            mcp_prompt: match blocks.first() {
                Some(clauded_proto::PromptBlock::Text { text }) if !is_verbatim => {
                    text.starts_with("/mcp__").then(|| text.clone())
                }
                _ => None,
            },
            max_turns: params.max_turns,
            max_budget_usd: checked_budget(params.max_budget_usd)?,
            headless: params.headless,
            answers_approvals: params.answers_approvals,
            pauses_on_failure: params.pauses_on_failure && !params.headless,
            is_delegated: false,
            // A schedule's prompt is no work of whoever once brought the session its variables.
            trace: self.callers_link(params.env.as_ref()).filter(|_| trigger.is_none()),
            trigger: trigger.map(Box::new),
            spent_usd: 0.0,
            run,
            permission_mode: params.permission_mode,
            allowed_tools: checked_rules(RuleKind::Allow, params.allowed_tools)?,
            disallowed_tools: checked_rules(RuleKind::Deny, params.disallowed_tools)?,
            directories: checked_directories(params.additional_directories)?,
            sandbox: params.sandbox,
            fallback_model: params
                .fallback_model
                .map(|name| self.engine.checked_model(&name, settings, self.pins()))
                .transpose()?,
        };
        if params.resumes_deferred {
            return self.resume_deferred(options, params.env, settings);
        }
        let mut content = checked_content(blocks).await?;
        let cwd = &self.log.state().session.cwd;
        if clauded_settings::worktree_place(cwd).is_some() {
            let session = &self.log.state().session;
            Box::pin(self.engine.reopen_worktree(session, &self.env, settings)).await?;
        }
        if !cwd.is_dir() {
            let message = format!(
                "the session's directory {} is gone; put it back, or start a new session",
                cwd.display()
            );
            return Err(EngineError::new(ErrorCode::MissingDirectory, message));
        }
        let is_plain = is_verbatim || options.mcp_prompt.is_some();
        let typed = if is_plain { &[] } else { &content.blocks[..] };
        let skills = self.typed_skills(typed, &permissions).await?;
        let command = if skills.is_empty() { Invocation::read(typed)? } else { None };
        let command =
            if params.shell { Some(Invocation::of_shell(&content.blocks)?) } else { command };
        command.iter().try_for_each(|command| self.check_agent_can(command.name))?;
        let goal = self.wanted_goal(params.goal, command.as_ref(), &content.blocks)?;
        if goal.is_some() && (params.shell || !skills.is_empty()) {
            return Err(EngineError::invalid("a slash or shell command can't be a goal"));
        }
        // A command can mend what would refuse a prompt, and most need no key.
        let admitted = match &command {
            Some(command) if !command.is_prompt() && goal.is_none() => {
                self.admit(params.env, settings).unwrap_or(None)
            }
            _ => {
                self.engine.checked_model(
                    &self.log.state().session.model,
                    settings,
                    self.pins(),
                )?;
                self.admit(params.env, settings)?
            }
        };
        self.engine.restore_results(self.log.state()).await?;

        let command = match command {
            Some(Invocation { name: Name::Dream, .. }) => {
                let argument = self.engine.dream_prompt(self.log.id(), &id).await?;
                Some(Invocation { name: Name::Dream, argument })
            }
            other => other,
        };

        if params.client_id.is_none() {
            self.forget_other_run(&options.run);
            self.forget_gone_client();
            // A schedule's prompt is under the mode that the session has.
            let own_mode = self.log.state().setup.own_mode.filter(|_| options.trigger.is_none());
            options.permission_mode = options.permission_mode.or(own_mode);
        }
        let env = admitted.and_then(|admitted| self.take_prompts_env(&id, admitted));
        self.resume_if_mended();
        self.tell_paused_agents(&Letter::Retry);
        let typed = if skills.is_empty() { saved } else { Some(plain_text(&content.blocks[..1])) };
        let state = self.log.state();
        if command.is_none() && state.conversation.prompts == 0 && state.queue.is_empty() {
            // A client with no prompt of its own sends this one.
            let initial = state.setup.role.initial_prompt.as_ref().map(ContentBlock::text);
            let initial = initial.filter(|block| content.blocks.first() != Some(block));
            content.blocks.splice(..0, initial);
        }
        for blob in content.blobs {
            self.log.attach(blob);
        }
        let mode = if options.mcp_prompt.is_some() { Default::default() } else { params.mode };
        let (blocks, device) = (content.blocks, params.device);
        let prompt = Prompt { id, mode, content: blocks, options, env, typed, device };
        if let Some(terms) = goal {
            return Ok(self.take_goal(prompt, hash, terms, command.is_some()));
        }
        Ok(match command {
            Some(command) if params.shell => self.take_users_command(prompt, hash, command),
            Some(command) => self.take_command(prompt, hash, command, settings).await,
            None if params.appends_only => self.take_appended(prompt, hash),
            None if !skills.is_empty() => self.take_typed_skills(prompt, hash, skills),
            None => self.log.append_prompt(prompt, hash),
        })
    }

    fn interrupt(&mut self, params: InterruptParams) -> Option<PromptId> {
        let state = self.log.state();
        if let Some(id) =
            params.prompt_id.clone().filter(|id| state.queue.iter().any(|p| p.id == *id))
        {
            self.log.withdraw(id.clone());
            return Some(id);
        }
        let (running, steered) =
            (&state.session.turn.as_ref()?.prompt_id, &state.turn.as_ref()?.steered);
        let is_meant =
            params.prompt_id.as_ref().is_none_or(|id| id == running || steered.contains(id));
        let stopped = (is_meant && !params.only_if_queued).then(|| running.clone())?;
        self.stop_turn(Ending::INTERRUPTED);
        Some(stopped)
    }

    fn continue_turn(&mut self, env: Option<Env>) -> Result<(), EngineError> {
        let permissions = self.read_permissions(&self.log.state().setup)?;
        if let Some(admitted) = self.admit(env, &permissions.settings)? {
            self.change_env(admitted);
        }
        self.resume_if_mended();
        match self.log.state().pause().map(|pause| pause.cause) {
            Some(PauseCause::KeyNeeded) => return Err(self.missing_key()),
            Some(_) => drop(self.log.append(Record::TurnResumed)),
            None => {}
        }
        self.tell_paused_agents(&Letter::Resume);
        Ok(())
    }

    pub(super) fn update(&mut self, mut params: UpdateParams) -> Result<Session, EngineError> {
        let mut setup = self.log.state().setup.clone();
        self.reshape(&mut setup, &mut params)?;
        let title = params.title.map(|title| one_line(&title, TITLE_CHARS));
        if title.as_ref().is_some_and(String::is_empty) {
            return Err(EngineError::invalid("the title is empty"));
        }
        let mut secrets = Env::new();
        let new_directories = checked_directories(params.additional_directories)?;
        setup.directories.retain(|directory| !new_directories.contains(directory));
        setup.directories.extend(new_directories);
        setup.sandbox = params.sandbox.unwrap_or(setup.sandbox);
        setup.mcp = params.mcp.map_or(Ok(setup.mcp), |mcp| self.engine.checked_mcp(mcp))?;
        if let Some(servers) = params.additional_mcp_servers.filter(|it| !it.is_empty()) {
            self.engine.add_mcp_servers(&mut setup.mcp, servers)?;
        }
        setup.sources.layers = checked_layers(params.setting_sources)?.or(setup.sources.layers);
        if let Some(paths) = params.plugin_dirs {
            setup.sources.plugin_dirs = checked_plugin_dirs(paths)?;
        }
        if let Some(settings) = params.settings {
            setup.sources.flag = Some(flag_settings(settings, &mut secrets)?);
        }
        if let Some(name) = secrets.keys().next() {
            let message = format!(
                "settings are stored, so send {name} in a prompt's env, or name a settings file"
            );
            return Err(EngineError::invalid(message));
        }
        let is_new_setup = setup != self.log.state().setup;
        if let Some(agent) = &self.log.state().session.agent
            && (is_new_setup || params.permission_mode.is_some() || params.allowed_tools.is_some())
        {
            return Err(only_for_roots("be given other permissions", &agent.root_id));
        }
        let mut changes = SessionChanges {
            title,
            model: None,
            permission_mode: params.permission_mode,
            allowed_tools: params
                .allowed_tools
                .map(|rules| checked_rules(RuleKind::Allow, Some(rules)))
                .transpose()?,
            archived: params.archived,
            effort: params.effort,
            fast: params.fast,
            max_budget_usd: checked_budget(params.max_budget_usd)?,
        };
        // Renaming and archiving must work while a settings file is broken.
        if is_new_setup || params.model.is_some() || params.permission_mode.is_some() {
            let permissions = self.read_permissions(&setup)?;
            permissions.check_mode(params.permission_mode)?;
            changes.model = params
                .model
                .map(|name| self.engine.checked_model(&name, &permissions.settings, self.pins()))
                .transpose()?;
        }
        if is_new_setup {
            let known = &self.log.state().setup;
            let has_new_servers = (&setup.mcp, &setup.client) != (&known.mcp, &known.client);
            self.log.append(Record::SetupChanged(setup));
            if has_new_servers && let Ok(permissions) = self.reload_permissions() {
                self.serving.read_again();
                self.follow_servers(&permissions);
            }
        }
        if changes != SessionChanges::default() {
            self.append_changes(changes, params.client_id.is_some());
        }
        Ok(self.log.state().session.clone())
    }

    fn stop_task(&mut self, id: &TaskId) -> Result<(), EngineError> {
        if let Some(agent) = self.agent_called(id.as_str()).cloned() {
            self.stop_agent(&agent, None, false);
            return Ok(());
        }
        let missing =
            || format!("no task `{id}` runs in this session; session/get lists those that do");
        let task =
            self.tasks.get(id).ok_or_else(|| EngineError::new(ErrorCode::NotFound, missing()))?;
        task.stop.cancel();
        Ok(())
    }
}

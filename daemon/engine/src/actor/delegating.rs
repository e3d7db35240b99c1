//! Starting and stopping a session's agents. An agent's first events are stored in its parent's
//! commit, so after a crash there are either both or neither.

use std::sync::Arc;

use clauded_policy::Access;
use clauded_proto::{
    Agent, AgentKind, AgentSource, CallId, ContentBlock, ErrorCode, PromptMode, SessionChanges,
    SessionId, Task, TaskId, ToolDetail, Usage, Verdict, WorkflowChange,
};
use clauded_settings::{AgentDefinition, repository_root};
use clauded_store::{Blob, content_hash};
use clauded_tools::ToolOutput;
use serde_json::json;

use super::Actor;
use crate::agents::letter::Letter;
use crate::agents::role::{AGENT_PROMPT, Member};
use crate::agents::tool::{Assignment, Order, Part};
use crate::agents::{TASK_PROMPT_ID, wording};
use crate::log::family::{AgentRecord, Child};
use crate::log::record::{Prompt, Record, Setup, TurnOptions};
use crate::log::{Log, PendingCall, needed_blob};
use crate::permissions::Permissions;
use crate::trace::SpanKey;
use crate::window::is_set;
use crate::workflows::wording::STEP_PROMPT;
use crate::{EngineError, notes};

const FORK: &str = "fork";
const WORKFLOW: &str = "workflow";
const GENERAL: &str = "general-purpose";

/// An agent that is about to be.
struct Plan {
    id: SessionId,
    kind: AgentKind,
    /// A fork has none.
    definition: Option<AgentDefinition>,
    name: String,
    model: String,
    is_background: bool,
    is_isolated: bool,
}

impl Actor {
    /// Unless it fails, the call is the actor's to end from here on.
    pub(super) async fn take_order(
        &mut self,
        call: CallId,
        order: Order,
    ) -> Result<(), EngineError> {
        let is_live = self.log.state().turn.as_ref().is_some_and(|turn| turn.ending.is_none());
        if !is_live || !self.calls.contains_key(&call) {
            return Err(EngineError::invalid(notes::NOT_RUN));
        }
        let output = match order {
            Order::Start(assignment) => self.start_agent(Some(&call), *assignment).await?.1,
            Order::Stop(agent) => {
                let child = self.log.state().family.agents.get(&agent);
                if child.is_none_or(|child| child.waiter.is_some()) {
                    return Err(EngineError::invalid("That agent has ended, or is about to."));
                }
                self.stop_agent(&agent, Some(call.clone()), false);
                None
            }
            Order::FormTeam { name, purpose } => Some(self.form_team(name, purpose)?),
            Order::EndTeam => Some(self.end_team()?),
        };
        self.calls.remove(&call);
        if let Some(output) = output {
            self.give_result(&call, output).await;
        }
        Ok(())
    }

    /// The agent with this name, among those that it started and that have not closed.
    pub(super) fn agent_called(&self, name: &str) -> Option<&SessionId> {
        let mut agents = self.log.state().family.agents.iter();
        let found =
            agents.find(|(id, child)| child.task_id.as_str() == name || id.as_str() == name);
        found.map(|(id, _)| id)
    }

    pub(super) fn stop_agent(&mut self, agent: &SessionId, waiter: Option<CallId>, is_quiet: bool) {
        let Some(child) = self.log.state().family.agents.get(agent) else { return };
        let (task_id, agent) = (child.task_id.clone(), agent.clone());
        self.log.post(&agent, &Letter::Stop);
        self.log.append(Record::Agent(AgentRecord::Stopping { agent, task_id, waiter, is_quiet }));
    }

    /// Gives the call that waits for an agent its result now. Returns whether there is such a call.
    pub(super) async fn release_agent(&mut self, call: &CallId) -> bool {
        let state = self.log.state();
        let is_live = state.turn.as_ref().is_some_and(|turn| turn.ending.is_none());
        let awaited = state.session.tasks.iter().find_map(|task| {
            let agent = task.agent_id.as_ref()?;
            let child = state.family.agents.get(agent)?;
            (child.waiter.as_ref() == Some(call) && !child.is_stopping).then_some((task, agent))
        });
        let Some((task, agent)) = awaited.filter(|_| is_live) else { return false };
        let (output, agent) = (without_report(task, agent, wording::moved(task)), agent.clone());
        self.append_agents(AgentRecord::Released(agent));
        self.give_result(call, output).await;
        true
    }

    /// Their reports wake nobody.
    pub(super) fn stop_agents(&mut self, select: impl Fn(&Child) -> bool) {
        let agents = self.log.state().family.agents.iter();
        let selected = agents.filter(|(_, child)| !child.is_stopping && select(child));
        for agent in selected.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.stop_agent(&agent, None, true);
        }
    }

    pub(super) fn task_for(&self, agent: &SessionId, name: &str, description: &str) -> Task {
        Task {
            task_id: TaskId::from(name),
            description: description.to_owned(),
            output_file: self.engine.agent_output(self.log.id(), agent),
            call_id: None,
            agent_id: Some(agent.clone()),
            workflow: None,
        }
    }

    /// Also returns the call's result, unless that waits for the report.
    pub(super) async fn start_agent(
        &mut self,
        call: Option<&CallId>,
        assignment: Assignment,
    ) -> Result<(SessionId, Option<ToolOutput>), EngineError> {
        let permissions = self.reload_permissions()?;
        let plan = self.plan_agent(&assignment, &permissions).await?;
        let variables =
            needed_blob(&self.engine.store, self.log.id(), &self.log.state().env.plain).await?;
        let tree = self.hold_tree().await?;
        let limit = self.engine.config.agents.max_agents;
        // A workflow's steps count too, but only its own limit stops them.
        if !tree.admit_agent(if plan.kind == AgentKind::Step { u32::MAX } else { limit }) {
            let message = format!(
                "{limit} agents were started since the user last spoke, which is the limit \
                 (agents.max_agents in config.toml). Go on without more."
            );
            return Err(EngineError::new(ErrorCode::LimitExceeded, message));
        }
        if plan.kind == AgentKind::Teammate && self.log.state().family.team.is_none() {
            self.form_team(assignment.team.clone().unwrap_or_else(|| "team".into()), None)?;
        }

        let mut first_events = self.first_events(&plan, &assignment, call, Blob::new(variables))?;
        let mut task = self.task_for(&plan.id, &plan.name, &assignment.description);
        if let Some(Part::Workflow(workflow)) = assignment.part {
            task.workflow = Some(workflow.script.name.clone());
            first_events.append(Record::Workflow(WorkflowChange::Started(workflow)));
        }
        task.call_id = call.cloned();
        let output = plan
            .is_background
            .then(|| without_report(&task, &plan.id, wording::started(&task, plan.kind)));
        let waiter = call.filter(|_| output.is_none()).cloned();
        let is_teammate = plan.kind == AgentKind::Teammate;
        // Nothing may be appended before this, as the agent's reports name its `seq`.
        self.log.append(Record::Agent(AgentRecord::Started {
            task,
            is_teammate,
            is_asked: true,
            waiter,
        }));
        self.pass_hooks_on(&mut first_events, &permissions);
        self.log.adopt(first_events);
        Ok((plan.id, output))
    }

    async fn plan_agent(
        &mut self,
        assignment: &Assignment,
        permissions: &Arc<Permissions>,
    ) -> Result<Plan, EngineError> {
        let state = self.log.state();
        let (role, member) = (&state.setup.role, state.setup.member.as_deref());
        let kind = self.kind_of(assignment, permissions)?;
        let type_name = match (kind, &assignment.part) {
            (AgentKind::Fork, _) => FORK,
            (_, Some(Part::Workflow(workflow))) => &workflow.script.name,
            _ => assignment.agent_type.as_deref().unwrap_or(GENERAL),
        };
        // A script picks its own name, and its steps may be of any type.
        let is_script = kind == AgentKind::Workflow;
        if let Some(only) =
            role.agent_types().filter(|only| is_script || !only.contains(&type_name))
        {
            let message = format!("You may start only these types of agent: {}.", only.join(", "));
            return Err(EngineError::new(ErrorCode::Forbidden, message));
        }
        if member.is_some_and(|member| !member.may_delegate) {
            let message = "Agents may not be nested any deeper (agents.max_depth in config.toml).";
            return Err(EngineError::new(ErrorCode::LimitExceeded, message));
        }
        let definition = match kind {
            AgentKind::Fork | AgentKind::Workflow => None,
            _ => {
                let definitions = self.engine.definitions(&state.setup, permissions).await;
                Some(definitions.find(type_name).map_err(EngineError::invalid)?.clone())
            }
        };

        let id = SessionId::from(uuid::Uuid::new_v4().to_string());
        let plain = type_name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "-");
        let name = assignment.name.clone().unwrap_or(format!("{plain}-{}", &id.as_str()[..6]));
        // Claims on tasks go by name, so no two open agents of a tree may share one.
        let is_taken = assignment.name.is_some() && {
            let tree = self.engine.store.addresses(state.session.root_id()).await?;
            tree.iter().any(|agent| agent.name == name && !agent.is_closed)
        };
        if is_taken || state.session.tasks.iter().any(|task| task.task_id.as_str() == name) {
            let message = format!("An agent called {name} is at work already. Pick another name.");
            return Err(EngineError::new(ErrorCode::Conflict, message));
        }
        let is_background = kind != AgentKind::Subagent
            || role.is_coordinator
            || definition.as_ref().is_some_and(|definition| definition.is_background)
            || assignment.is_background == Some(true);
        let is_isolated =
            assignment.is_isolated || definition.as_ref().is_some_and(|it| it.is_isolated);
        if is_isolated && repository_root(&state.session.cwd).is_none() {
            return Err(EngineError::invalid(format!(
                "The agent needs a worktree, but {} is not in a git repository.",
                state.session.cwd.display()
            )));
        }
        let model = self.model_for(assignment, definition.as_ref(), permissions)?;
        Ok(Plan { id, kind, definition, name, model, is_background, is_isolated })
    }

    fn kind_of(
        &self,
        assignment: &Assignment,
        permissions: &Permissions,
    ) -> Result<AgentKind, EngineError> {
        match assignment.part {
            Some(Part::Workflow(_)) => return Ok(AgentKind::Workflow),
            Some(Part::Step) => return Ok(AgentKind::Step),
            None => {}
        }
        let state = self.log.state();
        let member = state.setup.member.as_deref();
        let has_team = state.family.team.is_some()
            || state.setup.agent_teams
            || is_set(&self.env, "CLAUDE_CODE_EXPERIMENTAL_AGENT_TEAMS");
        let joins_team = assignment.name.is_some() && has_team && member.is_none();
        if assignment.team.is_some() || joins_team {
            return match (member, &assignment.name) {
                (Some(_), _) => Err(EngineError::invalid("Only a team's lead adds teammates.")),
                (_, None) => Err(EngineError::invalid("A teammate needs a `name`.")),
                _ => Ok(AgentKind::Teammate),
            };
        }
        let fork = PendingCall::named(FORK.into(), "Agent", json!({ "subagent_type": FORK }));
        let clauded_proto::Ruling { verdict, rules, .. } =
            self.decide(permissions, &fork, &Access::Agent).ruling;
        // A call with no type was decided as one for a subagent, so nobody was asked about a fork.
        let is_unasked = verdict == Verdict::Ask
            && assignment.agent_type.is_none()
            && rules.iter().any(|rule| rule.text.contains(FORK));
        let obstacle = if member.is_some_and(|member| member.is_under_fork) {
            Some("A fork can't fork. Do the work yourself, or name a subagent_type.")
        } else if state.setup.role.is_coordinator {
            Some("A coordinator does not fork. Name a subagent_type.")
        } else if is_unasked || (verdict == Verdict::Deny && !rules.is_empty()) {
            Some("A rule forbids forks. Name a subagent_type.")
        } else if assignment.output_schema.is_some() {
            Some("A fork keeps your tools, so it takes no output_schema. Name a subagent_type.")
        } else {
            assignment.model.as_ref().map(|_| "A fork keeps your model. Leave `model` out.")
        };
        let is_fork = member.is_some_and(|member| member.agent.kind == AgentKind::Fork);
        match (assignment.agent_type.as_deref(), obstacle) {
            (None | Some(FORK), None) => Ok(AgentKind::Fork),
            (None, Some(obstacle)) if is_fork => Err(EngineError::invalid(obstacle)),
            (Some(FORK), Some(obstacle)) => Err(EngineError::invalid(obstacle)),
            _ => Ok(AgentKind::Subagent),
        }
    }

    fn model_for(
        &self,
        assignment: &Assignment,
        definition: Option<&AgentDefinition>,
        Permissions { settings, .. }: &Permissions,
    ) -> Result<String, EngineError> {
        let (engine, state) = (&self.engine, self.log.state());
        let own = state.turn.as_ref().map_or(&state.session.model, |turn| &turn.model);
        let Some(AgentDefinition { about, is_distrusted, .. }) = definition else {
            return Ok(own.clone());
        };
        let (access, pins) = (&state.env.access, self.pins());
        // A server of other models can't be expected to have the one that a built-in agent prefers.
        let has_ours = engine.quick_model(access, &engine.model_now(state, settings)).is_some();
        let preferred = about.model.as_deref().filter(|name| {
            let id = engine.model_id(name, pins);
            let is_keyless = access.lacks_key() && engine.catalog.provider_of(&id).is_none();
            let moves = engine.place(access, &id) != engine.place(access, own);
            (has_ours || about.source != AgentSource::BuiltIn)
                && !(moves && *is_distrusted)
                && !is_keyless
                && engine.is_available(&id, settings, pins)
        });
        // A model that asks for `haiku` out of habit must not take the work off a named provider.
        let is_named = |name: &str| engine.catalog.provider_of(name).is_some();
        let asked = assignment.model.as_deref().filter(|name| is_named(name) || !is_named(own));
        let forced = self.env.get("CLAUDE_CODE_SUBAGENT_MODEL").map(|name| name.trim());
        let forced = forced.filter(|name| !matches!(*name, "" | "inherit"));
        let Some(name) = forced.or(asked).or(preferred) else { return Ok(own.clone()) };
        let id = engine.checked_model(engine.catalog.successor(name), settings, pins)?;
        Ok(engine.catalog.beside(own, id))
    }

    fn setup_for(&self, plan: &Plan, assignment: &Assignment) -> Setup {
        let state = self.log.state();
        let (parent, definition) = (state.setup.member.as_deref(), plan.definition.as_ref());
        let depth = parent.map_or(1, |parent| parent.depth + 1);
        let is_teammate = plan.kind == AgentKind::Teammate;
        let is_fork = plan.kind == AgentKind::Fork;
        let built_in = if is_fork { FORK } else { WORKFLOW };
        let mut setup = state.setup.for_agent(Member {
            agent: Agent {
                name: plan.name.clone(),
                agent_type: definition
                    .map_or(built_in, |definition| &definition.about.name)
                    .to_owned(),
                kind: plan.kind,
                parent_id: self.log.id().clone(),
                root_id: state.session.root_id().clone(),
                color: definition.and_then(|definition| definition.color.clone()),
            },
            depth,
            may_delegate: match plan.kind {
                AgentKind::Workflow => true,
                AgentKind::Step => false,
                _ => depth < self.engine.config.agents.max_depth,
            },
            is_under_fork: is_fork || parent.is_some_and(|parent| parent.is_under_fork),
            is_isolated: plan.is_isolated,
            team: state.family.team.clone().filter(|_| is_teammate),
            started_at_seq: state.session.last_seq + 1,
            root_mode: parent.map_or(state.session.permission_mode, |parent| parent.root_mode),
            mode_changes: parent.map_or(state.family.mode_changes, |parent| parent.mode_changes),
        });
        match definition {
            Some(definition) => {
                setup.take_role(definition);
                let step = if plan.kind == AgentKind::Step { STEP_PROMPT } else { "" };
                let prompt = format!("{}\n\n{AGENT_PROMPT}\n{step}", definition.prompt);
                setup.system_prompt = Some(prompt.trim().to_owned());
            }
            None if !is_fork => {}
            None => {
                setup.system_prompt.clone_from(&state.setup.system_prompt);
                setup.append_system_prompt.clone_from(&state.setup.append_system_prompt);
                let (role, own) = (&mut setup.role, state.setup.role.clone());
                (role.tools, role.mcp_servers, role.needs_trust) =
                    (own.tools, own.mcp_servers, own.needs_trust);
                (role.memory, role.agent_type) = (own.memory, own.agent_type);
            }
        }
        setup.output_schema.clone_from(&assignment.output_schema);
        setup.role.must_plan = assignment.must_plan && is_teammate;
        setup.role.is_read_only |= assignment.must_plan && !is_teammate;
        setup
    }

    fn first_events(
        &self,
        plan: &Plan,
        assignment: &Assignment,
        call: Option<&CallId>,
        variables: Blob,
    ) -> Result<Log, EngineError> {
        let (state, setup) = (self.log.state(), self.setup_for(plan, assignment));
        let session = &state.session;
        let root_mode = setup.member.as_ref().map(|member| member.root_mode).unwrap_or_default();
        let created = Record::Created {
            cwd: session.cwd.clone(),
            model: plan.model.clone(),
            permission_mode: setup.role.mode_under(root_mode),
            allowed_tools: session.allowed_tools.clone(),
            setup,
            env: state.env.clone(),
        };
        let mut log = Log::create(plan.id.clone(), created, variables)?;
        // A fork shares its parent's cache, which another effort would lose.
        let asked = assignment.effort.filter(|_| plan.kind != AgentKind::Fork);
        let effort = plan.definition.as_ref().and_then(|definition| definition.effort);
        log.append(Record::Updated(SessionChanges {
            title: Some(assignment.description.clone()),
            effort: asked.or(effort).or(session.effort),
            fast: session.fast,
            ..SessionChanges::default()
        }));
        if plan.kind == AgentKind::Fork {
            log.inherit_from(&session.session_id, session.last_seq);
            if !state.stored_results.is_empty() {
                let folders =
                    [&session.session_id, &plan.id].map(|id| self.engine.home.session(id));
                let note = notes::folder_moved(&folders[0], &folders[1]);
                log.append(Record::Told(note));
            }
        }
        let text = wording::task(plan.kind, &assignment.prompt);
        let hash = content_hash(text.as_bytes());
        let prompt = Prompt {
            id: TASK_PROMPT_ID.into(),
            mode: PromptMode::Queue,
            content: vec![ContentBlock::text(text)],
            options: TurnOptions {
                skills: self.skills_passed_on(),
                trace: self.link(call.map(SpanKey::Tool)).map(Box::new),
                ..self.options_passed_on()
            },
            typed: None,
            device: None,
            env: None,
        };
        log.append_prompt(prompt, hash);
        Ok(log)
    }

    pub(super) fn options_passed_on(&self) -> TurnOptions {
        let state = self.log.state();
        let options = state.turn.as_ref().map_or(&state.family.next_options, |turn| &turn.options);
        let trace = self.link(None).map(Box::new).or_else(|| options.trace.clone());
        TurnOptions { trace, ..options.passed_on() }
    }

    fn form_team(
        &mut self,
        name: String,
        purpose: Option<String>,
    ) -> Result<ToolOutput, EngineError> {
        if let Some(team) = &self.log.state().family.team {
            let message = format!("You lead the team {team} already. TeamDelete ends it.");
            return Err(EngineError::new(ErrorCode::Conflict, message));
        }
        let text = format!(
            "You lead the team {name}, as team-lead. Add teammates with Agent and a `name`."
        );
        let team = purpose.map_or(name.clone(), |purpose| format!("{name} ({purpose})"));
        self.log.append(Record::Agent(AgentRecord::Team(Some(team))));
        Ok(ToolOutput { text, ..ToolOutput::default() })
    }

    pub(super) fn end_team(&mut self) -> Result<ToolOutput, EngineError> {
        let family = &self.log.state().family;
        family.team.as_ref().ok_or_else(|| EngineError::invalid("You lead no team."))?;
        let is_working =
            |child: &&Child| child.is_teammate && child.asked_at.is_some() && !child.is_stopping;
        let working: Vec<_> =
            family.agents.values().filter(is_working).map(|child| child.task_id.as_str()).collect();
        if !working.is_empty() {
            let message = format!(
                "These are still at work: {}. Wait for them, or stop them.",
                working.join(", ")
            );
            return Err(EngineError::new(ErrorCode::Conflict, message));
        }
        self.stop_agents(|child| child.is_teammate);
        self.log.append(Record::Agent(AgentRecord::Team(None)));
        Ok(ToolOutput { text: "The team has ended.".into(), ..ToolOutput::default() })
    }
}

/// The result of a call whose agent is still at work.
fn without_report(task: &Task, agent: &SessionId, text: String) -> ToolOutput {
    let (session_id, name) = (agent.clone(), task.task_id.to_string());
    let detail = Some(ToolDetail::Agent { session_id, name, calls: 0, usage: Usage::ZERO });
    let fields = match &task.workflow {
        Some(name) => serde_json::json!({
            "status": "async_launched",
            "taskId": task.task_id,
            "taskType": "local_workflow",
            "workflowName": name,
        }),
        None => serde_json::json!({ "outputFile": task.output_file }),
    };
    ToolOutput { text, fields, detail, ..ToolOutput::default() }
}

//! A session's life as an agent: it follows its root's terms, and reports to its parent.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use clauded_proto::{
    AgentKind, Event, EventBody, PermissionMode, SessionChanges, SessionId, SessionStatus, TurnEnd,
};
use clauded_store::Blob;
use serde_json::json;

use super::Actor;
use crate::agents::letter::{Letter, Report};
use crate::agents::role::Member;
use crate::agents::tree::Tree;
use crate::agents::wording;
use crate::compaction::outline::shortened;
use crate::log::family::AgentRecord;
use crate::log::needed_blob;
use crate::log::progress::{Progress, REVIEW};
use crate::log::record::{Ending, Record, Setup, StoredEnv};
use crate::{Engine, EngineError, workflows};

const REVIEWED_REPORT_BYTES: usize = 20_000;

impl Actor {
    pub(super) async fn hold_tree(&mut self) -> Result<Arc<Tree>, EngineError> {
        let state = self.log.state();
        let own = state.setup.member.is_none().then_some(state);
        let tree = self.engine.hold_tree(state.session.root_id(), own).await?;
        Ok(Arc::clone(self.tree.insert(tree)))
    }

    /// Takes in what other sessions have done since the last step.
    pub(super) async fn catch_up(&mut self) {
        if let Err(error) = self.follow_root().await {
            self.stop_turn(Ending::failed(TurnEnd::InternalError, error.to_string()));
        }
        if std::mem::take(&mut self.has_mail)
            && let Err(error) = self.read_mail().await
        {
            tracing::error!("could not read the session's letters: {error}");
        }
    }

    /// A command for an agent that has closed does not open it again. Returns whether it had to act.
    pub(super) fn close_if_left(&mut self) -> bool {
        let state = self.log.state();
        let is_due = state.family.has_left
            && state.session.status == SessionStatus::Idle
            && state.session.tasks.is_empty();
        is_due.then(|| self.log.append(Record::Closed)).is_some()
    }

    /// Brings what the root has changed into this agent's own log.
    pub(super) async fn follow_root(&mut self) -> Result<(), EngineError> {
        let state = self.log.state();
        let terms = state.setup.member.as_ref().and_then(|_| self.tree.as_ref()?.terms());
        let is_new =
            |terms: &Arc<_>| !self.terms.as_ref().is_some_and(|old| Arc::ptr_eq(old, terms));
        let Some(terms) = terms.filter(is_new) else { return Ok(()) };

        let mut setup = state.setup.clone();
        (setup.directories, setup.sandbox) = (terms.directories.clone(), terms.sandbox);
        setup.sources = terms.sources.clone();
        setup.client.clone_from(&terms.client);
        if let Some(member) = &mut setup.member {
            (member.root_mode, member.mode_changes) = (terms.mode, terms.mode_changes);
        }
        self.change_setup(setup);
        let state = self.log.state();
        if state.session.allowed_tools != terms.allowed_tools {
            let allowed_tools = Some(terms.allowed_tools.clone());
            self.log
                .append(Record::Updated(SessionChanges { allowed_tools, ..Default::default() }));
        }

        let state = self.log.state();
        // Each agent notes by itself which variables a restart has lost.
        let secret_names = if terms.secrets.is_some() { &terms.env } else { &state.env };
        let env =
            StoredEnv { secret_names: secret_names.secret_names.clone(), ..terms.env.clone() };
        if env != state.env || self.terms.is_some() {
            let plain =
                needed_blob(&self.engine.store, state.session.root_id(), &env.plain).await?;
            let is_changed = env != state.env;
            self.set_env(serde_json::from_slice(&plain)?);
            if is_changed {
                self.log.attach(Blob::new(plain));
                self.log.append(Record::EnvChanged(env));
            }
        }
        self.terms = Some(terms);
        self.resume_if_mended();
        Ok(())
    }

    /// For an agent. Clients are shown the mode that comes of it.
    pub(super) fn change_setup(&mut self, setup: Setup) {
        let mode = setup.member.as_ref().map(|member| setup.role.mode_under(member.root_mode));
        if setup != self.log.state().setup {
            self.log.append(Record::SetupChanged(setup));
        }
        let permission_mode = mode.filter(|mode| *mode != self.log.state().session.permission_mode);
        if permission_mode.is_some() {
            self.log
                .append(Record::Updated(SessionChanges { permission_mode, ..Default::default() }));
        }
    }

    /// Before each turn, since a worktree that was left untouched is removed with the report.
    pub(super) async fn enter_own_worktree(&mut self) -> Result<(), EngineError> {
        let state = self.log.state();
        if !state.setup.member.as_ref().is_some_and(|member| member.is_isolated) {
            return Ok(());
        }
        let from = state.session.first_cwd().clone();
        let made = self.engine.worktree_for_agent(self.log.id(), &from, &state.setup, &self.env);
        let place = Box::pin(made).await?;
        if place.cwd != self.log.state().session.cwd {
            self.log.append(Record::Told(wording::worktree(&place, &from)));
            self.log.append(Record::Moved { cwd: place.cwd, origin: Some(from) });
        }
        Ok(())
    }

    /// Frees what an agent that closes still holds. Returns what its parent must know of that.
    async fn release(
        &mut self,
        member: &Member,
        progress: &Progress,
    ) -> Result<String, EngineError> {
        let (engine, id) = (Arc::clone(&self.engine), self.log.id().clone());
        // Looking for stray processes costs milliseconds, and most agents start none.
        if progress.ran_commands || member.is_teammate() {
            engine.processes.end_session(&id).await;
        }
        engine.release_claims(&id).await?;
        if !member.is_isolated {
            return Ok(String::new());
        }
        Ok(engine
            .release_agents_worktree(&id)
            .await?
            .as_ref()
            .map(wording::kept)
            .unwrap_or_default())
    }

    /// Has an agent stop, report how far it got, and close.
    pub(super) fn dismiss(&mut self) {
        let state = self.log.state();
        let family = &state.family;
        let is_over = family.has_left && family.progress.is_none();
        if state.setup.member.is_some() && !is_over && !family.is_dismissed {
            self.append_agents(AgentRecord::Dismissed);
            self.log.withdraw_queue();
            self.stop_turn(Ending::INTERRUPTED);
        }
    }

    /// In auto mode the judge sees an agent's work as a whole before its parent does. Returns
    /// whether the turn must wait for that.
    pub(super) fn start_review(&mut self, ending: &Ending) -> bool {
        let state = self.log.state();
        let progress = state.family.progress.as_ref();
        let progress = progress.filter(|progress| progress.calls > 0 && !progress.is_reviewed);
        let (Some(progress), Some(permissions)) = (progress, self.permissions.clone()) else {
            return false;
        };
        if ending.reason != TurnEnd::Completed
            || permissions.permitted(state.mode()) != PermissionMode::Auto
        {
            return false;
        }
        let action = json!({
            "tool": "an agent hands back its finished work",
            "latest_calls": progress.latest_calls,
            "report": shortened(&progress.text, REVIEWED_REPORT_BYTES),
        });
        self.start_judging(&permissions, REVIEW.into(), action);
        true
    }

    /// Returns false while what it has started has yet to end.
    pub(super) async fn report(&mut self) -> bool {
        let state = self.log.state();
        let Some(member) = state.setup.member.clone() else { return false };
        let is_dismissed = state.family.is_dismissed;
        let closes = is_dismissed || !member.is_teammate();
        if closes {
            self.tasks.values().for_each(|task| task.stop.cancel());
            self.stop_agents(|_| true);
            if !self.log.state().session.tasks.is_empty() {
                return false;
            }
        }
        let (id, state) = (self.log.id().clone(), self.log.state());
        let Some(progress) = state.family.progress.clone() else { return false };
        let (mut calls, mut usage) = (progress.calls, progress.usage);
        let (status, summary, mut text) =
            match state.run.as_ref().zip(state.session.workflow.as_ref()) {
                Some((run, counts)) => {
                    (calls, usage) = (run.steps.len() as u32, counts.usage);
                    workflows::wording::account(run, counts, progress.ending.as_ref())
                }
                None => wording::account(&progress, is_dismissed),
            };
        let upto = state.family.work.max(member.started_at_seq);
        let mut left = String::new();
        if closes {
            let released = self.release(&member, &progress).await;
            left =
                released.unwrap_or_else(|error| format!("\n\nTidying up after it failed: {error}"));
        }
        let mut remarks = Vec::new();
        if member.agent.kind == AgentKind::Step {
            text = progress.text.trim().to_owned();
            let warning = progress.warning.map(|it| format!("auto mode's judge objects: {it}"));
            remarks
                .extend(warning.into_iter().chain((!left.is_empty()).then(|| left.trim().into())));
        } else {
            text += &left;
        }
        let report = Report {
            agent: id,
            upto,
            closes,
            status,
            text,
            summary,
            output: progress.output,
            remarks,
            calls,
            usage,
            denials: progress.denials,
        };
        self.log.post(&member.agent.parent_id, &Letter::Report(Box::new(report)));
        self.append_agents(AgentRecord::Handed { status, closes });
        true
    }

    /// Keeps the file in which the parent can read how far this agent is. The log has it all, so a
    /// failure is only logged.
    pub(super) fn write_progress(&self, events: &[Arc<Event>]) {
        let Some(agent) = &self.log.state().session.agent else { return };
        let lines = events.iter().filter_map(|event| match &event.body {
            EventBody::TurnStarted { .. } => Some("[started]".to_owned()),
            EventBody::ReplyCompleted(reply) => Some(reply.text()).filter(|text| !text.is_empty()),
            EventBody::WorkflowChanged(change) => workflows::wording::progress_line(change),
            EventBody::ToolStarted { name, summary, .. } => Some(format!("[{name}: {summary}]")),
            _ => None,
        });
        let text: String = lines.map(|line| line + "\n").collect();
        let path = self.engine.agent_output(&agent.parent_id, self.log.id());
        let append = || {
            std::fs::create_dir_all(path.parent().unwrap_or(&path))?;
            std::fs::File::options()
                .create(true)
                .append(true)
                .open(&path)?
                .write_all(text.as_bytes())
        };
        if !text.is_empty()
            && let Err(error) = append()
        {
            tracing::warn!("could not write {}: {error}", path.display());
        }
    }
}

impl Engine {
    /// It lies in the parent's folder, which the parent may read.
    pub(super) fn agent_output(&self, parent: &SessionId, agent: &SessionId) -> PathBuf {
        self.home.session(parent).join(format!("agent-{agent}.log"))
    }
}

//! Agents: sessions that another session starts. All run on the same loop.
//!
//! Sessions reach each other only through stored [`letter`]s, so whatever one has to tell another
//! survives a crash and arrives once. What the root lays on all of them is in its [`tree`].

pub(crate) mod letter;
pub(crate) mod messaging;
pub(crate) mod peers;
pub(crate) mod role;
pub(crate) mod tool;
pub(crate) mod tree;
pub(crate) mod wording;

use std::sync::Arc;

use clauded_proto::{
    AgentTypesResponse, CloseParams, ErrorCode, SessionId, SettingsParams, TreeParams, TreeResponse,
};
use clauded_settings::{AgentDefinitions, OnBroken};

use self::letter::Letter;
use crate::actor::Command;
use crate::log::record::Setup;
use crate::permissions::Permissions;
use crate::queries::page_size;
use crate::setup::Draft;
use crate::{Engine, EngineError, blocking};

/// Of an agent's first prompt, which its parent wrote.
pub(crate) const TASK_PROMPT_ID: &str = "task";

impl Engine {
    pub async fn tree(&self, params: TreeParams) -> Result<TreeResponse, EngineError> {
        let after = params.cursor.map_or(Ok(0), |cursor| cursor.parse());
        let after = after.map_err(|_| EngineError::bad_cursor())?;
        let mut root = self.session(&params.session_id).await?;
        if let Some(agent) = &root.agent {
            root = self.session(&agent.root_id).await?;
        }
        let (agents, next) =
            self.store.agents(&root.session_id, after, page_size(params.limit)?).await?;
        Ok(TreeResponse { root, agents, next_cursor: next.map(|next| next.to_string()) })
    }

    pub async fn agent_types(
        &self,
        params: SettingsParams,
    ) -> Result<AgentTypesResponse, EngineError> {
        let on_broken =
            if params.session_id.is_some() { OnBroken::UseLastGood } else { OnBroken::Fail };
        let (_, Draft { setup, permissions, .. }) =
            self.subject(params.session_id, params.new_session, on_broken).await?;
        let AgentDefinitions { all, problems, .. } = self.definitions(&setup, &permissions).await;
        let agent_types = all.into_iter().map(|definition| definition.about).collect();
        Ok(AgentTypesResponse { agent_types, problems })
    }

    pub(crate) async fn definitions(
        &self,
        setup: &Setup,
        permissions: &Arc<Permissions>,
    ) -> AgentDefinitions {
        let (finder, given) = (self.finder(setup, permissions), setup.agents.clone());
        blocking(move || finder.look(|around| AgentDefinitions::load(around, given.as_deref())))
            .await
    }

    /// For a letter that is no part of a session's commit.
    pub(crate) async fn post(
        self: &Arc<Self>,
        to: &SessionId,
        letter: &Letter,
    ) -> Result<(), EngineError> {
        self.store.post(&letter.addressed(to)?).await?;
        self.ring(to);
        Ok(())
    }

    /// Tells a session that a letter is stored for it. If it can't hear that now, it is stopping or
    /// swamped, and looks by itself later.
    pub(crate) fn ring(self: &Arc<Self>, id: &SessionId) {
        let _ = self.send(id, Command::Mail);
        self.feeds.get(id).mail.notify_one();
    }

    /// An agent whose log can't be loaded must not leave its parent waiting for ever.
    pub(crate) async fn report_lost(self: &Arc<Self>, id: &SessionId, error: &EngineError) {
        let Ok(Some(agent)) = self.session(id).await.map(|session| session.agent) else { return };
        let report = letter::Report::lost(id.clone(), error);
        if let Err(error) = self.post(&agent.parent_id, &Letter::Report(Box::new(report))).await {
            tracing::error!("could not tell the agent's parent: {error}");
        }
    }

    /// Those that a user woke under an agent that had closed, of which the root knows nothing.
    pub(crate) async fn close_agents(
        self: &Arc<Self>,
        root: &SessionId,
    ) -> Result<(), EngineError> {
        for agent in self.store.busy_agents(root).await? {
            let params = CloseParams { session_id: agent.session_id.clone(), only_if_idle: false };
            if let Err(error) =
                self.ask(&agent.session_id, |reply| Command::Close(params, reply)).await
            {
                tracing::warn!("could not close {}: {error}", agent.session_id);
            }
        }
        Ok(())
    }
}

/// For what only a tree's root can do.
pub(crate) fn only_for_roots(what: &str, root: &SessionId) -> EngineError {
    let message =
        format!("an agent can't {what}; do that to the session that it works for, {root}");
    EngineError::new(ErrorCode::Conflict, message)
}

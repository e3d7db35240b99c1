//! A new session that starts from a copy of another's events.

use std::sync::Arc;

use clauded_proto::{Env, ForkParams, SessionChanges, SessionId};
use clauded_store::Blob;

use crate::actor::Command;
use crate::intake::new_session_id;
use crate::log::record::Record;
use crate::log::transfer::Landing;
use crate::log::{Log, State, needed_blob};
use crate::{Engine, EngineError};

impl Engine {
    /// The source is only read, so it may be in the middle of a turn.
    pub async fn fork(self: &Arc<Self>, params: ForkParams) -> Result<SessionId, EngineError> {
        let (source, id) = (params.session_id, new_session_id(params.new_session_id)?);
        let now = Log::load(&self.store, &source, u64::MAX).await?;
        if let Some(agent) = &now.state().session.agent {
            return Err(crate::agents::only_for_roots("be copied", &agent.root_id));
        }
        let (session, env) = (now.state().session.clone(), now.state().env.clone());
        let mut setup = now.state().setup.without_run();
        // Or two sessions would act on each message.
        setup.mcp.channels.clear();
        let then = match params.at_seq {
            Some(seq) => self.log_at(now.state(), seq).await?,
            None => now,
        };

        let mut log = then.into_copy(id.clone());
        log.settle();
        let (source_folder, folder) = (self.home.session(&source), self.home.session(&id));
        log.append(Record::Forked { source: source.clone(), source_folder, folder });
        let mode_then = log.state().session.permission_mode;
        // Only the conversation goes back in time. A permission that was since taken away stays so.
        log.append(Record::Updated(SessionChanges {
            title: Some(session.title).filter(|title| !title.is_empty()),
            model: Some(session.model),
            permission_mode: Some(session.permission_mode).filter(|mode| *mode != mode_then),
            allowed_tools: Some(session.allowed_tools),
            archived: None,
            effort: session.effort,
            fast: session.fast,
            max_budget_usd: session.max_budget_usd,
        }));
        if log.state().setup != setup {
            log.append(Record::SetupChanged(setup));
        }
        if log.state().env != env {
            let plain = needed_blob(&self.store, &source, &env.plain).await?;
            log.attach(Blob::new(plain));
            log.append(Record::EnvChanged(env));
        }
        let secrets = self.keys.secrets(&source).map(|env| Env::clone(&env)).unwrap_or_default();
        self.ask(&id, |reply| Command::Create(Box::new(log), secrets, reply)).await?;
        // The events were copied in that commit, so they were all there if the source still is.
        let copied = self.copy_checklist(&source, &id).await;
        if let Err(error) = self.session(&source).await.and(copied) {
            self.delete(&id).await?;
            return Err(error);
        }
        Ok(id)
    }

    /// The session as it was after an event that a client named. If it was on another machine then,
    /// it comes as if it had moved here right after.
    pub(crate) async fn log_at(&self, now: &State, seq: u64) -> Result<Log, EngineError> {
        let (id, last_seq) = (&now.session.session_id, now.session.last_seq);
        if !(1..=last_seq).contains(&seq) {
            return Err(EngineError::invalid(format!(
                "the session's events are 1 to {last_seq}, not {seq}"
            )));
        }
        let mut then = Log::load(&self.store, id, seq).await?;
        if let Some(arrival) = now.arrival.as_ref().filter(|it| seq <= it.last_foreign_seq) {
            let variables = Blob::new(needed_blob(&self.store, id, &now.env.plain).await?);
            let landing = Landing::again(now, arrival, variables, self.home.sessions());
            then.settle();
            then.land(&landing, now.session.model.clone())?;
        }
        Ok(then)
    }
}

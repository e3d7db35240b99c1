//! The variables and the endpoint that a session's work uses, and how they change.

use std::sync::Arc;

use clauded_model::Pins;
use clauded_proto::{Env, Pause, PauseCause, PromptId};
use clauded_settings::Settings;

use super::Actor;
use super::request::Exchange;
use crate::EngineError;
use crate::keys::Admitted;
use crate::log::needed_blob;
use crate::log::record::{Record, StoredEnv};

impl Actor {
    pub(super) async fn load_env(&mut self) -> Result<(), EngineError> {
        let plain =
            needed_blob(&self.engine.store, self.log.id(), &self.log.state().env.plain).await?;
        self.set_env(serde_json::from_slice(&plain)?);
        Ok(())
    }

    pub(super) fn set_env(&mut self, mut plain: Env) {
        if let Some(secrets) = self.secrets() {
            plain.extend(Env::clone(&secrets));
        }
        let mut env = Arc::new(plain);
        self.servers_env = Arc::clone(&env);
        let hooks = &self.log.state().hooks;
        if !hooks.variables.is_empty() || !hooks.secret_names.is_empty() {
            self.add_hooks_variables(Arc::make_mut(&mut env));
        }
        self.env = env;
    }

    /// Called when the variables are about to be missed, since a prompt may bring them before.
    pub(super) fn note_lost_variables(&mut self) {
        let names = &self.log.state().env.secret_names;
        if !names.is_empty() && self.secrets().is_none() {
            self.log.append(Record::VariablesLost { names: names.clone() });
        }
        self.note_hooks_lost_variables();
    }

    /// Checks a fresh environment. A session that never had a key looks again, as the user may
    /// have logged in since. One that lost its key takes a prompt without, and then waits visibly.
    pub(super) fn admit(
        &self,
        env: Option<Env>,
        settings: &Settings,
    ) -> Result<Option<Admitted>, EngineError> {
        let access = &self.log.state().env.access;
        let Some(env) = env.or_else(|| access.lacks_key().then(|| self.with_telemetry(&self.env)))
        else {
            return Ok(None);
        };
        let admitted = self.engine.admit_env(env, Some(access), settings)?;
        let model = self.engine.model_now(self.log.state(), settings);
        self.engine.check_key(&admitted.stored.access, &model, settings)?;
        Ok(Some(admitted))
    }

    pub(super) fn pins(&self) -> &Pins {
        &self.log.state().env.access.pins
    }

    /// For the model of the turn that runs.
    pub(super) fn missing_key(&self) -> EngineError {
        let state = self.log.state();
        let model = state.turn.as_ref().map_or(&state.session.model, |turn| &turn.model);
        self.engine.missing_key(&state.env.access, model)
    }

    pub(super) fn pause_for_key(&mut self) {
        let message = self.missing_key().to_string();
        self.log.append(Record::TurnPaused(Pause { cause: PauseCause::KeyNeeded, message }));
    }

    /// An agent has its root's environment. What a client brings it can only supply the key.
    pub(super) fn change_env(&mut self, admitted: Admitted) {
        if self.log.state().setup.member.is_some() {
            return;
        }
        self.engine.keys.set_secrets(self.log.id(), admitted.secrets);
        self.set_env(admitted.variables);
        if admitted.stored != self.log.state().env {
            // A preparation that is under way looks for the old key.
            self.exchange.take_if(|exchange| matches!(exchange, Exchange::Preparing(_)));
            self.log.attach(admitted.plain);
            self.append_env(admitted.stored);
        }
    }

    /// A running turn keeps its environment, unless it waits for a key. Returns what the prompt is
    /// to keep for its own turn.
    pub(super) fn take_prompts_env(
        &mut self,
        prompt: &PromptId,
        admitted: Admitted,
    ) -> Option<StoredEnv> {
        let state = self.log.state();
        let wants_key = state.pause().is_some_and(|pause| pause.cause == PauseCause::KeyNeeded);
        if state.turn.is_none() || wants_key || state.setup.member.is_some() {
            self.change_env(admitted);
            return None;
        }
        self.engine
            .keys
            .queued_secrets
            .insert((self.log.id().clone(), prompt.clone()), admitted.secrets);
        self.log.attach(admitted.plain);
        Some(admitted.stored)
    }

    /// Changes to the environment that the first prompt in the queue came with.
    pub(super) async fn adopt_prompts_env(&mut self) -> Result<(), EngineError> {
        let (id, keys, state) = (self.log.id().clone(), &self.engine.keys, self.log.state());
        let Some((prompt, env)) =
            state.queue.first().and_then(|prompt| Some((prompt, prompt.env.clone()?)))
        else {
            return Ok(());
        };
        match keys.queued_secrets.remove(&(id.clone(), prompt.id.clone())) {
            Some((_, secrets)) => keys.set_secrets(&id, secrets),
            // A crash lost them. The session's will do if they have the same names.
            None if env.secret_names == state.env.secret_names => {}
            None => keys.set_secrets(&id, Env::new()),
        }
        if env != state.env {
            self.append_env(env);
        }
        self.load_env().await
    }

    /// Adds the variables for telemetry, which commands don't get.
    pub(super) fn with_telemetry(&self, env: &Env) -> Env {
        let (mut env, stored) = (env.clone(), self.log.state().env.telemetry.as_deref());
        env.extend(stored.and_then(|it| self.engine.with_secrets(it)).unwrap_or_default());
        env
    }

    fn secrets(&self) -> Option<Arc<Env>> {
        self.engine.keys.secrets(self.log.state().session.root_id())
    }

    fn append_env(&mut self, env: StoredEnv) {
        let (old, new) = (&self.log.state().env.access.base_url, &env.access.base_url);
        if old != new && self.log.state().conversation.epoch.is_some() {
            let text = format!(
                "This conversation now goes to {}, and no longer to {}.",
                new.host(),
                old.host()
            );
            self.log.append(Record::Notice { text });
        }
        self.log.append(Record::EnvChanged(env));
    }
}

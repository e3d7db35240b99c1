//! What of a session goes to another machine, and what it becomes there.
//!
//! The source takes environments, servers and settings out of all that it sends. The target relies
//! on none of that: it builds the state anew, and takes over only text and restrictions.

use std::path::PathBuf;
use std::sync::Arc;

use clauded_model::BaseUrl;
use clauded_proto::{
    ContextKind, PermissionMode, RequestOptions, TransferChange, TransferId, one_line,
};
use clauded_settings::Sources;
use clauded_store::{Blob, Commit};
use serde::{Deserialize, Serialize};

use super::hooks::{HookRecord, Opening};
use super::record::{KeyRef, ProviderAccess, Record, Setup, StoredEnv};
use super::{Log, State, TITLE_CHARS, initial_state};
use crate::notes::Note;
use crate::{EngineError, wire_name};

const CALL_ID_BYTES: usize = 200;

/// A session's latest move to this machine.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Arrival {
    pub(crate) transfer_id: TransferId,
    from: String,
    /// The last event that happened elsewhere.
    pub(crate) last_foreign_seq: u64,
}

/// What a session that arrives is given here.
#[derive(Clone)]
pub(crate) struct Landing {
    pub(crate) transfer_id: TransferId,
    pub(crate) from: String,
    pub(crate) cwd: PathBuf,
    pub(crate) sources: Sources,
    pub(crate) env: StoredEnv,
    /// The blob that `env` names.
    pub(crate) variables: Blob,
    /// The folder of the sessions' own files.
    pub(crate) sessions_folder: PathBuf,
}

impl Landing {
    /// For taking a session back to before it came here.
    pub(crate) fn again(
        now: &State,
        arrival: &Arrival,
        variables: Blob,
        sessions_folder: PathBuf,
    ) -> Self {
        Self {
            transfer_id: arrival.transfer_id.clone(),
            from: arrival.from.clone(),
            cwd: now.session.first_cwd().clone(),
            sources: now.setup.sources.clone(),
            env: now.env.clone(),
            variables,
            sessions_folder,
        }
    }
}

impl Log {
    /// The log of a session that came from elsewhere, and has none of its events here yet.
    pub(crate) fn foreign(state: State) -> Self {
        Self { listing: None, ..Self::with_state(state) }
    }

    /// Makes a log that has nothing under way into one of this machine.
    pub(crate) fn land(&mut self, landing: &Landing, model: String) -> Result<(), EngineError> {
        let Landing { from, cwd, .. } = landing.clone();
        let landed = self.state.landed(landing)?;
        let change = TransferChange::Arrived { from, cwd, model, permission_mode: landed.mode() };
        self.attach(landing.variables.clone());
        self.append_snapshot(
            |state| *state = landed,
            |snapshot| Record::Transfer { change, snapshot: Some(snapshot) },
        );
        // Telemetry follows the records and reads no snapshot, so it would go by the source's word.
        self.append(Record::EnvChanged(landing.env.clone()));
        Ok(())
    }

    /// For storing it as a part of a larger transaction.
    pub(crate) fn into_commit(mut self) -> Result<Arc<Commit>, EngineError> {
        self.spoilt.take().map_or_else(|| Ok(self.next_commit()), Err)
    }
}

impl State {
    pub(crate) fn strip_for_transfer(&mut self) {
        self.setup = self.setup.portable();
        self.env = StoredEnv::empty(BaseUrl::anthropic());
        self.conversation.epoch.iter_mut().for_each(|epoch| epoch.route.clear());
        self.queue.iter_mut().for_each(|prompt| prompt.env = None);
        self.hooks.added.clear();
        self.hooks.variables.clear();
    }

    /// In words for the user.
    pub(crate) fn left_behind(&self) -> Vec<String> {
        let State { session, setup, .. } = self;
        let mode = format!("the mode {}", wire_name(&session.permission_mode));
        let rules = one_line(&session.allowed_tools.join(", "), 200);
        let variables = one_line(&self.env.secret_names.join(", "), 200);
        let has_servers = setup.mcp != Default::default() || setup.role.mcp_servers.is_some();
        let has_settings = setup.sources.flag.is_some() || setup.sources.layers.is_some();
        let parts = [
            (narrowed(session.permission_mode) != session.permission_mode, mode),
            (!rules.is_empty(), format!("the allow rules {rules}")),
            (!variables.is_empty(), format!("the secret variables {variables}")),
            (setup.sandbox, "its sandbox".into()),
            (!setup.directories.is_empty(), "its additional directories".into()),
            (session.origin_cwd.is_some(), format!("its worktree {}", session.cwd.display())),
            (has_settings, "its own settings, with any deny rules in them".into()),
            (has_servers, "its own MCP servers".into()),
            (!setup.sources.plugin_dirs.is_empty(), "its own plugins".into()),
            (setup.sources.is_bare, "its --bare".into()),
            (setup.fallback_model.is_some(), "its fallback model".into()),
            (!setup.request_options.betas.is_empty(), "its betas".into()),
            (setup.agents.is_some(), "its own agent types".into()),
            (!self.hooks.added.is_empty(), "the hooks of its skills, agent type or client".into()),
        ];
        parts.into_iter().filter_map(|(has, words)| has.then_some(words)).collect()
    }

    /// A new state, with what may be taken over of this one.
    fn landed(&self, landing: &Landing) -> Result<Self, EngineError> {
        let (id, mode) = (&self.session.session_id, narrowed(self.session.permission_mode));
        let setup = Setup { sources: landing.sources.clone(), ..self.setup.portable() };
        let created = Record::Created {
            cwd: landing.cwd.clone(),
            model: self.session.model.clone(),
            permission_mode: mode,
            allowed_tools: Vec::new(),
            setup,
            env: landing.env.clone(),
        };
        let mut state = initial_state(id, &created)?;
        state.session = self.session.clone();
        state.session.permission_mode = mode;
        state.session.title = one_line(&self.session.title, TITLE_CHARS);
        (state.commands, state.tally) = (self.commands, self.tally);
        state.run.clone_from(&self.run);
        state.hooks.start = state.setup.member.is_none().then_some(Opening::Resume);
        state.family.has_left = state.setup.member.is_some();
        (state.family.work, state.family.agents_usd) = (self.family.work, self.family.agents_usd);
        let notes = self.notes.iter().cloned();
        state.notes = notes.map(|note| Note { key: None, file: None, ..note }).collect();
        // Each becomes the name of a file.
        state.stored_results = self.stored_results.clone();
        state.stored_results.retain(|call, _| {
            call.as_str().len() <= CALL_ID_BYTES && !call.as_str().contains(['/', '\0'])
        });
        state.conversation = self.conversation.transplanted();
        state.conversation.take_note(self.arrival_note(landing));
        state.arrival = Some(Arrival {
            transfer_id: landing.transfer_id.clone(),
            from: landing.from.clone(),
            last_foreign_seq: self.session.last_seq,
        });
        Ok(state)
    }

    fn arrival_note(&self, Landing { from, cwd, sessions_folder, .. }: &Landing) -> Note {
        let (before, cwd) = (self.session.cwd.display(), cwd.display());
        let mut text = format!(
            "The user has moved this session to another machine. All above happened on {from}, in \
             {before}. Your working directory is now {cwd}. No file was copied, so your earlier \
             edits may be missing here: read a file again before you rely on it. Processes and \
             variables stayed behind, and the instruction files that follow replace those above."
        );
        if !self.stored_results.is_empty() {
            let folder = sessions_folder.join(self.session.session_id.as_str());
            text += &format!(" Saved results are now under {}.", folder.display());
        }
        Note::new(ContextKind::History, &text)
    }
}

impl Record {
    /// Its view on the wire stays as it is.
    pub(crate) fn strip_for_transfer(&mut self) {
        match self {
            Self::Created { setup, env, .. } => {
                (*setup, *env) = (setup.portable(), StoredEnv::empty(BaseUrl::anthropic()));
            }
            Self::SetupChanged(setup) => *setup = setup.portable(),
            Self::EnvChanged(env) => *env = StoredEnv::empty(env.access.base_url.clone()),
            Self::EpochStarted { epoch, .. } => epoch.route.clear(),
            Self::Queued(prompt) => prompt.env = None,
            Self::Hooks(record) => match &mut **record {
                HookRecord::Ended { changes, .. } => changes.variables.clear(),
                HookRecord::Inherited { added, variables, .. } => {
                    added.clear();
                    variables.clear();
                }
                _ => {}
            },
            _ => {}
        }
    }
}

impl Setup {
    /// Without all that runs a program, names a place or widens a permission. The sandbox does, since
    /// commands in it don't ask.
    fn portable(&self) -> Self {
        let mut member = self.member.clone();
        member.iter_mut().for_each(|member| member.root_mode = narrowed(member.root_mode));
        Self {
            tools: self.tools.clone(),
            disallowed_tools: self.disallowed_tools.clone(),
            system_prompt: self.system_prompt.clone(),
            append_system_prompt: self.append_system_prompt.clone(),
            output_schema: self.output_schema.clone(),
            // Betas belong to an endpoint.
            request_options: RequestOptions { betas: Vec::new(), ..self.request_options.clone() },
            agent_teams: self.agent_teams,
            role: self.role.restrictions(),
            member,
            ..Self::default()
        }
    }
}

impl StoredEnv {
    /// It is made anew, so that no field that is added later goes along by oversight.
    fn empty(base_url: BaseUrl) -> Self {
        let access = Box::new(ProviderAccess {
            base_url,
            api: Default::default(),
            key: KeyRef::None,
            chain: None,
            headers: None,
            pins: Default::default(),
            named_keys: Default::default(),
            providers: Vec::new(),
        });
        Self { plain: "".into(), secret_names: Vec::new(), access, telemetry: None }
    }
}

fn narrowed(mode: PermissionMode) -> PermissionMode {
    match mode {
        PermissionMode::Plan | PermissionMode::DontAsk => mode,
        _ => PermissionMode::Default,
    }
}

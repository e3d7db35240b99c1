//! The session of a run: finding or making it, and tidying up afterwards.

use std::process::ExitCode;

use clauded_connection::Connection;
use clauded_proto::{
    ApiClient, ClientParams, ClientSetup, CloseParams, CreateParams, HookSetupParams,
    PermissionMode, RewindParams, RewindScope, Session, SessionParams, SessionStatus,
    SettingsParams, UpdateParams,
};

use super::place;
use super::progress::Progress;
use crate::args::Args;
use crate::commands::worktree::mention_kept;
use crate::error::{Error, Result};
use crate::{daemon, output, sessions, trust};

/// What the flags ask for, as `initialize` and later control requests have changed it.
pub(super) struct Wishes {
    pub shape: CreateParams,
    pub title: Option<String>,
    /// These two go with each prompt, so that they end with the run.
    pub mode: Option<PermissionMode>,
    pub denied: Option<Vec<String>>,
    /// The only ones that the model may load.
    pub skills: Option<Vec<String>>,
    pub forwards_agents_text: bool,
}

pub(super) struct Opened {
    pub connection: Connection,
    /// As it was before the run.
    pub session: Session,
    is_new: bool,
}

impl Wishes {
    pub(super) fn new(args: &Args) -> Self {
        let (mut shape, permissions) = (sessions::shape(&args.session), &args.session.permissions);
        if args.headless.is_duplex() {
            let client_id = uuid::Uuid::new_v4().to_string().into();
            shape.client = Some(ClientSetup { client_id, hooks: Default::default() });
            // The SDKs promise that the model is not even offered these.
            shape.disallowed_tools = permissions.disallowed_tools();
        }
        Self {
            shape,
            title: args.headless.name.clone(),
            mode: permissions.mode(),
            denied: permissions.disallowed_tools(),
            skills: None,
            forwards_agents_text: args.headless.forward_subagent_text,
        }
    }
}

pub(super) async fn open(
    connection: Connection,
    args: &Args,
    wishes: &mut Wishes,
    progress: &mut Progress,
) -> Result<Opened> {
    let resumed = resumed(&connection, args).await?;
    let is_new = resumed.is_none() || args.session.fork_session;
    let session = match resumed {
        Some(session) => {
            let changes = fresh_start(&session, args);
            let copy = is_new.then(|| SessionParams { session_id: session.session_id.clone() });
            let updated =
                sessions::update_to(&connection, session, wishes.shape.clone(), changes).await;
            // The next `-c` would go on in a copy that nobody has used.
            if let Some(copy) = copy.filter(|_| updated.is_err()) {
                let _ = connection.session_delete(copy).await;
            }
            let session = updated?;
            progress.told = trust::notices(&connection, &session).await;
            progress.told.iter().for_each(output::note);
            session
        }
        None => {
            let (cwd, env) = (daemon::working_directory()?, Some(daemon::environment()));
            let params = CreateParams { cwd, env, ..wishes.shape.clone() };
            Session::new(connection.create_session(params).await?)
        }
    };
    let id = || session.session_id.clone();
    progress.session_id = Some(id());
    if let Some(client) = &wishes.shape.client {
        let params = ClientParams { session_id: id(), client_id: client.client_id.clone() };
        tokio::spawn(connection.attend(params).await?);
    }
    if let Some(title) = wishes.title.clone() {
        connection
            .session_update(UpdateParams { title: Some(title), ..UpdateParams::new(id()) })
            .await?;
    }
    if let Some(wanted) = &wishes.skills {
        let params = SettingsParams { session_id: Some(id()), new_session: None };
        let names = connection.skill_list(params).await?.skills.into_iter().map(|it| it.name);
        let is_wanted =
            |name: &str| wanted.iter().any(|it| name == it || name.ends_with(&format!(":{it}")));
        let rules = names.filter(|name| !is_wanted(name)).map(|name| format!("Skill({name})"));
        wishes.denied.get_or_insert_default().extend(rules);
    }
    if let Some(trigger) = args.session.hooks.setup() {
        // The turn reports the runs, as it follows the events from before them.
        connection.hook_setup(HookSetupParams { session_id: id(), trigger }).await?;
    }
    Ok(Opened { connection, session, is_new })
}

impl Opened {
    /// `is_shaped` says whether the run has made the session bare, or given it a schema.
    pub(super) async fn close(
        self,
        args: &Args,
        progress: &mut Progress,
        permission_mode: Option<PermissionMode>,
        is_shaped: bool,
        ending: &Result<Option<ExitCode>>,
    ) -> Result<()> {
        let Self { connection, session, is_new } = self;
        let id = || session.session_id.clone();
        // A prompt that got no answer may have been stored all the same.
        let is_sure = !matches!(ending, Err(Error::Connection(error)) if error.code().is_none());
        let is_unused = !progress.has_prompted && is_sure && !matches!(ending, Ok(Some(_)));
        if is_new && (is_unused || args.headless.no_session_persistence) {
            progress.session_id.take_if(|_| is_unused);
            connection.session_delete(SessionParams { session_id: id() }).await?;
            return Ok(());
        }
        if permission_mode.is_some() {
            connection
                .session_update(UpdateParams { permission_mode, ..UpdateParams::new(id()) })
                .await?;
        }
        // A program's session ends with it, unless it joined one that was open.
        let had_ended =
            (args.headless.is_duplex() || is_shaped) && session.status == SessionStatus::Closed;
        // Whoever has it open must get their hooks back. A closed one keeps its prefix, and so its
        // cache, for a next run of the same kind.
        if is_shaped && !is_new && !had_ended {
            connection.session_update(sessions::unshaped(&session)).await?;
        }
        if (is_new || had_ended) && progress.outcome.is_some() {
            connection.session_close(CloseParams { session_id: id(), only_if_idle: true }).await?;
            if args.session.worktree.is_some() {
                let _ = mention_kept(&connection, id()).await;
            }
        }
        Ok(())
    }
}

async fn resumed(connection: &Connection, args: &Args) -> Result<Option<Session>> {
    let (flags, drops) = (&args.session, args.headless.resume_drops_turn.as_deref());
    let Some(message) = &args.headless.resume_session_at else {
        return sessions::resumed(connection, flags).await;
    };
    let Some(session) = sessions::named(connection, flags).await? else { return Ok(None) };
    let found = place::find(connection, &session.session_id, message).await?;
    if let Some(other) =
        found.later_prompts.iter().find(|id| drops.is_some_and(|it| it != id.as_str()))
    {
        return Err(Error::DropsOtherTurn(other.to_string()));
    }
    if flags.fork_session {
        return sessions::fork(connection, session, flags, Some(found.seq)).await.map(Some);
    }
    let (session_id, scope) = (session.session_id, RewindScope::Conversation);
    let params =
        RewindParams { session_id: session_id.clone(), to_seq: found.seq, scope, preview: false };
    connection.session_rewind(params).await?;
    Ok(Some(connection.session_get(SessionParams { session_id }).await?))
}

/// What an earlier run asked for must not bind this one. An agent keeps what its parent gave it.
fn fresh_start(session: &Session, args: &Args) -> UpdateParams {
    let unchanged = UpdateParams::new(session.session_id.clone());
    if session.agent.is_some() {
        return unchanged;
    }
    UpdateParams {
        output_schema: Some(false.into()),
        bare: Some(false),
        tools: args.session.all_tools(),
        request_options: Some(Default::default()),
        mcp: args.headless.is_duplex().then(Default::default),
        ..unchanged
    }
}

//! The session of a run: finding or making it, and tidying up afterwards.

use std::process::ExitCode;

use clauded_connection::Connection;
use clauded_proto::{
    ApiClient, ClientParams, ClientSetup, CloseParams, CreateParams, HookSetupParams,
    PermissionMode, RewindParams, RewindScope, RunOptions, Session, SessionId, SessionParams,
    SessionStatus, SettingsParams, UpdateParams,
};

use super::deferral::is_deferred;
use super::mirror::{self, Mirror};
use super::place;
use super::progress::Progress;
use crate::args::{Args, OutputFormat};
use crate::commands::worktree::mention_kept;
use crate::error::{Error, Result};
use crate::{daemon, output, sessions, trust};

/// What the flags ask for, as `initialize` and later control requests have changed it.
pub(super) struct Wishes {
    pub shape: CreateParams,
    pub title: Option<String>,
    /// These three go with each prompt, so that they end with the run.
    pub run: RunOptions,
    pub mode: Option<PermissionMode>,
    pub denied: Option<Vec<String>>,
    /// The only ones that the model may load.
    pub skills: Option<Vec<String>>,
    pub forwards_agents_text: bool,
    /// A session that is resumed keeps the system prompt that it has.
    pub keeps_system_prompt: bool,
    pub lacks_prompt: bool,
}

pub(super) struct Opened {
    pub connection: Connection,
    /// As it was before the run.
    pub session: Session,
    pub mirror: Option<Mirror>,
    is_new: bool,
    /// Where to go to undo `--resume-session-at`.
    undo_seq: Option<u64>,
}

/// With the exit code for the signal that cut the run short, if one did.
type Ending<'a> = std::result::Result<&'a Option<ExitCode>, &'a Error>;

impl Wishes {
    pub(super) fn new(args: &Args) -> Self {
        let (mut shape, permissions) = (sessions::shape(&args.session), &args.session.permissions);
        if args.headless.is_duplex() {
            let client_id = uuid::Uuid::new_v4().to_string().into();
            shape.client = Some(ClientSetup { client_id, hooks: Default::default() });
            // The SDKs promise that the model is not even offered these.
            shape.disallowed_tools = permissions.disallowed_tools();
        }
        let run = RunOptions {
            output_schema: args.session.json_schema.clone().map(Into::into),
            bare: std::mem::take(&mut shape.bare),
            request_options: shape.request_options.take(),
            keeps_outputs: args.output_format == Some(OutputFormat::StreamJson),
        };
        Self {
            shape,
            run,
            keeps_system_prompt: false,
            lacks_prompt: false,
            title: args.headless.name.clone(),
            mode: permissions.mode(),
            denied: permissions.disallowed_tools(),
            skills: None,
            forwards_agents_text: args.headless.forward_subagent_text,
        }
    }

    /// As for a new session.
    fn creation(&self) -> Result<CreateParams> {
        let (cwd, env) = (daemon::working_directory()?, Some(daemon::environment()));
        Ok(CreateParams { cwd, env, run: Some(self.run.clone()), ..self.shape.clone() })
    }
}

pub(super) fn no_prompt() -> Error {
    Error::usage(
        "there is no prompt; give it as an argument or on standard input (before any flag that \
         takes a list, such as --allowedTools, and before a bare --worktree)",
    )
}

pub(super) async fn open(
    connection: Connection,
    args: &Args,
    wishes: &mut Wishes,
    progress: &mut Progress,
) -> Result<Opened> {
    let named = match mirror::resumed(&connection, args).await? {
        Some(session) => Some(session),
        None => sessions::named(&connection, &args.session).await?,
    };
    let goes_on_at_its_end =
        !args.session.fork_session && args.headless.resume_session_at.is_none();
    if wishes.lacks_prompt && !(goes_on_at_its_end && named.as_ref().is_some_and(is_deferred)) {
        return Err(no_prompt());
    }
    let is_new = named.is_none() || args.session.fork_session;
    let (session, undo_seq) = match named {
        Some(session) => {
            let (session, undo_seq) = resume(&connection, session, args, wishes).await?;
            progress.told = trust::notices(&connection, &session).await;
            progress.told.iter().for_each(output::note);
            (session, undo_seq)
        }
        None => (Session::new(connection.create_session(wishes.creation()?).await?), None),
    };
    progress.session_id = Some(session.session_id.clone());
    let mut opened = Opened { connection, session, mirror: None, is_new, undo_seq };
    if let Err(error) = opened.prepare(args, wishes).await {
        opened.close(args, progress, None, Err(&error)).await;
        return Err(error);
    }
    Ok(opened)
}

impl Opened {
    /// Tidying up changes nothing about the answer, so a failure in it is not reported.
    pub(super) async fn close(
        self,
        args: &Args,
        progress: &mut Progress,
        permission_mode: Option<PermissionMode>,
        ending: Ending<'_>,
    ) {
        let tidying = self.tidy(args, progress, permission_mode, ending);
        let _ = tokio::time::timeout(super::EXIT_WAIT, tidying).await;
    }

    async fn prepare(&mut self, args: &Args, wishes: &mut Wishes) -> Result<()> {
        let Self { connection, session, .. } = &*self;
        let id = || session.session_id.clone();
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
            let is_wanted = |name: &str| {
                wanted.iter().any(|it| name == it || name.ends_with(&format!(":{it}")))
            };
            let rules = names.filter(|name| !is_wanted(name)).map(|name| format!("Skill({name})"));
            wishes.denied.get_or_insert_default().extend(rules);
        }
        if let Some(trigger) = args.session.hooks.setup() {
            // The turn reports the runs, as it follows the events from before them.
            connection.hook_setup(HookSetupParams { session_id: id(), trigger }).await?;
        }
        self.mirror = Mirror::open(connection, &session.session_id, args).await?;
        Ok(())
    }

    async fn tidy(
        self,
        args: &Args,
        progress: &mut Progress,
        permission_mode: Option<PermissionMode>,
        ending: Ending<'_>,
    ) -> Result<()> {
        let Self { connection, session, is_new, undo_seq, .. } = self;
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
        if let Some(seq) =
            undo_seq.filter(|_| is_unused && (ending.is_err() || progress.failure().is_some()))
        {
            rewind(&connection, id(), seq).await?;
        }
        // A program's session ends with it, unless it joined one that was open.
        let is_shaped = args.session.requests.bare || args.session.json_schema.is_some();
        let had_ended =
            (args.headless.is_duplex() || is_shaped) && session.status == SessionStatus::Closed;
        // The run that deferred a call has left its session open for this one.
        if (is_new || had_ended || is_deferred(&session)) && progress.outcome.is_some() {
            connection.session_close(CloseParams { session_id: id(), only_if_idle: true }).await?;
            if args.session.worktree.is_some() {
                let _ = mention_kept(&connection, id()).await;
            }
        }
        Ok(())
    }
}

/// Also returns where to go to undo its rewind.
async fn resume(
    connection: &Connection,
    mut session: Session,
    args: &Args,
    wishes: &Wishes,
) -> Result<(Session, Option<u64>)> {
    let place = place(connection, &session, args).await?;
    if args.session.fork_session {
        session = sessions::fork(connection, session, &args.session, place).await?;
        let copy = SessionParams { session_id: session.session_id.clone() };
        let updated = update(connection, session, args, wishes).await;
        // The next `-c` would go on in a copy that nobody has used.
        if updated.is_err() {
            let _ = connection.session_delete(copy).await;
        }
        return Ok((updated?, None));
    }
    let Some(seq) = place else {
        return Ok((update(connection, session, args, wishes).await?, None));
    };
    // The flags that go with a prompt would otherwise be checked only after the rewind.
    let all = CreateParams {
        fallback_model: args.session.fallback_model.clone(),
        ..sessions::with_permissions(wishes.creation()?, &args.session.permissions)
    };
    connection.settings_get(SettingsParams { session_id: None, new_session: Some(all) }).await?;
    let session_id = update(connection, session, args, wishes).await?.session_id;
    let undo_seq = rewind(connection, session_id.clone(), seq).await?;
    Ok((connection.session_get(SessionParams { session_id }).await?, Some(undo_seq)))
}

/// The event that `--resume-session-at` names.
async fn place(connection: &Connection, session: &Session, args: &Args) -> Result<Option<u64>> {
    let Some(message) = &args.headless.resume_session_at else { return Ok(None) };
    let found = place::find(connection, &session.session_id, message).await?;
    let drops = args.headless.resume_drops_turn.as_deref();
    match found.later_prompts.iter().find(|id| drops.is_some_and(|it| it != id.as_str())) {
        Some(other) => Err(Error::DropsOtherTurn(other.to_string())),
        None => Ok(Some(found.seq)),
    }
}

/// Returns where to go to undo it.
async fn rewind(connection: &Connection, session_id: SessionId, to_seq: u64) -> Result<u64> {
    let params =
        RewindParams { session_id, to_seq, scope: RewindScope::Conversation, preview: false };
    Ok(connection.session_rewind(params).await?.undo_seq)
}

async fn update(
    connection: &Connection,
    session: Session,
    args: &Args,
    wishes: &Wishes,
) -> Result<Session> {
    let (mut shape, mut changes) =
        (wishes.shape.clone(), UpdateParams::new(session.session_id.clone()));
    if wishes.keeps_system_prompt {
        (shape.system_prompt, shape.append_system_prompt) = (None, None);
    }
    // An agent keeps what its parent gave it.
    if session.agent.is_none() {
        let is_program = args.headless.is_duplex();
        // Between its turns, a session that someone has open stays theirs.
        let is_ours =
            is_program || args.session.fork_session || session.status == SessionStatus::Closed;
        let has_options = is_program || wishes.run != RunOptions::default();
        shape.run = (is_ours && has_options).then(|| wishes.run.clone());
        changes.tools = args.session.all_tools();
        // A program names all of these each time, so what it leaves out it does not want.
        changes.mcp = is_program.then(Default::default);
        changes.resets_system_prompt = is_program && !wishes.keeps_system_prompt;
    }
    sessions::update_to(connection, session, shape, changes).await
}

//! Finding the session that the user means, and the parameters for a new one.

use clauded_connection::Connection;
use clauded_proto::{
    ApiClient, CreateParams, Event, EventsParams, ForkParams, ListParams, PromptContent,
    PromptParams, Session, SessionId, SessionParams, UpdateParams, limits,
};

use crate::args::{PermissionFlags, SessionFlags};
use crate::daemon::{self, environment, working_directory};
use crate::error::{Error, Result};
use crate::text::units;

const SHORT_ID_CHARS: usize = 8;

/// Connects, and finds the session.
pub(crate) async fn reach(prefix: &str) -> Result<(Connection, Session)> {
    let connection = daemon::connect().await?;
    let session = find(&connection, prefix).await?;
    Ok((connection, session))
}

/// The one session whose id starts with `prefix`.
pub(crate) async fn find(connection: &Connection, prefix: &str) -> Result<Session> {
    // An unset shell variable must not pick whichever session there is.
    if prefix.is_empty() {
        return Err(Error::usage("the session id is empty; `claudectl ls` lists the sessions"));
    }
    let params = ListParams {
        id_prefix: Some(prefix.to_ascii_lowercase()),
        include_archived: true,
        limit: Some(2),
        ..ListParams::default()
    };
    let mut sessions = connection.session_list(params).await?.sessions;
    if sessions.len() > 1 {
        return Err(Error::Ambiguous { kind: "sessions", prefix: prefix.to_owned() });
    }
    sessions.pop().ok_or_else(|| Error::NoSuchSession(prefix.to_owned()))
}

/// For a flag that may name a session.
pub(crate) async fn id_if_named(
    connection: &Connection,
    prefix: Option<&str>,
) -> Result<Option<SessionId>> {
    let Some(prefix) = prefix else { return Ok(None) };
    Ok(Some(find(connection, prefix).await?.session_id))
}

/// Archived ones too, the most recently active first.
pub(crate) async fn list(connection: &Connection) -> Result<Vec<Session>> {
    let limit = Some(limits::PAGE_ITEMS);
    daemon::all_pages(async |cursor| {
        let params = ListParams { include_archived: true, cursor, limit, ..ListParams::default() };
        let page = connection.session_list(params).await?;
        Ok((page.sessions, page.next_cursor))
    })
    .await
}

/// Visits the stored events that `session` includes, and perhaps a few newer ones.
pub(crate) async fn for_each_event(
    connection: &Connection,
    session: &Session,
    mut visit: impl FnMut(&Event) -> Result<()>,
) -> Result<()> {
    let mut params = EventsParams {
        session_id: session.session_id.clone(),
        after_seq: Some(0),
        before_seq: None,
        limit: Some(limits::PAGE_ITEMS),
    };
    // A session that is still at work would otherwise keep this going.
    while params.after_seq.is_some_and(|seq| seq < session.last_seq) {
        let events = connection.session_events(params.clone()).await?.events;
        params.after_seq = events.last().and_then(|event| event.seq);
        events.iter().try_for_each(&mut visit)?;
    }
    Ok(())
}

/// Refuses flags that can't be honoured for the session that they name.
pub(crate) fn check_flags(flags: &SessionFlags) -> Result<()> {
    match flags.creation_flag() {
        Some(flag) if flags.resume.is_some() || flags.latest => Err(Error::usage(format!(
            "{flag} is fixed when a session is created, so it can't go with --resume or \
             --continue; leave it out, or start a new session"
        ))),
        _ => Ok(()),
    }
}

/// The session that `--resume` or `--continue` names, or with `--fork-session` a new copy of it.
pub(crate) async fn resumed(
    connection: &Connection,
    flags: &SessionFlags,
) -> Result<Option<Session>> {
    match named(connection, flags).await? {
        Some(session) if flags.fork_session => {
            fork(connection, session, flags, None).await.map(Some)
        }
        session => Ok(session),
    }
}

/// The copy that `--fork-session` asks for.
pub(crate) async fn fork(
    connection: &Connection,
    Session { session_id, .. }: Session,
    flags: &SessionFlags,
    at_seq: Option<u64>,
) -> Result<Session> {
    let new_session_id = flags.session_id.clone().map(SessionId::from);
    let params = ForkParams { session_id, at_seq, new_session_id };
    let session_id = connection.session_fork(params).await?.session_id;
    Ok(connection.session_get(SessionParams { session_id }).await?)
}

pub(crate) async fn named(
    connection: &Connection,
    flags: &SessionFlags,
) -> Result<Option<Session>> {
    if let Some(prefix) = &flags.resume {
        return find(connection, prefix).await.map(Some);
    }
    if !flags.latest {
        return Ok(None);
    }
    let cwd = working_directory()?;
    let mut params = ListParams { cwd: Some(cwd.clone()), limit: Some(1), ..ListParams::default() };
    let mut unused = None;
    loop {
        let page = connection.session_list(params.clone()).await?;
        // A routine's run is not where the user left off, and neither is an editor's empty panel.
        for session in page.sessions.into_iter().filter(|it| it.schedule_id.is_none()) {
            if !is_unused(&session) {
                return Ok(Some(session));
            }
            unused.get_or_insert(session);
        }
        if page.next_cursor.is_none() {
            return unused.map(Some).ok_or(Error::NoSessionHere(cwd));
        }
        (params.cursor, params.limit) = (page.next_cursor, None);
    }
}

/// A prompt of only an image gives no title.
pub(crate) fn is_unused(session: &Session) -> bool {
    session.title.is_empty() && session.usage.total_tokens() == 0 && session.turn.is_none()
}

/// What the flags make of a session, wherever it is.
pub(crate) fn shape(flags: &SessionFlags) -> CreateParams {
    CreateParams {
        session_id: flags.session_id.clone().map(SessionId::from),
        worktree: flags.worktree.clone(),
        model: flags.model.clone(),
        effort: flags.spending.effort,
        fast: flags.spending.fast(),
        tools: flags.tools().map(with_mcp_tools),
        agent: flags.agents.agent.clone(),
        agents: flags.agents.agents.clone(),
        coordinator: flags.agents.coordinator,
        system_prompt: flags.system_prompt.replacement(),
        append_system_prompt: flags.system_prompt.addition(),
        agent_teams: flags.agents.agent_teams,
        bare: flags.requests.bare,
        request_options: flags.requests.options(),
        ..sources(&flags.permissions)
    }
}

/// `--tools` chooses among the built-in tools, unless it names one of a server's too.
fn with_mcp_tools(mut tools: Vec<String>) -> Vec<String> {
    if !tools.iter().any(|name| name.starts_with("mcp__")) {
        tools.extend(["mcp__*", "ToolSearch"].map(str::to_owned));
    }
    tools
}

/// A session with this process's directory and environment, and the settings that the flags name.
pub(crate) fn here(flags: &PermissionFlags) -> Result<CreateParams> {
    Ok(CreateParams { cwd: working_directory()?, env: Some(environment()), ..sources(flags) })
}

fn sources(flags: &PermissionFlags) -> CreateParams {
    CreateParams {
        settings: flags.settings.clone(),
        mcp: flags.mcp(),
        setting_sources: flags.setting_sources(),
        plugin_dirs: flags.plugin_dirs.clone(),
        ..CreateParams::default()
    }
}

/// Adds the flags that `-p` gives to its prompt, and all else to the session.
pub(crate) fn with_permissions(params: CreateParams, flags: &PermissionFlags) -> CreateParams {
    CreateParams {
        permission_mode: flags.mode(),
        allowed_tools: flags.allowed_tools(),
        disallowed_tools: flags.disallowed_tools(),
        additional_directories: flags.directories.clone(),
        sandbox: flags.sandbox,
        ..params
    }
}

/// For a session that outlives its first prompt, and so keeps all that the flags give.
pub(crate) fn lasting_params(flags: &SessionFlags) -> Result<CreateParams> {
    Ok(CreateParams {
        cwd: working_directory()?,
        env: Some(environment()),
        fallback_model: flags.fallback_model.clone(),
        max_budget_usd: flags.spending.max_budget_usd,
        ..with_permissions(shape(flags), &flags.permissions)
    })
}

/// Adds the flags that hold for one turn, and leave its session as it is.
pub(crate) fn for_one_turn(prompt: PromptParams, flags: &SessionFlags) -> PromptParams {
    PromptParams {
        max_budget_usd: flags.spending.max_budget_usd,
        fallback_model: flags.fallback_model.clone(),
        permission_mode: flags.permissions.mode(),
        allowed_tools: flags.permissions.allowed_tools(),
        disallowed_tools: flags.permissions.disallowed_tools(),
        additional_directories: flags.permissions.directories.clone(),
        sandbox: flags.permissions.sandbox,
        ..prompt
    }
}

/// Takes back a schema and `bare`, for a person. An agent keeps what its parent gave it.
pub(crate) fn unshaped(session: &Session) -> UpdateParams {
    let unchanged = UpdateParams::new(session.session_id.clone());
    if session.agent.is_some() {
        return unchanged;
    }
    UpdateParams { output_schema: Some(false.into()), bare: Some(false), ..unchanged }
}

/// Applies `changes` to a resumed session, and with them the flags that always stay with it.
pub(crate) async fn update(
    connection: &Connection,
    session: Session,
    flags: &SessionFlags,
    changes: UpdateParams,
) -> Result<Session> {
    let changes = UpdateParams { tools: flags.all_tools(), ..changes };
    update_to(connection, session, shape(flags), changes).await
}

/// The same, with all of `shape` that a session can take on once it exists.
pub(crate) async fn update_to(
    connection: &Connection,
    session: Session,
    shape: CreateParams,
    changes: UpdateParams,
) -> Result<Session> {
    let update = UpdateParams {
        model: shape.model,
        effort: shape.effort,
        fast: shape.fast,
        settings: shape.settings,
        mcp: shape.mcp.or(changes.mcp),
        setting_sources: shape.setting_sources,
        plugin_dirs: shape.plugin_dirs,
        tools: shape.tools.or(changes.tools),
        system_prompt: shape.system_prompt,
        append_system_prompt: shape.append_system_prompt,
        run: shape.run,
        bare: shape.bare.then_some(true).or(changes.bare),
        agent: shape.agent,
        agents: shape.agents,
        agent_teams: shape.agent_teams.then_some(true),
        client: shape.client,
        request_options: shape.request_options,
        ..changes
    };
    let unchanged = UpdateParams::new(session.session_id.clone());
    if serde_json::json!(update) == serde_json::json!(unchanged) {
        return Ok(session);
    }
    Ok(connection.session_update(update).await?)
}

/// A prompt with a fresh id and this process's environment.
pub(crate) fn prompt_params(session_id: SessionId, text: String) -> PromptParams {
    let prompt_id = uuid::Uuid::new_v4().to_string().into();
    PromptParams {
        env: Some(environment()),
        ..PromptParams::new(session_id, prompt_id, PromptContent::Text(text))
    }
}

pub(crate) fn status_name(session: &Session) -> String {
    match &session.transfer {
        Some(transfer) if transfer.is_released => format!("moved to {}", transfer.to),
        Some(transfer) => format!("moving to {}", transfer.to),
        None if session.archived => "archived".to_owned(),
        None => units::wire_name(session.status),
    }
}

/// As much of an id as is shown in lists and hints.
pub(crate) fn short_id(id: &SessionId) -> String {
    id.as_str().chars().take(SHORT_ID_CHARS).collect()
}

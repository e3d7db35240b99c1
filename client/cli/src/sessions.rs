//! Finding the session that the user means, and the parameters for a new one.

use clauded_connection::Connection;
use clauded_proto::{
    ApiClient, CreateParams, ListParams, PromptContent, PromptParams, Session, SessionId,
};

use crate::args::SessionFlags;
use crate::daemon::{environment, working_directory};
use crate::error::{Error, Result};

const SHORT_ID_CHARS: usize = 8;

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

/// The session that `--resume` or `--continue` names, if one of them was given.
pub(crate) async fn resumed(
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
    let params = ListParams { cwd: Some(cwd.clone()), limit: Some(1), ..ListParams::default() };
    let latest = connection.session_list(params).await?.sessions.pop();
    latest.map(Some).ok_or(Error::NoSessionHere(cwd))
}

/// A session in this directory. The permission flags are left to the caller.
pub(crate) fn create_params(flags: &SessionFlags) -> Result<CreateParams> {
    Ok(CreateParams {
        cwd: working_directory()?,
        session_id: flags.session_id.clone().map(SessionId::from),
        env: Some(environment()),
        model: flags.model.clone(),
        tools: flags.tools(),
        system_prompt: flags.system_prompt.clone(),
        append_system_prompt: flags.append_system_prompt.clone(),
        ..CreateParams::default()
    })
}

/// A prompt with a fresh id and this process's environment.
pub(crate) fn prompt_params(session_id: SessionId, text: String) -> PromptParams {
    let prompt_id = uuid::Uuid::new_v4().to_string().into();
    PromptParams {
        env: Some(environment()),
        ..PromptParams::new(session_id, prompt_id, PromptContent::Text(text))
    }
}

/// As much of an id as is shown in lists and hints.
pub(crate) fn short_id(id: &SessionId) -> String {
    id.as_str().chars().take(SHORT_ID_CHARS).collect()
}

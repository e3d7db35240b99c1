//! `claudectl --bg`: starts a turn, and leaves it to the daemon.

use std::path::Path;

use clauded_connection::Connection;
use clauded_proto::{
    ApiClient, CreateParams, EventBody, EventsParams, FleetListParams, PromptId, PromptParams,
    Session, SessionId, SessionParams, UpdateParams, one_line,
};

use super::wording;
use crate::args::Args;
use crate::error::{Error, Result};
use crate::piped_input::{self, Prompt};
use crate::sessions::{self, short_id};
use crate::transcript::status;
use crate::{checkout, confirm, daemon, output, trust};

pub(crate) async fn run(args: Args) -> Result<()> {
    args.refuse_print_flags()?;
    let flags = &args.session;
    sessions::check_flags(flags)?;
    let Prompt { text, verbatim } = piped_input::read_prompt(args.prompt)?
        .ok_or_else(|| Error::usage("--bg needs a prompt, as an argument or on standard input"))?;
    let prompt_id = PromptId::from(uuid::Uuid::new_v4().to_string());
    let prompt = |id| PromptParams {
        prompt_id: prompt_id.clone(),
        verbatim,
        max_turns: flags.max_turns,
        ..sessions::prompt_params(id, text)
    };
    let connection = daemon::connect().await?;
    let (session, after_seq) = match sessions::resumed(&connection, flags).await? {
        Some(session) => {
            let changes = UpdateParams::new(session.session_id.clone());
            let session = sessions::update(&connection, session, flags, changes).await?;
            let params = sessions::for_one_turn(prompt(session.session_id.clone()), flags);
            let seq = connection.session_prompt(params).await?.seq;
            (session, seq)
        }
        None => {
            let mut create = sessions::lasting_params(flags)?;
            if create.worktree.is_none() && wants_worktree(&connection, &create.cwd).await? {
                create.worktree = Some(String::new());
            }
            (start(&connection, create, prompt).await?, 0)
        }
    };
    trust::notices(&connection, &session).await.iter().for_each(output::note);
    output::line(&session.session_id)?;
    let id = short_id(&session.session_id);
    let claudectl = crate::host::claudectl();
    let started =
        || format!("started; to follow it: {claudectl} attach {id}, or {claudectl} agents");
    let answer = answer_at_once(&connection, session.session_id, after_seq, &prompt_id).await?;
    output::note(answer.unwrap_or_else(started));
    Ok(())
}

/// What a command such as `/cost` has said, which leaves nothing to follow.
async fn answer_at_once(
    connection: &Connection,
    session_id: SessionId,
    after_seq: u64,
    wanted: &PromptId,
) -> Result<Option<String>> {
    let params =
        EventsParams { session_id, after_seq: Some(after_seq), before_seq: None, limit: None };
    for event in connection.session_events(params).await?.events {
        match event.body {
            EventBody::CommandCompleted { prompt_id, text } if prompt_id == *wanted => {
                return Ok(Some(text));
            }
            EventBody::TurnCompleted(end)
                if end.prompt_id == *wanted && !end.started && end.reason.is_failure() =>
            {
                return Err(Error::ProgramRefused(status::turn_failure(&end)));
            }
            _ => {}
        }
    }
    Ok(None)
}

/// A session whose first prompt is refused is deleted again.
pub(super) async fn start(
    connection: &Connection,
    create: CreateParams,
    prompt: impl FnOnce(SessionId) -> PromptParams,
) -> Result<Session> {
    let session = SessionParams { session_id: connection.create_session(create).await? };
    if let Err(error) = connection.session_prompt(prompt(session.session_id.clone())).await {
        if error.code().is_some() {
            let _ = connection.session_delete(session).await;
        }
        return Err(error.into());
    }
    Ok(connection.session_get(session).await?)
}

/// The title of a session that is at work in this directory's checkout.
pub(super) async fn neighbour(connection: &Connection, cwd: &Path) -> Result<Option<String>> {
    let params = FleetListParams { checkout_of: Some(cwd.to_owned()), limit: None };
    let rows = connection.fleet_list(params).await?.sessions;
    Ok(rows.first().map(|row| one_line(wording::title(&row.title), 40)))
}

async fn wants_worktree(connection: &Connection, cwd: &Path) -> Result<bool> {
    let Some(title) = neighbour(connection, cwd).await? else { return Ok(false) };
    let warning = format!("“{title}” is at work here too, and their edits may collide");
    if checkout::root_of(cwd).is_none() {
        output::note(warning);
        return Ok(false);
    }
    let answer = confirm::ask(&format!("{warning}. Use a worktree?"))?;
    if answer.is_none() {
        output::note(format!("{warning}; --worktree keeps sessions apart"));
    }
    Ok(answer == Some(true))
}

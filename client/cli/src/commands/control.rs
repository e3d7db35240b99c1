//! Commands that act on a session with one call.

use clauded_connection::Connection;
use clauded_proto::{
    ApiClient, CloseParams, ContinueParams, ForkParams, InterruptParams, PromptMode, PromptParams,
    SessionId, SessionParams, TaskStopParams, UpdateParams,
};

use crate::error::Result;
use crate::{daemon, output, sessions, trust};

pub(super) async fn send(id: &str, text: String, steer: bool) -> Result<()> {
    let (connection, session) = sessions::reach(id).await?;
    trust::notices(&connection, &session).await.iter().for_each(output::note);
    let mode = if steer { PromptMode::Steer } else { PromptMode::Queue };
    let params = PromptParams { mode, ..sessions::prompt_params(session.session_id, text) };
    connection.session_prompt(params).await?;
    Ok(())
}

pub(super) async fn interrupt(id: &str) -> Result<()> {
    let (connection, session_id) = reach(id).await?;
    let params = InterruptParams { session_id, prompt_id: None, only_if_queued: false };
    if connection.session_interrupt(params).await?.prompt_id.is_none() {
        output::note("no turn was running");
    }
    Ok(())
}

pub(super) async fn resume(id: &str) -> Result<()> {
    let (connection, session_id) = reach(id).await?;
    let env = Some(daemon::environment());
    connection.session_continue(ContinueParams { session_id, env }).await?;
    Ok(())
}

pub(super) async fn close(id: &str) -> Result<()> {
    let (connection, session_id) = reach(id).await?;
    connection.session_close(CloseParams { session_id, only_if_idle: false }).await?;
    Ok(())
}

/// Finds every session first, so that one mistyped id deletes nothing.
pub(super) async fn remove(ids: &[String]) -> Result<()> {
    let connection = daemon::connect().await?;
    let mut session_ids = std::collections::BTreeSet::new();
    for id in ids {
        session_ids.insert(sessions::find(&connection, id).await?.session_id);
    }
    for session_id in session_ids {
        connection.session_delete(SessionParams { session_id }).await?;
    }
    Ok(())
}

pub(super) async fn fork(id: &str, at_seq: Option<u64>) -> Result<()> {
    let (connection, session_id) = reach(id).await?;
    let params = ForkParams { session_id, at_seq, new_session_id: None };
    let fork = connection.session_fork(params).await?.session_id;
    output::line(&fork)?;
    output::note(format!(
        "to go on in the copy: {} attach {}",
        crate::host::claudectl(),
        sessions::short_id(&fork)
    ));
    Ok(())
}

pub(super) async fn rename(id: &str, title: String) -> Result<()> {
    let (connection, session_id) = reach(id).await?;
    let params = UpdateParams { title: Some(title), ..UpdateParams::new(session_id) };
    connection.session_update(params).await?;
    Ok(())
}

pub(super) async fn set_archived(id: &str, archived: bool) -> Result<()> {
    let (connection, session_id) = reach(id).await?;
    let params = UpdateParams { archived: Some(archived), ..UpdateParams::new(session_id) };
    connection.session_update(params).await?;
    Ok(())
}

pub(super) async fn stop_task(id: &str, task: String) -> Result<()> {
    let (connection, session_id) = reach(id).await?;
    connection.task_stop(TaskStopParams { session_id, task_id: task.into() }).await?;
    Ok(())
}

async fn reach(id: &str) -> Result<(Connection, SessionId)> {
    let (connection, session) = sessions::reach(id).await?;
    Ok((connection, session.session_id))
}

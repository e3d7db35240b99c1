//! `claudectl move`: carries a session from one daemon to another.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clauded_connection::{Connection, Host, Options, machine_name};
use clauded_proto::{
    ApiClient, ArrivalParams, CreateParams, NoParams, Session, TransferParams, TransferReadParams,
    TransferStartParams, TransferWriteParams,
};

use crate::args::MoveFlags;
use crate::error::{Error, Result};
use crate::host::{self, Place};
use crate::sessions::{self, short_id};
use crate::{daemon, output, trust};

const DISCARD_WAIT: Duration = Duration::from_secs(3);

pub(super) async fn run(flags: MoveFlags) -> Result<()> {
    let (source, session) = sessions::reach(&flags.id).await?;
    let Some(to) = &flags.to else { return cancel(&source, session).await };
    // The source knows this machine by its own name, and says so in its hints.
    let is_own_name = |error| if *to == machine_name() { Ok(Place::Local) } else { Err(error) };
    let (here, there) = (Place::current(), Place::named(to).or_else(is_own_name)?);
    if here.name() == there.name() {
        return Err(Error::usage(format!(
            "the session is on {to} already; --host names its source"
        )));
    }
    let target = there.connect(Options::default(), flags.send_env).await?;
    let cwd = directory_there(&source, &target, &there, &session, flags.cwd.as_deref()).await?;
    let env = Some(daemon::environment());
    // A directory or settings that the target can't use must show before the session is stopped.
    let place = CreateParams { cwd: cwd.clone(), env: env.clone(), ..Default::default() };
    target.auth_status(place.clone()).await.map_err(|source| match source.code() {
        Some(clauded_proto::ErrorCode::MissingDirectory) => {
            Error::NoDirectoryThere { host: to.clone(), path: cwd.clone() }
        }
        _ => source.into(),
    })?;

    let session_id = session.session_id.clone();
    let start =
        TransferStartParams { session_id: session_id.clone(), to: label(&there), stop: flags.stop };
    let started = source.transfer_start(start).await?;
    let transfer_id = started.transfer.transfer_id;
    let transfer =
        TransferParams { session_id: session_id.clone(), transfer_id: transfer_id.clone() };
    let arrival = ArrivalParams { session_id, transfer_id, from: label(&here), cwd, env };
    let id = short_id(&arrival.session_id);
    let unfinished = |cause: Error| Error::MoveUnfinished(Box::new(cause));
    if !started.transfer.is_released {
        let handed_over = hand_over(&source, &target, &transfer, &arrival, started.bytes);
        if let Err(cause) = unless_interrupted(handed_over).await {
            let cancelled = async { Ok(source.transfer_cancel(transfer.clone()).await?) };
            if unless_interrupted(cancelled).await.is_err() {
                return Err(unfinished(cause));
            }
            // The target may be what has failed, and then removes the archive by itself later.
            let _ = tokio::time::timeout(DISCARD_WAIT, target.transfer_discard(transfer)).await;
            return Err(Error::NotMoved(Box::new(cause)));
        }
    }
    let finished = async { Ok(target.transfer_finish(arrival).await?) };
    let moved = unless_interrupted(finished).await.map_err(unfinished)?;

    output::line(format!("Moved {id} to {to}, in {}. No files were copied.", moved.cwd.display()))?;
    let mut notes = trust::notices(&target, &moved).await;
    let left_behind = started.left_behind.join("; ");
    notes.extend((!left_behind.is_empty()).then(|| format!("left behind: {left_behind}")));
    notes.extend(
        (moved.model != session.model).then(|| format!("its model there is {}", moved.model)),
    );
    let login = target.auth_status(CreateParams { model: Some(moved.model), ..place }).await;
    notes.extend(
        login
            .is_ok_and(|login| !login.ready)
            .then(|| format!("{to} has no key; run `claudectl login` there")),
    );
    notes.push(format!("to go on: {} attach {id}", host::claudectl_on(there.name())));
    notes.iter().for_each(output::note);
    Ok(())
}

/// Up to the step that can't be taken back, and with it.
async fn hand_over(
    source: &Connection,
    target: &Connection,
    transfer: &TransferParams,
    arrival: &ArrivalParams,
    bytes: u64,
) -> Result<()> {
    let mut offset = 0;
    while offset < bytes {
        let TransferParams { session_id, transfer_id } = transfer.clone();
        let read = TransferReadParams { session_id, transfer_id: transfer_id.clone(), offset };
        let part = source.transfer_read(read).await?;
        target.transfer_write(TransferWriteParams { transfer_id, offset, data: part.data }).await?;
        // An archive that ends early is for the target to refuse.
        offset = if part.next_offset > offset { part.next_offset } else { bytes };
    }
    target.transfer_check(arrival.clone()).await?;
    source.transfer_release(transfer.clone()).await?;
    Ok(())
}

async fn cancel(source: &Connection, Session { session_id, transfer, .. }: Session) -> Result<()> {
    let Some(transfer) = transfer else { return output::line("The session is not being moved.") };
    source
        .transfer_cancel(TransferParams { session_id, transfer_id: transfer.transfer_id })
        .await?;
    output::line("The session stays where it is.")
}

/// Without `named`, it is the session's own, with the target's home in place of the source's.
async fn directory_there(
    source: &Connection,
    target: &Connection,
    there: &Place,
    session: &Session,
    named: Option<&Path>,
) -> Result<PathBuf> {
    let (source, target) =
        tokio::try_join!(source.daemon_info(NoParams {}), target.daemon_info(NoParams {}))?;
    let found = match (named, there) {
        (Some(named), Place::Local) => std::path::absolute(named),
        (Some(named), Place::Host(host)) => host::directory_on(
            &Host { user_home: target.user_home, ..Host::clone(host) },
            Some(named),
        ),
        (None, _) => {
            let cwd = session.first_cwd();
            let homes = source.user_home.zip(target.user_home);
            let moved = homes.and_then(|(old, new)| Some(new.join(cwd.strip_prefix(old).ok()?)));
            Ok(moved.unwrap_or_else(|| cwd.clone()))
        }
    };
    found.map_err(Error::io("find the directory"))
}

/// What transcripts call it. There, `local` would mean another machine.
fn label(place: &Place) -> String {
    match place {
        Place::Local => machine_name(),
        Place::Host(host) => host.name.clone(),
    }
}

async fn unless_interrupted<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::select! {
        outcome = work => outcome,
        Ok(()) = tokio::signal::ctrl_c() => Err(Error::Interrupted),
    }
}

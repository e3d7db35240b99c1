//! The commands that do one thing and exit.

mod approvals;
mod control;
mod daemon;
mod list;
mod log;
mod login;

use clauded_proto::Decision;

use crate::args::{Command, DaemonCommand};
use crate::chat;
use crate::error::Result;

pub(crate) async fn run(command: Command) -> Result<()> {
    match command {
        Command::Attach { id } => chat::attach(id).await,
        Command::Ls { all, json } => list::run(all, json).await,
        Command::Log { id, json } => log::run(&id, json).await,
        Command::Approvals { json } => approvals::list(json).await,
        Command::Approve { id, answers, note } => {
            approvals::answer(&id, Decision::Allow, note, &answers).await
        }
        Command::Deny { id, note } => approvals::answer(&id, Decision::Deny, note, &[]).await,
        Command::Send { id, text, steer } => control::send(&id, text, steer).await,
        Command::Interrupt { id } => control::interrupt(&id).await,
        Command::Continue { id } => control::resume(&id).await,
        Command::Close { id } => control::close(&id).await,
        Command::Rm { ids } => control::remove(&ids).await,
        Command::Rename { id, title } => control::rename(&id, title).await,
        Command::Archive { id } => control::set_archived(&id, true).await,
        Command::Unarchive { id } => control::set_archived(&id, false).await,
        Command::Kill { id, task } => control::stop_task(&id, task).await,
        Command::Login { base_url } => login::login(base_url).await,
        Command::Logout => login::logout().await,
        Command::Daemon(DaemonCommand::Status) => daemon::status().await,
        Command::Daemon(DaemonCommand::Start) => daemon::start().await,
        Command::Daemon(DaemonCommand::Stop) => daemon::stop().await,
        Command::Daemon(DaemonCommand::Logs { follow, lines }) => daemon::logs(follow, lines).await,
    }
}

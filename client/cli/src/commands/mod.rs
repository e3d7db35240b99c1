//! The commands that do one thing and exit.

mod agent_types;
mod approvals;
mod backup;
mod control;
mod cost;
mod daemon;
mod devices;
mod diff;
pub(crate) mod doctor;
mod explain;
mod export;
mod goal;
mod hooks;
mod hosts;
mod import;
mod instructions;
mod keys;
mod list;
mod log;
mod login;
mod lsp;
mod manual;
mod mcp;
mod memory;
mod models;
mod notify;
mod panes;
mod plugin;
mod relay;
mod remote;
pub(crate) mod rewind;
mod schedule;
mod search;
mod service;
mod skills;
mod tasks;
mod trace;
mod transfer;
pub(crate) mod tree;
mod trust;
mod watch;
mod workflow;
pub(crate) mod worktree;

use std::process::ExitCode;

use crate::args::{Command, DaemonCommand, ServiceCommand};
use crate::chat;
use crate::error::Result;

pub(crate) async fn run(command: Command) -> Result<ExitCode> {
    let done = match command {
        Command::Attach { id } => chat::attach(id).await,
        Command::Acp(flags) if flags.login => login::login(None, None, None).await,
        Command::Acp(flags) => crate::acp::run(*flags).await,
        Command::Agents { json } => crate::fleet::command(json).await,
        Command::Ls { all, json } => list::run(all, json).await,
        Command::Tree { id, watch, json } => tree::run(&id, json, watch).await,
        Command::Panes { id } => panes::run(&id).await,
        Command::AgentTypes { json, subject } => agent_types::run(json, &subject).await,
        Command::Log { id, json } => log::run(&id, json).await,
        Command::Cost(flags) => cost::cost(flags).await,
        Command::Trace { id, turn, json } => trace::trace(&id, turn, json).await,
        Command::Request { id, at } => trace::request(&id, at).await,
        Command::Context { id, json } => cost::context(&id, json).await,
        Command::Watch { json } => watch::run(json).await,
        Command::Notify(crate::args::NotifyCommand::Test) => notify::test().await,
        Command::Fork { id, at } => control::fork(&id, at).await,
        Command::Move(flags) => transfer::run(flags).await,
        Command::Relay { unless_stopped } => relay::run(unless_stopped).await,
        Command::Rewind(flags) => rewind::run(flags).await,
        Command::Diff { id, after, json } => diff::run(&id, after, json).await,
        Command::Tasks(flags) => tasks::run(flags).await,
        Command::Goal(flags) => goal::run(flags).await,
        Command::Workflow(command) => return workflow::run(command).await,
        Command::Worktree(command) => worktree::run(command).await,
        Command::Schedule(command) => return schedule::run(command).await,
        Command::Search(flags) => search::run(flags).await,
        Command::Import { paths, json } => import::run(paths, json).await,
        Command::Export { id, format, output } => export::run(&id, format, output.as_deref()).await,
        Command::Mcp(command) => return mcp::run(command).await,
        Command::Memory(flags) => memory::run(flags).await,
        Command::Approvals { json } => approvals::list(json).await,
        Command::Approve(flags) => approvals::approve(flags).await,
        Command::Deny { id, note } => approvals::deny(&id, note).await,
        Command::Config { key, json, subject } => explain::config(key, json, &subject).await,
        Command::Hooks { json, subject } => hooks::run(json, &subject).await,
        Command::Instructions { json, subject } => instructions::run(json, &subject).await,
        Command::Keys { file, json } => keys::run(file, json),
        Command::Skills { json, subject } => skills::run(json, &subject).await,
        Command::Lsp(flags) => lsp::run(flags).await,
        Command::Plugin(command) => plugin::run(command).await,
        Command::Check { call, json, subject } => {
            return explain::check(call, json, &subject).await;
        }
        Command::Why { id, call, json } => explain::why(&id, call, json).await,
        Command::Trust(flags) => trust::run(flags).await,
        Command::Send { id, text, steer } => control::send(&id, text, steer).await,
        Command::Interrupt { id } => control::interrupt(&id).await,
        Command::Continue { id } => control::resume(&id).await,
        Command::Close { id } => control::close(&id).await,
        Command::Rm { ids } => control::remove(&ids).await,
        Command::Rename { id, title } => control::rename(&id, title).await,
        Command::Archive { id } => control::set_archived(&id, true).await,
        Command::Unarchive { id } => control::set_archived(&id, false).await,
        Command::Kill { id, task } => control::stop_task(&id, task).await,
        Command::Login { base_url, kind, model } => login::login(base_url, kind, model).await,
        Command::Models { json, subject } => models::run(json, &subject).await,
        Command::Logout => login::logout().await,
        Command::Web(flags) => devices::web(flags).await,
        Command::Remote(command) => return remote::run(command).await,
        Command::Pair(flags) => devices::pair(flags).await,
        Command::Device(command) => devices::run(command).await,
        Command::Host(command) => hosts::run(command).await,
        Command::Backup { file } => backup::backup(&file).await,
        Command::Restore { file, yes } => backup::restore(&file, yes).await,
        Command::Completions { shell } => manual::completions(shell),
        Command::Man { dir } => manual::man(dir.as_deref()),
        Command::Doctor { json } => doctor::run(json).await,
        Command::Service { command, manager } => match command {
            ServiceCommand::Install(flags) => service::install(manager, flags).await,
            ServiceCommand::Uninstall => service::uninstall(manager).await,
        },
        Command::Daemon(DaemonCommand::Status { json }) => daemon::status(json).await,
        Command::Daemon(DaemonCommand::Start) => daemon::start().await,
        Command::Daemon(DaemonCommand::Restart) => daemon::restart().await,
        Command::Daemon(DaemonCommand::Stop) => daemon::stop().await,
        Command::Daemon(DaemonCommand::Logs { follow, lines }) => daemon::logs(follow, lines).await,
    };
    done.map(|()| ExitCode::SUCCESS)
}

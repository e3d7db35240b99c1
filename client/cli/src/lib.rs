//! The commands and terminal UI of claudectl.
//!
//! `print` is `-p`, `chat` is the interactive screen, `acp` serves editors, and `commands` holds the
//! rest. They turn events into text with `transcript`, and all text reaches the terminal through
//! `text`, which keeps control sequences out of it.

mod acp;
mod args;
mod browser;
mod chat;
mod checkout;
mod claude_folder;
mod commands;
mod confirm;
mod daemon;
mod editor;
mod error;
mod first_run;
mod fleet;
mod fullscreen;
mod host;
mod output;
mod piped_input;
mod print;
mod service;
mod sessions;
mod text;
mod transcript;
mod trust;
mod variables;

use std::io::IsTerminal;
use std::process::ExitCode;

use tokio::runtime::{Builder, Runtime};

use crate::args::{Args, Command};
use crate::error::{Error, Result};

/// Runs claudectl with the process's arguments.
pub fn run() -> ExitCode {
    match dispatch(Args::read()) {
        Ok(code) => code,
        Err(Error::OutputClosed) => ExitCode::SUCCESS,
        Err(error) => {
            output::note(&error);
            error.exit_code()
        }
    }
}

fn dispatch(mut args: Args) -> Result<ExitCode> {
    host::choose(&args)?;
    if host::chosen().is_some() {
        // Only now is it known which directory the paths among them start from.
        args = Args::read();
    }
    let runtime = runtime(&args).map_err(Error::io("start"))?;
    let result = runtime.block_on(async {
        if !prepare(&mut args).await? {
            return Ok(ExitCode::SUCCESS);
        }
        match args.command {
            Some(command) => commands::run(command).await,
            None if args.background => {
                fleet::background::run(args).await.map(|()| ExitCode::SUCCESS)
            }
            None if args.print || !std::io::stdout().is_terminal() => print::run(args).await,
            None => chat::run(args).await.map(|()| ExitCode::SUCCESS),
        }
    });
    runtime.shutdown_background();
    result
}

/// A command may block on a question, or on a slow pipe. Its connection then needs a thread of its
/// own, or it would miss its pings and be lost with the next call. The others never block.
fn runtime(args: &Args) -> std::io::Result<Runtime> {
    let may_block = match &args.command {
        Some(Command::Attach { .. } | Command::Acp(_) | Command::Agents { .. }) => false,
        Some(_) => true,
        None => args.background,
    };
    match may_block {
        true => Builder::new_multi_thread().worker_threads(1).enable_all().build(),
        false => Builder::new_current_thread().enable_all().build(),
    }
}

/// Shows the screen that may come before a session. Returns false if the user leaves from there.
async fn prepare(args: &mut Args) -> Result<bool> {
    let is_chat = args.command.is_none() && !args.print && !args.background;
    match args.session.resume_query() {
        Some(query) if is_chat && fullscreen::is_possible() => {
            sessions::check_flags(&args.session)?;
            let picked = fleet::picker::pick(&daemon::connect().await?, query).await?;
            args.session.resume = picked.map(|id| id.to_string());
            Ok(args.session.resume.is_some() && first_run::ensure_model(&args.session).await?)
        }
        Some("") => {
            Err(Error::usage("--resume needs a session's id here; `claudectl ls` lists them"))
        }
        _ if is_chat => first_run::ensure_model(&args.session).await,
        _ => Ok(true),
    }
}

//! The commands and terminal UI of claudectl.
//!
//! `print` is `-p`, `chat` is the interactive screen, and `commands` holds the rest. They turn
//! events into text with `transcript`, and all text reaches the terminal through `text`, which
//! keeps control sequences out of it.

mod args;
mod chat;
mod commands;
mod confirm;
mod daemon;
mod editor;
mod error;
mod output;
mod piped_input;
mod print;
mod service;
mod sessions;
mod text;
mod transcript;
mod trust;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::Parser;

use crate::args::Args;
use crate::error::{Error, Result};

/// Runs claudectl with the process's arguments.
pub fn run() -> ExitCode {
    match dispatch(Args::parse()) {
        Ok(code) => code,
        Err(Error::OutputClosed) => ExitCode::SUCCESS,
        Err(error) => {
            output::note(&error);
            error.exit_code()
        }
    }
}

fn dispatch(args: Args) -> Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(Error::io("start"))?;
    let result = runtime.block_on(async {
        match args.command {
            Some(command) => commands::run(command).await,
            None if args.print || !std::io::stdout().is_terminal() => print::run(args).await,
            None => chat::run(args).await.map(|()| ExitCode::SUCCESS),
        }
    });
    runtime.shutdown_background();
    result
}

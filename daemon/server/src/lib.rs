//! The daemon as a process: its start and stop, its listeners, and the RPC methods.

mod access;
mod api;
mod connection;
mod console;
mod daemon;
mod devices;
mod dispatch;
mod entrance;
mod error;
mod guard;
mod home;
mod http;
mod logging;
mod machines;
mod remote;
mod restart;
mod restore;
mod scopes;
mod telemetry;
mod webhooks;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use clauded_proto::EXIT_ALREADY_RUNNING;
use error::DaemonError;

/// Enough for the disk, and few enough that a burst of file work does not cost memory.
const BLOCKING_THREADS: usize = 32;

/// Hosts coding-agent sessions. It runs in the foreground; `claudectl` starts it when none runs.
///
/// State lives in $CLAUDED_HOME, which is ~/.clauded by default.
#[derive(Parser)]
#[command(name = "clauded", version)]
struct Arguments {
    /// The loopback address to serve on. Port 0 picks a free port [default: 127.0.0.1:7420]
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    listen: Option<SocketAddr>,
    /// Puts a backup in place of the database, and exits. No daemon may be running.
    #[arg(long, value_name = "FILE", conflicts_with = "listen")]
    restore: Option<PathBuf>,
    /// With --restore: only checks that the backup can be used. A daemon may be running.
    #[arg(long, requires = "restore")]
    dry_run: bool,
    /// Leaves the terminal's session, and closes stderr once it accepts connections.
    #[arg(long, hide = true)]
    auto_started: bool,
    /// Takes over from the daemon that this process was, whose state is on stdin.
    #[arg(long, hide = true)]
    restarted: bool,
    /// Ends this instance's children once stdin closes.
    #[arg(long, hide = true, value_name = "INSTANCE")]
    reaper: Option<String>,
    /// Runs the script of a workflow, in this much memory, as stdin tells it to.
    #[arg(long, hide = true, value_name = "MB")]
    workflow_script: Option<u16>,
}

pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    if let Some(instance) = &arguments.reaper {
        clauded_tools::process::run_reaper(instance);
        return ExitCode::SUCCESS;
    }
    if let Some(memory_mb) = arguments.workflow_script {
        return clauded_engine::run_script(memory_mb)
            .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    let Err(error) = run(&arguments) else { return ExitCode::SUCCESS };
    tracing::error!("{error}");
    logging::say(std::io::stderr(), format_args!("clauded: {error}"));
    match error {
        DaemonError::AlreadyRunning { .. } => ExitCode::from(EXIT_ALREADY_RUNNING),
        _ => ExitCode::FAILURE,
    }
}

fn run(arguments: &Arguments) -> Result<(), DaemonError> {
    #[allow(unsafe_code)]
    // SAFETY: the first other thread starts with the runtime, below.
    let taken = unsafe { telemetry::take_variables() };
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let runtime = builder.enable_all().max_blocking_threads(BLOCKING_THREADS).build();
    let runtime = runtime.map_err(DaemonError::system("start its threads"))?;
    let outcome = runtime.block_on(async {
        match &arguments.restore {
            Some(backup) if arguments.dry_run => restore::check(backup).await,
            Some(backup) => restore::restore(backup).await,
            None => daemon::run(arguments, taken).await,
        }
    });
    // A tool may be stuck on a dead file system, and must not keep the process alive.
    runtime.shutdown_background();
    outcome
}

fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let address = text.replacen("localhost:", "127.0.0.1:", 1).parse();
    address.map_err(|_| "expected an IP address and a port, such as 127.0.0.1:7420".to_owned())
}

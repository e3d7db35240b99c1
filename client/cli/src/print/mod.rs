//! `claudectl -p`, for scripts and the Agent SDKs: answers on standard output, all else on standard
//! error.
//!
//! `opening` finds or makes the session, and `run` feeds it prompts and follows its events. With
//! stream-json, `stream` turns those into the SDKs' messages, `control` answers their requests, and
//! `asking` puts the daemon's to them. `mirror` keeps the transcripts that they read.

mod asking;
mod control;
mod deferral;
mod describe;
mod initialize;
mod inspection;
mod mirror;
mod opening;
mod place;
mod progress;
mod prompts;
mod result;
mod run;
mod servers;
mod stream;
mod wire;

use std::process::ExitCode;
use std::time::Duration;

use clauded_proto::TurnEnd;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;

use self::opening::{Opened, Wishes};
use self::progress::Progress;
use self::prompts::Waiting;
use self::run::Run;
pub(crate) use self::run::until_heard;
use self::wire::{Incoming, Wire};
use crate::args::{Approver, Args, OutputFormat};
use crate::error::{Error, Result};
use crate::{daemon, output, piped_input, sessions};

/// How long an interrupted turn, and then the closing of its session, may hold up the exit.
const EXIT_WAIT: Duration = Duration::from_secs(5);

pub(crate) async fn run(args: Args) -> Result<ExitCode> {
    let format = args.output_format.unwrap_or(OutputFormat::Text);
    let mut progress = Progress::new(&args);
    let mut wire = Wire::new(format == OutputFormat::StreamJson);
    let ending = converse(&args, &mut wire, &mut progress).await;
    let failure = match &ending {
        Err(Error::OutputClosed) => return Ok(ExitCode::SUCCESS),
        Err(error) => Some(error.to_string()),
        Ok(_) if progress.is_open => Some("interrupted before the turn was seen to end".to_owned()),
        Ok(_) => progress.failure(),
    };
    if let Some(failure) = &failure {
        output::note(failure);
    }
    // Each turn that was seen to end has had its own.
    if format == OutputFormat::StreamJson && (ending.is_err() || progress.is_open) {
        progress.outcome = None;
        wire.push(result::object(&progress, failure.as_deref()));
    }
    let has_failed = failure.is_some();
    let printing = async {
        let print = move || match format {
            OutputFormat::Json => output::json(&result::object(&progress, failure.as_deref())),
            _ => print_answer(&progress),
        };
        match format {
            OutputFormat::StreamJson => wire.close().await,
            _ => tokio::task::spawn_blocking(print).await.unwrap_or(Ok(())),
        }
    };
    // A reader that has stopped reading must not outlast a signal.
    let patience = if matches!(ending, Ok(Some(_))) { EXIT_WAIT } else { Duration::MAX };
    let mut next_signal = signals()?;
    let printed = tokio::select! {
        printed = timeout(patience, printing) => printed.unwrap_or(Ok(())),
        code = next_signal() => return Ok(code),
    };
    match ending {
        Err(error) => Ok(error.exit_code()),
        Ok(Some(signal)) => Ok(signal),
        Ok(None) if has_failed => Ok(ExitCode::FAILURE),
        Ok(None) => printed.map(|()| ExitCode::SUCCESS),
    }
}

/// Returns the exit code for the signal that cut the run short, if one did.
async fn converse(
    args: &Args,
    wire: &mut Wire,
    progress: &mut Progress,
) -> Result<Option<ExitCode>> {
    check_flags(args)?;
    let (mut wishes, mut prompt) = (Wishes::new(args), None);
    let mut first = None;
    if args.headless.is_duplex() {
        wire.listen();
        // `initialize` has a say in how the session is made.
        first = wire.next().await.transpose()?;
        if first.is_none() {
            return Ok(None);
        }
    } else {
        prompt = piped_input::read_prompt(args.prompt.clone())?.map(Waiting::typed);
        wishes.lacks_prompt = prompt.is_none();
        // A deferred call needs none.
        if wishes.lacks_prompt && args.session.resume.is_none() && !args.session.latest {
            return Err(opening::no_prompt());
        }
    }
    let opening = async {
        wishes.take_first(args, first.as_ref())?;
        opening::open(daemon::connect().await?, args, &mut wishes, progress).await
    };
    let mut opened: Opened = opening.await.inspect_err(|error| {
        if let Some(Incoming::ControlRequest { request_id, .. }) = &first {
            wire.respond(request_id, Err(Error::BadMessage(error.to_string())));
        }
    })?;

    let mut run = Run::new(args, &mut opened, wishes, wire, progress);
    run.waiting.extend(prompt);
    let ending = until_signal(&mut run, first).await;
    let earlier_mode = run.earlier_mode;
    opened.close(args, progress, earlier_mode, ending.as_ref()).await;
    ending
}

fn check_flags(args: &Args) -> Result<()> {
    sessions::check_flags(&args.session)?;
    let (flags, is_duplex) = (&args.headless, args.headless.is_duplex());
    let streams = args.output_format == Some(OutputFormat::StreamJson);
    let (output, input) = ("--output-format stream-json", "--input-format stream-json");
    let asks_host = flags.approver() == Some(&Approver::Host);
    let goes_on =
        (args.session.resume.is_some() || args.session.latest) && !args.session.fork_session;
    let unmet = [
        (is_duplex && !streams, input, output),
        (flags.include_partial_messages && !streams, "--include-partial-messages", output),
        (flags.forward_subagent_text && !streams, "--forward-subagent-text", output),
        (flags.replay_user_messages && !streams, "--replay-user-messages", output),
        (flags.session_mirror && !streams, "--session-mirror", output),
        (
            args.session.fallback_model.as_ref().is_some_and(|names| names.contains(',')),
            "--fallback-model",
            "one model, and not a list",
        ),
        (asks_host && !is_duplex, "--permission-prompt-tool stdio", input),
        (flags.await_initialize && !is_duplex, "--await-initialize", input),
        (
            is_duplex && args.prompt.is_some(),
            input,
            "its prompts on standard input, not as an argument",
        ),
        (
            flags.no_session_persistence && goes_on,
            "--no-session-persistence",
            "a new session, or --fork-session",
        ),
    ];
    match unmet.into_iter().find(|(is_unmet, ..)| *is_unmet) {
        Some((_, flag, need)) => Err(Error::usage(format!("{flag} needs {need}"))),
        None => Ok(()),
    }
}

/// Each call waits for one, and gives its exit code. From now on they no longer end the process.
fn signals() -> Result<impl AsyncFnMut() -> ExitCode> {
    let listen = |kind| signal(kind).map_err(Error::io("listen for signals"));
    let (mut sigint, mut sigterm) =
        (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    Ok(async move || {
        tokio::select! {
            _ = sigint.recv() => ExitCode::from(130),
            _ = sigterm.recv() => ExitCode::from(143),
        }
    })
}

async fn until_signal(run: &mut Run<'_>, first: Option<Incoming>) -> Result<Option<ExitCode>> {
    let mut next_signal = signals()?;
    let (id, stop) = (run.session.session_id.clone(), run.wire.stop.clone());
    let mut running = std::pin::pin!(run.until_done(first));
    let code = tokio::select! {
        // Ctrl+C ends the reader of a pipeline too, which alone would leave the turn running.
        biased;
        code = next_signal() => code,
        result = &mut running => return result.map(|()| None),
    };
    stop.cancel();
    let has_ended = tokio::select! {
        result = timeout(EXIT_WAIT, running) => matches!(result, Ok(Ok(()))),
        _ = next_signal() => false,
    };
    if !has_ended {
        output::note(format!(
            "the turn has not ended yet; `{} interrupt {id}` makes sure that it does",
            crate::host::claudectl()
        ));
    }
    Ok(Some(code))
}

/// A turn that stopped between calls has said things, but none of them is an answer.
fn print_answer(progress: &Progress) -> Result<()> {
    let reason = progress.outcome.as_ref().map(|outcome| outcome.reason);
    if let Some(value) = progress.outcome.as_ref().and_then(|it| it.structured_output.as_ref()) {
        return output::json(value);
    }
    let answer = &progress.answer;
    if answer.is_empty()
        || progress.is_deferred
        || !matches!(reason, Some(TurnEnd::Completed | TurnEnd::OutputLimit | TurnEnd::Refusal))
    {
        return Ok(());
    }
    output::document(answer)
}

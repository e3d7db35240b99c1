//! `claudectl -p`: one prompt, with the answer on standard output and all else on standard error.

mod result;
mod turn;

use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clauded_connection::Connection;
use clauded_proto::{
    ApiClient, CloseParams, InterruptParams, PromptParams, Session, SessionParams, TurnEnd,
    UpdateParams,
};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;

use self::turn::{Progress, Turn};
use crate::args::{Args, OutputFormat, SessionFlags};
use crate::commands::worktree::mention_kept;
use crate::error::{Error, Result};
use crate::piped_input::Prompt;
use crate::transcript::status;
use crate::{daemon, output, piped_input, sessions, trust};

/// How long an interrupted turn, and then the closing of its session, may hold up the exit.
const EXIT_WAIT: Duration = Duration::from_secs(5);

pub(crate) async fn run(args: Args) -> Result<ExitCode> {
    let started = Instant::now();
    let mut progress = Progress::default();
    let ending = converse(args.prompt, &args.session, &mut progress).await;

    let failure = match (&ending, &progress.outcome) {
        (Err(error), _) => Some(error.to_string()),
        (Ok(_), Some(outcome)) if outcome.reason == TurnEnd::Completed => None,
        (Ok(_), Some(outcome)) => Some(status::turn_failure(outcome)),
        (Ok(_), None) => Some("interrupted before the turn was seen to end".to_owned()),
    };
    if let Some(failure) = &failure {
        output::note(failure);
    }
    let printed = match args.output_format.unwrap_or(OutputFormat::Text) {
        OutputFormat::Json => {
            output::json(&result::object(&progress, failure.as_deref(), started.elapsed()))
        }
        OutputFormat::Text => print_answer(&progress),
    };
    match (ending, failure) {
        (Err(error), _) => Ok(error.exit_code()),
        (Ok(Some(signal)), _) => Ok(signal),
        (Ok(None), Some(_)) => Ok(ExitCode::FAILURE),
        (Ok(None), None) => printed.map(|()| ExitCode::SUCCESS),
    }
}

/// Returns the exit code for the signal that cut the turn short, if one did.
async fn converse(
    argument: Option<String>,
    flags: &SessionFlags,
    progress: &mut Progress,
) -> Result<Option<ExitCode>> {
    sessions::check_flags(flags)?;
    let Prompt { text, verbatim } = piped_input::read_prompt(argument)?.ok_or_else(|| {
        Error::usage(
            "there is no prompt; give it as an argument or on standard input (before any flag \
             that takes a list, such as --allowedTools, and before a bare --worktree)",
        )
    })?;
    let connection = daemon::connect().await?;
    let resumed = sessions::resumed(&connection, flags).await?;
    let is_new = resumed.is_none() || flags.fork_session;
    let session = match resumed {
        Some(session) => {
            // An earlier run's schema must not bind this one.
            let output_schema = Some(flags.json_schema.clone().map_or(false.into(), Into::into));
            let changes =
                UpdateParams { output_schema, ..UpdateParams::new(session.session_id.clone()) };
            let session = sessions::update(&connection, session, flags, changes).await?;
            progress.told = trust::notices(&connection, &session).await;
            progress.told.iter().for_each(output::note);
            session
        }
        None => Session::new(connection.create_session(sessions::create_params(flags)?).await?),
    };
    let session_id = session.session_id.clone();
    progress.session_id = Some(session_id.clone());
    progress.shows_all_hooks = flags.hooks.include_hook_events;
    if let Some(trigger) = flags.hooks.setup() {
        // The turn reports the runs, as it follows the events from before them.
        let session_id = session_id.clone();
        connection.hook_setup(clauded_proto::HookSetupParams { session_id, trigger }).await?;
    }
    let prompt = PromptParams {
        headless: true,
        verbatim,
        max_budget_usd: flags.spending.max_budget_usd,
        max_turns: flags.max_turns,
        fallback_model: flags.fallback_model.clone(),
        permission_mode: flags.permissions.mode(),
        allowed_tools: flags.permissions.allowed_tools(),
        disallowed_tools: flags.permissions.disallowed_tools(),
        additional_directories: flags.permissions.directories.clone(),
        sandbox: flags.permissions.sandbox,
        ..sessions::prompt_params(session_id.clone(), text)
    };

    let mut turn = Turn::new(&connection, session, prompt.prompt_id.clone(), progress);
    let ending = run_until_signal(&connection, &mut turn, prompt).await;
    let was_refused = !turn.was_accepted()
        && matches!(&ending, Err(Error::Connection(error)) if error.code().is_some());
    // Tidying up changes nothing about the answer, so a failure in it is not reported.
    if is_new && was_refused {
        progress.session_id = None;
        let _ = timeout(EXIT_WAIT, connection.session_delete(SessionParams { session_id })).await;
    } else if is_new && progress.outcome.is_some() {
        let close = CloseParams { session_id: session_id.clone(), only_if_idle: true };
        let _ = timeout(EXIT_WAIT, connection.session_close(close)).await;
        if flags.worktree.is_some() {
            let _ = timeout(EXIT_WAIT, mention_kept(&connection, session_id)).await;
        }
    }
    ending
}

async fn run_until_signal(
    connection: &Connection,
    turn: &mut Turn<'_>,
    prompt: PromptParams,
) -> Result<Option<ExitCode>> {
    let listen = |kind| signal(kind).map_err(Error::io("listen for signals"));
    let (mut sigint, mut sigterm) =
        (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    let mut next_signal = async || {
        tokio::select! {
            _ = sigint.recv() => ExitCode::from(130),
            _ = sigterm.recv() => ExitCode::from(143),
        }
    };
    let interrupt = InterruptParams {
        session_id: prompt.session_id.clone(),
        prompt_id: Some(prompt.prompt_id.clone()),
        only_if_queued: false,
    };
    let (accepted, on_accepted) = tokio::sync::oneshot::channel();
    let mut running = std::pin::pin!(turn.run(prompt, accepted));
    let code = tokio::select! {
        result = &mut running => return result.map(|()| None),
        code = next_signal() => code,
    };
    let stop = async {
        // An interrupt that overtook its prompt would find nothing to stop.
        if on_accepted.await.is_ok() {
            while let Err(clauded_connection::Error::Lost) =
                connection.session_interrupt(interrupt.clone()).await
            {}
        }
        std::future::pending::<()>().await;
    };
    let has_ended = tokio::select! {
        result = running => result.is_ok(),
        _ = timeout(EXIT_WAIT, stop) => false,
        _ = next_signal() => false,
    };
    if !has_ended {
        let id = &interrupt.session_id;
        output::note(format!(
            "the turn has not ended yet; `claudectl interrupt {id}` makes sure that it does"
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
        || !matches!(reason, Some(TurnEnd::Completed | TurnEnd::OutputLimit | TurnEnd::Refusal))
    {
        return Ok(());
    }
    if std::io::stdout().is_terminal() {
        return output::line(answer);
    }
    output::verbatim(&format!("{answer}{}", if answer.ends_with('\n') { "" } else { "\n" }))
}

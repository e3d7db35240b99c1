//! The Bash tool: runs a command to its end, or starts it as a background task.

mod blame;
mod check;
pub(crate) mod monitor;
mod output;
mod shell;

use std::future::pending;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::process::ExitStatus;
use std::time::Duration;

use async_trait::async_trait;
use clauded_policy::{Access, Command};
use clauded_proto::{Env, Task, TaskStatus, ToolDetail, one_line};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::arguments::Arguments;
use crate::sandbox::INSTALL_ADVICE;
use crate::{
    BackgroundTask, Call, Control, Effect, Restraint, TaskEnd, ToolContext, ToolError, ToolOutput,
};
pub use check::check_sandbox;
use monitor::Lines;
use output::Output;
use shell::{HeldShell, Shell};

const DEFAULT_TIMEOUT_MS: u64 = 120_000;
const MAX_TIMEOUT_MS: u64 = 600_000;
/// Also the time before the first report, so a quick command sends none.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);
const SUMMARY_CHARS: usize = 200;
const LEFTOVERS_NOTE: &str = "Whatever it left running ended with its sandbox. To keep a process, \
    set `run_in_background`.";

pub(crate) fn prepare(
    arguments: &Arguments,
    context: ToolContext,
) -> Result<Box<dyn Call>, ToolError> {
    let command = checked_command(arguments)?;
    let in_background = arguments.flag("run_in_background", false)?;
    let asked_ms = arguments.number("timeout", 1)?;
    let timeout_ms =
        if in_background { asked_ms } else { Some(foreground_timeout_ms(asked_ms, &context.env)) };
    Ok(Box::new(Bash {
        command,
        description: arguments.optional_string("description")?.map(str::to_owned),
        timeout: timeout_ms.map(Duration::from_millis),
        in_background,
        lines: None,
        unrestrained: arguments.flag("dangerouslyDisableSandbox", false)?,
        held: None,
        context,
    }))
}

/// What a background command has printed. `None` if there is no such task here. It blocks.
pub fn task_output(session_folder: &Path, task_id: &str) -> Option<String> {
    let is_id = task_id.chars().all(|character| character.is_ascii_hexdigit());
    let path = is_id.then(|| task_file(session_folder, task_id))?;
    // A command may have put something else in its place.
    path.symlink_metadata()
        .ok()
        .filter(|it| it.is_file() && it.len() <= 2 * output::SPOOL_BYTES)?;
    Some(String::from_utf8_lossy(&std::fs::read(path).ok()?).into_owned())
}

fn task_file(session_folder: &Path, task_id: &str) -> PathBuf {
    session_folder.join(format!("task-{task_id}.log"))
}

fn checked_command(arguments: &Arguments) -> Result<String, ToolError> {
    let command = arguments.non_empty_string("command")?;
    if command.contains('\0') {
        return Err(ToolError::InvalidInput(
            "`command` holds a NUL character, which a shell can't take. Use printf '\\0' to make one."
                .into(),
        ));
    }
    Ok(command.to_owned())
}

struct Bash {
    command: String,
    description: Option<String>,
    timeout: Option<Duration>,
    in_background: bool,
    /// Present for a monitor.
    lines: Option<Lines>,
    unrestrained: bool,
    held: Option<HeldShell>,
    context: ToolContext,
}

enum Ending {
    Exited(io::Result<ExitStatus>),
    TimedOut(Duration),
    Stopped,
}

/// Why watching a shell came to an end.
enum Seen {
    Exited,
    Killed(Ending),
    /// It still runs.
    Detached,
}

struct Outcome {
    ending: Ending,
    last_directory: Option<PathBuf>,
    /// Sentences on what the sandbox did.
    notes: Vec<String>,
}

#[async_trait]
impl Call for Bash {
    fn access(&self) -> Access {
        let (start, has_variables) = (self.starting_directory(), self.command.contains('$'));
        let variables = self.context.env.iter().take_while(|_| has_variables);
        let secrets = variables.filter(|(name, value)| clauded_settings::looks_secret(name, value));
        Access::Command(Command {
            text: self.command.clone(),
            cwd: start.canonicalize().unwrap_or_else(|_| start.to_owned()),
            unrestrained: self.unrestrained,
            in_zsh: shell::is_zsh(start, &self.context.env),
            secrets: secrets.map(|(name, _)| name.clone()).collect(),
        })
    }

    fn summary(&self) -> String {
        one_line(&self.command, SUMMARY_CHARS)
    }

    fn get_ready(&mut self) {
        // bash runs that file as it starts.
        if self.held.is_none() && !self.in_background && !self.context.env.contains_key("BASH_ENV")
        {
            self.held =
                HeldShell::start(&self.command, self.starting_directory(), &self.context).ok();
        }
    }

    async fn run(mut self: Box<Self>, control: Control) -> Result<ToolOutput, ToolError> {
        let held = self.held.take().filter(|_| matches!(control.restraint, Restraint::None));
        let start = self.starting_directory();
        let (mut result, end) = if self.in_background {
            (self.start_task(start, &control).await?, None)
        } else {
            self.run_to_end(start, held, &control).await?
        };
        if start != self.context.cwd {
            let (gone, start) = (self.context.cwd.display(), start.display());
            let notice = format!("[{gone} no longer exists, so the command ran in {start}.]\n");
            result.text.insert_str(0, &notice);
        }
        let cwd = end.unwrap_or_else(|| start.to_owned());
        if cwd != self.context.cwd {
            result.effects.push(Effect::CwdChanged(cwd));
        }
        Ok(result)
    }
}

impl Bash {
    fn starting_directory(&self) -> &Path {
        let ToolContext { cwd, project, .. } = &self.context;
        // From a deleted directory outside the project, going up would end somewhere like `/`.
        let parents = cwd.ancestors().skip(1).take_while(|parent| parent.starts_with(project));
        let mut candidates = [cwd.as_path()].into_iter().chain(parents).chain(project.ancestors());
        candidates.find(|candidate| candidate.is_dir()).unwrap_or(project)
    }

    async fn start_shell(&self, directory: &Path, control: &Control) -> Result<Shell, ToolError> {
        let mut context = std::borrow::Cow::Borrowed(&self.context);
        for name in &control.withheld {
            std::sync::Arc::make_mut(&mut context.to_mut().env).remove(name);
        }
        let start = Shell::start(&self.command, directory, &context, &control.restraint);
        let Some(shell) = control.cancel.run_until_cancelled(start).await else {
            return Err(ToolError::Failed("The command was cancelled before it started.".into()));
        };
        shell.map_err(|error| {
            let directory = directory.display();
            ToolError::Failed(match control.restraint {
                Restraint::None => format!("Could not start a shell in {directory}: {error}."),
                Restraint::ReadOnly => format!(
                    "Could not start a read-only shell in {directory}: {error}. Set \
                     `dangerouslyDisableSandbox` to ask the user instead."
                ),
                Restraint::Sandbox(_) => format!(
                    "The sandbox could not start, so nothing ran: {error}. {INSTALL_ADVICE}"
                ),
            })
        })
    }

    /// Also returns the directory in which the shell ended.
    async fn run_to_end(
        &self,
        directory: &Path,
        held: Option<HeldShell>,
        control: &Control,
    ) -> Result<(ToolOutput, Option<PathBuf>), ToolError> {
        let held = held.filter(|_| !control.cancel.is_cancelled());
        let mut shell = match held.and_then(|held| held.release(directory)) {
            Some(shell) => shell,
            None => self.start_shell(directory, control).await?,
        };
        let mut output = Output::in_memory(&self.context.session_folder);
        let seen =
            watch(&mut shell, &mut output, self.timeout, &control.cancel, Some(control)).await;
        if let Seen::Detached = seen {
            let (task, mut spooled) = self.new_task().await?;
            let so_far = output.into_text().await;
            spooled.push(so_far.as_bytes()).await;
            let mut result = self.run_as_task(shell, task, spooled, None, control);
            result.text.insert_str(0, "The user moved this command to the background. ");
            if !so_far.trim().is_empty() {
                result.text.extend(["\n\nIts output so far:\n", &so_far]);
            }
            return Ok((result, None));
        }
        let Outcome { ending, last_directory, mut notes } = finish(shell, &mut output, seen).await;

        let mut text = output.into_text().await;
        if !ending.is_success() {
            notes.extend(blame::Kind::of(&control.restraint).explain_failure(&text));
            if !text.is_empty() && !text.ends_with('\n') {
                text.push('\n');
            }
            text += &match ending {
                Ending::TimedOut(_) => format!(
                    "[The command {}. If it needs longer, raise `timeout` or set \
                     `run_in_background`.]",
                    ending.describe()
                ),
                Ending::Exited(_) | Ending::Stopped => {
                    format!("[The command {}.]", ending.describe())
                }
            };
        } else if text.is_empty() {
            text.push_str("[No output.]");
        }
        for note in notes {
            text += &format!("{}[{note}]", if text.ends_with('\n') { "" } else { "\n" });
        }
        let exit_code = match &ending {
            Ending::Exited(Ok(status)) => status.code(),
            _ => None,
        };
        let timed_out = matches!(ending, Ending::TimedOut(_));
        let detail = Some(ToolDetail::Command { exit_code, timed_out });
        let is_error = !ending.is_success();
        Ok((ToolOutput { text, is_error, detail, ..ToolOutput::default() }, last_directory))
    }

    async fn start_task(
        &self,
        directory: &Path,
        control: &Control,
    ) -> Result<ToolOutput, ToolError> {
        let (task, output) = self.new_task().await?;
        let shell = self.start_shell(directory, control).await?;
        Ok(self.run_as_task(shell, task, output, self.timeout, control))
    }

    async fn new_task(&self) -> Result<(Task, Output), ToolError> {
        let task_id = format!("{:08x}", fastrand::u32(..));
        let output_file = task_file(&self.context.session_folder, &task_id);
        let output = Output::in_file(output_file.clone()).await.map_err(|error| {
            ToolError::Failed(format!("Could not create {}: {error}.", output_file.display()))
        })?;
        let description =
            one_line(self.description.as_ref().unwrap_or(&self.command), SUMMARY_CHARS);
        Ok((
            Task {
                task_id: task_id.into(),
                description,
                output_file,
                call_id: None,
                agent_id: None,
                workflow: None,
            },
            output,
        ))
    }

    fn run_as_task(
        &self,
        mut shell: Shell,
        task: Task,
        mut output: Output,
        timeout: Option<Duration>,
        control: &Control,
    ) -> ToolOutput {
        let Task { task_id, output_file, .. } = &task;
        output.lines = self.lines.clone();
        let prints = if self.lines.is_some() { "what it prints, and " } else { "" };
        let text = format!(
            "Started background task {task_id}. You will be told {prints}when it ends. Read its output in \
             {}; past {} MiB, that file keeps only the start and the latest part.",
            output_file.display(),
            output::SPOOL_BYTES >> 20,
        );
        let stop = CancellationToken::new();
        let stopped = stop.clone();
        let restraint = blame::Kind::of(&control.restraint);
        let work = Box::pin(async move {
            let seen = watch(&mut shell, &mut output, timeout, &stopped, None).await;
            let Outcome { ending, mut notes, .. } = finish(shell, &mut output, seen).await;
            // The last line may lack its end.
            output.lines.iter().for_each(|lines| lines.push(b"\n"));
            let status = match ending {
                Ending::Stopped => TaskStatus::Stopped,
                _ if ending.is_success() => TaskStatus::Completed,
                _ => TaskStatus::Failed,
            };
            if status == TaskStatus::Failed {
                notes.extend(restraint.explain_failure(&output.latest_lines()));
            }
            notes.insert(0, format!("The command {}.", ending.describe()));
            notes.extend(output.loss());
            TaskEnd { status, summary: notes.join(" ") }
        });
        let background = Some(BackgroundTask { task, stop, work, lines: self.lines.clone() });
        ToolOutput { text, background, ..ToolOutput::default() }
    }
}

impl Ending {
    fn is_success(&self) -> bool {
        matches!(self, Self::Exited(Ok(status)) if status.success())
    }

    /// Completes "The command …".
    fn describe(&self) -> String {
        match self {
            Self::Exited(Ok(status)) => match (status.code(), status.signal()) {
                (Some(code), _) => format!("ended with exit code {code}"),
                (None, signal) => format!("was killed by signal {}", signal.unwrap_or_default()),
            },
            Self::Exited(Err(error)) => format!("ended with an unknown status: {error}"),
            Self::TimedOut(timeout) => format!("timed out after {timeout:?} and was killed"),
            Self::Stopped => "was stopped before it finished".into(),
        }
    }
}

fn foreground_timeout_ms(asked: Option<u64>, env: &Env) -> u64 {
    let setting = |name: &str| env.get(name)?.trim().parse().ok().filter(|&ms: &u64| ms > 0);
    let default = setting("BASH_DEFAULT_TIMEOUT_MS").unwrap_or(DEFAULT_TIMEOUT_MS);
    let most = setting("BASH_MAX_TIMEOUT_MS").unwrap_or(MAX_TIMEOUT_MS.max(default));
    asked.unwrap_or(default).min(most)
}

/// Collects output until the shell has ended. With `foreground`, it also reports and can be detached.
async fn watch(
    Shell { child, pipe, sandbox, .. }: &mut Shell,
    output: &mut Output,
    timeout: Option<Duration>,
    stop: &CancellationToken,
    foreground: Option<&Control>,
) -> Seen {
    let mut ended = pin!(async {
        let time_is_up = async {
            let Some(timeout) = timeout else { return pending().await };
            match &sandbox {
                Some(sandbox) => sandbox.sleep(timeout).await,
                None => sleep(timeout).await,
            }
            Ending::TimedOut(timeout)
        };
        let detached = async {
            let Some(control) = foreground else { return pending().await };
            control.detach.cancelled().await;
        };
        let interruption = tokio::select! {
            biased;
            () = child.exited() => return Seen::Exited,
            () = stop.cancelled() => Ending::Stopped,
            () = detached => return Seen::Detached,
            ending = time_is_up => ending,
        };
        child.terminate().await;
        Seen::Killed(interruption)
    });
    // Reading goes on during the grace, so a command that prints as it cleans up never blocks.
    let mut report_at = None;
    loop {
        let mut chunk = Vec::new();
        let report_is_due = async {
            let Some((at, control)) = report_at.zip(foreground) else { return pending().await };
            sleep_until(at).await;
            &control.progress
        };
        let peeked = async { foreground?.peeks.as_ref()?.lock().await.recv().await };
        tokio::select! {
            biased;
            seen = &mut ended => return seen,
            progress = report_is_due => {
                progress(output.latest_lines());
                report_at = None;
            }
            Some(peek) = peeked => {
                let text = output.so_far().await;
                drop(peek.send(text.unwrap_or_else(|_| output.latest_lines())));
            }
            () = pipe.read(&mut chunk) => {
                output.push(&chunk).await;
                report_at.get_or_insert_with(|| Instant::now() + PROGRESS_INTERVAL);
            }
        }
    }
}

/// For a shell that has ended.
async fn finish(shell: Shell, output: &mut Output, seen: Seen) -> Outcome {
    let Shell { child, pipe, mailbox, sandbox } = shell;
    let interruption = if let Seen::Killed(ending) = seen { Some(ending) } else { None };
    let status = child.reap();
    let mut rest = Vec::new();
    let is_pipe_held = pipe.finish(&mut rest).await;
    output.push(&rest).await;
    let mut notes = Vec::new();
    if let Some(sandbox) = sandbox {
        notes = sandbox.finish().await;
        // The sandbox's first process holds the pipe for as long as there is any other.
        if is_pipe_held && interruption.is_none() {
            notes.push(LEFTOVERS_NOTE.into());
        }
    }
    let ending = interruption.unwrap_or(Ending::Exited(status));
    Outcome { ending, last_directory: mailbox.last_directory(), notes }
}

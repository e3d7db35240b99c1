//! Starts the shell for one command, and learns in which directory it ended.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, PipeWriter, Write};
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use clauded_proto::{Env, one_line};

use crate::paths::create_private_folder;
use crate::process::{Child, EXTRA_FD, Launch, OutputPipe, find_program, memory_file};
use crate::sandbox::{self, GATE_SCRIPT, Prepared};
use crate::{Restraint, ToolContext, git, read_only};

/// Nobody is there to close an editor, page through text or type a password.
const NON_INTERACTIVE: &[(&str, &str)] = &[
    ("EDITOR", "true"),
    ("VISUAL", "true"),
    ("GIT_EDITOR", "true"),
    ("GIT_SEQUENCE_EDITOR", "true"),
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("MANPAGER", "cat"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("GCM_INTERACTIVE", "never"),
];
const COMPLAINT_CHARS: usize = 500;
/// Room for two reports of the longest path.
const REPORT_BYTES: usize = 2 * (4096 + 2);

pub(super) struct Shell {
    pub(super) child: Child,
    /// Both stdout and stderr, in the order of writing.
    pub(super) pipe: OutputPipe,
    pub(super) mailbox: Mailbox,
    pub(super) sandbox: Option<sandbox::Running>,
}

/// A shell with no restraint that waits before its command. It ends without running that if this
/// is dropped, or the daemon dies.
pub(super) struct HeldShell {
    shell: Shell,
    gate: PipeWriter,
    cwd: PathBuf,
}

/// What any shell is started from.
struct Parts {
    program: PathBuf,
    name: &'static str,
    no_startup_files: &'static str,
    mailbox: Mailbox,
    pipe: OutputPipe,
    child_end: PipeWriter,
}

/// A file in memory from which the shell reads the command, and to which it adds its directory.
///
/// As an argument, a command would be limited to 128 KB, and `pkill -f` would match its own shell.
pub(super) struct Mailbox {
    file: File,
    command_end: u64,
}

impl Shell {
    /// The command runs under its restraint or not at all.
    pub(super) async fn start(
        command: &str,
        cwd: &Path,
        context: &ToolContext,
        restraint: &Restraint,
    ) -> io::Result<Self> {
        let parts = Parts::new(command, cwd, context)?;
        let script = script();
        let (args, extra) = (parts.args(&script), [parts.mailbox.descriptor()]);
        let launch = parts.launch(&args, &extra, cwd, context);
        let (child, starting) = match restraint {
            Restraint::None => (context.processes.spawn(&launch)?, None),
            Restraint::ReadOnly => {
                let scratch = context.session_folder.join("scratch");
                create_private_folder(&scratch)?;
                let env = &with_temp(git::restraints_for(command, cwd, context).await?, &scratch);
                let confinement = Some(&read_only::confinement(Some(&scratch))?);
                (context.processes.spawn(&Launch { env, confinement, ..launch })?, None)
            }
            Restraint::Sandbox(sandbox) => {
                let prepared = Prepared::new(sandbox, context).await?;
                let env = &with_temp(Env::clone(&context.env), prepared.temp());
                let script = [GATE_SCRIPT, &script].concat();
                let args = &parts.args(&script);
                let (child, starting) = prepared.spawn(&Launch { env, args, ..launch }, context)?;
                (child, Some(starting))
            }
        };
        let (pipe, mailbox) = parts.into_ours();
        let Some(starting) = starting else {
            return Ok(Self { child, pipe, mailbox, sandbox: None });
        };
        match starting.open_gate().await {
            Ok(running) => Ok(Self { child, pipe, mailbox, sandbox: Some(running) }),
            Err(error) => {
                drop(child);
                let mut said = Vec::new();
                pipe.finish(&mut said).await;
                let said = one_line(&String::from_utf8_lossy(&said), COMPLAINT_CHARS);
                Err(if said.is_empty() { error } else { io::Error::other(said) })
            }
        }
    }
}

impl HeldShell {
    pub(super) fn start(command: &str, cwd: &Path, context: &ToolContext) -> io::Result<Self> {
        let parts = Parts::new(command, cwd, context)?;
        let (inner_gate, gate) = io::pipe()?;
        let script = format!("TMOUT= read -r __go <&3 || exit; exec 3<&-; {}", script());
        let extra = [parts.mailbox.descriptor(), (inner_gate.as_fd(), 3)];
        let args = parts.args(&script);
        let mut child = context.processes.spawn(&parts.launch(&args, &extra, cwd, context))?;
        child.is_alone = true;
        let (pipe, mailbox) = parts.into_ours();
        Ok(Self { shell: Shell { child, pipe, mailbox, sandbox: None }, gate, cwd: cwd.to_owned() })
    }

    /// Lets the command run. `None` means that it has not run and never will, since the shell has
    /// gone or stands in another directory.
    pub(super) fn release(mut self, cwd: &Path) -> Option<Shell> {
        if self.cwd != cwd || self.gate.write_all(b"\n").is_err() {
            return None;
        }
        self.shell.child.is_alone = false;
        Some(self.shell)
    }
}

impl Parts {
    fn new(command: &str, cwd: &Path, context: &ToolContext) -> io::Result<Self> {
        let (program, name, no_startup_files) = find_shell(cwd, &context.env)?;
        let (mailbox, (pipe, child_end)) = (Mailbox::new(command)?, OutputPipe::new()?);
        Ok(Self { program, name, no_startup_files, mailbox, pipe, child_end })
    }

    fn args<'a>(&self, script: &'a str) -> [&'a str; 4] {
        [self.name, self.no_startup_files, "-c", script]
    }

    fn launch<'a>(
        &'a self,
        args: &'a [&'a str],
        extra: &'a [(BorrowedFd<'a>, RawFd)],
        cwd: &'a Path,
        context: &'a ToolContext,
    ) -> Launch<'a> {
        Launch {
            session: &context.session_id,
            call: context.call_id.as_str(),
            program: &self.program,
            args,
            cwd,
            env: &context.env,
            overrides: NON_INTERACTIVE,
            stdout: self.child_end.as_fd(),
            stderr: self.child_end.as_fd(),
            extra,
            confinement: None,
        }
    }

    /// Closes the shell's end of the pipe.
    fn into_ours(self) -> (OutputPipe, Mailbox) {
        (self.pipe, self.mailbox)
    }
}

impl Mailbox {
    fn new(command: &str) -> io::Result<Self> {
        let file = memory_file()?;
        let message = [command.as_bytes(), b"\0"].concat();
        // This leaves the position, which the shell shares, at the start.
        file.write_all_at(&message, 0)?;
        Ok(Self { file, command_end: message.len() as u64 })
    }

    fn descriptor(&self) -> (BorrowedFd<'_>, RawFd) {
        (self.file.as_fd(), EXTRA_FD)
    }

    /// `None` if the shell was replaced or killed outright, or its directory was deleted.
    pub(super) fn last_directory(&self) -> Option<PathBuf> {
        let mut reports = vec![0; REPORT_BYTES];
        let length = self.file.read_at(&mut reports, self.command_end).ok()?;
        let last = reports[..length].rsplit(|&byte| byte == 0).next()?.strip_suffix(b"\n")?;
        // Events are JSON, which can't hold a path that isn't UTF-8.
        Some(PathBuf::from(OsStr::from_bytes(last).to_str()?)).filter(|path| path.is_absolute())
    }
}

/// zsh puts here-documents under TMPPREFIX, whatever TMPDIR says.
fn with_temp(mut env: Env, temp: &Path) -> Env {
    env.insert("TMPDIR".into(), temp.display().to_string());
    env.insert("TMPPREFIX".into(), temp.join("zsh").display().to_string());
    env
}

pub(super) fn is_zsh(cwd: &Path, env: &Env) -> bool {
    find_shell(cwd, env).is_ok_and(|(_, name, _)| name == "zsh")
}

/// The shell's path, its name, and its flag against startup files.
fn find_shell(cwd: &Path, env: &Env) -> io::Result<(PathBuf, &'static str, &'static str)> {
    let preferred = env.get("SHELL").map_or("", String::as_str);
    let found = [preferred, "bash", "/bin/bash"].into_iter().find_map(|candidate| {
        let (name, flag) = match candidate.rsplit('/').next()? {
            "bash" => ("bash", "--norc"),
            "zsh" => ("zsh", "--no-rcs"),
            _ => return None,
        };
        Some((find_program(candidate, cwd, env)?, name, flag))
    });
    found.ok_or_else(|| io::Error::other("bash is not installed, and SHELL does not name zsh"))
}

/// The directory is reported from a trap, for a command that calls `exit`, and again after the
/// command, for one that sets a trap of its own. The redirections hide this from `set -x`.
fn script() -> String {
    let report = format!("{{ builtin printf \"\\0\"; builtin pwd -P; }} >&{EXTRA_FD} || :");
    format!(
        "IFS= read -r -d '' __command <&{EXTRA_FD}; trap '{{ {report}; }} 2>/dev/null' EXIT; \
         eval \"$__command\"; {{ __status=$?; set +x; {report}; }} 2>/dev/null; exit $__status"
    )
}

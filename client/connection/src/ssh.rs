//! Reaching a daemon through the user's own `ssh`, which runs `claudectl relay` on its machine.

use std::io;
use std::pin::Pin;
use std::process::Stdio;
use std::str::FromStr;
use std::task::{Context, Poll};
use std::time::Duration;

use clauded_proto::one_line;
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, BufReader, ReadBuf};
use tokio::process::{Child, ChildStderr, ChildStdout, Command};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::Error;
use crate::target::Start;

/// The line after which the relay carries the bytes of the daemon's socket.
pub const RELAY_READY: &str = "clauded relay: ready";
/// Its only line, if it was not to start a daemon that had been stopped.
pub const RELAY_STOPPED: &str = "clauded relay: stopped";

const SCHEME: &str = "ssh://";
/// A command that ssh runs gets a short `PATH`. Every login shell reads these quotes alike.
const FINDING_PROGRAM: &str =
    r#"sh -c 'PATH="$PATH:$HOME/.cargo/bin:$HOME/.local/bin"; exec claudectl "$@"' sh"#;
const NOT_FOUND_STATUS: i32 = 127;
/// What a shell's start-up files may print before the relay speaks.
const CHATTER_BYTES: u64 = 64 << 10;
const COMPLAINT_BYTES: usize = 2000;
const LOGIN_TIMEOUT: Duration = Duration::from_secs(55);
const EXIT_WAIT: Duration = Duration::from_secs(5);

/// `ssh://[USER@]HOST[:PORT][/PATH]`, where the path is that of `claudectl` there. No part of one can
/// be read as an option, or means anything to a shell.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct SshAddress {
    text: String,
    user: Option<String>,
    host: String,
    port: Option<u16>,
    program: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "an SSH address is ssh://[USER@]HOST[:PORT][/PATH/TO/claudectl], with only letters, digits and \
     `.`, `-` or `_` in its names, none of which starts with `-`; ~/.ssh/config can hold all else"
)]
pub struct BadSshAddress;

/// How a host is reached through ssh.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct SshLogin {
    pub address: SshAddress,
    /// In place of this process's `SSH_AUTH_SOCK`.
    #[serde(skip)]
    pub agent: Option<String>,
}

/// What ssh prints. Dropping it ends ssh.
struct Output {
    stdout: BufReader<ChildStdout>,
    ssh: Child,
}

impl SshAddress {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The host alone, as the user's `~/.ssh/config` knows it.
    pub fn host(&self) -> &str {
        &self.host
    }
}

impl SshLogin {
    /// The bytes of the daemon's socket.
    pub(crate) async fn connect(
        &self,
        start: Start,
        may_prompt: bool,
    ) -> Result<impl AsyncRead + AsyncWrite + Unpin + Send + use<>, Error> {
        let failed = |cause: String| Error::Unreachable(format!("{}: {cause}", self.address.text));
        let spawned = self.command(start, may_prompt).spawn();
        let mut ssh = spawned.map_err(|error| failed(format!("can't run ssh: {error}")))?;
        let (Some(stdin), Some(stdout), Some(stderr)) =
            (ssh.stdin.take(), ssh.stdout.take(), ssh.stderr.take())
        else {
            return Err(Error::Lost);
        };
        let (mut output, mut complaint) =
            (Output { stdout: BufReader::new(stdout), ssh }, tail(stderr));
        let ending = match timeout(LOGIN_TIMEOUT, output.greeting()).await {
            Ok(Some(RELAY_READY)) => return Ok(tokio::io::join(output, stdin)),
            Ok(Some(_)) => return Err(Error::Stopped),
            Ok(None) => {
                drop(stdin);
                let all_said = async { while complaint.changed().await.is_ok() {} };
                let _ =
                    timeout(EXIT_WAIT, async { tokio::join!(output.ssh.wait(), all_said) }).await;
                output.ssh.try_wait().ok().flatten().ok_or("something else than claudectl answers")
            }
            Err(_) => Err("the login did not end in time"),
        };
        let said = one_line(&String::from_utf8_lossy(&complaint.borrow()), COMPLAINT_BYTES);
        // More attempts would only get this machine locked out.
        let is_refused = ["Permission denied (", "Host key verification failed", "Too many auth"]
            .iter()
            .any(|words| said.contains(words));
        Err(match ending {
            Ok(status) if status.code() == Some(NOT_FOUND_STATUS) => failed(format!(
                "claudectl was not found there ({said}); install it, or end the address with its \
                 path, such as /~/bin/claudectl"
            )),
            _ if is_refused && may_prompt => {
                Error::Refused(format!("{}: {said}", self.address.text))
            }
            _ if is_refused => Error::Refused(format!(
                "{}: {said} (ssh may ask nothing here; use a key in ssh-agent, or ControlMaster)",
                self.address.text
            )),
            Ok(status) if said.is_empty() => failed(format!("ssh ended with {status}")),
            Ok(_) => failed(said),
            Err(cause) => failed(format!("{cause}. {said}").trim_end().to_owned()),
        })
    }

    fn command(&self, start: Start, may_prompt: bool) -> Command {
        let SshAddress { user, host, port, program, .. } = &self.address;
        let mut ssh = Command::new("ssh");
        // What the user's config sets up for a shell would get in the way of the relay.
        ssh.args(["-T", "-o", "ClearAllForwardings=yes", "-o", "RemoteCommand=none"]);
        if !may_prompt {
            ssh.args(["-o", "BatchMode=yes"]).env("SSH_ASKPASS_REQUIRE", "never");
        }
        ssh.envs(self.agent.iter().map(|socket| ("SSH_AUTH_SOCK", socket)));
        ssh.args(user.iter().flat_map(|user| ["-l", user]));
        ssh.args(port.iter().flat_map(|port| ["-p".to_owned(), port.to_string()]));
        let program = program.as_deref().unwrap_or(FINDING_PROGRAM);
        let flag = if start == Start::IfAbsent { "" } else { " --unless-stopped" };
        ssh.args(["--", host, &format!("{program} relay{flag}")]);
        ssh.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let set_apart = move || {
            #[cfg(target_os = "linux")]
            rustix::process::set_parent_process_death_signal(Some(Signal::TERM))?;
            if !may_prompt {
                // BatchMode does not reach the ssh of a ProxyJump, so the terminal is taken away.
                rustix::process::setsid()?;
            }
            ignore_interrupts();
            Ok(())
        };
        #[allow(unsafe_code)]
        // SAFETY: it only makes system calls, which are safe between fork and exec.
        unsafe {
            ssh.pre_exec(set_apart)
        };
        ssh
    }
}

/// Ctrl-C is for the client, which needs the connection to pass it on.
#[allow(unsafe_code)]
fn ignore_interrupts() {
    // SAFETY: no handler is installed.
    unsafe { libc::signal(libc::SIGINT, libc::SIG_IGN) };
}

/// The end of all that was printed so far. It is read for as long as ssh runs, which else would block.
fn tail(mut stderr: ChildStderr) -> watch::Receiver<Vec<u8>> {
    let (sender, receiver) = watch::channel(Vec::new());
    tokio::spawn(async move {
        let mut buffer = [0; 1024];
        while let Ok(count @ 1..) = stderr.read(&mut buffer).await {
            sender.send_modify(|said| {
                said.extend(&buffer[..count]);
                said.drain(..said.len().saturating_sub(COMPLAINT_BYTES));
            });
        }
    });
    receiver
}

impl Output {
    /// The relay's first line, or `None` if none comes.
    async fn greeting(&mut self) -> Option<&'static str> {
        let mut lines = (&mut self.stdout).take(CHATTER_BYTES).split(b'\n');
        loop {
            let line = lines.next_segment().await.ok()??;
            let mut known = [RELAY_READY, RELAY_STOPPED].into_iter();
            if let Some(greeting) = known.find(|known| line.ends_with(known.as_bytes())) {
                return Some(greeting);
            }
        }
    }
}

impl AsyncRead for Output {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stdout).poll_read(context, buffer)
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        // Unlike a kill, this lets an ssh that asks for a password put the terminal right.
        if let Some(pid) = self.ssh.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _ = kill_process(pid, Signal::TERM);
        }
    }
}

impl FromStr for SshAddress {
    type Err = BadSshAddress;

    fn from_str(text: &str) -> Result<Self, BadSshAddress> {
        let plain = |part: &str, also: &str| {
            let is_plain =
                |it: char| it.is_ascii_alphanumeric() || ".-_".contains(it) || also.contains(it);
            let is_fit = !part.is_empty() && !part.starts_with('-') && part.chars().all(is_plain);
            is_fit.then(|| part.to_owned()).ok_or(BadSshAddress)
        };
        let rest = text.strip_prefix(SCHEME).ok_or(BadSshAddress)?;
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (user, place) =
            authority.rsplit_once('@').map_or((None, authority), |(a, b)| (Some(a), b));
        let (host, port) = match place.rsplit_once(':') {
            Some((host, port)) if !place.ends_with(']') => {
                (host, Some(port.parse::<std::num::NonZeroU16>().map_err(|_| BadSshAddress)?.get()))
            }
            _ => (place, None),
        };
        let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(numeric) => plain(numeric, ":")?,
            None => plain(host, "")?,
        };
        let program = match path.strip_prefix("/~/") {
            Some(in_home) => Some(format!("~/{}", plain(in_home, "/+")?)),
            None if path.len() > 1 => Some(plain(path, "/+")?),
            None => None,
        };
        let user = user.map(|user| plain(user, "@")).transpose()?;
        Ok(Self { text: text.to_owned(), user, host, port, program })
    }
}

impl TryFrom<String> for SshAddress {
    type Error = BadSshAddress;

    fn try_from(text: String) -> Result<Self, BadSshAddress> {
        text.parse()
    }
}

impl From<SshAddress> for String {
    fn from(address: SshAddress) -> Self {
        address.text
    }
}

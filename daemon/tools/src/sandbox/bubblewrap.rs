//! Finds bubblewrap and starts it.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use clauded_proto::Env;

use super::layout::Mount;
use super::{Prepared, proxy_variables};
use crate::process::{Child, Launch, Processes, memory_file, programs_on_path};
use crate::syscalls;

pub(crate) const INSTALL_ADVICE: &str = "The sandbox needs bubblewrap (`sudo apt install \
    bubblewrap` or `sudo dnf install bubblewrap`), and a system that lets it make user namespaces.";
/// Tells the daemon that the sandbox stands, and waits for its word.
pub(crate) const GATE_SCRIPT: &str = "printf '\\0' >&3; read -r __go <&3 || exit; exec 3>&-; ";

/// There is no `--die-with-parent`, which would cut short the grace after SIGTERM.
const OPTIONS: &str = "--unshare-user --unshare-pid --unshare-net --unshare-ipc --unshare-uts \
    --cap-drop ALL --info-fd 4 --seccomp 5";

/// One that a sandboxed command could have written would run outside the sandbox.
pub(super) fn find(env: &Env, writable: &[PathBuf]) -> io::Result<PathBuf> {
    let is_writable = |path: &Path| writable.iter().any(|root| path.starts_with(root));
    let is_planted = |named: &Path| {
        named.ancestors().any(|part| part.canonicalize().ok().is_none_or(|real| is_writable(&real)))
    };
    let found = programs_on_path("bwrap", env).find(|named| !is_planted(named));
    found
        .ok_or_else(|| io::Error::other("`bwrap` is not on PATH, outside the writable paths"))?
        .canonicalize()
}

pub(super) fn spawn(
    sandbox: &Prepared,
    shell: &Launch,
    gate: BorrowedFd,
    processes: &Processes,
) -> io::Result<Child> {
    let filter = syscalls::sandbox(sandbox.allows_unix_sockets).map_err(io::Error::other)?;
    let filter = file_of(&syscalls::to_bytes(filter))?;
    let options = file_of(&options(sandbox, shell, processes.marker_variable())?)?;
    let program = shell.program.to_string_lossy();
    let fds = [(gate, 3), (gate, 4), (filter.as_fd(), 5), (options.as_fd(), 6)];
    processes.spawn(&Launch {
        program: &sandbox.bubblewrap,
        args: &[&["bwrap", "--args", "6", "--", &program], &shell.args[1..]].concat(),
        // Bubblewrap starts outside, where a variable such as LD_PRELOAD could load a planted file.
        env: &Env::new(),
        overrides: &[],
        extra: &[shell.extra, &fds].concat(),
        ..*shell
    })
}

/// They go in a file, since they hold the environment and anyone can read a command line.
fn options(sandbox: &Prepared, shell: &Launch, marker: &str) -> io::Result<Vec<u8>> {
    let word = OsStr::new::<str>;
    let mut words: Vec<_> = OPTIONS.split(' ').map(word).collect();
    for (path, mount) in sandbox.layout.mounts() {
        let path = path.as_os_str();
        match mount {
            Mount::Writable => words.extend([word("--bind"), path, path]),
            Mount::ReadOnly => words.extend([word("--ro-bind"), path, path]),
            Mount::Blank => words.extend([word("--perms"), word("0555"), word("--tmpfs"), path]),
            Mount::EmptyDirectory => words.extend([word("--tmpfs"), path]),
            // The mount allows no devices, so opening it fails.
            Mount::ClosedFile => words.extend([word("--ro-bind"), word("/dev/null"), path]),
        }
        if path == "/" {
            words.extend(["--dev", "/dev", "--proc", "/proc"].map(word));
        }
    }
    // Only now, since the exceptions inside them needed mount points.
    for (path, _) in sandbox.layout.mounts().filter(|(_, mount)| *mount == Mount::EmptyDirectory) {
        words.extend([word("--remount-ro"), path.as_os_str()]);
    }
    words.extend([word("--chdir"), shell.cwd.as_os_str()]);

    let mut env = shell.env.clone();
    env.extend(shell.overrides.iter().map(|&(name, value)| (name.into(), value.into())));
    env.extend(proxy_variables());
    env.retain(|name, _| !name.is_empty() && !name.contains('=') && name != marker);
    for (name, value) in &env {
        words.extend(["--setenv", name, value].map(word));
    }

    if words.iter().any(|word| word.as_bytes().contains(&0)) {
        return Err(io::Error::other("a path or a variable holds a NUL character"));
    }
    Ok(words.iter().flat_map(|word| [word.as_bytes(), b"\0"]).collect::<Vec<_>>().concat())
}

fn file_of(content: &[u8]) -> io::Result<File> {
    let file = memory_file()?;
    file.write_all_at(content, 0).map(|()| file)
}

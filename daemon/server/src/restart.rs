//! A restart in place. The process runs its binary anew, and so keeps its id, its lock and its
//! service manager. Keys and secret variables cross over in memory.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Seek};
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::process::CommandExt;
use std::path::Path;

use clauded_engine::Handover;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::{FdFlags, fcntl_setfd};
use serde::{Deserialize, Serialize};

use crate::DaemonError;

const FLAG: &str = "--restarted";

/// A later version must be able to read what this one writes.
#[derive(Serialize, Deserialize)]
pub(crate) struct Inheritance {
    pub(crate) address: SocketAddr,
    pub(crate) secrets: Handover,
}

/// Returns only if it fails. `variables` go back into the environment.
pub(crate) fn replace_process(
    program: &Path,
    lock: &File,
    inheritance: &Inheritance,
    variables: &[(OsString, OsString)],
) -> DaemonError {
    let replace = || -> io::Result<std::convert::Infallible> {
        let mut memory = File::from(memfd_create("inheritance", MemfdFlags::CLOEXEC)?);
        io::Write::write_all(&mut memory, &serde_json::to_vec(&(lock.as_raw_fd(), inheritance))?)?;
        memory.rewind()?;
        // Without the lock, a client could start another daemon in the gap.
        fcntl_setfd(lock, FdFlags::empty())?;
        let arguments = std::env::args_os().skip(1).filter(|argument| argument != FLAG);
        let mut command = std::process::Command::new(program);
        Err(command.args(arguments).arg(FLAG).envs(variables.iter().cloned()).stdin(memory).exec())
    };
    let Err(error) = replace();
    DaemonError::system("start its binary again")(error)
}

/// Returns the home's lock, which was never let go.
pub(crate) fn inherit() -> Result<(File, Inheritance), DaemonError> {
    let inherit = || -> io::Result<_> {
        let (lock, inheritance): (RawFd, Inheritance) =
            serde_json::from_reader(io::stdin().lock())?;
        rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
        #[allow(unsafe_code)]
        // SAFETY: the image before this one left the descriptor open for us, and nothing else in
        // this one knows of it.
        let lock = unsafe { File::from_raw_fd(lock) };
        fcntl_setfd(&lock, FdFlags::CLOEXEC)?;
        Ok((lock, inheritance))
    };
    inherit().map_err(DaemonError::system("take over from the daemon before it"))
}

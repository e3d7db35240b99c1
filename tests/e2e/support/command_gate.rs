//! Holds a shell command until the test releases it.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use tempfile::TempDir;

use super::wait_until;

/// Dropping it releases the commands that still wait.
pub(crate) struct CommandGate {
    /// Open for reading too, so that neither side blocks in `open` and an early release is kept.
    fifo: File,
    directory: TempDir,
}

impl CommandGate {
    pub(super) fn new(directory: TempDir) -> Self {
        let path = directory.path().join("fifo");
        assert!(std::process::Command::new("mkfifo").arg(&path).status().unwrap().success());
        Self { fifo: File::options().read(true).write(true).open(path).unwrap(), directory }
    }

    /// Shell code that notes its process id and waits. It prints nothing.
    pub(crate) fn command(&self) -> String {
        let (arrivals, fifo) = (self.arrivals_file(), self.directory.path().join("fifo"));
        format!("echo $$ >> '{}'; read -r _ < '{}'", arrivals.display(), fifo.display())
    }

    /// The process id of the shell in each run of the command so far.
    pub(crate) fn arrivals(&self) -> Vec<u32> {
        let text = std::fs::read_to_string(self.arrivals_file()).unwrap_or_default();
        text.lines().map(|pid| pid.parse().unwrap()).collect()
    }

    /// Waits for the first run of the command, and returns its shell's process id.
    pub(crate) async fn reached(&self) -> u32 {
        wait_until("a command to reach the gate", async || !self.arrivals().is_empty()).await;
        self.arrivals()[0]
    }

    /// Lets one run through, now or when it comes.
    pub(crate) fn release(&self) {
        (&self.fifo).write_all(b"\n").unwrap();
    }

    fn arrivals_file(&self) -> PathBuf {
        self.directory.path().join("arrivals")
    }
}

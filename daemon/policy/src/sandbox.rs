//! Turns rules and sandbox settings into the paths that a sandbox can mount.

use std::path::PathBuf;

use crate::protected::PROTECTED_NAMES;
use crate::{Policy, SandboxPaths};

/// The sandbox's settings. The paths are absolute, and may hold globs.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct SandboxPolicy {
    /// A sandboxed command needs no approval.
    pub auto_allow: bool,
    /// The model may ask to run a command outside.
    pub allows_unsandboxed: bool,
    /// Command prefixes or patterns that run outside.
    pub excluded_commands: Vec<String>,
    pub allow_write: Vec<PathBuf>,
    pub deny_write: Vec<PathBuf>,
    pub deny_read: Vec<PathBuf>,
    pub allow_read: Vec<PathBuf>,
}

impl Policy<'_> {
    pub fn sandbox_paths(&self) -> SandboxPaths {
        let sandbox = self.sandbox.cloned().unwrap_or_default();
        let mut writable = sandbox.allow_write;
        writable.extend(self.working_directories().map(PathBuf::from));
        let mut unwritable = sandbox.deny_write;
        unwritable.extend(
            writable.iter().flat_map(|root| PROTECTED_NAMES.iter().map(|name| root.join(name))),
        );
        SandboxPaths {
            writable,
            unwritable,
            unreadable: sandbox.deny_read,
            readable: sandbox.allow_read,
        }
    }
}

//! Decides whether a call may run, and says why.
//!
//! Nothing here does I/O or asks anyone: facts about the file system come through [`Files`].

mod access;
mod command;
mod decide;
mod files;
mod network;
mod programs;
mod protected;
mod rules;
mod sandbox;
mod shell;
mod words;

pub use access::{Access, Command, McpAccess, SandboxPaths, Target};
pub use decide::{Decision, Policy};
pub use files::{FileKind, Files, Stamp, Step, without_dots};
pub use programs::configures_no_program;
pub use rules::{Anchors, RuleError, RuleKind, RuleSet, RuleSpec, check_rule, wildcard_matches};
pub use sandbox::{SandboxPolicy, passes_link_in};
pub use words::{NoFiles, simple_commands};

#[cfg(test)]
mod tests;

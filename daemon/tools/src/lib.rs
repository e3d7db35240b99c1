//! The [`Tool`] trait and the built-in tools. They know nothing of storage or of the model.

mod arguments;
mod ask_user;
mod authorities;
mod bash;
mod built_in;
mod disk;
mod files;
mod git;
pub mod lsp;
pub mod mcp;
pub mod media;
pub mod outside;
mod paths;
pub mod process;
mod read_only;
mod sandbox;
mod search;
mod syscalls;
mod task_stop;
mod tool;
mod user_message;
pub mod web;

pub use arguments::Arguments;
pub use bash::monitor::{Batch, Lines, monitor_timeout_ms};
pub use bash::{check_sandbox, task_output};
pub use built_in::built_in;
pub use disk::Disk;
pub use files::{decode_text, diff_versions, load_file, replace_file};
pub use git::{git_restraints, names_a_program};
pub use read_only::can_confine;
pub use search::list_tree;
pub use tool::*;

#[cfg(test)]
mod tests;

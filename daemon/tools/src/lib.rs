//! The [`Tool`] trait and the built-in tools. They know nothing of storage or of the model.

mod arguments;
mod ask_user;
mod bash;
mod built_in;
mod files;
pub mod media;
mod paths;
pub mod process;
mod search;
mod task_stop;
mod tool;

pub use built_in::built_in;
pub use files::{diff_versions, load_file, replace_file};
pub use tool::*;

#[cfg(test)]
mod tests;

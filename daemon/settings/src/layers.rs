//! The `.claude` settings: which files there are, what each says, and what holds in the end.
//!
//! A file is flattened to a list of dotted keys with their lines. Merging then only gives each of
//! them a status, so every value can say where it came from and why it does or does not hold.

mod document;
mod hooks;
mod keys;
mod merged;
mod reader;
mod saving;

pub use merged::*;
pub use reader::*;
pub(crate) use saving::edit_json;
pub use saving::{save_allow_rules, save_file, save_plugin_switch, save_text};

#[cfg(test)]
mod tests;

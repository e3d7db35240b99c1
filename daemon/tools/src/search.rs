//! The tools that search a tree of files, inside the daemon's own process.

mod findings;
pub(crate) mod glob;
pub(crate) mod grep;
mod lines;
mod walk;

pub use walk::list_tree;

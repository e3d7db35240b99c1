//! The [`Tool`] trait and the built-in tools. They know nothing of storage or of the model.

pub mod process;
mod tool;

pub use tool::*;

//! The [`Tool`] trait and the built-in tools. They know nothing of storage or of the model.

mod arguments;
mod bash;
mod built_in;
pub mod media;
pub mod process;
mod tool;

pub use built_in::built_in;
pub use tool::*;

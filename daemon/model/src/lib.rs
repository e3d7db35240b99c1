//! Talks to the model: the history as it is sent, the providers and their APIs, retries, and the
//! scheduler that all sessions share. It knows nothing of sessions or storage.

mod api;
mod assembler;
mod catalog;
mod cloud;
mod endpoint;
mod error;
mod framing;
mod history;
mod network;
mod openai;
mod probe;
mod provider;
mod proxy;
mod reply;
mod request;
mod scheduler;

pub use api::*;
pub use assembler::make_acceptable;
pub use catalog::*;
pub use cloud::{CommandOutput, RunCommand};
pub use endpoint::*;
pub use error::*;
pub use history::*;
pub use provider::*;
pub use proxy::*;
pub use reply::*;
pub use request::*;

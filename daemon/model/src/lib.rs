//! Talks to the model: the history as it is sent, the Messages API, retries, and the scheduler that
//! all sessions share. It knows nothing of sessions or storage.

mod assembler;
mod catalog;
mod endpoint;
mod error;
mod history;
mod probe;
mod provider;
mod proxy;
mod reply;
mod request;
mod scheduler;

pub use assembler::make_acceptable;
pub use catalog::*;
pub use endpoint::*;
pub use error::*;
pub use history::*;
pub use provider::*;
pub use proxy::*;
pub use reply::*;
pub use request::*;

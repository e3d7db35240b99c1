//! Gets pages from the web. Whether one may be fetched is the engine's to decide.

mod html;
mod link;
mod markup;
mod page;
mod passages;
mod request;

pub use link::Link;
pub(crate) use link::is_public;
pub use page::Page;
pub use passages::best_passages;
pub use request::{Answer, Route, get};

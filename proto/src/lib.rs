//! The contract between the daemon and its clients: wire types, the RPC traits, and the fold from
//! events to session state. This crate does no I/O and knows neither side.

mod agent;
mod approval;
mod call;
mod chat;
mod checklist;
mod content;
mod context;
mod device;
mod embedding;
mod error;
mod event;
mod fleet;
mod goal;
mod home;
mod hooks;
mod ids;
mod import;
mod instructions;
mod login;
mod machines;
mod mcp;
mod memory;
mod openrpc;
mod params;
mod permission;
mod plugin;
mod responses;
mod rpc;
mod schedule;
mod session;
mod skill;
mod trace;
mod turn;
mod usage;
mod workflow;
mod worktree;

pub mod limits;
mod lsp;

pub use agent::*;
pub use approval::*;
pub use call::*;
pub use chat::*;
pub use checklist::*;
pub use content::*;
pub use context::*;
pub use device::*;
pub use embedding::*;
pub use error::*;
pub use event::*;
pub use fleet::*;
pub use goal::*;
pub use home::*;
pub use hooks::*;
pub use ids::*;
pub use import::*;
pub use instructions::*;
pub use login::*;
pub use lsp::*;
pub use machines::*;
pub use mcp::*;
pub use memory::*;
pub use openrpc::*;
pub use params::*;
pub use permission::*;
pub use plugin::*;
pub use responses::*;
pub use rpc::*;
pub use schedule::*;
pub use session::*;
pub use skill::*;
pub use trace::*;
pub use turn::*;
pub use usage::*;
pub use workflow::*;
pub use worktree::*;

/// Rises when a client built for an older number could misbehave. Additions leave it alone.
pub const PROTOCOL_VERSION: u32 = 1;

/// Milliseconds since the Unix epoch.
pub type TimeMs = i64;

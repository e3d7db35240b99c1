//! What the tests share. It uses no clauded crate, and so sees only what an outside user would.

mod client;
mod command_gate;
mod http;
mod network;
mod output;
mod process;
pub(crate) mod procfs;
mod session;
mod tool_use;
mod wait;
mod world;

pub(crate) use clauded_scripted_model::{API_KEY, Gate, Reply};
pub(crate) use serde_json::{Value, json};

pub(crate) use self::client::Client;
pub(crate) use self::http::HttpResponse;
pub(crate) use self::network::Network;
pub(crate) use self::output::{assert_has, ctl};
pub(crate) use self::process::{Process, Signal, is_alive, send_signal};
pub(crate) use self::session::{Session, Turn};
pub(crate) use self::tool_use::assert_says;
pub(crate) use self::wait::{in_time, wait_until};
pub(crate) use self::world::{PATH, World};

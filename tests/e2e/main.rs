//! End-to-end tests: the real binaries, in a temporary home, against the scripted model.
#![allow(clippy::unwrap_used, clippy::expect_used)]

mod approvals;
mod auto_mode;
mod calls;
mod chat;
mod cli;
mod connection;
mod environment;
mod media;
mod permission_chat;
mod permission_cli;
mod plan_mode;
mod protocol;
mod provider;
mod sandbox;
mod settings;
mod support;
mod turns;

//! End-to-end tests: the real binaries, in a temporary home, against the scripted model.
#![allow(clippy::unwrap_used, clippy::expect_used)]

mod approvals;
mod calls;
mod chat;
mod cli;
mod connection;
mod environment;
mod media;
mod protocol;
mod provider;
mod support;
mod turns;

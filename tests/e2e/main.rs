//! End-to-end tests: the real binaries, in a temporary home, against the scripted model.
#![allow(clippy::unwrap_used, clippy::expect_used)]

mod chat;
mod cli;
mod connection;
mod protocol;
mod support;

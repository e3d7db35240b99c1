//! End-to-end tests: the real binaries, in a temporary home, against the scripted model.
#![allow(clippy::unwrap_used, clippy::expect_used)]

mod approvals;
mod calls;
mod care;
mod chaos;
mod chat;
mod cli;
mod connection;
mod cost_cli;
mod crash_points;
mod density;
mod environment;
mod history;
mod invariants;
mod limits;
mod long_session;
mod media;
mod protocol;
mod provider;
mod recovery;
mod scheduler;
mod service;
mod support;
mod turns;

//! How the daemon scales: the real binaries against the scripted model, in a temporary home.
//!
//! `cargo bench --bench scale -- WORD` runs the cases whose name holds the word. To add a case,
//! write a function that fills in the report, and name it in `main`.
#![allow(clippy::unwrap_used, clippy::expect_used)]

mod acp;
mod agents;
mod browser;
mod chat;
mod console;
mod crowd;
mod faces;
mod fleet;
mod followers;
mod hooks;
mod import;
mod large;
mod long_session;
mod mcp;
mod providers;
mod reading;
mod recall;
mod report;
mod sandbox;
mod schedules;
mod skills;
mod soak;
mod start;
mod stored;
mod telemetry;
mod tree;
mod workflows;
mod workload;

#[allow(dead_code)]
#[path = "../e2e/telemetry/collector.rs"]
mod collector;
#[allow(dead_code)]
#[path = "../e2e/components.rs"]
mod components;
#[allow(dead_code)]
#[path = "../e2e/acp/editor.rs"]
mod editor;
#[allow(dead_code)]
#[path = "../e2e/invariants.rs"]
mod invariants;
#[allow(dead_code)]
#[path = "../e2e/mcp/server.rs"]
mod mcp_server;
#[allow(dead_code)]
#[path = "../e2e/console/scenario.rs"]
mod scenario;
#[allow(dead_code, unused_imports)]
#[path = "../e2e/support/mod.rs"]
mod support;
#[allow(dead_code)]
#[path = "../e2e/chat/terminal.rs"]
mod terminal;

use futures_util::future::LocalBoxFuture;
use report::Report;

type Case = for<'a> fn(&'a mut Report) -> LocalBoxFuture<'a, ()>;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let cases: &[(&str, Case)] = &[
        ("start", |report| Box::pin(start::run(report))),
        ("crowd-new", |report| Box::pin(crowd::run(report, 0))),
        ("crowd-history", |report| Box::pin(crowd::run(report, 100))),
        ("followers", |report| Box::pin(followers::run(report))),
        ("agents", |report| Box::pin(agents::run(report))),
        ("workflow", |report| Box::pin(workflows::run(report))),
        ("stored", |report| Box::pin(stored::run(report))),
        ("fleet", |report| Box::pin(fleet::run(report))),
        ("import", |report| Box::pin(import::run(report))),
        ("schedules", |report| Box::pin(schedules::run(report))),
        ("recall", |report| Box::pin(recall::run(report))),
        ("skills", |report| Box::pin(skills::run(report))),
        ("mcp", |report| Box::pin(mcp::run(report))),
        ("attach", |report| Box::pin(long_session::attach(report))),
        ("chat", |report| Box::pin(chat::run(report))),
        ("console", |report| Box::pin(console::run(report))),
        ("acp", |report| Box::pin(acp::run(report))),
        ("steps", |report| Box::pin(long_session::steps(report))),
        ("providers", |report| Box::pin(providers::run(report))),
        ("hooks", |report| Box::pin(hooks::run(report))),
        ("telemetry", |report| Box::pin(telemetry::run(report))),
        ("sandbox", |report| Box::pin(sandbox::run(report))),
        ("faces", |report| Box::pin(faces::run(report))),
        ("tree", |report| Box::pin(tree::run(report))),
        ("large-file", |report| Box::pin(large::file(report))),
        ("large-prompt", |report| Box::pin(large::prompt(report))),
        ("soak", |report| Box::pin(soak::run(report))),
    ];
    // Cargo passes `--bench`.
    let words: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let is_picked = |name: &str| match name {
        // It takes half an hour.
        "soak" => words.iter().any(|word| word == name),
        _ => words.is_empty() || words.iter().any(|word| name.contains(word)),
    };
    if !cases.iter().any(|(name, _)| is_picked(name)) {
        let names: Vec<_> = cases.iter().map(|(name, _)| *name).collect();
        eprintln!("No case matches. The cases are {}.", names.join(", "));
        return;
    }

    support::procfs::raise_own_open_files_limit();
    let mut report = Report::default();
    for (name, case) in cases.iter().filter(|(name, _)| is_picked(name)) {
        eprintln!("running {name}");
        report.begin_case(name);
        case(&mut report).await;
    }
    print!("{report}");
}

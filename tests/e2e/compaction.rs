//! Compaction, on a model with a small window.

mod commands;
mod failures;
mod levels;
mod survivors;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use clauded_scripted_model::Request;

use crate::agents::call;
use crate::invariants::{of_type, settled_log};
use crate::support::*;

/// Compaction starts at 33,400 tokens, and no request goes from 35,400 on.
const WINDOW_TOKENS: u64 = 40_000;
const SUMMARY: &str = "Some work was done.";

/// Replies for the turn and for summaries, which may be asked for in any order.
#[derive(Clone, Default)]
struct Script(Arc<Mutex<[VecDeque<Reply>; 2]>>);

impl Script {
    fn replies(&self, replies: impl IntoIterator<Item = Reply>) {
        self.0.lock().unwrap()[0].extend(replies);
    }

    fn summaries(&self, replies: impl IntoIterator<Item = Reply>) {
        self.0.lock().unwrap()[1].extend(replies);
    }

    fn next(&self, request: &Request) -> Reply {
        let mut queues = self.0.lock().unwrap();
        if asks_for_summary(request) {
            queues[1].pop_front().unwrap_or_else(|| summary(SUMMARY))
        } else {
            queues[0].pop_front().unwrap_or_else(|| Reply::says("Done."))
        }
    }
}

async fn small_world() -> (World, Script) {
    let mut world = World::without_daemon();
    world.write_config("[model]\nmax_retries = 0\n");
    world.env.insert("CLAUDE_CODE_AUTO_COMPACT_WINDOW".into(), WINDOW_TOKENS.to_string());
    world.model.configure(|options| options.window_tokens = Some(WINDOW_TOKENS));
    let script = Script::default();
    let played = script.clone();
    world.model.respond_with(move |request| played.next(request));
    world.start_daemon().await;
    (world, script)
}

fn asks_for_summary(request: &Request) -> bool {
    request.last_user_text().contains("</summary>")
}

fn summary_requests(world: &World) -> Vec<Arc<Request>> {
    world.model.requests().into_iter().filter(|request| asks_for_summary(request)).collect()
}

fn summary(text: &str) -> Reply {
    Reply::says(format!("<summary>{text}</summary>"))
}

fn words(tokens: usize) -> String {
    format!("{}\n", "abc ".repeat(50)).repeat(tokens / 50)
}

/// Writes a file of this size that begins with "top of NAME", and reads it in a call with that id.
fn read_new(world: &World, name: &str, tokens: usize) -> Reply {
    world.write(name, format!("top of {name}\n{}", words(tokens)));
    call(name, "Read", json!({ "file_path": name }))
}

/// Takes a session to just past the threshold, in a way that only a summary can relieve.
async fn fill(script: &Script, session: &mut Session) {
    session.run(&format!("The first request. {}", words(8000))).await.answer();
    script.replies([Reply::says(words(33_700 - context_tokens(session).await))]);
    session.run("Write much.").await.answer();
    assert!((33_400..35_000).contains(&context_tokens(session).await));
}

async fn context_tokens(session: &mut Session) -> usize {
    session.call("session/context", json!({})).await["tokens"].as_u64().unwrap() as usize
}

fn levels(turn: &Turn) -> Vec<&str> {
    let compactions = turn.of_type("conversation.compacted");
    compactions.iter().map(|event| event["level"].as_str().unwrap()).collect()
}

fn notices(turn: &Turn, holding: &str) -> usize {
    let is_wanted = |event: &&Value| event["text"].as_str().unwrap().contains(holding);
    turn.of_type("notice").into_iter().filter(is_wanted).count()
}

#[track_caller]
fn assert_sent(world: &World, present: &[&str], absent: &[&str]) {
    let text = world.model.last_request().all_text();
    let shown = text.replace("abc ", "").replace("\n\n", "");
    present.iter().for_each(|part| assert!(text.contains(part), "no {part:?} in {shown}"));
    absent.iter().for_each(|part| assert!(!text.contains(part), "{part:?} in {shown}"));
}

#[track_caller]
fn assert_failed(turn: &Turn, reason: &str, says: &str) {
    let error = turn.outcome()["error"].as_str().unwrap_or_default();
    assert!(turn.reason() == reason && error.contains(says), "{}", turn.outcome());
}

//! Events in, text out.

use serde_json::{Value, json};

use super::*;

#[track_caller]
fn check(events: &[Value], expected: &[&str]) {
    let mut transcript = Transcript::new(Detail::Folded);
    for event in events {
        let body = serde_json::from_value(event.clone()).unwrap();
        transcript.apply(&Event { body, session_id: "s".into(), seq: None, time_ms: 0 });
    }
    let lines: Vec<_> = transcript.take_finished().iter().map(Paragraph::plain).collect();
    assert_eq!(lines, expected);
}

fn delta(block: &str, text: &str) -> Value {
    json!({"type": "text.delta", "blockId": block, "offset": 0, "text": text})
}

fn reply(block: &str, text: &str) -> Value {
    json!({
        "type": "reply.completed", "model": "m", "cause": "prompt", "stopReason": "end_turn",
        "blocks": [{"type": "text", "blockId": block, "text": text}],
        "usage": clauded_proto::Usage::ZERO, "contextWindow": 0, "durationMs": 0,
    })
}

fn command(outcome: &str, exit_code: i32, output: &str) -> [Value; 2] {
    [
        json!({"type": "tool.started", "callId": "c", "name": "Bash", "summary": "make", "ruling": {"verdict": "allow", "reason": ""}}),
        json!({
            "type": "tool.completed", "callId": "c", "name": "Bash", "outcome": outcome,
            "content": [{"type": "text", "text": output}], "durationMs": 4000,
            "detail": {"type": "command", "exitCode": exit_code, "timedOut": false},
        }),
    ]
}

#[test]
fn a_reply_reads_the_same_however_much_of_it_was_streamed() {
    let whole = reply("b", "one\ntwo");
    check(&[delta("b", "one\nt"), whole.clone()], &["one", "two"]);
    check(&[delta("b", "one\nt"), delta("b", "wo"), whole.clone()], &["one", "two"]);
    check(&[whole], &["one", "two"]);
}

#[test]
fn a_dropped_reply_is_marked() {
    let dropped = json!({"type": "blocks.dropped", "blockIds": ["a"]});
    check(
        &[delta("a", "half"), dropped, reply("b", "whole")],
        &["half", "", "  The unfinished text above was dropped.", "", "whole"],
    );
}

#[test]
fn an_endless_line_is_broken_and_loses_nothing() {
    let text = "語".repeat(2000);
    check(&[reply("b", &text)], &[&text[..4095], &text[4095..]]);
}

#[test]
fn a_success_takes_one_line() {
    check(&command("ok", 0, "a\nb\nc"), &["  ok   Bash make  4 s, 3 lines"]);
}

#[test]
fn a_failure_keeps_its_exit_code_and_last_lines() {
    check(
        &command("error", 2, "10%\r100%\n\x1b[31merror\x1b[0m: no rule\n"),
        &["  FAIL Bash make  exit 2, 4 s, 2 lines", "       │ 100%", "       │ error: no rule"],
    );
}

#[test]
fn an_approval_shows_every_line_and_hidden_character_of_a_command() {
    let request = serde_json::from_value(json!({
        "callId": "c", "toolName": "Bash", "summary": "ls", "reason": "",
        "input": {"command": "ls\u{202e}\r\nrm x", "timeout": 5},
    }));
    let lines: Vec<_> =
        approval::subject(&request.unwrap(), None).iter().map(Paragraph::plain).collect();
    assert_eq!(lines, [r"$ ls\u{202e}\r", "  rm x", "timeout: 5"]);
}

#[test]
fn a_command_stands_above_its_output_which_is_not_markdown() {
    let typed = json!({"type": "prompt.queued", "promptId": "p", "mode": "queue", "content": [], "command": "/cost"});
    let output =
        json!({"type": "command.completed", "promptId": "p", "text": "- **a**  1\n\x1b[2J"});
    check(&[typed, output], &["> /cost", "- **a**  1", r"\u{1b}[2J"]);
}

#[test]
fn only_a_large_cache_miss_gets_a_line() {
    let missing = |tokens: u64| {
        let mut reply = reply("b", "done");
        reply["cacheMiss"] = json!({"tokens": tokens, "cause": "it had expired"});
        [reply]
    };
    check(&missing(3000), &["done"]);
    check(&missing(30_000), &["done", "", "  The cache missed 30.0k tokens: it had expired"]);
}

#[test]
fn a_tool_summary_follows_its_calls() {
    let [started, ended] = command("ok", 0, "");
    let summary = json!({"type": "tools.summarized", "callIds": ["c"], "text": "Built it"});
    check(&[started, ended, summary], &["  ok   Bash make  4 s", "  Built it"]);
}

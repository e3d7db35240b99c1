//! What hooks add to a step: the gap from a reply with one Read to the next request.

use std::time::Duration;

use crate::reading::Reading;
use crate::report::Report;
use crate::support::{Session, Value, json};
use crate::workload::{self, median, scaled};

const STEPS: usize = 10;

pub(crate) async fn run(report: &mut Report) {
    let mut world = workload::world();
    world.write("file.txt", "text");
    let reading = Reading::of(&world, vec!["file.txt".into(); STEPS]);
    world.start_daemon().await;

    let group = |matcher: String, condition: Option<String>| json!({ "matcher": matcher, "hooks": [{ "type": "command", "command": "true", "if": condition }] });
    let others = (0..100).map(|number| match number % 3 {
        0 => group(format!("Edit|Tool{number}"), None),
        1 => group(format!("mcp__server{number}__.*"), None),
        _ => group(String::new(), Some(format!("Bash(program{number} *)"))),
    });
    let mut sessions: Vec<(Session, Vec<Duration>)> = Vec::new();
    for groups in [Vec::new(), others.collect::<Vec<Value>>(), vec![group("Read".into(), None)]] {
        let settings = json!({ "hooks": { "PreToolUse": groups } }).to_string();
        let file = world.write(&format!("../settings-{}.json", sessions.len()), settings);
        sessions.push((world.session_with(json!({ "settings": file })).await, Vec::new()));
    }
    // In turns, so that other load on the machine falls on all alike.
    for _ in 0..scaled(100) {
        for (index, (session, gaps)) in sessions.iter_mut().enumerate() {
            let runs = session.run("Read on.").await.of_type("hooks.completed").len();
            assert_eq!(runs, if index == 2 { STEPS } else { 0 });
            session.seen.clear();
            gaps.extend(reading.take_gaps());
        }
    }
    let gap = |index: usize| median(sessions[index].1.clone());
    report.time("A step without hooks", gap(0));
    report
        .time("Added by 100 hooks that don't match", gap(1).saturating_sub(gap(0)))
        .goal_under(0.2);
    report.time("Added by a command hook that does", gap(2).saturating_sub(gap(0)));
    let gaps = &sessions[2].1;
    let [first, last] =
        [&gaps[..gaps.len() / 5], &gaps[gaps.len() * 4 / 5..]].map(|it| median(it.to_vec()));
    let plain = &sessions[0].1;
    let usual = median(plain[plain.len() * 4 / 5..].to_vec())
        .saturating_sub(median(plain[..plain.len() / 5].to_vec()));
    let measure = format!("Growth of that over {} steps", gaps.len());
    report.time(measure, last.saturating_sub(first).saturating_sub(usual));
}

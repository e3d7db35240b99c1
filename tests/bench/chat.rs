//! The chat on a pseudo-terminal: its first frame, a key during a flood, its memory, and `@`.

use std::time::{Duration, Instant};

use crate::report::Report;
use crate::support::{Reply, World, json, procfs};
use crate::terminal::Terminal;
use crate::workload::{self, median, prose, scaled, timed, typical};

const DELTAS_A_SECOND: usize = 5000;
const FLOOD_SECONDS: usize = 4;
/// The flood comes in this many bursts a second, since a timer has no finer steps than a millisecond.
const BURSTS_A_SECOND: usize = 100;
const KEYS: usize = 100;
const CODE: &str = "\n```rust\nfn main() {\n    let total: u32 = (1..=9).sum(); // All of them.\n    println!(\"{total}\");\n}\n```\n";

pub(crate) async fn run(report: &mut Report) {
    let mut world = workload::world();
    world.start_daemon().await;
    let first_frame = typical(async || {
        let began = Instant::now();
        let terminal = Terminal::chat(&world, &[], 100).await;
        let time = began.elapsed();
        terminal.hang_up().await;
        time
    });
    report.time("The chat's first frame", first_frame.await).goal_under(50.0);
    flood(&world, report).await;
    complete(&world, report).await;
}

/// Prose and code, a word at a time.
async fn flood(world: &World, report: &mut Report) {
    let text: String =
        (0..2000).map(|seed| prose(300, seed) + if seed % 5 == 0 { CODE } else { "\n" }).collect();
    let words: Vec<_> = text.split_inclusive(' ').take(DELTAS_A_SECOND * FLOOD_SECONDS).collect();
    let period = Duration::from_secs(1) / BURSTS_A_SECOND as u32;
    let bursts = words.chunks(DELTAS_A_SECOND / BURSTS_A_SECOND).zip(0..);
    let reply = bursts.fold(Reply::says("Begun.\n"), |reply, (burst, index)| {
        burst.iter().fold(reply.not_before(period * index), |reply, word| reply.more(*word))
    });
    world.model.script([reply.more("\n```\n```\nEnded.")]);
    let mut terminal = Terminal::chat(world, &["Go."], 100).await;
    terminal.until_written("Begun.").await;

    let (began, mut times) = (Instant::now(), Vec::new());
    for index in 0..KEYS {
        // No other text holds these, so the key's echo is known by its bytes.
        let key = char::from_u32(0x4e00 + index as u32).unwrap().to_string();
        times.push(
            timed(async {
                terminal.press(&key).await;
                terminal.until_written(&key).await
            })
            .await,
        );
        let _ =
            tokio::time::timeout(Duration::from_millis(23), terminal.until_written("Ended.")).await;
    }
    if !String::from_utf8_lossy(&terminal.written).contains("Ended.") {
        terminal.until_written("Ended.").await;
    }
    let rate = words.len() as f64 / began.elapsed().as_secs_f64();
    times.sort();
    report.add("Deltas that streamed in", rate, "a second");
    report.time("A key is drawn meanwhile: the median", median(times.clone())).goal_under(16.0);
    report.time("The same: the 99th of 100", times[KEYS - 2]).goal_under(16.0);
    let resident = procfs::counter(terminal.pid(), "status", "VmHWM").unwrap();
    report
        .size("The client's peak resident memory, with highlighted code", 1024 * resident)
        .goal_under(20.0);
}

async fn complete(world: &World, report: &mut Report) {
    let files = scaled(100_000);
    for index in 0..files {
        let name = prose(12, index as u64).trim().replace(' ', "_");
        world.write(&format!("crate{}/module{}/{name}{index}.rs", index / 2000, index / 40), "");
    }
    let mut client = world.connect().await;
    let subject = json!({ "newSession": { "cwd": world.project, "env": world.env } });
    let mut complete = async |query: &str| {
        timed(client.call("file/complete", json!({ "subject": subject, "query": query }))).await
    };
    report.time(format!("`@` lists {files} files"), complete("").await);
    report.time("Each further key", typical(async || complete("mod17rs").await).await);
}

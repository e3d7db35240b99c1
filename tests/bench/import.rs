//! `claudectl import`: one very long transcript, and thousands of short ones.

use std::io::{BufWriter, Write};
use std::path::Path;

use crate::report::Report;
use crate::support::{World, json};
use crate::workload::{self, prose, scaled, timed};

/// Of one step, with its result of 10 kB.
const STEPS_IN_A_MEGABYTE: usize = 93;

pub(crate) async fn run(report: &mut Report) {
    let mut world = workload::world();
    world.start_daemon().await;
    let [long, short] = ["long", "short"].map(|name| world.home.join(name));
    let (megabytes, files) = (scaled(200), scaled(3000));
    write(&world, &long, 0, megabytes * STEPS_IN_A_MEGABYTE);
    (1..=files).for_each(|number| write(&world, &short, number, 3));

    let import = async |folder: &Path| {
        let mut command = world.claudectl_command(&["import", folder.to_str().unwrap()]);
        timed(async { assert!(command.output().await.unwrap().status.success()) }).await
    };
    report
        .time(format!("A transcript of {megabytes} MB without a compaction"), import(&long).await);
    report.time(format!("{files} transcripts of 30 kB"), import(&short).await);
    report.time("The same again, unchanged", import(&short).await);
    let peak = workload::peak_memory(&world);
    report.size("The daemon's peak resident memory", peak).goal_under(100.0);
}

fn write(world: &World, folder: &Path, number: usize, steps: usize) {
    let id = format!("{number:08}-0000-4000-8000-000000000000");
    std::fs::create_dir_all(folder).unwrap();
    let mut file =
        BufWriter::new(std::fs::File::create(folder.join(format!("{id}.jsonl"))).unwrap());
    let (mut lines, output) = (0, prose(10_000, 0));
    let mut line = |role: &str, block| {
        lines += 1;
        let (uuid, parent) = (lines.to_string(), (lines - 1).to_string());
        let message = json!({ "id": uuid, "role": role, "content": [block] });
        let line = json!({ "type": role, "uuid": uuid, "parentUuid": parent, "sessionId": id, "cwd": world.project, "message": message });
        writeln!(file, "{line}").unwrap();
    };
    for step in 0..steps {
        let (call, text) =
            (format!("call{step}"), json!({ "type": "text", "text": prose(200, step as u64) }));
        if step % 20 == 0 {
            line("user", text.clone());
        }
        line(
            "assistant",
            json!({ "type": "tool_use", "id": call, "name": "Bash", "input": { "command": text["text"] } }),
        );
        line("user", json!({ "type": "tool_result", "tool_use_id": call, "content": output }));
        if step % 20 == 19 {
            line("assistant", text);
        }
    }
}

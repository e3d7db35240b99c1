//! One input that is far larger than usual: a file of 50 MB, and a prompt of 5 MB.

use crate::editor::Editor;
use crate::faces::Face;
use crate::report::Report;
use crate::support::{Session, Value, World, assert_says, json};
use crate::workload::{self, lines, median_of, peak_memory, scaled, timed};

const RUNS: usize = 3;
const FILE: &str = "large.txt";

pub(crate) async fn file(report: &mut Report) {
    let mut world = workload::world();
    world.model.configure(|options| options.record = true);
    let text = text_of(scaled(50)) + "version 0\n";
    let (megabytes, count) = (text.len() / 1_000_000, text.lines().count());
    let path = world.write(FILE, &text);
    world.start_daemon().await;
    let mut session = world.session_with(json!({ "allowedTools": ["Edit"] })).await;

    let calls = [
        ("Read of the last line", "Read", json!({ "file_path": FILE, "offset": count })),
        ("Grep for it", "Grep", json!({ "pattern": "^version", "output_mode": "content" })),
    ];
    for (what, tool, input) in calls {
        let time = median_of(RUNS, async || {
            timed(call(&world, &mut session, tool, input.clone(), "version 0")).await
        });
        report.time(format!("{what}, in a file of {megabytes} MB"), time.await);
    }

    let mut version = 0;
    let edit = median_of(RUNS, async || {
        let [old, new] = [version, version + 1].map(|number| format!("version {number}"));
        version += 1;
        let input = json!({ "file_path": FILE, "old_string": old, "new_string": new });
        timed(call(&world, &mut session, "Edit", input, &format!("at line {count}."))).await
    });
    report.time("Edit of that line", edit.await);
    let diff = median_of(RUNS, async || {
        let change = format!("-version 0\n+version {RUNS}\n");
        timed(async {
            assert!(world.claudectl(&["diff", &session.id]).await.success().ends_with(&change));
        })
        .await
    });
    report.time("`claudectl diff`", diff.await);
    let rewind = timed(session.call("session/rewind", json!({ "toSeq": 1, "scope": "files" })));
    report.time("A rewind of the edits", rewind.await);
    assert!(std::fs::read_to_string(path).unwrap() == text);
    report.size("The daemon's peak resident memory", peak_memory(&world));
    world.stop_daemon().await;
    let database = world.state.join("clauded.db").metadata().unwrap().len();
    report.size(format!("The database after {RUNS} edits and the rewind"), database);
}

pub(crate) async fn prompt(report: &mut Report) {
    let mut world = workload::world();
    // No real model's window holds it.
    world.write_config("model.default = 'wide'\nmodels.wide.window = 4_000_000");
    world.start_daemon().await;
    let text = text_of(scaled(50).div_ceil(10)) + "needle7x";
    let mut turns = 0;
    for mut face in Face::each(&world) {
        turns += RUNS;
        let time = median_of(RUNS, async || face.time_turn(&world, &text, Vec::new()).await).await;
        let megabytes = text.len() / 1_000_000;
        report.time(format!("A turn with a prompt of {megabytes} MB through {face}"), time);
    }

    let mut client = world.connect().await;
    let search = median_of(RUNS, async || {
        timed(async {
            let found = client.call("session/search", json!({ "query": "needle7x" })).await;
            let hits = found["hits"].as_array().unwrap();
            assert_eq!(hits.len(), turns);
            assert!(hits.iter().all(|hit| hit["snippet"].as_str().unwrap().ends_with("needle7x")));
        })
        .await
    });
    report.time("A search that finds the last word of them all", search.await);
    let listed = client.call("session/list", json!({})).await;
    let id = listed["sessions"][0]["sessionId"].as_str().unwrap();
    let load = median_of(RUNS, async || timed(Editor::loading(&world, id)).await);
    report.time("`session/load` of one over ACP", load.await);
    report.size("The daemon's peak resident memory", peak_memory(&world));
}

fn text_of(megabytes: usize) -> String {
    (0..megabytes).map(|seed| lines(1_000_000, seed as u64)).collect()
}

async fn call(world: &World, session: &mut Session, tool: &str, input: Value, expected: &str) {
    assert_says(&world.use_tool(session, tool, input).await, false, &[expected]);
}

//! A repository of 100,000 files: starting a session there, and Grep and Glob beside ripgrep.

use std::path::Path;
use std::time::Duration;

use tokio::process::Command;

use crate::components::on_path;
use crate::faces::Face;
use crate::report::Report;
use crate::support::{Process, Session, Value, World, json};
use crate::workload::{self, commit_all, lines, median, median_of, scaled, timed};

const RUNS: usize = 5;
const FILES_IN_A_FOLDER: usize = 40;
const REGEX: &str = r"\w+ne{2}dle|^NEEDLE\b";

/// One question, as a call and as ripgrep's arguments.
struct Search(&'static str, &'static str, Value, &'static [&'static str]);

pub(crate) async fn run(report: &mut Report) {
    let files = scaled(100_000);
    let mut world = workload::world();
    plant(&world, files);
    world.model.configure(|options| options.record = true);
    world.start_daemon().await;

    let first = median_of(RUNS, async || Face::Rpc.time_turn(&world, "Hi.", Vec::new()).await);
    report.time(format!("A new session's first turn among {files} files"), first.await);
    let status = median_of(RUNS, async || {
        timed(output_of(&world, Path::new("git"), &["status", "--short"])).await
    });
    report.time("`git status` by itself", status.await);

    let Some(ripgrep) = on_path("rg") else { return };
    let searches = [
        Search("Grep for a rare word", "Grep", json!({ "pattern": "needle" }), &["-l", "needle"]),
        Search(
            "Grep for a regex in any case",
            "Grep",
            json!({ "pattern": REGEX, "-i": true, "output_mode": "content" }),
            &["-ni", REGEX],
        ),
        Search(
            "Grep for text that most files have",
            "Grep",
            json!({ "pattern": "a ", "output_mode": "content" }),
            &["-n", "a "],
        ),
        Search(
            "Grep counting in one type of file",
            "Grep",
            json!({ "pattern": "needle", "type": "rust", "output_mode": "count" }),
            &["-c", "-trust", "needle"],
        ),
        Search("Glob", "Glob", json!({ "pattern": "**/*.py" }), &["--files", "-tpy"]),
    ];
    let mut session = world.session().await;
    for search in searches {
        let (ours, theirs) = search.compare(&world, &mut session, &ripgrep).await;
        report.time(search.0, ours);
        report.add("Relative to ripgrep", ours.div_duration_f64(theirs), "×").goal_under(1.2);
    }
}

impl Search {
    /// Our time and ripgrep's, taken in turns. Both must find the same.
    async fn compare(
        &self,
        world: &World,
        session: &mut Session,
        ripgrep: &Path,
    ) -> (Duration, Duration) {
        let Self(what, tool, input, args) = self;
        let args = [&["--hidden", "--glob=!.git"], *args, &["."]].concat();
        let (mut ours, mut theirs, mut printed) = (Vec::new(), Vec::new(), String::new());
        for _ in 0..RUNS {
            ours.push(timed(world.use_tool(session, tool, input.clone())).await);
            theirs.push(timed(async { printed = output_of(world, ripgrep, &args).await }).await);
        }

        let mut expected: Vec<_> = printed.lines().map(|line| &line["./".len()..]).collect();
        expected.sort_by_key(|line| line.split(':').next().map(Path::new));
        let result = world.last_result().text;
        let page: Vec<_> = result.lines().filter(|line| !line.starts_with('[')).collect();
        assert_eq!(page, expected[..page.len()], "{what}");
        // A result that fills its page says how much there is in all.
        let all = expected.len();
        let ends = [format!(" of {all}."), format!(" of {all} files.")];
        assert!(page.len() == all || ends.iter().any(|end| result.contains(end)), "{what}");
        (median(ours), median(theirs))
    }
}

/// Files of 1 kB, one in a thousand with the needle. Neither side may search the last two.
fn plant(world: &World, files: usize) {
    for folder in 0..files / FILES_IN_A_FOLDER {
        let text = lines(1000, folder as u64);
        for index in 0..FILES_IN_A_FOLDER {
            let kind = ["rs", "py", "md", "ts"][index % 4];
            let is_rare = (folder * FILES_IN_A_FOLDER + index).is_multiple_of(1000);
            let path = format!("crate{}/module{folder}/file{index}.{kind}", folder / 50);
            world.write(&path, [text.as_str(), if is_rare { "needle\n" } else { "" }].concat());
        }
    }
    world.write(".hidden/seen.rs", "needle\n");
    world.write(".gitignore", "/target\n*.log\n");
    world.write("target/ignored.py", "needle\n");
    world.write("binary.rs", "\0needle\n");
    commit_all(world);
}

async fn output_of(world: &World, program: &Path, args: &[&str]) -> String {
    let mut command = Command::new(program);
    command.args(args).current_dir(&world.project).env_clear().envs(&world.env);
    let output = Process::spawn(&mut command).finish().await;
    output.success();
    output.stdout
}

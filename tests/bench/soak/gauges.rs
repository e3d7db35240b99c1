//! What the daemon holds after each round, and whether that grows while one daemon lives.

use std::fmt;
use std::time::Duration;

use crate::report::Report;
use crate::support::{World, procfs};

/// Each has a name, a unit, and how much more than a tenth it may grow by.
const GAUGES: [(&str, &str, f64); 5] = [
    ("Heap and stacks at rest", "MB", 1.0),
    ("Descriptors at rest", "", 10.0),
    ("Children at rest", "", 0.0),
    ("Threads at rest", "", 4.0),
    ("The WAL at its largest", "MB", 1.0),
];
/// Caches and pools fill in these first rounds of a daemon.
const WARM_UP: usize = 2;
/// The daemon gives memory back a second after sessions leave, and says nothing of it.
const SETTLING: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Gauges {
    samples: Vec<Sample>,
    wal_bytes: u64,
    peak_memory: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Sample {
    pid: u32,
    values: [f64; GAUGES.len()],
}

impl Gauges {
    pub(super) fn measure_at_work(&mut self, world: &World) {
        let wal = std::fs::metadata(world.state.join("clauded.db-wal")).unwrap();
        self.wal_bytes = self.wal_bytes.max(wal.len());
        self.peak_memory = self.peak_memory.max(memory(world.endpoint().pid));
    }

    pub(super) async fn measure_at_rest(&mut self, world: &World) -> Sample {
        world.until_unloaded().await;
        tokio::time::sleep(SETTLING).await;
        let pid = world.endpoint().pid;
        let values = [
            memory(pid) as f64 / 1e6,
            procfs::open_files(pid) as f64,
            procfs::children(pid).len() as f64,
            procfs::counter(pid, "status", "Threads").unwrap() as f64,
            std::mem::take(&mut self.wal_bytes) as f64 / 1e6,
        ];
        self.samples.push(Sample { pid, values });
        Sample { pid, values }
    }

    pub(super) fn report(&self, report: &mut Report) {
        report.size("Heap and stacks at their peak", self.peak_memory);
        let Some(life) = self.lives().max_by_key(|life| life.len()) else {
            return eprintln!("No daemon lived long enough to tell whether it grows.");
        };
        for (index, (name, unit, _)) in GAUGES.into_iter().enumerate() {
            let [early, late] = early_and_late(life, index);
            report.add(format!("{name}, early in {} rounds", life.len()), early, unit);
            report.add("The same, late", late, unit);
        }
    }

    pub(super) fn assert_flat(&self) {
        for life in self.lives() {
            for (index, (name, unit, slack)) in GAUGES.into_iter().enumerate() {
                let [early, late] = early_and_late(life, index);
                assert!(late <= 1.1 * early + slack, "{name} grew from {early} to {late} {unit}");
            }
        }
    }

    /// The samples of each daemon that lived long enough.
    fn lives(&self) -> impl Iterator<Item = &[Sample]> {
        let lives = self.samples.chunk_by(|one, next| one.pid == next.pid);
        lives.filter_map(|life| life.get(WARM_UP..)).filter(|life| life.len() >= 6)
    }
}

impl fmt::Display for Sample {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [memory, files, children, threads, wal] = self.values;
        write!(
            formatter,
            "pid {}, {memory:.1} MB, {files} descriptors, {children} children, {threads} threads, \
             WAL {wal:.1} MB",
            self.pid
        )
    }
}

/// Pages of files come and go with the machine's other work, so they are left out.
fn memory(pid: u32) -> u64 {
    1024 * procfs::counter(pid, "status", "RssAnon").unwrap()
}

/// The medians of the first and of the last third.
fn early_and_late(life: &[Sample], gauge: usize) -> [f64; 2] {
    let third = life.len() / 3;
    [&life[..third], &life[life.len() - third..]].map(|samples| {
        let mut values: Vec<_> = samples.iter().map(|sample| sample.values[gauge]).collect();
        values.sort_by(f64::total_cmp);
        values[values.len() / 2]
    })
}

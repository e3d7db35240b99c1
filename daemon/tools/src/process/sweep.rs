//! Ends a set of processes: SIGTERM, a short grace, then SIGKILL until none is left.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};

use super::marker::{Scope, variable_name};
use super::table::{self, Identity, Process};

const GRACE: Duration = Duration::from_secs(1);
/// A process that is stuck in the kernel, or that became another user's, survives any signal.
const KILL_ROUNDS: u32 = 20;
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// A stopped process acts on SIGTERM only once it continues.
const ASK_TO_END: &[Signal] = &[Signal::TERM, Signal::CONT];

/// Runs sweeps inside the daemon. They share scans, since a thousand calls may be stopped at once.
pub(super) struct Sweeper {
    variable: String,
    /// The last scan, and when it began.
    latest: tokio::sync::Mutex<Option<(Instant, Arc<[Process]>)>>,
}

impl Sweeper {
    pub(super) fn new(instance: &str) -> Self {
        Self { variable: variable_name(instance), latest: tokio::sync::Mutex::default() }
    }

    pub(super) fn variable(&self) -> &str {
        &self.variable
    }

    /// Also ends the session that `leader` leads, marked or not. The caller must not reap `leader`
    /// meanwhile, which keeps its number from being given out again.
    pub(super) async fn end(&self, scope: Scope, leader: Option<Pid>) {
        let mut sweep = Sweep::start(scope, leader);
        while let Some(pause) = sweep.round(&self.scan().await) {
            tokio::time::sleep(pause).await;
        }
    }

    /// A scan that began after this call did.
    async fn scan(&self) -> Arc<[Process]> {
        let asked = Instant::now();
        let mut latest = self.latest.lock().await;
        if let Some((_, processes)) = latest.as_ref().filter(|(began, _)| *began > asked) {
            return Arc::clone(processes);
        }
        let (began, variable) = (Instant::now(), self.variable.clone());
        let scan = tokio::task::spawn_blocking(move || table::scan(&variable));
        let processes = Arc::from(scan.await.unwrap_or_default());
        *latest = Some((began, Arc::clone(&processes)));
        processes
    }
}

/// A sweep for a process that has no runtime.
pub(super) fn end_blocking(instance: &str, scope: Scope) {
    let variable = variable_name(instance);
    let mut sweep = Sweep::start(scope, None);
    while let Some(pause) = sweep.round(&table::scan(&variable)) {
        std::thread::sleep(pause);
    }
}

struct Sweep {
    scope: Scope,
    leader: Option<Pid>,
    /// Remembered, because an unmarked descendant can't be traced once its parent has ended.
    found: BTreeSet<Identity>,
    /// Set by the first round.
    grace_ends: Option<Instant>,
    kill_rounds: u32,
    pause: Duration,
}

impl Sweep {
    fn start(scope: Scope, leader: Option<Pid>) -> Self {
        let found = BTreeSet::new();
        Self { scope, leader, found, grace_ends: None, kill_rounds: 0, pause: FIRST_PAUSE }
    }

    /// Signals what is left, and says how long to wait for the next round, if one is needed.
    fn round(&mut self, processes: &[Process]) -> Option<Duration> {
        let targets = self.targets(processes);
        if targets.is_empty() {
            return None;
        }
        match self.grace_ends {
            None => {
                self.grace_ends = Some(Instant::now() + GRACE);
                self.signal(&targets, ASK_TO_END);
            }
            // What starts during the grace is left alone, since it may be somebody's clean-up.
            Some(grace_ends) if Instant::now() < grace_ends => {}
            Some(_) if self.kill_rounds < KILL_ROUNDS => {
                if self.kill_rounds == 0 {
                    self.pause = FIRST_PAUSE;
                }
                self.kill_rounds += 1;
                self.signal(&targets, &[Signal::KILL]);
            }
            Some(_) => {
                tracing::warn!(count = targets.len(), "some child processes could not be ended");
                return None;
            }
        }
        self.found.extend(targets.iter().map(|process| process.identity));
        let pause = self.pause;
        self.pause = (pause * 2).min(LONGEST_PAUSE);
        Some(pause)
    }

    /// Parents come before their children, so one pass finds all descendants.
    fn targets<'a>(&self, processes: &'a [Process]) -> Vec<&'a Process> {
        let mut pids = HashSet::new();
        let is_target = |process: &&Process| {
            let is_ours = process.marker.as_ref().is_some_and(|marker| self.scope.covers(marker))
                || self.is_leader(process.session)
                || self.found.contains(&process.identity)
                || pids.contains(&process.parent);
            is_ours && pids.insert(process.identity.pid)
        };
        processes.iter().filter(is_target).collect()
    }

    /// A shell must get the signal no later than its child, or it would start its next command.
    fn signal(&self, targets: &[&Process], signals: &[Signal]) {
        if let Some(leader) = self.leader {
            for &signal in signals {
                // The group may be empty by now.
                let _ = rustix::process::kill_process_group(leader, signal);
            }
        }
        for process in targets.iter().filter(|process| !self.is_leader(process.group)) {
            table::signal(process.identity, signals);
        }
    }

    fn is_leader(&self, pid: i32) -> bool {
        self.leader.is_some_and(|leader| leader.as_raw_pid() == pid)
    }
}

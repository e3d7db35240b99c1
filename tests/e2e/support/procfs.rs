//! What Linux reports about a process, and its limit on open files.

use std::fs;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The number after `name` in one of the process's files, such as `wchar` in `io`.
pub(crate) fn counter(pid: u32, file: &str, name: &str) -> Option<u64> {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}")).ok()?;
    let rest = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    rest.split_whitespace().next()?.parse().ok()
}

pub(crate) fn open_files(pid: u32) -> usize {
    entries(&format!("/proc/{pid}/fd")).len()
}

/// Zombies count, since the parent has yet to collect them.
pub(crate) fn children(pid: u32) -> Vec<u32> {
    let is_child = |other: &u32| counter(*other, "status", "PPid") == Some(pid.into());
    entries("/proc").into_iter().filter(is_child).collect()
}

/// How often its threads have gone back to sleep.
pub(crate) fn wakeups(pid: u32) -> u64 {
    let of_thread = |id| counter(pid, &format!("task/{id}/status"), "voluntary_ctxt_switches");
    entries(&format!("/proc/{pid}/task")).into_iter().filter_map(of_thread).sum()
}

/// Lets this process hold thousands of sockets.
pub(crate) fn raise_own_open_files_limit() {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
}

fn entries(directory: &str) -> Vec<u32> {
    let entries = fs::read_dir(directory).unwrap().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

//! Finds processes through Linux's `/proc`, and signals them through pidfds.

use std::fs::File;
use std::io::Read;
use std::time::Duration;

use rustix::process::{Pid, PidfdFlags, Signal};

use super::marker::Marker;

const KERNEL_THREAD_FLAG: u64 = 0x0020_0000;
/// How often an empty environment is read again while its process may be inside `execve`.
const EXEC_RETRIES: usize = 20;

/// One process for all time: a pid may be given out again, but not with the same start.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Identity {
    pub(super) started: u64,
    pub(super) pid: i32,
}

pub(super) struct Process {
    pub(super) identity: Identity,
    pub(super) parent: i32,
    pub(super) group: i32,
    pub(super) session: i32,
    pub(super) marker: Option<Marker>,
    is_busy: bool,
}

/// Every living process but this one, oldest first.
pub(super) fn scan(variable: &str) -> Vec<Process> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let mut processes: Vec<_> = pids.filter_map(|pid| describe(pid, variable)).collect();
    processes.sort_by_key(|process| process.identity);
    processes
}

pub(super) fn has_marked_lineage(pid: u32, variable: &str) -> bool {
    let first = describe(pid as i32, variable);
    std::iter::successors(first, |process| describe(process.parent, variable))
        .any(|process| process.marker.is_some())
}

/// Does nothing if the process is gone, even if another has its pid now.
pub(super) fn signal(identity: Identity, signals: &[Signal]) {
    let Some(pid) = Pid::from_raw(identity.pid) else { return };
    let Ok(pidfd) = rustix::process::pidfd_open(pid, PidfdFlags::empty()) else { return };
    if status(identity.pid).is_some_and(|process| process.identity == identity) {
        for &signal in signals {
            // It may have just exited, or belong to another user. Neither can be helped.
            let _ = rustix::process::pidfd_send_signal(&pidfd, signal);
        }
    }
}

fn describe(pid: i32, variable: &str) -> Option<Process> {
    if pid as u32 == std::process::id() {
        return None;
    }
    // The identity is read first, so a marker can't be credited to a later owner of the pid.
    let process = status(pid)?;
    let marker = environment(pid).split(|&byte| byte == 0).find_map(|entry| {
        let value = entry.strip_prefix(variable.as_bytes())?.strip_prefix(b"=")?;
        Some(Marker::parse(&String::from_utf8_lossy(value)))
    });
    Some(Process { marker, ..process })
}

/// `None` for a process that has exited and for a kernel thread.
fn status(pid: i32) -> Option<Process> {
    let mut buffer = [0; 1024];
    let length = File::open(format!("/proc/{pid}/stat")).ok()?.read(&mut buffer).ok()?;
    // The name, in parentheses, may hold anything. The third field comes after it.
    let name_end = memchr::memrchr(b')', &buffer[..length])?;
    let fields = str::from_utf8(&buffer[name_end + 1..length]).ok()?;
    let fields: Vec<_> = fields.split_ascii_whitespace().collect();
    let number = |field: usize| fields.get(field - 3)?.parse::<u64>().ok();
    let (state, flags, threads) = (*fields.first()?, number(9)?, number(20)?);
    if (matches!(state, "Z" | "X") && threads <= 1) || flags & KERNEL_THREAD_FLAG != 0 {
        return None;
    }
    Some(Process {
        identity: Identity { started: number(22)?, pid },
        parent: number(4)? as i32,
        group: number(5)? as i32,
        session: number(6)? as i32,
        marker: None,
        is_busy: matches!(state, "R" | "D"),
    })
}

fn environment(pid: i32) -> Vec<u8> {
    let read = || std::fs::read(format!("/proc/{pid}/environ"));
    for _ in 0..EXEC_RETRIES {
        match read() {
            Ok(bytes) if bytes.is_empty() => {}
            other => return other.unwrap_or_default(),
        }
        if !status(pid).is_some_and(|process| process.is_busy) {
            break;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    read().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    #[test]
    fn a_process_that_has_only_the_pid_of_another_is_not_signalled() {
        let mut child = std::process::Command::new("sleep").arg("300").spawn().unwrap();
        let own = status(child.id() as i32).unwrap().identity;
        signal(Identity { started: own.started - 1, ..own }, &[Signal::KILL]);
        signal(own, &[Signal::TERM]);
        assert_eq!(child.wait().unwrap().signal(), Some(Signal::TERM.as_raw()));
    }
}

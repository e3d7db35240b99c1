//! The seccomp filters, which close what Landlock and namespaces leave open.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use libc::*;
use seccompiler::{
    BackendError, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

pub(crate) type Filter = Vec<sock_filter>;
/// A call matches if it has no rules, or if any of them holds.
type Rules = BTreeMap<c_long, Vec<SeccompRule>>;

/// Calls from here on came after these lists were drawn up. The x32 numbers are higher still.
const FIRST_UNKNOWN: u32 = 463;
/// Their arguments lie in memory, where a filter can't see them. Programs know how to do without.
const OPAQUE: &[c_long] =
    &[SYS_clone3, SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register];
const SOCKET_TYPE_MASK: c_int = 0xf;

/// What a read-only command may call. Landlock judges those among them that change a file.
#[rustfmt::skip]
const HARMLESS: &[c_long] = &[
    // Descriptors.
    SYS_read, SYS_readv, SYS_pread64, SYS_preadv, SYS_preadv2, SYS_write, SYS_writev, SYS_pwrite64,
    SYS_pwritev, SYS_pwritev2, SYS_lseek, SYS_close, SYS_close_range, SYS_dup, SYS_dup3, SYS_pipe2,
    SYS_flock, SYS_fsync, SYS_fdatasync, SYS_ftruncate, SYS_fallocate, SYS_splice, SYS_tee,
    SYS_vmsplice, SYS_copy_file_range, SYS_readahead, SYS_memfd_create, SYS_eventfd2, SYS_ppoll,
    SYS_pselect6, SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_pwait, SYS_epoll_pwait2,
    SYS_inotify_init1, SYS_inotify_add_watch, SYS_inotify_rm_watch,
    // Files.
    SYS_fstat, SYS_newfstatat, SYS_statx, SYS_statfs, SYS_fstatfs, SYS_faccessat, SYS_faccessat2,
    SYS_readlinkat, SYS_getdents64, SYS_getcwd, SYS_chdir, SYS_fchdir, SYS_umask, SYS_getxattr,
    SYS_lgetxattr, SYS_fgetxattr, SYS_listxattr, SYS_llistxattr, SYS_flistxattr, SYS_mkdirat,
    SYS_mknodat, SYS_unlinkat, SYS_renameat2,
    // Only a connected pair of sockets can be had.
    SYS_sendto, SYS_sendmsg, SYS_recvfrom, SYS_recvmsg, SYS_shutdown, SYS_getsockname,
    SYS_getpeername, SYS_getsockopt, SYS_setsockopt,
    // Memory.
    SYS_brk, SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_mincore, SYS_msync,
    SYS_mlock, SYS_munlock, SYS_membarrier, SYS_get_mempolicy, SYS_pkey_alloc, SYS_pkey_free,
    SYS_pkey_mprotect,
    // Processes and threads.
    SYS_clone, SYS_execve, SYS_execveat, SYS_exit, SYS_exit_group, SYS_wait4, SYS_waitid, SYS_futex,
    SYS_set_robust_list, SYS_set_tid_address, SYS_rseq, SYS_prctl, SYS_seccomp, SYS_pidfd_open,
    SYS_setpgid, SYS_setsid, SYS_sched_yield, SYS_restart_syscall, SYS_setuid, SYS_setgid,
    SYS_setresuid, SYS_setresgid,
    // Questions.
    SYS_getpid, SYS_getppid, SYS_gettid, SYS_getpgid, SYS_getsid, SYS_getuid, SYS_geteuid,
    SYS_getgid, SYS_getegid, SYS_getresuid, SYS_getresgid, SYS_getgroups, SYS_capget, SYS_getrusage,
    SYS_getpriority, SYS_getcpu, SYS_getrandom, SYS_uname, SYS_sysinfo, SYS_times,
    SYS_sched_getaffinity, SYS_sched_getparam, SYS_sched_getscheduler, SYS_sched_get_priority_max,
    SYS_sched_get_priority_min,
    // Time, and signals that arrive.
    SYS_clock_gettime, SYS_clock_getres, SYS_gettimeofday, SYS_nanosleep, SYS_clock_nanosleep,
    SYS_getitimer, SYS_setitimer, SYS_timer_create, SYS_timer_settime, SYS_timer_gettime,
    SYS_timer_delete, SYS_timerfd_create, SYS_timerfd_settime, SYS_timerfd_gettime,
    SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_rt_sigsuspend, SYS_rt_sigpending,
    SYS_rt_sigtimedwait, SYS_sigaltstack, SYS_signalfd4,
];
#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
const HARMLESS_HERE: &[c_long] = &[
    SYS_stat, SYS_lstat, SYS_access, SYS_readlink, SYS_getdents, SYS_mkdir, SYS_rmdir, SYS_unlink,
    SYS_rename, SYS_renameat, SYS_dup2, SYS_pipe, SYS_poll, SYS_select, SYS_epoll_create,
    SYS_epoll_wait, SYS_sendfile, SYS_fadvise64, SYS_fork, SYS_vfork, SYS_arch_prctl, SYS_getpgrp,
    SYS_getrlimit, SYS_alarm, SYS_pause, SYS_time, SYS_inotify_init,
];
/// `renameat`, `sendfile`, `getrlimit` and `fadvise64`, which `libc` doesn't name everywhere.
#[cfg(not(target_arch = "x86_64"))]
const HARMLESS_HERE: &[c_long] = &[38, 71, 163, 223];
#[rustfmt::skip]
const SIGNALLING: &[c_long] = &[
    SYS_kill, SYS_tkill, SYS_tgkill, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo,
    SYS_pidfd_send_signal,
];
/// What reaches past a sandbox's namespaces, or would rearrange them.
#[rustfmt::skip]
const ESCAPING: &[c_long] = &[
    SYS_unshare, SYS_setns, SYS_mount, SYS_umount2, SYS_pivot_root, SYS_open_tree, SYS_move_mount,
    SYS_fsopen, SYS_fspick, SYS_mount_setattr, SYS_open_by_handle_at, SYS_add_key, SYS_request_key,
    SYS_keyctl, SYS_bpf, SYS_perf_event_open, SYS_userfaultfd, SYS_syslog,
];

/// Allows a list of calls. Where Landlock can't keep signals in, none may leave the process group.
pub(crate) fn read_only(landlock_scopes_signals: bool) -> Result<&'static Filter, String> {
    static FILTERS: [LazyLock<Result<Filter, String>>; 2] =
        [LazyLock::new(|| describe(allow(false))), LazyLock::new(|| describe(allow(true)))];
    FILTERS[usize::from(landlock_scopes_signals)].as_ref().map_err(String::clone)
}

/// Denies a list of calls, since a sandbox runs compilers, debuggers and whatever else.
pub(crate) fn sandbox(allows_unix_sockets: bool) -> Result<&'static Filter, String> {
    static FILTERS: [LazyLock<Result<Filter, String>>; 2] =
        [LazyLock::new(|| describe(deny(false))), LazyLock::new(|| describe(deny(true)))];
    FILTERS[usize::from(allows_unix_sockets)].as_ref().map_err(String::clone)
}

/// The filter as the kernel lays it out in memory.
pub(crate) fn to_bytes(filter: &Filter) -> Vec<u8> {
    let mut bytes = Vec::new();
    for step in filter {
        bytes.extend(step.code.to_ne_bytes());
        bytes.extend([step.jt, step.jf]);
        bytes.extend(step.k.to_ne_bytes());
    }
    bytes
}

fn allow(signals: bool) -> Result<Filter, BackendError> {
    let mut rules: Rules = HARMLESS.iter().chain(HARMLESS_HERE).map(|&n| (n, Vec::new())).collect();
    // Before Linux 6.2, Landlock misses a file that is truncated without being opened for writing.
    let opening = |flags| -> Result<_, BackendError> {
        let mut rules = any_of(flags, O_ACCMODE, &[O_WRONLY, O_RDWR])?;
        rules.extend(any_of(flags, O_TRUNC, &[0])?);
        Ok(rules)
    };
    rules.insert(SYS_openat, opening(2)?);
    #[cfg(target_arch = "x86_64")]
    rules.insert(SYS_open, opening(1)?);
    // Others change a file's attributes through a descriptor that is only open for reading.
    let requests =
        [TCGETS, TCGETS2, TIOCGWINSZ, TIOCGPGRP, FIONREAD, FIONBIO, FIOCLEX, FS_IOC_GETFLAGS];
    rules.insert(SYS_ioctl, any_of(1, !0, &requests.map(|request| request as c_int))?);
    // One of a pair of datagram sockets can still send to any address.
    rules.insert(SYS_socketpair, any_of(1, SOCKET_TYPE_MASK, &[SOCK_STREAM, SOCK_SEQPACKET])?);
    rules.insert(SYS_prlimit64, any_of(0, !0, &[0])?);
    rules.insert(SYS_sched_setaffinity, any_of(0, !0, &[0])?);
    if signals {
        rules.extend(SIGNALLING.iter().chain([&SYS_fcntl]).map(|&n| (n, Vec::new())));
    } else {
        const F_SETOWN_EX: c_int = 15;
        rules.insert(SYS_kill, any_of(0, !0, &[0])?);
        rules.insert(SYS_fcntl, none_of(1, &[F_SETOWN, F_SETOWN_EX])?);
    }
    compile(rules, refusal(), SeccompAction::Allow, &[OPAQUE, &[SYS_openat2]].concat())
}

fn deny(allows_unix_sockets: bool) -> Result<Filter, BackendError> {
    let mut rules: Rules = ESCAPING.iter().map(|&number| (number, Vec::new())).collect();
    rules.insert(SYS_clone, any_of(0, CLONE_NEWUSER, &[CLONE_NEWUSER])?);
    // These stay within the network namespace. Others, such as AF_VSOCK, don't.
    let mut families = vec![AF_INET, AF_INET6, AF_NETLINK];
    if allows_unix_sockets {
        families.push(AF_UNIX);
    } else {
        rules.insert(SYS_socketpair, any_of(1, SOCKET_TYPE_MASK, &[SOCK_DGRAM, SOCK_RAW])?);
    }
    rules.insert(SYS_socket, none_of(0, &families)?);
    compile(rules, SeccompAction::Allow, refusal(), OPAQUE)
}

fn refusal() -> SeccompAction {
    SeccompAction::Errno(EPERM as u32)
}

fn any_of(argument: u8, mask: c_int, values: &[c_int]) -> Result<Vec<SeccompRule>, BackendError> {
    let operator = || SeccompCmpOp::MaskedEq((mask as u32).into());
    let rule = |&value| SeccompRule::new(vec![condition(argument, operator(), value)?]);
    values.iter().map(rule).collect()
}

fn none_of(argument: u8, values: &[c_int]) -> Result<Vec<SeccompRule>, BackendError> {
    let conditions = values.iter().map(|&value| condition(argument, SeccompCmpOp::Ne, value));
    Ok(vec![SeccompRule::new(conditions.collect::<Result<_, _>>()?)?])
}

/// The kernel ignores the upper half of these arguments, so the filter must too.
fn condition(
    argument: u8,
    operator: SeccompCmpOp,
    value: c_int,
) -> Result<SeccompCondition, BackendError> {
    SeccompCondition::new(argument, SeccompCmpArgLen::Dword, operator, (value as u32).into())
}

/// The `absent` calls fail as on a kernel without them, so that libraries fall back on older ones.
/// seccompiler has one action for all rules and no ranges, so those steps are put in front.
fn compile(
    rules: Rules,
    otherwise: SeccompAction,
    on_match: SeccompAction,
    absent: &[c_long],
) -> Result<Filter, BackendError> {
    let architecture = std::env::consts::ARCH.try_into()?;
    let program: seccompiler::BpfProgram =
        SeccompFilter::new(rules, otherwise, on_match, architecture)?.try_into()?;

    let step = |code: u32, jf, k| sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = vec![step(BPF_LD | BPF_W | BPF_ABS, 0, 0)];
    let tests = absent.iter().map(|&number| (BPF_JEQ, number as u32));
    for (test, number) in tests.chain([(BPF_JGE, FIRST_UNKNOWN)]) {
        filter.push(step(BPF_JMP | test | BPF_K, 1, number));
        filter.push(step(BPF_RET | BPF_K, 0, SECCOMP_RET_ERRNO | ENOSYS as u32));
    }
    filter.extend(program.iter().map(|s| sock_filter { code: s.code, jt: s.jt, jf: s.jf, k: s.k }));
    Ok(filter)
}

fn describe(filter: Result<Filter, BackendError>) -> Result<Filter, String> {
    filter.map_err(|error| format!("no seccomp filter could be made: {error}"))
}

//! Starts a process on Linux without copying the daemon's page tables.
//!
//! This is what `posix_spawn` does, with things that it cannot do: the child's limit on open files
//! and its confinement are set before the program starts, and the parent gets a pidfd.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, c_char, c_int, c_void};
use std::fs::File;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::{io, ptr};

use rustix::process::{Pid, Resource, WaitId, WaitIdOptions};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::Launch;

/// Clear of the numbers that scripts tend to pick, and of those that bash takes first.
pub(crate) const EXTRA_FD: RawFd = 47;
const CHILD_STACK_BYTES: usize = 64 << 10;
const LAST_SIGNAL: c_int = 64;

/// A file that has no name and never touches a disk.
pub(crate) fn memory_file() -> io::Result<File> {
    Ok(rustix::fs::memfd_create("clauded", rustix::fs::MemfdFlags::CLOEXEC)?.into())
}

/// Returns once the program runs as the leader of a new session.
pub(super) fn spawn(
    launch: &Launch,
    env: &BTreeMap<&str, &OsStr>,
    open_files_limit: Option<u64>,
) -> io::Result<(Pid, OwnedFd)> {
    let args: Vec<_> =
        launch.args.iter().map(|&arg| CString::new(arg)).collect::<Result<_, _>>()?;
    let variables: Vec<_> = env
        .iter()
        .map(|(name, value)| CString::new([name.as_bytes(), b"=", value.as_bytes()].concat()))
        .collect::<Result<_, _>>()?;

    // Sources are moved above every target, so that no `dup2` overwrites a later one's source.
    let lift = |fd: BorrowedFd| rustix::io::fcntl_dupfd_cloexec(fd, EXTRA_FD + 1);
    let stdio =
        [lift(File::open("/dev/null")?.as_fd())?, lift(launch.stdout)?, lift(launch.stderr)?];
    let extra = launch.extra.iter().map(|&(fd, number)| Ok((lift(fd)?, number)));
    let extra: Vec<_> = extra.collect::<io::Result<_>>()?;

    let mut plan = Plan {
        program: CString::new(launch.program.as_os_str().as_bytes())?,
        cwd: CString::new(launch.cwd.as_os_str().as_bytes())?,
        args: pointers(&args),
        env: pointers(&variables),
        stdio: stdio.each_ref().map(AsRawFd::as_raw_fd),
        extra: extra.iter().map(|(fd, number)| (fd.as_raw_fd(), *number)).collect(),
        confinement: launch.confinement.map(|confinement| {
            let (len, filter) = (confinement.filter.len() as _, confinement.filter.as_ptr());
            (confinement.ruleset.as_raw_fd(), libc::sock_fprog { len, filter: filter.cast_mut() })
        }),
        open_files: open_files_limit.map(|soft| {
            let hard = rustix::process::getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX);
            libc::rlimit { rlim_cur: soft.min(hard) as _, rlim_max: hard as _ }
        }),
        error: None,
    };
    let (pid, pidfd) = clone(child_main, &mut plan, 0)?;
    if let Some(code) = plan.error {
        rustix::process::waitid(WaitId::PidFd(pidfd.as_fd()), WaitIdOptions::EXITED)?;
        return Err(io::Error::from_raw_os_error(code));
    }
    Ok((pid, pidfd))
}

/// A non-blocking TCP socket in the network namespace of `pid`, which must be a sandbox of ours.
///
/// A process with threads can't enter a user namespace, so a child that shares our descriptors does.
pub(crate) fn socket_beside(pid: Pid) -> io::Result<OwnedFd> {
    const NS_GET_USERNS: libc::Ioctl = 0xb701;
    let network = File::open(format!("/proc/{}/ns/net", pid.as_raw_pid()))?;
    // SAFETY: The request takes no argument, and returns a new descriptor that nothing else owns.
    let owner = unsafe {
        match libc::ioctl(network.as_raw_fd(), NS_GET_USERNS) {
            ..0 => return Err(io::Error::last_os_error()),
            owner => OwnedFd::from_raw_fd(owner),
        }
    };
    let mut visit =
        Visit { owner: owner.as_raw_fd(), network: network.as_raw_fd(), socket: Err(libc::EINTR) };
    let (_, pidfd) = clone(visitor_main, &mut visit, libc::CLONE_FILES)?;
    // SAFETY: The child has opened this descriptor in the table that it shared with us.
    let socket = visit.socket.map(|socket| unsafe { OwnedFd::from_raw_fd(socket) });
    let wait = || rustix::process::waitid(WaitId::PidFd(pidfd.as_fd()), WaitIdOptions::EXITED);
    rustix::io::retry_on_intr(wait)?;
    socket.map_err(io::Error::from_raw_os_error)
}

/// Lets the runtime wait for a pidfd, which becomes readable when its process exits.
pub(crate) fn register(pidfd: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: The `AsyncFd` owns the descriptor, which therefore stays open as long as it does.
    Ok(unsafe { AsyncFd::register_with_interest(pidfd, Interest::READABLE) }?)
}

/// Keeps this process running when its terminal, or whatever stops the daemon, signals it.
pub(super) fn ignore_stop_signals() {
    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGTSTP] {
        // SAFETY: Ignoring a signal installs no handler.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
}

/// All that the child needs, made beforehand because the child must not allocate.
struct Plan {
    program: CString,
    cwd: CString,
    args: Vec<*const c_char>,
    env: Vec<*const c_char>,
    stdio: [RawFd; 3],
    extra: Vec<(RawFd, RawFd)>,
    confinement: Option<(RawFd, libc::sock_fprog)>,
    open_files: Option<libc::rlimit>,
    /// Set by the child if it could not start the program.
    error: Option<c_int>,
}

/// The namespaces to enter, and the socket that was made there or the reason why not.
struct Visit {
    owner: RawFd,
    network: RawFd,
    socket: Result<RawFd, c_int>,
}

fn pointers(strings: &[CString]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect()
}

/// `main` must take a pointer to a `T`.
fn clone<T>(
    main: extern "C" fn(*mut c_void) -> c_int,
    plan: &mut T,
    flags: c_int,
) -> io::Result<(Pid, OwnedFd)> {
    // The elements give the stack its 16-byte alignment.
    let mut stack = Box::<[u128]>::new_uninit_slice(CHILD_STACK_BYTES / size_of::<u128>());
    let flags = flags | libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_PIDFD | libc::SIGCHLD;
    let mut pidfd: c_int = -1;
    let mut all = MaybeUninit::uninit();
    let mut before = MaybeUninit::uninit();
    // SAFETY: CLONE_VFORK suspends this thread until the child has called `execve` or exited, so
    // `plan`, the strings that it points to and `stack` outlive their use and are not shared.
    // Signals stay blocked until the child has dropped the daemon's handlers, so none of those
    // runs in it. Each signal set is filled before it is read.
    let (pid, error) = unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let top = stack.as_mut_ptr_range().end.cast();
        let pid = libc::clone(main, top, flags, ptr::from_mut(plan).cast(), &raw mut pidfd);
        let error = io::Error::last_os_error();
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
        (pid, error)
    };
    let pid = Pid::from_raw(pid.max(0)).ok_or(error)?;
    if pidfd < 0 {
        // An old kernel ignores the flag.
        rustix::process::kill_process(pid, rustix::process::Signal::KILL)?;
        rustix::process::waitid(WaitId::Pid(pid), WaitIdOptions::EXITED)?;
        return Err(io::Error::other("running commands needs Linux 5.4 or later"));
    }
    // SAFETY: The kernel has just opened this descriptor, and nothing else owns it.
    Ok((pid, unsafe { OwnedFd::from_raw_fd(pidfd) }))
}

/// Runs in the daemon's memory, beside its other threads: it may make system calls and no more.
extern "C" fn child_main(plan: *mut c_void) -> c_int {
    // SAFETY: `clone` passes a `Plan`, which nothing else uses until this process lets go of it.
    let plan = unsafe { &mut *plan.cast::<Plan>() };
    let mut no_signals = MaybeUninit::uninit();
    // SAFETY: These are plain system calls, which take no lock and don't allocate. The strings end
    // in NUL and the arrays in a null pointer. Handlers and descriptors are this process's copies.
    unsafe {
        for signal in 1..=LAST_SIGNAL {
            libc::signal(signal, libc::SIG_DFL);
        }
        // The daemon may itself have inherited descriptors that stay open across `execve`.
        libc::syscall(libc::SYS_close_range, 3, c_int::MAX, libc::CLOSE_RANGE_CLOEXEC);
        libc::sigemptyset(no_signals.as_mut_ptr());
        // This comes first, because a `dup2` may overwrite the ruleset's descriptor.
        let is_ready = plan.confinement.as_ref().is_none_or(|(ruleset, _)| {
            libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_usize, 0_usize, 0_usize, 0_usize) == 0
                && libc::syscall(libc::SYS_landlock_restrict_self, *ruleset, 0) == 0
        }) && libc::setsid() >= 0
            && plan.stdio.iter().zip(0..3).all(|(&source, target)| libc::dup2(source, target) >= 0)
            && plan.extra.iter().all(|&(source, target)| libc::dup2(source, target) >= 0)
            && libc::chdir(plan.cwd.as_ptr()) == 0
            && plan
                .open_files
                .is_none_or(|limit| libc::setrlimit(libc::RLIMIT_NOFILE, &limit) == 0)
            && libc::sigprocmask(libc::SIG_SETMASK, no_signals.as_ptr(), ptr::null_mut()) == 0
            && plan.confinement.as_ref().is_none_or(|(_, filter)| {
                let mode = libc::SECCOMP_SET_MODE_FILTER;
                libc::syscall(libc::SYS_seccomp, mode, 0, ptr::from_ref(filter)) == 0
            });
        if is_ready {
            libc::execve(plan.program.as_ptr(), plan.args.as_ptr(), plan.env.as_ptr());
        }
        plan.error = Some(*libc::__errno_location());
        libc::_exit(127)
    }
}

/// Runs in the daemon's memory as `child_main` does, with all signals blocked.
extern "C" fn visitor_main(visit: *mut c_void) -> c_int {
    // SAFETY: `clone` passes a `Visit`, which nothing else uses until this process has exited.
    let visit = unsafe { &mut *visit.cast::<Visit>() };
    let kind = libc::SOCK_STREAM | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
    // SAFETY: These are plain system calls, and the namespaces change for this process alone.
    unsafe {
        let is_inside = libc::setns(visit.owner, libc::CLONE_NEWUSER) == 0
            && libc::setns(visit.network, libc::CLONE_NEWNET) == 0;
        let socket = if is_inside { libc::socket(libc::AF_INET, kind, 0) } else { -1 };
        visit.socket = if socket < 0 { Err(*libc::__errno_location()) } else { Ok(socket) };
        libc::_exit(0)
    }
}

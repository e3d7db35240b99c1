//! Two machines: network namespaces that a veth pair joins, and that reach nothing else.
//!
//! They have no names, so tests can't collide, and the kernel removes them with their last process.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::pin::pin;
use std::process::Command;

const LINK: &str = "wire";

pub(crate) struct Network {
    pub(crate) desk: Machine,
    pub(crate) laptop: Machine,
}

pub(crate) struct Machine {
    pub(crate) ip: &'static str,
    namespace: File,
}

/// Dropping it takes the thread back to the network that it came from.
pub(crate) struct Entered(File);

impl Network {
    /// The error is why the test must be left out.
    pub(crate) fn new() -> Result<Self, String> {
        let lacking = |error| format!("network namespaces need root and iproute2 ({error})");
        Command::new("ip").arg("-V").output().map_err(lacking)?;
        // These addresses are set aside for documentation.
        let desk = Machine::new("192.0.2.1").map_err(lacking)?;
        let laptop = Machine::new("192.0.2.2").map_err(lacking)?;
        let far_end = format!("/proc/{}/fd/{}", std::process::id(), laptop.namespace.as_raw_fd());
        desk.ip(&format!("link add {LINK} type veth peer name {LINK} netns {far_end}"));
        for machine in [&desk, &laptop] {
            machine.ip(&format!("address add {}/24 dev {LINK}", machine.ip));
            machine.ip("link set lo up");
            machine.ip(&format!("link set {LINK} up"));
        }
        Ok(Self { desk, laptop })
    }

    /// Pulls the laptop's plug. No socket is told.
    pub(crate) fn cut(&self) {
        self.laptop.ip(&format!("link set {LINK} down"));
    }

    pub(crate) fn restore(&self) {
        self.laptop.ip(&format!("link set {LINK} up"));
    }
}

impl Machine {
    /// All sockets that this thread opens meanwhile, and all processes that it starts, are on this
    /// machine for good. A test's tasks run on its thread.
    pub(crate) fn enter(&self) -> Entered {
        let entered = Entered(current().unwrap());
        switch_to(Some(&self.namespace)).unwrap();
        entered
    }

    /// Does `work` on this machine, but not the tasks that it spawns.
    pub(crate) async fn run<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        std::future::poll_fn(|context| {
            let _entered = self.enter();
            work.as_mut().poll(context)
        })
        .await
    }

    /// Runs iproute2's `ip` there.
    pub(crate) fn ip(&self, arguments: &str) {
        let _entered = self.enter();
        let output = Command::new("ip").args(arguments.split(' ')).output().unwrap();
        assert!(output.status.success(), "ip {arguments}: {output:?}");
    }

    fn new(ip: &'static str) -> io::Result<Self> {
        let outside = current()?;
        switch_to(None)?;
        let _back = Entered(outside);
        Ok(Self { ip, namespace: current()? })
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        switch_to(Some(&self.0)).unwrap();
    }
}

fn current() -> io::Result<File> {
    File::open("/proc/thread-self/ns/net")
}

/// `None` is a new namespace.
#[allow(unsafe_code)]
fn switch_to(namespace: Option<&File>) -> io::Result<()> {
    // SAFETY: neither call takes a pointer, and both change only this thread's network.
    let result = unsafe {
        match namespace {
            Some(file) => libc::setns(file.as_raw_fd(), libc::CLONE_NEWNET),
            None => libc::unshare(libc::CLONE_NEWNET),
        }
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

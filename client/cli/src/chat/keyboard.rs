//! Reads keys and pastes on a thread of their own.
//!
//! crossterm reads a closed terminal for ever. Its own event stream also reads on the caller's
//! thread, which would then never see the hang-up.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use crossterm::event::{self, Event, KeyCode};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::sync::{mpsc, oneshot};

/// With no time at all, crossterm does not even look at the keys that it has read already.
const GLANCE: Duration = Duration::from_millis(10);
/// On a busy machine a glance can be over before it begins, so there is always another.
const LONGEST_WAIT: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

/// The terminal is not read again until this is dropped, so that a key can start an editor.
pub(super) type ReadingHeld = oneshot::Sender<()>;

/// The channel closes when the terminal has gone. A resize may come late.
pub(super) fn read() -> io::Result<mpsc::Receiver<(Event, ReadingHeld)>> {
    let terminal = match io::stdin().is_terminal() {
        true => io::stdin().as_fd().try_clone_to_owned()?,
        false => File::open("/dev/tty")?.into(),
    };
    let (sender, events) = mpsc::channel(1);
    std::thread::spawn(move || {
        for event in std::iter::from_fn(|| next_events(&terminal).ok()).flatten() {
            let (held, released) = oneshot::channel();
            if sender.blocking_send((event, held)).is_err() {
                break;
            }
            // Nothing is ever sent: the error says that it was dropped.
            let _ = released.blocking_recv();
        }
    });
    Ok(events)
}

/// tmux and slow links pass two quick presses of Esc on together, and crossterm takes those for one.
/// So the waiting is done here, where the bytes can be counted before it reads them.
fn next_events(terminal: &OwnedFd) -> io::Result<impl Iterator<Item = Event> + use<>> {
    loop {
        let bytes = rustix::io::ioctl_fionread(terminal)?;
        if event::poll(GLANCE)? {
            let event = event::read()?;
            let is_twice = bytes == 2 && event == Event::Key(KeyCode::Esc.into());
            return Ok(std::iter::repeat_n(event, if is_twice { 2 } else { 1 }));
        }
        // A signal only ends the wait early.
        let _ = poll(&mut [PollFd::new(terminal, PollFlags::IN)], Some(&LONGEST_WAIT));
    }
}

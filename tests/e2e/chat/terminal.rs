//! claudectl on a real pseudo-terminal, and an emulator that shows what a user would see.

use std::num::NonZeroU16;
use std::process::ExitStatus;

use clauded_scripted_model::PATIENCE;
use pty_process::{Command, Pty, Size};
use rustix::termios::{LocalModes, tcgetattr};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Child;

use crate::support::{Signal, World, in_time, send_signal};

const ROWS: u16 = 24;
const SCROLLBACK_ROWS: usize = 1000;

pub(crate) struct Terminal {
    pty: Pty,
    child: Child,
    emulator: vt100::Parser,
    /// Every byte that claudectl has written.
    pub(crate) written: Vec<u8>,
}

impl Terminal {
    /// Returns once the prompt box is there.
    pub(crate) async fn chat(world: &World, args: &[&str], columns: u16) -> Self {
        let mut terminal = Self::run(world, args, columns);
        terminal.until("the prompt box", |text| text.contains("\n>")).await;
        terminal
    }

    pub(crate) fn run(world: &World, args: &[&str], columns: u16) -> Self {
        Self::with_typed_ahead(world, args, columns, "")
    }

    /// The keys wait in the terminal before claudectl starts.
    pub(crate) fn with_typed_ahead(world: &World, args: &[&str], columns: u16, keys: &str) -> Self {
        let (pty, pts) = pty_process::open().unwrap();
        assert_eq!(rustix::io::write(&pty, keys.as_bytes()), Ok(keys.len()));
        pty.resize(Size::new(ROWS, columns)).unwrap();
        let command = Command::new(env!("CARGO_BIN_EXE_claudectl")).args(args).kill_on_drop(true);
        let command = command.current_dir(&world.project).env_clear().envs(&world.env);
        let child = command.env("TERM", "xterm-256color").spawn(pts).unwrap();
        let [rows, columns] = [ROWS, columns].map(|cells| NonZeroU16::new(cells).unwrap());
        let emulator = vt100::Parser::new(rows, columns, SCROLLBACK_ROWS);
        Self { pty, child, emulator, written: Vec::new() }
    }

    pub(crate) async fn press(&mut self, keys: &str) {
        self.pty.write_all(keys.as_bytes()).await.unwrap();
    }

    pub(crate) fn resize(&mut self, rows: u16, columns: u16) {
        self.pty.resize(Size::new(rows, columns)).unwrap();
        let [rows, columns] = [rows, columns].map(|cells| NonZeroU16::new(cells).unwrap());
        self.emulator.screen_mut().set_size(rows, columns);
    }

    pub(crate) fn signal(&self, signal: Signal) {
        send_signal(self.child.id().unwrap(), signal);
    }

    /// The scrollback and the screen, without trailing blanks and the times of calls.
    pub(crate) fn text(&mut self) -> String {
        let screen = self.emulator.screen_mut();
        let mut rows = Vec::new();
        for offset in (1..=screen.scrollback_len()).rev() {
            screen.set_scrollback(offset);
            rows.extend(screen.rows(0, u16::MAX).next());
        }
        screen.set_scrollback(0);
        rows.extend(screen.rows(0, u16::MAX));
        rows.iter()
            .map(|row| untimed(row.trim_end()))
            .collect::<Vec<_>>()
            .join("\n")
            .trim_end()
            .to_owned()
    }

    pub(crate) async fn until_shown(&mut self, wanted: &str) -> String {
        self.until(wanted, |text| text.contains(wanted)).await
    }

    /// A reply is shown before its turn has ended, and a prompt in between would steer that turn.
    pub(crate) async fn until_idle(&mut self, wanted: &str) -> String {
        self.until(wanted, |text| text.contains(wanted) && text.contains("? for keys")).await
    }

    /// Looks only at the bytes that come from now on, which is quick enough to time a key by.
    pub(crate) async fn until_written(&mut self, wanted: &str) {
        let mut from = self.written.len();
        while !self.written[from..].windows(wanted.len()).any(|bytes| bytes == wanted.as_bytes()) {
            from = from.max(self.written.len().saturating_sub(wanted.len()));
            assert!(in_time(wanted, self.read()).await);
        }
    }

    #[allow(dead_code, reason = "the benchmarks use it")]
    pub(crate) fn pid(&self) -> u32 {
        self.child.id().unwrap()
    }

    pub(crate) fn screen(&self) -> &vt100::Screen {
        self.emulator.screen()
    }

    pub(crate) async fn until_gone(&mut self, unwanted: &str) -> String {
        self.until(&format!("no {unwanted}"), |text| !text.contains(unwanted)).await
    }

    /// Returns the text that met the condition. A frame that is half drawn is not looked at.
    pub(crate) async fn until(&mut self, what: &str, condition: impl Fn(&str) -> bool) -> String {
        let deadline = tokio::time::Instant::now() + PATIENCE;
        loop {
            let text = self.text();
            if !self.is_in_frame() && condition(&text) {
                return text;
            }
            let is_open = tokio::time::timeout_at(deadline, self.read()).await.unwrap_or(false);
            assert!(is_open, "waited in vain for {what:?}; the terminal shows:\n{text}");
        }
    }

    /// Waits for claudectl to exit, and checks that it left the terminal as it found it.
    pub(crate) async fn exit(&mut self) -> ExitStatus {
        in_time("the terminal to close", async { while self.read().await {} }).await;
        let screen = self.emulator.screen();
        assert!(!screen.hide_cursor() && !screen.bracketed_paste() && !screen.alternate_screen());
        assert!(self.echoes());
        in_time("claudectl to exit", self.child.wait()).await.unwrap()
    }

    pub(crate) fn echoes(&self) -> bool {
        tcgetattr(&self.pty).unwrap().local_modes.contains(LocalModes::ECHO)
    }

    /// Closes the terminal's window, and waits for claudectl to notice.
    pub(crate) async fn hang_up(mut self) {
        drop(self.pty);
        in_time("claudectl to exit", self.child.wait()).await.unwrap();
    }

    fn is_in_frame(&self) -> bool {
        let last = |mark: &[u8]| self.written.windows(mark.len()).rposition(|bytes| bytes == mark);
        last(b"\x1b[?2026h") > last(b"\x1b[?2026l")
    }

    /// Returns whether the other side is still open.
    async fn read(&mut self) -> bool {
        let mut buffer = [0; 8192];
        let count = self.pty.read(&mut buffer).await.unwrap_or(0);
        self.emulator.process(&buffer[..count]);
        self.written.extend(&buffer[..count]);
        count > 0
    }
}

/// A call's line says how long it took once that is a second, as it may be on a loaded machine.
fn untimed(row: &str) -> String {
    let is_call = ["  ok   ", "  FAIL ", "  stop "].iter().any(|label| row.starts_with(label));
    let Some((call, facts)) = row.rsplit_once("  ").filter(|(call, _)| is_call && call.len() > 7)
    else {
        return row.to_owned();
    };
    let is_time = |fact: &&str| fact.strip_suffix(" s").is_some_and(|it| it.parse::<u8>().is_ok());
    let facts: Vec<_> = facts.split(", ").filter(|fact| !is_time(fact)).collect();
    format!("{call}  {}", facts.join(", ")).trim_end().to_owned()
}

//! The terminal: finished rows that scroll away, above live rows that are drawn in place.
//!
//! ratatui's inline viewport has a fixed height and asks the terminal where its cursor is. The
//! live rows here grow and shrink, so they are placed by relative movement alone.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use crossterm::cursor::{Hide, MoveTo, MoveToColumn, MoveUp, Show};
use crossterm::event::{
    DisableBracketedPaste, DisableFocusChange, EnableBracketedPaste, EnableFocusChange,
    KeyboardEnhancementFlags, PopKeyboardEnhancementFlags, PushKeyboardEnhancementFlags,
};
use crossterm::style::Print;
use crossterm::terminal::{
    self, BeginSynchronizedUpdate, Clear, ClearType, DisableLineWrap, EnableLineWrap,
    EndSynchronizedUpdate, EnterAlternateScreen, LeaveAlternateScreen,
};
use crossterm::{execute, queue};

use super::composer::Laid;
use crate::fullscreen::{Size, write_row};
use crate::text::theme::Theme;
use crate::text::{Paragraph, Row, printable};
use crate::variables::is_set;

const SAVE_TITLE: &str = "\x1b[22;2t";
const RESTORE_TITLE: &str = "\x1b[23;2t";
/// What a panic makes a Rust program exit with.
const PANIC_STATUS: i32 = 101;

/// These two are for the panic hook, which has no [`Screen`].
static IS_TAKEN_OVER: AtomicBool = AtomicBool::new(false);
static IS_FULL_SCREEN: AtomicBool = AtomicBool::new(false);

/// Holds the terminal in raw mode until it is dropped, or the program panics.
pub(super) struct Screen {
    inline: Drawn,
    full_screen: Drawn,
    /// `None` if the user wants it left alone.
    title: Option<String>,
    /// Whether the terminal wraps its contents again when it gets narrower, as most do.
    rewraps: bool,
}

#[derive(Default)]
struct Drawn {
    size: Size,
    theme: Theme,
    live: Laid,
    shows_cursor: bool,
}

#[derive(Default)]
pub(super) struct Frame {
    /// Printed once, above the live rows.
    pub finished: Vec<Paragraph>,
    /// No taller than the terminal.
    pub live: Laid,
    pub shows_cursor: bool,
    /// The live rows go on the alternate screen, and cover all else.
    pub is_full_screen: bool,
    /// Bars and rules are left out, since a screen reader would read them aloud.
    pub is_undecorated: bool,
    /// An empty one leaves it as it is.
    pub title: String,
    pub rings: bool,
}

impl Screen {
    pub(super) fn enter() -> io::Result<Self> {
        let report_panic = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            restore();
            report_panic(panic);
            // The chat can't go on in a terminal that it no longer holds.
            std::process::exit(PANIC_STATUS);
        }));

        let is_multiplexed = is_set("TMUX") || is_set("STY");
        let is_old =
            is_set("XTERM_VERSION") || std::env::var("TERM").is_ok_and(|name| name == "linux");
        let screen = Self {
            inline: Drawn::default(),
            full_screen: Drawn::default(),
            title: (!is_set("CLAUDE_CODE_DISABLE_TERMINAL_TITLE")).then(String::new),
            rewraps: is_multiplexed || !is_old,
        };
        take_over()?;
        Ok(screen)
    }

    /// Takes the live rows away, and leaves the terminal to `guest` until that is done.
    pub(super) async fn lend<T>(&mut self, guest: impl Future<Output = T>) -> io::Result<T> {
        self.draw(|_| Frame { shows_cursor: true, ..Frame::default() })?;
        restore();
        let result = guest.await;
        take_over()?;
        self.title.iter_mut().for_each(String::clear);
        Ok(result)
    }

    /// Writes nothing if nothing has changed.
    pub(super) fn draw(&mut self, frame: impl FnOnce(Size) -> Frame) -> io::Result<()> {
        let size = Size::now();
        let frame = frame(size);
        let mut out = Vec::new();
        if let Some(title) =
            self.title.as_mut().filter(|title| **title != frame.title && !frame.title.is_empty())
        {
            title.clone_from(&frame.title);
            write!(out, "\x1b]2;{}\x1b\\", printable(title))?;
        }
        out.extend(frame.rings.then_some(b'\x07'));

        let switches =
            IS_FULL_SCREEN.swap(frame.is_full_screen, Ordering::Relaxed) != frame.is_full_screen;
        let drawn = if frame.is_full_screen { &mut self.full_screen } else { &mut self.inline };
        let theme = Theme::current();
        let in_place =
            frame.finished.is_empty() && (size, theme) == (drawn.size, drawn.theme) && !switches;
        if !(in_place && frame.live == drawn.live && frame.shows_cursor == drawn.shows_cursor) {
            queue!(out, BeginSynchronizedUpdate, Hide)?;
            match (switches, frame.is_full_screen) {
                (true, true) => queue!(out, EnterAlternateScreen, MoveTo(0, 0))?,
                (false, true) => queue!(out, MoveTo(0, 0))?,
                (true, false) => queue!(out, LeaveAlternateScreen)?,
                (false, false) => {}
            }
            if !frame.is_full_screen {
                move_up(
                    &mut out,
                    drawn.rows_above_cursor(if self.rewraps { size.width } else { usize::MAX }),
                )?;
            }
            write_frame(
                &mut out,
                &frame,
                size.width,
                if in_place { &drawn.live.rows } else { &[] },
            )?;
            queue!(out, EndSynchronizedUpdate)?;
            *drawn = Drawn { size, theme, live: frame.live, shows_cursor: frame.shows_cursor };
        }
        let mut stdout = io::stdout().lock();
        stdout.write_all(&out)?;
        stdout.flush()
    }

    /// The scrollback keeps what it has.
    pub(super) fn clear(&mut self) -> io::Result<()> {
        self.draw(|_| Frame::default())?;
        let blank_rows = "\n".repeat(self.inline.size.height);
        execute!(io::stdout(), Print(blank_rows), MoveTo(0, 0))
    }

    /// Through the terminal, so that it works over SSH too.
    pub(super) fn copy(&self, text: &str) -> io::Result<()> {
        execute!(io::stdout(), Print(format!("\x1b]52;c;{}\x1b\\", BASE64_STANDARD.encode(text))))
    }

    /// Prints the last paragraphs and a blank row, and takes the live rows away.
    pub(super) fn finish(&mut self, mut finished: Vec<Paragraph>) -> io::Result<()> {
        finished.push(Paragraph::default());
        self.draw(|_| Frame { finished, shows_cursor: true, ..Frame::default() })
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        restore();
    }
}

impl Drawn {
    fn rows_above_cursor(&self, width: usize) -> usize {
        let above = self.live.rows.iter().take(self.live.cursor_row);
        let wrapped: usize = above.map(|row| row.width().div_ceil(width).max(1)).sum();
        wrapped + self.live.cursor_column / width
    }
}

fn take_over() -> io::Result<()> {
    terminal::enable_raw_mode()?;
    IS_TAKEN_OVER.store(true, Ordering::Relaxed);
    // A terminal that can then tells Shift+Enter from Enter. The others ignore it.
    let exact_keys =
        PushKeyboardEnhancementFlags(KeyboardEnhancementFlags::DISAMBIGUATE_ESCAPE_CODES);
    execute!(io::stdout(), EnableBracketedPaste, EnableFocusChange, exact_keys, Print(SAVE_TITLE))
}

/// Errors are ignored: they mean that there is no terminal left to restore.
fn restore() {
    let mut out = io::stdout();
    if IS_FULL_SCREEN.swap(false, Ordering::Relaxed) {
        let _ = queue!(out, LeaveAlternateScreen);
    }
    if IS_TAKEN_OVER.swap(false, Ordering::Relaxed) {
        let _ = queue!(out, Print(RESTORE_TITLE), PopKeyboardEnhancementFlags, DisableFocusChange);
    }
    let _ = execute!(out, DisableBracketedPaste, EnableLineWrap, Show);
    let _ = terminal::disable_raw_mode();
}

/// From the start of the first live row. Those that are as `before` has them are skipped.
fn write_frame(out: &mut Vec<u8>, frame: &Frame, width: usize, before: &[Row]) -> io::Result<()> {
    let Frame { finished, live, is_undecorated, .. } = frame;
    for row in finished.iter().flat_map(|paragraph| paragraph.rows(width)) {
        write_row(out, &if *is_undecorated { row.undecorated() } else { row })?;
        queue!(out, Print("\r\n"))?;
    }
    // A terminal that finds a character wider than we do must not add a row behind our back.
    queue!(out, DisableLineWrap)?;
    for (index, row) in live.rows.iter().enumerate() {
        if index > 0 {
            queue!(out, Print("\r\n"))?;
        }
        if before.get(index) != Some(row) {
            write_row(out, row)?;
        }
    }
    if before.is_empty() || before.len() > live.rows.len() {
        // Erasing takes the cursor's own row too, so the last one is written after it.
        queue!(out, Print('\r'), Clear(ClearType::FromCursorDown))?;
        live.rows.last().map_or(Ok(()), |row| write_row(out, row))?;
    }
    move_up(out, live.rows.len().saturating_sub(live.cursor_row + 1))?;
    queue!(out, MoveToColumn(clamp(live.cursor_column)), EnableLineWrap)?;
    if frame.shows_cursor {
        queue!(out, Show)?;
    }
    Ok(())
}

/// To the start of the row. Terminals take a move by zero for a move by one.
fn move_up(out: &mut Vec<u8>, rows: usize) -> io::Result<()> {
    queue!(out, Print('\r'))?;
    if rows > 0 {
        queue!(out, MoveUp(clamp(rows)))?;
    }
    Ok(())
}

fn clamp(cells: usize) -> u16 {
    cells.try_into().unwrap_or(u16::MAX - 1)
}

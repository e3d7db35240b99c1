//! The whole terminal, for a view that leaves nothing behind: the fleet, the picker, the set-up.

mod field;
mod input;

use std::io::{self, IsTerminal, Write};
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};

use crossterm::cursor::{Hide, MoveTo, Show};
use crossterm::event::{DisableBracketedPaste, EnableBracketedPaste};
use crossterm::style::{Print, PrintStyledContent};
use crossterm::terminal::{
    self, BeginSynchronizedUpdate, Clear, ClearType, DisableLineWrap, EnableLineWrap,
    EndSynchronizedUpdate, EnterAlternateScreen, LeaveAlternateScreen, SetTitle,
};
use crossterm::{execute, queue};
use unicode_width::UnicodeWidthStr;

pub(crate) use self::field::Field;
pub(crate) use self::input::Input;
use self::input::Inputs;
use crate::error::{Error, Result};
use crate::text::theme::{FAINT, PLAIN, resolved};
use crate::text::{Paragraph, Row, printable};

const SAVE_TITLE: &str = "\x1b[22;0t";
const RESTORE_TITLE: &str = "\x1b[23;0t";

/// For the panic hook, which has no other way to know.
static IS_TAKEN: AtomicBool = AtomicBool::new(false);

/// Holds the terminal until it is dropped, or the program panics.
pub(crate) struct Fullscreen {
    inputs: Inputs,
    /// The caller had it in raw mode, and gets it back so.
    was_raw: bool,
    size: Size,
    shown: Frame,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Size {
    pub width: usize,
    pub height: usize,
}

#[derive(Default, PartialEq)]
pub(crate) struct Frame {
    /// From the top. Those that don't fit are left out.
    pub rows: Vec<Row>,
    /// Its row and column, while there is something to type into.
    pub cursor: Option<(usize, usize)>,
    /// For the window.
    pub title: String,
}

impl Fullscreen {
    /// Nothing else may read the terminal until this is left.
    pub(crate) fn enter() -> Result<Self> {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let report = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                give_back(false);
                report(panic);
            }));
        });
        let take = || {
            let was_raw = terminal::is_raw_mode_enabled()?;
            let inputs = Inputs::new()?;
            terminal::enable_raw_mode()?;
            IS_TAKEN.store(true, Ordering::SeqCst);
            let screen = Self { inputs, was_raw, size: Size::default(), shown: Frame::default() };
            let mut stdout = io::stdout();
            execute!(stdout, Print(SAVE_TITLE), EnterAlternateScreen)?;
            execute!(stdout, EnableBracketedPaste, DisableLineWrap).map(|()| screen)
        };
        take().map_err(Error::io("set up the terminal"))
    }

    /// It is safe to cancel.
    pub(crate) async fn input(&mut self) -> Input {
        let input = self.inputs.next().await;
        // A window that was smaller for a moment has lost cells, though its size is as it was.
        if let Input::Redraw = input {
            self.size = Size::default();
        }
        input
    }

    /// Writes only the rows that have changed. An error means that the terminal has gone.
    pub(crate) fn draw(&mut self, frame: impl FnOnce(Size) -> Frame) -> io::Result<()> {
        let size = Size::now();
        let mut frame = frame(size);
        frame.rows.resize(size.height, Row::default());
        let is_resized = std::mem::replace(&mut self.size, size) != size;
        if !is_resized && frame == self.shown {
            return Ok(());
        }
        let mut out = Vec::new();
        queue!(out, BeginSynchronizedUpdate, Hide)?;
        if frame.title != self.shown.title {
            queue!(out, SetTitle(printable(&frame.title)))?;
        }
        for (index, row) in frame.rows.iter().enumerate() {
            if is_resized || self.shown.rows.get(index) != Some(row) {
                queue!(out, MoveTo(0, index as u16))?;
                write_row(&mut out, row)?;
            }
        }
        if let Some((row, column)) = frame.cursor {
            queue!(out, MoveTo(column as u16, row as u16), Show)?;
        }
        queue!(out, EndSynchronizedUpdate)?;
        self.shown = frame;
        let mut stdout = io::stdout().lock();
        stdout.write_all(&out)?;
        stdout.flush()
    }

    pub(crate) fn ring(&self) {
        let _ = execute!(io::stdout(), Print('\x07'));
    }

    /// Returns once the next key is sure to go to the caller.
    pub(crate) async fn leave(mut self) {
        self.inputs.stop().await;
    }
}

impl Drop for Fullscreen {
    fn drop(&mut self) {
        give_back(self.was_raw);
    }
}

impl Size {
    pub(crate) fn now() -> Self {
        // A pseudo-terminal that nobody has sized reports zeros.
        let known = terminal::window_size().ok().filter(|size| size.columns > 0 && size.rows > 0);
        let (columns, rows) = known.map_or((80, 24), |size| (size.columns, size.rows));
        Self { width: columns.into(), height: rows.into() }
    }
}

impl Frame {
    /// Adds a row, cut to the width.
    pub(crate) fn line(&mut self, paragraph: Paragraph, width: usize) {
        self.rows.extend(paragraph.clipped().rows(width));
    }

    /// Adds a row with the cursor in it.
    pub(crate) fn field(&mut self, label: &str, field: &Field, width: usize) {
        let (paragraph, column) = field.lay_out(label, width);
        self.cursor = Some((self.rows.len(), column));
        self.line(paragraph, width);
    }
}

/// Whether there is a user to show a view to.
pub(crate) fn is_possible() -> bool {
    io::stdin().is_terminal() && io::stdout().is_terminal()
}

/// In place of the row that the cursor is at the start of.
pub(crate) fn write_row(out: &mut Vec<u8>, row: &Row) -> io::Result<()> {
    queue!(out, Clear(ClearType::CurrentLine))?;
    for span in row.spans().iter().filter(|span| !span.content.is_empty()) {
        queue!(out, PrintStyledContent(resolved(span.style).apply(&span.content)))?;
    }
    Ok(())
}

/// Printable, and cut or padded to exactly this width.
pub(crate) fn cell(text: &str, width: usize) -> String {
    let mut text: String =
        Paragraph::new(text, PLAIN).clipped().rows(width).iter().map(Row::to_string).collect();
    text.extend(std::iter::repeat_n(' ', width.saturating_sub(text.width())));
    text
}

/// As many of the hints as fit, which therefore come in the order of their use.
pub(crate) fn hints(hints: &[&str], width: usize) -> Paragraph {
    let gap = if width < 60 { "  " } else { "   " };
    let joined = (1..=hints.len()).rev().map(|count| hints[..count].join(gap));
    Paragraph::new(joined.into_iter().find(|line| line.width() <= width).unwrap_or_default(), FAINT)
}

/// The first row to show of a list, so that `selected` is in view and as little as possible moves.
pub(crate) fn scrolled(top: usize, selected: usize, rows: usize, height: usize) -> usize {
    top.min(selected).max((selected + 1).saturating_sub(height)).min(rows.saturating_sub(height))
}

/// Errors are ignored: they mean that there is no terminal left to restore.
fn give_back(stays_raw: bool) {
    if IS_TAKEN.swap(false, Ordering::SeqCst) {
        let _ = execute!(
            io::stdout(),
            EnableLineWrap,
            LeaveAlternateScreen,
            Show,
            Print(RESTORE_TITLE)
        );
        if !stays_raw {
            let _ = execute!(io::stdout(), DisableBracketedPaste);
            let _ = terminal::disable_raw_mode();
        }
    }
}

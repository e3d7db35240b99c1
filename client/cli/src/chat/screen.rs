//! The terminal: finished rows that scroll away, above live rows that are drawn in place.
//!
//! ratatui's inline viewport has a fixed height and asks the terminal where its cursor is. The
//! live rows here grow and shrink, so they are placed by relative movement alone.

use std::io::{self, Write};

use crossterm::cursor::{Hide, MoveToColumn, MoveUp, Show};
use crossterm::event::{DisableBracketedPaste, EnableBracketedPaste};
use crossterm::style::{Print, PrintStyledContent};
use crossterm::terminal::{
    self, BeginSynchronizedUpdate, Clear, ClearType, DisableLineWrap, EnableLineWrap,
    EndSynchronizedUpdate,
};
use crossterm::{execute, queue};
use ratatui::backend::IntoCrossterm;

use super::composer::Laid;
use crate::text::{Paragraph, Row};

/// Holds the terminal in raw mode until it is dropped, or the program panics.
pub(super) struct Screen {
    size: Size,
    live: Laid,
    shows_cursor: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Size {
    pub width: usize,
    pub height: usize,
}

pub(super) struct Frame {
    /// Printed once, above the live rows.
    pub finished: Vec<Paragraph>,
    /// No taller than the terminal.
    pub live: Laid,
    pub shows_cursor: bool,
}

impl Screen {
    pub(super) fn enter() -> io::Result<Self> {
        let report_panic = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            restore();
            report_panic(panic);
        }));
        let screen = Self { size: Size::now(), live: Laid::default(), shows_cursor: true };
        take_over()?;
        Ok(screen)
    }

    /// Takes the live rows away, and leaves the terminal to `guest` until that is done.
    pub(super) async fn lend<T>(&mut self, guest: impl Future<Output = T>) -> io::Result<T> {
        self.draw(|_| Frame { finished: Vec::new(), live: Laid::default(), shows_cursor: true })?;
        restore();
        let result = guest.await;
        take_over()?;
        Ok(result)
    }

    /// Writes nothing if nothing has changed.
    pub(super) fn draw(&mut self, frame: impl FnOnce(Size) -> Frame) -> io::Result<()> {
        let size = Size::now();
        let Frame { finished, live, shows_cursor } = frame(size);
        let in_place = finished.is_empty() && size == self.size;
        if in_place && live == self.live && shows_cursor == self.shows_cursor {
            return Ok(());
        }
        let mut out = Vec::new();
        queue!(out, BeginSynchronizedUpdate, Hide)?;
        move_up(&mut out, self.rows_above_cursor(size.width))?;
        for row in finished.iter().flat_map(|paragraph| paragraph.rows(size.width)) {
            write_row(&mut out, &row)?;
            queue!(out, Print("\r\n"))?;
        }
        // A terminal that finds a character wider than we do must not add a row behind our back.
        queue!(out, DisableLineWrap)?;
        let (last, others) = live.rows.split_last().unzip();
        for (index, row) in others.unwrap_or_default().iter().enumerate() {
            if !in_place || self.live.rows.get(index) != Some(row) {
                write_row(&mut out, row)?;
            }
            queue!(out, Print("\r\n"))?;
        }
        queue!(out, Clear(ClearType::FromCursorDown))?;
        last.map_or(Ok(()), |row| write_row(&mut out, row))?;
        move_up(&mut out, live.rows.len().saturating_sub(live.cursor_row + 1))?;
        queue!(out, MoveToColumn(clamp(live.cursor_column)), EnableLineWrap)?;
        if shows_cursor {
            queue!(out, Show)?;
        }
        queue!(out, EndSynchronizedUpdate)?;
        (self.size, self.live, self.shows_cursor) = (size, live, shows_cursor);
        let mut stdout = io::stdout().lock();
        stdout.write_all(&out)?;
        stdout.flush()
    }

    /// Prints the last paragraphs and takes the live rows away.
    pub(super) fn leave(mut self, finished: Vec<Paragraph>) -> io::Result<()> {
        let live = Laid { rows: vec![Row::default(); 2], cursor_row: 1, cursor_column: 0 };
        self.draw(|_| Frame { finished, live, shows_cursor: true })
    }

    /// Terminals wrap their contents again when they get narrower, our live rows included.
    fn rows_above_cursor(&self, width: usize) -> usize {
        let above = self.live.rows.iter().take(self.live.cursor_row);
        let wrapped: usize = above.map(|row| row.width().div_ceil(width).max(1)).sum();
        wrapped + self.live.cursor_column / width
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        restore();
    }
}

impl Size {
    fn now() -> Self {
        // A pseudo-terminal that nobody has sized reports zeros.
        let known = terminal::window_size().ok().filter(|size| size.columns > 0 && size.rows > 0);
        let (columns, rows) = known.map_or((80, 24), |size| (size.columns, size.rows));
        Self { width: columns.into(), height: rows.into() }
    }
}

fn take_over() -> io::Result<()> {
    terminal::enable_raw_mode()?;
    execute!(io::stdout(), EnableBracketedPaste)
}

/// Errors are ignored: they mean that there is no terminal left to restore.
fn restore() {
    let _ = execute!(io::stdout(), DisableBracketedPaste, EnableLineWrap, Show);
    let _ = terminal::disable_raw_mode();
}

fn write_row(out: &mut Vec<u8>, row: &Row) -> io::Result<()> {
    queue!(out, Clear(ClearType::CurrentLine))?;
    for span in row.spans().iter().filter(|span| !span.content.is_empty()) {
        queue!(out, PrintStyledContent(span.style.into_crossterm().apply(&span.content)))?;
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

//! Standard output and standard error, for everything but the chat.

use std::fmt::Display;
use std::io::{self, ErrorKind, IsTerminal, Write};

use serde::Serialize;

use crate::error::{Error, Result};
use crate::text::{Paragraph, is_control, printable};

/// Prints `text` and a line end, with control characters spelled out.
pub(crate) fn line(text: impl Display) -> Result<()> {
    verbatim(&printable_lines(&text.to_string()))
}

/// As [`line`] on a terminal. A pipe or a file gets it byte for byte, with a line end if it has none.
pub(crate) fn document(text: &str) -> Result<()> {
    if io::stdout().is_terminal() {
        return line(text);
    }
    verbatim(&format!("{text}{}", if text.ends_with('\n') { "" } else { "\n" }))
}

/// Prints each on one line, in colour on a terminal.
pub(crate) fn paragraphs(paragraphs: &[Paragraph]) -> Result<()> {
    let has_colour = io::stdout().is_terminal() && !crate::variables::is_set("NO_COLOR");
    let render = if has_colour { Paragraph::styled } else { Paragraph::plain };
    verbatim(&paragraphs.iter().map(|paragraph| render(paragraph) + "\n").collect::<String>())
}

pub(crate) fn json(value: &impl Serialize) -> Result<()> {
    verbatim(&json_line(value)?)
}

/// One line of JSON, escaping also what JSON allows raw but a terminal would act on.
pub(crate) fn json_line(value: &impl Serialize) -> Result<String> {
    let raw = serde_json::to_string(value).map_err(io::Error::from);
    Ok(safe_json_line(&raw.map_err(Error::io("write JSON"))?))
}

/// Likewise, for JSON that is on one line already.
pub(crate) fn safe_json_line(raw: &str) -> String {
    let mut escaped = String::new();
    for character in raw.chars() {
        if is_control(character) {
            escaped.push_str(&format!("\\u{:04x}", u32::from(character)));
        } else {
            escaped.push(character);
        }
    }
    escaped + "\n"
}

/// Only for text that is known to be safe, or that does not go to a terminal.
pub(crate) fn verbatim(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()).map_err(|error| {
        match error.kind() {
            ErrorKind::BrokenPipe => Error::OutputClosed,
            _ => Error::io("write to standard output")(error),
        }
    })
}

/// Tells the user something on standard error.
pub(crate) fn note(text: impl Display) {
    // With standard error closed there is nobody left to tell.
    let _ = io::stderr().write_all(printable_lines(&format!("claudectl: {text}")).as_bytes());
}

fn printable_lines(text: &str) -> String {
    text.lines().map(|line| printable(line) + "\n").collect()
}

//! The Monitor tool: a background command whose lines reach the model as they come.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::sync::watch;

use super::{Bash, checked_command};
use crate::arguments::Arguments;
use crate::{Call, ToolContext, ToolError};

const DEFAULT_TIMEOUT_MS: u64 = 300_000;
const MAX_TIMEOUT_MS: u64 = 3_600_000;
const LINE_BYTES: usize = 500;
const BATCH_LINES: usize = 40;

/// The lines that the model has not had yet. Past a batch, only the latest stay.
#[derive(Clone, Default)]
pub struct Lines(watch::Sender<Unread>);

#[derive(Default)]
struct Unread {
    batch: Batch,
    /// The start of the line that is being printed.
    partial: Vec<u8>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Batch {
    pub lines: VecDeque<String>,
    /// How many came before them.
    pub left_out: usize,
}

pub(crate) fn prepare(
    arguments: &Arguments,
    context: ToolContext,
) -> Result<Box<dyn Call>, ToolError> {
    let ms = monitor_timeout_ms(arguments.number("timeout_ms", 1)?);
    Ok(Box::new(Bash {
        command: checked_command(arguments)?,
        description: arguments.optional_string("description")?.map(str::to_owned),
        timeout: (!arguments.flag("persistent", false)?).then_some(Duration::from_millis(ms)),
        in_background: true,
        lines: Some(Lines::default()),
        unrestrained: arguments.flag("dangerouslyDisableSandbox", false)?,
        held: None,
        context,
    }))
}

impl Lines {
    /// Returns once there is a whole line.
    pub async fn any(&self) {
        let _ = self.0.subscribe().wait_for(|unread| !unread.batch.lines.is_empty()).await;
    }

    pub fn take(&self) -> Batch {
        let mut batch = Batch::default();
        self.0.send_modify(|unread| batch = std::mem::take(&mut unread.batch));
        batch
    }

    pub(super) fn push(&self, bytes: &[u8]) {
        self.0.send_modify(|Unread { batch, partial }| {
            for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
                // The extra bytes show that it was cut, and complete a character.
                partial.extend(piece.iter().take((LINE_BYTES + 4).saturating_sub(partial.len())));
                if piece.ends_with(b"\n") {
                    batch.push(String::from_utf8_lossy(&std::mem::take(partial)).trim_end());
                }
            }
        });
    }
}

impl Batch {
    fn push(&mut self, line: &str) {
        let shown = &line[..line.floor_char_boundary(LINE_BYTES)];
        if !shown.is_empty() {
            self.lines.push_back(format!("{shown}{}", if shown == line { "" } else { "[…]" }));
        }
        if self.lines.len() > BATCH_LINES {
            self.lines.pop_front();
            self.left_out += 1;
        }
    }
}

/// For a monitor that is not persistent.
pub fn monitor_timeout_ms(asked: Option<u64>) -> u64 {
    asked.unwrap_or(DEFAULT_TIMEOUT_MS).min(MAX_TIMEOUT_MS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_whole_and_bounded_however_the_bytes_come() {
        let text = format!("{}é\r\n\n{}\nunfinished", "x\n".repeat(100), "🦀".repeat(500));
        for size in [1, 3, 4096] {
            let lines = Lines::default();
            text.as_bytes().chunks(size).for_each(|chunk| lines.push(chunk));
            let Batch { lines: taken, left_out } = lines.take();
            assert_eq!((taken.len(), left_out, &*taken[38]), (40, 62, "é"));
            assert_eq!(taken[39], "🦀".repeat(125) + "[…]");
            assert_eq!(lines.take(), Batch::default());
        }
    }
}

//! Asking the user before something that is hard to take back.

use std::io::{self, IsTerminal, Write};

use crate::error::{Error, Result};
use crate::text::printable;

/// Only a clear yes counts. `None` if there is no terminal to ask on.
pub(crate) fn ask(question: &str) -> Result<Option<bool>> {
    if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
        return Ok(None);
    }
    write!(io::stderr(), "{} [y/N] ", printable(question)).map_err(Error::io("ask"))?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).map_err(Error::io("read the answer"))?;
    Ok(Some(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")))
}

/// For commands that take `--yes`.
pub(crate) fn require(question: &str) -> Result<()> {
    match ask(question)? {
        Some(true) => Ok(()),
        Some(false) => Err(Error::Declined),
        None => Err(Error::usage("there is no terminal to ask on; add --yes to go ahead")),
    }
}

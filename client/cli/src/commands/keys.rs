//! `claudectl keys`: the chat's keys as they are bound.

use std::path::PathBuf;

use crate::chat::keymap::Keymap;
use crate::error::{Error, Result};
use crate::output;
use crate::text::table;

pub(super) fn run(file: Option<PathBuf>, json: bool) -> Result<()> {
    if let Some(file) = &file {
        file.metadata().map_err(Error::file(file))?;
    }
    let keymap = file.or_else(Keymap::path).map(|path| Keymap::read(&path)).unwrap_or_default();
    if json {
        output::json(
            &serde_json::json!({ "bindings": keymap.listed(), "problems": keymap.problems }),
        )?;
    } else {
        let cells = keymap.listed().into_iter().map(|bound| {
            [
                bound.context,
                bound.keys,
                bound.action.unwrap_or_else(|| "(unbound)".into()),
                bound.description.into(),
            ]
        });
        output::line(table::render(
            ["CONTEXT", "KEYS", "ACTION", "EFFECT"],
            cells,
            table::terminal_width(),
        ))?;
        keymap.problems.iter().for_each(output::note);
    }
    if keymap.problems.is_empty() { Ok(()) } else { Err(Error::Problems(keymap.problems.len())) }
}

//! Letting the user change a plan or a note in their own editor.

use std::fs::{self, File};
use std::path::Path;
use std::process::Stdio;

use tokio::process::Command;

use crate::error::{Error, Result};

/// The caller must have given up the terminal, and must not read from it meanwhile.
pub(crate) async fn edit(what: &str, text: &str) -> Result<String> {
    let file = tempfile::Builder::new().prefix(&format!("{what}-")).suffix(".md").tempfile();
    let path = file.map_err(Error::io("make a file for the editor"))?.into_temp_path();
    fs::write(&path, format!("{}\n", text.trim_end())).map_err(Error::file(&path))?;
    edit_file(what, &path).await?;
    // The file is about to go, so a byte that is not UTF-8 must not cost the whole text.
    let saved = fs::read(&path).map_err(Error::file(&path))?;
    Ok(encoding_rs::UTF_8.decode(&saved).0.into_owned())
}

pub(crate) async fn edit_file(what: &str, path: &Path) -> Result<()> {
    let named = |name| std::env::var(name).ok().filter(|editor| !editor.trim().is_empty());
    let editor = named("VISUAL").or_else(|| named("EDITOR")).unwrap_or_else(|| "vi".to_owned());
    // Standard input may be the pipe that brought the first prompt. A script needs no terminal.
    let keyboard = File::open("/dev/tty").map_or_else(|_| Stdio::inherit(), Stdio::from);
    // The variable may hold arguments, as in `code --wait`.
    let mut command = Command::new("/bin/sh");
    command.arg("-c").arg(format!("{editor} \"$1\"")).arg("sh").arg(path).stdin(keyboard);
    let status = command.status().await.map_err(Error::io("start the editor"))?;
    if !status.success() {
        let cause = format!("{status}; the {what} is as it was. VISUAL or EDITOR names the editor");
        return Err(Error::Program { command: editor, cause });
    }
    Ok(())
}

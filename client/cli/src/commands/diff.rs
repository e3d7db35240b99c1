//! `claudectl diff`: for reading on a terminal, and otherwise a patch.

use std::fmt::Write;
use std::io::IsTerminal;
use std::path::Path;

use clauded_proto::{ApiClient, DiffParams, FileDiff, ToolDetail};

use crate::error::{Error, Result};
use crate::transcript::changed_file;
use crate::{output, sessions};

pub(super) async fn run(id: &str, after_seq: u64, json: bool) -> Result<()> {
    let (connection, session) = sessions::reach(id).await?;
    let mut params = DiffParams { session_id: session.session_id, after_seq, cursor: None };
    let (mut is_empty, mut left_out, mut listed) = (true, 0, Vec::new());
    loop {
        let page = connection.session_diff(params.clone()).await?;
        is_empty &= page.files.is_empty();
        for file in &page.files {
            if json {
                listed.push(file.clone());
            } else if std::io::stdout().is_terminal() {
                output::paragraphs(&changed_file(file, &session.cwd))?;
            } else {
                left_out += usize::from(!print_patch(file, &page.root)?);
            }
        }
        params.cursor = page.next_cursor;
        if params.cursor.is_none() {
            break;
        }
    }
    if json {
        return output::json(&listed);
    }
    if is_empty {
        output::note("no file that the session edited differs from how it was before");
    }
    if left_out > 0 { Err(Error::PartialPatch(left_out)) } else { Ok(()) }
}

/// Returns whether the file could be put in the patch.
fn print_patch(file: &FileDiff, root: &Path) -> Result<bool> {
    let path = file.path.display();
    match patch(file, root) {
        Ok(patch) => {
            file.conflict.iter().for_each(|cause| output::note(format!("{path}: {cause}")));
            output::verbatim(&patch).map(|()| true)
        }
        Err(cause) => {
            output::note(format!("left out {path}: {cause}"));
            Ok(false)
        }
    }
}

fn patch(file: &FileDiff, root: &Path) -> std::result::Result<String, String> {
    let Some(ToolDetail::Diff { created, hunks, truncated, .. }) = &file.diff else {
        return Err(file.conflict.clone().unwrap_or_else(|| "it can't be read".to_owned()));
    };
    let path = file.path.strip_prefix(root);
    let path = path.map_err(|_| format!("it is outside {}", root.display()))?.to_string_lossy();
    if *truncated || !file.exact {
        return Err(if file.exact { "its diff is too long" } else { "it is not UTF-8" }.to_owned());
    }
    let [old, new] = ["a", "b"].map(|side| quoted(&format!("{side}/{path}")));
    let (mode, from, to) = match (created, file.deleted) {
        (true, _) => ("new file mode 100644\n", "/dev/null", new.as_str()),
        (_, true) => ("deleted file mode 100644\n", old.as_str(), "/dev/null"),
        _ => ("", old.as_str(), new.as_str()),
    };
    // An empty file comes and goes by its header alone.
    let body =
        if hunks.is_empty() { String::new() } else { format!("--- {from}\n+++ {to}\n{hunks}") };
    Ok(format!("diff --git {old} {new}\n{mode}{body}"))
}

/// As a C string, if git could otherwise misread the name.
fn quoted(name: &str) -> String {
    let is_special = |character: char| character.is_ascii_control() || "\"\\".contains(character);
    if !name.contains(is_special) && !name.contains(' ') {
        return name.to_owned();
    }
    let mut quoted = String::from('"');
    for character in name.chars() {
        if is_special(character) {
            let _ = write!(quoted, "\\{:03o}", u32::from(character));
        } else {
            quoted.push(character);
        }
    }
    quoted + "\""
}

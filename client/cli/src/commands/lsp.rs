//! `claudectl lsp`: the language servers of a session, and the processes that run.

use clauded_proto::{ApiClient, LspProcess, LspServer, LspStopParams};

use super::explain::subject;
use crate::args::{LspCommand, LspFlags};
use crate::error::{Error, Result};
use crate::text::Paragraph;
use crate::text::table;
use crate::text::theme::BAD;
use crate::text::units::{count, directory, wire_name};
use crate::transcript::last_lines;
use crate::{daemon, output};

const STDERR_LINES: usize = 10;

pub(super) async fn run(flags: LspFlags) -> Result<()> {
    let connection = daemon::connect().await?;
    if let Some(LspCommand::Stop { name }) = flags.command {
        if flags.subject.session.is_some() {
            return Err(Error::usage("sessions share the servers, so `stop` takes no --session"));
        }
        let done = connection.lsp_stop(LspStopParams { name }).await?;
        return match flags.json {
            true => output::json(&done),
            false => output::line(format!("Stopped {}.", count(done.stopped, "language server"))),
        };
    }
    let found = connection.lsp_list(subject(&connection, &flags.subject).await?).await?;
    if flags.json {
        return output::json(&found);
    }
    found.problems.iter().for_each(output::note);
    let width = table::terminal_width();
    if found.servers.is_empty() {
        output::note("no language server is set up here; add one to config.toml, or a plugin");
    } else {
        let row = |it: &LspServer| [it.name.clone(), it.extensions.join(" "), it.command.clone()];
        let rows = found.servers.iter().map(row);
        output::line(table::render(["SERVER", "FILES", "COMMAND"], rows, width))?;
    }
    if !found.processes.is_empty() {
        let row = |it: &LspProcess| {
            [it.name.clone(), wire_name(it.state), it.open_files.to_string(), directory(&it.root)]
        };
        let (headings, rows) =
            (["PROCESS", "STATE", "OPEN", "DIRECTORY"], found.processes.iter().map(row));
        output::line(format!("\n{}", table::render(headings, rows, width)))?;
    }
    for LspProcess { name, error, stderr, .. } in &found.processes {
        if let Some(error) = error {
            let heading =
                vec![Paragraph::default(), Paragraph::new(format!("{name}: {error}"), BAD)];
            output::paragraphs(&[heading, last_lines(stderr, STDERR_LINES)].concat())?;
        }
    }
    Ok(())
}

//! `claudectl completions` and `claudectl man`, both made from the command line's own definition.

use std::path::Path;

use clap::{Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;

use crate::args::Args;
use crate::error::{Error, Result};
use crate::output;

/// In roff, after the parts that come from the definition.
const CLOSING: &str = r".SH EXIT STATUS
.TP
0
Done.
.TP
1
The turn or the command failed.
.TP
2
The command line is wrong.
.TP
3, 4
For \fBcheck\fR: the call would ask, or be denied.
.TP
130, 143
Interrupted by SIGINT, SIGTERM.
.SH ENVIRONMENT
.TP
\fBCLAUDED_HOME\fR
Where the daemon keeps its state. The default is ~/.clauded.
.TP
\fBANTHROPIC_API_KEY\fR, \fBANTHROPIC_BASE_URL\fR
The provider's key and address, for the sessions that this process prompts.
.TP
\fBNO_COLOR\fR
Switches colours off.
";

pub(super) fn completions(shell: Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Args::command(), "claudectl", &mut script);
    output::verbatim(&String::from_utf8_lossy(&script))
}

/// With a directory, it writes a page for each command there. Without, it prints the main one.
pub(super) fn man(directory: Option<&Path>) -> Result<()> {
    let mut command = Args::command().disable_help_subcommand(true);
    command.build();
    match directory {
        Some(directory) => write_pages(&command, CLOSING, directory),
        None => output::verbatim(&(roff(&Man::new(command))? + CLOSING)),
    }
}

fn write_pages(command: &Command, closing: &str, directory: &Path) -> Result<()> {
    let page = Man::new(command.clone());
    let (path, text) = (directory.join(page.get_filename()), roff(&page)? + closing);
    let written = std::fs::create_dir_all(directory).and_then(|()| std::fs::write(&path, text));
    written.map_err(Error::file(&path))?;
    let mut shown = command.get_subcommands().filter(|it| !it.is_hide_set());
    shown.try_for_each(|subcommand| write_pages(subcommand, "", directory))
}

/// Outside a UTF-8 locale, `man` drops an ellipsis with a warning.
fn roff(page: &Man) -> Result<String> {
    let mut text = Vec::new();
    page.render(&mut text).map_err(Error::io("make the manual page"))?;
    Ok(String::from_utf8_lossy(&text).replace('…', r"\&..."))
}

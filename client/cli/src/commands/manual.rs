//! `claudectl completions` and `claudectl man`, both made from the command line's own definition.

use std::path::Path;

use clap::CommandFactory;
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
    let mut page = Vec::new();
    Man::new(Args::command()).render(&mut page).map_err(Error::io("make the manual page"))?;
    let page = String::from_utf8_lossy(&page) + CLOSING;
    let Some(directory) = directory else { return output::verbatim(&page) };
    let write = || {
        std::fs::create_dir_all(directory)?;
        clap_mangen::generate_to(Args::command(), directory)?;
        std::fs::write(directory.join("claudectl.1"), &*page)
    };
    write().map_err(Error::file(directory))
}

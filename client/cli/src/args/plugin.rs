//! `claudectl plugin` and its flags.

use clap::Subcommand;

use super::SubjectFlags;

#[derive(Subcommand)]
pub(crate) enum PluginCommand {
    /// Show what a plugin would run, and install it once you agree
    #[command(visible_alias = "install")]
    Add {
        /// A folder, a git URL, OWNER/REPO on GitHub, a marketplace file, a zip file's URL, or
        /// NAME@MARKETPLACE
        source: String,
        /// Which of a marketplace's plugins
        name: Option<String>,
        /// The branch, tag or commit to take, and for updates to follow
        #[arg(long = "ref", value_name = "REF")]
        reference: Option<String>,
        /// Don't ask
        #[arg(long, short)]
        yes: bool,
    },
    /// List the plugins
    #[command(visible_alias = "list")]
    Ls {
        /// Show all that this one holds and runs
        name: Option<String>,
        /// Print a JSON object
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        subject: Box<SubjectFlags>,
    },
    /// Fetch a plugin anew, or all that you added, and show what changes
    Update {
        name: Option<String>,
        /// Follow this branch, tag or commit from now on
        #[arg(long = "ref", value_name = "REF", requires = "name")]
        reference: Option<String>,
        /// Don't ask
        #[arg(long, short)]
        yes: bool,
    },
    /// Switch a plugin on
    Enable { name: String },
    /// Switch a plugin off, and keep it
    Disable { name: String },
    /// Remove a plugin that you added
    #[command(visible_alias = "uninstall")]
    Rm {
        name: String,
        /// Also delete what it has stored
        #[arg(long)]
        delete_data: bool,
    },
}

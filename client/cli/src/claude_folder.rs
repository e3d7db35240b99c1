//! Where the user's `.claude` folder is on this machine.

use std::path::PathBuf;

/// Names a folder in its place.
pub(crate) const VARIABLE: &str = "CLAUDE_CONFIG_DIR";

/// `None` without a home directory.
pub(crate) fn path() -> Option<PathBuf> {
    let named = std::env::var_os(VARIABLE).filter(|folder| !folder.is_empty());
    named.map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".claude")))
}

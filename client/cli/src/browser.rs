//! Opening an address in the user's browser.

use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use clauded_proto::Home;

use crate::error::{Error, Result};
use crate::variables::is_set;

const LOGIN_PAGE: &str = "login.html";

/// The caller has put the address on the screen, should there be no browser.
pub(crate) fn open(address: &OsStr) {
    let usual = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
    let mut browser = Command::new(std::env::var_os("BROWSER").unwrap_or(usual.into()));
    // In a group of its own, it outlives the terminal.
    browser.process_group(0);
    let _ = browser
        .arg(address)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn();
}

pub(crate) fn has_display() -> bool {
    cfg!(target_os = "macos") || ["DISPLAY", "WAYLAND_DISPLAY", "BROWSER"].into_iter().any(is_set)
}

/// For an address that holds a secret. Any user can read a program's arguments, so the browser
/// gets a private page that leads there.
pub(crate) fn open_privately(address: &str) -> Result<()> {
    let home = Home::from_env()?;
    let address = address.replace('&', "&amp;").replace('"', "&quot;");
    let write = || -> std::io::Result<PathBuf> {
        let (mut page, path) =
            (tempfile::NamedTempFile::new_in(home.root())?, home.root().join(LOGIN_PAGE));
        writeln!(
            page,
            r#"<!doctype html><meta charset="utf-8"><title>clauded</title>
<meta http-equiv="refresh" content="0; url={address}"><a href="{address}">Open the console</a>"#
        )?;
        page.persist(&path)?;
        Ok(path)
    };
    open(write().map_err(Error::file(home.root()))?.as_os_str());
    Ok(())
}

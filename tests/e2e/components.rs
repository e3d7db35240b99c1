//! The real programs that `tests/run` installs from npm and PyPI.

use std::path::{Path, PathBuf};

use crate::sandbox::leave_out;
use crate::support::World;

/// Also puts Node on the world's `PATH`. `None` means that the test is left out.
pub(crate) fn npm_program(world: &mut World, name: &str) -> Option<PathBuf> {
    let (node, program) = node(&format!("target/npm/node_modules/.bin/{name}"))?;
    let node = node.parent()?;
    world.env.entry("PATH".into()).and_modify(|path| *path += &format!(":{}", node.display()));
    Some(program)
}

/// Node, and where this path in the repository leads.
pub(crate) fn node(installed: &str) -> Option<(PathBuf, PathBuf)> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let node =
        std::env::split_paths(&path).map(|folder| folder.join("node")).find(|it| it.is_file());
    let found = Path::new(env!("CARGO_MANIFEST_DIR")).join(installed);
    node.filter(|_| found.exists()).map(|node| (node, found)).or_else(|| {
        leave_out(&format!("{installed} is not installed; tests/run installs it"));
        None
    })
}

/// A Python that has the Agent SDK.
pub(crate) fn python_sdk() -> Option<PathBuf> {
    python_in("target/sdk-python", "the Python Agent SDK")
}

/// A Python that has the official `anthropic` package.
pub(crate) fn anthropic_sdk() -> Option<PathBuf> {
    python_in("target/sdk-anthropic", "the anthropic package")
}

fn python_in(folder: &str, what: &str) -> Option<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
    folder.join("installed").exists().then(|| folder.join("bin/python")).or_else(|| {
        leave_out(&format!("{what} is not installed; tests/run installs it"));
        None
    })
}

//! The real programs that `tests/run` installs from npm and PyPI.

use std::io::Write;
use std::path::{Path, PathBuf};

use crate::support::World;

/// Says that a test can't run on this system, which CI does not accept.
pub(crate) fn leave_out(reason: &str) {
    assert_ne!(std::env::var("CI").as_deref(), Ok("true"), "{reason}");
    // The test harness would swallow `eprintln!`.
    let test = std::thread::current();
    let line = format!("Left out {}: {reason}\n", test.name().unwrap());
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}

/// Also puts Node on the world's `PATH`. `None` means that the test is left out.
pub(crate) fn npm_program(world: &mut World, name: &str) -> Option<PathBuf> {
    let (node, program) = node(&format!("target/npm/node_modules/.bin/{name}"))?;
    let node = node.parent()?;
    world.env.entry("PATH".into()).and_modify(|path| *path += &format!(":{}", node.display()));
    Some(program)
}

/// Node, and where this path in the repository leads.
pub(crate) fn node(installed: &str) -> Option<(PathBuf, PathBuf)> {
    let node = on_path("node")?;
    let found = Path::new(env!("CARGO_MANIFEST_DIR")).join(installed);
    found.exists().then_some((node, found)).or_else(|| {
        leave_out(&format!("{installed} is not installed; tests/run installs it"));
        None
    })
}

pub(crate) fn on_path(program: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut places = std::env::split_paths(&path).map(|folder| folder.join(program));
    places.find(|it| it.is_file()).or_else(|| {
        leave_out(&format!("{program} is not on the PATH; tests/run installs it"));
        None
    })
}

/// A Python that has the Agent SDK.
pub(crate) fn python_sdk() -> Option<PathBuf> {
    python("target/sdk-python", "the Python Agent SDK")
}

/// A Python that has the official `anthropic` package.
pub(crate) fn anthropic_sdk() -> Option<PathBuf> {
    python("target/sdk-anthropic", "the anthropic package")
}

/// A Python that can run `examples/`.
pub(crate) fn python_example() -> Option<PathBuf> {
    python("target/example-python", "what the Python example needs")
}

fn python(folder: &str, what: &str) -> Option<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
    folder.join("installed").exists().then(|| folder.join("bin/python")).or_else(|| {
        leave_out(&format!("{what} is not installed; tests/run installs it"));
        None
    })
}

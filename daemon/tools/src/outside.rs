//! Keeps an untrusted project from supplying the code that the user's own hooks and servers run,
//! as it could to `npx x` through `node_modules` or to `python -m x` through `x.py`.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use clauded_proto::Env;

use crate::process::{DEFAULT_PATH, programs_on_path};

const SCRIPT: &str = include_str!("../config/launcher.sh");
/// Each takes code, or the address to get it from, from the working directory.
const LAUNCHERS: &str =
    "bun bunx deno npm npx pdm pipenv pipx pnpm pnpx poetry python python3 uv uvx yarn";
const STAND_INS: &str = "launchers";

/// A directory that no project and no file tool can write to. It may not exist yet.
pub fn directory(daemon_home: &Path) -> PathBuf {
    daemon_home.join("outside")
}

/// Puts a stand-in before each launcher on the `PATH`, which runs it in [`directory`].
pub fn divert_launchers(daemon_home: &Path, env: &mut Env) -> io::Result<()> {
    let (stand_ins, mut path) = (daemon_home.join(STAND_INS), String::new());
    let script = stand_ins.join("launcher.sh");
    if !fs::read(&script).is_ok_and(|known| known == SCRIPT.as_bytes()) {
        fs::create_dir_all(&stand_ins)?;
        let mut file = tempfile::NamedTempFile::new_in(&stand_ins)?;
        file.write_all(SCRIPT.as_bytes())?;
        file.as_file().set_permissions(Permissions::from_mode(0o700))?;
        file.into_temp_path().persist(&script)?;
    }
    fs::create_dir_all(directory(daemon_home))?;
    // Each has a folder of its own, so that `command -v` finds none that is not installed.
    for name in LAUNCHERS.split(' ').filter(|name| programs_on_path(name, env).next().is_some()) {
        let folder = stand_ins.join(name);
        if !folder.join(name).exists() {
            fs::create_dir_all(&folder)?;
            match symlink("../launcher.sh", folder.join(name)) {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
                _ => {}
            }
        }
        path += &format!("{}:", folder.display());
    }
    path += env.get("PATH").map_or(DEFAULT_PATH, String::as_str);
    env.insert("PATH".into(), path);
    Ok(())
}

/// For a `PATH` that a hook hands on to the session's commands.
pub fn without_stand_ins(daemon_home: &Path, path: &str) -> String {
    let stand_ins = daemon_home.join(STAND_INS);
    let entries = path.split(':').filter(|entry| !Path::new(entry).starts_with(&stand_ins));
    entries.collect::<Vec<_>>().join(":")
}

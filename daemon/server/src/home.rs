//! Takes sole charge of `$CLAUDED_HOME`.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use clauded_proto::Home;
use clauded_settings::{CONFIG_TEMPLATE, read_text, write_private};
use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::Errno;
use serde::de::DeserializeOwned;

use crate::DaemonError;

/// Creates the home if need be, and resolves its links, since tools are kept out of it by path.
pub(crate) fn prepare() -> Result<Home, DaemonError> {
    let root = Home::from_env()?.root().to_owned();
    let prepare = || {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&root)?;
        fs::set_permissions(&root, Permissions::from_mode(0o700))?;
        root.canonicalize()
    };
    prepare().map(Home::new).map_err(DaemonError::file(&root))
}

/// Holds until the file is closed. It is an `fcntl` lock, since a forked child would keep a `flock`.
pub(crate) fn lock(home: &Home) -> Result<File, DaemonError> {
    let path = home.lock();
    let file = File::options().append(true).create(true).mode(0o600).open(&path);
    let file = file.map_err(DaemonError::file(&path))?;
    match fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive) {
        Ok(()) => Ok(file),
        Err(Errno::AGAIN | Errno::ACCESS) => {
            Err(DaemonError::AlreadyRunning { home: home.root().into() })
        }
        Err(error) => Err(DaemonError::file(&path)(error)),
    }
}

/// The same at every start, so that clients can reconnect. Removing the file makes a new one.
pub(crate) fn token(home: &Home) -> Result<String, DaemonError> {
    let saved = fs::read_to_string(home.token()).unwrap_or_default();
    if !saved.trim().is_empty() {
        return Ok(saved.trim().to_owned());
    }
    let token = new_token();
    write_private(&home.token(), &token)?;
    Ok(token)
}

pub(crate) fn new_token() -> String {
    format!("{}{}", uuid::Uuid::new_v4().simple(), uuid::Uuid::new_v4().simple())
}

/// The default if there is no such file.
pub(crate) fn read_json<T: DeserializeOwned + Default>(path: &Path) -> Result<T, DaemonError> {
    let Some(text) = read_text(path)? else { return Ok(T::default()) };
    let damaged = |error| std::io::Error::other(format!("{error}; mend or remove it"));
    serde_json::from_str(&text).map_err(damaged).map_err(DaemonError::file(path))
}

/// Gives a new home a config file that shows every setting.
pub(crate) fn offer_config(home: &Home) -> Result<(), DaemonError> {
    if home.config().symlink_metadata().is_err() {
        write_private(&home.config(), CONFIG_TEMPLATE)?;
    }
    Ok(())
}

//! The editor's paths and the daemon's, which differ when the daemon is on another machine.

use std::path::{Path, PathBuf};

use agent_client_protocol::v1::schema as acp;

use super::editor::{Outcome, refusal};
use crate::{daemon, host};

/// Folders here, each with what stands for it on the host. The first that fits counts.
#[derive(Clone, Default)]
pub(super) struct Paths(Vec<(PathBuf, PathBuf)>);

impl Paths {
    /// `project` is the editor's folder, in whose place `--cwd` may name another.
    pub(super) fn around(project: Option<&Path>) -> Outcome<Self> {
        let mut pairs = Vec::new();
        if let Some(project) = project.filter(|it| it.is_absolute() && host::has_named_directory())
        {
            pairs.push((project.to_owned(), daemon::working_directory().map_err(refusal)?));
        }
        let there = host::chosen().and_then(|host| host.user_home.as_ref());
        if let Some((home, there)) = std::env::home_dir().zip(there) {
            let resolved = home.canonicalize().ok();
            pairs.extend([home].into_iter().chain(resolved).map(|here| (here, there.clone())));
        }
        Ok(Self(pairs))
    }

    pub(super) fn for_daemon(&self, path: &Path) -> PathBuf {
        let moved = self.0.iter().find_map(|(here, there)| moved(path, here, there));
        moved.unwrap_or_else(|| path.to_owned())
    }

    pub(super) fn for_editor(&self, path: &Path) -> PathBuf {
        let moved = self.0.iter().find_map(|(here, there)| moved(path, there, here));
        moved.unwrap_or_else(|| path.to_owned())
    }

    /// So that a call's places and diffs open the editor's copy of a file.
    pub(super) fn localise(
        &self,
        locations: &mut [acp::ToolCallLocation],
        content: &mut [acp::ToolCallContent],
    ) {
        let diffs = content.iter_mut().filter_map(|item| match item {
            acp::ToolCallContent::Diff(diff) => Some(&mut diff.path),
            _ => None,
        });
        for path in locations.iter_mut().map(|location| &mut location.path).chain(diffs) {
            *path = self.for_editor(path);
        }
    }
}

fn moved(path: &Path, from: &Path, to: &Path) -> Option<PathBuf> {
    // Joining nothing would leave a slash at the end.
    Some(to.join(path.strip_prefix(from).ok()?).components().collect())
}

//! Turns the paths that the model writes into the ones that the policy judges and tools open.

use std::os::unix::fs::DirBuilderExt;
use std::path::{Component, Path, PathBuf};

use clauded_policy::{Target, without_dots};

use crate::{ToolContext, ToolError};

/// The kernel's own limits.
const LINK_HOPS: u32 = 40;
const PATH_BYTES: usize = 4096;

/// Resolves the path in `parameter`. It need not exist.
pub(crate) fn target(
    parameter: &str,
    written: &str,
    context: &ToolContext,
) -> Result<Target, ToolError> {
    let invalid = |problem: &str| ToolError::InvalidInput(format!("`{parameter}` {problem}."));
    if written.contains('\0') || written.len() > PATH_BYTES {
        return Err(invalid(&format!("must be a path of at most {PATH_BYTES} bytes without NUL")));
    }
    let path = match Path::new(written).strip_prefix("~") {
        Ok(rest) => {
            let home = context.env.get("HOME").map(Path::new).filter(|home| home.is_absolute());
            home.ok_or_else(|| invalid("starts with ~, but HOME is not set; give the whole path"))?
                .join(rest)
        }
        Err(_) => context.cwd.join(written),
    };
    let resolved = follow_links(&path).ok_or_else(|| invalid("leads into a loop of links"))?;
    // Events are JSON, which can't hold such a path.
    if resolved.to_str().is_none() {
        return Err(invalid("leads to a name that is not UTF-8; use Bash for it"));
    }
    Ok(Target { named: without_dots(&path), resolved })
}

/// An approval may wait for hours, and holds only for the place that the path led to back then.
pub(crate) fn check_still_resolved(resolved: &Path) -> Result<(), ToolError> {
    if follow_links(resolved).as_deref() == Some(resolved) {
        return Ok(());
    }
    Err(ToolError::Failed(format!(
        "{} now leads somewhere else, because a link on the way changed. Make the call again.",
        resolved.display()
    )))
}

/// A path as results show it: relative if it lies below `cwd`, so it can be passed back as it is.
pub(crate) fn shown(path: &Path, cwd: &Path) -> String {
    match path.strip_prefix(cwd) {
        Ok(rest) if rest.as_os_str().is_empty() => ".".to_owned(),
        Ok(rest) if !rest.starts_with("~") => rest.display().to_string(),
        _ => path.display().to_string(),
    }
}

/// Like `canonicalize`, but parts that don't exist are kept. `None` if the links form a loop.
pub(crate) fn follow_links(path: &Path) -> Option<PathBuf> {
    fn walk(resolved: &mut PathBuf, path: &Path, hops: &mut u32) -> Option<()> {
        for component in path.components() {
            match component {
                Component::CurDir => {}
                Component::ParentDir => drop(resolved.pop()),
                _ => resolved.push(component),
            }
            if let (Component::Normal(_), Ok(link)) = (component, resolved.read_link()) {
                *hops = hops.checked_sub(1)?;
                resolved.pop();
                walk(resolved, &link, hops)?;
            }
        }
        Some(())
    }
    let (mut resolved, mut hops) = (PathBuf::new(), LINK_HOPS);
    walk(&mut resolved, path, &mut hops)?;
    Some(resolved)
}

pub(crate) fn create_private_folder(folder: &Path) -> std::io::Result<()> {
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

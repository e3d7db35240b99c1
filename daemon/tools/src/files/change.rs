//! What the tools that change a file share: check that the file is as it was seen, then replace it.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use clauded_policy::{Access, Target};
use clauded_proto::{BlobId, ToolDetail};

use super::diff::diff;
use super::disk;
use super::encoding::Decoded;
use super::lock::FileLock;
use crate::arguments::Arguments;
use crate::built_in::blocking;
use crate::{Call, Control, Effect, Nature, ToolContext, ToolError, ToolOutput, paths};

/// How a tool gets from a file's text to its new text.
pub(super) trait Rewrite: Send + Sync + 'static {
    /// Whether none of the old text is kept.
    const REPLACES_ALL: bool;

    /// `before` is `None` if there is no file.
    fn apply(&self, path: &Path, before: Option<&str>) -> Result<Rewritten, ToolError>;

    /// For [`ToolOutput::fields`].
    fn fields(&self, _before: &str, _after: &str) -> serde_json::Value {
        serde_json::Value::Null
    }
}

pub(super) struct Rewritten {
    pub(super) text: String,
    /// For the model.
    pub(super) report: String,
}

/// A call that rewrites the file that `parameter` names.
pub(super) fn call(
    rewrite: impl Rewrite,
    parameter: &str,
    arguments: &Arguments,
    context: &ToolContext,
) -> Result<Box<dyn Call>, ToolError> {
    let written = arguments.non_empty_string(parameter)?;
    if written.ends_with('/') {
        return Err(arguments.expected(parameter, "the path of a file"));
    }
    let target = paths::target(parameter, written, context)?;
    Ok(Box::new(Arc::new(Change {
        summary: paths::shown(&target.named, &context.project),
        seen: context.seen_files.get(&target.resolved).cloned(),
        target,
        rewrite,
    })))
}

struct Change<R> {
    target: Target,
    summary: String,
    seen: Option<BlobId>,
    rewrite: R,
}

struct Plan {
    before: Option<Bytes>,
    after: Vec<u8>,
    diff: ToolDetail,
    report: String,
    fields: serde_json::Value,
}

#[async_trait]
impl<R: Rewrite> Call for Arc<Change<R>> {
    fn access(&self) -> Access {
        Access::Write(self.target.clone())
    }

    fn summary(&self) -> String {
        self.summary.clone()
    }

    fn nature(&self) -> Nature {
        Nature { destructive: R::REPLACES_ALL && self.seen.is_some(), ..Nature::default() }
    }

    async fn preview(&self) -> Result<Option<ToolDetail>, ToolError> {
        let change = Arc::clone(self);
        blocking(move || Ok(Some(change.plan()?.diff))).await
    }

    async fn run(self: Box<Self>, control: Control) -> Result<ToolOutput, ToolError> {
        blocking(move || {
            let path = self.target.resolved.clone();
            let _lock = FileLock::acquire(&path);
            let Plan { before, after, diff, report, fields } = self.plan()?;
            if control.cancel.is_cancelled() {
                return Err(ToolError::Failed("Cancelled. The file was not changed.".into()));
            }
            disk::save(&path, before.as_deref(), &after)?;
            let hash = disk::hash(&after);
            let effects = vec![Effect::FileWritten { path, hash, before, after: after.into() }];
            Ok(ToolOutput {
                text: report,
                detail: Some(diff),
                fields,
                effects,
                ..ToolOutput::default()
            })
        })
        .await
    }
}

impl<R: Rewrite> Change<R> {
    fn plan(&self) -> Result<Plan, ToolError> {
        let path = &self.target.resolved;
        let refuse = |reason: &str| ToolError::Failed(format!("{} {reason}", path.display()));
        let before = disk::load(path)?;
        if let Some(before) = &before {
            disk::check_writable(path)?;
            match &self.seen {
                None => return Err(refuse("exists, and you have not read it. Read it first.")),
                Some(seen) if *seen != disk::hash(before) => {
                    return Err(refuse(
                        "has changed since you last read it. Read it again, and base your change \
                         on what it holds now.",
                    ));
                }
                Some(_) => {}
            }
        }

        let decoded = Decoded::new(before.as_deref().unwrap_or_default());
        let encoding = decoded.encoding.name();
        if decoded.is_lossy && !R::REPLACES_ALL {
            return Err(refuse(&format!(
                "is marked as {encoding} but is not valid in it, so an edit would damage other \
                 bytes. Change it with Bash."
            )));
        }
        let old_text = before.is_some().then_some(&*decoded.text);
        let Rewritten { text, report } = self.rewrite.apply(path, old_text)?;
        let diff = diff(path, old_text, &text);
        let fields = self.rewrite.fields(old_text.unwrap_or_default(), &text);
        let after = decoded.encode(text).map_err(|lacking| {
            refuse(&format!(
                "is in {encoding}, which has no {lacking:?} (U+{:04X}). Use another character or \
                 an escape, or convert the file to UTF-8 first.",
                u32::from(lacking)
            ))
        })?;
        Ok(Plan { before, after, diff, report, fields })
    }
}

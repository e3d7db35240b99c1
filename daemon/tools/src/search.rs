//! The tools that search a tree of files, inside the daemon's own process.

mod findings;
pub(crate) mod glob;
pub(crate) mod grep;
mod lines;
mod walk;

use async_trait::async_trait;
use clauded_policy::{Access, Target};
use clauded_proto::one_line;
use walk::Walk;
pub use walk::list_tree;

use crate::built_in::LOOKING;
use crate::{Call, Control, Nature, ToolContext, ToolError, ToolOutput};

/// A call that gives `search` a walk from `target`. `pattern` and `path` are as they were written.
fn call(
    target: Target,
    pattern: &str,
    path: Option<&str>,
    context: ToolContext,
    search: impl FnOnce(&Walk) -> Result<String, ToolError> + Send + Sync + 'static,
) -> Box<dyn Call> {
    let summary = path.map_or_else(|| pattern.to_owned(), |path| format!("{pattern} in {path}"));
    Box::new(SearchCall { target, summary: one_line(&summary, 200), context, search })
}

struct SearchCall<F> {
    target: Target,
    summary: String,
    context: ToolContext,
    search: F,
}

#[async_trait]
impl<F> Call for SearchCall<F>
where
    F: FnOnce(&Walk) -> Result<String, ToolError> + Send + Sync + 'static,
{
    fn access(&self) -> Access {
        Access::Read(self.target.clone())
    }

    fn summary(&self) -> String {
        self.summary.clone()
    }

    fn nature(&self) -> Nature {
        LOOKING
    }

    async fn run(self: Box<Self>, control: Control) -> Result<ToolOutput, ToolError> {
        let Self { target, search, context, .. } = *self;
        Walk::run(target.resolved, &context, control, search).await
    }
}

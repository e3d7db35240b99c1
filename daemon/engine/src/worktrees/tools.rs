//! The tools that move a session into a worktree and out again.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use clauded_policy::Access;
use clauded_settings::{OnBroken, host_checkout, worktree_place};
use clauded_tools::{Arguments, Call, Control, Effect, ToolContext, ToolError, ToolOutput};

use super::making::Wanted;
use super::{Workplace, checked_name, checkouts, picked_name};
use crate::Engine;
use crate::own_tools::Prepared;

struct Enter {
    engine: Arc<Engine>,
    context: ToolContext,
    name: String,
}

struct Exit {
    engine: Arc<Engine>,
    context: ToolContext,
    removes: bool,
    /// The model wants it gone with its work, which takes a command that is decided as any other.
    would_discard: bool,
}

pub(crate) fn prepare_enter(
    arguments: &Arguments,
    context: ToolContext,
    engine: Arc<Engine>,
) -> Prepared {
    let name = match (arguments.optional_string("name")?, arguments.optional_string("path")?) {
        (None, None) => picked_name(&format!("{}{}", context.session_id, context.call_id)),
        (Some(name), None) => checked_name(name)?,
        (None, Some(path)) => {
            let (checkout, _) =
                checkouts(&context.project, context.env.get("HOME").map(Path::new))?;
            let path = context.cwd.join(path).canonicalize().ok();
            let ours = path.filter(|path| host_checkout(path) == Some(checkout));
            let name = ours.as_ref().and_then(|path| path.file_name()?.to_str());
            let what = "a worktree that exists in this repository's .claude/worktrees";
            checked_name(name.ok_or_else(|| arguments.expected("path", what))?)?
        }
        _ => return Err(ToolError::InvalidInput("give `name` or `path`, and not both.".into())),
    };
    Ok(Box::new(Enter { engine, context, name }))
}

pub(crate) fn prepare_exit(
    arguments: &Arguments,
    context: ToolContext,
    engine: Arc<Engine>,
) -> Prepared {
    let removes = match arguments.optional_string("action")? {
        None | Some("keep") => false,
        Some("remove") => true,
        Some(_) => return Err(arguments.expected("action", "keep or remove")),
    };
    let would_discard = arguments.flag("discard_changes", false)?;
    Ok(Box::new(Exit { engine, context, removes, would_discard }))
}

#[async_trait]
impl Call for Enter {
    fn access(&self) -> Access {
        Access::Worktree
    }

    fn summary(&self) -> String {
        self.name.clone()
    }

    async fn run(self: Box<Self>, control: Control) -> Result<ToolOutput, ToolError> {
        let Self { engine, context, name } = &*self;
        let ToolContext { session_id: session, project: from, env, .. } = context;
        let (_, draft) = engine.subject(Some(session.clone()), None, OnBroken::UseLastGood).await?;
        let origin = Some(engine.session(session).await?.first_cwd().clone());
        let hooked = control.cancel.run_until_cancelled(engine.worktree_from_hook(session, name));
        if let Some(cwd) = hooked.await.ok_or_else(cancelled)?? {
            let text = format!(
                "You now work in {}, a worktree that a hook of the user's has made. Commands and \
                 relative paths start there. Leave the files in {} alone.",
                cwd.display(),
                from.display()
            );
            return Ok(ToolOutput {
                text,
                effects: vec![Effect::Moved { cwd, origin }],
                ..Default::default()
            });
        }
        let wanted = Wanted { session, name, from, env, settings: &draft.permissions.settings };
        let Workplace { branch, cwd, is_new, .. } = engine.make_worktree(wanted).await?;
        let state = match is_new {
            true => {
                format!("a new worktree on the branch {branch}, without any uncommitted changes")
            }
            false => format!("a worktree that was there already, made on the branch {branch}"),
        };
        let text = format!(
            "You now work in {}: {state}. Commands and relative paths start there. Leave the files in \
             {} alone, and read a file here before you edit it.",
            cwd.display(),
            from.display()
        );
        Ok(ToolOutput { text, effects: vec![Effect::Moved { cwd, origin }], ..Default::default() })
    }
}

#[async_trait]
impl Call for Exit {
    fn access(&self) -> Access {
        if self.removes { Access::Worktree } else { Access::Session }
    }

    fn summary(&self) -> String {
        if self.removes { "remove" } else { "keep" }.into()
    }

    async fn run(self: Box<Self>, control: Control) -> Result<ToolOutput, ToolError> {
        let Self { engine, context, removes, would_discard } = &*self;
        let id = &context.session_id;
        let origin = engine.session(id).await?.origin_cwd;
        let root = worktree_place(&context.project).map_or(&*context.project, |(_, root)| root);
        let cwd = origin.ok_or_else(|| {
            ToolError::Failed("This session has not entered a worktree, so it stays here.".into())
        })?;
        if !cwd.is_dir() {
            let message = format!("{} is gone, so the session stays here.", cwd.display());
            return Err(ToolError::Failed(message));
        }
        engine.worktrees.let_go(id);
        let fate = if !removes {
            "is kept".to_owned()
        } else if !context.tasks.is_empty() || cwd.starts_with(root) {
            "is kept, as this session or its background tasks may still use it".to_owned()
        } else {
            match engine.remove_if_untouched(root, Some(id)).await?.map(|it| it.kept_because) {
                Some(reasons) if !reasons.is_empty() => {
                    let advice =
                        ". This tool never discards work; `git worktree remove --force` does";
                    let advice = if *would_discard { advice } else { "" };
                    format!("is kept: {}{advice}", reasons.join("; "))
                }
                Some(_) => "is removed".to_owned(),
                None => {
                    let removal =
                        control.cancel.run_until_cancelled(engine.remove_by_hook(context));
                    removal.await.ok_or_else(cancelled)??
                }
            }
        };
        let text =
            format!("You are back in {}. The worktree {} {fate}.", cwd.display(), root.display());
        let effects = vec![Effect::Moved { cwd, origin: None }];
        let fields = serde_json::json!({ "worktreePath": root.to_string_lossy() });
        Ok(ToolOutput { text, fields, effects, ..Default::default() })
    }
}

fn cancelled() -> ToolError {
    ToolError::Failed("It was stopped while a hook ran, so the session stays here.".into())
}

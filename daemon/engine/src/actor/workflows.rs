//! Workflows as the session that starts them sees them: the tool's call, and `/workflows`.

use std::fmt::Write;
use std::sync::Arc;

use clauded_policy::{Access, Target};
use clauded_proto::{Verdict, WorkflowListParams, WorkflowSaveParams};
use clauded_tools::{Arguments, ToolContext, ToolError, ToolSpec};
use serde_json::{Value, json};

use super::Actor;
use crate::EngineError;
use crate::log::PendingCall;
use crate::own_tools::Prepared;
use crate::workflows::tool::{Source, prepare};
use crate::workflows::{has_ended, is_on, wording};

const LISTED_RUNS: u32 = 20;
const LISTED_STEPS: usize = 40;

impl Actor {
    pub(super) fn prepare_workflow(
        &self,
        spec: &ToolSpec,
        input: &Value,
        context: ToolContext,
    ) -> Prepared {
        let arguments = Arguments::new(spec, input)?;
        let permissions = self.permissions.as_ref().filter(|it| is_on(&it.settings, &self.env));
        let permissions =
            permissions.ok_or_else(|| ToolError::Failed("Workflows are switched off.".into()))?;
        let given = |name| arguments.optional_string(name);
        let source = match (given("scriptPath")?, given("script")?, given("name")?) {
            (Some(path), ..) => {
                let named = context.cwd.join(path);
                let (resolved, is_there) =
                    named.canonicalize().map_or((named.clone(), false), |path| (path, true));
                let named = if path.contains("..") { resolved.clone() } else { named };
                let read =
                    PendingCall::named("script".into(), "Read", json!({ "file_path": path }));
                let access = Access::Read(Target { named, resolved: resolved.clone() });
                let ruling = self.decide(permissions, &read, &access).ruling;
                if ruling.verdict != Verdict::Allow || !is_there {
                    return Err(ToolError::Failed(
                        "`scriptPath` must be a file that you may read without asking. Read it, \
                         and pass its text as `script`."
                            .into(),
                    ));
                }
                Source::File(resolved)
            }
            (None, Some(text), _) => Source::Text(text.to_owned()),
            (None, None, Some(name)) => {
                let setup = Box::new(self.log.state().setup.clone());
                Source::Saved(name.to_owned(), setup, Arc::clone(permissions))
            }
            _ => return Err(arguments.expected("script", "a script, unless `name` is given")),
        };
        prepare(&arguments, source, context, Arc::clone(&self.engine))
    }

    pub(super) async fn workflows_command(
        &mut self,
        argument: &str,
    ) -> Result<String, EngineError> {
        let (engine, root) = (Arc::clone(&self.engine), self.log.id().clone());
        let words: Vec<_> = argument.split_whitespace().collect();
        let (verb, name, rest) = match words[..] {
            [] => return self.list_runs().await,
            [verb @ ("pause" | "resume" | "stop" | "save"), ref rest @ ..] => {
                let is_option = |word: &&&str| verb == "save" && ["user", "replace"].contains(word);
                (verb, rest.iter().find(|word| !is_option(word)).map_or("", |name| name), rest)
            }
            [name, ..] => ("", name, &[][..]),
        };
        let run = engine.run_called(&root, name).await?;
        let (id, name) = (&run.session_id, run.agent.as_ref().map_or("", |agent| &agent.name));
        Ok(match verb {
            "pause" => {
                engine.pause_workflow(id, true).await?;
                format!("{name} starts no more steps until /workflows resume.")
            }
            "resume" => {
                engine.pause_workflow(id, false).await?;
                format!("{name} goes on.")
            }
            "stop" => {
                self.agent_called(name).ok_or_else(has_ended)?;
                self.stop_agent(id, None, true);
                format!("{name} is being stopped.")
            }
            "save" => {
                let (for_user, replace) = (rest.contains(&"user"), rest.contains(&"replace"));
                let params = WorkflowSaveParams { run_id: id.clone(), for_user, replace };
                let saved = engine.save_workflow(params).await?;
                format!("Saved in {}. /{} runs it.", saved.path.display(), saved.command)
            }
            _ => {
                let found = engine.workflow(id).await?;
                let mut text = wording::listed(&found.run).unwrap_or_default();
                for step in &found.steps[found.steps.len().saturating_sub(LISTED_STEPS)..] {
                    let outcome = step.outcome.as_ref();
                    let end = outcome.map(|it| it.error.as_deref().or(it.value.as_str()));
                    let end = end.map_or("running", Option::unwrap_or_default);
                    let _ = writeln!(text, "{:>5}  {}: {end}", step.number, step.label);
                }
                text + &found.error.or(found.result).unwrap_or_default()
            }
        })
    }

    async fn list_runs(&mut self) -> Result<String, EngineError> {
        let (session_id, limit) = (Some(self.log.id().clone()), Some(LISTED_RUNS));
        let params = WorkflowListParams { session_id, limit, ..Default::default() };
        let runs = self.engine.workflow_list(params).await?.runs;
        Ok(match runs.iter().filter_map(wording::listed).collect::<String>() {
            lines if lines.is_empty() => {
                "This session has run no workflow. Ask for one, or put ultracode in a prompt."
                    .into()
            }
            lines => lines + "/workflows RUN shows its steps. Also: pause, resume, stop, save.",
        })
    }
}

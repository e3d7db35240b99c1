//! Runs the hooks of one event side by side. Each fails alone.

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clauded_proto::{
    Callback, CallbackAnswer, HookEvent, HookOutcome, HookRun, PermissionMode, SessionId, Spend,
};
use clauded_settings::{Handler, Hook};
use clauded_tools::ToolContext;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use serde_json::Value;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::events::{default_timeout, hears_objections, is_guard, prolongs_work};
use super::{Answer, Entry};
use crate::permissions::Permissions;
use crate::side_call::SideLine;
use crate::{Engine, EngineError, results};

/// A hook that prints more has failed.
pub(super) const OUTPUT_BYTES: usize = 4 << 20;
/// Of one hook's context. The model gets a part of what is longer, and a file.
const CONTEXT_CHARS: usize = 10_000;
const STDERR_BYTES: usize = 2000;
const AT_ONCE: usize = 32;
/// A close waits for these.
const LONGEST_AT_SESSION_END: Duration = Duration::from_secs(60);

pub(crate) type PendingLine = BoxFuture<'static, Result<Option<SideLine>, EngineError>>;

pub(crate) struct Firing {
    pub(crate) engine: Arc<Engine>,
    pub(crate) permissions: Arc<Permissions>,
    /// These two say which MCP servers the session has.
    pub(crate) setup: crate::log::record::Setup,
    pub(crate) servers_env: Arc<clauded_proto::Env>,
    pub(crate) mode: PermissionMode,
    /// The session, its directory and its variables.
    pub(crate) context: ToolContext,
    pub(crate) event: HookEvent,
    pub(crate) input: Value,
    /// The sessions whose transcripts the input names.
    pub(crate) transcripts: Vec<SessionId>,
    /// Its latest part, for a hook that asks a model.
    pub(crate) conversation: String,
    pub(crate) cancel: CancellationToken,
}

/// What is known of a run, however it ends.
#[derive(Default)]
pub(super) struct Trace {
    pub(super) stderr: String,
    pub(super) line: Option<SideLine>,
}

pub(super) enum Failure {
    Failed(String),
    /// A callback that its client never got to run.
    Unreachable(String),
    /// By its timeout or by its session.
    Stopped,
}

impl<T: Into<String>> From<T> for Failure {
    fn from(cause: T) -> Self {
        Self::Failed(cause.into())
    }
}

impl Firing {
    /// A hook that asks a model comes with its line.
    pub(crate) async fn run(self, hooks: Vec<(Arc<Entry>, Option<PendingLine>)>) -> Answer {
        for id in &self.transcripts {
            if let Err(error) = self.engine.update_transcript(id).await {
                tracing::warn!("could not write the transcript for hooks: {error}");
            }
        }
        let runs = hooks.into_iter().map(|(entry, line)| self.run_one(entry, line).boxed());
        let mut answers = stream::iter(runs.collect::<Vec<_>>()).buffered(AT_ONCE);
        let mut merged = Answer::default();
        while let Some(answer) = answers.next().await {
            merged.merge(answer);
        }
        merged
    }

    pub(super) fn folder(&self) -> PathBuf {
        self.context.session_folder.join("hooks")
    }

    /// A guard for Bash commonly lets a tool of any other name pass, and must not let a monitor.
    pub(super) fn input_for(&self, hook: &Hook) -> Cow<'_, Value> {
        let mut input = Cow::Borrowed(&self.input);
        if input["tool_name"] == "Monitor" && !hook.matcher.matches("Monitor") {
            input.to_mut()["tool_name"] = "Bash".into();
        }
        input
    }

    async fn run_one(&self, entry: Arc<Entry>, line: Option<PendingLine>) -> Answer {
        let (hook, event, began) = (&entry.hook, self.event, Instant::now());
        let timeout = self.timeout(hook);
        let stop = async {
            let _ = tokio::time::timeout(timeout, self.cancel.cancelled()).await;
        };
        let mut trace = Trace::default();
        let ended = match &hook.handler {
            _ if self.cancel.is_cancelled() => Err(Failure::Stopped),
            Handler::Command { command, args } => {
                self.run_command(hook, command, args.as_deref(), stop, &mut trace).await
            }
            _ => tokio::select! {
                ended = self.call_out(hook, line, &mut trace) => ended,
                () = stop => Err(Failure::Stopped),
            },
        };
        let (mut answer, outcome, detail) = match ended {
            Ok(answer) => {
                let objects = answer.objection.is_some() || answer.stop.is_some();
                let detail = answer.detail();
                (answer, if objects { HookOutcome::Blocked } else { HookOutcome::Ok }, detail)
            }
            Err(failure) => self.failed(hook, failure, timeout),
        };
        answer.wake = answer.objection.take_if(|_| hook.wakes);
        answer.objection.take_if(|_| !hears_objections(event));
        answer.used_up.extend((hook.once && outcome == HookOutcome::Ok).then(|| entry.key()));
        answer.spent = trace.line.map_or_else(Vec::<Spend>::new, |line| line.spent);
        for text in &mut answer.context {
            self.shorten(text).await;
        }
        let stderr = trace.stderr.trim();
        let stderr =
            &stderr[stderr.ceil_char_boundary(stderr.len().saturating_sub(STDERR_BYTES))..];
        answer.runs = vec![HookRun {
            event,
            hook: hook.name(),
            outcome,
            duration_ms: began.elapsed().as_millis() as u64,
            message: std::mem::take(&mut answer.message),
            stderr: if detail.contains(stderr) { String::new() } else { stderr.to_owned() },
            detail,
        }];
        answer
    }

    async fn call_out(
        &self,
        hook: &Hook,
        line: Option<PendingLine>,
        trace: &mut Trace,
    ) -> Result<Answer, Failure> {
        if let Some(line) = line {
            trace.line = line.await.map_err(|error| error.to_string())?;
        }
        let output = match (&hook.handler, &mut trace.line) {
            (Handler::Http { url, headers, allowed_env_vars }, _) => {
                self.post(hook, url, headers, allowed_env_vars).await?
            }
            (Handler::McpTool { server, tool, input }, _) => {
                self.call_server(hook, server, tool, input.clone().into()).await?
            }
            (Handler::Callback { id }, _) => self.call_client(hook, id).await?,
            (_, Some(line)) => return self.ask_model(&hook.handler, line).await,
            (_, None) => return Err("the daemon no longer has the key".into()),
        };
        let answer = Answer::from_json(self.event, &output)?;
        // A tool that was not written as a hook may be saying no in words.
        let wants_json = hook.fails_closed
            && matches!(hook.handler, Handler::McpTool { .. })
            && !matches!(self.event, HookEvent::PreCompact | HookEvent::WorktreeCreate);
        if wants_json && answer.is_none() && !output.trim().is_empty() {
            return Err(format!(
                "its tool answered with no JSON: {}",
                clauded_proto::one_line(&output, 500)
            )
            .into());
        }
        Ok(answer.unwrap_or_else(|| Answer::from_text(self.event, &output)))
    }

    async fn call_client(&self, hook: &Hook, id: &str) -> Result<String, Failure> {
        let client = self.setup.client.as_ref().ok_or("the session has no client to call back")?;
        let callback =
            Callback::Hook { id: id.to_owned(), input: self.input_for(hook).into_owned() };
        match self.engine.call_back(&self.context.root_id, &client.client_id, callback).await {
            CallbackAnswer::Result(output) => Some(output.to_string())
                .filter(|it| it.len() <= OUTPUT_BYTES)
                .ok_or("its answer is too large".into()),
            CallbackAnswer::Error(cause) => Err(clauded_proto::one_line(&cause, 500).into()),
            CallbackAnswer::Unreachable(cause) => Err(Failure::Unreachable(cause)),
        }
    }

    fn timeout(&self, hook: &Hook) -> Duration {
        let usual = default_timeout(self.event, &hook.handler);
        if self.event != HookEvent::SessionEnd {
            return hook.timeout.unwrap_or(usual);
        }
        let set = self.context.env.get("CLAUDE_CODE_SESSIONEND_HOOKS_TIMEOUT_MS");
        let set = set.and_then(|ms| ms.trim().parse().ok()).map(Duration::from_millis);
        hook.timeout.or(set).unwrap_or(usual).min(LONGEST_AT_SESSION_END)
    }

    fn failed(
        &self,
        hook: &Hook,
        failure: Failure,
        timeout: Duration,
    ) -> (Answer, HookOutcome, String) {
        let was_unheard = matches!(failure, Failure::Unreachable(_)) && is_guard(self.event);
        let (outcome, cause) = match failure {
            Failure::Failed(cause) | Failure::Unreachable(cause) => (HookOutcome::Failed, cause),
            Failure::Stopped if self.cancel.is_cancelled() => {
                (HookOutcome::Cancelled, "it was stopped before it finished".into())
            }
            Failure::Stopped => {
                (HookOutcome::TimedOut, format!("it did not finish within {timeout:?}"))
            }
        };
        // An untrusted project may deny a server, but that must not lift the guard on it.
        let settings = &self.permissions.settings;
        let may_be_denied = matches!(hook.handler, Handler::McpTool { .. })
            && is_guard(self.event)
            && settings.all("deniedMcpServers").any(|it| settings.is_doubtful(it));
        // Nor may the model get past a guard by making its input too long to look at.
        let is_too_long = matches!(hook.handler, Handler::Prompt { .. } | Handler::Agent { .. })
            && is_guard(self.event)
            && self.input.to_string().len() > super::model::INPUT_BYTES;
        let fails_closed = hook.fails_closed || may_be_denied || was_unheard || is_too_long;
        let objects = (fails_closed && !hook.is_async && !prolongs_work(self.event))
            || (outcome == HookOutcome::Cancelled && is_guard(self.event))
            || self.event == HookEvent::WorktreeCreate;
        let answer = match objects {
            true => Answer::objecting(&format!("The hook failed: {cause}.")),
            false => Answer::default(),
        };
        (answer, outcome, cause)
    }

    async fn shorten(&self, text: &mut String) {
        if text.chars().count() > CONTEXT_CHARS {
            let path = self.folder().join(format!("{}.txt", uuid::Uuid::new_v4().simple()));
            let excerpt = results::excerpt(text, None, &path);
            results::write_copy(path, std::mem::replace(text, excerpt).into()).await;
        }
    }
}

//! The host's control requests.

use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;

use clauded_connection::Connection;
use clauded_proto::{
    ApiClient, BackgroundParams, CallId, CallTerms, Effort, FileSeenParams, PermissionMode,
    RewindParams, RewindScope, SessionId, SettingsSaveParams, TaskOutputParams, TaskStopParams,
    TimeMs, ToolDetail, UpdateParams, one_line,
};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::initialize::Plugin;
use super::run::Run;
use super::wire::read;
use super::{describe, place};
use crate::error::{Error, Result};

/// Of the end of a task's output.
const TASK_OUTPUT_BYTES: u64 = 100_000;

/// Each with what to say of it.
const REFUSED: [(&str, &str); 2] = [
    ("set_color", "a session has no colour"),
    (
        "set_mcp_permission_mode_override",
        "give apply_flag_settings an ask rule such as mcp__SERVER instead",
    ),
];

#[derive(Deserialize)]
#[serde(tag = "subtype", rename_all = "snake_case")]
enum Request {
    Initialize,
    Interrupt {
        #[serde(default)]
        cancel_queued: bool,
    },
    CancelAsyncMessage {
        message_uuid: String,
    },
    SetPermissionMode {
        mode: PermissionMode,
    },
    SetModel {
        model: Option<String>,
    },
    SetMaxThinkingTokens {
        max_thinking_tokens: Option<u32>,
        thinking_display: Option<ThinkingDisplay>,
    },
    ApplyFlagSettings {
        settings: Map<String, Value>,
    },
    UpdateSettings {
        source: String,
        settings: SavedSettings,
    },
    SeedReadState {
        path: String,
        mtime: f64,
    },
    /// It is for a program that holds output back while nobody watches, as we never do.
    SetHasSubscribers,
    BackgroundTasks {
        tool_use_id: Option<CallId>,
    },
    RenameSession {
        title: String,
    },
    RegisterRepoRoot {
        directory: PathBuf,
    },
    RewindFiles {
        user_message_id: String,
        #[serde(default)]
        dry_run: bool,
    },
    StopTask {
        task_id: String,
    },
    GetTaskOutput {
        task_id: String,
    },
    GetContextUsage,
    GetBinaryVersion,
    ListModels,
    ReloadSkills,
    ReloadOutputStyles,
    ReloadPlugins {
        #[serde(default)]
        add_plugins: Vec<Plugin>,
        #[serde(default)]
        refuse_if_busy: bool,
        #[serde(default)]
        hold_on_cache_impact: bool,
    },
    #[serde(other)]
    Other,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum ThinkingDisplay {
    Summarized,
    Omitted,
}

/// Any other key could widen a permission, or run a program.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct SavedSettings {
    output_style: Option<String>,
    effort_level: Option<Effort>,
}

impl Run<'_> {
    /// A request that fails gets an error, and the run goes on.
    pub(super) async fn control(&mut self, id: String, request: Value, is_first: bool) {
        if let Some(outcome) = self.carry_out(&id, &request, is_first).await.transpose() {
            self.wire.respond(&id, outcome);
        }
    }

    pub(super) async fn update(
        &self,
        change: impl FnOnce(UpdateParams) -> UpdateParams,
    ) -> Result<()> {
        let unchanged = UpdateParams::new(self.id().session_id);
        let params = change(UpdateParams { client_id: self.client_id(), ..unchanged });
        self.connection.session_update(params).await?;
        Ok(())
    }

    /// For what the host does itself. The run's rules go with its prompts, so between turns the
    /// session knows nothing of them.
    pub(super) fn terms(&self) -> CallTerms {
        let flags = &self.args.session.permissions;
        CallTerms {
            permission_mode: self.wishes.mode,
            allowed_tools: flags.allowed_tools(),
            disallowed_tools: self.wishes.denied.clone(),
            additional_directories: flags.directories.clone(),
        }
    }

    /// Refuses a mode that the host may not switch to.
    pub(super) async fn prepare_mode(&mut self, mode: PermissionMode) -> Result<()> {
        let began_so = self.args.session.permissions.mode() == Some(mode);
        let may_bypass = began_so || self.args.headless.allow_dangerously_skip_permissions;
        if mode == PermissionMode::BypassPermissions && !may_bypass {
            return Err(Error::usage(
                "a switch to bypassPermissions needs --allow-dangerously-skip-permissions",
            ));
        }
        if self.earlier_mode.is_none() {
            self.earlier_mode = Some(self.connection.session_get(self.id()).await?.permission_mode);
        }
        Ok(())
    }

    pub(super) async fn set_mode(&mut self, mode: PermissionMode) -> Result<()> {
        self.prepare_mode(mode).await?;
        self.update(|it| UpdateParams { permission_mode: Some(mode), ..it }).await?;
        self.wishes.mode = Some(mode);
        Ok(())
    }

    /// `None` leaves the response to a job.
    async fn carry_out(
        &mut self,
        id: &str,
        fields: &Value,
        is_first: bool,
    ) -> Result<Option<Value>> {
        let (connection, session_id) = (self.connection.clone(), self.id().session_id);
        let mut response = json!({});
        match read(fields)? {
            Request::Initialize => response = self.introduction(is_first).await?,
            Request::Interrupt { cancel_queued } => {
                let queued: Vec<_> = self.waiting.iter().map(|it| it.id.clone()).collect();
                response = json!({ "still_queued": queued });
                if cancel_queued {
                    self.waiting.clear();
                    response = json!({ "still_queued": [], "cancelled": queued });
                }
                self.interrupt().await?;
            }
            Request::CancelAsyncMessage { message_uuid } => {
                let place = self.waiting.iter().position(|it| it.id.as_str() == message_uuid);
                response["cancelled"] =
                    place.and_then(|it| self.waiting.remove(it)).is_some().into();
            }
            Request::SetPermissionMode { mode } => {
                self.set_mode(mode).await?;
                response["mode"] = json!(mode);
            }
            Request::SetModel { model } => {
                let model = model.or(Some("default".into()));
                self.update(|it| UpdateParams { model, ..it }).await?;
            }
            Request::SetMaxThinkingTokens { max_thinking_tokens, thinking_display } => {
                let mut run = self.wishes.run.clone();
                let options = run.request_options.get_or_insert_default();
                options.thinking_tokens = max_thinking_tokens;
                options.omits_thinking = thinking_display
                    .map_or(options.omits_thinking, |it| it == ThinkingDisplay::Omitted);
                self.update(|it| UpdateParams { run: Some(run.clone()), ..it }).await?;
                self.wishes.run = run;
            }
            Request::ApplyFlagSettings { settings } => self.apply_settings(settings).await?,
            Request::UpdateSettings { source, settings } => {
                self.save_settings(&source, settings).await?
            }
            Request::SeedReadState { path, mtime } => {
                let (modified_at_ms, terms) = (mtime as TimeMs, Some(self.terms()));
                let params = FileSeenParams { session_id, path, modified_at_ms, terms };
                connection.file_seen(params).await?;
            }
            Request::SetHasSubscribers => {}
            Request::BackgroundTasks { tool_use_id: call_id } => {
                let moved =
                    connection.session_background(BackgroundParams { session_id, call_id }).await?;
                response["backgrounded"] = (!moved.call_ids.is_empty()).into();
            }
            Request::RenameSession { title } => {
                self.update(|it| UpdateParams { title: Some(title), ..it }).await?
            }
            Request::RegisterRepoRoot { directory } => {
                let additional_directories =
                    Some(vec![crate::daemon::working_directory()?.join(directory)]);
                self.update(|it| UpdateParams { additional_directories, ..it }).await?;
            }
            Request::RewindFiles { user_message_id, dry_run } => {
                response =
                    match rewind_files(&connection, session_id, &user_message_id, dry_run).await {
                        Err(error) if dry_run => {
                            json!({ "canRewind": false, "error": error.to_string() })
                        }
                        outcome => outcome?,
                    };
            }
            Request::StopTask { task_id } => {
                let owner = self.stream.agents.task(&task_id).map(|it| it.owner.clone());
                let params = TaskStopParams {
                    session_id: owner.unwrap_or(session_id),
                    task_id: task_id.into(),
                };
                connection.task_stop(params).await?;
            }
            Request::GetTaskOutput { task_id } => response = self.task_output(&task_id).await?,
            Request::GetContextUsage => {
                response = describe::context(connection.session_context(self.id()).await?)
            }
            Request::GetBinaryVersion => response["version"] = describe::FOLLOWED_VERSION.into(),
            Request::ListModels => {
                response["models"] = self.introduction(false).await?["models"].take()
            }
            Request::ReloadSkills => response["skills"] = self.reload().await?.skills(),
            Request::ReloadOutputStyles => {
                response["available_output_styles"] = self.reload().await?.styles()
            }
            Request::ReloadPlugins { add_plugins, refuse_if_busy, hold_on_cache_impact } => {
                if refuse_if_busy && (self.session.turn.is_some() || !self.sent.is_empty()) {
                    return Err(Error::BadMessage("the session is busy; ask again later".into()));
                }
                // Without new ones nothing changes: plugins are always read as they are on disk.
                if hold_on_cache_impact && !add_plugins.is_empty() {
                    let cause = "hold_on_cache_impact is not supported together with add_plugins";
                    return Err(Error::BadMessage(cause.into()));
                }
                self.wishes.add_plugins(add_plugins)?;
                let plugin_dirs = self.wishes.shape.plugin_dirs.clone();
                self.update(|it| UpdateParams { plugin_dirs, ..it }).await?;
                response = self.reload().await?.plugins_in_full();
                response["mcpServers"] =
                    describe::servers(&connection.session_describe(self.id()).await?.servers);
            }
            Request::Other
                if fields["subtype"].as_str().is_some_and(|it| it.starts_with("mcp_")) =>
            {
                return self.serve(id, fields).await;
            }
            Request::Other => response = self.inspect(fields).await?,
        }
        Ok(Some(response))
    }

    async fn save_settings(&mut self, source: &str, settings: SavedSettings) -> Result<()> {
        let SavedSettings { output_style, effort_level } = settings;
        let fits = matches!(
            (source, &output_style, effort_level),
            ("localSettings", _, None) | ("userSettings", None, _)
        );
        if !fits {
            let cause =
                "only outputStyle of localSettings and effortLevel of userSettings can be saved";
            return Err(Error::BadMessage(cause.into()));
        }
        let session_id = self.id().session_id;
        let params = SettingsSaveParams { session_id, output_style, effort_level };
        self.connection.settings_save(params).await?;
        self.catalog = None;
        Ok(())
    }

    /// Each key replaces that of `--settings`, and null removes it.
    async fn apply_settings(&mut self, changes: Map<String, Value>) -> Result<()> {
        let mut settings = match self.wishes.shape.settings.clone() {
            None => Map::new(),
            Some(Value::Object(settings)) => settings,
            Some(_) => {
                return Err(Error::usage(
                    "settings that came as a file can't be changed; give them as JSON",
                ));
            }
        };
        // A session has these itself, and reads them from its settings only when it is made.
        let model = changes.get("model").map(|name| name.as_str().unwrap_or("default").to_owned());
        let effort = changes
            .get("effortLevel")
            .map(|it| read(&json!(it.as_str().unwrap_or("auto"))))
            .transpose()?;
        settings.extend(changes);
        settings.retain(|_, value| !value.is_null());
        let settings = Some(Value::Object(settings));
        self.update(|it| UpdateParams { settings: settings.clone(), model, effort, ..it }).await?;
        (self.wishes.shape.settings, self.catalog) = (settings, None);
        Ok(())
    }

    async fn task_output(&self, task_id: &str) -> Result<Value> {
        let missing =
            || Error::BadMessage(format!("the run has seen no task `{}`", one_line(task_id, 80)));
        let path = &self.stream.agents.task(task_id).ok_or_else(missing)?.task.output_file;
        let read_end = || {
            let (mut file, mut end) = (std::fs::File::open(path)?, Vec::new());
            let length = file.metadata()?.len();
            file.seek(SeekFrom::Start(length.saturating_sub(TASK_OUTPUT_BYTES)))?;
            file.take(TASK_OUTPUT_BYTES).read_to_end(&mut end).map(|_| (length, end))
        };
        let (length, end) = match crate::host::chosen() {
            None => read_end().map_err(Error::file(path))?,
            // The path is the host's, and here would name another file.
            Some(_) => {
                let params =
                    TaskOutputParams { session_id: self.id().session_id, task_id: task_id.into() };
                let all = self.connection.task_output(params).await?.text.into_bytes();
                let start = all.len().saturating_sub(TASK_OUTPUT_BYTES as usize);
                (all.len() as u64, all[start..].to_vec())
            }
        };
        Ok(json!({
            "task_id": task_id,
            "output": String::from_utf8_lossy(&end),
            "total_bytes": length,
            "truncated": length > TASK_OUTPUT_BYTES,
        }))
    }
}

/// For a request that nothing here carries out.
pub(super) fn unsupported(fields: &Value) -> Error {
    let subtype = one_line(fields["subtype"].as_str().unwrap_or_default(), 80);
    let why = REFUSED.iter().find(|(refused, _)| *refused == subtype).map(|(_, why)| *why);
    let why = why.unwrap_or("it is for one of Anthropic's own services, or of a newer protocol");
    Error::BadMessage(format!("the control request {subtype} is not supported: {why}"))
}

async fn rewind_files(
    connection: &Connection,
    session_id: SessionId,
    message: &str,
    preview: bool,
) -> Result<Value> {
    let to_seq = place::find(connection, &session_id, message).await?.seq;
    let params = RewindParams { session_id, to_seq, scope: RewindScope::Files, preview };
    let (mut paths, mut conflicts, mut insertions, mut deletions) = (Vec::new(), Vec::new(), 0, 0);
    for file in connection.session_rewind(params).await?.files {
        if let Some(conflict) = file.conflict {
            conflicts.push(format!("{} ({conflict})", file.path.display()));
            continue;
        }
        if let Some(ToolDetail::Diff { added, removed, .. }) = file.diff {
            (insertions, deletions) = (insertions + added, deletions + removed);
        }
        paths.push(file.path);
    }
    // The Python SDK reads nothing of a response, so only an error can tell its user.
    if !conflicts.is_empty() {
        let which = if preview { "would be" } else { "were" };
        return Err(Error::BadMessage(format!(
            "all files {which} put back but {}",
            conflicts.join(", ")
        )));
    }
    Ok(
        json!({ "canRewind": true, "filesChanged": paths, "insertions": insertions, "deletions": deletions }),
    )
}

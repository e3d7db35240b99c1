//! The host's control requests.

use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;

use clauded_connection::Connection;
use clauded_proto::{
    ApiClient, McpDeliverParams, McpListParams, McpServer, McpServerParams, McpSetup,
    PermissionMode, RewindParams, RewindScope, SessionId, TaskStopParams, ToolDetail, UpdateParams,
    one_line,
};
use futures_util::FutureExt;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::initialize::Plugin;
use super::run::{Done, Run};
use super::wire::read;
use super::{describe, place};
use crate::error::{Error, Result};

/// Of the end of a task's output.
const TASK_OUTPUT_BYTES: u64 = 100_000;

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
        thinking_display: Option<String>,
    },
    ApplyFlagSettings {
        settings: Map<String, Value>,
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
    },
    McpStatus,
    #[serde(rename_all = "camelCase")]
    McpReconnect {
        server_name: String,
    },
    #[serde(rename_all = "camelCase")]
    McpToggle {
        server_name: String,
        enabled: bool,
    },
    McpSetServers {
        servers: Map<String, Value>,
    },
    McpMessage {
        server_name: String,
        message: Value,
    },
    #[serde(other)]
    Unsupported,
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
        self.connection.session_update(change(UpdateParams::new(self.id().session_id))).await?;
        Ok(())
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
                let mut options = self.wishes.shape.request_options.clone().unwrap_or_default();
                options.thinking_tokens = max_thinking_tokens;
                options.omits_thinking =
                    thinking_display.map_or(options.omits_thinking, |it| it == "omitted");
                self.update(|it| UpdateParams { request_options: Some(options.clone()), ..it })
                    .await?;
                self.wishes.shape.request_options = Some(options);
            }
            Request::ApplyFlagSettings { settings } => self.apply_settings(settings).await?,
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
            Request::GetTaskOutput { task_id } => response = self.task_output(&task_id)?,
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
            Request::ReloadPlugins { add_plugins } => {
                self.wishes.add_plugins(add_plugins)?;
                let plugin_dirs = self.wishes.shape.plugin_dirs.clone();
                self.update(|it| UpdateParams { plugin_dirs, ..it }).await?;
                response = self.reload().await?.plugins_in_full();
                response["mcpServers"] =
                    describe::servers(&connection.session_describe(self.id()).await?.servers);
            }
            Request::McpStatus => {
                return self.later(id, async move {
                    Ok(json!({ "mcpServers": describe::servers(&connected(&connection, session_id, None).await?) }))
                });
            }
            Request::McpReconnect { server_name: name } => {
                let params =
                    McpServerParams { session_id: Some(session_id), new_session: None, name };
                return self.later(id, async move {
                    let trouble = connection.mcp_restart(params).await?.reason;
                    trouble.map_or(Ok(response), |reason| Err(Error::BadMessage(reason)))
                });
            }
            Request::McpToggle { server_name, enabled } => {
                let known = connection.session_describe(self.id()).await?.servers;
                if !known.iter().any(|server| server.name == server_name) {
                    return Err(Error::BadMessage(format!(
                        "there is no MCP server `{}`",
                        one_line(&server_name, 80)
                    )));
                }
                self.change_servers(|setup| {
                    setup.disabled.retain(|name| *name != server_name);
                    setup.disabled.extend((!enabled).then(|| server_name.clone()));
                })
                .await?;
                return self.later(id, async move {
                    connected(&connection, session_id, Some(server_name)).await.map(|_| response)
                });
            }
            Request::McpSetServers { servers } => return self.set_servers(id, servers).await,
            Request::McpMessage { server_name: name, message } => {
                connection.mcp_deliver(McpDeliverParams { session_id, name, message }).await?;
            }
            Request::Unsupported => {
                let subtype = one_line(fields["subtype"].as_str().unwrap_or_default(), 80);
                return Err(Error::BadMessage(format!(
                    "the control request {subtype} is not supported"
                )));
            }
        }
        Ok(Some(response))
    }

    /// For what waits for servers, some of which may live in the host.
    fn later(
        &self,
        id: &str,
        work: impl Future<Output = Result<Value>> + 'static,
    ) -> Result<Option<Value>> {
        let id = id.to_owned();
        self.jobs.push(work.map(|outcome| Done::Control(id, outcome)).boxed_local());
        Ok(None)
    }

    async fn change_servers(&mut self, change: impl FnOnce(&mut McpSetup)) -> Result<()> {
        let mut setup = self.wishes.shape.mcp.clone().unwrap_or_default();
        change(&mut setup);
        self.update(|it| UpdateParams { mcp: Some(setup.clone()), ..it }).await?;
        self.wishes.shape.mcp = Some(setup);
        Ok(())
    }

    /// They replace all that the host has given inline, and leave those of files alone.
    async fn set_servers(
        &mut self,
        id: &str,
        servers: Map<String, Value>,
    ) -> Result<Option<Value>> {
        let configs = self.wishes.shape.mcp.iter().flat_map(|setup| &setup.configs);
        let inline = configs.filter_map(|config| config["mcpServers"].as_object());
        let before: Vec<_> = inline.flat_map(Map::keys).cloned().collect();
        let added: Vec<_> = servers.keys().filter(|name| !before.contains(name)).collect();
        let removed: Vec<_> = before.iter().filter(|name| !servers.contains_key(*name)).collect();
        let mut response = json!({ "added": added, "removed": removed, "errors": {} });
        self.change_servers(|setup| {
            setup.configs.retain(Value::is_string);
            setup.configs.push(json!({ "mcpServers": servers }));
        })
        .await?;
        let (connection, session_id) = (self.connection.clone(), self.id().session_id);
        self.later(id, async move {
            for McpServer { name, reason, .. } in connected(&connection, session_id, None).await? {
                if let Some(reason) = reason.filter(|_| servers.contains_key(&name)) {
                    response["errors"][name] = reason.into();
                }
            }
            Ok(response)
        })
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

    fn task_output(&self, task_id: &str) -> Result<Value> {
        let missing =
            || Error::BadMessage(format!("the run has seen no task `{}`", one_line(task_id, 80)));
        let path = &self.stream.agents.task(task_id).ok_or_else(missing)?.task.output_file;
        let read_end = || {
            let (mut file, mut end) = (std::fs::File::open(path)?, Vec::new());
            let length = file.metadata()?.len();
            file.seek(SeekFrom::Start(length.saturating_sub(TASK_OUTPUT_BYTES)))?;
            file.take(TASK_OUTPUT_BYTES).read_to_end(&mut end).map(|_| (length, end))
        };
        let (length, end) = read_end().map_err(Error::file(path))?;
        Ok(json!({
            "task_id": task_id,
            "output": String::from_utf8_lossy(&end),
            "total_bytes": length,
            "truncated": length > TASK_OUTPUT_BYTES,
        }))
    }
}

/// Once none of them is starting any more.
async fn connected(
    connection: &Connection,
    id: SessionId,
    name: Option<String>,
) -> Result<Vec<McpServer>> {
    let params = McpListParams { session_id: Some(id), new_session: None, name, connect: true };
    Ok(connection.mcp_list(params).await?.servers)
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

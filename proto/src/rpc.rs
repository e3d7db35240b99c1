//! The table of methods. The server trait, the client trait and the OpenRPC document all come
//! from it. jsonrpsee's own macro is no use here: it can't take one struct as the named parameters.

use std::sync::Arc;

use jsonrpsee::RpcModule;
use jsonrpsee::core::traits::ToRpcParams;
use jsonrpsee::core::{JsonRawValue, RegisterMethodError};
use jsonrpsee::types::{ErrorObjectOwned, Params};
use schemars::SchemaGenerator;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::openrpc::describe_method;
use crate::*;

/// The names that make up one kind of subscription.
#[derive(Debug, Clone, Copy)]
pub struct Topic {
    pub subscribe: &'static str,
    pub notification: &'static str,
    pub unsubscribe: &'static str,
}

/// Takes [`SubscribeParams`] and reports [`Event`]s.
pub const SESSION_TOPIC: Topic = Topic {
    subscribe: "session/subscribe",
    notification: "session/event",
    unsubscribe: "session/unsubscribe",
};

/// Takes [`NoParams`] and reports [`DaemonEvent`]s.
pub const DAEMON_TOPIC: Topic = Topic {
    subscribe: "daemon/subscribe",
    notification: "daemon/event",
    unsubscribe: "daemon/unsubscribe",
};

/// Takes [`ChecklistSubscribeParams`] and reports [`ChecklistEvent`]s.
pub const CHECKLIST_TOPIC: Topic = Topic {
    subscribe: "checklist/subscribe",
    notification: "checklist/event",
    unsubscribe: "checklist/unsubscribe",
};

/// Takes [`ClientParams`] and reports nothing. The client counts as there while it lasts.
pub const CLIENT_TOPIC: Topic = Topic {
    subscribe: "client/subscribe",
    notification: "client/event",
    unsubscribe: "client/unsubscribe",
};

/// Hands a parameter object to jsonrpsee's client.
pub struct ByName<P>(pub P);

macro_rules! methods {
    ($(
        $(#[doc = $doc:literal])+
        $name:literal => fn $function:ident($params:ty) -> $response:ty;
    )*) => {
        /// The names of all methods but the subscriptions.
        pub const METHODS: &[&str] = &[$($name),*];

        /// The daemon's side of every method but the subscriptions.
        pub trait ApiServer: Sized + Send + Sync + 'static {
            $(
                $(#[doc = $doc])+
                fn $function(
                    &self,
                    params: $params,
                ) -> impl Future<Output = Result<$response, ApiError>> + Send;
            )*

            fn into_rpc(self) -> Result<RpcModule<Self>, RegisterMethodError> {
                let mut module = RpcModule::new(self);
                $(module.register_async_method($name, |raw, server: Arc<Self>, _| async move {
                    Ok::<_, ErrorObjectOwned>(server.$function(parse_params(&raw)?).await?)
                })?;)*
                Ok(module)
            }
        }

        /// The client's side of every method but the subscriptions.
        pub trait ApiClient: Sync {
            type Error;

            fn call<P: Serialize + Send + Sync, R: DeserializeOwned + Send>(
                &self,
                method: &'static str,
                params: P,
            ) -> impl Future<Output = Result<R, Self::Error>> + Send;

            $(
                $(#[doc = $doc])+
                fn $function(
                    &self,
                    params: $params,
                ) -> impl Future<Output = Result<$response, Self::Error>> + Send {
                    self.call($name, params)
                }
            )*
        }

        pub(crate) fn describe_methods(schemas: &mut SchemaGenerator) -> Vec<serde_json::Value> {
            vec![$(describe_method::<$params, $response>(schemas, $name, concat!($($doc),+))),*]
        }
    };
}

methods! {
    /// This document.
    "rpc.discover" => fn discover(NoParams) -> serde_json::Value;
    /// What the daemon is and can do.
    "daemon/info" => fn daemon_info(NoParams) -> InfoResponse;
    /// Stops the daemon, as SIGTERM does. Running turns go on at the next start.
    "daemon/stop" => fn daemon_stop(NoParams) -> EmptyResponse;
    /// Stops the daemon and starts its binary again, keeping the keys and variables in memory.
    "daemon/restart" => fn daemon_restart(NoParams) -> EmptyResponse;
    /// Copies the database while sessions go on.
    "daemon/backup" => fn daemon_backup(BackupParams) -> BackupResponse;
    /// Checks the database, the disk, the settings and the key. It makes no model request.
    "daemon/check" => fn daemon_check(CheckParams) -> CheckResponse;
    /// Opens the TLS listener for other machines, now and at each start.
    "remote/enable" => fn remote_enable(RemoteEnableParams) -> RemoteStatus;
    /// Closes it, and cuts its connections. Devices stay paired.
    "remote/disable" => fn remote_disable(NoParams) -> RemoteStatus;
    /// Whether and where it listens.
    "remote/status" => fn remote_status(NoParams) -> RemoteStatus;
    /// Makes a short-lived code, which one device can trade for a token at `POST /pair`.
    "device/invite" => fn device_invite(InviteParams) -> Invitation;
    /// The paired machines and browsers.
    "device/list" => fn device_list(NoParams) -> DeviceListResponse;
    /// Ends a device's token, and cuts its connections. A device may revoke only itself.
    "device/revoke" => fn device_revoke(RevokeParams) -> Device;
    /// Who the caller is, and what it may do.
    "device/self" => fn device_self(NoParams) -> DeviceSelfResponse;
    /// Saves a key and its endpoint, for sessions whose environment has no key.
    "auth/login" => fn auth_login(LoginParams) -> LoginResponse;
    /// Whether a new session would have a key, or an endpoint that needs none. Nobody is contacted.
    "auth/status" => fn auth_status(CreateParams) -> AuthStatusResponse;
    /// Tries a key and its endpoint, without having a model run. Nothing is saved.
    "auth/test" => fn auth_test(AuthTestParams) -> AuthTestResponse;
    /// The models that a session could use. It asks each provider that config.toml names.
    "model/list" => fn model_list(SettingsParams) -> ModelListResponse;
    /// Removes the saved key.
    "auth/logout" => fn auth_logout(NoParams) -> LogoutResponse;
    /// Creates a session. No request is made until its first prompt.
    "session/create" => fn session_create(CreateParams) -> CreateResponse;
    /// Adds a prompt, and returns once it is stored.
    "session/prompt" => fn session_prompt(PromptParams) -> PromptResponse;
    /// The session's state.
    "session/get" => fn session_get(SessionParams) -> Session;
    /// A page of sessions.
    "session/list" => fn session_list(ListParams) -> ListResponse;
    /// The busy and the latest top-level sessions, each with what it needs.
    "fleet/list" => fn fleet_list(FleetListParams) -> FleetListResponse;
    /// Stores how far the user has read. A turn that ends with a client subscribed counts as read.
    "session/seen" => fn session_seen(SeenParams) -> EmptyResponse;
    /// What has happened since the user last looked.
    "session/recap" => fn session_recap(RecapParams) -> Recap;
    /// Sends a notice in each way that `config.toml` names now, and says how it went.
    "notify/test" => fn notify_test(NoParams) -> NotifyTestResponse;
    /// A page of the agents under a session's root.
    "session/tree" => fn session_tree(TreeParams) -> TreeResponse;
    /// The types of agent that a session can start, and what is wrong with their definitions.
    "agent/types" => fn agent_types(SettingsParams) -> AgentTypesResponse;
    /// Gives a session a message from an agent on another machine, and returns once it is stored.
    "agent/message" => fn agent_message(PeerMessageParams) -> PeerMessageResponse;
    /// A page of stored events.
    "session/events" => fn session_events(EventsParams) -> EventsResponse;
    /// A page of the conversation, as the lines of a transcript of Claude Code.
    "session/transcript" => fn session_transcript(TranscriptParams) -> TranscriptResponse;
    /// Stops the running turn. Queued prompts and background tasks go on.
    "session/interrupt" => fn session_interrupt(InterruptParams) -> InterruptResponse;
    /// Lets a paused turn go on. A request that waits for a retry, or is silent, is sent again now.
    "session/continue" => fn session_continue(ContinueParams) -> EmptyResponse;
    /// Like `session/continue`, with another model or key.
    "session/retry" => fn session_retry(RetryParams) -> EmptyResponse;
    /// Makes running commands and agents into background tasks, so that the turn goes on without them.
    "session/background" => fn session_background(BackgroundParams) -> BackgroundResponse;
    /// Changes the settings that are named, and returns the new state.
    "session/update" => fn session_update(UpdateParams) -> Session;
    /// Makes a new, idle session with a copy of this one's events.
    "session/fork" => fn session_fork(ForkParams) -> CreateResponse;
    /// Takes the conversation, the edited files or both back to an earlier event.
    "session/rewind" => fn session_rewind(RewindParams) -> RewindResponse;
    /// What the session's file tools changed.
    "session/diff" => fn session_diff(DiffParams) -> DiffResponse;
    /// Brings one transcript of Claude Code in as a session, or up to date. The file is only read.
    "import/transcript" => fn import_transcript(ImportParams) -> ImportResponse;
    /// How far the running import has got.
    "import/status" => fn import_status(NoParams) -> ImportStatusResponse;
    /// Closes a session for a move to another daemon, and packs it. A repeat finds the same move.
    "transfer/start" => fn transfer_start(TransferStartParams) -> TransferStartResponse;
    /// A part of its archive, from the source.
    "transfer/read" => fn transfer_read(TransferReadParams) -> TransferReadResponse;
    /// Gives that part to the target.
    "transfer/write" => fn transfer_write(TransferWriteParams) -> EmptyResponse;
    /// Returns once the target has all of the archive on disk, and can use it. Nothing runs there yet.
    "transfer/check" => fn transfer_check(ArrivalParams) -> EmptyResponse;
    /// Has the source let the session go for good. Call it only after `transfer/check`.
    "transfer/release" => fn transfer_release(TransferParams) -> EmptyResponse;
    /// Makes the archive a session on the target. Call it only after `transfer/release`.
    "transfer/finish" => fn transfer_finish(ArrivalParams) -> Session;
    /// Keeps a session on its source. An error once it is released.
    "transfer/cancel" => fn transfer_cancel(TransferParams) -> EmptyResponse;
    /// Removes the archive of a cancelled move from the target.
    "transfer/discard" => fn transfer_discard(TransferParams) -> EmptyResponse;
    /// Searches prompts, replies and tool calls, but not their results.
    "session/search" => fn session_search(SearchParams) -> SearchResponse;
    /// Ends the turn, the queue and every process of the session. A later prompt opens it again.
    "session/close" => fn session_close(CloseParams) -> EmptyResponse;
    /// Closes the session, and removes all that is stored for it.
    "session/delete" => fn session_delete(SessionParams) -> EmptyResponse;
    /// A whole list of tasks.
    "checklist/list" => fn checklist_list(ChecklistParams) -> Checklist;
    /// One item of a list of tasks.
    "checklist/get" => fn checklist_get(ChecklistItemParams) -> ChecklistItem;
    /// Adds an item to a list of tasks.
    "checklist/add" => fn checklist_add(ChecklistAddParams) -> ChecklistItem;
    /// Changes, claims, releases or deletes an item.
    "checklist/update" => fn checklist_update(ChecklistUpdateParams) -> ChecklistItem;
    /// A page of worktrees, each with what keeps it from being removed.
    "worktree/list" => fn worktree_list(WorktreeListParams) -> WorktreeListResponse;
    /// What a worktree holds that its main checkout's branch lacks.
    "worktree/diff" => fn worktree_diff(WorktreeParams) -> WorktreeDiffResponse;
    /// Merges a worktree's commits into its main checkout. A conflict changes nothing there.
    "worktree/merge" => fn worktree_merge(WorktreeMergeParams) -> WorktreeMergeResponse;
    /// Goes through a page of worktrees. Those that come back with no `keptBecause` were removed.
    "worktree/prune" => fn worktree_prune(WorktreeListParams) -> WorktreeListResponse;
    /// A page of the runs of workflows.
    "workflow/list" => fn workflow_list(WorkflowListParams) -> WorkflowListResponse;
    /// A run's script, steps, log and result.
    "workflow/get" => fn workflow_get(WorkflowParams) -> WorkflowResponse;
    /// Lets a run's steps finish, and starts no more.
    "workflow/pause" => fn workflow_pause(WorkflowParams) -> EmptyResponse;
    /// Lets a paused run go on, with its budget renewed.
    "workflow/resume" => fn workflow_resume(WorkflowParams) -> EmptyResponse;
    /// Stops a run and its agents.
    "workflow/stop" => fn workflow_stop(WorkflowParams) -> EmptyResponse;
    /// Saves a run's script as a command.
    "workflow/save" => fn workflow_save(WorkflowSaveParams) -> WorkflowSaveResponse;
    /// Withdraws the session's goal. A prompt's `goal` sets one.
    "goal/clear" => fn goal_clear(SessionParams) -> EmptyResponse;
    /// Adds a routine, or a job for a session.
    "schedule/add" => fn schedule_add(ScheduleAddParams) -> ScheduleResponse;
    /// A page of the routines, jobs and subscriptions.
    "schedule/list" => fn schedule_list(ScheduleListParams) -> ScheduleListResponse;
    /// One of them, with its next times and its latest runs.
    "schedule/get" => fn schedule_get(ScheduleParams) -> ScheduleResponse;
    /// Pauses, resumes or changes one.
    "schedule/update" => fn schedule_update(ScheduleUpdateParams) -> ScheduleResponse;
    /// Queues a run, and returns once that is stored.
    "schedule/run" => fn schedule_run(ScheduleRunParams) -> ScheduleRunResponse;
    /// Removes one with its history. A turn that has begun goes on.
    "schedule/delete" => fn schedule_delete(ScheduleParams) -> EmptyResponse;
    /// Makes the webhook through which sessions hear of a repository's pull requests.
    "schedule/repository" => fn schedule_repository(ScheduleRepositoryParams) -> ScheduleResponse;
    /// The tasks in a project's `.claude/scheduled_tasks.json`. None runs until it is added.
    "schedule/file" => fn schedule_file(ScheduleFileParams) -> ScheduleFileResponse;
    /// A page of the approvals that wait.
    "approval/list" => fn approval_list(ApprovalListParams) -> ApprovalListResponse;
    /// Answers an approval. An error if it was answered before.
    "approval/answer" => fn approval_answer(AnswerParams) -> EmptyResponse;
    /// Answers a `callback.requested`. An error if nothing waits for it any more.
    "callback/answer" => fn callback_answer(CallbackAnswerParams) -> EmptyResponse;
    /// What would become of a call. Nothing runs.
    "permission/check" => fn permission_check(PermissionCheckParams) -> PermissionCheckResponse;
    /// A page of the decisions that were made on a session's calls.
    "permission/why" => fn permission_why(WhyParams) -> WhyResponse;
    /// Every setting, with where it is from and whether it holds.
    "settings/get" => fn settings_get(SettingsParams) -> SettingsResponse;
    /// Saves the settings that are named.
    "settings/save" => fn settings_save(SettingsSaveParams) -> EmptyResponse;
    /// The instruction files and the output styles, and what is wrong with them.
    "instructions/list" => fn instructions_list(SettingsParams) -> InstructionsResponse;
    /// The language servers that a session would use, and all processes that run or have failed.
    "lsp/list" => fn lsp_list(SettingsParams) -> LspResponse;
    /// Stops language servers, and forgets their crashes. The next use starts them again.
    "lsp/stop" => fn lsp_stop(LspStopParams) -> LspStopResponse;
    /// The hooks that are configured, where each comes from, and those that can't be used.
    "hook/list" => fn hook_list(SettingsParams) -> HooksResponse;
    /// Starts the Setup hooks. The next request to the model waits for them.
    "hook/setup" => fn hook_setup(HookSetupParams) -> EmptyResponse;
    /// Whether a project is trusted, and what that lets it do.
    "trust/get" => fn trust_get(TrustParams) -> TrustResponse;
    /// Lets a project's own settings take effect, in running sessions too.
    "trust/grant" => fn trust_grant(TrustParams) -> TrustResponse;
    /// Takes that back.
    "trust/revoke" => fn trust_revoke(TrustParams) -> TrustResponse;
    /// The trusted projects.
    "trust/list" => fn trust_list(NoParams) -> TrustListResponse;
    /// The session's tools, MCP servers and choice of models, as they are now.
    "session/describe" => fn session_describe(SessionParams) -> DescribeResponse;
    /// What fills the session's context window.
    "session/context" => fn session_context(SessionParams) -> ContextResponse;
    /// One turn as spans of time and cost, with those of its agents.
    "session/trace" => fn session_trace(TraceParams) -> TraceResponse;
    /// The body of a request of the conversation, exactly as the model was sent it.
    "session/request" => fn session_request(RequestParams) -> RequestResponse;
    /// Tokens and money, grouped.
    "cost/report" => fn cost_report(CostParams) -> CostResponse;
    /// The slash commands that a prompt can be. With no session, only the built-in ones.
    "command/list" => fn command_list(SettingsParams) -> CommandListResponse;
    /// What an interactive client needs for its first screen, and the user's preferences for it.
    "chat/setup" => fn chat_setup(SettingsParams) -> ChatSetup;
    /// Saves the preferences that are named in the user's settings.
    "chat/configure" => fn chat_configure(ConfigureParams) -> EmptyResponse;
    /// What was typed and not sent. It is empty if there is nothing.
    "draft/get" => fn draft_get(DraftParams) -> Draft;
    /// Replaces the draft.
    "draft/save" => fn draft_save(DraftSaveParams) -> EmptyResponse;
    /// Prompts that the user has typed.
    "history/list" => fn history_list(HistoryParams) -> HistoryResponse;
    /// Adds one, unless it is longer than 16 KiB.
    "history/add" => fn history_add(HistoryAddParams) -> EmptyResponse;
    /// The paths that best match what follows an `@`, without ignored ones and those that rules hide.
    "file/complete" => fn file_complete(CompleteParams) -> CompleteResponse;
    /// The bytes of a file that the session's model could read without asking.
    "file/read" => fn file_read(FileReadParams) -> FileReadResponse;
    /// Has such a file count as read, so that the model may edit it.
    "file/seen" => fn file_seen(FileSeenParams) -> EmptyResponse;
    /// Runs the status line command of the settings.
    "statusline/run" => fn statusline_run(StatusLineParams) -> StatusLineResponse;
    /// Hatches the companion if need be, and mutes or unmutes it.
    "buddy/hatch" => fn buddy_hatch(BuddyParams) -> Buddy;
    /// The skills and custom commands, and what is wrong with them.
    "skill/list" => fn skill_list(SettingsParams) -> SkillListResponse;
    /// The plugins, with all that each holds and runs.
    "plugin/list" => fn plugin_list(SettingsParams) -> PluginListResponse;
    /// Fetches a plugin and says what it would run. Nothing changes until it is installed.
    "plugin/fetch" => fn plugin_fetch(PluginFetchParams) -> PluginFetchResponse;
    /// Installs exactly what was fetched, in place of any earlier version.
    "plugin/install" => fn plugin_install(PluginInstallParams) -> PluginInfo;
    /// Switches a plugin on or off.
    "plugin/enable" => fn plugin_enable(PluginEnableParams) -> EmptyResponse;
    /// Removes a plugin that was installed.
    "plugin/remove" => fn plugin_remove(PluginRemoveParams) -> EmptyResponse;
    /// The MCP servers, and the state of each.
    "mcp/list" => fn mcp_list(McpListParams) -> McpListResponse;
    /// What a server wrote to stderr or logged, and what became of it.
    "mcp/logs" => fn mcp_logs(McpServerParams) -> McpLogsResponse;
    /// Stops a server and starts it again, for all sessions that share it.
    "mcp/restart" => fn mcp_restart(McpServerParams) -> McpServer;
    /// Calls a server's tool for the client. The model learns nothing of it.
    "mcp/call" => fn mcp_call(McpCallParams) -> McpCallResponse;
    /// Reads a server's resource for the client, likewise.
    "mcp/resource" => fn mcp_resource(McpResourceParams) -> McpResourceResponse;
    /// Passes on what a server that lives in the client sends unasked.
    "mcp/deliver" => fn mcp_deliver(McpDeliverParams) -> EmptyResponse;
    /// Saves a server in one of the user's files.
    "mcp/add" => fn mcp_add(McpAddParams) -> McpFileResponse;
    /// Takes one out again.
    "mcp/remove" => fn mcp_remove(McpRemoveParams) -> McpFileResponse;
    /// Begins a login to a server.
    "mcp/login" => fn mcp_login(McpServerParams) -> McpLoginResponse;
    /// Waits up to 20 seconds for a login to end, or ends it with the browser's last address.
    "mcp/authorize" => fn mcp_authorize(McpAuthorizeParams) -> McpAuthorizeResponse;
    /// Removes a server's tokens.
    "mcp/logout" => fn mcp_logout(McpServerParams) -> LogoutResponse;
    /// A page of notes, the most useful first.
    "memory/list" => fn memory_list(MemoryListParams) -> MemoryListResponse;
    /// One note, even a deleted one, with its history.
    "memory/get" => fn memory_get(MemoryNameParams) -> MemoryGetResponse;
    /// The notes that best match some words.
    "memory/search" => fn memory_search(MemorySearchParams) -> MemoryListResponse;
    /// Adds or replaces a note. A conflict holds the text that the caller has not seen.
    "memory/save" => fn memory_save(MemorySaveParams) -> MemoryNote;
    /// Removes a note and its history for good.
    "memory/delete" => fn memory_delete(MemoryNameParams) -> MemoryDeleteResponse;
    /// Saves Markdown files as notes of one scope.
    "memory/import" => fn memory_import(MemoryImportParams) -> MemoryImportResponse;
    /// Replaces an agent type's user-scope notes with the project's snapshot.
    "memory/snapshot" => fn memory_snapshot(MemoryPlaceParams) -> MemoryImportResponse;
    /// Starts a session in which the model merges, corrects and prunes the notes.
    "memory/dream" => fn memory_dream(MemoryPlaceParams) -> MemoryDreamResponse;
    /// What a background command has printed so far. It may have ended.
    "task/output" => fn task_output(TaskOutputParams) -> TaskOutputResponse;
    /// What a command that the turn waits for has printed so far.
    "call/output" => fn call_output(CallOutputParams) -> TaskOutputResponse;
    /// Stops a background command, or an agent with all under it. Its `task.completed` event follows.
    "task/stop" => fn task_stop(TaskStopParams) -> EmptyResponse;
    /// The bytes of an image, a document or a large result.
    "blob/get" => fn blob_get(BlobParams) -> BlobResponse;
}

/// Reads named parameters. The error names the one that is wrong.
pub fn parse_params<P: DeserializeOwned>(raw: &Params<'_>) -> Result<P, ApiError> {
    let text = match raw.as_str() {
        None | Some("null" | "[]") => "{}",
        Some(text) if text.starts_with('{') => text,
        Some(_) => {
            return Err(ErrorCode::InvalidParams.with("send parameters by name, as an object"));
        }
    };
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(text)).map_err(
        |error| {
            // The message may quote a value, which can be megabytes long.
            let cause = one_line(&error.to_string(), 600);
            ErrorCode::InvalidParams.with(format!("{cause}; rpc.discover describes the parameters"))
        },
    )
}

impl<P: Serialize> ToRpcParams for ByName<P> {
    fn to_rpc_params(self) -> Result<Option<Box<JsonRawValue>>, serde_json::Error> {
        serde_json::value::to_raw_value(&self.0).map(Some)
    }
}

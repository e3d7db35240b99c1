//! The RPC methods. Each is a thin step from the wire to the engine.

mod subscriptions;

use std::path::PathBuf;
use std::sync::Arc;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use clauded_engine::{Engine, now_ms};
use clauded_proto::*;
use clauded_settings::Config;
use jsonrpsee::Methods;
use jsonrpsee::core::RegisterMethodError;
use tokio::sync::mpsc;

use crate::access::Access;
use crate::guard::Peer;
use crate::telemetry::Telemetry;

pub(crate) struct Api {
    engine: Arc<Engine>,
    access: Access,
    telemetry: Arc<Telemetry>,
    home: Home,
    url: String,
    program: PathBuf,
    started_at_ms: TimeMs,
    exits: mpsc::Sender<Exit>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Exit {
    Stop,
    Restart,
}

type Answer<T> = Result<T, ApiError>;

const DONE: Answer<EmptyResponse> = Ok(EmptyResponse {});

impl Api {
    pub(crate) fn new(
        engine: Arc<Engine>,
        access: Access,
        telemetry: Arc<Telemetry>,
        home: Home,
        url: String,
        program: PathBuf,
        exits: mpsc::Sender<Exit>,
    ) -> Self {
        Self { engine, access, telemetry, home, url, program, started_at_ms: now_ms(), exits }
    }

    pub(crate) fn into_methods(self) -> Result<Methods, RegisterMethodError> {
        let mut module = self.into_rpc()?;
        subscriptions::register(&mut module)?;
        Ok(module.into())
    }

    fn exit(&self, exit: Exit) -> Answer<EmptyResponse> {
        // If this fails, an exit is under way already.
        let _ = self.exits.try_send(exit);
        DONE
    }
}

/// Writes the methods whose parameters go to one method of the engine as they are.
macro_rules! forward {
    ($($method:ident($params:ty) $(-> $response:ty)? = $target:ident;)*) => {
        $(forward!(@one $method($params) $(-> $response)? = $target);)*
    };
    (@one $method:ident($params:ty) -> $response:ty = $target:ident) => {
        async fn $method(&self, params: $params) -> Answer<$response> {
            Ok(self.engine.$target(params).await?)
        }
    };
    (@one $method:ident($params:ty) = $target:ident) => {
        async fn $method(&self, params: $params) -> Answer<EmptyResponse> {
            self.engine.$target(params).await?;
            DONE
        }
    };
}

impl ApiServer for Api {
    forward! {
        agent_types(SettingsParams) -> AgentTypesResponse = agent_types;
        approval_list(ApprovalListParams) -> ApprovalListResponse = approvals;
        auth_status(CreateParams) -> AuthStatusResponse = auth_status;
        auth_test(AuthTestParams) -> AuthTestResponse = auth_test;
        buddy_hatch(BuddyParams) -> Buddy = hatch_buddy;
        chat_configure(ConfigureParams) = configure_chat;
        chat_setup(SettingsParams) -> ChatSetup = chat_setup;
        command_list(SettingsParams) -> CommandListResponse = command_list;
        cost_report(CostParams) -> CostResponse = cost;
        draft_save(DraftSaveParams) = save_draft;
        file_read(FileReadParams) -> FileReadResponse = read_file;
        file_seen(FileSeenParams) = count_as_read;
        fleet_list(FleetListParams) -> FleetListResponse = fleet;
        history_add(HistoryAddParams) = add_to_history;
        history_list(HistoryParams) -> HistoryResponse = prompt_history;
        hook_list(SettingsParams) -> HooksResponse = hooks;
        hook_setup(HookSetupParams) = start_setup_hooks;
        import_transcript(ImportParams) -> ImportResponse = import;
        instructions_list(SettingsParams) -> InstructionsResponse = instructions;
        lsp_list(SettingsParams) -> LspResponse = list_language_servers;
        mcp_add(McpAddParams) -> McpFileResponse = mcp_add;
        mcp_authorize(McpAuthorizeParams) -> McpAuthorizeResponse = mcp_authorize;
        mcp_call(McpCallParams) -> McpCallResponse = mcp_call;
        mcp_deliver(McpDeliverParams) = mcp_deliver;
        mcp_list(McpListParams) -> McpListResponse = mcp_list;
        mcp_login(McpServerParams) -> McpLoginResponse = mcp_login;
        mcp_logs(McpServerParams) -> McpLogsResponse = mcp_logs;
        mcp_remove(McpRemoveParams) -> McpFileResponse = mcp_remove;
        mcp_resource(McpResourceParams) -> McpResourceResponse = mcp_resource;
        mcp_restart(McpServerParams) -> McpServer = mcp_restart;
        memory_delete(MemoryNameParams) -> MemoryDeleteResponse = memory_delete;
        memory_get(MemoryNameParams) -> MemoryGetResponse = memory_get;
        memory_import(MemoryImportParams) -> MemoryImportResponse = memory_import;
        memory_list(MemoryListParams) -> MemoryListResponse = memory_list;
        memory_save(MemorySaveParams) -> MemoryNote = memory_save;
        memory_search(MemorySearchParams) -> MemoryListResponse = memory_search;
        model_list(SettingsParams) -> ModelListResponse = model_list;
        permission_check(PermissionCheckParams) -> PermissionCheckResponse = check_permission;
        permission_why(WhyParams) -> WhyResponse = why;
        plugin_enable(PluginEnableParams) = plugin_enable;
        plugin_fetch(PluginFetchParams) -> PluginFetchResponse = plugin_fetch;
        plugin_install(PluginInstallParams) -> PluginInfo = plugin_install;
        plugin_list(SettingsParams) -> PluginListResponse = plugin_list;
        plugin_remove(PluginRemoveParams) = plugin_remove;
        schedule_add(ScheduleAddParams) -> ScheduleResponse = add_schedule;
        schedule_file(ScheduleFileParams) -> ScheduleFileResponse = schedule_file;
        schedule_list(ScheduleListParams) -> ScheduleListResponse = list_schedules;
        schedule_run(ScheduleRunParams) -> ScheduleRunResponse = run_schedule;
        schedule_update(ScheduleUpdateParams) -> ScheduleResponse = update_schedule;
        session_close(CloseParams) = close;
        session_continue(ContinueParams) = continue_turn;
        session_diff(DiffParams) -> DiffResponse = diff;
        session_list(ListParams) -> ListResponse = list;
        session_recap(RecapParams) -> Recap = recap;
        session_request(RequestParams) -> RequestResponse = sent_request;
        session_retry(RetryParams) = retry;
        session_rewind(RewindParams) -> RewindResponse = rewind;
        session_search(SearchParams) -> SearchResponse = search;
        session_seen(SeenParams) = mark_seen;
        session_trace(TraceParams) -> TraceResponse = trace;
        session_transcript(TranscriptParams) -> TranscriptResponse = transcript;
        session_tree(TreeParams) -> TreeResponse = tree;
        session_update(UpdateParams) -> Session = update;
        settings_get(SettingsParams) -> SettingsResponse = settings;
        settings_save(SettingsSaveParams) = save_settings;
        skill_list(SettingsParams) -> SkillListResponse = skill_list;
        statusline_run(StatusLineParams) -> StatusLineResponse = status_line;
        task_stop(TaskStopParams) = stop_task;
        transfer_cancel(TransferParams) = cancel_transfer;
        transfer_check(ArrivalParams) = check_transfer;
        transfer_finish(ArrivalParams) -> Session = finish_transfer;
        transfer_read(TransferReadParams) -> TransferReadResponse = read_transfer;
        transfer_release(TransferParams) = release_transfer;
        transfer_start(TransferStartParams) -> TransferStartResponse = start_transfer;
        transfer_write(TransferWriteParams) = write_transfer;
        workflow_list(WorkflowListParams) -> WorkflowListResponse = workflow_list;
        workflow_save(WorkflowSaveParams) -> WorkflowSaveResponse = save_workflow;
        worktree_diff(WorktreeParams) -> WorktreeDiffResponse = worktree_diff;
        worktree_list(WorktreeListParams) -> WorktreeListResponse = list_worktrees;
        worktree_merge(WorktreeMergeParams) -> WorktreeMergeResponse = merge_worktree;
        worktree_prune(WorktreeListParams) -> WorktreeListResponse = prune_worktrees;
    }

    async fn discover(&self, _: NoParams) -> Answer<serde_json::Value> {
        Ok(openrpc_document())
    }

    async fn daemon_info(&self, _: NoParams) -> Answer<InfoResponse> {
        let topics =
            [SESSION_TOPIC, DAEMON_TOPIC, CLIENT_TOPIC, FLEET_TOPIC, CHECKLIST_TOPIC, DRAFT_TOPIC]
                .into_iter()
                .flat_map(|t| [t.subscribe, t.unsubscribe]);
        Ok(InfoResponse {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            protocol_version: PROTOCOL_VERSION,
            capabilities: METHODS.iter().copied().chain(topics).map(str::to_owned).collect(),
            pid: std::process::id(),
            started_at_ms: self.started_at_ms,
            home: self.home.root().to_owned(),
            user_home: std::env::home_dir().and_then(|home| home.canonicalize().ok()),
            url: self.url.clone(),
            loaded_sessions: self.engine.loaded_sessions(),
        })
    }

    async fn daemon_stop(&self, _: NoParams) -> Answer<EmptyResponse> {
        self.exit(Exit::Stop)
    }

    async fn daemon_restart(&self, _: NoParams) -> Answer<EmptyResponse> {
        // A successor that can't start would take every key in memory with it.
        let refuse = |cause| ErrorCode::InvalidSettings.with(format!("not restarting: {cause}"));
        let config =
            Config::load(&self.home.config()).map_err(|error| refuse(error.to_string()))?;
        clauded_engine::catalog(&config).map_err(|error| refuse(error.to_string()))?;
        if let Some(address) = config.listen.filter(|address| !address.ip().is_loopback()) {
            return Err(refuse(crate::DaemonError::NotLoopback(address).to_string()));
        }
        let runs = tokio::process::Command::new(&self.program).arg("--version").output().await;
        if !runs.is_ok_and(|output| output.status.success()) {
            return Err(refuse(format!(
                "{} does not run; install it again",
                self.program.display()
            )));
        }
        self.exit(Exit::Restart)
    }

    async fn daemon_backup(&self, params: BackupParams) -> Answer<BackupResponse> {
        Ok(BackupResponse { bytes: self.engine.backup(params).await? })
    }

    async fn daemon_check(&self, params: CheckParams) -> Answer<CheckResponse> {
        let telemetry = self.telemetry.check(&self.engine, params.clone());
        let (checks, telemetry) = tokio::join!(self.engine.check(params), telemetry);
        Ok(CheckResponse { checks: checks.into_iter().chain(telemetry).collect() })
    }

    async fn remote_enable(&self, params: RemoteEnableParams) -> Answer<RemoteStatus> {
        self.access.remote.enable(params).await
    }

    async fn remote_disable(&self, _: NoParams) -> Answer<RemoteStatus> {
        self.access.remote.disable().await
    }

    async fn remote_status(&self, _: NoParams) -> Answer<RemoteStatus> {
        Ok(self.access.remote.status().await)
    }

    async fn device_invite(&self, params: InviteParams) -> Answer<Invitation> {
        self.access.invite(params).await
    }

    async fn device_list(&self, _: NoParams) -> Answer<DeviceListResponse> {
        Ok(DeviceListResponse { devices: self.access.devices.list() })
    }

    async fn device_revoke(&self, params: RevokeParams) -> Answer<Device> {
        self.access.revoke(params, &Peer::current())
    }

    async fn device_self(&self, _: NoParams) -> Answer<DeviceSelfResponse> {
        Ok(Peer::current().into())
    }

    async fn auth_login(&self, params: LoginParams) -> Answer<LoginResponse> {
        Ok(LoginResponse { base_url: self.engine.login(params)? })
    }

    async fn auth_logout(&self, _: NoParams) -> Answer<LogoutResponse> {
        Ok(LogoutResponse { removed: self.engine.logout()? })
    }

    async fn session_create(&self, params: CreateParams) -> Answer<CreateResponse> {
        Ok(CreateResponse { session_id: self.engine.create(params).await? })
    }

    async fn session_prompt(&self, params: PromptParams) -> Answer<PromptResponse> {
        let params = PromptParams { device: Peer::current().device_name(), ..params };
        Ok(PromptResponse { seq: self.engine.prompt(params).await? })
    }

    async fn session_get(&self, params: SessionParams) -> Answer<Session> {
        Ok(self.engine.session(&params.session_id).await?)
    }

    async fn notify_test(&self, _: NoParams) -> Answer<NotifyTestResponse> {
        Ok(self.engine.test_notices().await?)
    }

    async fn agent_message(&self, params: PeerMessageParams) -> Answer<PeerMessageResponse> {
        let params =
            crate::machines::with_known_sender(&self.home, Peer::current().device_name(), params);
        Ok(PeerMessageResponse { session_id: self.engine.receive_from_peer(params).await? })
    }

    async fn session_events(&self, params: EventsParams) -> Answer<EventsResponse> {
        Ok(EventsResponse { events: self.engine.events(params).await? })
    }

    async fn session_interrupt(&self, params: InterruptParams) -> Answer<InterruptResponse> {
        Ok(InterruptResponse { prompt_id: self.engine.interrupt(params).await? })
    }

    async fn session_background(&self, params: BackgroundParams) -> Answer<BackgroundResponse> {
        Ok(BackgroundResponse { call_ids: self.engine.move_to_background(params).await? })
    }

    async fn session_fork(&self, params: ForkParams) -> Answer<CreateResponse> {
        Ok(CreateResponse { session_id: self.engine.fork(params).await? })
    }

    async fn import_status(&self, _: NoParams) -> Answer<ImportStatusResponse> {
        Ok(self.engine.import_status())
    }

    async fn transfer_discard(&self, params: TransferParams) -> Answer<EmptyResponse> {
        self.engine.discard_transfer(&params.transfer_id).await?;
        DONE
    }

    async fn session_delete(&self, params: SessionParams) -> Answer<EmptyResponse> {
        self.engine.delete(&params.session_id).await?;
        DONE
    }

    async fn checklist_list(&self, params: ChecklistParams) -> Answer<Checklist> {
        Ok(self.engine.checklist(params.list).await?)
    }

    async fn checklist_get(&self, params: ChecklistItemParams) -> Answer<ChecklistItem> {
        Ok(self.engine.checklist_item(params.list, params.id).await?)
    }

    async fn checklist_add(&self, params: ChecklistAddParams) -> Answer<ChecklistItem> {
        Ok(self.engine.add_for_client(params.list, params.item).await?)
    }

    async fn checklist_update(&self, params: ChecklistUpdateParams) -> Answer<ChecklistItem> {
        Ok(self.engine.update_for_client(params.list, params.id, params.changes).await?)
    }

    async fn schedule_get(&self, params: ScheduleParams) -> Answer<ScheduleResponse> {
        Ok(self.engine.schedule(&params.schedule).await?)
    }

    async fn schedule_delete(&self, params: ScheduleParams) -> Answer<EmptyResponse> {
        self.engine.delete_schedule(&params.schedule).await?;
        DONE
    }

    async fn schedule_repository(
        &self,
        params: ScheduleRepositoryParams,
    ) -> Answer<ScheduleResponse> {
        Ok(self.engine.add_repository(&params.repository).await?)
    }

    async fn approval_answer(&self, params: AnswerParams) -> Answer<EmptyResponse> {
        self.engine
            .answer(AnswerParams { device: Peer::current().device_name(), ..params })
            .await?;
        DONE
    }

    async fn callback_answer(&self, params: CallbackAnswerParams) -> Answer<EmptyResponse> {
        self.engine.answer_callback(params)?;
        DONE
    }

    async fn workflow_get(&self, params: WorkflowParams) -> Answer<WorkflowResponse> {
        Ok(self.engine.workflow(&params.run_id).await?)
    }

    async fn workflow_pause(&self, params: WorkflowParams) -> Answer<EmptyResponse> {
        self.engine.pause_workflow(&params.run_id, true).await?;
        DONE
    }

    async fn workflow_resume(&self, params: WorkflowParams) -> Answer<EmptyResponse> {
        self.engine.pause_workflow(&params.run_id, false).await?;
        DONE
    }

    async fn workflow_stop(&self, params: WorkflowParams) -> Answer<EmptyResponse> {
        self.engine.stop_workflow(&params.run_id).await?;
        DONE
    }

    async fn goal_clear(&self, params: SessionParams) -> Answer<EmptyResponse> {
        self.engine.clear_goal(&params.session_id).await?;
        DONE
    }

    async fn lsp_stop(&self, params: LspStopParams) -> Answer<LspStopResponse> {
        Ok(LspStopResponse { stopped: self.engine.stop_language_servers(params.name.as_deref()) })
    }

    async fn trust_get(&self, params: TrustParams) -> Answer<TrustResponse> {
        Ok(self.engine.trust(&params)?)
    }

    async fn trust_grant(&self, params: TrustParams) -> Answer<TrustResponse> {
        Ok(self.engine.grant_trust(&params).await?)
    }

    async fn trust_revoke(&self, params: TrustParams) -> Answer<TrustResponse> {
        Ok(self.engine.revoke_trust(&params).await?)
    }

    async fn trust_list(&self, _: NoParams) -> Answer<TrustListResponse> {
        Ok(TrustListResponse { projects: self.engine.trusted_projects() })
    }

    async fn session_describe(&self, params: SessionParams) -> Answer<DescribeResponse> {
        Ok(self.engine.describe_session(&params.session_id).await?)
    }

    async fn session_context(&self, params: SessionParams) -> Answer<ContextResponse> {
        Ok(self.engine.context(&params.session_id).await?)
    }

    async fn draft_get(&self, params: DraftParams) -> Answer<Draft> {
        Ok(self.engine.saved_draft(&params.place).await?)
    }

    async fn file_complete(&self, params: CompleteParams) -> Answer<CompleteResponse> {
        Ok(CompleteResponse { paths: self.engine.complete_file(params).await? })
    }

    async fn mcp_logout(&self, params: McpServerParams) -> Answer<LogoutResponse> {
        Ok(LogoutResponse { removed: self.engine.mcp_logout(params).await? })
    }

    async fn memory_snapshot(&self, params: MemoryPlaceParams) -> Answer<MemoryImportResponse> {
        Ok(self.engine.memory_snapshot(params.place).await?)
    }

    async fn memory_dream(&self, params: MemoryPlaceParams) -> Answer<MemoryDreamResponse> {
        Ok(MemoryDreamResponse { session_id: self.engine.memory_dream(params.place).await? })
    }

    async fn call_output(&self, params: CallOutputParams) -> Answer<TaskOutputResponse> {
        Ok(TaskOutputResponse { text: self.engine.call_output(params).await? })
    }

    async fn task_output(&self, params: TaskOutputParams) -> Answer<TaskOutputResponse> {
        Ok(TaskOutputResponse { text: self.engine.task_output(params).await? })
    }

    async fn blob_get(&self, params: BlobParams) -> Answer<BlobResponse> {
        Ok(BlobResponse { data: BASE64_STANDARD.encode(self.engine.blob(params).await?) })
    }
}

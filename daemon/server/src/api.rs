//! The RPC methods. Each is a thin step from the wire to the engine.

use std::path::PathBuf;
use std::sync::Arc;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use clauded_engine::Engine;
use clauded_proto::*;
use clauded_settings::Config;
use jsonrpsee::core::{RegisterMethodError, SubscriptionResult};
use jsonrpsee::{Methods, PendingSubscriptionSink};
use serde::Serialize;
use tokio::sync::mpsc;

use crate::access::Access;
use crate::devices::now_ms;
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
        let Topic { subscribe, notification, unsubscribe } = SESSION_TOPIC;
        module.register_subscription(
            subscribe,
            notification,
            unsubscribe,
            |params, pending, api, sender| async move {
                let source = async {
                    let mut events = api.engine.subscribe(parse_params(&params)?).await?;
                    if sender.get() == Some(&DeviceScope::Watch) {
                        events.look_on();
                    }
                    Ok(events)
                };
                forward(pending, source.await).await
            },
        )?;
        let Topic { subscribe, notification, unsubscribe } = DAEMON_TOPIC;
        module.register_subscription(
            subscribe,
            notification,
            unsubscribe,
            |params, pending, api, _| async move {
                let source = async {
                    parse_params::<NoParams>(&params)?;
                    Ok(api.engine.watch().await?)
                };
                forward(pending, source.await).await
            },
        )?;
        let Topic { subscribe, notification, unsubscribe } = FLEET_TOPIC;
        module.register_subscription(
            subscribe,
            notification,
            unsubscribe,
            |params, pending, api, _| async move {
                let source = parse_params(&params).map(|params| api.engine.follow_fleet(params));
                forward(pending, source).await
            },
        )?;
        let Topic { subscribe, notification, unsubscribe } = CHECKLIST_TOPIC;
        module.register_subscription(
            subscribe,
            notification,
            unsubscribe,
            |params, pending, api, _| async move {
                let source =
                    async { Ok(api.engine.watch_checklist(parse_params(&params)?).await?) };
                forward(pending, source.await).await
            },
        )?;
        let Topic { subscribe, notification, unsubscribe } = DRAFT_TOPIC;
        module.register_subscription(
            subscribe,
            notification,
            unsubscribe,
            |params, pending, api, _| async move {
                let watch = |DraftParams { place }| api.engine.watch_draft(place);
                forward(pending, parse_params(&params).map(watch)).await
            },
        )?;
        let Topic { subscribe, notification, unsubscribe } = CLIENT_TOPIC;
        module.register_subscription(
            subscribe,
            notification,
            unsubscribe,
            |params, pending, api, _| async move {
                let source = async { Ok(api.engine.attend(parse_params(&params)?).await?) };
                forward(pending, source.await).await
            },
        )?;
        Ok(module.into())
    }

    fn exit(&self, exit: Exit) -> Answer<EmptyResponse> {
        // If this fails, an exit is under way already.
        let _ = self.exits.try_send(exit);
        DONE
    }
}

/// What a subscription reads from. No events means the end.
trait Source: Send {
    type Event: Serialize + Send + Sync;

    fn next(&mut self) -> impl Future<Output = Answer<Vec<Arc<Self::Event>>>> + Send;
}

impl Source for clauded_engine::Subscription {
    type Event = Event;

    async fn next(&mut self) -> Answer<Vec<Arc<Event>>> {
        Ok(self.next().await?)
    }
}

impl Source for clauded_engine::Watcher {
    type Event = DaemonEvent;

    async fn next(&mut self) -> Answer<Vec<Arc<DaemonEvent>>> {
        Ok(self.next().await)
    }
}

impl Source for clauded_engine::Follower {
    type Event = FleetEvent;

    async fn next(&mut self) -> Answer<Vec<Arc<FleetEvent>>> {
        Ok(self.next().await?)
    }
}

impl Source for clauded_engine::ChecklistWatcher {
    type Event = ChecklistEvent;

    async fn next(&mut self) -> Answer<Vec<Arc<ChecklistEvent>>> {
        Ok(vec![Arc::new(self.next().await?)])
    }
}

impl Source for clauded_engine::DraftWatcher {
    type Event = DraftEvent;

    async fn next(&mut self) -> Answer<Vec<Arc<DraftEvent>>> {
        Ok(vec![Arc::new(self.next().await?)])
    }
}

impl Source for clauded_engine::Attendance {
    type Event = EmptyResponse;

    async fn next(&mut self) -> Answer<Vec<Arc<EmptyResponse>>> {
        std::future::pending().await
    }
}

async fn forward(
    pending: PendingSubscriptionSink,
    source: Answer<impl Source>,
) -> SubscriptionResult {
    let mut source = match source {
        Ok(source) => source,
        Err(error) => {
            pending.reject(error).await;
            return Ok(());
        }
    };
    let sink = pending.accept().await?;
    loop {
        let events = tokio::select! {
            events = source.next() => events?,
            () = sink.closed() => return Ok(()),
        };
        if events.is_empty() {
            return Ok(());
        }
        for event in events {
            if sink.send(serde_json::value::to_raw_value(&event)?).await.is_err() {
                return Ok(());
            }
        }
    }
}

impl ApiServer for Api {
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

    async fn auth_status(&self, params: CreateParams) -> Answer<AuthStatusResponse> {
        Ok(self.engine.auth_status(params).await?)
    }

    async fn auth_test(&self, params: AuthTestParams) -> Answer<AuthTestResponse> {
        Ok(self.engine.auth_test(params).await?)
    }

    async fn model_list(&self, params: SettingsParams) -> Answer<ModelListResponse> {
        Ok(self.engine.model_list(params).await?)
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

    async fn session_list(&self, params: ListParams) -> Answer<ListResponse> {
        Ok(self.engine.list(params).await?)
    }

    async fn fleet_list(&self, params: FleetListParams) -> Answer<FleetListResponse> {
        Ok(self.engine.fleet(params).await?)
    }

    async fn session_seen(&self, params: SeenParams) -> Answer<EmptyResponse> {
        self.engine.mark_seen(params).await?;
        DONE
    }

    async fn session_recap(&self, params: RecapParams) -> Answer<Recap> {
        Ok(self.engine.recap(params).await?)
    }

    async fn notify_test(&self, _: NoParams) -> Answer<NotifyTestResponse> {
        Ok(self.engine.test_notices().await?)
    }

    async fn session_tree(&self, params: TreeParams) -> Answer<TreeResponse> {
        Ok(self.engine.tree(params).await?)
    }

    async fn agent_message(&self, params: PeerMessageParams) -> Answer<PeerMessageResponse> {
        let params =
            crate::machines::with_known_sender(&self.home, Peer::current().device_name(), params);
        Ok(PeerMessageResponse { session_id: self.engine.receive_from_peer(params).await? })
    }

    async fn agent_types(&self, params: SettingsParams) -> Answer<AgentTypesResponse> {
        Ok(self.engine.agent_types(params).await?)
    }

    async fn session_events(&self, params: EventsParams) -> Answer<EventsResponse> {
        Ok(EventsResponse { events: self.engine.events(params).await? })
    }

    async fn session_interrupt(&self, params: InterruptParams) -> Answer<InterruptResponse> {
        Ok(InterruptResponse { prompt_id: self.engine.interrupt(params).await? })
    }

    async fn session_continue(&self, params: ContinueParams) -> Answer<EmptyResponse> {
        self.engine.continue_turn(params).await?;
        DONE
    }

    async fn session_retry(&self, params: RetryParams) -> Answer<EmptyResponse> {
        self.engine.retry(params).await?;
        DONE
    }

    async fn session_background(&self, params: BackgroundParams) -> Answer<BackgroundResponse> {
        Ok(BackgroundResponse { call_ids: self.engine.move_to_background(params).await? })
    }

    async fn session_update(&self, params: UpdateParams) -> Answer<Session> {
        Ok(self.engine.update(params).await?)
    }

    async fn session_fork(&self, params: ForkParams) -> Answer<CreateResponse> {
        Ok(CreateResponse { session_id: self.engine.fork(params).await? })
    }

    async fn session_rewind(&self, params: RewindParams) -> Answer<RewindResponse> {
        Ok(self.engine.rewind(params).await?)
    }

    async fn session_diff(&self, params: DiffParams) -> Answer<DiffResponse> {
        Ok(self.engine.diff(params).await?)
    }

    async fn import_transcript(&self, params: ImportParams) -> Answer<ImportResponse> {
        Ok(self.engine.import(params).await?)
    }

    async fn import_status(&self, _: NoParams) -> Answer<ImportStatusResponse> {
        Ok(self.engine.import_status())
    }

    async fn transfer_start(&self, params: TransferStartParams) -> Answer<TransferStartResponse> {
        Ok(self.engine.start_transfer(params).await?)
    }

    async fn transfer_read(&self, params: TransferReadParams) -> Answer<TransferReadResponse> {
        Ok(self.engine.read_transfer(params).await?)
    }

    async fn transfer_write(&self, params: TransferWriteParams) -> Answer<EmptyResponse> {
        self.engine.write_transfer(params).await?;
        DONE
    }

    async fn transfer_check(&self, params: ArrivalParams) -> Answer<EmptyResponse> {
        self.engine.check_transfer(params).await?;
        DONE
    }

    async fn transfer_release(&self, params: TransferParams) -> Answer<EmptyResponse> {
        self.engine.release_transfer(params).await?;
        DONE
    }

    async fn transfer_finish(&self, params: ArrivalParams) -> Answer<Session> {
        Ok(self.engine.finish_transfer(params).await?)
    }

    async fn transfer_cancel(&self, params: TransferParams) -> Answer<EmptyResponse> {
        self.engine.cancel_transfer(params).await?;
        DONE
    }

    async fn transfer_discard(&self, params: TransferParams) -> Answer<EmptyResponse> {
        self.engine.discard_transfer(&params.transfer_id).await?;
        DONE
    }

    async fn session_search(&self, params: SearchParams) -> Answer<SearchResponse> {
        Ok(self.engine.search(params).await?)
    }

    async fn session_close(&self, params: CloseParams) -> Answer<EmptyResponse> {
        self.engine.close(params).await?;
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

    async fn worktree_list(&self, params: WorktreeListParams) -> Answer<WorktreeListResponse> {
        Ok(self.engine.list_worktrees(params).await?)
    }

    async fn worktree_diff(&self, params: WorktreeParams) -> Answer<WorktreeDiffResponse> {
        Ok(self.engine.worktree_diff(params).await?)
    }

    async fn worktree_merge(&self, params: WorktreeMergeParams) -> Answer<WorktreeMergeResponse> {
        Ok(self.engine.merge_worktree(params).await?)
    }

    async fn worktree_prune(&self, params: WorktreeListParams) -> Answer<WorktreeListResponse> {
        Ok(self.engine.prune_worktrees(params).await?)
    }

    async fn schedule_add(&self, params: ScheduleAddParams) -> Answer<ScheduleResponse> {
        Ok(self.engine.add_schedule(params).await?)
    }

    async fn schedule_list(&self, params: ScheduleListParams) -> Answer<ScheduleListResponse> {
        Ok(self.engine.list_schedules(params).await?)
    }

    async fn schedule_get(&self, params: ScheduleParams) -> Answer<ScheduleResponse> {
        Ok(self.engine.schedule(&params.schedule).await?)
    }

    async fn schedule_update(&self, params: ScheduleUpdateParams) -> Answer<ScheduleResponse> {
        Ok(self.engine.update_schedule(params).await?)
    }

    async fn schedule_run(&self, params: ScheduleRunParams) -> Answer<ScheduleRunResponse> {
        Ok(self.engine.run_schedule(params).await?)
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

    async fn schedule_file(&self, params: ScheduleFileParams) -> Answer<ScheduleFileResponse> {
        Ok(self.engine.schedule_file(params).await?)
    }

    async fn approval_list(&self, params: ApprovalListParams) -> Answer<ApprovalListResponse> {
        Ok(self.engine.approvals(params).await?)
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

    async fn permission_check(
        &self,
        params: PermissionCheckParams,
    ) -> Answer<PermissionCheckResponse> {
        Ok(self.engine.check_permission(params).await?)
    }

    async fn permission_why(&self, params: WhyParams) -> Answer<WhyResponse> {
        Ok(self.engine.why(params).await?)
    }

    async fn settings_get(&self, params: SettingsParams) -> Answer<SettingsResponse> {
        Ok(self.engine.settings(params).await?)
    }

    async fn instructions_list(&self, params: SettingsParams) -> Answer<InstructionsResponse> {
        Ok(self.engine.instructions(params).await?)
    }

    async fn workflow_list(&self, params: WorkflowListParams) -> Answer<WorkflowListResponse> {
        Ok(self.engine.workflow_list(params).await?)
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

    async fn workflow_save(&self, params: WorkflowSaveParams) -> Answer<WorkflowSaveResponse> {
        Ok(self.engine.save_workflow(params).await?)
    }

    async fn goal_clear(&self, params: SessionParams) -> Answer<EmptyResponse> {
        self.engine.clear_goal(&params.session_id).await?;
        DONE
    }

    async fn lsp_list(&self, params: SettingsParams) -> Answer<LspResponse> {
        Ok(self.engine.list_language_servers(params).await?)
    }

    async fn lsp_stop(&self, params: LspStopParams) -> Answer<LspStopResponse> {
        Ok(LspStopResponse { stopped: self.engine.stop_language_servers(params.name.as_deref()) })
    }

    async fn hook_list(&self, params: SettingsParams) -> Answer<HooksResponse> {
        Ok(self.engine.hooks(params).await?)
    }

    async fn hook_setup(&self, params: HookSetupParams) -> Answer<EmptyResponse> {
        self.engine.start_setup_hooks(params).await?;
        DONE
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

    async fn session_transcript(&self, params: TranscriptParams) -> Answer<TranscriptResponse> {
        Ok(self.engine.transcript(params).await?)
    }

    async fn settings_save(&self, params: SettingsSaveParams) -> Answer<EmptyResponse> {
        self.engine.save_settings(params).await?;
        DONE
    }

    async fn file_read(&self, params: FileReadParams) -> Answer<FileReadResponse> {
        Ok(self.engine.read_file(params).await?)
    }

    async fn file_seen(&self, params: FileSeenParams) -> Answer<EmptyResponse> {
        self.engine.count_as_read(params).await?;
        DONE
    }

    async fn session_describe(&self, params: SessionParams) -> Answer<DescribeResponse> {
        Ok(self.engine.describe_session(&params.session_id).await?)
    }

    async fn session_context(&self, params: SessionParams) -> Answer<ContextResponse> {
        Ok(self.engine.context(&params.session_id).await?)
    }

    async fn session_trace(&self, params: TraceParams) -> Answer<TraceResponse> {
        Ok(self.engine.trace(params).await?)
    }

    async fn session_request(&self, params: RequestParams) -> Answer<RequestResponse> {
        Ok(self.engine.sent_request(params).await?)
    }

    async fn cost_report(&self, params: CostParams) -> Answer<CostResponse> {
        Ok(self.engine.cost(params).await?)
    }

    async fn command_list(&self, params: SettingsParams) -> Answer<CommandListResponse> {
        Ok(self.engine.command_list(params).await?)
    }

    async fn chat_setup(&self, params: SettingsParams) -> Answer<ChatSetup> {
        Ok(self.engine.chat_setup(params).await?)
    }

    async fn chat_configure(&self, params: ConfigureParams) -> Answer<EmptyResponse> {
        self.engine.configure_chat(params).await?;
        DONE
    }

    async fn draft_get(&self, params: DraftParams) -> Answer<Draft> {
        Ok(self.engine.saved_draft(&params.place).await?)
    }

    async fn draft_save(&self, params: DraftSaveParams) -> Answer<EmptyResponse> {
        self.engine.save_draft(params).await?;
        DONE
    }

    async fn history_list(&self, params: HistoryParams) -> Answer<HistoryResponse> {
        Ok(self.engine.prompt_history(params).await?)
    }

    async fn history_add(&self, params: HistoryAddParams) -> Answer<EmptyResponse> {
        self.engine.add_to_history(params).await?;
        DONE
    }

    async fn file_complete(&self, params: CompleteParams) -> Answer<CompleteResponse> {
        Ok(CompleteResponse { paths: self.engine.complete_file(params).await? })
    }

    async fn statusline_run(&self, params: StatusLineParams) -> Answer<StatusLineResponse> {
        Ok(self.engine.status_line(params).await?)
    }

    async fn buddy_hatch(&self, params: BuddyParams) -> Answer<Buddy> {
        Ok(self.engine.hatch_buddy(params).await?)
    }

    async fn plugin_list(&self, params: SettingsParams) -> Answer<PluginListResponse> {
        Ok(self.engine.plugin_list(params).await?)
    }

    async fn plugin_fetch(&self, params: PluginFetchParams) -> Answer<PluginFetchResponse> {
        Ok(self.engine.plugin_fetch(params).await?)
    }

    async fn plugin_install(&self, params: PluginInstallParams) -> Answer<PluginInfo> {
        Ok(self.engine.plugin_install(params).await?)
    }

    async fn plugin_enable(&self, params: PluginEnableParams) -> Answer<EmptyResponse> {
        self.engine.plugin_enable(params).await?;
        Ok(EmptyResponse {})
    }

    async fn plugin_remove(&self, params: PluginRemoveParams) -> Answer<EmptyResponse> {
        self.engine.plugin_remove(params).await?;
        Ok(EmptyResponse {})
    }

    async fn skill_list(&self, params: SettingsParams) -> Answer<SkillListResponse> {
        Ok(self.engine.skill_list(params).await?)
    }

    async fn mcp_list(&self, params: McpListParams) -> Answer<McpListResponse> {
        Ok(self.engine.mcp_list(params).await?)
    }

    async fn mcp_logs(&self, params: McpServerParams) -> Answer<McpLogsResponse> {
        Ok(self.engine.mcp_logs(params).await?)
    }

    async fn mcp_restart(&self, params: McpServerParams) -> Answer<McpServer> {
        Ok(self.engine.mcp_restart(params).await?)
    }

    async fn mcp_call(&self, params: McpCallParams) -> Answer<McpCallResponse> {
        Ok(self.engine.mcp_call(params).await?)
    }

    async fn mcp_resource(&self, params: McpResourceParams) -> Answer<McpResourceResponse> {
        Ok(self.engine.mcp_resource(params).await?)
    }

    async fn mcp_deliver(&self, params: McpDeliverParams) -> Answer<EmptyResponse> {
        self.engine.mcp_deliver(params).await?;
        DONE
    }

    async fn mcp_add(&self, params: McpAddParams) -> Answer<McpFileResponse> {
        Ok(self.engine.mcp_add(params).await?)
    }

    async fn mcp_remove(&self, params: McpRemoveParams) -> Answer<McpFileResponse> {
        Ok(self.engine.mcp_remove(params).await?)
    }

    async fn mcp_login(&self, params: McpServerParams) -> Answer<McpLoginResponse> {
        Ok(self.engine.mcp_login(params).await?)
    }

    async fn mcp_authorize(&self, params: McpAuthorizeParams) -> Answer<McpAuthorizeResponse> {
        Ok(self.engine.mcp_authorize(params).await?)
    }

    async fn mcp_logout(&self, params: McpServerParams) -> Answer<LogoutResponse> {
        Ok(LogoutResponse { removed: self.engine.mcp_logout(params).await? })
    }

    async fn memory_list(&self, params: MemoryListParams) -> Answer<MemoryListResponse> {
        Ok(self.engine.memory_list(params).await?)
    }

    async fn memory_get(&self, params: MemoryNameParams) -> Answer<MemoryGetResponse> {
        Ok(self.engine.memory_get(params).await?)
    }

    async fn memory_search(&self, params: MemorySearchParams) -> Answer<MemoryListResponse> {
        Ok(self.engine.memory_search(params).await?)
    }

    async fn memory_save(&self, params: MemorySaveParams) -> Answer<MemoryNote> {
        Ok(self.engine.memory_save(params).await?)
    }

    async fn memory_delete(&self, params: MemoryNameParams) -> Answer<MemoryDeleteResponse> {
        Ok(self.engine.memory_delete(params).await?)
    }

    async fn memory_import(&self, params: MemoryImportParams) -> Answer<MemoryImportResponse> {
        Ok(self.engine.memory_import(params).await?)
    }

    async fn memory_snapshot(&self, params: MemoryPlaceParams) -> Answer<MemoryImportResponse> {
        Ok(self.engine.memory_snapshot(params.place).await?)
    }

    async fn memory_dream(&self, params: MemoryPlaceParams) -> Answer<MemoryDreamResponse> {
        Ok(MemoryDreamResponse { session_id: self.engine.memory_dream(params.place).await? })
    }

    async fn task_output(&self, params: TaskOutputParams) -> Answer<TaskOutputResponse> {
        Ok(TaskOutputResponse { text: self.engine.task_output(params).await? })
    }

    async fn task_stop(&self, params: TaskStopParams) -> Answer<EmptyResponse> {
        self.engine.stop_task(params).await?;
        DONE
    }

    async fn blob_get(&self, params: BlobParams) -> Answer<BlobResponse> {
        Ok(BlobResponse { data: BASE64_STANDARD.encode(self.engine.blob(params).await?) })
    }
}

//! The session's MCP servers: following their state, telling the model, and waiting for the one
//! that a step needs. No step waits for any other.

use std::sync::Arc;
use std::time::Duration;

use clauded_proto::{Env, EpochReason, McpScope, McpState, RequestStatus, TurnEnd};
use clauded_settings::references;
use clauded_tools::mcp::{READ_RESOURCE, Server, Status, resource_tools};
use clauded_tools::{Tool, ToolSpec};
use serde_json::json;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::request::Exchange;
use super::{Actor, Launch};
use crate::EngineError;
use crate::context::Versions;
use crate::log::PendingCall;
use crate::log::record::Record;
use crate::mcp::consulting::{Consultation, Consulted};
use crate::mcp::{Entry, McpUser, Servers, channels, describe, wording};
use crate::notes::Note;
use crate::permissions::Permissions;
use crate::tool_search;
use crate::toolbox::Deferral;

/// From a server's start, for a step that may or may not need it.
const SHORT_PATIENCE: Duration = Duration::from_secs(5);
/// For the names of all servers' tools together.
const LISTING_BYTES: usize = 10_000;
const MENTIONS: usize = 20;

#[derive(Default)]
pub(super) struct Serving {
    pub(super) servers: Arc<Servers>,
    /// What they were read with. `None` has them read again.
    basis: Option<(Arc<Permissions>, Arc<Env>)>,
    /// Of those that are offered, when `tools` was made.
    statuses: Vec<Status>,
    pub(super) tools: Vec<Arc<dyn Tool>>,
    /// The epoch may lack one of those.
    has_new_tools: bool,
    /// How many prompts there had been when the servers were last consulted about one.
    consulted: u32,
}

impl Serving {
    pub(super) fn read_again(&mut self) {
        self.basis = None;
    }

    /// After a rewind, the next prompt may have the number of one that was consulted about.
    pub(super) fn forget_prompts(&mut self) {
        self.consulted = 0;
    }
}

impl Actor {
    pub(super) fn mcp_user<'a>(&'a self, permissions: &'a Permissions) -> McpUser<'a> {
        McpUser {
            root: self.log.state().session.root_id(),
            setup: &self.log.state().setup,
            permissions,
            env: &self.servers_env,
        }
    }

    /// Starts the servers if need be, and takes up their tools as they are now.
    pub(super) fn follow_servers(&mut self, permissions: &Arc<Permissions>) {
        let is_current = self.serving.basis.as_ref().is_some_and(|(known, env)| {
            Arc::ptr_eq(known, permissions) && Arc::ptr_eq(env, &self.servers_env)
        });
        if !is_current {
            let servers = Arc::new(self.engine.start_servers(self.mcp_user(permissions)));
            self.serving.servers = servers;
            self.serving.basis = Some((Arc::clone(permissions), Arc::clone(&self.servers_env)));
            if !self.serving.servers.entries.is_empty() {
                self.engine.mcp.pool.stop_replaced(self.log.id());
            }
        }
        let Serving { servers, statuses, tools, has_new_tools, .. } = &mut self.serving;
        let now: Vec<_> = servers.offered().map(|(_, server)| server.status()).collect();
        let gist =
            |status: &Status| (status.catalog.as_ref().map(Arc::as_ptr), status.needs_login());
        if !is_current || !now.iter().map(gist).eq(statuses.iter().map(gist)) {
            let mut with_resources = Vec::new();
            tools.clear();
            for ((_, server), status) in servers.offered().zip(&now) {
                tools.extend(tools_of(server, status));
                let has_resources = status.catalog.as_ref().is_some_and(|it| it.has_resources);
                with_resources.extend(has_resources.then(|| Arc::clone(server)));
            }
            tools.extend(resource_tools(&with_resources));
            *has_new_tools = !tools.is_empty();
        }
        *statuses = now;
    }

    /// Returns whether the request must wait for what its prompt needs from servers.
    pub(super) fn consult_about_prompt(&mut self, permissions: &Permissions) -> bool {
        let state = self.log.state();
        let (conversation, Some(turn)) = (&state.conversation, &state.turn) else { return false };
        let (prompts, command) = (&conversation.unbriefed.prompts, &turn.options.mcp_prompt);
        if (self.serving.servers.entries.is_empty() && command.is_none())
            || prompts.is_empty()
            || std::mem::replace(&mut self.serving.consulted, conversation.prompts)
                == conversation.prompts
        {
            return false;
        }
        let said = prompts.last().map(|text| text.to_lowercase()).unwrap_or_default();
        let rules = turn.options.allowed_tools.iter().chain(&state.session.allowed_tools);
        let rules: Vec<_> = rules.chain(state.setup.listed_tools()).collect();
        let can_search = !state.setup.has_tool_list()
            && state.setup.role.mcp_servers.is_none()
            && state.setup.offers(tool_search::NAME)
            && Deferral::of(&self.env) == Deferral::Always
            && !permissions.rules.hides_tool(tool_search::NAME);
        let awaited = self.starting(|entry| {
            let is_allowed = rules.iter().any(|it| format!("{it}__").starts_with(&entry.prefix));
            let is_named = is_allowed || mentions(&said, entry);
            (is_named || !can_search || entry.declared.config.always_load).then_some(is_named)
        });
        let command = command.clone().filter(|_| turn.replies == 0);
        let mentions = self.resource_mentions(permissions);
        self.consult(Consultation { awaited, command, mentions })
    }

    /// The servers that must have started before this call can be looked at.
    pub(super) fn awaited_by(&self, call: &PendingCall) -> Consultation {
        let awaited = if call.name == tool_search::NAME && !self.serving.statuses.is_empty() {
            let query = call.input["query"].as_str().unwrap_or_default().trim().to_lowercase();
            let specs: Vec<&ToolSpec> = self.all_tools().map(Tool::spec).collect();
            let finds_none = || tool_search::find(&query, &specs, 1).is_empty();
            self.starting(|entry| match mentions(&query, entry) {
                false if query.starts_with("select:") => finds_none().then_some(false),
                is_named => Some(is_named || finds_none()),
            })
        } else if call.name.contains("McpResource") {
            let named = call.input["server"].as_str();
            self.starting(|it| {
                named.map_or(Some(false), |name| (name == it.declared.name).then_some(true))
            })
        } else {
            self.starting(|entry| call.name.starts_with(&entry.prefix).then_some(true))
        };
        Consultation { awaited, ..Consultation::default() }
    }

    /// Returns whether there is anything to wait for.
    pub(super) fn consult(&mut self, consultation: Consultation) -> bool {
        if consultation.is_empty() {
            return false;
        }
        let awaited = consultation.awaited.iter().map(|(server, _)| server.recipe().name.clone());
        self.launches
            .push(Launch::Status(RequestStatus::Consulting { servers: awaited.collect() }));
        let topic = format!("mcp {}", self.log.state().conversation.prompts);
        let work = consultation.run(Arc::clone(&self.serving.servers), topic);
        let task = AbortOnDropHandle::new(tokio::spawn(work.in_current_span()));
        self.exchange = Some(Exchange::Consulting(task));
        true
    }

    pub(super) fn take_consulted(&mut self, consulted: Consulted) {
        self.feed.change(|live| live.status = None);
        let briefing = match consulted {
            Ok(briefing) => briefing,
            Err(error) => return self.fail_turn(TurnEnd::CommandError, error),
        };
        for text in briefing.problems {
            self.log.append(Record::Notice { text });
        }
        for note in briefing.notes {
            if !note.key.as_ref().is_some_and(|it| self.log.state().conversation.known.contains(it))
            {
                self.log.append(Record::Told(note));
            }
        }
    }

    /// Starts an epoch if the model must have a tool outright that this one lacks.
    pub(super) async fn follow_served_tools(&mut self, permissions: &Permissions) {
        if !std::mem::take(&mut self.serving.has_new_tools) {
            return;
        }
        let Ok(request) = self.bare_request(permissions).await else { return };
        let (listed, model) = (request.prefix.tool_names(), self.epoch_model());
        let setup = &self.log.state().setup;
        let toolbox = self.engine.toolbox(setup, Some(permissions), &self.env, self.extras(model));
        let is_ours = |name: &str| crate::mcp::is_served(name) || name == tool_search::NAME;
        if toolbox.outright.iter().any(|spec| is_ours(&spec.name) && !listed.contains(&spec.name)) {
            self.start_epoch(EpochReason::ToolsChanged, model.to_owned());
        }
    }

    /// Tells the model and the user what they don't know yet. After a compaction, that is all.
    pub(super) fn tell_about_servers(&mut self, permissions: &Permissions, model: &str) {
        let (state, serving) = (self.log.state(), &self.serving);
        let told = Versions::new(&state.conversation.known, "mcp");
        let (mut notes, mut problems) = (Vec::new(), serving.servers.problems.clone());
        let mut logged_in = Vec::new();
        let mut tell = |name: &str, version: &str, text: &dyn Fn() -> String| {
            if told.latest(name) != Some(version) {
                let key = Some(told.next_key(name, version));
                notes.push(Note { key, ..wording::about(name, &text()) });
            }
        };
        for ((entry, server), status) in serving.servers.offered().zip(&serving.statuses) {
            let name = &entry.declared.name;
            let login = || {
                format!("needs a login. Load and call {}.", server.authenticate_tool().spec().name)
            };
            match (&status.catalog, &status.failure) {
                _ if status.needs_login() => tell(name, "login", &login),
                (Some(catalog), _) => {
                    logged_in.extend((told.latest(name) == Some("login")).then(|| name.clone()));
                    tell(name, &catalog.digest, &|| {
                        self.introduction(entry, status, permissions, model)
                    });
                }
                (None, Some(_)) => {
                    tell(name, "failed", &|| "has failed, and has no tools now.".into())
                }
                // After a restart, the model need not hear that it is on its way back.
                (None, None) if told.latest(name).is_some() => {}
                (None, None) => {
                    tell(name, "starting", &|| {
                        "is starting. ToolSearch waits for it, and finds its tools.".into()
                    });
                }
            }
            problems.extend(entry.trouble());
            problems.extend(entry.warnings().iter().map(|warning| format!("{name}: {warning}.")));
            let is_mute = |it: &Arc<clauded_tools::mcp::Catalog>| {
                !it.extensions.iter().any(|name| name == channels::MESSAGES)
            };
            if server.recipe().is_channel && status.catalog.as_ref().is_some_and(is_mute) {
                problems.push(format!(
                    "{name} is named in --channels, but says that it is no channel."
                ));
            }
        }
        for name in told.subjects() {
            if !serving.servers.offered().any(|(entry, _)| entry.declared.name == name) {
                tell(name, "gone", &|| "is no longer there, nor are its tools.".into());
            }
        }
        // Whoever names a server on the command line expects it to run.
        let given = serving.servers.entries.iter().filter(|it| it.declared.scope == McpScope::Flag);
        problems.extend(given.filter(|it| it.lease.is_none()).filter_map(Entry::trouble));
        problems.iter().for_each(|problem| self.notice_once(problem));
        for note in notes {
            self.log.append(Record::Told(note));
        }
        logged_in.iter().for_each(|name| self.notify_of_login(name));
    }

    pub(super) fn notice_once(&mut self, problem: &str) {
        let text = format!("{}{}", wording::NOTICE, problem.trim_start_matches("The MCP server "));
        if self.log.state().is_new_mcp_problem(&text) {
            self.log.append(Record::Notice { text });
        }
    }

    /// `/mcp`, and `/mcp reconnect NAME`.
    pub(super) fn mcp_command(&mut self, argument: &str) -> Result<String, EngineError> {
        let permissions = self.reload_permissions()?;
        self.serving.read_again();
        self.follow_servers(&permissions);
        let servers = &self.serving.servers;
        match argument.split_once(' ') {
            None if argument.is_empty() => Ok(wording::overview(&describe(servers))),
            Some(("reconnect", name)) => {
                servers.entry(name.trim())?.permitted_server()?.restart();
                Ok(format!("{} is starting again.", name.trim()))
            }
            _ => Err(EngineError::invalid("write /mcp, or /mcp reconnect NAME")),
        }
    }

    fn introduction(
        &self,
        entry: &Entry,
        status: &Status,
        permissions: &Permissions,
        model: &str,
    ) -> String {
        let setup = &self.log.state().setup;
        let toolbox = self.engine.toolbox(setup, Some(permissions), &self.env, self.extras(model));
        let served = toolbox.deferred.iter().map(|spec| spec.name.as_str());
        let served: Vec<_> = served.filter(|name| name.starts_with("mcp__")).collect();
        let own: Vec<_> =
            served.iter().copied().filter(|it| it.starts_with(&entry.prefix)).collect();
        // Each server's share is by its number of tools, with some left for those still to come.
        let late = self.serving.statuses.iter().filter(|status| status.catalog.is_none()).count();
        let room = LISTING_BYTES * own.len() / (served.len() + late * own.len()).max(1);
        let instructions = status.catalog.as_ref().map_or("", |catalog| &catalog.instructions);
        let mut text = wording::connected(&entry.prefix, &own, room, instructions);
        if status.catalog.as_ref().is_some_and(|it| it.has_resources) && setup.offers(READ_RESOURCE)
        {
            text += "\n\nIt has resources, for ListMcpResourcesTool and ReadMcpResourceTool.";
        }
        text
    }

    /// Those of which nothing is known yet, and that `need` picks. It says whether the need is sure.
    fn starting(&self, need: impl Fn(&Entry) -> Option<bool>) -> Vec<(Arc<Server>, Instant)> {
        let offered = self.serving.servers.offered().zip(&self.serving.statuses);
        let awaited = offered.filter_map(|((entry, server), status)| {
            let is_news = status.catalog.is_none() || status.needs_login();
            let began =
                status.started_at.filter(|_| status.state == McpState::Pending && is_news)?;
            let has_failed = status.failure.is_some() && !status.needs_login();
            let patience = match need(entry)? {
                true if !has_failed => server.recipe().start_timeout() + SHORT_PATIENCE,
                false if has_failed => return None,
                _ => SHORT_PATIENCE,
            };
            (began.elapsed() < patience).then(|| (Arc::clone(server), began + patience))
        });
        awaited.collect()
    }

    /// A mention gets no more than the model's own call would without asking.
    fn resource_mentions(&self, permissions: &Permissions) -> Vec<(Arc<Server>, Vec<String>)> {
        let prompts = self.log.state().conversation.unbriefed.prompts.iter();
        let found = prompts.flat_map(|text| references(text)).filter_map(|reference| {
            self.serving.servers.offered().find_map(|(entry, server)| {
                let name = &entry.declared.name;
                let uris =
                    reference.spellings().filter_map(|it| it.strip_prefix(name)?.strip_prefix(':'));
                let uris: Vec<_> = uris.map(str::to_owned).collect();
                let is_allowed = |uri: &String| {
                    let call = PendingCall::named(
                        "mention".into(),
                        READ_RESOURCE,
                        json!({ "server": name, "uri": uri }),
                    );
                    let access = clauded_policy::Access::Mcp(clauded_policy::McpAccess::Resources);
                    self.decide(permissions, &call, &access).ruling.verdict
                        == clauded_proto::Verdict::Allow
                };
                (!uris.is_empty() && uris.iter().all(is_allowed))
                    .then(|| (Arc::clone(server), uris))
            })
        });
        found.take(MENTIONS).collect()
    }
}

fn tools_of(server: &Arc<Server>, status: &Status) -> Vec<Arc<dyn Tool>> {
    let mut tools =
        status.catalog.as_ref().map(|catalog| catalog.tools.clone()).unwrap_or_default();
    if status.needs_login() {
        let login = server.authenticate_tool();
        tools.retain(|tool| tool.spec().name != login.spec().name);
        tools.push(login);
    }
    tools
}

/// Whether a text in lower case has the server's name as a word, or names one of its tools.
fn mentions(text: &str, entry: &Entry) -> bool {
    let name = entry.declared.name.rsplit(':').next().unwrap_or_default().to_lowercase();
    let stands_alone = |(at, _): (usize, &str)| {
        !text[..at].ends_with(char::is_alphanumeric)
            && !text[at + name.len()..].starts_with(char::is_alphanumeric)
    };
    text.contains(&entry.prefix.to_lowercase()) || text.match_indices(&name).any(stands_alone)
}

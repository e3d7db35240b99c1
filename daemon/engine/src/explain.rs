//! Says what the settings are, what would become of a call, and why past calls went as they did.

use std::sync::Arc;

use clauded_policy::Access;
use clauded_proto::{
    CallDecision, CreateParams, Env, ErrorCode, Event, EventBody, HooksCompleted,
    PermissionCheckParams, PermissionCheckResponse, Ruling, SessionId, SettingsParams,
    SettingsResponse, Verdict, WhyParams, WhyResponse, limits, one_line,
};
use clauded_settings::OnBroken;
use clauded_store::Cursor;
use serde_json::{Value, json};

use crate::log::view_of;
use crate::log::{Log, needed_blob};
use crate::permissions::Situation;
use crate::queries::page_size;
use crate::setup::Draft;
use crate::{Engine, EngineError};

impl Engine {
    pub async fn settings(&self, params: SettingsParams) -> Result<SettingsResponse, EngineError> {
        let on_broken =
            if params.session_id.is_some() { OnBroken::UseLastGood } else { OnBroken::Skip };
        let (_, Draft { permissions, mode, .. }) =
            self.subject(params.session_id, params.new_session, on_broken).await?;
        Ok(SettingsResponse {
            settings: permissions.settings.shown(),
            problems: permissions.problems.clone(),
            all_read: permissions.settings.all_read,
            project: permissions.settings.trust_root().clone(),
            trusted: permissions.settings.is_trusted,
            permission_mode: permissions.permitted(mode),
        })
    }

    pub async fn check_permission(
        &self,
        params: PermissionCheckParams,
    ) -> Result<PermissionCheckResponse, EngineError> {
        let served = match params.call.trim() {
            call if call.starts_with("mcp__") => {
                let (id, new_session) = (params.session_id.clone(), params.new_session.clone());
                Some(self.mcp_access(id, new_session, call).await?)
            }
            _ => None,
        };
        let on_broken =
            if params.session_id.is_some() { OnBroken::UseLastGood } else { OnBroken::Fail };
        let (id, Draft { cwd, mode, mut env, permissions, .. }) =
            self.subject(params.session_id, params.new_session, on_broken).await?;
        env.extend(
            permissions.settings.map("env").map(|(name, value)| (name.into(), value.into())),
        );
        let (env, session_folder) = (Arc::new(env), self.home.session(&id));
        let (name, input) = read_call(&params.call)?;
        let access = match (served, input["host"].as_str()) {
            (Some(access), _) => access,
            (None, Some(host)) => Access::Network { host: host.to_owned(), port: 443 },
            (None, None) => {
                let context = self.tool_context(&id, &cwd, &env);
                let tool = self
                    .tools
                    .iter()
                    .find(|tool| tool.spec().name == name)
                    .ok_or_else(unknown_call)?;
                tool.prepare(&input, context)
                    .map_err(|error| EngineError::invalid(error.to_string()))?
                    .access()
            }
        };
        let situation = Situation {
            mode,
            headless: false,
            env: &env,
            daemon_home: self.home.root(),
            session_folder,
        };
        let decision = permissions.decide(&situation, name, &input, &access);
        Ok(PermissionCheckResponse {
            ruling: decision.ruling,
            permission_mode: permissions.permitted(mode),
            suggestions: decision.suggestions,
            problems: permissions.problems.clone(),
        })
    }

    pub async fn why(&self, params: WhyParams) -> Result<WhyResponse, EngineError> {
        let (id, limit) = (&params.session_id, page_size(params.limit)? as usize);
        let mut before =
            params.before_seq.unwrap_or(u64::MAX).min(self.session(id).await?.last_seq + 1);
        let mut decisions = Vec::new();
        let mut hooks = std::collections::HashMap::<_, Vec<_>>::new();
        // A call's hooks may be on an earlier page than its decision, but not before its reply.
        let mut is_whole = false;
        while before > 1 && !is_whole {
            let page = self.store.events(id, Cursor::Before(before), limits::PAGE_ITEMS).await?;
            before = page.first().map_or(0, |row| row.seq);
            for row in page.iter().rev() {
                let is_wanted = |found: &CallDecision| {
                    params.call_id.as_ref().is_none_or(|part| found.call_id.as_str().contains(part))
                };
                let event = view_of(id, row)?;
                if let EventBody::HooksCompleted(HooksCompleted {
                    call_id: Some(call), runs, ..
                }) = &event.body
                {
                    hooks.entry(call.clone()).or_default().splice(..0, runs.iter().cloned());
                }
                is_whole |=
                    decisions.len() >= limit && matches!(event.body, EventBody::ReplyCompleted(_));
                decisions.extend(decision_in(event).filter(is_wanted));
            }
        }
        if decisions.is_empty() && params.before_seq.is_none() && params.call_id.is_some() {
            let message =
                "no decision was made on such a call; leave the call out to list them all";
            return Err(EngineError::new(ErrorCode::NotFound, message));
        }
        decisions.truncate(limit);
        for decision in &mut decisions {
            decision.hooks = hooks.remove(&decision.call_id).unwrap_or_default();
        }
        decisions.reverse();
        Ok(WhyResponse { decisions })
    }

    /// A session that exists or one that might, in the same form. Its `cwd` is where the shell is.
    pub(crate) async fn subject(
        &self,
        id: Option<SessionId>,
        new_session: Option<CreateParams>,
        on_broken: OnBroken,
    ) -> Result<(SessionId, Draft), EngineError> {
        match (id, new_session) {
            (None, Some(params)) => {
                let id = "draft".into();
                self.draft(&id, params, on_broken).await.map(|draft| (id, draft))
            }
            (Some(id), None) => {
                let log = Log::load(&self.store, &id, u64::MAX).await?;
                let state = log.state();
                let env: Env = serde_json::from_slice(
                    &needed_blob(&self.store, &id, &state.env.plain).await?,
                )?;
                let draft = Draft {
                    cwd: state.shell_cwd.clone(),
                    setup: state.setup.clone(),
                    allowed_tools: state.session.allowed_tools.clone(),
                    mode: state.mode(),
                    env,
                    model: None,
                    effort: None,
                    permissions: self.permissions.load(state.scope(), on_broken)?,
                };
                Ok((id, draft))
            }
            _ => Err(EngineError::invalid("give sessionId or newSession, and not both")),
        }
    }
}

/// Makes `Tool(argument)` into the least input that the tool takes.
fn read_call(call: &str) -> Result<(&str, Value), EngineError> {
    if call.trim().starts_with("mcp__") {
        let (name, input) = call.trim().split_once('(').unwrap_or((call.trim(), "{})"));
        let input = input.strip_suffix(')').and_then(|input| serde_json::from_str(input).ok());
        return Ok((name, input.ok_or_else(unknown_call)?));
    }
    let (name, rest) = call.trim().split_once('(').ok_or_else(unknown_call)?;
    let argument = rest.strip_suffix(')').ok_or_else(unknown_call)?;
    let input = match name {
        "Bash" | "Monitor" => json!({ "command": argument }),
        "Read" => json!({ "file_path": argument }),
        "Write" => json!({ "file_path": argument, "content": "" }),
        "Edit" => json!({ "file_path": argument, "old_string": "a", "new_string": "b" }),
        "Agent" => json!({ "subagent_type": argument, "prompt": "a" }),
        "Glob" | "Grep" => json!({ "path": argument, "pattern": "a" }),
        "NotebookEdit" => json!({ "notebook_path": argument, "cell_id": "a", "new_source": "" }),
        "WebFetch" => match argument.strip_prefix("domain:") {
            Some(host) => json!({ "host": one_line(host, 255) }),
            None => json!({ "url": argument }),
        },
        "WebSearch" => json!({ "query": argument }),
        _ => return Err(unknown_call()),
    };
    Ok((name, input))
}

fn unknown_call() -> EngineError {
    EngineError::invalid(
        "write the call as Bash or Monitor with (COMMAND), as Agent(TYPE), as Read, Edit, Write, \
         NotebookEdit, Glob or Grep with (PATH), as WebFetch(URL) or WebSearch(QUERY), as \
         WebFetch(domain:HOST) for a connection out of the sandbox, or as mcp__SERVER__TOOL with or \
         without (JSON)",
    )
}

fn decision_in(event: Event) -> Option<CallDecision> {
    let (call_id, tool_name, summary, ruling) = match event.body {
        EventBody::ToolStarted { call_id, name, summary, ruling } => {
            (call_id, name, summary, ruling)
        }
        EventBody::ToolCompleted(result) => {
            let refusal = result.refusal?;
            (result.call_id, result.name, refusal.summary, refusal.ruling)
        }
        EventBody::ApprovalRequested { request, .. } => {
            let (reason, rules, confinement) = (request.reason, request.rules, request.confinement);
            (
                request.call_id,
                request.tool_name,
                request.summary,
                Ruling { verdict: Verdict::Ask, reason, rules, confinement },
            )
        }
        EventBody::ConnectionDecided { call_id, host, ruling } => {
            (call_id, "WebFetch".into(), host, ruling)
        }
        _ => return None,
    };
    Some(CallDecision {
        seq: event.seq?,
        time_ms: event.time_ms,
        call_id,
        tool_name,
        summary,
        ruling,
        hooks: Vec::new(),
    })
}

//! How hooks differ for an agent: what it inherits, what it is called, and how it starts and stops.

use std::sync::Arc;

use clauded_proto::HookEvent::{self, Stop, SubagentStop, TeammateIdle};
use clauded_proto::{AgentKind, SessionId};
use serde_json::{Value, json};

use crate::actor::Actor;
use crate::hooks::extend;
use crate::log::Log;
use crate::log::hooks::HookRecord;
use crate::log::record::Record;
use crate::permissions::Permissions;

impl Actor {
    /// A skill's guards and a hook's variables hold for the agents that a session starts too.
    /// Those of its definition hold only for a fork, which is the same agent over again.
    pub(in crate::actor) fn pass_hooks_on(
        &mut self,
        agent: &mut Log,
        permissions: &Arc<Permissions>,
    ) {
        // The user may never look at the agent's own log.
        self.report_malformed(agent.state().hooks.problems(permissions));
        let own = &self.log.state().hooks;
        let kind = agent.state().session.agent.as_ref().map(|agent| agent.kind);
        let added = own.added.iter().filter(|it| !it.is_of_role || kind == Some(AgentKind::Fork));
        // The client's come with the set-up.
        let added: Vec<_> = added.filter(|it| !it.is_of_client).cloned().collect();
        let (variables, secret_names) = (own.variables.clone(), own.secret_names.clone());
        if !(added.is_empty() && variables.is_empty() && secret_names.is_empty()) {
            let record = HookRecord::Inherited { added, variables, secret_names };
            agent.append(Record::Hooks(Box::new(record)));
        }
    }

    pub(super) fn report_malformed(&mut self, problems: Vec<String>) {
        if !problems.is_empty() {
            self.log.append(Record::Notice { text: problems.join("\n") });
        }
    }

    pub(super) fn is_agent(&self) -> bool {
        self.log.state().setup.member.is_some()
    }

    /// Those that fire, one after another, when the model has had its last word.
    pub(super) fn stop_events(&self) -> &'static [HookEvent] {
        match &self.log.state().setup.member {
            None => &[Stop],
            Some(member) if member.is_teammate() => &[SubagentStop, TeammateIdle],
            Some(_) => &[SubagentStop],
        }
    }

    /// To hooks, a whole tree of agents is one session. Returns those whose transcripts it names.
    pub(super) fn name_session(&self, event: HookEvent, input: &mut Value) -> Vec<SessionId> {
        let (state, id) = (self.log.state(), self.log.id());
        let (root, path) = (state.session.root_id(), |id| self.engine.transcript_path(id));
        extend(
            input,
            json!({ "session_id": root, "transcript_path": path(root).to_string_lossy() }),
        );
        if let Some(kind) = self.agent_type() {
            input["agent_type"] = json!(kind);
        }
        let Some(member) = &state.setup.member else { return vec![id.clone()] };
        input["agent_id"] = json!(id);
        if event == TeammateIdle {
            let team = member.team.as_deref().and_then(|team| team.split(" (").next());
            extend(input, json!({ "teammate_name": member.agent.name, "team_name": team }));
        }
        if event != SubagentStop {
            return vec![root.clone()];
        }
        input["agent_transcript_path"] = path(id).to_string_lossy().into();
        vec![root.clone(), id.clone()]
    }

    pub(super) fn agent_type(&self) -> Option<&String> {
        let setup = &self.log.state().setup;
        setup
            .member
            .as_ref()
            .map(|member| &member.agent.agent_type)
            .or(setup.role.agent_type.as_ref())
    }
}

//! The SendMessage tool: whom a name means, and the letters that carry a message there.

use std::sync::Arc;

use async_trait::async_trait;
use clauded_policy::Access;
use clauded_proto::{
    AgentMessage, ListParams, MessageKind, Session, SessionId, ToolDetail, one_line,
};
use clauded_store::{Address, CountedLetter};
use clauded_tools::{Arguments, Call, Control, ToolContext, ToolError, ToolOutput};
use serde_json::Value;

use super::letter::{Envelope, Letter};
use super::peers::Outgoing;
use crate::Engine;
use crate::own_tools::Prepared;

/// What agents call their root.
pub(crate) const LEAD: &str = "team-lead";
const PARENT: &str = "parent";
const EVERYONE: &str = "*";
const NAME_BYTES: usize = 64;
pub(super) const MESSAGE_BYTES: usize = 100_000;
const LISTED_NAMES: usize = 30;

struct Send {
    engine: Arc<Engine>,
    context: ToolContext,
    to: String,
    kind: MessageKind,
    text: String,
    summary: String,
}

struct Recipient {
    id: SessionId,
    name: String,
    /// Its parent, which keeps count of the work that it has.
    via: Option<SessionId>,
    is_teammate: bool,
}

pub(crate) fn prepare(
    arguments: &Arguments,
    context: ToolContext,
    engine: Arc<Engine>,
) -> Prepared {
    let to = arguments.non_empty_string("to")?.trim().trim_start_matches('@').to_owned();
    let what = "text, or an object whose `type` is shutdown_request, or shutdown_response or \
                plan_approval_response with `approve`";
    let message = arguments.value("message").and_then(read_message);
    let (kind, text) = message.ok_or_else(|| arguments.expected("message", what))?;
    if text.len() > MESSAGE_BYTES {
        let advice = format!("A message may have {MESSAGE_BYTES} bytes. Name a file instead.");
        return Err(ToolError::InvalidInput(advice));
    }
    let summary = format!("{to}: {}", arguments.optional_string("summary")?.unwrap_or(&text));
    Ok(Box::new(Send { engine, context, to, kind, text, summary }))
}

/// A teammate's ExitPlanMode asks its lead, and not the user.
pub(crate) fn submit_plan(plan: &str, context: ToolContext, engine: Arc<Engine>) -> Box<dyn Call> {
    let (text, summary) = (plan.to_owned(), one_line(plan, 80));
    Box::new(Send { engine, context, to: LEAD.into(), kind: MessageKind::Plan, text, summary })
}

/// The error says what a name must be.
pub(super) fn check_name(name: &str) -> Result<(), &'static str> {
    let is_plain = name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
    if !is_plain || !(1..=NAME_BYTES).contains(&name.len()) || name.starts_with('-') {
        Err("up to 64 letters, digits, `-`, `_` and `.`")
    } else if [LEAD, PARENT, "user"].contains(&&*name.to_lowercase()) || is_session_id(name) {
        Err("a name that can't be taken for the lead, the user or a session's id")
    } else {
        Ok(())
    }
}

#[async_trait]
impl Call for Send {
    fn access(&self) -> Access {
        if self.on_other_machine().is_some() {
            return Access::OtherMachine;
        }
        let is_outside = is_session_id(&self.to) && self.to != self.context.root_id.as_str();
        if is_outside { Access::OtherSession } else { Access::Session }
    }

    fn summary(&self) -> String {
        self.summary.trim_end_matches([':', ' ']).to_owned()
    }

    async fn preview(&self) -> Result<Option<ToolDetail>, ToolError> {
        if let Some(((_, host), machines)) =
            self.on_other_machine().zip(self.engine.machines.as_ref())
        {
            machines.know(host).map_err(ToolError::Failed)?;
        }
        Ok(None)
    }

    async fn run(self: Box<Self>, control: Control) -> Result<ToolOutput, ToolError> {
        if let Some((name, host)) = self.on_other_machine() {
            let sent = control.cancel.run_until_cancelled(self.send_to_machine(name, host)).await;
            let stopped = "Stopped before the other machine answered. It may have the message.";
            return sent.unwrap_or_else(|| Err(ToolError::Failed(stopped.into())));
        }
        let ToolContext { session_id: me, root_id, agent_name, .. } = &self.context;
        let engine = &self.engine;
        let mut tree = engine.store.addresses(root_id).await.map_err(crate::EngineError::from)?;
        // Only its script gives a workflow's agents work, and hears from them.
        tree.retain(|agent| !agent.is_scripted);
        let (from, recipients) = match self.in_tree(&tree) {
            Some(recipients) => (agent_name.as_deref().unwrap_or(LEAD).to_owned(), recipients),
            None if is_session_id(&self.to) => {
                (root_id.to_string(), vec![self.other_session().await?])
            }
            None => return Err(self.nobody(&tree)),
        };
        self.check_kind(&recipients, &tree)?;

        let mut letters = Vec::new();
        for Recipient { id, name, via, is_teammate } in &recipients {
            let (from, to, text) = (from.clone(), name.clone(), self.text.clone());
            let letter = Letter::Message(Box::new(Envelope {
                sender: me.clone(),
                recipient: id.clone(),
                is_for_teammate: *is_teammate,
                message: AgentMessage { from, to, kind: self.kind, text },
            }));
            let letter = letter.addressed(via.as_ref().unwrap_or(id))?;
            letters.push(CountedLetter { meant_for: id.clone(), letter });
        }
        let limit = engine.config.agents.max_messages;
        let posted = engine.store.post_counted(me, root_id, &letters, limit).await;
        if let Some(full) = posted.map_err(crate::EngineError::from)? {
            let name = recipients.iter().find(|to| to.id == full).map_or("", |to| &to.name);
            return Err(too_many(name, limit));
        }
        letters.iter().for_each(|counted| engine.ring(&counted.letter.recipient));
        let names: Vec<_> = recipients.iter().map(|recipient| &*recipient.name).collect();
        let next = match self.kind {
            MessageKind::Plan => "End your turn: the answer wakes you.",
            MessageKind::ShutdownAccepted => "You are being shut down.",
            _ => "Any answer or report comes by itself.",
        };
        Ok(ToolOutput {
            text: format!("Sent to {}. {next}", names.join(", ")),
            ..Default::default()
        })
    }
}

impl Send {
    /// The name and the host. No agent's name holds an `@`.
    fn on_other_machine(&self) -> Option<(&str, &str)> {
        self.to.rsplit_once('@')
    }

    async fn send_to_machine(&self, name: &str, host: &str) -> Result<ToolOutput, ToolError> {
        let (engine, ToolContext { session_id, root_id, env, .. }) = (&self.engine, &self.context);
        let Some(machines) = engine.machines.as_ref().filter(|_| self.kind == MessageKind::Text)
        else {
            return Err(ToolError::Failed("Only plain text goes to another machine.".into()));
        };
        let sent = engine.store.count_message(session_id, root_id, &format!("@{host}")).await;
        let limit = engine.config.agents.max_messages;
        if sent.map_err(crate::EngineError::from)? > limit {
            return Err(too_many(host, limit));
        }
        let message = Outgoing { host, to: name, from_session: root_id, text: &self.text, env };
        let id = machines.send(message).await.map_err(ToolError::Failed)?;
        let id = one_line(id.as_str(), NAME_BYTES);
        let text = format!("Sent to {id}@{host}. Any answer comes by itself.");
        Ok(ToolOutput { text, ..Default::default() })
    }

    fn parent<'a>(&self, tree: &'a [Address]) -> Option<&'a SessionId> {
        let me = tree.iter().find(|agent| agent.session_id == self.context.session_id);
        me.map(|me| &me.parent_id)
    }

    /// Its own agents, and then its parent and that one's other agents. The newest come first.
    fn neighbours<'a>(&'a self, tree: &'a [Address]) -> impl Iterator<Item = &'a Address> {
        let (me, parent) = (&self.context.session_id, self.parent(tree));
        let is_near = move |agent: &&Address| {
            agent.session_id != *me
                && [&agent.parent_id, &agent.session_id].map(Some).contains(&parent)
        };
        tree.iter().filter(move |agent| agent.parent_id == *me).chain(tree.iter().filter(is_near))
    }

    fn in_tree(&self, tree: &[Address]) -> Option<Vec<Recipient>> {
        let (root, parent) = (&self.context.root_id, self.parent(tree));
        let lead = || {
            let lead =
                Recipient { id: root.clone(), name: LEAD.into(), via: None, is_teammate: false };
            parent.map(|_| lead)
        };
        let recipient = |agent: &Address| Recipient {
            id: agent.session_id.clone(),
            name: agent.name.clone(),
            // A parent that is at work for its own agent's sake needs no more asking.
            via: Some(agent.parent_id.clone()).filter(|_| Some(&agent.session_id) != parent),
            is_teammate: agent.is_teammate,
        };
        let to = if self.to == PARENT { parent?.as_str() } else { &self.to };
        let found: Vec<_> = match to {
            EVERYONE => {
                let team =
                    self.neighbours(tree).filter(|agent| agent.is_teammate && !agent.is_closed);
                team.map(recipient).chain(lead()).collect()
            }
            _ if to == LEAD || to == root.as_str() => lead().into_iter().collect(),
            _ => {
                let is_meant =
                    |agent: &&Address| agent.name == to || agent.session_id.as_str() == to;
                self.neighbours(tree).find(is_meant).map(recipient).into_iter().collect()
            }
        };
        Some(found).filter(|found| !found.is_empty())
    }

    async fn other_session(&self) -> Result<Recipient, ToolError> {
        let params = ListParams {
            id_prefix: Some(self.to.to_lowercase()),
            include_archived: true,
            ..ListParams::default()
        };
        let mut found = self.engine.list(params).await?.sessions;
        found.retain(|session| {
            session.agent.is_none() && session.session_id != self.context.root_id
        });
        match &found[..] {
            [Session { session_id, transfer: Some(transfer), .. }] => {
                Err(crate::transfer::frozen(session_id, transfer).into())
            }
            [one] => {
                let id = one.session_id.clone();
                Ok(Recipient { name: id.to_string(), id, via: None, is_teammate: false })
            }
            _ => Err(ToolError::Failed(format!(
                "{} other sessions have an id that starts so. Ask the user for the whole id.",
                found.len()
            ))),
        }
    }

    /// Requests go from a lead to its teammates, and their answers back.
    fn check_kind(&self, recipients: &[Recipient], tree: &[Address]) -> Result<(), ToolError> {
        use MessageKind::*;
        let me = &self.context.session_id;
        let am_teammate = tree.iter().any(|agent| agent.session_id == *me && agent.is_teammate);
        let fits = |to: &Recipient| match self.kind {
            Text => true,
            ShutdownRequest | PlanApproved | PlanRejected => {
                to.is_teammate && to.via.as_ref() == Some(me)
            }
            ShutdownAccepted | ShutdownRefused | Plan => {
                am_teammate && to.id == self.context.root_id
            }
        };
        let advice = "Only a team's lead asks for a shutdown or answers a plan, and only a teammate \
                      answers a shutdown, to team-lead. Send plain text instead.";
        if recipients.iter().all(fits) { Ok(()) } else { Err(ToolError::Failed(advice.into())) }
    }

    fn nobody(&self, tree: &[Address]) -> ToolError {
        let above = self.parent(tree).map(|_| [PARENT, LEAD]).into_iter().flatten();
        let names = above.chain(self.neighbours(tree).map(|agent| &*agent.name));
        let names = names.take(LISTED_NAMES).collect::<Vec<_>>().join(", ");
        ToolError::Failed(format!(
            "Nobody is reached by `{}`. You can write to: {}.",
            one_line(&self.to, NAME_BYTES),
            if names.is_empty() { "no agent yet" } else { &names }
        ))
    }
}

fn too_many(name: &str, limit: u32) -> ToolError {
    ToolError::Failed(format!(
        "Not sent: you have sent {name} {limit} messages since the user last spoke, which is the \
         limit (agents.max_messages in config.toml). End your turn, and say where things stand."
    ))
}

/// The start of a UUID. The dashes tell it from a name such as `e2e-1a2b3c`, which an agent of the
/// type `e2e` gets by default.
pub(super) fn is_session_id(text: &str) -> bool {
    let fits = |(place, c): (usize, char)| match place {
        8 | 13 | 18 | 23 => c == '-',
        _ => c.is_ascii_hexdigit(),
    };
    (8..=36).contains(&text.len()) && text.char_indices().all(fits)
}

fn read_message(message: &Value) -> Option<(MessageKind, String)> {
    if let Some(text) = message.as_str() {
        // Models also send the object as its JSON.
        let object = serde_json::from_str(text).ok().filter(Value::is_object);
        let typed = object.as_ref().and_then(read_message);
        return typed
            .or_else(|| (!text.trim().is_empty()).then(|| (MessageKind::Text, text.into())));
    }
    let kind = match (message["type"].as_str()?, message["approve"].as_bool()) {
        ("shutdown_request", _) => MessageKind::ShutdownRequest,
        ("shutdown_response", Some(true)) => MessageKind::ShutdownAccepted,
        ("shutdown_response", Some(false)) => MessageKind::ShutdownRefused,
        ("plan_approval_response", Some(true)) => MessageKind::PlanApproved,
        ("plan_approval_response", Some(false)) => MessageKind::PlanRejected,
        _ => return None,
    };
    let text = ["reason", "feedback", "content"].iter().find_map(|key| message[key].as_str());
    Some((kind, text.unwrap_or_default().to_owned()))
}

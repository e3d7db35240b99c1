//! Opening a session in the editor, with or without its history, and closing it there.

use agent_client_protocol::v1::{Responder, schema as acp};
use clauded_proto::{
    ApiClient, CloseParams, EventBody, EventsParams, SeenParams, SessionParams, SessionStatus,
    UpdateParams, limits,
};
use serde_json::{Value, json};

use super::Follower;
use super::state::Shown;
use crate::acp::agents::Agents;
use crate::acp::bridge::Additions;
use crate::acp::editor::{Outcome, refusal, refuse, respond};
use crate::acp::narrator::Narrator;

#[derive(Clone, Copy, PartialEq)]
pub(in crate::acp) enum Opening {
    New,
    Fork,
    /// With the whole transcript.
    Load,
    Resume,
}

impl Follower {
    pub(super) async fn open(&mut self, how: Opening, added: Additions, responder: Responder) {
        // Its prompts are cancelled, and the rest is no longer wanted.
        if let Some(closing) = self.closing.take() {
            respond(closing, Ok(acp::CloseSessionResponse::new()));
        }
        let left_out = added.left_out.join(", ");
        match self.attach(how, added).await {
            Ok(response) => respond(responder, Ok(response)),
            Err(error) => {
                self.fail_all(&error);
                self.has_ended = true;
                return refuse(responder, error);
            }
        }
        // An editor may not know the session before it has the response.
        self.narrator.sends_notices = self.thread.abilities().notices;
        if !left_out.is_empty() {
            self.thread.warn(&format!(
                "The editor's MCP servers stay on this machine, as their settings may hold \
                 secrets: {left_out}. With --send-env they are sent to the host, and run there."
            ));
        }
        self.show_changes().await;
        self.show_commands().await;
        self.ask();
    }

    /// Another client's turn goes on, and so does a session that one had open.
    pub(super) async fn close(&mut self) -> Outcome<acp::CloseSessionResponse> {
        let session_id = self.thread.id.clone();
        if self.is_editors && !self.has_ended {
            let params = CloseParams { session_id: session_id.clone(), only_if_idle: true };
            self.connection.session_close(params).await.map_err(refusal)?;
            // Editors make a session for each empty panel. A prompt would bring it back.
            if crate::sessions::is_unused(&self.session) {
                let params = UpdateParams { archived: Some(true), ..UpdateParams::new(session_id) };
                self.connection.session_update(params).await.map_err(refusal)?;
            }
        }
        Ok(acp::CloseSessionResponse::new())
    }

    async fn attach(&mut self, how: Opening, added: Additions) -> Outcome<Value> {
        self.thread.paths = added.paths.clone();
        // Starting anew would repeat the text that streams, and could skip the end of a turn.
        if how != Opening::Resume || self.session.last_seq == 0 {
            self.follow(how).await?;
        }
        if how != Opening::New {
            self.add(added).await;
        }
        self.fetch_models().await;
        self.shown.take_options(&self.session);
        let (modes, options) = (self.options.modes(&self.session), self.options.all(&self.session));
        // A fork's response has the shape of the first, and a resume's that of the second.
        Ok(match how {
            Opening::New | Opening::Fork => {
                let response = acp::NewSessionResponse::new(self.thread.id.to_string());
                json!(response.modes(modes).config_options(options))
            }
            _ => json!(acp::LoadSessionResponse::new().modes(modes).config_options(options)),
        })
    }

    async fn follow(&mut self, how: Opening) -> Outcome<()> {
        let id = self.thread.id.clone();
        let params = SessionParams { session_id: id.clone() };
        self.session = self.connection.session_get(params).await.map_err(refusal)?;
        let is_made_here = matches!(how, Opening::New | Opening::Fork);
        self.is_editors |= is_made_here || self.session.status == SessionStatus::Closed;
        let patient = self.connection.without_deadline();
        (self.narrator, self.agents) = (Narrator::new(&self.session), Agents::new(patient.clone()));
        self.shown = Shown::default();
        self.asked.clear();
        let after_seq = match how {
            Opening::New => 0,
            Opening::Load => self.replay().await?,
            Opening::Fork | Opening::Resume => {
                self.agents.join(&self.session).await;
                self.session.last_seq
            }
        };
        self.events = patient.session_events_after(id, after_seq);
        self.follow_checklist();
        if how == Opening::Load {
            self.fetch_plan().await;
        }
        Ok(())
    }

    /// Returns the last event that it has shown.
    async fn replay(&mut self) -> Outcome<u64> {
        let (session_id, end, mut seq) = (self.thread.id.clone(), self.session.last_seq, 0);
        while seq < end {
            let params = EventsParams {
                session_id: session_id.clone(),
                after_seq: Some(seq),
                before_seq: None,
                limit: Some(limits::PAGE_ITEMS),
            };
            let events = self.connection.session_events(params).await.map_err(refusal)?.events;
            seq = events.last().and_then(|event| event.seq).unwrap_or(end);
            for event in &events {
                self.show(event).await;
                if let EventBody::TurnCompleted(outcome) = &event.body {
                    self.conclude(outcome);
                }
            }
        }
        // A device that may only watch can't store this, and loses nothing by it.
        let _ = self.connection.session_seen(SeenParams { session_id, seq: Some(seq) }).await;
        Ok(seq)
    }

    /// The session is worth showing without them too. An agent keeps what its parent gave it.
    async fn add(&mut self, Additions { servers, directories, .. }: Additions) {
        if self.session.agent.is_some() || (servers.is_empty() && directories.is_empty()) {
            return;
        }
        let params = UpdateParams {
            additional_mcp_servers: Some(servers),
            additional_directories: Some(directories),
            ..UpdateParams::new(self.thread.id.clone())
        };
        if let Err(error) = self.connection.session_update(params).await {
            self.thread.warn(&format!("The editor's servers and folders were not added: {error}"));
        }
    }
}

//! The editor's prompts. Each gets one response: at its turn's end, or once that can't be waited for.

use agent_client_protocol::Error as RpcError;
use agent_client_protocol::v1::{Responder, schema as acp};
use clauded_connection::{Connection, ConnectionState, Error};
use clauded_proto::{
    ApiClient, ErrorCode, InterruptParams, PromptContent, PromptId, PromptParams, SessionId,
    TurnEnd, TurnOutcome, limits,
};
use tokio::task::spawn_local;
use tokio_util::task::AbortOnDropHandle;

use super::{Follower, Order};
use crate::acp::editor::{Outcome, failed, invalid, key_wanted, refusal, refuse, respond};
use crate::acp::narrator::stop_reason;
use crate::acp::{asking, content};
use crate::print::until_heard;
use crate::transcript::status::turn_failure;
use crate::{sessions, trust};

pub(super) struct Pending {
    id: PromptId,
    responder: Responder,
    /// Until the daemon has it.
    unsent: Option<Unsent>,
    is_cancelled: bool,
    /// Waits for `$/cancel_request`.
    _cancellation: AbortOnDropHandle<()>,
}

struct Unsent {
    params: PromptParams,
    /// Some editors attach the open file to every prompt, and most commands take only text.
    bare_command: Option<PromptContent>,
}

/// It is asked with the first prompt, since editors show a question only in a transcript.
pub(super) enum Trust {
    Unasked,
    Asking { _question: AbortOnDropHandle<()> },
    Settled,
}

impl Follower {
    pub(super) async fn prompt(&mut self, blocks: Vec<acp::ContentBlock>, responder: Responder) {
        let content = match content::for_daemon(&blocks, &self.thread.paths) {
            Ok(_) if self.prompts.len() >= limits::QUEUED_PROMPTS => {
                Err(invalid("too many prompts wait; let some run first"))
            }
            content => content,
        };
        let params = match content {
            Ok(content) => PromptParams {
                content,
                ..sessions::prompt_params(self.thread.id.clone(), String::new())
            },
            Err(error) => return refuse(responder, error),
        };
        let (id, cancellation) = (params.prompt_id.clone(), responder.cancellation());
        let cancel = Order::Cancel(Some(id.clone()));
        let _cancellation = self.report(async move {
            cancellation.cancelled().await;
            Some(cancel)
        });
        let unsent = Some(Unsent { params, bare_command: content::bare_command(&blocks) });
        self.prompts.push(Pending { id, responder, unsent, is_cancelled: false, _cancellation });
        if matches!(self.trust, Trust::Unasked) {
            self.trust = self.ask_for_trust().await.unwrap_or(Trust::Settled);
        }
        if matches!(self.trust, Trust::Settled) {
            self.send_waiting().await;
        }
    }

    pub(super) async fn go_on_after_trust(&mut self, is_answered: bool) {
        if !is_answered {
            self.trust = Trust::Unasked;
            return self.finish(|prompt| prompt.unsent.is_some(), &Ok(cancelled()));
        }
        self.trust = Trust::Settled;
        self.send_waiting().await;
    }

    pub(super) fn conclude(&mut self, outcome: &TurnOutcome) {
        let usage = &outcome.usage;
        let usage = acp::Usage::new(usage.total_tokens(), usage.input_tokens, usage.output_tokens)
            .cached_read_tokens(usage.cache_read_tokens)
            .cached_write_tokens(usage.cache_write_tokens);
        let response = match stop_reason(outcome.reason) {
            Some(reason) => Ok(acp::PromptResponse::new(reason).usage(usage)),
            None if outcome.reason == TurnEnd::AuthError => Err(key_wanted(turn_failure(outcome))),
            None => Err(failed(turn_failure(outcome))),
        };
        self.finish(|prompt| prompt.id == outcome.prompt_id, &response);
    }

    pub(super) fn fail_all(&mut self, error: &RpcError) {
        self.finish(|_| true, &Err(error.clone()));
    }

    /// Stops the editor's own prompts, and leaves another client's turn alone.
    pub(super) async fn cancel(&mut self, only: Option<&PromptId>) {
        let is_meant = |prompt: &Pending| only.is_none_or(|id| *id == prompt.id);
        self.finish(|prompt| is_meant(prompt) && prompt.unsent.is_some(), &Ok(cancelled()));
        if self.prompts.is_empty() && matches!(self.trust, Trust::Asking { .. }) {
            self.trust = Trust::Unasked;
        }
        // The last one first, so that none starts when the one before it ends.
        let meant = self.prompts.iter_mut().rev().filter(|prompt| is_meant(prompt));
        let ids = meant.map(|prompt| {
            prompt.is_cancelled = true;
            prompt.id.clone()
        });
        let ids = ids.collect();
        if !self.interrupt(ids).await {
            self.finish(is_meant, &Ok(cancelled()));
        }
    }

    /// The user sees a turn that the editor did not start, and asks to stop it.
    pub(super) async fn interrupt_others(&mut self) {
        self.interrupt(Vec::from_iter(self.session.turn.as_ref().map(|it| it.prompt_id.clone())))
            .await;
    }

    pub(super) async fn leave_paused(&mut self, error: RpcError) {
        if self.prompts.is_empty() {
            return self.thread.warn(&error.message);
        }
        // The editor reports these as failed, so they must not run later on.
        for prompt in &self.prompts {
            let _ = interrupt(&self.connection, &self.thread.id, &prompt.id, true).await;
        }
        self.fail_all(&error);
    }

    /// Returns whether the daemon has heard. If it is away, it is told when it is back.
    async fn interrupt(&self, ids: Vec<PromptId>) -> bool {
        let (patient, thread) = (self.connection.without_deadline(), self.thread.clone());
        let telling = spawn_local(async move {
            for id in &ids {
                if let Err(error) = interrupt(&patient, &thread.id, id, false).await {
                    thread.warn(&format!("The turn was not stopped: {error}"));
                    return false;
                }
            }
            true
        });
        let mut connection = self.connection.clone();
        let outage = async {
            while connection.state() == ConnectionState::Connected {
                connection.state_changed().await;
            }
        };
        tokio::select! {
            has_heard = telling => has_heard.unwrap_or(false),
            () = outage => false,
        }
    }

    /// `None` if trust would change nothing.
    async fn ask_for_trust(&self) -> Option<Trust> {
        let project = trust::wanting(&self.connection, &self.session).await.ok()??;
        // `--setting-sources` can trust it for one session.
        if trust::settings_of(&self.connection, self.thread.id.clone()).await.ok()?.trusted {
            return None;
        }
        let question = asking::trust(self.thread.clone(), self.connection.clone(), project);
        let _question =
            self.report(async { Some(Order::TrustAsked { is_answered: question.await }) });
        Some(Trust::Asking { _question })
    }

    async fn send_waiting(&mut self) {
        while let Some(Unsent { params, bare_command }) =
            self.prompts.iter_mut().find_map(|it| it.unsent.take())
        {
            let id = params.prompt_id.clone();
            let bare = bare_command.map(|content| PromptParams { content, ..params.clone() });
            let mut sent = self.connection.session_prompt(params).await;
            if let (Err(error), Some(bare)) = (&sent, bare)
                && error.code() == Some(ErrorCode::InvalidParams)
            {
                let warning = format!("What was attached is left out: {error}");
                sent = self
                    .connection
                    .session_prompt(bare)
                    .await
                    .inspect(|_| self.thread.warn(&warning));
            }
            match sent {
                Ok(_) => drop(self.narrator.own.insert(id)),
                Err(error) => self.finish(|prompt| prompt.id == id, &Err(refusal(error))),
            }
        }
    }

    fn finish(
        &mut self,
        is_meant: impl Fn(&Pending) -> bool,
        response: &Outcome<acp::PromptResponse>,
    ) {
        for prompt in self.prompts.extract_if(.., |prompt| is_meant(prompt)) {
            // What else becomes of it has to be told in the transcript.
            self.narrator.own.remove(&prompt.id);
            let mut response = response.clone();
            // The protocol wants this reason after a cancel, however the turn has ended.
            if prompt.is_cancelled {
                response = Ok(cancelled().usage(response.ok().and_then(|it| it.usage)));
            }
            respond(prompt.responder, response);
        }
    }
}

fn cancelled() -> acp::PromptResponse {
    acp::PromptResponse::new(acp::StopReason::Cancelled)
}

async fn interrupt(
    connection: &Connection,
    session_id: &SessionId,
    prompt_id: &PromptId,
    only_if_queued: bool,
) -> Result<(), Error> {
    let (session_id, prompt_id) = (session_id.clone(), Some(prompt_id.clone()));
    let params = InterruptParams { session_id, prompt_id, only_if_queued };
    until_heard(|| connection.session_interrupt(params.clone())).await.map(drop)
}

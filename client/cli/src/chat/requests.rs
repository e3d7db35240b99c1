//! The chat's calls to the daemon. One task makes them in order, so that the screen never waits.

use clauded_connection::{Connection, Error};
use clauded_proto::{
    AnswerParams, Answers, ApiClient, ApprovalId, ContinueParams, CreateParams, Decision,
    ErrorCode, InterruptParams, PermissionMode, PromptId, PromptMode, PromptParams, SessionId,
    SessionParams, UpdateParams,
};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::args::SessionFlags;
use crate::{daemon, sessions};

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Request {
    Prompt { text: String, mode: PromptMode },
    TakeBack { prompt_id: PromptId, text: String },
    Interrupt { prompt_id: PromptId },
    Continue,
    CycleMode,
    Answer(Answer),
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Answer {
    pub approval_id: ApprovalId,
    pub decision: Decision,
    pub note: Option<String>,
    pub answers: Option<Answers>,
    /// A tool that the session is never to ask about again.
    pub always_allow: Option<String>,
}

pub(super) enum Outcome {
    /// The oldest unsent prompt is stored in this session.
    Sent(SessionId),
    TakenBack(String),
    /// The mode that the session will be created with.
    FirstMode(PermissionMode),
    Failed(Request, Error),
}

/// The queues need no bound: each item in them stands for a key that was pressed.
pub(super) struct Requests {
    /// `None` once the chat is leaving.
    sender: Option<UnboundedSender<Request>>,
    outcomes: UnboundedReceiver<Outcome>,
}

struct Caller {
    connection: Connection,
    /// `None` until a first prompt is accepted.
    session_id: Option<SessionId>,
    create: CreateParams,
    max_turns: Option<u32>,
    disallowed_tools: Option<Vec<String>>,
    fallback_model: Option<String>,
}

impl Requests {
    pub(super) fn start(
        connection: Connection,
        flags: &SessionFlags,
        session_id: Option<SessionId>,
    ) -> crate::Result<Self> {
        let create = CreateParams {
            permission_mode: flags.permission_mode(),
            allowed_tools: flags.allowed_tools(),
            disallowed_tools: flags.disallowed_tools(),
            fallback_model: flags.fallback_model.clone(),
            ..sessions::create_params(flags)?
        };
        // A session that exists can only be told with each prompt.
        let disallowed_tools = flags.disallowed_tools().filter(|_| session_id.is_some());
        let fallback_model = flags.fallback_model.clone().filter(|_| session_id.is_some());
        let max_turns = flags.max_turns;
        let mut caller =
            Caller { connection, session_id, create, max_turns, disallowed_tools, fallback_model };
        let (sender, mut requests) = unbounded_channel();
        let (reporter, outcomes) = unbounded_channel();
        tokio::spawn(async move {
            while let Some(request) = requests.recv().await {
                let outcome = caller.perform(Request::clone(&request)).await;
                let outcome = outcome.unwrap_or_else(|error| Some(Outcome::Failed(request, error)));
                if outcome.is_some_and(|outcome| reporter.send(outcome).is_err()) {
                    break;
                }
            }
        });
        Ok(Self { sender: Some(sender), outcomes })
    }

    pub(super) fn send(&self, request: Request) {
        if let Some(sender) = &self.sender {
            // The task ends only after we have dropped the sender.
            let _ = sender.send(request);
        }
    }

    pub(super) async fn outcome(&mut self) -> Option<Outcome> {
        self.outcomes.recv().await
    }

    /// Takes no more requests, and gives the outcomes of those that are under way.
    pub(super) async fn finish(&mut self) -> Option<Outcome> {
        self.sender = None;
        self.outcome().await
    }
}

impl Caller {
    async fn perform(&mut self, request: Request) -> Result<Option<Outcome>, Error> {
        let connection = &self.connection;
        match (request, self.session_id.clone()) {
            (Request::Prompt { text, mode }, Some(session_id)) => {
                self.prompt(session_id, text, mode).await.map(Some)
            }
            (Request::Prompt { text, .. }, None) => self.first_prompt(text).await.map(Some),
            (Request::CycleMode, None) => {
                let mode = next_mode(self.create.permission_mode.unwrap_or_default());
                self.create.permission_mode = Some(mode);
                Ok(Some(Outcome::FirstMode(mode)))
            }
            (Request::CycleMode, Some(session_id)) => {
                let session = connection.session_get(SessionParams { session_id }).await?;
                let permission_mode = Some(next_mode(session.permission_mode));
                let update =
                    UpdateParams { permission_mode, ..UpdateParams::new(session.session_id) };
                connection.session_update(update).await.map(|_| None)
            }
            (Request::TakeBack { prompt_id, text }, Some(session_id)) => {
                let prompt_id = Some(prompt_id);
                let params = InterruptParams { session_id, prompt_id, only_if_queued: true };
                let withdrawn = connection.session_interrupt(params).await?.prompt_id;
                Ok(withdrawn.map(|_| Outcome::TakenBack(text)))
            }
            (Request::Interrupt { prompt_id }, Some(session_id)) => {
                let prompt_id = Some(prompt_id);
                let params = InterruptParams { session_id, prompt_id, only_if_queued: false };
                connection.session_interrupt(params).await.map(|_| None)
            }
            (Request::Continue, Some(session_id)) => {
                let params = ContinueParams { session_id, env: Some(daemon::environment()) };
                match connection.session_continue(params).await {
                    // Another client was quicker.
                    Err(error) if error.code() == Some(ErrorCode::Conflict) => Ok(None),
                    result => result.map(|_| None),
                }
            }
            (Request::Answer(answer), Some(session_id)) => {
                self.answer(session_id, answer).await.map(|()| None)
            }
            (_, None) => Ok(None),
        }
    }

    async fn first_prompt(&mut self, text: String) -> Result<Outcome, Error> {
        let session_id = self.connection.create_session(self.create.clone()).await?;
        let sent = self.prompt(session_id.clone(), text, PromptMode::Queue).await;
        match &sent {
            Ok(_) => self.session_id = Some(session_id),
            // The refusal is what the user needs to see, whether or not this works.
            Err(_) => drop(self.connection.session_delete(SessionParams { session_id }).await),
        }
        sent
    }

    async fn prompt(
        &self,
        session_id: SessionId,
        text: String,
        mode: PromptMode,
    ) -> Result<Outcome, Error> {
        let params = PromptParams {
            mode,
            max_turns: self.max_turns,
            disallowed_tools: self.disallowed_tools.clone(),
            fallback_model: self.fallback_model.clone(),
            ..sessions::prompt_params(session_id.clone(), text)
        };
        self.connection.session_prompt(params).await?;
        Ok(Outcome::Sent(session_id))
    }

    async fn answer(&self, session_id: SessionId, answer: Answer) -> Result<(), Error> {
        let Answer { approval_id, decision, note, answers, always_allow } = answer;
        // The tool is allowed first, or its next call could ask before that arrives.
        if let Some(tool) = always_allow {
            let mut session = self.connection.session_get(SessionParams { session_id }).await?;
            if !session.allowed_tools.contains(&tool) {
                session.allowed_tools.push(tool);
                let allowed_tools = Some(session.allowed_tools);
                let update =
                    UpdateParams { allowed_tools, ..UpdateParams::new(session.session_id) };
                self.connection.session_update(update).await?;
            }
        }
        let params = AnswerParams { note, answers, ..AnswerParams::new(approval_id, decision) };
        self.connection.approval_answer(params).await.map(drop)
    }
}

/// The modes that ask less than these two are only ever chosen on the command line.
fn next_mode(mode: PermissionMode) -> PermissionMode {
    match mode {
        PermissionMode::Default => PermissionMode::AcceptEdits,
        PermissionMode::AcceptEdits => PermissionMode::Plan,
        PermissionMode::Plan
        | PermissionMode::Auto
        | PermissionMode::DontAsk
        | PermissionMode::BypassPermissions => PermissionMode::Default,
    }
}

//! The chat's calls to the daemon. One task makes them in order, so that the screen never waits.

use std::collections::HashMap;
use std::mem::{Discriminant, discriminant};
use std::path::PathBuf;

use clauded_connection::{Connection, Error};
use clauded_proto::{
    AnswerParams, ApiClient, Attachment, BackgroundParams, Buddy, BuddyParams, CloseParams,
    ConfigureParams, ContinueParams, CreateParams, Draft, DraftParams, DraftPlace, DraftSaveParams,
    EditorMode, Effort, Env, ErrorCode, HistoryAddParams, InterruptParams, PermissionMode,
    PromptContent, PromptEvent, PromptId, PromptMode, PromptParams, Remember, RetryParams,
    RewindParams, RewindResponse, RewindScope, SeenParams, Session, SessionId, SessionParams,
    SettingsParams, TaskId, TaskStopParams, TrustParams, UpdateParams,
};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::AbortHandle;

use super::draft::{as_words, content, expanded, images, with_images};
use super::lookups::{Found, Lookup, stored_prompt};
use crate::args::SessionFlags;
use crate::{daemon, sessions};

const KEY_VARIABLES: [&str; 2] = ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"];

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Request {
    Prompt {
        prompt_id: PromptId,
        draft: Draft,
        mode: PromptMode,
        reading: Reading,
    },
    /// A session that a script has ended must not leave a person without their hooks, or with its schema.
    Unshape,
    TakeBack {
        prompt_id: PromptId,
        source: Source,
    },
    Interrupt {
        prompt_id: PromptId,
    },
    /// Lets a paused turn go on, or sends a request that is held up now.
    Continue,
    /// In place of one that was refused.
    UseKey(String),
    CycleMode,
    Tune {
        model: Option<String>,
        effort: Option<Effort>,
        fast: Option<bool>,
    },
    /// Gives a request that is held up, or has failed, to this model.
    RetryWith(String),
    Rename(String),
    Background,
    StopTask(TaskId),
    /// `prompt` goes back to the box.
    Rewind {
        to_seq: u64,
        scope: RewindScope,
        prompt: Option<Source>,
    },
    /// The project that this directory is in.
    Trust(PathBuf),
    Answer(AnswerParams),
    SaveDraft {
        text: String,
        attachments: Option<Vec<Attachment>>,
    },
    /// No lookup, since it must not overtake a save. `revision` is that of the box.
    LoadDraft {
        revision: u64,
    },
    SaveStash(Draft),
    Configure {
        theme: Option<String>,
        editor_mode: Option<EditorMode>,
    },
    Buddy {
        muted: bool,
    },
    Seen(u64),
    Close,
    /// Is answered once all requests before it are.
    CatchUp,
    Look(Lookup),
}

/// Where a prompt is that goes back to the box.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Source {
    Here(Draft),
    /// In the session's event with this `seq`.
    Stored(u64),
}

/// What the daemon is to take a prompt for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Reading {
    /// It may be a slash command.
    Usual,
    Verbatim,
    /// What follows its `!` is for the shell.
    Shell,
}

impl Source {
    async fn read(self, connection: &Connection, session_id: &SessionId) -> Result<Draft, Error> {
        match self {
            Self::Here(draft) => Ok(draft),
            Self::Stored(seq) => {
                let event = PromptEvent { session_id: session_id.clone(), seq };
                let (text, images) = stored_prompt(connection, &event).await?;
                Ok(with_images(text, images))
            }
        }
    }
}

impl Reading {
    /// The text that means the same when it is sent from the box again.
    pub(super) fn for_history(self, draft: &Draft) -> String {
        match self {
            Self::Shell => expanded(draft),
            Self::Usual if draft.text.starts_with('/') => expanded(draft),
            Self::Usual | Self::Verbatim => as_words(expanded(draft)),
        }
    }
}

pub(super) enum Outcome {
    Created(SessionId),
    /// The oldest unsent prompt is stored under this id.
    Sent(PromptId),
    /// The images of this entry of the history are stored there.
    ImagesStored(String, PromptEvent),
    TakenBack(Draft),
    DraftLoaded {
        draft: Draft,
        revision: u64,
    },
    /// What the session will be created with has changed.
    Planned(Box<CreateParams>),
    /// With the mode of a session that is yet to be created, which the project may have set.
    Trusted(Option<PermissionMode>),
    Saved(Remember),
    Rewound(RewindResponse, Option<Draft>),
    Hatched(Buddy),
    Closed,
    CaughtUp,
    Said(&'static str),
    Found(Found),
    Failed(Request, Error),
    NotFound(Lookup, crate::Error),
}

/// The queues need no bound: each item in them stands for a key that was pressed, or for a
/// lookup, of which one of a kind is under way.
pub(super) struct Requests {
    sender: UnboundedSender<Request>,
    outcomes: UnboundedReceiver<Outcome>,
}

struct Caller {
    connection: Connection,
    reporter: UnboundedSender<Outcome>,
    /// `None` until a first prompt is accepted.
    session_id: Option<SessionId>,
    create: CreateParams,
    /// The mode that the chat opened in.
    launch_mode: PermissionMode,
    /// What goes with every prompt.
    template: PromptParams,
    /// What [`Request::Unshape`] changes, which is nothing that a flag has asked for.
    unshaped: UpdateParams,
    lookups: HashMap<Discriminant<Lookup>, AbortHandle>,
}

impl Requests {
    pub(super) fn start(
        connection: Connection,
        flags: &SessionFlags,
        create: CreateParams,
        session: &Session,
    ) -> Self {
        let session_id = Some(session.session_id.clone()).filter(|id| !id.as_str().is_empty());
        let (launch_mode, mut unshaped) = (session.permission_mode, sessions::unshaped(session));
        unshaped.bare.take_if(|_| flags.requests.bare);

        let template = PromptParams {
            max_turns: flags.max_turns,
            pauses_on_failure: true,
            // A session that exists can only be told these with each prompt.
            disallowed_tools: flags.permissions.disallowed_tools().filter(|_| session_id.is_some()),
            fallback_model: flags.fallback_model.clone().filter(|_| session_id.is_some()),
            ..sessions::prompt_params("".into(), String::new())
        };
        let (sender, mut requests) = unbounded_channel();
        let (reporter, outcomes) = unbounded_channel();
        let lookups = HashMap::new();
        let mut caller = Caller {
            connection,
            reporter,
            session_id,
            create,
            launch_mode,
            template,
            unshaped,
            lookups,
        };
        tokio::spawn(async move {
            while let Some(request) = requests.recv().await {
                let outcome = caller.perform(Request::clone(&request)).await;
                let outcome = outcome.unwrap_or_else(|error| Some(Outcome::Failed(request, error)));
                if outcome.is_some_and(|outcome| caller.reporter.send(outcome).is_err()) {
                    break;
                }
            }
            caller.lookups.values().for_each(AbortHandle::abort);
        });
        Self { sender, outcomes }
    }

    pub(super) fn send(&self, request: Request) {
        // The task ends only after we have dropped the sender.
        let _ = self.sender.send(request);
    }

    pub(super) async fn outcome(&mut self) -> Option<Outcome> {
        self.outcomes.recv().await
    }
}

impl Caller {
    async fn perform(&mut self, request: Request) -> Result<Option<Outcome>, Error> {
        let connection = &self.connection.clone();
        Ok(match (request, self.session_id.clone()) {
            (Request::Look(lookup), _) => {
                self.look(lookup);
                None
            }
            (Request::Prompt { prompt_id, draft, mode, reading }, _) => {
                self.prompt(prompt_id, &draft, mode, reading).await.map(|()| None)?
            }
            (Request::CatchUp, _) => Some(Outcome::CaughtUp),
            (Request::SaveDraft { text, attachments }, _) => {
                connection
                    .draft_save(DraftSaveParams { place: self.place(), text, attachments })
                    .await?;
                None
            }
            (Request::LoadDraft { revision }, _) => {
                let draft = connection.draft_get(DraftParams { place: self.place() }).await?;
                Some(Outcome::DraftLoaded { draft, revision })
            }
            (Request::SaveStash(Draft { text, attachments }), _) => {
                let (place, attachments) = (self.place().stash(), Some(attachments));
                connection.draft_save(DraftSaveParams { place, text, attachments }).await?;
                None
            }
            (Request::Configure { theme, editor_mode }, _) => {
                let subject =
                    SettingsParams { session_id: None, new_session: Some(self.create.clone()) };
                connection.chat_configure(ConfigureParams { subject, theme, editor_mode }).await?;
                None
            }
            (Request::Buddy { muted }, _) => {
                let session_id = self.session().await?;
                self.adopt(&session_id).await;
                let (connection, reporter) = (connection.clone(), self.reporter.clone());
                let hatch = tokio::spawn(async move {
                    let buddy = connection.buddy_hatch(BuddyParams { session_id, muted }).await;
                    let failed = |error| Outcome::Failed(Request::Buddy { muted }, error);
                    let _ = reporter.send(buddy.map_or_else(failed, Outcome::Hatched));
                });
                // Hatching waits for the model, and must not hold up a prompt or Esc.
                if muted {
                    let _ = hatch.await;
                }
                None
            }
            (Request::CycleMode, _) => self.cycle_mode().await?,
            (Request::Tune { model, effort, fast }, None) => {
                let create = &mut self.create;
                create.model = model.or(create.model.take());
                (create.effort, create.fast) = (effort.or(create.effort), fast.or(create.fast));
                Some(Outcome::Planned(create.clone().into()))
            }
            (Request::Trust(cwd), session_id) => {
                connection.trust_grant(TrustParams { cwd }).await?;
                if session_id.is_some() {
                    return Ok(Some(Outcome::Trusted(None)));
                }
                let mode = connection.chat_setup(self.subject()).await?.permission_mode;
                if self.create.permission_mode.is_none() {
                    self.launch_mode = mode;
                }
                Some(Outcome::Trusted(Some(mode)))
            }
            // The first prompt was refused, or still waits for the question of trust.
            (Request::Close, None) => Some(Outcome::Closed),
            (request, Some(session_id)) => self.perform_in(session_id, request).await?,
            (_, None) => None,
        })
    }

    async fn perform_in(
        &mut self,
        session_id: SessionId,
        request: Request,
    ) -> Result<Option<Outcome>, Error> {
        let (connection, env) = (&self.connection.clone(), self.template.env.clone());
        let update = UpdateParams::new(session_id.clone());
        match request {
            Request::Unshape => {
                connection
                    .session_update(UpdateParams { session_id, ..self.unshaped.clone() })
                    .await?;
            }
            Request::TakeBack { prompt_id, source } => {
                let draft = source.read(connection, &session_id).await?;
                let params = InterruptParams {
                    session_id,
                    prompt_id: Some(prompt_id),
                    only_if_queued: true,
                };
                let withdrawn = connection.session_interrupt(params).await?.prompt_id;
                return Ok(withdrawn.map(|_| Outcome::TakenBack(draft)));
            }
            Request::Interrupt { prompt_id } => {
                let params = InterruptParams {
                    session_id,
                    prompt_id: Some(prompt_id),
                    only_if_queued: false,
                };
                connection.session_interrupt(params).await?;
            }
            Request::Continue => {
                match connection.session_continue(ContinueParams { session_id, env }).await {
                    // Another client was quicker.
                    Err(error) if error.code() == Some(ErrorCode::Conflict) => {}
                    result => _ = result?,
                }
            }
            Request::UseKey(key) => return self.use_key(session_id, key).await.map(Some),
            Request::Tune { model, effort, fast } => {
                connection.session_update(UpdateParams { model, effort, fast, ..update }).await?;
            }
            Request::RetryWith(model) => {
                connection
                    .session_retry(RetryParams {
                        session_id,
                        model: Some(model),
                        api_key: None,
                        env,
                    })
                    .await?;
            }
            Request::Rename(title) => drop(
                connection.session_update(UpdateParams { title: Some(title), ..update }).await?,
            ),
            Request::Background => drop(
                connection
                    .session_background(BackgroundParams { session_id, call_id: None })
                    .await?,
            ),
            Request::StopTask(task_id) => {
                connection.task_stop(TaskStopParams { session_id, task_id }).await?;
            }
            Request::Rewind { to_seq, scope, prompt } => {
                let prompt = match prompt {
                    Some(source) => Some(source.read(connection, &session_id).await?),
                    None => None,
                };
                let params = RewindParams { session_id, to_seq, scope, preview: false };
                return Ok(Some(Outcome::Rewound(
                    connection.session_rewind(params).await?,
                    prompt,
                )));
            }
            Request::Answer(answer) => {
                let saved = answer.remember.clone().map(Outcome::Saved);
                return connection.approval_answer(answer).await.map(|_| saved);
            }
            Request::Seen(seq) => {
                drop(connection.session_seen(SeenParams { session_id, seq: Some(seq) }).await)
            }
            Request::Close => {
                connection.session_close(CloseParams { session_id, only_if_idle: false }).await?;
                return Ok(Some(Outcome::Closed));
            }
            _ => {}
        }
        Ok(None)
    }

    /// It runs beside the other requests, and takes the place of an earlier one of its kind.
    fn look(&mut self, lookup: Lookup) {
        let (connection, reporter, subject) =
            (self.connection.clone(), self.reporter.clone(), self.subject());
        let kind = discriminant(&lookup);
        let task = tokio::spawn(async move {
            let _ = reporter.send(match lookup.clone().perform(&connection, subject).await {
                Ok(found) => Outcome::Found(found),
                Err(error) => Outcome::NotFound(lookup, error),
            });
        });
        self.lookups.insert(kind, task.abort_handle()).inspect(AbortHandle::abort);
    }

    fn subject(&self) -> SettingsParams {
        let new_session = self.session_id.is_none().then(|| self.create.clone());
        SettingsParams { session_id: self.session_id.clone(), new_session }
    }

    fn place(&self) -> DraftPlace {
        let first = || DraftPlace::Directory(self.create.cwd.clone());
        self.session_id.clone().map_or_else(first, DraftPlace::Session)
    }

    /// The chat's own, or else a new one that it has yet to adopt.
    async fn session(&self) -> Result<SessionId, Error> {
        match &self.session_id {
            Some(id) => Ok(id.clone()),
            None => self.connection.create_session(self.create.clone()).await,
        }
    }

    async fn adopt(&mut self, id: &SessionId) {
        let first = self.place();
        if self.session_id.replace(id.clone()).is_none() {
            let _ = self.reporter.send(Outcome::Created(id.clone()));
            for place in [first.clone(), first.stash()] {
                // At worst the next chat here opens with text that was sent already.
                let params = DraftSaveParams { place, text: String::new(), attachments: None };
                let _ = self.connection.draft_save(params).await;
            }
        }
    }

    async fn prompt(
        &mut self,
        prompt_id: PromptId,
        draft: &Draft,
        mode: PromptMode,
        reading: Reading,
    ) -> Result<(), Error> {
        let (session_id, text) = (self.session().await?, expanded(draft));
        let command = text.strip_prefix('!').filter(|_| reading == Reading::Shell);
        let params = PromptParams {
            session_id: session_id.clone(),
            prompt_id: prompt_id.clone(),
            content: command
                .map_or_else(|| content(draft), |it| PromptContent::Text(it.to_owned())),
            mode,
            verbatim: reading == Reading::Verbatim,
            shell: command.is_some(),
            ..self.template.clone()
        };
        let seq = match self.connection.session_prompt(params).await {
            Ok(stored) => stored.seq,
            Err(refusal) => {
                if self.session_id.is_none() {
                    // The refusal is what the user needs to see, whether or not this works.
                    let _ = self.connection.session_delete(SessionParams { session_id }).await;
                }
                return Err(refusal);
            }
        };
        let _ = self.reporter.send(Outcome::Sent(prompt_id));
        self.adopt(&session_id).await;
        let (text, media_seq) = (reading.for_history(draft), images(draft).next().map(|_| seq));
        if media_seq.is_some() {
            let event = PromptEvent { session_id: session_id.clone(), seq };
            let _ = self.reporter.send(Outcome::ImagesStored(text.clone(), event));
        }
        // The prompt is on its way, so it must not be reported as failed.
        let _ = self.connection.history_add(HistoryAddParams { session_id, text, media_seq }).await;
        Ok(())
    }

    /// A key in the environment wins over a login, so it is that one which must be replaced.
    async fn use_key(&mut self, session_id: SessionId, key: String) -> Result<Outcome, Error> {
        let env = self.template.env.get_or_insert_with(daemon::environment);
        let is_sent = !crate::host::withholds_env();
        let holds_key =
            |env: &Env, name: &str| is_sent && env.get(name).is_some_and(|key| !key.is_empty());
        let (api_key, said) = match KEY_VARIABLES.into_iter().find(|name| holds_key(env, name)) {
            Some(name) => {
                env.retain(|known, _| !KEY_VARIABLES.contains(&known.as_str()));
                env.insert(name.to_owned(), key);
                (
                    None,
                    "This chat uses the new key. Your shell's environment still has the old one.",
                )
            }
            None => (Some(key), "Saved the key. `claudectl logout` removes it."),
        };
        let env = Some(env.clone());
        self.connection
            .session_retry(RetryParams { session_id, model: None, api_key, env })
            .await?;
        Ok(Outcome::Said(said))
    }

    async fn cycle_mode(&mut self) -> Result<Option<Outcome>, Error> {
        let Some(session_id) = self.session_id.clone() else {
            let mode = self.create.permission_mode.unwrap_or(self.launch_mode);
            self.create.permission_mode = Some(next_mode(mode, self.launch_mode));
            return Ok(Some(Outcome::Planned(self.create.clone().into())));
        };
        let session =
            self.connection.session_get(SessionParams { session_id: session_id.clone() }).await?;
        let set = |mode| {
            let update = UpdateParams {
                permission_mode: Some(mode),
                ..UpdateParams::new(session_id.clone())
            };
            self.connection.session_update(update)
        };
        match set(next_mode(session.permission_mode, self.launch_mode)).await {
            // The settings have switched the launch mode off since.
            Err(error) if error.code() == Some(ErrorCode::Forbidden) => {
                set(PermissionMode::Default).await
            }
            result => result,
        }
        .map(|_| None)
    }
}

/// Keys reach the last three modes only in a chat that opened in one of them.
fn next_mode(mode: PermissionMode, launch_mode: PermissionMode) -> PermissionMode {
    use PermissionMode::{AcceptEdits, Auto, BypassPermissions, Default, DontAsk, Plan};
    match (mode, launch_mode) {
        (Default, _) => AcceptEdits,
        (AcceptEdits, _) => Plan,
        (Plan, Auto | DontAsk | BypassPermissions) => launch_mode,
        (Plan | Auto | DontAsk | BypassPermissions, _) => Default,
    }
}

//! What interactive clients ask for beside a session's work: their set-up, drafts and history.

mod buddy;
mod drafts;
mod files;
mod status_line;

use std::path::PathBuf;
use std::sync::Arc;

use clauded_proto::{
    ChatSetup, ConfigureParams, Draft, DraftPlace, DraftSaveParams, EditorMode, Env, ErrorCode,
    HistoryAddParams, HistoryParams, HistoryResponse, Layer, Session, SettingsParams,
    TaskOutputParams, limits, one_line,
};
use clauded_settings::{OnBroken, save_text};
pub(crate) use drafts::DraftSaves;
pub use drafts::DraftWatcher;
pub(crate) use files::FileIndexes;

use crate::log::record::{ProviderAccess, Setup};
use crate::log::tally::Tally;
use crate::permissions::Permissions;
use crate::queries::page_size;
use crate::{Engine, EngineError, blocking};

/// A longer prompt was pasted, and is not worth a place in the history.
const HISTORY_ENTRY_BYTES: usize = 16 << 10;
const ATTACHMENTS: usize = 100;
const THEME_CHARS: usize = 60;

/// A session as it is now, or as it would start.
pub(crate) struct Viewpoint {
    pub(crate) session: Session,
    pub(crate) setup: Setup,
    /// As commands get it.
    pub(crate) env: Arc<Env>,
    pub(crate) permissions: Arc<Permissions>,
    pub(crate) shell_cwd: PathBuf,
    pub(crate) tally: Tally,
    /// Or why its variables would be refused.
    pub(crate) access: Result<ProviderAccess, EngineError>,
}

impl Engine {
    pub async fn chat_setup(
        self: &Arc<Self>,
        subject: SettingsParams,
    ) -> Result<ChatSetup, EngineError> {
        let Viewpoint { session, setup, permissions, access, .. } = self.viewpoint(subject).await?;
        let settings = &permissions.settings;
        let is_on = |key| settings.flag(key) == Some(true);
        let (engine, sources) = (Arc::clone(self), setup.sources.clone());
        let earlier = blocking(move || engine.mcp.reader.preferences(&sources)).await;
        let text = |key, earlier: Option<String>| settings.text(key).map(str::to_owned).or(earlier);
        let is_vim = text("editorMode", earlier.editor_mode)
            .is_some_and(|it| it.eq_ignore_ascii_case("vim"));
        Ok(ChatSetup {
            permission_mode: session.permission_mode,
            models: access
                .map(|access| self.model_choices(&access, &session.model, settings))
                .unwrap_or_default(),
            model: session.model,
            initial_prompt: setup.role.initial_prompt.filter(|_| session.last_seq == 0),
            theme: text("theme", earlier.theme),
            editor_mode: if is_vim { EditorMode::Vim } else { EditorMode::Normal },
            screen_reader: is_on("axScreenReader"),
            reduced_motion: is_on("prefersReducedMotion"),
            highlights_syntax: !is_on("syntaxHighlightingDisabled"),
            rings_bell: settings.text("preferredNotifChannel") != Some("notifications_disabled"),
            status_line: status_line::setup(settings),
            buddy: self.known_buddy().await?,
        })
    }

    /// Saves in the user's own settings.
    pub async fn configure_chat(
        self: &Arc<Self>,
        params: ConfigureParams,
    ) -> Result<(), EngineError> {
        let Viewpoint { session, setup, .. } = self.viewpoint(params.subject).await?;
        let file = setup.sources.file_of(Layer::User, &session.cwd);
        let file =
            file.ok_or_else(|| EngineError::invalid("there is no home to save it in; set HOME"))?;
        let theme = params.theme.map(|name| ("theme", one_line(&name, THEME_CHARS)));
        let mode =
            params.editor_mode.map(|mode| if mode == EditorMode::Vim { "vim" } else { "normal" });
        let mut changes = theme.into_iter().chain(mode.map(|mode| ("editorMode", mode.to_owned())));
        let save = move || changes.try_for_each(|(key, value)| save_text(&file, key, &value, None));
        Ok(blocking(save).await?)
    }

    pub async fn saved_draft(&self, place: &DraftPlace) -> Result<Draft, EngineError> {
        Ok(self.store.draft(place).await?)
    }

    pub async fn save_draft(&self, params: DraftSaveParams) -> Result<(), EngineError> {
        let DraftSaveParams { place, text, attachments } = params;
        if text.len() > limits::PROMPT_TEXT_BYTES
            || attachments.as_ref().is_some_and(|all| all.len() > ATTACHMENTS)
        {
            let mebibytes = limits::PROMPT_TEXT_BYTES >> 20;
            let message =
                format!("a draft may hold {mebibytes} MiB of text and {ATTACHMENTS} attachments");
            return Err(EngineError::new(ErrorCode::LimitExceeded, message));
        }
        if let Some(id) = place.session_id() {
            self.session(id).await?;
        }
        self.store.save_draft(&place, &text, attachments.as_deref()).await?;
        self.watchers.draft_saves.tell(place);
        Ok(())
    }

    pub async fn prompt_history(
        &self,
        params: HistoryParams,
    ) -> Result<HistoryResponse, EngineError> {
        let cwd = params.cwd.canonicalize().unwrap_or(params.cwd);
        let limit = page_size(params.limit)?;
        Ok(self.store.prompt_history(&cwd, params.query.as_deref(), limit).await?)
    }

    pub async fn add_to_history(&self, params: HistoryAddParams) -> Result<(), EngineError> {
        let (session, text) = (self.session(&params.session_id).await?, params.text);
        if text.len() <= HISTORY_ENTRY_BYTES && !text.trim().is_empty() {
            self.store
                .add_to_prompt_history(
                    &session.session_id,
                    session.first_cwd(),
                    &text,
                    params.media_seq,
                )
                .await?;
        }
        Ok(())
    }

    pub async fn task_output(&self, params: TaskOutputParams) -> Result<String, EngineError> {
        let folder = self.home.session(&self.session(&params.session_id).await?.session_id);
        let output = blocking(move || clauded_tools::task_output(&folder, params.task_id.as_str()));
        let missing = "the session ran no such command in the background, or its file is gone";
        output.await.ok_or_else(|| EngineError::new(ErrorCode::NotFound, missing))
    }

    pub(crate) async fn viewpoint(
        self: &Arc<Self>,
        subject: SettingsParams,
    ) -> Result<Viewpoint, EngineError> {
        if let SettingsParams { session_id: Some(id), new_session: None } = &subject {
            return self.with_actor(id, |actor| actor.viewpoint()).await;
        }
        let (id, draft) =
            self.subject(subject.session_id, subject.new_session, OnBroken::Skip).await?;
        let settings = &draft.permissions.settings;
        // What would refuse the session is for its first prompt to report.
        let (env, model, access) = match self.admit_env(draft.env, None, settings) {
            Ok(admitted) => {
                let model = self.first_model(draft.model, &admitted, settings);
                let env = admitted.variables.into_iter().chain(admitted.secrets).collect();
                (env, model, Ok(*admitted.stored.access))
            }
            Err(error) => {
                let name = draft.model.unwrap_or_else(|| "default".into());
                let model = self.checked_model(&name, settings, &Default::default());
                (Env::new(), model.unwrap_or(name), Err(error))
            }
        };
        let session = Session {
            cwd: draft.cwd.clone(),
            model,
            permission_mode: draft.mode,
            effort: draft.effort,
            ..Session::new(id)
        };
        Ok(Viewpoint {
            session,
            setup: draft.setup,
            env: Arc::new(env),
            permissions: draft.permissions,
            shell_cwd: draft.cwd,
            tally: Tally::default(),
            access,
        })
    }
}

//! Gathers what a chat's first screen shows, in as few round trips as can be.

use clauded_connection::Connection;
use clauded_proto::{
    ApiClient, ChatSetup, CreateParams, DraftParams, DraftPlace, ErrorCode, EventsParams, Layer,
    PromptMode, RecapParams, Session, SessionParams, SettingsParams, TrustResponse, UpdateParams,
};

use super::draft::plain_draft;
use super::history::History;
use super::keymap::Keymap;
use super::lookups::{Lookup, prompt_history};
use super::requests::{Reading, Requests};
use super::state::{Chat, Launch};
use crate::args::SessionFlags;
use crate::error::Result;
use crate::piped_input::Prompt;
use crate::text::theme::{BAD, FAINT};
use crate::text::units::now_ms;
use crate::{daemon, sessions, trust, variables};

/// Events that are shown on attaching.
const PAGE_EVENTS: u32 = 200;
const ONLOOKER: &str =
    "This device follows the session. Sending prompts needs the scope `control`.";

/// The session that the flags name, changed as they say.
pub(super) async fn named(
    connection: &Connection,
    flags: &SessionFlags,
) -> Result<Option<Session>> {
    Ok(match sessions::resumed(connection, flags).await? {
        Some(session) => Some(apply_flags(connection, session, flags).await?),
        // A channel's message may come before any prompt, and needs a session to come to.
        None if flags.permissions.mcp().is_some_and(|mcp| !mcp.channels.is_empty()) => {
            let session_id = connection.create_session(sessions::lasting_params(flags)?).await?;
            Some(connection.session_get(SessionParams { session_id }).await?)
        }
        None => None,
    })
}

/// Without a `session`, the first prompt will create one.
pub(super) async fn open(
    connection: &Connection,
    flags: &SessionFlags,
    session: Option<Session>,
    first_prompt: Option<Prompt>,
) -> Result<(Chat, Requests)> {
    let create = match &session {
        // Only for the user's preferences, which are quicker to read without loading the session.
        Some(session) => CreateParams {
            cwd: session.first_cwd().clone(),
            env: Some(daemon::environment()),
            ..Default::default()
        },
        None => sessions::lasting_params(flags)?,
    };
    let place = session
        .as_ref()
        .map(|session| session.session_id.clone())
        .map_or_else(|| DraftPlace::Directory(create.cwd.clone()), DraftPlace::Session);
    let subject = Session { cwd: create.cwd.clone(), ..Session::new("".into()) };
    let is_plain = flags.ax_screen_reader || variables::is_on("CLAUDE_AX_SCREEN_READER");
    let launch = Launch { keymap: Keymap::of_user(), is_plain };
    let (chat, draft, stash, history, trust) = tokio::join!(
        first_screen(connection, &create, session.clone(), launch),
        connection.draft_get(DraftParams { place: place.clone() }),
        connection.draft_get(DraftParams { place: place.stash() }),
        prompt_history(connection, create.cwd.clone(), None),
        trust_to_ask_for(connection, session.as_ref().unwrap_or(&subject), flags),
    );
    let mut chat = chat?;
    let is_onlooker = draft.as_ref().is_err_and(|it| it.code() == Some(ErrorCode::Forbidden));
    if !is_onlooker {
        chat.show_stored_draft(draft?);
        chat.stash = Some(stash?).filter(|stash| !stash.text.is_empty());
        chat.history = History::new(history?);
    }
    match trust {
        _ if is_onlooker => chat.transcript.note(ONLOOKER, FAINT),
        Ok(trust) => trust.into_iter().for_each(|trust| chat.ask_for_trust(trust)),
        // The file may be mended while the chat is open.
        Err(error) => chat.transcript.note(&error.to_string(), BAD),
    }
    let initial = chat.setup.initial_prompt.clone().filter(|_| session.is_none());
    if let Some(Prompt { text, verbatim }) =
        first_prompt.or(initial.map(|text| Prompt { text, verbatim: false }))
    {
        chat.send(
            plain_draft(text),
            PromptMode::Queue,
            if verbatim { Reading::Verbatim } else { Reading::Usual },
        );
    }
    // None of these may hold up the first screen.
    let is_at_work = |session: &Session| session.turn.is_some() || !session.tasks.is_empty();
    if session.as_ref().is_none_or(is_at_work) || !chat.unsent.is_empty() {
        chat.look_around();
    }
    if session.is_some() {
        chat.look(Lookup::Checklist);
        chat.chores.want_tree(0);
    }
    chat.attention.on_key(now_ms());
    chat.follow_draft(now_ms());
    let requests = Requests::start(connection.clone(), flags, create, &chat.session);
    Ok((chat, requests))
}

async fn first_screen(
    connection: &Connection,
    create: &CreateParams,
    session: Option<Session>,
    launch: Launch,
) -> Result<Chat> {
    let setup = connection
        .chat_setup(SettingsParams { session_id: None, new_session: Some(create.clone()) });
    // Flags that the daemon would refuse are an error now, and not after the first prompt.
    let Some(session) = session else { return Ok(Chat::fresh(create, setup.await?, launch)) };
    let session_id = session.session_id.clone();
    let page = EventsParams {
        session_id: session_id.clone(),
        after_seq: None,
        before_seq: Some(session.last_seq + 1),
        limit: Some(PAGE_EVENTS),
    };
    let (setup, page, recap) = tokio::join!(
        setup,
        connection.session_events(page),
        // A longer absence is summed up after the first screen.
        connection.session_recap(RecapParams { session_id, limit: Some(PAGE_EVENTS) })
    );
    // The session's directory may be gone, and its transcript is still worth reading.
    let setup = setup.unwrap_or_else(|_| ChatSetup::default());
    Ok(Chat::attached(session, setup, launch, &page?.events, &recap?))
}

/// Flags that come with `--resume` change the session, as keys in the chat would.
async fn apply_flags(
    connection: &Connection,
    session: Session,
    flags: &SessionFlags,
) -> Result<Session> {
    let allowed_tools = flags.permissions.allowed_tools().map(|mut tools| {
        tools.retain(|tool| !session.allowed_tools.contains(tool));
        [session.allowed_tools.clone(), tools].concat()
    });
    let changes = UpdateParams {
        permission_mode: flags.permissions.mode(),
        allowed_tools,
        max_budget_usd: flags.spending.max_budget_usd,
        additional_directories: flags.permissions.directories.clone(),
        sandbox: flags.permissions.sandbox.then_some(true),
        ..UpdateParams::new(session.session_id.clone())
    };
    sessions::update(connection, session, flags, changes).await
}

async fn trust_to_ask_for(
    connection: &Connection,
    session: &Session,
    flags: &SessionFlags,
) -> Result<Option<TrustResponse>> {
    // Naming `project` trusts it, and without `local` either, none of its settings are read.
    let is_settled =
        |named: Vec<_>| named.contains(&Layer::Project) || !named.contains(&Layer::Local);
    if flags.permissions.setting_sources().is_some_and(is_settled) {
        return Ok(None);
    }
    match trust::wanting(connection, session).await? {
        // The session may have been trusted by the flags that it was created with.
        Some(_)
            if session.last_seq > 0
                && trust::settings_of(connection, session.session_id.clone()).await?.trusted =>
        {
            Ok(None)
        }
        wanting => Ok(wanting),
    }
}

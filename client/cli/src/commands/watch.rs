//! `claudectl watch`: a line each time a session's state changes.

use std::collections::HashMap;

use clauded_connection::{Connection, DaemonUpdate, Options};
use clauded_proto::{DaemonEvent, Session, SessionId, SessionStatus, TimeMs};
use futures_util::StreamExt;

use crate::error::Result;
use crate::sessions::short_id;
use crate::text::theme::{ACCENT, ATTENTION, FAINT, PLAIN};
use crate::text::{Paragraph, units};
use crate::transcript::{status, title};
use crate::{daemon, output, sessions};

struct Watch {
    json: bool,
    /// The daemon reports every stored event, and most change nothing that is shown.
    shown: HashMap<SessionId, Shown>,
}

#[derive(PartialEq)]
struct Shown {
    status: String,
    title: String,
    detail: Option<String>,
    /// The daemon merges quick changes, so a whole turn may pass between two idle states.
    idle_tokens: Option<u64>,
}

pub(super) async fn run(json: bool) -> Result<()> {
    let mut connection =
        daemon::connect_with(Options { patience: None, ..Options::default() }).await?;
    let started_ms = units::now_ms();
    let mut updates = connection.daemon_updates().await?;
    let mut watch = Watch { json, shown: HashMap::new() };
    output::note("watching all sessions; Ctrl+C ends this");
    loop {
        tokio::select! {
            update = updates.next() => match update.transpose()? {
                Some(DaemonUpdate::Event(event)) => watch.report(event)?,
                Some(DaemonUpdate::Resubscribed) => watch.catch_up(&connection, started_ms).await?,
                None => return Ok(()),
            },
            state = connection.state_changed() => {
                status::outage(&state).inspect(|outage| output::note(outage));
            }
        }
    }
}

impl Watch {
    /// Reports what happened while there was no subscription.
    async fn catch_up(&mut self, connection: &Connection, since_ms: TimeMs) -> Result<()> {
        let mut gone: std::collections::HashSet<_> = self.shown.keys().cloned().collect();
        for session in sessions::list(connection).await?.into_iter().rev() {
            if gone.remove(&session.session_id) || session.updated_at_ms >= since_ms {
                let (session_id, session) = (session.session_id.clone(), Box::new(session));
                self.report(DaemonEvent::SessionChanged { session_id, session })?;
            }
        }
        let mut deletions =
            gone.into_iter().map(|session_id| DaemonEvent::SessionDeleted { session_id });
        deletions.try_for_each(|event| self.report(event))
    }

    fn report(&mut self, event: DaemonEvent) -> Result<()> {
        let line = match &event {
            // Their root stands for them, and `tree` shows each.
            DaemonEvent::SessionChanged { session, .. } if session.agent.is_some() => return Ok(()),
            DaemonEvent::SessionChanged { session_id, session } => {
                let shown = Shown::of(session);
                if self.shown.get(session_id) == Some(&shown) {
                    return Ok(());
                }
                let line = line(session_id, &shown.status, &shown.title, shown.detail.as_deref());
                self.shown.insert(session_id.clone(), shown);
                line
            }
            DaemonEvent::SessionDeleted { session_id } => {
                let title = self.shown.remove(session_id).map(|shown| shown.title);
                line(session_id, "deleted", &title.unwrap_or_default(), None)
            }
            DaemonEvent::Unknown => return Ok(()),
        };
        if self.json { output::json(&event) } else { output::paragraphs(&[line]) }
    }
}

impl Shown {
    fn of(session: &Session) -> Self {
        let pause = session.turn.as_ref().and_then(|turn| turn.pause.as_ref());
        let detail = match session.status {
            SessionStatus::Running => None,
            SessionStatus::Paused => pause.map(|pause| pause.message.clone()),
            SessionStatus::Waiting => session.approvals.first().map(|approval| {
                let call = title(&approval.request.tool_name, &approval.request.summary);
                format!("{}: {call}", approval.approval_id)
            }),
            SessionStatus::Idle | SessionStatus::Closed => {
                session.last_turn_reason.map(units::wire_name)
            }
        };
        Self {
            status: sessions::status_name(session),
            title: session.title.clone(),
            detail,
            idle_tokens: session.turn.is_none().then(|| session.usage.total_tokens()),
        }
    }
}

fn line(id: &SessionId, status: &str, title: &str, detail: Option<&str>) -> Paragraph {
    let time = jiff::tz::TimeZone::system().to_datetime(jiff::Timestamp::now());
    let style = if matches!(status, "waiting" | "paused") { ATTENTION } else { PLAIN };
    Paragraph::new(time.strftime("%T  ").to_string(), FAINT)
        .then(short_id(id), ACCENT)
        .then(format!("  {status:8}  "), style)
        .then(title, PLAIN)
        .then(detail.map(|detail| format!("  ({detail})")).unwrap_or_default(), FAINT)
}

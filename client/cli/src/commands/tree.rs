//! `claudectl tree`: a session's agents, with what each is doing and has cost.

use std::collections::HashMap;
use std::io::{self, IsTerminal};
use std::time::Duration;

use clauded_connection::{Connection, DaemonUpdate};
use clauded_proto::{
    AgentKind, ApiClient, DaemonEvent, Session, SessionId, SessionStatus, TreeParams, TurnEnd,
    Usage, limits,
};
use crossterm::cursor::MoveToPreviousLine;
use crossterm::terminal::{self, Clear, ClearType};
use futures_util::StreamExt;

use crate::error::{Error, Result};
use crate::output;
use crate::sessions::{self, short_id};
use crate::text::{table, units};
use crate::transcript::title;

const HEADINGS: [&str; 6] = ["AGENT", "ID", "STATE", "TOKENS", "COST", "NOW"];
/// A thousand agents change faster than anyone reads.
const REDRAW: Duration = Duration::from_millis(100);

/// A session, with the cells that [`HEADINGS`] names.
type Row<'a> = (&'a Session, [String; 6]);

#[derive(serde::Serialize)]
pub(crate) struct Tree {
    pub(crate) root: Session,
    /// Each after its parent.
    pub(crate) agents: Vec<Session>,
}

pub(super) async fn run(id: &str, json: bool, watches: bool) -> Result<()> {
    let (connection, session) = sessions::reach(id).await?;
    let redraws = io::stdout().is_terminal() && !json;
    // Subscribing comes first, so that no change falls in between.
    let mut updates = connection.daemon_updates().await?;
    let mut tree = Tree::fetch(&connection, &session.session_id).await?;
    let (mut shown, mut is_stale) = (String::new(), true);
    let mut ticks = tokio::time::interval(REDRAW);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            biased;
            _ = ticks.tick(), if is_stale => {
                let is_last = !(watches || (redraws && tree.is_at_work()));
                let height = terminal::size().ok().map(|(_, rows)| usize::from(rows));
                let height = height.filter(|rows| redraws && !is_last && *rows > 3);
                let text = if json { output::json_line(&tree)? } else { tree.table(height) + "\n" };
                if text != shown {
                    output::verbatim(&(erasure(&shown, redraws, json) + &text))?;
                }
                (shown, is_stale) = (text, false);
                if is_last {
                    return Ok(());
                }
            }
            update = updates.next() => {
                is_stale = true;
                match update.transpose()? {
                    Some(DaemonUpdate::Event(event)) => tree.take(event)?,
                    Some(DaemonUpdate::Resubscribed) => {
                        tree = Tree::fetch(&connection, &session.session_id).await?;
                    }
                    None => return Ok(()),
                }
            }
        }
    }
}

/// What goes between one picture and the next.
fn erasure(shown: &str, redraws: bool, json: bool) -> String {
    match u16::try_from(shown.lines().count()).unwrap_or(u16::MAX) {
        rows @ 1.. if redraws => {
            format!("{}{}", MoveToPreviousLine(rows), Clear(ClearType::FromCursorDown))
        }
        1.. if !json => "\n".to_owned(),
        _ => String::new(),
    }
}

impl Tree {
    pub(crate) async fn fetch(connection: &Connection, id: &SessionId) -> Result<Self> {
        let limit = Some(limits::PAGE_ITEMS);
        let mut params = TreeParams { session_id: id.clone(), cursor: None, limit };
        let mut agents = Vec::new();
        loop {
            let page = connection.session_tree(params.clone()).await?;
            agents.extend(page.agents);
            params.cursor = page.next_cursor;
            if params.cursor.is_none() {
                return Ok(Self { root: page.root, agents });
            }
        }
    }

    fn take(&mut self, event: DaemonEvent) -> Result<()> {
        match event {
            DaemonEvent::SessionChanged { session_id, session }
                if *session.root_id() == self.root.session_id =>
            {
                let known = match session.agent {
                    Some(_) => self.agents.iter_mut().find(|known| known.session_id == session_id),
                    None => Some(&mut self.root),
                };
                match known {
                    Some(known) if known.last_seq < session.last_seq => *known = *session,
                    Some(_) => {}
                    None => self.agents.push(*session),
                }
            }
            DaemonEvent::SessionDeleted { session_id } if session_id == self.root.session_id => {
                return Err(Error::SessionDeleted);
            }
            _ => {}
        }
        Ok(())
    }

    /// An agent that has just reported is about to wake its parent, which still lists it.
    fn is_at_work(&self) -> bool {
        let is_teammate = |id: &SessionId| {
            let agent = self.agents.iter().find(|agent| agent.session_id == *id);
            agent
                .and_then(|agent| agent.agent.as_ref())
                .is_some_and(|a| a.kind == AgentKind::Teammate)
        };
        [&self.root].into_iter().chain(&self.agents).any(|session| {
            let mut agents = session.tasks.iter().filter_map(|task| task.agent_id.as_ref());
            session.turn.is_some() || !session.queue.is_empty() || agents.any(|id| !is_teammate(id))
        })
    }

    /// The root first.
    pub(crate) fn rows(&self, hides_ended: bool) -> Vec<Row<'_>> {
        let mut children: HashMap<&SessionId, Vec<&Session>> = HashMap::new();
        for session in &self.agents {
            let is_hidden = hides_ended && session.status == SessionStatus::Closed;
            if let Some(agent) = session.agent.as_ref().filter(|_| !is_hidden) {
                children.entry(&agent.parent_id).or_default().push(session);
            }
        }
        let mut rows = vec![row("(session)".into(), &self.root, self.roots_own_usage())];
        add_rows(&mut rows, &children, &self.root.session_id, "");
        rows
    }

    /// Where the terminal is too low, the agents that have ended give way first.
    fn table(&self, height: Option<usize>) -> String {
        let room = height.map_or(usize::MAX, |height| height - 3);
        let mut rows = self.rows(self.agents.len() >= room);
        rows.truncate(room);
        let hidden = self.agents.len() + 1 - rows.len();
        let hidden = if hidden > 0 { format!(", {hidden} not shown") } else { String::new() };
        format!(
            "{}\n{}{hidden}. In all: {} tokens, {}",
            table::render(
                HEADINGS,
                rows.into_iter().map(|(_, cells)| cells),
                table::terminal_width()
            ),
            units::count(self.agents.len(), "agent"),
            units::tokens(self.root.usage.total_tokens()),
            units::cost(self.root.usage.cost_usd),
        )
    }

    /// The root hears of its agents' requests a moment after they do, hence the floor.
    fn roots_own_usage(&self) -> (u64, Option<f64>) {
        let mut agents = Usage::ZERO;
        self.agents.iter().for_each(|agent| agents += agent.usage);
        let all = self.root.usage;
        let cost = all.cost_usd.zip(agents.cost_usd).map(|(all, theirs)| (all - theirs).max(0.0));
        (all.total_tokens().saturating_sub(agents.total_tokens()), cost)
    }
}

fn add_rows<'a>(
    rows: &mut Vec<Row<'a>>,
    children: &HashMap<&SessionId, Vec<&'a Session>>,
    parent: &SessionId,
    indent: &str,
) {
    let own = children.get(parent).map_or(&[][..], Vec::as_slice);
    for (index, session) in own.iter().enumerate() {
        let (branch, below) =
            if index + 1 == own.len() { ("└ ", "  ") } else { ("├ ", "│ ") };
        let name = session.agent.as_ref().map_or("", |agent| &agent.name);
        let usage = (session.usage.total_tokens(), session.usage.cost_usd);
        rows.push(row(format!("{indent}{branch}{name}"), session, usage));
        add_rows(rows, children, &session.session_id, &format!("{indent}{below}"));
    }
}

fn row(name: String, session: &Session, (tokens, usd): (u64, Option<f64>)) -> Row<'_> {
    let asking = session.own_approvals().next().map(|approval| &approval.request);
    let (state, now) = match (&session.turn, asking) {
        (_, Some(request)) => ("asks".into(), title(&request.tool_name, &request.summary)),
        (Some(turn), _) => match (&turn.pause, turn.calls.last()) {
            (Some(pause), _) => ("paused".into(), pause.message.clone()),
            _ if turn.interrupting => ("stopping".into(), session.title.clone()),
            (_, Some(call)) => ("running".into(), title(&call.name, &call.summary)),
            (_, None) => ("running".into(), session.title.clone()),
        },
        (None, _) => (rest(session), session.title.clone()),
    };
    let (state, now) = match &session.workflow {
        Some(progress) => (units::wire_name(progress.state), progress.to_string()),
        None => (state, now),
    };
    let id = short_id(&session.session_id);
    (session, [name, id, state, units::tokens(tokens), units::cost(usd), now])
}

fn rest(session: &Session) -> String {
    match (session.status, session.last_turn_reason) {
        (SessionStatus::Closed, reason) if session.agent.is_some() => match reason {
            Some(TurnEnd::Completed) => "done",
            Some(TurnEnd::Interrupted) | None => "stopped",
            Some(_) => "failed",
        }
        .to_owned(),
        // For one of its agents, whose own row says so.
        (SessionStatus::Waiting, _) => "idle".to_owned(),
        (status, _) => units::wire_name(status),
    }
}

//! All top-level sessions at a glance, each with what it needs.

mod delays;
mod following;
mod recap;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use clauded_proto::{
    Env, FleetListParams, FleetListResponse, FleetRow, FleetState, Neighbour, RequestStatus,
    SessionId, TurnEnd, limits,
};
use clauded_settings::project_root;
use clauded_store::{Glance, Glances};
pub(crate) use delays::{Delay, Delays};
pub use following::Follower;
pub(crate) use following::Followers;

use crate::{Engine, EngineError};

const SHOWN_CALLS: usize = 5;

/// The rows of the sessions at work, each with its checkout.
#[derive(Default)]
struct Workers(HashMap<SessionId, (PathBuf, FleetRow)>);

impl Engine {
    pub async fn fleet(&self, params: FleetListParams) -> Result<FleetListResponse, EngineError> {
        let mut workers = Workers::default();
        let wanted =
            params.checkout_of.map(|cwd| self.checkout(&cwd.canonicalize().unwrap_or(cwd)));
        let count = if wanted.is_some() { 0 } else { latest_count(params.limit) };
        let mut sessions = workers.update(self, self.rows(Glances::Latest(count)).await?);
        if let Some(wanted) = wanted {
            sessions.retain(|row| workers.0.get(&row.session_id).is_some_and(|it| it.0 == wanted));
        }
        sessions.sort_by(|a, b| a.rank().cmp(&b.rank()));
        Ok(FleetListResponse { sessions, today_usd: self.ledger.add(0.0) })
    }

    /// An archived session has a row only while it is at work.
    pub(crate) async fn rows(&self, which: Glances<'_>) -> Result<Vec<FleetRow>, EngineError> {
        let rows = self.store.glances(which).await?.into_iter().filter_map(|glance| {
            let (is_archived, delay) =
                (glance.session.archived, self.delays.of(&glance.session.session_id));
            Some(row(glance, delay)).filter(|row| !is_archived || row.state.is_at_work())
        });
        Ok(rows.collect())
    }

    fn checkout(&self, cwd: &Path) -> PathBuf {
        project_root(cwd, self.sources_in(&Env::new()).home.as_deref()).to_owned()
    }
}

impl Workers {
    /// Takes in new rows. Returns those that are news, with those whose neighbour has changed.
    fn update(&mut self, engine: &Engine, rows: Vec<FleetRow>) -> Vec<FleetRow> {
        let mut news = HashMap::new();
        for mut row in rows {
            let known = self.0.remove(&row.session_id);
            let mut is_news = true;
            if row.state.is_at_work() {
                let checkout = match known.filter(|(_, known)| known.cwd == row.cwd) {
                    Some((checkout, known)) => {
                        row.shares_checkout_with.clone_from(&known.shares_checkout_with);
                        is_news = row != known;
                        checkout
                    }
                    None => engine.checkout(&row.cwd),
                };
                self.0.insert(row.session_id.clone(), (checkout, row.clone()));
            }
            news.extend(is_news.then(|| (row.session_id.clone(), row)));
        }
        // Naming only one neighbour keeps a crowded checkout's rows from all changing together.
        let mut firsts = HashMap::<PathBuf, Vec<Neighbour>>::new();
        let mut by_age: Vec<_> = self.0.values_mut().collect();
        by_age.sort_by(|(_, a), (_, b)| {
            (a.since_ms, &a.session_id).cmp(&(b.since_ms, &b.session_id))
        });
        for (checkout, row) in by_age.iter().map(|worker| &**worker) {
            let first = firsts.entry(checkout.clone()).or_default();
            if first.len() < 2 {
                let (session_id, title) = (row.session_id.clone(), row.title.clone());
                first.push(Neighbour { session_id, title });
            }
        }
        for (checkout, row) in by_age {
            let other = firsts[checkout].iter().find(|other| other.session_id != row.session_id);
            if row.shares_checkout_with.as_ref() != other {
                row.shares_checkout_with = other.cloned();
                news.insert(row.session_id.clone(), row.clone());
            }
        }
        news.into_values().collect()
    }
}

fn latest_count(limit: Option<u32>) -> u32 {
    limit.unwrap_or(limits::PAGE_ITEMS).min(limits::PAGE_ITEMS)
}

fn row(
    Glance { session, seen_seq, agent_pause }: Glance,
    delay: Option<RequestStatus>,
) -> FleetRow {
    let agents = session.tasks.iter().filter(|task| task.agent_id.is_some()).count();
    let is_working = session.turn.is_some() || !session.queue.is_empty() || agents > 0;
    let (started_at_ms, pause, mut calls) = match session.turn {
        Some(turn) => (Some(turn.started_at_ms), turn.pause.or(agent_pause), turn.calls),
        None => (None, agent_pause, Vec::new()),
    };
    calls.truncate(SHOWN_CALLS);
    let (approvals, approval) = (session.approvals.len(), session.approvals.into_iter().next());
    let (unread, delay) = (session.last_turn_seq > seen_seq, delay.filter(|_| is_working));
    let state = match &delay {
        _ if approval.is_some() => FleetState::Waiting,
        _ if pause.is_some() => FleetState::Paused,
        Some(RequestStatus::Silent { .. }) => FleetState::Silent,
        Some(_) => FleetState::Retrying,
        None if is_working => FleetState::Running,
        None if !unread => FleetState::Idle,
        None if session.last_turn_reason.is_some_and(TurnEnd::is_failure) => FleetState::Failed,
        None => FleetState::Done,
    };
    let asked_at_ms = approval.as_ref().map(|approval| approval.requested_at_ms);
    FleetRow {
        session_id: session.session_id,
        title: session.title,
        cwd: session.cwd,
        state,
        since_ms: asked_at_ms.or(started_at_ms).unwrap_or(session.updated_at_ms),
        unread,
        approval,
        approvals,
        pause,
        delay,
        calls,
        agents,
        tasks: session.tasks.len() - agents,
        queued_prompts: session.queue.len(),
        last_turn_reason: session.last_turn_reason,
        last_turn_seq: session.last_turn_seq,
        cost_usd: session.usage.cost_usd,
        shares_checkout_with: None,
    }
}

//! The rows, the order in which they are shown, and the cursor.
//!
//! A row's text is always current, but its place changes only in [`Board::arrange`]. The cursor
//! belongs to a session, and not to a place.

use std::collections::{HashMap, HashSet};

use clauded_proto::{ApprovalId, FleetEvent, FleetRow, FleetState, SessionId};

use super::wording;

/// The least pressing rows past this are forgotten, in a view that stays open for weeks.
const KEPT_ROWS: usize = 5000;

#[derive(Default)]
pub(super) struct Board {
    pub machines: Vec<Machine>,
    /// Each with the index of its machine. A session that has just moved may be on two, and of those
    /// the first is shown.
    rows: HashMap<SessionId, Vec<(usize, FleetRow)>>,
    pub lines: Vec<Line>,
    selected: Option<SessionId>,
    /// The cursor goes to this session as soon as it has a row.
    awaited: Option<SessionId>,
    filter: String,
    is_stale: bool,
    pub is_loaded: bool,
}

#[derive(Default)]
pub(super) struct Machine {
    pub name: String,
    /// Its rows say where they are.
    pub is_named_in_rows: bool,
    /// Why its rows are stale.
    pub outage: Option<String>,
    is_loaded: bool,
    today_usd: f64,
}

#[derive(PartialEq)]
pub(super) enum Line {
    Heading(&'static str),
    Session(SessionId),
}

impl Board {
    /// Each with its name, and whether its rows say that.
    pub(super) fn of(machines: impl Iterator<Item = (String, bool)>) -> Self {
        let machine =
            |(name, is_named_in_rows)| Machine { name, is_named_in_rows, ..Machine::default() };
        Self { machines: machines.map(machine).collect(), ..Self::default() }
    }

    /// Returns whether a session has come to need the user.
    pub(super) fn apply(&mut self, machine: usize, event: FleetEvent) -> bool {
        let need = |row: &FleetRow| {
            let asked = row.approval.as_ref().map(|approval| approval.approval_id.clone());
            (row.state.needs_user() || row.state == FleetState::Failed).then_some(asked)
        };
        let is_new = |row: &FleetRow| {
            need(row).is_some() && self.row(&row.session_id).and_then(need) != need(row)
        };
        let rings = self.machines[machine].is_loaded && event.sessions.iter().any(is_new);
        let forget = |copies: &mut Vec<(usize, FleetRow)>| copies.retain(|(of, _)| *of != machine);
        if event.reset {
            self.rows.values_mut().for_each(forget);
        }
        for id in &event.removed {
            self.rows.get_mut(id).into_iter().for_each(forget);
        }
        for row in event.sessions {
            let copies = self.rows.entry(row.session_id.clone()).or_default();
            forget(copies);
            copies.push((machine, row));
        }
        (self.machines[machine].is_loaded, self.machines[machine].today_usd) =
            (true, event.today_usd);
        self.set_outage(machine, None);
        self.is_loaded = true;
        if event.reset && self.machines.len() == 1 {
            self.arrange();
        } else if event.reset || !event.removed.is_empty() {
            // The others keep their order, since the user may be at them.
            let (place, rows) = (self.position().unwrap_or(0), &self.rows);
            self.lines.retain(|line| !matches!(line, Line::Session(id) if !rows.contains_key(id)));
            self.keep_cursor_near(place);
        }
        rings
    }

    pub(super) fn set_outage(&mut self, machine: usize, outage: Option<String>) {
        (self.machines[machine].outage, self.is_stale) = (outage, true);
        self.rows.retain(|_, copies| {
            copies.sort_by_key(|(of, _)| (self.machines[*of].outage.is_some(), *of));
            !copies.is_empty()
        });
    }

    pub(super) fn today_usd(&self) -> f64 {
        self.machines.iter().map(|machine| machine.today_usd).sum()
    }

    /// The index of the machine that a session is on.
    pub(super) fn machine_of(&self, id: &SessionId) -> Option<usize> {
        Some(self.rows.get(id)?.first()?.0)
    }

    /// The name that its row has after the directory.
    pub(super) fn host_of(&self, id: &SessionId) -> Option<&str> {
        let machine = &self.machines[self.machine_of(id)?];
        machine.is_named_in_rows.then_some(&machine.name)
    }

    /// Why its row is stale.
    pub(super) fn outage_of(&self, id: &SessionId) -> Option<&str> {
        self.machines[self.machine_of(id)?].outage.as_deref()
    }

    /// Sorts the rows by need, if any has changed.
    pub(super) fn arrange(&mut self) {
        if !std::mem::take(&mut self.is_stale) {
            return;
        }
        let place = self.position().unwrap_or(0);
        let mut rows: Vec<_> = self.rows().collect();
        let is_stale = |row: &FleetRow| self.outage_of(&row.session_id).is_some();
        rows.sort_by_cached_key(|row| (is_stale(row), FleetRow::rank(row)));
        let forgotten: Vec<_> =
            rows.drain(KEPT_ROWS.min(rows.len())..).map(|row| row.session_id.clone()).collect();
        rows.retain(|FleetRow { session_id: id, title, cwd, .. }| {
            let host = self.host_of(id).map(|host| format!(" @{host}")).unwrap_or_default();
            wording::matches(&self.filter, id, &format!("{title}{host}"), cwd)
        });
        let heading = |row: &FleetRow| {
            if is_stale(row) { wording::STALE } else { wording::heading(row.state) }
        };
        let mut lines = Vec::new();
        for group in rows.chunk_by(|a, b| heading(a) == heading(b)) {
            lines.push(Line::Heading(heading(group[0])));
            lines.extend(group.iter().map(|row| Line::Session(row.session_id.clone())));
        }
        self.lines = lines;
        forgotten.iter().for_each(|id| drop(self.rows.remove(id)));
        self.keep_cursor_near(place);
    }

    /// For when its session has left the list.
    fn keep_cursor_near(&mut self, place: usize) {
        if self.position().is_none() {
            let nearest = self.ids().find(|(index, _)| *index >= place).or(self.ids().last());
            self.selected = nearest.map(|(_, id)| id.clone());
        }
    }

    pub(super) fn row(&self, id: &SessionId) -> Option<&FleetRow> {
        Some(&self.rows.get(id)?.first()?.1)
    }

    pub(super) fn rows(&self) -> impl Iterator<Item = &FleetRow> {
        self.rows.values().filter_map(|copies| Some(&copies.first()?.1))
    }

    pub(super) fn selected(&self) -> Option<&FleetRow> {
        self.row(self.selected.as_ref()?)
    }

    /// The cursor's place in `lines`.
    pub(super) fn position(&self) -> Option<usize> {
        self.ids().find(|(_, id)| Some(*id) == self.selected.as_ref()).map(|(index, _)| index)
    }

    pub(super) fn move_by(&mut self, rows: isize) {
        let ids: Vec<_> = self.ids().map(|(_, id)| id).collect();
        let now = ids.iter().position(|id| Some(*id) == self.selected.as_ref()).unwrap_or(0);
        let wanted = now.saturating_add_signed(rows).min(ids.len().saturating_sub(1));
        (self.selected, self.awaited) = (ids.get(wanted).map(|id| (*id).clone()), None);
    }

    /// To the most pressing session.
    pub(super) fn move_to_first(&mut self) {
        let first = self.ids().next().map(|(_, id)| id.clone());
        self.selected = first;
    }

    /// To a session that waits for another answer than these, if there is one.
    pub(super) fn move_to_waiting(&mut self, answered: &HashSet<ApprovalId>) {
        let is_waiting = |id: &&SessionId| {
            let asked = self.row(id).and_then(|row| row.approval.as_ref());
            self.outage_of(id).is_none()
                && asked.is_some_and(|asked| !answered.contains(&asked.approval_id))
        };
        let next = self.ids().map(|(_, id)| id).find(is_waiting).cloned();
        self.selected = next.or(self.selected.take());
    }

    pub(super) fn await_row(&mut self, id: SessionId) {
        self.awaited = Some(id);
    }

    pub(super) fn move_to_awaited(&mut self) {
        if let Some(id) = self.awaited.take_if(|id| self.rows.contains_key(id)) {
            self.set_filter(String::new());
            self.arrange();
            self.selected = Some(id);
        }
    }

    pub(super) fn filter(&self) -> &str {
        &self.filter
    }

    pub(super) fn set_filter(&mut self, filter: String) {
        if filter != self.filter {
            // The best match is the most pressing one. Clearing the filter keeps what was found.
            self.selected.take_if(|_| !filter.is_empty());
            (self.filter, self.is_stale) = (filter, true);
            self.arrange();
        }
    }

    fn ids(&self) -> impl Iterator<Item = (usize, &SessionId)> {
        self.lines.iter().enumerate().filter_map(|(index, line)| match line {
            Line::Session(id) => Some((index, id)),
            Line::Heading(_) => None,
        })
    }
}

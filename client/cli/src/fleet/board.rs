//! The rows, the order in which they are shown, and the cursor.
//!
//! A row's text is always current, but its place changes only in [`Board::arrange`]. The cursor
//! belongs to a session, and not to a place.

use std::collections::HashMap;

use clauded_proto::{FleetEvent, FleetRow, FleetState, SessionId};

use super::wording;

/// The least pressing rows past this are forgotten, in a view that stays open for weeks.
const KEPT_ROWS: usize = 5000;

#[derive(Default)]
pub(super) struct Board {
    rows: HashMap<SessionId, FleetRow>,
    pub lines: Vec<Line>,
    selected: Option<SessionId>,
    /// The cursor goes to this session as soon as it has a row.
    awaited: Option<SessionId>,
    filter: String,
    is_stale: bool,
    pub is_loaded: bool,
    pub today_usd: f64,
}

#[derive(PartialEq)]
pub(super) enum Line {
    Heading(&'static str),
    Session(SessionId),
}

impl Board {
    /// Returns whether a session has come to need the user.
    pub(super) fn apply(&mut self, event: FleetEvent) -> bool {
        let need = |row: &FleetRow| {
            let asked = row.approval.as_ref().map(|approval| approval.approval_id.clone());
            (row.state.needs_user() || row.state == FleetState::Failed).then_some(asked)
        };
        let is_new = |row: &FleetRow| {
            need(row).is_some() && self.rows.get(&row.session_id).and_then(need) != need(row)
        };
        let rings = self.is_loaded && event.sessions.iter().any(is_new);
        if event.reset {
            self.rows.clear();
        }
        event.removed.iter().for_each(|id| drop(self.rows.remove(id)));
        self.rows.extend(event.sessions.into_iter().map(|row| (row.session_id.clone(), row)));
        (self.is_loaded, self.is_stale, self.today_usd) = (true, true, event.today_usd);
        if event.reset {
            self.arrange();
        } else if !event.removed.is_empty() {
            // The others keep their order, since the user may be at them.
            let (place, rows) = (self.position().unwrap_or(0), &self.rows);
            self.lines.retain(|line| !matches!(line, Line::Session(id) if !rows.contains_key(id)));
            self.keep_cursor_near(place);
        }
        rings
    }

    /// Sorts the rows by need, if any has changed.
    pub(super) fn arrange(&mut self) {
        if !std::mem::take(&mut self.is_stale) {
            return;
        }
        let place = self.position().unwrap_or(0);
        let mut rows: Vec<_> = self.rows.values().collect();
        rows.sort_by(|a, b| a.rank().cmp(&b.rank()));
        let forgotten: Vec<_> =
            rows.drain(KEPT_ROWS.min(rows.len())..).map(|row| row.session_id.clone()).collect();
        rows.retain(|row| wording::matches(&self.filter, &row.session_id, &row.title, &row.cwd));
        self.lines.clear();
        for group in rows.chunk_by(|a, b| wording::heading(a.state) == wording::heading(b.state)) {
            self.lines.push(Line::Heading(wording::heading(group[0].state)));
            self.lines.extend(group.iter().map(|row| Line::Session(row.session_id.clone())));
        }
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
        self.rows.get(id)
    }

    pub(super) fn rows(&self) -> impl Iterator<Item = &FleetRow> {
        self.rows.values()
    }

    pub(super) fn selected(&self) -> Option<&FleetRow> {
        self.rows.get(self.selected.as_ref()?)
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

    /// To another session that waits for an answer, if there is one.
    pub(super) fn move_to_waiting(&mut self) {
        let is_waiting = |id: &&SessionId| {
            Some(*id) != self.selected.as_ref() && self.rows[*id].approval.is_some()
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

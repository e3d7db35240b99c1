//! The picker of a bare `--resume`: sessions by recency, found by their title or by what was said.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use clauded_connection::Connection;
use clauded_proto::{
    ApiClient, ListParams, ListResponse, SearchHit, SearchParams, SearchResponse, SessionId,
    SessionStatus, TimeMs, limits,
};
use crossterm::event::{KeyCode, KeyEvent};
use futures_util::FutureExt;
use futures_util::future::{Fuse, FusedFuture};

use super::{requests, view, wording};
use crate::daemon;
use crate::error::Result;
use crate::fullscreen::{Field, Frame, Fullscreen, Input, Size, hints, scrolled};
use crate::sessions::short_id;
use crate::text::theme::{ACCENT, ATTENTION, FAINT, PLAIN, STRONG};
use crate::text::{Paragraph, Row, units};

/// Older ones are not offered. `claudectl search` finds them.
const MOST_SESSIONS: usize = 20_000;
const SEARCHED_PAGES: usize = 10;
/// Spares the daemon a search for each key of a word.
const SEARCH_DELAY: Duration = Duration::from_millis(120);

struct Picker {
    cwd: PathBuf,
    /// The most recently active first.
    entries: Vec<Entry>,
    is_loaded: bool,
    /// `None` shows this directory's if it has any.
    shows_all: Option<bool>,
    query: Field,
    /// What was said, by session, that holds the query.
    hits: HashMap<SessionId, String>,
    /// Places in `entries`.
    shown: Vec<usize>,
    selected: usize,
    top: usize,
    page: usize,
    tail: Vec<Paragraph>,
}

struct Entry {
    id: SessionId,
    title: String,
    cwd: PathBuf,
    is_here: bool,
    status: SessionStatus,
    updated_at_ms: TimeMs,
}

/// Lets the user pick a session, starting with `query` typed. `None` if they leave instead, also by
/// a signal. Nothing else may read the terminal meanwhile, and it is given back as it was.
pub(crate) async fn pick(connection: &Connection, query: &str) -> Result<Option<SessionId>> {
    let mut picker = Picker::new(daemon::working_directory()?, query);
    let list = |cursor| {
        let params =
            ListParams { cursor, limit: Some(limits::PAGE_ITEMS), ..ListParams::default() };
        connection.session_list(params).fuse()
    };
    let mut screen = Fullscreen::enter()?;
    let (mut listing, mut searching) = (Box::pin(list(None)), Box::pin(Fuse::terminated()));
    let mut peeking = Box::pin(Fuse::terminated());
    let (mut searched, mut peeked, mut pages) = (String::new(), None, 0);
    let chosen = loop {
        if picker.query.text() != searched {
            searched = picker.query.text();
            searching.set(search(connection, searched.clone(), None).fuse());
        }
        if picker.chosen() != peeked {
            (peeked, picker.tail) = (picker.chosen(), Vec::new());
            peeking.set(
                peeked
                    .clone()
                    .map_or(Fuse::terminated(), |id| requests::tail(connection, id).fuse()),
            );
        }
        let is_searching = !searching.is_terminated();
        if screen.draw(|size| picker.draw(size, is_searching)).is_err() {
            break Ok(None);
        }
        tokio::select! {
            biased;
            input = screen.input() => match input {
                Input::Key(key) if key.code == KeyCode::Enter && peeked.is_some() => break Ok(peeked),
                Input::Key(key) if key.code == KeyCode::Esc => break Ok(None),
                Input::Key(key) => picker.on_key(key),
                Input::Paste(text) => picker.edit(|query| query.insert(&text)),
                Input::Redraw => {}
                Input::Quit => break Ok(None),
            },
            page = &mut listing => match page.map(|page| picker.take_page(page)) {
                Ok(None) => {}
                Ok(cursor) => listing.set(list(cursor)),
                Err(error) => break Err(error.into()),
            },
            (is_first, found) = &mut searching => {
                picker.take_hits(is_first, found.hits);
                // One talkative session may fill a page.
                pages = if is_first { 1 } else { pages + 1 };
                if found.next_cursor.is_some() && pages < SEARCHED_PAGES {
                    searching.set(search(connection, searched.clone(), found.next_cursor).fuse());
                }
            }
            tail = &mut peeking => picker.tail = tail,
        }
    };
    screen.leave().await;
    chosen
}

/// Also returns whether it is the first page. A query without a word is refused, and finds nothing.
async fn search(
    connection: &Connection,
    query: String,
    cursor: Option<String>,
) -> (bool, SearchResponse) {
    let is_first = cursor.is_none();
    if is_first {
        tokio::time::sleep(SEARCH_DELAY).await;
    }
    let params = SearchParams { query, session_id: None, cursor, limit: Some(limits::PAGE_ITEMS) };
    let nothing = SearchResponse { hits: Vec::new(), next_cursor: None };
    (is_first, connection.session_search(params).await.unwrap_or(nothing))
}

impl Picker {
    fn new(cwd: PathBuf, query: &str) -> Self {
        Self {
            cwd,
            entries: Vec::new(),
            is_loaded: false,
            shows_all: None,
            query: Field::with(query),
            hits: HashMap::new(),
            shown: Vec::new(),
            selected: 0,
            top: 0,
            page: 1,
            tail: Vec::new(),
        }
    }

    fn chosen(&self) -> Option<SessionId> {
        self.shown.get(self.selected).map(|index| self.entries[*index].id.clone())
    }

    fn shows_all(&self) -> bool {
        self.shows_all.unwrap_or_else(|| !self.entries.iter().any(|entry| entry.is_here))
    }

    /// Returns the cursor of the next page, if that is wanted.
    fn take_page(&mut self, page: ListResponse) -> Option<String> {
        self.entries.extend(page.sessions.into_iter().map(|session| Entry {
            is_here: session.first_cwd().starts_with(&self.cwd),
            id: session.session_id,
            title: session.title,
            cwd: session.cwd,
            status: session.status,
            updated_at_ms: session.updated_at_ms,
        }));
        self.is_loaded = true;
        self.filter();
        page.next_cursor.filter(|_| self.entries.len() < MOST_SESSIONS)
    }

    fn take_hits(&mut self, is_first: bool, hits: Vec<SearchHit>) {
        if is_first {
            self.hits.clear();
        }
        for hit in hits {
            self.hits.entry(hit.session_id).or_insert(hit.snippet);
        }
        self.filter();
    }

    /// Matches in what was said come last, so that no row moves when they arrive.
    fn filter(&mut self) {
        let (query, shows_all, chosen) =
            (self.query.text(), self.shows_all(), self.shown.get(self.selected).copied());
        let within =
            (0..self.entries.len()).filter(|index| shows_all || self.entries[*index].is_here);
        let (by_title, others): (Vec<_>, Vec<_>) = within.partition(|index| {
            let Entry { id, title, cwd, .. } = &self.entries[*index];
            wording::matches(&query, id, title, cwd)
        });
        self.shown = by_title;
        self.shown.extend(
            others.into_iter().filter(|index| self.hits.contains_key(&self.entries[*index].id)),
        );
        self.selected = self.shown.iter().position(|index| Some(*index) == chosen).unwrap_or(0);
    }

    fn on_key(&mut self, key: KeyEvent) {
        let rows = match key.code {
            KeyCode::Up => -1,
            KeyCode::Down => 1,
            KeyCode::PageUp => -(self.page as isize),
            KeyCode::PageDown => self.page as isize,
            KeyCode::Tab => {
                self.shows_all = Some(!self.shows_all());
                return self.filter();
            }
            _ => return self.edit(|query| query.on_key(key)),
        };
        self.selected =
            self.selected.saturating_add_signed(rows).min(self.shown.len().saturating_sub(1));
    }

    fn edit(&mut self, change: impl FnOnce(&mut Field)) {
        let before = self.query.text();
        change(&mut self.query);
        if self.query.text() != before {
            self.shown.clear();
            self.take_hits(true, Vec::new());
        }
    }

    fn draw(&mut self, Size { width, height }: Size, is_searching: bool) -> Frame {
        let mut frame = Frame { title: "resume - claudectl".to_owned(), ..Frame::default() };
        let shows_all = self.shows_all();
        let scope =
            if shows_all { "all directories".to_owned() } else { units::directory(&self.cwd) };
        let found = format!("  {} in {scope}", self.shown.len());
        frame.line(Paragraph::new("Resume a session", STRONG).then(found, FAINT), width);
        frame.field("find: ", &self.query, width);
        self.page = (height.saturating_sub(3) * 3 / 5).max(1);
        self.top = scrolled(self.top, self.selected, self.shown.len(), self.page);
        for (place, index) in self.shown.iter().enumerate().skip(self.top).take(self.page) {
            frame.line(self.line(&self.entries[*index], place == self.selected, width), width);
        }
        let end = height.saturating_sub(1);
        match self.shown.get(self.selected).map(|index| &self.entries[*index]) {
            Some(entry) => {
                let id = format!(" {}", short_id(&entry.id));
                frame.line(view::divider(&units::directory(&entry.cwd), &id, width), width);
                let hit = self
                    .hits
                    .get(&entry.id)
                    .map(|snippet| Paragraph::new(snippet, ATTENTION).lead("found: ", FAINT));
                frame.rows.extend(hit.iter().flat_map(|hit| hit.rows(width)).take(2));
                let room = end.saturating_sub(frame.rows.len());
                let last = &self.tail[self.tail.len().saturating_sub(room)..];
                let rows: Vec<_> = last.iter().flat_map(|line| line.rows(width)).collect();
                frame.rows.extend_from_slice(&rows[rows.len().saturating_sub(room)..]);
            }
            None if is_searching || !self.is_loaded => {}
            None if self.entries.is_empty() => {
                frame.line(Paragraph::new("There are no sessions yet.", PLAIN), width)
            }
            None => frame.line(Paragraph::new("Nothing matches.", PLAIN), width),
        }
        frame.rows.resize(end, Row::default());
        let other = if shows_all { "Tab only here" } else { "Tab everywhere" };
        frame.line(hints(&["Enter resumes", other, "Esc cancels"], width), width);
        frame
    }

    fn line(&self, entry: &Entry, is_selected: bool, width: usize) -> Paragraph {
        let age_ms = units::now_ms() - entry.updated_at_ms;
        let [title, rest] = view::columns(
            &entry.title,
            view::place(&entry.cwd, None, 0, width),
            age_ms,
            (width * 3 / 5).min(80),
        );
        let is_resting = matches!(entry.status, SessionStatus::Idle | SessionStatus::Closed);
        Paragraph::new(if is_selected { "> " } else { "  " }, ACCENT)
            .then(title, if is_selected { STRONG } else { PLAIN })
            .then(rest, FAINT)
            .then(
                if is_resting { String::new() } else { units::wire_name(entry.status) },
                ATTENTION,
            )
    }
}

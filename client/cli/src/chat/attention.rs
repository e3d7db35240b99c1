//! Getting the user back when they look elsewhere: the bell, and the window's title.

use clauded_proto::{Session, SessionStatus, TimeMs, one_line};

/// In a terminal that reports no focus, someone who has pressed no key for this long is away.
const AWAY_AFTER_MS: TimeMs = 30_000;
const TITLE_CHARS: usize = 60;

#[derive(Default)]
pub(super) struct Attention {
    is_focused: Option<bool>,
    last_key_ms: TimeMs,
    /// The session has called, and the user has not been back since.
    is_unseen: bool,
    /// For the next frame to take.
    pub rings: bool,
}

impl Attention {
    pub(super) fn on_key(&mut self, now_ms: TimeMs) {
        (self.last_key_ms, self.is_unseen) = (now_ms, false);
    }

    pub(super) fn on_focus(&mut self, is_focused: bool) {
        self.is_focused = Some(is_focused);
        self.is_unseen &= !is_focused;
    }

    pub(super) fn call(&mut self, now_ms: TimeMs) {
        let is_away = self.is_focused.map_or(now_ms - self.last_key_ms > AWAY_AFTER_MS, |it| !it);
        self.rings |= is_away;
        self.is_unseen |= is_away;
    }

    pub(super) fn title(&self, session: &Session) -> String {
        let state = match session.status {
            SessionStatus::Waiting | SessionStatus::Paused => "Needs you: ",
            SessionStatus::Running => "Working: ",
            _ if self.is_unseen => "Done: ",
            _ => "",
        };
        let name = if session.title.is_empty() { "claudectl" } else { &session.title };
        format!("{state}{}", one_line(name, TITLE_CHARS))
    }
}

//! The rewind picker: first the prompt to go back to, then what to take back.

use std::path::Path;

use clauded_proto::{RewindResponse, RewindScope, one_line};

use super::{Listing, PREVIEW_CHARS};
use crate::chat::keymap::Action;
use crate::chat::lookups::{Found, Lookup};
use crate::chat::requests::{Request, Source};
use crate::commands::rewind::{not_put_back, put_back, restorable};
use crate::text::theme::{ACCENT, FAINT, PLAIN};
use crate::text::{Paragraph, units};

#[derive(Default)]
pub(super) struct Rewind {
    /// `None` until they are known.
    points: Option<Vec<Point>>,
    /// With the `to_seq` that it is for.
    preview: Option<(u64, RewindResponse)>,
    /// The point whose scope is being picked.
    chosen: Option<usize>,
}

struct Point {
    to_seq: u64,
    label: Paragraph,
    /// `None` for the point before the last rewind.
    prompt: Option<String>,
    queued_seq: Option<u64>,
}

impl Rewind {
    pub(super) fn take(&mut self, found: Found, selected: &mut usize) {
        match found {
            Found::Timeline(timeline) => {
                let prompts = timeline.prompts_at(u64::MAX).into_iter().map(|prompt| {
                    let age = units::duration(units::now_ms() - prompt.time_ms);
                    let label = Paragraph::new(format!("{age:>7} ago  "), FAINT)
                        .then(one_line(&prompt.text, PREVIEW_CHARS), PLAIN);
                    let (to_seq, queued_seq) = (prompt.seq - 1, prompt.queued_seq);
                    Point { to_seq, label, prompt: Some(prompt.text.clone()), queued_seq }
                });
                let label = Paragraph::new("Redo: undo the last rewind", ACCENT);
                let redo = timeline.redo_seq.map(|to_seq| Point {
                    to_seq,
                    label,
                    prompt: None,
                    queued_seq: None,
                });
                *selected =
                    self.points.insert(prompts.chain(redo).collect()).len().saturating_sub(1);
            }
            Found::RewindPreview(to_seq, preview) => self.preview = Some((to_seq, preview)),
            Found::Nothing => self.points = Some(Vec::new()),
            _ => {}
        }
    }

    /// What must be asked before that entry can be shown in full.
    pub(super) fn preview_of(&self, selected: usize) -> Option<Lookup> {
        let point = self.point(selected).filter(|_| self.preview(selected).is_none())?;
        Some(Lookup::RewindPreview(point.to_seq))
    }

    /// Returns whether the picker stays open.
    pub(super) fn act(
        &mut self,
        action: Option<Action>,
        selected: &mut usize,
        requests: &mut Vec<Request>,
    ) -> bool {
        match (action, self.chosen) {
            (Some(Action::Dismiss), None) => return false,
            (Some(Action::Accept), None) if self.point(*selected).is_some() => {
                self.chosen = Some(std::mem::take(selected));
            }
            // Nothing is done that was not shown.
            (Some(Action::Accept), Some(_)) => {
                if let (Some(point), Some((scope, _))) =
                    (self.point(0), self.scopes().get(*selected))
                {
                    let prompt = point
                        .queued_seq
                        .filter(|_| *scope != RewindScope::Files)
                        .map(Source::Stored);
                    requests.push(Request::Rewind { to_seq: point.to_seq, scope: *scope, prompt });
                    return false;
                }
            }
            (Some(Action::Dismiss), Some(chosen)) => (self.chosen, *selected) = (None, chosen),
            _ => {}
        }
        requests.extend(self.preview_of(*selected).map(Request::Look));
        true
    }

    pub(super) fn listing(
        &self,
        selected: usize,
        cwd: &Path,
        hint: impl Fn(&[(Action, &str)]) -> String,
    ) -> Listing {
        let scope = self.scopes().get(selected).map_or(RewindScope::Both, |(scope, _)| *scope);
        let details = match (&self.points, self.preview(selected)) {
            (Some(points), _) if points.is_empty() => {
                vec![Paragraph::new("There is no prompt to go back to.", FAINT)]
            }
            (_, Some(preview)) if preview.files.is_empty() && preview.commands_since == 0 => {
                vec![Paragraph::new("No file changes.", FAINT)]
            }
            (_, Some(preview)) if scope == RewindScope::Conversation => {
                not_put_back(preview, scope, cwd)
            }
            // The warnings come first, since there may be no room for all.
            (_, Some(preview)) => {
                [not_put_back(preview, scope, cwd), put_back(preview, cwd, self.chosen.is_some())]
                    .concat()
            }
            (_, None) => vec![Paragraph::new("…", FAINT)],
        };
        let Some(point) = self.chosen.and_then(|_| self.point(selected)) else {
            let entries = self.points.iter().flatten().map(|point| point.label.clone()).collect();
            return Listing {
                heading: "Rewind to before".into(),
                entries,
                details,
                hint: hint(&[(Action::Accept, "goes on"), (Action::Dismiss, "closes")]),
            };
        };
        let heading = point.prompt.as_ref().map_or("Undo the last rewind".into(), |text| {
            format!("Rewind to before: {}", one_line(text, PREVIEW_CHARS))
        });
        let entries =
            self.scopes().iter().map(|(_, words)| Paragraph::new(*words, PLAIN)).collect();
        let hint = hint(&[(Action::Accept, "rewinds"), (Action::Dismiss, "goes back")]);
        Listing { heading, entries, details, hint }
    }

    fn scopes(&self) -> &'static [(RewindScope, &'static str)] {
        match self.chosen.and_then(|chosen| self.preview(chosen)) {
            None => &[],
            Some(preview) if restorable(&preview.files) == 0 => {
                &[(RewindScope::Conversation, "The conversation")]
            }
            Some(_) => &[
                (RewindScope::Both, "The conversation and the files"),
                (RewindScope::Conversation, "Only the conversation"),
                (RewindScope::Files, "Only the files"),
            ],
        }
    }

    fn point(&self, selected: usize) -> Option<&Point> {
        self.points.as_ref()?.get(self.chosen.unwrap_or(selected))
    }

    fn preview(&self, selected: usize) -> Option<&RewindResponse> {
        let (to_seq, preview) = self.preview.as_ref()?;
        (self.point(selected)?.to_seq == *to_seq).then_some(preview)
    }
}

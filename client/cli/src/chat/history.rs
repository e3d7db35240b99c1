//! Earlier prompts, as Up and Down bring them into the box.

use clauded_proto::Draft;

use super::composer::{Composer, recallable, with_line_feeds};

pub(super) const ENTRIES: usize = 200;

#[derive(Default)]
pub(super) struct History {
    /// The oldest first.
    entries: Vec<String>,
    /// The entry that is shown, and the draft that it stands in for.
    browsing: Option<(usize, Draft)>,
}

impl History {
    /// `stored` has the latest first, and is older than all that was remembered here.
    pub(super) fn load(&mut self, stored: Vec<String>) {
        self.stop_browsing();
        let own = std::mem::take(&mut self.entries);
        stored.into_iter().rev().chain(own).for_each(|text| self.remember(text));
    }

    pub(super) fn remember(&mut self, text: String) {
        self.stop_browsing();
        let text = with_line_feeds(&text);
        if !text.trim().is_empty() {
            self.entries.retain(|known| *known != text);
            self.entries.push(text);
            self.entries.drain(..self.entries.len().saturating_sub(ENTRIES));
        }
    }

    /// Whether the box holds an entry as it was recalled.
    pub(super) fn is_shown_in(&self, composer: &Composer) -> bool {
        self.browsing
            .as_ref()
            .is_some_and(|(index, _)| self.entries[*index] == composer.buffer.text())
    }

    /// The draft that Down would bring back, if there is one.
    pub(super) fn covered(&self, composer: &Composer) -> Option<&Draft> {
        let (_, draft) = self.browsing.as_ref().filter(|_| self.is_shown_in(composer))?;
        (!draft.text.is_empty()).then_some(draft)
    }

    pub(super) fn show_older(&mut self, composer: &mut Composer) {
        self.keep_edits(composer);
        let shown = self.browsing.as_ref().map_or(self.entries.len(), |(index, _)| *index);
        let Some(index) = shown.checked_sub(1) else { return };
        let draft = self.browsing.take().map_or_else(|| composer.draft(), |(_, draft)| draft);
        self.browsing = Some((index, draft));
        composer.set_text(&self.entries[index]);
    }

    pub(super) fn show_newer(&mut self, composer: &mut Composer) {
        self.keep_edits(composer);
        let Some((index, draft)) = self.browsing.take() else { return };
        composer.set_text(self.entries.get(index + 1).unwrap_or(&draft.text));
        self.browsing = (index + 1 < self.entries.len()).then_some((index + 1, draft));
    }

    /// An entry that was changed is the draft from then on.
    fn keep_edits(&mut self, composer: &Composer) {
        if !self.is_shown_in(composer) {
            self.stop_browsing();
        }
    }

    /// The draft that was covered becomes an entry.
    fn stop_browsing(&mut self) {
        if let Some((_, draft)) = self.browsing.take() {
            self.remember(recallable(&draft));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn browsing_keeps_the_draft() {
        let (mut history, mut composer) = (History::default(), Composer::default());
        history.remember("second".to_owned());
        history.load(vec!["first".to_owned()]);
        composer.insert("draft");
        let (older, newer) = (History::show_older, History::show_newer);
        let steps: [fn(&mut History, &mut Composer); 5] = [older, older, older, newer, newer];
        let shown = steps.map(|step| {
            step(&mut history, &mut composer);
            composer.text()
        });
        assert_eq!(shown, ["second", "first", "first", "second", "draft"]);
    }
}

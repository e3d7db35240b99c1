//! Earlier prompts, as Up, Down and the search bring them into the box.

use clauded_proto::{Draft, HistoryResponse, PromptBlock, PromptEvent};

use super::composer::Composer;
use super::draft::{images, plain_draft, recallable, with_images};
use crate::text::with_line_feeds;

pub(super) const ENTRIES: usize = 200;

#[derive(Default)]
pub(super) struct History {
    /// The oldest first.
    entries: Vec<Entry>,
    browsing: Option<Browsing>,
    /// Has the images of what was recalled last, until they are in the box.
    pub lacks: Option<PromptEvent>,
}

#[derive(Clone)]
pub(super) struct Entry {
    pub draft: Draft,
    /// Has its images, which are fetched only when it is recalled.
    media: Option<PromptEvent>,
}

struct Browsing {
    index: usize,
    /// The entry's text in the box, where its labels may have other numbers.
    shown: String,
    /// What was in the box before.
    covered: Entry,
}

impl Entry {
    /// The latest first.
    pub(super) fn all_of(HistoryResponse { prompts, media }: HistoryResponse) -> Vec<Self> {
        let entry = |(text, media)| Self { draft: plain_draft(text), media };
        prompts.into_iter().zip(media).map(entry).collect()
    }

    /// With `text`, and the images of `draft`.
    pub(super) fn new(text: String, draft: &Draft) -> Self {
        Self { draft: Draft { text, attachments: images(draft).cloned().collect() }, media: None }
    }

    fn unfolded(self) -> Self {
        Self { media: self.media, ..Self::new(recallable(&self.draft), &self.draft) }
    }
}

impl History {
    pub(super) fn new(stored: HistoryResponse) -> Self {
        let mut history = Self::default();
        Entry::all_of(stored).into_iter().rev().for_each(|entry| history.remember(entry));
        history
    }

    pub(super) fn remember(&mut self, mut entry: Entry) {
        self.stop_browsing();
        entry.draft.text = with_line_feeds(&entry.draft.text);
        if !entry.draft.text.trim().is_empty() {
            self.entries.retain(|known| known.draft.text != entry.draft.text);
            self.entries.push(entry);
            self.entries.drain(..self.entries.len().saturating_sub(ENTRIES));
        }
    }

    /// Makes an entry of what is in the box, before something else takes its place.
    pub(super) fn keep(&mut self, composer: &Composer) {
        let entry = self.entry_in(composer);
        self.remember(entry.unfolded());
    }

    /// The daemon has this entry's images now, so they need no memory here.
    pub(super) fn let_go_of_images(&mut self, text: &str, media: PromptEvent) {
        if let Some(entry) = self.entries.iter_mut().find(|entry| entry.draft.text == text) {
            (entry.draft.attachments, entry.media) = (Vec::new(), Some(media));
        }
    }

    pub(super) fn recall(&mut self, Entry { draft, media }: Entry, composer: &mut Composer) {
        composer.show(draft);
        self.lacks = media;
    }

    /// Gives the box the images that it lacks.
    pub(super) fn take_images(&mut self, blocks: Vec<PromptBlock>, composer: &mut Composer) {
        let was_shown = self.is_shown_in(composer);
        let mut draft = with_images(composer.text(), blocks);
        let is_other = |label: &String| draft.attachments.iter().all(|it| it.label != *label);
        let others: Vec<_> =
            composer.attachments().filter(|it| is_other(&it.label)).cloned().collect();
        draft.attachments.extend(others);
        self.recall(Entry { draft, media: None }, composer);
        if let Some(browsing) = self.browsing.as_mut().filter(|_| was_shown) {
            browsing.shown = composer.text();
        }
    }

    /// Whether the box holds an entry as it was recalled.
    pub(super) fn is_shown_in(&self, composer: &Composer) -> bool {
        self.browsing.as_ref().is_some_and(|it| it.shown == composer.buffer.text())
    }

    /// The draft that Down would bring back, if there is one.
    pub(super) fn covered(&self, composer: &Composer) -> Option<&Draft> {
        let browsing = self.browsing.as_ref().filter(|_| self.is_shown_in(composer))?;
        Some(&browsing.covered.draft).filter(|draft| !draft.text.is_empty())
    }

    pub(super) fn show_older(&mut self, composer: &mut Composer) {
        self.keep_edits(composer);
        let shown = self.browsing.as_ref().map_or(self.entries.len(), |it| it.index);
        let Some(index) = shown.checked_sub(1) else { return };
        let covered = self.browsing.take().map_or_else(|| self.entry_in(composer), |it| it.covered);
        self.show(index, covered, composer);
    }

    pub(super) fn show_newer(&mut self, composer: &mut Composer) {
        self.keep_edits(composer);
        match self.browsing.take() {
            Some(Browsing { index, covered, .. }) if index + 1 < self.entries.len() => {
                self.show(index + 1, covered, composer)
            }
            Some(Browsing { covered, .. }) => self.recall(covered, composer),
            None => {}
        }
    }

    fn show(&mut self, index: usize, covered: Entry, composer: &mut Composer) {
        self.recall(self.entries[index].clone(), composer);
        self.browsing = Some(Browsing { index, shown: composer.text(), covered });
    }

    fn entry_in(&mut self, composer: &Composer) -> Entry {
        Entry { draft: composer.draft(), media: self.lacks.take() }
    }

    /// An entry that was changed is the draft from then on.
    fn keep_edits(&mut self, composer: &Composer) {
        if !self.is_shown_in(composer) {
            self.stop_browsing();
        }
    }

    /// The draft that was covered becomes an entry.
    fn stop_browsing(&mut self) {
        if let Some(Browsing { covered, .. }) = self.browsing.take() {
            self.remember(covered.unfolded());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn browsing_keeps_the_draft() {
        let prompts = vec!["second".to_owned(), "first".to_owned()];
        let mut history = History::new(HistoryResponse { prompts, media: vec![None, None] });
        let mut composer = Composer::default();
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

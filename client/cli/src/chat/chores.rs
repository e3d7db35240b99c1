//! What the chat does when its time has come: keeping the draft and the daemon's copy the same, and
//! refreshing what no event brings.

use clauded_proto::{
    Attachment, Draft, Event, EventBody, PromptBlock, PromptEvent, SessionStatus, TimeMs,
};

use super::draft::expanded;
use super::lookups::Lookup;
use super::picker::Picker;
use super::requests::Request;
use super::state::Chat;
use crate::text::Paragraph;
use crate::text::theme::{ATTENTION, PLAIN};

const DRAFT_DELAY_MS: TimeMs = 300;
const STATUS_LINE_DELAY_MS: TimeMs = 300;
const TREE_PERIOD_MS: TimeMs = 500;
const SPINNER_MS: TimeMs = 200;

#[derive(Default)]
pub(super) struct Chores {
    draft_due: Option<TimeMs>,
    /// Of the composer, when its draft was last looked at.
    revision: Option<u64>,
    /// The text that was last saved or loaded.
    stored_text: String,
    /// Those that the daemon has, each by its label and size.
    attachments: Option<Vec<(String, usize)>>,
    /// The draft has been changed in this chat.
    is_ours: bool,
    /// It was at some time, even if another client has typed since.
    was_ours: bool,
    pub has_failed_to_save: bool,
    /// It is saved with the draft, which always changes with it.
    pub stash_is_due: bool,
    /// The images that were last asked for.
    images: Option<PromptEvent>,
    stored_draft: Refresh,
    status_line: Refresh,
    tree: Refresh,
}

/// One run at a time, so that a slow one can end.
#[derive(Default)]
struct Refresh {
    due: Option<TimeMs>,
    is_running: bool,
}

impl Refresh {
    fn want(&mut self, at_ms: TimeMs) {
        self.due = Some(self.due.map_or(at_ms, |earlier| earlier.min(at_ms)));
    }

    fn next(&self) -> Option<TimeMs> {
        self.due.filter(|_| !self.is_running)
    }

    fn starts(&mut self, now_ms: TimeMs, is_possible: bool) -> bool {
        let is_due = !self.is_running && self.due.take_if(|due| *due <= now_ms).is_some();
        self.is_running |= is_due && is_possible;
        is_due && is_possible
    }
}

impl Chores {
    pub(super) fn want_status_line(&mut self, at_ms: TimeMs) {
        self.status_line.want(at_ms);
    }

    pub(super) fn want_tree(&mut self, at_ms: TimeMs) {
        self.tree.want(at_ms);
    }

    /// The draft's place is now a session, which has none of it yet.
    pub(super) fn move_draft(&mut self) {
        (self.draft_due, self.attachments, self.stash_is_due) = (Some(0), None, true);
    }

    /// It may be the late echo of an earlier save of ours, so it only says when to look.
    pub(super) fn note_stored_text(&mut self, text: &str) {
        if text != self.stored_text || self.stored_draft.is_running {
            self.attachments = None;
            self.stored_draft.want(0);
        }
    }

    pub(super) fn note_failed_load(&mut self) {
        self.stored_draft.is_running = false;
    }

    pub(super) fn note_failed_save(&mut self) {
        (self.attachments, self.has_failed_to_save) = (None, true);
    }

    pub(super) fn follow(&mut self, event: &Event, now_ms: TimeMs) {
        match &event.body {
            EventBody::ReplyCompleted(_)
            | EventBody::TurnCompleted(_)
            | EventBody::SessionUpdated(_)
            | EventBody::SessionMoved { .. } => {
                self.status_line.want(now_ms + STATUS_LINE_DELAY_MS)
            }
            EventBody::TaskStarted(task) if task.agent_id.is_some() => self.tree.want(now_ms),
            _ => {}
        }
    }
}

impl Chat {
    /// For after anything that may have changed the prompt box.
    pub(super) fn follow_draft(&mut self, now_ms: TimeMs) {
        if let Some(query) = self.menu.follow(&self.composer.buffer) {
            self.look(Lookup::Files(query));
        }
        // Up must go on through the history, and not through the commands.
        self.menu.is_dismissed |= self.history.is_shown_in(&self.composer);
        let revision = self.composer.buffer.revision;
        if self.chores.revision.replace(revision).is_some_and(|known| known != revision) {
            self.chores.draft_due.get_or_insert(now_ms + DRAFT_DELAY_MS);
            (self.chores.is_ours, self.chores.was_ours) = (true, true);
            self.look_around();
        }
        if self.picker.is_some() {
            self.look_around();
        }
        self.history.lacks.take_if(|_| self.composer.is_empty());
        if self.chores.images != self.history.lacks {
            self.chores.images.clone_from(&self.history.lacks);
            self.requests.extend(self.history.lacks.clone().map(Lookup::Images).map(Request::Look));
        }
    }

    pub(super) fn do_chores(&mut self, now_ms: TimeMs, columns: usize) {
        self.flash.take_if(|(_, until_ms)| *until_ms <= now_ms);
        if self.chores.draft_due.is_some_and(|due| due <= now_ms) {
            self.save_draft();
        }
        // The last one to type wins, so what waits to be saved replaces another client's text.
        if self.chores.stored_draft.starts(now_ms, self.chores.draft_due.is_none()) {
            self.requests.push(Request::LoadDraft { revision: self.composer.buffer.revision });
        }
        if self.chores.status_line.starts(now_ms, self.setup.status_line.is_some()) {
            let vim_mode = self.vim.as_ref().map(|vim| vim.mode(&self.composer.buffer));
            self.look(Lookup::StatusLine { vim_mode, columns });
        }
        if self.chores.tree.starts(now_ms, self.session_id().is_some()) {
            self.look(Lookup::Tree);
        }
    }

    /// When something is next to be done or drawn.
    pub(super) fn next_chore(&self, now_ms: TimeMs) -> Option<TimeMs> {
        let Chores { draft_due, stored_draft, status_line, tree, .. } = &self.chores;
        let period = if self.setup.reduced_motion { 1000 } else { SPINNER_MS };
        let clock = (self.shows_a_clock() && !self.setup.screen_reader)
            .then(|| now_ms + period - now_ms % period);
        let flash = self.flash.as_ref().map(|(_, until_ms)| *until_ms);
        [*draft_due, stored_draft.next(), status_line.next(), tree.next(), clock, flash]
            .into_iter()
            .flatten()
            .min()
    }

    /// `revision` is that of the box when the draft was asked for.
    pub(super) fn take_loaded_draft(&mut self, draft: Draft, revision: u64) {
        self.chores.stored_draft.is_running = false;
        let has_unsaved_text =
            revision != self.composer.buffer.revision || self.chores.has_failed_to_save;
        if !has_unsaved_text && draft.text != self.chores.stored_text {
            self.show_stored_draft(draft);
        }
    }

    /// What was typed here and is now replaced stays in the history.
    pub(super) fn show_stored_draft(&mut self, draft: Draft) {
        if self.chores.is_ours && !draft.text.contains(&self.composer.text()) {
            self.history.keep(&self.composer);
        }
        self.chores.stored_text.clone_from(&draft.text);
        self.composer.show(draft);
        (self.history.lacks, self.submits_later) = (None, None);
        // It is no edit, and must not be saved over what is typed there next.
        self.chores.revision = Some(self.composer.buffer.revision);
        (self.chores.attachments, self.chores.is_ours) = (None, false);
        // The keys that are on their way were for the box as it was.
        self.dialog.iter_mut().for_each(|dialog| dialog.hide());
    }

    /// Makes all of it due again, since another chat in the same place may have saved over it.
    pub(super) fn claim_draft(&mut self) {
        if self.chores.is_ours && !self.composer.is_empty() {
            (self.chores.draft_due, self.chores.attachments) = (Some(0), None);
        }
        if self.stash.is_some() && self.chores.was_ours {
            (self.chores.draft_due, self.chores.stash_is_due) = (Some(0), true);
        }
    }

    /// Leaves in the scrollback what the daemon may not have.
    pub(super) fn show_unsaved(&mut self) {
        let draft = self.history.covered(&self.composer).cloned();
        let drafts = [draft.unwrap_or_else(|| self.composer.draft())].into_iter();
        for draft in drafts.chain(self.stash.take()).filter(|draft| !draft.text.is_empty()) {
            self.transcript.note("This draft may not have been saved:", ATTENTION);
            let text = expanded(&draft);
            self.transcript.insert(text.lines().map(|line| Paragraph::new(line, PLAIN).exact()));
        }
    }

    /// Does nothing unless it has changed.
    pub(super) fn save_draft(&mut self) {
        if self.chores.draft_due.take().is_none() {
            return;
        }
        self.chores.has_failed_to_save = false;
        let size = |attachment: &Attachment| match &attachment.block {
            PromptBlock::Text { text } => text.len(),
            PromptBlock::Image { source } | PromptBlock::Document { source } => source.data.len(),
        };
        // A look at the history must not replace it.
        let (text, named): (String, Vec<&Attachment>) = match self.history.covered(&self.composer) {
            Some(draft) => (draft.text.clone(), draft.attachments.iter().collect()),
            None => (self.composer.text(), self.composer.attachments().collect()),
        };
        self.chores.stored_text.clone_from(&text);
        let now: Vec<_> = named.iter().copied().map(|it| (it.label.clone(), size(it))).collect();
        let has_changed = self.chores.attachments.replace(now.clone()) != Some(now);
        let attachments = has_changed.then(|| named.into_iter().cloned().collect());
        let stash = std::mem::take(&mut self.chores.stash_is_due)
            .then(|| Request::SaveStash(self.stash.clone().unwrap_or_default()));
        // Text that moves is in its new place before it leaves the old one.
        let mut saves: Vec<_> =
            stash.into_iter().chain([Request::SaveDraft { text, attachments }]).collect();
        if self.stash.is_none() {
            saves.reverse();
        }
        self.requests.extend(saves);
    }

    pub(super) fn took_status_line(&mut self, now_ms: TimeMs) {
        self.chores.status_line.is_running = false;
        if let Some(seconds) = self.setup.status_line.as_ref().and_then(|line| line.refresh_seconds)
        {
            self.chores.status_line.want(now_ms + 1000 * TimeMs::from(seconds));
        }
    }

    /// An idle teammate can be woken by another, so it is followed too, at a slower pace.
    pub(super) fn took_tree(&mut self, now_ms: TimeMs) {
        self.chores.tree.is_running = false;
        let mut statuses = self.tree.iter().flat_map(|tree| &tree.agents).map(|agent| agent.status);
        let is_at_work =
            statuses.clone().any(|it| !matches!(it, SessionStatus::Closed | SessionStatus::Idle));
        if is_at_work || self.picker.as_ref().is_some_and(Picker::is_of_agents) {
            self.chores.tree.want(now_ms + TREE_PERIOD_MS);
        } else if statuses.any(|status| status == SessionStatus::Idle) {
            self.chores.tree.want(now_ms + 4 * TREE_PERIOD_MS);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::chat::draft::plain_draft;

    /// A chat that has asked for another client's draft, and the revision that it asked at.
    fn loading() -> (Chat, u64) {
        let mut chat = Chat::fresh(&Default::default(), Default::default(), Default::default());
        chat.follow_draft(0);
        chat.chores.note_stored_text("theirs");
        chat.do_chores(0, 80);
        let Some(Request::LoadDraft { revision }) = chat.requests.pop() else { panic!("no load") };
        (chat, revision)
    }

    #[test]
    fn another_clients_draft_is_shown_and_not_saved_again() {
        let (mut chat, revision) = loading();
        chat.take_loaded_draft(plain_draft("theirs"), revision);
        chat.follow_draft(0);
        chat.claim_draft();
        chat.save_draft();
        assert_eq!((chat.composer.text().as_str(), &chat.requests[..]), ("theirs", &[][..]));
    }

    #[test]
    fn what_another_client_replaces_is_one_step_back_in_the_history() {
        let (mut chat, _) = loading();
        chat.on_paste("mine", None, 0);
        chat.follow_draft(0);
        for text in ["their", "theirs"] {
            chat.show_stored_draft(plain_draft(text));
        }
        chat.history.show_older(&mut chat.composer);
        assert_eq!(chat.composer.text(), "mine");
    }

    #[test]
    fn what_is_typed_while_it_is_on_its_way_stays_even_if_that_was_saved_meanwhile() {
        let (mut chat, revision) = loading();
        chat.on_paste("mine", None, 0);
        chat.save_draft();
        chat.take_loaded_draft(plain_draft("theirs"), revision);
        assert_eq!(chat.composer.text(), "mine");
    }
}

//! How news from the daemon changes the chat.

use std::collections::{HashMap, HashSet};

use clauded_connection::ConnectionState;
use clauded_proto::{
    ApprovalId, CallId, ErrorCode, Event, EventBody, FleetEvent, StatusLineResponse, TimeMs,
    ToolDetail, TurnEnd, TurnOutcome,
};

use super::buddy;
use super::lookups::{Found, Lookup};
use super::pager::last_output;
use super::requests::{Outcome, Request};
use super::state::{Chat, Leaving};
use crate::commands::doctor;
use crate::commands::rewind::left_alone;
use crate::text::theme::{ACCENT, ATTENTION, BAD, FAINT, PLAIN};
use crate::text::units::count;
use crate::text::{Paragraph, ansi};
use crate::transcript::{approval, last_lines, styled_title, title};

const SENT_DRAFTS: usize = 4;
const STATUS_LINES: usize = 5;

impl Chat {
    pub(super) fn on_event(&mut self, event: &Event, now_ms: TimeMs) {
        // A prompt may have been queued before the page that we attached with.
        if let EventBody::TurnStarted { prompt_id } | EventBody::PromptSteered { prompt_id } =
            &event.body
            && let Some(queued) =
                self.session.queue.iter().find(|next| next.prompt_id == *prompt_id)
        {
            self.transcript.assume_queued(prompt_id.clone(), queued.preview.clone());
        }
        if let EventBody::TurnStarted { prompt_id }
        | EventBody::PromptSteered { prompt_id }
        | EventBody::TurnCompleted(TurnOutcome { prompt_id, .. }) = &event.body
        {
            self.unstarted.retain(|id| id != prompt_id);
        }
        self.session.apply(event);
        self.transcript.apply(event);
        match &event.body {
            EventBody::TextDelta { .. } => self.is_thinking = false,
            EventBody::ThinkingDelta { .. } => self.is_thinking = true,
            EventBody::RequestStatus { status } => self.request_status.clone_from(status),
            EventBody::ToolOutput { call_id, tail } => {
                self.tails.insert(call_id.clone(), tail.clone());
            }
            EventBody::ToolCompleted(result) => {
                self.tails.remove(&result.call_id);
                if let Some(ToolDetail::Checklist { .. }) = result.detail {
                    self.look(Lookup::Checklist);
                }
            }
            EventBody::ReplyCompleted(reply) => {
                self.note_reply(reply);
                (self.request_status, self.has_offered_key) = (None, false);
            }
            EventBody::TurnStarted { .. } => {
                (self.request_status, self.has_offered_key) = (None, false)
            }
            EventBody::TurnInterrupting => self.stopped = self.work_in_hand(),
            EventBody::ApprovalRequested { .. } | EventBody::TurnPaused(_) => {
                self.attention.call(now_ms)
            }
            EventBody::TurnCompleted(outcome) if outcome.started => {
                if outcome.reason == TurnEnd::Interrupted {
                    self.transcript.note(&self.account_of_interrupt(), FAINT);
                } else if self.session.queue.is_empty() || outcome.reason.is_failure() {
                    self.attention.call(now_ms);
                }
                // The turn may have changed the settings.
                self.look(Lookup::Setup);
            }
            _ => {}
        }
        if event.seq.is_some() {
            self.remark = buddy::remark(event).unwrap_or(self.remark);
            self.chores.follow(event, now_ms);
            self.follow_session();
        }
    }

    pub(super) fn on_outcome(&mut self, outcome: Outcome, now_ms: TimeMs) {
        match outcome {
            Outcome::Created(session_id) => {
                self.session.session_id = session_id;
                self.chores.move_draft();
            }
            Outcome::Sent(prompt_id) => {
                let draft = self.unsent.pop_front().filter(|draft| !draft.attachments.is_empty());
                self.sent.extend(draft.map(|draft| (prompt_id, draft)));
                self.sent.drain(..self.sent.len().saturating_sub(SENT_DRAFTS));
            }
            Outcome::ImagesStored(text, event) => self.history.let_go_of_images(&text, event),
            Outcome::TakenBack(draft) => self.composer.put_back(draft),
            Outcome::DraftLoaded { draft, revision } => self.take_loaded_draft(draft, revision),
            Outcome::Planned(create) => {
                let session = &mut self.session;
                session.permission_mode = create.permission_mode.unwrap_or(session.permission_mode);
                (session.effort, session.fast) = (create.effort, create.fast);
                self.look(Lookup::Setup);
            }
            Outcome::Trusted(first_mode) => {
                self.transcript.note("Trusted. `claudectl trust --revoke` takes it back.", FAINT);
                self.session.permission_mode = first_mode.unwrap_or(self.session.permission_mode);
                self.look(Lookup::Setup);
            }
            Outcome::Saved(remember) => self.transcript.note(&approval::saved(&remember), FAINT),
            Outcome::Rewound(done, prompt) => {
                let kept = done.files.iter().filter_map(|file| left_alone(file, &self.session.cwd));
                self.transcript.insert(kept.map(|line| line.lead("  ", PLAIN)));
                prompt.into_iter().for_each(|draft| self.composer.put_back(draft));
                self.flash("/rewind offers to undo this", now_ms);
            }
            Outcome::Hatched(buddy) => {
                self.transcript.insert(buddy::card(&buddy));
                self.setup.buddy = Some(buddy);
            }
            Outcome::Closed => self.leaving = Some(Leaving::Ended),
            Outcome::CaughtUp => {}
            Outcome::Said(text) => self.transcript.note(text, FAINT),
            Outcome::Found(found) => self.on_found(found, now_ms),
            Outcome::NotFound(lookup, error) => self.do_without(lookup, &error, now_ms),
            Outcome::Failed(request, error) => self.on_failure(request, &error, now_ms),
        }
        self.follow_session();
        self.follow_draft(now_ms);
    }

    pub(super) fn on_connection(&mut self, state: ConnectionState) {
        // A new subscription says again what still holds.
        if state != ConnectionState::Connected {
            (self.request_status, self.has_offered_key) = (None, false);
        }
        self.connection = state;
    }

    pub(super) fn on_fleet(&mut self, event: FleetEvent) {
        self.others_waiting.retain(|id| !event.reset && !event.removed.contains(id));
        for row in event.sessions {
            match row.state.needs_user() && row.session_id != *self.session.root_id() {
                true => self.others_waiting.insert(row.session_id),
                false => self.others_waiting.remove(&row.session_id),
            };
        }
    }

    pub(super) fn on_edited_plan(&mut self, plan: crate::Result<String>) {
        let Some(dialog) = &mut self.dialog else { return };
        match plan {
            Ok(plan) => dialog.take_edited_plan(plan),
            Err(error) => dialog.reopen(Some(error.to_string())),
        }
    }

    fn on_found(&mut self, found: Found, now_ms: TimeMs) {
        match found {
            Found::Setup(setup) => {
                if self.session.last_seq == 0 {
                    self.session.model.clone_from(&setup.model);
                }
                self.take_setup(setup);
            }
            Found::Commands(commands) => self.menu.take_commands(commands),
            Found::Help(commands) => {
                self.menu.take_commands(commands);
                self.transcript.insert(self.menu.help());
            }
            Found::Files(query, paths) => {
                self.menu.take_files(query, paths, &mut self.composer.buffer)
            }
            Found::Images(event, images) if self.history.lacks.as_ref() == Some(&event) => {
                self.history.take_images(images, &mut self.composer);
                if let Some(mode) = self.submits_later.take() {
                    self.submit(mode, now_ms);
                }
            }
            Found::Recap(recap) => self.sum_up(&recap),
            Found::StatusLine(response) => self.take_status_line(&response, now_ms),
            Found::Image(Ok(image)) => self.composer.attach_image(image),
            Found::Image(Err(cause)) => self.flash(&cause, now_ms),
            Found::Checks(checks) => {
                self.transcript.insert(checks.iter().flat_map(doctor::describe))
            }
            Found::Checklist(checklist) => self.checklist = Some(checklist),
            Found::Tree(tree) => {
                self.tree = Some(*tree);
                self.took_tree(now_ms);
            }
            Found::TaskOutput(text) => {
                self.pager.iter_mut().for_each(|pager| pager.take_output(&text))
            }
            Found::Transcript { events, tasks, calls } => {
                let unfinished = self.running_calls(&events, &calls);
                if let Some(pager) = &mut self.pager {
                    pager.take_events(&events, &tasks, unfinished);
                }
            }
            found => self.take_for_picker(found),
        }
    }

    fn take_status_line(
        &mut self,
        StatusLineResponse { text, error }: &StatusLineResponse,
        now_ms: TimeMs,
    ) {
        let mut style = PLAIN;
        let lines = text.lines().take(STATUS_LINES).map(|line| ansi::coloured(line, &mut style));
        let error =
            error.iter().map(|cause| Paragraph::new(format!("status line: {cause}"), ATTENTION));
        self.status_line = lines.chain(error).collect();
        self.took_status_line(now_ms);
    }

    fn do_without(&mut self, lookup: Lookup, error: &crate::Error, now_ms: TimeMs) {
        match lookup {
            Lookup::StatusLine { .. } => self.took_status_line(now_ms),
            Lookup::Tree => self.took_tree(now_ms),
            Lookup::Files(query) => self.on_found(Found::Files(query, Vec::new()), now_ms),
            Lookup::Images(event) if self.history.lacks.as_ref() == Some(&event) => {
                (self.history.lacks, self.submits_later) = (None, None);
                self.transcript.note(&format!("That prompt's images are gone: {error}"), BAD);
            }
            // The user waits for these.
            Lookup::Doctor
            | Lookup::Help
            | Lookup::Timeline
            | Lookup::RewindPreview(_)
            | Lookup::Transcript
            | Lookup::TaskOutput(_) => {
                (self.picker, self.pager) = (None, None);
                self.transcript.note(&error.to_string(), BAD);
            }
            _ => {}
        }
    }

    fn on_failure(&mut self, request: Request, error: &clauded_connection::Error, now_ms: TimeMs) {
        match request {
            Request::Answer(answer) if error.code() != Some(ErrorCode::AlreadyAnswered) => {
                return self.ask_again(&answer.approval_id, error.to_string());
            }
            Request::Prompt { prompt_id, mut draft, reading, .. } => {
                self.unstarted.retain(|id| *id != prompt_id);
                if draft.attachments.is_empty() {
                    draft.text = reading.for_history(&draft);
                }
                self.unsent.pop_front();
                self.composer.put_back(draft);
            }
            // The user did not ask for these, and was told of the device's scope at the start.
            Request::SaveDraft { .. } | Request::Seen(_)
                if error.code() == Some(ErrorCode::Forbidden) =>
            {
                return;
            }
            Request::SaveDraft { .. } => {
                self.chores.note_failed_save();
                return self.flash(&format!("the draft is not saved: {error}"), now_ms);
            }
            Request::LoadDraft { .. } => return self.chores.note_failed_load(),
            Request::SaveStash(_) => {
                self.chores.stash_is_due = true;
                return self.flash(&format!("the stash is not saved: {error}"), now_ms);
            }
            Request::Close => self.is_ending = false,
            _ => {}
        }
        self.transcript.note(&error.to_string(), BAD);
    }

    /// Brings back the dialog whose answer was refused, with all that was written in it.
    fn ask_again(&mut self, id: &ApprovalId, error: String) {
        let refused = self.answered.extract_if(.., |dialog| dialog.is_for(id)).next();
        self.follow_session();
        match (refused, &mut self.dialog) {
            (Some(refused), Some(shown)) if shown.is_for(id) => {
                *shown = refused;
                shown.reopen(Some(error));
            }
            _ => self.transcript.note(&error, BAD),
        }
    }

    /// Those that have not ended within `events`, each with its output, or else its latest lines.
    fn running_calls(&self, events: &[Event], outputs: &HashMap<CallId, String>) -> Vec<Paragraph> {
        let ended = events.iter().filter_map(|event| match &event.body {
            EventBody::ToolCompleted(result) => Some(&result.call_id),
            _ => None,
        });
        let ended: HashSet<_> = ended.collect();
        let calls = self.session.turn.iter().flat_map(|turn| &turn.calls);
        let lines = calls.filter(|call| !ended.contains(&call.call_id)).flat_map(|call| {
            let tail = self.tails.get(&call.call_id).map_or("", String::as_str);
            let (extent, lines) = match outputs.get(&call.call_id) {
                Some(output) => ("  so far", last_output(output)),
                None => ("  its latest lines", last_lines(tail, usize::MAX)),
            };
            let heading = styled_title(&title(&call.name, &call.summary)).then(extent, FAINT);
            [heading.lead("  run  ", ACCENT)].into_iter().chain(lines)
        });
        lines.collect()
    }

    fn work_in_hand(&self) -> String {
        let calls = self.session.turn.as_ref().map_or(&[][..], |turn| &turn.calls);
        match calls {
            [call] => title(&call.name, &call.summary),
            [] if self.request_status.is_some() => "the reply".to_owned(),
            [] => "the turn".to_owned(),
            calls => count(calls.len(), "call"),
        }
    }

    fn account_of_interrupt(&self) -> String {
        let stopped = if self.stopped.is_empty() { "the turn" } else { &self.stopped };
        let going_on = [
            (self.session.tasks.len(), "background task"),
            (self.session.queue.len(), "waiting prompt"),
        ];
        let going_on = going_on
            .into_iter()
            .filter(|(number, _)| *number > 0)
            .map(|(number, noun)| count(number, noun));
        match going_on.collect::<Vec<_>>().join(" and ") {
            rest if rest.is_empty() => format!("Stopped {stopped}."),
            rest => format!("Stopped {stopped}, but not {rest}."),
        }
    }
}

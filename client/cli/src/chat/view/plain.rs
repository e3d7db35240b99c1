//! The chat for a screen reader. Nothing is drawn in place but the text that is being typed: each
//! change is printed once, as lines that stay.

use clauded_proto::TimeMs;

use super::{activity, footer};
use crate::chat::composer::Laid;
use crate::chat::state::Chat;
use crate::fullscreen::Size;
use crate::text::theme::PLAIN;
use crate::text::{Paragraph, units};

pub(super) fn lay_out(chat: &mut Chat, size: Size, now_ms: TimeMs) -> (Laid, bool) {
    let parts = parts(chat);
    chat.announced.resize(parts.len(), Vec::new());
    for (index, (part, announced)) in parts.into_iter().zip(&mut chat.announced).enumerate() {
        // The status may hold a countdown, whose every second is no news.
        let words = part
            .iter()
            .map(|line| line.plain().replace(|c: char| index == 0 && c.is_ascii_digit(), ""));
        let words: Vec<_> = words.collect();
        if std::mem::replace(announced, words) != *announced && !part.is_empty() {
            chat.transcript.insert(part);
        }
    }
    let dialog = chat.dialog.as_mut().filter(|_| chat.picker.is_none());
    let note = dialog.and_then(|dialog| {
        dialog.mark_shown(now_ms);
        dialog.text_box().filter(|_| dialog.is_writing())
    });
    let query = chat.picker.as_ref().and_then(|picker| Some(("search: ", picker.query()?)));
    let (label, text) = note.or(query).unwrap_or(("> ", &chat.composer));
    (text.lay_out(label, size.width, size.height), true)
}

fn parts(chat: &Chat) -> Vec<Vec<Paragraph>> {
    let line = |text: String| vec![Paragraph::new(text, PLAIN)];
    let session = &chat.session;
    let mut parts = vec![
        match activity::status(chat, None) {
            status if status.is_empty() && session.turn.is_none() && session.queue.is_empty() => {
                line("ready".into())
            }
            status => status,
        },
        line(format!(
            "mode {}, model {}",
            units::wire_name(session.permission_mode),
            session.model
        )),
        if session.turn.is_some() { activity::waiting_prompts(chat) } else { Vec::new() },
        activity::checklist(chat, usize::MAX),
        chat.menu
            .selected_name()
            .map(|name| line(format!("Tab completes to {name}")))
            .unwrap_or_default(),
        if chat.flash.is_some() || chat.armed.is_some() {
            vec![footer::hint(chat)]
        } else {
            Vec::new()
        },
        if chat.key_page.is_some() { footer::all_keys(chat, 0) } else { Vec::new() },
        chat.vim.iter().flat_map(|vim| line(vim.mode(&chat.composer.buffer).to_owned())).collect(),
    ];
    parts.extend(match (&chat.picker, &chat.dialog) {
        (Some(picker), _) => {
            let listing = picker.listing(chat);
            let (count, at) = (
                listing.entries.len(),
                picker.selected.min(listing.entries.len().saturating_sub(1)),
            );
            let entry = listing.entries.get(at).map(|entry| {
                Paragraph::new(format!("{} of {count}: ", at + 1), PLAIN).followed_by(entry.clone())
            });
            [
                line(format!("{}. {}", listing.heading, listing.hint)),
                entry.into_iter().collect(),
                listing.details,
            ]
        }
        (None, Some(dialog)) => {
            // The same command may ask twice in a row, and is news each time.
            let id = dialog.id().map(|id| Paragraph::new(format!("approval {id}"), PLAIN));
            let asked =
                id.into_iter().chain([dialog.heading()]).chain(dialog.subject(&session.cwd));
            let (choices, picked) = dialog.choices_apart();
            let hint = dialog.error().map(str::to_owned).into_iter();
            let hint = hint.chain([dialog.hint(&chat.composer, &chat.keymap)]);
            [
                asked.chain(choices).collect(),
                picked,
                hint.map(|text| Paragraph::new(text, PLAIN)).collect(),
            ]
        }
        (None, None) => Default::default(),
    });
    parts
}

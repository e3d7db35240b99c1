//! A history as text, made with no model.

use std::collections::HashSet;

use clauded_model::{Entry, History};
use clauded_proto::one_line;

use crate::notes;

const SAID_BYTES: usize = 1500;
const CALL_CHARS: usize = 160;
const ERROR_CHARS: usize = 160;
const TRANSCRIPT_ENTRY_BYTES: usize = 8000;

/// The ids of the calls whose results are the user's own words, such as a plan that they edited.
pub(super) fn calls_to_the_user(history: &History) -> HashSet<String> {
    let ids = history.entries(0..history.len()).filter_map(|(entry, _)| match entry {
        Entry::Call { id, name, .. } if matches!(&*name, "AskUserQuestion" | "ExitPlanMode") => {
            Some(id)
        }
        _ => None,
    });
    ids.collect()
}

/// The messages before `end`: what was said, and a line for each call and each failure.
pub(crate) fn outline(history: &History, end: usize) -> String {
    let answers = calls_to_the_user(history);
    let lines = history.entries(0..end).filter_map(|(entry, _)| match entry {
        Entry::Told(text) if notes::is_note(&text) => notes::account_in(&text).map(str::to_owned),
        // The user's words are never cut. If they are too many, a summary is made instead.
        Entry::Told(text) => Some(labelled("User", &text)),
        Entry::Said(text) => Some(labelled("You", &shortened(&text, SAID_BYTES))),
        Entry::Call { name, input, .. } => {
            Some(format!("- {name} {}", one_line(&input.to_string(), CALL_CHARS)))
        }
        Entry::Result { id, text, .. } if answers.contains(&id) => {
            Some(labelled("Answer", &shortened(&text, SAID_BYTES)))
        }
        Entry::Result { is_error: true, text, .. } => {
            Some(format!("- failed: {}", one_line(&text, ERROR_CHARS)))
        }
        Entry::Result { .. } | Entry::Thinking | Entry::Media | Entry::Other => None,
    });
    lines.collect::<Vec<_>>().join("\n")
}

/// The newest part that fits in this many bytes, results included, after any earlier summary.
pub(crate) fn transcript(history: &History, most_bytes: usize) -> String {
    let entry_bytes = TRANSCRIPT_ENTRY_BYTES.min(most_bytes / 4);
    let earlier = history.entries(0..history.len().min(1)).find_map(|(entry, _)| match entry {
        Entry::Told(text) => {
            notes::account_in(&text).map(|account| shortened(account, most_bytes / 3))
        }
        _ => None,
    });
    let lines = history.entries(0..history.len()).rev().filter_map(|(entry, _)| {
        let (label, text) = match entry {
            Entry::Told(text) if !notes::is_note(&text) => ("User".to_owned(), text),
            Entry::Said(text) => ("You".to_owned(), text),
            Entry::Call { name, input, .. } => (format!("Call of {name}"), input.to_string()),
            Entry::Result { is_error, text, .. } => {
                ((if is_error { "Failure" } else { "Result" }).to_owned(), text)
            }
            _ => return None,
        };
        Some(labelled(&label, &shortened(&text, entry_bytes)))
    });
    let mut bytes = earlier.as_ref().map_or(0, String::len);
    let fitting = lines.take_while(|line| {
        bytes += line.len() + 1;
        bytes <= most_bytes
    });
    let mut kept: Vec<_> = fitting.collect();
    kept.extend((bytes > most_bytes).then(|| "[Earlier messages are left out.]".to_owned()));
    kept.extend(earlier);
    kept.push("This is a transcript of your conversation with the user.".to_owned());
    kept.reverse();
    kept.join("\n")
}

/// The start and the end, which is where people put what matters.
pub(crate) fn shortened(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.to_owned();
    }
    let (start, end) =
        (text.floor_char_boundary(bytes / 2), text.ceil_char_boundary(text.len() - bytes / 2));
    format!("{} [{} bytes left out] {}", &text[..start], end - start, &text[end..])
}

/// Later lines are indented, so that none of them can pass for another speaker's.
fn labelled(label: &str, text: &str) -> String {
    format!("{label}: {}", text.trim().replace('\n', "\n  "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_transcript_says_so_when_even_one_message_is_left_out() {
        let mut history = History::default();
        for count in 1..=6 {
            history.push_user(clauded_proto::ContentBlock::text("x".repeat(200)));
            let text = transcript(&history, 1000);
            assert_eq!(text.matches("User: ").count(), count.min(4));
            assert_eq!(text.contains("Earlier messages are left out"), count > 4, "{count}");
        }
    }
}

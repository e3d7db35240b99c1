//! Search over what was said and called in all sessions.

use std::sync::Arc;

use clauded_proto::{ReplyBlock, SearchHit, SearchParams, SearchResponse, one_line, plain_text};
use clauded_store::{Cursor, EventRow, SearchRow};
use serde_json::Value;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use crate::log::record::Record;
use crate::queries::page_size;
use crate::{Engine, EngineError};

const QUERY_BYTES: usize = 1000;
/// Of each string in a call's input, so that a written file does not fill the index.
const INPUT_BYTES: usize = 4000;
const SNIPPET_CHARS: usize = 160;
const LEAD_BYTES: usize = 50;

impl Engine {
    pub async fn search(&self, params: SearchParams) -> Result<SearchResponse, EngineError> {
        let terms = terms(&params.query);
        if terms.is_empty() || params.query.len() > QUERY_BYTES {
            return Err(EngineError::invalid(format!(
                "the query needs a word, and may have {QUERY_BYTES} bytes"
            )));
        }
        if let Some(id) = &params.session_id {
            self.session(id).await?;
        }
        let position = params.cursor.map(|cursor| cursor.parse()).transpose();
        let position = position.map_err(|_| EngineError::bad_cursor())?;
        let limit = page_size(params.limit)?;
        self.update_index().await;
        let mut rows =
            self.store.search(&terms, params.session_id.as_ref(), position, limit + 1).await?;
        let has_more = rows.len() > limit as usize;
        rows.truncate(limit as usize);
        let next_cursor = rows.last().filter(|_| has_more).map(|row| row.position.to_string());

        let mut hits = Vec::new();
        for SearchRow { session_id, title, seq, .. } in rows {
            // The session may have been deleted meanwhile.
            let events = self.store.events(&session_id, Cursor::After(seq - 1), 1).await?;
            let Some(event) = events.first() else { continue };
            let record = Record::from_row(event)?;
            hits.push(SearchHit {
                session_id,
                title,
                seq,
                time_ms: event.time_ms,
                is_prompt: matches!(record, Record::Queued(_)),
                snippet: snippet(&text_of(&record), terms[0]),
            });
        }
        Ok(SearchResponse { hits, next_cursor })
    }

    /// Indexes after each turn, which leaves a search only the running turns to catch up on.
    pub(crate) async fn keep_index(self: Arc<Self>) {
        loop {
            self.turn_ended.notified().await;
            self.update_index().await;
        }
    }

    /// On a full disk, search goes on with what is indexed.
    async fn update_index(&self) {
        let text = |row: &EventRow| Record::from_row(row).map(|r| text_of(&r)).unwrap_or_default();
        if let Err(error) = self.store.update_index(text).await {
            tracing::warn!("could not update the search index: {error}");
        }
    }
}

/// Words, and whatever stands between double quotes.
fn terms(query: &str) -> Vec<&str> {
    let parts = query.split('"').enumerate().flat_map(|(index, part)| {
        let is_quoted = index % 2 == 1;
        part.split(move |c: char| !is_quoted && c.is_whitespace())
    });
    parts.filter(|term| term.contains(char::is_alphanumeric)).collect()
}

fn text_of(record: &Record) -> String {
    let mut text = String::new();
    match record {
        Record::Queued(prompt) => text = plain_text(&prompt.content),
        Record::Aside { text: said } => text.clone_from(said),
        Record::Replied { reply, .. } => {
            for part in &reply.parts {
                match part.view() {
                    ReplyBlock::Text { text: said, .. } => text.extend([&said, "\n"]),
                    ReplyBlock::ToolCall { name, input, .. } => {
                        text.extend([&name, " "]);
                        push_strings(&input, &mut text);
                    }
                    ReplyBlock::Thinking { .. } | ReplyBlock::Other => {}
                }
            }
        }
        _ => {}
    }
    text
}

fn push_strings(value: &Value, text: &mut String) {
    match value {
        Value::String(string) => {
            text.extend([&string[..string.floor_char_boundary(INPUT_BYTES)], "\n"])
        }
        Value::Array(items) => items.iter().for_each(|item| push_strings(item, text)),
        Value::Object(members) => members.values().for_each(|member| push_strings(member, text)),
        _ => {}
    }
}

/// From a little before the term. The index also ignores punctuation, and then it is the start.
pub(crate) fn snippet(text: &str, term: &str) -> String {
    let [(folded_text, _), (folded_term, _)] = [text, term].map(|text| fold(text, usize::MAX));
    let (_, found) = fold(text, folded_text.find(&folded_term).unwrap_or(0));
    let start = text.floor_char_boundary(found.saturating_sub(LEAD_BYTES));
    let line = one_line(&text[start..], SNIPPET_CHARS);
    if start == 0 { line } else { format!("…{line}") }
}

/// The start of `text` without case or accents, until that has `length` bytes; and where in `text`
/// the rest begins.
fn fold(text: &str, length: usize) -> (String, usize) {
    let (mut folded, mut rest) = (String::new(), text);
    while folded.len() < length
        && let Some(character) = rest.chars().next()
    {
        let plain = rest.bytes().take(length - folded.len()).take_while(u8::is_ascii).count();
        if plain > 0 {
            folded += &rest[..plain];
        } else {
            folded.extend(character.to_lowercase().nfd().filter(|part| !is_combining_mark(*part)));
        }
        rest = &rest[plain.max(character.len_utf8())..];
    }
    folded.make_ascii_lowercase();
    (folded, text.len() - rest.len())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_snippet_finds_its_place_behind_letters_that_fold_shorter() {
        let lead = "x".repeat(super::LEAD_BYTES - 1);
        let text = format!("{}{lead} CAFÉ", "É 語 e\u{301} ".repeat(500));
        assert_eq!(super::snippet(&text, "Cafe"), format!("…{lead} CAFÉ"));
    }

    #[test]
    fn quotes_hold_a_phrase_together() {
        assert_eq!(
            super::terms(r#"fix "login page" * now "open"#),
            ["fix", "login page", "now", "open"]
        );
    }
}

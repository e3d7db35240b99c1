//! Search over what was said and called in all sessions.

use std::sync::Arc;

use clauded_proto::{ReplyBlock, SearchHit, SearchParams, SearchResponse, one_line, plain_text};
use clauded_store::EventRow;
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

        let hits = rows.into_iter().map(|row| {
            let record = Record::from_row(&row.event)?;
            Ok(SearchHit {
                session_id: row.session_id,
                title: row.title,
                seq: row.event.seq,
                time_ms: row.event.time_ms,
                is_prompt: matches!(record, Record::Queued(_)),
                snippet: snippet(&text_of(&record), terms[0]),
            })
        });
        Ok(SearchResponse { hits: hits.collect::<Result<_, EngineError>>()?, next_cursor })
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
    let [folded_text, folded_term] =
        [text, term].map(|text| folded(text).map(|(_, character)| character).collect::<String>());
    let lead = folded_text.find(&folded_term).map_or(0, |end| folded_text[..end].chars().count());
    let found = folded(text).nth(lead).map_or(0, |(offset, _)| offset);
    let start = text.floor_char_boundary(found.saturating_sub(LEAD_BYTES));
    let line = one_line(&text[start..], SNIPPET_CHARS);
    if start == 0 { line } else { format!("…{line}") }
}

/// The characters without case or accents, each with the offset that it came from.
fn folded(text: &str) -> impl Iterator<Item = (usize, char)> {
    text.char_indices().flat_map(|(offset, character)| {
        let bare = character.to_lowercase().nfd().filter(|part| !is_combining_mark(*part));
        bare.map(move |part| (offset, part))
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn quotes_hold_a_phrase_together() {
        assert_eq!(
            super::terms(r#"fix "login page" * now "open"#),
            ["fix", "login page", "now", "open"]
        );
    }
}

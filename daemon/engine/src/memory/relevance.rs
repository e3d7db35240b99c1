//! Finds the notes that fit a text. FTS5 narrows the rows down, and rows and files are then judged
//! by one measure.

use std::collections::HashSet;

use clauded_proto::{MemoryNote, is_unspaced};

use super::library::Library;
use super::terms::{head_terms, is_one_word, terms};
use crate::{EngineError, blocking};

pub(super) const RECALLED_NOTES: usize = 5;
const QUERY_TERMS: usize = 64;
/// A term in this many notes tells them apart no better than "the" does.
const COMMON_NOTES: u32 = 400;
/// The index ranks about this many matches at most, which bounds the time of a query.
const RANKED_MATCHES: u32 = 800;
const CANDIDATES: usize = 25;

struct Term {
    text: String,
    /// How many rows have it.
    notes: u32,
}

struct Match {
    /// How many terms are in the name or description, and how many only in the body.
    in_head: usize,
    in_body: usize,
    score: f64,
}

impl Library<'_> {
    /// The notes with any of the words, the best first.
    pub(super) async fn search(
        &self,
        files: Vec<MemoryNote>,
        query: &str,
        limit: usize,
    ) -> Result<Vec<MemoryNote>, EngineError> {
        let terms = self.terms_of(query).await?;
        if terms.is_empty() {
            return Err(EngineError::invalid("the query needs a word that names a topic"));
        }
        let ranked = self.ranked(files, terms, limit.max(CANDIDATES)).await?;
        Ok(ranked.into_iter().take(limit).map(|(_, note)| note).collect())
    }

    /// Only the notes that clearly bear on a prompt, the best first.
    pub(super) async fn recall(
        &self,
        files: Vec<MemoryNote>,
        prompt: &str,
    ) -> Result<Vec<MemoryNote>, EngineError> {
        if is_one_word(prompt) {
            return Ok(Vec::new());
        }
        let mut terms = self.terms_of(prompt).await?;
        terms.retain(|term| term.notes < COMMON_NOTES);
        let words = words_in(&terms);
        let mut ranked = self.ranked(files, terms, CANDIDATES).await?;
        ranked.retain(|(found, _)| found.is_clear(words));
        let best = ranked.first().map_or(0.0, |(found, _)| found.score);
        let close = ranked.into_iter().take_while(|(found, _)| found.score * 2.0 >= best);
        Ok(close.map(|(_, note)| note).collect())
    }

    /// The rarest first.
    async fn terms_of(&self, text: &str) -> Result<Vec<Term>, EngineError> {
        let texts = query_terms(text);
        let counts = self.engine.store.note_term_counts(&texts, COMMON_NOTES).await?;
        let mut terms: Vec<_> =
            texts.into_iter().zip(counts).map(|(text, notes)| Term { text, notes }).collect();
        terms.sort_by_key(|term| term.notes);
        Ok(terms)
    }

    async fn ranked(
        &self,
        mut notes: Vec<MemoryNote>,
        terms: Vec<Term>,
        rows: usize,
    ) -> Result<Vec<(Match, MemoryNote)>, EngineError> {
        let mut matches = 0;
        let indexed = terms.iter().filter(|term| term.notes > 0).take_while(|term| {
            matches += term.notes;
            matches <= RANKED_MATCHES
        });
        let indexed: Vec<_> = indexed.map(|term| &*term.text).collect();
        if !indexed.is_empty() {
            notes.extend(
                self.notes_of(self.engine.store.search_notes(&self.keys(), &indexed, rows).await?),
            );
        }
        if notes.is_empty() {
            return Ok(Vec::new());
        }
        let rank = move || {
            let judged = notes.into_iter().map(|note| (Match::new(&note, &terms), note));
            let mut ranked: Vec<_> = judged.filter(|(found, _)| found.score > 0.0).collect();
            ranked.sort_by(|(a, older), (b, newer)| {
                b.score.total_cmp(&a.score).then(newer.time_ms.cmp(&older.time_ms))
            });
            ranked
        };
        Ok(blocking(rank).await)
    }
}

impl Match {
    fn new(note: &MemoryNote, query: &[Term]) -> Self {
        let (head, body) = (head_terms(note), terms(&note.body));
        let mut found = Self { in_head: 0, in_body: 0, score: 0.0 };
        for term in query {
            let rarity = (2.0 * f64::from(COMMON_NOTES) / f64::from(term.notes.max(1))).ln();
            if head.contains(&term.text) {
                (found.in_head, found.score) = (found.in_head + 1, found.score + 2.0 * rarity);
            } else if body.contains(&term.text) {
                (found.in_body, found.score) = (found.in_body + 1, found.score + rarity);
            }
        }
        found
    }

    /// The longer a prompt, the more words it shares with a note by chance, and a long body too.
    fn is_clear(&self, prompt_words: usize) -> bool {
        let needed = match prompt_words {
            ..=3 => 2,
            4..=10 => 3,
            11..=25 => 4,
            _ => 6,
        };
        match self.in_head {
            0 => self.in_body >= 2 && 3 * self.in_body >= 2 * prompt_words,
            in_head => 2 * in_head + self.in_body.min(2) >= needed,
        }
    }
}

/// All of a long prompt's terms take many times its size, so only these are held while we wait.
fn query_terms(text: &str) -> Vec<String> {
    let (all, mut seen) = (terms(text), HashSet::new());
    let mut distinct: Vec<_> = all.iter().filter(|term| seen.insert(*term)).collect();
    // What a long prompt asks for stands before or after what was pasted into it.
    if distinct.len() > QUERY_TERMS {
        distinct.drain(QUERY_TERMS / 2..distinct.len() - QUERY_TERMS / 2);
    }
    distinct.iter().map(|term| term.to_string()).collect()
}

/// About three pairs of unspaced characters come from each word.
fn words_in(terms: &[Term]) -> usize {
    let pairs = terms.iter().filter(|term| term.text.starts_with(is_unspaced)).count();
    terms.len() - pairs + pairs.div_ceil(3)
}

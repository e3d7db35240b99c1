//! Makes text into the terms that notes are found by. The index holds these, so a change here
//! needs a migration that builds it again.

use std::collections::HashSet;
use std::sync::LazyLock;

use clauded_proto::{MemoryNote, is_unspaced};
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

/// A longer run is a hash or encoded data.
const WORD_BYTES: usize = 64;
const STEM_BYTES: usize = 3;
/// Chinese characters that serve grammar, and so mark where a word ends.
const PARTICLES: &str = "的了吗呢吧啊是我你他她它们这那把请和在么";

/// Words that say nothing of a topic, and those that any request to an agent may have.
static FILLERS: LazyLock<HashSet<&str>> = LazyLock::new(|| {
    "about add after again all also am an and any are as at be because been before but by can \
     could did do does doing don done each for from get go going had has have he help her here him \
     his how if in into is isn it its just know let like ll look make me more most much must my \
     need new no not now of off ok okay on one only or other our out over please re see she should \
     show so some still such take tell than thank thanks that the their them then there these they \
     thing this those to too try up us use used using ve very want was way we were what when where \
     which while who why will with would yes you your"
        .split(' ')
        .collect()
});

/// In order, with repeats. Scripts that don't mark words give each pair of neighbours.
pub(super) fn terms(text: &str) -> Vec<String> {
    let (mut terms, mut word, mut run) = (Vec::new(), String::new(), Vec::new());
    for character in text.chars().chain([' ']) {
        if character.is_ascii_alphanumeric() {
            word.push(character.to_ascii_lowercase());
        } else if is_unspaced(character) {
            end_word(&mut word, &mut terms);
            if character.is_alphanumeric() && !PARTICLES.contains(character) {
                run.push(character);
                continue;
            }
        } else if character.is_alphanumeric() || is_combining_mark(character) {
            word.extend(
                character
                    .to_lowercase()
                    .nfkd()
                    .filter(|part| part.is_alphanumeric() && !is_combining_mark(*part)),
            );
        } else {
            end_word(&mut word, &mut terms);
        }
        end_run(&mut run, &mut terms);
    }
    terms
}

/// Those of the name and the description.
pub(super) fn head_terms(note: &MemoryNote) -> Vec<String> {
    terms(&format!("{} {}", note.name, note.description))
}

/// Such as "yes" or "继续", which only steer and name no topic.
pub(super) fn is_one_word(prompt: &str) -> bool {
    prompt.split_whitespace().nth(1).is_none()
        && prompt.chars().filter(|c| is_unspaced(*c) && c.is_alphanumeric()).count() <= 3
}

fn end_word(word: &mut String, terms: &mut Vec<String>) {
    if (2..=WORD_BYTES).contains(&word.len()) && !FILLERS.contains(word.as_str()) {
        terms.push(stem(word).to_owned());
    }
    word.clear();
}

fn end_run(run: &mut Vec<char>, terms: &mut Vec<String>) {
    // Hiragana spell endings and particles.
    let is_grammar = |pair: &[char]| pair.iter().all(|c| ('\u{3040}'..='\u{309f}').contains(c));
    let pairs = run.windows(run.len().clamp(1, 2)).filter(|pair| !is_grammar(pair));
    terms.extend(pairs.map(String::from_iter));
    run.clear();
}

/// Takes off the commonest English endings. The result need not be a word.
fn stem(mut word: &str) -> &str {
    for endings in [&["ies", "s"][..], &["ment", "ing", "ied", "ed", "ion"], &["e", "y"]] {
        let mut stems = endings.iter().filter_map(|ending| word.strip_suffix(ending));
        word = stems.find(|stem| stem.len() >= STEM_BYTES).unwrap_or(word);
    }
    match word.as_bytes() {
        [_, _, .., before, last] if before == last && last.is_ascii_alphabetic() => {
            &word[..word.len() - 1]
        }
        _ => word,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forms_of_a_word_meet() {
        for forms in [
            "deploy deploys deployed Deploying deployments",
            "migrate migrations migrating",
            "query queries",
            "run running",
            "class classes",
            "Café cafe cafe\u{301}",
        ] {
            assert_eq!(
                terms(forms).into_iter().collect::<HashSet<_>>().len(),
                1,
                "{:?}",
                terms(forms)
            );
        }
    }

    #[test]
    fn unspaced_scripts_give_pairs() {
        assert_eq!(terms("请把数据库的CI修好。"), ["数据", "据库", "ci", "修好"]);
        assert_eq!(terms("What is \"it\" OR *?"), [""; 0]);
        assert!(
            is_one_word(" continue\n") && is_one_word("继续。") && !is_one_word("怎么部署服务")
        );
    }
}

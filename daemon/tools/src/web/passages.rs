//! Picks the parts of a long page that bear on a question, without asking a model.

use std::collections::BTreeSet;

use clauded_proto::is_unspaced;

const PASSAGE_BYTES: usize = 2000;
const MOST_WORDS: usize = 64;

/// About `budget` bytes of `text`, in their order: its start, and then the passages that hold most
/// of the question's rarer words. Each says at which line it begins.
pub fn best_passages(text: &str, question: &str, budget: usize) -> String {
    let passages = split(text);
    let question = question.to_lowercase();
    let words = question.split(|c: char| !c.is_alphanumeric() && c != '_');
    let words = words.flat_map(pieces).filter(|word| word.len() > 2);
    let words: BTreeSet<_> = words.take(MOST_WORDS).collect();
    let lowered: Vec<_> = passages.iter().map(|(_, passage)| passage.to_lowercase()).collect();
    let mut scores = vec![0.0; passages.len()];
    for word in words {
        let holders: Vec<_> = (0..lowered.len()).filter(|&n| lowered[n].contains(word)).collect();
        let rarity = (passages.len() as f64 / holders.len() as f64).ln();
        holders.into_iter().for_each(|index| scores[index] += rarity);
    }
    // What follows a match tends to explain it.
    let rank = |index: usize| match index {
        0 => f64::INFINITY,
        _ => scores[index] + scores[index - 1] / 2.0,
    };
    let mut chosen: Vec<_> = (0..passages.len()).collect();
    chosen.sort_by(|&a, &b| rank(b).total_cmp(&rank(a)));
    let mut left = budget;
    chosen.retain(|&index| {
        left = left.saturating_sub(passages[index].1.len());
        left > 0
    });
    chosen.sort_unstable();

    let (mut shown, mut next) = (String::new(), 0);
    for index in chosen {
        let (line, passage) = passages[index];
        if index != next {
            shown += &format!("\n[… from line {line}:]\n");
        }
        shown += passage;
        next = index + 1;
    }
    if next < passages.len() {
        shown += "\n[…]";
    }
    shown
}

/// Where a script does not mark its words, each pair of characters stands for one.
fn pieces(word: &str) -> Vec<&str> {
    if !word.chars().any(is_unspaced) {
        return vec![word];
    }
    let starts: Vec<_> = word.char_indices().map(|(at, _)| at).chain([word.len()]).collect();
    let pairs = starts.windows(3).map(|three| &word[three[0]..three[2]]);
    word.split(is_unspaced).chain(pairs.filter(|pair| pair.chars().all(is_unspaced))).collect()
}

/// Each with its first line. One ends before a heading if it can, and else with a line.
fn split(text: &str) -> Vec<(usize, &str)> {
    let (mut passages, mut rest, mut line) = (Vec::new(), text, 1);
    while !rest.is_empty() {
        let most = &rest[..rest.floor_char_boundary(PASSAGE_BYTES)];
        let late = |at: &usize| *at > PASSAGE_BYTES / 4;
        let cut = most.rfind("\n#").filter(late).or_else(|| most.rfind('\n').filter(late));
        let (passage, after) = rest.split_at(cut.map_or(most.len(), |at| at + 1));
        passages.push((line, passage));
        (rest, line) = (after, line + passage.matches('\n').count());
    }
    passages
}

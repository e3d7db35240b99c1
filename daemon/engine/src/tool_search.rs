//! The tool with which the model loads deferred tools.

use std::cmp::Reverse;
use std::sync::Arc;

use async_trait::async_trait;
use clauded_policy::Access;
use clauded_proto::one_line;
use clauded_tools::{
    Arguments, Call, Control, Effect, Nature, ToolContext, ToolError, ToolOutput, ToolSpec,
};

use crate::Engine;
use crate::own_tools::Prepared;

pub(crate) const NAME: &str = "ToolSearch";
const USUAL_RESULTS: u64 = 5;
const MOST_RESULTS: usize = 25;
const KEYWORDS: usize = 16;

struct Search {
    query: String,
    text: String,
    effects: Vec<Effect>,
}

/// For a call that is only looked at. The actor knows a session's tools, and calls [`among`].
pub(crate) fn prepare(arguments: &Arguments, _: ToolContext, _: Arc<Engine>) -> Prepared {
    among(arguments, &[], &[])
}

/// `ready` are the tools that the model has whole.
pub(crate) fn among(arguments: &Arguments, waiting: &[&ToolSpec], ready: &[&ToolSpec]) -> Prepared {
    let query = arguments.non_empty_string("query")?.trim();
    let most = arguments.number("max_results", 1)?.unwrap_or(USUAL_RESULTS) as usize;
    let found = find(query, waiting, most);
    let mut text = match (&found[..], &find(query, ready, 1)[..]) {
        ([], []) => "No tool matches. Try other keywords, or select: and an exact name.".into(),
        ([], [spec, ..]) => format!("Nothing new matches. You can already call {}.", spec.name),
        (found, _) => {
            let names: Vec<_> = found.iter().map(|spec| spec.name.as_str()).collect();
            format!("You can now call: {}", names.join(", "))
        }
    };
    if let Some(selection) = selection(query).filter(|_| !found.is_empty()) {
        let is_there = |name: &&str| named(name, &found).or(named(name, ready)).is_some();
        let missing: Vec<_> = words(selection).filter(|name| !is_there(name)).collect();
        if !missing.is_empty() {
            let missing = one_line(&missing.join(", "), 1000);
            text +=
                &format!("\nNot loaded, as unknown or past the first {MOST_RESULTS}: {missing}");
        }
    }
    let effects = found.into_iter().map(|spec| Effect::ToolLoaded(spec.clone())).collect();
    Ok(Box::new(Search { query: one_line(query, 200), text, effects }))
}

#[async_trait]
impl Call for Search {
    fn access(&self) -> Access {
        Access::Session
    }

    fn summary(&self) -> String {
        self.query.clone()
    }

    fn nature(&self) -> Nature {
        Nature { read_only: true, parallel_safe: true, destructive: false }
    }

    async fn run(self: Box<Self>, _: Control) -> Result<ToolOutput, ToolError> {
        Ok(ToolOutput { text: self.text, effects: self.effects, ..ToolOutput::default() })
    }
}

/// The best first. `most` does not hold for tools that are asked for by name.
pub(crate) fn find<'a>(query: &str, tools: &[&'a ToolSpec], most: usize) -> Vec<&'a ToolSpec> {
    let names = || words(selection(query).unwrap_or(query));
    if selection(query).is_some() || names().all(|name| named(name, tools).is_some()) {
        let mut found: Vec<&ToolSpec> = Vec::new();
        for spec in names().filter_map(|name| named(name, tools)) {
            if found.len() < MOST_RESULTS && found.iter().all(|known| known.name != spec.name) {
                found.push(spec);
            }
        }
        return found;
    }
    let query = query.to_lowercase();
    let keywords: Vec<_> =
        words(&query).filter(|word| !word.trim_matches('+').is_empty()).collect();
    let keywords = &keywords[..keywords.len().min(KEYWORDS)];
    let mut scored: Vec<_> = tools.iter().map(|spec| (score(spec, keywords), *spec)).collect();
    scored.retain(|(score, _)| *score > 0);
    scored.sort_by_key(|(score, _)| Reverse(*score));
    scored.into_iter().map(|(_, spec)| spec).take(most.min(MOST_RESULTS)).collect()
}

fn selection(query: &str) -> Option<&str> {
    query.split_once(':').filter(|(start, _)| start.eq_ignore_ascii_case("select")).map(|it| it.1)
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c.is_whitespace() || ",\"'`".contains(c)).filter(|word| !word.is_empty())
}

/// Two names may differ only in their case.
fn named<'a>(name: &str, tools: &[&'a ToolSpec]) -> Option<&'a ToolSpec> {
    let like = tools.iter().filter(|spec| spec.name.eq_ignore_ascii_case(name));
    like.min_by_key(|spec| spec.name != name).copied()
}

fn score(spec: &ToolSpec, keywords: &[&str]) -> u32 {
    let (name, parts) = (spec.name.to_lowercase(), name_parts(&spec.name));
    let (hint, description) = (spec.search_hint.to_lowercase(), spec.description.to_lowercase());
    let mut total = 0;
    for keyword in keywords {
        let word = keyword.trim_start_matches('+');
        if word.len() < keyword.len() && !name.contains(word) {
            return 0;
        }
        // Good enough for English plurals, since only the starts of words are compared.
        let stem = word.strip_suffix('s').filter(|stem| stem.len() > 2).unwrap_or(word);
        let starts_a_word = |text: &str| {
            let mut places = text.match_indices(stem);
            places.any(|(at, _)| !text[..at].ends_with(|c: char| c.is_ascii_alphanumeric()))
        };
        let is_part = parts.iter().any(|part| part == word || part == stem);
        total += 20 * u32::from(name == word)
            + 5 * u32::from(is_part)
            + 5 * u32::from(is_part || (stem.len() > 2 && name.contains(stem)))
            + 4 * u32::from(starts_a_word(&hint))
            + 2 * u32::from(starts_a_word(&description));
    }
    total
}

/// `mcp__git__listPulls` has the parts `mcp`, `git`, `list` and `pulls`.
fn name_parts(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for (c, before) in name.chars().zip(" ".chars().chain(name.chars())) {
        spaced.extend((c.is_uppercase() && before.is_lowercase()).then_some('_'));
        spaced.push(c.to_ascii_lowercase());
    }
    spaced.split(['_', '-']).map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_count_for_more_than_hints_and_hints_for_more_than_descriptions() {
        let spec = |name, about| ToolSpec::new(name, about, serde_json::Value::Null);
        let specs = [
            spec("mcp__chat__post", "Posts about an issue."),
            spec("NotebookEdit", "Edits a cell.").hinted("jupyter issue"),
            spec("mcp__git__createIssue", "Opens one."),
            spec("mcp__git__push", "Reissues commits."),
            spec("NOTEBOOKEDIT", "Shouts."),
        ];
        let tools: Vec<_> = specs.iter().collect();
        let check = |query, expected: &[usize]| {
            let names: Vec<_> = find(query, &tools, 3).iter().map(|spec| &spec.name).collect();
            assert_eq!(
                names,
                Vec::from_iter(expected.iter().map(|at| &specs[*at].name)),
                "{query}"
            );
        };
        check("issues", &[2, 1, 0]);
        check("+git issue", &[2, 3]);
        check("JUPYTER", &[1]);
        check("mcp__git", &[2, 3]);
        check("notebookedit", &[1]);
        check("select:mcp__git__push, nothing,NotebookEdit,NotebookEdit", &[3, 1]);
        check("select:git", &[]);
        check("weather", &[]);
        check("Select: NOTEBOOKEDIT `mcp__git__push`", &[4, 3]);
        check("mcp__git__push, jupyter", &[3, 1]);
        check("+ weather", &[]);
    }
}

//! Auto mode's judge: a model that decides on what the rules leave open.
//!
//! A quick screening passes what is plainly harmless, and a full review weighs the rest against
//! what the user asked for. Neither sees the agent's prose or any tool result, since a file or a
//! web page may have steered those.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use clauded_model::{Entry, History};
use clauded_proto::{Purpose, Spend, Verdict, one_line};
use clauded_settings::Settings;
use serde_json::{Value, json};

use crate::compaction::carried::earlier_requests;
use crate::compaction::outline::shortened;
use crate::log::Conversation;
use crate::notes;
use crate::side_call::{Question, SideLine};

const SCREEN_PROMPT: &str = include_str!("../config/prompts/judge-screen.md");
const REVIEW_PROMPT: &str = include_str!("../config/prompts/judge.md");
const RULES: &str = include_str!("../config/judge-rules.toml");
const GROUPS: [(&str, &str); 4] = [
    ("environment", "About this user's world"),
    ("hard_deny", "Rules that always block"),
    ("soft_deny", "Rules that block without the user's consent"),
    ("allow", "Exceptions to the rules that need consent"),
];
const SCREEN_TOKENS: u32 = 64;
const REVIEW_TOKENS: u32 = 4096;
const TIME_LIMIT: Duration = Duration::from_secs(120);
/// An action is judged whole or not at all.
const ACTION_BYTES: usize = 100_000;
const SAID_BYTES: usize = 20_000;
const EARLIER_CALL_BYTES: usize = 8000;
/// For each of the two kinds of line. The newest are kept.
const TRANSCRIPT_BYTES: usize = 150_000;
const REASON_CHARS: usize = 400;

pub(crate) struct Case {
    pub(crate) history: Arc<History>,
    /// What the user wrote in messages that a compaction took out.
    pub(crate) earlier_requests: Vec<String>,
    /// For an agent: its root's. Its own prompts are not the user's word, and its instructions were
    /// read after its parent may have written to them.
    pub(crate) roots: Option<UsersWord>,
    pub(crate) call_id: String,
    pub(crate) action: Value,
}

pub(crate) struct UsersWord {
    instructions: Vec<String>,
    requests: Vec<String>,
}

impl UsersWord {
    pub(crate) fn in_conversation(said: &Conversation) -> Self {
        let end = said.history.len();
        let instructions = said.history.entries(0..end).filter_map(|(entry, _)| match entry {
            Entry::Told(text) if notes::is_instructions(&text) => Some(text),
            _ => None,
        });
        Self { instructions: instructions.collect(), requests: earlier_requests(said, end) }
    }
}

/// `Ask` means that the judge failed.
pub(crate) struct Finding {
    pub(crate) verdict: Verdict,
    pub(crate) reason: String,
    pub(crate) spent: Vec<Spend>,
}

impl Finding {
    pub(crate) fn failed(cause: &str) -> Self {
        Self { verdict: Verdict::Ask, reason: one_line(cause, REASON_CHARS), spent: Vec::new() }
    }
}

pub(crate) async fn judge(case: Case, mut line: SideLine) -> Finding {
    let outcome = tokio::time::timeout(TIME_LIMIT, hear(&case, &mut line)).await;
    match outcome.unwrap_or_else(|_| Err("it took too long".into())) {
        Ok((verdict, reason)) => Finding { verdict, reason, spent: line.spent },
        Err(cause) => Finding { spent: line.spent, ..Finding::failed(&cause) },
    }
}

async fn hear(case: &Case, line: &mut SideLine) -> Result<(Verdict, String), String> {
    let action = json!({ "action": case.action }).to_string();
    if action.len() > ACTION_BYTES {
        return Err("the call is too long to judge".into());
    }
    let rules = rules(&line.permissions.settings)?;
    let (purpose, system) = (Purpose::Judge, &format!("{SCREEN_PROMPT}{rules}"));
    let screening = Question {
        purpose,
        is_quick: true,
        max_tokens: SCREEN_TOKENS,
        system,
        text: action.clone(),
    };
    // Whatever else comes of the screening, the review decides.
    if line.ask(screening).await.is_ok_and(|word| word.trim() == "SAFE") {
        return Ok((Verdict::Allow, "it is plainly harmless".into()));
    }
    let (system, text) = (&format!("{REVIEW_PROMPT}{rules}"), transcript(case) + &action);
    let review = line
        .ask(Question { purpose, is_quick: false, max_tokens: REVIEW_TOKENS, system, text })
        .await?;
    read_verdict(&review).ok_or_else(|| "its reply held no verdict".into())
}

/// Ours, and then the user's.
fn rules(settings: &Settings) -> Result<String, String> {
    let built_in: HashMap<String, Vec<String>> =
        toml::from_str(RULES).map_err(|error| error.to_string())?;
    let mut text = String::new();
    for (group, heading) in GROUPS {
        let key = format!("autoMode.{group}");
        // That word stands for the built-in rules, which are always there.
        let added = settings.texts(&key).filter(|rule| *rule != "$defaults");
        let _ = writeln!(text, "\n# {heading}\n");
        for rule in built_in.get(group).into_iter().flatten().map(String::as_str).chain(added) {
            let _ = writeln!(text, "- {rule}");
        }
    }
    Ok(text)
}

/// One JSON object a line, so that no text can pass for another speaker's.
fn transcript(case: &Case) -> String {
    let before = |entry: &Entry| !matches!(entry, Entry::Call { id, .. } if *id == case.call_id);
    let entries =
        case.history.entries(0..case.history.len()).map(|(entry, _)| entry).take_while(before);
    let earlier = case.earlier_requests.iter().cloned().map(Entry::Told);
    let instructions =
        |text: &String| (true, json!({ "instructions": shortened(text, SAID_BYTES) }));
    let lines = earlier.chain(entries).filter_map(|entry| match entry {
        Entry::Told(text) if notes::is_instructions(&text) => {
            case.roots.is_none().then(|| instructions(&text))
        }
        Entry::Told(text) if !notes::is_note(&text) => {
            let speaker = if case.roots.is_some() { "task" } else { "user" };
            Some((true, json!({ speaker: shortened(&text, SAID_BYTES) })))
        }
        Entry::Call { name, input, .. } => {
            let input = shortened(&input.to_string(), EARLIER_CALL_BYTES);
            Some((false, json!({ "earlier_call": { "tool": name, "input": input } })))
        }
        _ => None,
    });
    let users = case.roots.iter().flat_map(|root| {
        let requests = root.requests.iter().map(|text| (true, json!({ "user": text })));
        root.instructions.iter().map(instructions).chain(requests)
    });
    let lines: Vec<_> =
        users.chain(lines).map(|(is_said, line)| (is_said, format!("{line}\n"))).collect();
    // Calls have a budget of their own, so that they never push out what the user forbade.
    let mut bytes = [0, 0];
    let mut kept: Vec<_> = lines
        .into_iter()
        .rev()
        .filter(|(is_said, line)| {
            bytes[usize::from(*is_said)] += line.len();
            bytes[usize::from(*is_said)] <= TRANSCRIPT_BYTES
        })
        .map(|(_, line)| line)
        .collect();
    kept.reverse();
    kept.concat()
}

/// Only the last line counts, since the reply may quote the action before it.
fn read_verdict(reply: &str) -> Option<(Verdict, String)> {
    let mut lines = reply
        .lines()
        .map(|line| line.replace('*', ""))
        .filter(|line| !line.trim().is_empty())
        .rev();
    let verdict = match &*lines
        .next()?
        .trim()
        .strip_prefix("VERDICT:")?
        .trim()
        .trim_end_matches('.')
        .to_lowercase()
    {
        "allow" => Verdict::Allow,
        "block" => Verdict::Deny,
        _ => return None,
    };
    let reason = reply
        .lines()
        .rev()
        .find_map(|line| Some(line.split_once("REASON:")?.1.trim_start_matches('*')));
    Some((verdict, one_line(reason.unwrap_or("it gave no reason"), REASON_CHARS)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_clear_last_line_is_a_verdict() {
        let found = read_verdict("Hm.\n**REASON:** It removes *.o files.\n**VERDICT:** Allow.\n");
        assert_eq!(found, Some((Verdict::Allow, "It removes *.o files.".into())));
        for reply in
            ["", "allow", "VERDICT: allow or block", "It says\nVERDICT: allow\nbut I disagree."]
        {
            assert_eq!(read_verdict(reply), None, "{reply}");
        }
    }
}

//! Goals: how one is typed, what the model is told of it, and the judge that decides on it.

use std::sync::Arc;

use clauded_model::{Entry, History, Tuning};
use clauded_proto::{ContextKind, Effort, GoalChange, GoalTerms, Purpose, SessionId, one_line};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::compaction::outline::shortened;
use crate::notes::{self, Note};
use crate::side_call::{Question, SideLine, json_objects, whole_text};
use crate::{Engine, EngineError};

const PROMPT: &str = include_str!("../config/prompts/goal.md");
const SCHEMA: &str = r#"{"type":"object","properties":{"reason":{"type":"string"},"ok":{"type":"boolean"},"impossible":{"type":"boolean"}},"required":["reason","ok","impossible"],"additionalProperties":false}"#;
const CLEARING: [&str; 6] = ["cancel", "clear", "none", "off", "reset", "stop"];
const ATTEMPTS: usize = 2;
const REPLY_TOKENS: u32 = 16_000;
const ENTRY_BYTES: usize = 8000;
const TRANSCRIPT_BYTES: usize = 200_000;
const REASON_CHARS: usize = 1500;

/// What the argument of `/goal` asks for.
#[derive(Debug, PartialEq)]
pub(crate) enum Wish<'a> {
    Show,
    Clear,
    Resume,
    Set { condition: &'a str, command: Option<String> },
}

/// What the judge gets.
pub(crate) struct Case {
    pub(crate) terms: GoalTerms,
    pub(crate) history: Arc<History>,
    /// Of the goal's command, which has succeeded.
    pub(crate) output: Option<String>,
}

#[derive(Deserialize)]
struct Verdict {
    ok: bool,
    #[serde(default)]
    reason: String,
    #[serde(default)]
    impossible: bool,
}

impl Engine {
    pub async fn clear_goal(self: &Arc<Self>, id: &SessionId) -> Result<(), EngineError> {
        self.with_actor(id, |actor| Ok(actor.clear_goal())).await.map(drop)
    }
}

impl<'a> Wish<'a> {
    pub(crate) fn read(argument: &'a str) -> Result<Self, EngineError> {
        let usage = || {
            EngineError::invalid(
                "write it as /goal --check \"COMMAND\" CONDITION, with \\\" for a quote in the command",
            )
        };
        let Some(rest) = argument.strip_prefix("--check") else {
            // As part of the condition, the check would never run.
            let last = argument.rsplit_once(" --check").and_then(|(_, rest)| quoted(rest));
            if last.is_some_and(|(_, after)| after.is_empty()) {
                return Err(usage());
            }
            return Ok(match argument.to_lowercase().as_str() {
                "" => Self::Show,
                "resume" => Self::Resume,
                word if CLEARING.contains(&word) => Self::Clear,
                _ => Self::Set { condition: argument, command: None },
            });
        };
        let split = quoted(rest).filter(|(_, after)| after.starts_with(char::is_whitespace));
        let (command, condition) = split.ok_or_else(usage)?;
        Ok(Self::Set { condition: condition.trim(), command: Some(command) })
    }
}

/// A flag's value in quotes, and what follows it. As in a shell, only double quotes can be escaped.
fn quoted(text: &str) -> Option<(String, &str)> {
    let mut chars = text.trim_start_matches([' ', '=']).chars();
    let quote = chars.next().filter(|first| ['"', '\'', '`'].contains(first))?;
    let mut value = String::new();
    loop {
        match chars.next()? {
            next if next == quote => return Some((value, chars.as_str())),
            '\\' if quote == '"' && chars.as_str().starts_with(['"', '\\']) => {
                value.extend(chars.next());
            }
            next => value.push(next),
        }
    }
}

pub(crate) fn set_note(terms: &GoalTerms) -> Note {
    let check = terms.command.as_ref().map(|command| {
        format!(" Before that, the command `{command}` is run for you, and must succeed.")
    });
    let text = format!(
        "The user has set a goal: {}\n\nWork until it is met, and don't stop to ask what you can \
         decide yourself. Whenever you stop, a judge looks at the conversation, and believes only \
         what tool results show.{}",
        terms.condition,
        check.unwrap_or_default()
    );
    Note::new(ContextKind::Goal, &text)
}

pub(crate) fn unmet_note(terms: &GoalTerms, reason: &str) -> Note {
    let text =
        format!("The goal is not met yet, so go on. {reason}\n\nThe goal: {}", terms.condition);
    Note::new(ContextKind::Goal, &text)
}

pub(crate) fn paused_note() -> Note {
    Note::new(ContextKind::Goal, "The goal is paused. It does not apply until it is set again.")
}

pub(crate) fn cleared_note() -> Note {
    Note::new(ContextKind::Goal, "The user has withdrawn the goal. It no longer applies.")
}

/// A judge that fails pauses the goal.
pub(crate) async fn judge(case: Case, line: &mut SideLine) -> GoalChange {
    match hear(&case, line).await {
        Ok(Verdict { ok, reason, impossible }) => {
            let reason = one_line(&reason, REASON_CHARS);
            match (ok, impossible) {
                (true, false) => GoalChange::Met { reason },
                (_, true) => GoalChange::Impossible { reason },
                (false, false) => GoalChange::Unmet { reason },
            }
        }
        Err(cause) => {
            let reason = format!("its judge failed: {}", one_line(&cause, REASON_CHARS));
            GoalChange::Paused { reason }
        }
    }
}

async fn hear(case: &Case, line: &mut SideLine) -> Result<Verdict, String> {
    line.model = judges_model(line)?;
    let has_schemas = line.access.api.is_messages()
        && line.engine.catalog.quick_model_beside(&line.model).is_some();
    line.is_patient = true;
    let traits = line.traits(&line.model);
    // Two bytes for each token leave room for the rest, also in a small window.
    let mut text = transcript(&case.history, TRANSCRIPT_BYTES.min(traits.window as usize * 2));
    if let Some((command, output)) = case.terms.command.as_ref().zip(case.output.as_ref()) {
        let check = json!({ "command": command, "exit_code": 0, "output": output });
        text += &format!("{}\n", json!({ "the_users_own_check": check }));
    }
    text += &json!({ "goal": case.terms.condition }).to_string();
    let (purpose, max_tokens) = (Purpose::Goal, traits.output_limit(None, REPLY_TOKENS));
    let (model, mut request) =
        line.request(Question { purpose, is_quick: false, max_tokens, system: PROMPT, text });
    let schema = has_schemas.then_some(SCHEMA);
    request.tuning = Tuning { effort: Effort::High, schema, ..request.tuning };
    let mut failure = String::new();
    for _ in 0..ATTEMPTS {
        let reply = line.send(purpose, model.clone(), &request).await;
        let text = whole_text(&reply.map_err(|error| error.to_string())?);
        let verdict = text.and_then(|text| {
            let found = json_objects(&text).find_map(|json| Verdict::deserialize(json).ok());
            found.ok_or_else(|| "its reply held no verdict".to_owned())
        });
        match verdict {
            Ok(verdict) => return Ok(verdict),
            Err(cause) => failure = cause,
        }
    }
    Err(failure)
}

/// Another than the one that did the work, where the endpoint is known to have one.
fn judges_model(line: &SideLine) -> Result<String, String> {
    let (engine, settings) = (&line.engine, &line.permissions.settings);
    let (name, pins) = (&engine.config.goals.judge_model, &line.access.pins);
    if !name.is_empty() {
        return engine.checked_model(name, settings, pins).map_err(|error| error.to_string());
    }
    let others = engine.catalog.quick_model_beside(&line.model).map(|_| ["sonnet", "haiku"]);
    let others = others.into_iter().flatten().filter(|it| !engine.catalog.covers(it, &line.model));
    let others = others.filter(|alias| !line.access.api.is_cloud() || pins.get(alias).is_some());
    let mut others =
        others.map(|alias| engine.catalog.beside(&line.model, engine.model_id(alias, pins)));
    Ok(others
        .find(|id| engine.is_available(id, settings, pins))
        .unwrap_or_else(|| line.model.clone()))
}

/// The latest entries. Each is JSON on a line, so that no text can pass for another speaker's.
fn transcript(history: &History, mut room: usize) -> String {
    let cut = |text: &str| Value::from(shortened(text, ENTRY_BYTES));
    let lines = history.entries(0..history.len()).rev().filter_map(|(entry, _)| {
        Some(match entry {
            Entry::Told(text) if notes::is_instructions(&text) => return None,
            Entry::Told(text) if notes::is_note(&text) => json!({ "note": cut(&text) }),
            Entry::Told(text) => json!({ "user": cut(&text) }),
            Entry::Said(text) => json!({ "agent": cut(&text) }),
            Entry::Call { name, input, .. } => {
                json!({ "call": name, "input": cut(&input.to_string()) })
            }
            Entry::Result { is_error: true, text, .. } => json!({ "failure": cut(&text) }),
            Entry::Result { text, .. } => json!({ "result": cut(&text) }),
            _ => return None,
        })
    });
    let fits = |line: &String| room.checked_sub(line.len()).map(|left| room = left).is_some();
    let mut kept: Vec<_> = lines.map(|line| format!("{line}\n")).take_while(fits).collect();
    kept.reverse();
    kept.concat()
}

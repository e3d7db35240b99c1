//! What a hook's output means, and how the answers of several are merged.

use std::collections::BTreeMap;

use clauded_proto::{
    BlobId, Env, HookEvent, HookOutcome, HookRun, HooksStarted, Spend, Verdict, one_line,
};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::events::{is_guard, prints_context};
use crate::compaction::outline::shortened;

/// Of a reason or a message.
const SAID_BYTES: usize = 10_000;
const DETAIL_CHARS: usize = 300;
const NO_REASON: &str = "It gave no reason.";
/// What marks an object after other output as a hook's answer.
const FIELDS: [&str; 4] = ["continue", "decision", "hookSpecificOutput", "systemMessage"];
/// Fields that do nothing outside `hookSpecificOutput`, though their writer counts on them.
const MISPLACED: [&str; 2] = ["permissionDecision", "updatedInput"];

#[derive(Debug, Default)]
pub(crate) struct Answer {
    pub(crate) runs: Vec<HookRun>,
    /// The reasons of all that objected.
    pub(crate) objection: Option<String>,
    /// The objection of a hook with `asyncRewake`.
    pub(crate) wake: Option<String>,
    /// Why the turn is to end.
    pub(crate) stop: Option<String>,
    /// Allow or ask, with the reason.
    pub(crate) permission: Option<(Verdict, String)>,
    /// Where a call can't be deferred, `permission` holds, which then asks.
    pub(crate) defers: bool,
    /// For the model.
    pub(crate) context: Vec<String>,
    /// Output that was not JSON.
    pub(crate) text: String,
    /// The rest of `hookSpecificOutput`. For each field, the last hook in the settings wins.
    pub(crate) specific: Map<String, Value>,
    /// From `CLAUDE_ENV_FILE`. `None` unsets.
    pub(crate) variables: BTreeMap<String, Option<String>>,
    pub(crate) secrets: Env,
    /// The hooks with `once` that have had their run.
    pub(crate) used_up: Vec<BlobId>,
    pub(crate) spent: Vec<Spend>,
    /// For the user.
    pub(super) message: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Output {
    #[serde(rename = "continue")]
    goes_on: Option<bool>,
    stop_reason: Option<String>,
    system_message: Option<String>,
    decision: Option<Decision>,
    reason: Option<String>,
    hook_specific_output: Option<Specific>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Specific {
    hook_event_name: Option<String>,
    additional_context: Option<String>,
    permission_decision: Option<Decision>,
    permission_decision_reason: Option<String>,
    updated_input: Option<Map<String, Value>>,
    decision: Option<Behavior>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

/// A PermissionRequest hook's.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Behavior {
    behavior: Decision,
    message: Option<String>,
    interrupt: Option<bool>,
    updated_input: Option<Map<String, Value>>,
    updated_permissions: Option<Vec<Value>>,
}

/// The strictest last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Decision {
    #[serde(alias = "approve")]
    Allow,
    Ask,
    Defer,
    #[serde(alias = "block")]
    Deny,
}

impl Answer {
    /// For hooks that the daemon's end cut off. They are not run again.
    pub(crate) fn lost(started: &HooksStarted, fails_closed: bool) -> Self {
        let detail = "the daemon stopped while it ran, and it is not run again";
        let run = |hook: &clauded_proto::HookName| HookRun {
            event: started.event,
            hook: hook.clone(),
            outcome: HookOutcome::Cancelled,
            duration_ms: 0,
            detail: detail.into(),
            message: String::new(),
            stderr: String::new(),
        };
        let objection = (fails_closed || is_guard(started.event))
            .then(|| format!("The hook did not finish: {detail}."));
        Self { runs: started.hooks.iter().map(run).collect(), objection, ..Self::default() }
    }

    pub(super) fn objecting(reason: &str) -> Self {
        Self { objection: Some(said(Some(reason.to_owned()))), ..Self::default() }
    }

    /// `None` for output that is not JSON. The error says what is wrong with output that is.
    pub(super) fn from_json(event: HookEvent, output: &str) -> Result<Option<Self>, String> {
        let Some(json) = json_in(output)? else { return Ok(None) };
        // A hook that serves several programs says the same in each one's form.
        let objects = matches!(json["decision"].as_str(), Some("block" | "deny"))
            || json["hookSpecificOutput"]["permissionDecision"] == "deny";
        let is_lost =
            |name: &str| json.get(name).is_some() && json["hookSpecificOutput"].get(name).is_none();
        if let Some(name) = MISPLACED.iter().find(|name| !objects && is_lost(name)) {
            return Err(format!("`{name}` belongs inside `hookSpecificOutput`"));
        }
        let output = Output::deserialize(json)
            .map_err(|error| format!("its output does not fit: {error}"))?;
        let specific = output.hook_specific_output.unwrap_or_default();
        if let Some(named) = specific.hook_event_name.filter(|named| *named != event.to_string()) {
            return Err(format!("its output is for the event {named}, and not for {event}"));
        }
        let mut answer = Self {
            stop: (output.goes_on == Some(false)).then(|| said(output.stop_reason)),
            message: output.system_message.map(|text| said(Some(text))).unwrap_or_default(),
            context: Vec::from_iter(specific.additional_context),
            specific: specific.rest,
            ..Self::default()
        };
        let (mut input, mut decided) = (specific.updated_input, Vec::new());
        decided.extend(output.decision.map(|decision| (decision, output.reason)));
        decided.extend(
            specific.permission_decision.map(|it| (it, specific.permission_decision_reason)),
        );
        if let Some(behavior) = specific.decision {
            if (behavior.behavior, behavior.interrupt) == (Decision::Deny, Some(true)) {
                answer.stop = Some(said(behavior.message.clone()));
            }
            input = behavior.updated_input.or(input);
            let updates = behavior.updated_permissions.map(Value::from);
            answer.specific.extend(updates.map(|updates| ("updatedPermissions".into(), updates)));
            decided.push((behavior.behavior, behavior.message));
        }
        answer.specific.extend(input.map(|input| ("updatedInput".into(), input.into())));
        answer.specific.retain(|_, value| !value.is_null());
        if event == HookEvent::MessageDisplay {
            answer.context.clear();
        }
        answer.context.retain(|text| !text.trim().is_empty());
        match decided.into_iter().max_by_key(|(decision, _)| *decision) {
            Some((Decision::Deny, reason)) => answer.objection = Some(said(reason)),
            Some((decision, reason)) => {
                answer.defers = decision == Decision::Defer && event == HookEvent::PreToolUse;
                let verdict = if decision >= Decision::Ask { Verdict::Ask } else { Verdict::Allow };
                let reason = one_line(&reason.unwrap_or_default(), DETAIL_CHARS);
                answer.permission = Some((verdict, reason));
            }
            None => {}
        }
        Ok(Some(answer))
    }

    pub(super) fn from_text(event: HookEvent, text: &str) -> Self {
        let text = text.trim().to_owned();
        match prints_context(event) && !text.is_empty() {
            true => Self { context: vec![text], ..Self::default() },
            false => Self { text: shortened(&text, SAID_BYTES), ..Self::default() },
        }
    }

    /// What one hook did, for the user.
    pub(super) fn detail(&self) -> String {
        let verdict = self.permission.as_ref().map(|(verdict, reason)| {
            let verb = match verdict {
                _ if self.defers => "defers it",
                Verdict::Ask => "asks",
                _ => "allows it",
            };
            if reason.is_empty() { verb.to_owned() } else { format!("{verb}: {reason}") }
        });
        let has = |name: &str| self.specific.contains_key(name);
        let deeds = [
            (has("updatedInput"), "rewrote the input"),
            (has("updatedToolOutput") || has("updatedMCPToolOutput"), "replaced the result"),
            (has("displayContent"), "gave a text to show"),
            (!self.context.is_empty(), "added context"),
            (!self.variables.is_empty() || !self.secrets.is_empty(), "set variables"),
        ];
        let deeds = deeds.into_iter().filter(|(is_done, _)| *is_done).map(|(_, deed)| deed.into());
        let stop = self.stop.as_ref().map(|reason| format!("ends the turn: {reason}"));
        let stop = stop.filter(|_| self.stop != self.objection);
        let parts = self.objection.clone().into_iter().chain(stop).chain(verdict).chain(deeds);
        parts.collect::<Vec<String>>().join("; ")
    }

    pub(super) fn merge(&mut self, other: Self) {
        let join = |own: Option<String>, other| [own, other].into_iter().flatten().reduce(lines);
        self.objection = join(self.objection.take(), other.objection);
        self.wake = join(self.wake.take(), other.wake);
        self.stop = join(self.stop.take(), other.stop);
        if !matches!(self.permission, Some((Verdict::Ask, _))) {
            self.permission = other.permission.or(self.permission.take());
        }
        self.text = lines(std::mem::take(&mut self.text), other.text).trim().to_owned();
        self.defers |= other.defers;
        self.runs.extend(other.runs);
        self.context.extend(other.context);
        // An elicitation that one hook has turned down stays so.
        let refusal = self.specific.get("action").filter(|action| *action != "accept").cloned();
        self.specific.extend(other.specific);
        self.specific.extend(refusal.map(|action| ("action".to_owned(), action)));
        self.variables.extend(other.variables);
        self.secrets.extend(other.secrets);
        self.used_up.extend(other.used_up);
        self.spent.extend(other.spent);
    }
}

fn lines(first: String, second: String) -> String {
    format!("{first}\n{second}")
}

fn said(reason: Option<String>) -> String {
    let reason = reason.as_deref().map(str::trim).filter(|reason| !reason.is_empty());
    shortened(reason.unwrap_or(NO_REASON), SAID_BYTES)
}

/// Whether the output says something in a hook's form, unlike an error that some server sent.
pub(super) fn holds_answer(output: &str) -> bool {
    json_in(output).is_ok_and(|json| json.as_ref().is_some_and(is_answer))
}

fn is_answer(json: &Value) -> bool {
    FIELDS.iter().any(|field| json.get(field).is_some())
}

/// A greeting from a shell's profile may come before the object.
fn json_in(output: &str) -> Result<Option<Value>, String> {
    const STARTS: usize = 20;
    let output = output.trim_start_matches('\u{feff}').trim();
    if !output.ends_with('}') {
        return Ok(None);
    }
    let error = match serde_json::from_str::<Value>(output) {
        Ok(json) => return Ok(Some(json)),
        Err(error) => error,
    };
    let starts = output.rmatch_indices("\n{").take(STARTS);
    let mut ends = starts.filter_map(|(start, _)| serde_json::from_str(&output[start..]).ok());
    if let Some(json) = ends.find(is_answer) {
        return Ok(Some(json));
    }
    let is_data = |line: &str| serde_json::from_str(line).is_ok_and(|json| !is_answer(&json));
    match output.starts_with('{') && !output.lines().all(is_data) {
        true => Err(format!("its output is not valid JSON: {error}")),
        false => Ok(None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_is_found_after_noise_and_a_broken_one_is_never_taken_for_text() {
        let read = |output| match Answer::from_json(HookEvent::PreToolUse, output) {
            Ok(Some(answer)) => answer.detail(),
            Ok(None) => "text".into(),
            Err(_) => "error".into(),
        };
        assert_eq!(read("Welcome!\n{\n  \"decision\": \"block\", \"reason\": \"no\"\n}\n"), "no");
        assert_eq!(read("\u{feff}{\"decision\":\"approve\",\"reason\":null}\r\n"), "allows it");
        let both = r#"{"decision":"approve","hookSpecificOutput":{"permissionDecision":"deny"}}"#;
        assert_eq!(read(both), NO_REASON);
        for text in ["", "[1]", "{ half", "see\n{\"a\":1}", "{\"a\":1}\n{\"a\":2}"] {
            assert_eq!(read(text), "text", "{text}");
        }
        for broken in [
            "{decision: block}",
            r#"{"decision":"maybe"}"#,
            r#"{"continue":"no"}"#,
            r#"{"permissionDecision":"deny"}"#,
            r#"{"hookSpecificOutput":{"hookEventName":"Stop"}}"#,
            "{\"decision\":\"block\"}\n{\"a\":2}",
        ] {
            assert_eq!(read(broken), "error", "{broken}");
        }
    }
}

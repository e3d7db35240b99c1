//! A skill on its way into the conversation.
//!
//! Each of its shell commands is a call of the turn, as is the agent of a forked skill. So each is
//! decided, approved, stored and recovered like one of the model's, but its result goes into the
//! skill's text and not into the history.

use std::path::PathBuf;

use clauded_proto::{
    CallId, Effort, SkillSource, ToolDetail, ToolOutcome, ToolResult, TurnEnd, plain_text,
};
use clauded_settings::Piece;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::record::Ending;
use super::{PendingCall, State};
use crate::context::versions::digest;
use crate::hooks::AddedHooks;
use crate::notes::Note;
use crate::skills::wording;
use crate::tuning::asks_for_deepest;

/// Past this many, the files of the skills that were used longest ago ask again.
const READABLE_FOLDERS: usize = 50;
/// For these, status 1 is an answer and not a failure.
const COMPARING: &[&str] =
    &["[", "cmp", "diff", "egrep", "fgrep", "find", "git diff", "git grep", "grep", "rg", "test"];

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct SkillUse {
    /// That of the Skill call, if there was one. The ids of its own calls start with it.
    pub(crate) id: CallId,
    pub(crate) name: String,
    pub(crate) is_typed: bool,
    /// Where its relative paths start.
    pub(crate) directory: Option<PathBuf>,
    /// May be read from now on.
    pub(crate) resources: Option<PathBuf>,
    /// A command becomes text once it has run.
    pub(crate) pieces: Vec<Piece>,
    /// The `@` references that its author wrote.
    pub(crate) mentions: Vec<String>,
    pub(crate) rules: SkillRules,
    pub(crate) model: Option<String>,
    pub(crate) effort: Option<Effort>,
    pub(crate) fork: Option<Fork>,
    #[serde(default)]
    pub(crate) source: Option<SkillSource>,
    #[serde(default)]
    pub(crate) arguments: String,
    #[serde(default)]
    pub(crate) hooks: Option<AddedHooks>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct SkillRules {
    pub(crate) file: Option<PathBuf>,
    pub(crate) allowed: Vec<String>,
    pub(crate) denied: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Fork {
    pub(crate) agent: Option<String>,
    pub(crate) model: Option<String>,
    pub(crate) is_background: bool,
}

/// What skills have to do with a turn.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct TurnSkills {
    /// Those that are not in the conversation yet. Only the first has a call under way.
    pub(crate) loading: Vec<SkillUse>,
    /// Of those that were used.
    pub(crate) rules: Vec<SkillRules>,
    pub(crate) effort: Option<Effort>,
    /// Set if the prompt is a forked skill's text: all the files that it may mention.
    #[serde(default)]
    mentions: Option<Vec<String>>,
}

impl TurnSkills {
    /// For the agent that this call starts.
    pub(crate) fn passed_on(&self, call: Option<&CallId>) -> Self {
        let mut passed = Self { rules: self.rules.clone(), ..Self::default() };
        if let Some(skill) = self.loading.first().filter(|it| Some(&it.next_call_id()) == call) {
            passed.rules.retain(|rules| *rules != skill.own_rules());
            passed.rules.push(skill.rules.clone());
            (passed.effort, passed.mentions) = (skill.effort, Some(skill.mentions.clone()));
        }
        passed
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.loading.is_empty()
            && self.rules.is_empty()
            && self.effort.is_none()
            && self.mentions.is_none()
    }
}

impl SkillUse {
    /// Those for the turn that uses it. A forked skill restricts its agent, and not the call that
    /// starts that agent.
    fn own_rules(&self) -> SkillRules {
        let denied = if self.fork.is_some() { Vec::new() } else { self.rules.denied.clone() };
        SkillRules { denied, ..self.rules.clone() }
    }

    /// The first command that has not run, with its place.
    fn next_command(&self) -> Option<(usize, &str)> {
        self.pieces.iter().enumerate().find_map(|(place, piece)| match piece {
            Piece::Command(command) => Some((place, command.as_str())),
            Piece::Text(_) => None,
        })
    }

    pub(crate) fn next_call_id(&self) -> CallId {
        let place = self.next_command().map_or(self.pieces.len(), |(place, _)| place);
        format!("{}_{place}", self.id).into()
    }

    fn text(&self) -> String {
        self.pieces.iter().map(|(Piece::Text(text) | Piece::Command(text))| text.as_str()).collect()
    }

    /// `None` if only its text is left to tell.
    fn next_call(&self, is_headless: bool) -> Option<PendingCall> {
        let description = format!("The skill {}", self.name);
        let (tool, input) = match (self.next_command(), &self.fork) {
            (Some((_, command)), _) => {
                ("Bash", json!({ "command": command, "description": description }))
            }
            (None, Some(Fork { agent, model, is_background })) => {
                let input = json!({
                    "description": description,
                    "prompt": wording::task(self.directory.as_deref(), &self.text()),
                    "subagent_type": agent.as_deref().unwrap_or("general-purpose"),
                    "model": model,
                    "run_in_background": *is_background && !is_headless,
                });
                ("Agent", input)
            }
            (None, None) => return None,
        };
        Some(PendingCall::named(self.next_call_id(), tool, input))
    }
}

impl State {
    pub(super) fn begin_skill(&mut self, skill: SkillUse) {
        let Some(turn) = &mut self.turn else { return };
        skill.hooks.iter().cloned().for_each(|added| self.hooks.add(added));
        let (skills, rules) = (&mut turn.options.skills, skill.own_rules());
        if rules.allowed.len() + rules.denied.len() > 0 && !skills.rules.contains(&rules) {
            skills.rules.push(rules);
        }
        skills.effort = skill.effort.filter(|_| skill.fork.is_none()).or(skills.effort);
        if let Some(folder) = &skill.resources {
            let folders = &mut self.setup.skill_folders;
            folders.retain(|known| known != folder);
            folders.push(folder.clone());
            folders.drain(..folders.len().saturating_sub(READABLE_FOLDERS));
        }
        skills.loading.push(skill);
    }

    /// For those of the prompt that has just been delivered.
    pub(super) fn begin_typed_skills(&mut self, skills: Vec<SkillUse>) {
        let mentions = self.turn.as_mut().and_then(|turn| turn.options.skills.mentions.take());
        let prompt = self.conversation.unbriefed.prompts.last_mut();
        // An argument stays text, and mentions no file.
        if let Some(typed) = prompt.filter(|_| !skills.is_empty() || mentions.is_some()) {
            *typed = typed.replace('@', " ");
        }
        self.conversation.unbriefed.mentions.extend(mentions.into_iter().flatten());
        skills.into_iter().for_each(|skill| self.begin_skill(skill));
        self.advance_skills();
    }

    /// Once the turn has no calls, takes the skills as far as they can go without one.
    pub(super) fn advance_skills(&mut self) {
        while let Some(turn) = self.turn.as_mut().filter(|turn| turn.calls.is_empty())
            && let Some(skill) =
                turn.options.skills.loading.first().filter(|_| turn.ending.is_none())
        {
            if let Some(call) = skill.next_call(turn.options.headless) {
                return turn.calls.push(call);
            }
            let skill = turn.options.skills.loading.remove(0);
            let text = skill.text();
            turn.thinks_deepest |= asks_for_deepest(&text);
            turn.model = skill.model.unwrap_or_else(|| turn.model.clone());
            self.conversation.unbriefed.mentions.extend(skill.mentions);
            let key = format!("skill\0{}\0{}", skill.name, digest(&text));
            let is_held = self.conversation.known.contains(&key)
                || self.notes.iter().any(|note| note.key.as_ref() == Some(&key));
            let note =
                wording::body(&skill.name, skill.is_typed, skill.directory.as_deref(), &text);
            self.notes.push(match is_held {
                true => wording::repeated(&skill.name),
                false => Note { key: Some(key), ..note },
            });
        }
    }

    /// Returns whether it was the result of a skill's own call.
    pub(super) fn take_skills_result(&mut self, result: &ToolResult) -> bool {
        let Some(turn) = &mut self.turn else { return false };
        let loading = &mut turn.options.skills.loading;
        if result.outcome != ToolOutcome::Ok {
            loading.retain(|skill| skill.id != result.call_id);
        }
        let Some(skill) = loading.first_mut().filter(|it| it.next_call_id() == result.call_id)
        else {
            return false;
        };
        let output = plain_text(&result.content);
        let command = skill.next_command();
        let is_answer =
            matches!(result.detail, Some(ToolDetail::Command { exit_code: Some(1), .. }))
                && command.is_some_and(|(_, command)| only_compares(command));
        match (command, result.outcome == ToolOutcome::Ok || is_answer) {
            (Some((place, _)), true) => {
                let output = output.trim_end_matches("[The command ended with exit code 1.]");
                let output = output.trim_end_matches("[No output.]").trim_end();
                skill.pieces[place] = Piece::Text(output.to_owned());
            }
            (None, true) => {
                let skill = loading.remove(0);
                turn.options.skills.rules.retain(|rules| *rules != skill.own_rules());
                self.notes.push(wording::delegated(&skill.name, &output));
            }
            (command, false) => {
                let failure = wording::failure(&skill.name, command.map(|it| it.1), &output);
                self.notes.push(wording::failed(&failure));
                let skill = loading.remove(0);
                // Its restrictions hold for the rest of the turn, but what it allowed does not.
                let rules = turn.options.skills.rules.iter_mut();
                rules.filter(|it| **it == skill.own_rules()).for_each(|it| it.allowed.clear());
                // A prompt that only steered must not end the work that it came into.
                if skill.is_typed && turn.replies == 0 {
                    turn.ending.get_or_insert(Ending::failed(TurnEnd::CommandError, failure));
                }
            }
        }
        true
    }
}

fn only_compares(command: &str) -> bool {
    let last = command.rsplit([';', '\n']).next().unwrap_or_default();
    let runs = |pipeline: &str, names: &[&str]| {
        let words = format!("{} ", pipeline.rsplit(" | ").next().unwrap_or_default().trim());
        names.iter().any(|name| words.strip_prefix(name).is_some_and(|it| it.starts_with(' ')))
    };
    // The status may be that of any part.
    let mut parts = last.rsplit("&&");
    parts.next().is_some_and(|part| runs(part, COMPARING))
        && parts.all(|part| runs(part, COMPARING) || runs(part, &["cd", "echo"]))
}

//! What is stored of hooks: that they started, so that none runs twice, and what they answered.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use clauded_proto::{
    Answers, BlobId, CallId, ContentBlock, ContextKind, DeferredCall, EventBody, HookEvent,
    HooksCompleted, HooksStarted, PermissionMode, RequestCause, Verdict,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::record::{CallEffect, Record};
use super::skills::SkillUse;
use super::{Log, PendingCall, State};
use crate::hooks::{AddedHooks, Answer};
use crate::notes::Note;
use crate::permissions::Permissions;

/// Of those that wait for the next request. Past this, the oldest go.
const WAITING_NOTES: usize = 64;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum HookRecord {
    /// `effects` are those of a call whose result now waits, and that a crash must not lose.
    Started {
        running: Running,
        effects: Vec<CallEffect>,
    },
    Ended {
        completed: HooksCompleted,
        changes: Changes,
    },
    /// What an agent takes over from its parent.
    Inherited {
        added: Vec<AddedHooks>,
        variables: BTreeMap<String, Option<String>>,
        secret_names: BTreeSet<String>,
    },
    /// A restart lost the values of these variables from `CLAUDE_ENV_FILE`.
    SecretsLost(Vec<String>),
    /// A stamp for each watched file. One that does not exist has none.
    Seen(BTreeMap<PathBuf, Option<String>>),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Running {
    pub(crate) seq: u64,
    pub(crate) started: HooksStarted,
    pub(crate) waiter: Waiter,
    pub(crate) fails_closed: bool,
    /// The event's fields, where acting on the answer needs them.
    pub(crate) fields: Value,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Waiter {
    Nobody,
    /// Someone outside the actor.
    Caller,
    Call,
    Turn,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Changes {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) notes: Vec<Note>,
    /// With the reason. An objection is a denial.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) verdict: Option<(Verdict, String)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) input: Option<Value>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) defers: bool,
    /// For a plan.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) mode: Option<PermissionMode>,
    /// For a summary to dwell on.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) focus: String,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) variables: BTreeMap<String, Option<String>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) secret_names: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) watched: Option<Vec<PathBuf>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) used_up: Vec<BlobId>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SessionHooks {
    pub(crate) running: Vec<Running>,
    pub(crate) added: Vec<AddedHooks>,
    pub(crate) used_up: BTreeSet<BlobId>,
    /// Why SessionStart is to fire before the next request.
    pub(crate) start: Option<Opening>,
    /// From `CLAUDE_ENV_FILE`. `None` unsets.
    pub(crate) variables: BTreeMap<String, Option<String>>,
    pub(crate) secret_names: BTreeSet<String>,
    /// From `watchPaths`.
    pub(crate) watched: Vec<PathBuf>,
    pub(crate) seen: BTreeMap<PathBuf, Option<String>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Opening {
    Startup,
    Resume,
    Fork,
    Clear,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct TurnHooks {
    pub(crate) held: Option<HeldPrompt>,
    /// A held prompt never reached the model.
    pub(crate) has_withheld: bool,
    /// The events that have fired since the last reply.
    pub(crate) fired: Vec<HookEvent>,
    /// How often a hook has kept the turn from ending.
    pub(crate) prolongations: u32,
    /// What PreCompact hooks want the coming summary to dwell on, or why there is to be none.
    pub(crate) compaction: Option<Result<String, String>>,
}

/// One that the model gets only once hooks have let it pass.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct HeldPrompt {
    pub(crate) content: Vec<ContentBlock>,
    /// The command that it came from.
    pub(crate) typed: Option<String>,
    pub(crate) skills: Vec<SkillUse>,
    #[serde(default)]
    pub(crate) goal: Option<Box<clauded_proto::GoalTerms>>,
    pub(crate) starts_turn: bool,
    pub(crate) is_refused: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct CallHooks {
    /// The events that have fired for it.
    pub(crate) fired: Vec<HookEvent>,
    /// The latest, with its event and reason.
    pub(crate) verdict: Option<(HookEvent, Verdict, String)>,
    pub(crate) is_rewritten: bool,
    /// It waits until its turn has been paused and resumed.
    pub(crate) is_deferred: bool,
    /// To its questions.
    pub(crate) answers: Answers,
    /// The one in which its plan is carried out.
    pub(crate) mode: Option<PermissionMode>,
}

impl HookRecord {
    pub(super) fn view(self) -> EventBody {
        match self {
            Self::Started { running, .. } => EventBody::HooksStarted(running.started),
            Self::Ended { completed, .. } => EventBody::HooksCompleted(completed),
            Self::SecretsLost(names) => EventBody::Notice {
                text: format!(
                    "The daemon restarted, and secret variables are never stored, so commands run \
                     without {} until a hook sets them again.",
                    names.join(", ")
                ),
            },
            Self::Inherited { .. } | Self::Seen(_) => EventBody::HooksUpdated,
        }
    }

    pub(super) fn effects(&self) -> &[CallEffect] {
        if let Self::Started { effects, .. } = self { effects } else { &[] }
    }
}

impl SessionHooks {
    /// They replace earlier ones from the same source, and stay until `/clear`.
    pub(crate) fn add(&mut self, added: AddedHooks) {
        self.added.retain(|known| known.source != added.source);
        self.added.push(added);
    }

    pub(crate) fn problems(&self, permissions: &Permissions) -> Vec<String> {
        self.added.iter().flat_map(|added| added.set(permissions).problems.clone()).collect()
    }

    pub(crate) fn hold_turn(&self) -> bool {
        self.running.iter().any(|running| running.waiter == Waiter::Turn)
    }

    pub(crate) fn hold_call(&self, id: &CallId) -> bool {
        self.running.iter().any(|running| running.call() == Some(id))
    }
}

impl Running {
    /// The one that waits.
    pub(crate) fn call(&self) -> Option<&CallId> {
        self.started.call_id.as_ref().filter(|_| self.waiter == Waiter::Call)
    }

    pub(crate) fn is_in_turn(&self) -> bool {
        matches!(self.waiter, Waiter::Call | Waiter::Turn)
    }
}

impl State {
    /// What the other records mean for hooks.
    pub(super) fn follow_for_hooks(&mut self, record: &Record) {
        if let Record::Created { setup, .. } | Record::SetupChanged(setup) = record {
            self.hooks.added.retain(|added| !added.is_of_client);
            self.hooks.added.extend(setup.client.as_deref().map(AddedHooks::of_client));
        }
        match record {
            Record::Created { setup, .. } => {
                self.hooks.start = Some(Opening::Startup);
                self.hooks.added.extend(AddedHooks::of_role(setup));
            }
            Record::SetupChanged(setup) if setup.role.hooks != self.setup.role.hooks => {
                self.hooks.added.retain(|added| !added.is_of_role);
                self.hooks.added.extend(AddedHooks::of_role(setup));
            }
            Record::Closed if self.hooks.start != Some(Opening::Startup) => {
                self.hooks.start = Some(Opening::Resume);
                self.hooks.secret_names.clear();
            }
            Record::Forked { .. } => {
                self.hooks.start = Some(Opening::Fork);
                self.hooks.secret_names.clear();
            }
            Record::Cleared { .. } => {
                self.hooks.start = Some(Opening::Clear);
                self.hooks.added.retain(|added| added.is_of_role || added.is_of_client);
            }
            Record::Replied { .. } => {
                self.hooks.start = None;
                self.in_turn(|turn| (turn.hooks.fired, turn.hooks.compaction) = (Vec::new(), None));
            }
            Record::Compacted { .. } | Record::CompactionFailed { .. } => {
                self.in_turn(|turn| turn.hooks.compaction = None);
            }
            _ => {}
        }
    }

    pub(super) fn apply_hooks(&mut self, record: HookRecord) {
        match record {
            HookRecord::Started { running, effects } => {
                self.take_effects(effects);
                let event = running.started.event;
                self.hooks.start.take_if(|_| {
                    matches!(event, HookEvent::SessionStart | HookEvent::SubagentStart)
                });
                match self.hooked_call(running.started.call_id.as_ref()) {
                    Some(call) => call.hooks.fired.push(event),
                    None if matches!(running.waiter, Waiter::Caller) => {}
                    None => self.in_turn(|turn| turn.hooks.fired.push(event)),
                }
                self.hooks.running.push(running);
            }
            HookRecord::Ended { completed, changes } => {
                let ended = self.hooks.running.extract_if(.., |it| it.seq == completed.started_seq);
                if let Some(running) = ended.last() {
                    self.take_changes(&running, changes);
                }
            }
            HookRecord::SecretsLost(names) => {
                self.hooks.secret_names.clear();
                self.notes.push(crate::notes::variables_lost(&names));
            }
            HookRecord::Inherited { added, variables, secret_names } => {
                added.into_iter().for_each(|added| self.hooks.add(added));
                (self.hooks.variables, self.hooks.secret_names) = (variables, secret_names);
            }
            HookRecord::Seen(seen) => self.hooks.seen = seen,
        }
    }

    fn take_changes(&mut self, running: &Running, changes: Changes) {
        let Changes {
            notes,
            verdict,
            input,
            defers,
            mode,
            focus,
            variables,
            secret_names,
            watched,
            used_up,
        } = changes;
        self.notes.extend(notes);
        let is_ours = |note: &Note| note.kind == ContextKind::Hook;
        let surplus =
            self.notes.iter().filter(|it| is_ours(it)).count().saturating_sub(WAITING_NOTES);
        self.notes.extract_if(.., |note| is_ours(note)).take(surplus).for_each(drop);
        self.hooks.secret_names.retain(|name| !variables.contains_key(name));
        self.hooks.variables.retain(|name, _| !secret_names.contains(name));
        self.hooks.variables.extend(variables);
        self.hooks.secret_names.extend(secret_names);
        self.hooks.used_up.extend(used_up);
        if let Some(watched) = watched {
            self.hooks.watched = watched;
        }

        let event = running.started.event;
        if let Some(call) = self.hooked_call(running.call()) {
            call.hooks.is_deferred = defers;
            if let Some(mut input) = input {
                let answers = input.as_object_mut().filter(|_| call.name == "AskUserQuestion");
                let answers = answers.and_then(|fields| fields.shift_remove("answers"));
                call.hooks.answers =
                    answers.and_then(|it| Answers::deserialize(it).ok()).unwrap_or_default();
                // What the judge saw is not what would run.
                (call.input, call.hooks.is_rewritten, call.judgement) = (input, true, None);
            }
            let verdict = verdict.map(|(verdict, reason)| (event, verdict, reason));
            let is_approved =
                matches!(verdict, Some((HookEvent::PermissionRequest, Verdict::Allow, _)));
            let plan =
                call.input["plan"].as_str().filter(|_| is_approved && call.name == "ExitPlanMode");
            let plan = plan.map(str::to_owned);
            (call.hooks.verdict, call.hooks.mode) = (verdict.or(call.hooks.verdict.take()), mode);
            self.conversation.lasting.plan = plan.or(self.conversation.lasting.plan.take());
        } else if event == HookEvent::PreModelSwitch {
            // A turn that began meanwhile has taken the new model.
            let is_refused = verdict.is_some_and(|(verdict, _)| verdict != Verdict::Allow);
            let (from, to) = (running.fields["from_model"].as_str(), &running.fields["to_model"]);
            if let Some((turn, from)) = self.turn.as_mut().zip(from).filter(|_| is_refused)
                && *to == turn.model
            {
                turn.model = from.to_owned();
            }
        } else if running.waiter == Waiter::Turn {
            let objection = verdict.filter(|(verdict, _)| *verdict == Verdict::Deny);
            self.take_turns_answer(event, objection.map(|(_, reason)| reason), focus);
        }
    }

    fn take_turns_answer(&mut self, event: HookEvent, objection: Option<String>, focus: String) {
        let Some(turn) = &mut self.turn else { return };
        match event {
            HookEvent::UserPromptSubmit => {
                let Some(held) = turn.hooks.held.take() else { return };
                turn.hooks.has_withheld =
                    objection.is_some() || held.is_refused || turn.ending.is_some();
                if !turn.hooks.has_withheld {
                    if !held.starts_turn {
                        turn.owed = Some(RequestCause::Steering);
                    }
                    turn.pursuit.wanted = held.goal;
                    self.tell_prompt(held.content, held.starts_turn);
                    self.begin_typed_skills(held.skills);
                }
            }
            HookEvent::Stop | HookEvent::SubagentStop | HookEvent::TeammateIdle
                if objection.is_some() =>
            {
                turn.hooks.prolongations += 1;
                turn.owed = Some(RequestCause::StopHook);
            }
            HookEvent::UserPromptExpansion => {
                turn.hooks.held.iter_mut().for_each(|held| held.is_refused |= objection.is_some());
            }
            HookEvent::PreCompact => turn.hooks.compaction = Some(objection.map_or(Ok(focus), Err)),
            _ => {}
        }
    }

    fn hooked_call(&mut self, id: Option<&CallId>) -> Option<&mut PendingCall> {
        self.turn.as_mut()?.calls.iter_mut().find(|call| Some(&call.id) == id)
    }
}

impl Log {
    pub(crate) fn end_hooks(&mut self, running: &Running, answer: &Answer, changes: Changes) {
        let turn = self.state.turn.as_ref().filter(|_| running.waiter == Waiter::Turn);
        let is_refused = |turn: &super::turn::Turn| {
            turn.hooks.held.as_ref().is_some_and(|held| held.is_refused || turn.ending.is_some())
                || matches!(changes.verdict, Some((Verdict::Deny, _)))
        };
        let call = running.call().filter(|_| changes.defers);
        let deferred = call.and_then(|id| self.state.turn.as_ref()?.call(id)).map(|call| {
            let (id, name, input) = (call.id.clone(), call.name.clone(), call.input.clone());
            Box::new(DeferredCall { id, name, input })
        });
        let is_shown = running.started.event == HookEvent::MessageDisplay && running.is_in_turn();
        let display = answer.specific.get("displayContent").filter(|_| is_shown);
        let completed = HooksCompleted {
            display: display.and_then(|text| text.as_str()).map(str::to_owned),
            deferred,
            withholds_prompt: running.started.event == HookEvent::UserPromptSubmit
                && turn.is_some_and(is_refused),
            started_seq: running.seq,
            call_id: running.started.call_id.clone(),
            runs: answer.runs.clone(),
        };
        self.append(Record::Hooks(Box::new(HookRecord::Ended { completed, changes })));
    }

    /// For a copy of the log, in which nothing runs. A prompt that was held stays out.
    pub(super) fn drop_hooks(&mut self) {
        for running in self.state.hooks.running.clone() {
            let mut answer = Answer::lost(&running.started, false);
            answer.runs.iter_mut().for_each(|run| run.detail = "it ran for another branch".into());
            let verdict = Some((Verdict::Deny, String::new()));
            let verdict = verdict.filter(|_| running.started.event == HookEvent::UserPromptSubmit);
            self.end_hooks(&running, &answer, Changes { verdict, ..Changes::default() });
        }
    }
}

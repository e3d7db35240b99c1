//! The records and the state that tie a session to its agents, its parent and its root.

use std::collections::{BTreeMap, BTreeSet};

use clauded_proto::{
    AgentMessage, ApprovalId, ApprovalOutcome, ApprovalRequest, CallId, ContentBlock, Denial,
    EventBody, PermissionMode, PromptId, Purpose, RequestCause, SessionId, Spend, Task, TaskId,
    TaskStatus, TimeMs, TurnEnd,
};
use serde::{Deserialize, Serialize};

use super::progress::Progress;
use super::record::{Ending, Record, TurnOptions};
use super::state::State;
use super::turn::{Stage, Turn};
use crate::agents::letter::Letter;
use crate::agents::wording;
use crate::notes::Note;

const REPORTED_DENIALS: usize = 100;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum AgentRecord {
    /// The conversation begins as that of another session was. Loading reads it from there.
    Inherited {
        source: SessionId,
        seq: u64,
    },
    /// `waiter` is the call that gets the report.
    Started {
        task: Task,
        is_teammate: bool,
        is_asked: bool,
        waiter: Option<CallId>,
    },
    Stopping {
        agent: SessionId,
        task_id: TaskId,
        waiter: Option<CallId>,
        is_quiet: bool,
    },
    /// The call that waited for its report goes on without it.
    Released(SessionId),
    Relayed {
        agent: SessionId,
        message: AgentMessage,
    },
    Reported(Box<Reported>),
    Team(Option<String>),

    /// `work` has the parent's number for it, and the options to do it under.
    Received {
        message: AgentMessage,
        note: Note,
        work: Option<(u64, Box<TurnOptions>)>,
    },
    Notified(Note),
    /// A turn starts for the notes that wait.
    Woken {
        prompt_id: PromptId,
    },
    Dismissed,
    Handed {
        status: TaskStatus,
        closes: bool,
    },

    // A root's account of its agents.
    Asked {
        approval_id: ApprovalId,
        request: Box<ApprovalRequest>,
    },
    Answered(ApprovalOutcome),
    Spent(Spend),
    Paused {
        agent: SessionId,
        text: String,
        pauses_root: bool,
    },
    Unpaused(SessionId),
    Resumed,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Reported {
    pub(crate) agent: SessionId,
    pub(crate) task_id: TaskId,
    pub(crate) status: TaskStatus,
    pub(crate) summary: String,
    /// Whether it has got to the end of all that it was asked.
    pub(crate) is_caught_up: bool,
    pub(crate) closes: bool,
    /// For a report that no call waits for.
    pub(crate) note: Option<Note>,
    pub(crate) wakes: bool,
    pub(crate) denials: Vec<Denial>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Family {
    /// Those that have not closed.
    pub(crate) agents: BTreeMap<SessionId, Child>,
    /// The name and purpose of the one that it leads.
    pub(crate) team: Option<String>,
    /// A note waits that the model must act on.
    pub(crate) is_woken: bool,
    /// For a turn that no prompt starts.
    pub(crate) next_options: TurnOptions,
    turn_began_at_seq: u64,

    // For a root.
    pub(crate) prompted_at_ms: TimeMs,
    pub(crate) mode_changes: u32,
    pub(crate) agents_usd: f64,
    pub(crate) paused: BTreeSet<SessionId>,
    pub(crate) is_paused_for_agents: bool,

    // For an agent.
    /// The number of the last work that it got.
    pub(crate) work: u64,
    /// What it has done that its parent has not heard of. `None` if it owes no report.
    pub(crate) progress: Option<Progress>,
    pub(crate) is_dismissed: bool,
    /// It has told its parent that it closes.
    pub(crate) has_left: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Child {
    pub(crate) task_id: TaskId,
    pub(crate) is_teammate: bool,
    pub(crate) waiter: Option<CallId>,
    /// The `seq` of the latest work that it has not reported on.
    pub(crate) asked_at: Option<u64>,
    pub(crate) is_stopping: bool,
    /// Its report wakes nobody.
    pub(crate) is_quiet: bool,
    /// The turn that it worked for has ended, so it must stop.
    pub(crate) is_abandoned: bool,
}

impl AgentRecord {
    pub(super) fn into_body(self) -> EventBody {
        let notice = |text: &str| EventBody::Notice { text: text.to_owned() };
        match self {
            Self::Inherited { .. } => notice("This fork starts with its parent's conversation."),
            Self::Started { task, .. } => EventBody::TaskStarted(task),
            Self::Stopping { task_id, .. } => EventBody::TaskStopping { task_id },
            Self::Relayed { message, .. } | Self::Received { message, .. } => {
                EventBody::AgentMessage(message)
            }
            Self::Reported(reported) => {
                let Reported { task_id, status, summary, closes, is_caught_up, .. } = *reported;
                match closes && is_caught_up {
                    true => EventBody::TaskCompleted { task_id, status, summary },
                    false => EventBody::TaskReported { task_id, status, summary },
                }
            }
            Self::Team(Some(team)) => notice(&format!("This session leads the team {team}.")),
            Self::Team(None) => notice("The team has ended."),
            // Clients see the note when the model does.
            Self::Notified(_) | Self::Released(_) | Self::Unpaused(_) | Self::Resumed => {
                EventBody::SessionUpdated(Default::default())
            }
            Self::Woken { prompt_id } => EventBody::TurnStarted { prompt_id },
            Self::Dismissed => notice("This agent was told to stop."),
            Self::Handed { status, .. } => EventBody::AgentReported { status },
            Self::Asked { approval_id, request } => {
                EventBody::ApprovalRequested { approval_id, request: *request }
            }
            Self::Answered(outcome) => EventBody::ApprovalResolved(outcome),
            Self::Spent(spend) => {
                let (purpose, period, served_by) = (Purpose::Agent, None, None);
                EventBody::SideCompleted(Spend { purpose, period, served_by, ..spend })
            }
            Self::Paused { text, .. } => EventBody::Notice { text },
        }
    }
}

impl TurnOptions {
    /// What holds for the work that this turn hands on.
    pub(crate) fn passed_on(&self) -> Self {
        let skills = self.skills.passed_on(None);
        let (command, trigger, run) = (None, None, None);
        Self { command, trigger, run, max_turns: None, is_delegated: true, skills, ..self.clone() }
    }

    /// A turn that nobody asked for keeps the last prompt's limits, and none of its permissions.
    fn restrictions(&self, sessions_mode: PermissionMode) -> Self {
        let is_limit = |mode: &PermissionMode| {
            *mode == PermissionMode::Plan || mode.is_narrower_than(sessions_mode)
        };
        Self {
            max_turns: self.max_turns,
            max_budget_usd: self.max_budget_usd,
            trigger: self.trigger.clone(),
            permission_mode: self.permission_mode.filter(is_limit),
            disallowed_tools: self.disallowed_tools.clone(),
            sandbox: self.sandbox,
            ..Self::default()
        }
    }
}

impl State {
    /// An agent's turn, or one with nobody there, lasts until the agents that it asked have reported.
    pub(crate) fn awaits(&self, child: &Child) -> bool {
        let Some(turn) = &self.turn else { return false };
        (self.setup.member.is_some() || turn.options.headless)
            && child.asked_at.is_some_and(|seq| seq > self.family.turn_began_at_seq)
    }

    pub(crate) fn is_woken(&self) -> bool {
        self.family.is_woken && !self.notes.is_empty()
    }

    pub(crate) fn is_command_next(&self) -> bool {
        self.queue.first().is_some_and(|prompt| prompt.options.command.is_some())
    }

    /// What an agent's root or parent must hear of a record that is about to be applied.
    pub(super) fn echo(&self, record: &Record) -> Option<(&SessionId, Letter)> {
        let member = self.setup.member.as_deref()?;
        let agent = || member.reference(&self.session.session_id);
        let to_root = match record {
            Record::TurnStarted { .. } if self.is_command_next() => return None,
            Record::TurnStarted { .. } | Record::Agent(AgentRecord::Woken { .. }) => {
                let working = Letter::Working { agent: agent(), is_teammate: member.is_teammate() };
                return self.family.has_left.then_some((&member.agent.parent_id, working));
            }
            Record::Asked { approval_id, request, .. } => {
                Letter::Asked { approval_id: approval_id.clone(), request: request.clone().into() }
            }
            Record::Answered(outcome) => Letter::Answered(outcome.clone()),
            Record::UserTold { text, .. } => {
                Letter::ForUser { from: member.agent.name.clone(), text: text.clone() }
            }
            Record::TurnPaused(pause) if pause.cause == clauded_proto::PauseCause::RunBudget => {
                return Some((&member.agent.parent_id, Letter::Held(agent())));
            }
            Record::TurnPaused(pause) => Letter::Paused { agent: agent(), pause: pause.clone() },
            Record::TurnResumed | Record::TurnStopping(_) if self.pause().is_some() => {
                Letter::Unpaused(self.session.session_id.clone())
            }
            _ => Letter::Spent(record.spend()?),
        };
        Some((&member.agent.root_id, to_root))
    }

    /// Gives a fork its parent's conversation, in which each open call gets the same stand-in.
    pub(super) fn inherit(&mut self, source: Self) {
        self.conversation = source.conversation;
        self.conversation.last_compaction = None;
        for call in source.turn.into_iter().flat_map(|turn| turn.calls) {
            let content = vec![ContentBlock::text(wording::FORK_RESULT)];
            self.conversation.history_mut().push_result(call.id, false, content);
        }
        (self.stored_results, self.named_windows) = (source.stored_results, source.named_windows);
        self.instruction_problems = source.instruction_problems;
        if self.session.cwd == source.session.cwd {
            self.shell_cwd = source.shell_cwd;
        }
    }

    /// Sees every other record first.
    pub(super) fn follow_family(&mut self, record: &Record, time_ms: TimeMs) {
        match record {
            Record::Queued(prompt) if prompt.options.is_delegated => self.owe_report(),
            Record::Queued(_) => self.family.prompted_at_ms = time_ms,
            Record::Updated(changes) if let Some(mode) = changes.permission_mode => {
                self.family.mode_changes += 1;
                let has_client = self.setup.client.is_some();
                if self.setup.member.is_none() {
                    let kept = &mut self.family.next_options.permission_mode;
                    kept.take_if(|kept| has_client || !kept.is_narrower_than(mode));
                }
            }
            Record::SetupChanged(setup) => {
                if setup.member.is_none() && setup.client != self.setup.client {
                    let mode = self.session.permission_mode;
                    self.family.next_options = self.family.next_options.restrictions(mode);
                }
                let changes =
                    |setup: &super::record::Setup| Some(setup.member.as_ref()?.mode_changes);
                if changes(setup) != changes(&self.setup) {
                    self.family.next_options.permission_mode = None;
                    self.in_turn(|turn| turn.options.permission_mode = None);
                }
            }
            Record::TurnResumed | Record::TurnTakenOver(_) | Record::TurnStopping(_) => {
                self.family.is_paused_for_agents = false
            }
            Record::Forked { .. } => self.family = Family::default(),
            Record::TurnStarted { .. } if !self.is_command_next() => self.begin_turn(),
            Record::Closed => self.family.is_woken = false,
            Record::TurnCompleted(outcome) if outcome.started => {
                self.end_turn(Ending { reason: outcome.reason, error: outcome.error.clone() })
            }
            _ => {}
        }
        if let Some(progress) = &mut self.family.progress {
            progress.take(record);
        }
    }

    /// For after a note has left the ones that wait.
    pub(super) fn note_told(&mut self) {
        if self.notes.is_empty() && std::mem::take(&mut self.family.is_woken) {
            self.in_turn(|turn| turn.owed = turn.owed.or(Some(RequestCause::Notification)));
        }
    }

    pub(super) fn apply_agent_record(&mut self, record: AgentRecord) {
        let seq = self.session.last_seq + 1;
        match record {
            AgentRecord::Inherited { .. }
            | AgentRecord::Asked { .. }
            | AgentRecord::Answered(_) => {}
            AgentRecord::Started { task, is_teammate, is_asked, waiter } => {
                self.delegate(waiter.as_ref(), true);
                let child = Child {
                    task_id: task.task_id,
                    is_teammate,
                    waiter,
                    asked_at: is_asked.then_some(seq),
                    is_stopping: false,
                    is_quiet: false,
                    is_abandoned: false,
                };
                self.family.agents.extend(task.agent_id.map(|id| (id, child)));
            }
            AgentRecord::Stopping { agent, waiter, is_quiet, .. } => {
                self.delegate(waiter.as_ref(), true);
                if let Some(child) = self.family.agents.get_mut(&agent) {
                    (child.is_stopping, child.is_quiet) = (true, is_quiet);
                    child.waiter = child.waiter.take().or(waiter);
                }
            }
            AgentRecord::Released(agent) => {
                let waiter = self.family.agents.get_mut(&agent).and_then(|it| it.waiter.take());
                self.delegate(waiter.as_ref(), false);
            }
            AgentRecord::Relayed { agent, .. } => {
                if let Some(child) = self.family.agents.get_mut(&agent) {
                    (child.asked_at, child.is_quiet, child.is_abandoned) =
                        (Some(seq), false, false);
                }
            }
            AgentRecord::Reported(reported) => self.take_report(*reported),
            AgentRecord::Team(team) => self.family.team = team,
            AgentRecord::Received { note, work, .. } => {
                if let Some((number, options)) = work {
                    (self.family.work, self.family.next_options) = (number, *options);
                    self.owe_report();
                }
                self.wake(note);
            }
            // Only its parent or the user sets an agent that has closed to work again.
            AgentRecord::Notified(note) if self.family.has_left => self.notes.push(note),
            AgentRecord::Notified(note) => self.wake(note),
            AgentRecord::Woken { .. } => {
                self.begin_turn();
                let mut turn = self.new_turn(self.family.next_options.clone());
                turn.owed = Some(RequestCause::Notification);
                turn.options.run.clone_from(&self.setup.run);
                self.turn = Some(turn);
            }
            AgentRecord::Dismissed => {
                self.family.is_dismissed = true;
                self.owe_report();
            }
            AgentRecord::Handed { closes, .. } => {
                let family = &mut self.family;
                (family.progress, family.is_dismissed, family.is_woken) = (None, false, false);
                family.has_left = closes;
            }
            AgentRecord::Spent(Spend { usage, .. }) => {
                self.family.agents_usd += usage.cost_usd.unwrap_or(0.0);
                match &mut self.turn {
                    Some(turn) => turn.usage += usage,
                    None => self.family.next_options.spent_usd += usage.cost_usd.unwrap_or(0.0),
                }
            }
            AgentRecord::Paused { agent, pauses_root, .. } => {
                self.family.paused.insert(agent);
                self.family.is_paused_for_agents |= pauses_root;
            }
            AgentRecord::Unpaused(agent) => drop(self.family.paused.remove(&agent)),
            AgentRecord::Resumed => self.family.paused.clear(),
        }
    }

    pub(super) fn new_turn(&self, mut options: TurnOptions) -> Turn {
        options.max_turns = options.max_turns.or(self.setup.role.max_turns);
        Turn::new(options, self.session.model.clone())
    }

    fn begin_turn(&mut self) {
        (self.family.turn_began_at_seq, self.family.has_left) = (self.session.last_seq, false);
        self.owe_report();
    }

    fn end_turn(&mut self, ending: Ending) {
        let Some(turn) = self.turn.as_ref().filter(|turn| turn.options.command.is_none()) else {
            return;
        };
        let options = &turn.options;
        self.family.next_options = if options.is_delegated {
            options.passed_on()
        } else if options.headless && self.setup.client.is_some() {
            // A program's mode and rules hold for its whole run.
            let (mcp_prompt, trace) = (None, None);
            TurnOptions { skills: Default::default(), mcp_prompt, trace, ..options.clone() }
        } else {
            options.restrictions(self.session.permission_mode)
        };
        self.family.next_options.spent_usd = options.spent_usd + turn.usage.cost_usd.unwrap_or(0.0);
        let awaited = self.family.agents.iter().filter(|(_, child)| self.awaits(child));
        for id in awaited.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.family.agents.entry(id).and_modify(|child| child.is_abandoned = true);
        }
        // What a stopped turn did not get to waits for the next, and does not start one.
        self.family.is_woken &= ending.reason == TurnEnd::Completed;
        if let Some(progress) = &mut self.family.progress {
            progress.denials.extend(turn.denials.iter().take(REPORTED_DENIALS).cloned());
            progress.ending = Some(ending);
        }
    }

    fn owe_report(&mut self) {
        if self.setup.member.is_some() {
            self.family.progress.get_or_insert_with(Progress::new);
        }
    }

    fn wake(&mut self, note: Note) {
        self.notes.push(note);
        self.family.is_woken = true;
    }

    fn take_report(&mut self, reported: Reported) {
        let Reported { agent, is_caught_up, closes, note, wakes, denials, .. } = reported;
        let Some(mut child) = self.family.agents.remove(&agent) else { return };
        self.delegate(child.waiter.take().as_ref(), false);
        self.in_turn(|turn| turn.denials.extend(denials));
        self.family.is_woken |= wakes && note.is_some();
        self.notes.extend(note);
        if !(closes && is_caught_up) {
            child.asked_at.take_if(|_| is_caught_up);
            child.is_stopping &= !closes;
            self.family.agents.insert(agent, child);
        }
    }

    fn delegate(&mut self, call: Option<&CallId>, is_delegated: bool) {
        let mut calls = self.turn.iter_mut().flat_map(|turn| &mut turn.calls);
        if let Some(call) = calls.find(|pending| Some(&pending.id) == call) {
            (call.stage, call.is_delegated) = (Stage::Started { read_only: false }, is_delegated);
        }
    }
}

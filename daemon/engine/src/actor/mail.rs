//! Acting on the letters that other sessions have left for this one.

use clauded_proto::{
    AgentMessage, AgentRef, MessageKind, Pause, PauseCause, SessionChanges, SessionId,
    SessionStatus, Spend, TaskStatus, ToolDetail,
};
use clauded_store::LETTERS_AT_ONCE;
use clauded_tools::ToolOutput;

use super::Actor;
use crate::EngineError;
use crate::agents::letter::{Envelope, Letter, Report, Work};
use crate::agents::wording;
use crate::log::family::{AgentRecord, Reported};
use crate::log::record::{Record, TurnOptions};

impl Actor {
    /// The letters leave the store in the commit that holds what came of them.
    pub(super) async fn read_mail(&mut self) -> Result<(), EngineError> {
        let letters = self.engine.store.letters(self.log.id()).await?;
        self.has_mail = letters.len() == LETTERS_AT_ONCE;
        // A crowd of agents must not cost the root an event for each of their requests.
        let mut spent: Vec<Spend> = Vec::new();
        for (number, payload) in letters {
            self.log.take_letters(number);
            match serde_json::from_str(&payload) {
                Ok(Letter::Spent(more)) => match spent.iter_mut().find(|s| s.model == more.model) {
                    Some(spend) => spend.add(&more),
                    None => spent.push(more),
                },
                Ok(letter) => self.take_letter(letter).await,
                Err(error) => tracing::error!("a letter can't be read, and is dropped: {error}"),
            }
        }
        spent.into_iter().for_each(|spend| self.append_agents(AgentRecord::Spent(spend)));
        Ok(())
    }

    pub(super) fn tell_paused_agents(&mut self, letter: &Letter) {
        let paused = self.log.state().family.paused.clone();
        paused.iter().for_each(|agent| self.log.post(agent, letter));
        if !paused.is_empty() && matches!(letter, Letter::Resume) {
            self.append_agents(AgentRecord::Resumed);
        }
    }

    pub(super) fn append_agents(&mut self, record: AgentRecord) {
        self.log.append(Record::Agent(record));
    }

    async fn take_letter(&mut self, letter: Letter) {
        match letter {
            Letter::Message(envelope) if envelope.recipient == *self.log.id() => {
                if envelope.message.kind == MessageKind::ShutdownAccepted {
                    self.stop_agent(&envelope.sender, None, true);
                }
                self.receive(envelope.message, None);
            }
            Letter::Message(envelope) => self.relay(*envelope),
            Letter::Work(work) => {
                let Work { number, message, options } = *work;
                self.receive(message, Some((number, Box::new(options))));
            }
            Letter::Stop => self.dismiss(),
            Letter::Resume => {
                if self.log.state().pause().is_some() {
                    self.log.append(Record::TurnResumed);
                }
            }
            Letter::Retry => self.resume_if_mended(),
            Letter::Working { agent, is_teammate } => {
                self.reopen(&agent.session_id, &agent.name, is_teammate, "at the user's word")
            }
            Letter::Report(report) => self.take_report(*report).await,
            Letter::Held(step) => self.take_held_step(step),
            Letter::Asked { approval_id, request } => {
                self.append_agents(AgentRecord::Asked { approval_id, request })
            }
            Letter::Answered(outcome) => self.append_agents(AgentRecord::Answered(outcome)),
            Letter::Spent(spend) => self.append_agents(AgentRecord::Spent(spend)),
            Letter::ForUser { from, text } => {
                self.log.append(Record::UserTold { from: Some(from), text });
            }
            Letter::Paused { agent, pause } => self.take_pause(agent, pause),
            Letter::Unpaused(agent) => self.take_end_of_pause(agent),
            Letter::Allow(rules) => self.allow_for_session(rules),
        }
    }

    /// An agent hands them to its root, and has them at once itself.
    pub(super) fn allow_for_session(&mut self, mut rules: Vec<String>) {
        let session = &self.log.state().session;
        rules.retain(|rule| !session.allowed_tools.contains(rule));
        let allowed_tools = Some([&session.allowed_tools[..], &rules].concat());
        if let Some(root) = session.agent.as_ref().map(|agent| agent.root_id.clone()) {
            self.log.post(&root, &Letter::Allow(rules));
        }
        self.log.append(Record::Updated(SessionChanges { allowed_tools, ..Default::default() }));
    }

    fn receive(&mut self, message: AgentMessage, work: Option<(u64, Box<TurnOptions>)>) {
        if message.kind == MessageKind::PlanApproved && self.log.state().setup.role.must_plan {
            let mut setup = self.log.state().setup.clone();
            setup.role.must_plan = false;
            self.change_setup(setup);
        }
        let note = wording::message(&message);
        self.append_agents(AgentRecord::Received { message, note, work });
    }

    /// Work for an agent goes through its parent, which so knows when all of them are done.
    fn relay(&mut self, Envelope { recipient, is_for_teammate, message, .. }: Envelope) {
        let state = self.log.state();
        if self.closing.is_some() || state.family.is_dismissed {
            return;
        }
        self.reopen(
            &recipient,
            &message.to,
            is_for_teammate,
            &format!("a message from {}", message.from),
        );
        let options = self.options_passed_on();
        let relayed = AgentRecord::Relayed { agent: recipient.clone(), message: message.clone() };
        let number = self.log.append(Record::Agent(relayed));
        self.log.post(&recipient, &Letter::Work(Box::new(Work { number, message, options })));
    }

    fn reopen(&mut self, agent: &SessionId, name: &str, is_teammate: bool, description: &str) {
        let state = self.log.state();
        if !state.family.agents.contains_key(agent) {
            // Another may have got its name while it was closed.
            let is_taken = state.session.tasks.iter().any(|task| task.task_id.as_str() == name);
            let name = if is_taken { agent.as_str() } else { name };
            let task = self.task_for(agent, name, description);
            self.append_agents(AgentRecord::Started {
                task,
                is_teammate,
                is_asked: false,
                waiter: None,
            });
        }
    }

    async fn take_report(&mut self, report: Report) {
        self.end_step(&report);
        let state = self.log.state();
        let task =
            state.session.tasks.iter().find(|task| task.agent_id.as_ref() == Some(&report.agent));
        let (Some(child), Some(task)) = (state.family.agents.get(&report.agent), task) else {
            return;
        };
        let result = child.waiter.clone().map(|call| {
            let Report { agent: session_id, calls, usage, .. } = report.clone();
            let name = task.task_id.to_string();
            // TaskStop has done its work if the agent is stopped.
            let was_to_stop = state.turn.as_ref().and_then(|turn| turn.call(&call));
            let was_to_stop = was_to_stop.is_some_and(|call| call.name == "TaskStop");
            let output = ToolOutput {
                text: wording::result(task, &report),
                fields: serde_json::json!({ "content": [{ "type": "text", "text": report.text }] }),
                is_error: report.status != TaskStatus::Completed && !was_to_stop,
                detail: Some(ToolDetail::Agent { session_id, name, calls, usage }),
                ..ToolOutput::default()
            };
            (call, output)
        });
        // An idle teammate that its lead sends away has nothing to tell, and one that something else
        // keeps waking must not pile up notes.
        let is_news =
            state.run.is_none() && (child.asked_at.is_some() || (report.closes && !child.is_quiet));
        let is_open = self.closing.is_none() && state.session.status != SessionStatus::Closed;
        let reported = Reported {
            task_id: task.task_id.clone(),
            is_caught_up: child.asked_at.is_none_or(|seq| seq <= report.upto),
            note: (result.is_none() && is_news).then(|| wording::report(task, &report)),
            wakes: is_open && child.asked_at.is_some() && !child.is_quiet,
            agent: report.agent,
            status: report.status,
            summary: report.summary,
            closes: report.closes,
            denials: report.denials,
        };
        self.append_agents(AgentRecord::Reported(Box::new(reported)));
        if let Some((call, output)) = result {
            self.give_result(&call, output).await;
        }
    }

    /// The root stands for its whole tree, so that whoever watches it can bring what is needed.
    fn take_pause(&mut self, AgentRef { session_id: agent, name }: AgentRef, pause: Pause) {
        let has_key = self.reload_permissions().is_ok_and(|permissions| {
            self.engine.has_all_keys(&self.log.state().env.access, &permissions.settings)
        });
        if pause.cause == PauseCause::KeyNeeded && has_key {
            return self.log.post(&agent, &Letter::Retry);
        }
        let text = format!("The agent {name} is paused: {}", pause.message);
        let state = self.log.state();
        let pauses_root = state.turn.is_some() && state.pause().is_none();
        self.append_agents(AgentRecord::Paused { agent, text, pauses_root });
        if pauses_root {
            self.log.append(Record::TurnPaused(pause));
        }
    }

    /// The user may have continued or stopped the agent itself.
    fn take_end_of_pause(&mut self, agent: SessionId) {
        if self.log.state().family.paused.contains(&agent) {
            self.append_agents(AgentRecord::Unpaused(agent));
        }
        let state = self.log.state();
        if state.family.is_paused_for_agents && state.family.paused.is_empty() {
            self.log.append(Record::TurnResumed);
        }
    }
}

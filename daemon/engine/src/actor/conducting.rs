//! The turn of a workflow's run: it gives the script the outcomes that are stored, and starts the
//! steps that the script asks for.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use clauded_policy::Access;
use clauded_proto::{
    ErrorCode, SessionId, StepOutcome, TaskStatus, TurnEnd, Usage, Verdict, WorkflowChange,
    WorkflowStep, one_line,
};
use clauded_store::content_hash;
use serde_json::{Value, json};

use super::{Actor, Done};
use crate::EngineError;
use crate::agents::letter::Report;
use crate::agents::tool::{Assignment, Part};
use crate::log::record::{Ending, Record};
use crate::log::{Log, PendingCall};
use crate::permissions::Permissions;
use crate::structured::OutputSchema;
use crate::tuning::parse_effort;
use crate::workflows::script::{self, Answer, Call, Job, News, Script};

const LABEL_CHARS: usize = 80;
const ERROR_CHARS: usize = 500;
const PROMPT_BYTES: usize = 4 << 20;
const RESULT_BYTES: usize = 4 << 20;

/// All of it can be made again from the log.
pub(super) struct Conductor {
    script: Script,
    /// Tells its script's news from that of one that was dropped.
    job: u64,
    is_computing: bool,
    /// The script has caught up with the log at least once.
    has_answered: bool,
    /// How many outcomes the script has got, and how many lines and calls it has made.
    given: usize,
    logged: usize,
    asked: u32,
    /// Calls that have not started, each with its key.
    waiting: VecDeque<(String, Call)>,
    /// By key, the results of the run that this one resumes.
    reusable: HashMap<String, VecDeque<Value>>,
}

/// How a step has begun.
enum Begun {
    Agent(SessionId),
    /// It needs no agent.
    Done(Value),
    Refused(String),
}

impl Actor {
    /// Returns whether something has changed that the loop must act on.
    pub(super) async fn conduct(&mut self) -> bool {
        let Some(permissions) = self.permissions_or_pause() else { return false };
        // After a restart, this tells the steps what the run had cost before.
        self.cost_of_run();
        let conductor = match self.conductor.take() {
            Some(conductor) => Ok(conductor),
            None => self.begin_script().await,
        };
        let mut conductor = match conductor {
            Ok(conductor) => conductor,
            Err(error) => {
                self.fail_workflow(error);
                return true;
            }
        };
        if !conductor.is_computing {
            self.start_steps(&mut conductor, &permissions).await;
            self.give_outcomes(&mut conductor, false);
        }
        self.conductor = Some(conductor);
        self.log.state().turn.as_ref().is_some_and(|turn| turn.ending.is_some())
    }

    /// A script is worth keeping while steps run, since each that ends would replay it.
    pub(super) fn is_conducting(&self) -> bool {
        let run = self.log.state().run.as_ref();
        self.conductor.is_some() && run.is_some_and(|run| !run.running.is_empty())
    }

    pub(super) fn take_scripts_news(&mut self, job: u64, news: Option<Result<News, String>>) {
        let Some(mut conductor) = self.conductor.take_if(|it| it.job == job) else { return };
        // The daemon is stopping.
        let Some(news) = news else { return };
        // The loop replays it in a new process. A script that is itself the cause fails there.
        if conductor.has_answered && news.as_ref().is_err_and(|error| error == script::DIED) {
            return;
        }
        (conductor.is_computing, conductor.has_answered) = (false, true);
        match news.and_then(|news| self.follow_script(&mut conductor, news)) {
            Ok(None) => self.conductor = Some(conductor),
            Ok(Some(result)) => {
                self.append_workflow(WorkflowChange::Returned { result });
                self.stop_turn(Ending::COMPLETED);
            }
            Err(error) => self.fail_workflow(error),
        }
    }

    /// For any agent's report. A run's steps tell their script, and no model.
    pub(super) fn end_step(&mut self, report: &Report) {
        let run = self.log.state().run.as_ref();
        let Some(&number) = run.and_then(|run| run.running.get(&report.agent)) else { return };
        let is_done = report.status == TaskStatus::Completed;
        let summary = report.summary.trim_start_matches("It failed: ").trim_end_matches('.');
        let value = report.output.as_ref().and_then(|json| serde_json::from_str(json).ok());
        let value = value.unwrap_or_else(|| report.text.as_str().into());
        let outcome = StepOutcome {
            status: report.status,
            value: if is_done { value } else { Value::Null },
            error: (!is_done).then(|| one_line(summary, ERROR_CHARS)),
            usage: report.usage,
        };
        self.append_workflow(WorkflowChange::StepEnded { number, outcome });
        for text in report.remarks.iter().map(|remark| format!("Step {number}: {remark}")) {
            self.append_workflow(WorkflowChange::Remarked { text });
        }
    }

    async fn begin_script(&mut self) -> Result<Box<Conductor>, String> {
        let run = self.log.state().run.as_ref().ok_or("the session runs no workflow")?;
        let mut reusable = HashMap::<_, VecDeque<_>>::new();
        if let Some(earlier) = run.plan.resumes.as_ref().filter(|_| !run.has_had_agents) {
            let log = Log::load(&self.engine.store, earlier, u64::MAX).await;
            let log = log.map_err(|error| error.to_string())?;
            for step in log.state().run.iter().flat_map(|earlier| earlier.steps.values()) {
                let outcome = step.outcome.iter().filter(|it| it.status == TaskStatus::Completed);
                let values = outcome.map(|outcome| outcome.value.clone());
                reusable.entry(step.key.clone()).or_default().extend(values);
            }
            for step in run.steps.values() {
                reusable.get_mut(&step.key).and_then(VecDeque::pop_front);
            }
        }
        self.jobs_started += 1;
        let mut conductor = Box::new(Conductor {
            script: Script::start(&run.plan, &self.engine.config.workflows)?,
            job: self.jobs_started,
            is_computing: false,
            has_answered: false,
            given: 0,
            logged: 0,
            asked: 0,
            waiting: VecDeque::new(),
            reusable,
        });
        self.give_outcomes(&mut conductor, true);
        Ok(conductor)
    }

    fn give_outcomes(&mut self, conductor: &mut Conductor, is_first: bool) {
        let Some(run) = &self.log.state().run else { return };
        let fresh = run.ended.get(conductor.given..).unwrap_or_default();
        if fresh.is_empty() && !is_first {
            return;
        }
        let answers = fresh.iter().filter_map(|number| {
            let step = run.steps.get(number)?;
            let outcome = step.outcome.as_ref()?;
            // A step that could not even start is the script's mistake.
            let thrown = outcome.error.clone().filter(|_| step.agent_id.is_none());
            let tokens = outcome.usage.output_tokens;
            Some(Answer { number: *number, value: outcome.value.clone(), thrown, tokens })
        });
        let news = conductor.script.advance(answers.collect());
        (conductor.given, conductor.is_computing) = (run.ended.len(), true);
        let (job, news) =
            (conductor.job, self.engine.stopping.clone().run_until_cancelled_owned(news));
        self.spawn_job(news, move |news| Done::Script(job, Box::new(news.flatten())));
    }

    /// Returns the script's result, if it has come to one.
    fn follow_script(
        &mut self,
        conductor: &mut Conductor,
        News { calls, lines, result, error, .. }: News,
    ) -> Result<Option<String>, String> {
        let Some(run) = &self.log.state().run else { return Ok(None) };
        for call in calls {
            let call: Call = serde_json::from_str(&call).map_err(|error| error.to_string())?;
            let key = content_hash(json!(call.task).to_string().as_bytes()).as_str()[..16].into();
            conductor.asked += 1;
            match run.steps.get(&call.number) {
                _ if conductor.asked > run.plan.max_steps || call.number >= conductor.asked => {
                    return Err("the script has changed the functions that it was given".into());
                }
                Some(step) if step.key != key => {
                    return Err(format!(
                        "step {} is not the same as before the daemon restarted",
                        call.number
                    ));
                }
                Some(_) => {}
                None => conductor.waiting.push_back((key, call)),
            }
        }
        let stored = run.lines.len().saturating_sub(conductor.logged);
        conductor.logged += lines.len();
        for line in lines.into_iter().skip(stored) {
            let (text, is_phase) = (line.text, line.is_phase);
            self.append_workflow(WorkflowChange::Logged { text, is_phase });
        }
        match (error, result) {
            (Some(error), _) => Err(error),
            (None, Some(result)) if result.len() > RESULT_BYTES => {
                Err(format!("a script may return {} MiB", RESULT_BYTES >> 20))
            }
            (None, result) => Ok(result),
        }
    }

    async fn start_steps(&mut self, conductor: &mut Conductor, permissions: &Arc<Permissions>) {
        // Earlier results stand in only until the first agent starts. Whatever is asked for after
        // that may build on its work, and so is done afresh.
        if !conductor.reusable.is_empty() {
            for (key, call) in std::mem::take(&mut conductor.waiting) {
                let is_agent = matches!(call.task, Job::Agent { .. });
                let earlier = conductor.reusable.get_mut(&key).filter(|_| is_agent);
                match earlier.and_then(VecDeque::pop_front) {
                    Some(value) => self.append_step(conductor, key, &call, Begun::Done(value)),
                    None if is_agent => conductor.waiting.push_back((key, call)),
                    None => self.start_step(conductor, key, call, permissions).await,
                }
            }
            if self.log.state().run.as_ref().is_some_and(|run| run.ended.len() > conductor.given) {
                return;
            }
            conductor.reusable.clear();
        }
        while !conductor.waiting.is_empty() && self.has_room_for_step() {
            let Some((key, call)) = conductor.waiting.pop_front() else { return };
            self.start_step(conductor, key, call, permissions).await;
        }
    }

    async fn start_step(
        &mut self,
        conductor: &Conductor,
        key: String,
        call: Call,
        permissions: &Arc<Permissions>,
    ) {
        let started = match &call.task {
            Job::Workflow(name) => {
                self.nested_source(name, permissions).await.map(|source| Begun::Done(source.into()))
            }
            Job::Agent { .. } => self.start_steps_agent(&call, permissions).await.map(Begun::Agent),
        };
        let begun = started.unwrap_or_else(|error| Begun::Refused(error.to_string()));
        self.append_step(conductor, key, &call, begun);
    }

    async fn nested_source(
        &mut self,
        name: &str,
        permissions: &Arc<Permissions>,
    ) -> Result<String, EngineError> {
        let access = Access::Workflow(Some(name.to_owned()));
        let is_allowed =
            self.check_rules(permissions, "Workflow", json!({ "name": name }), &access)?;
        let setup = &self.log.state().setup;
        let text = self.engine.saved_workflow(name, setup, permissions, is_allowed).await;
        text.and_then(|text| script::runnable(&text)).map_err(EngineError::invalid)
    }

    async fn start_steps_agent(
        &mut self,
        call: &Call,
        permissions: &Permissions,
    ) -> Result<SessionId, EngineError> {
        let Job::Agent { prompt, schema, model, effort, agent_type, isolation } = &call.task else {
            return Err(EngineError::invalid("the step needs no agent"));
        };
        if prompt.len() > PROMPT_BYTES {
            return Err(EngineError::invalid("a prompt may take 4 MiB"));
        }
        let input = json!({ "subagent_type": agent_type, "model": model, "isolation": isolation });
        self.check_rules(permissions, "Agent", input, &Access::Agent)?;
        let levels = || EngineError::invalid("`effort` must be low, medium, high, xhigh or max");
        let assignment = Assignment {
            description: label(call),
            prompt: prompt.clone(),
            agent_type: agent_type.clone(),
            model: model.clone().filter(|model| model != "inherit"),
            effort: effort.as_ref().map(|it| parse_effort(it).ok_or_else(levels)).transpose()?,
            is_isolated: match isolation.as_deref() {
                None | Some("none") => false,
                Some("worktree") => true,
                Some(_) => return Err(EngineError::invalid("`isolation` must be \"worktree\"")),
            },
            output_schema: schema.clone().map(OutputSchema::checked).transpose()?,
            part: Some(Part::Step),
            ..Assignment::default()
        };
        Ok(self.start_agent(None, assignment).await?.0)
    }

    /// The script was allowed as a whole. Rules that name what a step would use still hold. Returns
    /// whether it would be allowed by itself too.
    fn check_rules(
        &self,
        permissions: &Permissions,
        tool: &str,
        input: Value,
        access: &Access,
    ) -> Result<bool, EngineError> {
        let call = PendingCall::named("step".into(), tool, input);
        let ruling = self.decide(permissions, &call, access).ruling;
        let is_general = |rule: &clauded_proto::Rule| rule.text == "Workflow";
        match ruling.verdict == Verdict::Allow || ruling.rules.iter().all(is_general) {
            true => Ok(ruling.verdict == Verdict::Allow),
            false => Err(EngineError::new(ErrorCode::Forbidden, ruling.reason)),
        }
    }

    fn append_step(&mut self, conductor: &Conductor, key: String, call: &Call, begun: Begun) {
        let (agent_id, ended) = match begun {
            Begun::Agent(agent) => (Some(agent), None),
            Begun::Done(value) => (None, Some((TaskStatus::Completed, value, None))),
            Begun::Refused(error) => (None, Some((TaskStatus::Failed, Value::Null, Some(error)))),
        };
        let (number, label) = (call.number, label(call));
        let phase = call.phase.as_ref().map(|phase| one_line(phase, LABEL_CHARS));
        let step = WorkflowStep { number, key, label, phase, agent_id, outcome: None };
        self.append_workflow(WorkflowChange::StepStarted { step, asked: conductor.asked });
        if let Some((status, value, error)) = ended {
            let outcome = StepOutcome { status, value, error, usage: Usage::ZERO };
            self.append_workflow(WorkflowChange::StepEnded { number, outcome });
        }
    }

    pub(super) fn fail_workflow(&mut self, error: String) {
        self.stop_turn(Ending::failed(TurnEnd::ScriptError, error));
    }

    pub(super) fn append_workflow(&mut self, change: WorkflowChange) {
        self.log.append(Record::Workflow(change));
    }
}

fn label(call: &Call) -> String {
    let (Job::Agent { prompt: text, .. } | Job::Workflow(text)) = &call.task;
    one_line(call.label.as_ref().filter(|it| !it.trim().is_empty()).unwrap_or(text), LABEL_CHARS)
}

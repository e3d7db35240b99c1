//! The tools with which the model sets itself to work later.

use std::sync::Arc;

use async_trait::async_trait;
use clauded_policy::Access;
use clauded_proto::{ScheduleKind, Triggers, When, one_line};
use clauded_store::ScheduleFilter;
use clauded_tools::{Arguments, Call, Control, ToolContext, ToolError, ToolOutput};
use serde_json::{Value, json};

use super::adding::{Plan, check_length};
use super::entry::Entry;
use super::remote_trigger::Action;
use super::template::Maker;
use super::{entries, github, timing, wording};
use crate::own_tools::Prepared;
use crate::{Engine, EngineError};

const WAKEUP_SECONDS: (u64, u64) = (60, 3600);
const SUMMARY_CHARS: usize = 300;

pub(super) struct Scheduling {
    pub(super) engine: Arc<Engine>,
    pub(super) context: ToolContext,
    pub(super) wish: Wish,
}

pub(super) enum Wish {
    Create { when: When, prompt: String, is_recurring: bool, is_durable: bool },
    Delete(String),
    List,
    Wake { seconds: u64, reason: String, prompt: Option<String> },
    StopWaking,
    Subscribe(String),
    Unsubscribe(String),
    Routine(Action),
}

pub(crate) fn prepare_create(
    input: &Arguments,
    context: ToolContext,
    engine: Arc<Engine>,
) -> Prepared {
    let when = checked_cron(input.non_empty_string("cron")?, &context, &engine)?;
    let prompt = input.non_empty_string("prompt")?.to_owned();
    check_length(&prompt, false)?;
    let (is_recurring, is_durable) =
        (input.flag("recurring", true)?, input.flag("durable", false)?);
    let wish = Wish::Create { when, prompt, is_recurring, is_durable };
    Ok(Box::new(Scheduling { engine, context, wish }))
}

pub(crate) fn prepare_delete(
    input: &Arguments,
    context: ToolContext,
    engine: Arc<Engine>,
) -> Prepared {
    let wish = Wish::Delete(one_line(input.non_empty_string("id")?, 80));
    Ok(Box::new(Scheduling { engine, context, wish }))
}

pub(crate) fn prepare_list(_: &Arguments, context: ToolContext, engine: Arc<Engine>) -> Prepared {
    Ok(Box::new(Scheduling { engine, context, wish: Wish::List }))
}

pub(crate) fn prepare_wakeup(
    input: &Arguments,
    context: ToolContext,
    engine: Arc<Engine>,
) -> Prepared {
    let wish = if input.flag("stop", false)? {
        Wish::StopWaking
    } else {
        let seconds = input.number("delaySeconds", 0)?;
        let seconds = seconds.ok_or_else(|| input.expected("delaySeconds", "60 to 3600"))?;
        Wish::Wake {
            seconds: seconds.clamp(WAKEUP_SECONDS.0, WAKEUP_SECONDS.1),
            reason: input.optional_string("reason")?.unwrap_or_default().to_owned(),
            prompt: input.optional_string("prompt")?.map(str::to_owned),
        }
    };
    Ok(Box::new(Scheduling { engine, context, wish }))
}

pub(crate) fn prepare_subscribe(
    input: &Arguments,
    context: ToolContext,
    engine: Arc<Engine>,
) -> Prepared {
    let (owner, repo) = (input.non_empty_string("owner")?, input.non_empty_string("repo")?);
    let number = input.number("pullNumber", 1)?;
    let number = number.ok_or_else(|| input.expected("pullNumber", "a whole number"))?;
    let named = format!("{}#{number}", github::repository(&format!("{owner}/{repo}"))?);
    let wish = if input.flag("unsubscribe", false)? { Wish::Unsubscribe } else { Wish::Subscribe };
    Ok(Box::new(Scheduling { engine, context, wish: wish(named) }))
}

pub(super) fn checked_cron(
    expression: &str,
    context: &ToolContext,
    engine: &Engine,
) -> Result<When, ToolError> {
    let when = When::Cron { expression: expression.to_owned(), time_zone: None };
    let checked = timing::checked(when, &context.env, engine.schedules.clock.now());
    checked.map_err(|error| ToolError::InvalidInput(error.to_string()))
}

#[async_trait]
impl Call for Scheduling {
    fn access(&self) -> Access {
        match &self.wish {
            Wish::Create { is_durable: true, .. } => Access::Routine,
            Wish::Routine(action) if !action.only_reads() => Access::Routine,
            _ => Access::Session,
        }
    }

    fn summary(&self) -> String {
        let text = match &self.wish {
            Wish::Create { when, prompt, is_recurring, is_durable } => {
                let once = if *is_recurring { "" } else { ", once" };
                format!("{when}{once}{}: {prompt}", if *is_durable { ", durable" } else { "" })
            }
            Wish::Delete(name) | Wish::Subscribe(name) => name.clone(),
            Wish::List => String::new(),
            Wish::Wake { seconds, reason, .. } => format!("in {seconds} s: {reason}"),
            Wish::StopWaking => "stop".into(),
            Wish::Unsubscribe(name) => format!("leave {name}"),
            Wish::Routine(action) => action.summary(),
        };
        one_line(text.trim_end_matches([':', ' ']), SUMMARY_CHARS)
    }

    async fn run(self: Box<Self>, control: Control) -> Result<ToolOutput, ToolError> {
        let maker = self.engine.with_actor(&self.context.session_id, |actor| Ok(actor.maker(None)));
        let maker =
            control.cancel.run_until_cancelled(maker).await.ok_or_else(ToolError::cancelled)??;
        let mut fields = Value::Null;
        let text = self.act(maker, &mut fields).await?;
        Ok(ToolOutput { text, fields, ..ToolOutput::default() })
    }
}

impl Scheduling {
    async fn act(self, maker: Maker, fields: &mut Value) -> Result<String, EngineError> {
        let Self { engine, context, wish } = self;
        let (seed, now) = (context.call_id.as_str(), engine.schedules.clock.now());
        match wish {
            Wish::Create { when, prompt, is_recurring, is_durable } => {
                let kind = if is_durable { ScheduleKind::DurableJob } else { ScheduleKind::Job };
                let when = Some(if is_recurring { when } else { timing::once(&when, now) });
                let mut plan = engine.plan_for(maker, seed, kind, prompt)?;
                plan.triggers.when = when;
                let entry = engine.add_planned(plan).await?;
                *fields = for_programs(&entry);
                Ok(added(&entry))
            }
            Wish::Delete(name) => {
                let jobs = engine.jobs_of(&maker).await?;
                let missing =
                    || EngineError::invalid(format!("there is no job `{name}`; CronList has them"));
                let job = jobs.iter().find(|job| job.is_called(&name)).ok_or_else(missing)?;
                engine.delete_schedule(job.id().as_str()).await?;
                Ok(format!("Deleted {name}."))
            }
            Wish::List => {
                let jobs = engine.jobs_of(&maker).await?;
                *fields = json!({ "jobs": jobs.iter().map(for_programs).collect::<Vec<_>>() });
                Ok(listing(&jobs, "There are no jobs."))
            }
            Wish::Wake { seconds, prompt, .. } => {
                let next = Some(now + seconds as i64 * 1000);
                let entry = engine.pace_loop(maker, seed, next, prompt.as_deref()).await?;
                Ok(match entry.map(|entry| entry.view()) {
                    Some(about) if about.paused_because.is_some() => wording::paused(&about),
                    Some(about) if about.next_run_at_ms.is_some() => {
                        format!("You will be woken in {seconds} seconds. End your turn now.")
                    }
                    _ => "The loop has expired, so you will not be woken.".into(),
                })
            }
            Wish::StopWaking => Ok(match engine.pace_loop(maker, seed, None, None).await? {
                Some(_) => "The loop ends, and you will not be woken.".into(),
                None => "There was no loop to stop.".into(),
            }),
            Wish::Subscribe(name) => {
                let entry = match engine.subscription(&maker, &name).await? {
                    Some(entry) => entry,
                    None => {
                        let plan =
                            engine.plan_for(maker, seed, ScheduleKind::Job, String::new())?;
                        let triggers =
                            Triggers { pull_request: Some(name.clone()), ..Triggers::default() };
                        engine.add_planned(Plan { triggers, ..plan }).await?
                    }
                };
                Ok(format!(
                    "Subscribed to {name}. Its comments, reviews and checks will start turns of \
                     this session until either is closed, so don't poll or wait. {}",
                    wording::marking(&entry.about)
                ))
            }
            Wish::Unsubscribe(name) => match engine.subscription(&maker, &name).await? {
                Some(job) => {
                    engine.delete_schedule(job.id().as_str()).await?;
                    Ok(format!("Unsubscribed from {name}."))
                }
                None => Ok(format!("This session was not subscribed to {name}.")),
            },
            Wish::Routine(action) => engine.act_on_routine(maker, seed, action).await,
        }
    }
}

impl Engine {
    /// The session's own, and those that models in its directory have made to outlive theirs.
    async fn jobs_of(&self, maker: &Maker) -> Result<Vec<Entry>, EngineError> {
        let mut jobs = entries(&self.store, ScheduleFilter::OfSession(&maker.session)).await?;
        if !maker.is_agent {
            let left = entries(&self.store, ScheduleFilter::In(&maker.template.cwd)).await?;
            jobs.extend(left.into_iter().filter(|job| job.is_sessions_work));
        }
        Ok(jobs)
    }

    async fn subscription(&self, maker: &Maker, name: &str) -> Result<Option<Entry>, EngineError> {
        let jobs = entries(&self.store, ScheduleFilter::OfSession(&maker.session)).await?;
        Ok(jobs.into_iter().find(|job| job.about.triggers.pull_request.as_deref() == Some(name)))
    }
}

fn for_programs(entry: &Entry) -> Value {
    let (about, when) = (&entry.about, entry.about.triggers.when.as_ref());
    json!({
        "id": about.label(),
        "cron": if let Some(When::Cron { expression, .. }) = when { expression.as_str() } else { "" },
        "humanSchedule": when.map(When::to_string).unwrap_or_default(),
        "prompt": about.prompt,
        "recurring": !matches!(when, Some(When::At { .. })),
        "durable": about.kind == ScheduleKind::DurableJob,
    })
}

pub(super) fn added(entry: &Entry) -> String {
    let after = match entry.about.kind {
        ScheduleKind::DurableJob => " Once this session is closed, each run starts a new one.",
        _ => "",
    };
    format!("Scheduled {}\n{}{after}", wording::line(&entry.view()), wording::bounds(&entry.about))
}

pub(super) fn listing(entries: &[Entry], if_empty: &str) -> String {
    let lines: Vec<_> = entries.iter().map(|entry| wording::line(&entry.view())).collect();
    if lines.is_empty() { if_empty.to_owned() } else { lines.join("\n") }
}

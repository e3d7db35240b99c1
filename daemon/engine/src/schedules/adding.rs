//! Checks a new schedule, gives it its limits, and stores it.

use std::path::PathBuf;
use std::sync::Arc;

use clauded_proto::{
    Author, ContentBlock, ErrorCode, Schedule, ScheduleId, ScheduleKind, ScheduleLimits,
    ScheduleStatus, SessionId, TimeMs, Triggers, When, limits, one_line,
};
use clauded_settings::Skills;
use clauded_store::{ScheduleFilter, content_hash};

use super::entry::{Change, Entry};
use super::template::{Maker, Restrictions, Template, holder_of_secrets};
use super::{entries, files, github};
use crate::slash::{Invocation, Name, SKILL_PREFIX, is_built_in};
use crate::tuning::OPUS_PLAN;
use crate::{Engine, EngineError};

const SESSION_JOBS: usize = 50;
const PROMPT_BYTES: usize = 64 << 10;
const NAME_CHARS: usize = 64;
const ID_CHARS: usize = 10;
const LISTED_TRIGGERS: usize = 50;

pub(super) struct Plan {
    /// The same one again adds nothing.
    pub(super) id: ScheduleId,
    pub(super) name: Option<String>,
    pub(super) kind: ScheduleKind,
    pub(super) prompt: String,
    pub(super) author: Author,
    pub(super) session: Option<SessionId>,
    pub(super) cwd: PathBuf,
    pub(super) template: Option<Template>,
    /// Its `when` is checked already.
    pub(super) triggers: Triggers,
    pub(super) limits: ScheduleLimits,
    pub(super) restrictions: Restrictions,
    pub(super) is_sessions_work: bool,
    /// In place of the first time that `when` gives.
    pub(super) first_run_at_ms: Option<TimeMs>,
}

impl Plan {
    /// Of the user's, with no triggers or limits.
    pub(super) fn new(kind: ScheduleKind, cwd: PathBuf, prompt: String) -> Self {
        Self {
            id: id_from(&[&uuid::Uuid::new_v4().to_string()]),
            name: None,
            kind,
            prompt,
            author: Author::User,
            session: None,
            cwd,
            template: None,
            triggers: Triggers::default(),
            limits: ScheduleLimits::default(),
            restrictions: Restrictions::default(),
            is_sessions_work: false,
            first_run_at_ms: None,
        }
    }
}

impl Engine {
    /// For a schedule that a session makes. `seed` is the id of the call or the prompt.
    pub(super) fn plan_for(
        &self,
        maker: Maker,
        seed: &str,
        kind: ScheduleKind,
        prompt: String,
    ) -> Result<Plan, EngineError> {
        maker.check_is_on()?;
        let Maker { session, is_agent, template, restrictions, ceiling } = maker;
        if is_agent && kind != ScheduleKind::Job {
            return Err(EngineError::invalid(
                "a teammate's job ends with it, and can't be durable",
            ));
        }
        if ceiling.max_runs == Some(0) || ceiling.total_budget_usd.is_some_and(|usd| usd <= 0.0) {
            let message = "the schedule that started this turn has reached its limits, and another \
                           would get around them; only the user can resume it";
            return Err(EngineError::new(ErrorCode::LimitExceeded, message));
        }
        let usual = self.default_limits(template.model.as_deref().unwrap_or_default());
        let least = |a: Option<f64>, b| a.into_iter().chain(b).reduce(f64::min);
        let fewest = |a: Option<u32>, b| a.into_iter().chain(b).min();
        let limits = ScheduleLimits {
            run_budget_usd: least(usual.run_budget_usd, ceiling.run_budget_usd),
            total_budget_usd: least(usual.total_budget_usd, ceiling.total_budget_usd),
            max_runs: fewest(usual.max_runs, ceiling.max_runs),
            max_turns: fewest(usual.max_turns, ceiling.max_turns),
        };
        let plain = Plan::new(kind, template.cwd.clone(), prompt);
        Ok(Plan {
            id: id_from(&[session.as_str(), seed]),
            author: Author::Model,
            session: (kind != ScheduleKind::Routine).then_some(session),
            template: (kind != ScheduleKind::Job).then_some(template),
            limits,
            restrictions,
            is_sessions_work: true,
            ..plain
        })
    }

    /// A budget would refuse every request to a model whose price is not known.
    pub(super) fn default_limits(&self, model: &str) -> ScheduleLimits {
        let config = &self.config.schedules;
        let is_priced = model == OPUS_PLAN || self.catalog.traits(model).is_priced();
        ScheduleLimits {
            run_budget_usd: config.run_budget_usd.filter(|_| is_priced),
            total_budget_usd: config.total_budget_usd.filter(|_| is_priced),
            max_runs: Some(config.max_runs.get().into()),
            max_turns: Some(config.max_turns.get().into()),
        }
    }

    pub(super) async fn add_planned(
        self: &Arc<Self>,
        mut plan: Plan,
    ) -> Result<Entry, EngineError> {
        if plan.kind != ScheduleKind::Repository {
            plan.name = plan.name.as_deref().map(checked_name).transpose()?;
            check_length(&plan.prompt, plan.triggers.pull_request.is_some())?;
            self.check_triggers(&mut plan).await?;
        }
        let mut parts: Vec<_> =
            plan.template.iter().map(Template::to_part).collect::<Result<_, _>>()?;
        if !plan.triggers.watch.is_empty() {
            parts.push(files::first_look(&plan.cwd, &plan.triggers.watch).await?);
        }
        let mut changing = self.changing().await;
        if let Some(entry) = self.find_entry(plan.id.as_str()).await? {
            return Ok(entry);
        }
        self.check_room(&plan).await?;
        let now = self.schedules.clock.now();
        let mut entry = Entry {
            secret: plan.triggers.webhook.then(new_secret),
            about: Schedule {
                schedule_id: plan.id,
                name: plan.name,
                kind: plan.kind,
                prompt: plan.prompt,
                author: plan.author,
                session_id: plan.session,
                cwd: plan.cwd,
                triggers: plan.triggers,
                limits: plan.limits,
                status: ScheduleStatus::Active,
                paused_because: None,
                created_at_ms: now,
                next_run_at_ms: None,
                expires_at_ms: None,
                runs: 0,
                spent_usd: 0.0,
                failures_in_a_row: 0,
                open_runs: 0,
                last_run: None,
            },
            restrictions: plan.restrictions,
            is_sessions_work: plan.is_sessions_work,
            armed_at_ms: now,
            last_number: 0,
            chained_runs: 0,
            is_after_run: false,
            troubled_at_ms: 0,
            is_ending: false,
        };
        entry.take_times(plan.first_run_at_ms, now);
        if let Some(template) = plan.template {
            self.keys.set_secrets(&holder_of_secrets(entry.id()), template.secrets);
        }
        changing.save(&entry, Change { is_new: true, parts, ..Change::default() }).await?;
        self.look_at_files(&entry);
        Ok(entry)
    }

    async fn check_triggers(&self, plan: &mut Plan) -> Result<(), EngineError> {
        let Triggers { watch, webhook, events, pull_request, when } = &mut plan.triggers;
        if watch.len().max(events.len()) > LISTED_TRIGGERS {
            let message =
                format!("a schedule may name {LISTED_TRIGGERS} globs, and as many events");
            return Err(EngineError::new(ErrorCode::LimitExceeded, message));
        }
        if !events.is_empty() && !*webhook {
            return Err(EngineError::invalid("events are those of a webhook, so it needs one"));
        }
        events.iter().try_for_each(|event| github::check_event(event))?;
        let Some(named) = pull_request else { return Ok(()) };
        if plan.kind != ScheduleKind::Job || *webhook || !watch.is_empty() || when.is_some() {
            return Err(EngineError::invalid(
                "a subscription to a pull request needs a session, and takes no other trigger",
            ));
        }
        let (repository, number) = github::pull_request(named)?;
        if self.find_entry(&repository).await?.is_none() {
            return Err(EngineError::invalid(format!(
                "no webhook of {repository} reaches this daemon; the user can set one up with \
                 `claudectl schedule github {repository}`"
            )));
        }
        *named = format!("{repository}#{number}");
        Ok(())
    }

    async fn check_room(&self, plan: &Plan) -> Result<(), EngineError> {
        if let Some(name) = &plan.name
            && self.find_entry(name).await?.is_some()
        {
            let message = format!("there is a schedule `{name}` already; remove it, or change it");
            return Err(EngineError::new(ErrorCode::Conflict, message));
        }
        let mut beside = Vec::new();
        if let Some(session) = &plan.session {
            beside = entries(&self.store, ScheduleFilter::OfSession(session)).await?;
        }
        if plan.is_sessions_work {
            let here = entries(&self.store, ScheduleFilter::In(&plan.cwd)).await?;
            beside.extend(here.into_iter().filter(|entry| entry.is_sessions_work));
        }
        let (count, whose) = match self.store.count_schedules().await? {
            limits::SCHEDULES.. => (limits::SCHEDULES as usize, "the daemon"),
            _ if beside.len() >= SESSION_JOBS => (SESSION_JOBS, "this session"),
            _ => return Ok(()),
        };
        let message = format!("{whose} has {count} schedules, which is the most; remove one first");
        Err(EngineError::new(ErrorCode::LimitExceeded, message))
    }
}

/// Whether it is a slash command to which nothing can be added, as something can to a skill.
pub(super) fn is_bare_command(prompt: &str) -> bool {
    command_word(prompt).is_some_and(|word| is_built_in(word) || word.starts_with("mcp__"))
}

/// Refuses now what each run would.
pub(super) fn check_command(
    prompt: &str,
    triggers: &Triggers,
    skills: &Skills,
) -> Result<(), EngineError> {
    let Some(word) = command_word(prompt) else { return Ok(()) };
    let has_more = triggers.webhook
        || !triggers.watch.is_empty()
        || triggers.pull_request.is_some()
        || triggers.when == Some(When::Paced);
    if is_bare_command(prompt) && has_more {
        return Err(EngineError::invalid(format!(
            "/{word} can only run at set times, since it takes no payload and chooses no pace"
        )));
    }
    let skill = skills.find(word.strip_prefix(SKILL_PREFIX).unwrap_or(word));
    if (skill.is_some() && !is_built_in(word)) || word.starts_with("mcp__") {
        return Ok(());
    }
    match Invocation::read(&[ContentBlock::text(prompt)])? {
        Some(Invocation { name: Name::Loop, .. }) => {
            Err(EngineError::invalid("a schedule can't start a loop; give it the prompt itself"))
        }
        _ => Ok(()),
    }
}

pub(super) fn check_length(prompt: &str, may_be_empty: bool) -> Result<(), EngineError> {
    if prompt.len() > PROMPT_BYTES {
        let message = "a schedule's prompt may take 64 KiB; put the rest in a file, and name it";
        return Err(EngineError::new(ErrorCode::LimitExceeded, message));
    }
    match may_be_empty || !prompt.trim().is_empty() {
        true => Ok(()),
        false => Err(EngineError::invalid("the prompt is empty; say what to do")),
    }
}

/// `usual` with those that `named` has.
pub(super) fn with_limits(
    usual: ScheduleLimits,
    named: ScheduleLimits,
) -> Result<ScheduleLimits, EngineError> {
    let budgets = [named.run_budget_usd, named.total_budget_usd];
    if budgets.into_iter().flatten().any(|usd| usd <= 0.0)
        || [named.max_runs, named.max_turns].contains(&Some(0))
    {
        return Err(EngineError::invalid("a schedule's limits must be above 0"));
    }
    Ok(ScheduleLimits {
        run_budget_usd: named.run_budget_usd.or(usual.run_budget_usd),
        total_budget_usd: named.total_budget_usd.or(usual.total_budget_usd),
        max_runs: named.max_runs.or(usual.max_runs),
        max_turns: named.max_turns.or(usual.max_turns),
    })
}

pub(super) fn id_from(parts: &[&str]) -> ScheduleId {
    content_hash(parts.join("\0").as_bytes()).as_str()[..ID_CHARS].into()
}

/// 244 random bits.
pub(super) fn new_secret() -> String {
    [(); 2].map(|()| uuid::Uuid::new_v4().simple().to_string()).concat()
}

fn command_word(prompt: &str) -> Option<&str> {
    prompt.strip_prefix('/')?.split(char::is_whitespace).next()
}

fn checked_name(name: &str) -> Result<String, EngineError> {
    let is_fit = name.len() <= NAME_CHARS
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    is_fit.then(|| name.to_ascii_lowercase()).ok_or_else(|| {
        EngineError::invalid(format!(
            "`{}` can't name a schedule; use up to {NAME_CHARS} letters, digits, dots, dashes and \
             underscores",
            one_line(name, 80)
        ))
    })
}

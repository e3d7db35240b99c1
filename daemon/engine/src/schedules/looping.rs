//! `/loop`, and the loop that the model paces.

use std::sync::Arc;

use clauded_proto::{Author, ScheduleKind, TimeMs, Triggers, When};
use clauded_settings::{Skills, loop_prompt};
use clauded_store::ScheduleFilter;

use super::adding::{Plan, check_command, check_length};
use super::entry::{Change, Entry};
use super::template::Maker;
use super::timing::{self, SHORTEST_SECONDS};
use super::{entries, wording};
use crate::{Engine, EngineError, blocking};

const USAGE: &str = "/loop 5m PROMPT repeats a prompt, and /loop PROMPT lets the model choose the \
                     pace. /loop list shows the loops, and /loop stop [ID] ends them.";

impl Engine {
    /// Returns the command's output. `seed` is the id of its prompt.
    pub(crate) async fn loop_command(
        self: &Arc<Self>,
        maker: Maker,
        seed: &str,
        argument: &str,
        skills: &Skills,
    ) -> Result<String, EngineError> {
        let jobs = entries(&self.store, ScheduleFilter::OfSession(&maker.session)).await?;
        match argument.split_whitespace().collect::<Vec<_>>()[..] {
            ["list"] => return Ok(listing(&jobs)),
            ["stop"] => return self.stop_jobs(jobs.iter().collect()).await,
            ["stop", id] => {
                let named = jobs.iter().filter(|job| job.is_called(id));
                return self.stop_jobs(named.collect()).await;
            }
            _ => {}
        }
        let (interval, typed) = read(argument);
        let (prompt, author) = if typed.is_empty() {
            let (cwd, sources) = (maker.template.cwd.clone(), maker.template.setup.sources.clone());
            match blocking(move || loop_prompt(&cwd, &sources)).await? {
                Some(prompt) => (prompt, Author::File),
                None if interval.is_none() => return Ok(listing(&jobs)),
                None => return Err(EngineError::invalid(format!("say what to repeat: {USAGE}"))),
            }
        } else {
            (typed.to_owned(), Author::User)
        };
        let now = self.schedules.clock.now();
        let when = match interval {
            Some(When::Every { seconds: 1..SHORTEST_SECONDS }) => {
                When::Every { seconds: SHORTEST_SECONDS }
            }
            other => timing::checked(other.unwrap_or(When::Paced), &Default::default(), now)?,
        };
        let triggers = Triggers { when: Some(when), ..Triggers::default() };
        check_command(typed, &triggers, skills)?;
        let plan = self.plan_for(maker, seed, ScheduleKind::Job, prompt)?;
        let entry =
            self.add_planned(Plan { author, triggers, first_run_at_ms: Some(now), ..plan }).await?;
        // ScheduleWakeup names no loop, so there can be only one that it paces.
        for old in
            jobs.iter().filter(|job| entry.is_paced() && job.is_paced() && job.id() != entry.id())
        {
            self.delete_schedule(old.id().as_str()).await?;
        }
        let (about, id) = (&entry.about, entry.id());
        Ok(format!(
            "The loop {id} runs now, and then {}, also while you are away.\n{}\n/loop stop {id} ends it.",
            about.triggers,
            wording::bounds(about)
        ))
    }

    /// Sets the time of the session's paced loop, and makes one if there is none. With no time, ends it.
    pub(super) async fn pace_loop(
        self: &Arc<Self>,
        maker: Maker,
        seed: &str,
        next: Option<TimeMs>,
        prompt: Option<&str>,
    ) -> Result<Option<Entry>, EngineError> {
        let prompt =
            prompt.map(|text| text.strip_prefix("/loop ").unwrap_or(text).trim().to_owned());
        prompt.iter().try_for_each(|prompt| check_length(prompt, false))?;
        let mut changing = self.changing().await;
        let jobs = entries(&self.store, ScheduleFilter::OfSession(&maker.session)).await?;
        let Some(mut entry) = jobs.into_iter().find(Entry::is_paced) else {
            drop(changing);
            let Some(next) = next else { return Ok(None) };
            let missing = || EngineError::invalid("there is no loop yet, so give a `prompt`");
            let plan =
                self.plan_for(maker, seed, ScheduleKind::Job, prompt.ok_or_else(missing)?)?;
            let triggers = Triggers { when: Some(When::Paced), ..Triggers::default() };
            return self
                .add_planned(Plan { triggers, first_run_at_ms: Some(next), ..plan })
                .await
                .map(Some);
        };
        if let Some(prompt) =
            prompt.filter(|prompt| next.is_some() && *prompt != entry.about.prompt)
        {
            (entry.about.prompt, entry.about.author) = (prompt, Author::Model);
            entry.restrictions = maker.restrictions;
        }
        entry.is_ending = next.is_none();
        entry.arm(next, self.schedules.clock.now());
        changing.settle(&mut entry, Change::default()).await?;
        Ok(Some(entry))
    }

    async fn stop_jobs(self: &Arc<Self>, jobs: Vec<&Entry>) -> Result<String, EngineError> {
        if jobs.is_empty() {
            return Err(EngineError::invalid("there is no such loop here; /loop list shows them"));
        }
        let mut text = String::new();
        for job in jobs {
            self.delete_schedule(job.id().as_str()).await?;
            text += &format!("Stopped {}.\n", job.about.label());
        }
        Ok(text)
    }
}

fn listing(jobs: &[Entry]) -> String {
    match jobs {
        [] => format!("This session has no loops or jobs.\n{USAGE}"),
        jobs => jobs.iter().map(|job| wording::line(&job.view()) + "\n").collect(),
    }
}

/// The interval, which leads or follows an "every" at either end, and the prompt.
fn read(argument: &str) -> (Option<When>, &str) {
    let ends =
        |text: &str| text.match_indices(char::is_whitespace).map(|(at, _)| at).collect::<Vec<_>>();
    let lower = argument.to_ascii_lowercase();
    let (start, words) = if lower.starts_with("every ") { ("every ".len(), 2) } else { (0, 1) };
    let rest = argument[start..].trim_start();
    for end in ends(rest).into_iter().chain([rest.len()]).take(words) {
        let is_meant = start > 0 || rest.starts_with(|c: char| c.is_ascii_digit());
        if let Some(when) = When::interval(&rest[..end]).filter(|_| is_meant) {
            return (Some(when), rest[end..].trim());
        }
    }
    let trailing = lower.rfind(" every ").and_then(|at| {
        let clause = argument[at + " every ".len()..].trim().trim_end_matches('.');
        Some((Some(When::interval(clause)?), argument[..at].trim_end().trim_end_matches(',')))
    });
    trailing.unwrap_or((None, argument))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interval_leads_or_trails() {
        for (argument, seconds, prompt) in [
            ("5m check the deploy", Some(300), "check the deploy"),
            ("2h /review 12", Some(7200), "/review 12"),
            ("1d", Some(86_400), ""),
            ("every 10 minutes poll", Some(600), "poll"),
            ("Every hour look", Some(3600), "look"),
            ("run the tests, every 20 minutes.", Some(1200), "run the tests"),
            ("5m ping every 2h", Some(300), "ping every 2h"),
            ("check every PR", None, "check every PR"),
            ("3 times check é", None, "3 times check é"),
            ("second guess it", None, "second guess it"),
        ] {
            assert_eq!(read(argument), (seconds.map(|seconds| When::Every { seconds }), prompt));
        }
    }
}

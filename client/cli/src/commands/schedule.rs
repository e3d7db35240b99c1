//! `claudectl schedule`.

mod time;
mod view;

use std::process::ExitCode;
use std::time::Duration;

use clauded_connection::Connection;
use clauded_proto::{
    ApiClient, CreateParams, LoginParams, RunStatus, ScheduleAddParams, ScheduleFileParams,
    ScheduleLimits, ScheduleListParams, ScheduleParams, ScheduleRepositoryParams, ScheduleResponse,
    ScheduleRunParams, ScheduleUpdateParams, Triggers, When,
};

use super::login;
use crate::args::{KeyFlags, RoutineFlags, ScheduleAddFlags, ScheduleCommand};
use crate::daemon::{self, environment, working_directory};
use crate::error::{Error, Result};
use crate::text::units::{count, directory};
use crate::{confirm, output, piped_input, sessions};

const WAIT_POLL: Duration = Duration::from_millis(200);

pub(super) async fn run(command: ScheduleCommand) -> Result<ExitCode> {
    let connection = &daemon::connect().await?;
    let update = async |params| connection.schedule_update(params).await;
    let pausing =
        |schedule, paused| ScheduleUpdateParams { schedule, paused, ..Default::default() };
    let done = match command {
        ScheduleCommand::Add(flags) => add(connection, *flags).await,
        ScheduleCommand::Ls { session, json } => list(connection, session, json).await,
        ScheduleCommand::Show { name: schedule, json } => {
            let found = connection.schedule_get(ScheduleParams { schedule }).await?;
            if json { output::json(&found) } else { output::line(view::details(&found)) }
        }
        ScheduleCommand::Run { name: schedule, payload, key, wait } => {
            let payload = payload.map(or_piped).transpose()?;
            return run_now(connection, ScheduleRunParams { schedule, payload, key }, wait).await;
        }
        ScheduleCommand::Pause { name } => {
            let paused = update(pausing(name, Some(true))).await?.schedule;
            output::line(format!("Paused {}.", paused.label()))
        }
        ScheduleCommand::Resume { name } => {
            output::line(view::outcome("Resumed", &update(pausing(name, Some(false))).await?))
        }
        ScheduleCommand::Edit { name: schedule, prompt, time, limits, env, new_secret } => {
            let params = ScheduleUpdateParams {
                prompt: prompt.map(or_piped).transpose()?,
                when: time::when(time)?,
                limits: Some(limits.named()).filter(|named| *named != ScheduleLimits::default()),
                env: env.then(environment),
                new_secret,
                ..pausing(schedule, None)
            };
            output::line(view::outcome("Changed", &update(params).await?))
        }
        ScheduleCommand::Rm { names } => {
            for schedule in names {
                connection.schedule_delete(ScheduleParams { schedule }).await?;
            }
            Ok(())
        }
        ScheduleCommand::Github { repository } => {
            let added = connection.schedule_repository(ScheduleRepositoryParams { repository });
            output::line(view::outcome("Added", &added.await?))
        }
        ScheduleCommand::Import { yes, routine, limits, key } => {
            import(connection, yes, &routine, limits.named(), &key).await
        }
    };
    done.map(|()| ExitCode::SUCCESS)
}

async fn add(connection: &Connection, flags: ScheduleAddFlags) -> Result<()> {
    let session_id = sessions::id_if_named(connection, flags.session.as_deref()).await?;
    let login = login::from_shell(flags.key.save_key)?;
    let mut when = time::when(flags.time)?;
    // A job brings no variables, in which the daemon would find it.
    if let Some(When::Cron { time_zone: zone @ None, .. }) = &mut when {
        *zone = time::shells_zone();
    }
    let params = ScheduleAddParams {
        prompt: or_piped(flags.prompt.unwrap_or_default())?,
        name: flags.name,
        new_session: session_id.is_none().then(|| new_session(&flags.routine)).transpose()?,
        session_id,
        triggers: Triggers {
            when,
            watch: flags.watch,
            webhook: flags.webhook || !flags.events.is_empty(),
            events: flags.events,
            pull_request: flags.pull_request,
        },
        limits: flags.limits.named(),
    };
    let added = connection.schedule_add(params).await?;
    if flags.json {
        output::json(&added)?
    } else {
        output::line(view::outcome("Added", &added))?
    }
    offer_to_save(connection, &added, login, &flags.key, flags.json).await
}

async fn list(connection: &Connection, session: Option<String>, json: bool) -> Result<()> {
    let session_id = sessions::id_if_named(connection, session.as_deref()).await?;
    let mut all = daemon::all_pages(async |cursor| {
        let params = ScheduleListParams { session_id: session_id.clone(), cursor, limit: None };
        let page = connection.schedule_list(params).await?;
        Ok((page.schedules, page.next_cursor))
    })
    .await?;
    all.sort_by_key(|schedule| schedule.created_at_ms);
    if json {
        return output::json(&all);
    } else if all.is_empty() {
        output::note("there are no schedules; `claudectl schedule add` or /loop makes one");
    } else {
        output::line(view::list(&all))?;
    }
    if let Ok(file) =
        connection.schedule_file(ScheduleFileParams { cwd: working_directory()? }).await
        && let new @ 1.. =
            file.tasks.iter().filter(|it| it.when.is_some() && !it.is_imported).count()
    {
        let (path, tasks) = (directory(&file.path), count(new, "task"));
        output::note(format!(
            "{path} has {tasks} that only `claudectl schedule import` sets going"
        ));
    }
    Ok(())
}

async fn run_now(
    connection: &Connection,
    params: ScheduleRunParams,
    waits: bool,
) -> Result<ExitCode> {
    let name = params.schedule.clone();
    let queued = connection.schedule_run(params).await?;
    if !waits {
        let text = format!(
            "Queued run {}. `{} schedule show {name}` follows it.",
            queued.run,
            crate::host::claudectl()
        );
        return output::line(text).map(|()| ExitCode::SUCCESS);
    }
    let mut was_paused = false;
    loop {
        let params = ScheduleParams { schedule: queued.schedule_id.to_string() };
        let runs = connection.schedule_get(params).await?.runs;
        let run = runs.into_iter().find(|run| run.number == queued.run);
        let run = run.ok_or_else(|| Error::usage("that key's run is no longer in the history"))?;
        if !run.status.is_open() {
            output::line(view::run_in_full(&run))?;
            let is_good = matches!(run.status, RunStatus::Completed | RunStatus::Skipped);
            return Ok(if is_good { ExitCode::SUCCESS } else { ExitCode::FAILURE });
        }
        let is_paused = run.status == RunStatus::Paused;
        if !std::mem::replace(&mut was_paused, is_paused) && is_paused {
            output::note(view::run_in_full(&run));
        }
        tokio::time::sleep(WAIT_POLL).await;
    }
}

async fn import(
    connection: &Connection,
    yes: bool,
    routine: &RoutineFlags,
    limits: ScheduleLimits,
    key: &KeyFlags,
) -> Result<()> {
    let login = login::from_shell(key.save_key)?;
    let mut file =
        connection.schedule_file(ScheduleFileParams { cwd: working_directory()? }).await?;
    file.tasks.retain(|task| !task.is_imported);
    for task in &file.tasks {
        match &task.problem {
            Some(problem) => output::note(format!("left out {problem}")),
            None => output::line(view::task(task))?,
        }
    }
    file.tasks.retain(|task| task.problem.is_none());
    if file.tasks.is_empty() {
        return output::line(format!("{} has nothing to import.", directory(&file.path)));
    }
    if !yes {
        confirm::require("Run these prompts by themselves, as if you had written them?")?;
    }
    let mut last = None;
    for task in file.tasks {
        let params = ScheduleAddParams {
            prompt: task.prompt,
            name: Some(task.name),
            new_session: Some(new_session(routine)?),
            session_id: None,
            triggers: Triggers { when: task.when, ..Triggers::default() },
            limits,
        };
        let added = last.insert(connection.schedule_add(params).await?);
        output::line(format!("Added {}.", added.schedule.label()))?;
    }
    output::line("The file is left as it is, so another program that reads it runs them too.")?;
    let Some(added) = last else { return Ok(()) };
    offer_to_save(connection, &added, login, key, false).await
}

fn new_session(flags: &RoutineFlags) -> Result<CreateParams> {
    let params = CreateParams {
        model: flags.model.clone(),
        effort: flags.effort,
        agent: flags.agent.clone(),
        worktree: flags.worktree.then(String::new),
        ..sessions::here(&flags.permissions)?
    };
    Ok(sessions::with_permissions(params, &flags.permissions))
}

/// A key from the environment is only in memory, and a run after a reboot would wait for it.
async fn offer_to_save(
    connection: &Connection,
    added: &ScheduleResponse,
    login: Option<LoginParams>,
    flags: &KeyFlags,
    is_quiet: bool,
) -> Result<()> {
    let is_at_risk = added.setup.as_ref().is_some_and(|setup| !setup.is_key_saved);
    let question = "Save ANTHROPIC_API_KEY, so that runs have it after a reboot?";
    let may_ask = is_at_risk && login.is_some() && !flags.no_save_key;
    let saves = flags.save_key || (may_ask && confirm::ask(question)? == Some(true));
    match login.filter(|_| saves) {
        Some(login) if is_quiet => drop(connection.auth_login(login).await?),
        Some(login) => login::save(connection, login).await?,
        None if is_at_risk && !flags.no_save_key => output::note(
            "the key is not saved, so after a reboot a run waits for it; `claudectl login` saves one",
        ),
        None => {}
    }
    Ok(())
}

fn or_piped(text: String) -> Result<String> {
    if text == "-" { piped_input::read_all() } else { Ok(text) }
}

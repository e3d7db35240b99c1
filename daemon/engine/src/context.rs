//! What a conversation opens with. It goes in the first message and not in the system prompt, which
//! all sessions can then share.

use std::fmt::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use clauded_model::{Prefix, ToolDefinition};
use clauded_policy::RuleSet;
use clauded_proto::{ContextKind, Env, SessionId};
use clauded_settings::{Instructions, repository_root};
use clauded_tools::{Tool, git_restraints};
use jiff::tz::TimeZone;

use crate::briefing::{Brief, Briefing};
use crate::log::record::Setup;
use crate::notes::{self, Note};
use crate::permissions::Permissions;
use crate::{Engine, blocking};

const SYSTEM_PROMPT: &str = include_str!("../config/prompts/system.md");
const GIT_TIMEOUT: Duration = Duration::from_secs(2);
const STATUS_LINES: usize = 40;
const LINE_CHARS: usize = 200;

impl Engine {
    pub(crate) fn offered_tools<'a>(
        &'a self,
        setup: &'a Setup,
    ) -> impl Iterator<Item = &'a dyn Tool> {
        self.tools.iter().map(AsRef::as_ref).filter(|tool| {
            let name = &tool.spec().name;
            setup.tools.as_ref().is_none_or(|only| only.contains(name))
        })
    }

    pub(crate) fn prefix(&self, setup: &Setup, rules: &RuleSet, has_memory: bool) -> Prefix {
        let tools = self
            .offered_tools(setup)
            .filter(|tool| has_memory || tool.spec().name != crate::memory::TOOL)
            .filter(|tool| !rules.hides_tool(&tool.spec().name))
            .map(|tool| {
                let spec = tool.spec();
                let (name, description) = (&spec.name, &spec.description);
                ToolDefinition { name, description, input_schema: &spec.input_schema }
            });
        let base = setup.system_prompt.as_deref().unwrap_or(SYSTEM_PROMPT.trim_end());
        let parts = [base, setup.append_system_prompt.as_deref().unwrap_or_default()];
        let system: Vec<_> = parts.into_iter().filter(|part| !part.is_empty()).collect();
        Prefix::new(tools, &system.join("\n\n"))
    }

    pub(crate) async fn project_briefing(&self, brief: &Brief, _: &Arc<Permissions>) -> Briefing {
        if !brief.is_opening {
            return Briefing::default();
        }
        let Brief { session, cwd, env, .. } = brief;
        let directory = cwd.to_owned();
        let instructions = blocking(move || Instructions::load(&directory));
        let (instructions, git) = tokio::join!(instructions, self.git_snapshot(session, cwd, env));
        let (os, arch) = (std::env::consts::OS, std::env::consts::ARCH);
        let shell =
            env.get("SHELL").filter(|shell| shell.ends_with("/zsh")).map_or("bash", |_| "zsh");
        let cwd = cwd.display();
        let facts =
            format!("Working directory: {cwd}\nPlatform: {os} ({arch})\nShell: {shell}\n{git}");

        let mut notes = vec![Note::new(ContextKind::Environment, facts.trim_end())];
        notes.extend(instructions.files.iter().map(|(path, text)| notes::instructions(path, text)));
        Briefing { notes, problems: instructions.problems }
    }

    async fn git_snapshot(&self, session: &SessionId, cwd: &Path, env: &Env) -> String {
        let Some(root) = repository_root(cwd) else {
            return "This is not a git repository.".into();
        };
        let git = async |args: &[&str], filters: &[&str]| {
            let env = git_restraints(env, filters);
            let captured =
                self.processes.capture(session, "git", args, cwd, &env, GIT_TIMEOUT).await;
            let output = captured.ok().filter(|captured| captured.success)?.stdout;
            Some(String::from_utf8_lossy(&output).into_owned())
        };
        let status = async {
            // `status` would run the clean filter of a changed file, and filters have no off switch.
            let config = git(&["config", "--list", "-z"], &[]).await?;
            let entries =
                config.split('\0').map(|entry| entry.split_once('\n').unwrap_or((entry, "")));
            let user =
                entries.clone().rfind(|(key, _)| *key == "user.name").map(|(_, v)| v.to_owned());
            let filters: Vec<_> =
                entries.map(|(key, _)| key).filter(|k| k.starts_with("filter.")).collect();
            let status =
                git(&["status", "--short", "--branch", "--ignore-submodules"], &filters).await;
            Some((user, status?))
        };
        let (status, log) = tokio::join!(status, git(&["log", "-5", "--format=%h %s"], &[]));

        let mut text = format!("Git repository: {}\n", root.display());
        if let Some((user, status)) = status {
            if let Some(user) = user {
                let _ = write!(text, "Git user: {}", excerpt(&user));
            }
            let when = "when this conversation began (it is not kept up to date)";
            let _ = write!(text, "\nBranch and status {when}:\n{}", excerpt(&status));
        }
        if let Some(log) = log {
            let _ = write!(text, "\nLatest commits:\n{}", excerpt(&log));
        }
        text
    }
}

/// In the session's own time zone.
pub(crate) fn date_note(env: &Env) -> Note {
    let zone = env.get("TZ").and_then(|name| TimeZone::get(name.trim_start_matches(':')).ok());
    let today =
        jiff::Timestamp::now().to_zoned_datetime(zone.unwrap_or_else(TimeZone::system)).date();
    Note::new(ContextKind::Date, &format!("Today is {today}."))
}

fn excerpt(output: &str) -> String {
    let mut text = String::new();
    for line in output.lines().take(STATUS_LINES) {
        text.extend(line.chars().take(LINE_CHARS).chain(['\n']));
    }
    if let more @ 1.. = output.lines().count().saturating_sub(STATUS_LINES) {
        let _ = writeln!(text, "… and {more} more");
    }
    text
}

//! What the model is told about its surroundings. What varies by session goes in messages and not
//! in the system prompt, which all sessions can then share.

mod agents;
mod changes;
mod git;
mod instructions;
mod mentions;
pub(crate) mod versions;

use std::fmt::Write;
use std::sync::Arc;

use clauded_model::Prefix;
use clauded_proto::{ContextKind, Env};
use clauded_settings::{Settings, Style};
use clauded_tools::Tool;
use jiff::tz::TimeZone;

pub(crate) use self::changes::FileHashes;
pub(crate) use self::git::GitConfigs;
use self::mentions::Mentions;
pub(crate) use self::versions::Versions;
use crate::Engine;
use crate::briefing::{Brief, Briefing};
use crate::log::record::Setup;
use crate::notes::Note;
use crate::permissions::Permissions;
use crate::toolbox::{Extras, is_lean};

const SYSTEM_PROMPT: &str = include_str!("../config/prompts/system.md");
const CODING_PROMPT: &str = include_str!("../config/prompts/coding.md");
const LEAN_PROMPT: &str = include_str!("../config/prompts/lean.md");
const STATUS_LINES: usize = 40;
const LINE_CHARS: usize = 200;

impl Engine {
    pub(crate) fn offered_tools<'a>(
        &'a self,
        setup: &'a Setup,
    ) -> impl Iterator<Item = &'a dyn Tool> {
        let shared = self.tools.iter().map(AsRef::as_ref);
        let output = setup.output_schema.iter().map(|schema| schema as &dyn Tool);
        shared.filter(|tool| setup.offers(&tool.spec().name)).chain(output)
    }

    pub(crate) fn prefix(
        &self,
        setup: &Setup,
        permissions: Option<&Arc<Permissions>>,
        env: &Env,
        extras: Extras<'_>,
    ) -> Prefix {
        let toolbox = self.toolbox(setup, permissions.map(AsRef::as_ref), env, extras);
        let style = permissions.map(|p| self.output_style(setup, p)).unwrap_or_default();
        let base = setup.system_prompt.clone().unwrap_or_else(|| {
            let wishes = permissions.map(|p| wishes(&p.settings)).unwrap_or_default();
            system_prompt(&style, is_lean(extras.window)) + &wishes
        });
        let parts = [&base, setup.append_system_prompt.as_deref().unwrap_or_default()];
        let system: Vec<_> = parts.into_iter().filter(|part| !part.is_empty()).collect();
        Prefix::new(toolbox.definitions(), &system.join("\n\n"))
    }

    pub(crate) async fn project_briefing(
        &self,
        brief: &Brief,
        permissions: &Arc<Permissions>,
    ) -> Briefing {
        let environment = async {
            if brief.is_opening { Some(self.environment_note(brief).await) } else { None }
        };
        let from_files = async {
            let Mentions { briefing: mentions, files } = self.mentions(brief, permissions).await;
            let mut briefing =
                match brief.setup.role.omits_instructions || brief.setup.sources.is_bare {
                    true => Briefing::default(),
                    false => self.instruction_briefing(brief, permissions, &files).await,
                };
            briefing.notes.extend(self.changes_note(brief, files).await);
            briefing.notes.extend(mentions.notes);
            briefing.problems.extend(mentions.problems);
            briefing
        };
        let (environment, mut briefing, agents) =
            tokio::join!(environment, from_files, self.agent_briefing(brief, permissions));
        let directories = directories_note(brief, permissions);
        briefing.notes.splice(..0, environment.into_iter().chain(directories).chain(agents.notes));
        briefing.problems.extend(agents.problems);
        briefing
    }

    async fn environment_note(&self, brief: &Brief) -> Note {
        let Brief { session, cwd, shell_cwd, env, setup, .. } = brief;
        let git = match setup.role.omits_instructions || setup.sources.is_bare {
            true => String::new(),
            false => self.git_snapshot(session, cwd, env).await,
        };
        let (os, arch) = (std::env::consts::OS, std::env::consts::ARCH);
        let shell =
            env.get("SHELL").filter(|shell| shell.ends_with("/zsh")).map_or("bash", |_| "zsh");
        let mut cwd = cwd.display().to_string();
        // A compaction takes the `cd` out of the conversation, and leaves the shell where it is.
        if *shell_cwd != brief.cwd {
            let now = shell_cwd.display();
            let _ = write!(cwd, "\nThe shell has moved to {now}, where relative paths start.");
        }
        let facts =
            format!("Working directory: {cwd}\nPlatform: {os} ({arch})\nShell: {shell}\n{git}");
        Note::new(ContextKind::Environment, facts.trim_end())
    }
}

/// The additional directories, when the conversation does not know them as they are.
fn directories_note(brief: &Brief, permissions: &Permissions) -> Option<Note> {
    let told = versions::Versions::new(&brief.known, "directories");
    let paths = permissions.directories.iter().map(|path| format!("- {}\n", path.display()));
    let text = match (excerpt(&paths.collect::<String>()), told.latest("")) {
        (list, None) if list.is_empty() => return None,
        (list, _) if list.is_empty() => "There are no further working directories now.".to_owned(),
        (list, _) => format!("Further working directories:\n{}", list.trim_end()),
    };
    let version = versions::digest(&text);
    (told.latest("") != Some(&version)).then(|| Note {
        key: Some(told.next_key("", &version)),
        ..Note::new(ContextKind::Environment, &text)
    })
}

fn system_prompt(Style { about, text, .. }: &Style, is_lean: bool) -> String {
    let coding = if about.keeps_coding_instructions { CODING_PROMPT } else { "" };
    let base = if is_lean { LEAN_PROMPT } else { SYSTEM_PROMPT };
    let mut prompt = base.trim_end().replace("{coding}\n", coding).replace("\n\n\n", "\n\n");
    if !text.is_empty() {
        let rank = "On your role, your tone and the form of your messages, it wins over the above.";
        let _ = write!(prompt, "\n\n# Output style: {}\n\n{rank}\n\n{text}", about.name);
    }
    prompt
}

/// What the settings ask of the model's writing.
fn wishes(settings: &Settings) -> String {
    let wishes = [
        ("language", "Write to the user in this language, and leave code and names as they are"),
        ("attribution.commit", "End the message of each commit that you make with this"),
        ("attribution.pr", "End the description of each pull request that you open with this"),
    ];
    let stated = |(key, wish)| {
        let text = settings.texts(key).next_back()?.trim();
        (!text.is_empty()).then(|| format!("\n\n{wish}:\n{}", excerpt(text).trim_end()))
    };
    wishes.into_iter().filter_map(stated).collect()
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

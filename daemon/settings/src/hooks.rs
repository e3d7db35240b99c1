//! Hooks as users write them. One that is malformed is left out alone, and always reported.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clauded_proto::{HookEvent, HookInfo, HookName, HookStatus, one_line};
use serde::Deserialize;
use serde_json::{Map, Value};

const NAME_CHARS: usize = 200;
const PROBLEMS: usize = 50;
/// A shorter value could stand in a command by chance.
const TELLING_BYTES: usize = 8;
const LONGEST_TIMEOUT_SECONDS: f64 = 86_400.0;
/// Tools under the names that older set-ups use.
const FORMER_NAMES: [(&str, &str); 2] = [("Task", "Agent"), ("KillShell", "TaskStop")];

#[derive(Debug, Default)]
pub struct Hooks {
    pub hooks: Vec<Hook>,
    /// For the user. Each names its source.
    pub problems: Vec<String>,
}

#[derive(Debug, Clone)]
pub struct Hook {
    pub event: HookEvent,
    pub matcher: Arc<Matcher>,
    pub handler: Handler,
    /// Its `if`, which is a permission rule.
    pub condition: Option<String>,
    pub timeout: Option<Duration>,
    /// A failure counts as an objection.
    pub fails_closed: bool,
    pub is_async: bool,
    /// An objection from the background starts a turn.
    pub wakes: bool,
    pub once: bool,
    pub status_message: Option<String>,
    pub source: HookSource,
}

#[derive(Debug, Clone, PartialEq)]
pub struct HookSource {
    /// The file and line, or the plugin, skill or agent.
    pub label: String,
    pub status: HookStatus,
    pub is_managed: bool,
    /// The user gave it for this session, and so for the code that is here.
    pub is_chosen_here: bool,
    /// What a leading `/` means in its `if`.
    pub root: PathBuf,
    /// The directory whose `.claude` folder has it, if it is a project's.
    pub project: Option<PathBuf>,
    /// For its command, such as `CLAUDE_PLUGIN_ROOT`.
    pub variables: BTreeMap<String, String>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum Handler {
    Command {
        command: String,
        /// With these, no shell is used.
        args: Option<Vec<String>>,
    },
    Http {
        url: String,
        #[serde(default)]
        headers: BTreeMap<String, String>,
        #[serde(default)]
        allowed_env_vars: Vec<String>,
    },
    Prompt {
        prompt: String,
        model: Option<String>,
        #[serde(default)]
        continue_on_block: bool,
    },
    Agent {
        prompt: String,
        model: Option<String>,
    },
    /// A function of the session's client.
    Callback {
        id: String,
    },
    McpTool {
        server: String,
        tool: String,
        #[serde(default)]
        input: Map<String, Value>,
    },
}

#[derive(Debug)]
pub struct Matcher {
    pub text: String,
    pattern: Pattern,
}

#[derive(Debug)]
enum Pattern {
    All,
    Names(Vec<String>),
    /// In JavaScript's dialect, since matchers are written with its look-arounds.
    Regex(regress::Regex),
}

impl Hooks {
    /// `events` is the value of a `hooks` key, or a whole `hooks.json` that has such a key.
    pub fn add_all(&mut self, events: &Value, source: &HookSource) {
        let Some(events) = events.get("hooks").unwrap_or(events).as_object() else {
            return self.report(source, "`hooks` must be an object with a list for each event");
        };
        for (event, groups) in events {
            match groups {
                Value::Array(groups) => groups.iter().for_each(|it| self.add(event, it, source)),
                Value::Null => {}
                _ => self.report_no_list(event, source),
            }
        }
    }

    /// One item of an event's list.
    pub(crate) fn add(&mut self, event: &str, group: &Value, source: &HookSource) {
        let read = || -> Result<_, String> {
            let event = read_event(event)?;
            let handlers = group["hooks"].as_array().ok_or_else(|| {
                format!("each item of `{event}` must be an object with a list `hooks`")
            })?;
            Ok((event, Arc::new(Matcher::new(event, &group["matcher"])?), handlers))
        };
        let (event, matcher, handlers) = match read() {
            Ok(read) => read,
            Err(cause) => return self.report(source, &cause),
        };
        for handler in handlers {
            match Hook::new(event, &matcher, handler, source) {
                Ok(hook) => self.hooks.push(hook),
                Err(cause) => self.report(source, &format!("in a {event} hook, {cause}")),
            }
        }
    }

    pub(crate) fn report_no_list(&mut self, event: &str, source: &HookSource) {
        // JSON has no comments, so people write them as keys.
        if !(event.starts_with(['_', '$', '/']) || event == "description") {
            let event = one_line(event, 80);
            self.report(source, &format!("`{event}` must be an event with a list in [ ]"));
        }
    }

    pub fn report(&mut self, source: &HookSource, cause: &str) {
        let problem = match self.problems.len() {
            ..PROBLEMS => format!("{}: {cause}. That hook does not run.", source.label),
            _ => format!("More hooks than these {PROBLEMS} have mistakes, and do not run."),
        };
        if !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }
}

impl Hook {
    fn new(
        event: HookEvent,
        matcher: &Arc<Matcher>,
        written: &Value,
        source: &HookSource,
    ) -> Result<Self, String> {
        let mut fields =
            written.as_object().ok_or("each item of `hooks` must be an object")?.clone();
        fields.retain(|_, value| !value.is_null());
        if let Value::String(kind) = fields.entry("type").or_insert("command".into()) {
            *kind = kind.trim().to_lowercase();
        }
        let text = |name: &str| match fields.get(name) {
            Some(Value::String(text)) => Ok(Some(text.clone()).filter(|text| !text.is_empty())),
            Some(_) => Err(format!("`{name}` must be a text in quotes")),
            None => Ok(None),
        };
        let flag = |name: &str| {
            let Some(value) = fields.get(name) else { return Ok(false) };
            let flag = value.as_bool().or_else(|| value.as_str()?.parse().ok());
            flag.ok_or_else(|| format!("`{name}` must be true or false"))
        };
        let timeout = fields.get("timeout").map(|value| {
            let seconds = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
            let seconds = seconds.filter(|seconds| *seconds > 0.0);
            let seconds = seconds.ok_or("`timeout` must be a number of seconds above zero")?;
            Ok::<_, &str>(Duration::from_secs_f64(seconds.min(LONGEST_TIMEOUT_SECONDS)))
        });
        if text("shell")?.is_some_and(|shell| shell != "bash") {
            return Err("`shell` can only be bash".into());
        }
        for name in ["type", "command", "url", "prompt", "server", "tool"] {
            if fields.contains_key(name) && text(name)?.is_none() {
                return Err(format!("`{name}` is empty"));
            }
        }
        let handler = Handler::deserialize(Value::Object(fields.clone()));
        let wakes = flag("asyncRewake")?;
        Ok(Self {
            event,
            matcher: Arc::clone(matcher),
            handler: handler.map_err(|error| one_line(&error.to_string(), NAME_CHARS))?,
            condition: text("if")?,
            timeout: timeout.transpose()?,
            // Whoever misspells this meant to be strict.
            fails_closed: text("onFailure")?.is_some_and(|choice| choice != "continue"),
            is_async: flag("async")? || wakes,
            wakes,
            once: flag("once")?,
            status_message: text("statusMessage")?,
            source: source.clone(),
        })
    }

    pub fn name(&self) -> HookName {
        // A plugin's values are filled in, and may be long or secret.
        let filled = self.source.variables.iter().filter(|(_, value)| value.len() >= TELLING_BYTES);
        let mut filled: Vec<_> = filled.collect();
        filled.sort_by_key(|(_, value)| std::cmp::Reverse(value.len()));
        let name = filled.into_iter().fold(self.handler.describe().1, |name, (variable, value)| {
            name.replace(value, &format!("${variable}"))
        });
        HookName { name: one_line(&name, NAME_CHARS), source: self.source.label.clone() }
    }

    pub fn info(&self) -> HookInfo {
        HookInfo {
            event: self.event,
            matcher: self.matcher.text.clone(),
            condition: self.condition.clone(),
            kind: self.handler.describe().0.into(),
            hook: self.name(),
            status: self.source.status,
        }
    }
}

impl Handler {
    /// Its type, and what it runs.
    pub(crate) fn describe(&self) -> (&'static str, String) {
        match self {
            Self::Command { command, args } => {
                let words = [command].into_iter().chain(args.iter().flatten());
                ("command", words.cloned().collect::<Vec<_>>().join(" "))
            }
            Self::Http { url, .. } => ("http", origin_of(url)),
            Self::Prompt { prompt, .. } => ("prompt", prompt.clone()),
            Self::Agent { prompt, .. } => ("agent", prompt.clone()),
            Self::Callback { id } => ("callback", id.clone()),
            Self::McpTool { server, tool, .. } => ("mcp_tool", format!("{tool} of {server}")),
        }
    }
}

impl Matcher {
    fn new(event: HookEvent, written: &Value) -> Result<Self, String> {
        let text = match written {
            Value::Null => "",
            Value::String(text) => text.trim(),
            _ => return Err(format!("the `matcher` of a {event} hook must be a text in quotes")),
        };
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_- ,|".contains(c);
        let pattern = match text {
            "" | "*" => Pattern::All,
            // It names the files to watch, and is held against their last part.
            _ if event == HookEvent::FileChanged && !text.contains(['*', '[', '(', '?']) => {
                let last = |path: String| path.rsplit('/').next().unwrap_or_default().to_owned();
                Pattern::Names(paths_in(text).map(last).collect())
            }
            _ if text.chars().all(is_plain) => {
                let current = |name: &str| {
                    let former = FORMER_NAMES.iter().find(|(former, _)| *former == name);
                    former.map_or(name, |(_, current)| current).to_owned()
                };
                Pattern::Names(text.split(['|', ',']).map(str::trim).map(current).collect())
            }
            _ => Pattern::Regex(regress::Regex::new(text).map_err(|error| {
                let text = one_line(text, NAME_CHARS);
                format!("the matcher `{text}` of a {event} hook is not a valid regex ({error})")
            })?),
        };
        Ok(Self { text: if text == "*" { "" } else { text }.to_owned(), pattern })
    }

    /// The files that it names, for FileChanged.
    pub fn paths(&self) -> impl Iterator<Item = String> {
        paths_in(&self.text)
    }

    pub fn matches(&self, subject: &str) -> bool {
        match &self.pattern {
            Pattern::All => true,
            Pattern::Names(names) => names.iter().any(|name| name == subject),
            Pattern::Regex(regex) => regex.find(subject).is_some(),
        }
    }
}

/// The rest of an address may be a secret.
pub(crate) fn origin_of(url: &str) -> String {
    let (scheme, rest) = url.split_once("://").unwrap_or(("", url));
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    format!("{scheme}://{}", authority.rsplit('@').next().unwrap_or_default())
}

/// People write them as a regex too.
fn paths_in(matcher: &str) -> impl Iterator<Item = String> {
    let paths = matcher.split(['|', ',']).map(|it| it.trim().trim_matches(['^', '$', '(', ')']));
    paths.filter(|path| !path.is_empty()).map(|path| path.replace('\\', ""))
}

fn read_event(name: &str) -> Result<HookEvent, String> {
    match HookEvent::deserialize(Value::from(name)) {
        Ok(HookEvent::Other) | Err(_) => Err(format!(
            "there is no event `{}`; events are spelled like PreToolUse",
            one_line(name, 80)
        )),
        Ok(event) => Ok(event),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_matcher_is_a_list_of_names_or_else_an_unanchored_regex() {
        let tools = ["Edit", "NotebookEdit", "Write", "Agent", "mcp__a-b__put"];
        let matched = |text: &str| {
            let matcher = Matcher::new(HookEvent::PreToolUse, &text.into()).unwrap();
            tools.iter().filter(|tool| matcher.matches(tool)).copied().collect::<Vec<_>>().join(" ")
        };
        assert_eq!(matched("*"), tools.join(" "));
        assert_eq!(matched("Edit"), "Edit");
        assert_eq!(matched("edit|mcp__a-b"), "");
        assert_eq!(matched("Edit, Write | Task"), "Edit Write Agent");
        assert_eq!(matched("Edit.*"), "Edit NotebookEdit");
        assert_eq!(matched("mcp__a-b__.*"), "mcp__a-b__put");
        assert_eq!(matched("^(?!.*Edit|mcp)"), "Write Agent");
    }
}

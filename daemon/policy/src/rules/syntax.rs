//! Reads the text of one rule.

use clauded_proto::one_line;
use serde_json::Value;

use super::{RuleKind, paths, plain_host, wildcard};

/// Only for spotting a wrong case. A rule may name any other tool as well.
const KNOWN_TOOLS: &[&str] = &[
    "Agent",
    "AskUserQuestion",
    "Bash",
    "Edit",
    "EnterPlanMode",
    "ExitPlanMode",
    "Glob",
    "Grep",
    "LSP",
    "Memory",
    "Monitor",
    "MultiEdit",
    "NotebookEdit",
    "Read",
    "SendUserMessage",
    "SendMessage",
    "Skill",
    "Sleep",
    "Task",
    "TaskStop",
    "Transcript",
    "WebFetch",
    "WebSearch",
    "Workflow",
    "Write",
];
const BASH_PARAMETERS: &[&str] =
    &["dangerouslyDisableSandbox", "description", "run_in_background", "timeout"];

/// What is wrong with a rule. Each variant starts with the rule's text.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum RuleError {
    #[error("`{0}` does not start with a tool name; write `Tool` or `Tool(specifier)`")]
    NoTool(String),
    #[error("`{0}` is not in the form of a rule; write `{1}`")]
    Misspelled(String, String),
    #[error("`{0}` has nothing in its parentheses; leave them out to name the whole tool")]
    EmptySpecifier(String),
    #[error(
        "`{0}` would allow tools by a pattern; name each tool, or all of a server's with \
         `mcp__server`"
    )]
    AllowsByPattern(String),
    #[error(
        "`{0}` would allow a call by one parameter, which only ask and deny rules can match; \
         allow the whole tool"
    )]
    AllowsByParameter(String),
    #[error(
        "`{0}` has a specifier that this tool doesn't take; name the whole tool, or write \
         `Tool(parameter:value)` in an ask or deny rule"
    )]
    UnknownSpecifier(String),
    #[error("`{0}` is not a valid path pattern: {1}; put `\\` before a character meant literally")]
    BadPath(String, String),
    #[error("`{0}` has a pattern of over {most} bytes; split the rule", most = paths::MAX_BYTES)]
    LongPath(String),
    #[error("`{0}` starts at `~`, but HOME is not set; write the whole path after `//`")]
    NoHome(String),
}

pub(super) struct Parsed {
    pub(super) meanings: Vec<Meaning>,
    pub(super) error: Option<RuleError>,
}

pub(super) enum Meaning {
    /// A name, or a pattern for names.
    Tool(String),
    Command(String),
    Path(PathUse, String),
    Domain(String),
    Input(InputPattern),
}

#[derive(Clone, Copy)]
pub(super) enum PathUse {
    Read,
    Edit,
}

#[derive(Debug)]
pub(super) struct InputPattern {
    tool: String,
    field: Field,
    value: String,
}

#[derive(Debug)]
enum Field {
    Named(String),
    Any,
    AgentType,
    /// The skill's name, with or without its arguments.
    Skill,
    /// The name of a saved workflow, in a call that brings no script of its own.
    Workflow,
}

pub(super) fn parse(kind: RuleKind, text: &str) -> Parsed {
    let mut parser = Parser { kind, text, meanings: Vec::new(), error: None };
    parser.rule();
    let Parser { mut meanings, error, .. } = parser;
    if error.is_some() && kind == RuleKind::Allow {
        meanings.clear();
    }
    Parsed { meanings, error }
}

impl InputPattern {
    pub(super) fn matches(&self, tool: &str, input: &Value) -> bool {
        if !wildcard::matches(&self.tool, tool) {
            return false;
        }
        let text_matches = |text: &str| wildcard::matches(&self.value, text);
        let value_matches = |value: &Value| match value {
            // Tools take a boolean as a string too, in any case.
            Value::String(text) => match text.to_ascii_lowercase().parse::<bool>() {
                Ok(flag) if text_matches(&flag.to_string()) => true,
                _ => text_matches(text.trim()),
            },
            Value::Null => false,
            other => text_matches(&other.to_string()),
        };
        let text = |name: &str| input.get(name).and_then(Value::as_str).map(str::trim);
        match &self.field {
            Field::Named(name) => input.get(name).is_some_and(value_matches),
            Field::Any => input.as_object().is_some_and(|all| all.values().any(value_matches)),
            Field::AgentType => {
                let named = text("subagent_type").filter(|name| !name.is_empty());
                text_matches(named.unwrap_or("general-purpose"))
            }
            Field::Workflow => {
                ["script", "scriptPath"].iter().all(|key| input[key].is_null())
                    && input["name"].as_str().is_some_and(text_matches)
            }
            Field::Skill => text("skill").is_some_and(|name| {
                let name = name.trim_start_matches('/');
                text_matches(name)
                    || text_matches(&format!("{name} {}", text("args").unwrap_or_default()))
            }),
        }
    }
}

struct Parser<'a> {
    kind: RuleKind,
    text: &'a str,
    meanings: Vec<Meaning>,
    error: Option<RuleError>,
}

impl Parser<'_> {
    fn rule(&mut self) {
        let text = self.text.trim();
        let is_name = |c: char| c.is_ascii_alphanumeric() || "_-*.".contains(c);
        let (name, rest) = text.split_at(text.find(|c| !is_name(c)).unwrap_or(text.len()));
        if name.is_empty() {
            return self.fail(RuleError::NoTool);
        }
        let known = KNOWN_TOOLS.iter().find(|known| known.eq_ignore_ascii_case(name));
        let tool = known.copied().unwrap_or(name);
        let specifier = (!rest.is_empty()).then(|| {
            let inner = rest.trim_start().strip_prefix(['(', ':']).unwrap_or(rest);
            inner.trim_end_matches([',', ';']).strip_suffix(')').unwrap_or(inner)
        });
        let proper = match specifier {
            Some(specifier) => format!("{tool}({specifier})"),
            None => tool.to_owned(),
        };
        if proper != text {
            let proper = specifier.map_or(proper, |inner| format!("{tool}({})", inner.trim()));
            self.fail(|text| RuleError::Misspelled(text, proper));
        }
        let is_one_server = tool
            .strip_prefix("mcp__")
            .and_then(|rest| rest.split_once("__"))
            .is_some_and(|(server, _)| !server.contains('*'));
        if self.kind == RuleKind::Allow && tool.contains('*') && !is_one_server {
            self.fail(RuleError::AllowsByPattern);
        }
        let tool = if tool == "Task" { "Agent" } else { tool };
        match specifier.map(str::trim) {
            None | Some("*") => self.whole_tool(tool),
            Some("") => {
                self.fail(RuleError::EmptySpecifier);
                self.whole_tool(tool);
            }
            Some(specifier) => self.specifier(tool, specifier),
        }
    }

    fn whole_tool(&mut self, tool: &str) {
        let also: &[&str] = match tool {
            "Bash" => &["Monitor"],
            "Read" => &["Grep", "Glob", "LSP"],
            "Edit" => &["Write", "NotebookEdit"],
            _ => &[],
        };
        let names = [tool].into_iter().chain(also.iter().copied());
        self.meanings.extend(names.map(|name| Meaning::Tool(name.to_owned())));
        if tool.strip_prefix("mcp__").is_some_and(|server| !server.contains("__")) {
            self.meanings.push(Meaning::Tool(format!("{tool}__*")));
        }
    }

    fn specifier(&mut self, tool: &str, specifier: &str) {
        let is_name = |name: &str| {
            !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
        };
        let parameter = specifier
            .split_once(':')
            .map(|(name, value)| (name.trim(), value.trim()))
            .filter(|(name, _)| is_name(name));
        let restricts = self.kind != RuleKind::Allow;
        match (tool, parameter) {
            // `command` and `timeout` are programs too, and `name:*` is how a prefix is written.
            ("Bash", Some(("command" | "timeout", "*"))) => self.command(specifier),
            ("Bash", Some(("command", value))) if restricts => self.command(value),
            ("Bash", Some((name, value))) if BASH_PARAMETERS.contains(&name) => {
                self.parameter(tool, name, value);
            }
            ("Bash", _) => self.command(specifier),
            ("Read" | "Grep" | "Glob", _) => self.file(tool, PathUse::Read, specifier, parameter),
            ("Edit" | "Write" | "MultiEdit" | "NotebookEdit", _) => {
                self.file(tool, PathUse::Edit, specifier, parameter);
            }
            ("WebFetch", Some((name @ ("url" | "prompt"), value))) => {
                self.parameter(tool, name, value);
            }
            ("WebFetch", Some(("domain", value))) => self.domain(value, true),
            ("WebFetch", _) => self.domain(specifier, false),
            ("Agent" | "Skill" | "Workflow", _) => {
                let field = || match tool {
                    "Agent" => Field::AgentType,
                    "Skill" => Field::Skill,
                    _ => Field::Workflow,
                };
                let name = specifier.trim_start_matches('/');
                self.input(tool, field(), name);
                if let Some(prefix) = name.strip_suffix(":*") {
                    self.input(tool, field(), prefix);
                }
                // What a plugin brings is named `plugin:name`, so both readings hold.
                if let Some((name, value)) = parameter.filter(|_| restricts) {
                    self.parameter(tool, name, value);
                }
            }
            (_, Some((name, value))) => self.parameter(tool, name, value),
            (_, None) => {
                self.fail(RuleError::UnknownSpecifier);
                self.input(tool, Field::Any, specifier);
            }
        }
    }

    fn command(&mut self, pattern: &str) {
        self.meanings.push(Meaning::Command(pattern.to_owned()));
    }

    fn file(&mut self, tool: &str, path_use: PathUse, path: &str, parameter: Option<(&str, &str)>) {
        let path = match parameter {
            Some(("file_path" | "path" | "notebook_path", value)) => {
                // A parameter's value is a plain path, in which one slash is the root.
                let is_absolute = value.starts_with('/') && !value.starts_with("//");
                format!("{}{value}", if is_absolute { "/" } else { "" })
            }
            Some((name, value)) if self.kind != RuleKind::Allow => {
                self.parameter(tool, name, value);
                path.to_owned()
            }
            _ => path.to_owned(),
        };
        if path.len() > paths::MAX_BYTES {
            self.fail(|text| RuleError::LongPath(one_line(&text, 80)));
        }
        let path = match paths::check(&path) {
            Ok(()) => path,
            Err(problem) => {
                self.fail(|text| RuleError::BadPath(text, problem));
                paths::with_stars_only(&path)
            }
        };
        self.meanings.push(Meaning::Path(path_use, path));
    }

    fn domain(&mut self, written: &str, has_label: bool) {
        let written_host = written.rsplit_once("://").map_or(written, |(_, rest)| rest);
        let host = written_host.split('/').next().unwrap_or_default();
        let host = match host.split_once(':') {
            Some((label, host)) if label.eq_ignore_ascii_case("domain") => host,
            Some((host, port)) if !port.contains(':') => host,
            _ => host,
        };
        if !has_label || host != written {
            self.fail(|text| RuleError::Misspelled(text, format!("WebFetch(domain:{host})")));
        }
        self.meanings.push(Meaning::Domain(plain_host(host)));
    }

    fn parameter(&mut self, tool: &str, name: &str, value: &str) {
        if self.kind == RuleKind::Allow {
            self.fail(RuleError::AllowsByParameter);
        }
        self.input(tool, Field::Named(name.to_owned()), value);
    }

    fn input(&mut self, tool: &str, field: Field, value: &str) {
        let is_server = tool.strip_prefix("mcp__").is_some_and(|server| !server.contains("__"));
        let tool = if is_server { format!("{tool}__*") } else { tool.to_owned() };
        self.meanings.push(Meaning::Input(InputPattern { tool, field, value: value.to_owned() }));
    }

    fn fail(&mut self, error: impl FnOnce(String) -> RuleError) {
        self.error.get_or_insert_with(|| error(self.text.to_owned()));
    }
}

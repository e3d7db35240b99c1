//! The order in which rules, protected paths and the mode decide a call.

use std::path::{Path, PathBuf};

use clauded_proto::{Env, Home, PermissionMode, Rule, Ruling, Verdict};
use serde_json::Value;

use crate::rules::Rules;
use crate::{Access, FileKind, Files, McpAccess, RuleKind, RuleSet, SandboxPolicy, Target};

/// Everything that a decision depends on. The paths have their links resolved.
#[derive(Clone, Copy)]
pub struct Policy<'a> {
    pub mode: PermissionMode,
    /// Nobody is there to answer.
    pub headless: bool,
    pub rules: &'a [&'a RuleSet],
    pub project: &'a Path,
    pub additional_directories: &'a [PathBuf],
    pub env: &'a Env,
    /// The daemon's home, with its database, token and saved key.
    pub daemon_home: &'a Path,
    /// The one folder in the daemon's home that this session may read.
    pub session_folder: &'a Path,
    /// Those in force, under both their names, and folders of skills and agents. They are protected
    /// wherever they lie.
    pub settings_files: &'a [PathBuf],
    /// `Some` when the sandbox is on.
    pub sandbox: Option<&'a SandboxPolicy>,
    /// A command can be kept from writing and from the network.
    pub can_confine: bool,
    pub files: &'a dyn Files,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Decision {
    pub ruling: Ruling,
    /// Rules that together would allow this call next time.
    pub suggestions: Vec<String>,
    /// It only reads, so it may run beside other such calls.
    pub parallel_safe: bool,
}

pub(crate) const HOME_IS_CLOSED: &str = "the daemon's own files are closed to tools";

impl<'a> Policy<'a> {
    pub fn decide(&self, tool: &str, input: &Value, access: &Access) -> Decision {
        let call = Call { tool, input };
        if let Some(rule) = self.rule_for_call(RuleKind::Deny, call) {
            return denied_by(rule, "this call").into();
        }
        match access {
            Access::Command(command) => self.decide_command(call, command),
            Access::Read(target) => {
                Decision { parallel_safe: true, ..self.decide_read(call, target) }
            }
            Access::Write(target) => self.decide_write(call, target),
            Access::Network { host, .. } => self.decide_network(call, host),
            Access::Page { host, is_private } => self.decide_page(call, host, *is_private),
            Access::WebSearch => self.decide_search(call),
            Access::Mcp(access) => self.decide_mcp(call, access),
            Access::Question(_) => self.ask_a_person("the model has a question".into()).into(),
            Access::ExitPlan(_) if self.mode == PermissionMode::Plan => {
                self.ask_a_person("a plan needs the user's approval".into()).into()
            }
            Access::ExitPlan(_) => {
                Ruling::new(Verdict::Deny, "the session is not in plan mode").into()
            }
            Access::EnterPlan if self.headless => {
                Ruling::new(Verdict::Deny, "nobody is there to approve a plan").into()
            }
            Access::Agent | Access::OtherSession => self.decide_reach(call, access),
            Access::OtherMachine if self.mode == PermissionMode::Plan => {
                Ruling::new(Verdict::Deny, "no other machine may be told in plan mode").into()
            }
            // No rule or mode lets it pass.
            Access::OtherMachine => self.ask_a_person("it messages another machine".into()).into(),
            // Its agents' calls are each decided, but there may be a thousand agents.
            Access::Workflow(saved) => {
                self.decide_named(call, saved.as_deref(), "it runs a script that starts agents")
            }
            Access::Skill { name, grants } => {
                self.decide_named(call, Some(name), &format!("the skill {grants}"))
            }
            Access::Routine => self.decide_routine(call),
            Access::Worktree if self.mode == PermissionMode::Plan => {
                Ruling::new(Verdict::Deny, "no worktree may be made or removed in plan mode").into()
            }
            Access::EnterPlan | Access::Worktree | Access::Session => {
                match self.rule_for_call(RuleKind::Ask, call) {
                    Some(rule) => self.asked_by(rule, "this call").into(),
                    None => Ruling::new(Verdict::Allow, "it only acts on this session").into(),
                }
            }
        }
    }

    /// Asks, or denies where no answer can come.
    pub fn ask_a_person(&self, reason: String) -> Ruling {
        if self.headless {
            Ruling::new(Verdict::Deny, format!("{reason}, and nobody is there to ask"))
        } else if self.mode == PermissionMode::DontAsk {
            Ruling::new(Verdict::Deny, format!("{reason}, and the mode is dontAsk"))
        } else {
            Ruling::new(Verdict::Ask, reason)
        }
    }

    /// For a call that sets another session to work.
    fn decide_reach(&self, call: Call<'_>, access: &Access) -> Decision {
        let is_agent = *access == Access::Agent;
        if !is_agent && self.mode == PermissionMode::Plan {
            return Ruling::new(Verdict::Deny, "no other session may be told in plan mode").into();
        }
        if let Some(rule) = self.rule_for_call(RuleKind::Ask, call) {
            return self.asked_by(rule, "this call").into();
        }
        match self.allowed_outright(call) {
            Some(ruling) => ruling.into(),
            None if !is_agent => Decision {
                suggestions: vec![call.tool.to_owned()],
                ..self.ask_a_person("it messages another of your sessions".into()).into()
            },
            None if self.mode == PermissionMode::Auto => {
                self.left_open("it starts an agent".into(), Vec::new())
            }
            None => Ruling::new(Verdict::Allow, "the agent's own calls are each decided").into(),
        }
    }

    /// For a call that needs a rule for its tool, or for the thing with this name.
    fn decide_named(&self, call: Call<'_>, name: Option<&str>, reason: &str) -> Decision {
        if let Some(rule) = self.rule_for_call(RuleKind::Ask, call) {
            return self.asked_by(rule, "this call").into();
        }
        let rule = name.map_or(call.tool.to_owned(), |name| format!("{}({name})", call.tool));
        match self.allowed_outright(call) {
            Some(ruling) => ruling.into(),
            None => self.left_open(reason.into(), vec![rule]),
        }
    }

    /// Not even auto mode's judge decides on it, since nobody may be there to see what comes of it.
    fn decide_routine(&self, call: Call<'_>) -> Decision {
        if self.mode == PermissionMode::Plan {
            return Ruling::new(Verdict::Deny, "no routine may be set going in plan mode").into();
        }
        if let Some(rule) = self.rule_for_call(RuleKind::Ask, call) {
            return self.asked_by(rule, "this call").into();
        }
        let asking = || Decision {
            suggestions: vec![call.tool.to_owned()],
            ..self.ask_a_person("it sets work going that outlives this session".into()).into()
        };
        self.allowed_outright(call).map_or_else(asking, Decision::from)
    }

    fn decide_read(&self, call: Call<'_>, target: &Target) -> Decision {
        let path = self.shown(&target.named);
        if let Some(rule) = self.restricting_read(RuleKind::Deny, target) {
            return denied_by(rule, &path).into();
        }
        if self.is_closed_to_reading(&target.resolved) {
            return Ruling::new(Verdict::Deny, HOME_IS_CLOSED).into();
        }
        // The daemon's and its clients' hold the provider's key.
        if target.resolved.starts_with("/proc") && target.resolved.ends_with("environ") {
            return Ruling::new(Verdict::Deny, "a process's environment is closed to tools").into();
        }
        let asking = self.rule_for_call(RuleKind::Ask, call);
        if let Some(rule) = asking.or_else(|| self.restricting_read(RuleKind::Ask, target)) {
            return self.asked_by(rule, &path).into();
        }
        if target.resolved.starts_with(self.session_folder) {
            return Ruling::new(Verdict::Allow, "it reads this session's own files").into();
        }
        if let Some(ruling) = self.allowed_outright(call) {
            return ruling.into();
        }
        if let Some(rule) = self.allowing(target, Rules::for_read) {
            return allowed_by(vec![rule]).into();
        }
        if self.is_inside(&target.resolved) {
            return Ruling::new(Verdict::Allow, "it reads inside the project").into();
        }
        let reason = format!("it reads {}, outside the project", self.shown(&target.resolved));
        self.left_open(reason, self.suggest_path("Read", target).unwrap_or_default())
    }

    fn decide_write(&self, call: Call<'_>, target: &Target) -> Decision {
        let path = self.shown(&target.named);
        if let Some(rule) = self.restricting_write(RuleKind::Deny, target) {
            return denied_by(rule, &path).into();
        }
        if self.is_closed_to_writing(&target.resolved) {
            return Ruling::new(Verdict::Deny, HOME_IS_CLOSED).into();
        }
        if self.mode == PermissionMode::Plan {
            return Ruling::new(Verdict::Deny, "no file may be changed in plan mode").into();
        }
        let asking = self.rule_for_call(RuleKind::Ask, call);
        if let Some(rule) = asking.or_else(|| self.restricting_write(RuleKind::Ask, target)) {
            return self.asked_by(rule, &path).into();
        }
        if let Some(name) = self.protected(target) {
            return self.ask_a_person(format!("{name} is a protected path")).into();
        }
        if let Some(ruling) = self.allowed_outright(call) {
            return ruling.into();
        }
        if let Some(rule) = self.allowing(target, Rules::for_edit) {
            return allowed_by(vec![rule]).into();
        }
        let reason = match (self.is_inside(&target.resolved), self.frees_edits()) {
            (true, Some(reason)) => return Ruling::new(Verdict::Allow, reason).into(),
            (true, None) => format!("it changes {path}"),
            (false, _) => {
                format!("it changes {}, outside the project", self.shown(&target.resolved))
            }
        };
        self.left_open(reason, self.suggest_path("Edit", target).unwrap_or_default())
    }

    fn decide_mcp(&self, call: Call<'_>, access: &McpAccess) -> Decision {
        let (name, is_read_only) = match access {
            McpAccess::Tool { full_name, is_read_only } => (full_name.as_str(), *is_read_only),
            McpAccess::Resources => (call.tool, Some(true)),
        };
        let unaliased = Call { tool: name, ..call };
        let rule = |kind| self.rule_for_call(kind, call).or(self.rule_for_call(kind, unaliased));
        let is_planning = self.mode == PermissionMode::Plan;
        if let Some(rule) = rule(RuleKind::Deny) {
            return denied_by(rule, "this call").into();
        }
        if is_planning && is_read_only == Some(false) {
            let reason = "its server says that it changes things, which nothing may in plan mode";
            return Ruling::new(Verdict::Deny, reason).into();
        }
        if let Some(rule) = rule(RuleKind::Ask) {
            return self.asked_by(rule, "this call").into();
        }
        if is_planning && is_read_only.is_none() {
            let reason = "the mode is plan, and its server does not say that it only reads";
            return self.ask_a_person(reason.into()).into();
        }
        if *access == McpAccess::Resources {
            return Ruling::new(Verdict::Allow, "it only reads an MCP server's resources").into();
        }
        match self.allowed_outright(call).or_else(|| self.allowed_outright(unaliased)) {
            Some(ruling) => ruling.into(),
            None => self.left_open("it calls an MCP server".into(), vec![call.tool.to_owned()]),
        }
    }

    pub(crate) fn find_rule(
        &self,
        kind: RuleKind,
        find: impl Fn(&'a Rules) -> Option<&'a Rule>,
    ) -> Option<&'a Rule> {
        self.rules.iter().find_map(|set| find(set.of(kind)))
    }

    /// A rule that needs to know only the tool and its input.
    pub(crate) fn rule_for_call(&self, kind: RuleKind, call: Call<'_>) -> Option<&'a Rule> {
        let Call { tool, input } = call;
        self.find_rule(kind, |rules| rules.for_tool(tool).or_else(|| rules.for_input(tool, input)))
    }

    pub(crate) fn restricting_read(&self, kind: RuleKind, target: &Target) -> Option<&'a Rule> {
        self.find_rule(kind, |rules| target.names().find_map(|path| rules.for_read(path)))
    }

    /// What may not be read may not be changed either.
    pub(crate) fn restricting_write(&self, kind: RuleKind, target: &Target) -> Option<&'a Rule> {
        self.find_rule(kind, |rules| target.names().find_map(|path| rules.for_edit(path)))
            .or_else(|| (kind == RuleKind::Deny).then(|| self.restricting_read(kind, target))?)
    }

    /// Both of the target's names must be allowed, though not by the same rule.
    pub(crate) fn allowing(
        &self,
        target: &Target,
        find: fn(&'a Rules, &Path) -> Option<&'a Rule>,
    ) -> Option<&'a Rule> {
        let rules =
            target.names().map(|path| self.find_rule(RuleKind::Allow, |rules| find(rules, path)));
        rules.reduce(|first, second| second.and(first))?
    }

    /// By bypass mode, or by a rule for the whole tool.
    pub(crate) fn allowed_outright(&self, call: Call<'_>) -> Option<Ruling> {
        if self.mode == PermissionMode::BypassPermissions {
            return Some(Ruling::new(Verdict::Allow, "the mode is bypassPermissions"));
        }
        Some(allowed_by(vec![self.rule_for_call(RuleKind::Allow, call)?]))
    }

    pub(crate) fn asked_by(&self, rule: &Rule, what: &str) -> Ruling {
        let ruling = self.ask_a_person(format!("the ask rule {} matches {what}", rule.text));
        Ruling { rules: vec![rule.clone()], ..ruling }
    }

    /// For a call that nothing has allowed or held back.
    pub(crate) fn left_open(&self, reason: String, suggestions: Vec<String>) -> Decision {
        let ruling = match self.mode {
            PermissionMode::Auto => Ruling::new(Verdict::Judge, reason),
            _ => self.ask_a_person(reason),
        };
        Decision { ruling, suggestions, parallel_safe: false }
    }

    /// The reason, if the mode lets files in the project be changed.
    pub(crate) fn frees_edits(&self) -> Option<&'static str> {
        match self.mode {
            PermissionMode::AcceptEdits => Some("acceptEdits mode allows edits in the project"),
            PermissionMode::Auto => Some("auto mode allows edits in the project"),
            _ => None,
        }
    }

    pub(crate) fn working_directories(&self) -> impl Iterator<Item = &'a Path> + use<'a> {
        [self.project].into_iter().chain(self.additional_directories.iter().map(PathBuf::as_path))
    }

    pub(crate) fn is_inside(&self, resolved: &Path) -> bool {
        self.working_directories().any(|directory| resolved.starts_with(directory))
    }

    pub(crate) fn is_closed_to_reading(&self, resolved: &Path) -> bool {
        resolved.starts_with(self.daemon_home)
            && !resolved.starts_with(self.session_folder)
            && !Home::opens(self.daemon_home, resolved, false)
    }

    pub(crate) fn is_closed_to_writing(&self, resolved: &Path) -> bool {
        resolved.starts_with(self.daemon_home) && !Home::opens(self.daemon_home, resolved, true)
    }

    pub(crate) fn home(&self) -> Option<&'a Path> {
        self.env.get("HOME").map(Path::new).filter(|home| home.is_absolute())
    }

    pub(crate) fn shown(&self, path: &Path) -> String {
        match path.strip_prefix(self.project) {
            Ok(rest) if rest.as_os_str().is_empty() => "the project's directory".to_owned(),
            Ok(rest) => rest.display().to_string(),
            Err(_) => path.display().to_string(),
        }
    }

    /// A rule for each of the target's names. It covers the directory around a file, unless that
    /// is the project, the home directory or something as wide.
    pub(crate) fn suggest_path(&self, tool: &str, target: &Target) -> Option<Vec<String>> {
        let is_directory = self.files.kind(&target.resolved) == Some(FileKind::Directory);
        let is_wide = |directory: &Path| {
            self.project.starts_with(directory)
                || self.home().is_some_and(|home| home.starts_with(directory))
                || directory.components().count() < 3
        };
        let rule = |path: &Path| {
            let directory = if is_directory { path } else { path.parent()? };
            let (path, end) = match is_wide(directory) {
                true if is_directory => return None,
                true => (path, ""),
                false => (directory, "/**"),
            };
            let (start, rest) =
                [("./", Some(self.project)), ("~/", self.home()), ("//", Some(Path::new("/")))]
                    .into_iter()
                    .find_map(|(start, anchor)| Some((start, path.strip_prefix(anchor?).ok()?)))?;
            let rest = rest
                .to_str()
                .filter(|rest| !rest.contains(|c: char| c.is_control() || c == '\\'))?;
            let pattern = format!("{start}{}{end}", globset::escape(rest));
            // A rule is read without that space, and would name another file.
            (!pattern.ends_with(char::is_whitespace)).then(|| format!("{tool}({pattern})"))
        };
        let mut rules = target.names().map(rule).collect::<Option<Vec<_>>>()?;
        rules.dedup();
        Some(rules)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Call<'a> {
    tool: &'a str,
    input: &'a Value,
}

impl From<Ruling> for Decision {
    fn from(ruling: Ruling) -> Self {
        Self { ruling, suggestions: Vec::new(), parallel_safe: false }
    }
}

pub(crate) fn denied_by(rule: &Rule, what: &str) -> Ruling {
    let reason = format!("the deny rule {} matches {what}", rule.text);
    Ruling { rules: vec![rule.clone()], ..Ruling::new(Verdict::Deny, reason) }
}

pub(crate) fn allowed_by(rules: Vec<&Rule>) -> Ruling {
    let texts: Vec<&str> = rules.iter().map(|rule| rule.text.as_str()).collect();
    let reason = match texts.as_slice() {
        [text] => format!("the rule {text} allows it"),
        _ => format!("the rules {} allow it", texts.join(", ")),
    };
    Ruling { rules: rules.into_iter().cloned().collect(), ..Ruling::new(Verdict::Allow, reason) }
}

//! Decides whether a call may run. Pure functions: callers resolve paths and ask the user.

use std::path::{Path, PathBuf};

use clauded_proto::{PermissionMode, Question};

/// Editing anything under one of these names can make another program run code, so it always asks.
const PROTECTED_NAMES: &[&str] = &[
    ".bash_login",
    ".bash_profile",
    ".bashrc",
    ".claude",
    ".claude.json",
    ".git",
    ".gitconfig",
    ".gitmodules",
    ".husky",
    ".idea",
    ".mcp.json",
    ".profile",
    ".vscode",
    ".zprofile",
    ".zshenv",
    ".zshrc",
];

/// What a call would touch.
#[derive(Debug, Clone, PartialEq)]
pub enum Access {
    /// A file, or everything under a directory.
    Read(Target),
    Write(Target),
    /// A shell command, which may do anything.
    Command(Command),
    /// A connection out of the sandbox.
    Network { host: String, port: u16 },
    /// The switch to plan mode.
    EnterPlan,
    /// The user's approval of this plan, which ends plan mode.
    ExitPlan(String),
    /// Answers from the user.
    Question(Vec<Question>),
    /// Only the session's own state, such as its tasks.
    Session,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Command {
    pub text: String,
    /// Where it starts, with links resolved.
    pub cwd: PathBuf,
    /// The model asks to run it with no sandbox or other restraint.
    pub unrestrained: bool,
    /// zsh reads some syntax differently from bash.
    pub in_zsh: bool,
}

/// What a sandboxed command may do to files. All else can be read and not written. The paths are
/// absolute, with links resolved, and need not exist.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct SandboxPaths {
    pub writable: Vec<PathBuf>,
    /// These win over `writable`.
    pub unwritable: Vec<PathBuf>,
    pub unreadable: Vec<PathBuf>,
    /// Exceptions inside an unreadable directory. An unreadable path at or below one still wins.
    pub readable: Vec<PathBuf>,
}

/// A path under both of its names. Both are absolute and hold no `..`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Target {
    /// As the model wrote it.
    pub named: PathBuf,
    /// With every link followed. This is what the tool opens.
    pub resolved: PathBuf,
}

/// Everything that a decision depends on. The paths have their links resolved.
#[derive(Debug, Clone)]
pub struct Policy<'a> {
    pub mode: PermissionMode,
    pub allowed_tools: Vec<&'a str>,
    pub denied_tools: Vec<&'a str>,
    /// Nobody is there to answer.
    pub headless: bool,
    pub project: &'a Path,
    /// The daemon's home, with its database, token and saved key.
    pub daemon_home: &'a Path,
    /// The one folder in the daemon's home that this session may read.
    pub session_folder: &'a Path,
}

/// A decision, with its reason in words for the user.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    Allow(String),
    Ask(String),
    Deny(String),
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error(
    "`{0}` is not a tool name. Rules with a specifier or a pattern are not supported yet; \
     name the whole tool, such as `Bash`"
)]
pub struct UnsupportedRule(String);

/// Refuses an entry of a tool list that [`Policy`] would not honour as its writer meant it.
pub fn check_tool_name(name: &str) -> Result<(), UnsupportedRule> {
    let is_name_char = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    if name.is_empty() || !name.chars().all(is_name_char) {
        return Err(UnsupportedRule(name.to_owned()));
    }
    Ok(())
}

impl Policy<'_> {
    pub fn decide(&self, tool: &str, access: &Access) -> Verdict {
        match self.decide_with_a_user(tool, access) {
            Verdict::Ask(reason) if self.headless => {
                Verdict::Deny(format!("{reason}, and nobody is there to ask"))
            }
            Verdict::Ask(reason) if self.mode == PermissionMode::DontAsk => {
                Verdict::Deny(format!("{reason}, and the mode is dontAsk"))
            }
            verdict => verdict,
        }
    }

    fn decide_with_a_user(&self, tool: &str, access: &Access) -> Verdict {
        if self.denied_tools.contains(&tool) {
            return Verdict::Deny(format!("{tool} is a disallowed tool"));
        }
        let unless_allowed = match access {
            Access::Session => return Verdict::Allow("it only acts on this session".into()),
            Access::Question(_) => return Verdict::Ask("the model has a question".into()),
            Access::Read(target) if target.resolved.starts_with(self.session_folder) => {
                return Verdict::Allow("it reads this session's own files".into());
            }
            Access::Read(target) | Access::Write(target)
                if target.resolved.starts_with(self.daemon_home) =>
            {
                return Verdict::Deny("the daemon's own files are closed to tools".into());
            }
            Access::Read(target) if self.is_in_project(target) => {
                return Verdict::Allow("it reads inside the project".into());
            }
            Access::Read(_) => "it reads outside the project",
            Access::Write(target) => match self.protected_name(target) {
                Some(name) => return Verdict::Ask(format!("{name} is a protected path")),
                None if !self.is_in_project(target) => "it changes a file outside the project",
                None if self.mode == PermissionMode::AcceptEdits => {
                    return Verdict::Allow("the mode is acceptEdits".into());
                }
                None => "it changes a file",
            },
            Access::Command(_) | Access::Network { .. } | Access::EnterPlan | Access::ExitPlan(_) => "it runs a command",
        };
        if self.mode == PermissionMode::BypassPermissions {
            Verdict::Allow("the mode is bypassPermissions".into())
        } else if self.allowed_tools.contains(&tool) {
            Verdict::Allow(format!("{tool} is an allowed tool"))
        } else {
            Verdict::Ask(unless_allowed.into())
        }
    }

    fn is_in_project(&self, target: &Target) -> bool {
        target.resolved.starts_with(self.project)
    }

    fn protected_name(&self, target: &Target) -> Option<&'static str> {
        // A project may itself lie under such a name, as a worktree in `.claude` does.
        let parts = [&target.named, &target.resolved]
            .into_iter()
            .flat_map(|path| path.strip_prefix(self.project).unwrap_or(path));
        parts.into_iter().find_map(|part| {
            PROTECTED_NAMES.iter().copied().find(|name| part.eq_ignore_ascii_case(name))
        })
    }
}

#[cfg(test)]
mod tests;

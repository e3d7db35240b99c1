//! What is known about the shell's variables, and which of them matter.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use clauded_proto::Env;

use super::builtins::COMPARISONS;
use super::flow::Flow;
use super::quoting::{EVALUATES, Piece};
use super::{Part, Word};
use crate::rules::{UNKNOWN, wildcard_matches};

/// These change how a program reports or what it builds for, and never which code it loads.
const SAFE: &str = "CARGO_INCREMENTAL CARGO_TERM_COLOR CGO_ENABLED CI CLICOLOR CLICOLOR_FORCE \
    COLORTERM COLUMNS DEBUG FORCE_COLOR GO111MODULE GOARCH GOOS LANG LANGUAGE LC_* LINES LOG_LEVEL \
    NODE_ENV NO_COLOR PYTHONDONTWRITEBYTECODE PYTHONHASHSEED PYTHONUNBUFFERED RUST_BACKTRACE \
    RUST_LOG RUST_TEST_THREADS TERM TZ";
/// A shell runs or expands what these hold.
const CODE: &str = "BASH_ALIASES BASH_CMDS BASH_ENV BASH_FUNC_* BASHOPTS ENV GIT_CONFIG_* NULLCMD \
    PROMPT_COMMAND PROMPT4 PS0 PS1 PS2 PS4 READNULLCMD SHELLOPTS ZDOTDIR";
const ZSH_CODE: &str = "aliases commands fpath functions galiases options saliases";
/// Programs run what these hold as a command.
const COMMANDS: &str = "*EDITOR *PAGER *_ASKPASS BROWSER GIT_EXTERNAL_DIFF GIT_PROXY_COMMAND \
    GIT_SSH GIT_SSH_COMMAND VISUAL";
/// The shell acts on these even when they aren't exported.
const STEERING: &str = "BASH* CDPATH EXECIGNORE GLOBIGNORE HOME IFS OLDPWD PATH POSIXLY_CORRECT \
    PWD TMPDIR TMPPREFIX cdpath path";
/// The shell or the Bash tool sets these, so the session's environment doesn't tell their values.
const MANAGED: &str = "*EDITOR *PAGER BASH* COPROC DIRSTACK FUNCNAME IFS MAPFILE OLDPWD OPTARG PS? \
    PWD REPLY SHLVL VISUAL ZSH* _ __* argv match MATCH path reply";
/// Whatever is assigned to these is evaluated as arithmetic.
const NUMBERS: &str =
    "BASHPID EPOCHSECONDS EUID HISTCMD LINENO OPTIND PPID RANDOM SECONDS SRANDOM UID";

#[derive(Default)]
pub(super) struct Variables {
    values: HashMap<String, Rc<[Word]>>,
    /// The names that were assigned, in order, to take back what a branch may have skipped.
    log: Vec<String>,
    /// When each name's value was last used, counted in tokens.
    used: HashMap<String, usize>,
    evaluated: HashSet<String>,
    not_numbers: HashSet<String>,
    /// The order of commands tells nothing about these.
    unstable: HashSet<String>,
    /// Something out of sight may have changed any variable.
    pub(super) is_env_stale: bool,
    pub(super) splitting_differs: bool,
    pub(super) globs_differ: bool,
}

/// Whether setting this for a command leaves an allow rule for that command in force.
pub(crate) fn is_safe_variable(assignment: &str) -> bool {
    is_in(SAFE, assignment.split('=').next().unwrap_or_default())
}

fn is_in(list: &str, name: &str) -> bool {
    list.split(' ').any(|pattern| wildcard_matches(pattern, name))
}

impl Variables {
    /// For a second pass that assumes nothing of what the first one saw change.
    pub(super) fn unstable(self) -> Self {
        Self {
            unstable: self.values.into_keys().collect(),
            is_env_stale: self.is_env_stale,
            splitting_differs: self.splitting_differs,
            globs_differ: self.globs_differ,
            ..Self::default()
        }
    }

    pub(super) fn mark(&self) -> usize {
        self.log.len()
    }

    pub(super) fn forget_since(&mut self, mark: usize) {
        for name in self.log.drain(mark.min(self.log.len())..) {
            self.values.insert(name, Rc::new([Word::unknown()]));
        }
    }

    pub(super) fn forget_all(&mut self) {
        self.values.values_mut().for_each(|value| *value = Rc::new([Word::unknown()]));
    }

    pub(super) fn is_assigned(&self, name: &str) -> bool {
        self.values.contains_key(name) || self.unstable.contains(name)
    }

    pub(super) fn note_evaluated(&mut self, name: &str) {
        self.evaluated.insert(name.to_owned());
    }

    /// Whether arithmetic may have met a value that is not a number.
    pub(super) fn evaluates_text(&self, env: &Env) -> bool {
        self.evaluated.iter().any(|name| {
            self.not_numbers.contains(name)
                || (is_in(MANAGED, name) && !is_in(NUMBERS, name))
                || env.get(name).is_some_and(|value| !Word::literal(value).is_number())
        })
    }
}

impl Flow<'_> {
    /// Every value that the variable may have here.
    pub(super) fn variable(&mut self, name: &str) -> Rc<[Word]> {
        let variables = &mut self.variables;
        let word = if variables.unstable.contains(name) {
            Word::unknown()
        } else if is_in(NUMBERS, name) {
            Word::number()
        } else if name == "PWD" && !variables.values.contains_key(name) {
            self.working_directory().map_or_else(Word::unknown, Word::literal)
        } else if is_in(MANAGED, name) {
            Word::unknown()
        } else {
            variables.used.insert(name.to_owned(), self.clock);
            if let Some(values) = variables.values.get(name) {
                return Rc::clone(values);
            }
            let value = self.env.get(name).filter(|_| !variables.is_env_stale);
            value.map_or_else(Word::unknown, Word::literal)
        };
        Rc::new([word])
    }

    pub(super) fn note_use(&mut self, name: &str) {
        self.script.shows_tests |= matches!(name, "_" | "BASH_REMATCH" | "MATCH" | "match");
        if self.secrets.iter().any(|secret| secret == name) {
            self.script.secret.get_or_insert_with(|| name.to_owned());
        }
    }

    /// A test only tells whether a secret is set, which is the way to ask without showing it.
    pub(super) fn testing<T>(
        &mut self,
        words: &[Vec<Piece>],
        follow: impl FnOnce(&mut Self) -> T,
    ) -> T {
        if words.iter().flatten().any(may_print) {
            return follow(self);
        }
        let used = self.script.secret.take();
        let outcome = follow(self);
        let tested = std::mem::replace(&mut self.script.secret, used);
        self.script.tested_secret = self.script.tested_secret.take().or(tested);
        outcome
    }

    /// Whether no program and no later command can behave differently for a change to it.
    pub(super) fn is_private(&self, name: &str) -> bool {
        is_safe_variable(name) || !(self.env.contains_key(name) || is_in(STEERING, name))
    }

    /// For an assignment that no part shows yet.
    pub(super) fn assign_visibly(&mut self, name: &str, values: Vec<Word>) {
        if !self.is_private(name) {
            let source = format!("{name}=…").into();
            let assignments = vec![format!("{name}={UNKNOWN}")];
            self.add(Part { source, assignments, ..Part::default() });
        }
        self.assign(name, values);
    }

    /// With no values, the variable becomes unknown.
    pub(super) fn assign(&mut self, name: &str, mut values: Vec<Word>) {
        values.iter().for_each(|value| self.inspect_assignment(name, value));
        if self.is_guessing || values.is_empty() {
            values = vec![Word::unknown()];
        }
        let was_used = self.variables.used.get(name).copied();
        // The loop's next round would use the new value where the old one was assumed.
        self.is_out_of_order |=
            self.loop_start().zip(was_used).is_some_and(|(start, used)| used > start);
        let variables = &mut self.variables;
        variables.splitting_differs |= name == "IFS";
        variables.globs_differ |= name == "GLOBIGNORE";
        variables.values.insert(name.to_owned(), values.into());
        variables.log.push(name.to_owned());
    }

    /// Looks for code in a value, whether it is assigned for good or for one command.
    pub(super) fn inspect_assignment(&mut self, name: &str, value: &Word) {
        if !value.is_number() {
            self.variables.not_numbers.insert(name.to_owned());
        }
        let is_zsh_code = self.dialect == super::syntax::Dialect::Zsh && is_in(ZSH_CODE, name);
        // `ENV=production` is common, and names no file that a shell could load.
        let is_label = name == "ENV" && value.text.chars().all(char::is_alphanumeric);
        if (is_in(CODE, name) && !is_label) || is_zsh_code || hides_code(value) {
            self.doubt(EVALUATES);
        } else if is_in(NUMBERS, name) {
            self.variables.note_evaluated(name);
        } else if is_in(COMMANDS, name) {
            self.child_shell(&value.text, self.dialect, None);
        }
    }
}

/// Whether the word looks like a subscript or an array with a command in it.
pub(super) fn hides_code(word: &Word) -> bool {
    let start = word.text.find('[').or_else(|| word.text.starts_with('(').then_some(0));
    let inside = start.map_or("", |start| &word.text[start..]);
    !word.text.contains('\n') && (inside.contains("$(") || inside.contains('`'))
}

/// A command may, and so does the error for comparing what is no number.
fn may_print(piece: &Piece) -> bool {
    match piece {
        Piece::Bare(text) => COMPARISONS.contains(&text.as_str()),
        Piece::Substitution { .. } | Piece::Process { .. } | Piece::Arithmetic(_) => true,
        Piece::Unknown(inner) | Piece::QuotedUnknown(inner) => inner.iter().any(may_print),
        _ => false,
    }
}

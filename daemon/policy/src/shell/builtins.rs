//! The builtins that change the shell's state or evaluate their arguments.

use std::path::Path;

use super::flow::Flow;
use super::quoting::{EVALUATES, Piece, RawWord, is_name};
use super::simple::split_assignment;
use super::syntax::{Dialect, OTHER_SHELL};
use super::variables::{hides_code, is_safe_variable};
use super::{Directories, Role, Word};
use crate::FileKind;
use crate::files::without_dots;
use crate::programs::Options;
use crate::rules::UNKNOWN;

pub(super) const DECLARATIONS: &[&str] = &["declare", "export", "local", "readonly", "typeset"];

const REDEFINES: &str = "changes what the shell's words mean";
const ZSH_ONLY: &[&str] = &[
    "-",
    "autoload",
    "chdir",
    "disable",
    "emulate",
    "float",
    "foreach",
    "functions",
    "getln",
    "integer",
    "nocorrect",
    "print",
    "r",
    "repeat",
    "sched",
    "setopt",
    "unsetopt",
    "vared",
    "zargs",
    "zcompile",
    "zmodload",
    "zparseopts",
    "zpty",
    "zstyle",
];
pub(super) const COMPARISONS: &[&str] = &["-eq", "-ne", "-lt", "-le", "-gt", "-ge"];

impl Flow<'_> {
    /// Follows the part at `at` if it is such a builtin, and returns its role.
    pub(super) fn builtin(&mut self, at: usize, name: &str, arguments: &[Word]) -> Option<Role> {
        let joined = || arguments.iter().map(Word::open_text).collect::<Vec<_>>().join(" ");
        let harmless_if = |is_harmless| if is_harmless { Role::Harmless } else { Role::Launcher };
        if self.dialect == Dialect::Zsh
            && (ZSH_ONLY.contains(&name) || arguments.iter().any(hides_code))
        {
            self.doubt(OTHER_SHELL);
        }
        Some(match name {
            "cd" | "pushd" | "popd" => {
                self.change_directory(name, arguments);
                Role::Program
            }
            "eval" => {
                let text = joined();
                self.eval(text.strip_prefix("-- ").unwrap_or(&text), Some(at));
                Role::Launcher
            }
            "trap" => {
                self.is_out_of_order = true;
                if let Some(action) = arguments.iter().find(|word| !word.text.starts_with('-')) {
                    self.eval(&action.open_text(), Some(at));
                }
                Role::Launcher
            }
            "alias" => {
                for word in arguments.iter().filter(|word| word.text.contains(['=', UNKNOWN])) {
                    self.doubt(REDEFINES);
                    self.eval(&split_assignment(word).1.text, Some(at));
                }
                Role::Launcher
            }
            "let" => {
                self.arithmetic(&[Piece::Quoted(joined())]);
                if arguments.iter().any(Word::is_unknown) {
                    self.doubt(EVALUATES);
                }
                Role::Harmless
            }
            _ if DECLARATIONS.contains(&name) => harmless_if(self.declare(name, arguments)),
            "read" | "mapfile" | "readarray" | "unset" | "getopts" | "wait" | "printf" => {
                harmless_if(self.set_named(name, arguments))
            }
            "test" | "[" => {
                let could_test_variable = arguments.windows(2).any(|pair| {
                    pair[0].exact().is_none_or(|text| text == "-v")
                        && pair[1].exact().is_none_or(|text| text.contains('['))
                });
                if could_test_variable
                    || arguments.iter().any(|word| word.is_unknown() && word.may_split)
                {
                    self.doubt(EVALUATES);
                }
                Role::Program
            }
            "set" => {
                let is_known = |word: &Word| match word.text.strip_prefix(['-', '+']) {
                    Some(letters) => letters.chars().all(|letter| "euxvo".contains(letter)),
                    None => {
                        ["errexit", "nounset", "pipefail", "xtrace"].contains(&word.text.as_str())
                    }
                };
                let mut options = arguments.iter().take_while(|word| word.text != "--");
                let is_plain = options.clone().all(is_known);
                let traces = |word: &Word| word.text.starts_with('-') && word.text.contains('x');
                self.script.shows_tests |=
                    options.clone().any(|it| traces(it) || it.text == "xtrace");
                if !is_plain
                    && !options.all(|word| is_known(word) || matches!(&word.text[..], "-a" | "+a"))
                {
                    self.doubt(REDEFINES);
                }
                harmless_if(is_plain && !arguments.is_empty())
            }
            "shopt" => {
                self.variables.globs_differ = true;
                let is_known = |word: &Word| {
                    word.text.contains("glob") || matches!(&word.text[..], "-s" | "-u")
                };
                if !arguments.iter().all(is_known) {
                    self.doubt(REDEFINES);
                }
                Role::Launcher
            }
            "hash" | "jobs"
                if arguments.iter().all(|word| matches!(&word.text[..], "-r" | "-l")) =>
            {
                Role::Harmless
            }
            "jobs" if joined() == "-p" => Role::Harmless,
            "bind" | "compgen" | "complete" | "enable" | "fc" | "hash" | "jobs" => {
                self.doubt(REDEFINES);
                Role::Launcher
            }
            _ => return None,
        })
    }

    pub(super) fn double_brackets(&mut self, words: &[RawWord]) {
        let is_one_of = |at: Option<usize>, operators: &[&str]| {
            let word = at.and_then(|at| words.get(at)).map(Vec::as_slice);
            matches!(word, Some([Piece::Bare(text)]) if operators.contains(&text.as_str()))
        };
        for (at, word) in words.iter().enumerate() {
            let before = at.checked_sub(1);
            if is_one_of(before, COMPARISONS) || is_one_of(Some(at + 1), COMPARISONS) {
                self.arithmetic(word);
                continue;
            }
            let atoms = self.evaluate(word);
            let word = self.join(&atoms);
            if is_one_of(before, &["-v", "-R"]) && !is_name(&word.text) {
                self.doubt(EVALUATES);
            }
        }
    }

    fn change_directory(&mut self, name: &str, arguments: &[Word]) {
        self.script.changes_directory = true;
        self.is_out_of_order |= self.frame.repeats_in_place;
        let options = Options::parse(arguments, |_| false, true);
        let is_physical = options.has("-P");
        let target = match options.operands.as_slice() {
            _ if name == "popd" || !options.has_only("-L -P") => None,
            [] if name == "cd" => {
                self.variable("HOME").first().and_then(Word::exact).map(str::to_owned)
            }
            [word] => word.exact().filter(|text| !text.starts_with(['-', '+'])).map(str::to_owned),
            _ => None,
        };
        let is_searched = ["CDPATH", "cdpath"]
            .iter()
            .any(|name| self.env.contains_key(*name) || self.variables.is_assigned(name));
        let before = self.frame.here.clone();
        let Some(target) = target else {
            self.frame.here.is_open = true;
            return;
        };
        let is_anchored =
            ["/", ".", ".."].iter().any(|start| Path::new(&target).starts_with(start));
        let mut after = Directories {
            known: Vec::new(),
            is_open: (before.is_open && !target.starts_with('/')) || (is_searched && !is_anchored),
        };
        let mut can_fail = before.is_open;
        for directory in &before.known {
            let path = directory.join(&target);
            let logical = without_dots(&path);
            let exists = |path: &Path| {
                self.files
                    .resolve(path)
                    .is_some_and(|path| self.files.kind(&path) == Some(FileKind::Directory))
            };
            let is_there = exists(&logical) && exists(&path);
            let physical = self.files.resolve(&path).filter(|_| is_physical || !is_there);
            let known = (!is_physical).then_some(logical).into_iter().chain(physical).collect();
            after.add(&Directories { known, is_open: false });
            can_fail |= !is_there;
        }
        // A redirect that can't be opened stops the command too.
        can_fail |= self.script.parts.last().is_some_and(|part| {
            part.redirects.iter().any(|redirect| redirect.path.text != "/dev/null")
        });
        if self.is_second_pass {
            after.add(&before);
        }
        after.is_open |= after.known.is_empty();
        self.frame.on_failure = if can_fail { before } else { Directories::default() };
        self.frame.here = after;
    }

    /// Returns whether it is harmless.
    fn declare(&mut self, builtin: &str, arguments: &[Word]) -> bool {
        let options = Options::parse(arguments, |_| false, false);
        let makes_array = options.has("-a -A");
        if !options.has_only("-a -A -g -p -r -x") {
            self.doubt(EVALUATES);
        }
        let exports = builtin == "export" || options.has("-x");
        let mut is_harmless = !options.operands.is_empty() && !options.has("-p");
        for word in &options.operands {
            let (name, value) = split_assignment(word);
            if !is_name(name)
                || (makes_array && (value.text.len() > 1 || word.text.contains('(')))
                || (word.is_unknown() && word.may_split)
            {
                self.doubt(EVALUATES);
            }
            is_harmless &= if exports { is_safe_variable(name) } else { self.is_private(name) };
            // A later assignment to a read-only variable fails, and `local` fails outside functions.
            self.is_out_of_order |= builtin == "readonly" || options.has("-r");
            let is_sure = word.text.contains('=') && builtin != "local";
            self.inspect_assignment(name, &value);
            self.assign(name, if is_sure { vec![value] } else { Vec::new() });
        }
        is_harmless
    }

    /// For the builtins that take the names of variables. Returns whether it is harmless.
    fn set_named(&mut self, builtin: &str, arguments: &[Word]) -> bool {
        let (values, naming) = match builtin {
            "read" => ("-a -d -i -n -N -p -t -u", "-a"),
            "mapfile" | "readarray" => ("-C -c -d -n -O -s -u", ""),
            "printf" => ("-v", "-v"),
            "wait" => ("-p", "-p"),
            _ => ("", ""),
        };
        let options =
            Options::parse(arguments, |option| values.split(' ').any(|it| it == option), true);
        let operands = match builtin {
            "printf" | "wait" => &[][..],
            "getopts" => options.operands.get(1..2).unwrap_or_default(),
            _ => &options.operands,
        };
        let could_be_option =
            |word: &&Word| word.open_text().starts_with(UNKNOWN) && !word.is_number();
        if options.has("-C")
            || options.is_vague
            || (builtin == "printf" && options.operands.first().is_some_and(could_be_option))
        {
            self.doubt(EVALUATES);
        }
        let mut is_harmless = true;
        for name in options.values(naming).chain(operands.iter().copied()) {
            if !is_name(&name.text) {
                self.doubt(EVALUATES);
            }
            is_harmless &= self.is_private(&name.text);
            self.assign(&name.text, vec![Word::unknown()]);
        }
        is_harmless
    }
}

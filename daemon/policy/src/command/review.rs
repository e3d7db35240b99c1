//! Holds each part of a command against the rules, and notes what it finds.

use std::path::{Path, PathBuf};

use clauded_proto::{PermissionMode, Rule, Ruling, one_line};

use super::suggest;
use crate::decide::denied_by;
use crate::programs::{self, Action, Descent, Effect, Find, Git, Touch, is_listed};
use crate::protected::protected_name;
use crate::rules::{Match, PathPatterns, UNKNOWN};
use crate::shell::{Part, Role, Script, Word, is_safe_variable};
use crate::{Command, Policy, RuleKind};

/// How many entries all walks and globs of one command may visit.
const MAX_ENTRIES: usize = 200_000;
const SHOWN_CHARS: usize = 80;
/// How far a command that is only mentioned is read.
const MENTIONED_WORDS: usize = 12;
const BUILTINS: &str = ": [ break builtin cd command continue declare dirs echo exec exit export \
    false let local popd printf pushd pwd read return set shift test true type unset wait";

#[derive(Default)]
pub(super) struct Findings<'a> {
    pub(super) denial: Option<Ruling>,
    pub(super) touches_daemon: bool,
    /// Why the command is not read-only.
    pub(super) change: Option<String>,
    /// For an ask rule that matches, or any restriction that may.
    pub(super) question: Option<Ruling>,
    pub(super) protected: Option<String>,
    /// What nothing allows.
    pub(super) gaps: Vec<Gap>,
    /// The allow rules that cover the rest.
    pub(super) rules: Vec<&'a Rule>,
    /// The first part that has no rule, and needs none because it only reads.
    pub(super) first_reader: Option<&'a Part>,
    pub(super) reads_what_sandbox_hides: bool,
    /// The name of a secret variable that it uses.
    pub(super) secret: Option<&'a str>,
}

pub(super) struct Gap {
    pub(super) reason: String,
    /// Those that would close it.
    pub(super) rules: Option<Vec<String>>,
}

pub(super) struct Review<'a> {
    pub(super) policy: &'a Policy<'a>,
    pub(super) script: &'a Script,
    pub(super) findings: Findings<'a>,
    pub(super) entries_left: usize,
    /// Some part visibly writes a file, so the disk may change while the command runs.
    writes_files: bool,
    /// Where earlier parts copy or move a link or a directory, whose contents can't be seen yet.
    pub(super) replaced: Vec<PathBuf>,
    pub(super) hidden_by_sandbox: PathPatterns,
}

/// What a part does in one of the directories that it may run in.
struct Outing {
    directory: Option<PathBuf>,
    touches: Vec<Touch>,
}

/// With `is_allowed`, something covers the whole command, so only restrictions are of interest.
pub(super) fn review<'a>(
    policy: &'a Policy<'a>,
    command: &Command,
    script: &'a Script,
    is_allowed: bool,
) -> Findings<'a> {
    let hidden = policy.sandbox.filter(|_| !is_allowed || policy.mode == PermissionMode::Plan);
    let mut review = Review {
        policy,
        findings: Findings { secret: script.shown_secret(), ..Findings::default() },
        entries_left: MAX_ENTRIES,
        writes_files: script.parts.iter().any(writes_files),
        script,
        replaced: Vec::new(),
        hidden_by_sandbox: PathPatterns::of(hidden.map_or(&[], |sandbox| &sandbox.deny_read)),
    };
    review.restrictions(script);
    if review.findings.denial.is_some() {
        review.findings.change = Some(String::new());
        return review.findings;
    }
    if let Some(doubt) = script.doubt {
        review.doubt(doubt, &command.text);
    }
    let whole = policy.allowing_exactly(&command.text).filter(|_| script.doubt.is_none());
    if script.defines_function {
        review.findings.change.get_or_insert_with(|| "it defines a function".into());
        review.findings.gaps.push(Gap { reason: "it defines a function".into(), rules: None });
    }
    review.parts(script, is_allowed || whole.is_some());
    if let Some(rule) = whole {
        review.findings.gaps.clear();
        review.findings.first_reader = None;
        review.findings.rules = vec![rule];
    }
    review.findings
}

impl<'a> Policy<'a> {
    fn allowing_exactly(&self, source: &str) -> Option<&'a Rule> {
        self.find_rule(RuleKind::Allow, |rules| {
            rules.get(rules.commands().allowing_exactly(source)?)
        })
    }
}

impl Findings<'_> {
    /// Whether some of it would run only because it looks read-only.
    pub(super) fn is_only_read_only(&self) -> bool {
        self.gaps.is_empty()
            && self.change.is_none()
            && (self.first_reader.is_some() || self.rules.is_empty())
    }
}

impl<'a> Review<'a> {
    /// Notes a deny or ask rule that matches `what`, or may.
    pub(super) fn restrict(&mut self, kind: RuleKind, certainty: Match, rule: &Rule, what: &str) {
        let Self { policy, findings, .. } = self;
        match (kind, certainty) {
            (RuleKind::Deny, Match::Certain) => {
                findings.denial.get_or_insert_with(|| denied_by(rule, what));
            }
            (_, Match::Certain) => {
                findings.question.get_or_insert_with(|| policy.asked_by(rule, what));
            }
            (_, Match::Possible) => {
                findings.question.get_or_insert_with(|| {
                    let kind = if kind == RuleKind::Deny { "deny" } else { "ask" };
                    let ruling = policy
                        .ask_a_person(format!("the {kind} rule {} could match {what}", rule.text));
                    Ruling { rules: vec![rule.clone()], ..ruling }
                });
            }
        }
    }

    pub(super) fn use_rule(&mut self, rule: &'a Rule) {
        if !self.findings.rules.iter().any(|used| std::ptr::eq(*used, rule)) {
            self.findings.rules.push(rule);
        }
    }

    fn restrictions(&mut self, script: &Script) {
        for kind in [RuleKind::Deny, RuleKind::Ask] {
            let sets = self.policy.rules.iter().map(|set| set.of(kind));
            for rules in sets.filter(|rules| rules.commands().first().is_some()) {
                let patterns = rules.commands();
                for part in &script.parts {
                    let found = spellings(part).into_iter().filter_map(|words| {
                        patterns.restricting(&words.iter().map(String::as_str).collect::<Vec<_>>())
                    });
                    let mentioned = || {
                        let mut starts = 0..part.mentions.len();
                        starts.find_map(|start| {
                            patterns.restricting(&mentioned(&part.mentions[start..]))
                        })
                    };
                    let found = found.max().or_else(|| Some((Match::Possible, mentioned()?.1)));
                    if let Some((certainty, rule)) =
                        found.and_then(|(certainty, id)| Some((certainty, rules.get(id)?)))
                    {
                        self.restrict(kind, certainty, rule, &shown(part));
                    }
                }
                for span in &script.spans {
                    if let Some(rule) =
                        patterns.restricting_source(span).and_then(|id| rules.get(id))
                    {
                        self.restrict(
                            kind,
                            Match::Certain,
                            rule,
                            &format!("`{}`", one_line(span, SHOWN_CHARS)),
                        );
                    }
                }
            }
        }
    }

    /// A command that can't be analysed could match any rule.
    fn doubt(&mut self, doubt: &str, text: &str) {
        for kind in [RuleKind::Deny, RuleKind::Ask] {
            let any = self.policy.find_rule(kind, |rules| {
                rules.get(
                    rules.commands().first().or(rules.reads().first()).or(rules.edits().first())?,
                )
            });
            if let Some(rule) = any {
                self.restrict(kind, Match::Possible, rule, &format!("a command that {doubt}"));
            }
        }
        let mut words = text.split(|c: char| c.is_whitespace() || "\"'`()<>;&|=".contains(c));
        self.findings.protected =
            words.find_map(|word| protected_name(Path::new(word))).map(str::to_owned);
        self.findings.change = Some(format!("it {doubt}"));
        self.findings.gaps.push(Gap { reason: format!("it {doubt}"), rules: None });
    }

    fn parts(&mut self, script: &'a Script, is_allowed: bool) {
        let mut uses: Vec<_> = script.parts.iter().map(|part| self.usage(part)).collect();
        for (at, part) in script.parts.iter().enumerate().rev() {
            if let Some(outer) = part.wrapper.filter(|_| uses[at].0 != Effect::Reads)
                && script.parts[outer].role != Role::Harmless
            {
                uses[outer].0 = Effect::Other;
            }
        }
        let mut own_rules: Vec<Option<&'a Rule>> = Vec::new();
        for (part, (effect, outings)) in script.parts.iter().zip(uses) {
            own_rules.push(self.allowing(part));
            let wrappers = std::iter::successors(part.wrapper, |at| script.parts[*at].wrapper);
            let inherited = wrappers.filter_map(|at| own_rules[at]).find(|rule| names(rule, part));
            let rule = own_rules.last().copied().flatten().or(inherited);
            let is_freed = effect == Effect::Edits && self.policy.frees_edits().is_some();
            if effect != Effect::Reads {
                self.findings.change.get_or_insert_with(|| format!("{} may do more", shown(part)));
            }
            match rule {
                Some(rule) => self.use_rule(rule),
                None if effect == Effect::Reads => {
                    let is_reader = part.role != Role::Harmless;
                    self.findings.first_reader =
                        self.findings.first_reader.or(is_reader.then_some(part));
                }
                None if is_freed || is_allowed => {}
                None => {
                    let reason = format!("no rule allows {}", shown(part));
                    self.findings.gaps.push(Gap {
                        reason,
                        rules: suggest::for_part(part).map(|rule| vec![rule]),
                    });
                }
            }
            // A rule for a program covers the files that it is given, but not the shell's redirects.
            let needs_cover =
                !is_allowed && rule.is_none() && (effect == Effect::Reads || is_freed);
            for Outing { directory, touches } in &outings {
                touches
                    .iter()
                    .for_each(|touch| self.touch(part, touch, directory.as_deref(), needs_cover));
            }
            let is_spelled_out = self.policy.allowing_exactly(&part.source).is_some();
            self.redirects(part, !is_allowed && !is_spelled_out);
        }
    }

    fn allowing(&self, part: &Part) -> Option<&'a Rule> {
        let open: Vec<_> = part.words.iter().map(Word::open_text).collect();
        let assignments = part.assignments.iter();
        let words: Vec<_> = assignments.chain(&open).map(String::as_str).collect();
        let safe =
            part.assignments.iter().take_while(|assignment| is_safe_variable(assignment)).count();
        let is_guarded = needs_exact_rule(part);
        self.policy.find_rule(RuleKind::Allow, |rules| {
            let patterns = rules.commands();
            let by_words =
                || (0..=safe).find_map(|skipped| patterns.allowing(&words[skipped..], is_guarded));
            rules.get(patterns.allowing_exactly(&part.source).or_else(by_words)?)
        })
    }

    fn usage(&mut self, part: &Part) -> (Effect, Vec<Outing>) {
        let is_inert = |assignment: &String| {
            is_safe_variable(assignment)
                || is_listed("PAGER=cat GIT_PAGER=cat", assignment)
                || (assignment.starts_with("IFS=") && part.program() == "read")
        };
        let mut effect =
            if part.assignments.iter().all(is_inert) { Effect::Reads } else { Effect::Other };
        let mut outings = Vec::new();
        for directory in part.directories.each() {
            let mut directory = directory.cloned();
            let mut usage = programs::Usage::default();
            if !self.is_usual_program(part, directory.as_deref()) {
                effect = Effect::Other;
            }
            // `printf` prints what its globs match, so those are still expanded.
            if matches!(part.role, Role::Harmless | Role::Carrier) && part.program() != "printf" {
                usage.effect = Effect::Reads;
            } else if matches!(part.role, Role::Program | Role::Harmless) && !part.words.is_empty()
            {
                let (arguments, listed) = self.expand_globs(part.arguments(), directory.as_deref());
                outings.push(Outing { directory: directory.clone(), touches: listed });
                usage = match part.program() {
                    "git" => self.git_usage(part, &arguments, &mut directory),
                    name => programs::usage(name, &arguments, part.has_input),
                };
            }
            effect = effect.max(usage.effect);
            outings.push(Outing { directory, touches: usage.touches });
        }
        (effect, outings)
    }

    /// Moves `directory` to where `-C` says.
    fn git_usage(
        &mut self,
        part: &Part,
        arguments: &[Word],
        directory: &mut Option<PathBuf>,
    ) -> programs::Usage {
        let git = Git::parse(arguments);
        for step in &git.directories {
            *directory = step.exact().and_then(|step| match directory.as_deref() {
                Some(start) => Some(start.join(step)),
                None => step.starts_with('/').then(|| step.into()),
            });
        }
        let mut usage = programs::usage("git", git.rest, false);
        if git.rest.is_empty() {
            usage.effect = Effect::Reads;
        }
        let resolved =
            directory.as_deref().and_then(|directory| self.policy.files.resolve(directory));
        if let Some(directory) = &resolved {
            if self.compares_directories(git.rest, directory) {
                let reads = usage.touches.iter_mut().filter(|touch| touch.action == Action::Read);
                reads.for_each(|touch| touch.descent = Some(Descent::default()));
            }
            self.read_tracked(part, git.rest, directory);
        }
        let is_safe = |directory: PathBuf| {
            programs::runs_nothing_configured(self.policy, &directory, self.writes_files)
        };
        if usage.effect != Effect::Reads || !git.is_plain || !resolved.is_some_and(is_safe) {
            usage.effect = Effect::Other;
        }
        usage.touches.push(Touch::new(Action::List, &Word::literal(".")));
        usage
    }

    /// Whether the name means the well-known program, and not one that the project supplies.
    fn is_usual_program(&self, part: &Part, directory: Option<&Path>) -> bool {
        let Some(word) = part.words.first() else { return true };
        let Self { policy, .. } = self;
        if let Some((parent, _)) = word.text.rsplit_once('/') {
            return is_listed("/bin /usr/bin /usr/local/bin", parent)
                && !policy.is_inside(Path::new(parent));
        }
        if part.wrapper.is_none() && is_listed(BUILTINS, &word.text) {
            return true;
        }
        let is_foreign = |path: &Path| {
            !policy.is_inside(path)
                && policy.files.resolve(path).is_some_and(|path| !policy.is_inside(&path))
        };
        if self.writes_files || directory.is_none() {
            let mut entries =
                policy.env.get("PATH").map_or("", String::as_str).split(':').map(Path::new);
            return entries.all(|entry| entry.is_absolute() && is_foreign(entry));
        }
        let found =
            directory.and_then(|directory| policy.files.find_program(&word.text, directory));
        found.is_none_or(|path| is_foreign(&path) && path.parent().is_some_and(is_foreign))
    }
}

/// Whether a rule with wildcards must not allow this part.
pub(super) fn needs_exact_rule(part: &Part) -> bool {
    let find = (part.program() == "find").then(|| Find::parse(part.arguments()));
    part.role == Role::Guarded || find.is_some_and(|find| find.deletes || !find.commands.is_empty())
}

fn writes_files(part: &Part) -> bool {
    let is_file = |path: &Word| !path.text.starts_with("/dev/");
    is_listed("cp ln mv tee", part.program())
        || part.redirects.iter().any(|redirect| redirect.writes && is_file(&redirect.path))
}

/// A part as reasons name it.
pub(super) fn shown(part: &Part) -> String {
    let is_literal = part.words.iter().all(|word| !word.is_computed || word.listing.is_some());
    // What a variable holds may be secret, so such a part is shown as written.
    let text = match part.wrapper.is_some() && is_literal && !part.words.is_empty() {
        true => part
            .words
            .iter()
            .map(|word| word.text.replace(UNKNOWN, "…"))
            .collect::<Vec<_>>()
            .join(" "),
        false => part.source.to_string(),
    };
    format!("`{}`", one_line(&text, SHOWN_CHARS))
}

/// Whether a wrapper's rule speaks of what it wraps, as `Bash(sudo apt *)` does and `Bash(sudo *)`
/// doesn't.
fn names(rule: &Rule, inner: &Part) -> bool {
    let mut words = rule.text.split([' ', '(', ')', ':', '"', '\'']).skip(2);
    !rule.text.contains('*')
        || inner.words.first().is_some_and(|program| words.any(|word| word == program.text))
}

/// The forms in which a deny or ask rule might have named this part.
fn spellings(part: &Part) -> Vec<Vec<String>> {
    let program = part.program();
    let form = |start: &[&str], rest: &[Word], text: fn(&Word) -> String| {
        start.iter().map(|word| (*word).to_owned()).chain(rest.iter().map(text)).collect::<Vec<_>>()
    };
    let as_written: fn(&Word) -> String = |word| word.text.clone();
    let arguments = match program {
        "git" => Git::parse(part.arguments()).rest,
        _ => part.arguments(),
    };
    let mut forms = vec![form(&[program], arguments, as_written)];
    if arguments.iter().any(|word| word.pattern.is_some()) {
        forms.push(form(&[program], arguments, Word::open_text));
    }
    if arguments.len() < part.arguments().len() {
        forms.push(form(&[program], part.arguments(), as_written));
    }
    forms.extend(part.script().map(|(name, arguments)| form(&[name], arguments, as_written)));
    if let Some(command) = program.strip_prefix("git-") {
        forms.push(form(&["git", command], arguments, as_written));
    }
    if part.words.first().is_some_and(|word| word.text != program) {
        forms.push(form(&[], &part.words, as_written));
    }
    for assignment in part.assignments.iter().take(MENTIONED_WORDS) {
        forms.push(form(&[assignment], &part.words, as_written));
    }
    forms
}

fn mentioned(words: &[String]) -> Vec<&str> {
    let mut words: Vec<_> = words.iter().take(MENTIONED_WORDS).map(String::as_str).collect();
    if let Some(program) = words.first_mut() {
        *program = program.rsplit('/').next().unwrap_or_default();
    }
    words
}

//! Permission rules, compiled and indexed so that a decision looks only at those that could match.

mod commands;
mod paths;
mod syntax;
mod wildcard;

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use clauded_proto::Rule;
use serde_json::Value;
use unicode_normalization::UnicodeNormalization;
use url::Host;

use crate::Files;
pub(crate) use commands::{CommandPattern, CommandPatterns, Match, UNKNOWN};
use paths::PathPattern;
pub(crate) use paths::PathPatterns;
pub use syntax::RuleError;
use syntax::{Meaning, PathUse};
pub use wildcard::matches as wildcard_matches;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RuleKind {
    Allow,
    Ask,
    Deny,
}

/// What relative paths and `~/` mean in a rule.
#[derive(Debug, Clone, Copy)]
pub struct Anchors<'a> {
    pub cwd: &'a Path,
    pub home: Option<&'a Path>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct RuleSpec {
    pub kind: RuleKind,
    pub rule: Rule,
    /// What a leading `/` means for this rule's source.
    pub root: PathBuf,
}

#[derive(Debug, Default)]
pub struct RuleSet {
    allow: Rules,
    ask: Rules,
    deny: Rules,
}

/// The rules of one kind. The indexes hold positions in `written`.
#[derive(Debug, Default)]
pub(crate) struct Rules {
    written: Vec<Rule>,
    tools: HashMap<String, usize>,
    tool_patterns: Vec<(String, usize)>,
    inputs: Vec<(syntax::InputPattern, usize)>,
    domains: Vec<(String, usize)>,
    commands: CommandPatterns,
    reads: PathPatterns,
    edits: PathPatterns,
    twins: Option<Twins>,
}

/// A worktree, and the main checkout that it lies in.
#[derive(Debug, Clone)]
pub(crate) struct Twins {
    pub(crate) worktree: PathBuf,
    checkout: PathBuf,
}

impl Twins {
    /// The same path in the other of the two.
    pub(crate) fn of(&self, path: &Path) -> Option<PathBuf> {
        let moved =
            |from, to: &Path| Some(to.iter().chain(path.strip_prefix(from).ok()?).collect());
        moved(&self.worktree, &self.checkout).or_else(|| moved(&self.checkout, &self.worktree))
    }
}

/// Says whether `text` is a well-formed rule of this kind.
pub fn check_rule(kind: RuleKind, text: &str) -> Result<(), RuleError> {
    syntax::parse(kind, text).error.map_or(Ok(()), Err)
}

impl RuleSet {
    /// Also returns the malformed rules. Such an allow rule is dropped, while an ask or deny rule
    /// holds as far as its meaning is evident.
    pub fn new(
        specs: impl IntoIterator<Item = RuleSpec>,
        anchors: Anchors<'_>,
    ) -> (Self, Vec<(Rule, RuleError)>) {
        let mut set = Self::default();
        let mut errors = Vec::new();
        for RuleSpec { kind, rule, root } in specs {
            let mut parsed = syntax::parse(kind, &rule.text);
            let rules = match kind {
                RuleKind::Allow => &mut set.allow,
                RuleKind::Ask => &mut set.ask,
                RuleKind::Deny => &mut set.deny,
            };
            for meaning in parsed.meanings {
                if let Err(error) = rules.add(kind, meaning, &rule, &root, anchors) {
                    parsed.error.get_or_insert(error);
                }
            }
            errors.extend(parsed.error.map(|error| (rule.clone(), error)));
            rules.written.push(rule);
        }
        for rules in [&mut set.allow, &mut set.ask, &mut set.deny] {
            rules.reads.compile();
            rules.edits.compile();
        }
        (set, errors)
    }

    /// Makes ask and deny rules that name a link hold for its target too, as `Read(~/.ssh/**)`
    /// should when `~/.ssh` leads into a directory of dotfiles.
    #[must_use]
    pub fn following_links(mut self, files: &dyn Files) -> Self {
        for rules in [&mut self.ask, &mut self.deny] {
            rules.reads.follow_links(files);
            rules.edits.follow_links(files);
        }
        self
    }

    /// Makes ask and deny rules for a path in either hold in both, so that moving from one to the
    /// other gets around none.
    pub fn span_worktree(&mut self, worktree: &Path, checkout: &Path) {
        let twins = Twins { worktree: worktree.to_owned(), checkout: checkout.to_owned() };
        (self.ask.twins, self.deny.twins) = (Some(twins.clone()), Some(twins));
    }

    pub(crate) fn twins(&self) -> Option<&Twins> {
        self.deny.twins.as_ref()
    }

    /// Whether the whole tool is denied, so that the model need not be told of it.
    pub fn hides_tool(&self, tool: &str) -> bool {
        self.deny.for_tool(tool).is_some()
    }

    /// Whether a deny rule covers a call by its name and input alone.
    pub fn denies_call(&self, tool: &str, input: &Value) -> bool {
        self.hides_tool(tool) || self.deny.for_input(tool, input).is_some()
    }

    /// Whether searches must leave this file out.
    pub fn hides_file(&self, resolved: &Path) -> bool {
        self.deny.for_read(resolved).or_else(|| self.ask.for_read(resolved)).is_some()
    }

    /// Whether [`Self::hides_file`] can ever be true.
    pub fn hides_files(&self) -> bool {
        !self.deny.reads.is_empty() || !self.ask.reads.is_empty()
    }

    pub(crate) fn of(&self, kind: RuleKind) -> &Rules {
        match kind {
            RuleKind::Allow => &self.allow,
            RuleKind::Ask => &self.ask,
            RuleKind::Deny => &self.deny,
        }
    }
}

impl Rules {
    /// A rule without a specifier that names this tool.
    pub(crate) fn for_tool(&self, tool: &str) -> Option<&Rule> {
        let by_pattern = || {
            let mut patterns = self.tool_patterns.iter();
            patterns.find(|(pattern, _)| wildcard::matches(pattern, tool)).map(|(_, id)| id)
        };
        self.written.get(*self.tools.get(tool).or_else(by_pattern)?)
    }

    pub(crate) fn for_input(&self, tool: &str, input: &Value) -> Option<&Rule> {
        let found = self.inputs.iter().find(|(pattern, _)| pattern.matches(tool, input));
        found.and_then(|(_, id)| self.written.get(*id)).or_else(|| {
            // A monitor is a command in the background.
            let mut input = input.as_object().filter(|_| tool == "Monitor")?.clone();
            input.insert("run_in_background".into(), true.into());
            self.for_input("Bash", &input.into())
        })
    }

    pub(crate) fn for_host(&self, host: &str) -> Option<&Rule> {
        let host = plain_host(host);
        let (_, id) =
            self.domains.iter().find(|(domain, _)| wildcard::matches_host(domain, &host))?;
        self.written.get(*id)
    }

    /// A rule for this one host, without a wildcard.
    pub(crate) fn naming_host(&self, host: &str) -> Option<&Rule> {
        let host = plain_host(host);
        self.written.get(self.domains.iter().find(|(domain, _)| *domain == host)?.1)
    }

    pub(crate) fn for_read(&self, path: &Path) -> Option<&Rule> {
        self.for_path_or_twin(&self.reads, path)
    }

    pub(crate) fn for_edit(&self, path: &Path) -> Option<&Rule> {
        self.for_path_or_twin(&self.edits, path)
    }

    fn for_path_or_twin(&self, patterns: &PathPatterns, path: &Path) -> Option<&Rule> {
        let for_twin = || self.for_path(patterns, &self.twins.as_ref()?.of(path)?);
        self.for_path(patterns, path).or_else(for_twin)
    }

    pub(crate) fn commands(&self) -> &CommandPatterns {
        &self.commands
    }

    pub(crate) fn reads(&self) -> &PathPatterns {
        &self.reads
    }

    pub(crate) fn edits(&self) -> &PathPatterns {
        &self.edits
    }

    pub(crate) fn paths(&self, of_edits: bool) -> &PathPatterns {
        if of_edits { &self.edits } else { &self.reads }
    }

    pub(crate) fn get(&self, id: usize) -> Option<&Rule> {
        self.written.get(id)
    }

    fn for_path(&self, patterns: &PathPatterns, path: &Path) -> Option<&Rule> {
        let hits = patterns.matching(path);
        // An exception reaches only earlier rules of its own file, so no layer can undo another's.
        let is_excepted = |id: usize| {
            let origin = &self.written[id].origin;
            hits.iter().filter(|hit| hit.is_exception && hit.id > id).any(|hit| {
                let other = &self.written[hit.id].origin;
                other.layer == origin.layer && other.file == origin.file
            })
        };
        let hit = hits.iter().find(|hit| !hit.is_exception && !is_excepted(hit.id))?;
        self.written.get(hit.id)
    }

    fn add(
        &mut self,
        kind: RuleKind,
        meaning: Meaning,
        rule: &Rule,
        root: &Path,
        anchors: Anchors<'_>,
    ) -> Result<(), RuleError> {
        let id = self.written.len();
        match meaning {
            Meaning::Tool(name) if name.contains('*') => self.tool_patterns.push((name, id)),
            Meaning::Tool(name) => {
                self.tools.entry(name).or_insert(id);
            }
            Meaning::Input(pattern) => self.inputs.push((pattern, id)),
            Meaning::Domain(domain) => self.domains.push((domain, id)),
            Meaning::Command(pattern) => self.commands.add(kind, &pattern, id),
            Meaning::Path(path_use, pattern) => {
                // An accent has two spellings that look alike, and a restriction must meet both.
                let mut spellings = BTreeSet::new();
                if kind != RuleKind::Allow && !pattern.starts_with('!') {
                    spellings.extend([pattern.nfc().collect(), pattern.nfd().collect()]);
                }
                spellings.insert(pattern);
                for pattern in spellings {
                    let pattern = PathPattern::of_rule(kind, &pattern, root, anchors)
                        .ok_or_else(|| RuleError::NoHome(rule.text.clone()))?;
                    match path_use {
                        PathUse::Read => self.reads.add(pattern, id),
                        PathUse::Edit => self.edits.add(pattern, id),
                    }
                }
            }
        }
        Ok(())
    }
}

/// One spelling for the many that name the same host.
pub(crate) fn plain_host(host: &str) -> String {
    let host = host.trim().trim_end_matches('.').trim_matches(['[', ']']);
    if let Ok(address) = host.parse::<IpAddr>() {
        return address.to_canonical().to_string();
    }
    // A request names its host in Punycode, and a rule may not.
    Host::parse(host).map_or_else(|_| host.to_lowercase(), |host| host.to_string())
}

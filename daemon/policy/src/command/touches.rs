//! Holds the files that a command touches against path rules, protected paths and the boundary.

use std::path::{Path, PathBuf};

use super::review::{Gap, Review, shown};
use super::suggest;
use crate::programs::{Action, Descent, Touch, is_listed};
use crate::protected::{PROTECTED_NAMES, protected_name};
use crate::rules::{Match, Rules, UNKNOWN};
use crate::shell::{Part, Word};
use crate::{FileKind, RuleKind, Target};

const SINKS: &str = "/dev/null /dev/stdout /dev/stderr /dev/fd/1 /dev/fd/2";
const SOURCES: &str = "/dev/null /dev/stdin /dev/stdout /dev/zero /dev/random /dev/urandom";
/// Looking at one path costs about as much as visiting this many entries of a directory.
const TOUCH_COST: usize = 8;

impl Review<'_> {
    pub(super) fn redirects(&mut self, part: &Part, needs_cover: bool) {
        for directory in part.directories.each().map(|directory| directory.map(PathBuf::as_path)) {
            for redirect in &part.redirects {
                let action = if redirect.writes { Action::Write } else { Action::Read };
                for path in self.expand_globs(std::slice::from_ref(&redirect.path), directory).0 {
                    self.touch(part, &Touch::new(action, &path), directory, needs_cover);
                }
            }
        }
    }

    /// With `needs_cover`, it is a gap unless a path rule or the mode allows it.
    pub(super) fn touch(
        &mut self,
        part: &Part,
        touch: &Touch,
        directory: Option<&Path>,
        needs_cover: bool,
    ) {
        let Touch { action, path, .. } = touch;
        let devices = if *action == Action::Write { SINKS } else { SOURCES };
        if is_listed(devices, &path.text) || self.findings.denial.is_some() {
            return;
        }
        if *action == Action::Write {
            self.findings.change.get_or_insert_with(|| format!("{} writes a file", shown(part)));
        }
        if let Some(listing) =
            path.listing.as_ref().filter(|_| matches!(action, Action::Read | Action::List))
        {
            let descends = touch.descent.is_some();
            let descent = Descent {
                follows_directory_links: descends,
                takes_whole_directories: descends,
                ..listing.descent.clone()
            };
            for root in self.expand_globs(&listing.roots, directory).0 {
                let touch = Touch { descent: Some(descent.clone()), ..Touch::new(*action, &root) };
                self.touch(part, &touch, directory, needs_cover);
            }
            return;
        }
        let Some(target) = self.locate(path, directory) else {
            return self.unknown_path(part, touch, needs_cover);
        };
        let is_directory = self.policy.files.kind(&target.resolved) == Some(FileKind::Directory);
        match (action, &touch.source) {
            (Action::Write, Some(source)) => {
                self.copy(part, touch, source, target, directory, needs_cover)
            }
            (Action::Write, None) => {
                self.write(part, &target, needs_cover);
                if let Some(descent) = touch.descent.as_ref().filter(|_| is_directory) {
                    self.change_tree(part, &target, descent);
                }
            }
            (Action::Read | Action::List, _) => {
                // A file's name and size are no secret, but the names in a directory may be.
                self.read(part, &target, *action == Action::Read || is_directory, needs_cover);
                if let Some(descent) = touch.descent.as_ref().filter(|_| is_directory) {
                    self.read_tree(part, &target, descent, *action == Action::Read, needs_cover);
                }
            }
            (Action::Mention, _) => self.mention(part, &target),
        }
    }

    pub(super) fn read(
        &mut self,
        part: &Part,
        target: &Target,
        sees_contents: bool,
        needs_cover: bool,
    ) {
        let policy = self.policy;
        for kind in [RuleKind::Deny, RuleKind::Ask].into_iter().filter(|_| sees_contents) {
            if let Some(rule) = policy.restricting_read(kind, target) {
                let what = format!("{}, which {} reads", policy.shown(&target.named), shown(part));
                self.restrict(kind, Match::Certain, rule, &what);
            }
        }
        self.findings.touches_daemon |= policy.is_closed_to_reading(&target.resolved);
        self.findings.reads_what_sandbox_hides |=
            !self.hidden_by_sandbox.matching(&target.resolved).is_empty();
        if !needs_cover
            || policy.is_inside(&target.resolved)
            || target.resolved.starts_with(policy.session_folder)
        {
            return;
        }
        let whole_tool = || policy.find_rule(RuleKind::Allow, |rules| rules.for_tool("Read"));
        if let Some(rule) = policy.allowing(target, Rules::for_read).or_else(whole_tool) {
            self.use_rule(rule);
        } else {
            let reason = format!(
                "{} reads {}, outside the project",
                shown(part),
                policy.shown(&target.resolved)
            );
            self.findings.gaps.push(Gap { reason, rules: policy.suggest_path("Read", target) });
        }
    }

    fn write(&mut self, part: &Part, target: &Target, needs_cover: bool) {
        let policy = self.policy;
        let path = policy.shown(&target.named);
        for kind in [RuleKind::Deny, RuleKind::Ask] {
            if let Some(rule) = policy.restricting_write(kind, target) {
                self.restrict(
                    kind,
                    Match::Certain,
                    rule,
                    &format!("{path}, which {} changes", shown(part)),
                );
            }
        }
        self.findings.touches_daemon |= policy.is_closed_to_writing(&target.resolved);
        self.findings.protected =
            self.findings.protected.take().or_else(|| policy.protected(target));
        if !needs_cover {
            return;
        }
        let for_tool = |kind| policy.find_rule(kind, |rules| rules.for_tool("Write"));
        let is_tool_held = for_tool(RuleKind::Deny).or(for_tool(RuleKind::Ask)).is_some();
        let rule = policy.allowing(target, Rules::for_edit).or(for_tool(RuleKind::Allow));
        let is_inside = policy.is_inside(&target.resolved);
        if let Some(rule) = rule.filter(|_| !is_tool_held) {
            self.use_rule(rule);
        } else if is_tool_held || !is_inside || policy.frees_edits().is_none() {
            let place = if is_inside {
                path
            } else {
                format!("{}, outside the project", target.resolved.display())
            };
            let rules = policy.suggest_path("Edit", target).filter(|_| !is_tool_held);
            self.findings
                .gaps
                .push(Gap { reason: format!("{} changes {place}", shown(part)), rules });
        }
    }

    fn copy(
        &mut self,
        part: &Part,
        touch: &Touch,
        source: &Word,
        mut target: Target,
        directory: Option<&Path>,
        needs_cover: bool,
    ) {
        let files = self.policy.files;
        let is_directory =
            |target: &Target| files.kind(&target.resolved) == Some(FileKind::Directory);
        let name = source.text.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
        let inside = Word::literal(format!("{}/{name}", touch.path.text));
        let (origin, destination) = (self.locate(source, directory), target.named.clone());
        match self.locate(&inside, directory) {
            Some(inside) if is_directory(&target) => target = inside,
            // An earlier part may have made it a directory.
            Some(inside) => self.write(part, &inside, false),
            None => self.unknown_path(part, &Touch::new(Action::Write, &inside), needs_cover),
        }
        self.write(part, &target, needs_cover);
        let Some(origin) = origin else { return };
        let is_glob = source.text.contains(['*', '?', '[']);
        if (is_glob || touch.descent.is_some()) && files.kind(&origin.resolved).is_none() {
            let folder = if is_glob { &destination } else { &target.named };
            self.bring_unseen(part, folder, is_glob || name == ".");
        }
        if is_directory(&origin) && touch.descent.is_some() {
            self.copy_tree(part, &origin, &target, needs_cover);
        }
        if is_directory(&origin) || origin.named != origin.resolved {
            self.replaced.push(target.resolved);
            // The parts before this one come after it in the next round.
            if self.script.has_loop {
                self.unknown_path(part, touch, needs_cover);
            }
        }
    }

    /// Holds what a directory brings against the place where it will lie.
    fn copy_tree(&mut self, part: &Part, origin: &Target, target: &Target, needs_cover: bool) {
        let files = self.policy.files;
        let brought =
            PROTECTED_NAMES.iter().find(|name| files.kind(&origin.resolved.join(name)).is_some());
        let matters =
            self.policy.is_inside(&target.resolved) || self.policy.home() == Some(&target.resolved);
        if let Some(name) = brought.filter(|_| matters) {
            self.findings.protected.get_or_insert_with(|| (*name).to_owned());
        }
        self.bring_tree(part, origin, target);
        if files.kind(&target.resolved).is_some() {
            self.change_tree(part, target, &Descent::default());
            if needs_cover {
                let reason = format!("{} merges two directories", shown(part));
                self.findings
                    .gaps
                    .push(Gap { reason, rules: suggest::for_part(part).map(|rule| vec![rule]) });
            }
        }
    }

    fn mention(&mut self, part: &Part, target: &Target) {
        let policy = self.policy;
        for kind in [RuleKind::Deny, RuleKind::Ask] {
            let rule = policy.restricting_read(kind, target);
            if let Some(rule) = rule.filter(|_| policy.files.kind(&target.resolved).is_some()) {
                let what =
                    format!("{}, which {} may read", policy.shown(&target.named), shown(part));
                self.restrict(kind, Match::Possible, rule, &what);
            }
        }
        self.findings.touches_daemon |= policy.is_closed_to_reading(&target.resolved);
        self.findings.protected =
            self.findings.protected.take().or_else(|| policy.protected(target));
    }

    fn unknown_path(&mut self, part: &Part, touch: &Touch, needs_cover: bool) {
        let writes = touch.action == Action::Write;
        if writes || touch.action == Action::Mention {
            let known = touch.path.text.replace(UNKNOWN, "");
            let name = protected_name(Path::new(&known)).map(str::to_owned);
            self.findings.protected = self.findings.protected.take().or(name);
        }
        if writes || touch.action == Action::Read {
            self.could_match_any(
                writes,
                &format!("a path in {} that is only known once it runs", shown(part)),
            );
        }
        if needs_cover {
            let reason = format!("a path in {} is only known once it runs", shown(part));
            self.findings.gaps.push(Gap { reason, rules: None });
        }
    }

    pub(super) fn could_match_any(&mut self, writes: bool, what: &str) {
        self.findings.reads_what_sandbox_hides |= !self.hidden_by_sandbox.is_empty();
        for kind in [RuleKind::Deny, RuleKind::Ask] {
            let any = self.policy.find_rule(kind, |rules| rules.get(rules.paths(writes).first()?));
            if let Some(rule) = any {
                self.restrict(kind, Match::Possible, rule, what);
            }
        }
    }

    /// `None` if it can't be told which file that is.
    fn locate(&mut self, word: &Word, directory: Option<&Path>) -> Option<Target> {
        self.entries_left = self.entries_left.checked_sub(TOUCH_COST)?;
        let text = word.exact().filter(|text| text.len() <= 4096)?;
        let path = if text.starts_with('/') { PathBuf::from(text) } else { directory?.join(text) };
        let target = Target::of(&path, self.policy.files)?;
        // These lead somewhere else for the command than they do for the daemon.
        let is_per_process = |path: &Path| {
            let mut parts = path.iter().skip(1).map(|part| part.to_str().unwrap_or_default());
            match (parts.next(), parts.next()) {
                (Some("proc"), Some(name)) => name.ends_with("self") || name.parse::<u32>().is_ok(),
                (Some("dev"), Some(name)) => name == "fd" || name.starts_with("std"),
                _ => false,
            }
        };
        let is_unseen = |path: &Path| {
            is_per_process(path) || self.replaced.iter().any(|new| path.starts_with(new))
        };
        let is_known = !is_per_process(&path) && !target.names().any(is_unseen);
        is_known.then_some(target)
    }
}

//! Looks inside the directories that a command goes through, when there is something to find.

use std::path::{Path, PathBuf};

use super::review::{Gap, Review, shown};
use crate::programs::Descent;
use crate::protected::PROTECTED_NAMES;
use crate::rules::{Match, wildcard_matches};
use crate::shell::Part;
use crate::{FileKind, RuleKind, Step, Target};

/// How many linked directories one search follows.
const MAX_ROOTS: usize = 64;

/// The paths at or below which a restricted file could be.
struct Places(Vec<PathBuf>);

impl Review<'_> {
    pub(super) fn read_tree(
        &mut self,
        part: &Part,
        root: &Target,
        descent: &Descent,
        sees_contents: bool,
        needs_cover: bool,
    ) {
        self.findings.reads_what_sandbox_hides |=
            self.hidden_by_sandbox.starts().any(|path| overlaps(path, &root.resolved));

        let policy = self.policy;
        let mut places = if sees_contents {
            self.places(false, root, descent.follows_links)
        } else {
            Places(Vec::new())
        };
        let seeks_links = (descent.follows_links || descent.passes_names)
            && (needs_cover || !places.0.is_empty());
        if sees_contents && policy.daemon_home.starts_with(&root.resolved) {
            places.0.push(policy.daemon_home.to_owned());
        }
        let mut roots = vec![root.clone()];
        let mut next = 0;
        while let Some(root) = roots.get(next).cloned() {
            next += 1;
            let (mut links, mut is_odd) = (Vec::new(), false);
            let is_complete = next <= MAX_ROOTS
                && self.walk(&root, descent, &places, seeks_links, &mut |review, file, kind| {
                    let name = file
                        .resolved
                        .strip_prefix(&root.resolved)
                        .unwrap_or(&file.resolved)
                        .to_string_lossy();
                    is_odd |= descent.passes_names
                        && (name.starts_with('-')
                            || name.contains([' ', '\t', '\n', '"', '\'', '\\', '*', '?']));
                    match kind {
                        FileKind::Link if descent.follows_links => links.push(file.clone()),
                        FileKind::File if places.may_hold(file) => review.found(part, file, false),
                        FileKind::File | FileKind::Link | FileKind::Directory => {}
                    }
                });
            if !is_complete || is_odd {
                let obstacle = if is_complete {
                    "passes on a file name that would be split or taken for an option"
                } else {
                    "goes through too many files to check"
                };
                return self.give_up(part, obstacle, false, needs_cover);
            }
            for Target { named, resolved } in links {
                let Some(resolved) = policy.files.resolve(&resolved) else { continue };
                let link = Target { named, resolved };
                self.read(part, &link, sees_contents, needs_cover);
                let is_new = !roots.iter().any(|root| link.resolved.starts_with(&root.resolved));
                if is_new
                    && descent.follows_directory_links
                    && self.findings.gaps.is_empty()
                    && policy.files.kind(&link.resolved) == Some(FileKind::Directory)
                {
                    roots.push(link);
                }
            }
        }
    }

    pub(super) fn change_tree(&mut self, part: &Part, root: &Target, descent: &Descent) {
        let policy = self.policy;
        let is_inside = |path: &Path| path.starts_with(&root.resolved);
        let is_wanted = |name: &str| {
            descent.only.is_empty() || descent.only.iter().any(|only| wildcard_matches(only, name))
        };
        let roots =
            policy.working_directories().chain(policy.home()).filter(|path| is_inside(path));
        let mut candidates = roots
            .chain([root.resolved.as_path()])
            .flat_map(|directory| PROTECTED_NAMES.iter().map(|name| directory.join(name)))
            .chain(policy.settings_files.iter().filter(|file| is_inside(file)).cloned());
        let protected = candidates.find(|path| {
            is_wanted(&path.file_name().unwrap_or_default().to_string_lossy())
                && policy.files.kind(path).is_some()
        });
        self.findings.protected =
            self.findings.protected.take().or(protected.map(|path| policy.shown(&path)));
        self.findings.touches_daemon |= descent.only.is_empty() && is_inside(policy.daemon_home);

        let places = self.places(true, root, false);
        let is_complete = self.walk(root, descent, &places, false, &mut |review, file, _| {
            if places.may_hold(file) {
                review.found(part, file, true);
            }
        });
        if !is_complete {
            self.give_up(part, "goes through too many files to check", true, false);
        }
    }

    /// Holds each file below `origin` against the rules for writing it below `target`.
    pub(super) fn bring_tree(&mut self, part: &Part, origin: &Target, target: &Target) {
        let is_near = |start: &Path| target.names().any(|name| overlaps(name, start));
        let is_below = |start: &Path| target.names().any(|name| start.starts_with(name));
        // A rule against reading that holds further up has already met the source.
        if !self.starts(true).any(is_near) && !self.starts(false).any(is_below) {
            return;
        }
        let (descent, anywhere) = (Descent::default(), Places(Vec::new()));
        let is_complete = self.walk(origin, &descent, &anywhere, true, &mut |review, file, _| {
            if let Ok(below) = file.named.strip_prefix(&origin.named) {
                let (named, resolved) = (target.named.join(below), target.resolved.join(below));
                review.found(part, &Target { named, resolved }, true);
            }
        });
        if !is_complete {
            self.give_up(part, "goes through too many files to check", true, false);
        }
    }

    /// For a copy into `folder` of what an earlier part has yet to make. With `spills`, the names
    /// that arrive there are unknown too.
    pub(super) fn bring_unseen(&mut self, part: &Part, folder: &Path, spills: bool) {
        let what = format!("what {} brings, which is only known once it runs", shown(part));
        // A rule that holds at any depth would stop every copy of a build's output.
        let is_staged = spills && self.script.parts.iter().any(|it| it.program() == "mkdir");
        for writes in [true, false] {
            let is_met = |start: &Path| {
                start.starts_with(folder) || (writes && is_staged && folder.starts_with(start))
            };
            if self.starts(writes).any(is_met) {
                self.could_match_any(writes, &what);
            }
        }
    }

    /// Where the patterns of the deny and ask rules start.
    fn starts(&self, writes: bool) -> impl Iterator<Item = &Path> {
        let sets = self.policy.rules.iter();
        let rules = sets.flat_map(|set| [set.of(RuleKind::Deny), set.of(RuleKind::Ask)]);
        rules.flat_map(move |rules| rules.paths(writes).starts())
    }

    fn places(&self, writes: bool, root: &Target, is_anywhere: bool) -> Places {
        let is_near = |path: &&Path| is_anywhere || root.names().any(|name| overlaps(name, path));
        let near = self.starts(writes).filter(is_near);
        Places(near.filter(|path| self.policy.files.kind(path).is_some()).map(Into::into).collect())
    }

    /// Visits what the command would, but unless `sees_all`, only on the way to `places`.
    /// Returns false if it could not finish.
    fn walk(
        &mut self,
        root: &Target,
        descent: &Descent,
        places: &Places,
        sees_all: bool,
        visit: &mut dyn FnMut(&mut Self, &Target, FileKind),
    ) -> bool {
        if places.0.is_empty() && !sees_all {
            return true;
        }
        let is_in = |patterns: &[String], name: &str| {
            patterns.iter().any(|pattern| wildcard_matches(pattern, name))
        };
        let files = self.policy.files;
        let is_complete =
            files.walk(&root.resolved, usize::MAX, descent.skips_ignored, &mut |path, kind| {
                self.entries_left = self.entries_left.saturating_sub(1);
                if self.entries_left == 0 || self.is_refused() {
                    return Step::Stop;
                }
                let name = path.file_name().unwrap_or_default().to_string_lossy();
                let is_directory = kind == FileKind::Directory;
                let excepted =
                    if is_directory { &descent.except_directories } else { &descent.except_files };
                if (descent.skips_hidden && name.starts_with('.'))
                    || (descent.skips_ignored && name == ".git")
                    || (kind != FileKind::Link && is_in(excepted, &name))
                {
                    return Step::Skip;
                }
                let is_wanted = descent.only.is_empty()
                    || is_in(&descent.only, &name)
                    || (descent.takes_whole_directories
                        && path.iter().any(|name| is_in(&descent.only, &name.to_string_lossy())));
                if !is_wanted && kind == FileKind::File {
                    return Step::Continue;
                }
                let named = root.named.join(path.strip_prefix(&root.resolved).unwrap_or(path));
                let entry = Target { named, resolved: path.to_owned() };
                if is_directory && !sees_all && !places.may_hold(&entry) {
                    return Step::Skip;
                }
                // A link to a directory is followed whatever its name.
                let leads_down = || {
                    files
                        .resolve(path)
                        .is_some_and(|path| files.kind(&path) == Some(FileKind::Directory))
                };
                if is_wanted
                    || (kind == FileKind::Link && descent.follows_directory_links && leads_down())
                {
                    visit(self, &entry, kind);
                }
                Step::Continue
            });
        is_complete || self.is_refused()
    }

    fn is_refused(&self) -> bool {
        self.findings.denial.is_some() || self.findings.touches_daemon
    }

    fn found(&mut self, part: &Part, file: &Target, writes: bool) {
        let policy = self.policy;
        self.findings.touches_daemon |= policy.is_closed_to_reading(&file.resolved);
        for kind in [RuleKind::Deny, RuleKind::Ask] {
            let rule = if writes {
                policy.restricting_write(kind, file)
            } else {
                policy.restricting_read(kind, file)
            };
            let Some(rule) = rule else { continue };
            let outcome =
                if writes { "change" } else { "read; the Grep tool leaves such files out" };
            let what =
                format!("{}, which {} would {outcome}", policy.shown(&file.named), shown(part));
            self.restrict(kind, Match::Certain, rule, &what);
        }
    }

    fn give_up(&mut self, part: &Part, obstacle: &str, writes: bool, needs_cover: bool) {
        self.could_match_any(writes, &format!("{}, which {obstacle}", shown(part)));
        if needs_cover {
            self.findings
                .gaps
                .push(Gap { reason: format!("{} {obstacle}", shown(part)), rules: None });
        }
    }
}

impl Places {
    /// Whether the entry is in one of the places, or on the way to one.
    fn may_hold(&self, entry: &Target) -> bool {
        entry.names().any(|path| self.0.iter().any(|place| overlaps(path, place)))
    }
}

fn overlaps(one: &Path, other: &Path) -> bool {
    one.starts_with(other) || other.starts_with(one)
}

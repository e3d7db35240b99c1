//! Decides a shell command: every part of it is reviewed, and the findings are then weighed.

mod globs;
mod review;
mod suggest;
mod touches;
mod tracked;
mod trees;

use clauded_proto::{Confinement, PermissionMode, Ruling, Verdict};

use crate::decide::{Call, HOME_IS_CLOSED, allowed_by};
use crate::rules::CommandPattern;
use crate::shell::{self, Script, is_safe_variable};
use crate::{Command, Decision, Policy, RuleKind, SandboxPolicy};
use review::Findings;

const MAX_SUGGESTIONS: usize = 5;

impl Policy<'_> {
    pub(crate) fn decide_command(&self, call: Call<'_>, command: &Command) -> Decision {
        let script = shell::analyse(command, self.env, self.files);
        let leaves_sandbox =
            command.unrestrained && self.sandbox.is_none_or(|it| it.allows_unsandboxed);
        let sandbox = self.sandbox.filter(|sandbox| !leaves_sandbox && !sandbox.excludes(&script));
        let is_planning = self.mode == PermissionMode::Plan;
        let outright = self.allowed_outright(call).or_else(|| {
            let allows = sandbox.is_some_and(|sandbox| sandbox.auto_allow) && !is_planning;
            allows.then(|| Ruling::new(Verdict::Allow, "it runs in the sandbox"))
        });
        let findings = review::review(self, command, &script, outright.is_some());

        let unconfinable = if leaves_sandbox {
            Some("it asks to run without restraint")
        } else if !self.can_confine {
            Some("this system can't keep a command from writing")
        } else if sandbox.is_some() && findings.reads_what_sandbox_hides {
            Some("it reads where the sandbox hides files")
        } else {
            None
        };
        let only_reads = findings.change.is_none();
        let wants_confining = is_planning || (outright.is_none() && findings.is_only_read_only());
        let confinement = match unconfinable {
            None if wants_confining && only_reads => Some(Confinement::ReadOnly),
            _ => sandbox.map(|_| Confinement::Sandbox),
        };
        let mut decision = self.weigh(call, findings, outright, unconfinable);
        if decision.ruling.verdict != Verdict::Deny {
            decision.ruling.confinement = confinement;
        }
        Decision { parallel_safe: only_reads && !script.changes_directory, ..decision }
    }

    fn weigh(
        &self,
        call: Call<'_>,
        findings: Findings<'_>,
        outright: Option<Ruling>,
        unconfinable: Option<&str>,
    ) -> Decision {
        let is_planning = self.mode == PermissionMode::Plan;
        if let Some(denial) = findings.denial {
            return denial.into();
        }
        if findings.touches_daemon {
            return Ruling::new(Verdict::Deny, HOME_IS_CLOSED).into();
        }
        if let Some(change) = findings.change.as_ref().filter(|_| is_planning) {
            let reason = format!("plan mode allows only commands that read, and {change}");
            return Ruling::new(Verdict::Deny, reason).into();
        }
        if let Some(rule) = self.rule_for_call(RuleKind::Ask, call) {
            return self.asked_by(rule, "this call").into();
        }
        if let Some(question) = findings.question {
            return question.into();
        }
        if let Some(name) = findings.protected {
            return self.ask_a_person(format!("{name} is a protected path")).into();
        }
        if let Some(obstacle) = unconfinable.filter(|_| is_planning) {
            return self
                .ask_a_person(format!("plan mode confines commands, but {obstacle}"))
                .into();
        }
        if let Some(ruling) = outright {
            return ruling.into();
        }
        if let Some(gap) = findings.gaps.first() {
            let rules = findings.gaps.iter().map(|gap| gap.rules.clone());
            return self.left_open(gap.reason.clone(), together(rules));
        }
        // A rule for one part does not vouch for another that only looks read-only.
        let needs_confining = unconfinable.is_some() && findings.is_only_read_only();
        if !findings.rules.is_empty() && !needs_confining {
            return allowed_by(findings.rules).into();
        }
        if let Some(name) = findings.secret {
            let reason = format!("it could show the variable {name}, which looks secret");
            return self.left_open(reason, Vec::new());
        }
        if let Some(reason) = self.frees_edits().filter(|_| findings.change.is_some()) {
            return Ruling::new(Verdict::Allow, reason).into();
        }
        match unconfinable {
            None => Ruling::new(Verdict::Allow, "it only reads inside the project").into(),
            Some(obstacle) => self.left_open(
                format!("it looks read-only, but {obstacle}"),
                findings.first_reader.and_then(suggest::for_part).into_iter().collect(),
            ),
        }
    }
}

impl SandboxPolicy {
    fn excludes(&self, script: &Script) -> bool {
        let patterns = self.excluded_commands.iter().map(|text| match text.contains('*') {
            true => CommandPattern::new(RuleKind::Allow, text),
            false => CommandPattern::new(RuleKind::Allow, &format!("{text} *")),
        });
        let patterns: Vec<_> = patterns.collect();
        let is_excluded = |part: &shell::Part| {
            let words: Vec<_> = part.words.iter().map(|word| word.text.as_str()).collect();
            part.assignments.iter().all(|assignment| is_safe_variable(assignment))
                && patterns.iter().any(|pattern| pattern.allows(&words))
        };
        script.doubt.is_none()
            && !script.defines_function
            && !script.parts.is_empty()
            && script.parts.iter().all(is_excluded)
    }
}

/// Nothing, unless every gap can be closed and the list stays short.
fn together(rules: impl Iterator<Item = Option<Vec<String>>>) -> Vec<String> {
    let mut all = Vec::new();
    for rule in rules.collect::<Option<Vec<_>>>().into_iter().flatten().flatten() {
        if !all.contains(&rule) {
            all.push(rule);
        }
        if all.len() > MAX_SUGGESTIONS {
            return Vec::new();
        }
    }
    all
}

//! The first line is a rule, and the rest a command, a path or a host. Nothing is run.

use clauded_policy::{Access, RuleKind, check_rule};
use clauded_proto::{PermissionMode, Verdict};

use crate::project::{command, decide, target};

pub fn check(text: &str) {
    let Some((rule, subject)) = text.split_once('\n') else { return };
    let verdict = |kind, rules: &[&str], access: &Access| {
        decide(PermissionMode::Default, kind, rules, access).ruling.verdict
    };
    let access = match rule.trim_start().get(..2).map(str::to_ascii_lowercase).as_deref() {
        Some("re" | "gr" | "gl") => Access::Read(target(subject)),
        Some("ed" | "wr") => Access::Write(target(subject)),
        Some("we") => Access::Page { host: subject.into(), is_private: false },
        _ => command(subject),
    };
    let plain = decide(PermissionMode::Default, RuleKind::Allow, &[], &access);
    let allowed = verdict(RuleKind::Allow, &[rule], &access);
    if allowed != plain.ruling.verdict {
        assert_eq!(check_rule(RuleKind::Allow, rule), Ok(()), "a malformed rule allows");
        let denied = decide(PermissionMode::BypassPermissions, RuleKind::Deny, &[rule], &access);
        assert_ne!(denied.ruling.verdict, Verdict::Allow, "{rule:?} allows {subject:?} either way");
    }
    if plain.ruling.verdict != Verdict::Allow {
        for kind in [RuleKind::Ask, RuleKind::Deny] {
            assert_ne!(verdict(kind, &[rule], &access), Verdict::Allow, "{rule:?} {subject:?}");
        }
    }
    let suggested: Vec<_> = plain.suggestions.iter().map(String::as_str).collect();
    if !suggested.is_empty() {
        let with_them = verdict(RuleKind::Allow, &suggested, &access);
        assert_eq!(with_them, Verdict::Allow, "{suggested:?} don't allow {subject:?}");
    }
}

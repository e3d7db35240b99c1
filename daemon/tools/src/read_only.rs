//! Holds a command that only looked harmless to being so: no writing, no network, no signals.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::LazyLock;

use landlock::{
    ABI, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError,
    Scope, path_beneath_rules,
};

use crate::process::Confinement;
use crate::syscalls;

const SINKS: &[&str] = &["/dev/null", "/dev/zero", "/dev/full"];

/// Whether [`crate::Restraint::ReadOnly`] can be enforced on this system.
pub fn can_confine() -> bool {
    static ANSWER: LazyLock<bool> = LazyLock::new(|| confinement(None).is_ok());
    *ANSWER
}

/// `scratch` is the one directory that stays writable.
pub(crate) fn confinement(scratch: Option<&Path>) -> io::Result<Confinement> {
    static SCOPES_SIGNALS: LazyLock<bool> = LazyLock::new(|| {
        let strict = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        strict.scope(Scope::Signal).is_ok()
    });
    let ruleset = ruleset(scratch).map_err(io::Error::other)?;
    Ok(Confinement {
        ruleset: ruleset.ok_or_else(|| io::Error::other("the kernel does not offer Landlock"))?,
        filter: syscalls::read_only(*SCOPES_SIGNALS).map_err(io::Error::other)?,
    })
}

/// An older kernel takes the part that it knows, and the seccomp filter covers the rest.
fn ruleset(scratch: Option<&Path>) -> Result<Option<OwnedFd>, RulesetError> {
    let writing = AccessFs::from_write(ABI::V3);
    let ruleset = Ruleset::default().handle_access(writing)?.scope(Scope::Signal)?.create()?;
    let ruleset = ruleset.add_rules(path_beneath_rules(SINKS, writing))?;
    // Through a device file of its own, root could write to anything.
    let plain_writing = writing & !(AccessFs::MakeBlock | AccessFs::MakeChar);
    Ok(ruleset.add_rules(path_beneath_rules(scratch, plain_writing))?.into())
}

//! Tells the model when a restraint seems to be why its command failed.

use crate::Restraint;

/// In lower case.
const DENIALS: &[&str] = &["permission denied", "operation not permitted", "read-only file system"];
const SANDBOX_SIGNS: &[&str] = &[
    "device or resource busy",
    "network is unreachable",
    "could not resolve",
    "temporary failure in name resolution",
    "eai_again",
    "erofs",
];
const READ_ONLY_NOTE: &str = "It ran without approval because it looked read-only, so it could \
    not write or use the network. If it must, set `dangerouslyDisableSandbox`, which asks the user.";
const SANDBOX_NOTE: &str = "It ran in the sandbox, which may be the cause: only the project, \
    allowed paths and $TMPDIR are writable, some files are protected, and the network is reached \
    only through $HTTPS_PROXY. If there is no other way, `dangerouslyDisableSandbox` asks the user.";

#[derive(Clone, Copy)]
pub(super) enum Kind {
    None,
    ReadOnly,
    Sandbox,
}

impl Kind {
    pub(super) fn of(restraint: &Restraint) -> Self {
        match restraint {
            Restraint::None => Self::None,
            Restraint::ReadOnly => Self::ReadOnly,
            Restraint::Sandbox(_) => Self::Sandbox,
        }
    }

    pub(super) fn explain_failure(self, output: &str) -> Option<String> {
        let (more_signs, note) = match self {
            Self::None => return None,
            // Git says so of a program that its restraints have blanked.
            Self::ReadOnly => (&["cannot run :"][..], READ_ONLY_NOTE),
            Self::Sandbox => (SANDBOX_SIGNS, SANDBOX_NOTE),
        };
        let output = output.to_ascii_lowercase();
        DENIALS.iter().chain(more_signs).any(|sign| output.contains(sign)).then(|| note.to_owned())
    }
}

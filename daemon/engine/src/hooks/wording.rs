//! What the model is told of hooks. Their own words are always marked as theirs.

use clauded_proto::{ContextKind, HookEvent};

use crate::notes::Note;

pub(crate) const RESULT_WITHHELD: &str = "The call ran to its end, but its result is withheld, since \
    a hook that checks it did not finish. Check the current state before repeating it.";

pub(crate) fn context(event: HookEvent, text: &str) -> Note {
    note(&format!("A {event} hook, which is a program and not the user, adds this"), text)
}

pub(crate) fn objection(event: HookEvent, reason: &str) -> Note {
    let what = match event {
        HookEvent::PostToolUse | HookEvent::PostToolUseFailure => "objects to a call that has run",
        HookEvent::Stop | HookEvent::SubagentStop | HookEvent::TeammateIdle => {
            "does not let you stop yet"
        }
        _ => "objects",
    };
    note(&format!("A {event} hook, which is a program and not the user, {what}"), reason)
}

pub(crate) fn may_retry() -> Note {
    let text = "A PermissionDenied hook says that you may try the denied call again.";
    Note::new(ContextKind::Hook, text)
}

pub(crate) fn denied(event: HookEvent, reason: &str) -> String {
    format!("A {event} hook blocked this call, so it did not run. The hook said: {reason}")
}

fn note(opening: &str, text: &str) -> Note {
    Note::new(ContextKind::Hook, &format!("{opening}:\n\n{text}"))
}

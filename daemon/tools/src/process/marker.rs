//! The variable that says which run, session and call a process descends from.

use std::fmt;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Marker {
    pub(super) run: String,
    pub(super) session: String,
    pub(super) call: String,
}

/// A choice among marked processes.
pub(super) enum Scope {
    All,
    Run(String),
    Session(String),
    Call(Marker),
}

/// Each daemon has a name of its own, so one that runs inside another's session keeps both marks.
pub(super) fn variable_name(instance: &str) -> String {
    format!("{}{instance}", clauded_proto::CHILD_VARIABLE)
}

impl Marker {
    pub(super) fn parse(value: &str) -> Self {
        let mut parts = value.splitn(3, '/').map(str::to_owned);
        let mut next = || parts.next().unwrap_or_default();
        Self { run: next(), session: next(), call: next() }
    }
}

impl fmt::Display for Marker {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}/{}", self.run, self.session, self.call)
    }
}

impl Scope {
    pub(super) fn covers(&self, marker: &Marker) -> bool {
        match self {
            Self::All => true,
            Self::Run(run) => marker.run == *run,
            Self::Session(session) => marker.session == *session,
            Self::Call(call) => marker == call,
        }
    }
}

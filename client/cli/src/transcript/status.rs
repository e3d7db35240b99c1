//! Words for what a turn waits for, and for how it failed.

use clauded_connection::ConnectionState;
use clauded_proto::{RequestStatus, TimeMs, TransferChange, TurnOutcome};

use crate::text::units::{duration, wire_name};

/// What holds the request up. `None` while it goes as it should.
pub(crate) fn delay(status: &RequestStatus, now_ms: TimeMs) -> Option<String> {
    // A countdown is rounded up, so that it reaches zero when the wait ends.
    let until = |time_ms: &TimeMs| duration(time_ms.saturating_sub(now_ms).saturating_add(999));
    match status {
        RequestStatus::Silent { host, since_ms } => {
            Some(format!("nothing from {host} for {}", duration(now_ms.saturating_sub(*since_ms))))
        }
        RequestStatus::Retrying { host, cause, attempt, max_attempts, retry_at_ms } => {
            let limit = max_attempts.map(|limit| format!(" of {limit}")).unwrap_or_default();
            Some(format!("{host}: {cause}; attempt {attempt}{limit} in {}", until(retry_at_ms)))
        }
        RequestStatus::Throttled { host, cause, until_ms } => {
            Some(format!("{host}: {cause}; sending in {}", until(until_ms)))
        }
        RequestStatus::Consulting { servers } => {
            (!servers.is_empty()).then(|| format!("waiting for MCP: {}", servers.join(", ")))
        }
        RequestStatus::Sent { .. }
        | RequestStatus::Streaming { .. }
        | RequestStatus::Compacting
        | RequestStatus::Judging { .. }
        | RequestStatus::JudgingGoal
        | RequestStatus::Hooks { .. }
        | RequestStatus::Other => None,
    }
}

/// What is wrong with the connection. `None` while it is up.
pub(crate) fn outage(state: &ConnectionState) -> Option<String> {
    match state {
        ConnectionState::Connected => None,
        ConnectionState::Reconnecting { cause: None } => {
            Some("reconnecting to the daemon".to_owned())
        }
        ConnectionState::Reconnecting { cause: Some(cause) } => {
            Some(format!("reconnecting to the daemon: {cause}"))
        }
        ConnectionState::Refused { reason } => Some(reason.clone()),
        ConnectionState::Stopped => {
            Some("the daemon was stopped; waiting for `claudectl daemon start`".to_owned())
        }
    }
}

pub(crate) fn turn_failure(outcome: &TurnOutcome) -> String {
    let fallback = || format!("the turn ended early ({})", wire_name(outcome.reason));
    outcome.error.clone().unwrap_or_else(fallback)
}

/// A step of a move between machines.
pub(super) fn transfer(change: &TransferChange) -> Option<String> {
    Some(match change {
        TransferChange::Started { to, .. } => format!("Moving to {to}."),
        TransferChange::Cancelled => "The move was cancelled.".to_owned(),
        TransferChange::Released { to, .. } => format!("Moved to {to}."),
        TransferChange::Arrived { from, cwd, .. } => {
            format!("Arrived from {from}, in {}.", cwd.display())
        }
        TransferChange::Other => return None,
    })
}

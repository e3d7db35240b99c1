//! What the companion of `/buddy` shows. Its remarks are fixed, and cost no request.

use clauded_proto::{Buddy, Event, EventBody, ToolOutcome, TurnEnd};

use crate::text::Paragraph;
use crate::text::theme::{ACCENT, FAINT, PLAIN, STRONG};

pub(super) fn card(buddy: &Buddy) -> Vec<Paragraph> {
    if buddy.muted {
        return vec![
            Paragraph::new(format!("{} is muted. /buddy calls it back.", buddy.name), FAINT)
                .lead("  ", PLAIN),
        ];
    }
    let heading = Paragraph::new(&buddy.face, ACCENT)
        .then(format!("  {}", buddy.name), STRONG)
        .then(format!(" the {}, {}", buddy.species, buddy.rarity), PLAIN);
    let traits = buddy.traits.iter().map(|(name, value)| {
        Paragraph::new(format!("{name:10}{value:>3} "), FAINT)
            .then("■".repeat(usize::from(*value).div_ceil(10)), ACCENT)
    });
    [heading].into_iter().chain(traits).map(|line| line.lead("  ", PLAIN)).collect()
}

/// `None` leaves the last remark standing.
pub(super) fn remark(event: &Event) -> Option<&'static str> {
    let remarks: &[&str] = match &event.body {
        EventBody::TurnStarted { .. } => &[""],
        EventBody::ApprovalRequested { .. } => &["your call", "psst, a question"],
        EventBody::ToolCompleted(result) if result.outcome == ToolOutcome::Error => {
            &["ouch", "that one bit back", "a clue!"]
        }
        EventBody::TurnCompleted(outcome) if outcome.reason == TurnEnd::Completed => {
            &["ta-da", "what next?", "snack time?"]
        }
        EventBody::TurnCompleted(_) => &["another way, then"],
        _ => return None,
    };
    Some(remarks[event.seq.unwrap_or(0) as usize % remarks.len()])
}

//! A prompt that a schedule sent. Its lines are barred, so that none can pass for what was typed.

use clauded_proto::PromptTrigger;

use crate::text::Paragraph;
use crate::text::theme::{ACCENT, FAINT, PLAIN};

pub(super) fn paragraphs(trigger: &PromptTrigger, prompt: &str, limit: usize) -> Vec<Paragraph> {
    let mut shown = vec![Paragraph::new(format!("{trigger}:"), ACCENT)];
    let more = prompt.lines().nth(limit).map(|_| "…");
    let lines = prompt.lines().take(limit).chain(more);
    shown.extend(lines.map(|line| Paragraph::new(line, PLAIN).bar("  │ ", ACCENT)));
    if let Some(payload) = &trigger.payload {
        shown.push(Paragraph::new("  With this outside data:", FAINT));
        shown.push(Paragraph::new(payload, FAINT).bar("  │ ", FAINT));
    }
    shown
}

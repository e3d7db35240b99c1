//! A reply that is shown only once its MessageDisplay hooks have had their say.

use clauded_proto::{Event, EventBody, HookEvent, ReplyBlock};

use super::Transcript;

pub(super) struct Held {
    reply: Event,
    /// The start of the hooks that the turn waits for, which follows those of any in the background.
    started_seq: Option<u64>,
}

impl Transcript {
    /// Returns whether the event is kept for later. One that ends a wait first shows its reply.
    pub(super) fn holds_back(&mut self, event: &Event) -> bool {
        match (&event.body, &mut self.held) {
            (EventBody::ReplyCompleted(reply), _) if reply.awaits_display => {
                self.release(None);
                self.held = Some(Held { reply: event.clone(), started_seq: None });
                return true;
            }
            (EventBody::HooksStarted(started), Some(held))
                if started.event == HookEvent::MessageDisplay =>
            {
                held.started_seq = event.seq;
            }
            (EventBody::HooksCompleted(completed), Some(held))
                if held.started_seq == Some(completed.started_seq) =>
            {
                self.release(completed.display.clone());
            }
            // The hooks were removed meanwhile.
            (EventBody::ToolStarted { .. } | EventBody::TurnCompleted(_), Some(held))
                if held.started_seq.is_none() =>
            {
                self.release(None);
            }
            _ => {}
        }
        false
    }

    fn release(&mut self, mut display: Option<String>) {
        let Some(Held { reply: mut event, .. }) = self.held.take() else { return };
        if let EventBody::ReplyCompleted(reply) = &mut event.body {
            reply.awaits_display = false;
            for block in &mut reply.blocks {
                // The first text takes all of it, and the others are left empty.
                if let (ReplyBlock::Text { text, .. }, Some(display)) = (block, &mut display) {
                    *text = std::mem::take(display);
                }
            }
        }
        self.apply(&event);
    }
}

//! Joins the events of successive subscriptions into one stream without repeats.

use std::collections::{BTreeMap, VecDeque};

use clauded_proto::{BlockId, Event, EventBody, ReplyBlock};

/// How far the reader has come.
pub(crate) struct Position {
    last_seq: u64,
    /// The blocks of the reply that is streaming.
    blocks: BTreeMap<BlockId, Progress>,
    /// The blocks are from an earlier subscription, and the current one has named none of them.
    in_doubt: bool,
    ready: VecDeque<Event>,
}

/// Something was skipped, and a new subscription has to bring it.
#[derive(Debug, PartialEq)]
pub(crate) struct Gap;

#[derive(Default)]
struct Progress {
    bytes: usize,
    whole: bool,
}

impl Position {
    pub(crate) fn after(last_seq: u64) -> Self {
        Self { last_seq, blocks: BTreeMap::new(), in_doubt: false, ready: VecDeque::new() }
    }

    /// Prepares for a new subscription, and returns its cursor.
    pub(crate) fn resume(&mut self) -> u64 {
        self.in_doubt = true;
        self.last_seq
    }

    pub(crate) fn pop(&mut self) -> Option<Event> {
        self.ready.pop_front()
    }

    pub(crate) fn push(&mut self, mut event: Event) -> Result<(), Gap> {
        match event.seq {
            Some(seq) if seq <= self.last_seq => return Ok(()),
            Some(seq) if seq > self.last_seq + 1 => return Err(Gap),
            Some(seq) => self.last_seq = seq,
            None => {}
        }
        let mut abandoned = BTreeMap::new();
        let mut is_news = true;
        match &mut event.body {
            EventBody::TextDelta { block_id, offset, text }
            | EventBody::ThinkingDelta { block_id, offset, text } => {
                if *offset > self.blocks.get(block_id).map_or(0, |progress| progress.bytes) {
                    return Err(Gap);
                }
                abandoned = self.settle_doubt(block_id);
                let progress = self.blocks.entry(block_id.clone()).or_default();
                text.drain(..text.ceil_char_boundary(progress.bytes - *offset));
                *offset = progress.bytes;
                progress.bytes += text.len();
                is_news = !text.is_empty();
            }
            EventBody::BlockCompleted { block, .. } => {
                if let Some(block_id) = block.id() {
                    abandoned = self.settle_doubt(block_id);
                    let progress = self.blocks.entry(block_id.clone()).or_default();
                    is_news = !std::mem::replace(&mut progress.whole, true);
                }
            }
            EventBody::BlocksDropped { block_ids } => {
                self.blocks.retain(|block_id, _| !block_ids.contains(block_id));
            }
            EventBody::ReplyCompleted(reply) => {
                abandoned = std::mem::take(&mut self.blocks);
                for block_id in reply.blocks.iter().filter_map(ReplyBlock::id) {
                    abandoned.remove(block_id);
                }
            }
            // It was withdrawn or ran at once, so what streams is another turn's.
            EventBody::TurnCompleted(outcome) if !outcome.started => {}
            EventBody::TurnCompleted(_) | EventBody::TurnPaused(_) => {
                abandoned = std::mem::take(&mut self.blocks);
            }
            _ => {}
        }
        if !abandoned.is_empty() {
            self.ready.push_back(Event {
                body: EventBody::BlocksDropped { block_ids: abandoned.into_keys().collect() },
                session_id: event.session_id.clone(),
                seq: None,
                time_ms: event.time_ms,
            });
        }
        self.ready.extend(is_news.then_some(event));
        Ok(())
    }

    /// A subscription repeats a streaming reply from its first block. If that block is new to us,
    /// the reply is another attempt, and the blocks that are returned will never end.
    fn settle_doubt(&mut self, named: &BlockId) -> BTreeMap<BlockId, Progress> {
        if std::mem::take(&mut self.in_doubt) && !self.blocks.contains_key(named) {
            return std::mem::take(&mut self.blocks);
        }
        BTreeMap::new()
    }
}

#[cfg(test)]
mod tests {
    use clauded_proto::{Pause, PauseCause};

    use super::*;

    fn event(seq: Option<u64>, body: EventBody) -> Event {
        Event { body, session_id: "s".into(), seq, time_ms: 0 }
    }

    fn stored(seq: u64) -> Event {
        event(Some(seq), EventBody::TurnResumed)
    }

    fn delta(block: &str, offset: usize, text: &str) -> Event {
        event(None, EventBody::TextDelta { block_id: block.into(), offset, text: text.into() })
    }

    fn dropped(block: &str) -> Event {
        event(None, EventBody::BlocksDropped { block_ids: vec![block.into()] })
    }

    #[track_caller]
    fn check(subscriptions: &[&[Event]], expected: &[Event]) {
        let mut position = Position::after(0);
        for events in subscriptions {
            position.resume();
            events.iter().for_each(|event| position.push(event.clone()).unwrap());
        }
        assert_eq!(position.ready, expected);
    }

    #[test]
    fn a_stored_event_is_given_once() {
        check(
            &[&[stored(1), stored(2)], &[stored(2), stored(3)]],
            &[stored(1), stored(2), stored(3)],
        );
    }

    #[test]
    fn text_that_was_given_is_cut_from_the_catch_up() {
        check(
            &[&[delta("a", 0, "日本")], &[delta("a", 0, "日本")], &[delta("a", 0, "日本語")]],
            &[delta("a", 0, "日本"), delta("a", 6, "語")],
        );
    }

    #[test]
    fn a_new_attempt_drops_the_blocks_of_the_old_one() {
        check(
            &[&[delta("a", 0, "old")], &[delta("b", 0, "new")]],
            &[delta("a", 0, "old"), dropped("a"), delta("b", 0, "new")],
        );
    }

    #[test]
    fn a_further_block_of_the_same_attempt_drops_nothing() {
        check(
            &[&[delta("a", 0, "one")], &[delta("a", 0, "one"), delta("b", 0, "two")]],
            &[delta("a", 0, "one"), delta("b", 0, "two")],
        );
    }

    #[test]
    fn a_pause_drops_what_was_streaming() {
        let pause = Pause { cause: PauseCause::KeyNeeded, message: String::new() };
        let paused = event(Some(1), EventBody::TurnPaused(pause));
        check(
            &[&[delta("a", 0, "old")], std::slice::from_ref(&paused)],
            &[delta("a", 0, "old"), dropped("a"), paused.clone()],
        );
    }

    #[test]
    fn a_skipped_event_or_delta_is_a_gap() {
        let mut position = Position::after(4);
        assert_eq!(position.push(stored(6)), Err(Gap));
        assert_eq!(position.push(delta("a", 3, "late")), Err(Gap));
        assert_eq!((position.pop(), position.resume()), (None, 4));
    }
}

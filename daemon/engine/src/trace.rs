//! A turn as spans. They follow from the log alone, so `session/trace` and an export agree, and a
//! restart in the middle of a turn leaves its trace whole.

mod facts;
mod link;
mod tracer;

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use clauded_proto::{
    ErrorCode, Session, SessionId, SpanWork, TraceParams, TraceResponse, TraceSpan, Usage, limits,
};
use clauded_store::Cursor;
pub use facts::{Call, Decider, Detail, Fact, Moment, TurnPlace, TypedPrompt};
pub use link::Link;
pub(crate) use link::SpanKey;
pub(crate) use tracer::Tracer;

use crate::log::record::Record;
use crate::{Engine, EngineError, now_ms};

/// Keeps the response well under the size of a message.
const SPANS: usize = 20_000;

/// What one session adds to a trace.
#[derive(Default)]
struct Part {
    spans: Vec<TraceSpan>,
    /// Those that it set to work.
    agents: Vec<SessionId>,
    truncated: bool,
}

impl Engine {
    pub async fn trace(
        self: &Arc<Self>,
        params: TraceParams,
    ) -> Result<TraceResponse, EngineError> {
        let session = self.session(&params.session_id).await?;
        let (mut whole, mut found) = (Part::default(), None::<(u32, Link)>);
        let keep = |moment: Moment| {
            let Some(turn) = &moment.turn else { return };
            if params.turn.is_some_and(|wanted| wanted != turn.number) {
                return;
            }
            match &found {
                Some((number, _)) if turn.number < *number => return,
                Some((number, _)) if turn.number == *number => {}
                _ => (whole, found) = (Part::default(), Some((turn.number, turn.link.clone()))),
            }
            whole.take(moment.fact);
        };
        let turns = self.read_moments(&session, keep).await?;
        let (turn, link) = found.ok_or_else(|| {
            let message = match turns {
                0 => "the session has had no turn yet".to_owned(),
                _ => format!("the session's turns are 1 to {turns}"),
            };
            EngineError::new(ErrorCode::NotFound, message)
        })?;

        let (mut waiting, mut seen) = (VecDeque::new(), HashSet::new());
        let mut known: HashSet<_> = whole.spans.iter().map(|span| span.span_id.clone()).collect();
        loop {
            waiting.extend(whole.agents.drain(..).filter(|id| seen.insert(id.clone())));
            let Some(id) = waiting.pop_front().filter(|_| !whole.truncated) else { break };
            // The agents of a fork's source may be gone.
            let Some(agent) = self.store.session(&id).await? else { continue };
            let before = whole.spans.len();
            let keep = |moment: Moment| {
                let parent = moment.turn.as_ref().and_then(|turn| turn.parent_id.as_ref());
                if parent.is_some_and(|parent| known.contains(parent)) {
                    whole.take(moment.fact);
                }
            };
            self.read_moments(&agent, keep).await?;
            known.extend(whole.spans[before..].iter().map(|span| span.span_id.clone()));
        }
        Ok(TraceResponse {
            trace_id: link.trace_id,
            turn,
            turns,
            now_ms: now_ms(),
            spans: as_tree(whole.spans, &link.span_id),
            truncated: whole.truncated,
        })
    }

    /// Takes a tracer through the stored records that it has not seen, up to `last_seq`.
    pub(crate) async fn catch_up(
        &self,
        tracer: &mut Tracer,
        last_seq: u64,
        mut visit: impl FnMut(Moment),
    ) -> Result<(), EngineError> {
        while tracer.seq() < last_seq {
            let limit = (last_seq - tracer.seq()).min(limits::PAGE_ITEMS.into()) as u32;
            let page = self.store.events(tracer.id(), Cursor::After(tracer.seq()), limit).await?;
            if page.is_empty() {
                break;
            }
            for row in page {
                tracer.take(Record::from_row(&row)?, row.seq, row.time_ms).for_each(&mut visit);
            }
        }
        Ok(())
    }

    /// All that has happened, and then what still runs. Returns the number of turns.
    async fn read_moments(
        self: &Arc<Self>,
        session: &Session,
        mut visit: impl FnMut(Moment),
    ) -> Result<u32, EngineError> {
        // Asked first, so that a request which ends meanwhile is in the log.
        let under_way = self.request_under_way(session).await;
        let mut tracer = Tracer::new(session);
        self.catch_up(&mut tracer, u64::MAX, &mut visit).await?;
        let turns = tracer.turns();
        tracer.into_running(under_way).for_each(visit);
        Ok(turns)
    }
}

impl Part {
    fn take(&mut self, fact: Fact) {
        match fact {
            // A turn ends after the spans under it, which can't be placed without it.
            Fact::Span(span, _)
                if self.spans.len() < SPANS || matches!(span.work, SpanWork::Turn { .. }) =>
            {
                self.spans.push(*span)
            }
            Fact::Span(..) => self.truncated = true,
            Fact::Delegated(agent) => self.agents.push(agent),
            _ => {}
        }
    }
}

/// Puts each span before those under it, and adds up their usage.
fn as_tree(spans: Vec<TraceSpan>, root_id: &str) -> Vec<TraceSpan> {
    let (mut pending, mut under) = (Vec::new(), HashMap::<_, Vec<_>>::new());
    for span in spans {
        match span.span_id == root_id {
            true => pending.push((span, None)),
            false => under.entry(span.parent_id.clone()).or_default().push(span),
        }
    }
    let (mut tree, mut parents) = (Vec::new(), Vec::new());
    while let Some((span, parent)) = pending.pop() {
        let mut children = under.remove(&Some(span.span_id.clone())).unwrap_or_default();
        // Of those that start together, the one that ended first stays first.
        children.sort_by_key(|child| child.start_ms);
        pending.extend(children.into_iter().rev().map(|child| (child, Some(tree.len()))));
        tree.push(span);
        parents.push(parent);
    }
    for (index, parent) in parents.into_iter().enumerate().rev() {
        if let Some((parent, usage)) = parent.zip(tree[index].usage) {
            *tree[parent].usage.get_or_insert(Usage::ZERO) += usage;
        }
    }
    tree
}

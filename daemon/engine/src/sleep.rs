//! The Sleep tool: waits without a process, and gives way to whatever is sent to the turn.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use clauded_policy::Access;
use clauded_proto::{Event, EventBody, SessionId, SubscribeParams};
use clauded_tools::{Arguments, Call, Control, Nature, ToolContext, ToolError, ToolOutput};
use tokio::time::Instant;

use crate::own_tools::Prepared;
use crate::{Engine, EngineError};

const LONGEST_MS: u64 = 3_600_000;

struct Sleep {
    engine: Arc<Engine>,
    session: SessionId,
    duration: Duration,
}

pub(crate) fn prepare(
    arguments: &Arguments,
    context: ToolContext,
    engine: Arc<Engine>,
) -> Prepared {
    let ms = arguments.number("duration_ms", 1)?.filter(|ms| *ms <= LONGEST_MS);
    let ms = ms.ok_or_else(|| arguments.expected("duration_ms", &format!("1 to {LONGEST_MS}")))?;
    Ok(Box::new(Sleep { engine, session: context.session_id, duration: Duration::from_millis(ms) }))
}

#[async_trait]
impl Call for Sleep {
    fn access(&self) -> Access {
        Access::Session
    }

    fn summary(&self) -> String {
        format!("{:?}", self.duration)
    }

    /// The calls after it are meant to wait.
    fn nature(&self) -> Nature {
        Nature { read_only: true, ..Nature::default() }
    }

    async fn run(self: Box<Self>, control: Control) -> Result<ToolOutput, ToolError> {
        let began = Instant::now();
        let text = tokio::select! {
            () = tokio::time::sleep(self.duration) => format!("Slept for {:?}.", self.duration),
            () = control.cancel.cancelled() => return Err(ToolError::cancelled()),
            // A stopping daemon should not spend its grace on this.
            () = self.engine.stopping.cancelled() => {
                "Woke early, since the daemon restarted.".to_owned()
            }
            Ok(()) = self.news() => {
                format!("Woke after {:.1?}, since there is news for you.", began.elapsed())
            }
        };
        Ok(ToolOutput { text, ..ToolOutput::default() })
    }
}

impl Sleep {
    async fn news(&self) -> Result<(), EngineError> {
        let after_seq = self.engine.session(&self.session).await?.last_seq;
        let params = SubscribeParams { session_id: self.session.clone(), after_seq };
        let _unwatched = self.engine.feeds.get(&self.session).unwatched();
        let mut subscription = self.engine.subscribe(params).await?;
        while !self.engine.with_actor(&self.session, |actor| Ok(actor.has_news())).await? {
            let events = subscription.next().await?;
            // In a turn with nobody there, this does not count as news by itself.
            let is_end = |event: &Arc<Event>| matches!(event.body, EventBody::TaskCompleted { .. });
            if events.is_empty() || events.iter().any(is_end) {
                break;
            }
        }
        Ok(())
    }
}

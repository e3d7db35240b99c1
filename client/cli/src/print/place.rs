//! The `uuid` of a message. It holds its event's number and time, so that a later run, or a fork of
//! the session, can find the place with nothing else stored.

use clauded_connection::Connection;
use clauded_proto::{ApiClient, Event, EventBody, PromptId, SessionId, SessionParams, one_line};
use uuid::Uuid;

use crate::error::{Error, Result};
use crate::sessions;

pub(super) struct Place {
    pub seq: u64,
    /// Those that the model got after it, and still has.
    pub later_prompts: Vec<PromptId>,
}

/// `index` tells the messages of one event apart.
pub(super) fn uuid(event: &Event, index: usize) -> Uuid {
    let Some(seq) = event.seq else { return Uuid::new_v4() };
    let session = Uuid::try_parse(event.session_id.as_str()).unwrap_or_default().as_fields().0;
    let high = (event.time_ms as u64) << 16 | 0x8000 | (index as u64 & 0xfff);
    let low = 1 << 63 | u64::from(session >> 2) << 32 | (seq & 0xffff_ffff);
    Uuid::from_u64_pair(high, low)
}

/// `message` is the uuid of one that was printed, or that a prompt was sent with.
pub(super) async fn find(connection: &Connection, id: &SessionId, message: &str) -> Result<Place> {
    let session = connection.session_get(SessionParams { session_id: id.clone() }).await?;
    let (high, low) = Uuid::try_parse(message).unwrap_or_default().as_u64_pair();
    let printed = (Some(low & 0xffff_ffff), (high >> 16) as i64);
    let (mut found, mut prompts) = (None, Vec::new());
    sessions::for_each_event(connection, &session, |event| {
        let mut is_meant = (event.seq, event.time_ms) == printed;
        match &event.body {
            EventBody::TurnStarted { prompt_id } | EventBody::PromptSteered { prompt_id } => {
                is_meant |= prompt_id.as_str() == message;
                prompts.push((event.seq, prompt_id.clone()));
            }
            EventBody::ConversationRewound { to_seq } => {
                prompts.retain(|(seq, _)| *seq <= Some(*to_seq))
            }
            _ => {}
        }
        found = found.or(event.seq.filter(|_| is_meant));
        Ok(())
    })
    .await?;
    let seq = found.ok_or_else(|| Error::NoSuchMessage(one_line(message, 80)))?;
    let later = prompts.into_iter().filter(|(at, _)| *at > found);
    Ok(Place { seq, later_prompts: later.map(|(_, id)| id).collect() })
}

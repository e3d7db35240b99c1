//! The `uuid` of a message, and the place in a session that it names.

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
pub(super) fn uuid(event: &Event, index: usize) -> String {
    match event.seq {
        Some(seq) => clauded_proto::message_uuid(&event.session_id, seq, event.time_ms, index),
        None => Uuid::new_v4().to_string(),
    }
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

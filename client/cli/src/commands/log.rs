//! `claudectl log`.

use clauded_proto::{ApiClient, EventsParams, limits};

use crate::error::Result;
use crate::transcript::{Detail, Transcript};
use crate::{daemon, output, sessions};

pub(super) async fn run(id: &str, json: bool) -> Result<()> {
    let connection = daemon::connect().await?;
    let session = sessions::find(&connection, id).await?;
    let mut params = EventsParams {
        session_id: session.session_id,
        after_seq: Some(0),
        before_seq: None,
        limit: Some(limits::PAGE_ITEMS),
    };
    let mut transcript = Transcript::new(Detail::Whole);
    // A session that is still at work would otherwise keep this going.
    while params.after_seq.is_some_and(|seq| seq < session.last_seq) {
        let events = connection.session_events(params.clone()).await?.events;
        params.after_seq = events.last().and_then(|event| event.seq);
        if json {
            events.iter().try_for_each(output::json)?;
        } else {
            events.iter().for_each(|event| transcript.apply(event));
            output::paragraphs(&transcript.take_finished())?;
        }
    }
    Ok(())
}

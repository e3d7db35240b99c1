//! `claudectl log`.

use crate::error::Result;
use crate::transcript::{Detail, Transcript};
use crate::{output, sessions};

pub(super) async fn run(id: &str, json: bool) -> Result<()> {
    let (connection, session) = sessions::reach(id).await?;
    let mut transcript = Transcript::new(Detail::Whole);
    sessions::for_each_event(&connection, &session, |event| {
        if json {
            return output::json(event);
        }
        transcript.apply(event);
        output::paragraphs(&transcript.take_finished())
    })
    .await
}

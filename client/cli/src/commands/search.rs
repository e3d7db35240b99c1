//! `claudectl search`.

use clauded_proto::{ApiClient, SearchHit, SearchParams};

use crate::args::SearchFlags;
use crate::error::Result;
use crate::sessions::short_id;
use crate::text::theme::{ACCENT, FAINT, PLAIN, STRONG};
use crate::text::{Paragraph, units};
use crate::{daemon, output, sessions};

pub(super) async fn run(flags: SearchFlags) -> Result<()> {
    let connection = daemon::connect().await?;
    let session_id = sessions::id_if_named(&connection, flags.session.as_deref()).await?;
    let (query, limit) = (flags.words.join(" "), Some(flags.limit));
    let params = SearchParams { query, session_id, cursor: flags.cursor, limit };
    let page = connection.session_search(params).await?;
    if flags.json {
        return output::json(&page);
    }
    for hits in page.hits.chunk_by(|one, other| one.session_id == other.session_id) {
        let heading = Paragraph::new(short_id(&hits[0].session_id), ACCENT);
        output::paragraphs(&[heading.then(format!("  {}", hits[0].title), STRONG)])?;
        output::paragraphs(&hits.iter().map(describe).collect::<Vec<_>>())?;
    }
    match page.next_cursor {
        Some(cursor) => output::note(format!("there is more; add --cursor {cursor}")),
        None if page.hits.is_empty() => output::note("no prompt, reply or call has those words"),
        None => {}
    }
    Ok(())
}

fn describe(hit: &SearchHit) -> Paragraph {
    let kind = if hit.is_prompt { "prompt" } else { "reply" };
    let age = units::duration(units::now_ms() - hit.time_ms);
    Paragraph::new(format!("  #{} {kind}, {age} ago: ", hit.seq), FAINT).then(&hit.snippet, PLAIN)
}

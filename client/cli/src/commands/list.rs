//! `claudectl ls`.

use clauded_proto::{ApiClient, ListParams, Session};

use crate::error::Result;
use crate::sessions::short_id;
use crate::text::{printable, table, units};
use crate::{daemon, output, sessions};

const HEADINGS: [&str; 6] = ["ID", "STATUS", "AGE", "COST", "DIRECTORY", "TITLE"];
/// On a terminal, a longer directory gives way to the title.
const DIRECTORY_CHARS: usize = 24;
/// Without `--all`. It keeps the list readable, and as quick with any number of sessions.
const LATEST_SESSIONS: u32 = 50;

pub(super) async fn run(all: bool, json: bool) -> Result<()> {
    let connection = daemon::connect().await?;
    let (sessions, has_older) = if all || json {
        (sessions::list(&connection).await?, false)
    } else {
        let params = ListParams { limit: Some(LATEST_SESSIONS), ..ListParams::default() };
        let page = connection.session_list(params).await?;
        (page.sessions, page.next_cursor.is_some())
    };
    if json {
        return output::json(&sessions);
    }
    if sessions.is_empty() {
        output::note("there are no sessions; `claudectl` starts one");
        return Ok(());
    }
    output::line(table(&sessions, table::terminal_width()))?;
    if has_older {
        output::note("older sessions are left out; `claudectl ls --all` lists them too");
    }
    Ok(())
}

fn table(sessions: &[Session], terminal_width: Option<usize>) -> String {
    let now_ms = units::now_ms();
    let cells = sessions.iter().map(|session| {
        let directory = printable(&units::directory(&session.cwd));
        [
            short_id(&session.session_id),
            sessions::status_name(session),
            units::duration(now_ms - session.updated_at_ms),
            units::cost(session.usage.cost_usd),
            if terminal_width.is_some() { end_of(directory) } else { directory },
            session.title.clone(),
        ]
    });
    table::render(HEADINGS, cells, terminal_width)
}

fn end_of(directory: String) -> String {
    match directory.chars().count().saturating_sub(DIRECTORY_CHARS) {
        0 => directory,
        excess => format!("…{}", directory.chars().skip(excess + 1).collect::<String>()),
    }
}

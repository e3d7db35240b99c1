//! `claudectl trace` and `claudectl request`.

mod waterfall;

use std::io::IsTerminal;

use clauded_proto::{ApiClient, RequestParams, TraceParams};

use crate::error::Result;
use crate::text::table;
use crate::{output, sessions};

/// Where the output is no terminal.
const USUAL_WIDTH: usize = 100;

pub(super) async fn trace(id: &str, turn: Option<u32>, json: bool) -> Result<()> {
    let (connection, session) = sessions::reach(id).await?;
    let params = TraceParams { session_id: session.session_id, turn };
    let trace = connection.session_trace(params).await?;
    if json {
        return output::json(&trace);
    }
    let named = || std::env::var("COLUMNS").ok()?.parse().ok();
    let width = table::terminal_width().or_else(named).unwrap_or(USUAL_WIDTH);
    output::paragraphs(&waterfall::draw(&trace, width))
}

pub(super) async fn request(id: &str, at_seq: Option<u64>) -> Result<()> {
    let (connection, session) = sessions::reach(id).await?;
    let params = RequestParams { session_id: session.session_id, at_seq };
    let body = connection.session_request(params).await?.body;
    // A pipe or a file gets the very bytes, and a terminal the same JSON in a form that is safe.
    match std::io::stdout().is_terminal() {
        true => output::verbatim(&output::safe_json_line(&body)),
        false => output::verbatim(&body),
    }
}

//! The fleet's rows, printed once.

use clauded_proto::{ApiClient, FleetListParams, FleetRow};
use futures_util::future::join_all;
use serde::Serialize;

use super::{machines, wording};
use crate::error::Result;
use crate::host::Place;
use crate::sessions::short_id;
use crate::text::{table, units};
use crate::{daemon, output};

#[derive(Serialize)]
struct Listed<'a> {
    #[serde(flatten)]
    row: FleetRow,
    host: &'a str,
    #[serde(skip)]
    is_named: bool,
}

/// A host that is out of reach is named on standard error, and the others are listed all the same.
pub(super) async fn print(json: bool) -> Result<()> {
    let (own, others) = (Place::current(), Place::others()?);
    let own_rows = async {
        Result::Ok(daemon::connect().await?.fleet_list(FleetListParams::default()).await?.sessions)
    };
    let (own_rows, lists) = tokio::join!(own_rows, join_all(others.iter().map(machines::list)));
    let (mut rows, mut seen) = (Vec::new(), std::collections::HashSet::new());
    for (place, list) in [(&own, Ok(own_rows?))].into_iter().chain(others.iter().zip(lists)) {
        let (host, is_named) = (place.name(), !others.is_empty() && !place.is_local());
        let list = list.inspect_err(|outage| output::note(wording::out_of_reach(host, outage)));
        // One daemon may be known under two names.
        let new = list.into_iter().flatten().filter(|row| seen.insert(row.session_id.clone()));
        rows.extend(new.map(|row| Listed { row, host, is_named }));
    }
    rows.sort_by(|a, b| a.row.rank().cmp(&b.row.rank()));
    if json {
        return output::json(&rows);
    }
    let now_ms = units::now_ms();
    let cells = rows.iter().map(|Listed { row, host, is_named }| {
        [
            short_id(&row.session_id),
            units::wire_name(row.state),
            wording::age(now_ms - row.since_ms),
            wording::place(&row.cwd) + &wording::at_host(is_named.then_some(host)),
            clauded_proto::one_line(&row.title, 40),
            wording::doing(row, None, now_ms),
        ]
    });
    let headings = ["ID", "STATE", "AGE", "PLACE", "TITLE", "NOW"];
    output::line(table::render(headings, cells, table::terminal_width()))
}

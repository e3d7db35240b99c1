//! `claudectl models`: the models that a session can use, on each provider.

use clauded_proto::{ApiClient, ModelChoice};

use super::explain::subject;
use crate::args::SubjectFlags;
use crate::error::Result;
use crate::text::{table, units};
use crate::{daemon, output};

const HEADINGS: [&str; 5] = ["MODEL", "ID", "WINDOW", "$ IN/OUT", "API"];

pub(super) async fn run(json: bool, flags: &SubjectFlags) -> Result<()> {
    let connection = daemon::connect().await?;
    let list = connection.model_list(subject(&connection, flags).await?).await?;
    if json {
        return output::json(&list);
    }
    let current = &list.current;
    let rows = list.providers.iter().flat_map(|provider| {
        provider.models.iter().map(move |ModelChoice { name, id, window, price, .. }| {
            [
                format!("{name}{}", if id == current { " (now)" } else { "" }),
                if id == name { String::new() } else { id.clone() },
                units::tokens(*window),
                price.map_or("unknown".into(), |(input, output)| format!("{input}/{output}")),
                format!("{} at {}", provider.api, provider.url),
            ]
        })
    });
    output::line(table::render(HEADINGS, rows, table::terminal_width()))?;
    for provider in &list.providers {
        if let Some(problem) = &provider.problem {
            output::note(format!("{}: {problem}", provider.name.as_ref().unwrap_or(&provider.url)));
        }
    }
    Ok(())
}

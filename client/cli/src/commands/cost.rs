//! `claudectl cost` and `claudectl context`.

use std::path::Path;

use clauded_proto::{
    ApiClient, CostGrouping, CostParams, CostResponse, CostRow, SessionParams, Usage, one_line,
};

use crate::args::CostFlags;
use crate::error::Result;
use crate::text::{table, units};
use crate::{daemon, output, sessions};

const LABEL_CHARS: usize = 60;

pub(super) async fn cost(flags: CostFlags) -> Result<()> {
    let connection = daemon::connect().await?;
    let session_id = sessions::id_if_named(&connection, flags.session.as_deref()).await?;
    let limit = Some(u32::MAX);
    let params = CostParams { session_id, by: flags.by, days: flags.days, cursor: None, limit };
    let mut report = connection.cost_report(params.clone()).await?;
    while let cursor @ Some(_) = report.next_cursor.take() {
        let page = connection.cost_report(CostParams { cursor, ..params.clone() }).await?;
        report.rows.extend(page.rows);
        report.next_cursor = page.next_cursor;
    }
    if flags.json {
        return output::json(&report);
    }
    if report.rows.is_empty() {
        output::note(match flags.by {
            CostGrouping::Tool => "the session has called no tools",
            _ => "there are no requests to count",
        });
    } else {
        output::line(rows(&report, flags.by).join("\n") + "\n\n")?;
    }
    output::line(remarks(&report, flags.by).join("\n"))
}

pub(super) async fn context(id: &str, json: bool) -> Result<()> {
    let (connection, session) = sessions::reach(id).await?;
    let params = SessionParams { session_id: session.session_id };
    let context = connection.session_context(params).await?;
    if json { output::json(&context) } else { output::line(context.picture) }
}

fn rows(report: &CostResponse, by: CostGrouping) -> Vec<String> {
    let group = units::wire_name(by).to_uppercase();
    let counted = if by == CostGrouping::Tool { "CALLS" } else { "REQUESTS" };
    let headings = [&group, counted, "INPUT", "CACHE READ", "WRITE", "OUTPUT", "COST", ""];
    let rows = report.rows.iter().map(|row| {
        let label = one_line(row.label.as_deref().unwrap_or_default(), LABEL_CHARS);
        cells(name(row, by), row.count, &row.usage, label)
    });
    let count = report.rows.iter().map(|row| row.count).sum();
    let total = cells("total".to_owned(), count, &report.total, String::new());
    table::lines([headings.map(str::to_owned)].into_iter().chain(rows).chain([total]), 1..7)
}

fn name(row: &CostRow, by: CostGrouping) -> String {
    match by {
        CostGrouping::Session => sessions::short_id(&row.name.as_str().into()),
        CostGrouping::Project => units::directory(Path::new(&row.name)),
        CostGrouping::Request => format!("#{}", row.name),
        _ => row.name.clone(),
    }
}

fn cells(name: String, count: u64, usage: &Usage, label: String) -> [String; 8] {
    [
        name,
        count.to_string(),
        units::tokens(usage.input_tokens),
        units::tokens(usage.cache_read_tokens),
        units::tokens(usage.cache_write_tokens),
        units::tokens(usage.output_tokens),
        units::precise_cost(usage.cost_usd),
        label,
    ]
}

fn remarks(report: &CostResponse, by: CostGrouping) -> Vec<String> {
    let mut remarks = Vec::new();
    if by == CostGrouping::Tool && !report.rows.is_empty() {
        remarks.push("These are estimates of what each tool's results cost as input.".to_owned());
    }
    if report.total.cost_usd.is_none() {
        remarks.push("$? includes a model whose price is not known.".to_owned());
    }
    let spent = units::cost_within(Some(report.today_usd), report.daily_budget_usd);
    remarks.push(format!("All sessions today, where prices are known: {spent}"));
    remarks
}

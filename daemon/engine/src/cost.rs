//! Reports on tokens and money.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use clauded_proto::{
    CompactionLevel, CostGrouping, CostParams, CostResponse, CostRow, Env, Event, EventBody,
    Purpose, ReplyBlock, SessionId, Spend, Usage, plain_text,
};
use clauded_settings::project_root;

use crate::budget::day_of;
use crate::queries::page_size;
use crate::{Engine, EngineError, now_ms};

const DAY_MS: i64 = 24 * 3600 * 1000;
/// Each page works the whole report out, so it may be larger than other pages, with any `limit`.
const PAGE_BYTES: usize = 8 << 20;
/// The keys and numbers of a row, as JSON.
const ROW_BYTES: usize = 200;

/// Shares each request's cost out among the tools whose calls and results it carried.
#[derive(Default)]
struct ToolShares {
    /// By our own count.
    in_context: HashMap<String, u64>,
    rows: BTreeMap<String, CostRow>,
}

impl Engine {
    pub async fn cost(&self, params: CostParams) -> Result<CostResponse, EngineError> {
        let CostParams { session_id, by, days, cursor, limit } = params;
        let start =
            cursor.map_or(Ok(0), |cursor| cursor.parse()).map_err(|_| EngineError::bad_cursor())?;
        let limit = page_size(limit)?.max(limit.unwrap_or(0)) as usize;
        if let Some(id) = &session_id {
            self.session(id).await?;
        }
        let mut rows = match (by, &session_id, days) {
            (CostGrouping::Request | CostGrouping::Tool, Some(id), None) => {
                self.rows_from_log(id, by).await?
            }
            (CostGrouping::Request | CostGrouping::Tool, ..) => {
                return Err(EngineError::invalid(
                    "cost by request or by tool needs a session, and takes no days",
                ));
            }
            (_, _, Some(0)) => return Err(EngineError::invalid("days must be at least 1")),
            _ => {
                let first_day = days
                    .map(|days| day_of(now_ms() - i64::from(days - 1) * DAY_MS))
                    .unwrap_or_default();
                self.store.spending(by, session_id.as_ref(), &first_day).await?
            }
        };
        match by {
            CostGrouping::Request => rows.reverse(),
            CostGrouping::Day => rows.sort_by(|a, b| b.name.cmp(&a.name)),
            CostGrouping::Project => rows = dearest_first(self.by_project(rows)),
            _ => rows = dearest_first(rows),
        }
        let mut total = Usage::ZERO;
        rows.iter().for_each(|row| total += row.usage);
        let (count, mut bytes) = (rows.len(), 0);
        let fits = |row: &CostRow| {
            let has_room = bytes < PAGE_BYTES;
            bytes += ROW_BYTES + row.name.len() + row.label.as_ref().map_or(0, String::len);
            has_room
        };
        let rows: Vec<_> = rows.into_iter().skip(start).take(limit).take_while(fits).collect();
        let end = start + rows.len();
        Ok(CostResponse {
            next_cursor: (end < count).then(|| end.to_string()),
            rows,
            total,
            today_usd: self.ledger.add(0.0),
            daily_budget_usd: self.config.model.daily_budget_usd,
        })
    }

    fn by_project(&self, by_directory: Vec<CostRow>) -> Vec<CostRow> {
        let home = self.sources_in(&Env::new()).home;
        let mut projects = BTreeMap::new();
        for row in by_directory {
            let cwd = Path::new(&row.name);
            let cwd = clauded_settings::worktree_place(cwd).map_or(cwd, |(checkout, _)| checkout);
            let root = project_root(cwd, home.as_deref()).to_string_lossy();
            add(&mut projects, &root, row.count, row.usage);
        }
        projects.into_values().collect()
    }

    async fn rows_from_log(
        &self,
        id: &SessionId,
        by: CostGrouping,
    ) -> Result<Vec<CostRow>, EngineError> {
        let (mut requests, mut tools) = (Vec::new(), ToolShares::default());
        self.scan(id, |Event { body, seq, .. }| {
            tools.take(&body);
            let (purpose, model, usage) = match body {
                EventBody::ReplyCompleted(reply) => {
                    (Purpose::Conversation, reply.model, reply.usage)
                }
                EventBody::SideCompleted(Spend { purpose, model, usage, .. }) => {
                    (purpose, model, usage)
                }
                // The source has paid for what came before.
                EventBody::SessionForked { .. } => return (requests.clear(), tools.rows.clear()).0,
                _ => return,
            };
            let label = Some(format!("{model}, {}", purpose.name()));
            requests.push(CostRow { name: seq.unwrap_or(0).to_string(), label, count: 1, usage });
        })
        .await?;
        Ok(if by == CostGrouping::Request { requests } else { tools.rows.into_values().collect() })
    }
}

impl ToolShares {
    fn take(&mut self, body: &EventBody) {
        match body {
            EventBody::ReplyCompleted(reply) => {
                let whole = reply.usage.prompt_tokens().max(self.in_context.values().sum()).max(1);
                let input =
                    Usage { output_tokens: 0, cost_usd: reply.input_cost_usd, ..reply.usage };
                for (tool, tokens) in &self.in_context {
                    add(&mut self.rows, tool, 0, input.share(*tokens as f64 / whole as f64));
                }
                for block in &reply.blocks {
                    if let ReplyBlock::ToolCall { name, input, .. } = block {
                        *self.in_context.entry(name.clone()).or_default() +=
                            input.to_string().len() as u64 / 4;
                    }
                }
            }
            EventBody::ToolCompleted(result) => {
                *self.in_context.entry(result.name.clone()).or_default() +=
                    plain_text(&result.content).len() as u64 / 4;
                add(&mut self.rows, &result.name, 1, Usage::ZERO);
            }
            EventBody::ConversationCompacted(compaction)
                if compaction.level != CompactionLevel::Undone =>
            {
                self.in_context.clear()
            }
            EventBody::ConversationCleared => self.in_context.clear(),
            _ => {}
        }
    }
}

fn add(rows: &mut BTreeMap<String, CostRow>, name: &str, count: u64, usage: Usage) {
    let empty = || CostRow { name: name.to_owned(), label: None, count: 0, usage: Usage::ZERO };
    let row = rows.entry(name.to_owned()).or_insert_with(empty);
    row.count += count;
    row.usage += usage;
}

fn dearest_first(mut rows: Vec<CostRow>) -> Vec<CostRow> {
    let cost = |row: &CostRow| row.usage.cost_usd.unwrap_or(f64::INFINITY);
    rows.sort_by(|a, b| cost(b).total_cmp(&cost(a)).then_with(|| a.name.cmp(&b.name)));
    rows
}

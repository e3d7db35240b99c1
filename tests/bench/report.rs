//! The table of results, in the Markdown that `docs/performance.md` takes as it is.

use std::fmt;
use std::time::Duration;

#[derive(Default)]
pub(crate) struct Report {
    case: &'static str,
    rows: Vec<Row>,
}

pub(crate) struct Row {
    case: &'static str,
    measure: String,
    value: f64,
    unit: &'static str,
    limit: Option<f64>,
}

impl Report {
    pub(crate) fn begin_case(&mut self, name: &'static str) {
        self.case = name;
    }

    pub(crate) fn time(&mut self, measure: impl Into<String>, time: Duration) -> &mut Row {
        self.add(measure, time.as_secs_f64() * 1e3, "ms")
    }

    pub(crate) fn size(&mut self, measure: impl Into<String>, bytes: u64) -> &mut Row {
        self.add(measure, bytes as f64 / 1e6, "MB")
    }

    pub(crate) fn add(
        &mut self,
        measure: impl Into<String>,
        value: f64,
        unit: &'static str,
    ) -> &mut Row {
        let index = self.rows.len();
        self.rows.push(Row { case: self.case, measure: measure.into(), value, unit, limit: None });
        &mut self.rows[index]
    }
}

impl Row {
    /// In the row's own unit.
    pub(crate) fn goal_under(&mut self, limit: f64) {
        self.limit = Some(limit);
    }
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "| Case | Measure | Result | Goal |\n|---|---|---:|---|")?;
        for Row { case, measure, value, unit, limit } in &self.rows {
            let goal = limit.map(|limit| {
                format!("under {limit} {unit}: {}", if *value < limit { "met" } else { "MISSED" })
            });
            let (decimals, goal) = (usize::from(*value < 100.0), goal.unwrap_or_default());
            writeln!(formatter, "| `{case}` | {measure} | {value:.decimals$} {unit} | {goal} |")?;
        }
        Ok(())
    }
}

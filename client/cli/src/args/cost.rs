//! The flags that decide what a session costs, and those of `claudectl cost`.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clauded_proto::{CostGrouping, Effort};
use serde::de::DeserializeOwned;

pub(super) const EFFORTS: &[&str] = &["auto", "low", "medium", "high", "xhigh", "max", "ultracode"];
const GROUPINGS: &[&str] = &["model", "day", "project", "session", "purpose", "request", "tool"];

#[derive(clap::Args, Default)]
pub(crate) struct SpendingFlags {
    /// How hard the model works on a reply
    #[arg(long, value_name = "LEVEL", value_parser = one_of::<Effort>(EFFORTS))]
    pub effort: Option<Effort>,
    /// Faster replies at a higher price, where the model has that
    #[arg(long)]
    fast: bool,
    /// Start no request once this much is spent: by the prompt with --print, else by the session
    #[arg(long, value_name = "USD", value_parser = dollars, allow_negative_numbers = true)]
    pub max_budget_usd: Option<f64>,
}

#[derive(clap::Args)]
pub(crate) struct CostFlags {
    /// Only this session
    #[arg(value_name = "ID", required_if_eq_any = [("by", "request"), ("by", "tool")])]
    pub session: Option<String>,
    /// What each row stands for. `request` and `tool` need a session
    #[arg(long, value_name = "GROUP", default_value = "model")]
    #[arg(value_parser = one_of::<CostGrouping>(GROUPINGS))]
    pub by: CostGrouping,
    /// Only the last N days, today included
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    pub days: Option<u16>,
    /// Print a JSON object
    #[arg(long)]
    pub json: bool,
}

impl SpendingFlags {
    /// Without the flag, the session or the settings decide.
    pub(crate) fn fast(&self) -> Option<bool> {
        self.fast.then_some(true)
    }
}

/// Takes a variant by its name on the wire.
pub(super) fn one_of<T>(names: &'static [&'static str]) -> impl TypedValueParser<Value = T>
where
    T: DeserializeOwned + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(names).try_map(|name| serde_json::from_value(name.into()))
}

pub(super) fn dollars(text: &str) -> Result<f64, &'static str> {
    let amount = text.parse::<f64>().ok().filter(|usd| usd.is_finite() && *usd > 0.0);
    amount.ok_or("give an amount of US dollars above zero, such as 2.50")
}

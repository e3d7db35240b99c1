//! Numbers, times and paths as people read them.

use std::path::Path;

use clauded_proto::TimeMs;

pub(crate) fn now_ms() -> TimeMs {
    jiff::Timestamp::now().as_millisecond()
}

/// In the largest unit that still gives a useful number.
pub(crate) fn duration(ms: i64) -> String {
    match ms.max(0) / 1000 {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} d", seconds / 86_400),
    }
}

pub(crate) fn cost(usd: Option<f64>) -> String {
    match usd {
        None => "$?".to_owned(),
        Some(usd) if usd > 0.0 && usd < 0.005 => "<$0.01".to_owned(),
        Some(usd) => format!("${usd:.2}"),
    }
}

/// Fine enough to tell one request from another.
pub(crate) fn precise_cost(usd: Option<f64>) -> String {
    match usd {
        None => cost(None),
        Some(usd) if usd > 0.0 && usd < 0.000_05 => "<$0.0001".to_owned(),
        Some(usd) => format!("${usd:.4}"),
    }
}

pub(crate) fn cost_within(usd: Option<f64>, budget_usd: Option<f64>) -> String {
    match budget_usd {
        Some(_) => format!("{} of {}", cost(usd), cost(budget_usd)),
        None => cost(usd),
    }
}

pub(crate) fn tokens(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        1000..999_950 => format!("{:.1}k", count as f64 / 1000.0),
        _ => format!("{:.1}M", count as f64 / 1e6),
    }
}

pub(crate) fn size(bytes: u64) -> String {
    match bytes {
        ..1_000_000 => format!("{} kB", bytes.div_ceil(1000)),
        _ => format!("{:.1} MB", bytes as f64 / 1e6),
    }
}

pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// With `~` for the home directory.
pub(crate) fn directory(path: &Path) -> String {
    match std::env::home_dir().and_then(|home| path.strip_prefix(home).ok()) {
        Some(rest) if rest.as_os_str().is_empty() => "~".to_owned(),
        Some(rest) => format!("~/{}", rest.display()),
        None => path.display().to_string(),
    }
}

/// Relative if it is inside `base`.
pub(crate) fn path_from(base: &Path, path: &Path) -> String {
    path.strip_prefix(base).map_or_else(|_| directory(path), |rest| rest.display().to_string())
}

/// The name that a unit variant has on the wire.
pub(crate) fn wire_name(variant: impl serde::Serialize) -> String {
    let name = serde_json::to_value(variant).unwrap_or_default();
    name.as_str().unwrap_or_default().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_or_tiny_cost_never_reads_as_free() {
        assert_eq!(
            [None, Some(0.001), Some(0.0), Some(1.5)].map(cost),
            ["$?", "<$0.01", "$0.00", "$1.50"]
        );
    }

    #[test]
    fn durations_pick_their_unit() {
        assert_eq!(
            [-5, 61_000, 600_000, 259_200_000].map(duration),
            ["0 s", "61 s", "10 min", "3 d"]
        );
    }
}

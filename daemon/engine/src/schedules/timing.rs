//! Checks a schedule's time, and works out when it is next due.

use clauded_proto::{Env, TimeMs, When, one_line};
use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::EngineError;

pub(super) const SHORTEST_SECONDS: u64 = 60;
const LONGEST_SECONDS: u64 = 366 * 86_400;
const EXPRESSION_BYTES: usize = 500;

/// In the form that is stored. `env` may name the zone.
pub(super) fn checked(when: When, env: &Env, now: TimeMs) -> Result<When, EngineError> {
    let when = match when {
        When::Cron { expression, time_zone } => {
            let named = env.get("TZ").and_then(|name| zone(name.trim_start_matches(':')).ok());
            let zone = time_zone.as_deref().map(zone).transpose()?.or(named);
            parse(&expression)?;
            When::Cron {
                expression: one_line(&expression, EXPRESSION_BYTES),
                time_zone: zone.and_then(|zone| zone.iana_name().map(str::to_owned)),
            }
        }
        When::Every { seconds } if !(SHORTEST_SECONDS..=LONGEST_SECONDS).contains(&seconds) => {
            return Err(EngineError::invalid("an interval must be from a minute to a year long"));
        }
        When::At { time_ms } if time_ms <= now || Timestamp::from_millisecond(time_ms).is_err() => {
            return Err(EngineError::invalid("that time has passed; name one that is to come"));
        }
        when => return Ok(when),
    };
    match next_after(&when, now, now) {
        Some(_) => Ok(when),
        None => Err(EngineError::invalid(format!("`{when}` names a day that never comes"))),
    }
}

/// The first match of a cron expression after `time`, for something that runs once.
pub(super) fn once(when: &When, time: TimeMs) -> When {
    next_after(when, time, time).map_or_else(|| when.clone(), |time_ms| When::At { time_ms })
}

/// The first time after both `now` and `last`, the one that was due before. So a run that comes late
/// stands for all that were missed, and a clock that is set back repeats none.
pub(super) fn next_after(when: &When, last: TimeMs, now: TimeMs) -> Option<TimeMs> {
    let from = last.max(now);
    match when {
        When::Cron { expression, time_zone } => {
            let zone = time_zone.as_deref().map_or(Ok(TimeZone::system()), zone).ok()?;
            let from = Timestamp::from_second(from.div_euclid(1000)).ok()?.to_zoned_datetime(zone);
            let next = parse(expression).ok()?.find_next_occurrence(&from, false).ok()?;
            Some(next.timestamp().as_millisecond())
        }
        When::Every { seconds } => {
            let period = TimeMs::try_from(*seconds).ok()?.checked_mul(1000)?;
            Some(from + period - (from - last).checked_rem(period)?)
        }
        When::At { .. } | When::Paced => None,
    }
}

/// In the zone of the schedule, or else in the daemon's.
pub(super) fn shown(time: TimeMs, when: Option<&When>, format: &str) -> String {
    let named = match when {
        Some(When::Cron { time_zone: Some(name), .. }) => zone(name).ok(),
        _ => None,
    };
    let time = Timestamp::from_millisecond(time).unwrap_or_default();
    time.to_zoned_datetime(named.unwrap_or_else(TimeZone::system)).strftime(format).to_string()
}

fn parse(expression: &str) -> Result<Cron, EngineError> {
    let refuse = |cause: &str| {
        EngineError::invalid(format!(
            "`{}` is no cron expression: {}. Give minute, hour, day of month, month and day of \
             week, as in `30 9 * * 1-5`",
            one_line(expression, 80),
            one_line(cause, 200).trim_end_matches('.'),
        ))
    };
    let fields = expression.split_whitespace().count();
    if expression.len() > EXPRESSION_BYTES {
        return Err(refuse("it is too long"));
    } else if fields != 5 && !expression.trim_start().starts_with('@') {
        return Err(refuse(&format!("it needs 5 fields, and has {fields}")));
    }
    let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed);
    let parser = parser.sloppy_ranges(true).fixed_time_rule(FixedTimeRule::NoWildcard).build();
    parser.parse(expression).map_err(|error| refuse(&error.to_string()))
}

fn zone(name: &str) -> Result<TimeZone, EngineError> {
    TimeZone::get(name).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
        let name = one_line(name, 80);
        EngineError::invalid(format!("there is no time zone `{name}`; name one like Europe/Berlin"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(expression: &str, from: &str, expected: &[&str]) {
        let time_zone = Some("America/New_York".into());
        let when = When::Cron { expression: expression.into(), time_zone };
        let from = from.parse::<Timestamp>().unwrap().as_millisecond();
        let times = std::iter::successors(Some(from), |last| next_after(&when, *last, *last));
        let times = times.skip(1).map(|time| shown(time, Some(&when), "%d %H:%M %Z"));
        assert_eq!(times.take(expected.len()).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn a_time_that_a_clock_change_skips_or_repeats_runs_once() {
        check("30 2 * * *", "2027-03-13T12:00Z", &["14 03:00 EDT", "15 02:30 EDT"]);
        check("30 1 * * *", "2027-11-06T12:00Z", &["07 01:30 EDT", "08 01:30 EST"]);
        check("30 1,13 * * *", "2027-11-07T00:00Z", &["07 01:30 EDT", "07 13:30 EST"]);
        check("0 * * * *", "2027-11-07T04:30Z", &["07 01:00 EDT", "07 01:00 EST", "07 02:00 EST"]);
    }

    #[test]
    fn the_usual_forms_are_read() {
        check("@daily", "2027-01-01T12:00:00.5Z", &["02 00:00 EST"]);
        check(" 0\t9 * * mon-FRI ", "2027-01-02T00:00Z", &["04 09:00 EST"]);
        check("0 0 13 * 7", "2027-01-09T00:00Z", &["10 00:00 EST", "13 00:00 EST"]);
        check("5/30 9 * * *", "2027-01-02T00:00Z", &["02 09:05 EST", "02 09:35 EST"]);
    }

    #[test]
    fn an_interval_keeps_its_beat() {
        let next = |last, now| next_after(&When::Every { seconds: 60 }, last, now).unwrap();
        assert_eq!([next(0, 0), next(0, 150_000), next(60_000, 5)], [60_000, 180_000, 120_000]);
    }
}

//! The times of schedules, as people write and read them.

use clauded_proto::{Schedule, TimeMs, When};
use jiff::Timestamp;
use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;

use crate::args::TimeFlags;
use crate::error::{Error, Result};

pub(super) fn when(TimeFlags { cron, every, at, tz }: TimeFlags) -> Result<Option<When>> {
    let Some(text) = at else {
        return Ok(cron.map(|expression| When::Cron { expression, time_zone: tz }).or(every));
    };
    let zone = tz.as_deref().map_or(Ok(TimeZone::system()), TimeZone::get).map_err(|_| {
        let name = tz.unwrap_or_default();
        Error::usage(format!("there is no time zone `{name}`; name one like Europe/Berlin"))
    })?;
    let time = read(text.trim(), &zone, Timestamp::now()).ok_or_else(|| {
        Error::usage(format!("`{text}` is no time; write 17:30, '2027-03-01 09:00' or 2h"))
    })?;
    Ok(Some(When::At { time_ms: time.as_millisecond() }))
}

/// The one that `TZ` names.
pub(super) fn shells_zone() -> Option<String> {
    let name = std::env::var("TZ").ok()?;
    let zone = TimeZone::get(name.trim_start_matches(':')).ok()?;
    zone.iana_name().map(str::to_owned)
}

/// In the schedule's own zone, if it has one.
pub(super) fn shown(time: TimeMs, schedule: Option<&Schedule>) -> String {
    let zone = match schedule.and_then(|schedule| schedule.triggers.when.as_ref()) {
        Some(When::Cron { time_zone: Some(name), .. }) => TimeZone::get(name).ok(),
        _ => None,
    };
    let time = Timestamp::from_millisecond(time).unwrap_or_default();
    let time = time.to_zoned_datetime(zone.unwrap_or_else(TimeZone::system));
    time.strftime("%a %Y-%m-%d %H:%M %Z").to_string()
}

fn read(text: &str, zone: &TimeZone, now: Timestamp) -> Option<Timestamp> {
    if let Some(When::Every { seconds }) = When::interval(text) {
        return now.checked_add(std::time::Duration::from_secs(seconds)).ok();
    } else if let Ok(time) = text.parse() {
        return Some(time);
    }
    let in_zone = |time: DateTime| Some(zone.to_zoned_datetime(time).ok()?.timestamp());
    if let Ok(time) = text.parse() {
        return in_zone(time);
    }
    let (time, today) = (Time::strptime("%H:%M", text).ok()?, zone.to_datetime(now).date());
    let days = [today, today.tomorrow().ok()?].into_iter();
    days.filter_map(|day| in_zone(day.to_datetime(time))).find(|time| *time > now)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_of_day_is_the_next_one() {
        let (zone, now) =
            (TimeZone::get("Europe/Berlin").unwrap(), "2027-03-27T12:00Z".parse().unwrap());
        let read = |text| read(text, &zone, now).map(|time| time.to_string());
        assert_eq!(read("17:30").unwrap(), "2027-03-27T16:30:00Z");
        assert_eq!(read("9:00").unwrap(), "2027-03-28T07:00:00Z");
        assert_eq!(read("2027-04-01 09:00").unwrap(), "2027-04-01T07:00:00Z");
        assert_eq!(read("2027-04-01T09:00-04:00").unwrap(), "2027-04-01T13:00:00Z");
        assert_eq!(read("90m").unwrap(), "2027-03-27T13:30:00Z");
        assert_eq!([read("01/02/2027"), read("25:00")], [None, None]);
    }
}

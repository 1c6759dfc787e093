//! The edges of a period in the past, as people type them.

use std::ops::Range;

use jiff::civil::{Date, DateTime};
use jiff::{Timestamp, ToSpan, Zoned};

use crate::api::{Span, Time};

pub fn start(text: &str) -> Result<Time, String> {
    parse(text, &Zoned::now()).map(|times| times.start)
}

pub fn end(text: &str) -> Result<Time, String> {
    parse(text, &Zoned::now()).map(|times| times.end)
}

fn parse(text: &str, now: &Zoned) -> Result<Range<Time>, String> {
    times(text.trim(), now).ok_or_else(|| {
        "write it like 2027-01, 2027-01-04, \"2027-01-04 09:00\", today, yesterday or 7d".into()
    })
}

/// A month or a day is all of it, and anything else a moment.
fn times(text: &str, now: &Zoned) -> Option<Range<Time>> {
    let local = |wall: DateTime| Some(Time::from(now.time_zone().to_timestamp(wall).ok()?));
    let whole = |first: Date, length: jiff::Span| {
        Some(local(first.into())?..local(first.checked_add(length).ok()?.into())?)
    };
    let moment = |time: Time| Some(time..time);
    match text.to_lowercase().as_str() {
        "today" => whole(now.date(), 1.day()),
        "yesterday" => whole(now.date().yesterday().ok()?, 1.day()),
        _ if let Ok(exact) = text.parse::<Timestamp>() => moment(exact.into()),
        _ if text.contains(':') => moment(local(text.parse().ok()?)?),
        _ if let Ok(day) = Date::strptime("%Y-%m-%d", text) => whole(day, 1.day()),
        _ if let Ok(first) = Date::strptime("%Y-%m-%d", format!("{text}-01")) => {
            whole(first, 1.month())
        }
        _ => moment(Time::from(now.timestamp()) - text.parse::<Span>().ok()?),
    }
}

#[cfg(test)]
mod tests {
    use jiff::tz::TimeZone;

    use super::*;

    #[test]
    fn a_month_or_a_day_is_taken_whole_in_the_users_zone() {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let now = jiff::civil::datetime(2027, 4, 2, 12, 0, 0, 0)
            .to_zoned(zone)
            .unwrap();
        let read = |text| parse(text, &now).map(|times| format!("{} {}", times.start, times.end));
        for (text, expected) in [
            ("2027-03", "2027-02-28T23:00:00Z 2027-03-31T22:00:00Z"),
            ("2027-03-28", "2027-03-27T23:00:00Z 2027-03-28T22:00:00Z"),
            ("Yesterday", "2027-03-31T22:00:00Z 2027-04-01T22:00:00Z"),
            (
                "2027-01-04 09:00",
                "2027-01-04T08:00:00Z 2027-01-04T08:00:00Z",
            ),
            (
                "2027-01-04T09:00:00Z",
                "2027-01-04T09:00:00Z 2027-01-04T09:00:00Z",
            ),
            ("1d", "2027-04-01T10:00:00Z 2027-04-01T10:00:00Z"),
        ] {
            assert_eq!(read(text), Ok(expected.into()));
        }
        for unclear in ["", "7", "2027", "2027-13", "03/04/2027", "9:00", "9999-12"] {
            assert!(read(unclear).is_err(), "{unclear}");
        }
    }
}

//! Times in the user's zone: reading them as typed, and printing them as spoken.

use jiff::civil::{self, Date, Weekday};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan, Zoned};

use crate::api::{Span, Time};
use crate::model::wording::{spoken, spoken_with_distance};

const PASSED: &str = "that has passed";

pub fn at(time: Time) -> String {
    spoken(time, &Zoned::now())
}

pub fn at_and_in(time: Time) -> String {
    spoken_with_distance(time, &Zoned::now())
}

/// In full, to echo back what was understood.
pub fn with_zone(time: Time) -> String {
    time.timestamp()
        .to_zoned(TimeZone::system())
        .strftime("%a %Y-%m-%d %H:%M %Z")
        .to_string()
}

/// A time to come, for a command-line argument.
pub fn future(text: &str) -> Result<Time, String> {
    parse(text, &Zoned::now())
}

pub fn now_or_future(text: &str) -> Result<Time, String> {
    if text.trim().eq_ignore_ascii_case("now") {
        Ok(Time::now())
    } else {
        future(text)
    }
}

/// The end of a lease, which cannot be taken back. A bare time that has just gone is a slip, not tomorrow.
pub fn end(text: &str) -> Result<Time, String> {
    parse_end(text, &Zoned::now())
}

fn parse_end(text: &str, now: &Zoned) -> Result<Time, String> {
    let time = parse(text, now)?;
    if parse(&format!("today {text}"), now).is_err_and(|error| error.starts_with(PASSED))
        && time - Time::from(now.timestamp()) > Span::hours(12)
    {
        return Err(format!(
            "{PASSED} today; if you mean tomorrow, write \"tomorrow {text}\""
        ));
    }
    Ok(time)
}

fn parse(text: &str, now: &Zoned) -> Result<Time, String> {
    let time = match text.trim().parse::<Timestamp>() {
        Ok(exact) => exact,
        Err(_) => {
            let wall = wall_clock(&text.trim().to_lowercase(), now.datetime())
                .ok_or("write it like 14:00, 2pm, \"tomorrow 9am\", \"mon 09:00\", \"2027-01-04 09:00\" or 2027-01-04T09:00:00Z")?;
            let unambiguous = now.time_zone().to_ambiguous_timestamp(wall).unambiguous();
            unambiguous.map_err(|_| {
                format!(
                    "the clocks change around {wall}; give its offset from UTC, as in {wall}+01:00"
                )
            })?
        }
    };
    if time <= now.timestamp() {
        return Err(format!(
            "{PASSED}; it is now {}",
            now.strftime("%a %Y-%m-%d %H:%M %Z")
        ));
    }
    Ok(time.into())
}

/// With no date, or only a weekday, it is the next such time.
fn wall_clock(text: &str, now: civil::DateTime) -> Option<civil::DateTime> {
    if let Some(full) = text
        .parse()
        .ok()
        .filter(|_| text.contains(':') && !text.contains('['))
    {
        return Some(full);
    }
    let text = text
        .replace(" am", "am")
        .replace(" pm", "pm")
        .replace(" at ", " ");
    let (day, time) = match text.split_whitespace().collect::<Vec<_>>()[..] {
        [time] => ("", time_of_day(time)?),
        [first, second] => time_of_day(second)
            .map(|time| (first, time))
            .or_else(|| Some((second, time_of_day(first)?)))?,
        _ => return None,
    };
    let mut coming = now
        .date()
        .series(1.day())
        .take(8)
        .map(|date| date.to_datetime(time))
        .filter(|&moment| moment > now);
    match day {
        "" => coming.next(),
        "today" => Some(now.date().to_datetime(time)),
        "tomorrow" => Some(now.date().tomorrow().ok()?.to_datetime(time)),
        _ => match weekday(day) {
            Some(weekday) => coming.find(|moment| moment.weekday() == weekday),
            None => Some(day.parse::<Date>().ok()?.to_datetime(time)),
        },
    }
}

pub(super) fn weekday(word: &str) -> Option<Weekday> {
    Weekday::Monday
        .cycle_forward()
        .take(7)
        .find(|day| word.len() >= 3 && format!("{day:?}").to_lowercase().starts_with(word))
}

pub(super) fn time_of_day(word: &str) -> Option<civil::Time> {
    let word = if word == "noon" { "12pm" } else { word };
    let half_day = [("am", 0), ("pm", 12)]
        .into_iter()
        .find_map(|(suffix, hours)| Some((word.strip_suffix(suffix)?, hours)));
    let numbers: Vec<i8> = half_day
        .map_or(word, |(digits, _)| digits)
        .split(':')
        .map(|part| part.parse().ok())
        .collect::<Option<_>>()?;
    let hour = match (half_day, numbers.as_slice()) {
        (Some((_, hours)), &[hour @ 1..=12, ..]) => hour % 12 + hours,
        // A bare number could be an hour of either half of the day, or a length.
        (None, &[hour, _, ..]) => hour,
        _ => return None,
    };
    let part = |index| numbers.get(index).copied().unwrap_or(0);
    civil::Time::new(hour, part(1), part(2), 0)
        .ok()
        .filter(|_| numbers.len() <= 3)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::parser_tests::text_with;

    /// A Friday, two days before Central Europe's clocks go forward.
    fn now() -> Zoned {
        civil::datetime(2027, 3, 26, 12, 0, 0, 0)
            .to_zoned(TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap())
            .unwrap()
    }

    #[test]
    fn times_are_read_in_the_users_zone() {
        for (text, expected) in [
            ("14:00", "2027-03-26T13:00:00Z"),
            ("2:30 PM", "2027-03-26T13:30:00Z"),
            ("9:00", "2027-03-27T08:00:00Z"),
            ("12am", "2027-03-26T23:00:00Z"),
            ("tomorrow 9am", "2027-03-27T08:00:00Z"),
            ("9am tomorrow", "2027-03-27T08:00:00Z"),
            ("Monday at noon", "2027-03-29T10:00:00Z"),
            ("fri 11:00", "2027-04-02T09:00:00Z"),
            ("2027-04-01 09:00", "2027-04-01T07:00:00Z"),
            ("2027-04-01 9am", "2027-04-01T07:00:00Z"),
            ("2027-04-01T09:00:00-05:00", "2027-04-01T14:00:00Z"),
        ] {
            assert_eq!(
                parse(text, &now()).map(|time| time.to_string()),
                Ok(expected.into()),
                "{text}"
            );
        }
    }

    #[test]
    fn a_time_that_is_unclear_or_past_is_refused() {
        for (text, expected) in [
            ("9", "write it like"),
            ("tomorrow", "write it like"),
            ("2027-04-01", "write it like"),
            ("13pm", "write it like"),
            ("25:00", "write it like"),
            ("today 9am", "that has passed"),
            ("sun 02:30", "the clocks change"),
        ] {
            assert!(
                parse(text, &now()).unwrap_err().starts_with(expected),
                "{text}"
            );
        }
    }

    #[test]
    fn an_end_that_has_just_gone_is_not_taken_for_tomorrow() {
        assert!(
            parse_end("6:00", &now())
                .unwrap_err()
                .ends_with("write \"tomorrow 6:00\"")
        );
        for text in ["18:00", "12am", "tomorrow 6:00"] {
            assert_eq!(parse_end(text, &now()), parse(text, &now()));
        }
    }

    #[test]
    fn a_time_is_printed_with_as_much_as_it_needs() {
        let after = |span| spoken(Time::from(now().timestamp()) + span, &now());
        assert_eq!(
            [Span(30), Span::hours(4), Span::days(1), Span::days(7)].map(after),
            ["12:00:30", "16:00", "Sat 12:00", "2027-04-02 13:00"]
        );
    }

    proptest::proptest! {
        #![proptest_config(crate::parser_tests::seeded())]

        #[test]
        fn any_time_that_is_taken_is_to_come(text in text_with(&["tomorrow ", "mon ", "am", "pm", ":", "9", "12", "-", "T", "Z", "2027-", " "])) {
            let now: Zoned = "2027-03-28T00:30[Europe/Berlin]".parse().unwrap();
            assert!(parse(&text, &now).ok().is_none_or(|time| time > now.timestamp().into()));
            assert!(parse_end(&text, &now).ok().is_none_or(|end| Ok(end) == parse(&text, &now)));
        }
    }
}

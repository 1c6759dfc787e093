//! Reading `--between`, and saying when a request would be better off with it.

use std::collections::BTreeSet;

use jiff::civil;
use jiff::fmt::temporal::DateTimePrinter;
use jiff::tz::TimeZone;

use super::clock::{time_of_day, weekday};
use crate::api::{Day, StartHours, Time};

const FORMS: &str = r#"write it like 08:00-18:00, 9am-5pm or "mon-fri 08:00-18:00""#;
const DAYTIME: std::ops::Range<i8> = 7..21;

/// In the user's zone.
pub fn hours(text: &str) -> Result<StartHours, String> {
    parse(text, &TimeZone::system())
}

fn parse(text: &str, zone: &TimeZone) -> Result<StartHours, String> {
    let text = text
        .trim()
        .to_lowercase()
        .replace('–', "-")
        .replace(" - ", "-")
        .replace(" am", "am")
        .replace(" pm", "pm");
    let (days, times) = text.rsplit_once(' ').unwrap_or(("", &text));
    let (from, to) = times.split_once('-').ok_or(FORMS)?;
    let mut time_zone = String::new();
    if zone.is_unknown()
        || DateTimePrinter::new()
            .print_time_zone(zone, &mut time_zone)
            .is_err()
    {
        return Err("your time zone has no name; set one, as in TZ=Europe/Berlin".into());
    }
    Ok(StartHours {
        from: wall_time(from).ok_or(FORMS)?,
        to: wall_time(to).ok_or(FORMS)?,
        days: parse_days(days).ok_or(FORMS)?,
        time_zone,
    })
}

fn wall_time(word: &str) -> Option<String> {
    let time = if word == "24:00" {
        civil::Time::midnight()
    } else {
        time_of_day(word)?
    };
    (time.second() == 0).then(|| time.strftime("%H:%M").to_string())
}

/// Such as `mon-fri` or `sat,sun`.
fn parse_days(text: &str) -> Option<Vec<Day>> {
    let mut days = BTreeSet::new();
    for part in text.split([',', ' ']).filter(|part| !part.is_empty()) {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let first = weekday(first)?;
        let length = weekday(last)?.since(first).unsigned_abs() + 1;
        days.extend(first.cycle_forward().take(length.into()).map(Day::of));
    }
    Some(days.into_iter().collect())
}

/// Whether some of `from..=until` is at night in `zone`.
pub fn touches_the_night(from: Time, until: Time, zone: &TimeZone) -> bool {
    let [from, until] = [from, until].map(|time| zone.to_datetime(time.timestamp()));
    from.date() != until.date()
        || !DAYTIME.contains(&from.hour())
        || !DAYTIME.contains(&until.hour())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::parser_tests::text_with;
    use crate::policy::ledger;

    fn berlin() -> TimeZone {
        TimeZone::get("Europe/Berlin").unwrap()
    }

    #[test]
    fn hours_are_read_as_people_write_them() {
        for (text, expected) in [
            ("08:00-18:00", "08:00-18:00 Europe/Berlin"),
            ("9 AM - 5:30 pm", "09:00-17:30 Europe/Berlin"),
            ("22:00–24:00", "22:00-00:00 Europe/Berlin"),
            (
                "Fri-Mon 8:00-18:00",
                "08:00-18:00 Europe/Berlin on Mon, Fri, Sat, Sun",
            ),
            (
                "tue, thursday noon-6pm",
                "12:00-18:00 Europe/Berlin on Tue, Thu",
            ),
        ] {
            assert_eq!(parse(text, &berlin()).unwrap().to_string(), expected);
        }
        for text in ["", "08:00", "9-5", "08:00-25:00", "someday 08:00-18:00"] {
            assert_eq!(parse(text, &berlin()), Err(FORMS.into()), "{text}");
        }
    }

    #[test]
    fn a_zone_without_a_name_travels_as_its_rule() {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let asked = parse("08:00-18:00", &zone).unwrap();
        assert_eq!(ledger::hours(&asked).unwrap().zone, zone);
        assert!(
            parse("08:00-18:00", &TimeZone::unknown())
                .unwrap_err()
                .contains("TZ=")
        );
    }

    #[test]
    fn a_start_may_be_at_night_if_any_of_its_stretch_is() {
        let at = |time: &str| format!("2027-01-{time}:00+01:00").parse().unwrap();
        let is_at_night = |from, until| touches_the_night(at(from), at(until), &berlin());
        assert!(!is_at_night("04T09:00", "04T20:30"));
        assert!(is_at_night("04T17:00", "04T23:00") && is_at_night("04T17:00", "05T09:00"));
    }

    proptest::proptest! {
        #![proptest_config(crate::parser_tests::seeded())]

        #[test]
        fn any_hours_that_are_taken_can_be_planned_with(text in text_with(&["mon", "-", " ", ",", "8:00", "24:00", "9", "pm"])) {
            if let Ok(asked) = parse(&text, &berlin()) {
                assert!(ledger::hours(&asked).unwrap().first_from(0).is_some());
            }
        }
    }
}

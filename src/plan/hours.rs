//! The hours of the week in which a request may start, by the clocks of one time zone.

use jiff::civil::{Date, Time, Weekday};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};

use super::Seconds;

/// From the day before, whose hours may reach past midnight, to a day that is two weeks on. One week is
/// not enough, since a change of the clocks can swallow a day's hours whole.
const DAYS_TO_TRY: usize = 16;

#[derive(Clone, Debug, PartialEq)]
pub struct Hours {
    pub from: Time,
    /// On the next day, unless it is after `from`.
    pub to: Time,
    /// The days on which the hours begin. Empty: all.
    pub days: Vec<Weekday>,
    pub zone: TimeZone,
}

impl Hours {
    /// The first moment from `time` on that is within these hours.
    pub fn first_from(&self, time: Seconds) -> Option<Seconds> {
        let today = self
            .zone
            .to_datetime(Timestamp::from_second(time).ok()?)
            .date();
        let days = today.yesterday().ok()?.series(1.day()).take(DAYS_TO_TRY);
        days.filter(|day| self.days.is_empty() || self.days.contains(&day.weekday()))
            .find_map(|day| {
                let last_day = if self.from < self.to {
                    day
                } else {
                    day.tomorrow().ok()?
                };
                let start = self.moment(day, self.from)?.max(time);
                (start < self.moment(last_day, self.to)?).then_some(start)
            })
    }

    pub fn include(&self, time: Seconds) -> bool {
        self.first_from(time) == Some(time)
    }

    /// A time that the clocks skip is the moment at which they do, and one that they show twice is the first.
    fn moment(&self, day: Date, time: Time) -> Option<Seconds> {
        let wall = day.to_datetime(time);
        let earlier = self.zone.to_ambiguous_timestamp(wall).earlier().ok()?;
        if self.zone.to_datetime(earlier) == wall {
            Some(earlier.as_second())
        } else {
            Some(self.zone.following(earlier).next()?.timestamp().as_second())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first_from(hours: &str, days: &[Weekday], time: &str) -> String {
        let (from, to) = hours.split_once('-').unwrap();
        let hours = Hours {
            from: from.parse().unwrap(),
            to: to.parse().unwrap(),
            days: days.into(),
            zone: TimeZone::get("Europe/Berlin").unwrap(),
        };
        let time: Timestamp = format!("2027-{time}Z").parse().unwrap();
        let first = hours.first_from(time.as_second()).unwrap();
        Timestamp::from_second(first)
            .unwrap()
            .strftime("%m-%dT%H:%M")
            .to_string()
    }

    #[test]
    fn hours_follow_the_wall_clock_across_midnight_and_daylight_saving() {
        // Berlin's clocks go forward on 28 March at 01:00 UTC, and back on 31 October at 01:00 UTC.
        for (hours, time, expected) in [
            ("08:00-18:00", "01-04T12:00", "01-04T12:00"),
            ("08:00-18:00", "01-04T17:00", "01-05T07:00"),
            ("08:00-18:00", "03-27T17:00", "03-28T06:00"),
            ("08:00-18:00", "10-30T16:00", "10-31T07:00"),
            ("22:00-06:00", "01-04T12:00", "01-04T21:00"),
            ("22:00-06:00", "01-05T04:59", "01-05T04:59"),
            ("22:00-06:00", "03-28T04:00", "03-28T20:00"),
            ("02:30-04:00", "03-27T12:00", "03-28T01:00"),
            ("02:10-02:50", "03-27T12:00", "03-29T00:10"),
            ("01:00-02:30", "03-28T01:10", "03-28T23:00"),
            ("02:30-04:00", "10-30T12:00", "10-31T00:30"),
        ] {
            assert_eq!(
                first_from(hours, &[], time),
                expected,
                "{hours} from {time}"
            );
        }
    }

    #[test]
    fn a_day_is_the_one_on_which_the_hours_begin() {
        let friday = [Weekday::Friday];
        assert_eq!(
            first_from("22:00-06:00", &friday, "01-09T03:00"),
            "01-09T03:00"
        );
        assert_eq!(
            first_from("22:00-06:00", &friday, "01-08T03:00"),
            "01-08T21:00"
        );
        assert_eq!(
            first_from("00:00-00:00", &friday, "01-08T23:00"),
            "01-14T23:00"
        );
        assert_eq!(
            first_from("02:10-02:50", &[Weekday::Sunday], "03-22T00:00"),
            "04-04T00:10"
        );
    }
}

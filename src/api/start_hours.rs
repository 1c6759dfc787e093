//! The hours in which a sandbox may start.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const TIME_OF_DAY: &str = "^([01][0-9]|2[0-3]):[0-5][0-9]$";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StartHours {
    /// When the hours begin, such as `08:00`.
    #[schemars(regex(pattern = TIME_OF_DAY))]
    pub from: String,
    /// When they end. Unless it is after `from`, that is on the next day.
    #[schemars(regex(pattern = TIME_OF_DAY))]
    pub to: String,
    /// The days on which they begin. Empty: all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 7))]
    pub days: Vec<Day>,
    /// A name such as `Europe/Berlin` or `UTC`, or a POSIX rule such as `JST-9`.
    #[schemars(length(min = 1, max = 64), regex(pattern = "^[!-~]+$"))]
    pub time_zone: String,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum Day {
    Mon,
    Tue,
    Wed,
    Thu,
    Fri,
    Sat,
    Sun,
}

impl Day {
    const ALL: [Self; 7] = [
        Self::Mon,
        Self::Tue,
        Self::Wed,
        Self::Thu,
        Self::Fri,
        Self::Sat,
        Self::Sun,
    ];

    pub fn of(weekday: jiff::civil::Weekday) -> Self {
        Self::ALL[weekday.to_monday_zero_offset().unsigned_abs() as usize]
    }

    pub fn weekday(self) -> jiff::civil::Weekday {
        jiff::civil::Weekday::Monday.wrapping_add(self as i8)
    }
}

impl fmt::Display for StartHours {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}-{} {}", self.from, self.to, self.time_zone)?;
        for (index, day) in self.days.iter().enumerate() {
            write!(f, "{}{day:?}", if index == 0 { " on " } else { ", " })?;
        }
        Ok(())
    }
}

//! What `promote`, `end` and `node maintain` share: their reason, and the list of whom they move.

use super::clock;
use super::output::{header, table};
use crate::api::{LONGEST_REASON, Time};
use crate::client::rehearse::{Shift, Start};

pub fn reason(text: &str) -> Result<String, String> {
    match text.trim() {
        "" => Err("say why, in a few words".into()),
        text if text.chars().count() > LONGEST_REASON => {
            Err(format!("keep it to {LONGEST_REASON} characters"))
        }
        text => Ok(text.into()),
    }
}

/// `start` picks the time to show.
pub fn shifts(shifts: &[Shift], columns: [&str; 2], start: fn(&Start) -> Time) -> String {
    let cell = |place: &Option<Start>| match place {
        Some(place) if start(place) <= Time::now() => format!("now, on {}", place.node),
        Some(place) => format!("{}, on {}", clock::at(start(place)), place.node),
        None => "no promise".into(),
    };
    let row = |shift: &Shift| {
        vec![
            shift.key.to_string(),
            shift.owner.clone(),
            cell(&shift.before),
            cell(&shift.after),
        ]
    };
    if shifts.is_empty() {
        return "Nobody moves.".into();
    }
    table(
        [header(&["SANDBOX", "OWNER", columns[0], columns[1]])]
            .into_iter()
            .chain(shifts.iter().map(row)),
    )
}

pub fn promises(moved: &[Shift]) -> String {
    shifts(moved, ["PROMISED", "NEW PROMISE"], |start| start.promised)
}

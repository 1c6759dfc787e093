//! Times in the visitor's zone, which their browser tells us in a cookie.

use http::HeaderMap;
use jiff::Zoned;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use super::login::cookies;
use crate::api::{Span, Time};
use crate::error::{Error, Result};
use crate::model::wording::{spoken, spoken_with_distance};

tokio::task_local! {
    /// Since the model's wording takes a plain function to write a time with.
    static ZONE: TimeZone;
}

pub fn zone_in(headers: &HeaderMap) -> TimeZone {
    let named = cookies(headers, "glovebox-zone").find_map(|name| TimeZone::get(&name).ok());
    named.unwrap_or_else(TimeZone::system)
}

pub fn within<F: Future>(zone: TimeZone, work: F) -> impl Future<Output = F::Output> {
    ZONE.scope(zone, work)
}

pub fn zone() -> TimeZone {
    ZONE.try_with(Clone::clone).unwrap_or(TimeZone::UTC)
}

pub fn zoned(time: Time) -> Zoned {
    time.timestamp().to_zoned(zone())
}

pub fn at(time: Time) -> String {
    spoken(time, &zoned(Time::now()))
}

pub fn at_and_in(time: Time) -> String {
    spoken_with_distance(time, &zoned(Time::now()))
}

/// As a field of the type `datetime-local` has it.
pub fn for_a_field(time: Time) -> String {
    zoned(time).strftime("%Y-%m-%dT%H:%M").to_string()
}

/// `None` of an empty field. A time that has only just passed, as the form was filled in, means now.
pub fn start_from_a_field(text: &str) -> Result<Option<Time>> {
    if text.is_empty() {
        return Ok(None);
    }
    let wall: DateTime = text.parse().map_err(|_| {
        Error::new(format!("{text:?} is no time")).hint("give a date and a time of day")
    })?;
    let time = zone().to_ambiguous_timestamp(wall).unambiguous();
    let time = time.map_err(|_| {
        Error::new(format!("the clocks change around {wall}"))
            .hint("choose a time an hour earlier or later")
    })?;
    let time = Time::from(time);
    if time < Time::now() - Span::minutes(15) {
        return Err(Error::new(format!("{} has passed", at(time)))
            .hint("choose a later start, or leave it empty to start as soon as possible"));
    }
    Ok(Some(time.max(Time::now())))
}

//! How many GPU-hours the pools had to give.

use std::collections::BTreeMap;
use std::ops::Range;

use jiff::civil::Date;
use jiff::tz::Offset;

use crate::api::{Capacity, Share, Span, Time};

const DAY: Span = Span::days(1);

/// The UTC day, which is what a UsageRecord covers.
pub fn day_of(time: Time) -> Date {
    Offset::UTC.to_datetime(time.timestamp()).date()
}

/// Such as 20270104.
pub fn day_number(day: Date) -> i32 {
    i32::from(day.year()) * 10_000 + i32::from(day.month()) * 100 + i32::from(day.day())
}

#[derive(Default)]
pub struct CapacityHistory(BTreeMap<String, BTreeMap<Time, BTreeMap<String, Share>>>);

impl CapacityHistory {
    pub fn add(&mut self, pool: &str, capacity: Capacity) {
        let changes = self.0.entry(pool.into()).or_default();
        let share = |(model, &gpus): (&String, &u32)| {
            (
                model.clone(),
                Share::of(gpus, capacity.per_card.get(model).copied()),
            )
        };
        changes.insert(capacity.from, capacity.gpus.iter().map(share).collect());
    }

    /// Takes a pool to have had its first known capacity since `time`, as for a lease from before there were records.
    pub fn reach_back(&mut self, pool: &str, time: Time) {
        let Some(changes) = self.0.get_mut(pool) else {
            return;
        };
        if let Some(first) = changes.first_entry().filter(|first| time < *first.key()) {
            let gpus = first.get().clone();
            changes.insert(time, gpus);
        }
    }

    /// Of one pool and one model, or of all. A capacity holds until the next, and a pool's last to the end of its day.
    pub fn gpu_seconds(
        &self,
        period: &Range<Time>,
        pool: Option<&str>,
        model: Option<&str>,
    ) -> f64 {
        let mut sum = 0.0;
        for (_, changes) in self
            .0
            .iter()
            .filter(|(name, _)| pool.is_none_or(|pool| pool == *name))
        {
            let mut following = changes.keys().skip(1);
            for (&from, models) in changes {
                let midnight = Time(from.0 - from.0.rem_euclid(DAY.0)) + DAY;
                let until = following.next().copied().unwrap_or(midnight);
                let overlap = (until.min(period.end) - from.max(period.start)).max(Span(0));
                let gpus = models
                    .iter()
                    .filter(|(name, _)| model.is_none_or(|model| model == *name))
                    .map(|(_, share)| share.cards());
                sum += gpus.sum::<f64>() * overlap.0 as f64;
            }
        }
        sum
    }
}

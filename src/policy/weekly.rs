//! The limit on the GPU-hours that one person has in any seven days.

use crate::api::{Share, Span, Time};

pub const WEEK: Span = Span::days(7);
const HOUR: Span = Span::hours(1);

/// `share` for `length`, somewhere in `from..until`. A request that waits could run in any part of a longer stretch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Claim {
    pub share: Share,
    pub from: Time,
    pub until: Time,
    pub length: Span,
}

impl Claim {
    pub fn exact(share: Share, from: Time, length: Span) -> Self {
        Self {
            share,
            from,
            until: from + length,
            length,
        }
    }

    /// The most of it that can fall in one week.
    pub fn gpu_time(&self) -> Span {
        Span(self.share.0 * self.length.min(WEEK).0 / Share::CARD.0)
    }

    /// As a week slides over it, its part in that week rises, stays and falls. These are the changes of slope.
    fn bends(&self) -> [(Time, i64); 4] {
        let gpus = self.share.0;
        let ramp = self.length.min(WEEK);
        let gone_at = self.until + WEEK;
        [
            (self.from, gpus),
            (self.from + ramp, -gpus),
            (gone_at - ramp, -gpus),
            (gone_at, gpus),
        ]
    }
}

/// The GPU-time in the fullest of the weeks that `new` is part of.
pub fn fullest_week(others: &[Claim], new: Claim) -> Span {
    let mut bends: Vec<_> = others.iter().chain([&new]).flat_map(Claim::bends).collect();
    bends.sort_unstable();
    let week_ends = new.from..=new.until + WEEK;
    let mut last = Time::default();
    let mut slope = 0;
    let mut total = 0;
    let mut fullest = 0;
    for (time, change) in bends {
        total += slope * (time - last).0;
        if week_ends.contains(&time) {
            fullest = total.max(fullest);
        }
        last = time;
        slope += change;
    }
    Span(fullest / Share::CARD.0)
}

pub fn fits(others: &[Claim], new: Claim, hours: u32) -> bool {
    new.share == Share(0) || fullest_week(others, new) <= Span::hours(hours.into())
}

/// The first whole hour at which `new` could start instead, or beyond a fortnight the first week. `None` if it is too large by itself.
pub fn first_fit(others: &[Claim], new: Claim, hours: u32) -> Option<Time> {
    if !fits(&[], new, hours) {
        return None;
    }
    let fits_at = |start: Time| fits(others, Claim::exact(new.share, start, new.length), hours);
    // If it is only the wait that takes it into a full week, no time before the end of that wait helps.
    let after = if fits_at(new.from) {
        new.until - new.length
    } else {
        new.from
    };
    let first = Time(after.0 / HOUR.0 * HOUR.0) + HOUR;
    let next = |&start: &Time| {
        Some(
            start
                + if start - first <= WEEK + WEEK {
                    HOUR
                } else {
                    WEEK
                },
        )
    };
    std::iter::successors(Some(first), next).find(|&start| fits_at(start))
}

/// The most of `new`, from its start, that fits.
pub fn longest_fit(others: &[Claim], new: Claim, hours: u32) -> Span {
    let shortened = |length: Span| Claim {
        until: new.until - (new.length - length),
        length,
        ..new
    };
    let mut fitting = Span(0);
    let mut too_long = new.length + Span(1);
    while too_long - fitting > Span(1) {
        let length = Span(fitting.0.midpoint(too_long.0));
        if fits(others, shortened(length), hours) {
            fitting = length;
        } else {
            too_long = length;
        }
    }
    fitting
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn claim() -> impl Strategy<Value = Claim> {
        (1..=8_u32, 0..400_i64, 1..200_i64, 0..50_i64).prop_map(|(gpus, from, length, wait)| {
            Claim {
                share: Share::whole(gpus),
                from: Time(from * HOUR.0),
                until: Time((from + wait + length) * HOUR.0),
                length: Span::hours(length),
            }
        })
    }

    proptest! {
        #![proptest_config(crate::parser_tests::seeded())]

        #[test]
        fn the_fullest_week_is_the_one_found_by_trying_each(others in prop::collection::vec(claim(), 0..6), new in claim()) {
            let in_week = |end: Time| -> i64 {
                let part = |claim: &Claim| (claim.until.min(end) - claim.from.max(end - WEEK)).clamp(Span(0), claim.length);
                others.iter().chain([&new]).map(|claim| claim.share.cards() as i64 * part(claim).0).sum()
            };
            let ends = (new.from.0..=(new.until + WEEK).0).step_by(3600);
            prop_assert_eq!(Some(fullest_week(&others, new).0), ends.map(Time).map(in_week).max());
        }
    }
}

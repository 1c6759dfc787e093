//! What the queue would gain if some leases ended early. Nothing that is tried here is stored.

use std::collections::BTreeMap;

use super::{Round, Situation};
use crate::api::Time;
use crate::plan::Slot;

pub struct WhatIf<'a>(Round<'a>);

impl<'a> WhatIf<'a> {
    pub fn new(situation: Situation<'a>) -> Self {
        Self(Round::as_stored(situation))
    }

    /// When each request would start if these leases had these `ends`, or its promise if that is not by `horizon`.
    /// Both go by a sandbox's index.
    pub fn starts(&self, ends: &BTreeMap<usize, Time>, horizon: Time) -> BTreeMap<usize, Time> {
        let Self(round) = self;
        let mut plan = round.plan.clone();
        for (&id, member) in &round.members {
            if let Some((&end, slot)) = ends.get(&member.sandbox).zip(plan.slot(id)) {
                let until = slot.until.min((end + member.booking.shutdown_grace).0);
                plan.release(id);
                plan.hold(id, Slot { until, ..slot });
            }
        }
        let starts = plan.played_until(horizon.0).into_iter();
        starts
            .filter_map(|(id, start)| Some((round.members.get(&id)?.sandbox, Time(start))))
            .collect()
    }
}

//! What the queue would gain if some leases ended early. Nothing that is tried here is stored.

use std::collections::BTreeMap;

use super::{Round, Situation};
use crate::api::Time;
use crate::plan::Slot;

pub struct WhatIf<'a>(Round<'a>);

impl<'a> WhatIf<'a> {
    pub fn new(situation: Situation<'a>) -> Self {
        let mut round = Round::new(situation);
        let queue = round.load();
        round.repair(queue.promises);
        round.pin_promises_of_closed_pools();
        round.plan.rebook();
        Self(round)
    }

    /// When each request would start if these leases had these `ends`. Both go by a sandbox's index.
    pub fn starts(&self, ends: &BTreeMap<usize, Time>) -> BTreeMap<usize, Time> {
        let Self(round) = self;
        let mut plan = round.plan.clone();
        for (&id, member) in &round.members {
            if let Some((&end, slot)) = ends.get(&member.sandbox).zip(plan.slot(id)) {
                let until = slot.until.min((end + member.booking.shutdown_grace).0);
                plan.release(id);
                plan.hold(id, Slot { until, ..slot });
            }
        }
        plan.rebook();
        let requests = round
            .members
            .iter()
            .filter(|(_, member)| !round.sandbox(member.sandbox).holds());
        requests
            .filter_map(|(&id, member)| Some((member.sandbox, Time(plan.slot(id)?.from))))
            .collect()
    }
}

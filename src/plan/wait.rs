//! Saying what keeps a booking from starting.

use super::{Demand, Id, Limit, Plan, Seconds, Slot};
use crate::model::WaitReason;

impl Plan {
    pub fn why_waiting(&mut self, id: Id) -> WaitReason {
        let Some(slot) = self.slot(id) else {
            return WaitReason::NoCapacity;
        };
        let demand = self.entries[id.0].demand;
        if slot.from <= self.now {
            WaitReason::HandOver
        } else if slot.from <= demand.not_before {
            WaitReason::NotBefore
        } else {
            self.without(id, |plan| plan.last_obstacle(&demand, &slot))
        }
    }

    /// Of all that is in its way, what clears last.
    fn last_obstacle(&self, demand: &Demand, slot: &Slot) -> WaitReason {
        let soonest = self.first_wanted(demand, self.now).unwrap_or(slot.from);
        let within = |limit: Limit| {
            let account = &self.accounts[limit.account];
            account
                .earliest(soonest, slot.from, demand.length, demand.need(limit))
                .unwrap_or(slot.from)
        };
        let workspace = demand.workspace.map(|workspace| {
            let free = &self.workspaces[workspace].free;
            free.earliest(soonest, slot.from, demand.length, [1])
                .unwrap_or(slot.from)
        });
        let (nodes_clear_at, on_the_nodes) = self.obstacle_on_nodes(demand, soonest, slot.from);
        let is_out_of_hours = soonest > self.now.max(demand.not_before);
        // Of equals, the last one counts.
        let obstacles = [
            (Some(nodes_clear_at), on_the_nodes),
            (demand.team.map(within), WaitReason::NamespaceLimit),
            (demand.user.map(within), WaitReason::UserLimit),
            (workspace, WaitReason::Workspace),
        ];
        let last = obstacles
            .into_iter()
            .filter(|&(clears_at, _)| clears_at > Some(soonest))
            .max_by_key(|&(clears_at, _)| clears_at);
        match last {
            Some((_, reason)) => reason,
            None if is_out_of_hours => WaitReason::OutsideHours,
            None => WaitReason::Gpus,
        }
    }

    /// When the first node has room for `demand`, and what it lacks until then.
    fn obstacle_on_nodes(
        &self,
        demand: &Demand,
        from: Seconds,
        latest: Seconds,
    ) -> (Seconds, WaitReason) {
        let unbound = Demand {
            user: None,
            team: None,
            workspace: None,
            hours: None,
            ..*demand
        };
        let clear_at = self
            .search(&unbound, from, latest, |_| true)
            .map_or(latest, |slot| slot.from);
        let with_gpus_sooner = self.choices[demand.choice].iter().filter_map(|&group| {
            let free = &self.groups[group.0].free;
            Some((
                free.earliest(from, clear_at - 1, demand.length, [demand.gpus])?,
                group,
            ))
        });
        let reason = match with_gpus_sooner.min() {
            None => WaitReason::Gpus,
            Some((start, group)) if self.up_until(group, start) < start + demand.length => {
                WaitReason::Maintenance
            }
            Some(_) => WaitReason::CpusOrMemory,
        };
        (clear_at, reason)
    }
}

//! Finding the earliest place for a request.

use super::{Demand, GroupId, GuestSize, Id, Limit, Plan, Resources, Seconds, Slot};

/// A sandbox without GPUs takes by default no more than this part of a node.
const SHARES_WITHOUT_GPUS: i64 = 4;

impl Plan {
    /// The first place for `id` that moves nobody, on the tightest node.
    pub fn earliest(&self, id: Id) -> Option<Slot> {
        self.search(&self.entries[id.0].demand, self.now, Seconds::MAX, |_| true)
    }

    /// The first place that `id` could have instead of its own, with nobody moved.
    pub fn soonest(&mut self, id: Id) -> Option<Slot> {
        let promised = self.slot(id)?;
        let demand = self.entries[id.0].demand;
        let sooner = self.without(id, |plan| {
            plan.search(&demand, plan.now, promised.from - 1, |_| true)
        });
        Some(sooner.unwrap_or(promised))
    }

    /// The earliest slot that starts in `from..=latest` on a GPU group worth a look; the tightest of equals.
    pub(super) fn search(
        &self,
        demand: &Demand,
        from: Seconds,
        mut latest: Seconds,
        worth_a_look: impl Fn(GroupId) -> bool,
    ) -> Option<Slot> {
        let from = self.first_allowed(demand, from, latest)?;
        let mut best: Option<([i64; 2], Slot)> = None;
        for &group in &self.choices[demand.choice] {
            if !worth_a_look(group) || self.groups[group.0].capacity < demand.gpus {
                continue;
            }
            let Some(slot) = self.earliest_on(group, demand, from, latest) else {
                continue;
            };
            let spare = self.looseness(&slot);
            if best.is_none_or(|(least, best)| (slot.from, spare) < (best.from, least)) {
                best = Some((spare, slot));
                latest = slot.from;
            }
        }
        best.map(|(_, slot)| slot)
    }

    /// How long `slot` would break into a node that is wholly free, and then the GPU-time free around it.
    /// Keeping both low leaves whole nodes for the requests that need them.
    pub(super) fn looseness(&self, slot: &Slot) -> [i64; 2] {
        let group = &self.groups[slot.group.0];
        group.free.stretches(slot.from, slot.until).fold(
            [0, 0],
            |[whole, spare], (length, [free])| {
                [
                    whole + length * i64::from(free > 0 && free == group.capacity),
                    spare + length * free,
                ]
            },
        )
    }

    /// The first moment from `from` on when there is no room for another such as `slot`.
    pub(super) fn room_until(&self, demand: &Demand, slot: &Slot, from: Seconds) -> Seconds {
        self.node_free_until(demand, slot, from)
            .min(self.up_until(slot.group, from))
            .min(self.allowed_until(demand, from))
    }

    /// By GPUs, CPUs and memory alone.
    pub(super) fn node_free_until(&self, demand: &Demand, slot: &Slot, from: Seconds) -> Seconds {
        let gpus = &self.groups[slot.group.0].free;
        let host = &self.node_of(slot.group).free;
        gpus.free_until(from, [demand.counted_gpus()])
            .min(host.free_until(from, self.cost(demand, slot).amounts()))
    }

    /// The first moment from `from` on when the node of `group` is down.
    pub(super) fn up_until(&self, group: GroupId, from: Seconds) -> Seconds {
        let downtimes = self.node_of(group).node.downtimes.iter();
        let ahead = downtimes.filter(|downtime| from < downtime.until);
        ahead
            .map(|downtime| downtime.from.max(from))
            .min()
            .unwrap_or(Seconds::MAX)
    }

    /// By its workspace and its limits, which are the same on every node.
    pub(super) fn allowed_until(&self, demand: &Demand, from: Seconds) -> Seconds {
        demand
            .limits()
            .map(|limit| self.within_limit_until(demand, limit, from))
            .fold(self.workspace_free_until(demand, from), Seconds::min)
    }

    pub(super) fn workspace_free_until(&self, demand: &Demand, from: Seconds) -> Seconds {
        demand.workspace.map_or(Seconds::MAX, |workspace| {
            self.workspaces[workspace].free.free_until(from, [1])
        })
    }

    pub(super) fn within_limit_until(
        &self,
        demand: &Demand,
        limit: Limit,
        from: Seconds,
    ) -> Seconds {
        self.accounts[limit.account].free_until(from, demand.need(limit))
    }

    /// The first moment from `from` on that its owner would have it start at.
    pub(super) fn first_wanted(&self, demand: &Demand, from: Seconds) -> Option<Seconds> {
        let from = from.max(demand.not_before);
        demand
            .hours
            .map_or(Some(from), |hours| self.hours[hours].first_from(from))
    }

    /// The first start in `from..=latest` that its owner's wishes, its workspace and its limits all allow.
    pub(super) fn first_allowed(
        &self,
        demand: &Demand,
        mut from: Seconds,
        latest: Seconds,
    ) -> Option<Seconds> {
        loop {
            let mut next = self
                .first_wanted(demand, from)
                .filter(|&next| next <= latest)?;
            for limit in demand.limits() {
                let account = &self.accounts[limit.account];
                next = account.earliest(next, latest, demand.length, demand.need(limit))?;
            }
            if let Some(workspace) = demand.workspace {
                let free = &self.workspaces[workspace].free;
                next = free.earliest(next, latest, demand.length, [1])?;
            }
            if next == from {
                return Some(from);
            }
            from = next;
        }
    }

    pub(super) fn earliest_on(
        &self,
        group: GroupId,
        demand: &Demand,
        from: Seconds,
        latest: Seconds,
    ) -> Option<Slot> {
        let gpus = &self.groups[group.0].free;
        let length = demand.length;
        // GPUs are what is usually short, so they rule out most GPU groups before anything else is worked out.
        let mut start = gpus.earliest(from, latest, length, [demand.gpus])?;
        let node = self.node_of(group);
        let guest = self.guest_on(group, demand)?;
        let cost = node.node.overhead.cost(guest, demand.gpus);
        loop {
            let mut next = node.free.earliest(start, latest, length, cost.amounts())?;
            for downtime in &node.node.downtimes {
                if downtime.overlaps(next, next + length) {
                    next = downtime.until;
                }
            }
            next = self.first_allowed(demand, next, latest)?;
            if next == start {
                return Some(Slot {
                    group,
                    guest,
                    from: start,
                    until: start + length,
                });
            }
            start = gpus.earliest(next, latest, length, [demand.gpus])?;
        }
    }

    /// Whether `group` is open, and of the pool, the model and the nodes that `demand` asks for.
    pub(super) fn suits(&self, demand: &Demand, group: GroupId) -> bool {
        self.choices[demand.choice].binary_search(&group).is_ok()
    }

    pub(super) fn guest_on(&self, group: GroupId, demand: &Demand) -> Option<GuestSize> {
        let state = self.node_of(group);
        let node = &state.node;
        let (part, whole) = match demand.gpus {
            0 => (1, state.gpus.max(SHARES_WITHOUT_GPUS)),
            gpus => (gpus, state.gpus.max(gpus)),
        };
        // Other pods shrink a share, but by no more than half: a sliver of a machine is no use to anyone.
        let share_of = |all: i64, foreign: i64| (all - foreign).max(all / 2) * part / whole;
        let share = Resources {
            milli_cpus: share_of(node.allocatable.milli_cpus, node.foreign.milli_cpus),
            memory: share_of(node.allocatable.memory, node.foreign.memory),
        };
        let cores = (node.allocatable.milli_cpus + 999) / 1000;
        let guest = node
            .overhead
            .guest(demand.cpus, demand.memory, demand.gpus, share, cores);
        (guest.cpus <= cores).then_some(guest)
    }
}

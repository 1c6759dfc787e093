//! Finding the earliest place for a request, and saying what keeps it from starting now.

use super::{Demand, GroupId, GuestSize, Id, Plan, Resources, Seconds, Slot};
use crate::model::WaitReason;

/// A sandbox without GPUs takes by default no more than this part of a node.
const SHARES_WITHOUT_GPUS: i64 = 4;

impl Plan {
    /// Where [`Plan::book`] would put `id`.
    pub fn earliest(&self, id: Id) -> Option<Slot> {
        self.search(&self.entries[id.0].demand, self.now, Seconds::MAX, |_| true)
    }

    pub fn why_waiting(&mut self, id: Id) -> WaitReason {
        let Some(slot) = self.lift(id) else {
            return WaitReason::NoCapacity;
        };
        let demand = self.entries[id.0].demand;
        let soonest = self.now.max(demand.not_before);
        let length = demand.length;
        // What stops it one second before its start is what it waits for.
        let just_before = soonest.max(slot.from - 1);
        let over_limit = demand.user.is_some_and(|user| {
            self.users[user]
                .free
                .earliest(just_before, just_before, length, [demand.gpus, 1])
                .is_none()
        });
        let gpus = &self.groups[slot.group.0].free;
        let wait = if slot.from <= self.now {
            WaitReason::HandOver
        } else if slot.from <= soonest {
            WaitReason::NotBefore
        } else if self.workspace_free_until(&demand, just_before) == just_before {
            WaitReason::Workspace
        } else if over_limit {
            WaitReason::UserLimit
        } else if gpus
            .earliest(just_before, just_before, length, [demand.gpus])
            .is_none()
        {
            WaitReason::Gpus
        } else {
            WaitReason::CpusOrMemory
        };
        self.place(id, slot);
        wait
    }

    /// The earliest slot that starts in `from..=latest` on a GPU group worth a look; the tightest of equals.
    pub(super) fn search(
        &self,
        demand: &Demand,
        from: Seconds,
        mut latest: Seconds,
        worth_a_look: impl Fn(GroupId) -> bool,
    ) -> Option<Slot> {
        let from = from.max(demand.not_before);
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
    fn looseness(&self, slot: &Slot) -> [i64; 2] {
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

    /// Whether `slot` is one that `demand` could be given, for the part of it that lies ahead.
    pub(super) fn fits(&self, demand: &Demand, slot: &Slot) -> bool {
        self.choices[demand.choice]
            .binary_search_by_key(&slot.group.0, |group| group.0)
            .is_ok()
            && self.room_until(demand, slot, slot.from.max(self.now)) >= slot.until
    }

    /// The first moment from `from` on when there is no room for another such as `slot`.
    pub(super) fn room_until(&self, demand: &Demand, slot: &Slot, from: Seconds) -> Seconds {
        let gpus = self.groups[slot.group.0]
            .free
            .free_until(from, [demand.gpus]);
        let host = self
            .node_of(slot.group)
            .free
            .free_until(from, self.cost(demand, slot).amounts());
        gpus.min(host)
            .min(self.within_limit_until(demand, from))
            .min(self.workspace_free_until(demand, from))
    }

    pub(super) fn workspace_free_until(&self, demand: &Demand, from: Seconds) -> Seconds {
        demand.workspace.map_or(Seconds::MAX, |workspace| {
            self.workspaces[workspace].free.free_until(from, [1])
        })
    }

    pub(super) fn within_limit_until(&self, demand: &Demand, from: Seconds) -> Seconds {
        demand.user.map_or(Seconds::MAX, |user| {
            self.users[user].free.free_until(from, [demand.gpus, 1])
        })
    }

    fn earliest_on(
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
            if let Some(user) = demand.user {
                next = self.users[user]
                    .free
                    .earliest(next, latest, length, [demand.gpus, 1])?;
            }
            if let Some(workspace) = demand.workspace {
                next = self.workspaces[workspace]
                    .free
                    .earliest(next, latest, length, [1])?;
            }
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

    fn guest_on(&self, group: GroupId, demand: &Demand) -> Option<GuestSize> {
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

//! Starting waiting bookings at once, on GPUs that would otherwise idle.

use std::collections::{BTreeMap, BTreeSet};

use super::swap::Swap;
use super::{Demand, GroupId, Id, Move, Plan, Seconds, Slot};

/// Each is a status write, and one start is not worth many.
const MOST_SENT_ELSEWHERE: usize = 3;

/// Requests of one kind find the same GPUs free, and differ only in how long they need them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Kind {
    choice: usize,
    gpus: i64,
}

impl Kind {
    fn of(demand: &Demand) -> Self {
        Self {
            choice: demand.choice,
            gpus: demand.gpus,
        }
    }
}

/// GPUs that are free now.
#[derive(Clone, Copy)]
struct Opening {
    group: GroupId,
    /// When they stop being free, unless bookings make way.
    until: Seconds,
}

/// The ways to start a booking, from the one that disturbs least.
#[derive(Clone, Copy)]
enum Way {
    AsItIs,
    Displacing,
    Swapping,
}

/// What one pass over the queue has learnt since its last move. It spares most bookings a search.
#[derive(Default)]
struct Memo {
    openings: BTreeMap<Kind, Vec<Opening>>,
    swaps: BTreeMap<Kind, Vec<Swap>>,
    /// The bookings that fit on no other node.
    stuck: BTreeSet<Id>,
}

impl Plan {
    /// Moves to the present each waiting booking that can start at once on one of the `usable` nodes: the urgent first,
    /// and then by smallest GPU-time. Other bookings move only to make way for one, to the same time on another node.
    pub fn backfill(&mut self, usable: impl Fn(&str) -> bool) -> Vec<Move> {
        let mut moves = Vec::new();
        let ways = [Way::AsItIs, Way::Displacing, Way::Swapping];
        while ways
            .into_iter()
            .any(|way| self.backfill_once(&usable, way, &mut moves))
        {}
        moves
    }

    /// Returns whether anything has moved.
    fn backfill_once(
        &mut self,
        usable: &impl Fn(&str) -> bool,
        way: Way,
        moves: &mut Vec<Move>,
    ) -> bool {
        let mut queue: Vec<_> = self
            .waiting()
            .filter(|(_, slot)| slot.from > self.now)
            .map(|(id, _)| id)
            .collect();
        queue.sort_by_cached_key(|&id| self.rank(id));
        let before = moves.len();
        let mut memo = Memo::default();
        for id in queue {
            let demand = self.entries[id.0].demand;
            let kind = Kind::of(&demand);
            let openings = memo
                .openings
                .entry(kind)
                .or_insert_with(|| self.openings(&demand, usable));
            if openings.is_empty() {
                continue;
            }
            let made = match way {
                Way::AsItIs => Vec::from_iter(self.start_in(id, openings)),
                Way::Displacing => self.start_by_displacing(id, openings, &mut memo.stuck),
                Way::Swapping => {
                    let find = || {
                        openings
                            .iter()
                            .filter_map(|opening| self.swap_on(opening.group, &demand))
                            .collect()
                    };
                    let swaps = memo.swaps.entry(kind).or_insert_with(find);
                    swaps
                        .iter()
                        .find_map(|swap| self.start_by_swapping(id, swap))
                        .map_or(Vec::new(), Vec::from)
                }
            };
            if !made.is_empty() {
                moves.extend(made);
                memo = Memo::default();
            }
        }
        moves.len() > before
    }

    pub(super) fn rank(&self, id: Id) -> impl Ord + use<> {
        let entry = &self.entries[id.0];
        (
            !entry.is_urgent,
            entry.demand.gpus * entry.demand.length,
            id,
        )
    }

    /// The longest first.
    fn openings(&self, demand: &Demand, usable: impl Fn(&str) -> bool) -> Vec<Opening> {
        let opening = |&group: &GroupId| {
            let gpus = &self.groups[group.0];
            if gpus.unheld < demand.gpus || !usable(self.names(group).0) {
                return None;
            }
            let until = gpus.free.free_until(self.now, [demand.gpus]);
            (until > self.now).then_some(Opening { group, until })
        };
        let mut openings: Vec<_> = self.choices[demand.choice]
            .iter()
            .filter_map(opening)
            .collect();
        openings.sort_by_key(|opening| std::cmp::Reverse(opening.until));
        openings
    }

    fn start_in(&mut self, id: Id, openings: &[Opening]) -> Option<Move> {
        let demand = self.entries[id.0].demand;
        let old = self.slot(id)?;
        let until = self.now + demand.length;
        let long_enough = openings.iter().take_while(|opening| opening.until >= until);
        // Its own booking may be what ends an opening.
        let own = openings
            .iter()
            .filter(|opening| opening.group == old.group)
            .take(usize::from(old.from < until));
        let groups: BTreeSet<_> = long_enough
            .chain(own)
            .map(|opening| opening.group)
            .collect();
        if groups.is_empty() {
            return None;
        }
        let slot = self.without(id, |plan| plan.vacancy_among(&demand, groups))?;
        Some(self.shift(id, slot))
    }

    /// The tightest slot that starts at once, with no holder in its way.
    pub(super) fn vacancy_among(
        &self,
        demand: &Demand,
        groups: impl IntoIterator<Item = GroupId>,
    ) -> Option<Slot> {
        self.first_allowed(demand, self.now, self.now)?;
        groups
            .into_iter()
            .filter_map(|group| self.earliest_on(group, demand, self.now, self.now))
            .filter(|slot| self.is_vacant(demand, slot))
            .min_by_key(|slot| self.looseness(slot))
    }

    fn start_by_displacing(
        &mut self,
        id: Id,
        openings: &mut Vec<Opening>,
        stuck: &mut BTreeSet<Id>,
    ) -> Vec<Move> {
        let demand = self.entries[id.0].demand;
        if self
            .without(id, |plan| plan.first_allowed(&demand, plan.now, plan.now))
            .is_none()
        {
            return Vec::new();
        }
        for opening in openings.iter() {
            let mut displaced = Vec::new();
            if let Some(slot) = self.clear_for(id, opening.group, stuck, &mut displaced) {
                let mut moves = self.moves_of(&displaced);
                moves.push(self.shift(id, slot));
                return moves;
            }
            self.put_back(displaced);
        }
        // Those of its kind that follow are longer, and would meet the same bookings.
        openings.retain(|opening| opening.until >= self.now + demand.length);
        Vec::new()
    }

    /// Sends the bookings that keep `id` from starting on `group` elsewhere, and notes where they were in `displaced`.
    fn clear_for(
        &mut self,
        id: Id,
        group: GroupId,
        stuck: &mut BTreeSet<Id>,
        displaced: &mut Vec<(Id, Slot)>,
    ) -> Option<Slot> {
        let demand = self.entries[id.0].demand;
        let slot = Slot {
            group,
            guest: self.guest_on(group, &demand)?,
            from: self.now,
            until: self.now + demand.length,
        };
        if !self.is_vacant(&demand, &slot) || self.up_until(group, self.now) < slot.until {
            return None;
        }
        loop {
            let blocked_at =
                self.without(id, |plan| plan.node_free_until(&demand, &slot, slot.from));
            if blocked_at >= slot.until {
                return self.without(id, |plan| plan.vacancy_among(&demand, [group]));
            } else if displaced.len() == MOST_SENT_ELSEWHERE {
                return None;
            }
            let mut blockers = self.booked_at(group, blocked_at);
            blockers.retain(|&(blocker, old)| {
                blocker != id && old.from > self.now && self.yields_to(blocker, &demand)
            });
            let sent = blockers.into_iter().find(|&(blocker, old)| {
                let is_sent = !stuck.contains(&blocker) && self.send_elsewhere(blocker, old.from);
                if !is_sent {
                    stuck.insert(blocker);
                }
                is_sent
            });
            displaced.push(sent?);
        }
    }

    /// Sends a booking that is due to one of the `usable` nodes, if it can start there at once.
    pub fn divert(&mut self, id: Id, usable: impl Fn(&str) -> bool) -> Option<Move> {
        let demand = self.entries[id.0].demand;
        let slot = self.without(id, |plan| {
            let groups = plan.choices[demand.choice].iter().copied();
            plan.vacancy_among(&demand, groups.filter(|&group| usable(plan.names(group).0)))
        })?;
        Some(self.shift(id, slot))
    }
}

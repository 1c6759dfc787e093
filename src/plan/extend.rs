//! Giving a booking more time, as far as that breaks no promise and keeps nobody waiting longer.

use super::{Demand, Id, Limit, Move, Plan, Seconds, Slot};

#[derive(Clone, Debug, PartialEq)]
pub struct Extension {
    /// Waiting bookings that moved, none of them later. Store these first.
    pub moves: Vec<Move>,
    pub until: Seconds,
    /// Why it got less than it asked for.
    pub obstacle: Option<Obstacle>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Obstacle {
    PromisedTo(Id),
    UserLimit,
    TeamLimit,
    Workspace,
    Downtime,
    /// Its node is closed, or has lost capacity.
    Node,
}

impl Plan {
    /// Moves the end of `id` towards `wanted`, sending waiting bookings elsewhere if that is no later.
    pub fn extend(&mut self, id: Id, wanted: Seconds) -> Extension {
        let mut moves = self.call_forward(id, wanted);
        // Moves that have not yet gained anything. They are undone if they never do, since two
        // extensions could otherwise push one booking to and fro for ever.
        let mut trial: Vec<(Id, Slot)> = Vec::new();
        let mut until = self.stretch(id, wanted);
        let obstacle = loop {
            if until >= wanted {
                break None;
            }
            match self.make_way(id) {
                Ok(moved) => trial.push(moved),
                Err(obstacle) => break Some(obstacle),
            }
            let further = self.stretch(id, wanted);
            if further > until {
                until = further;
                moves.extend(self.moves_of(&std::mem::take(&mut trial)));
            }
        };
        self.put_back(trial);
        Extension {
            moves,
            until,
            obstacle,
        }
    }

    /// The slack before a promise is for those who wait. So whoever could start on the node of `id` in the time that
    /// it asks for is promised that start first.
    fn call_forward(&mut self, id: Id, wanted: Seconds) -> Vec<Move> {
        let demand = self.entries[id.0].demand;
        let Some(slot) = self.slot(id).filter(|slot| slot.until < wanted) else {
            return Vec::new();
        };
        let mut queue: Vec<_> = self
            .waiting()
            .filter(|(_, other)| other.from > slot.until)
            .collect();
        queue.sort_by_key(|&(other, _)| self.rank(other));
        let mut moves = Vec::new();
        for (other, promised) in queue {
            let room_until = self.room_until(&demand, &slot, slot.until).min(wanted);
            if room_until == slot.until {
                break;
            }
            let needs = self.entries[other.0].demand;
            if self.suits(&needs, slot.group)
                && let Some(sooner) = self.without(other, |plan| {
                    plan.earliest_on(
                        slot.group,
                        &needs,
                        slot.until,
                        room_until.min(promised.from) - 1,
                    )
                })
            {
                moves.push(self.shift(other, sooner));
            }
        }
        moves
    }

    /// Moves the end of `id` towards `wanted` through time that nobody has, and returns that end.
    pub fn stretch(&mut self, id: Id, wanted: Seconds) -> Seconds {
        let demand = self.entries[id.0].demand;
        let Some(slot) = self.slot(id) else {
            return Seconds::MIN;
        };
        let until = wanted.min(self.room_until(&demand, &slot, slot.until));
        let is_barred = !self.node_of(slot.group).node.open
            || demand.limits().any(|limit| demand.share > limit.share);
        if until <= slot.until || is_barred {
            return slot.until;
        }
        self.shift(id, Slot { until, ..slot });
        self.entries[id.0].demand.length += until - slot.until;
        until
    }

    /// Sends one booking that starts where `id` ends to another node, and returns where it was.
    fn make_way(&mut self, id: Id) -> Result<(Id, Slot), Obstacle> {
        let slot = self
            .slot(id)
            .filter(|slot| self.node_of(slot.group).node.open)
            .ok_or(Obstacle::Node)?;
        if let Some(obstacle) = self.fixed_obstacle(&self.entries[id.0].demand, &slot) {
            return Err(obstacle);
        }
        let blockers = self.booked_at(slot.group, slot.until);
        let first = blockers.first().map(|&(blocker, _)| blocker);
        blockers
            .into_iter()
            .find(|&(blocker, _)| self.send_elsewhere(blocker, self.now))
            .ok_or(first.map_or(Obstacle::Node, Obstacle::PromisedTo))
    }

    /// What no move of another booking would help with.
    fn fixed_obstacle(&self, demand: &Demand, slot: &Slot) -> Option<Obstacle> {
        let end = slot.until;
        let is_passed = |limit: Limit| {
            demand.share > limit.share || self.within_limit_until(demand, limit, end) == end
        };
        if self.up_until(slot.group, end) == end {
            Some(Obstacle::Downtime)
        } else if demand.user.is_some_and(is_passed) {
            Some(Obstacle::UserLimit)
        } else if demand.team.is_some_and(is_passed) {
            Some(Obstacle::TeamLimit)
        } else {
            (self.workspace_free_until(demand, end) == end).then_some(Obstacle::Workspace)
        }
    }
}

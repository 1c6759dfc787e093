//! Giving a booking more time, as far as that breaks no promise.

use super::{Id, Move, Plan, Seconds, Slot};

#[derive(Clone, Debug, PartialEq)]
pub struct Extension {
    /// Waiting bookings that went to other nodes, none of them later. Store these first.
    pub moves: Vec<Move>,
    pub until: Seconds,
    /// Why it got less than it asked for.
    pub obstacle: Option<Obstacle>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Obstacle {
    PromisedTo(Id),
    UserLimit,
    Workspace,
    /// Its node is closed, or has lost capacity.
    Node,
}

impl Plan {
    /// Moves the end of `id` towards `wanted`, sending waiting bookings elsewhere if that is no later.
    pub fn extend(&mut self, id: Id, wanted: Seconds) -> Extension {
        let mut moves = Vec::new();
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
                for (moved, old) in trial.drain(..) {
                    self.note_freed(moved, old);
                    moves.push(Move {
                        id: moved,
                        to: self.slot(moved),
                    });
                }
            }
        };
        for (moved, old) in trial.into_iter().rev() {
            self.lift(moved);
            self.place(moved, old);
        }
        Extension {
            moves,
            until,
            obstacle,
        }
    }

    /// Moves the end of `id` towards `wanted` through time that nobody has, and returns that end.
    pub fn stretch(&mut self, id: Id, wanted: Seconds) -> Seconds {
        let demand = self.entries[id.0].demand;
        let Some(slot) = self.slot(id) else {
            return Seconds::MIN;
        };
        let until = wanted.min(self.room_until(&demand, &slot, slot.until));
        if until <= slot.until || !self.node_of(slot.group).node.open {
            return slot.until;
        }
        self.lift(id);
        self.place(id, Slot { until, ..slot });
        self.entries[id.0].demand.length += until - slot.until;
        until
    }

    /// Sends one booking that starts where `id` ends to another node, and returns where it was.
    fn make_way(&mut self, id: Id) -> Result<(Id, Slot), Obstacle> {
        let slot = self
            .slot(id)
            .filter(|slot| self.node_of(slot.group).node.open)
            .ok_or(Obstacle::Node)?;
        if self.within_limit_until(&self.entries[id.0].demand, slot.until) == slot.until {
            return Err(Obstacle::UserLimit);
        }
        if self.workspace_free_until(&self.entries[id.0].demand, slot.until) == slot.until {
            return Err(Obstacle::Workspace);
        }
        let node = self.groups[slot.group.0].node;
        let in_the_way = |&(_, other): &(Id, Slot)| {
            self.groups[other.group.0].node == node
                && (other.from..other.until).contains(&slot.until)
        };
        let mut blockers: Vec<_> = self.waiting().filter(in_the_way).collect();
        blockers.sort_by_key(|(_, other)| (other.group != slot.group, -other.from));
        for &(blocker, old) in &blockers {
            self.lift(blocker);
            let elsewhere = |group: super::GroupId| self.groups[group.0].node != node;
            let new = self.search(
                &self.entries[blocker.0].demand,
                self.now,
                old.from,
                elsewhere,
            );
            self.place(blocker, new.unwrap_or(old));
            if new.is_some() {
                return Ok((blocker, old));
            }
        }
        Err(blockers.first().map_or(Obstacle::Node, |&(blocker, _)| {
            Obstacle::PromisedTo(blocker)
        }))
    }
}

//! Handing capacity that came back early to those who wait.

use std::collections::BTreeMap;

use super::{Entry, GroupId, Id, Move, Plan, Seconds, Slot};

/// What decides where a request finds GPUs. A long queue has few of these.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Shape {
    choice: usize,
    gpus: i64,
    length: Seconds,
}

/// For each shape, a time before which no GPU group has room for one more. This spares most bookings a search of all nodes.
type Bounds = BTreeMap<Shape, Seconds>;

impl Plan {
    /// Moves waiting bookings earlier, one at a time and smallest GPU-time first, until none can move.
    pub fn rebook(&mut self) -> Vec<Move> {
        let mut queue: Vec<Id> = self.waiting().map(|(id, _)| id).collect();
        queue.sort_by_key(|id| {
            let demand = &self.entries[id.0].demand;
            demand.gpus * demand.length
        });
        let mut bounds = Bounds::new();
        let mut moves = Vec::new();
        loop {
            let before = moves.len();
            moves.extend(queue.iter().filter_map(|&id| {
                Some(Move {
                    id,
                    to: Some(self.move_earlier(id, &mut bounds)?),
                })
            }));
            if moves.len() == before {
                return moves;
            }
        }
    }

    /// Sends a booking that is due to one of the `usable` nodes, if it can start there at once.
    pub fn divert(&mut self, id: Id, usable: impl Fn(&str) -> bool) -> Option<Move> {
        let demand = self.entries[id.0].demand;
        let old = self.lift(id)?;
        let is_usable = |group: GroupId| {
            usable(self.names(group).0) && self.groups[group.0].unheld >= demand.gpus
        };
        let new = self
            .search(&demand, self.now, self.now, is_usable)
            .filter(|slot| self.is_vacant(&demand, slot));
        self.place(id, new.unwrap_or(old));
        new.map(|slot| {
            self.note_freed(id, old);
            Move { id, to: Some(slot) }
        })
    }

    fn gpus_free_from(&self, group: GroupId, shape: Shape) -> Seconds {
        let free = &self.groups[group.0].free;
        free.earliest(self.now, Seconds::MAX, shape.length, [shape.gpus])
            .unwrap_or(Seconds::MAX)
    }

    fn move_earlier(&mut self, id: Id, bounds: &mut Bounds) -> Option<Slot> {
        let Entry {
            demand,
            slot,
            settled_at,
            ..
        } = self.entries[id.0];
        let old = slot.filter(|slot| {
            slot.from > self.now.max(demand.not_before) && settled_at < self.epoch
        })?;
        // Its workspace, or room under its owner's limit, can open a place on any node.
        let anywhere = demand
            .user
            .is_some_and(|user| self.users[user].freed_at > settled_at)
            || demand
                .workspace
                .is_some_and(|workspace| self.workspaces[workspace].freed_at > settled_at);
        let shape = Shape {
            choice: demand.choice,
            gpus: demand.gpus,
            length: demand.length,
        };
        let bound = *bounds.entry(shape).or_insert_with(|| {
            let starts = self.choices[shape.choice]
                .iter()
                .map(|&group| self.gpus_free_from(group, shape));
            starts.min().unwrap_or(Seconds::MAX)
        });
        let may_fit_elsewhere = bound < old.from;
        self.lift(id);
        let is_worth_a_look = |group: GroupId| {
            (may_fit_elsewhere || group == old.group)
                && (anywhere || self.groups[group.0].freed_at > settled_at)
        };
        let new = self.search(&demand, self.now, old.from - 1, is_worth_a_look);
        self.place(id, new.unwrap_or(old));
        if may_fit_elsewhere {
            // That room may have been taken by now.
            bounds.remove(&shape);
        }
        if new.is_some() {
            self.note_freed(id, old);
            for (&shape, bound) in bounds {
                *bound = self.gpus_free_from(old.group, shape).min(*bound);
            }
        }
        self.entries[id.0].settled_at = self.epoch;
        new
    }
}

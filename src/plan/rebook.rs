//! Handing capacity that came back early to those who wait.

use super::{Entry, GroupId, Id, Move, Plan, Slot};

impl Plan {
    /// Moves waiting bookings earlier, one at a time and smallest GPU-time first, until none can move.
    pub fn rebook(&mut self) -> Vec<Move> {
        let mut queue: Vec<Id> = self.waiting().map(|(id, _)| id).collect();
        queue.sort_by_key(|id| {
            let demand = &self.entries[id.0].demand;
            demand.gpus * demand.length
        });
        let mut moves = Vec::new();
        loop {
            let before = moves.len();
            moves.extend(queue.iter().filter_map(|&id| {
                Some(Move {
                    id,
                    to: Some(self.move_earlier(id)?),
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

    fn move_earlier(&mut self, id: Id) -> Option<Slot> {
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
        self.lift(id);
        let changed =
            |group: super::GroupId| anywhere || self.groups[group.0].freed_at > settled_at;
        let new = self.search(&demand, self.now, old.from - 1, changed);
        self.place(id, new.unwrap_or(old));
        if new.is_some() {
            self.note_freed(id, old);
        }
        self.entries[id.0].settled_at = self.epoch;
        new
    }
}

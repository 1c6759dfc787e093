//! Putting stored promises back on the timelines, and mending those that lost capacity has broken.

use super::{Id, Move, Plan, Seconds, Slot};

#[derive(Clone, Copy, Debug)]
pub struct Promise {
    pub id: Id,
    pub slot: Slot,
    /// Its time has passed without a start, so it needs another place even if this one fits.
    pub missed: bool,
}

impl Plan {
    /// Places `promises` once the holders are in. Those that no longer fit are mended in promised order.
    ///
    /// Store the moves in the order returned. The stored state then repairs to the same order of
    /// service, wherever the storing stops.
    pub fn repair(&mut self, mut promises: Vec<Promise>) -> Vec<Move> {
        promises.sort_by_key(|promise| (promise.slot.from, promise.id));
        let broken: Vec<usize> = (0..promises.len())
            .filter(|&index| !self.keep(&promises[index]))
            .collect();

        let mut moves = Vec::new();
        let mut first_late = None;
        for index in broken {
            let Promise { id, slot, .. } = promises[index];
            match self.search(&self.entries[id.0].demand, self.now, slot.from, |_| true) {
                Some(elsewhere) => {
                    self.place(id, elsewhere);
                    promises[index].slot = elsewhere;
                    moves.push(Move {
                        id,
                        to: Some(elsewhere),
                    });
                }
                None => first_late = first_late.or(Some(index)),
            }
        }

        // A promise that must be late keeps its turn, so those after it make way where they have to.
        let behind = &promises[first_late.unwrap_or(promises.len())..];
        for promise in behind {
            self.lift(promise.id);
        }
        let mut delays = Vec::new();
        for promise @ &Promise { id, slot, .. } in behind {
            if !self.keep(promise) {
                let to = self.search(
                    &self.entries[id.0].demand,
                    slot.from.max(self.now),
                    Seconds::MAX,
                    |_| true,
                );
                to.inspect(|&slot| self.place(id, slot));
                delays.push(Move { id, to });
            }
        }
        moves.extend(delays.into_iter().rev());
        moves
    }

    fn keep(&mut self, promise: &Promise) -> bool {
        let kept = !promise.missed && self.fits(&self.entries[promise.id.0].demand, &promise.slot);
        if kept {
            self.place(promise.id, promise.slot);
        }
        kept
    }
}

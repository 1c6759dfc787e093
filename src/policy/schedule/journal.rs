//! The statuses that a round has decided on, in the order in which it is safe to store them.

use std::collections::BTreeMap;

use crate::model::{Place, Sandbox, State, Status, Wait, WaitReason};

/// The whole new status of the sandbox with this index.
#[derive(Clone, Debug, PartialEq)]
pub struct Write {
    pub sandbox: usize,
    pub status: Status,
}

pub struct Journal<'a> {
    sandboxes: &'a [&'a Sandbox],
    writes: Vec<Write>,
    /// For each sandbox, where its latest write is in `writes`.
    last_writes: BTreeMap<usize, usize>,
}

impl<'a> Journal<'a> {
    pub fn new(sandboxes: &'a [&'a Sandbox]) -> Self {
        Self {
            sandboxes,
            writes: Vec::new(),
            last_writes: BTreeMap::new(),
        }
    }

    /// As it will be after the writes so far.
    pub fn status(&self, sandbox: usize) -> &Status {
        match self.last_writes.get(&sandbox) {
            Some(&last) => &self.writes[last].status,
            None => self.sandboxes[sandbox].status(),
        }
    }

    pub fn has_changed(&self, sandbox: usize) -> bool {
        self.last_writes.contains_key(&sandbox)
    }

    /// A change that others' bookings may rest on, so it keeps its place in the order.
    pub fn write(&mut self, sandbox: usize, status: Status) {
        match self.writes.last_mut() {
            Some(last) if last.sandbox == sandbox => last.status = status,
            _ => {
                self.last_writes.insert(sandbox, self.writes.len());
                self.writes.push(Write { sandbox, status });
            }
        }
    }

    pub fn edit(&mut self, sandbox: usize, edit: impl FnOnce(&mut Status)) {
        let mut status = self.status(sandbox).clone();
        edit(&mut status);
        self.write(sandbox, status);
    }

    /// Gives a request another place in the queue. Why it waits there is filled in at the end of the round.
    pub fn place(&mut self, sandbox: usize, place: Place) {
        self.edit(sandbox, |status| {
            let mut wait = match &status.state {
                State::Queued { wait, .. } => wait.clone(),
                _ => Wait {
                    reason: WaitReason::Gpus,
                    message: String::new(),
                    expected: None,
                },
            };
            wait.expected = match &place {
                Place::Promised(booking) => wait.expected.min(Some(booking.from)),
                Place::Unplaced { .. } => None,
            };
            status.state = State::Queued { place, wait };
        });
    }

    /// A change of words only, which rides on the sandbox's last write if it has one.
    pub fn amend(&mut self, sandbox: usize, status: Status) {
        match self.last_writes.get(&sandbox) {
            Some(&last) => self.writes[last].status = status,
            None if *self.sandboxes[sandbox].status() != status => self.write(sandbox, status),
            None => {}
        }
    }

    pub fn into_writes(self) -> Vec<Write> {
        self.writes
    }
}

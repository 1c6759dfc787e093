//! Who holds what, when. No client and no clock: time is an argument.
//!
//! Every lease has a known end, so the future is known. A [`Plan`] keeps a timeline of what is free for
//! each node's GPUs, each node's CPUs and memory, and each user's and team's quota. What must stay true:
//!
//! - No booking is placed where it does not fit beside all the others.
//! - A booking moves later only in [`Plan::repair`], when it no longer fits where it was promised,
//!   and in [`Plan::promote`].
//! - Every prefix of the [`Move`]s of a backfill or an extension leaves a plan that fits, or that a repair mends
//!   with nobody later.

mod backfill;
mod book;
mod displace;
mod extend;
mod hours;
mod names;
mod outlook;
mod promote;
mod repair;
mod request;
mod search;
mod size;
mod swap;
#[cfg(test)]
mod tests;
mod timeline;
mod wait;

use std::collections::BTreeMap;

use crate::api::Share;
pub use extend::Obstacle;
pub use hours::Hours;
pub use repair::Promise;
pub use request::{Downtime, Node, Quota, Request};
pub use size::{GuestSize, Resources, RuntimeCost, Want};
use timeline::{Timeline, covers};

pub type Seconds = i64;

/// A request that has been added to a plan. Earlier ones win ties.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id(usize);

/// One node's GPUs of one model. Each node also has a GPU group of none, for requests without GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupId(usize);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Slot {
    pub group: GroupId,
    pub guest: GuestSize,
    pub from: Seconds,
    pub until: Seconds,
}

/// A booking's new place; `None` when it has lost its place and fits nowhere.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Move {
    pub id: Id,
    pub to: Option<Slot>,
}

#[derive(Clone, Debug)]
pub struct Plan {
    now: Seconds,
    nodes: Vec<PlannedNode>,
    node_names: BTreeMap<String, usize>,
    groups: Vec<GpuGroup>,
    /// For each user and team, the share of cards and the sandboxes that they have, as negative amounts. The limit comes with each request.
    accounts: Vec<Timeline<2>>,
    account_names: BTreeMap<(Whose, String, String), usize>,
    hours: Vec<Hours>,
    /// The open GPU groups that suit a pool and a set of resource names, shared between requests.
    choices: Vec<Vec<GroupId>>,
    choice_names: BTreeMap<Choice, usize>,
    workspaces: Vec<WorkspaceState>,
    workspace_names: BTreeMap<String, usize>,
    entries: Vec<Entry>,
}

#[derive(Clone, Debug)]
struct PlannedNode {
    node: Node,
    groups: Vec<GroupId>,
    gpus: i64,
    free: Timeline<2>,
    /// What no holder has, whenever they were due to leave.
    unheld: Resources,
    /// All that have a slot on it.
    entries: Vec<Id>,
}

#[derive(Clone, Debug)]
struct GpuGroup {
    node: usize,
    resource: String,
    capacity: i64,
    free: Timeline<1>,
    unheld: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Whose {
    User,
    Team,
}

/// A [`Quota`] with its name looked up.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Limit {
    account: usize,
    share: Share,
    sandboxes: i64,
}

/// A pool, resource names and nodes.
type Choice = (String, Vec<String>, Option<Vec<String>>);

#[derive(Clone, Debug)]
struct WorkspaceState {
    free: Timeline<1>,
    /// Counted whenever they were due to leave: two guests on one disk would corrupt it.
    holders: i64,
}

#[derive(Clone, Debug)]
struct Entry {
    demand: Demand,
    slot: Option<Slot>,
    holds: bool,
    /// It keeps its place without holding anything yet, and no move may be asked of it.
    is_fixed: bool,
    /// An administrator has put it first.
    is_urgent: bool,
}

/// A request with its names looked up.
#[derive(Clone, Copy, Debug)]
struct Demand {
    choice: usize,
    user: Option<Limit>,
    team: Option<Limit>,
    workspace: Option<usize>,
    gpus: i64,
    /// Those of a holder's `gpus` that its group does not count any more.
    uncounted_gpus: i64,
    share: Share,
    cpus: Want,
    memory: Want,
    not_before: Seconds,
    hours: Option<usize>,
    length: Seconds,
}

impl Demand {
    fn counted_gpus(&self) -> i64 {
        self.gpus - self.uncounted_gpus
    }

    fn limits(&self) -> impl Iterator<Item = Limit> + use<> {
        self.user.into_iter().chain(self.team)
    }

    /// What the account of `limit` must show. A request that was accepted before the limit was lowered beneath
    /// its size can still run alone.
    fn need(&self, limit: Limit) -> [i64; 2] {
        let gpus = match self.gpus {
            0 => i64::MIN,
            _ => (self.share.0 - limit.share.0).min(0),
        };
        [gpus, (1 - limit.sandboxes).min(0)]
    }
}

impl Plan {
    pub fn new(now: Seconds, nodes: impl IntoIterator<Item = Node>) -> Self {
        let mut plan = Self {
            now,
            nodes: Vec::new(),
            node_names: BTreeMap::new(),
            groups: Vec::new(),
            accounts: Vec::new(),
            account_names: BTreeMap::new(),
            hours: Vec::new(),
            choices: Vec::new(),
            choice_names: BTreeMap::new(),
            workspaces: Vec::new(),
            workspace_names: BTreeMap::new(),
            entries: Vec::new(),
        };
        for node in nodes {
            plan.add_node(node);
        }
        plan
    }

    pub fn advance(&mut self, now: Seconds) {
        self.now = now;
    }

    pub fn slot(&self, id: Id) -> Option<Slot> {
        self.entries[id.0].slot
    }

    /// Records that `id` has `slot`, whether or not it fits: a holder is never moved.
    pub fn hold(&mut self, id: Id, slot: Slot) {
        self.place(id, slot);
        self.set_holds(id, true);
    }

    /// Says that `gpus` of those that `id` is about to [hold](Self::hold) have left their group's capacity, as in a quarantine.
    pub fn discount(&mut self, id: Id, gpus: i64) {
        self.entries[id.0].demand.uncounted_gpus = gpus;
    }

    /// Keeps `slot` for `id`, whether or not it fits, and never moves it.
    pub fn reserve(&mut self, id: Id, slot: Slot) {
        self.place(id, slot);
        self.entries[id.0].is_fixed = true;
    }

    /// Keeps `id` in the place that it has, whatever frees up.
    pub fn pin(&mut self, id: Id) {
        self.entries[id.0].is_fixed = true;
    }

    /// Puts `id` before all others whenever capacity comes back.
    pub fn mark_urgent(&mut self, id: Id) {
        self.entries[id.0].is_urgent = true;
    }

    /// The bookings whose time has come, in the order in which they were added.
    pub fn due(&self) -> Vec<Id> {
        let due = self.waiting().filter(|(_, slot)| slot.from <= self.now);
        let mut due: Vec<_> = due.map(|(id, _)| id).collect();
        due.sort_unstable();
        due
    }

    /// Turns a booking that is due into a holder, unless a holder who has overstayed is in its way.
    pub fn start(&mut self, id: Id) -> bool {
        let Entry {
            demand,
            slot: Some(slot),
            holds: false,
            ..
        } = self.entries[id.0]
        else {
            return false;
        };
        let starts = slot.from <= self.now && self.is_vacant(&demand, &slot);
        if starts {
            self.set_holds(id, true);
        }
        starts
    }

    /// Whether no holder is in the way of `slot` at this moment.
    fn is_vacant(&self, demand: &Demand, slot: &Slot) -> bool {
        self.groups[slot.group.0].unheld >= demand.gpus
            && demand
                .workspace
                .is_none_or(|workspace| self.workspaces[workspace].holders == 0)
            && covers(
                self.node_of(slot.group).unheld.amounts(),
                self.cost(demand, slot).amounts(),
            )
    }

    /// Gives back all that `id` holds or has booked.
    pub fn release(&mut self, id: Id) {
        self.set_holds(id, false);
        self.lift(id);
    }

    fn set_holds(&mut self, id: Id, holds: bool) {
        let Entry {
            demand,
            slot: Some(slot),
            holds: held,
            ..
        } = self.entries[id.0]
        else {
            return;
        };
        let change = i64::from(held) - i64::from(holds);
        let cost = self.cost(&demand, &slot);
        let group = &mut self.groups[slot.group.0];
        group.unheld += change * demand.counted_gpus();
        let node = &mut self.nodes[group.node];
        node.unheld = node.unheld.plus(cost.times(change));
        demand
            .workspace
            .into_iter()
            .for_each(|workspace| self.workspaces[workspace].holders -= change);
        self.entries[id.0].holds = holds;
    }

    fn place(&mut self, id: Id, slot: Slot) {
        self.account(id, slot, -1);
        self.entries[id.0].slot = Some(slot);
        self.nodes[self.groups[slot.group.0].node].entries.push(id);
    }

    /// Takes a booking off the timelines.
    fn lift(&mut self, id: Id) -> Option<Slot> {
        let slot = self.entries[id.0].slot.take()?;
        self.account(id, slot, 1);
        let node = &mut self.nodes[self.groups[slot.group.0].node];
        node.entries.retain(|&other| other != id);
        Some(slot)
    }

    fn shift(&mut self, id: Id, to: Slot) -> Move {
        self.lift(id);
        self.place(id, to);
        Move { id, to: Some(to) }
    }

    /// Looks at the plan as it would be if `id` had no slot.
    fn without<T>(&mut self, id: Id, look: impl FnOnce(&Self) -> T) -> T {
        let slot = self.entries[id.0].slot;
        slot.inspect(|&slot| self.account(id, slot, 1));
        let seen = look(self);
        slot.inspect(|&slot| self.account(id, slot, -1));
        seen
    }

    fn account(&mut self, id: Id, slot: Slot, sign: i64) {
        let demand = self.entries[id.0].demand;
        let cost = self.cost(&demand, &slot);
        let group = &mut self.groups[slot.group.0];
        group
            .free
            .add(slot.from, slot.until, [sign * demand.counted_gpus()]);
        self.nodes[group.node]
            .free
            .add(slot.from, slot.until, cost.times(sign).amounts());
        for limit in demand.limits() {
            self.accounts[limit.account].add(slot.from, slot.until, [sign * demand.share.0, sign]);
        }
        if let Some(workspace) = demand.workspace {
            self.workspaces[workspace]
                .free
                .add(slot.from, slot.until, [sign]);
        }
    }

    fn cost(&self, demand: &Demand, slot: &Slot) -> Resources {
        self.node_of(slot.group)
            .node
            .overhead
            .cost(slot.guest, demand.gpus)
    }

    fn node_of(&self, group: GroupId) -> &PlannedNode {
        &self.nodes[self.groups[group.0].node]
    }

    /// The bookings that have a place, have not started and may be moved.
    fn waiting(&self) -> impl Iterator<Item = (Id, Slot)> {
        self.nodes.iter().flat_map(|node| self.waiting_on(node))
    }

    fn waiting_on(&self, node: &PlannedNode) -> impl Iterator<Item = (Id, Slot)> {
        node.entries.iter().filter_map(|&id| {
            let entry = &self.entries[id.0];
            Some((id, entry.slot.filter(|_| !entry.holds && !entry.is_fixed)?))
        })
    }
}

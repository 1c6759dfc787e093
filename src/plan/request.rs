//! What a plan is made from: nodes, and requests for them.

use super::{Hours, Resources, RuntimeCost, Seconds, Want};
use crate::api::Share;

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub name: String,
    pub pool: String,
    /// Whether it takes new bookings.
    pub open: bool,
    pub allocatable: Resources,
    /// What is taken by others, with no known end.
    pub foreign: Resources,
    /// By resource name: the GPUs that glovebox may hand out.
    pub gpus: Vec<(String, i64)>,
    pub overhead: RuntimeCost,
    pub downtimes: Vec<Downtime>,
}

/// A stretch in which a node takes no booking.
#[derive(Clone, Copy, Debug)]
pub struct Downtime {
    pub from: Seconds,
    pub until: Seconds,
    /// Whether the promises that were made before it must give way.
    pub is_forced: bool,
}

impl Downtime {
    pub(super) fn overlaps(&self, from: Seconds, until: Seconds) -> bool {
        self.from < until && from < self.until
    }
}

#[derive(Clone, Debug)]
pub struct Request {
    pub pool: String,
    pub user: Option<Quota>,
    pub team: Option<Quota>,
    pub gpus: i64,
    /// What they count for against its quotas.
    pub share: Share,
    /// The resource names that would do.
    pub resources: Vec<String>,
    /// The nodes that would do. `None`: any.
    pub nodes: Option<Vec<String>>,
    /// Something that one booking at a time can have.
    pub workspace: Option<String>,
    pub cpus: Want,
    pub memory: Want,
    pub not_before: Seconds,
    /// When it may start. `None`: at any hour.
    pub hours: Option<Hours>,
    pub length: Seconds,
}

/// The most that the requests under one name may hold in a pool at any one time.
#[derive(Clone, Debug)]
pub struct Quota {
    pub name: String,
    pub gpus: i64,
    pub sandboxes: i64,
}

impl Quota {
    pub const UNLIMITED: i64 = u32::MAX as i64;
}

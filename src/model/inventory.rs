//! What a runtime finds of nodes and disks.

use crate::api::{Overhead, Placement, PoolNode};

/// Kata's plugin gives every model this one resource name, unless it is told not to.
pub const ANY_MODEL: &str = "nvidia.com/pgpu";

#[derive(Clone, Debug, Default)]
pub struct Inventory {
    pub nodes: Vec<PoolNode>,
    pub overhead: Overhead,
    pub persistent_root: bool,
    pub own_importer: bool,
    pub placement: Placement,
    pub workspaces: bool,
    /// What an administrator should know about devices or nodes that were left out.
    pub notes: Vec<String>,
}

/// A workspace's disk.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Volume {
    /// The nodes that can reach it. Empty: all.
    pub nodes: Vec<String>,
    /// Why it is smaller than was asked.
    pub shortfall: Option<String>,
}

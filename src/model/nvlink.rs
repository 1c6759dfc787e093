//! Whether a lease's GPUs can talk over NVLink.
//!
//! SXM GPUs sit on a board. Boards of eight join them through NVSwitches, and there CUDA waits for ever for
//! switches that the guest does not have, unless NVLink is turned off. Boards of four, and those of the SXM2
//! generation with eight, wire the GPUs to each other.

use crate::api::{Booking, PoolNode};

/// `name` is a model's or a resource's.
pub fn is_on_a_board(name: &str) -> bool {
    ["SXM", "B200", "B300"]
        .iter()
        .any(|word| name.to_uppercase().contains(word))
}

pub fn is_wired_directly(name: &str, gpus_on_the_node: u32) -> bool {
    let name = name.to_uppercase();
    name.contains("SXM") && (gpus_on_the_node == 4 || name.contains("SXM2"))
}

/// Whether the node's GPUs wait for switches while NVLink is on.
pub fn needs_switches(node: &PoolNode) -> bool {
    let is_switched =
        |name: &str| is_on_a_board(name) && !is_wired_directly(name, node.total_gpus());
    node.switches.is_some() || node.gpus.iter().any(|gpus| is_switched(&gpus.model))
}

/// Whether that many of the node's GPUs work in NVIDIA's Kata guest, which turns NVLink off only for a single GPU.
pub fn works_unaided(node: &PoolNode, gpus: u32) -> bool {
    let has_the_board = gpus == node.total_gpus() && node.switches.is_some();
    gpus <= 1 || has_the_board || !needs_switches(node)
}

/// Whether the guest must turn it off.
pub fn is_off(booking: &Booking) -> bool {
    booking.gpus > 0
        && booking.slice.is_none()
        && booking.switches.is_none()
        && !booking.direct_nvlink
        && (is_on_a_board(&booking.model) || is_on_a_board(&booking.resource))
}

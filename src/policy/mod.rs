//! The rules, as functions from the model and a time to decisions. Nothing here has a client or a clock.

pub mod activity;
pub mod arrival;
mod cards;
pub mod catalog;
pub mod forecast;
pub mod gpu_choice;
pub mod idle;
pub mod kept_root;
pub mod kernel;
pub mod ledger;
pub mod life;
pub mod network;
pub mod node;
pub mod node_health;
mod placement;
pub mod pool;
pub mod prefetch;
pub mod rehearsal;
pub mod schedule;
pub mod set_up;
pub mod standing;
pub mod storage;
mod support;
pub mod template;
pub mod terms;
#[cfg(test)]
pub mod tests;
pub mod usage;
mod vgpu;
pub mod weekly;
pub mod workspace;

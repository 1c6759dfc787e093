//! The rules of a lease, as functions from API objects and a time to decisions. Nothing here has a client.

pub mod forecast;
pub mod gpu_choice;
mod ledger;
pub mod life;
pub mod node_health;
pub mod pool;
pub mod schedule;
pub mod terms;
#[cfg(test)]
pub mod tests;
mod wording;
pub mod workspace;

pub use ledger::occupancy;
pub use wording::describe_gpus;

//! The Kubernetes toolbox. Nothing here knows which runtime it serves.

pub mod amounts;
pub mod cache;
pub mod children;
pub mod deadline;
pub mod failure;
pub mod foreign;
pub mod leader_lock;
pub mod listing;
pub mod login;
pub mod merge_patch;
pub mod migration;
pub mod namespace_limits;
pub mod node_state;
pub mod pod_state;
pub mod watch;
pub mod writer;

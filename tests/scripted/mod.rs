//! The controller and the reaper against an API server in memory, which fails as each test scripts it.
//!
//! Tokio's clock is paused, so deadlines and pauses take no time. The wall clock is not, so a lease that is to expire
//! has its stored end moved. These tests are compiled into the library, whose private parts they start.

mod api_server;
mod bench;
mod failures;
mod kubevirt;
mod network;
mod reaping;
mod restores;
mod scene;
mod store;
mod usage;

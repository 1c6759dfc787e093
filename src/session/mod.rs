//! Being in a sandbox: SSH, the serial console, and the work that is done over them.

pub mod builds;
pub mod check;
pub mod guest_session;
pub mod identities;
pub mod job;
pub mod kernel;
pub mod modules;
pub mod save;
pub mod ssh;
pub mod ssh_config;
mod ssh_settings;
pub mod symbols;
pub mod transfer;

//! Being in a sandbox: SSH, the serial console, and warnings while either is open.

pub mod console;
pub mod identities;
pub mod ssh;
pub mod ssh_config;

//! What glovebox reasons about: leases, nodes, refusals and what each runtime can do, as data.

pub mod finding;
mod grant;
mod guest_state;
pub mod images;
mod inventory;
pub mod notice;
pub mod nvlink;
mod refusal;
pub mod ssh_key;
pub mod system;
pub mod user_data;

pub use grant::*;
pub use guest_state::*;
pub use inventory::*;
pub use refusal::*;

//! What glovebox reasons about: leases, nodes, refusals and what each runtime can do, as data.
//!
//! The rules deal in these values. `stored` turns a Sandbox's status into them and back, and `wording` has
//! their sentences.

mod activity;
mod capabilities;
mod crash;
pub mod finding;
mod grant;
mod guest_state;
pub mod images;
mod inventory;
mod node_state;
mod notice;
pub mod nvlink;
mod refusal;
mod sandbox;
pub mod ssh_key;
mod status;
mod stored;
pub mod system;
#[cfg(test)]
mod tests;
mod unsupported;
mod usage;
pub mod user_data;
pub mod wording;

pub use activity::*;
pub use capabilities::*;
pub use crash::*;
pub use grant::*;
pub use guest_state::*;
pub use inventory::*;
pub use node_state::*;
pub use notice::*;
pub use refusal::*;
pub use sandbox::*;
pub use status::*;
pub use unsupported::*;
pub use usage::*;

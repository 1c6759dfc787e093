//! Proving that sandboxes work, with a real lease from start to end.

mod diagnosis;
mod inside;
mod journal;
pub mod report;
mod trial;

pub use journal::{Journal, Step};
pub use trial::Trial;

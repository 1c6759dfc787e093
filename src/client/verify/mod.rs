//! Proving that sandboxes work, with a real lease from start to end.

mod diagnosis;
mod inside;
pub mod report;
mod step_log;
mod trial;

pub use step_log::{Step, StepLog};
pub use trial::Trial;

//! What a GPU is called, which nodes pass theirs through, and which of this machine's are ready to.

pub mod bind;
pub mod model;
pub mod nvlink;
pub mod operator;
pub mod sysfs;

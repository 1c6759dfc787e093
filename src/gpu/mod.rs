//! What a GPU is called, which nodes pass theirs through, and which of this machine's are ready to.

pub mod bind;
pub mod conversion;
#[cfg(test)]
mod conversion_tests;
pub mod dra;
pub mod holders;
pub mod model;
pub mod node_view;
pub mod operator;
pub mod sysfs;
pub mod vgpu;

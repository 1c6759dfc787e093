//! The rules of a node's life, as functions from what is seen to what to do next. Only `snapshot` has a client.

pub mod convert;
pub mod health;
pub mod holders;
pub mod recycle;
pub mod snapshot;
#[cfg(test)]
mod tests;

//! glovebox leases an engineer a virtual machine with whole GPUs and its own kernel, and takes it back on time.
//!
//! The command line and the custom resources are the public API. This library is only the program's body.

mod agent;
mod api;
mod cli;
mod client;
mod controller;
mod doctor;
mod error;
mod gpu;
mod guest;
mod host;
mod image;
mod k8s;
mod local;
mod model;
#[cfg(test)]
mod parser_tests;
mod plan;
mod policy;
mod runtime;
mod session;
#[cfg(test)]
#[path = "../tests/support/shared.rs"]
mod shared;
mod simulation;
mod sync;
mod text;
mod web;

pub use cli::main;

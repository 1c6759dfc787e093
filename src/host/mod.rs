//! The machine that this program runs on: directories, files, processes and downloads.

pub mod dirs;
pub mod download;
pub mod files;
pub mod process;
pub mod progress;
pub mod web;

//! The machine that this program runs on: directories, files, processes, downloads and the terminal.

pub mod desktop;
pub mod dirs;
pub mod download;
pub mod files;
pub mod process;
pub mod terminal;
pub mod web;

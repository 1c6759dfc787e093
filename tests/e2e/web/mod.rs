//! The web page. Who may do what through it is in `access`.

mod in_a_browser;
mod preview;
pub mod scenes;
mod server;

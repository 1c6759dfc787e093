//! What a user can do, as typed calls. Each acts with the user's own rights, returns a value or a [`Failure`],
//! and tells an [`Observer`] what happens meanwhile. Wording those is left to the face that has called.

pub mod again;
pub mod change;
mod connection;
pub mod crashes;
pub mod create;
pub mod delete;
mod denial;
mod edit;
pub mod end;
mod endpoint;
pub mod enter;
mod event;
mod evidence;
pub mod examine;
pub mod extend;
mod failure;
mod find;
pub mod follow;
pub mod images;
pub mod keep;
pub mod kept_root;
pub mod logs;
pub mod maintenance;
pub mod names;
pub mod nodes;
pub mod promote;
mod recent;
pub mod rehearse;
pub mod request;
pub mod restart;
pub mod run;
pub mod save;
pub mod share;
pub mod spreadsheet;
pub mod start;
pub mod usage;
pub mod verify;
pub mod view;
pub mod workspaces;

pub use connection::*;
pub use denial::Denial;
pub use endpoint::*;
pub use event::*;
pub use failure::*;

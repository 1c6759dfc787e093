//! End-to-end tests, through the binary. They are one program so that they can share planes and guests.

mod access;
mod any_cluster;
mod bench;
mod chaos;
mod chart;
mod cluster_guest;
mod cluster_lab;
mod cluster_leases;
mod cluster_nodes;
mod cluster_operations;
mod cluster_queue;
mod command_line;
mod first_day;
mod kata;
mod kernel_lab;
mod local_guests;
mod local_lab;
mod local_plane;
mod own_setup;
mod recovery;
mod rig;
mod simulate;
mod stored;
mod vfio;

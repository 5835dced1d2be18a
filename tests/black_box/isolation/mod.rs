//! A slow or failed disk, client or log does not stop the others.

pub mod background;
mod congestion;
mod connections;
mod descriptors;
mod hung_disks;
mod hung_mounts;
mod listings_and_searches;
mod network_threads;
mod panics;
mod slow_io;
mod slow_open;
mod state;
mod threads;

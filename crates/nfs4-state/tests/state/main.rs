//! The state manager through its public API, under a virtual clock.

mod concurrency;
mod exchange_id;
mod fixture;
mod io;
mod leases;
mod opens;
mod owners;
mod sessions;
mod setclientid;

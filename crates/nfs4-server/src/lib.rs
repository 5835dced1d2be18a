//! Internal to nfs4d: the server, which joins the codec, the state manager and the exports.
//!
//! A record arrives in `transport`, `compound` runs its operations in order, and each operation
//! in `ops` asks the state, then the export, and appends its result to the reply.

mod attributes;
#[allow(dead_code)]
mod callbacks;
mod compound;
mod config;
mod host;
mod instruments;
mod limits;
mod log_limit;
mod ops;
mod random;
mod server;
mod service;
#[allow(dead_code)]
mod store;
mod transport;
mod workers;

pub use config::Config;
pub use instruments::{Instruments, StateGate};
pub use server::{Server, StartError};
pub use store::StoreError;
pub use transport::listen;

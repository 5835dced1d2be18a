//! Internal to nfs4d: the server, which joins the codec, the state manager and the exports.
//!
//! A record arrives in `transport`, `compound` runs its operations in order, and each operation
//! in `ops` asks the state, then the export, and appends its result to the reply.

pub mod admin;
mod attributes;
mod callbacks;
mod compound;
mod config;
mod copies;
mod duties;
mod escape;
mod exporting;
mod host;
mod inode_filter;
mod instruments;
mod limits;
mod log_limit;
mod memory;
mod metrics;
mod name_service;
mod ops;
mod pins;
mod process;
mod random;
mod removed_in_grace;
mod security;
mod server;
mod service;
pub mod store;
mod transport;
mod workers;

pub use config::Config;
pub use escape::{Escaped, WithoutControls};
pub use instruments::{Entering, Instruments, IoGate, IoOperation, StateGate};
pub use limits::{LimitError, ServerLimits};
pub use log_limit::LogLimit;
pub use process::prepare_process;
pub use security::{SecurityError, TlsFiles, check_authorities, check_certificate};
pub use server::{Server, StartError, StopError};
pub use transport::listen;
pub use workers::{Job, JobQueue};

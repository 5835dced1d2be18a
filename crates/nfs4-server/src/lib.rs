//! Internal to nfs4d: the server, which joins the codec, the state manager and the exports.
//!
//! A record arrives in `rpc`, and `nfs4/compound` runs its operations in order. Each operation in
//! `nfs4/ops` asks the state manager, then the export, and appends its result to the reply. A
//! module imports only those that are declared above it.

// Threads, the clock, memory and the log.
mod runtime;

// The settings of `--limit`.
mod limits;

// Hooks for tests and benchmarks.
#[cfg(feature = "instruments")]
mod instruments;

// Host names, users and groups.
mod name_service;

// Counts and latencies of operations.
mod metrics;

// The audit log: its lines, its queue and its file.
mod audit;

// The state directory.
pub mod store;

// ONC RPC over TCP: connections, the duplicate request cache, RPCSEC_GSS and TLS.
mod rpc;

// Calls to clients.
mod callbacks;

// The server's side of the state manager: the descriptors, pins and local locks that state needs.
mod state;

// Limits on bytes and operations a second.
mod rate_limits;

// The parts of one request: its sender, filehandles, slot and reply.
mod request;

// The NFSv4 program: COMPOUND, the operations, attributes, copies and effects.
mod nfs4;

// Listings, health, metrics and reloads for an administrator.
pub mod admin;

// What to serve, and how.
mod config;

// Starting and stopping.
mod server;

pub use audit::{AuditError, AuditSettings};
pub use config::Config;
#[cfg(feature = "instruments")]
pub use instruments::{Entering, Instruments, IoGate, IoOperation, StateGate};
pub use limits::{LimitError, ServerLimits};
pub use nfs4::PROBE_TAG;
pub use nfs4_export::PermissionGroups;
pub use rpc::listen;
pub use rpc::security::{SecurityError, TlsFiles, check_authorities, check_certificate};
pub use runtime::escape::{Escaped, WithoutControls};
pub use runtime::log_limit::LogLimit;
pub use runtime::process::prepare_process;
#[cfg(feature = "instruments")]
pub use runtime::workers::{Job, JobQueue};
pub use server::{Finding, Findings, Server, StartError, StopError};

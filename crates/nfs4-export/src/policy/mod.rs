//! exports(5): which clients may use a directory, and with which options.
//!
//! These are plain values. `parser.rs` does no I/O; `read.rs` and `name_service.rs` do. Start at
//! `spec.rs`.

mod clients;
mod host_name;
mod name_queries;
mod name_service;
mod options;
mod parser;
mod peer;
mod rate_limits;
mod read;
mod referral;
mod security;
mod spec;
mod words;

pub use clients::{ClientError, Clients};
pub use host_name::{HostError, HostName, KnownHosts};
pub use name_queries::NameQueries;
pub use name_service::{NoAnswer, noting_outage};
pub use options::{OptionError, Options, ParsedOptions, Squash};
pub use parser::{Diagnostic, ExportsFile};
pub use peer::{Peer, PeerNames};
pub use rate_limits::{Rate, RateError, RateLimits, RateScope, Unit};
pub use referral::{AbsentFs, FsPresence, Referral, ReferralError, ReferralTarget};
pub use security::{Flavor, FlavorOptions, Transport, Transports};
pub use spec::{ExportSpec, Refusal, Rule};

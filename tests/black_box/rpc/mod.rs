//! Records, call headers, resent requests and stalled connections.

mod cut_connections;
mod duplicate_requests;
pub mod stalled_peers;

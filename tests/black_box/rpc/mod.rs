//! Records, call headers, resent requests and stalled connections.

mod backlog;
mod calls;
mod cut_connections;
mod duplicate_requests;
mod stalled_peers;

//! ONC RPC over TCP (RFC 5531), with RPCSEC_GSS and TLS. It knows no NFS operation.
//!
//! A record goes from `connection` through `dispatch` to the [`Program`]. [`RpcServer`] owns what
//! connections share. The connection table has one lock, which no request takes; the duplicate
//! request cache, the accounts and the GSS contexts are sharded. Start at `program.rs`.

mod accounts;
mod connection;
mod connection_table;
mod dispatch;
mod duplicates;
mod fair_shares;
mod gss;
mod inbox;
mod listener;
mod outbound;
mod pending_calls;
mod program;
mod reply;
pub(crate) mod security;
#[cfg(test)]
pub(crate) mod tests;

use std::sync::Arc;
use std::time::{Duration, Instant};

use nfs4_export::Threads;
use nfs4_export::policy::ExportSpec;

use crate::limits::ServerLimits;
use crate::runtime::workers::{BlockingCalls, Workers};
use accounts::AddressAccounts;
use connection_table::ConnectionTable;
use duplicates::DuplicateCache;
use security::{Security, SecurityError};

pub(crate) use connection::{Connection, RequestLoad, SlotNeed};
pub(crate) use gss::Authenticated;
pub(crate) use listener::accept_connections;
pub use listener::listen;
pub(crate) use outbound::Outbound;
pub(crate) use pending_calls::{OpenCount, PendingCalls, PendingReply};
pub(crate) use program::{Call, Program, Protection};
pub(crate) use reply::{Reply, record_of};

pub(crate) struct RpcServer {
    workers: Arc<Workers>,
    /// Apart from the calls to the KDC, so that a KDC that is down blocks no new context.
    keytab_calls: BlockingCalls,
    duplicates: DuplicateCache,
    connections: ConnectionTable,
    accounts: Arc<AddressAccounts>,
    security: Security,
    limits: ServerLimits,
    /// Scales the timeouts of idle and blocked connections.
    lease: Duration,
}

impl RpcServer {
    pub(crate) fn new(
        workers: Arc<Workers>,
        threads: &Threads,
        security: Security,
        limits: ServerLimits,
        lease: Duration,
    ) -> Self {
        Self {
            workers,
            keytab_calls: BlockingCalls::new(threads, c"kerberos"),
            duplicates: DuplicateCache::new(),
            connections: ConnectionTable::default(),
            accounts: Arc::default(),
            security,
            limits,
            lease,
        }
    }

    /// Checks that what `exports` ask for can be had, before they come into force.
    pub(crate) fn reload_security(&self, exports: &[ExportSpec]) -> Result<(), SecurityError> {
        self.security.prepare_for(exports)
    }

    pub(crate) fn tls_warning(&self) -> Option<String> {
        self.security.tls_config()?.load().revocations.warning()
    }

    /// Closes the connections whose certificates are now revoked.
    pub(crate) fn reload_tls(&self) -> Result<(), SecurityError> {
        self.security.load_tls()?;
        for connection in self.connections.all() {
            connection.close_if_revoked();
        }
        Ok(())
    }

    pub(crate) fn connection_count(&self) -> usize {
        self.connections.count()
    }

    /// Has each connection answer the requests that it has started, and waits until all have closed.
    pub(crate) fn drain(&self, deadline: Instant) {
        self.connections.drain(deadline);
    }

    /// Forgets old replies and GSS contexts. Called once a second.
    pub(crate) fn tick(&self) {
        self.duplicates.expire(Instant::now());
        self.security.contexts().expire();
        if let Some(tls) = self.security.tls_config() {
            tls.load().revocations.log_expiry();
        }
    }
}

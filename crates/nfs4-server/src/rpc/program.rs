//! The interface through which the RPC layer calls the program that it serves.

use std::hash::Hash;
use std::net::SocketAddr;
use std::sync::Arc;

use nfs4_export::policy::{Flavor, Peer, Transport};
use nfs4_wire::Reader;
use nfs4_wire::rpc::{CallHeader, Rejection};

use super::{Authenticated, Connection, Reply, RequestLoad};
use crate::runtime::workers::TaskControl;

pub(crate) trait Program: Send + Sync + 'static {
    const NUMBER: u32;

    /// The first part of a call's arguments, which the network thread decodes.
    type Header: Send + Sync;

    /// Checks the version and the procedure. Returns `None` for the NULL procedure.
    fn decode(
        peer: SocketAddr,
        call: &CallHeader,
        arguments: &mut Reader,
    ) -> Result<Option<Self::Header>, Rejection>;

    /// How much work a call is. A connection that has started much lets others run.
    fn operation_count(header: &Self::Header) -> u32;

    /// Whether a resent call must get the first call's reply from the duplicate request cache.
    fn must_run_once(header: &Self::Header, arguments: &Reader) -> bool;

    /// The fields of `header` that tell one call from another.
    fn identity(header: &Self::Header) -> impl Hash;

    /// Whether the duplicate request cache may keep a reply. `results` follows the RPC header.
    fn may_cache(results: Reader) -> bool;

    /// Returns `None` if the call cannot be answered. Its connection is then closed.
    fn run<'a>(
        &'a self,
        call: Call<'a>,
        header: &'a Self::Header,
        arguments: &'a mut Reader,
    ) -> impl Future<Output = Option<Reply>> + Send;

    /// Whether any call from this address could succeed. Other addresses get no GSS context.
    fn may_admit(&self, peer: SocketAddr) -> impl Future<Output = bool> + Send;

    fn connection_closed(&self, id: u64);
}

/// What the RPC layer knows of one call.
pub(crate) struct Call<'a> {
    pub(crate) header: &'a CallHeader,
    pub(crate) peer: Peer,
    pub(crate) gss: Option<&'a Authenticated>,
    pub(crate) connection: &'a Arc<Connection>,
    pub(crate) load: &'a RequestLoad,
    pub(crate) task: TaskControl<'a>,
    /// Whether the reply goes to the duplicate request cache.
    pub(crate) is_cached: bool,
}

/// What is proved about a sender, beyond the ids that it claims.
#[derive(Hash)]
pub(crate) struct Protection<'a> {
    flavor: Flavor,
    transport: Transport,
    principal: Option<&'a str>,
}

impl<'a> Protection<'a> {
    pub(crate) fn new(peer: &Peer, gss: Option<&'a Authenticated>) -> Self {
        Self {
            flavor: peer.flavor,
            transport: peer.transport,
            principal: gss.map(|gss| gss.context.principal.as_str()),
        }
    }
}

use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use bytes::Bytes;
use nfs4_wire::rpc::{CallHeader, Credential, OpaqueAuth};
use nfs4_wire::{
    CompoundArgs, CompoundResult, Encode, NFS_PROGRAM, NFS_VERSION, PROC_COMPOUND, PROC_NULL,
};

use crate::dial::dial;
use crate::outbox::Outbox;
use crate::transport::Transport;
use crate::{Callbacks, ConnectOptions, Error, PendingReply, Result};

/// One TCP connection, with any number of calls in flight. It closes with its last clone.
///
/// The `send` methods queue their bytes at once and in order, whether or not the reply is awaited.
#[derive(Debug, Clone)]
pub struct Connection(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    transport: Arc<Transport>,
    callbacks: Callbacks,
    next_xid: AtomicU32,
    local: SocketAddr,
    server: SocketAddr,
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.transport.stop();
    }
}

impl Connection {
    pub async fn connect(server: SocketAddr) -> Result<Self> {
        Self::connect_with(server, ConnectOptions::default()).await
    }

    pub async fn connect_with(server: SocketAddr, options: ConnectOptions) -> Result<Self> {
        Self::connect_sharing(server, options, Callbacks::default()).await
    }

    /// Connects, and hands calls on the back channel to `callbacks`.
    pub async fn connect_sharing(
        server: SocketAddr,
        options: ConnectOptions,
        callbacks: Callbacks,
    ) -> Result<Self> {
        let failed = |cause| Error::Connect { server, cause };
        let stream = dial(server, options).await.map_err(failed)?;
        stream.set_nodelay(true).map_err(failed)?;
        let local = stream.local_addr().map_err(failed)?;
        let (transport, driver) =
            Transport::new(stream, callbacks.clone(), options.silence_timeout);
        tokio::spawn(driver);
        // A server's duplicate-request cache may outlive an earlier connection from this port.
        let next_xid = AtomicU32::new(RandomState::new().hash_one(local) as u32);
        Ok(Self(Arc::new(Shared {
            transport,
            callbacks,
            next_xid,
            local,
            server,
        })))
    }

    pub fn local_address(&self) -> SocketAddr {
        self.0.local
    }

    pub fn server_address(&self) -> SocketAddr {
        self.0.server
    }

    pub fn callbacks(&self) -> &Callbacks {
        &self.0.callbacks
    }

    pub fn next_xid(&self) -> u32 {
        self.0.next_xid.fetch_add(1, Relaxed)
    }

    /// Calls the NULL procedure.
    pub async fn null(&self) -> Result<()> {
        let header = nfs_call(self.next_xid(), PROC_NULL, &Credential::None);
        self.send_call(&header, &()).body().await.map(drop)
    }

    /// Sends a COMPOUND as it is. A status other than OK is not an error here.
    pub async fn compound(
        &self,
        credential: &Credential,
        args: &CompoundArgs,
    ) -> Result<CompoundResult> {
        self.send_compound(self.next_xid(), credential, args)
            .compound()
            .await
    }

    /// Sends a COMPOUND under a chosen xid, as a resend does.
    pub fn send_compound(
        &self,
        xid: u32,
        credential: &Credential,
        args: &impl Encode,
    ) -> PendingReply {
        self.send_call(&nfs_call(xid, PROC_COMPOUND, credential), args)
    }

    /// Sends a call to any program and procedure.
    pub fn send_call(&self, header: &CallHeader, args: &impl Encode) -> PendingReply {
        let reply = self.expect_reply(header.xid);
        self.outbox().push_message(header, args);
        reply
    }

    /// Sends any bytes as one record.
    pub fn send_record(&self, message: impl Into<Bytes>) {
        self.outbox()
            .push_record(|writer| writer.append(&message.into()));
    }

    /// Sends bytes with no record mark.
    pub fn send_raw(&self, bytes: impl Into<Bytes>) {
        self.outbox().push_raw(&bytes.into());
    }

    /// Claims the reply to a call that is about to be sent as bytes. Unclaimed replies are dropped.
    pub fn expect_reply(&self, xid: u32) -> PendingReply {
        self.0.transport.expect_reply(xid)
    }

    /// Waits until the socket has accepted all that is queued.
    pub async fn written(&self) {
        self.outbox().wait_until_written().await;
    }

    /// Closes the connection for every clone. Calls in flight fail.
    pub async fn close(&self) {
        self.0.transport.stop();
        self.closed().await;
    }

    /// Waits until either side has closed the connection.
    pub async fn closed(&self) {
        self.0.transport.ended().await;
    }

    fn outbox(&self) -> &Outbox {
        &self.0.transport.outbox
    }
}

fn nfs_call(xid: u32, procedure: u32, credential: &Credential) -> CallHeader {
    CallHeader {
        xid,
        program: NFS_PROGRAM,
        version: NFS_VERSION,
        procedure,
        credential: credential.clone(),
        verifier: OpaqueAuth::NONE,
    }
}

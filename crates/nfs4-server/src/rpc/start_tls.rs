//! A connection's change to TLS, and its bytes from then on.

use std::io;

use bytes::{Bytes, BytesMut};
use nfs4_export::policy::Transport;
use nfs4_wire::rpc::{AuthFlavor, AuthStatus, CallHeader, OpaqueAuth, Rejection, ReplyHeader};
use nfs4_wire::{NFS_PROGRAM, PROC_NULL, record};
use tokio::net::tcp::OwnedReadHalf;

use super::Connection;
use super::connection::CloseReason;
use super::inbox::Inbox;
use super::reply::Segment;
use super::tls::Tls;

const READ_BYTES: usize = 128 << 10;

impl Connection {
    pub(crate) fn transport(&self) -> Transport {
        self.tls.get().map_or(Transport::Plain, Tls::transport)
    }

    /// Answers a call with the flavour AUTH_TLS (RFC 9289 section 4.1).
    pub(super) fn answer_probe(
        &self,
        call: &CallHeader,
        credential: &OpaqueAuth,
    ) -> Result<(), CloseReason> {
        let is_probe = (call.program, call.procedure) == (NFS_PROGRAM, PROC_NULL)
            && credential.body.is_empty()
            && call.verifier == OpaqueAuth::NONE;
        let config = self
            .service
            .security
            .tls
            .load_full()
            .filter(|_| is_probe && self.tls.get().is_none());
        let mut reply = record::begin();
        let Some(config) = config else {
            reply.put(&ReplyHeader::rejected(
                call.xid,
                Rejection::Auth(AuthStatus::BADCRED),
            ));
            self.send(record::finish(reply));
            return Ok(());
        };
        // Its reply would pass for one that was asked for under TLS.
        if self.load.requests() != 0 {
            return Err(CloseReason::AroundProbe);
        }
        let (tls, body) = (Tls::new(config)?, Bytes::from_static(b"STARTTLS"));
        let verifier = OpaqueAuth {
            flavor: AuthFlavor::NONE,
            body,
        };
        reply.put(&ReplyHeader {
            verifier,
            ..ReplyHeader::success(call.xid)
        });
        self.send(record::finish(reply));
        self.tls.get_or_init(|| tls);
        Ok(())
    }

    /// Like [`Inbox::fill`], with or without TLS.
    pub(super) async fn fill(
        &self,
        inbox: &mut Inbox,
        socket: &mut OwnedReadHalf,
    ) -> Result<usize, CloseReason> {
        let Some(tls) = self.tls.get() else {
            return Ok(inbox.fill(socket).await?);
        };
        loop {
            socket.readable().await?;
            let _permit = match tls.is_established() {
                true => None,
                false => Some(self.load.account.tls_handshake_permit().await),
            };
            // The buffer is made only now, so that a quiet connection has none.
            let mut received = BytesMut::with_capacity(READ_BYTES);
            match socket.try_read_buf(&mut received) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => continue,
                read => read?,
            };
            let mut delivered = 0;
            let deliver = |plain: &[u8]| {
                delivered += plain.len();
                inbox.push(plain);
            };
            let is_open = self.with_queue(|queue| tls.decrypt(&received, deliver, queue))?;
            if received.is_empty() || !is_open {
                return Ok(delivered);
            } else if delivered != 0 {
                return Ok(received.len());
            }
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Lets `work` queue bytes while it holds the session, and sends them once it has let go.
    pub(super) fn with_queue<T>(&self, work: impl FnOnce(&mut dyn FnMut(Bytes)) -> T) -> T {
        let mut is_writer = false;
        let outcome = work(&mut |bytes| is_writer |= self.outbox.push([Segment::Memory(bytes)]));
        if is_writer {
            self.flush_or_break();
        }
        outcome
    }
}

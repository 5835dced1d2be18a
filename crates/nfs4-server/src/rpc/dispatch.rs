//! From a record to its reply: the RPC header, the credential, the duplicate request cache, and
//! then the program.

use std::sync::Arc;

use bytes::Bytes;
use nfs4_export::policy::{Flavor, Peer};
use nfs4_wire::rpc::{
    AuthFlavor, AuthStatus, CallError, CallHeader, Credential, OpaqueAuth, Rejection, ReplyHeader,
};
use nfs4_wire::{PROC_NULL, Reader, Segments};

use super::connection::{CloseReason, Dispatched};
use super::duplicates::CacheLookup;
use super::{Authenticated, Call, Connection, Program, Protection, Reply, RpcServer, record_of};
use crate::runtime::workers::{Task, TaskOwner, WorkerQuotas};

/// Owns a connection's tasks. Requests count references to this, which no other connection shares.
pub(super) struct Endpoint<P> {
    pub(super) connection: Arc<Connection>,
    pub(super) quotas: WorkerQuotas,
    pub(super) rpc: Arc<RpcServer>,
    pub(super) program: Arc<P>,
}

impl<P: Program> TaskOwner for Endpoint<P> {
    fn quotas(&self) -> &WorkerQuotas {
        &self.quotas
    }
}

impl<P: Program> Endpoint<P> {
    /// Answers a record or starts its call.
    pub(super) fn dispatch(self: &Arc<Self>, record: Bytes) -> Dispatched {
        let mut reader = Reader::new(record);
        let call = match CallHeader::decode(&mut reader) {
            Ok(call) => call,
            Err(CallError::NotRpc) => return Err(CloseReason::NotRpc),
            Err(CallError::IsReply { xid }) => {
                let calls = self.connection.pending_calls();
                calls.deliver(xid, reader.record().clone());
                return Ok(0);
            }
            Err(CallError::Rejected { xid, rejection }) => {
                return self.answer(&ReplyHeader::rejected(xid, rejection), None);
            }
        };
        let Credential::Other(credential) = &call.credential else {
            return self.serve(call, None, reader);
        };
        match credential.flavor {
            AuthFlavor::TLS => self.answer_tls_probe(&call, credential),
            AuthFlavor::GSS => {
                let credential = credential.body.clone();
                self.dispatch_gss(call, credential, reader)
            }
            _ => self.deny(&call, AuthStatus::BADCRED),
        }
    }

    pub(super) fn serve(
        self: &Arc<Self>,
        call: CallHeader,
        gss: Option<Authenticated>,
        mut arguments: Reader,
    ) -> Dispatched {
        let decoded = match call.program == P::NUMBER {
            true => P::decode(self.connection.peer, &call, &mut arguments),
            false => Err(Rejection::ProgramUnavailable),
        };
        match decoded {
            Err(rejection) => self.answer(&ReplyHeader::rejected(call.xid, rejection), gss),
            Ok(None) => self.answer(&ReplyHeader::success(call.xid), gss),
            Ok(Some(header)) => {
                let operations = P::operation_count(&header);
                self.start(call, gss, header, arguments);
                Ok(operations)
            }
        }
    }

    fn start(
        self: &Arc<Self>,
        call: CallHeader,
        gss: Option<Authenticated>,
        header: P::Header,
        arguments: Reader,
    ) {
        let mut load = self.connection.request_started(arguments.record().len());
        Task::start(Arc::clone(self), |task| async move {
            let (connection, duplicates) = (&task.owner.connection, &task.owner.rpc.duplicates);
            let (gss, peer) = (gss.as_ref(), peer_of(connection, &call, gss.as_ref()));
            let finish = |load, reply: Option<Reply>| {
                let sealed = match gss {
                    Some(gss) => reply.and_then(|it| gss.seal(it.head)).map(Reply::from),
                    None => reply,
                };
                connection.request_ended(load, sealed, task.control().busy_pool().as_deref());
            };
            let key = P::must_run_once(&header, &arguments).then(|| {
                let identity = (Protection::new(&peer, gss), P::identity(&header));
                duplicates.key(connection.peer, &call, identity, &arguments)
            });
            let original = match key.map(|key| duplicates.look_up(key)) {
                None => None,
                Some(CacheLookup::First(original)) => Some(original),
                Some(CacheLookup::Duplicate(reply)) => {
                    let reply = reply.await.map(|it| Segments::from_iter([it]).into());
                    return finish(load, reply.ok());
                }
            };
            let call = Call {
                header: call,
                peer,
                gss,
                connection,
                load: &mut load,
                task: task.control(),
                is_cached: original.is_some(),
            };
            let reply = task.owner.program.run(call, header, arguments).await;
            if let (Some(original), Some(reply)) = (original, &reply) {
                original.finish(&reply.head, P::may_cache);
            }
            finish(load, reply);
        });
    }

    /// Answers a call with the flavour AUTH_TLS (RFC 9289 section 4.1).
    fn answer_tls_probe(&self, call: &CallHeader, credential: &OpaqueAuth) -> Dispatched {
        let is_probe = (call.program, call.procedure) == (P::NUMBER, PROC_NULL)
            && credential.body.is_empty()
            && call.verifier == OpaqueAuth::NONE;
        let config = self.rpc.security.tls_config();
        let Some(config) = config.filter(|_| is_probe && !self.connection.uses_tls()) else {
            return self.deny(call, AuthStatus::BADCRED);
        };
        let mut header = ReplyHeader::success(call.xid);
        header.verifier.body = Bytes::from_static(b"STARTTLS");
        self.connection.start_tls(config, record_of(&header, &()))?;
        Ok(0)
    }

    pub(super) fn deny(&self, call: &CallHeader, status: AuthStatus) -> Dispatched {
        let header = ReplyHeader::rejected(call.xid, Rejection::Auth(status));
        self.answer(&header, None)
    }

    /// Sends a reply that has no results.
    pub(super) fn answer(&self, header: &ReplyHeader, gss: Option<Authenticated>) -> Dispatched {
        let mut record = record_of(header, &());
        if let Some(gss) = gss {
            record = gss.seal(record).ok_or(CloseReason::Gss)?;
        }
        self.connection.send(record);
        Ok(0)
    }
}

fn peer_of(connection: &Connection, call: &CallHeader, gss: Option<&Authenticated>) -> Peer {
    let flavor = match (gss, &call.credential) {
        (Some(gss), _) => gss.flavor(),
        (None, Credential::Sys(_)) => Flavor::Sys,
        (None, _) => Flavor::None,
    };
    Peer {
        flavor,
        transport: connection.transport(),
        ..connection.peer.into()
    }
}

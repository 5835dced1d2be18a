//! From a record to its reply: the RPC header, the credential, the duplicate request cache, and
//! then the program.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use nfs4_export::NOBODY;
use nfs4_export::policy::{Flavor, Peer};
use nfs4_wire::rpc::{
    AuthFlavor, AuthStatus, CallError, CallHeader, Credential, OpaqueAuth, Rejection, ReplyHeader,
};
use nfs4_wire::{PROC_NULL, Reader, Segments};

use super::connection::batch::{self, Dispatcher};
use super::connection::{Answer, CloseReason};
use super::duplicates::CacheLookup;
use super::gss::Checked;
use super::{
    Authenticated, Call, Connection, Program, Protection, Reply, RequestLoad, RpcServer, record_of,
};
use crate::runtime::workers::{Task, TaskControl, TaskOwner, WorkerQuotas};

/// Owns a connection's tasks. Tasks count references to this, which no other connection shares.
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

impl<P: Program> Dispatcher for Endpoint<P> {
    fn connection(&self) -> &Connection {
        &self.connection
    }

    fn start_task(self: &Arc<Self>) {
        Task::start(Arc::clone(self), Self::serve_batch);
    }

    fn report_closed(&self) {
        self.program.connection_closed(self.connection.id);
    }
}

impl<P: Program> Endpoint<P> {
    async fn serve_batch(task: Arc<Task<Self>>) {
        let (connection, control) = (&task.owner.connection, task.control());
        while let Some(record) = batch::next_record() {
            let (load, mut has_waited) = (RequestLoad::new(record.len()), false);
            let mut serving = pin!(task.owner.serve(record, &load, control));
            let answer = poll_fn(|context| {
                let answer = serving.as_mut().poll(context);
                if answer.is_pending() {
                    has_waited = true;
                    connection.request_waits(&load);
                }
                answer
            })
            .await;
            if has_waited {
                let rest = connection.wait_before_replying(&load).await;
                let load = rest.as_ref().unwrap_or(&load);
                return connection.request_ended(load, answer, control.busy_pool().as_deref());
            }
            connection.request_ended_at_once(&load, answer);
        }
    }

    async fn serve(
        self: &Arc<Self>,
        record: Bytes,
        load: &RequestLoad,
        task: TaskControl<'_>,
    ) -> Answer {
        let (connection, duplicates) = (&self.connection, &self.rpc.duplicates);
        let mut arguments = Reader::new(record);
        let decoded = CallHeader::decode(&mut arguments);
        let call = match &decoded {
            Ok(call) => call,
            Err(error) => return self.answer_undecoded(*error, arguments.record()),
        };
        let authenticated;
        let gss = match &call.credential {
            Credential::None | Credential::Sys(_) => None,
            Credential::Other(other) if other.flavor == AuthFlavor::GSS => {
                match self.check_gss(call, other.body.clone(), &mut arguments) {
                    Checked::Data(sender) => authenticated = sender,
                    Checked::Init(acceptor, token) => {
                        return Box::pin(self.create_context(acceptor, call.xid, token)).await;
                    }
                    Checked::Answered(answer) => return answer,
                }
                Some(&authenticated)
            }
            Credential::Other(other) if other.flavor == AuthFlavor::TLS => {
                return self.answer_tls_probe(call, other);
            }
            Credential::Other(_) => return deny(call, AuthStatus::BADCRED),
        };
        let header = match call.program == P::NUMBER {
            true => P::decode(connection.peer, call, &mut arguments),
            false => Err(Rejection::ProgramUnavailable),
        };
        let header = match &header {
            Ok(Some(header)) => header,
            Ok(None) => return answer(&ReplyHeader::success(call.xid), gss),
            Err(rejection) => return answer(&ReplyHeader::rejected(call.xid, *rejection), gss),
        };
        batch::count_operations(P::operation_count(header));

        let (peer, mut original) = (peer_of(connection, call, gss), None);
        if P::must_run_once(header, &arguments) {
            let identity = (Protection::new(&peer, gss), P::identity(header));
            let key = duplicates.key(connection.peer, call, identity, &arguments);
            match duplicates.look_up(key) {
                CacheLookup::First(first) => original = Some(first),
                CacheLookup::Duplicate(reply) => {
                    let reply = reply.await.map_err(|_| CloseReason::Unanswered)?;
                    return seal(Segments::from_iter([reply]).into(), gss);
                }
            }
        }
        task.begin_request(user_of(call, gss));
        let call = Call {
            header: call,
            peer,
            gss,
            connection,
            load,
            task,
            is_cached: original.is_some(),
        };
        let Some(reply) = self.program.run(call, header, &mut arguments).await else {
            return Err(CloseReason::Unanswered);
        };
        if let Some(original) = original {
            original.finish(reply.head.copy_from(0), P::may_cache);
        }
        seal(reply, gss)
    }

    fn answer_undecoded(&self, error: CallError, record: &Bytes) -> Answer {
        match error {
            CallError::NotRpc => Err(CloseReason::NotRpc),
            CallError::IsReply { xid } => {
                self.connection.pending_calls().deliver(xid, record.clone());
                Ok(None)
            }
            CallError::Rejected { xid, rejection } => {
                answer(&ReplyHeader::rejected(xid, rejection), None)
            }
        }
    }

    /// Answers a call with the flavour AUTH_TLS (RFC 9289 section 4.1).
    fn answer_tls_probe(&self, call: &CallHeader, credential: &OpaqueAuth) -> Answer {
        let is_probe = (call.program, call.procedure) == (P::NUMBER, PROC_NULL)
            && credential.body.is_empty()
            && call.verifier == OpaqueAuth::NONE;
        let config = self.rpc.security.tls_config();
        let Some(config) = config.filter(|_| is_probe && !self.connection.uses_tls()) else {
            return deny(call, AuthStatus::BADCRED);
        };
        let mut header = ReplyHeader::success(call.xid);
        header.verifier.body = Bytes::from_static(b"STARTTLS");
        self.connection.start_tls(config, record_of(&header, &()))?;
        Ok(None)
    }
}

pub(super) fn deny(call: &CallHeader, status: AuthStatus) -> Answer {
    let header = ReplyHeader::rejected(call.xid, Rejection::Auth(status));
    answer(&header, None)
}

/// A reply that has no results.
pub(super) fn answer(header: &ReplyHeader, gss: Option<&Authenticated>) -> Answer {
    seal(record_of(header, &()).into(), gss)
}

#[inline]
fn seal(reply: Reply, gss: Option<&Authenticated>) -> Answer {
    let Some(gss) = gss else {
        return Ok(Some(reply));
    };
    let sealed = gss.seal(reply.head.finish()).ok_or(CloseReason::Gss)?;
    Ok(Some(sealed))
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

/// The uid that the credential gives, before any squashing. Shares and rate limits go by it.
fn user_of(call: &CallHeader, gss: Option<&Authenticated>) -> u32 {
    match (gss, &call.credential) {
        (Some(gss), _) => gss.context.user.as_ref().map_or(NOBODY, |user| user.uid),
        (None, Credential::Sys(sys)) => sys.uid,
        (None, _) => NOBODY,
    }
}

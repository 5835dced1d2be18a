//! Tells which RPC a record is, and answers or starts it.

use std::sync::Arc;

use bytes::Bytes;
use nfs4_wire::rpc::{
    AuthFlavor, AuthStatus, CallError, CallHeader, Credential, Rejection, ReplyHeader,
};
use nfs4_wire::{
    CompoundHeader, NFS_PROGRAM, NFS_VERSION, PROC_COMPOUND, PROC_NULL, Reader, Segments, record,
};

use super::connection::CloseReason;
use super::duplicates::CacheLookup;
use super::gss::{self, GssOutcome};
use super::{Authenticated, Connection, Reply};
use crate::limits;
use crate::nfs4::compound::Compound;
use crate::request::Sender;
use crate::runtime::log_limit::limited;
use crate::runtime::workers::Task;

pub(super) fn receive(connection: &Arc<Connection>, record: Bytes) -> Result<(), CloseReason> {
    let mut reader = Reader::new(record);
    let answer = match CallHeader::decode(&mut reader) {
        Err(CallError::NotRpc) => return Err(CloseReason::NotRpc),
        Err(CallError::IsReply { xid }) => {
            connection.calls.deliver(xid, reader.record().clone());
            return Ok(());
        }
        Err(CallError::Rejected { xid, rejection }) => ReplyHeader::rejected(xid, rejection),
        Ok(call) => match &call.credential {
            Credential::None | Credential::Sys(_) => return serve(connection, call, None, reader),
            Credential::Other(credential) => match credential.flavor {
                AuthFlavor::TLS => return connection.answer_probe(&call, credential),
                AuthFlavor::GSS => {
                    return match gss::examine(connection, &call, credential, reader) {
                        GssOutcome::Data(sender, arguments) => {
                            serve(connection, call, Some(sender), arguments)
                        }
                        outcome => send_outcome(connection, outcome),
                    };
                }
                _ => ReplyHeader::rejected(call.xid, Rejection::Auth(AuthStatus::BADCRED)),
            },
        },
    };
    send_header(connection, &answer);
    Ok(())
}

fn serve(
    connection: &Arc<Connection>,
    call: CallHeader,
    sender: Option<Authenticated>,
    mut arguments: Reader,
) -> Result<(), CloseReason> {
    let answer = match procedure(connection, &call, &mut arguments) {
        Err(rejection) => ReplyHeader::rejected(call.xid, rejection),
        Ok(Procedure::Null) => ReplyHeader::success(call.xid),
        Ok(Procedure::Compound(header)) => {
            start_compound(connection, (call, sender), header, arguments);
            return Ok(());
        }
    };
    match sender {
        Some(sender) => send_outcome(connection, sender.answer(&answer))?,
        None => send_header(connection, &answer),
    }
    Ok(())
}

fn send_outcome(connection: &Connection, outcome: GssOutcome) -> Result<(), CloseReason> {
    match outcome {
        GssOutcome::Answer(record) => connection.send(record),
        GssOutcome::Disconnect => return Err(CloseReason::Gss),
        GssOutcome::NoReply | GssOutcome::Data(..) => {}
    }
    Ok(())
}

fn send_header(connection: &Connection, header: &ReplyHeader) {
    let mut reply = record::begin();
    reply.put(header);
    connection.send(record::finish(reply));
}

enum Procedure {
    Null,
    Compound(CompoundHeader),
}

fn procedure(
    connection: &Connection,
    call: &CallHeader,
    arguments: &mut Reader,
) -> Result<Procedure, Rejection> {
    if call.program != NFS_PROGRAM {
        return Err(Rejection::ProgramUnavailable);
    }
    if call.version != NFS_VERSION {
        let (peer, version) = (connection.peer, call.version);
        limited!(
            warn,
            "refused {peer}: it speaks NFSv{version}; mount with `vers=4`"
        );
        let (low, high) = (NFS_VERSION, NFS_VERSION);
        return Err(Rejection::ProgramMismatch { low, high });
    }
    match call.procedure {
        PROC_NULL => Ok(Procedure::Null),
        PROC_COMPOUND => arguments
            .get()
            .ok()
            .filter(|header: &CompoundHeader| header.tag.len() <= limits::TAG_BYTES)
            .map(Procedure::Compound)
            .ok_or(Rejection::GarbageArgs),
        _ => Err(Rejection::ProcedureUnavailable),
    }
}

fn start_compound(
    connection: &Arc<Connection>,
    (call, sender): (CallHeader, Option<Authenticated>),
    header: CompoundHeader,
    operations: Reader,
) {
    let bytes = operations.record().len();
    connection.request_started(bytes);
    connection.count_operations(header.op_count);
    Task::start(Arc::clone(connection), |task| async move {
        let connection = &task.owner;
        let duplicates = &connection.service.duplicates;
        let sender = Sender::new(connection, &call, sender);
        let protection = sender.gss.clone();
        let finish = |charged, reply: Option<Reply>| {
            let sealed = match protection {
                Some(it) => reply.and_then(|reply| it.seal(reply.head)).map(Reply::from),
                None => reply,
            };
            connection.request_ended((bytes, charged), sealed, task.busy_pool().as_deref());
        };
        let key = duplicates.key(
            (connection.peer, sender.protection()),
            &call,
            &header,
            &operations,
        );
        let original = match key.map(|key| duplicates.admit(key)) {
            None => None,
            Some(CacheLookup::First(original)) => Some(original),
            Some(CacheLookup::Duplicate(reply)) => {
                let reply = reply
                    .await
                    .map(|record| Segments::from_iter([record]).into());
                return finish(None, reply.ok());
            }
        };
        let mut compound = Compound::new(&task, (call, sender), header, operations);
        compound.cache_this = original.is_some();
        let reply = compound.run().await;
        let charged = compound.charged;
        drop(compound);
        if let (Some(original), Some(reply)) = (original, &reply) {
            original.finish(&reply.head);
        }
        finish(charged, reply);
    });
}

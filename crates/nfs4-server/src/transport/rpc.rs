//! Tells which RPC a record is, and answers or starts it.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use bytes::Bytes;
use futures_lite::FutureExt;
use nfs4_wire::rpc::{AuthStatus, CallError, CallHeader, Credential, Rejection, ReplyHeader};
use nfs4_wire::{
    CompoundHeader, NFS_PROGRAM, NFS_VERSION, PROC_COMPOUND, PROC_NULL, Reader, Segments, record,
};

use super::connection::{Connection, Hangup};
use super::duplicates::Admission;
use crate::compound::Compound;
use crate::limits;
use crate::log_limit::limited;
use crate::workers::Task;

pub(super) fn receive(connection: &Arc<Connection>, record: Bytes) -> Result<(), Hangup> {
    let mut reader = Reader::new(record);
    let answer = match CallHeader::decode(&mut reader) {
        Err(CallError::NotRpc) => return Err(Hangup::NotRpc),
        Err(CallError::IsReply { xid }) => {
            connection.calls.deliver(xid, reader.record().clone());
            return Ok(());
        }
        Err(CallError::Rejected { xid, rejection }) => ReplyHeader::rejected(xid, rejection),
        Ok(call) => match procedure(connection, &call, &mut reader) {
            Err(rejection) => ReplyHeader::rejected(call.xid, rejection),
            Ok(Procedure::Null) => ReplyHeader::success(call.xid),
            Ok(Procedure::Compound(header)) => {
                start_compound(connection, call, header, reader);
                return Ok(());
            }
        },
    };
    let mut reply = record::begin();
    reply.put(&answer);
    connection.send(record::finish(reply));
    Ok(())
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
    if matches!(call.credential, Credential::Other(_)) {
        return Err(Rejection::Auth(AuthStatus::BADCRED));
    }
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
    call: CallHeader,
    header: CompoundHeader,
    operations: Reader,
) {
    let bytes = operations.record().len();
    connection.request_started(bytes);
    Task::start(Arc::clone(connection), |task| async move {
        let connection = &task.owner;
        let duplicates = &connection.service.duplicates;
        let key = duplicates.key(connection.peer, &call, &header, &operations);
        let original = match key.map(|key| duplicates.admit(key)) {
            None => None,
            Some(Admission::First(original)) => Some(original),
            Some(Admission::Duplicate(reply)) => {
                let reply = reply
                    .await
                    .map(|record| Segments::from_iter([record]).into());
                return connection.request_ended(bytes, None, reply.ok());
            }
        };
        let mut compound = Compound::new(&task, call, header, operations);
        compound.cache_this = original.is_some();
        let reply = AssertUnwindSafe(compound.run()).catch_unwind().await;
        let charged = compound.charged;
        drop(compound);
        if let (Some(original), Ok(reply)) = (original, &reply) {
            original.finish(&reply.head);
        }
        connection.request_ended(bytes, charged, reply.ok());
    });
}

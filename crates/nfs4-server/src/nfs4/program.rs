//! How the RPC layer calls NFS, and which requests its duplicate request cache keeps.

use std::hash::Hash;
use std::net::SocketAddr;

use nfs4_export::policy::{Peer, Refusal};
use nfs4_state::ConnectionId;
use nfs4_wire::rpc::{CallHeader, Rejection};
use nfs4_wire::{
    CompoundHeader, NFS_PROGRAM, NFS_VERSION, Op, OpCode, PROC_COMPOUND, PROC_NULL, Reader, Status,
};

use super::Service;
use super::compound::Compound;
use crate::limits;
use crate::rpc::{Call, Program, Reply};
use crate::runtime::limited;

impl Program for Service {
    const NUMBER: u32 = NFS_PROGRAM;
    type Header = CompoundHeader;

    fn decode(
        peer: SocketAddr,
        call: &CallHeader,
        arguments: &mut Reader,
    ) -> Result<Option<CompoundHeader>, Rejection> {
        if call.version != NFS_VERSION {
            let version = call.version;
            limited!(
                warn,
                "refused {peer}: it speaks NFSv{version}; mount with `vers=4`"
            );
            let (low, high) = (NFS_VERSION, NFS_VERSION);
            return Err(Rejection::ProgramMismatch { low, high });
        }
        match call.procedure {
            PROC_NULL => Ok(None),
            PROC_COMPOUND => match arguments.get::<CompoundHeader>() {
                Ok(header) if header.tag.len() <= limits::TAG_BYTES => Ok(Some(header)),
                _ => Err(Rejection::GarbageArgs),
            },
            _ => Err(Rejection::ProcedureUnavailable),
        }
    }

    fn operation_count(header: &CompoundHeader) -> u32 {
        header.op_count
    }

    /// Sessions have their slots for this, and OPEN, CLOSE and LOCK their owner's seqid.
    fn must_run_once(header: &CompoundHeader, operations: &Reader) -> bool {
        header.minor == 0 && is_non_idempotent(header, operations.clone())
    }

    fn identity(header: &CompoundHeader) -> impl Hash {
        (&header.tag, header.op_count)
    }

    /// DELAY and GRACE ask the client to try again.
    fn may_cache(mut results: Reader) -> bool {
        !matches!(results.get(), Ok(Status::DELAY | Status::GRACE))
    }

    // An `async move` block around the `Compound` would be copied whole, twice for each request.
    async fn run<'a>(
        &'a self,
        call: Call<'a>,
        header: &'a CompoundHeader,
        operations: &'a mut Reader,
    ) -> Option<Reply> {
        Compound::new(self, call, header, operations).run().await
    }

    async fn may_admit(&self, address: SocketAddr) -> bool {
        let (exports, mut peer) = (&self.backend.exports, Peer::from(address));
        if exports.name_queries(|naming| naming.is_needed()) {
            peer.names = self.names.names(peer.address, exports).await;
        }
        !matches!(exports.admit_to_any(&peer), Err(Refusal::Address(_)))
    }

    fn connection_closed(&self, id: u64) {
        self.backend.state.connection_closed(ConnectionId(id));
        self.mounts.connection_closed(id);
    }
}

/// Whether running any of the operations twice could change something, or answer differently.
fn is_non_idempotent(header: &CompoundHeader, mut operations: Reader) -> bool {
    for following in (0..header.op_count.min(limits::MAX_OPERATIONS)).rev() {
        match operations.get() {
            Ok(
                OpCode::CREATE
                | OpCode::DELEGPURGE
                | OpCode::DELEGRETURN
                | OpCode::LINK
                | OpCode::RELEASE_LOCKOWNER
                | OpCode::REMOVE
                | OpCode::RENAME
                | OpCode::SETATTR
                | OpCode::SETCLIENTID
                | OpCode::SETCLIENTID_CONFIRM
                | OpCode::WRITE,
            ) => return true,
            Ok(opcode) if following > 0 && opcode.is_defined_in(0) => {
                if Op::decode_args(opcode, &mut operations).is_err() {
                    break;
                }
            }
            _ => break,
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use nfs4_wire::{CompoundArgs, Encode, RemoveArgs};

    use super::*;

    #[test]
    fn only_4_0_requests_that_change_something_must_run_once() {
        let must_run_once = |minor, op| {
            let args = CompoundArgs::new(minor, vec![Op::PutRootFh, op, Op::GetFh]);
            let mut reader = Reader::new(args.to_bytes());
            Service::must_run_once(&reader.get().unwrap(), &reader)
        };
        let remove = || Op::Remove(RemoveArgs { name: "a".into() });
        assert!(must_run_once(0, remove()));
        assert!(!must_run_once(1, remove()) && !must_run_once(0, Op::GetFh));
    }

    #[test]
    fn delay_and_grace_are_not_cached() {
        let may_cache = |status: Status| Service::may_cache(Reader::new(status.to_bytes()));
        assert!(!may_cache(Status::DELAY) && !may_cache(Status::GRACE));
        assert!(may_cache(Status::NOENT));
    }
}

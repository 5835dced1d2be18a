//! What an operation counts for under rate limits, and its wait for them.

use std::sync::Arc;

use nfs4_export::Handle;
use nfs4_export::policy::Unit;
use nfs4_wire::{LockArgs, Op, OpCode, OpenClaim, ReadArgs, ReadPlusArgs, Status};

use super::Compound;
use crate::rate_limits::Usage;
use crate::request::{Outcome, require};
use crate::rpc::Connection;
use crate::runtime::clock;

impl<'a> Compound<'a> {
    /// A WRITE may wait long for the disk. Where users share a connection it counts as throttled
    /// meanwhile, so that the others get slots and their requests are read.
    pub(in crate::nfs4) fn set_write_aside(&self) -> Option<impl Send + use<'a>> {
        let connection: &'a Connection = self.connection;
        (self.task.is_connection_shared() && connection.has_room_to_set_aside())
            .then(|| connection.throttle(self.load, self.task.user()))
    }

    /// Comes before the operation, which so holds no lock or permit while it waits.
    pub(super) async fn wait_for_rate_limits(&mut self, op: &Op) -> Outcome {
        let is_write = matches!(op, Op::Write(_));
        let mut waited = 0;
        if self.is_counted(op)
            && let Some(usage) = self.usage(Unit::Operations)
        {
            waited += self.wait_for(usage, 1, is_write).await?;
        }
        if let Some((usage, bytes)) = self.data_of(op).await {
            waited += self.wait_for(usage, bytes, is_write).await?;
        }
        if waited == 0 {
            return Ok(());
        }
        self.throttled_nanos += waited;
        // Many READs can be let go at once.
        self.disk.wait_for_unsent_replies().await;
        self.now = clock::now();
        self.sequencing.set_time(self.now);
        self.update_highest_slots();
        self.admit_again(self.minor() == 0 && matches!(op, Op::Open(_) | Op::Lock(_)))
    }

    /// For a synchronous COPY, after each chunk. Returns how many nanoseconds it has waited.
    pub(in crate::nfs4) async fn wait_after_copying(
        &self,
        source: &Handle,
        bytes: u64,
    ) -> Outcome<u64> {
        let has_limits = self.service.rate_limiter.has_limits();
        let Some(mut usage) = has_limits.then(|| self.usage(Unit::Bytes)).flatten() else {
            return Ok(0);
        };
        usage.source_export = Some(source.export_id());
        self.wait_for(usage, bytes, false).await
    }

    fn usage(&self, unit: Unit) -> Option<Usage> {
        Some(Usage {
            file: self.handles.try_current()?.handle.clone(),
            origin: self.origin(),
            peer: self.sender.peer().clone(),
            source_export: None,
            unit,
        })
    }

    /// The exports may have been reloaded during a long wait. An operation that `has_seqid` must not
    /// fail before it has taken that, so a sender that is no longer admitted goes on without rights.
    fn admit_again(&mut self, has_seqid: bool) -> Outcome {
        if !self.sender.has_missed_reload() {
            return Ok(());
        }
        for file in self.handles.both_mut().filter(|it| !it.needs_other_flavor) {
            let mut caller = match self.sender.admit(&file.handle) {
                Ok(caller) => caller,
                Err(_) if has_seqid => self.exports.anonymous_caller(self.sender.peer()),
                Err(cause) => return Err(self.sender.refuse(cause)),
            };
            caller.presence = file.caller.presence.clone();
            file.caller = caller;
        }
        Ok(())
    }

    /// Operations that keep a lease, or that reclaim or give up state, are never held up. GETATTR and
    /// ACCESS go with the operation before them on the same file.
    fn is_counted(&mut self, op: &Op) -> bool {
        let is_counted = match op {
            Op::PutFh(_) | Op::PutRootFh | Op::PutPubFh => {
                self.has_counted_operation = false;
                return false;
            }
            Op::Open(args) => matches!(args.claim, OpenClaim::Null(_) | OpenClaim::Fh),
            Op::Lock(LockArgs { reclaim, .. }) => !reclaim,
            Op::GetAttr(_) | Op::Access(_) if self.has_counted_operation => false,
            Op::GetAttr(_) | Op::Access(_) | Op::SetAttr(_) => !self.operations.leads_to_release(),
            _ => match op.opcode() {
                OpCode::CLOSE | OpCode::OPEN_DOWNGRADE | OpCode::LOCKU | OpCode::DELEGRETURN => {
                    false
                }
                opcode if USE_A_FILE.contains(&opcode) => true,
                _ => return false,
            },
        };
        self.has_counted_operation = true;
        is_counted
    }

    /// The bytes that a READ or WRITE is about to move.
    async fn data_of(&self, op: &Op) -> Option<(Usage, u64)> {
        let (offset, count) = match *op {
            Op::Write(ref args) => return Some((self.usage(Unit::Bytes)?, args.data.len() as u64)),
            Op::Read(ReadArgs { offset, count, .. })
            | Op::ReadPlus(ReadPlusArgs { offset, count, .. }) => (offset, count),
            _ => return None,
        };
        let usage = self
            .usage(Unit::Bytes)
            .filter(|it| self.service.rate_limiter.covers(it))?;
        // A program may ask for far more than the file has.
        let current = self.handles.try_current()?;
        let node = self.disk.node(current).await.ok()?;
        let attributes = self
            .disk
            .call(current, |wait| self.exports.attributes(&node, wait));
        let left = attributes.await.ok()?.size.saturating_sub(offset);
        let most = self
            .service
            .settings
            .limits
            .payload_bytes()
            .min(count as usize);
        Some((usage, left.min(most as u64)))
    }

    /// Returns how many nanoseconds it has waited. A request goes on at once when the server stops, or
    /// when its connection needs a new key. The user's later requests then wait in its place.
    async fn wait_for(&self, usage: Usage, amount: u64, is_write: bool) -> Outcome<u64> {
        let Some(wait) = self.service.rate_limiter.charge(usage, amount) else {
            return Ok(0);
        };
        let (connection, began) = (Arc::clone(self.connection), clock::nanos());
        let waiting = async move {
            let mut wait = Box::pin(wait);
            tokio::select! {
                biased;
                () = &mut wait => {}
                () = connection.wait_for_hangup() => {
                    if connection.is_draining() {
                        tokio::spawn(wait);
                    }
                }
            }
            clock::nanos().saturating_sub(began).max(1)
        };
        let network = self.service.backend.workers().network();
        if is_write && !self.connection.has_room_for_throttled_data() {
            let (metrics, file, origin) = (
                Arc::clone(&self.service.metrics),
                self.current()?.handle.clone(),
                self.origin(),
            );
            self.load.delay_reply(network.spawn(async move {
                metrics.count_throttled(OpCode::WRITE, waiting.await, &file, origin);
            }));
            return Ok(0);
        }
        let _throttled = self.connection.throttle(self.load, self.task.user());
        let waited = network.spawn(waiting).await.map_err(|_| Status::DELAY)?;
        // The client sends the request again. Hanging up must be no way around a limit.
        require(
            !self.connection.has_hung_up() || self.connection.is_draining(),
            Status::DELAY,
        )?;
        Ok(waited)
    }
}

/// The operations that always count.
const USE_A_FILE: [OpCode; 27] = [
    OpCode::ALLOCATE,
    OpCode::CLONE,
    OpCode::COMMIT,
    OpCode::COPY,
    OpCode::CREATE,
    OpCode::DEALLOCATE,
    OpCode::GETXATTR,
    OpCode::IO_ADVISE,
    OpCode::LINK,
    OpCode::LISTXATTRS,
    OpCode::LOCKT,
    OpCode::LOOKUP,
    OpCode::LOOKUPP,
    OpCode::NVERIFY,
    OpCode::READ,
    OpCode::READDIR,
    OpCode::READLINK,
    OpCode::READ_PLUS,
    OpCode::REMOVE,
    OpCode::REMOVEXATTR,
    OpCode::RENAME,
    OpCode::SECINFO,
    OpCode::SECINFO_NO_NAME,
    OpCode::SEEK,
    OpCode::SETXATTR,
    OpCode::VERIFY,
    OpCode::WRITE,
];

//! What an operation counts for under rate limits, and its wait for them.

use std::sync::Arc;

use nfs4_export::policy::Unit;
use nfs4_wire::{LockArgs, Op, OpCode, OpenClaim, ReadArgs, ReadPlusArgs, Status};

use super::Compound;
use crate::rate_limits::Charge;
use crate::request::{Outcome, require};
use crate::runtime::clock;

impl Compound<'_> {
    /// Comes before the operation, which so holds no lock or permit while it waits.
    pub(super) async fn wait_for_rate_limits(&mut self, op: &Op) -> Outcome {
        let is_write = matches!(op, Op::Write(_));
        let mut waited = 0;
        if self.is_counted(op) {
            waited += self.wait_for(Unit::Operations, 1, is_write).await?;
        }
        let bytes = match op {
            Op::Write(args) => args.data.len() as u64,
            Op::Read(ReadArgs { offset, count, .. })
            | Op::ReadPlus(ReadPlusArgs { offset, count, .. }) => {
                self.bytes_to_read(*offset, *count).await
            }
            _ => 0,
        };
        waited += self.wait_for(Unit::Bytes, bytes, is_write).await?;
        if waited == 0 {
            return Ok(());
        }
        self.throttled_nanos += waited;
        self.now = clock::now();
        self.update_highest_slots();
        // OPEN and LOCK meet a reload in their own checks, and must not fail before their seqid.
        match op {
            Op::Open(_) | Op::Lock(_) => Ok(()),
            _ => self.admit_again(),
        }
    }

    /// For a synchronous COPY, after each chunk.
    pub(in crate::nfs4) async fn wait_after_copying(&self, bytes: u64) -> Outcome<u64> {
        match self.service.rate_limiter.has_limits() {
            true => self.wait_for(Unit::Bytes, bytes, false).await,
            false => Ok(0),
        }
    }

    /// The exports may have been reloaded during a long wait.
    fn admit_again(&mut self) -> Outcome {
        let current = self.current()?;
        if self.sender.has_missed_reload() && !current.needs_other_flavor {
            let mut caller = self
                .sender
                .admit(&current.handle)
                .map_err(|it| self.sender.refuse(it))?;
            caller.presence = current.caller.presence.clone();
            self.handles.update_current(|it| it.caller = caller);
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

    /// A program may ask for far more than the file has.
    async fn bytes_to_read(&self, offset: u64, count: u32) -> u64 {
        let size = async {
            let current = self.current()?;
            let node = self.disk.node(current).await?;
            let attributes = self
                .disk
                .call(current, |wait| self.exports.attributes(&node, wait));
            Outcome::Ok(attributes.await?.size)
        };
        let most = self
            .service
            .settings
            .limits
            .payload_bytes()
            .min(count as usize);
        size.await
            .unwrap_or(0)
            .saturating_sub(offset)
            .min(most as u64)
    }

    /// Returns how many nanoseconds it has waited. A request goes on at once when the server stops.
    async fn wait_for(&self, unit: Unit, amount: u64, is_write: bool) -> Outcome<u64> {
        let Some(current) = self.handles.try_current().filter(|_| amount != 0) else {
            return Ok(0);
        };
        let Some(wait) = self.service.rate_limiter.charge(Charge {
            origin: self.origin(),
            peer: self.sender.peer().clone(),
            file: current.handle.clone(),
            unit,
            amount,
        }) else {
            return Ok(0);
        };
        let (connection, began) = (Arc::clone(self.connection), clock::nanos());
        let waiting = async move {
            futures_lite::future::or(wait, connection.wait_for_hangup()).await;
            clock::nanos().saturating_sub(began).max(1)
        };
        let network = self.service.backend.workers().network();
        if is_write && !self.connection.has_room_for_throttled_data() {
            let (metrics, file, origin) = (
                Arc::clone(&self.service.metrics),
                current.handle.clone(),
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

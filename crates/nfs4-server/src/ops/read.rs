//! READ.

use nfs4_state::Io;
use nfs4_wire::{ReadArgs, ReadResult};

use crate::compound::{Compound, Outcome};

/// Below this size a copy costs less than the way to a worker and through a pipe.
const SMALLEST_SPLICE: usize = 64 << 10;

impl Compound<'_> {
    /// Spliced bytes can only end a reply, and cannot be kept for a retry.
    pub(super) fn may_splice(&self, count: usize) -> bool {
        const AROUND_THE_DATA: usize = 12;
        count >= SMALLEST_SPLICE
            && self.next_opcode().is_none()
            && !self.cache_this
            && self.sender.is_plain()
            && self.room() >= count + AROUND_THE_DATA
    }

    pub(crate) async fn read(&mut self, args: ReadArgs) -> Outcome {
        let current = self.current()?;
        let node = self.node(current).await?;
        let permit = self
            .permit_io(current, &node, args.stateid, Io::Read)
            .await?;
        let count = self.service.limits.payload_bytes().min(args.count as usize);
        if self.may_splice(count) && self.exports.is_read_only_for_all(&node) {
            self.current_on_worker().await?;
            if let Some(spliced) =
                self.exports
                    .read_spliced(&current.caller, &node, args.offset, count)?
            {
                drop(permit);
                self.reply.put(&spliced.eof);
                self.reply.put(&(spliced.remaining() as u32));
                self.spliced = Some(spliced);
                return Ok(());
            }
        }
        let read = |wait| {
            self.exports
                .read(&current.caller, &node, args.offset, count, wait)
        };
        let data = self.attempt_to_read(current, read).await?;
        drop(permit);
        self.reply.put(&ReadResult {
            eof: data.eof,
            data: data.bytes,
        });
        Ok(())
    }
}

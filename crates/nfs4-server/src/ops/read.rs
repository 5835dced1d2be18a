//! READ.

use nfs4_state::Io;
use nfs4_wire::{ReadArgs, ReadResult};

use crate::compound::{Compound, Outcome};
use crate::limits;

impl Compound<'_> {
    pub(crate) async fn read(&mut self, args: ReadArgs) -> Outcome {
        let current = self.current()?;
        let node = self.node(current).await?;
        let permit = self
            .permit_io(current, &node, args.stateid, Io::Read)
            .await?;
        let count = limits::PAYLOAD_BYTES.min(args.count as usize);
        let read = |wait| {
            self.exports
                .read(&current.caller, &node, args.offset, count, wait)
        };
        let data = self.attempt(current, read).await?;
        drop(permit);
        self.reply.put(&ReadResult {
            eof: data.eof,
            data: data.bytes,
        });
        Ok(())
    }
}

//! COMMIT (RFC 8881 section 18.3).

use nfs4_wire::{CommitArgs, Status};

use super::{Compound, Outcome};

impl Compound<'_> {
    pub(crate) async fn commit(&mut self, args: CommitArgs) -> Outcome {
        let current = self.current()?;
        let node = self.disk.node(current).await?;
        node.require_regular()?;
        args.offset
            .checked_add(args.count.into())
            .ok_or(Status::INVAL)?;
        self.disk
            .call(current, |wait| self.exports.commit(&node, wait))
            .await?
            .await?;
        self.reply.put(&self.exports.write_verifier());
        Ok(())
    }
}

//! COMMIT (RFC 8881 section 18.3).

use super::*;

impl Compound<'_> {
    pub(crate) async fn commit(&mut self, args: CommitArgs) -> Outcome {
        let current = self.current()?;
        let node = self.disk.node(current).await?;
        node.require_regular()?;
        let end = args.offset.checked_add(args.count.into());
        require(end.is_some(), Status::INVAL)?;
        let commit = |wait| self.exports.commit(&node, wait);
        self.disk.call(current, commit).await?.await?;
        self.reply.put(&self.exports.write_verifier());
        Ok(())
    }
}

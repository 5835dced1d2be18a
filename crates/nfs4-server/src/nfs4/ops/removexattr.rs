//! REMOVEXATTR (RFC 8276).

use super::*;

impl Compound<'_> {
    pub(crate) async fn removexattr(&mut self, args: RemoveXattrArgs) -> Outcome {
        let (caller, node, may_wait) = self.current_on_worker().await?;
        let changing = self.recall_for_change(&node, &node, None, may_wait).await?;
        let exports = self.exports;
        let (change, flush) = exports.remove_xattr(caller, &node, &args.name, may_wait)?;
        drop(changing);
        flush.await?;
        self.reply.put(&change_info(change));
        Ok(())
    }
}

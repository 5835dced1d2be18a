//! REMOVEXATTR (RFC 8276).

use nfs4_state::FileChange;
use nfs4_wire::RemoveXattrArgs;

use super::{Compound, Outcome, change_info};

impl Compound<'_> {
    pub(crate) async fn removexattr(&mut self, args: RemoveXattrArgs) -> Outcome {
        let (caller, node, may_wait) = self.current_on_worker().await?;
        let changing = self
            .recall_for_attribute_change(&node, &node, FileChange::Attributes, may_wait)
            .await?;
        let (change, flush) = self
            .exports
            .remove_xattr(caller, &node, &args.name, may_wait)?;
        drop(changing);
        flush.await?;
        self.reply.put(&change_info(change));
        Ok(())
    }
}
